//! `strew grad`

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::outcome::{Outcome, warn};
use super::reading::{GraphFile, Weights};
use super::writing::GraphOutput;
use crate::error::fault;
use crate::{Graph, Result, Ties};

#[derive(clap::Args)]
pub struct GradCommand {
    #[command(flatten)]
    graph: GraphFile,
    /// An input or constant to differentiate by [default: every float input]
    #[arg(long, value_name = "NAME")]
    wrt: Vec<String>,
    /// An output to differentiate [default: every float output]
    #[arg(long, value_name = "NAME")]
    of: Vec<String>,
    /// A table whose gradient stays sparse: NAME.grad.rows and NAME.grad.values in place of NAME.grad
    #[arg(long, value_name = "NAME", conflicts_with = "forward")]
    sparse: Vec<String>,
    /// Forward mode: take X.tangent for each X of --wrt, and give Y.tangent for each Y of --of
    #[arg(long)]
    forward: bool,
    /// Differentiate by every float constant, and turn those into inputs that default to their values
    #[arg(long)]
    parameters: bool,
    /// The tie rule for every op that has the attribute `ties`
    #[arg(long, value_name = "RULE", value_parser = tie_rule())]
    ties: Option<Ties>,
    #[command(flatten)]
    weights: Weights,
    #[command(flatten)]
    output: GraphOutput,
}

impl GradCommand {
    pub fn execute(self) -> Outcome {
        let output = self.output.file()?;
        let mut graph = self.weights.put_into(self.graph.load_graph(&crate::Registry::new())?)?;
        if let Some(ties) = self.ties {
            graph = graph.with_ties(ties)?;
        }
        let mut wrt = self.wrt.clone();
        if self.parameters {
            wrt.extend(parameters_of(&graph)?);
            warn(graph.folded_parameters_notice().as_slice());
            graph = graph.with_parameters_as_inputs()?;
        }
        let wrt: Vec<&str> = wrt.iter().map(String::as_str).collect();
        let of: Vec<&str> = self.of.iter().map(String::as_str).collect();
        let derived = if self.forward {
            graph.tangent(&of, &wrt)?
        } else {
            let sparse: Vec<&str> = self.sparse.iter().map(String::as_str).collect();
            graph.grad(crate::Wrt::new(&wrt).of(&of).sparse(&sparse))?
        };
        Ok(self.output.dialect.save(&derived, &output)?)
    }
}

fn tie_rule() -> impl TypedValueParser<Value = Ties> {
    PossibleValuesParser::new(["all", "split", "first"]).try_map(|name| name.parse::<Ties>())
}

fn parameters_of(graph: &Graph) -> Result<Vec<String>> {
    let parameters = graph.parameters();
    if parameters.is_empty() {
        let error = fault!(NotDifferentiable, "the graph has no float constant");
        return Err(error.with_help("leave out `--parameters` to differentiate by its inputs"));
    }
    Ok(parameters.into_iter().map(str::to_owned).collect())
}
