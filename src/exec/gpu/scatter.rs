//! The scatter: a stable sort of the indices by slot, then one invocation for each output element, which
//! folds that slot's updates in order.

use wgpu::Buffer;

use super::shader::Shader;
use super::source::{self, suffix};
use super::steps::Context;
use super::word;
use crate::error::Result;
use crate::program::{Binary, Extent, IndexLayout, Indexing, Record, Reduction, Scatter, Start};
use crate::tensor::DType;

/// The updates that an invocation folds in one dispatch. Some drivers silently end all its loops after
/// 65,535 iterations, and others reset a device that stays busy too long.
const UPDATES_PER_ROUND: usize = 1 << 14;

/// The indices in order of their *key*: the row of the output, or with an index for each element, the element.
#[derive(Clone)]
struct Sorted {
    /// A key and a position for each index. Skipped ones come last.
    entries: Buffer,
    /// Where each key's entries start, and where the last one's end.
    starts: Buffer,
    longest: usize,
}

pub(super) fn scatter(context: &Context, step: &Scatter, outputs: &[Buffer], fault: &Buffer) -> Result<()> {
    let device = &context.gpu.device;
    let indexing = &step.indexing;
    let extent = step.indexing.extent;
    let key = (
        indexing.indices.bounds.clone(),
        indexing.indices.range,
        indexing.layout,
        Extent { columns: indexing.indices_per_update(), ..extent },
    );
    let sorted =
        context.registers.value(indexing.indices.tensor).memo.get_or(key, || sort(context, indexing))?;
    let len = extent.groups * extent.slots * extent.columns;
    let is_wide = step.reduction.averages() && step.updates.dtype().is_integer();
    let second = outputs.get(1).cloned().map_or_else(|| device.zeroed(if is_wide { len } else { 0 }), Ok)?;
    for round in 0..sorted.longest.div_ceil(UPDATES_PER_ROUND).max(1) {
        let mut shader = Shader::default();
        source::define(&mut shader, context, &step.updates, fault);
        let body =
            fold(&mut shader, context, step, &sorted, [&outputs[0], &second], round * UPDATES_PER_ROUND);
        device.dispatch(shader, len, &body)?;
    }
    Ok(())
}

/// A merge sort in which each entry finds its own place by a binary search, so that it needs no atomics.
fn sort(context: &Context, indexing: &Indexing) -> Result<Sorted> {
    let device = &context.gpu.device;
    let extent = indexing.extent;
    let count = indexing.indices.count;
    let groups = if indexing.layout == IndexLayout::Shared { 1 } else { extent.groups };
    let width = indexing.indices_per_update();
    let keys = groups * extent.slots * width;
    let mut entries = device.zeroed(2 * count)?;
    let mut spare = device.zeroed(2 * count)?;

    let mut shader = Shader::default();
    let [slots, updates, width] = [extent.slots, extent.updates, width].map(|size| shader.size(size));
    let given = shader.reads(&context.slots(&indexing.indices)?);
    let out = shader.writes(&entries);
    let body = format!(
        "let key = (i / {width} / {updates} * {slots} + {given}[i]) * {width} + i % {width};
        {out}[2u * i] = select(key, SKIPPED, {given}[i] == SKIPPED);
        {out}[2u * i + 1u] = i;"
    );
    device.dispatch(shader, count, &body)?;

    for run in (0..).map(|power| 1usize << power).take_while(|&run| run < count) {
        let (mut shader, from) = searching(&entries);
        let run = shader.size(run);
        let end = shader.size(count);
        let out = shader.writes(&spare);
        // Of equal keys, those of the earlier run stay in front.
        let body = format!(
            "let own = i / {run} * {run};
            let other = min(own ^ {run}, {end});
            let key = {from}[2u * i];
            let place = min(own, other) + (i - own) + search(other, min(other + {run}, {end}), key, other < own) - other;
            {out}[2u * place] = key;
            {out}[2u * place + 1u] = {from}[2u * i + 1u];"
        );
        device.dispatch(shader, count, &body)?;
        (entries, spare) = (spare, entries);
    }

    let starts = device.zeroed(keys + 1)?;
    let longest = device.zeroed(1)?;
    let (mut shader, _) = searching(&entries);
    let end = shader.size(count);
    let out = shader.writes(&starts);
    let raised = shader.raises(&longest);
    let body = format!(
        "let start = search(0u, {end}, i, false); {out}[i] = start; atomicMax({raised}, search(start, {end}, i, true) - start);"
    );
    device.dispatch(shader, keys + 1, &body)?;
    Ok(Sorted { entries, starts, longest: device.read(&longest, 1)?[0] as usize })
}

/// A shader with `search`, which finds the first entry of a range whose key is not below, or is above, a key.
fn searching(entries: &Buffer) -> (Shader, String) {
    let mut shader = Shader::default();
    let entries = shader.reads(entries);
    shader.functions = format!(
        "fn search(start: u32, end: u32, key: u32, above: bool) -> u32 {{
            var low = start;
            var high = end;
            while low < high {{
                let middle = (low + high) / 2u;
                let found = {entries}[2u * middle];
                if found < key || (above && found == key) {{ low = middle + 1u; }} else {{ high = middle; }}
            }}
            return low;
        }}"
    );
    (shader, entries)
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
    source::binary(op, value, update, dtype)
}

/// Folds each slot's updates from the `done`th on. Between rounds the accumulator waits in the output, and
/// `extra`, the winner or the high word of an integer mean, in the `second` buffer.
fn fold(
    shader: &mut Shader,
    context: &Context,
    step: &Scatter,
    sorted: &Sorted,
    [out, second]: [&Buffer; 2],
    done: usize,
) -> String {
    let extent = step.indexing.extent;
    let dtype = step.updates.dtype();
    let kind = suffix(step.updates.dtype());
    let [slots, columns, updates, done] =
        [extent.slots, extent.columns, extent.updates, done].map(|size| shader.size(size));
    let entries = shader.reads(&sorted.entries);
    let starts = shader.reads(&sorted.starts);
    let out = shader.writes(out);
    let second = shader.writes(second);
    let (key, source) = match step.indexing.layout {
        IndexLayout::Shared => (
            format!("i / {columns} % {slots}"),
            format!("(i / {columns} / {slots} * {updates} + position) * {columns} + i % {columns}"),
        ),
        IndexLayout::PerRow => (format!("i / {columns}"), format!("position * {columns} + i % {columns}")),
        IndexLayout::PerElement => ("i".to_owned(), "position".to_owned()),
    };
    let initial = match step.start {
        Start::Fill(value) => shader.word(word(value)),
        Start::Tensor(initial) => format!("{}[i]", shader.reads(&context.inputs[&initial])),
    };
    let start = match step.reset {
        _ if step.reduction == Reduction::AddMean => "0u".to_owned(),
        Some(reset) => combine(reset.by, "initial", &shader.word(word(reset.value)), dtype),
        None => "initial".to_owned(),
    };

    let is_wide = step.reduction.averages() && dtype.is_integer();
    let high_word = |value: &str| format!("select(0u, SKIPPED, {} && {value} >= SIGN)", dtype == DType::I32);
    let wins = match step.reduction {
        Reduction::Max => format!("above_{kind}(update, value)"),
        Reduction::Min => format!("below_{kind}(update, value)"),
        _ => "true".to_owned(),
    };
    let [first_extra, saved_extra, note, save] = match step.record {
        Record::Winners => [
            "SKIPPED".to_owned(),
            format!("{second}[2u * i]"),
            format!(
                "if {wins} || (extra == SKIPPED && {}) {{ extra = source / {columns} % {updates}; }}",
                !step.start_takes_part
            ),
            format!(
                "{second}[2u * i] = extra; {second}[2u * i + 1u] = select(0u, SKIPPED, extra == SKIPPED);"
            ),
        ],
        Record::Trail => {
            ["0u".to_owned(), "0u".to_owned(), format!("{second}[source] = value;"), String::new()]
        }
        Record::Nothing if is_wide => [
            high_word("value"),
            format!("{second}[i]"),
            format!("extra += {} + u32(value + update < value);", high_word("update")),
            format!("{second}[i] = extra;"),
        ],
        Record::Nothing => ["0u".to_owned(), "0u".to_owned(), String::new(), String::new()],
    };
    let mean = |count: String| {
        if is_wide {
            format!("divide_wide(extra, value, {count})")
        } else {
            format!("div_f32(value, bits(f32({count})))")
        }
    };
    let result = match step.reduction {
        Reduction::Mean => mean(format!("count + {}u", u32::from(step.start_takes_part))),
        Reduction::AddMean => source::binary(Binary::Add, "initial", &mean("count".to_owned()), dtype),
        _ => "value".to_owned(),
    };
    let folded = combine(step.reduction, "value", "update", dtype);
    let result = if dtype == DType::F16 { format!("round_half({result})") } else { result };
    format!(
        "let first = {starts}[{key}];
        let count = {starts}[{key} + 1u] - first;
        if {done} > 0u && {done} >= count {{ return; }}
        let initial = {initial};
        var value = {start};
        var extra = {first_extra};
        if {done} > 0u {{ value = {out}[i]; extra = {saved_extra}; }}
        let end = min(count, {done} + {UPDATES_PER_ROUND}u);
        for (var at = {done}; at < end; at++) {{
            let position = {entries}[2u * (first + at) + 1u];
            let source = {source};
            let update = element(source);
            {note}
            value = {folded};
        }}
        {save}
        if count == 0u {{ value = initial; }} else if end == count {{ value = {result}; }}
        {out}[i] = value;"
    )
}
