//! A lowered program as plain data.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::ir::{Graph, Type};
use crate::program::{Reg, Step};
use crate::runtime::observer::Labels;
use crate::tensor::Tensor;
use crate::tile::Cut;
use crate::tile::{Order, Target};
use crate::verify::Values;

/// One that was read is verified. One that lowering has made is verified in debug builds.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub target: Target,
    pub order: Order,
    /// A graph of the inputs alone. They are the first values.
    pub signature: Graph,
    pub values: Values,
    pub constants: Vec<(Reg, Tensor<'static>)>,
    pub steps: Vec<ListedStep>,
    pub outputs: IndexMap<String, Output>,
    /// What was changed to open a file of an earlier version.
    pub warnings: Vec<String>,
}

/// One of the file's `steps`.
#[derive(Clone, Debug)]
pub(crate) struct ListedStep {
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

impl Labels for Listing {
    fn nodes(&self, position: usize, _: &Step) -> Vec<String> {
        self.steps[position].nodes.clone()
    }

    fn value(&self, register: Reg) -> Option<(&str, Type)> {
        Some((self.values.name(register), self.values.ty(register).clone()))
    }
}

impl Action {
    pub fn outputs(&self) -> Vec<Reg> {
        match self {
            Action::Planned { step, .. } => step.outputs.iter().map(|(value, _)| *value).collect(),
            Action::Unplanned(unplanned) => unplanned.outputs.clone(),
        }
    }
}
