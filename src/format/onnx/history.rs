//! What reading and writing both know of ONNX's opsets, and of PopART's domain.

use crate::opset::BuiltIn;

pub(super) const NEWEST_OPSET: i64 = 29;

pub(super) const GRAPHCORE_DOMAIN: &str = "ai.graphcore";
/// PopART's name for `available_memory_proportion`.
pub(super) const GRAPHCORE_MEMORY: &str = "__available_memory";

/// The attributes that later became inputs, in order from input 1 on, if `opset` still has them.
pub(super) fn former_attributes(op: BuiltIn, opset: i64) -> &'static [&'static str] {
    use BuiltIn::*;
    match (op, opset) {
        (Reshape, ..5) => &["shape"],
        (Slice, ..10) => &["starts", "ends", "axes"],
        (TopK, ..10) => &["k"],
        (Clip, ..11) => &["min", "max"],
        (Pad, ..11) => &["pads", "value"],
        (Dropout, ..12) => &["ratio"],
        (Squeeze | Unsqueeze | ReduceSum, ..13) => &["axes"],
        (Split, ..13) => &["split"],
        (ReduceMax | ReduceMin | ReduceMean | ReduceProd, ..18) => &["axes"],
        (ReduceL1 | ReduceL2 | ReduceSumSquare | ReduceLogSumExp, ..18) => &["axes"],
        _ => &[],
    }
}
