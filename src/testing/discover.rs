//! Finds the cases under a path.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Case, case_file};
use crate::error::{Error, Result};
use crate::format::extension;

impl Case {
    /// The cases of a file, or of all case files and ONNX test folders under a folder, in order of name.
    ///
    /// In a folder, JSON files that hold something else are passed over, and one that cannot be read
    /// counts as a case that fails.
    pub fn find(path: impl AsRef<Path>) -> Result<Vec<Case>> {
        let path = path.as_ref();
        if !path.is_dir() {
            return case_file::load(path, false);
        }
        let mut cases = Vec::new();
        let mut waiting = vec![path.to_owned()];
        let mut seen = HashSet::new();
        while let Some(path) = waiting.pop() {
            if path.is_dir() && seen.insert(path.canonicalize().map_err(|cause| Error::io(&path, cause))?) {
                #[cfg(feature = "onnx")]
                cases.extend(super::onnx_folder::load(&path)?);
                waiting.extend(entries(&path)?.into_iter().rev());
            } else if path.is_file() && extension(&path) == "json" {
                let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                cases.extend(
                    case_file::load(&path, true)
                        .unwrap_or_else(|error| vec![Case { name, path, error: None, checks: Err(error) }]),
                );
            }
        }
        Ok(cases)
    }
}

/// In order of name, without the hidden ones.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = std::fs::read_dir(folder).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    let visible = listed
        .map_err(|cause| Error::io(folder, cause))?
        .into_iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}
