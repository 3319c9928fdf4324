//! `strew test`

use std::io::Write;
use std::path::PathBuf;

use crate::Case;
use indicatif::ProgressBar;

use super::arguments::Execution;
use super::outcome::{Outcome, Stop};

#[derive(clap::Args)]
pub struct Test {
    /// Case files, or folders to search
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    execution: Execution,
}

impl Test {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let options = self.execution.options()?;
        // A fault in the options would otherwise be reported by every case, or pass for an expected one.
        crate::Graph::default().compile(&options)?;
        let mut cases = Vec::new();
        let mut failures = Vec::new();
        for path in &self.paths {
            match Case::find(path) {
                Ok(found) if found.is_empty() => {
                    failures.push((path.display().to_string(), "no case is found".to_owned()))
                }
                Ok(found) => cases.extend(found),
                Err(error) => failures.push((path.display().to_string(), error.to_string())),
            }
        }
        let progress = ProgressBar::new(cases.len() as u64);
        let mut passed = 0;
        for case in progress.wrap_iter(cases.iter()) {
            match case.run(&options) {
                Ok(()) => passed += 1,
                Err(failure) => failures
                    .push((format!("{} ({})", case.name(), case.path().display()), failure.to_string())),
            }
        }
        progress.finish_and_clear();
        let mut report: String = failures
            .iter()
            .map(|(name, why)| format!("FAIL {name}\n  {}\n", why.replace('\n', "\n  ")))
            .collect();
        report += &format!("{passed} passed, {} failed\n", failures.len());
        let written = out.write_all(report.as_bytes());
        if failures.is_empty() { Ok(written?) } else { Err(Stop::Reported) }
    }
}
