//! Finds the cases under a path.

use std::collections::HashSet;
use std::path::Path;

use super::case::Case;
use super::failure::Failure;
use super::{case_file, folder};
use crate::error::{Error, Result};
use crate::format::{Format, InputFile};
use crate::runtime::Options;

/// Runs every case under `path`, as `strew test` does, and returns how many there are. Finding none fails.
///
/// ```
/// strew::check_cases("examples/neighbours/case.json", &strew::Options::default())?;
/// # Ok::<(), strew::Failure>(())
/// ```
pub fn check_cases(path: impl AsRef<Path>, options: &Options) -> Result<usize, Failure> {
    let cases = Case::find(&path)?;
    if cases.is_empty() {
        return Err(Failure(format!("no case is found in {}", path.as_ref().display())));
    }
    let mut failures = Vec::new();
    for case in &cases {
        if let Err(failure) = case.run(options) {
            failures.push(format!("{} ({}): {failure}", case.name, case.path.display()));
        }
    }
    if failures.is_empty() {
        return Ok(cases.len());
    }
    let failed = failures.len();
    let passed = cases.len() - failed;
    Err(Failure(format!("{}\n{passed} passed, {failed} failed", failures.join("\n"))))
}

impl Case {
    /// The cases of a file, or of all case files and ONNX test folders under a folder, in order of name.
    ///
    /// In a folder, JSON files that hold something else are passed over, and one that cannot be read
    /// counts as a case that fails.
    pub fn find(path: impl AsRef<Path>) -> Result<Vec<Case>> {
        let path = path.as_ref();
        if !path.is_dir() {
            return case_file::load(path);
        }
        let mut cases = Vec::new();
        let mut waiting = vec![path.to_owned()];
        let mut seen_folders = HashSet::new();
        while let Some(path) = waiting.pop() {
            if path.is_file() && Format::from_extension(&path) == Some(Format::Json) {
                cases.extend(cases_in_found_file(&path));
            }
            if !path.is_dir() {
                continue;
            }
            // Links may lead to a folder again.
            let real_path = path.canonicalize().map_err(|cause| Error::io(&path, cause))?;
            if seen_folders.insert(real_path) {
                #[cfg(feature = "onnx")]
                cases.extend(super::onnx_folder::load(&path)?);
                waiting.extend(folder::entries(&path)?.into_iter().rev());
            }
        }
        Ok(cases)
    }
}

fn cases_in_found_file(path: &Path) -> Vec<Case> {
    case_file::load_if_cases(path).unwrap_or_else(|error| {
        let name = InputFile::new(path).stem().into_owned();
        vec![Case { name, path: path.to_owned(), expected_error: None, checks: Err(error) }]
    })
}
