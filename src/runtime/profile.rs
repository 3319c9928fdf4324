//! Times the steps of a run.

use std::time::{Duration, Instant};

use super::observer::{Observer, Turn};
use super::runner::Runner;
use super::{Call, Context, Outputs, Program};
use crate::error::Result;
use crate::exec::{Backend, Registers};

/// Where the time of one run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// In the order in which they ran.
    pub steps: Vec<StepTime>,
    /// The time spent copying to and from a GPU, which no step's time includes.
    pub transfers: Duration,
    /// The name of that GPU.
    pub adapter: Option<String>,
}

/// The time of one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepTime {
    /// Such as `scatter`.
    pub kind: &'static str,
    /// The node that it belongs to.
    pub node: String,
    /// Where it ran.
    pub backend: Backend,
    /// How long it took. Joined scatters have equal shares of their time.
    pub time: Duration,
}

impl Program {
    /// As [`Program::run`], and times each step.
    pub fn profile<'a>(&self, call: impl Into<Call<'a>>) -> Result<(Outputs, Profile)> {
        let mut timer = Timer::new(&self.context);
        Ok((self.observe(call.into(), &mut timer)?, timer.profile))
    }
}

pub(crate) struct Timer {
    pub profile: Profile,
    started: Instant,
    /// The runner's transfers at that time.
    earlier_transfers: Duration,
}

impl Timer {
    pub fn new(context: &Context) -> Timer {
        let adapter = context.engine.adapter().map(str::to_owned);
        let profile = Profile { steps: Vec::new(), transfers: Duration::ZERO, adapter };
        Timer { profile, started: Instant::now(), earlier_transfers: Duration::ZERO }
    }
}

impl Observer for Timer {
    fn before(&mut self, _: &Turn, runner: &mut Runner, _: &mut Registers) -> Result<bool> {
        self.earlier_transfers = runner.transfers;
        self.started = Instant::now();
        Ok(true)
    }

    fn after(&mut self, turn: &Turn, runner: &mut Runner, _: &Registers) -> Result<()> {
        let time = self.started.elapsed().saturating_sub(runner.transfers - self.earlier_transfers);
        self.profile.steps.extend(turn.steps.iter().map(|step| StepTime {
            kind: step.kind.name(),
            node: step.node.to_string(),
            backend: runner.context.engine.backend_for(step),
            time: time / turn.steps.len() as u32,
        }));
        Ok(())
    }

    fn finished(&mut self, runner: &Runner) {
        self.profile.transfers += runner.transfers;
    }
}
