//! The scatter: a stable sort of the indices, then one invocation for each output element, which folds that
//! slot's updates in order.
//!
//! Beside its `value` an invocation may keep one `extra` word: the winner, or the high word of an integer
//! mean's sum. A long accurate sum keeps several. Between rounds the value waits in the output, and the rest in a
//! second buffer.

use wgpu::Buffer;

use super::arithmetic::{self, suffix};
use super::context::Context;
use super::memory::word;
use super::shader::Shader;
use super::slots::{SlotsKey, slots};
use super::sort::{KeySpace, Sorted, sort};
use super::source;
use crate::error::Result;
use crate::program::{Binary, IndexLayout, Indexing, Initial, RUN, Record, Reduction, Scatter};
use crate::tensor::DType;

/// The updates that an invocation folds in one dispatch. Some drivers silently end all its loops after
/// 65,535 iterations, and others reset a device that stays busy too long.
const UPDATES_PER_ROUND: usize = 1 << 13;

/// What an accurate sum keeps beside its current run: two compensated sums, its section and the run's length.
const SUM_WORDS: usize = 6;

pub(super) fn scatter(
    context: &Context,
    step: &Scatter,
    sections: Option<usize>,
    outputs: &[Buffer],
    fault: &Buffer,
) -> Result<()> {
    let device = context.device;
    let extent = step.indexing.extent;
    let len = extent.groups * extent.slots * extent.columns;
    let sorted = sorted(context, &step.indexing)?;
    let sections = sections.filter(|&sections| sections > 1 || sorted.longest >= RUN);
    let rounds = sorted.longest.div_ceil(UPDATES_PER_ROUND).max(1);
    // Only a slot that outlasts a round keeps its sums. Such slots start a whole round apart among the sorted positions.
    let sum_places = step.updates.len() / UPDATES_PER_ROUND + extent.groups * extent.columns;
    let second = match outputs.get(1) {
        Some(record) => record.clone(),
        None if sections.is_some() && rounds > 1 => device.zeroed(SUM_WORDS * sum_places)?,
        None if has_wide_sum(step) => device.zeroed(len)?,
        None => device.zeroed(0)?,
    };
    for round in 0..rounds {
        let mut shader = Shader::default();
        source::define(&mut shader, context, &step.updates, fault);
        let round = Round {
            step,
            sections: sections.map(|sections| shader.size(sections)),
            groups: shader.size(extent.groups),
            done: shader.size(round * UPDATES_PER_ROUND),
            slots: shader.size(extent.slots),
            columns: shader.size(extent.columns),
            updates: shader.size(extent.updates),
            positions: shader.reads(&sorted.positions),
            ends: shader.reads(&sorted.ends),
            out: shader.writes(&outputs[0]),
            second: shader.writes(&second),
            initial: initial(&mut shader, context, step),
            start: start(&mut shader, step),
        };
        device.dispatch(shader, len, &round.body())?;
    }
    Ok(())
}

fn sorted(context: &Context, indexing: &Indexing) -> Result<Sorted> {
    let indices = &indexing.indices;
    let space = KeySpace::of(indexing);
    let key = (SlotsKey::new(context.device, indices), space);
    let memo = &context.registers.value(indices.tensor).memo;
    memo.get_or(key, || sort(context.device, &slots(context, indices)?, space))
}

fn has_wide_sum(step: &Scatter) -> bool {
    step.reduction.averages() && step.updates.dtype().is_integer()
}

/// What a slot holds if no update reaches it.
fn initial(shader: &mut Shader, context: &Context, step: &Scatter) -> String {
    match step.initial {
        Initial::Fill(value) => shader.word(word(value)),
        Initial::Tensor(initial) => format!("{}[i]", shader.reads(&context.inputs[&initial])),
    }
}

/// What the first update is combined with.
fn start(shader: &mut Shader, step: &Scatter) -> String {
    if step.reduction == Reduction::AddMean {
        return "0u".to_owned();
    }
    match step.reset {
        Some(reset) => combine(reset.by, "initial", &shader.word(word(reset.value)), step.updates.dtype()),
        None => "initial".to_owned(),
    }
}

fn combine(reduction: Reduction, value: &str, update: &str, dtype: DType) -> String {
    let op = match reduction {
        Reduction::None => return update.to_owned(),
        Reduction::Sum | Reduction::Mean | Reduction::AddMean => Binary::Add,
        Reduction::Sub => Binary::Sub,
        Reduction::Mul => Binary::Mul,
        Reduction::Div => Binary::Div,
        Reduction::Max => Binary::Max,
        Reduction::Min => Binary::Min,
    };
    arithmetic::binary(op, value, update, dtype)
}

/// One dispatch, with the WGSL that stands for each of its operands.
struct Round<'a> {
    step: &'a Scatter,
    /// How many sections there are, if it is an accurate sum that is more than a plain fold.
    sections: Option<String>,
    groups: String,
    /// How many updates of each slot the earlier rounds have folded.
    done: String,
    slots: String,
    columns: String,
    updates: String,
    positions: String,
    ends: String,
    out: String,
    second: String,
    initial: String,
    start: String,
}

/// The statements that keep the second buffer.
#[derive(Default)]
struct Bookkeeping {
    begin: String,
    resume: String,
    before_each_update: String,
    after_each_update: String,
    save: String,
}

impl Round<'_> {
    fn body(&self) -> String {
        let Round { done, positions, ends, out, initial, start, .. } = self;
        let Bookkeeping { begin, resume, before_each_update, after_each_update, save } = self.bookkeeping();
        let key = self.key();
        let source = self.source();
        let dtype = self.step.updates.dtype();
        let folded = match self.step.record {
            Record::Trail => arithmetic::binary(Binary::AbsorbingMul, "value", "update", dtype),
            Record::Nothing | Record::Winners => combine(self.step.reduction, "value", "update", dtype),
        };
        let result = self.result();
        format!(
            "let key = {key};
            var first = 0u;
            if key > 0u {{ first = {ends}[key - 1u]; }}
            let count = {ends}[key] - first;
            if {done} > 0u && {done} >= count {{ return; }}
            let initial = {initial};
            var value = {start};
            {begin}
            if {done} > 0u {{ value = {out}[i]; {resume} }}
            let end = min(count, {done} + {UPDATES_PER_ROUND}u);
            for (var at = {done}; at < end; at++) {{
                let position = {positions}[first + at];
                let source = {source};
                let update = element(source);
                {before_each_update}
                value = {folded};
                {after_each_update}
            }}
            {save}
            if count == 0u {{ value = initial; }} else if end == count {{ value = {result}; }}
            {out}[i] = value;"
        )
    }

    /// The key of output element `i`.
    fn key(&self) -> String {
        let Round { slots, columns, .. } = self;
        match self.step.indexing.layout {
            IndexLayout::Shared => format!("i / {columns} % {slots}"),
            IndexLayout::PerRow => format!("i / {columns}"),
            IndexLayout::PerElement => "i".to_owned(),
        }
    }

    /// The element of the updates that the index at `position` brings to output element `i`.
    fn source(&self) -> String {
        let Round { slots, columns, updates, .. } = self;
        match self.step.indexing.layout {
            IndexLayout::Shared => {
                format!("(i / {columns} / {slots} * {updates} + position) * {columns} + i % {columns}")
            }
            IndexLayout::PerRow => format!("position * {columns} + i % {columns}"),
            IndexLayout::PerElement => "position".to_owned(),
        }
    }

    fn bookkeeping(&self) -> Bookkeeping {
        if let Some(sections) = &self.sections {
            return self.accurate_sum(sections);
        }
        match self.step.record {
            Record::Winners => self.winners(),
            Record::Trail => Bookkeeping {
                before_each_update: format!("{}[source] = value;", self.second),
                ..Bookkeeping::default()
            },
            Record::Nothing if has_wide_sum(self.step) => self.high_words(),
            Record::Nothing => Bookkeeping::default(),
        }
    }

    fn accurate_sum(&self, sections: &str) -> Bookkeeping {
        let Round { second, groups, slots, columns, updates, .. } = self;
        let round = format!("first / {UPDATES_PER_ROUND}u");
        let place = match self.step.indexing.layout {
            IndexLayout::Shared => {
                format!("({round} * {groups} + i / {columns} / {slots}) * {columns} + i % {columns}")
            }
            IndexLayout::PerRow => format!("{round} * {columns} + i % {columns}"),
            IndexLayout::PerElement => round,
        };
        let word = |number: usize| format!("{second}[place + {number}u]");
        let kept = ["runs.x", "runs.y", "parts.x", "parts.y", "section", "length"];
        let resume = kept.iter().enumerate().map(|(number, name)| format!("{name} = {};", word(number)));
        let save = kept.iter().enumerate().map(|(number, name)| format!("{} = {name};", word(number)));
        let next_section = "parts = add_compensated(parts, add_compensated(runs, value).x);
            runs = vec2(SIGN, 0u); value = SIGN; length = 0u; section++;";
        Bookkeeping {
            begin: format!(
                "let place = {SUM_WORDS}u * ({place});
                var runs = vec2(SIGN, 0u); var parts = vec2(SIGN, 0u); var section = 0u; var length = 0u;"
            ),
            resume: resume.collect(),
            before_each_update: format!(
                "while source / {columns} % {updates} >= section_end(section, {sections}, {updates}) {{ {next_section} }}"
            ),
            after_each_update: format!(
                "length++;
                if length == {RUN}u {{ runs = add_compensated(runs, value); value = SIGN; length = 0u; }}"
            ),
            save: format!(
                "if end < count {{ {} }} else {{
                    while section < {sections} {{ {next_section} }}
                    value = parts.x;
                }}",
                String::from_iter(save)
            ),
        }
    }

    /// A winner is an `i64`, so it takes two words.
    fn winners(&self) -> Bookkeeping {
        let Round { step, second, columns, updates, .. } = self;
        let kind = suffix(step.updates.dtype());
        let wins = match step.reduction {
            Reduction::Max => format!("above_{kind}(update, value)"),
            Reduction::Min => format!("below_{kind}(update, value)"),
            _ => "true".to_owned(),
        };
        let first_wins = !step.initial_takes_part;
        Bookkeeping {
            begin: "var extra = ALL_ONES;".to_owned(),
            resume: format!("extra = {second}[2u * i];"),
            before_each_update: format!(
                "if {wins} || ({first_wins} && extra == ALL_ONES) {{ extra = source / {columns} % {updates}; }}"
            ),
            save: format!(
                "{second}[2u * i] = extra;
                {second}[2u * i + 1u] = select(0u, ALL_ONES, extra == ALL_ONES);"
            ),
            ..Bookkeeping::default()
        }
    }

    fn high_words(&self) -> Bookkeeping {
        let second = &self.second;
        let is_signed = self.step.updates.dtype() == DType::I32;
        let high_word = |low: &str| format!("select(0u, ALL_ONES, {is_signed} && {low} >= SIGN)");
        Bookkeeping {
            begin: format!("var extra = {};", high_word("value")),
            resume: format!("extra = {second}[i];"),
            before_each_update: format!("extra += {} + u32(value + update < value);", high_word("update")),
            save: format!("{second}[i] = extra;"),
            ..Bookkeeping::default()
        }
    }

    /// The slot's result, once all its updates are in `value`.
    fn result(&self) -> String {
        let step = self.step;
        let dtype = step.updates.dtype();
        let mean = |count: &str| {
            if has_wide_sum(step) {
                format!("divide_wide(extra, value, {count})")
            } else {
                format!("div_f32(value, bits(f32({count})))")
            }
        };
        let result = match step.reduction {
            Reduction::Mean if step.initial_takes_part => mean("count + 1u"),
            Reduction::Mean => mean("count"),
            Reduction::AddMean => arithmetic::binary(Binary::Add, "initial", &mean("count"), dtype),
            _ => "value".to_owned(),
        };
        arithmetic::rounded(result, dtype)
    }
}
