//! Ops that a user's crate defines.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Attributes, Registry};
use crate::error::{Result, ensure, fault};
use crate::ir::{Attribute, Checks, Fact, Fragment, Inputs, Op, Operator, Site, Type, no_gradient};
use crate::program::{Lowering, Opaque, OpaqueInput, Procedure, StepKind, Symbolic};
use crate::size::Sizes;
use crate::tensor::Tensor;

/// An op of your own, made of existing ones or with a kernel of its own. Pass it to [`register_op`](crate::register_op).
///
/// `examples/custom_op.rs` shows a whole one.
pub trait CustomOp: Send + Sync + 'static {
    /// The definition, as JSON that follows `schemas/op.json`. Arity, dtypes and attributes are checked
    /// against it before any other method is called.
    fn definition(&self) -> &str;

    /// The type of each output.
    fn infer(&self, site: &Site) -> Result<Vec<Type>>;

    /// Adds the ops that compute this one, and gives each output with [`Fragment::result`].
    ///
    /// An op that adds none is computed by [`compute`](CustomOp::compute).
    fn lower(&self, site: &Site, fragment: &Fragment) -> Result<()> {
        let _ = (site, fragment);
        Ok(())
    }

    /// The op's own kernel: from the inputs that the node has, to every output. Those are checked against
    /// [`infer`](CustomOp::infer), which must know their shapes. It runs on the CPU under every back end.
    fn compute(&self, site: &Site, inputs: &[Tensor]) -> Result<Vec<Tensor<'static>>> {
        let _ = inputs;
        Err(fault!(Unsupported, "{} lowers to nothing, and has no kernel", site.op.name()))
    }

    /// Adds the grad ops, and gives each input's gradient with [`Fragment::result`]. An input without one
    /// counts as having no effect. By default the op is `not_differentiable`.
    fn gradient(&self, site: &Site, fragment: &Fragment) -> Result<()> {
        let _ = fragment;
        Err(no_gradient(site))
    }

    /// Whether the gradient is derived from what [`lower`](CustomOp::lower) adds, in place of
    /// [`gradient`](CustomOp::gradient). By default it is not.
    fn derives_gradient(&self) -> bool {
        false
    }
}

pub(crate) struct Custom {
    rules: Arc<dyn CustomOp>,
    attributes: IndexMap<String, Attribute>,
    registry: Registry,
}

impl Custom {
    pub fn new(rules: Arc<dyn CustomOp>, attributes: Attributes, registry: Registry) -> Custom {
        Custom { rules, attributes: attributes.0, registry }
    }

    /// The node's op with its attributes checked and completed.
    fn completed(&self, site: &Site) -> Op {
        Op { attributes: self.attributes.clone(), ..site.op.clone() }
    }
}

impl Operator for Custom {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        // What it lowers to may have checks of its own, and it may ask for its sizes as numbers.
        checks.reads_data = true;
        checks.awaits_sizes = site.inputs.iter().flatten().any(|fact| fact.ty.sizes().is_none());
        Ok(self
            .rules
            .infer(&Site { op: &self.completed(site), ..site.clone() })?
            .into_iter()
            .map(Fact::from)
            .collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        self.rules.gradient(&Site { op: &self.completed(site), ..site.clone() }, f)?;
        f.change_ops(|op| self.registry.bind(op));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let kernel = OwnKernel {
            rules: self.rules.clone(),
            op: self.completed(site),
            inputs: site.inputs.iter().map(|fact| fact.cloned()).collect(),
            outputs: site.outputs.iter().map(|fact| fact.ty.clone()).collect(),
        };
        let store = |input: &Symbolic| OpaqueInput {
            register: lowering.store(input),
            shape: Some(input.shape.clone()),
        };
        let inputs = inputs.present().into_iter().map(store).collect();
        let outputs: Vec<_> = site.outputs.iter().map(|fact| (fact.ty.dtype, &fact.ty.shape[..])).collect();
        Ok(lowering
            .step_with_outputs(StepKind::Opaque(Opaque { procedure: Arc::new(kernel), inputs }), &outputs))
    }

    fn derives_gradient(&self) -> bool {
        self.rules.derives_gradient()
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        self.rules.lower(&Site { op: &self.completed(site), ..site.clone() }, f)?;
        f.change_ops(|op| self.registry.bind(op));
        Ok(())
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rules, &other.rules) && self.attributes == other.attributes
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Custom").field(&self.attributes).finish()
    }
}

/// A custom op's kernel at one node.
struct OwnKernel {
    rules: Arc<dyn CustomOp>,
    op: Op,
    inputs: Vec<Option<Fact>>,
    outputs: Vec<Type>,
}

impl Procedure for OwnKernel {
    fn kind(&self) -> &'static str {
        "call"
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor<'static>>> {
        let no_names = Sizes::default();
        let wanted = vec![true; self.outputs.len()];
        let site = Site::new(&self.op, self.inputs.iter().map(Option::as_ref).collect(), &wanted, &no_names);
        let outputs = self.rules.compute(&site, inputs)?;
        ensure!(
            outputs.len() == wanted.len(),
            Arity,
            "its kernel gives {} outputs, but should give {}",
            outputs.len(),
            wanted.len()
        );
        for (position, (tensor, promised)) in outputs.iter().zip(&self.outputs).enumerate() {
            crate::ir::check_assertion(
                format_args!("output {position} of its kernel"),
                &Type::of(tensor),
                promised,
            )?;
        }
        Ok(outputs)
    }
}

impl fmt::Debug for OwnKernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.op.name())
    }
}
