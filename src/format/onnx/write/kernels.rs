//! The ops that are written as they are, and the dtypes in which both ONNX and ONNX Runtime have them.

use crate::error::{Error, fault};
use crate::opset::BuiltIn;
use crate::tensor::DType::{self, *};

/// The opsets that strew writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opset {
    /// The last that PopART reads.
    Eleven,
    Eighteen,
}

impl Opset {
    pub fn number(self) -> i64 {
        match self {
            Opset::Eleven => 11,
            Opset::Eighteen => 18,
        }
    }

    pub fn ir_version(self) -> i64 {
        match self {
            Opset::Eleven => 6,
            Opset::Eighteen => 8,
        }
    }
}

const ALL_BUT_BF16: &[DType] = &[Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64];
const WIDE_NUMBERS: &[DType] = &[U32, U64, I32, I64, F16, F32, F64];
const SIGNED_NUMBERS: &[DType] = &[I32, I64, F16, F32, F64];
/// ONNX Runtime saturates a sum or a product of `i32`, where strew wraps it.
const TOTALS: &[DType] = &[I64, F16, F32, F64];
const FLOATS: &[DType] = &[F16, F32, F64];
const SHORT_FLOATS: &[DType] = &[F16, F32];

/// `None` for an op that is always spelled in others.
pub(super) fn dtypes(op: BuiltIn, opset: Opset) -> Option<&'static [DType]> {
    use BuiltIn::*;
    let is_old = opset == Opset::Eleven;
    Some(match op {
        Constant | Identity | Cast => DType::ALL,
        Reshape | Flatten | Squeeze | Unsqueeze | Transpose | Expand | Tile | Slice | Concat | Split => {
            ALL_BUT_BF16
        }
        Gather | GatherElements | GatherND | ScatterElements | ScatterND | Shape | Size | Equal => {
            ALL_BUT_BF16
        }
        And | Or | Xor | Not | NonZero => &[Bool],
        Max | Min | Clip | Pow if is_old => FLOATS,
        Add | Sub | Mul | Div | Mod | Abs | Max | Min | Clip | MatMul | Less | Greater => WIDE_NUMBERS,
        LessOrEqual | GreaterOrEqual if !is_old => WIDE_NUMBERS,
        Neg | Where | Pow | ArgMax | ArgMin | TopK | ReduceMax | ReduceMin => SIGNED_NUMBERS,
        Range | CumSum => &[I32, I64, F32, F64],
        ReduceSum | ReduceProd => TOTALS,
        ReduceMean | Sum | Relu | Floor | Ceil | Round | Sqrt | Exp | Log | Sin | Cos | Tanh => FLOATS,
        Sigmoid | Softmax | LogSoftmax | Reciprocal | IsNaN => FLOATS,
        Tan | Asin | Acos | Atan | Sinh | Cosh | Erf => SHORT_FLOATS,
        Gemm | LeakyRelu | Elu | Selu | Softplus | HardSigmoid => SHORT_FLOATS,
        _ => return None,
    })
}

/// Whether the op compares its elements, so that a cast must keep their order.
pub(super) fn orders(op: BuiltIn) -> bool {
    use BuiltIn::*;
    matches!(op, ArgMax | ArgMin | TopK | ReduceMax | ReduceMin)
}

pub(super) fn unwritable(what: &str) -> Error {
    fault!(Unsupported, "the opset that is written has no way to say {what}")
        .with_help("write the graph as .json instead")
}
