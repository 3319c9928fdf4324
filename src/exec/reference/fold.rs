//! Reductions and scans, grouped as [`TreeFold`] prescribes: in a tree whose nodes have [`TreeFold::CHUNK`] children.

use std::ops::Range;

use super::arithmetic::evaluate;
use super::element;
use super::output::Output;
use crate::error::Result;
use crate::exec::Registers;
use crate::program::{Scan, TreeFold};
use crate::tensor::Scalar;

type Tuple = Vec<Scalar>;

pub(super) fn fold(step: &TreeFold, registers: &Registers, outputs: &mut [Output]) -> Result<()> {
    let results = if step.scan.is_some() { step.len } else { 1 };
    for (outer, inner) in (0..step.outer).flat_map(|outer| (0..step.inner).map(move |inner| (outer, inner))) {
        let sequence = Sequence { step, registers, first: outer * step.len * step.inner + inner };
        let mut write = |at: usize, tuple: &Tuple| {
            for (output, &operand) in outputs.iter_mut().zip(&step.kept) {
                output.set((outer * results + at) * step.inner + inner, tuple[operand]);
            }
        };
        let seed = step.seeded.then(|| step.neutral.clone());
        match step.scan {
            None if step.len == 0 => write(0, &step.neutral),
            None => write(0, &sequence.after(seed.as_ref(), sequence.total(0..step.len)?, false)?),
            Some(scan) => sequence.scan(0..step.len, seed, scan, &mut write)?,
        }
    }
    Ok(())
}

struct Sequence<'a> {
    step: &'a TreeFold,
    registers: &'a Registers<'a>,
    first: usize,
}

impl Sequence<'_> {
    /// The fold of a node's elements.
    fn total(&self, node: Range<usize>) -> Result<Tuple> {
        if node.len() == 1 {
            let position = self.first + node.start * self.step.inner;
            return self.step.inputs.iter().map(|input| element(input, self.registers, position)).collect();
        }
        let mut total = None;
        for child in children(node) {
            total = Some(self.after(total.as_ref(), self.total(child)?, false)?);
        }
        Ok(total.unwrap_or_default())
    }

    /// `carry` is the fold of all that the scan has passed before the node, if there is any.
    fn scan(
        &self,
        node: Range<usize>,
        mut carry: Option<Tuple>,
        scan: Scan,
        write: &mut dyn FnMut(usize, &Tuple),
    ) -> Result<()> {
        let is_chunk = node.len() <= TreeFold::CHUNK;
        let mut children = children(node);
        if scan.reverse {
            children.reverse();
        }
        for child in children {
            let through = self.after(carry.as_ref(), self.total(child.clone())?, scan.reverse)?;
            match (is_chunk, scan.exclusive) {
                (false, _) => self.scan(child, carry, scan, write)?,
                (true, false) => write(child.start, &through),
                (true, true) => write(child.start, carry.as_ref().unwrap_or(&self.step.neutral)),
            }
            carry = Some(through);
        }
        Ok(())
    }

    /// `carry . next`, or in `reverse` `next . carry`.
    fn after(&self, carry: Option<&Tuple>, next: Tuple, reverse: bool) -> Result<Tuple> {
        match carry {
            None => Ok(next),
            Some(carry) if reverse => evaluate(&self.step.body, &[&next[..], carry].concat()),
            Some(carry) => evaluate(&self.step.body, &[&carry[..], &next].concat()),
        }
    }
}

/// Each but the last has as many elements as a power of the chunk.
fn children(node: Range<usize>) -> Vec<Range<usize>> {
    let mut len = 1;
    while len * TreeFold::CHUNK < node.len() {
        len *= TreeFold::CHUNK;
    }
    node.clone().step_by(len).map(|start| start..node.end.min(start + len)).collect()
}
