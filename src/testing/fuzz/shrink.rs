//! Makes a failing case small: first its sizes, then its values.
//!
//! A size shrinks by losing a range of its positions, from every input that has that size. The ranges get shorter until
//! they are single positions. Where slots are lost, the indices above them move down, and so keep their slots.

use std::ops::Range;

use super::sample::{IndexRule, Sample};
use crate::error::Result;
use crate::tensor::{Scalar, Tensor, coordinates};

/// Says whether a smaller case still fails, or `None` if no more may be tried.
pub(super) type Test<'a> = dyn FnMut(&Sample) -> Result<Option<bool>> + 'a;

pub(super) fn shrink(sample: Sample, test: &mut Test) -> Result<Sample> {
    let mut shrinker = Shrinker { sample, test, is_exhausted: false };
    shrinker.shrink_sizes()?;
    shrinker.simplify_values()?;
    shrinker.shrink_sizes()?;
    Ok(shrinker.sample)
}

struct Shrinker<'a, 'b> {
    sample: Sample,
    test: &'a mut Test<'b>,
    is_exhausted: bool,
}

impl Shrinker<'_, '_> {
    fn shrink_sizes(&mut self) -> Result<()> {
        const MOST_ROUNDS: usize = 3;
        for _ in 0..MOST_ROUNDS {
            let before = self.sample.sizes.clone();
            let mut names: Vec<&String> = before.keys().collect();
            names.sort_by_key(|&name| std::cmp::Reverse(before[name]));
            names.into_iter().try_for_each(|name| self.shrink_size(name))?;
            if self.sample.sizes == before {
                break;
            }
        }
        Ok(())
    }

    fn shrink_size(&mut self, name: &str) -> Result<()> {
        let size = self.sample.sizes[name];
        // Many faults need nothing of this size, and one call tells.
        if size > 2 && self.try_out(|sample| without(sample, name, 1..size))? {
            return self.try_out(|sample| without(sample, name, 0..1)).map(drop);
        }
        let mut len = size.div_ceil(2);
        while len > 0 && !self.is_exhausted {
            let mut has_shrunk = false;
            for range in ranges(self.sample.sizes[name], len) {
                has_shrunk = self.try_out(|sample| without(sample, name, range))?;
                if has_shrunk {
                    break;
                }
            }
            len = if has_shrunk { len.min(self.sample.sizes[name].div_ceil(2)) } else { len / 2 };
        }
        Ok(())
    }

    /// Zeros first, and ones where a zero will not do. Each is tried on the whole, on parts, and on single elements.
    fn simplify_values(&mut self) -> Result<()> {
        const MOST_PARTS: usize = 16;
        for input in 0..self.sample.inputs.len() {
            let count = self.sample.inputs[input].len();
            for simple in [0, 1] {
                for len in [count, count.div_ceil(MOST_PARTS)].into_iter().filter(|&len| len > 0) {
                    for start in (0..count).step_by(len) {
                        self.try_out(|sample| simplified(sample, input, start..start + len, simple))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes the changed case if it is valid and still fails.
    fn try_out(&mut self, change: impl FnOnce(&Sample) -> Option<Sample>) -> Result<bool> {
        let Some(changed) = Some(&self.sample).filter(|_| !self.is_exhausted).and_then(change) else {
            return Ok(false);
        };
        let answer = (self.test)(&changed)?;
        self.is_exhausted = answer.is_none();
        if answer == Some(true) {
            self.sample = changed;
        }
        Ok(answer == Some(true))
    }
}

/// The ranges of about `len` positions that are worth leaving out. If there are many, the fault needs a large size,
/// and only its ends are tried.
fn ranges(size: usize, len: usize) -> Vec<Range<usize>> {
    const MOST_RANGES: usize = 12;
    if size > MOST_RANGES * len {
        return vec![size - len..size, 0..len];
    }
    (0..size).step_by(len).rev().map(|start| start..(start + len).min(size)).collect()
}

fn without(sample: &Sample, name: &str, lost: Range<usize>) -> Option<Sample> {
    let template = &sample.template;
    let mut sizes = sample.sizes.clone();
    sizes[name] = sizes[name].checked_sub(lost.len())?;
    let graph = template.at(&sizes).ok()?;
    let mut inputs = Vec::new();
    for (tensor, (_, ty)) in sample.inputs.iter().zip(graph.inputs()) {
        inputs.push(cut(tensor, &ty.sizes()?, lost.start)?);
    }
    if let Some(position) = template.index_input {
        let (before, after) = (IndexRule::of(&sample.graph).ok()?, IndexRule::of(&graph).ok()?);
        inputs[position] = renumbered(&inputs[position], &before, &after, lost.start)?;
    }
    Sample::new(template, sizes, graph, inputs).ok()
}

/// On each axis that is to be shorter, the positions from `start` on are left out.
fn cut(tensor: &Tensor, shape: &[usize], start: usize) -> Option<Tensor<'static>> {
    let lost: Vec<usize> =
        tensor.shape().iter().zip(shape).map(|(old, &new)| old.checked_sub(new)).collect::<Option<_>>()?;
    let element = |position: usize| {
        let axes = coordinates(position, shape).into_iter().zip(tensor.shape()).zip(&lost);
        tensor
            .get(axes.fold(0, |old, ((at, size), lost)| old * size + if at < start { at } else { at + lost }))
    };
    Tensor::from_scalars(tensor.dtype(), shape, (0..shape.iter().product()).map(element)).ok()
}

/// An index of a lost slot goes to the slot before. One that was out of range stays so.
fn renumbered(
    indices: &Tensor,
    before: &IndexRule,
    after: &IndexRule,
    start: usize,
) -> Option<Tensor<'static>> {
    let renumber = |(position, index): (usize, Scalar)| {
        let index = index.to_integer().unwrap_or_default();
        let bound = after.bound_at(position) as i128;
        let lost = before.bounds[position / after.step % after.bounds.len()] as i128 - bound;
        let moved = |slot: i128| {
            if slot < start as i128 || lost == 0 { slot } else { (slot - lost).max(start as i128 - 1).max(0) }
        };
        let counts_from_the_end = after.may_be_negative && (-bound - lost..0).contains(&index);
        Scalar::Int(if counts_from_the_end { moved(index + bound + lost) - bound } else { moved(index) })
    };
    Tensor::from_scalars(indices.dtype(), indices.shape(), indices.scalars().enumerate().map(renumber)).ok()
}

/// `None` if all those elements are as simple already.
fn simplified(sample: &Sample, input: usize, range: Range<usize>, simple: i128) -> Option<Sample> {
    let tensor = &sample.inputs[input];
    let [zero, simple] = [0, simple].map(|number| Scalar::Int(number).cast(tensor.dtype()));
    let element = |(position, value): (usize, Scalar)| {
        if range.contains(&position) && value != zero { simple } else { value }
    };
    let mut inputs = sample.inputs.clone();
    inputs[input] =
        Tensor::from_scalars(tensor.dtype(), tensor.shape(), tensor.scalars().enumerate().map(element))
            .ok()?;
    let changed = Sample::new(&sample.template, sample.sizes.clone(), sample.graph.clone(), inputs).ok()?;
    (changed.inputs[input].bytes() != tensor.bytes()).then_some(changed)
}
