//! One branch of an `If`.

use super::NamedNode;

/// Nodes with names of their own, each after those that it reads.
#[derive(Debug, PartialEq)]
pub(crate) struct Branch {
    pub inputs: Vec<String>,
    pub nodes: Vec<NamedNode>,
    pub outputs: Vec<String>,
}
