//! `strew judge`

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};

use super::dims::Dims;
use super::execution::AccumulationName;
use super::outcome::{Outcome, Stop, warn};
use super::reading::{Data, GraphFile, input_file};
use crate::format::read_all;
use crate::lowered::Model;
use crate::{Call, LegalOrder, Options};

#[derive(Args)]
pub struct JudgeCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    dims: Dims,
    #[command(flatten)]
    data: Data,
    /// The other kernel's outputs, by name (.json, .npz or .safetensors), or a single one (.npy or .pb)
    #[arg(long, value_name = "FILE")]
    outputs: PathBuf,
    #[command(flatten)]
    legality: Legality,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

/// The flags that say which results are legal.
#[derive(Args)]
pub struct Legality {
    /// Which order of a slot's updates the kernel may use
    #[arg(long, value_enum, default_value = "any")]
    order: OrderName,
    /// What f16 and bf16 are accumulated in
    #[arg(long, value_enum, default_value = "wide")]
    accumulate: AccumulationName,
}

#[derive(Clone, Copy, ValueEnum)]
enum OrderName {
    /// Any order and grouping
    Any,
    /// The left fold, bit for bit
    Exact,
}

impl Legality {
    pub fn order(&self) -> LegalOrder {
        match self.order {
            OrderName::Any => LegalOrder::Any,
            OrderName::Exact => LegalOrder::Exact,
        }
    }

    pub fn options(&self) -> Options {
        Options::default().accumulate(self.accumulate.into())
    }
}

impl JudgeCommand {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let graph = Arc::new(self.data.weights.put_into(self.graph.load_graph(&self.dims.registry())?)?);
        let program = graph.compile(&self.legality.options())?;
        let inputs = self.data.load_inputs(&program)?;
        let file = input_file(&self.outputs, self.data.weights.input_format);
        let mut outputs = read_all(&file, &Model::Graph(graph.clone()).signature()?)?;
        // A file of one tensor names it only after itself.
        if let ([(found, _)], [(name, _)]) = (&mut outputs[..], &Vec::from_iter(graph.outputs())[..])
            && *found == file.stem()
        {
            *found = name.to_string();
        }
        let outputs = outputs.iter().map(|(name, tensor)| (name.as_str(), tensor));
        let verdict =
            program.judge(Call::from(inputs).sizes(&self.dims.sizes()), outputs, self.legality.order());
        warn(&program.warnings());
        let verdict = verdict?;
        if self.json {
            writeln!(out, "{}", verdict.to_json())?;
        } else {
            write!(out, "{verdict}")?;
        }
        if verdict.is_legal() { Ok(()) } else { Err(Stop::Reported) }
    }
}
