//! A graph's inputs, and the names that they give to sizes.

use std::sync::Arc;

use super::{Fact, Graph, Origin, Type, ValueId};
use crate::error::{Result, fault};
use crate::size::{Dim, Sizes, as_identifier};
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(crate) struct Input {
    pub value: ValueId,
    pub default: Option<Tensor<'static>>,
}

impl Graph {
    /// Takes note of the names that these inputs' types bind: those that stand alone or as `a*name + b`.
    /// A reader calls it before it adds any input, since an earlier one may use what a later one binds.
    pub(crate) fn declare_sizes<'a>(&mut self, types: impl IntoIterator<Item = &'a Type>) {
        for dim in types.into_iter().flat_map(|ty| &ty.shape) {
            if let Some(name) = spelled(dim).linear_name() {
                self.declare_size(name.clone());
            }
        }
    }

    pub(crate) fn declare_size(&mut self, name: Arc<str>) -> Dim {
        self.sizes.entry(name.clone()).or_insert_with(|| Dim::named(name, 0)).clone()
    }

    pub(crate) fn add_input(
        &mut self,
        name: &str,
        ty: Type,
        default: Option<Tensor<'static>>,
    ) -> Result<ValueId> {
        self.check_free(name)?;
        ty.check_limits()?;
        self.declare_sizes([&ty]);
        let mut shape = Vec::new();
        for (axis, written) in ty.shape.iter().enumerate() {
            let dim = spelled(written);
            shape.push(if dim.is_within(&self.sizes) {
                dim.substitute(&self.sizes)
            } else if dim.is_unknown() {
                let own = self.fresh_size(name, axis);
                self.declare_size(own)
            } else {
                // Nothing binds its names, so the whole text is one.
                self.declare_size(written.to_string().into())
            });
        }
        self.push_input(name, Type { dtype: ty.dtype, shape }, default)
    }

    /// Adds an input whose type is in the graph's own sizes already.
    pub(crate) fn push_input(
        &mut self,
        name: &str,
        ty: Type,
        default: Option<Tensor<'static>>,
    ) -> Result<ValueId> {
        let value = self.define(name, Fact::from(ty), Origin::Input)?;
        self.inputs.push(Input { value, default });
        Ok(value)
    }

    /// The position of a value among the inputs, which are mostly in the order of their values.
    pub(crate) fn input_position(&self, value: ValueId) -> Option<usize> {
        let found = self.inputs.binary_search_by_key(&value.0, |input| input.value.0).ok();
        found.or_else(|| self.inputs.iter().position(|input| input.value == value))
    }

    /// A name that no other size has, for an axis of a value.
    pub(crate) fn fresh_size(&mut self, value: &str, axis: usize) -> Arc<str> {
        let mut name = as_identifier(&format!("{value}#{axis}"));
        while self.sizes.contains_key(name.as_str()) || self.fresh_sizes.contains(name.as_str()) {
            name.push('\'');
        }
        let name: Arc<str> = name.into();
        self.fresh_sizes.insert(name.clone());
        name
    }

    /// The named sizes that no input tells, so that each call must give them.
    pub(crate) fn free_sizes(&self) -> Vec<&str> {
        let dims = self.inputs().flat_map(|(_, ty)| &ty.shape);
        let told: rustc_hash::FxHashSet<&str> = dims.filter_map(|dim| Some(&**dim.linear_name()?)).collect();
        let mut free: Vec<&str> =
            self.sizes.values().filter_map(Dim::name).filter(|name| !told.contains(name)).collect();
        free.sort_unstable();
        free
    }

    /// Checks that each name is that of an input's dimension.
    pub(crate) fn named_sizes(&self, sizes: &[(&str, usize)]) -> Result<Sizes> {
        let check = |&(name, size): &(&str, usize)| {
            let solved = || {
                let dim = spelled(&name.into());
                dim.linear_name().cloned().zip(dim.solve(&size.into()))
            };
            let bound =
                if self.sizes.contains_key(name) { Some((name.into(), size.into())) } else { solved() };
            bound.filter(|(name, _)| self.sizes.contains_key(name)).ok_or_else(|| {
                let mut known: Vec<&str> = self.sizes.keys().map(|name| &**name).collect();
                known.sort_unstable();
                fault!(Input, "no input has a dimension called `{name}`").suggest(name, known)
            })
        };
        sizes.iter().map(check).collect()
    }
}

/// The expression that a name spells, or else the dimension as it is.
fn spelled(dim: &Dim) -> Dim {
    dim.name().and_then(Dim::expression).unwrap_or_else(|| dim.clone())
}
