//! An operator that the user writes.

use super::{NamedNode, Op};
use crate::tensor::Tensor;

/// The `operator` of `Reduce`, `AssociativeScan` or `ReduceByIndex`: an associative function of two
/// tuples of scalars, made of elementwise ops. With `element_ranks` the tuples hold small arrays. It is checked when
/// its node is.
///
/// ```
/// // Composes the maps h -> a h + b.
/// let affine = strew::Body::new(&["a1", "b1"], &["a2", "b2"], &["a", "b"])
///     .node("Mul", &["a1", "a2"], "a")
///     .node("Mul", &["b1", "a2"], "carried")
///     .node("Add", &["carried", "b2"], "b");
/// let scan = strew::Op::new("AssociativeScan").with("operator", affine).with("neutral", [1, 0]);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    pub(crate) left: Vec<String>,
    pub(crate) right: Vec<String>,
    pub(crate) constants: Vec<(String, Tensor<'static>)>,
    pub(crate) nodes: Vec<NamedNode>,
    pub(crate) outputs: Vec<String>,
}

impl Body {
    /// A body with these names for its operands and results, and no nodes yet.
    pub fn new(left: &[&str], right: &[&str], outputs: &[&str]) -> Body {
        Body {
            left: owned(left),
            right: owned(right),
            constants: vec![],
            nodes: vec![],
            outputs: owned(outputs),
        }
    }

    /// Adds a scalar constant.
    pub fn constant(mut self, name: &str, value: impl crate::tensor::Element) -> Body {
        self.constants.push((name.to_owned(), Tensor::scalar(value)));
        self
    }

    /// Adds a constant array, for a body whose node has `element_ranks`.
    pub fn constant_array(mut self, name: &str, value: Tensor<'static>) -> Body {
        self.constants.push((name.to_owned(), value));
        self
    }

    /// Adds a node.
    pub fn node(mut self, op: impl Into<Op>, inputs: &[&str], output: &str) -> Body {
        self.nodes.push(NamedNode {
            op: op.into(),
            name: None,
            inputs: owned(inputs),
            outputs: owned(&[output]),
        });
        self
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}
