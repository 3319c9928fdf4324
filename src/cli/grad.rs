//! `strew grad`

use std::io::Write;
use std::path::PathBuf;

use crate::{Graph, Ties};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::arguments::{Dialect, ending_in};
use super::outcome::Outcome;

#[derive(clap::Args)]
pub struct Grad {
    /// A .json graph or an .onnx model
    graph: PathBuf,
    /// An input or constant to differentiate by [default: every float input]
    #[arg(long, value_name = "NAME")]
    wrt: Vec<String>,
    /// The tie rule for every op that has the attribute `ties`
    #[arg(long, value_name = "RULE", value_parser = PossibleValuesParser::new(["all", "split", "first"]).try_map(|name| name.parse::<Ties>()))]
    ties: Option<Ties>,
    /// Write a .json or .onnx file [default: print JSON]
    #[arg(short, long, value_name = "FILE", value_parser = ending_in(&["json", "onnx"]))]
    output: Option<PathBuf>,
    #[command(flatten)]
    dialect: Dialect,
}

impl Grad {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let mut graph = Graph::load(&self.graph)?;
        if let Some(ties) = self.ties {
            graph = graph.with_ties(ties)?;
        }
        let gradient = graph.grad(&self.wrt.iter().map(String::as_str).collect::<Vec<_>>())?;
        match &self.output {
            Some(path) => self.dialect.save(&gradient, path)?,
            None => out.write_all(gradient.to_json().as_bytes())?,
        }
        Ok(())
    }
}
