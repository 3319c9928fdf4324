//! The one scatter and the one gather that passes rewrite and back ends run.

use super::access::{Form, expand_index};
use super::{Access, Addressing};
use crate::error::{Result, ensure};
use crate::ir::{Dim, Fact, Fragment, Inputs, Op, Operand, Operator, Site, Streams};
use crate::program::{self, Assemble, Lowering, Record, Reduction, Reset, Source, Start, StepKind, View};
use crate::tensor::{DType, Scalar};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Initial {
    /// The third input.
    Tensor,
    /// This value, in the shape that the third input holds.
    Fill(Scalar),
    /// None. The third input holds the shape.
    Absent,
}

/// Inputs: the updates, the indices, and the initial values or their shape.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scatter {
    pub access: Access,
    pub reduction: Reduction,
    pub initial: Initial,
    pub reset: Option<Reset>,
    pub record: Record,
    pub memory_proportion: Option<f64>,
}

impl Scatter {
    pub fn new(access: Access, reduction: Reduction, initial: Initial) -> Scatter {
        Scatter { access, reduction, initial, reset: None, record: Record::Nothing, memory_proportion: None }
    }

    /// Makes a slot that has an update forget its initial value.
    pub fn including_initial(self, included: bool, dtype: DType) -> Scatter {
        let reset = Reset { by: Reduction::None, value: self.reduction.identity(dtype) };
        Scatter { reset: (!included).then_some(reset), ..self }
    }

    pub fn op(self) -> Op {
        Op::internal("scatter", self)
    }

    pub fn add(self, f: &Fragment, updates: Operand, indices: Operand, initial: Operand) -> Operand {
        f.add(self.op(), [updates, indices, initial])
    }

    pub fn check_dtype(reduction: Reduction, dtype: DType) -> Result<()> {
        let on_bool = reduction.selects() || matches!(reduction, Reduction::Sum | Reduction::Mul);
        ensure!(
            dtype != DType::Bool || on_bool,
            Dtype,
            "bool has sum, mul, max, min and none, but not {reduction}"
        );
        ensure!(reduction != Reduction::Div || dtype.is_float(), Dtype, "div takes floats, not {dtype}");
        Ok(())
    }

    fn step(&self, form: Form, updates: Source, initial: Option<program::Reg>) -> program::Scatter {
        let dtype = updates.dtype();
        let start_takes_part = self.initial != Initial::Absent && self.reset.is_none();
        let reduction = match self.reduction.on(dtype) {
            Reduction::AddMean if !start_takes_part => Reduction::Mean,
            reduction => reduction,
        };
        let fill = if let Initial::Fill(value) = self.initial { value } else { self.reduction.empty(dtype) };
        let from_nothing = (self.initial == Initial::Absent)
            .then(|| Reset { by: Reduction::None, value: reduction.identity(dtype) });
        let matters =
            |reset: &Reset| reduction != Reduction::None && (initial.is_some() || reset.value != fill);
        program::Scatter {
            indexing: form.indexing,
            updates,
            row_axes: form.row_axes,
            reduction,
            start: initial.map_or(Start::Fill(fill), Start::Tensor),
            reset: self.reset.or(from_nothing).filter(matters),
            start_takes_part,
            record: self.record,
            memory_proportion: self.memory_proportion,
        }
    }
}

impl Operator for Scatter {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        Scatter::check_dtype(self.reduction, site.dtype(0))?;
        let table = if self.initial == Initial::Tensor { site.shape(2).to_vec() } else { site.sizes_in(2)? };
        let updates = self.access.updates_shape(site, &table, site.shape(1), Some(site.shape(0)))?;
        let record = match self.record {
            Record::Nothing => None,
            Record::Winners => Some(Fact::new(DType::I64, table.clone())),
            Record::Trail => Some(Fact::new(site.dtype(0), updates)),
        };
        Ok([Fact::new(site.dtype(0), table)].into_iter().chain(record).collect())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let dtype = site.dtype(0);
        let table = site.output_sizes(0)?;
        let form = self.access.lower(lowering, &table, &inputs[1], &inputs[0].shape)?;
        let corner = form.corner.clone();
        let updates = if form.row_axes == 0 {
            lowering.reshape(&inputs[0], &inputs[0].shape)
        } else {
            inputs[0].clone()
        };
        let initial = match self.initial {
            Initial::Tensor => inputs[2].clone(),
            Initial::Fill(value) => Source::fill(value, dtype, &table),
            Initial::Absent => Source::fill(self.reduction.empty(dtype), dtype, &table),
        };
        let start = (self.initial == Initial::Tensor).then(|| {
            let reached = lowering.rearrange(&initial, |view| view.corner(&corner));
            lowering.store(&reached)
        });

        let mut outputs = vec![(dtype, &corner[..])];
        match self.record {
            Record::Nothing => {}
            Record::Winners => outputs.push((DType::I64, &corner)),
            Record::Trail => outputs.push((dtype, &inputs[0].shape)),
        }
        let step = StepKind::Scatter(Box::new(self.step(form, updates, start)));
        let mut results = lowering.step_with_outputs(step, &outputs);
        if corner != table {
            let no_winners =
                (self.record == Record::Winners).then(|| Source::fill(Scalar::Int(-1), DType::I64, &table));
            for (result, around) in results.iter_mut().zip([initial].into_iter().chain(no_winners)) {
                let pieces = vec![(lowering.store(result), View::dense(&table).corner(&corner))];
                let step = StepKind::Assemble(Assemble { base: Some(lowering.store(&around)), pieces });
                *result = lowering.step(step, around.dtype(), &table);
            }
        }
        Ok(results)
    }

    fn absorbs(&self, _: &Site, input: usize) -> bool {
        input == 0
    }
}

/// Inputs: the table, the indices, and for [`Addressing::Broadcast`] the shape of the result. A skipped
/// index reads zeros.
#[derive(Debug, PartialEq)]
pub(crate) struct Gather(pub Access);

impl Gather {
    pub fn op(self) -> Op {
        Op::internal("gather", self)
    }

    /// The result, where a few known indices pick from a shape or cannot be out of range.
    pub fn infer_from(access: Access, site: &Site, shape: Option<&[Dim]>) -> Result<Fact> {
        let fact = Fact::new(site.dtype(0), access.updates_shape(site, site.shape(0), site.shape(1), shape)?);
        let slots = match access.addressing {
            Addressing::Take { axis } => known_slots(site.fact(1), &site.shape(0)[axis], access.range.wraps),
            _ => None,
        };
        if slots.is_none() {
            site.defer();
        }
        let table = site.fact(0).elements().filter(|_| site.rank(0) == 1);
        Ok(fact.with_elements(
            slots.zip(table).map(|(slots, table)| slots.iter().map(|&at| table[at].clone()).collect()),
        ))
    }
}

fn known_slots(indices: &Fact, size: &Dim, wraps: bool) -> Option<Vec<usize>> {
    let size = size.integer()?;
    let slot = |index: &Dim| {
        let index = index.integer().filter(|index| (if wraps { -size } else { 0 }..size).contains(index))?;
        Some(index.rem_euclid(size) as usize)
    };
    indices.elements()?.iter().map(slot).collect()
}

impl Operator for Gather {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let shape = site.has(2).then(|| site.sizes_in(2)).transpose()?;
        Ok(vec![Gather::infer_from(self.0, site, shape.as_deref())?])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let streaming = lowering.streaming;
        Ok(vec![self.0.gather(lowering, &inputs[0], &inputs[1], &site.output_sizes(0)?, streaming)?])
    }

    fn streams(&self, site: &Site) -> Streams {
        let index = site.shape(1);
        let shape = &site.outputs[0].ty.shape;
        let single = |dims: &[Dim]| dims.iter().all(|dim| dim.is(1));
        let whole_rows = match self.0.addressing {
            Addressing::Take { axis: 0 } | Addressing::Elements { axis: 0 } => {
                !index.is_empty() && single(&index[1..])
            }
            Addressing::Tuples { batch: 0 } => index.len() == 2,
            Addressing::Broadcast { axis: 0, grouped } => {
                single(&expand_index(index, shape.len(), 0, grouped, 1.into())[1..])
            }
            _ => false,
        };
        if whole_rows { Streams::Rows } else { Streams::Never }
    }
}
