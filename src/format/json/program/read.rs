//! Reads a program, and verifies each step as it comes. Every independent fault is reported.

use std::ops::Range;
use std::sync::Arc;

use super::VERSION;
use super::migrate::Migration;
use super::names::Named;
use super::operands::Operands;
use super::read_step::{StepReader, read_extent};
use crate::error::{Error, Faults, Result, ensure, fault};
use crate::format::json::graph::{
    Declaration, read_constants, read_graph, read_input, read_type, read_types, read_version,
};
use crate::format::json::target::read_target;
use crate::format::json::value::{Json, Kind, Object};
use crate::ir::{Graph, Type};
use crate::lowered::{Action, ListedStep, Listing, Output, Unplanned};
use crate::opset::Registry;
use crate::program::{Reg, Step, StepKind};
use crate::tile::{Cut, GivenTile, Order, Planner, Request, Target, Tile, verify_tiles_alone};
use crate::verify::{Values, verify_join, verify_passage, verify_step};
use crate::workers::Workers;

pub(crate) fn is_program(json: Json) -> bool {
    json.object().is_ok_and(|object| object.has("program_version") || object.has("steps"))
}

pub(crate) fn read_program(json: Json, registry: &Registry) -> Result<Listing> {
    let file = json.object()?;
    let version = file.required("program_version", |version| read_version(version, VERSION))?;
    file.check_keys(&[
        "$schema",
        "description",
        "program_version",
        "target",
        "order",
        "inputs",
        "constants",
        "steps",
        "outputs",
    ])?;
    let target = file.or_default("target", read_any_target)?;
    let order = file.optional("order", Order::read)?.unwrap_or(Order::Exact);
    order.check_for(&target).map_err(|error| error.under("order"))?;
    let inputs = file.or_default("inputs", |inputs| inputs.fields(read_input));
    let (inputs, tensors) = Error::both(inputs, file.or_default("constants", read_constants))?;

    let mut reader = Reader {
        values: Values::default(),
        planner: Planner::new(&target, None, Workers::Counted(1), order),
        registry,
        joined: Vec::new(),
        migration: (version == 1 && target.ipu().is_some()).then(|| Migration::new(order)),
    };
    let mut faults = Faults::default();
    let mut signature = Graph::default();
    for input in inputs {
        let name = input.name.clone();
        let added = reader.add_input(input, &mut signature);
        faults.keep(added.map_err(|error| error.under(name.as_str()).under("inputs")));
    }
    let mut constants = Vec::new();
    for (name, tensor) in tensors {
        let value = reader.values.define(&name, Type::of(&tensor));
        let value = faults.keep(value.map_err(|error| error.under(name.as_str()).under("constants")));
        constants.extend(value.map(|value| (value, tensor)));
    }
    let mut position = 0;
    let entries = faults.keep(file.required("steps", |steps| {
        steps.items(|step| {
            position += 1;
            reader.entry(step, position - 1)
        })
    }));
    let outputs = faults
        .keep(file.required("outputs", |outputs| outputs.fields(|name, output| reader.output(name, output))));
    faults.finish()?;
    let mut listing = Listing {
        target,
        order,
        signature,
        values: reader.values,
        constants,
        steps: entries.unwrap_or_default(),
        outputs: outputs.into_iter().flatten().collect(),
        warnings: Vec::new(),
    };
    if let Some(migration) = reader.migration {
        migration.finish(&mut listing);
    }
    Ok(listing)
}

/// Checks that the step, on these tiles if it is a scatter or gather, is legal on the planner's target.
pub(super) fn verified_cut(
    request: &Request,
    tiles: Vec<GivenTile>,
    planner: &Planner,
) -> Result<Option<Cut>> {
    let Some(indexing) = request.step.kind.indexing() else {
        ensure!(tiles.is_empty(), Program, "only a scatter or a gather has tiles");
        return planner.plan(request).map(|_| None);
    };
    planner.check_unfused(request)?;
    let cut = Cut::verified(tiles, indexing.extent, request, planner);
    cut.map(Some).map_err(|error| error.under("tiles"))
}

/// A known target by name, or the fields of a target file.
fn read_any_target(json: Json) -> Result<Target> {
    let name = match json.kind() {
        Kind::Object => {
            let fields = json.object()?;
            let name = fields.or_default("name", Json::text)?;
            let is_plan_of_host = name == "host" && !fields.has("clock_hz");
            if fields.has("tile_bytes") && !is_plan_of_host {
                return read_target(json);
            }
            fields.check_keys(if is_plan_of_host { &["name", "tiles", "tile_bytes"] } else { &["name"] })?;
            fields.required("name", Json::text)?
        }
        _ => json.text()?,
    };
    Target::named(&name).ok_or_else(|| {
        fault!(Parse, "unknown target `{name}`").suggest(&name, ["host", "ipu-mk1", "ipu-mk2"])
    })
}

struct Reader<'a> {
    values: Values,
    planner: Planner,
    registry: &'a Registry,
    /// The latest steps, which run in one walk.
    joined: Vec<Step>,
    migration: Option<Migration>,
}

impl Reader<'_> {
    fn add_input(&mut self, input: Declaration, signature: &mut Graph) -> Result<()> {
        let Declaration { name, ty, default } = input;
        self.values.define(&name, ty.clone())?;
        ensure!(
            ty.sizes().is_some(),
            Program,
            "the input `{name}` is {ty}, but a program's inputs have numbers for sizes"
        );
        signature.add_input(&name, ty, default).map(drop)
    }

    fn entry(&mut self, json: Json, position: usize) -> Result<ListedStep> {
        let fields = json.object()?;
        let nodes = fields.or_default("nodes", |nodes| nodes.items(Json::string))?;
        let node = fields.optional("node", Json::string)?.or(nodes.last().cloned());
        let node = node.unwrap_or_else(|| format!("step {position}"));
        let outputs = fields.required("outputs", read_types)?;
        let action = match &*fields.required("kind", Json::text)? {
            "unplanned" => self.unplanned(&fields, outputs),
            kind => self.planned(kind, &fields, &node, outputs),
        };
        Ok(ListedStep { nodes, action: action.map_err(|error| error.in_node(&node))? })
    }

    /// Its outputs are defined even if it is faulty, so that the steps that read them are not.
    fn define(&mut self, outputs: Vec<(String, Type)>) -> Result<Vec<Reg>> {
        let define = |(name, ty): (String, Type)| {
            self.values.define(&name, ty).map_err(|error| error.under(name.as_str()))
        };
        Error::collect(outputs.into_iter().map(define)).map_err(|error| error.under("outputs"))
    }

    fn planned(
        &mut self,
        kind: &str,
        fields: &Object,
        node: &str,
        outputs: Vec<(String, Type)>,
    ) -> Result<Action> {
        let (_, first) = outputs.first().ok_or_else(|| fault!(Program, "a step needs an output"))?;
        let kind = StepReader { fields, operands: Operands(&self.values), dtype: first.dtype }.read(kind);
        let step = Error::both(kind, self.define(outputs))
            .and_then(|(kind, outputs)| self.step(node, kind, outputs));
        let tiles = fields.or_default("tiles", |tiles| tiles.items(read_tile));
        let step = match (step, &tiles, fields.optional("extent", read_extent)) {
            (Ok(step), ..) => step,
            (Err(error), Ok(tiles), Ok(Some(extent))) => {
                let tile_faults = verify_tiles_alone(tiles, extent).map_err(|error| error.under("tiles"));
                return Err(error.and(tile_faults));
            }
            (Err(error), ..) => return Err(error.and(tiles)),
        };
        let tiles = tiles?;
        let request =
            Request { step: &step, registers: self.values.all_storage(), indices: None, earlier_scatters: 0 };
        let cut = match &mut self.migration {
            Some(migration) => migration.cut(&request, tiles, &self.planner)?,
            None => verified_cut(&request, tiles, &self.planner)?,
        };
        Ok(Action::Planned { step, cut })
    }

    fn step(&mut self, node: &str, kind: StepKind, outputs: Vec<Reg>) -> Result<Step> {
        for &output in &outputs {
            let found = self.values.describe(output);
            ensure!(
                self.values.ty(output).sizes().is_some(),
                Program,
                "{found}, but only an `unplanned` step gives sizes that are no numbers"
            );
        }
        let outputs = outputs.into_iter().map(|output| (output, self.values.storage(output))).collect();
        let step = Step { node: node.into(), kind, outputs };
        self.values.note(&step);
        if !step.is_joined() {
            self.joined.clear();
        }
        let is_sound = verify_step(&step, &self.values).and(verify_join(&step, &self.joined));
        self.joined.push(step.clone());
        is_sound.map(|()| step)
    }

    fn unplanned(&mut self, fields: &Object, outputs: Vec<(String, Type)>) -> Result<Action> {
        self.joined.clear();
        let keys =
            fields.check_keys(&["kind", "description", "nodes", "outputs", "operands", "graph", "tiles"]);
        let graph = fields.required("graph", |graph| read_graph(graph, self.registry));
        let operands =
            fields.required("operands", |names| names.items(|name| self.values.find(&name.text()?)));
        let read = Error::both(keys.and(graph), operands);
        let ((graph, operands), outputs) = Error::both(read, self.define(outputs))?;
        ensure!(
            fields.or_default("tiles", |tiles| tiles.items(read_tile))?.is_empty(),
            Program,
            "an `unplanned` step has no tiles"
        );

        let mut faults = Faults::default();
        let inputs: Vec<_> = graph.inputs().collect();
        let results: Vec<_> = graph.outputs().collect();
        for (values, declared, side) in [(&operands, inputs, "input"), (&outputs, results, "output")] {
            let count = declared.len();
            ensure!(
                values.len() == count,
                Program,
                "the graph has {count} {side}s, but the step names {}",
                values.len()
            );
            for (&value, (name, ty)) in values.iter().zip(declared) {
                faults.keep(verify_passage(value, ty, &format!("the graph's {side} `{name}`"), &self.values));
            }
        }
        faults.finish()?;
        Ok(Action::Unplanned(Unplanned { graph: Arc::new(graph), operands, outputs }))
    }

    fn output(&self, name: &str, json: Json) -> Result<(String, Output)> {
        let fields = json.object_with(&["dtype", "shape", "value"])?;
        let ty = read_type(&fields)?;
        let value = fields.optional("value", Json::text)?;
        let value = self.values.find(value.as_deref().unwrap_or(name))?;
        verify_passage(value, &ty, &format!("the output `{name}`"), &self.values)?;
        Ok((name.to_owned(), Output { ty, value }))
    }
}

/// What a plan says of a tile beside its ranges is ignored, so that a plan's tiles can be pasted in.
fn read_tile(json: Json) -> Result<GivenTile> {
    let fields = json.object_with(&[
        "tile",
        "groups",
        "slots",
        "columns",
        "updates",
        "bytes",
        "temporary_bytes",
        "real_updates",
    ])?;
    let number = fields.required("tile", Json::size)?;
    let range = |key: &str| fields.required(key, |range| read_range(range, number));
    let tile = Tile {
        groups: range("groups")?,
        slots: range("slots")?,
        columns: range("columns")?,
        updates: range("updates")?,
    };
    Ok(GivenTile { number, tile })
}

fn read_range(json: Json, tile: usize) -> Result<Range<usize>> {
    let [start, end] = json.items(Json::number)?[..] else {
        return Err(json.unexpected("a start and an end"));
    };
    let (Some(start), Some(end)) = (start.to_integer(), end.to_integer()) else {
        return Err(fault!(Parse, "the range [{start}, {end}) must have whole numbers"));
    };
    match (usize::try_from(start), usize::try_from(end)) {
        (Ok(start), Ok(end)) => Ok(start..end),
        _ => {
            Err(fault!(Program, "tile {tile} has the range [{start}, {end}), which lies outside the extent"))
        }
    }
}
