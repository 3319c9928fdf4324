//! What users test with: case files, and a check of gradients against finite differences.

mod case;
mod case_file;
mod compare;
mod discover;
mod finite_differences;
#[cfg(feature = "onnx")]
mod onnx_folder;

pub use case::{Case, check_cases};

use crate::error::Error;

/// Why a test failed: what differed from what was expected, or the error that got in the way.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure(error.to_string())
    }
}

/// As `Display`, so that `unwrap` prints something readable.
impl std::fmt::Debug for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
