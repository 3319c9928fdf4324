//! Graphs, tensors and targets in JSON.

mod graph;
#[cfg(test)]
mod schema;
mod tensor;
mod tree;
mod write;

pub(crate) use graph::{read_graph, read_type};
pub(crate) use tensor::read_tensor;
pub(super) use tensor::read_tensors;
pub(crate) use tree::{Json, read};
pub(super) use write::write_tensors;

use crate::error::{Result, ensure};
use crate::tile::{Ipu, Target};

pub(super) fn read_target(json: &Json) -> Result<Target> {
    let counts = ["tiles", "tile_bytes", "workers", "exchange_bytes_per_cycle"];
    let others = ["$schema", "description", "name", "clock_hz", "clock_ghz", "available_memory_proportion"];
    json.check_keys(&[&counts[..], &others].concat())?;
    let count = |json: &Json| {
        let count = json.size()?;
        ensure!(count > 0, Parse, "it is 0, but must be at least 1");
        Ok(count)
    };
    let positive = |most: f64| {
        move |json: &Json| {
            let value = json.number()?.to_f64();
            ensure!(value > 0.0 && value <= most, Parse, "it is {value}, but must be in (0, {most}]");
            Ok(value)
        }
    };
    let clock_hz = json.optional("clock_hz", positive(1e12))?;
    let clock_ghz = json.optional("clock_ghz", positive(1e3))?;
    ensure!(clock_hz.is_none() || clock_ghz.is_none(), Parse, "give `clock_hz` or `clock_ghz`, not both");
    let mk2 = Ipu::mk2();
    Target::custom(Ipu {
        name: json.optional("name", Json::text)?.unwrap_or("custom").to_owned(),
        tiles: json.required("tiles", count)?,
        tile_bytes: json.required("tile_bytes", count)?,
        clock_hz: clock_hz.or(clock_ghz.map(|ghz| ghz * 1e9)).unwrap_or(mk2.clock_hz),
        workers: json.optional("workers", count)?.unwrap_or(mk2.workers),
        exchange_bytes_per_cycle: json
            .optional("exchange_bytes_per_cycle", count)?
            .unwrap_or(mk2.exchange_bytes_per_cycle),
        available_memory_proportion: json
            .optional("available_memory_proportion", positive(1.0))?
            .unwrap_or(mk2.available_memory_proportion),
    })
}
