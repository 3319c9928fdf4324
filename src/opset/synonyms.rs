//! What other frameworks call strew's ops and attributes.

use crate::program::Reduction;

pub(super) fn attribute_for(name: &str) -> Option<&'static str> {
    match name {
        "dim" => Some("axis"),
        "dim_size" | "num_segments" => Some("axis_size"),
        "index_broadcast" => Some("enable_index_broadcast"),
        "reduce" => Some("reduction"),
        "include_self" => Some("include_initial"),
        _ => None,
    }
}

/// Help for the name of an op that strew has in another form, such as `ScatterAdd` or `segment_max`.
pub(super) fn help_for(name: &str) -> Option<String> {
    const SCATTERS: [&str; 4] = ["scatter", "unsortedsegment", "segment", "index"];
    let plain = name.to_lowercase().replace('_', "");
    let operation = SCATTERS.iter().find_map(|stem| plain.strip_prefix(stem))?;
    let reduction = match operation {
        "select" => return Some("did you mean `Gather`?".to_owned()),
        "copy" | "update" => Reduction::None,
        _ => operation.parse().ok()?,
    };
    Some(format!("did you mean `ScatterReduce` with the reduction `{reduction}`?"))
}
