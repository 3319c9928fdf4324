//! Concat and Split, each the other's gradient.

use crate::error::{Result, ensure, fault, list};
use crate::ir::Operand::{Input, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Op, Operator, Site};
use crate::program::{Assemble, Lowering, Source, StepKind, View};

#[derive(Debug, PartialEq)]
pub(crate) struct Concat {
    pub axis: i64,
}

impl Operator for Concat {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let axis = site.axis(self.axis, 0)?;
        let mut shape = site.shape(0).to_vec();
        for piece in (1..site.inputs.len()).map(|position| site.shape(position)) {
            let mismatch =
                || fault!(Shape, "shapes {} and {} differ off axis {axis}", list(site.shape(0)), list(piece));
            let size = &shape[axis] + piece.get(axis).ok_or_else(mismatch)?;
            shape[axis] = piece[axis].clone();
            shape = site.unify_shapes(&shape, piece).ok_or_else(mismatch)?;
            shape[axis] = size;
        }
        let pieces: Option<Vec<Vec<Dim>>> = site.inputs.iter().map(|&piece| piece?.elements()).collect();
        let elements = pieces.filter(|_| axis == 0).map(|pieces| pieces.concat());
        Ok(vec![Fact::new(site.dtype(0), shape).with_elements(elements)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let axis = site.axis(self.axis, 0)?;
        let count = site.inputs.len();
        let sizes = f.concat(0, (0..count).map(|position| f.dims(Input(position), axis..axis + 1)));
        let pieces = f.add_with_outputs(Op::new("Split").with("axis", axis), [OutputGrad(0), sizes], count);
        pieces.into_iter().enumerate().for_each(|(position, piece)| f.result(position, piece));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let axis = site.axis(self.axis, 0)?;
        let shape = site.output_sizes(0)?;
        let mut pieces = Vec::new();
        let mut start = 0;
        for piece in inputs.present() {
            pieces
                .push((lowering.store(piece), View::dense(&shape).slice(axis, start, piece.shape[axis], 1)));
            start += piece.shape[axis];
        }
        Ok(vec![lowering.step(StepKind::Assemble(Assemble { base: None, pieces }), site.dtype(0), &shape)])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Split {
    pub axis: i64,
    pub count: Option<i64>,
}

impl Split {
    fn sizes(&self, site: &Site, total: &Dim) -> Result<Vec<Dim>> {
        let count = site.wanted.len();
        if let Some(asked) = self.count {
            ensure!(!site.has(1), Attribute, "`num_outputs` cannot stand beside the input `split`");
            ensure!(
                asked == count as i64,
                Arity,
                "`num_outputs` is {asked}, but the node has {count} outputs"
            );
        }
        if site.has(1) {
            let unknown = site.fact(1).all_elements().is_none().then(|| vec![Dim::UNKNOWN; count]);
            let sizes = unknown.map_or_else(|| site.sizes_in(1), Ok)?;
            ensure!(
                sizes.len() == count,
                Arity,
                "`split` has {} sizes, but the node has {count} outputs",
                sizes.len()
            );
            let sum = sizes.iter().fold(Dim::from(0), |sum, size| &sum + size);
            ensure!(
                site.unify(&sum, total).is_some(),
                Shape,
                "the sizes {} do not add up to {total}",
                list(&sizes)
            );
            return Ok(sizes);
        }
        let Some(total) = total.size() else {
            site.defer();
            return Ok(vec![total.divide_exactly(&count.into()).unwrap_or(Dim::UNKNOWN); count]);
        };
        let size = total.div_ceil(count);
        let last = total.checked_sub(size * (count - 1));
        let last =
            last.ok_or_else(|| fault!(Shape, "size {total} does not split into {count} parts of {size}"))?;
        Ok(std::iter::repeat_n(size, count - 1).chain([last]).map(Dim::from).collect())
    }
}

impl Operator for Split {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let axis = site.axis(self.axis, 0)?;
        let piece = |size: Dim| {
            let mut shape = site.shape(0).to_vec();
            shape[axis] = size;
            Fact::new(site.dtype(0), shape)
        };
        Ok(self.sizes(site, &site.shape(0)[axis])?.into_iter().map(piece).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        f.result(0, f.concat(site.axis(self.axis, 0)?, (0..site.outputs.len()).map(OutputGrad)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let axis = site.axis(self.axis, 0)?;
        let mut start = 0;
        let piece = |position: usize| {
            let len = site.output_sizes(position)?[axis];
            start += len;
            Ok(lowering.rearrange(&inputs[0], |view| view.slice(axis, start - len, len, 1)))
        };
        (0..site.outputs.len()).map(piece).collect()
    }
}
