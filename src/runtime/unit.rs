//! Nodes that are lowered together, so that the values between them need not be stored.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::error::{Result, ensure};
use crate::ir::{Fact, Graph, Inputs, Node, Site, ValueId, known};
use crate::program::{Lowering, Reg, Source, Step, Storage};
use crate::tensor::Tensor;

/// Each node comes after those that it reads. The outputs of the last are the unit's.
pub(super) struct Unit<'g> {
    pub graph: &'g Graph,
    pub nodes: Vec<&'g Node>,
}

/// A unit's steps, for known sizes. Its inputs are the first registers.
pub(super) struct LoweredUnit {
    pub storage: Arc<[Storage]>,
    pub constants: Vec<(Reg, Tensor<'static>)>,
    pub steps: Vec<Step>,
    /// For each step, the registers that nothing reads after it.
    pub dying: Vec<Vec<Reg>>,
    /// For each wanted output, its register and what is known of it. Only NonZero's shape is not all numbers.
    pub outputs: Vec<(Reg, Fact)>,
}

impl Unit<'_> {
    /// The values that it reads from outside.
    pub fn inputs(&self) -> Vec<ValueId> {
        let read: IndexSet<ValueId> = self.nodes.iter().flat_map(|node| node.present_inputs()).collect();
        read.into_iter()
            .filter(|value| self.nodes.iter().all(|node| node.outputs.first() != Some(value)))
            .collect()
    }

    /// Infers again from what is now known of the inputs, which makes any check that had to wait.
    pub fn lower(&self, inputs: impl IntoIterator<Item = (ValueId, Fact)>) -> Result<LoweredUnit> {
        let mut lowering = Lowering::default();
        let mut values: HashMap<ValueId, (Fact, Source)> = HashMap::new();
        for (value, fact) in inputs {
            let dtype = fact.ty.dtype;
            let shape = known(fact.ty.sizes())?;
            let stored = lowering.input(dtype, &shape);
            let single = fact.constant.as_ref().filter(|tensor| tensor.len() == 1);
            let source = single.map_or(stored, |tensor| Source::fill(tensor.get(0), dtype, &shape));
            values.insert(value, (fact, source));
        }
        for (position, node) in self.nodes.iter().enumerate() {
            (lowering.node, lowering.streaming) = (node.name.clone(), position + 1 < self.nodes.len());
            let outputs =
                self.lower_node(node, &values, &mut lowering).map_err(|error| error.in_node(&node.name))?;
            values.extend(node.outputs.iter().copied().zip(outputs));
        }
        let wanted = self.nodes.last().into_iter().flat_map(|node| node.wanted_outputs());
        let outputs: Vec<(Reg, Fact)> =
            wanted.map(|output| (lowering.store(&values[&output].1), values[&output].0.clone())).collect();

        let lowered = lowering.finish();
        let mut needed_later = vec![false; lowered.registers.len()];
        outputs.iter().for_each(|(register, _)| needed_later[register.0] = true);
        let last_uses = |step: &Step| {
            let touched = step.kind.inputs().into_iter().chain(step.outputs.iter().map(|output| output.0));
            touched.filter(|register| !std::mem::replace(&mut needed_later[register.0], true)).collect()
        };
        let mut dying: Vec<Vec<Reg>> = lowered.steps.iter().rev().map(last_uses).collect();
        dying.reverse();
        Ok(LoweredUnit {
            storage: lowered.registers.into(),
            constants: lowered.constants,
            steps: lowered.steps,
            dying,
            outputs,
        })
    }

    fn lower_node(
        &self,
        node: &Node,
        values: &HashMap<ValueId, (Fact, Source)>,
        lowering: &mut Lowering,
    ) -> Result<Vec<(Fact, Source)>> {
        let inputs = || node.inputs.iter().map(|input| input.map(|input| &values[&input]));
        let mut site = Site::new(
            &node.op,
            inputs().map(|input| input.map(|input| &input.0)).collect(),
            &node.wanted,
            &self.graph.sizes,
        );
        let facts = node.operator.infer(&site)?;
        // Even if the result does not depend on them, they have yet to be checked.
        known((!site.lacks_elements.get()).then_some(()))?;
        for (fact, &output) in facts.iter().zip(&node.outputs) {
            fact.ty.check_limits()?;
            let found = &fact.ty;
            let expected = self.graph.ty(output);
            ensure!(
                found.shape.len() == expected.shape.len(),
                Unsupported,
                "its rank depends on data: it gives {found} instead of {expected}"
            );
        }
        let sources = match facts.iter().map(Fact::tensor).collect::<Option<Vec<_>>>() {
            Some(tensors) if !site.is_deferred() => {
                tensors.into_iter().map(|tensor| lowering.constant(tensor)).collect()
            }
            _ => {
                site.outputs = facts.iter().collect();
                node.operator.lower(
                    &site,
                    lowering,
                    &Inputs(inputs().map(|input| input.map(|input| &input.1)).collect()),
                )?
            }
        };
        Ok(facts.into_iter().zip(sources).collect())
    }
}
