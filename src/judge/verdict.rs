//! What the judge has found.

use std::fmt;

use serde::Serialize;

use super::Judged;
use crate::error::{counted, list, printable};
use crate::tensor::{DType, Scalar, coordinates};

/// Whether some outputs are a legal result, and where they are not. It displays as a report.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// How many elements the outputs have.
    pub elements: usize,
    /// How many of them could not be judged: gradients of products that some order may overflow or underflow.
    pub unjudged: usize,
    /// How many of them are wrong. An output that is missing or of another type counts as one.
    pub wrong: usize,
    /// The first few of those.
    pub findings: Vec<Finding>,
}

/// A wrong element, or a whole output that is missing or of another type.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The name of the output.
    pub output: String,
    /// The element's coordinates. It is empty for a whole output.
    pub position: Vec<usize>,
    /// What is there.
    pub found: String,
    /// What would have been legal.
    pub allowed: String,
    /// How many updates reach the element.
    pub update_count: usize,
    /// The first few of them.
    pub updates: Vec<Update>,
}

/// An element of a scatter's updates.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Update {
    /// Its coordinates.
    pub position: Vec<usize>,
    /// Its value.
    pub value: String,
}

impl Verdict {
    const MOST_FINDINGS: usize = 5;
    const MOST_UPDATES: usize = 8;

    /// Whether nothing is wrong.
    pub fn is_legal(&self) -> bool {
        self.wrong == 0
    }

    /// Its fields as JSON, with `legal` before them.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Written<'a> {
            legal: bool,
            #[serde(flatten)]
            verdict: &'a Verdict,
        }
        serde_json::to_string(&Written { legal: self.is_legal(), verdict: self })
            .expect("a verdict has only strings and numbers")
    }

    pub(super) fn refuse_whole(&mut self, output: &str, found: String, allowed: String) {
        self.wrong += 1;
        self.findings.push(Finding {
            output: output.to_owned(),
            position: Vec::new(),
            found,
            allowed,
            update_count: 0,
            updates: Vec::new(),
        });
    }

    /// `explain` gives what was allowed, and the element's updates. It is asked only if the finding is kept.
    pub(super) fn refuse(
        &mut self,
        output: &Judged,
        position: usize,
        explain: impl FnOnce() -> (String, Vec<Update>),
    ) {
        self.wrong += 1;
        if self.findings.len() < Self::MOST_FINDINGS {
            let (allowed, mut updates) = explain();
            let update_count = updates.len();
            updates.truncate(Self::MOST_UPDATES);
            self.findings.push(Finding {
                output: output.name.to_owned(),
                position: coordinates(position, output.found.shape()),
                found: output.show(output.found.get(position)),
                allowed,
                update_count,
                updates,
            });
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Finding { output, position, found, allowed, update_count, updates } in &self.findings {
            let place = if position.is_empty() { String::new() } else { list(position) };
            writeln!(f, "{}", printable(&format!("`{output}`{place} is {found}, but must be {allowed}")))?;
            let shown: Vec<String> = updates
                .iter()
                .map(|update| format!("{} at {}", update.value, list(&update.position)))
                .collect();
            match update_count - shown.len() {
                _ if shown.is_empty() => {}
                0 => writeln!(f, "  its updates: {}", shown.join(", "))?,
                more => writeln!(f, "  its updates: {}, and {more} more", shown.join(", "))?,
            }
        }
        let elements = counted(self.elements, "element");
        match self.wrong {
            0 if self.unjudged > 0 => {
                writeln!(f, "legal as far as judged: {} of {elements} not judged", self.unjudged)
            }
            0 if self.elements == 1 => writeln!(f, "legal: {elements}"),
            0 => writeln!(f, "legal: all {elements}"),
            _ if self.findings.iter().all(|finding| finding.position.is_empty()) => writeln!(f, "not legal"),
            wrong => writeln!(f, "not legal: {wrong} of {elements}"),
        }
    }
}

/// In as few digits as tell it from its neighbours in f32 or f64.
pub(super) fn show(value: Scalar, dtype: DType) -> String {
    match value {
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) if dtype == DType::F64 => format!("{value:?}"),
        Scalar::Float(value) => format!("{:?}", value as f32),
    }
}
