//! Why a test failed.

use std::fmt;

use crate::error::{Error, printable};

/// Why a test failed: what differed from what was expected, or the error that got in the way.
#[derive(Clone, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct Failure(pub(super) String);

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure(error.to_string())
    }
}

/// As `Display`, so that `unwrap` prints something readable.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
