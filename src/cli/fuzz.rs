//! `strew fuzz`

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::judge::Legality;
use super::outcome::{Outcome, Stop};
use super::reading::input_file;
use super::writing::output_file;
use crate::error::{fault, printable};
use crate::format::Format;
use crate::opset::OfferedSizes;
use crate::testing::fuzz::{Failed, Fuzzer, Kernel, Progress, Tally};
use crate::{Graph, Registry};

#[derive(Args)]
pub struct FuzzCommand {
    /// The command to test. It gets three more words: graph.json, inputs.npz, and the outputs.npz that it must write.
    /// Its status 3 means that it does not support the case
    #[arg(long, value_name = "COMMAND")]
    against: String,
    /// A graph of one node, whose op, attributes and dtypes every case has [default: draw those too]
    #[arg(long, value_name = "GRAPH")]
    like: Option<PathBuf>,
    /// How many cases to draw
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    cases: u32,
    /// The same seed draws the same cases
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// The time that the command has for one case
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = parse_seconds)]
    timeout: Duration,
    /// Write the shrunk failure to this .json case file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    legality: Legality,
}

impl FuzzCommand {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let Some(words) = shlex::split(&self.against).filter(|words| !words.is_empty()) else {
            return Err(Stop::WrongCall("`--against` needs a command, with all its quotes closed".into()));
        };
        let output =
            self.output.as_deref().map(|path| output_file(Some(path), None, &[Format::Json])).transpose()?;
        let registry = Registry::new().offering(OfferedSizes::All);
        let like =
            self.like.as_deref().map(|path| Graph::read(&input_file(path, None), &registry)).transpose()?;
        let signals = Signals::catch()?;
        let kernel = Kernel {
            words,
            time_limit: self.timeout,
            order: self.legality.order(),
            options: self.legality.options(),
            is_interrupted: signals.has_come.clone(),
        };
        let style =
            ProgressStyle::with_template("{bar:40} {pos}/{len} {msg}").expect("the template is well formed");
        let bar = ProgressBar::new(self.cases.into()).with_style(style);
        let tally =
            Fuzzer { kernel, like, seed: self.seed }.run(self.cases as usize, &|progress| match progress {
                Progress::Tried => bar.inc(1),
                Progress::Shrinking { elements } => {
                    bar.set_message(format!("shrinking a failure: {elements} elements"))
                }
            });
        bar.finish_and_clear();
        let Tally { passed, unsupported, failure } = tally?;

        if let Some(failed) = &failure {
            self.report(failed, out)?;
        }
        writeln!(out, "{passed} passed, {unsupported} unsupported, {} failed", failure.iter().len())?;
        match failure {
            Some(Failed { sample, outcome, .. }) => {
                output.map(|file| sample.save(&file, &outcome.to_string())).transpose()?;
                Err(Stop::Reported)
            }
            None if passed == 0 => {
                let error = fault!(Unsupported, "the command supports none of the {unsupported} cases");
                Err(error.with_help("give `--like` a graph that it supports").into())
            }
            None => Ok(()),
        }
    }

    fn report(&self, failed: &Failed, out: &mut dyn Write) -> std::io::Result<()> {
        const MOST_SHOWN: usize = 32;
        let Failed { number, sample, outcome } = failed;
        writeln!(out, "case {number} of seed {} fails, and shrinks to:", self.seed)?;
        for line in sample.graph.to_string().lines() {
            writeln!(out, "  {line}")?;
        }
        for (name, tensor) in sample.named_inputs().iter().filter(|(_, tensor)| tensor.len() <= MOST_SHOWN) {
            writeln!(out, "  {} = {}", printable(name), crate::error::list(tensor.scalars()))?;
        }
        writeln!(out, "{}", printable(&outcome.to_string()))
    }
}

/// The command runs in a group of its own, which Ctrl-C does not reach. So the signal is caught, and the run ends
/// that group and removes its files.
struct Signals {
    has_come: Arc<AtomicBool>,
    is_over: Arc<AtomicBool>,
}

impl Signals {
    fn catch() -> std::io::Result<Signals> {
        let signals = Signals { has_come: Arc::default(), is_over: Arc::default() };
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, signals.is_over.clone())?;
            signal_hook::flag::register(signal, signals.has_come.clone())?;
        }
        Ok(signals)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.filter(|seconds| !seconds.is_zero()).ok_or("it must be a number of seconds above 0")
}
