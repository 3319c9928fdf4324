//! The built-in ops by name: one variant for each file of `ops/`, which `build.rs` lists.

struct File {
    op: BuiltIn,
    name: &'static str,
    json: &'static str,
}

// The variants and `FILES` are both sorted by name.
include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

impl BuiltIn {
    pub const COUNT: usize = FILES.len();

    pub fn all() -> impl Iterator<Item = BuiltIn> {
        FILES.iter().map(|file| file.op)
    }

    pub fn named(name: &str) -> Option<BuiltIn> {
        let position = FILES.binary_search_by_key(&name, |file| file.name).ok()?;
        Some(FILES[position].op)
    }

    pub fn name(self) -> &'static str {
        FILES[self as usize].name
    }

    pub(super) fn json(self) -> &'static str {
        FILES[self as usize].json
    }
}
