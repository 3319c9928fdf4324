//! Arguments that several commands share.

use std::path::{Path, PathBuf};

use crate::{Backend, Graph, OnnxDialect, Options, Order, Program, Target, Tensor};
use clap::{Args, ValueEnum};

#[derive(Args)]
#[command(next_help_heading = "Execution")]
pub struct Execution {
    /// What to cut the work for: host, ipu-mk1, ipu-mk2, or a .json file
    #[arg(long, default_value = "host", value_parser = target)]
    target: String,
    /// The number of tiles: at most this many on an IPU, and as near to it as possible on the host
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    tiles: Option<u32>,
    /// The number of threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    threads: Option<u32>,
    /// Whether a slot's updates are folded strictly in order, or may be folded in runs
    #[arg(long, value_enum, default_value = "exact")]
    order: OrderName,
    /// What runs the steps
    #[arg(long, value_enum, default_value = "cpu")]
    backend: BackendName,
    /// Run the graph as it is written, with no rewrites and no fusion
    #[arg(long)]
    no_optimize: bool,
    /// Fail if two updates overwrite one slot
    #[arg(long)]
    unique_indices: bool,
    /// The most memory for a run's tensors, such as 512M or 4G [default: the machine's]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    memory_limit: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OrderName {
    Exact,
    Tiled,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendName {
    Cpu,
    Reference,
    Gpu,
}

impl Execution {
    pub fn options(&self) -> crate::Result<Options> {
        let target = match self.target.as_str() {
            "host" => Target::host(),
            "ipu-mk1" => Target::ipu_mk1(),
            "ipu-mk2" => Target::ipu_mk2(),
            file => Target::load(file)?,
        };
        let options = Options::default()
            .target(target)
            .order([Order::Exact, Order::Tiled][self.order as usize])
            .backend([Backend::Cpu, Backend::Reference, Backend::Gpu][self.backend as usize])
            .optimize(!self.no_optimize)
            .unique_indices(self.unique_indices);
        let options = self.tiles.into_iter().fold(options, |options, tiles| options.tiles(tiles as usize));
        let options =
            self.threads.into_iter().fold(options, |options, threads| options.threads(threads as usize));
        Ok(self.memory_limit.into_iter().fold(options, Options::memory_limit))
    }
}

#[derive(Args)]
pub struct Inputs {
    /// A file of inputs (.json, .npy, .npz, .safetensors or .pb), or the one input NAME from it
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<PathBuf>,
}

impl Inputs {
    /// A later file overrides an earlier one.
    pub fn load(&self, program: &Program) -> crate::Result<Vec<(String, Tensor<'static>)>> {
        let mut tensors: Vec<(String, Tensor)> = Vec::new();
        for argument in &self.inputs {
            // Both names and paths may hold an equals sign.
            let text = argument.to_str().filter(|_| !argument.exists()).unwrap_or_default();
            let cuts = || text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
            let named = cuts()
                .find(|(name, _)| program.graph().inputs().any(|input| input.0 == *name))
                .or(cuts().next().filter(|(_, file)| Path::new(file).exists()));
            let loaded = program.load_inputs(
                named.map_or(argument.as_path(), |(_, file)| Path::new(file)),
                named.map(|(name, _)| name),
            )?;
            tensors.retain(|(earlier, _)| loaded.iter().all(|(name, _)| name != earlier));
            tensors.extend(loaded);
        }
        Ok(tensors)
    }
}

#[derive(Args)]
pub struct Dims {
    /// The size of a named dimension
    #[arg(long = "dim", value_name = "NAME=N", value_parser = dim)]
    dims: Vec<(String, usize)>,
}

impl Dims {
    pub fn sizes(&self) -> Vec<(&str, usize)> {
        self.dims.iter().map(|(name, size)| (name.as_str(), *size)).collect()
    }
}

#[derive(Args)]
pub struct Dialect {
    /// In ONNX, keep ScatterReduce as the op of the domain ai.graphcore
    #[arg(long)]
    graphcore: bool,
}

impl Dialect {
    pub fn save(&self, graph: &Graph, path: &Path) -> crate::Result<()> {
        if self.graphcore && has_extension(path, "onnx") {
            graph.save_onnx(path, OnnxDialect::Graphcore)
        } else {
            graph.save(path)
        }
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// Refuses an output's name before any work is done for it.
pub fn ending_in(
    extensions: &'static [&'static str],
) -> impl clap::builder::TypedValueParser<Value = PathBuf> {
    clap::builder::TypedValueParser::try_map(clap::builder::PathBufValueParser::new(), move |path| {
        let known = extensions.iter().any(|extension| has_extension(&path, extension));
        if known { Ok(path) } else { Err(format!("it must end in .{}", extensions.join(", ."))) }
    })
}

fn target(text: &str) -> Result<String, &'static str> {
    let known = ["host", "ipu-mk1", "ipu-mk2"].contains(&text) || has_extension(Path::new(text), "json");
    if known { Ok(text.to_owned()) } else { Err("it must be host, ipu-mk1, ipu-mk2 or a .json file") }
}

fn dim(text: &str) -> Result<(String, usize), &'static str> {
    text.rsplit_once('=')
        .and_then(|(name, size)| Some((name.to_owned(), size.parse().ok()?)))
        .ok_or("it must be a name, `=` and a size")
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|known| *known == unit.to_uppercase().trim_end_matches(['B', 'I']));
    let size = number.trim().parse::<f64>().ok().filter(|size| *size >= 0.0).zip(power);
    size.map(|(size, power)| (size * 1024f64.powi(power as i32)) as usize)
        .ok_or("it must be a number, perhaps with K, M, G or T")
}
