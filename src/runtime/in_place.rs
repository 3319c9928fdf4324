//! One scatter into memory that stays the caller's.

use super::run::{Steps, request};
use super::unit::Unit;
use super::{Context, Options};
use crate::error::Result;
use crate::exec::Value;
use crate::ir::Graph;
use crate::program::StepKind;
use crate::tensor::Tensor;

/// `graph` is one scatter of its three inputs: the updates, the indices, and the initial values in `table`.
pub(crate) fn scatter_in_place(
    graph: &Graph,
    updates: Tensor,
    indices: Tensor,
    table: &mut [u8],
) -> Result<()> {
    let context = Context::new(&Options::default())?;
    let unit = Unit { graph, nodes: graph.nodes.iter().collect() };
    let lowered =
        unit.lower(graph.inputs.iter().map(|input| (input.value, graph.fact(input.value).clone())))?;
    let registers = Steps::registers(&lowered, vec![Some(Value::new(updates)), Some(Value::new(indices))]);
    for step in &lowered.steps {
        if let (StepKind::Scatter(scatter), Some(tiling)) =
            (&step.kind, context.planner.plan(&request(step, &registers))?)
        {
            context.engine.cpu.scatter_into(scatter, &tiling, &registers, table)?;
        }
    }
    Ok(())
}
