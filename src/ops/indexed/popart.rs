//! What PopART cannot run of a ScatterReduce.

use crate::error::{Result, ensure, list};
use crate::ir::{Attribute, Dim, Site};
use crate::program::{Reduction, Ties};
use crate::tensor::DType;

/// A node, with what its setup has found.
pub(super) struct PopartCheck<'a> {
    pub site: &'a Site<'a>,
    pub reduction: Reduction,
    pub axis: usize,
    pub is_grouped: bool,
    pub broadcasts: bool,
    /// The shape of the indices at the rank of the data.
    pub expanded: &'a [Dim],
}

impl PopartCheck<'_> {
    pub fn run(&self) -> Result<()> {
        let site = self.site;
        let mut lacking = Vec::from_iter(self.lacking_arithmetic());
        lacking.extend(self.lacking_index_form());
        if site.wants(1) {
            lacking.push("`winners`".to_owned());
        }
        if site.attribute("axis_size").and_then(Attribute::as_i64).is_none() {
            lacking.push("a missing or named `axis_size`".to_owned());
        }
        let spelling = site.attribute("reduction").and_then(Attribute::as_str);
        if let Some(alias) = spelling.filter(|spelling| !spelling.eq_ignore_ascii_case(self.reduction.name()))
        {
            lacking.push(format!("the alias `{alias}` for `{}`", self.reduction));
        }
        let ties = site.attribute("ties").and_then(Attribute::as_str);
        if let Some(rule) = ties.filter(|rule| !rule.eq_ignore_ascii_case(Ties::All.name())) {
            lacking.push(format!("`ties` at `{rule}`"));
        }
        for name in ["init", "include_initial", "out_of_range"] {
            if site.attribute(name).is_some() {
                lacking.push(format!("`{name}`"));
            }
        }
        ensure!(lacking.is_empty(), Unsupported, "PopART does not support {}", lacking.join(", nor "));
        Ok(())
    }

    fn lacking_arithmetic(&self) -> Option<String> {
        let dtype = self.site.dtype(0);
        let reduction = self.reduction;
        let has_dtype = match reduction {
            Reduction::None => !matches!(dtype, DType::BF16 | DType::F64),
            Reduction::Sum | Reduction::Max | Reduction::Min | Reduction::Mul => {
                matches!(dtype, DType::F32 | DType::F16 | DType::I32 | DType::U32)
            }
            Reduction::Sub | Reduction::Div | Reduction::Mean | Reduction::AddMean => {
                return Some(format!("the reduction {reduction}"));
            }
        };
        (!has_dtype).then(|| format!("the dtype {dtype} with {reduction}"))
    }

    fn lacking_index_form(&self) -> Option<String> {
        let data = self.site.shape(0);
        let indices = self.site.shape(1);
        if !self.broadcasts {
            let is_lower = indices.len() < data.len();
            return is_lower.then(|| "indices of a lower rank than the data's without broadcast".to_owned());
        }
        let is_along = |axis: usize| axis == self.axis || (axis == 0 && self.is_grouped);
        let is_vector = self.expanded.iter().enumerate().all(|(axis, size)| size.is(1) != is_along(axis));
        let is_partial = indices != data && !is_vector;
        is_partial.then(|| format!("a partial broadcast, here of {} to {}", list(self.expanded), list(data)))
    }
}
