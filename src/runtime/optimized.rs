//! The graph after the passes, as an ordinary graph.

use std::collections::{HashMap, HashSet};

use super::schedule::specialize;
use super::{Context, Options};
use crate::error::Result;
use crate::ir::{Graph, ValueId};
use crate::opset::BuiltIn;

impl Graph {
    /// The graph after the passes: an ordinary graph with the same inputs, outputs and results, for all sizes.
    ///
    /// The passes prove more of numbers than of names, so [`Graph::with_sizes`] first gives a simpler one.
    pub fn optimized(&self) -> Result<Graph> {
        self.optimized_in(&Context::new(&Options::default())?)
    }

    pub(crate) fn optimized_in(&self, context: &Context) -> Result<Graph> {
        let mut graph = specialize(self, &self.sizes, context, false)?.graph;
        graph.description = self.description.clone();
        for (input, original) in graph.inputs.iter_mut().zip(&self.inputs) {
            input.default = original.default.clone();
        }
        let mut named: HashMap<&str, ValueId> = HashMap::new();
        let mut has_final_name: HashSet<ValueId> = graph.inputs.iter().map(|input| input.value).collect();
        for (position, (name, _)) in self.outputs().enumerate() {
            let mut value = named.get(name).copied().unwrap_or(graph.outputs[position]);
            if graph.name(value) != name {
                value = graph.under_name(value, name, !has_final_name.contains(&value))?;
            }
            named.insert(name, value);
            has_final_name.insert(value);
            graph.outputs[position] = value;
        }
        Ok(graph)
    }

    /// `value`, or a copy of it, with a name that any other value gives up.
    fn under_name(&mut self, value: ValueId, name: &str, may_rename: bool) -> Result<ValueId> {
        if let Some(&other) = self.names.get(name) {
            self.rename(other, self.fresh_name(name).into());
        }
        if may_rename {
            self.rename(value, name.into());
            return Ok(value);
        }
        Ok(self.add_node(name, &BuiltIn::Identity.into(), vec![Some(value)], &[name])?[0])
    }
}
