//! Concat and Split, each the other's gradient.

use crate::error::{Result, ensure, fault, list};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site};
use crate::opset::{BuiltIn, Wires};
use crate::program::{Assemble, Lowering, StepKind, Symbolic, View};
use crate::size::Dim;

#[derive(Debug, PartialEq)]
pub(crate) struct Concat {
    pub axis: i64,
}

impl Operator for Concat {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let axis = site.axis(self.axis, 0)?;
        let mut shape = site.shape(0).to_vec();
        for piece in (1..site.inputs.len()).map(|position| site.shape(position)) {
            let mismatch =
                || fault!(Shape, "shapes {} and {} differ off axis {axis}", list(site.shape(0)), list(piece));
            let size = &shape[axis] + piece.get(axis).ok_or_else(mismatch)?;
            shape[axis] = piece[axis].clone();
            shape = checks.unify_shapes(&shape, piece).ok_or_else(mismatch)?;
            shape[axis] = size;
        }
        let pieces: Option<Vec<Vec<Dim>>> = site.inputs.iter().map(|&piece| piece?.elements()).collect();
        let elements = pieces.filter(|_| axis == 0).map(|pieces| pieces.concat());
        Ok(vec![Fact::new(site.dtype(0), shape).with_elements(elements)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let axis = site.axis(self.axis, 0)?;
        let count = site.inputs.len();
        let sizes = w.concat(0, (0..count).map(|position| w.input(position).dims(axis..axis + 1)));
        w.give_all(w.nodes(
            BuiltIn::Split.with("axis", axis),
            [w.output_grad(0), sizes],
            &vec![site.dtype(0); count],
        ));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let axis = site.axis(self.axis, 0)?;
        let shape = site.output_shape(0);
        let mut pieces = Vec::new();
        let mut start = Dim::ZERO;
        for piece in inputs.present() {
            let len = &piece.shape[axis];
            pieces.push((lowering.store(piece), View::row_major(shape).slice(axis, &start, len, 1)));
            start = &start + len;
        }
        Ok(vec![lowering.step(StepKind::Assemble(Assemble { base: None, pieces }), site.dtype(0), shape)])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Split {
    pub axis: i64,
    pub count: Option<usize>,
}

impl Split {
    fn sizes(&self, site: &Site, checks: &mut Checks, total: &Dim) -> Result<Vec<Dim>> {
        let count = site.wanted.len();
        if let Some(asked) = self.count {
            ensure!(!site.has(1), Attribute, "`num_outputs` cannot stand beside the input `split`");
            ensure!(asked == count, Arity, "`num_outputs` is {asked}, but the node has {count} outputs");
        }
        if !site.has(1) {
            return equal_parts(checks, total, count);
        }
        let is_long = site.fact(1).all_elements().is_none();
        let sizes = if is_long { vec![Dim::UNKNOWN; count] } else { checks.sizes_in(site, 1)? };
        ensure!(
            sizes.len() == count,
            Arity,
            "`split` has {} sizes, but the node has {count} outputs",
            sizes.len()
        );
        let sum = sizes.iter().fold(Dim::ZERO, |sum, size| &sum + size);
        ensure!(
            checks.unify(&sum, total).is_some(),
            Shape,
            "the sizes {} do not add up to {total}",
            list(&sizes)
        );
        Ok(sizes)
    }
}

/// All but the last are the quotient, rounded up.
fn equal_parts(checks: &mut Checks, total: &Dim, count: usize) -> Result<Vec<Dim>> {
    let others = Dim::from(count - 1);
    let size = (total + &others).quotient(&count.into());
    let last = total - &(&size * &others);
    ensure!(
        checks.at_most(&Dim::ZERO, &last),
        Shape,
        "size {total} does not split into {count} parts of {size}"
    );
    Ok(std::iter::repeat_n(size, count - 1).chain([last]).collect())
}

impl Operator for Split {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let axis = site.axis(self.axis, 0)?;
        let piece = |size: Dim| {
            let mut shape = site.shape(0).to_vec();
            shape[axis] = size;
            Fact::new(site.dtype(0), shape)
        };
        Ok(self.sizes(site, checks, &site.shape(0)[axis])?.into_iter().map(piece).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let pieces = (0..site.outputs.len()).map(|output| w.output_grad(output));
        w.give(0, w.concat(site.axis(self.axis, 0)?, pieces));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let axis = site.axis(self.axis, 0)?;
        let mut pieces = Vec::new();
        let mut start = Dim::ZERO;
        for output in 0..site.outputs.len() {
            let len = &site.output_shape(output)[axis];
            pieces.push(lowering.rearrange(&inputs[0], |view| view.slice(axis, &start, len, 1)));
            start = &start + len;
        }
        Ok(pieces)
    }
}
