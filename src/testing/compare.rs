//! Compares a tensor with the expected one.

use crate::error::list;
use crate::ir::Type;
use crate::tensor::{Scalar, Tensor, coordinates};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

impl Tolerance {
    fn admits(self, found: Scalar, expected: Scalar) -> bool {
        let close = |a: f64, b: f64| {
            a.is_finite() && b.is_finite() && (a - b).abs() <= self.absolute + self.relative * b.abs()
        };
        found.same_number(expected)
            || matches!((found, expected), (Scalar::Float(a), Scalar::Float(b)) if close(a, b))
    }

    /// Says where they differ, if they do.
    pub fn difference(self, name: &str, found: &Tensor, expected: &Tensor) -> Option<String> {
        const SHOWN: usize = 4;
        if Type::of(found) != Type::of(expected) {
            return Some(format!("`{name}` is {}, expected {}", Type::of(found), Type::of(expected)));
        }
        let differing = || (0..found.len()).filter(|&at| !self.admits(found.get(at), expected.get(at)));
        let show = |at: usize| {
            format!(
                "\n  at {}: {}, expected {}",
                list(coordinates(at, found.shape())),
                found.get(at),
                expected.get(at)
            )
        };
        let count = differing().count();
        (count > 0).then(|| {
            format!(
                "`{name}` differs in {count} of {} elements{}",
                found.len(),
                differing().take(SHOWN).map(show).collect::<String>()
            )
        })
    }
}
