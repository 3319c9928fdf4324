//! `strew bench`

use std::io::{self, Write};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::dims::Dims;
use super::execution::Execution;
use super::outcome::{Outcome, warn};
use super::reading::{Data, GraphFile};
use crate::error::printable;
use crate::lowered::Runnable;
use crate::{Backend, Profile, Result, Tensor};

/// Steps are timed in runs of their own, so that the clock does not add to the total.
const MOST_PROFILED_RUNS: u32 = 5;

#[derive(clap::Args)]
pub struct BenchCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    dims: Dims,
    #[command(flatten)]
    data: Data,
    /// How many runs to time, after one to warm up
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Empty every cache that is keyed by shape before each run, so that it costs what one at new sizes does
    #[arg(long)]
    cold: bool,
    /// Print the times as JSON, in seconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    execution: Execution,
}

impl BenchCommand {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let model = self.data.weights.put_into_model(self.graph.load(&self.dims.registry())?)?;
        let program = self.execution.compile(model)?;
        let report =
            self.data.load_inputs(program.front()).and_then(|inputs| self.measure(&program, &inputs));
        warn(&program.warnings());
        let report = report?;
        if self.json { Ok(report.print_json(out)?) } else { Ok(report.print_text(out)?) }
    }

    fn measure(&self, program: &Runnable, inputs: &[(String, Tensor)]) -> Result<Report> {
        let call = || self.dims.call(program, inputs.iter().map(|(name, tensor)| (name, tensor.borrowed())));
        program.run(call()?)?;
        let mut times = Vec::new();
        for _ in 0..self.runs {
            match program {
                Runnable::Graph(program) if self.cold => program.forget_sizes(),
                Runnable::Lowered(program) if self.cold => program.forget_sizes(),
                _ => {}
            }
            let start = Instant::now();
            let outputs = program.run(call()?)?;
            times.push(start.elapsed());
            drop(outputs);
        }
        let mut profiles = Vec::new();
        for _ in 0..self.runs.min(MOST_PROFILED_RUNS) {
            let (_, profile) = match program {
                Runnable::Graph(program) => program.profile(call()?)?,
                Runnable::Lowered(program) => program.profile(call()?)?,
            };
            profiles.push(profile);
        }
        Ok(Report::new(&times, &profiles, self.cold))
    }
}

/// Its times are in seconds.
#[derive(Serialize)]
struct Report {
    runs: usize,
    cold: bool,
    median_s: f64,
    min_s: f64,
    steps: Vec<TimedStep>,
    #[serde(flatten)]
    gpu: Option<GpuTimes>,
}

#[derive(Serialize)]
struct TimedStep {
    kind: &'static str,
    node: String,
    backend: String,
    median_s: f64,
}

#[derive(Serialize)]
struct GpuTimes {
    adapter: String,
    device_s: f64,
    transfer_s: f64,
}

impl Report {
    /// There is at least one of each, and every profile has the same steps.
    fn new(times: &[Duration], profiles: &[Profile], cold: bool) -> Report {
        let mut steps = Vec::new();
        for (position, step) in profiles[0].steps.iter().enumerate() {
            steps.push(TimedStep {
                kind: step.kind,
                node: step.node.clone(),
                backend: step.backend.to_string(),
                median_s: median(profiles.iter().map(|profile| profile.steps[position].time)),
            });
        }
        let gpu = profiles[0].adapter.clone().map(|adapter| GpuTimes {
            adapter,
            device_s: median(profiles.iter().map(time_on_device)),
            transfer_s: median(profiles.iter().map(|profile| profile.transfers)),
        });
        Report {
            runs: times.len(),
            cold,
            median_s: median(times.iter().copied()),
            min_s: times.iter().min().map_or(0.0, Duration::as_secs_f64),
            steps,
            gpu,
        }
    }

    fn print_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        writeln!(out)
    }

    fn print_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let median = milliseconds(self.median_s);
        let least = milliseconds(self.min_s);
        let kind = if self.cold { "cold runs" } else { "runs" };
        writeln!(out, "{} {kind}: median {median}, least {least}", self.runs)?;
        if let Some(gpu) = &self.gpu {
            let device = milliseconds(gpu.device_s);
            let transfers = milliseconds(gpu.transfer_s);
            writeln!(out, "{}: {device} on the device, {transfers} in transfers", gpu.adapter)?;
        }
        for step in &self.steps {
            let time = milliseconds(step.median_s);
            writeln!(out, "{time:>13}  {} on {}: {}", step.kind, step.backend, printable(&step.node))?;
        }
        Ok(())
    }
}

fn time_on_device(profile: &Profile) -> Duration {
    let steps = profile.steps.iter().filter(|step| step.backend == Backend::Gpu);
    steps.map(|step| step.time).sum()
}

/// In seconds.
fn median(times: impl Iterator<Item = Duration>) -> f64 {
    let mut times = Vec::from_iter(times);
    times.sort();
    let lower = times[(times.len() - 1) / 2];
    let upper = times[times.len() / 2];
    (lower + upper).as_secs_f64() / 2.0
}

fn milliseconds(seconds: f64) -> String {
    format!("{:.3} ms", seconds * 1e3)
}
