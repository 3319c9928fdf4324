//! Wires a [`Fragment`](super::Fragment) into a graph.

use super::{MappedOp, Op, Operand, ValueId};
use crate::error::{Result, fault};

/// The graph that a fragment goes into.
pub(crate) trait Splice {
    /// The value for an operand from outside the fragment.
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>>;

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>>;

    /// Adds only the ops that lead to a `needed` result, and returns those results by position.
    fn splice(&mut self, ops: &[MappedOp], needed: &dyn Fn(usize) -> bool) -> Result<Vec<(usize, ValueId)>> {
        let is_needed = |result: &Option<usize>| result.is_some_and(needed);
        let mut wanted: Vec<Vec<bool>> =
            ops.iter().map(|op| op.outputs.iter().map(is_needed).collect()).collect();
        for (position, mapped) in ops.iter().enumerate().rev() {
            if !wanted[position].contains(&true) {
                continue;
            }
            for &operand in &mapped.inputs {
                if let Operand::Local { op, output } = operand {
                    let earlier = wanted[..position].get_mut(op).and_then(|outputs| outputs.get_mut(output));
                    *earlier.ok_or_else(|| {
                        fault!(Graph, "{operand:?} is not an earlier output of the fragment")
                    })? = true;
                }
            }
        }

        let mut locals: Vec<Vec<ValueId>> = vec![Vec::new(); ops.len()];
        let mut results = Vec::new();
        for (position, (mapped, wanted)) in ops.iter().zip(wanted).enumerate() {
            if !wanted.contains(&true) {
                continue;
            }
            let inputs = mapped.inputs.iter().map(|&operand| match operand {
                Operand::Local { op, output } => Ok(Some(locals[op][output])),
                Operand::Absent => Ok(None),
                _ => self.outside(operand),
            });
            let inputs = inputs.collect::<Result<_>>()?;
            locals[position] = self.add(&mapped.op, inputs, wanted)?;
            let outputs = mapped.outputs.iter().zip(&locals[position]);
            results.extend(
                outputs.filter_map(|(result, &value)| Some((result.filter(|&at| needed(at))?, value))),
            );
        }
        Ok(results)
    }
}
