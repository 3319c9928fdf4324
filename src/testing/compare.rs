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
    /// Says where they differ, if they do.
    pub fn difference(self, name: &str, found: &Tensor, expected: &Tensor) -> Option<String> {
        const MOST_SHOWN: usize = 4;
        if Type::of(found) != Type::of(expected) {
            return Some(format!("`{name}` is {}, expected {}", Type::of(found), Type::of(expected)));
        }
        let differing = (0..found.len()).filter(|&at| !self.admits(found.get(at), expected.get(at)));
        let count = differing.clone().count();
        if count == 0 {
            return None;
        }
        let mut text = format!("`{name}` differs in {count} of {} elements", found.len());
        for at in differing.take(MOST_SHOWN) {
            let place = list(coordinates(at, found.shape()));
            text += &format!("\n  at {place}: {}, expected {}", found.get(at), expected.get(at));
        }
        Some(text)
    }

    fn admits(self, found: Scalar, expected: Scalar) -> bool {
        match (found, expected) {
            (Scalar::Float(found), Scalar::Float(expected)) if found.is_finite() && expected.is_finite() => {
                found == expected
                    || (found - expected).abs() <= self.absolute + self.relative * expected.abs()
            }
            _ => found.same_number(expected),
        }
    }
}
