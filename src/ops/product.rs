//! The derivatives of products. None divides, so zeros need no special case, and each multiplies so that a
//! zero stays one beside factors that overflow.

use super::combinator::{Segments, body_of, scan_op};
use super::indexed::{Access, Addressed, Addressing, Gather, Initial, Scatter};
use crate::error::{Result, ensure, list};
use crate::ir::{Body, Checks, Fact, Fragment, Inputs, Operator, Site};
use crate::opset::{BuiltIn, Wires};
use crate::program::{Binary, IndexLayout, Lowering, Record, Reduction, Scan, StepKind, Symbolic, View};
use crate::size::Dim;
use crate::tensor::{DType, Scalar};

/// For each element, the product of the others along an axis.
#[derive(Debug, PartialEq)]
pub(crate) struct ProductOfOthers {
    pub axis: i64,
}

impl Operator for ProductOfOthers {
    fn infer(&self, site: &Site, _: &mut Checks) -> Result<Vec<Fact>> {
        site.axis(self.axis, 0)?;
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    /// The axis is one slot of a scatter.
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let axis = site.axis(self.axis, 0)?;
        let x = w.input(0);
        let indices = w.integer(0).expand(x.dims(axis..axis + 1));
        let table = x.shape_with(site.rank(0), axis, w.axes([1]));
        let op = Access::plain(Addressing::Take { axis }, false).op(BuiltIn::OtherFactorsGrad);
        w.give(0, w.output_grad(0).widen().apply(op, [x.widen(), indices, table]).cast(x.dtype));
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let axis = site.axis(self.axis, 0)?;
        let x = w.input(0).widen();
        let running = |reverse: bool| {
            let scan = Scan { exclusive: true, reverse };
            x.apply(scan_op(axis, &body_of(BuiltIn::AbsorbingMul), &[Scalar::Int(1)], scan), [])
        };
        w.give(0, running(false).absorbing_mul(running(true)).cast(site.dtype(0)));
        Ok(())
    }
}

/// For each update, the product of its slot's other factors. Inputs: the updates, the indices, and two
/// tables of further factors, one before the updates and one after them.
#[derive(Debug, PartialEq)]
pub(crate) struct OtherFactors(pub Access);

impl OtherFactors {
    /// The same form with the updates of every slot in the opposite order.
    fn mirrored(lowering: &mut Lowering, addressed: &Addressed) -> Addressed {
        let mut addressed = addressed.clone();
        let indexing = &mut addressed.indexing;
        let extent = &indexing.extent;
        let shape = match indexing.layout {
            IndexLayout::Shared => [Dim::ONE, extent.updates.clone(), Dim::ONE],
            IndexLayout::PerRow => [extent.groups.clone(), extent.updates.clone(), Dim::ONE],
            IndexLayout::PerElement => {
                [extent.groups.clone(), extent.updates.clone(), extent.columns.clone()]
            }
        };
        let slots = lowering.step(StepKind::Slots(indexing.indices.clone()), DType::U32, &shape);
        let reversed = lowering.rearrange(&slots, |view| view.reverse(1));
        indexing.indices = indexing.indices.of_slots(lowering.store(&reversed), &shape);
        addressed
    }
}

impl Operator for OtherFactors {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        let dtype = site.dtype(0);
        ensure!(dtype == dtype.accumulator(), Dtype, "the factors are {dtype}, but must be f32 or f64");
        let same = checks.unify_shapes(site.shape(2), site.shape(3)).is_some();
        ensure!(
            same,
            Shape,
            "the tables have the shapes {} and {}",
            list(site.shape(2)),
            list(site.shape(3))
        );
        self.0.updates_shape(checks, site.shape(2), site.shape(1), Some(site.shape(0)))?;
        Ok(vec![Fact::new(dtype, site.shape(0))])
    }

    /// It is linear in either table.
    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let [x, indices, before, after] = [0, 1, 2, 3].map(|position| w.input(position));
        let g = w.output_grad(0);
        let weights =
            g.absorbing_mul(before.absorbing_mul(after).apply(Gather(self.0).op(), [indices, x.shape()]));
        w.give(0, weights.apply(self.0.op(BuiltIn::OtherFactorsGrad), [x, indices, before.shape()]));
        let ones = before.filled(1.0);
        let terms = g.absorbing_mul(x.apply(self.0.op(BuiltIn::OtherFactors), [indices, ones, ones]));
        let total =
            Scatter::new(self.0, Reduction::Sum, Initial::Absent).apply(terms, indices, before.shape());
        w.give(2, total.absorbing_mul(after));
        w.give(3, total.absorbing_mul(before));
        Ok(())
    }

    /// The running product before each update, times the one from the other end.
    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let table = site.shape(2);
        let scatter =
            Scatter { record: Record::Trail, ..Scatter::new(self.0, Reduction::Mul, Initial::Tensor) };
        let mirror = |view: View<Dim>| self.0.update_axes(site.rank(1)).fold(view, View::reverse);
        let addressed = self.0.lower(lowering, table, &inputs[1], site.shape(0));
        let before = scatter.emit(lowering, addressed.clone(), &inputs[0], &inputs[2], table).remove(1);
        let addressed = OtherFactors::mirrored(lowering, &addressed);
        let reversed = lowering.rearrange(&inputs[0], mirror);
        let after = scatter.emit(lowering, addressed, &reversed, &inputs[3], table).remove(1);
        let after = lowering.rearrange(&after, mirror);
        Ok(vec![lowering.map(site.shape(0), &[&before, &after], |e, terms| {
            e.binary(Binary::AbsorbingMul, terms[0], terms[1])
        })])
    }
}

/// For each update `j`, the sum over the other updates `i` of its slot of `weights[i]` times the product of
/// all the rest. Inputs: the weights, the updates, the indices, and the shape of the table.
#[derive(Debug, PartialEq)]
pub(crate) struct OtherFactorsGrad(pub Access);

impl Operator for OtherFactorsGrad {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        let table = checks.sizes_in(site, 3)?;
        for input in [0, 1] {
            self.0.updates_shape(checks, &table, site.shape(2), Some(site.shape(input)))?;
        }
        let same = checks.unify_shapes(site.shape(0), site.shape(1)).is_some();
        ensure!(
            same,
            Shape,
            "the weights have shape {}, but the updates {}",
            list(site.shape(0)),
            list(site.shape(1))
        );
        Ok(vec![Fact::new(site.dtype(0), site.shape(1))])
    }

    fn derives_gradient(&self) -> bool {
        true
    }

    /// That is the product of the others over the dual numbers `update + weight e`, where `e e = 0`.
    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let [weights, x, indices, table] = [0, 1, 2, 3].map(|position| w.input(position));
        // Each element of the table is a slot of its own. A skipped index reads 0, and so gets -1.
        let count = w.integer(0).expand(table).count();
        let numbers = (count.iota() + 1.0).reshape(table);
        let slots = numbers.apply(Gather(self.0).op(), [indices, x.shape()]).flatten() - 1.0;
        let segments = Segments::sort(w, slots, count.unsqueeze([0]), true, 0, 1);

        let duals = [x, weights].map(|part| segments.sorted(part.flatten()));
        let neutral = [Scalar::Int(1), Scalar::Int(0)];
        let running = |reverse: bool| segments.exclusive_scan(&dual_product(), &neutral, &duals, reverse);
        let before = running(false);
        let after = running(true);
        let others = before[0].absorbing_mul(after[1]) + before[1].absorbing_mul(after[0]);
        w.give(0, segments.unsorted(others).reshape(x.shape()));
        Ok(())
    }
}

fn dual_product() -> Body {
    Body::new(&["x1", "d1"], &["x2", "d2"], &["x", "d"])
        .node(BuiltIn::AbsorbingMul, &["x1", "x2"], "x")
        .node(BuiltIn::AbsorbingMul, &["x1", "d2"], "right")
        .node(BuiltIn::AbsorbingMul, &["d1", "x2"], "left")
        .node(BuiltIn::Add, &["left", "right"], "d")
}
