//! A lowered program as plain data.

use std::sync::Arc;

use indexmap::IndexMap;

use super::cut::Cut;
use super::values::Values;
use crate::ir::{Graph, Type};
use crate::program::{Reg, Step};
use crate::tensor::Tensor;
use crate::tile::{Order, Target};

/// Each one that exists is verified, or was made by lowering a checked graph.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub target: Target,
    pub order: Order,
    /// A graph of the inputs alone. They are the first values.
    pub signature: Graph,
    pub values: Values,
    pub constants: Vec<(Reg, Tensor<'static>)>,
    pub entries: Vec<Entry>,
    pub outputs: IndexMap<String, Output>,
}

/// One of the file's `steps`.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// The nodes of the graph that it computes.
    pub nodes: Vec<String>,
    pub action: Action,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every step is planned")]
pub(crate) enum Action {
    /// Only a scatter or a gather has a cut.
    Planned {
        step: Step,
        cut: Option<Cut>,
    },
    Unplanned(Unplanned),
}

/// Nodes whose sizes the data decides. The run lowers and plans them.
#[derive(Clone, Debug)]
pub(crate) struct Unplanned {
    pub graph: Arc<Graph>,
    /// One for each input of the graph.
    pub operands: Vec<Reg>,
    /// One for each output of the graph.
    pub outputs: Vec<Reg>,
}

#[derive(Clone, Debug)]
pub(crate) struct Output {
    pub ty: Type,
    /// It has the same elements, perhaps in another shape.
    pub value: Reg,
}

impl Action {
    pub fn operands(&self) -> Vec<Reg> {
        match self {
            Action::Planned { step, .. } => step.kind.inputs(),
            Action::Unplanned(unplanned) => unplanned.operands.clone(),
        }
    }

    pub fn outputs(&self) -> Vec<Reg> {
        match self {
            Action::Planned { step, .. } => step.outputs.iter().map(|(value, _)| *value).collect(),
            Action::Unplanned(unplanned) => unplanned.outputs.clone(),
        }
    }
}
