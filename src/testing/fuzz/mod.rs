//! Tests another kernel: draws cases, has the kernel run each, judges what it wrote, and shrinks a failure.

mod kernel;
mod sample;
mod shrink;
mod templates;
mod values;

use std::mem::discriminant;

use fastrand::Rng;

pub(crate) use self::kernel::{Kernel, Outcome};
pub(crate) use self::sample::Sample;
use self::sample::Template;
use crate::error::{Result, fault};
use crate::ir::Graph;

pub(crate) struct Fuzzer {
    pub kernel: Kernel,
    /// A graph of one node, whose op, attributes and dtypes every case has.
    pub like: Option<Graph>,
    pub seed: u64,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub passed: usize,
    pub unsupported: usize,
    pub failure: Option<Failed>,
}

pub(crate) struct Failed {
    /// Counted from 1.
    pub number: usize,
    pub sample: Sample,
    pub outcome: Outcome,
}

/// What a run has just done.
pub(crate) enum Progress {
    Tried,
    Shrinking { elements: usize },
}

impl Fuzzer {
    /// Stops at the first failure.
    pub fn run(&self, cases: usize, report: &dyn Fn(Progress)) -> Result<Tally> {
        let like = self.like.clone().map(Template::new).transpose()?;
        let mut seeds = Rng::with_seed(self.seed);
        let mut tally = Tally::default();
        for number in 0..cases {
            let sample = draw(like.as_ref(), number, &mut seeds.fork())?;
            match self.kernel.judge(&sample)? {
                Outcome::Passed => tally.passed += 1,
                Outcome::Unsupported => tally.unsupported += 1,
                outcome => {
                    tally.failure =
                        Some(self.shrink(Failed { number: number + 1, sample, outcome }, report)?);
                    break;
                }
            }
            report(Progress::Tried);
        }
        Ok(tally)
    }

    /// A smaller case counts only if it fails in the same way.
    fn shrink(&self, mut failed: Failed, report: &dyn Fn(Progress)) -> Result<Failed> {
        const MOST_CALLS: usize = 1000;
        // Each of these takes the whole time limit.
        const MOST_TIME_OUTS: usize = 2;
        let mut calls = 0;
        let mut time_outs = 0;
        failed.sample = shrink::shrink(failed.sample, &mut |smaller| {
            if calls == MOST_CALLS || time_outs == MOST_TIME_OUTS {
                return Ok(None);
            }
            calls += 1;
            let outcome = self.kernel.judge(smaller)?;
            time_outs += usize::from(matches!(outcome, Outcome::TimedOut(_)));
            let still_fails = discriminant(&outcome) == discriminant(&failed.outcome);
            if still_fails {
                failed.outcome = outcome;
                report(Progress::Shrinking { elements: smaller.elements() });
            }
            Ok(Some(still_fails))
        })?;
        Ok(failed)
    }
}

/// Sizes that the graph refuses are drawn again.
fn draw(like: Option<&Template>, number: usize, random: &mut Rng) -> Result<Sample> {
    const MOST_TRIES: usize = 1000;
    let template = match like {
        Some(template) => template.clone(),
        None => Template::new(templates::draw(random)?)?,
    };
    let mut last_error = fault!(Unsupported, "no sizes were tried");
    for attempt in 0..MOST_TRIES {
        // The graph may refuse the very size that this case was to be about.
        let aim = if attempt < MOST_TRIES / 10 { number } else { random.usize(..) };
        match values::draw(&template, aim, random) {
            Ok(sample) => return Ok(sample),
            Err(error) => last_error = error,
        }
    }
    Err(last_error.context(format_args!("none of {MOST_TRIES} drawn cases suits the graph")))
}
