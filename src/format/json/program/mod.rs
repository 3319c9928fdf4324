//! Lowered programs in JSON. `docs/compilers.md` describes the form.

mod code;
mod migrate;
mod names;
mod operands;
mod read;
mod read_step;
#[cfg(test)]
pub(super) mod schema;
mod write;

pub(crate) use read::{is_program, read_program};
pub(in crate::format) use write::write_program;

pub(super) const VERSION: usize = 2;
