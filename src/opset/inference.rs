//! Inference for one op, with no graph.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Kind, OpDefinition};
use crate::error::Result;
use crate::ir::{Assumption, Attribute, Fact, Graph, IndexForm, Op, Origin, ScatterSetup, Type, ValueId};
use crate::size::Dim;
use crate::tensor::Tensor;

/// What [`Op::infer`] finds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Inference {
    /// The type of each output that the op can give for these inputs.
    pub outputs: Vec<Type>,
    /// The index form of a `ScatterReduce`.
    pub index_form: Option<IndexForm>,
    /// The normalised attributes of a `ScatterReduce`.
    pub setup: Option<ScatterSetup>,
    /// The shape rules that hold for some sizes only.
    pub assumptions: Vec<Assumption>,
}

/// An input of [`Op::infer_with`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Argument {
    /// A value of which only the type is known.
    Type(Type),
    /// A value that is known, such as a list of axes.
    Constant(Tensor<'static>),
    /// A vector of `i64` whose elements are sizes, such as the shape of another value.
    Sizes(Vec<Dim>),
    /// An optional input that is left out.
    Absent,
}

impl From<Type> for Argument {
    fn from(ty: Type) -> Argument {
        Argument::Type(ty)
    }
}

impl From<Tensor<'static>> for Argument {
    fn from(tensor: Tensor<'static>) -> Argument {
        Argument::Constant(tensor)
    }
}

impl Op {
    /// Checks this op alone against the types of its inputs, with no graph and no data.
    ///
    /// A size that data decides, or that is unknown, gets a name that no other size of this process has.
    ///
    /// ```
    /// use strew::{IndexForm, Op};
    ///
    /// let op = Op::new("ScatterReduce").with("axis", 0).with("axis_size", "nodes");
    /// let found = op.infer(&["f32[edges, 2]".parse()?, "i64[edges]".parse()?])?;
    /// assert_eq!(found.outputs[0].to_string(), "f32[nodes, 2]");
    /// assert_eq!(found.index_form, Some(IndexForm::Vector));
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn infer(&self, inputs: &[Type]) -> Result<Inference> {
        let outputs = self
            .attribute("num_outputs")
            .and_then(Attribute::as_i64)
            .and_then(|count| usize::try_from(count).ok());
        self.infer_with(inputs.iter().cloned().map(Argument::Type), outputs.unwrap_or(1))
    }

    /// As [`Op::infer`], where inputs may be constants or absent, for a node that names this many outputs.
    ///
    /// ```
    /// use strew::{Argument, Op, Tensor};
    ///
    /// let inputs = [Argument::Type("f32[n, 5]".parse()?), Tensor::from(vec![2i64, 3]).into()];
    /// let found = Op::new("Split").with("axis", 1).infer_with(inputs, 2)?;
    /// assert_eq!(found.outputs[1].to_string(), "f32[n, 3]");
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn infer_with(
        &self,
        inputs: impl IntoIterator<Item = Argument>,
        outputs: usize,
    ) -> Result<Inference> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        crate::limits::check_output_count(outputs)?;
        let call = CALLS.fetch_add(1, Ordering::Relaxed);
        let mut graph = Graph::default();
        self.sizes_in_attributes().iter().for_each(|size| declare_names(&mut graph, size));
        let mut values = Vec::new();
        for (position, input) in inputs.into_iter().enumerate() {
            values.push(add_argument(&mut graph, &format!("input{position}@{call}"), input)?);
        }
        let names: Vec<String> = (0..outputs).map(|position| format!("output{position}@{call}")).collect();
        let outputs = graph.add_node(self.name(), self, values, &names)?;
        let setup = graph.nodes().find_map(|node| node.scatter_setup());
        Ok(Inference {
            outputs: outputs.into_iter().map(|value| graph.ty(value).clone()).collect(),
            index_form: setup.as_ref().map(|setup| setup.index_form),
            setup,
            assumptions: graph.assumptions(),
        })
    }

    fn sizes_in_attributes(&self) -> Vec<Dim> {
        let Ok(definition) = OpDefinition::find(self.name()) else { return Vec::new() };
        let holds_sizes = |name: &str| {
            definition.attributes.get(name).is_some_and(|rule| matches!(rule.kind, Kind::Size | Kind::Shape))
        };
        let values = self.attributes().filter(|(name, _)| holds_sizes(name)).map(|(_, value)| value);
        let items = values.flat_map(|value| value.as_list().unwrap_or(std::slice::from_ref(value)));
        items.filter_map(|item| item.as_str()?.parse().ok()).collect()
    }
}

/// With no graph to declare them, all names count as declared.
fn declare_names(graph: &mut Graph, size: &Dim) {
    size.all_names(&mut |name| {
        graph.declare_size(name.clone());
        true
    });
}

fn add_argument(graph: &mut Graph, name: &str, argument: Argument) -> Result<Option<ValueId>> {
    match argument {
        Argument::Absent => Ok(None),
        Argument::Constant(tensor) => graph.add_constant(name, tensor).map(Some),
        Argument::Type(ty) => {
            ty.shape.iter().for_each(|size| declare_names(graph, size));
            graph.add_input(name, ty, None).map(Some)
        }
        Argument::Sizes(sizes) => {
            let fact = Fact::new(crate::tensor::DType::I64, [sizes.len().into()]).with_elements(Some(sizes));
            graph.define(name, fact, Origin::Input).map(Some)
        }
    }
}
