//! `strew check`

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use super::dims::Dims;
use super::outcome::{Outcome, warn};
use super::reading::GraphFile;
use super::writing::output_path;
use crate::error::printable;
use crate::format::OutputFile;
use crate::lowered::Model;
use crate::{Assumption, Error, Graph, NodeRef, Result, Type};

#[derive(clap::Args)]
pub struct CheckCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    dims: Dims,
    /// Also refuse each ScatterReduce that PopART cannot run
    #[arg(long)]
    strict: bool,
    /// Print the types, assumptions and errors as JSON, and each node with its setup and its grad ops
    #[arg(long)]
    json: bool,
    /// Also draw the graph, with the mappers of its grad ops; with -, print the picture instead of the types
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl CheckCommand {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let loaded = self.load();
        let verdict = match &loaded {
            Ok(model) if self.strict => model.graph("`--strict`").and_then(Graph::check_strict),
            Ok(_) => Ok(()),
            Err(error) => Err(error.clone()),
        };
        let mut report = loaded.as_ref().map(Report::new).unwrap_or_default();
        warn(&report.warnings);
        let picture = self.svg.as_deref().map(|argument| output_path(Some(argument)));
        if let (Some(path), Ok(model), Ok(())) = (picture, &loaded, &verdict) {
            model.graph("`--svg`")?.save_svg(path)?;
        }
        let has_printed_picture = picture.is_some_and(|path| OutputFile::new(path).is_standard_output());
        let printed = match &verdict {
            Err(error) if self.json => {
                report.errors = error.faults().map(ReportedFault::new).collect();
                report.print_json(out)
            }
            Err(_) => Ok(()),
            Ok(()) if self.json => report.print_json(out),
            Ok(()) if has_printed_picture => Ok(()),
            Ok(()) => report.print_text(out),
        };
        verdict?;
        Ok(printed?)
    }

    fn load(&self) -> Result<Model> {
        match self.graph.load(&self.dims.registry())? {
            Model::Graph(graph) => {
                Ok(Model::Graph(Arc::new(self.dims.put_into(Arc::unwrap_or_clone(graph))?)))
            }
            program => self.dims.refuse_for_program().map(|()| program),
        }
    }
}

#[derive(Default, Serialize)]
struct Report<'a> {
    types: IndexMap<&'a str, &'a Type>,
    nodes: Vec<NodeRef<'a>>,
    warnings: Vec<String>,
    assumptions: Vec<ReportedAssumption>,
    errors: Vec<ReportedFault<'a>>,
}

impl<'a> Report<'a> {
    fn new(model: &'a Model) -> Report<'a> {
        match model {
            Model::Graph(graph) => Report {
                types: graph.types().collect(),
                nodes: graph.nodes().collect(),
                warnings: graph.warnings(),
                assumptions: graph.assumptions().into_iter().map(ReportedAssumption::new).collect(),
                errors: Vec::new(),
            },
            Model::Lowered(listing) => {
                let outputs = listing.outputs.iter().map(|(name, output)| (name.as_str(), &output.ty));
                let types = listing.values.iter().chain(outputs).collect();
                Report { types, warnings: listing.warnings.clone(), ..Report::default() }
            }
        }
    }

    fn print_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        writeln!(out)
    }

    fn print_text(&self, out: &mut dyn Write) -> io::Result<()> {
        const WIDEST_COLUMN: usize = 40;
        let mut print = |line: String| writeln!(out, "{}", printable(&line));
        let longest_name = self.types.keys().map(|name| name.chars().count()).max();
        let width = longest_name.unwrap_or(0).min(WIDEST_COLUMN);
        for (name, ty) in &self.types {
            print(format!("{name:width$}  {ty}"))?;
        }
        for node in &self.nodes {
            if let Some(form) = node.index_form() {
                print(format!("node `{}` has the index form {form}", node.name()))?;
            }
        }
        for ReportedAssumption { node, value, text } in &self.assumptions {
            match (node, value) {
                (Some(node), _) => print(format!("node `{node}` assumes {text}"))?,
                (None, Some(value)) => print(format!("the type of `{value}` assumes {text}"))?,
                (None, None) => print(format!("the graph assumes {text}"))?,
            }
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct ReportedAssumption {
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    text: String,
}

impl ReportedAssumption {
    fn new(assumption: Assumption) -> ReportedAssumption {
        ReportedAssumption { node: assumption.node, value: assumption.value, text: assumption.text }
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
