//! Calls the `strew` command.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

pub const STREW: &str = env!("CARGO_BIN_EXE_strew");
pub const GRAPH: &str = "examples/neighbours/graph.json";
pub const INPUTS: &str = "examples/neighbours/inputs.json";

#[derive(Debug)]
pub struct Ended {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Ended {
        Ended {
            status: output.status.code(),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            err: String::from_utf8(output.stderr).unwrap(),
            bytes: output.stdout,
        }
    }
}

impl Ended {
    /// It exited with 0, and had nothing to warn of.
    #[track_caller]
    pub fn succeeded(self) -> Ended {
        assert_eq!((self.status, self.err.as_str()), (Some(0), ""), "{}", self.out);
        self
    }

    /// It exited with this `status`, and said all these `words` on standard error.
    #[track_caller]
    pub fn said(self, status: i32, words: &[&str]) -> Ended {
        assert_eq!(self.status, Some(status), "{}", self.err);
        for word in words {
            assert!(self.err.contains(word), "`{word}` is not in: {}", self.err);
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }
}

pub fn strew(arguments: &[&str]) -> Ended {
    piped(&[], arguments)
}

/// With these bytes on standard input.
pub fn piped(input: &[u8], arguments: &[&str]) -> Ended {
    let mut command = Command::new(STREW);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().into()
}

/// A folder that goes with its test.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        Scratch(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file, and gives its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn names(&self) -> Vec<String> {
        let entries = crate::support::sorted_entries(&self.path(""));
        entries.iter().map(|entry| entry.file_name().unwrap().to_str().unwrap().to_owned()).collect()
    }
}
