//! All that describes one scatter to its kernel.

use super::feed::Updates;
use crate::kernel::slots::Slots;
use crate::program::Folding;
use crate::tensor::{DType, Scalar};

pub(crate) struct ScatterJob<'a> {
    pub slots: Slots<'a>,
    pub updates: Updates<'a>,
    pub dtype: DType,
    pub folding: Folding,
    pub initial: InitialValues<'a>,
    /// Whether it is a sum under the order `accurate`. The tiling's parts of the updates are then its sections.
    pub is_accurate: bool,
}

/// Where the initial values are.
#[derive(Clone, Copy)]
pub(crate) enum InitialValues<'a> {
    Fill(Scalar),
    /// Dense, in the shape of the output.
    Table(&'a [u8]),
    /// In the output itself.
    InPlace,
}

/// The second output.
pub(crate) enum Side<'a> {
    Nothing,
    Winners(&'a mut [i64]),
    Trail(&'a mut [u8]),
}
