//! Writes a program, with a line for each input, constant, step and output.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::VERSION;
use super::code::{scalar, write_code};
use super::names::Named;
use crate::format::json::lines::Lines;
use crate::format::json::write::{graph_to_value, write_inputs};
use crate::lowered::{Action, ListedStep, Listing, Output, Unplanned};
use crate::program::{
    Assemble, Indexing, Indices, Initial, Record, Reg, Scatter, Select, Source, Step, StepKind, TreeFold,
    View,
};
use crate::tile::{GivenTile, PlannedExtent, Target};
use crate::verify::Values;

pub(in crate::format) fn write_program(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    let values = &listing.values;
    let writer = Writer { values };
    let mut lines = Lines::begin(out)?;
    lines.field("program_version", &VERSION)?;
    lines.field("target", &target(&listing.target))?;
    lines.field("order", &listing.order.name())?;
    write_inputs(&mut lines, &listing.signature)?;
    lines
        .object("constants", listing.constants.iter().map(|(value, tensor)| (values.name(*value), tensor)))?;
    lines.list("steps", listing.steps.iter().map(|entry| writer.entry(entry)))?;
    if listing.outputs.is_empty() {
        lines.field("outputs", &Map::new())?;
    }
    lines.object(
        "outputs",
        listing.outputs.iter().map(|(name, output)| (name.as_str(), writer.output(name, output))),
    )?;
    lines.end()
}

fn target(target: &Target) -> Value {
    let Some(ipu) = target.ipu() else { return json!({"name": "host"}) };
    json!({
        "name": ipu.name,
        "tiles": ipu.tiles,
        "tile_bytes": ipu.tile_bytes,
        "clock_hz": ipu.clock_hz,
        "workers": ipu.workers,
        "exchange_bytes_per_cycle": ipu.exchange_bytes_per_cycle,
        "available_memory_proportion": ipu.available_memory_proportion,
    })
}

fn tile(GivenTile { number, tile }: &GivenTile) -> Value {
    json!({
        "tile": number,
        "groups": [tile.groups.start, tile.groups.end],
        "slots": [tile.slots.start, tile.slots.end],
        "columns": [tile.columns.start, tile.columns.end],
        "updates": [tile.updates.start, tile.updates.end],
    })
}

/// Adds the fields of the object `more`.
fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(fields), Value::Object(more)) = (object, more) {
        fields.extend(more);
    }
}

struct Writer<'a> {
    values: &'a Values,
}

impl Writer<'_> {
    fn output(&self, name: &str, output: &Output) -> Value {
        let mut written = json!(output.ty);
        let value = self.values.name(output.value);
        if value != name {
            written["value"] = value.into();
        }
        written
    }

    fn entry(&self, entry: &ListedStep) -> Value {
        let typed = |value: Reg| (self.values.name(value).to_owned(), json!(self.values.ty(value)));
        let outputs: Map<String, Value> = entry.action.outputs().into_iter().map(typed).collect();
        let mut written = json!({"kind": "unplanned", "nodes": entry.nodes, "outputs": outputs});
        match &entry.action {
            Action::Unplanned(unplanned) => extend(&mut written, self.unplanned(unplanned)),
            Action::Planned { step, cut } => {
                written["kind"] = step.kind.name().into();
                if entry.nodes.last().map(String::as_str) != Some(&step.node) {
                    written["node"] = (*step.node).into();
                }
                extend(&mut written, self.step(step));
                written["tiles"] = cut.iter().flat_map(|cut| &cut.tiles).map(tile).collect();
            }
        }
        written
    }

    fn unplanned(&self, unplanned: &Unplanned) -> Value {
        let operands: Vec<&str> = unplanned.operands.iter().map(|&value| self.values.name(value)).collect();
        json!({"operands": operands, "graph": graph_to_value(&unplanned.graph), "tiles": []})
    }

    fn step(&self, step: &Step) -> Value {
        let (_, output) = step.outputs[0];
        match &step.kind {
            StepKind::Map(source) => json!({"source": self.source(source)}),
            StepKind::Assemble(assemble) => self.assemble(assemble),
            StepKind::Slots(indices) | StepKind::Sort(indices) => json!({"indices": self.indices(indices)}),
            StepKind::Scatter(scatter) => self.scatter(scatter),
            StepKind::Gather(gather) => {
                let (table, view) = &gather.table;
                let table = if self.is_whole(*table, view) {
                    self.values.name(*table).into()
                } else {
                    self.view(&gather.table)
                };
                let mut written = json!({"table": table});
                extend(&mut written, self.indexing(&gather.indexing));
                written
            }
            StepKind::TreeFold(fold) => self.fold(fold),
            StepKind::MatMul(matmul) => {
                json!({"left": self.view(&matmul.left), "right": self.view(&matmul.right)})
            }
            StepKind::Select(Select { input, outer, len, inner, k, largest, nan_best }) => json!({
                "operand": self.values.name(*input),
                "outer": outer,
                "len": len,
                "inner": inner,
                "k": k,
                "largest": largest,
                "nan_best": nan_best,
            }),
            StepKind::Range { start, delta } => {
                json!({"start": scalar(*start, output.dtype), "delta": scalar(*delta, output.dtype)})
            }
            StepKind::Sizes(sizes) => json!({"sizes": sizes}),
            StepKind::NonZero { .. } | StepKind::Opaque(_) => {
                unreachable!("a listing has these only within unplanned steps")
            }
        }
    }

    fn assemble(&self, assemble: &Assemble) -> Value {
        let mut written =
            json!({"pieces": Vec::from_iter(assemble.pieces.iter().map(|piece| self.view(piece)))});
        if let Some(base) = assemble.base {
            written["base"] = self.values.name(base).into();
        }
        written
    }

    fn scatter(&self, scatter: &Scatter) -> Value {
        let dtype = scatter.updates.dtype();
        let mut written =
            json!({"reduction": scatter.reduction.name(), "updates": self.source(&scatter.updates)});
        match scatter.initial {
            Initial::Tensor(initial) => written["initial"] = self.values.name(initial).into(),
            Initial::Fill(value) => written["fill"] = scalar(value, dtype),
        }
        written["start_takes_part"] = scatter.initial_takes_part.into();
        if let Some(reset) = scatter.reset {
            written["reset"] = json!({"by": reset.by.name(), "value": scalar(reset.value, dtype)});
        }
        if scatter.record != Record::Nothing {
            written["record"] = scatter.record.name().into();
        }
        if scatter.is_joined {
            written["joined"] = true.into();
        }
        if let Some(proportion) = scatter.memory_proportion {
            written["available_memory_proportion"] = proportion.into();
        }
        extend(&mut written, self.indexing(&scatter.indexing));
        written
    }

    fn indexing(&self, indexing: &Indexing) -> Value {
        let extent = PlannedExtent::from(indexing.extent);
        json!({"indices": self.indices(&indexing.indices), "layout": indexing.layout.name(), "extent": extent})
    }

    fn indices(&self, indices: &Indices) -> Value {
        json!({
            "value": self.values.name(indices.tensor),
            "shape": indices.shape,
            "count": indices.count,
            "bounds": indices.bounds,
            "wraps": indices.range.wraps,
            "skips": indices.range.skips,
            "encoding": indices.encoding.name(),
        })
    }

    fn fold(&self, fold: &TreeFold) -> Value {
        let count = fold.inputs.len();
        let body = write_code(&fold.body, |position| {
            let side = if position < count { "left" } else { "right" };
            json!({"op": side, "operand": position % count})
        });
        let neutral =
            fold.neutral.iter().zip(&fold.inputs).map(|(&element, input)| scalar(element, input.dtype()));
        let mut written = json!({
            "operands": Vec::from_iter(fold.inputs.iter().map(|input| self.source(input))),
            "outer": fold.outer,
            "len": fold.len,
            "inner": fold.inner,
            "body": {"code": body.code, "results": body.results, "kernel": fold.body.kernel.name()},
            "neutral": Vec::from_iter(neutral),
            "seeded": fold.seeded,
            "kept": fold.kept,
        });
        if let Some(scan) = fold.scan {
            extend(&mut written, json!({"exclusive": scan.exclusive, "reverse": scan.reverse}));
        }
        written
    }

    fn source(&self, source: &Source) -> Value {
        if let Some((value, view)) = source.as_view()
            && self.is_whole(value, view)
        {
            return self.values.name(value).into();
        }
        let written = write_code(&source.expr, |position| {
            let read = &source.reads[position];
            let mut written = json!({"op": "read", "value": self.values.name(read.tensor), "strides": read.view.strides, "offset": read.view.offset});
            if let Some(picks) = read.rows {
                written["rows"] = self.values.name(picks.slots).into();
                if picks.axis > 0 {
                    written["axis"] = picks.axis.into();
                }
            }
            written
        });
        json!({"shape": source.shape, "code": written.code, "kernel": source.expr.kernel.name()})
    }

    fn view(&self, (value, view): &(Reg, View)) -> Value {
        json!({"value": self.values.name(*value), "shape": view.shape, "strides": view.strides, "offset": view.offset})
    }

    fn is_whole(&self, value: Reg, view: &View) -> bool {
        view.offset == 0 && view.is_contiguous() && view.len() == self.values.storage(value).len
    }
}
