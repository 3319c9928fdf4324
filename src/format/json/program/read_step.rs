//! Reads what a planned step does.

use super::code::{Code, InputOps, read_scalar};
use super::names::Named;
use super::operands::Operands;
use crate::error::{Error, Result, ensure, fault, list};
use crate::format::json::target::positive;
use crate::format::json::value::{Json, Object};
use crate::limits;
use crate::program::{
    Assemble, Expr, Extent, Gather, IndexLayout, Indexing, Initial, MatMul, Record, Reduction, Reset, Scan,
    Scatter, Select, Source, StepKind, TreeFold,
};
use crate::tensor::DType;

pub(super) const KINDS: [&str; 13] = [
    "scatter",
    "gather",
    "elementwise",
    "copy",
    "check_indices",
    "reduce",
    "scan",
    "matmul",
    "select",
    "sort",
    "range",
    "sizes",
    "unplanned",
];

pub(super) struct StepReader<'a> {
    pub fields: &'a Object<'a>,
    pub operands: Operands<'a>,
    /// That of the step's first output.
    pub dtype: DType,
}

impl StepReader<'_> {
    pub fn read(&self, kind: &str) -> Result<StepKind> {
        match kind {
            "scatter" => self.scatter(),
            "gather" => self.gather(),
            "copy" if self.fields.has("pieces") => self.assemble(),
            "elementwise" | "copy" => {
                self.has_keys(&["source"])?;
                self.fields.required("source", |source| self.operands.source(source, None)).map(StepKind::Map)
            }
            "check_indices" | "sort" => {
                self.has_keys(&["indices"])?;
                let indices = self.fields.required("indices", |indices| self.operands.indices(indices))?;
                Ok(if kind == "sort" { StepKind::Sort(indices) } else { StepKind::Slots(indices) })
            }
            "reduce" => self.fold(false),
            "scan" => self.fold(true),
            "matmul" => self.matmul(),
            "select" => self.select(),
            "range" => self.range(),
            "sizes" => {
                self.has_keys(&["sizes"])?;
                self.fields.required("sizes", |sizes| sizes.items(Json::integer)).map(StepKind::Sizes)
            }
            _ => Err(fault!(Program, "unknown kind of step `{kind}`").suggest(kind, KINDS).under("kind")),
        }
    }

    fn has_keys(&self, own: &[&str]) -> Result<()> {
        self.fields.check_keys(
            &[&["kind", "description", "nodes", "node", "outputs", "extent", "tiles"], own].concat(),
        )
    }

    fn size(&self, key: &str) -> Result<usize> {
        self.fields.required(key, Json::size)
    }

    fn flag(&self, key: &str) -> Result<bool> {
        self.fields.or_default(key, Json::flag)
    }

    fn indexing(&self, extent: Extent) -> Result<Indexing> {
        let layout = match self.fields.required("layout", IndexLayout::read)? {
            IndexLayout::PerElement if extent.columns == 1 => IndexLayout::PerRow,
            layout => layout,
        };
        let indices = self.fields.required("indices", |indices| self.operands.indices(indices))?;
        Ok(Indexing { indices, extent, layout })
    }

    fn scatter(&self) -> Result<StepKind> {
        self.has_keys(&[
            "reduction",
            "updates",
            "indices",
            "layout",
            "initial",
            "fill",
            "start_takes_part",
            "reset",
            "record",
            "joined",
            "available_memory_proportion",
        ])?;
        let fields = self.fields;
        let extent = fields.required("extent", read_extent)?;
        let rows = [extent.groups, extent.updates, extent.columns];
        let updates = fields.required("updates", |updates| self.operands.source(updates, Some(&rows)));
        let reduction = fields.required("reduction", read_reduction)?;
        let operands = Error::both(updates, self.indexing(extent));
        let ((updates, indexing), initial) = Error::both(operands, self.initial(reduction))?;
        Ok(StepKind::Scatter(Box::new(Scatter {
            row_axes: row_axes(&updates, extent).map_err(|error| error.under("updates"))?,
            indexing,
            updates,
            reduction,
            initial,
            is_joined: self.flag("joined")?,
            reset: fields.optional("reset", |reset| self.reset(reset))?,
            initial_takes_part: self.flag("start_takes_part")?,
            record: fields.optional("record", Record::read)?.unwrap_or(Record::Nothing),
            memory_proportion: fields.optional("available_memory_proportion", |json| positive(json, 1.0))?,
        })))
    }

    fn initial(&self, reduction: Reduction) -> Result<Initial> {
        let initial = self.fields.optional("initial", |name| self.operands.value(name))?;
        let fill = self.fields.optional("fill", |fill| read_scalar(fill, self.dtype))?;
        match (initial, fill) {
            (Some(_), Some(_)) => {
                Err(fault!(Program, "a scatter starts from `initial` or from `fill`, not from both"))
            }
            (Some(initial), None) => Ok(Initial::Tensor(initial)),
            (None, fill) => Ok(Initial::Fill(fill.unwrap_or(reduction.identity(self.dtype)))),
        }
    }

    fn reset(&self, json: Json) -> Result<Reset> {
        let reset = json.object_with(&["by", "value"])?;
        let by = reset.required("by", read_reduction)?;
        let value = reset.required("value", |value| read_scalar(value, self.dtype))?;
        Ok(Reset { by, value })
    }

    fn gather(&self) -> Result<StepKind> {
        self.has_keys(&["table", "indices", "layout"])?;
        let extent = self.fields.required("extent", read_extent)?;
        let shape = [extent.groups, extent.slots, extent.columns];
        let table = self.fields.required("table", |table| self.operands.view(table, Some(&shape)));
        let (table, indexing) = Error::both(table, self.indexing(extent))?;
        Ok(StepKind::Gather(Gather { indexing, table }))
    }

    fn assemble(&self) -> Result<StepKind> {
        self.has_keys(&["base", "pieces"])?;
        let base = self.fields.optional("base", |name| self.operands.value(name));
        let pieces =
            self.fields.required("pieces", |pieces| pieces.items(|piece| self.operands.view(piece, None)));
        let (base, pieces) = Error::both(base, pieces)?;
        Ok(StepKind::Assemble(Assemble { base, pieces }))
    }

    fn fold(&self, scans: bool) -> Result<StepKind> {
        let mut keys = vec!["operands", "outer", "len", "inner", "body", "neutral", "seeded", "kept"];
        let mut scan = None;
        if scans {
            keys.extend(["exclusive", "reverse"]);
            scan = Some(Scan { exclusive: self.flag("exclusive")?, reverse: self.flag("reverse")? });
        }
        self.has_keys(&keys)?;
        let fields = self.fields;
        let outer = self.size("outer")?;
        let len = self.size("len")?;
        let inner = self.size("inner")?;
        let read_operand = |operand: Json| self.operands.source(operand, Some(&[outer, len, inner]));
        let inputs = fields.required("operands", |operands| operands.items(read_operand))?;
        let dtypes: Vec<DType> = inputs.iter().map(Source::dtype).collect();
        let neutral = fields.required("neutral", |neutral| {
            let count = dtypes.len();
            ensure!(
                neutral.list()?.count() == count,
                Program,
                "there must be a neutral element for each of the {count} operands"
            );
            neutral.list()?.zip(&dtypes).map(|(element, &dtype)| read_scalar(element, dtype)).collect()
        })?;
        let kept = fields.optional("kept", |kept| kept.items(Json::size))?;
        Ok(StepKind::TreeFold(TreeFold {
            outer,
            len,
            inner,
            body: fields.required("body", |body| read_body(body, &dtypes))?,
            neutral,
            seeded: self.flag("seeded")?,
            scan,
            kept: kept.unwrap_or_else(|| (0..inputs.len()).collect()),
            inputs,
        }))
    }

    fn matmul(&self) -> Result<StepKind> {
        self.has_keys(&["left", "right"])?;
        let factor = |key: &str| self.fields.required(key, |factor| self.operands.view(factor, None));
        let (left, right) = Error::both(factor("left"), factor("right"))?;
        Ok(StepKind::MatMul(MatMul { left, right }))
    }

    fn select(&self) -> Result<StepKind> {
        self.has_keys(&["operand", "outer", "len", "inner", "k", "largest", "nan_best"])?;
        Ok(StepKind::Select(Select {
            input: self.fields.required("operand", |name| self.operands.value(name))?,
            outer: self.size("outer")?,
            len: self.size("len")?,
            inner: self.size("inner")?,
            k: self.size("k")?,
            largest: self.flag("largest")?,
            nan_best: self.flag("nan_best")?,
        }))
    }

    fn range(&self) -> Result<StepKind> {
        self.has_keys(&["start", "delta"])?;
        let number = |key: &str| self.fields.required(key, |number| read_scalar(number, self.dtype));
        Ok(StepKind::Range { start: number("start")?, delta: number("delta")? })
    }
}

pub(super) fn read_extent(json: Json) -> Result<Extent> {
    let fields = json.object_with(&["groups", "slots", "columns", "updates"])?;
    let groups = fields.required("groups", Json::size)?;
    let slots = fields.required("slots", Json::size)?;
    let columns = fields.required("columns", Json::size)?;
    let updates = fields.required("updates", Json::size)?;
    limits::element_count(&[groups, slots.max(updates), columns])?;
    Ok(Extent { groups, slots, columns, updates })
}

fn read_reduction(json: Json) -> Result<Reduction> {
    let name = json.text()?;
    let known = Reduction::ALL.iter().map(|reduction| reduction.name());
    name.parse().map_err(|_| fault!(Parse, "unknown reduction `{name}`").suggest(&name, known))
}

/// How many leading axes of the updates make up the groups and the updates.
fn row_axes(updates: &Source, extent: Extent) -> Result<usize> {
    let shape = &updates.shape;
    let rows = extent.groups * extent.updates;
    let columns = extent.columns;
    let splits = |&axis: &usize| {
        shape[..axis].iter().product::<usize>() == rows && shape[axis..].iter().product::<usize>() == columns
    };
    let first_axis = updates.gathered_axes();
    let found = (first_axis..=shape.len()).find(splits);
    found.ok_or_else(|| {
        fault!(Program, "the shape {} is not the extent's {rows} rows of {columns} columns", list(shape))
    })
}

/// Its inputs are the left operands, and then the right ones.
fn read_body(json: Json, dtypes: &[DType]) -> Result<Expr> {
    let count = dtypes.len();
    let read_operand = |fields: &Object, first: usize| {
        fields.check_keys(&["op", "operand"])?;
        let operand = fields.or_default("operand", Json::size)?;
        ensure!(operand < count, Program, "there is no operand {operand}, since the step has {count}");
        Ok((first + operand, dtypes[operand]))
    };
    let input_ops = InputOps {
        names: &["left", "right"],
        read: &|op, fields| read_operand(fields, if op == "left" { 0 } else { count }),
    };
    let body = json.object_with(&["code", "results", "kernel"])?;
    let code = body.required("code", |code| Code::read(code, &input_ops))?;
    let results = body.required("results", |results| results.items(Json::size))?;
    ensure!(results.len() == count, Program, "the body has {} results for {count} operands", results.len());
    super::operands::with_kernel(code.build(&results, |&position| position)?, &body)
}
