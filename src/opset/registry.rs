//! Every op by name.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use super::custom::{Custom, CustomOp};
use super::{Attributes, OpDefinition};
use crate::error::{Result, ensure, fault};
use crate::ir::{Op, Operator};
use crate::ops::elementwise::{Elementwise, Function};
use crate::ops::{combinator, generate, indexed, layout, matmul, reduce, select, softmax};
use crate::program::Reduction;
use crate::tensor::Scalar;

type Constructor = dyn Fn(Attributes) -> Arc<dyn Operator> + Send + Sync;

pub(crate) struct Entry {
    pub definition: OpDefinition,
    construct: Box<Constructor>,
    #[cfg_attr(not(feature = "onnx"), expect(dead_code))]
    built_in: bool,
}

impl Entry {
    pub fn construct(&self, op: &Op) -> Result<Arc<dyn Operator>> {
        Attributes::check(op, &self.definition).map(&self.construct)
    }
}

fn built_in<T: Operator>(json: &str, construct: fn(&Attributes) -> T) -> Entry {
    let definition = OpDefinition::parse(json).expect("the tests parse every built-in definition");
    Entry {
        definition,
        construct: Box::new(move |attributes| Arc::new(construct(&attributes))),
        built_in: true,
    }
}

macro_rules! built_ins {
    ($($name:ident: $construct:expr,)*) => {
        vec![$(built_in(include_str!(concat!("../../ops/", stringify!($name), ".json")), $construct)),*]
    };
}

fn built_ins() -> Vec<Entry> {
    built_ins! {
        ScatterReduce: indexed::ScatterReduce::new,
        ScatterReduceGrad: indexed::ScatterReduceGrad::new,
        Scatter: indexed::OnnxScatter::elements,
        ScatterElements: indexed::OnnxScatter::elements,
        ScatterElementsGrad: |a| indexed::OnnxScatterGrad(indexed::OnnxScatter::elements(a)),
        ScatterND: indexed::OnnxScatter::tuples,
        ScatterNDGrad: |a| indexed::OnnxScatterGrad(indexed::OnnxScatter::tuples(a)),
        TensorScatter: indexed::TensorScatter::new,
        Gather: |a| indexed::OnnxGather::Take(a.int("axis")),
        GatherGrad: |a| indexed::OnnxGatherGrad(indexed::OnnxGather::Take(a.int("axis"))),
        GatherElements: |a| indexed::OnnxGather::Elements(a.int("axis")),
        GatherND: |a| indexed::OnnxGather::Tuples(a.int("batch_dims")),
        GatherNDGrad: |a| indexed::OnnxGatherGrad(indexed::OnnxGather::Tuples(a.int("batch_dims"))),
        SortIndices: indexed::SortIndices::new,

        Reduce: combinator::Reduce::new,
        AssociativeScan: combinator::AssociativeScan::new,
        ReduceByIndex: combinator::ReduceByIndex::new,
        ProductOfOthers: |a| combinator::ProductOfOthers { axis: a.int("axis") },

        Identity: |_| Elementwise(Function::Identity),
        Cast: |a| Elementwise(Function::Cast(a.parsed("to"))),
        Add: |_| Elementwise(Function::Add),
        Sub: |_| Elementwise(Function::Sub),
        Mul: |_| Elementwise(Function::Mul),
        Div: |_| Elementwise(Function::Div),
        Mod: |_| Elementwise(Function::Mod),
        Pow: |_| Elementwise(Function::Pow),
        Sum: |_| Elementwise(Function::Sum),
        Max: |_| Elementwise(Function::Max),
        Min: |_| Elementwise(Function::Min),
        Clip: |_| Elementwise(Function::Clip),
        Neg: |_| Elementwise(Function::Neg),
        Abs: |_| Elementwise(Function::Abs),
        Exp: |_| Elementwise(Function::Exp),
        Log: |_| Elementwise(Function::Log),
        Sqrt: |_| Elementwise(Function::Sqrt),
        Tanh: |_| Elementwise(Function::Tanh),
        Sigmoid: |_| Elementwise(Function::Sigmoid),
        Relu: |_| Elementwise(Function::Relu),
        LeakyRelu: |a| Elementwise(Function::LeakyRelu(Scalar::Float(a.float("alpha")))),
        Elu: |a| Elementwise(Function::Elu(Scalar::Float(a.float("alpha")))),
        Equal: |_| Elementwise(Function::Equal),
        Less: |_| Elementwise(Function::Less),
        LessOrEqual: |_| Elementwise(Function::LessOrEqual),
        Greater: |_| Elementwise(Function::Greater),
        GreaterOrEqual: |_| Elementwise(Function::GreaterOrEqual),
        And: |_| Elementwise(Function::And),
        Or: |_| Elementwise(Function::Or),
        Not: |_| Elementwise(Function::Not),
        Where: |_| Elementwise(Function::Where),

        Reshape: |a| layout::Reshape::To { allow_zero: a.flag("allowzero") },
        Flatten: |a| layout::Reshape::Flatten { axis: a.int("axis") },
        Squeeze: |_| layout::Reshape::Squeeze,
        Unsqueeze: |_| layout::Reshape::Unsqueeze,
        Transpose: |a| layout::Transpose { perm: a.ints("perm") },
        Expand: |_| layout::Expand,
        Tile: |_| layout::Tile,
        Slice: |_| layout::Slice,
        SliceGrad: |_| layout::SliceGrad,
        Concat: |a| layout::Concat { axis: a.int("axis") },
        Split: |a| layout::Split { axis: a.int("axis"), count: a.optional_int("num_outputs") },

        Constant: generate::Constant::new,
        ConstantOfShape: generate::ConstantOfShape::new,
        Range: |_| generate::Range,
        Shape: |a| generate::Shape { start: a.int("start"), end: a.optional_int("end") },
        Size: |_| generate::Size,

        ReduceSum: |a| reduce::ReduceAxes::new(Reduction::Sum, a),
        ReduceMean: |a| reduce::ReduceAxes::new(Reduction::Mean, a),
        ReduceMax: |a| reduce::ReduceAxes::new(Reduction::Max, a),
        ReduceMin: |a| reduce::ReduceAxes::new(Reduction::Min, a),
        SumToShape: |_| reduce::SumToShape,
        Softmax: |a| softmax::Softmax { axis: a.int("axis"), log: false },
        LogSoftmax: |a| softmax::Softmax { axis: a.int("axis"), log: true },
        MatMul: |_| matmul::MatMul,
        Gemm: matmul::Gemm::new,
        TopK: |a| select::TopK { axis: a.int("axis"), largest: a.flag("largest") },
        ArgMax: |a| select::ArgBest::new(true, a),
        ArgMin: |a| select::ArgBest::new(false, a),
        NonZero: |_| select::NonZero,
    }
}

/// Entries are never removed, so they are leaked and handed out as `'static`.
static REGISTRY: LazyLock<RwLock<BTreeMap<&str, &Entry>>> =
    LazyLock::new(|| RwLock::new(built_ins().into_iter().map(leak).collect()));

fn leak(entry: Entry) -> (&'static str, &'static Entry) {
    let entry: &Entry = Box::leak(Box::new(entry));
    (&entry.definition.name, entry)
}

pub(crate) fn find(name: &str) -> Result<&'static Entry> {
    let registry = REGISTRY.read().unwrap_or_else(PoisonError::into_inner);
    let unknown = || fault!(UnknownOp, "unknown op `{name}`").suggest(name, registry.keys().copied());
    registry.get(name).copied().ok_or_else(unknown)
}

/// `None` if there is no such op.
#[cfg(feature = "onnx")]
pub(crate) fn is_built_in(name: &str) -> Option<bool> {
    REGISTRY.read().unwrap_or_else(PoisonError::into_inner).get(name).map(|entry| entry.built_in)
}

/// Makes an op of your own known to every graph that this process builds or loads from now on.
///
/// It is a `graph` error if the name is taken. Releases add ops under ONNX's names, so give yours a prefix.
pub fn register_op(op: impl CustomOp) -> Result<()> {
    let definition = OpDefinition::parse(op.definition())?;
    let mut registry = REGISTRY.write().unwrap_or_else(PoisonError::into_inner);
    ensure!(
        !registry.contains_key(definition.name()),
        Graph,
        "op `{}` is already registered",
        definition.name
    );
    let rules: Arc<dyn CustomOp> = Arc::new(op);
    let construct =
        Box::new(move |attributes| Arc::new(Custom::new(rules.clone(), attributes)) as Arc<dyn Operator>);
    registry.extend([leak(Entry { definition, construct, built_in: false })]);
    Ok(())
}

impl OpDefinition {
    /// The definitions of all registered ops, by name.
    pub fn all() -> Vec<&'static OpDefinition> {
        REGISTRY
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .map(|entry| &entry.definition)
            .collect()
    }

    /// The definition of one op. It is an `unknown_op` error if there is none.
    pub fn find(name: &str) -> Result<&'static OpDefinition> {
        find(name).map(|entry| &entry.definition)
    }
}
