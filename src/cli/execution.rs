//! The flags that say how a graph is compiled and run.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::outcome::warn;
use crate::format::Format;
use crate::lowered::{Model, Runnable};
use crate::{Accumulation, Backend, Options, Order, Result, Target};

#[derive(Args)]
#[command(next_help_heading = "Execution")]
pub struct Execution {
    /// What to cut the work for: host, ipu-mk1, ipu-mk2, or a .json file
    #[arg(long, default_value = "host", value_parser = parse_target)]
    target: TargetName,
    /// The number of tiles: at most this many on an IPU, and as near to it as possible on the host
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    tiles: Option<u32>,
    /// The number of threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    threads: Option<u32>,
    /// How a slot's updates are grouped [default: accurate, and on an IPU tiled]
    #[arg(long, value_enum)]
    order: Option<OrderName>,
    /// What scatters of f16 and bf16 accumulate in
    #[arg(long, value_enum, default_value = "wide")]
    accumulate: AccumulationName,
    /// What runs the steps
    #[arg(long, value_enum, default_value = "cpu")]
    backend: BackendName,
    /// Run the graph as it is written, with no rewrites and no fusion
    #[arg(long)]
    no_optimize: bool,
    /// Fail if two updates overwrite one slot
    #[arg(long)]
    unique_indices: bool,
    /// The most memory for the inputs, and for a run, such as 512M or 4G [default: the machine's]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    memory_limit: Option<usize>,
}

#[derive(Clone)]
enum TargetName {
    Known(Target),
    File(PathBuf),
}

#[derive(Clone, Copy, ValueEnum)]
enum OrderName {
    Accurate,
    Exact,
    Tiled,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum AccumulationName {
    /// In f32, rounding once at the end
    Wide,
    /// In the dtype itself, rounding at every update
    Dtype,
}

impl From<AccumulationName> for Accumulation {
    fn from(name: AccumulationName) -> Accumulation {
        match name {
            AccumulationName::Wide => Accumulation::Wide,
            AccumulationName::Dtype => Accumulation::Dtype,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendName {
    Cpu,
    Reference,
    Gpu,
}

impl Execution {
    pub fn compile(&self, model: Model) -> Result<Runnable> {
        let options = self.options()?;
        if let Model::Lowered(listing) = &model {
            let has_other_target = options.target != Target::host() && options.target != listing.target;
            let has_other_order = options.order.is_some_and(|order| order != listing.order);
            if has_other_target || has_other_order || self.tiles.is_some() || self.no_optimize {
                warn(&["a program runs as written, so --target, --tiles, --order and --no-optimize change nothing".into()]);
            }
        }
        model.compile(&options)
    }

    pub fn options(&self) -> Result<Options> {
        let target = match &self.target {
            TargetName::Known(target) => target.clone(),
            TargetName::File(path) => Target::load(path)?,
        };
        let backend = match self.backend {
            BackendName::Cpu => Backend::Cpu,
            BackendName::Reference => Backend::Reference,
            BackendName::Gpu => Backend::Gpu,
        };
        let mut options = Options::default()
            .target(target)
            .backend(backend)
            .accumulate(self.accumulate.into())
            .optimize(!self.no_optimize)
            .unique_indices(self.unique_indices);
        options.order = self.order.map(|order| match order {
            OrderName::Accurate => Order::Accurate,
            OrderName::Exact => Order::Exact,
            OrderName::Tiled => Order::Tiled,
        });
        if let Some(tiles) = self.tiles {
            options = options.tiles(tiles as usize);
        }
        if let Some(threads) = self.threads {
            options = options.threads(threads as usize);
        }
        if let Some(bytes) = self.memory_limit {
            options = options.memory_limit(bytes);
        }
        Ok(options)
    }
}

fn parse_target(text: &str) -> Result<TargetName, &'static str> {
    match Target::named(text) {
        Some(target) => Ok(TargetName::Known(target)),
        None if Format::of(Path::new(text), None) == Some(Format::Json) => Ok(TargetName::File(text.into())),
        None => Err("it must be host, ipu-mk1, ipu-mk2 or a .json file"),
    }
}

fn parse_bytes(text: &str) -> Result<usize, &'static str> {
    const RULE: &str = "it must be a number, perhaps with K, M, G or T";
    let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let unit_bytes: u64 = match unit.to_uppercase().trim_end_matches(['B', 'I']) {
        "" => 1,
        "K" => 1 << 10,
        "M" => 1 << 20,
        "G" => 1 << 30,
        "T" => 1 << 40,
        _ => return Err(RULE),
    };
    match number.trim().parse::<f64>() {
        Ok(number) if number >= 0.0 => Ok((number * unit_bytes as f64) as usize),
        _ => Err(RULE),
    }
}
