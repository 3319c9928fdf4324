//! Calls the other kernel on one case, in a folder and a group of processes that are gone afterwards.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Sample;
use crate::error::{Error, Result, ensure, fault};
use crate::format::{load_tensors, save_tensors};
use crate::judge::{LegalOrder, Verdict};
use crate::runtime::Options;

/// The exit status by which a kernel says that it does not support a case.
const UNSUPPORTED: i32 = 3;

pub(crate) struct Kernel {
    /// The program and its first arguments.
    pub words: Vec<String>,
    pub time_limit: Duration,
    pub order: LegalOrder,
    pub options: Options,
    /// Set from outside to end the run.
    pub is_interrupted: Arc<AtomicBool>,
}

pub(crate) enum Outcome {
    Passed,
    Unsupported,
    Wrong(Verdict),
    Crashed { status: ExitStatus, printed: String },
    TimedOut(Duration),
    WroteNothing,
    Unreadable(Error),
}

impl Kernel {
    /// An error means that the kernel could not be called at all.
    pub fn judge(&self, sample: &Sample) -> Result<Outcome> {
        let folder = tempfile::Builder::new().prefix("strew-fuzz-").tempdir();
        let folder = folder.map_err(|cause| Error::io(&std::env::temp_dir(), cause))?;
        let [graph, inputs, outputs, log] =
            ["graph.json", "inputs.npz", "outputs.npz", "log.txt"].map(|name| folder.path().join(name));
        let named = sample.named_inputs();
        sample.graph.save(&graph)?;
        save_tensors(&inputs, named.iter().map(|(name, tensor)| (*name, tensor)))?;

        let Some(status) = self.call([&graph, &inputs, &outputs], &log)? else {
            return Ok(Outcome::TimedOut(self.time_limit));
        };
        match status.code() {
            Some(0) if !outputs.is_file() => return Ok(Outcome::WroteNothing),
            Some(0) => {}
            Some(UNSUPPORTED) => return Ok(Outcome::Unsupported),
            _ => return Ok(Outcome::Crashed { status, printed: last_lines(&log).unwrap_or_default() }),
        }
        let found = match load_tensors(&outputs) {
            Ok(found) => found,
            Err(error) => return Ok(Outcome::Unreadable(error)),
        };
        let found = found.iter().map(|(name, tensor)| (name.as_str(), tensor));
        let verdict = sample.graph.compile(&self.options)?.judge(named, found, self.order)?;
        Ok(if verdict.is_legal() { Outcome::Passed } else { Outcome::Wrong(verdict) })
    }

    /// `None` if its time runs out.
    fn call(&self, paths: [&Path; 3], log: &Path) -> Result<Option<ExitStatus>> {
        const PAUSE: Duration = Duration::from_millis(2);
        let (program, arguments) =
            self.words.split_first().ok_or_else(|| fault!(Io, "the command is empty"))?;
        let printed = File::create(log).and_then(|file| Ok((file.try_clone()?, file)));
        let (output, errors) = printed.map_err(|cause| Error::io(log, cause))?;
        let mut command = Command::new(program);
        command.args(arguments).args(paths).stdin(Stdio::null()).stdout(output).stderr(errors);
        let cannot_run = |cause| fault!(Io, "the command `{program}` cannot be run: {cause}");
        let mut group = Group::start(&mut command).map_err(cannot_run)?;
        let start = Instant::now();
        while start.elapsed() < self.time_limit {
            ensure!(!self.is_interrupted.load(Ordering::Relaxed), Limit, "the run was interrupted");
            if let Some(status) = group.0.try_wait().map_err(cannot_run)? {
                return Ok(Some(status));
            }
            std::thread::sleep(PAUSE);
        }
        Ok(None)
    }
}

/// A process, and on Unix all that it starts. They end when this is dropped.
struct Group(Child);

impl Group {
    fn start(command: &mut Command) -> std::io::Result<Group> {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        command.spawn().map(Group)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Each of these fails only if there is nothing left to end.
        #[cfg(unix)]
        let _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&self.0),
            rustix::process::Signal::KILL,
        );
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn last_lines(path: &Path) -> std::io::Result<String> {
    const MOST_BYTES: u64 = 2000;
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Outcome::Passed => f.write_str("the outputs are legal"),
            Outcome::Unsupported => f.write_str("the command does not support the case"),
            Outcome::Wrong(verdict) => f.write_str(verdict.to_string().trim_end()),
            Outcome::Crashed { status, printed } if printed.is_empty() => {
                write!(f, "the command failed with {status}")
            }
            Outcome::Crashed { status, printed } => {
                write!(f, "the command failed with {status}, and printed:\n{printed}")
            }
            Outcome::TimedOut(limit) => {
                write!(f, "the command timed out: it did not end within {} s", limit.as_secs_f64())
            }
            Outcome::WroteNothing => f.write_str("the command ended with status 0, but wrote no outputs.npz"),
            Outcome::Unreadable(error) => {
                write!(f, "the command's outputs.npz cannot be read: {}", error.message())
            }
        }
    }
}
