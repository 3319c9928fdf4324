//! Slice and its gradient.

use crate::error::{Result, ensure, fault, list};
use crate::ir::Operand::{Absent, Input, OutputGrad};
use crate::ir::{Dim, Fact, Fragment, Inputs, Operator, Site, Streams, known, normalize_axes};
use crate::program::{Assemble, Lowering, Source, StepKind, View};
use crate::tensor::{DType, Scalar};

/// What a slice keeps of one axis.
#[derive(Clone)]
struct Cut {
    start: Dim,
    len: Dim,
    step: Option<i128>,
}

/// The cut of each axis of `shape`. `starts`, `ends`, `axes` and `steps` are the inputs from `first` on.
fn cuts(site: &Site, shape: &[Dim], first: usize) -> Result<Vec<Cut>> {
    let starts = site.vector(first)?;
    let ends = site.vector(first + 1)?;
    let count = starts.len();
    let axes =
        if site.has(first + 2) { site.vector(first + 2)? } else { (0..count).map(Dim::from).collect() };
    let steps = if site.has(first + 3) { site.vector(first + 3)? } else { vec![1.into(); count] };
    let lengths = [count, ends.len(), axes.len(), steps.len()];
    ensure!(
        lengths == [count; 4],
        Shape,
        "starts, ends, axes and steps have the lengths {}, which must be equal",
        list(lengths)
    );
    ensure!(!steps.iter().any(|step| step.is(0)), Shape, "the steps {} must not be 0", list(&steps));

    let unknown = Cut { start: Dim::UNKNOWN, len: Dim::UNKNOWN, step: None };
    let Some(axes) = axes.iter().map(Dim::integer).collect::<Option<Vec<_>>>() else {
        site.defer();
        return Ok(vec![unknown; shape.len()]);
    };
    let mut cuts: Vec<Cut> =
        shape.iter().map(|size| Cut { start: 0.into(), len: size.clone(), step: Some(1) }).collect();
    for (position, axis) in normalize_axes(&axes, shape.len())?.into_iter().enumerate() {
        let start = &starts[position];
        let end = &ends[position];
        let size = &shape[axis];
        cuts[axis] = match (start.integer(), end.integer(), steps[position].integer(), size.integer()) {
            (Some(start), Some(end), Some(step), Some(size)) => exact_cut(start, end, step, size),
            (Some(-1), Some(end), Some(-1), _) if end <= i64::MIN.into() => {
                Cut { start: size - &1.into(), len: size.clone(), step: Some(-1) }
            }
            (.., Some(1), _) => symbolic_cut(start, end, size),
            _ => {
                site.defer();
                unknown.clone()
            }
        };
    }
    Ok(cuts)
}

fn exact_cut(start: i128, end: i128, step: i128, size: i128) -> Cut {
    let [start, end] = [start, end].map(|at| if at < 0 { at + size } else { at });
    let (start, end) = match step > 0 {
        true => (start.clamp(0, size), end.clamp(0, size)),
        false => (start.max(0).min(size - 1), end.clamp(-1, size - 1)),
    };
    let len = ((end - start + step - step.signum()) / step).max(0);
    Cut { start: Dim::fixed(start.max(0)), len: Dim::fixed(len), step: Some(if len > 1 { step } else { 1 }) }
}

fn symbolic_cut(start: &Dim, end: &Dim, size: &Dim) -> Cut {
    let clamp = |at: &Dim| {
        let position = if at.integer().is_some_and(|at| at < 0) { at + size } else { at.clone() };
        if position.surely_at_least(size) || at.surely_at_least(i64::MAX as usize) {
            size.clone()
        } else if position.surely_at_least(0) && size.surely_at_least(&position) {
            position
        } else {
            Dim::UNKNOWN
        }
    };
    let start = clamp(start);
    let len = Some(&clamp(end) - &start).filter(|len| len.surely_at_least(0)).unwrap_or(Dim::UNKNOWN);
    Cut { start, len, step: Some(1) }
}

/// For each axis, the start, length and step.
fn numbers(cuts: &[Cut]) -> Option<Vec<(usize, usize, isize)>> {
    cuts.iter().map(|cut| Some((cut.start.size()?, cut.len.size()?, cut.step? as isize))).collect()
}

fn apply(cuts: &[(usize, usize, isize)], view: View) -> View {
    cuts.iter().enumerate().fold(view, |view, (axis, &(start, len, step))| view.slice(axis, start, len, step))
}

fn keeps_everything(site: &Site, shape: &[Dim], first: usize) -> bool {
    let whole = |(cut, size): (&Cut, &Dim)| cut.step == Some(1) && cut.len.same(size);
    cuts(site, shape, first).is_ok_and(|cuts| cuts.iter().zip(shape).all(whole))
}

#[derive(Debug, PartialEq)]
pub(crate) struct Slice;

impl Slice {
    pub fn changes_nothing(site: &Site) -> bool {
        keeps_everything(site, site.shape(0), 1)
    }
}

impl Operator for Slice {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let cuts = cuts(site, site.shape(0), 1)?;
        let elements = site.fact(0).elements().zip(numbers(&cuts)).and_then(|(elements, cuts)| {
            let [(start, len, step)] = cuts[..] else { return None };
            Some((0..len as isize).map(|at| elements[start.wrapping_add_signed(at * step)].clone()).collect())
        });
        let shape: Vec<Dim> = cuts.into_iter().map(|cut| cut.len).collect();
        Ok(vec![Fact::new(site.dtype(0), shape).with_elements(elements)])
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let bounds =
            (1..site.inputs.len()).map(|position| if site.has(position) { Input(position) } else { Absent });
        f.result(0, f.add("SliceGrad", [OutputGrad(0), f.shape(Input(0))].into_iter().chain(bounds)));
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let cuts = known(numbers(&cuts(site, site.shape(0), 1)?))?;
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
        keeps_everything(site, &site.outputs[0].ty.shape, 2)
    }
}

impl Operator for SliceGrad {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        let shape = site.sizes_in(1)?;
        let sliced: Vec<Dim> = cuts(site, &shape, 2)?.into_iter().map(|cut| cut.len).collect();
        site.unify_shapes(site.shape(0), &sliced).ok_or_else(|| {
            fault!(
                Shape,
                "the gradient has shape {}, but the slice has {}",
                list(site.shape(0)),
                list(&sliced)
            )
        })?;
        Ok(vec![Fact::new(site.dtype(0), shape)])
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Source>> {
        let (dtype, shape): (DType, _) = (site.dtype(0), site.output_sizes(0)?);
        let place = apply(&known(numbers(&cuts(site, &site.sizes_in(1)?, 2)?))?, View::dense(&shape));
        let base = Some(lowering.store(&Source::fill(Scalar::zero(dtype), dtype, &shape)));
        let pieces = vec![(lowering.store(&inputs[0]), place)];
        Ok(vec![lowering.step(StepKind::Assemble(Assemble { base, pieces }), dtype, &shape)])
    }
}
