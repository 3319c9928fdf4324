//! Builds graphs from Rust.

use crate::error::{Result, ensure};
use crate::ir::{Graph, Op, Type, ValueId};
use crate::tensor::Tensor;

/// Builds a [`Graph`] node by node, checking each as it is added. A failed call changes nothing.
///
/// ```
/// use strew::{GraphBuilder, Reduction, ScatterReduce};
///
/// let mut builder = GraphBuilder::new();
/// let messages = builder.input("messages", "f32[edges, 2]".parse()?)?;
/// let targets = builder.input("targets", "i64[edges]".parse()?)?;
/// let aggregate = ScatterReduce::new(Reduction::Max).axis(0).axis_size(4);
/// let nodes = builder.node("nodes", aggregate, [messages, targets])?;
/// let graph = builder.finish([nodes])?;
/// assert_eq!(graph.type_of("nodes")?.to_string(), "f32[4, 2]");
/// # Ok::<(), strew::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct GraphBuilder {
    graph: Graph,
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> GraphBuilder {
        GraphBuilder::default()
    }

    /// Adds an input.
    pub fn input(&mut self, name: &str, ty: Type) -> Result<ValueId> {
        self.graph.add_input(name, ty, None)
    }

    /// Adds a constant.
    pub fn constant(&mut self, name: &str, value: Tensor<'static>) -> Result<ValueId> {
        self.graph.add_constant(name, value)
    }

    /// Adds a node with one output, and calls both `name`.
    pub fn node(
        &mut self,
        name: &str,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = ValueId>,
    ) -> Result<ValueId> {
        self.node_with_outputs([name], op, inputs.into_iter().map(Some)).map(|[value]| value)
    }

    /// Adds a node with several outputs. `None` skips an optional input.
    pub fn node_with_outputs<const N: usize>(
        &mut self,
        names: [&str; N],
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = Option<ValueId>>,
    ) -> Result<[ValueId; N]> {
        let (op, inputs) = (op.into(), Vec::from_iter(inputs));
        inputs.iter().flatten().try_for_each(|&value| self.check_own(value))?;
        names.iter().try_for_each(|name| self.graph.check_free(name))?;
        let outputs = self.graph.add_node(names.first().unwrap_or(&op.name()), &op, inputs, &names)?;
        Ok(std::array::from_fn(|position| outputs[position]))
    }

    /// The type that inference gives a value.
    pub fn type_of(&self, value: ValueId) -> Result<&Type> {
        self.check_own(value).map(|()| self.graph.ty(value))
    }

    /// Asserts a value's type. What only a run can decide is checked by each run.
    pub fn assert_type(&mut self, value: ValueId, ty: Type) -> Result<()> {
        self.check_own(value)?;
        self.graph.assert_type(value, ty)
    }

    /// The graph with these outputs.
    pub fn finish(mut self, outputs: impl IntoIterator<Item = ValueId>) -> Result<Graph> {
        for value in outputs {
            self.check_own(value)?;
            self.graph.add_output(value);
        }
        Ok(self.graph)
    }

    fn check_own(&self, value: ValueId) -> Result<()> {
        ensure!(value.0 < self.graph.values.len(), Graph, "{value:?} belongs to another builder");
        Ok(())
    }
}
