//! Runs a call that is a formula of several ops, as a graph.

use crate::error::Result;
use crate::ir::{Graph, Op, Type, ValueId};
use crate::runtime::Options;
use crate::tensor::{Tensor, TensorView};

/// A graph that is being built, and the tensors that it will be given.
#[derive(Default)]
pub(super) struct Formula<'a> {
    graph: Graph,
    inputs: Vec<Tensor<'a>>,
    nodes: usize,
}

impl<'a> Formula<'a> {
    pub fn input(&mut self, name: &str, tensor: Tensor<'a>) -> Result<ValueId> {
        let value = self.graph.add_input(name, Type::of(&tensor), None)?;
        self.inputs.push(tensor);
        Ok(value)
    }

    /// A shape, as the operand of an op.
    pub fn shape(&mut self, shape: &[usize]) -> Result<ValueId> {
        let sizes: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        self.graph.add_constant("shape", sizes.into())
    }

    pub fn apply(&mut self, op: impl Into<Op>, operands: &[ValueId]) -> Result<ValueId> {
        let op = op.into();
        self.nodes += 1;
        let name = format!("step {}", self.nodes);
        let operands = operands.iter().copied().map(Some).collect();
        Ok(self.graph.add_node(&name, &op, operands, &[&name])?[0])
    }

    pub fn run(mut self, result: ValueId, options: Option<&Options>) -> Result<Tensor<'static>> {
        self.graph.outputs = vec![result];
        Ok(self.outputs(options)?.remove(0))
    }

    /// The gradients of the inputs that `wrt` names.
    pub fn pull_back(
        mut self,
        result: ValueId,
        output_grad: &TensorView<'a>,
        wrt: &[&str],
        options: Option<&Options>,
    ) -> Result<Vec<Tensor<'static>>> {
        let output = self.graph.ty(result);
        super::check_differentiable(output.dtype)?;
        let shape: Vec<usize> = output.shape.iter().filter_map(|dim| dim.size()).collect();
        super::check_shape("the gradient", output_grad.shape(), &shape)?;
        self.graph.outputs = vec![result];
        self.graph = self.graph.grad(wrt)?;
        self.graph.outputs.remove(0);
        self.inputs.push(output_grad.to_tensor()?);
        self.outputs(options)
    }

    fn outputs(self, options: Option<&Options>) -> Result<Vec<Tensor<'static>>> {
        let program = self.graph.compile(&options.cloned().unwrap_or_default())?;
        let names = self.graph.inputs().map(|(name, _)| name);
        let outputs = program.run(names.zip(self.inputs))?;
        Ok(outputs.into_iter().map(|(_, tensor)| tensor).collect())
    }
}
