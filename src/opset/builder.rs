//! Builds graphs from Rust.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Result, ensure};
use crate::ir::{Dim, Graph, Op, Type, ValueId};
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
#[derive(Clone, Debug)]
pub struct GraphBuilder {
    graph: Graph,
    identity: u64,
}

/// A value of one [`GraphBuilder`]. Any other refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueHandle {
    builder: u64,
    value: ValueId,
}

impl Default for GraphBuilder {
    fn default() -> GraphBuilder {
        static BUILDERS: AtomicU64 = AtomicU64::new(0);
        GraphBuilder { graph: Graph::default(), identity: BUILDERS.fetch_add(1, Ordering::Relaxed) }
    }
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> GraphBuilder {
        GraphBuilder::default()
    }

    /// Adds an input.
    pub fn input(&mut self, name: &str, ty: Type) -> Result<ValueHandle> {
        self.graph.add_input(name, ty, None).map(|value| self.handle(value))
    }

    /// Adds an input that has `default` where a run does not give it. A scalar fills any shape.
    pub fn input_with_default(
        &mut self,
        name: &str,
        ty: Type,
        default: Tensor<'static>,
    ) -> Result<ValueHandle> {
        let found = Type::of(&default);
        let expected = if default.shape().is_empty() { Type::new(ty.dtype, [0usize; 0]) } else { ty.clone() };
        crate::ir::check_assertion(format_args!("the default of `{name}`"), &found, &expected)?;
        self.graph.add_input(name, ty, Some(default)).map(|value| self.handle(value))
    }

    /// Names a size that no input has, such as the number of a scatter's slots. Each [`Call`](crate::Call) gives it.
    pub fn size(&mut self, name: &str) -> Dim {
        self.graph.declare_size(name.into())
    }

    /// Adds a constant.
    pub fn constant(&mut self, name: &str, value: Tensor<'static>) -> Result<ValueHandle> {
        self.graph.add_constant(name, value).map(|value| self.handle(value))
    }

    /// Adds a node with one output, and calls both `name`.
    pub fn node(
        &mut self,
        name: &str,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = ValueHandle>,
    ) -> Result<ValueHandle> {
        self.node_with_outputs([name], op, inputs.into_iter().map(Some)).map(|[value]| value)
    }

    /// Adds a node with several outputs. `None` skips an optional input.
    pub fn node_with_outputs<const N: usize>(
        &mut self,
        names: [&str; N],
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = Option<ValueHandle>>,
    ) -> Result<[ValueHandle; N]> {
        let outputs = self.variadic_node(&names, op, inputs)?;
        Ok(std::array::from_fn(|position| outputs[position]))
    }

    /// As [`GraphBuilder::node_with_outputs`], for a number of outputs that is known only when your code runs.
    pub fn variadic_node(
        &mut self,
        names: &[&str],
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = Option<ValueHandle>>,
    ) -> Result<Vec<ValueHandle>> {
        let inputs = inputs.into_iter().map(|input| input.map(|input| self.own(input)).transpose());
        let op = op.into();
        let inputs = inputs.collect::<Result<_>>()?;
        names.iter().try_for_each(|name| self.graph.check_free(name))?;
        let outputs = self.graph.add_node(names.first().unwrap_or(&op.name()), &op, inputs, names)?;
        Ok(outputs[..names.len()].iter().map(|&output| self.handle(output)).collect())
    }

    /// The type that inference gives a value.
    pub fn type_of(&self, value: ValueHandle) -> Result<&Type> {
        self.own(value).map(|value| self.graph.ty(value))
    }

    /// Asserts a value's type. What only a run can decide is checked by each run.
    pub fn assert_type(&mut self, value: ValueHandle, ty: Type) -> Result<()> {
        self.graph.assert_type(self.own(value)?, ty)
    }

    /// The graph with these outputs.
    pub fn finish(mut self, outputs: impl IntoIterator<Item = ValueHandle>) -> Result<Graph> {
        for value in outputs {
            self.graph.add_output(self.own(value)?);
        }
        Ok(self.graph)
    }

    fn handle(&self, value: ValueId) -> ValueHandle {
        ValueHandle { builder: self.identity, value }
    }

    fn own(&self, handle: ValueHandle) -> Result<ValueId> {
        ensure!(handle.builder == self.identity, Graph, "{handle:?} belongs to another builder");
        Ok(handle.value)
    }
}
