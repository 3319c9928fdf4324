//! Ops that a user's crate defines.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Attributes, Registry};
use crate::error::Result;
use crate::ir::{Attribute, Fact, Fragment, Op, Operator, Site, Type, no_gradient};

/// An op of your own, made of existing ones. Pass it to [`register_op`](crate::register_op).
///
/// `examples/custom_op.rs` shows a whole one.
pub trait CustomOp: Send + Sync + 'static {
    /// The definition, as JSON that follows `schemas/op.json`. Arity, dtypes and attributes are checked
    /// against it before any other method is called.
    fn definition(&self) -> &str;

    /// The type of each output.
    fn infer(&self, site: &Site) -> Result<Vec<Type>>;

    /// Adds the ops that compute this one, and gives each output with [`Fragment::result`].
    fn lower(&self, site: &Site, fragment: &Fragment) -> Result<()>;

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
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        // What it lowers to may have checks of its own.
        site.defer();
        Ok(self.rules.infer(&site.with_op(&self.completed(site)))?.into_iter().map(Fact::from).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        self.rules.gradient(&site.with_op(&self.completed(site)), f)?;
        f.change_ops(|op| self.registry.bind(op));
        Ok(())
    }

    fn derives_gradient(&self) -> bool {
        self.rules.derives_gradient()
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        self.rules.lower(&site.with_op(&self.completed(site)), f)?;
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
