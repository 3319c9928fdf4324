//! An op applied to values of a graph.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Checks, Op, Operator, Role, ValueId};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub name: Arc<str>,
    pub inputs: Vec<Option<ValueId>>,
    /// Every output that the op can give here, wanted or not.
    pub outputs: SmallVec<[ValueId; 2]>,
    pub checked: Arc<CheckedOp>,
}

/// What setup makes of an op and the types of its inputs. Nodes that are alike in those share one.
#[derive(Clone, Debug)]
pub(crate) struct CheckedOp {
    pub op: Op,
    pub operator: Arc<dyn Operator>,
    pub wanted: Vec<bool>,
    pub checks: Checks,
}

impl Deref for Node {
    type Target = CheckedOp;

    fn deref(&self) -> &CheckedOp {
        &self.checked
    }
}

impl Node {
    /// Changes reach no other node.
    pub fn checked_mut(&mut self) -> &mut CheckedOp {
        Arc::make_mut(&mut self.checked)
    }

    pub fn operator_as<T: Operator>(&self) -> Option<&T> {
        (&*self.operator as &dyn Any).downcast_ref()
    }

    pub fn input(&self, position: usize) -> Option<ValueId> {
        self.inputs.get(position).copied().flatten()
    }

    pub fn present_inputs(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().copied().flatten()
    }

    /// The inputs that are present, but for those of this role.
    pub fn inputs_but(&self, role: Role) -> impl Iterator<Item = ValueId> {
        (0..self.inputs.len())
            .filter(move |&at| self.operator.role(at) != role)
            .filter_map(|at| self.inputs[at])
    }

    pub fn wants(&self, output: usize) -> bool {
        self.wanted.get(output) == Some(&true)
    }

    pub fn wanted_outputs(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().zip(&self.wanted).filter(|(_, wanted)| **wanted).map(|(value, _)| *value)
    }
}
