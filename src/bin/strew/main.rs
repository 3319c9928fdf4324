//! The `strew` command: arguments and printing only.

mod arguments;
mod bench;
mod check;
mod convert;
mod grad;
mod ops;
mod plan;
mod run;
mod test;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::builder::styling::AnsiColor;
use clap::{CommandFactory, Parser};

/// A graph compiler for scatter, gather and reduce ops.
#[derive(Parser)]
#[command(name = "strew", version)]
enum Command {
    /// Check a graph, and print the type of every value
    Check(check::Check),
    /// Run a graph
    Run(run::Run),
    /// Write the gradient graph
    Grad(grad::Grad),
    /// Show the rewrites made, the lowered steps and their tiles
    Plan(plan::Plan),
    /// Run case files and ONNX test folders
    Test(test::Test),
    /// Time runs, in all and step by step
    Bench(bench::Bench),
    /// Convert a graph between JSON and ONNX, or tensors between their formats
    Convert(convert::Convert),
    /// List the ops, or show one
    Ops(ops::Ops),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Why a command did not succeed.
enum Stop {
    Fault(strew::Error),
    Output(io::Error),
    /// The results already say why.
    Reported,
}

type Outcome = Result<(), Stop>;

impl From<strew::Error> for Stop {
    fn from(error: strew::Error) -> Stop {
        Stop::Fault(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Stop {
        Stop::Output(error)
    }
}

fn main() -> ExitCode {
    let out = &mut BufWriter::new(io::stdout().lock());
    let outcome = match Command::parse() {
        Command::Check(command) => command.execute(out),
        Command::Run(command) => command.execute(out),
        Command::Grad(command) => command.execute(out),
        Command::Plan(command) => command.execute(out),
        Command::Test(command) => command.execute(out),
        Command::Bench(command) => command.execute(out),
        Command::Convert(command) => command.execute(),
        Command::Ops(command) => command.execute(out),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "strew", &mut script);
            out.write_all(&script).map_err(Stop::from)
        }
    };
    match outcome.and(out.flush().map_err(Stop::from)) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Stop::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        Err(Stop::Output(error)) => diagnose(AnsiColor::Red, &format!("error[io]: standard output: {error}")),
        Err(Stop::Fault(error)) => error.to_string().lines().for_each(|line| diagnose(AnsiColor::Red, line)),
        Err(Stop::Reported) => {}
    }
    ExitCode::FAILURE
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| diagnose(AnsiColor::Yellow, &format!("warning: {warning}")));
}

/// Writes a line to standard error. On a terminal its label is in colour.
fn diagnose(colour: AnsiColor, line: &str) {
    let style = colour.on_default().bold();
    let (label, rest) = line.split_at(line.find(':').filter(|_| !line.starts_with(' ')).unwrap_or(0));
    // There is nowhere left to report a failure to.
    let _ = writeln!(anstream::stderr(), "{style}{label}{style:#}{rest}");
}
