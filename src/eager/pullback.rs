//! The gradients of an eager scatter.

use super::call::Caller;
use super::formula::Formula;
use super::indexer::Form;
use super::scatter::Description;
use crate::error::Result;
use crate::kernel::Side;
use crate::kernel::arithmetic::Arithmetic;
use crate::kernel::extremum::Extremum;
use crate::ops::Ties;
use crate::ops::indexed::{Access, Addressing, Initial, Scatter, ScatterRule};
use crate::program::{Extent, IndexLayout, Reduction};
use crate::tensor::{DType, Number, Tensor, TensorView};

/// How the gradient of the updates is found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Gather,
    Extremum,
    /// By the op's own gradient rule.
    Graph,
}

impl Description<'_> {
    pub fn route(&self) -> Route {
        let is_wide = matches!(self.updates.dtype, DType::F32 | DType::F64);
        match self.rule.reduction {
            Reduction::Sum => Route::Gather,
            Reduction::Max | Reduction::Min if is_wide && self.rule.ties != Ties::First => Route::Extremum,
            _ => Route::Graph,
        }
    }

    pub fn through_extremum(
        &self,
        caller: &Caller,
        form: &Form,
        output_grad: &TensorView,
        out: &mut [u8],
    ) -> Result<()> {
        match self.updates.dtype {
            _ if out.is_empty() => form.slots().reader.check(),
            DType::F32 => self.share_out::<f32>(caller, form, output_grad, bytemuck::cast_slice_mut(out)),
            _ => self.share_out::<f64>(caller, form, output_grad, bytemuck::cast_slice_mut(out)),
        }
    }

    fn share_out<T: Arithmetic + Number>(
        &self,
        caller: &Caller,
        form: &Form,
        output_grad: &TensorView,
        out: &mut [T],
    ) -> Result<()> {
        let memory = &caller.cpu.memory;
        let mut output = memory.scratch::<T>(output_grad.len())?;
        let table = bytemuck::cast_slice_mut(output.as_mut_slice());
        caller.scatter(form, &self.updates, self.onto_new()?, table, Side::Nothing)?;
        let updates = self.updates.to_tensor_in(memory)?;
        let output_grad = output_grad.to_tensor_in(memory)?;
        let initial = self.init.filter(|_| self.rule.include_initial).map(T::from_scalar);
        let initial = initial.map(|value| move |_: usize| value);
        let extremum = Extremum {
            slots: form.slots(),
            ties: self.rule.ties,
            updates: updates.numbers(),
            output: output.as_mut_slice(),
            output_grad: output_grad.numbers(),
            initial: initial.as_ref().map(|initial| initial as _),
        };
        extremum.pull_back(&caller.cpu, out)
    }

    /// The gradient of the updates and, if there are `initial` values, theirs.
    pub fn through_graph(
        &self,
        caller: &Caller,
        form: &Form,
        initial: Option<&TensorView>,
        output_grad: &TensorView,
    ) -> Result<Vec<Tensor<'static>>> {
        let Extent { groups, slots, columns, updates } = form.extent;
        let table_shape = [groups, slots, columns];
        let reader = form.slots().reader;
        let checked = reader.all(&caller.cpu)?;
        let checked = match form.layout {
            IndexLayout::Shared => checked,
            IndexLayout::PerRow => checked.reshaped(&[groups, updates, 1]),
            IndexLayout::PerElement => checked.reshaped(&[groups, updates, columns]),
        };
        let mut formula = Formula::default();
        let rows =
            formula.input("updates", self.updates.to_tensor()?.reshaped(&[groups, updates, columns]))?;
        let indices = formula.input("indices", checked)?;
        let table = match initial {
            Some(initial) => formula.input("initial", initial.to_tensor()?.reshaped(&table_shape))?,
            None => formula.shape(&table_shape)?,
        };
        let start = match (initial, self.init) {
            (Some(_), _) => Initial::Tensor,
            (None, Some(value)) => Initial::Fill(value),
            (None, None) => Initial::Absent,
        };
        let rule = ScatterRule { skips: reader.may_skip(), ..self.rule };
        let access = Access::plain(Addressing::Broadcast { axis: 1, grouped: false }, rule.skips);
        let scatter = Scatter::following(rule, access, start, self.updates.dtype);
        let result = formula.apply(scatter.op(), &[rows, indices, table])?;
        let seed = output_grad.to_tensor()?.reshaped(&table_shape);
        let wrt: &[&str] = if initial.is_some() { &["updates", "initial"] } else { &["updates"] };
        let gradients = formula.pull_back(result, &(&seed).into(), wrt, self.options)?;
        let shaped = gradients.into_iter().zip([self.updates.shape(), form.table]);
        Ok(shaped.map(|(gradient, shape)| gradient.reshaped(shape)).collect())
    }
}
