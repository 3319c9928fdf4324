//! What the parts of a formula stand for at one node.

use crate::error::{Error, fault};
use crate::ir::{Attribute, Fact, Operand};

/// What a name or an expression stands for.
#[derive(Clone)]
pub(super) enum Meaning {
    /// A tensor of the fragment.
    Tensor(Operand, Fact),
    /// The tensors of a variadic input. An op takes them one after another.
    Several(Vec<Meaning>),
    /// Known before the run: an attribute, a literal, or what follows from those and from types.
    Fixed(Attribute),
    /// An optional input or attribute that is left out, or `none`.
    Absent,
}

/// A fault of the formula itself, which the test of its op's example finds.
pub(super) fn misuse(message: String) -> Error {
    fault!(Graph, "its formula is faulty: {message}")
}
