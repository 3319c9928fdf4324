//! `strew bench`

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::{Backend, Graph, Profile};
use serde_json::json;

use super::arguments::{Execution, Inputs};
use super::outcome::{Outcome, warn};

/// Steps are timed in runs of their own, so that the clock does not add to the total.
const MOST_PROFILED_RUNS: u32 = 5;

#[derive(clap::Args)]
pub struct Bench {
    /// A .json graph or an .onnx model
    graph: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// How many runs to time, after one to warm up
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print the times as JSON, in seconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    execution: Execution,
}

impl Bench {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let program = Graph::load(&self.graph)?.compile(&self.execution.options()?)?;
        let tensors = self.inputs.load(&program)?;
        let inputs = || tensors.iter().map(|(name, tensor)| (name, tensor.borrowed()));
        let time = |_| {
            let start = Instant::now();
            program.run(inputs()).map(|_outputs| start.elapsed())
        };
        let times = (0..=self.runs).map(time).collect::<crate::Result<Vec<_>>>()?.split_off(1);
        let profiles = (0..self.runs.min(MOST_PROFILED_RUNS))
            .map(|_| program.profile(inputs()).map(|(_, profile)| profile));
        let profiles = profiles.collect::<crate::Result<Vec<Profile>>>()?;
        warn(&program.warnings());

        let over_runs = |time: &dyn Fn(&Profile) -> Duration| median(profiles.iter().map(time).collect());
        let steps: Vec<_> = profiles[0]
            .steps
            .iter()
            .enumerate()
            .map(|(at, step)| (step, over_runs(&|profile| profile.steps[at].time)))
            .collect();
        let least = times.iter().min().map_or(0.0, Duration::as_secs_f64);
        let middle = median(times);
        let device = over_runs(&|profile| {
            profile.steps.iter().filter(|step| step.backend == Backend::Gpu).map(|step| step.time).sum()
        });
        let transfers = over_runs(&|profile| profile.transfers);
        if self.json {
            let steps = steps.iter().map(|(step, time)| json!({"kind": step.kind, "node": step.node, "backend": step.backend.to_string(), "median_s": time}));
            let mut report = json!({"runs": self.runs, "median_s": middle, "min_s": least, "steps": steps.collect::<Vec<_>>()});
            if let Some(adapter) = &profiles[0].adapter {
                (report["adapter"], report["device_s"], report["transfer_s"]) =
                    (json!(adapter), json!(device), json!(transfers));
            }
            return Ok(writeln!(out, "{report}")?);
        }
        writeln!(out, "{} runs: median {:.3} ms, least {:.3} ms", self.runs, middle * 1e3, least * 1e3)?;
        if let Some(adapter) = &profiles[0].adapter {
            writeln!(
                out,
                "{adapter}: {:.3} ms on the device, {:.3} ms in transfers",
                device * 1e3,
                transfers * 1e3
            )?;
        }
        for (step, time) in steps {
            writeln!(out, "{:10.3} ms  {} on {}: {}", time * 1e3, step.kind, step.backend, step.node)?;
        }
        Ok(())
    }
}

/// In seconds.
fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]).as_secs_f64() / 2.0
}
