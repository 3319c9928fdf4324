//! What a builder has been told, and how that is run and differentiated.

use std::sync::LazyLock;

use crate::error::{Error, Result, ensure, list};
use crate::function::{BoundFunction, Function, INDICES, Indexed, Operands, Out};
use crate::program::out_of_range;
use crate::runtime::Options;
use crate::tensor::{DType, PerAxis, Tensor, TensorView, with_integer};

#[derive(Clone, Debug)]
pub(super) struct Described<'a> {
    pub function: Function,
    pub operands: Operands<'a>,
    pub slots: Option<PerAxis<usize>>,
    pub padding: Option<i64>,
    pub options: &'a Options,
}

impl<'a> Described<'a> {
    pub fn new(function: Function, operands: impl IntoIterator<Item = TensorView<'a>>) -> Described<'a> {
        static DEFAULT: LazyLock<Options> = LazyLock::new(Options::default);
        Described {
            function,
            operands: operands.into_iter().collect(),
            slots: None,
            padding: None,
            options: &DEFAULT,
        }
    }

    pub fn index(&mut self, indexed: Indexed, axis: usize) {
        self.function.indexed = indexed;
        self.function.axis = axis.try_into().unwrap_or(i64::MAX);
    }

    pub fn run(&self, out: Option<Out>) -> Result<Vec<Tensor<'static>>> {
        self.with_bound(out, |bound, out| bound.run(out, self.options))
    }

    /// The gradients of the operands at these positions, from that of the first output.
    pub fn pull_back(&self, output_grad: TensorView, positions: &[usize]) -> Result<Vec<Tensor<'static>>> {
        let dtype = output_grad.dtype;
        ensure!(dtype.is_float(), NotDifferentiable, "only floats have gradients, not {dtype}");
        let data = self.operands[0].dtype;
        let is_widened = data != dtype && positions.contains(&0);
        ensure!(!is_widened, NotDifferentiable, "the gradient of {data} data cannot be {dtype}");
        self.with_bound(None, |BoundFunction { routine, operands, sizes }, _| {
            let named = routine.named(sizes);
            let dims = routine.graph().outputs().take(1).flat_map(|(_, ty)| ty.shape());
            let shape: Vec<usize> = dims.filter_map(|dim| dim.at(&named)).collect();
            let given = output_grad.shape();
            ensure!(
                given == shape,
                Shape,
                "the gradient has shape {}, but needs {}",
                list(given),
                list(&shape)
            );

            let wanted = Vec::from_iter((0..operands.len()).map(|position| positions.contains(&position)));
            let split = routine.split(&wanted, Some(sizes))?;
            let needs_forward = split.saved().iter().any(|&position| position >= operands.len());
            let outputs = match needs_forward {
                true => split.forward().run(operands, sizes, self.options)?,
                false => routine.check(operands, sizes).map(|()| Vec::new())?,
            };
            let forward_values: Vec<TensorView> =
                operands.iter().cloned().chain(outputs.iter().map(Into::into)).collect();
            let mut inputs =
                Vec::from_iter(split.saved().iter().map(|&position| forward_values[position].clone()));
            inputs.push(output_grad);
            let seeded = Vec::from_iter((0..split.varies().len()).map(|output| output == 0));
            split.backward(&seeded, &wanted)?.routine.run(&inputs, sizes, self.options)
        })
        .map_err(Error::without_node)
    }

    /// With padding, the function gets indices that have been checked here, and skips the padding among them.
    pub fn with_bound<T>(
        &self,
        out: Option<Out>,
        work: impl FnOnce(&BoundFunction, Option<Out>) -> Result<T>,
    ) -> Result<T> {
        let slots = self.slots.as_deref();
        let indices = &self.operands[INDICES];
        let is_paddable = self.function.indexed != Indexed::Segments && indices.dtype.is_integer();
        let Some(padding) = self.padding.filter(|_| is_paddable) else {
            return work(&self.function.bind(&self.operands, out.as_ref(), slots)?, out);
        };
        let given = indices.to_tensor()?;
        let unpadded = unpadded(&given, padding)?;
        let mut operands: Operands = self.operands.iter().map(|view| view.clone() as TensorView).collect();
        operands[INDICES] = (&unpadded).into();
        let bound = self.function.skip_out_of_range(true).bind(&operands, out.as_ref(), slots)?;
        let bounds = bound.slots();
        let numbers = unpadded.as_slice::<i64>()?.iter().zip(bounds.iter().cycle()).enumerate();
        for (position, (_, &size)) in
            numbers.filter(|(_, (index, size))| !(0..**size as i128).contains(&(**index).into()))
        {
            let index = given.get(position).to_integer().unwrap_or_default();
            if index != padding.into() {
                return Err(out_of_range(index, position, given.shape(), 0..size as i128));
            }
        }
        work(&bound, out)
    }
}

/// The indices with -1 for the padding.
fn unpadded(indices: &Tensor, padding: i64) -> Result<Tensor<'static>> {
    if indices.is_empty() {
        return Tensor::from_scalars(DType::I64, indices.shape(), []);
    }
    let narrow =
        |index: i128| if index == padding.into() { -1 } else { index.try_into().unwrap_or(i64::MAX) };
    let numbers: Vec<i64> = with_integer!(indices.dtype(), I => indices.numbers::<I>().iter().map(|&index| narrow(index.into())).collect());
    Tensor::new(indices.shape(), numbers)
}

/// The methods by which a builder says how its indices are read.
macro_rules! addressing_methods {
    () => {
        /// The axis of the table that the indices range over. The table is a scatter's output or a gather's data.
        pub fn axis(mut self, axis: usize) -> Self {
            self.described.index(crate::function::Indexed::Slices, axis);
            self
        }

        /// Makes the last axis of the indices hold coordinates for the leading axes of the table.
        pub fn tuples(mut self) -> Self {
            self.described.index(crate::function::Indexed::Tuples, 0);
            self
        }

        /// Gives each element an index of its own, which replaces its coordinate on `axis`. The indices have the
        /// table's rank, and their sizes of 1 broadcast.
        pub fn per_element(mut self, axis: usize) -> Self {
            self.described.index(crate::function::Indexed::Elements, axis);
            self
        }

        /// An index that names no slot: its update is dropped, and it gathers zeros.
        pub fn padding(mut self, index: i64) -> Self {
            self.described.padding = Some(index);
            self
        }
    };
}
pub(super) use addressing_methods;
