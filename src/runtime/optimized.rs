//! The graph after the passes, as an ordinary graph.

use std::collections::{HashMap, HashSet};

use super::schedule::specialize;
use super::{Context, Options};
use crate::error::Result;
use crate::ir::{Graph, Node, ValueId};
use crate::opset::BuiltIn;
use crate::passes::{LateCheck, Specialized};
use crate::size::{Condition, Dim, Relation};
use crate::tensor::Tensor;

impl Graph {
    /// The graph after the passes: an ordinary graph with the same inputs, outputs and results, for all sizes.
    ///
    /// The passes prove more of numbers than of names, so [`Graph::with_sizes`] first gives a simpler one.
    pub fn optimized(&self) -> Result<Graph> {
        self.optimized_in(&Context::new(&Options::default())?)
    }

    pub(crate) fn optimized_in(&self, context: &Context) -> Result<Graph> {
        let Specialized { mut graph, late_checks, .. } = specialize(self, &self.sizes, None, context, false)?;
        graph.tie_checks_to_output(&late_checks)?;
        graph.about = self.about.clone();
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

    /// The passes leave nodes that are there only for their checks, and conditions that no node states any more. No
    /// output needs those, so the next compilation would drop them. This makes the first output require them.
    fn tie_checks_to_output(&mut self, late_checks: &[LateCheck]) -> Result<()> {
        let Some(mut output) = self.outputs.first().copied() else { return Ok(()) };
        let needed = self.needed_nodes(self.results());
        let is_read: HashSet<ValueId> = self.nodes.iter().flat_map(Node::present_inputs).collect();
        let idle = self.nodes.iter().zip(needed).filter(|(node, is_needed)| {
            !is_needed && node.wanted_outputs().all(|value| !is_read.contains(&value))
        });
        let idle: Vec<ValueId> = idle.filter_map(|(node, _)| node.wanted_outputs().next()).collect();
        let mut stated: HashSet<Condition> =
            self.nodes.iter().flat_map(|node| node.checks.assumed.clone()).collect();
        for value in idle {
            let message = format!("`{}` can be computed", self.name(value));
            let count = self.add_named_after("check", &BuiltIn::Size.into(), &[value])?;
            let holds = self.add_named_after("check", &BuiltIn::Equal.into(), &[count, count])?;
            output = self.add_named_after(
                "check",
                &BuiltIn::Require.with("message", &*message),
                &[output, holds],
            )?;
        }
        for LateCheck { node, condition } in late_checks {
            let is_open = condition.is_within(&self.sizes) && condition.decide() != Some(true);
            if is_open
                && !stated.contains(&condition.clone().without_broadcast())
                && stated.insert(condition.clone())
            {
                let holds = self.add_condition(condition)?;
                let require = BuiltIn::Require
                    .with("code", "shape")
                    .with("message", &*format!("`{node}` needs {condition}"));
                output = self.add_named_after("check", &require, &[output, holds])?;
            }
        }
        self.outputs[0] = output;
        Ok(())
    }

    /// A flag that says whether the condition holds.
    fn add_condition(&mut self, condition: &Condition) -> Result<ValueId> {
        let Condition { left, relation, right } = condition;
        let (op, pairs) = match relation {
            Relation::Equal => (BuiltIn::Equal, vec![[left, right]]),
            Relation::AtMost => (BuiltIn::LessOrEqual, vec![[left, right]]),
            Relation::BroadcastsTo => (BuiltIn::Equal, vec![[left, right], [left, &Dim::ONE]]),
            Relation::BroadcastsWith => {
                (BuiltIn::Equal, vec![[left, right], [left, &Dim::ONE], [right, &Dim::ONE]])
            }
        };
        let mut holds =
            self.add_named_after("check", &BuiltIn::Constant.with("value", Tensor::scalar(false)), &[])?;
        for pair in pairs {
            let size = |dim: &Dim| BuiltIn::Sizes.with("sizes", vec![dim.clone()]).with("scalar", true);
            let [left, right] = pair.map(|dim| self.add_named_after("check", &size(dim), &[]));
            let alternative = self.add_named_after("check", &op.into(), &[left?, right?])?;
            holds = self.add_named_after("check", &BuiltIn::Or.into(), &[holds, alternative])?;
        }
        Ok(holds)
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
