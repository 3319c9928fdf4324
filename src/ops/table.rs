//! The primitives: the built-in ops whose rules are Rust. Every other file of `ops/` holds a formula.

use std::sync::Arc;

use super::combinator::{AssociativeScan, Cumulative, Lifted, Reduce, ReduceByIndex};
use super::control::{If, Require, WithGradient};
use super::einsum::Einsum;
use super::elementwise::{Elementwise, Function};
use super::generate::{Constant, Range, Shape, Size, Sizes};
use super::indexed::{
    Access, Gather, OnnxGather, OnnxGatherGrad, OnnxScatter, OnnxScatterGrad, Scatter, ScatterReduce,
    ScatterReduceGrad, SortIndices, TensorScatter,
};
use super::layout::{Concat, Expand, Pad, Reshape, Slice, SliceAssign, SliceGrad, Split, Tile, Transpose};
use super::matmul::MatMul;
use super::product::{OtherFactors, OtherFactorsGrad, ProductOfOthers};
use super::reduce::{ReduceAxes, SumToShape};
use super::select::{ArgBest, NonZero, TopK};
use super::stablehlo::{StableHloGather, StableHloScatter};
use super::unique::Unique;
use crate::ir::Operator;
use crate::opset::{BuiltIn, Constructor, Derived};
use crate::program::{Reduction, Unary};

trait Shared {
    fn shared(self) -> Arc<dyn Operator>;
}

impl<T: Operator> Shared for T {
    fn shared(self) -> Arc<dyn Operator> {
        Arc::new(self)
    }
}

impl Shared for Arc<dyn Operator> {
    fn shared(self) -> Arc<dyn Operator> {
        self
    }
}

/// Each line makes an op's rules from its checked attributes.
macro_rules! primitives {
    ($($name:ident: |$attributes:tt| $operator:expr,)*) => {
        pub(crate) fn primitive(op: BuiltIn) -> Option<Constructor> {
            match op {
                $(BuiltIn::$name => Some(|$attributes| Ok($operator.shared())),)*
                _ => None,
            }
        }
    };
}

primitives! {
    IndexedScatter: |a| Scatter::from_attributes(a)?,
    IndexedGather: |a| Gather(Access::new(a)?),
    ScatterReduce: |a| ScatterReduce::new(a)?,
    ScatterReduceGrad: |a| ScatterReduceGrad::new(a)?,
    Scatter: |a| OnnxScatter::oldest(a)?,
    ScatterElements: |a| OnnxScatter::elements(a)?,
    ScatterElementsGrad: |a| OnnxScatterGrad(OnnxScatter::elements(a)?),
    ScatterND: |a| OnnxScatter::tuples(a)?,
    ScatterNDGrad: |a| OnnxScatterGrad(OnnxScatter::tuples(a)?),
    TensorScatter: |a| TensorScatter::new(a)?,
    StableHloScatter: |a| StableHloScatter::new(a)?,
    StableHloGather: |a| StableHloGather::new(a)?,
    Gather: |a| OnnxGather::Take(a.required("axis")?),
    GatherGrad: |a| OnnxGatherGrad(OnnxGather::Take(a.required("axis")?)),
    GatherElements: |a| OnnxGather::Elements(a.required("axis")?),
    GatherND: |a| OnnxGather::Tuples(a.required("batch_dims")?),
    GatherNDGrad: |a| OnnxGatherGrad(OnnxGather::Tuples(a.required("batch_dims")?)),
    DistinctSlots: |a| super::indexed::DistinctSlots::new(a),
    SortIndices: |a| SortIndices { skips: a.is("out_of_range", "skip") },

    Reduce: |a| Lifted::if_asked(BuiltIn::Reduce, a, Reduce::new(a)?)?,
    AssociativeScan: |a| Lifted::if_asked(BuiltIn::AssociativeScan, a, AssociativeScan::new(a)?)?,
    ReduceByIndex: |a| Lifted::if_asked(BuiltIn::ReduceByIndex, a, ReduceByIndex::new(a)?)?,
    CumSum: |a| Cumulative::new(Reduction::Sum, a)?,
    CumProd: |a| Cumulative::new(Reduction::Mul, a)?,
    ProductOfOthers: |a| ProductOfOthers { axis: a.required("axis")? },

    OtherFactors: |a| OtherFactors(Access::new(a)?),
    OtherFactorsGrad: |a| OtherFactorsGrad(Access::new(a)?),

    Identity: |_| Elementwise(Function::Identity),
    Cast: |a| Elementwise(Function::Cast(a.parsed("to")?)),
    Add: |_| Elementwise(Function::Add),
    Sub: |_| Elementwise(Function::Sub),
    Mul: |_| Elementwise(Function::Mul),
    AbsorbingMul: |_| Elementwise(Function::AbsorbingMul),
    Div: |_| Elementwise(Function::Div),
    Mod: |a| Elementwise(if a.required("fmod")? { Function::Rem } else { Function::Mod }),
    Pow: |_| Elementwise(Function::Pow),
    Sum: |_| Elementwise(Function::Sum),
    Max: |_| Elementwise(Function::Max),
    Min: |_| Elementwise(Function::Min),
    Clip: |_| Elementwise(Function::Clip),
    Relu: |_| Elementwise(Function::Relu),
    Neg: |_| Elementwise::unary(Unary::Neg),
    Abs: |_| Elementwise::unary(Unary::Abs),
    Floor: |_| Elementwise::unary(Unary::Floor),
    Ceil: |_| Elementwise::unary(Unary::Ceil),
    Round: |_| Elementwise::unary(Unary::Round),
    Sqrt: |_| Elementwise::unary(Unary::Sqrt),
    Exp: |_| Elementwise::unary(Unary::Exp),
    Expm1: |_| Elementwise::unary(Unary::Expm1),
    Log: |_| Elementwise::unary(Unary::Log),
    Log1p: |_| Elementwise::unary(Unary::Log1p),
    Sin: |_| Elementwise::unary(Unary::Sin),
    Cos: |_| Elementwise::unary(Unary::Cos),
    Tan: |_| Elementwise::unary(Unary::Tan),
    Asin: |_| Elementwise::unary(Unary::Asin),
    Acos: |_| Elementwise::unary(Unary::Acos),
    Atan: |_| Elementwise::unary(Unary::Atan),
    Sinh: |_| Elementwise::unary(Unary::Sinh),
    Cosh: |_| Elementwise::unary(Unary::Cosh),
    Tanh: |_| Elementwise::unary(Unary::Tanh),
    Erf: |_| Elementwise::unary(Unary::Erf),
    Equal: |_| Elementwise(Function::Equal),
    Less: |_| Elementwise(Function::Less),
    LessOrEqual: |_| Elementwise(Function::LessOrEqual),
    Greater: |_| Elementwise(Function::Greater),
    GreaterOrEqual: |_| Elementwise(Function::GreaterOrEqual),
    And: |_| Elementwise(Function::And),
    Or: |_| Elementwise(Function::Or),
    Not: |_| Elementwise(Function::Not),
    Where: |_| Elementwise(Function::Where),

    Reshape: |a| Reshape::To { allow_zero: a.required("allowzero")? },
    Flatten: |a| Reshape::Flatten { axis: a.required("axis")? },
    Squeeze: |_| Reshape::Squeeze,
    Unsqueeze: |_| Reshape::Unsqueeze,
    Transpose: |a| Transpose { perm: a.optional("perm") },
    Expand: |_| Expand,
    Tile: |_| Tile,
    Slice: |_| Slice,
    SliceAssign: |_| SliceAssign,
    SliceGrad: |_| SliceGrad,
    Concat: |a| Concat { axis: a.required("axis")? },
    Split: |a| Split { axis: a.required("axis")?, count: a.optional("num_outputs") },

    Constant: |a| Constant::new(a)?,

    Range: |_| Range,
    Shape: |a| Shape { start: a.required("start")?, end: a.optional("end") },
    Size: |_| Size,
    Sizes: |a| Sizes { sizes: a.required("sizes")?, is_scalar: a.required("scalar")? },

    ReduceSum: |a| ReduceAxes::new(Reduction::Sum, a)?,
    ReduceMean: |a| ReduceAxes::new(Reduction::Mean, a)?,
    ReduceProd: |a| ReduceAxes::new(Reduction::Mul, a)?,
    ReduceMax: |a| ReduceAxes::new(Reduction::Max, a)?,
    ReduceMin: |a| ReduceAxes::new(Reduction::Min, a)?,
    SumToShape: |_| SumToShape,
    MatMul: |_| MatMul,

    TopK: |a| TopK { axis: a.required("axis")?, largest: a.required("largest")? },
    ArgMax: |a| ArgBest::new(true, a)?,
    ArgMin: |a| ArgBest::new(false, a)?,
    NonZero: |_| NonZero,

    Pad: |a| Derived(Pad::new(a)?),
    Unique: |a| Derived(Unique::new(a)?),
    Einsum: |a| Derived(Einsum::new(a)?),
    If: |a| If::new(a)?,
    WithGradient: |_| WithGradient,
    Require: |a| Require::new(a)?,
}
