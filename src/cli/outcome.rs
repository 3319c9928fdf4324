//! How a command ends, and what it says on standard error.

use std::io::{self, Write};

use clap::builder::styling::AnsiColor;

use crate::error::{Error, printable};

pub const SUCCESS: u8 = 0;
pub const FAULT: u8 = 1;
pub const WRONG_CALL: u8 = 2;

/// Why a command did not succeed.
pub enum Stop {
    Fault(Error),
    Output(io::Error),
    WrongCall(String),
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
    match outcome {
        Ok(()) => SUCCESS,
        Err(Stop::Reported) => FAULT,
        Err(Stop::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => SUCCESS,
        Err(Stop::Output(error)) => {
            diagnose(AnsiColor::Red, &format!("error[io]: standard output: {error}"));
            FAULT
        }
        Err(Stop::Fault(error)) => {
            diagnose(AnsiColor::Red, &error.to_string());
            FAULT
        }
        Err(Stop::WrongCall(message)) => {
            diagnose(AnsiColor::Red, &format!("error: {message}"));
            WRONG_CALL
        }
    }
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        diagnose(AnsiColor::Yellow, &format!("warning: {warning}"));
    }
}

/// Writes to standard error. On a terminal, the label that a line begins with is in colour.
fn diagnose(colour: AnsiColor, text: &str) {
    let style = colour.on_default().bold();
    let mut styled = String::new();
    for line in printable(text).lines() {
        let label_end = if line.starts_with(' ') { 0 } else { line.find(':').unwrap_or(0) };
        let (label, rest) = line.split_at(label_end);
        styled += &format!("{style}{label}{style:#}{rest}\n");
    }
    // There is nowhere left to report a failure to.
    let _ = anstream::stderr().write_all(styled.as_bytes());
}
