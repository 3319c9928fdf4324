//! Inference for one op, with no graph.

use crate::error::Result;
use crate::ir::{Graph, IndexForm, Op, Type};

/// What [`Op::infer`] finds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Inference {
    /// The type of each output that the op can give for these inputs.
    pub outputs: Vec<Type>,
    /// The index form of a `ScatterReduce`.
    pub index_form: Option<IndexForm>,
}

impl Op {
    /// Checks this op alone against the types of its inputs, with no graph and no data.
    ///
    /// An op that reads sizes from the elements of an input gives fresh names for them. `Split` takes its
    /// number of outputs from its node, so it needs a [`GraphBuilder`](crate::GraphBuilder).
    ///
    /// ```
    /// use strew::{IndexForm, Op};
    ///
    /// let op = Op::new("ScatterReduce").with("axis", 0).with("axis_size", 4);
    /// let found = op.infer(&["f32[edges, 2]".parse()?, "i64[edges]".parse()?])?;
    /// assert_eq!(found.outputs[0].to_string(), "f32[4, 2]");
    /// assert_eq!(found.index_form, Some(IndexForm::Vector));
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn infer(&self, inputs: &[Type]) -> Result<Inference> {
        let mut graph = Graph::default();
        let add = |(position, ty): (usize, &Type)| {
            graph.add_input(&format!("input {position}"), ty.clone(), None).map(Some)
        };
        let inputs = inputs.iter().enumerate().map(add).collect::<Result<_>>()?;
        let outputs = graph.add_node(self.name(), self, inputs, &["output"])?;
        Ok(Inference {
            outputs: outputs.into_iter().map(|value| graph.ty(value).clone()).collect(),
            index_form: graph.nodes().find_map(|node| node.index_form()),
        })
    }
}
