//! A few ops wired to a node from outside: its gradient, or what it expands into.

use std::cell::RefCell;

use super::Op;
use crate::error::{Result, fault};
use crate::tensor::{DType, Scalar, Tensor};

/// An entry of an input mapper: what a slot of an op in a [`Fragment`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operand {
    /// This input of the forward op.
    Input(usize),
    /// This output of the forward op. For gradients only.
    Output(usize),
    /// The gradient of this output of the forward op. For gradients only.
    OutputGrad(usize),
    /// An output of an earlier op of the same fragment.
    #[non_exhaustive]
    Local {
        /// The position of that op.
        op: usize,
        /// Which of its outputs.
        output: usize,
    },
    /// Nothing: an optional input is left out.
    Absent,
}

impl Operand {
    /// The position of the input, which is all that a lowering may take from outside.
    pub(crate) fn as_input(self) -> Result<usize> {
        if let Operand::Input(position) = self {
            Ok(position)
        } else {
            Err(fault!(Graph, "a lowering cannot take {self:?}"))
        }
    }
}

/// An op of a [`Fragment`], with its input mapper and its output map.
#[derive(Clone, Debug)]
pub struct MappedOp {
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Operand>,
    pub(crate) outputs: Vec<Option<usize>>,
}

impl MappedOp {
    /// The op and its attributes.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// What each input slot takes.
    pub fn input_mapper(&self) -> &[Operand] {
        &self.inputs
    }

    /// For each output, the forward input whose gradient it is. `None` marks an intermediate value.
    pub fn output_map(&self) -> &[Option<usize>] {
        &self.outputs
    }
}

/// The ops that make up a node's gradient or its lowering. The op only lists them; strew wires them in.
#[derive(Debug, Default)]
pub struct Fragment(RefCell<Vec<MappedOp>>);

impl Fragment {
    /// Adds an op with one output.
    pub fn add(&self, op: impl Into<Op>, inputs: impl IntoIterator<Item = Operand>) -> Operand {
        self.add_with_outputs(op, inputs, 1)[0]
    }

    /// Adds an op with several outputs.
    pub fn add_with_outputs(
        &self,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = Operand>,
        outputs: usize,
    ) -> Vec<Operand> {
        let added =
            MappedOp { op: op.into(), inputs: inputs.into_iter().collect(), outputs: vec![None; outputs] };
        let mut ops = self.0.borrow_mut();
        ops.push(added);
        (0..outputs).map(|output| Operand::Local { op: ops.len() - 1, output }).collect()
    }

    /// Adds a scalar constant.
    pub fn number(&self, value: f64, dtype: DType) -> Operand {
        self.add(Op::new("Constant").with("value", Tensor::from_scalar(dtype, Scalar::Float(value))), [])
    }

    /// In a gradient, makes `value` the gradient of input `position`; in a lowering, output `position`.
    pub fn result(&self, position: usize, value: Operand) {
        if let Operand::Local { op, output } = value
            && let Some(free @ None) =
                self.0.borrow_mut().get_mut(op).and_then(|op| op.outputs.get_mut(output))
        {
            *free = Some(position);
            return;
        }
        self.result(position, self.add("Identity", [value]));
    }

    /// Adds the ops of another fragment, whose operands from outside are `outside`'s. Returns its results,
    /// each with its position.
    pub(crate) fn include(
        &self,
        ops: Vec<MappedOp>,
        outside: impl Fn(Operand) -> Operand,
    ) -> Vec<(usize, Operand)> {
        let first = self.0.borrow().len();
        let translate = |operand: Operand| match operand {
            Operand::Local { op, output } => Operand::Local { op: first + op, output },
            Operand::Absent => Operand::Absent,
            _ => outside(operand),
        };
        let mut results = Vec::new();
        for MappedOp { op, inputs, outputs } in ops {
            let added = self.add_with_outputs(op, inputs.into_iter().map(translate), outputs.len());
            results.extend(
                outputs.into_iter().zip(added).filter_map(|(position, value)| Some((position?, value))),
            );
        }
        results
    }

    /// Replaces each op with what `change` makes of it.
    pub(crate) fn change_ops(&self, change: impl Fn(Op) -> Op) {
        for mapped in self.0.borrow_mut().iter_mut() {
            mapped.op = change(mapped.op.clone());
        }
    }

    pub(crate) fn finish(self) -> Vec<MappedOp> {
        self.0.into_inner()
    }
}
