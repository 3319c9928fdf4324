//! Turns the files of `ops/` into the enum `BuiltIn`, so that a new file is a new op, and a misspelt op
//! does not compile.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=ops");
    let mut variants = String::new();
    let mut files = String::new();
    for name in op_names(Path::new("ops"))? {
        let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/ops/{name}.json\")");
        writeln!(variants, "{name},")?;
        writeln!(files, "File {{ op: BuiltIn::{name}, name: {name:?}, json: include_str!({path}) }},")?;
    }
    let code = format!(
        "#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum BuiltIn {{ {variants} }}
        const FILES: &[File] = &[{files}];"
    );
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    std::fs::write(folder.join("built_in.rs"), code)?;
    Ok(())
}

fn op_names(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let file = entry?.file_name();
        if let Some(name) = file.to_str().and_then(|file| file.strip_suffix(".json")) {
            names.push(name.to_owned());
        }
    }
    names.sort();
    Ok(names)
}
