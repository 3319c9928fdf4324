//! What users test with: case files, and a check of gradients against finite differences.

mod case;
mod case_file;
mod checks;
mod compare;
mod discover;
mod failure;
mod finite_differences;
mod folder;
#[cfg(feature = "cli")]
pub(crate) mod fuzz;
#[cfg(feature = "onnx")]
mod onnx_folder;

pub use case::Case;
pub use discover::check_cases;
pub use failure::Failure;
