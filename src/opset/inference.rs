//! Inference for one op, with no graph.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Kind, OpDefinition};
use crate::error::Result;
use crate::ir::{Assumption, Attribute, Fact, Graph, Op, Origin, ScatterSetup, Type, ValueId};
use crate::size::{Dim, Sizes};
use crate::tensor::Tensor;

/// What [`Op::infer`] finds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Inference {
    /// The type of each output that the op can give for these inputs.
    pub outputs: Vec<Type>,
    /// The normalised attributes of a `ScatterReduce`.
    pub setup: Option<ScatterSetup>,
    /// The shape rules that hold for some sizes only.
    pub assumptions: Vec<Assumption>,
}

/// An input of [`Op::infer`].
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

/// The inputs of [`Op::infer`]. A list of types converts into them, and so does a list of [`Argument`]s.
#[derive(Clone, Debug)]
pub struct Arguments {
    inputs: Vec<Argument>,
    outputs: Option<usize>,
}

impl Arguments {
    /// How many outputs the node names, for an op that can give any number.
    pub fn outputs(self, count: usize) -> Arguments {
        Arguments { outputs: Some(count), ..self }
    }
}

impl From<Vec<Argument>> for Arguments {
    fn from(inputs: Vec<Argument>) -> Arguments {
        Arguments { inputs, outputs: None }
    }
}

impl From<&[Type]> for Arguments {
    fn from(types: &[Type]) -> Arguments {
        Vec::from_iter(types.iter().cloned().map(Argument::Type)).into()
    }
}

impl<const N: usize> From<&[Type; N]> for Arguments {
    fn from(types: &[Type; N]) -> Arguments {
        types[..].into()
    }
}

impl From<&Vec<Type>> for Arguments {
    fn from(types: &Vec<Type>) -> Arguments {
        types[..].into()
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
    /// assert_eq!(found.setup.unwrap().index_form, IndexForm::Vector);
    /// # Ok::<(), strew::Error>(())
    /// ```
    ///
    /// An input may also be a constant, or be absent:
    ///
    /// ```
    /// use strew::{Argument, Arguments, Op, Tensor};
    ///
    /// let inputs = vec![Argument::Type("f32[n, 5]".parse()?), Tensor::from(vec![2i64, 3]).into()];
    /// let found = Op::new("Split").with("axis", 1).infer(Arguments::from(inputs).outputs(2))?;
    /// assert_eq!(found.outputs[1].to_string(), "f32[n, 3]");
    /// # Ok::<(), strew::Error>(())
    /// ```
    pub fn infer(&self, arguments: impl Into<Arguments>) -> Result<Inference> {
        let Arguments { inputs, outputs } = arguments.into();
        let attribute = || usize::try_from(self.attribute("num_outputs").and_then(Attribute::as_i64)?).ok();
        let outputs = outputs.or_else(attribute).unwrap_or(1);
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
            setup,
            assumptions: graph.assumptions(),
        })
    }

    /// The same op, with the sizes in its attributes that are now numbers written as those.
    pub(super) fn with_sizes(mut self, sizes: &Sizes) -> Op {
        let evaluated = |item: &Attribute| {
            let text = item.as_str()?;
            let size = sizes.get(text).cloned().or_else(|| Some(Dim::expression(text)?.substitute(sizes)))?;
            size.size().map(Attribute::from)
        };
        let evaluate = |item: &Attribute| evaluated(item).unwrap_or_else(|| item.clone());
        let names: Vec<String> =
            self.attributes.keys().filter(|name| self.holds_sizes(name)).cloned().collect();
        for name in names {
            let value = &mut self.attributes[&name];
            *value = value
                .as_list()
                .map_or_else(|| evaluate(value), |items| Vec::from_iter(items.iter().map(evaluate)).into());
        }
        self
    }

    fn holds_sizes(&self, attribute: &str) -> bool {
        let rule =
            OpDefinition::find(self.name()).ok().and_then(|definition| definition.attributes.get(attribute));
        rule.is_some_and(|rule| matches!(rule.kind, Kind::Size | Kind::Shape))
    }

    pub(super) fn sizes_in_attributes(&self) -> Vec<Dim> {
        let may_be_named = |value: &Attribute| value.as_str().is_some() || value.as_list().is_some();
        let values = self.attributes().filter(|(name, value)| may_be_named(value) && self.holds_sizes(name));
        let values = values.map(|(_, value)| value);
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
