//! `strew check`

use std::io::{self, Write};

use indexmap::IndexMap;
use serde::Serialize;

use super::dims::Dims;
use super::outcome::Outcome;
use super::reading::GraphFile;
use crate::error::printable;
use crate::{Error, Graph, NodeRef, Result, Type};

#[derive(clap::Args)]
pub struct CheckCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    dims: Dims,
    /// Also refuse what PopART lacks
    #[arg(long)]
    strict: bool,
    /// Print the types, nodes and errors as JSON
    #[arg(long)]
    json: bool,
}

impl CheckCommand {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let loaded = self.load();
        let verdict = match &loaded {
            Ok(graph) if self.strict => graph.check_strict(),
            Ok(_) => Ok(()),
            Err(error) => Err(error.clone()),
        };
        let graph = loaded.unwrap_or_default();
        let printed = match &verdict {
            _ if self.json => Report::new(&graph, verdict.as_ref().err()).print(out),
            Ok(()) => print_types(&graph, out),
            Err(_) => Ok(()),
        };
        verdict?;
        Ok(printed?)
    }

    fn load(&self) -> Result<Graph> {
        let graph = self.graph.load()?;
        let sizes = self.dims.sizes();
        if sizes.is_empty() { Ok(graph) } else { graph.with_sizes(&sizes) }
    }
}

fn print_types(graph: &Graph, out: &mut dyn Write) -> io::Result<()> {
    const WIDEST_COLUMN: usize = 40;
    let longest_name = graph.types().map(|(name, _)| name.chars().count()).max();
    let width = longest_name.unwrap_or(0).min(WIDEST_COLUMN);
    for (name, ty) in graph.types() {
        writeln!(out, "{}", printable(&format!("{name:width$}  {ty}")))?;
    }
    for node in graph.nodes() {
        if let Some(form) = node.index_form() {
            writeln!(out, "node `{}` has the index form {form}", printable(node.name()))?;
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct Report<'a> {
    types: IndexMap<&'a str, &'a Type>,
    nodes: Vec<ReportedNode<'a>>,
    errors: Vec<ReportedFault<'a>>,
}

impl<'a> Report<'a> {
    fn new(graph: &'a Graph, error: Option<&'a Error>) -> Report<'a> {
        Report {
            types: graph.types().collect(),
            nodes: graph.nodes().map(ReportedNode::new).collect(),
            errors: error.into_iter().flat_map(Error::faults).map(ReportedFault::new).collect(),
        }
    }

    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        writeln!(out)
    }
}

#[derive(Serialize)]
struct ReportedNode<'a> {
    name: &'a str,
    op: &'a str,
    index_form: Option<String>,
}

impl<'a> ReportedNode<'a> {
    fn new(node: NodeRef<'a>) -> ReportedNode<'a> {
        let index_form = node.index_form().map(|form| form.to_string());
        ReportedNode { name: node.name(), op: node.op().name(), index_form }
    }
}

#[derive(Serialize)]
struct ReportedFault<'a> {
    code: &'static str,
    message: &'a str,
    node: Option<&'a str>,
    help: Option<&'a str>,
    line: Option<usize>,
    column: Option<usize>,
}

impl<'a> ReportedFault<'a> {
    fn new(fault: &'a Error) -> ReportedFault<'a> {
        let (line, column) = fault.position().unzip();
        ReportedFault {
            code: fault.code().name(),
            message: fault.message(),
            node: fault.node(),
            help: fault.help(),
            line,
            column,
        }
    }
}
