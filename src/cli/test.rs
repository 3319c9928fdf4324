//! `strew test`

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;

use indicatif::ProgressBar;

use super::execution::Execution;
use super::outcome::{Outcome, Stop};
use super::reading::input_path;
use crate::error::printable;
use crate::{Case, Graph, Options};

#[derive(clap::Args)]
pub struct TestCommand {
    /// Case files, or folders to search
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    execution: Execution,
}

impl TestCommand {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let options = self.execution.options()?;
        // A fault in the options would otherwise be reported by every case, or pass for an expected one.
        Graph::default().compile(&options)?;
        let mut tally = Tally::default();
        let mut cases = Vec::new();
        for path in &self.paths {
            match Case::find(input_path(path)) {
                Ok(found) if found.is_empty() => tally.fail(path.display(), "no case is found"),
                Ok(found) => cases.extend(found),
                Err(error) => tally.fail(path.display(), error),
            }
        }
        tally.run(&cases, &options);
        let printed = tally.print(out);
        if !tally.failures.is_empty() {
            return Err(Stop::Reported);
        }
        Ok(printed?)
    }
}

#[derive(Default)]
struct Tally {
    passed: usize,
    /// A paragraph for each.
    failures: Vec<String>,
}

impl Tally {
    fn run(&mut self, cases: &[Case], options: &Options) {
        let progress = ProgressBar::new(cases.len() as u64);
        for case in progress.wrap_iter(cases.iter()) {
            match case.run(options) {
                Ok(()) => self.passed += 1,
                Err(failure) => self.fail(format!("{} ({})", case.name(), case.path().display()), failure),
            }
        }
        progress.finish_and_clear();
    }

    fn fail(&mut self, name: impl Display, why: impl Display) {
        let indented = why.to_string().replace('\n', "\n  ");
        self.failures.push(format!("FAIL {name}\n  {indented}"));
    }

    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        for failure in &self.failures {
            writeln!(out, "{}", printable(failure))?;
        }
        writeln!(out, "{} passed, {} failed", self.passed, self.failures.len())
    }
}
