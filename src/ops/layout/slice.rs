//! Reading a slice, and writing one: over zeros, which is the gradient, or over data.

use crate::error::{Result, ensure, list};
use crate::ir::{Checks, Fact, Fragment, Inputs, Operator, Site, Streams, known, normalize_axes};
use crate::opset::{BuiltIn, Wires};
use crate::program::{Assemble, Lowering, Source, StepKind, Symbolic, View};
use crate::size::Dim;
use crate::tensor::Scalar;

/// What a slice keeps of one axis.
#[derive(Clone)]
struct Cut {
    start: Dim,
    len: Dim,
    step: i128,
}

impl Cut {
    const UNKNOWN: Cut = Cut { start: Dim::UNKNOWN, len: Dim::UNKNOWN, step: 1 };

    fn whole(size: &Dim) -> Cut {
        Cut { start: Dim::ZERO, len: size.clone(), step: 1 }
    }

    fn new(start: &Dim, end: &Dim, step: i128, size: &Dim) -> Cut {
        let last = size - &Dim::ONE;
        let start = position(start, size);
        let end = position(end, size);
        // A start beyond the end needs no clamp, since the cut is empty then.
        let first;
        let distance;
        if step > 0 {
            first = start.maximum(&Dim::ZERO);
            distance = &end.minimum(size) - &first;
        } else {
            first = if start.same(&last) { start } else { start.maximum(&Dim::ZERO).minimum(&last) };
            distance = &first - &end.maximum(&Dim::fixed(-1));
        }
        let len =
            (&distance + &Dim::fixed(step.abs() - 1)).quotient(&Dim::fixed(step.abs())).maximum(&Dim::ZERO);
        Cut { start: first, step: if len.size().is_some_and(|len| len <= 1) { 1 } else { step }, len }
    }
}

/// A bound, counted from the start of its axis. Exporters spell "to the end" as a number beyond any size.
fn position(bound: &Dim, size: &Dim) -> Dim {
    const BEYOND: i128 = i64::MAX as i128;
    match bound.integer() {
        Some(BEYOND..) => size.clone(),
        Some(number) if number <= -BEYOND => Dim::fixed(-1),
        _ if bound.surely_at_least(0) => bound.clone(),
        _ if Dim::fixed(-1).surely_at_least(bound) => bound + size,
        _ => Dim::UNKNOWN,
    }
}

/// The cut of each axis of `shape`. `starts`, `ends`, `axes` and `steps` are the inputs from `first` on.
fn cuts(site: &Site, checks: &mut Checks, shape: &[Dim], first: usize) -> Result<Vec<Cut>> {
    let starts = checks.vector(site, first)?;
    let ends = checks.vector(site, first + 1)?;
    let count = starts.len();
    let axes = if site.has(first + 2) {
        checks.vector(site, first + 2)?
    } else {
        (0..count).map(Dim::from).collect()
    };
    let steps = if site.has(first + 3) { checks.vector(site, first + 3)? } else { vec![Dim::ONE; count] };
    let lengths = [count, ends.len(), axes.len(), steps.len()];
    ensure!(
        lengths == [count; 4],
        Shape,
        "starts, ends, axes and steps have the lengths {}, which must be equal",
        list(lengths)
    );
    ensure!(!steps.iter().any(|step| step.is(0)), Shape, "the steps {} must not be 0", list(&steps));

    let mut cuts: Vec<Cut> = shape.iter().map(Cut::whole).collect();
    match axes.iter().map(Dim::integer).collect::<Option<Vec<_>>>() {
        None => cuts.fill(Cut::UNKNOWN),
        Some(axes) => {
            for (at, axis) in normalize_axes(&axes, shape.len())?.into_iter().enumerate() {
                let cut = |step: i128| Cut::new(&starts[at], &ends[at], step, &shape[axis]);
                cuts[axis] = steps[at].integer().map_or(Cut::UNKNOWN, cut);
            }
        }
    }
    checks.awaits_elements |= cuts.iter().any(|cut| cut.start.is_unknown() || cut.len.is_unknown());
    Ok(cuts)
}

fn lengths(cuts: &[Cut]) -> Vec<Dim> {
    cuts.iter().map(|cut| cut.len.clone()).collect()
}

fn apply(cuts: &[Cut], mut view: View<Dim>) -> View<Dim> {
    for (axis, cut) in cuts.iter().enumerate() {
        view = view.slice(axis, &cut.start, &cut.len, cut.step);
    }
    view
}

fn keeps_everything(site: &Site, shape: &[Dim], first: usize) -> bool {
    let is_whole = |(cut, size): (&Cut, &Dim)| cut.step == 1 && cut.len.same(size);
    cuts(site, &mut Checks::default(), shape, first).is_ok_and(|cuts| cuts.iter().zip(shape).all(is_whole))
}

#[derive(Debug, PartialEq)]
pub(crate) struct Slice;

impl Slice {
    pub fn changes_nothing(site: &Site) -> bool {
        keeps_everything(site, site.shape(0), 1)
    }

    /// Where in the input each element of the output lies, for a small input of fixed shape.
    pub fn positions(site: &Site) -> Result<Vec<usize>> {
        let mut positions = vec![0];
        for (cut, size) in cuts(site, &mut Checks::default(), site.shape(0), 1)?.iter().zip(site.shape(0)) {
            let start = known(cut.start.integer())?;
            let len = known(cut.len.integer())?;
            let size = known(size.size())?;
            let within =
                |outer: usize| (0..len).map(move |at| outer * size + (start + at * cut.step) as usize);
            positions = positions.into_iter().flat_map(within).collect();
        }
        Ok(positions)
    }

    /// The known elements that a cut keeps of a short vector.
    fn elements(vector: &Fact, cuts: &[Cut]) -> Option<Vec<Dim>> {
        let [cut] = cuts else { return None };
        let elements = vector.elements()?;
        let start = cut.start.integer()?;
        Some((0..cut.len.integer()?).map(|at| elements[(start + at * cut.step) as usize].clone()).collect())
    }
}

impl Operator for Slice {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let cuts = cuts(site, checks, site.shape(0), 1)?;
        Ok(vec![Fact::new(site.dtype(0), lengths(&cuts)).with_elements(Slice::elements(site.fact(0), &cuts))])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let inputs = [Some(w.output_grad(0)), Some(w.input(0).shape())].into_iter().chain(w.inputs_from(1));
        w.give(0, w.node(BuiltIn::SliceGrad, inputs, site.dtype(0)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let cuts = cuts(site, &mut Checks::default(), site.shape(0), 1)?;
        Ok(vec![lowering.rearrange(&inputs[0], |view| apply(&cuts, view))])
    }

    fn streams(&self, _: &Site) -> Streams {
        Streams::View
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct SliceGrad;

impl SliceGrad {
    pub fn changes_nothing(site: &Site) -> bool {
        keeps_everything(site, site.output_shape(0), 2)
    }
}

impl Operator for SliceGrad {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let shape = checks.sizes_in(site, 1)?;
        check_piece(site, checks, "the gradient has", site.shape(0), &shape)?;
        Ok(vec![Fact::new(site.dtype(0), shape)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let inputs = [Some(w.output_grad(0))].into_iter().chain(w.inputs_from(2));
        w.give(0, w.node(BuiltIn::Slice, inputs, site.dtype(0)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let dtype = site.dtype(0);
        let zeros = Source::fill(Scalar::zero(dtype), dtype, site.output_shape(0));
        write_over(site, lowering, &zeros, &inputs[0])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct SliceAssign;

impl Operator for SliceAssign {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        check_piece(site, checks, "the updates have", site.shape(1), site.shape(0))?;
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let g = w.output_grad(0);
        let to_updates = w.node(BuiltIn::Slice, [Some(g)].into_iter().chain(w.inputs_from(2)), g.dtype);
        let cleared = [Some(g), Some(to_updates.filled(0.0))].into_iter().chain(w.inputs_from(2));
        w.give(0, w.node(BuiltIn::SliceAssign, cleared, g.dtype));
        w.give(1, to_updates);
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        write_over(site, lowering, &inputs[0], &inputs[1])
    }
}

/// A piece must have the shape of the slice of `whole` that it is written over.
fn check_piece(site: &Site, checks: &mut Checks, subject: &str, piece: &[Dim], whole: &[Dim]) -> Result<()> {
    let sliced = lengths(&cuts(site, checks, whole, 2)?);
    let fits = checks.unify_shapes(piece, &sliced).is_some();
    ensure!(fits, Shape, "{subject} shape {}, but the slice has {}", list(piece), list(&sliced));
    Ok(())
}

fn write_over(
    site: &Site,
    lowering: &mut Lowering,
    base: &Symbolic,
    piece: &Symbolic,
) -> Result<Vec<Symbolic>> {
    let shape = site.output_shape(0);
    let place = apply(&cuts(site, &mut Checks::default(), shape, 2)?, View::row_major(shape));
    let base = Some(lowering.store(base));
    let pieces = vec![(lowering.store(piece), place)];
    Ok(vec![lowering.step(StepKind::Assemble(Assemble { base, pieces }), site.dtype(0), shape)])
}
