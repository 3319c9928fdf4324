//! How a command ends, and what it says on standard error.

use std::io::{self, Write};

use clap::builder::styling::AnsiColor;

use crate::Error;

pub const SUCCESS: u8 = 0;
pub const FAULT: u8 = 1;
pub const WRONG_CALL: u8 = 2;

/// Why a command did not succeed.
pub enum Stop {
    Fault(Error),
    Output(io::Error),
    /// The results already say why.
    Reported,
}

pub type Outcome = Result<(), Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Fault(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Stop {
        Stop::Output(error)
    }
}

/// Says what went wrong, if anything did, and gives the exit status.
pub fn conclude(outcome: Outcome) -> u8 {
    let message = match outcome {
        Ok(()) => return SUCCESS,
        Err(Stop::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => return SUCCESS,
        Err(Stop::Reported) => return FAULT,
        Err(Stop::Output(error)) => format!("error[io]: standard output: {error}"),
        Err(Stop::Fault(error)) => error.to_string(),
    };
    for line in message.lines() {
        diagnose(AnsiColor::Red, line);
    }
    FAULT
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        diagnose(AnsiColor::Yellow, &format!("warning: {warning}"));
    }
}

/// Writes a line to standard error. On a terminal its label is in colour.
fn diagnose(colour: AnsiColor, line: &str) {
    let style = colour.on_default().bold();
    let label_end = if line.starts_with(' ') { 0 } else { line.find(':').unwrap_or(0) };
    let (label, rest) = line.split_at(label_end);
    // There is nowhere left to report a failure to.
    let _ = writeln!(anstream::stderr(), "{style}{label}{style:#}{rest}");
}
