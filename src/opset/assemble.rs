//! Builds a graph from parts that refer to each other by name, and gathers every independent fault.

use std::collections::HashSet;

use super::Registry;
use super::setup::resolve;
use crate::error::{Error, Result};
use crate::ir::{Graph, NamedNode, Type, ValueId, topological_order};

#[derive(Default)]
pub(crate) struct Assembler {
    pub graph: Graph,
    /// Where ops are looked for first.
    pub registry: Registry,
    /// Values whose definition failed. Whatever reads one is not at fault itself.
    broken: HashSet<String>,
    faults: Vec<Error>,
}

impl Assembler {
    pub fn extending(graph: Graph) -> Assembler {
        Assembler { graph, ..Assembler::default() }
    }

    pub fn report(&mut self, error: Error) {
        self.faults.push(error);
    }

    /// Records the outcome of defining the value `name`.
    pub fn defined(&mut self, name: &str, outcome: Result<ValueId>) {
        if let Err(error) = outcome {
            self.report(error);
            self.give_up([name]);
        }
    }

    pub fn give_up<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        self.broken.extend(names.into_iter().map(str::to_owned));
    }

    /// Whether the definition of that name has been reported as faulty.
    pub fn is_broken(&self, name: &str) -> bool {
        self.broken.contains(name)
    }

    /// The value of that name, or `None` if its definition has been reported as faulty.
    pub fn lookup(&self, name: &str) -> Result<Option<ValueId>> {
        if self.is_broken(name) { Ok(None) } else { self.graph.find(name).map(Some) }
    }

    /// Adds nodes that come in any order. Faults are placed under `nodes`.
    pub fn add_nodes(&mut self, nodes: impl IntoIterator<Item = NamedNode>) {
        // As long as they come in order, none need be kept.
        let mut nodes = nodes.into_iter().peekable();
        let mut added = 0;
        while let Some(node) = nodes.next_if(|node| self.has_inputs_of(node)) {
            self.add_node_at(added, &node);
            added += 1;
        }

        let rest: Vec<NamedNode> = nodes.collect();
        let (order, cycle) = topological_order(&rest, added);
        if let Some(cycle) = cycle {
            self.report(cycle);
            let ordered: HashSet<usize> = order.iter().copied().collect();
            let left_out = rest.iter().enumerate().filter(|(position, _)| !ordered.contains(position));
            self.give_up(left_out.flat_map(|(_, node)| node.outputs.iter().map(String::as_str)));
        }
        for position in order {
            self.add_node_at(added + position, &rest[position]);
        }
    }

    /// Adds a node whose inputs have been added.
    pub fn add_node(&mut self, node: &NamedNode) -> Result<()> {
        let added = self.try_add(node).map_err(|error| error.in_node(node.name()));
        if !matches!(added, Ok(true)) {
            self.give_up(node.outputs.iter().map(String::as_str));
        }
        added.map(drop)
    }

    /// `place` says where a fault lies.
    pub fn add_output(&mut self, name: &str, place: impl FnOnce(Error) -> Error) {
        match self.lookup(name) {
            Ok(value) => self.graph.outputs.extend(value),
            Err(error) => self.report(place(error)),
        }
    }

    pub fn assert_type(&mut self, name: &str, ty: Type, place: impl FnOnce(Error) -> Error) {
        let asserted = self
            .lookup(name)
            .and_then(|value| value.map_or(Ok(()), |value| self.graph.assert_type(value, ty)));
        self.faults.extend(asserted.map_err(place).err());
    }

    pub fn finish(self) -> Result<Graph> {
        Error::gather(self.faults).map(|()| self.graph)
    }

    fn has_inputs_of(&self, node: &NamedNode) -> bool {
        node.inputs.iter().all(|name| name.is_empty() || self.graph.names.contains_key(name.as_str()))
    }

    fn add_node_at(&mut self, position: usize, node: &NamedNode) {
        if let Err(error) = self.add_node(node) {
            self.report(error.under(position).under("nodes"));
        }
    }

    fn try_add(&mut self, node: &NamedNode) -> Result<bool> {
        let mut inputs = Vec::new();
        let mut faults = Vec::new();
        let mut complete = true;
        for (position, name) in node.inputs.iter().enumerate() {
            let found = if name.is_empty() { Ok(None) } else { self.lookup(name) };
            complete &= name.is_empty() || matches!(found, Ok(Some(_)));
            match found {
                Ok(value) => inputs.push(value),
                Err(error) => faults.push(error.under(position).under("inputs")),
            }
        }
        let op = self.registry.bind(node.op.clone());
        for size in op.sizes_in_attributes() {
            size.all_names(&mut |name| {
                if self.registry.offered_sizes.has(name) {
                    self.graph.declare_size(name.clone());
                }
                true
            });
        }
        if complete {
            return self.graph.add_node(node.name(), &op, inputs, &node.outputs).map(|_| true);
        }
        let filled = |names: &[String]| names.iter().map(|name| !name.is_empty()).collect::<Vec<_>>();
        faults.extend(resolve(&op, &filled(&node.inputs), &filled(&node.outputs)).err());
        Error::gather(faults).map(|()| false)
    }
}
