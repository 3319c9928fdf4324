//! The `strew` command: arguments and printing only.

mod bench;
mod check;
mod convert;
mod dims;
mod execution;
mod fuzz;
mod grad;
mod judge;
mod lower;
mod ops;
mod optimize;
mod outcome;
mod plan;
mod reading;
mod run;
mod test;
mod writing;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use clap::{CommandFactory, Parser};

use self::outcome::{Outcome, Stop, WRONG_CALL, conclude};

/// A graph compiler for scatter, gather and reduce ops.
#[derive(Parser)]
#[command(name = "strew", version)]
enum Command {
    /// Check a graph or a lowered program, and print the type of every value
    Check(check::CheckCommand),
    /// Run a graph or a lowered program
    Run(run::RunCommand),
    /// Write the gradient graph
    Grad(grad::GradCommand),
    /// Write the graph after the passes
    Optimize(optimize::OptimizeCommand),
    /// Write the lowered program: its steps and their tiles
    Lower(lower::LowerCommand),
    /// Show the rewrites made, the lowered steps and their tiles
    Plan(plan::PlanCommand),
    /// Run case files and ONNX test folders
    Test(test::TestCommand),
    /// Tell whether another kernel's outputs are a legal result
    Judge(judge::JudgeCommand),
    /// Draw cases for another kernel, judge its outputs, and shrink a failure
    Fuzz(fuzz::FuzzCommand),
    /// Time runs, in all and step by step
    Bench(bench::BenchCommand),
    /// Convert a graph between JSON and ONNX, or tensors between their formats
    Convert(convert::ConvertCommand),
    /// List the ops, or show one
    Ops(ops::OpsCommand),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Does what the `strew` command does with these `arguments`, which leave out the program's own name.
///
/// It prints to the process's standard output and error, and never exits the process. It returns the exit
/// status: 0, 1 for a fault in a graph, its data or a test, and 2 for a wrong call.
///
/// ```
/// assert_eq!(strew::command_line(["check", "examples/neighbours/graph.json"]), 0);
/// assert_eq!(strew::command_line(["check"]), 2);
/// ```
pub fn command_line(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let mut words = vec![OsString::from("strew")];
    words.extend(arguments.into_iter().map(Into::into));
    match Command::try_parse_from(words) {
        Ok(command) => conclude(command.execute()),
        Err(message) => {
            let printed = message.print();
            // Help and the version come as errors too.
            if message.use_stderr() { WRONG_CALL } else { conclude(printed.map_err(Stop::from)) }
        }
    }
}

impl Command {
    fn execute(self) -> Outcome {
        let out = &mut BufWriter::new(io::stdout().lock());
        let outcome = match self {
            Command::Check(command) => command.execute(out),
            Command::Run(command) => command.execute(),
            Command::Grad(command) => command.execute(),
            Command::Optimize(command) => command.execute(),
            Command::Lower(command) => command.execute(),
            Command::Plan(command) => command.execute(out),
            Command::Test(command) => command.execute(out),
            Command::Judge(command) => command.execute(out),
            Command::Fuzz(command) => command.execute(out),
            Command::Bench(command) => command.execute(out),
            Command::Convert(command) => command.execute(),
            Command::Ops(command) => command.execute(out),
            Command::Completions { shell } => print_completions(shell, out),
        };
        let flushed = out.flush();
        outcome?;
        Ok(flushed?)
    }
}

fn print_completions(shell: clap_complete::Shell, out: &mut dyn Write) -> Outcome {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "strew", &mut script);
    Ok(out.write_all(&script)?)
}
