//! `strew check`

use std::io::Write;
use std::path::PathBuf;

use crate::{Error, Graph};
use serde_json::json;

use super::arguments::Dims;
use super::outcome::{Outcome, Stop};

#[derive(clap::Args)]
pub struct Check {
    /// A .json graph or an .onnx model
    graph: PathBuf,
    #[command(flatten)]
    dims: Dims,
    /// Also refuse what PopART lacks
    #[arg(long)]
    strict: bool,
    /// Print the types, nodes and errors as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let sizes = self.dims.sizes();
        let loaded = Graph::load(&self.graph)
            .and_then(|graph| if sizes.is_empty() { Ok(graph) } else { graph.with_sizes(&sizes) });
        let (graph, error) = match loaded {
            Ok(graph) => (graph.clone(), graph.check_strict().err().filter(|_| self.strict)),
            Err(error) => (Graph::default(), Some(error)),
        };
        if self.json {
            writeln!(out, "{}", report(&graph, error.as_ref()))?;
        } else if error.is_none() {
            list(&graph, out)?;
        }
        error.map_or(Ok(()), |error| Err(Stop::Fault(error)))
    }
}

fn list(graph: &Graph, out: &mut dyn Write) -> std::io::Result<()> {
    let width = graph.types().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(40);
    graph.types().try_for_each(|(name, ty)| writeln!(out, "{name:width$}  {ty}"))?;
    let forms = graph.nodes().filter_map(|node| Some((node.name(), node.index_form()?)));
    forms.into_iter().try_for_each(|(name, form)| writeln!(out, "node `{name}` has the index form {form}"))
}

fn report(graph: &Graph, error: Option<&Error>) -> serde_json::Value {
    let types: serde_json::Map<_, _> = graph.types().map(|(name, ty)| (name.to_owned(), json!(ty))).collect();
    let nodes = graph.nodes().map(|node| json!({"name": node.name(), "op": node.op().name(), "index_form": node.index_form().map(|form| form.to_string())}));
    let errors = error.into_iter().flat_map(Error::faults).map(|fault| {
        let (line, column) = fault.position().unzip();
        json!({"code": fault.code().name(), "message": fault.message(), "node": fault.node(), "help": fault.help(), "line": line, "column": column})
    });
    json!({"types": types, "nodes": nodes.collect::<Vec<_>>(), "errors": errors.collect::<Vec<_>>()})
}
