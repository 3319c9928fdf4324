//! Reads an IPU from JSON.

use super::value::Json;
use crate::error::{Result, ensure, fault};
use crate::tile::{Ipu, Target};

pub(in crate::format) fn read_target(json: Json) -> Result<Target> {
    let target = json.object_with(&[
        "$schema",
        "description",
        "name",
        "tiles",
        "tile_bytes",
        "clock_hz",
        "clock_ghz",
        "workers",
        "exchange_bytes_per_cycle",
        "available_memory_proportion",
    ])?;
    let usual = Ipu::mk2();
    let hertz = target.optional("clock_hz", |json| positive(json, 1e12))?;
    let gigahertz = target.optional("clock_ghz", |json| positive(json, 1e3))?;
    let clock_hz = match (hertz, gigahertz) {
        (Some(_), Some(_)) => return Err(fault!(Parse, "give `clock_hz` or `clock_ghz`, not both")),
        (Some(hertz), None) => hertz,
        (None, Some(gigahertz)) => gigahertz * 1e9,
        (None, None) => usual.clock_hz,
    };
    let exchange = target.optional("exchange_bytes_per_cycle", count)?;
    let proportion = target.optional("available_memory_proportion", |json| positive(json, 1.0))?;
    Target::custom(Ipu {
        name: target.optional("name", Json::string)?.unwrap_or_else(|| "custom".to_owned()),
        tiles: target.required("tiles", count)?,
        tile_bytes: target.required("tile_bytes", count)?,
        clock_hz,
        workers: target.optional("workers", count)?.unwrap_or(usual.workers),
        exchange_bytes_per_cycle: exchange.unwrap_or(usual.exchange_bytes_per_cycle),
        available_memory_proportion: proportion.unwrap_or(usual.available_memory_proportion),
    })
}

pub(super) fn count(json: Json) -> Result<usize> {
    let count = json.size()?;
    ensure!(count > 0, Parse, "it is 0, but must be at least 1");
    Ok(count)
}

pub(super) fn positive(json: Json, most: f64) -> Result<f64> {
    let value = json.number()?.to_f64();
    ensure!(value > 0.0 && value <= most, Parse, "it is {value}, but must be in (0, {most}]");
    Ok(value)
}
