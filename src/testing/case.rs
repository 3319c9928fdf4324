//! A test case, and its verdict.

use std::path::{Path, PathBuf};

use super::checks::Checks;
use super::failure::Failure;
use crate::error::{Code, Result};
use crate::runtime::Options;

/// A test case from a case file, or a folder in the layout of ONNX's backend tests.
#[derive(Debug)]
pub struct Case {
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) expected_error: Option<Code>,
    /// A fault in reading these may be the one that is expected.
    pub(super) checks: Result<Checks>,
}

impl Case {
    /// Its `name`, or that of its file or folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file or folder that it comes from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Checks everything that the case expects.
    pub fn run(&self, options: &Options) -> Result<(), Failure> {
        let outcome = match &self.checks {
            Ok(checks) => checks.differences(options),
            Err(error) => Err(error.clone()),
        };
        match (outcome, self.expected_error) {
            (Ok(differences), None) if differences.is_empty() => Ok(()),
            (Ok(differences), None) => Err(Failure(differences.join("\n"))),
            (Ok(_), Some(code)) => Err(Failure(format!("expected error[{code}], but there was none"))),
            (Err(error), Some(code)) if error.faults().any(|fault| fault.code() == code) => Ok(()),
            (Err(error), Some(code)) => Err(Failure(format!("expected error[{code}], but found {error}"))),
            (Err(error), None) => Err(error.into()),
        }
    }
}
