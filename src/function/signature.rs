//! What a function's graph depends on. Sizes are left out, but for a 1 that is broadcast, so that one graph serves all.

use smallvec::SmallVec;

use super::{Function, INDICES, Indexed, Kind, Outline};
use crate::error::{Result, ensure, fault, list};
use crate::limits;
use crate::tensor::DType;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature {
    /// Its axis is not negative, and it says what the indices name whatever their rank.
    pub function: Function,
    pub operands: SmallVec<[Operand; 4]>,
    /// How many indices name one slot.
    pub members: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Operand {
    pub dtype: DType,
    pub rank: usize,
    /// A bit for each axis whose size is not that of the data: where indices or weights are broadcast, or where
    /// initial values are larger.
    differing: u32,
}

impl Operand {
    pub fn differs(self, axis: usize) -> bool {
        self.differing >> axis & 1 == 1
    }
}

impl Signature {
    pub fn new(mut function: Function, outlines: &[Outline]) -> Result<Signature> {
        let counts = match function.kind {
            Kind::Scatter => 2..=3,
            Kind::Propagate => 3..=4,
            Kind::Dot => 4..=4,
            Kind::Gather | Kind::Softmax | Kind::LogSoftmax | Kind::LogSumExp => 2..=2,
        };
        let count = outlines.len();
        ensure!(
            counts.contains(&count),
            Arity,
            "{count} operands are given, but it takes {} to {}",
            counts.start(),
            counts.end()
        );
        outlines.iter().try_for_each(|outline| limits::check_rank(outline.shape.len()))?;
        let data = outlines[0].shape;
        let indices = outlines[INDICES].shape;
        let axis = checked_axis(&function, data.len(), indices.len())?;
        function.axis = axis as i64;
        let is_by_rank = function.indexed == Indexed::ByRank && function.kind != Kind::Propagate;
        if is_by_rank {
            ensure!(
                indices.len() == 1 || indices.len() == data.len(),
                Shape,
                "`indices` has shape {}, but must be a vector or have the {} dimensions of `data`",
                list(indices),
                data.len()
            );
            function.indexed = if indices.len() == 1 { Indexed::Slices } else { Indexed::Elements };
        }

        let is_one = |shape: &[usize], at: usize| shape[at] == 1;
        let differs = |position: usize, at: usize| match (function.kind, position) {
            (Kind::Propagate, 3) => is_one(outlines[3].shape, at),
            // On its axis, only an explicit scatter of elements repeats an index.
            (kind, INDICES) if function.indexed == Indexed::Elements => {
                is_one(indices, at) && (at != axis || (kind == Kind::Scatter && !is_by_rank))
            }
            (Kind::Scatter, 2) if is_by_rank && function.indexed == Indexed::Elements => {
                at != axis && data.get(at).is_some_and(|&size| size < outlines[2].shape[at])
            }
            _ => false,
        };
        let operand = |(position, outline): (usize, &Outline)| {
            let rank = outline.shape.len();
            let differing = (0..rank).filter(|&at| differs(position, at)).fold(0, |bits, at| bits | 1 << at);
            Operand { dtype: outline.dtype, rank, differing }
        };
        let members = match function.indexed {
            Indexed::Tuples => *indices.last().ok_or_else(|| fault!(Shape, "a scalar holds no tuples"))?,
            _ => 1,
        };
        limits::check_rank(members)?;
        Ok(Signature { function, operands: outlines.iter().enumerate().map(operand).collect(), members })
    }
}

fn checked_axis(function: &Function, rank: usize, index_rank: usize) -> Result<usize> {
    let table_rank = match (function.kind, function.indexed) {
        (_, Indexed::Tuples) => return Ok(0),
        (Kind::Propagate, _) => {
            ensure!(rank > 0, Shape, "`x` is one number, but must have a row for each node");
            return Ok(0);
        }
        (Kind::Dot, _) => {
            ensure!(rank > 1, Shape, "`a` has {rank} dimensions, but must have rows of one or more");
            return Ok(0);
        }
        (Kind::Scatter, Indexed::Slices) => {
            ensure!(
                index_rank <= rank,
                Shape,
                "`indices` has {index_rank} dimensions, but `data` has only {rank}"
            );
            rank + 1 - index_rank
        }
        _ => rank,
    };
    let axis = function.axis;
    let count = table_rank as i64;
    ensure!(
        (-count..count).contains(&axis),
        Attribute,
        "`axis` is {axis}, but must lie within [{}, {count})",
        -count
    );
    Ok(axis.rem_euclid(count) as usize)
}
