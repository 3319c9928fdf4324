//! Type assertions.

use super::{Dim, Sizes, Type};
use crate::error::{Result, ensure};

/// Fails if `actual` cannot be the `asserted` type.
pub(crate) fn check_assertion(what: impl std::fmt::Display, actual: &Type, asserted: &Type) -> Result<()> {
    let differs = |(a, b): (&Dim, &Dim)| (a - b).integer().is_some_and(|difference| difference != 0);
    let fits =
        actual.shape.len() == asserted.shape.len() && !actual.shape.iter().zip(&asserted.shape).any(differs);
    ensure!(actual.dtype == asserted.dtype, Dtype, "{what} is {actual}, but should be {asserted}");
    ensure!(fits, Shape, "{what} is {actual}, but should be {asserted}");
    Ok(())
}

/// The names that only assertions use. Each takes the first size that it meets.
#[derive(Default)]
pub(crate) struct FreeSizes(pub Sizes);

impl FreeSizes {
    pub fn check(&mut self, name: &str, actual: &Type, asserted: &Type) -> Result<()> {
        for (dim, size) in asserted.shape.iter().zip(&actual.shape).filter(|(_, size)| size.size().is_some())
        {
            if let Some(free) = dim.name() {
                self.0.entry(free.to_owned()).or_insert_with(|| size.clone());
            }
        }
        check_assertion(&format!("`{name}`"), actual, &asserted.bound(&self.0))
    }
}
