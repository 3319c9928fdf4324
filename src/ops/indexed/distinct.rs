//! DistinctSlots: the slots that some indices name, and each index's place among them. It keeps a gradient sparse.

use std::sync::Arc;

use crate::error::{Result, ensure, list};
use crate::ir::{Checks, Fact, Inputs, Operator, Site};
use crate::limits;
use crate::opset::Attributes;
use crate::program::{
    IndexRange, Lowering, Opaque, OpaqueInput, Procedure, StepKind, Symbolic, out_of_range,
};
use crate::size::Dim;
use crate::tensor::{DType, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DistinctSlots(IndexRange);

impl DistinctSlots {
    pub fn new(attributes: &Attributes) -> DistinctSlots {
        DistinctSlots(IndexRange {
            wraps: attributes.is("negative_indices", "wrap"),
            skips: attributes.is("out_of_range", "skip"),
        })
    }
}

impl Operator for DistinctSlots {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        let indices = site.shape(0);
        ensure!(indices.len() == 1, Shape, "`indices` has shape {}, but must be a vector", list(indices));
        let is_single = checks.unify_shapes(site.shape(1), &[Dim::ONE]).is_some();
        ensure!(is_single, Shape, "`size` has shape {}, but must have shape [1]", list(site.shape(1)));
        Ok(vec![
            Fact::new(DType::I64, indices),
            Fact::new(DType::I32, indices),
            Fact::new(DType::I64, [Dim::ONE]),
        ])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let operand = |input: &Symbolic| OpaqueInput {
            register: lowering.store(&input.cast(DType::I64)),
            shape: Some(input.shape.clone()),
        };
        let step = Opaque {
            procedure: Arc::new(*self),
            inputs: inputs.present().into_iter().map(operand).collect(),
        };
        let outputs =
            [(DType::I64, site.shape(0)), (DType::I32, site.shape(0)), (DType::I64, &[Dim::ONE][..])];
        Ok(lowering.step_with_outputs(StepKind::Opaque(step), &outputs))
    }
}

impl Procedure for DistinctSlots {
    fn kind(&self) -> &'static str {
        "distinct"
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor<'static>>> {
        let indices = inputs[0].numbers::<i64>();
        let size = inputs[1].numbers::<i64>()[0];
        let fits = (0..=limits::SLOTS as i64).contains(&size) && indices.len() <= limits::SLOTS;
        ensure!(
            fits,
            Limit,
            "there are {size} slots and {} indices, but each must be from 0 to 2^31 - 1",
            indices.len()
        );
        let least = if self.0.wraps { -size } else { 0 };
        let is_outside = |index: &i64| !(least..size).contains(index);
        if let Some(position) = indices.iter().position(|index| !self.0.skips && is_outside(index)) {
            return Err(out_of_range(
                indices[position].into(),
                position,
                &[indices.len()],
                least.into()..size.into(),
            ));
        }
        let slot = |index: &i64| {
            if is_outside(index) { SKIPPED } else { (index + if *index < 0 { size } else { 0 }) as i32 }
        };
        let mut places: Vec<i32> = indices.iter().map(slot).collect();
        // A bit for each slot must not take more memory than the indices do.
        let mut slots = match size as usize / BITS <= indices.len() {
            true => renumber_by_bits(&mut places, size as usize),
            false => renumber_by_sorting(&mut places),
        };
        let count = slots.len() as i64;
        slots.resize(indices.len(), 0);
        Ok(vec![slots.into(), places.into(), vec![count].into()])
    }
}

const SKIPPED: i32 = -1;
const BITS: usize = u64::BITS as usize;

/// Replaces each slot by its place among the distinct ones, and gives those.
fn renumber_by_bits(slots: &mut [i32], size: usize) -> Vec<i64> {
    let mut words = vec![0u64; size.div_ceil(BITS)];
    for &slot in slots.iter().filter(|&&slot| slot != SKIPPED) {
        words[slot as usize / BITS] |= 1 << (slot as usize % BITS);
    }
    let mut distinct = Vec::with_capacity(slots.len());
    let mut counts_before = Vec::with_capacity(words.len());
    for (first, mut word) in (0..).step_by(BITS).zip(words.iter().copied()) {
        counts_before.push(distinct.len() as u32);
        while word != 0 {
            distinct.push(first + i64::from(word.trailing_zeros()));
            word &= word - 1;
        }
    }
    for slot in slots.iter_mut().filter(|slot| **slot != SKIPPED) {
        let (word, bit) = (*slot as usize / BITS, *slot as usize % BITS);
        *slot = (counts_before[word] + (words[word] & ((1 << bit) - 1)).count_ones()) as i32;
    }
    distinct
}

/// As [`renumber_by_bits`].
fn renumber_by_sorting(slots: &mut [i32]) -> Vec<i64> {
    let named = (0u64..).zip(slots.iter()).filter(|(_, slot)| **slot != SKIPPED);
    let mut keys: Vec<u64> = named.map(|(position, &slot)| (slot as u64) << 32 | position).collect();
    keys.sort_unstable();
    let mut distinct = Vec::with_capacity(slots.len());
    for key in keys {
        let slot = (key >> 32) as i64;
        if distinct.last() != Some(&slot) {
            distinct.push(slot);
        }
        slots[key as u32 as usize] = distinct.len() as i32 - 1;
    }
    distinct
}
