//! The algebra of sizes, which inference, lowering and text all share.

mod condition;
mod dim;
mod text;

use std::sync::Arc;

pub(crate) use condition::{Condition, Relation};
pub use dim::{Dim, Factor, Term};
pub(crate) use text::{as_identifier, split_dims};

/// Names of sizes, and what each stands for.
pub(crate) type Sizes = rustc_hash::FxHashMap<Arc<str>, Dim>;
