//! A step of a program file whose graph is lowered during the run.

use std::sync::Arc;

use super::listing::Unplanned;
use crate::error::{Result, ensure};
use crate::ir::Type;
use crate::program::{Opaque, OpaqueInput, Procedure, Step, StepKind};
use crate::runtime::{Call, Options, Program};
use crate::tensor::Tensor;
use crate::verify::Values;

#[derive(Debug)]
pub(super) struct Nested {
    pub program: Program,
    /// The name and type that the file gives each output.
    pub outputs: Vec<(String, Type)>,
}

impl Nested {
    /// The step that runs it. Errors name the nodes inside it, or else `node`.
    pub fn step(unplanned: &Unplanned, node: &str, values: &Values, options: &Options) -> Result<Step> {
        let declared =
            unplanned.outputs.iter().map(|&value| (values.name(value).to_owned(), values.ty(value).clone()));
        let nested =
            Nested { program: Program::new(unplanned.graph.clone(), options)?, outputs: declared.collect() };
        let mut inputs = Vec::new();
        for (&register, (_, ty)) in unplanned.operands.iter().zip(unplanned.graph.inputs()) {
            inputs.push(OpaqueInput { register, shape: shape_of(values.ty(register), ty) });
        }
        Ok(Step {
            node: node.into(),
            kind: StepKind::Opaque(Opaque { procedure: Arc::new(nested), inputs }),
            outputs: unplanned.outputs.iter().map(|&value| (value, values.storage(value))).collect(),
        })
    }

    pub fn of(step: &Step) -> Option<&Nested> {
        let StepKind::Opaque(opaque) = &step.kind else { return None };
        (&*opaque.procedure as &dyn std::any::Any).downcast_ref()
    }

    pub fn call<'a>(inputs: &'a [Tensor]) -> Call<'a> {
        inputs.iter().fold(Call::new(), Call::input)
    }
}

impl Procedure for Nested {
    fn kind(&self) -> &'static str {
        "unplanned"
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor<'static>>> {
        let tensors: Vec<Tensor> = self.program.run(Nested::call(inputs))?.into_tensors().collect();
        for (tensor, (name, declared)) in tensors.iter().zip(&self.outputs) {
            let fits = match declared.element_count() {
                Some(count) => count == tensor.len(),
                None => admits(declared, tensor.shape()),
            };
            ensure!(fits, Shape, "`{name}` is {declared}, but the run makes it {}", Type::of(tensor));
        }
        Ok(tensors)
    }
}

/// The shape in which a value of the type `own` is seen as one of the type `wanted`. `None` if data decides it.
pub(super) fn shape_of(own: &Type, wanted: &Type) -> Option<Vec<usize>> {
    own.sizes().map(|own| wanted.sizes().unwrap_or(own))
}

/// Whether the shape has the type's rank, and its sizes where those are numbers.
pub(super) fn admits(ty: &Type, shape: &[usize]) -> bool {
    let mut pairs = ty.shape.iter().zip(shape);
    ty.shape.len() == shape.len()
        && pairs.all(|(dim, &size)| dim.size().is_none_or(|declared| declared == size))
}
