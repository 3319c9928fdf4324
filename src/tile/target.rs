//! The machines that plans are made for.

use crate::error::{Result, ensure};
use crate::limits;

/// The machine that work is cut for. Whichever it is, the tiles run on this one. The default is the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target(Option<Ipu>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ipu {
    pub name: String,
    pub tiles: usize,
    pub tile_bytes: usize,
    pub clock_hz: f64,
    pub workers: usize,
    pub exchange_bytes_per_cycle: usize,
    pub available_memory_proportion: f64,
}

impl Ipu {
    pub fn mk2() -> Ipu {
        Ipu {
            name: "ipu-mk2".into(),
            tiles: 1472,
            tile_bytes: 638_976,
            clock_hz: 1.325e9,
            workers: 6,
            exchange_bytes_per_cycle: 4,
            available_memory_proportion: 0.6,
        }
    }
}

impl Target {
    /// This machine, tuned for speed.
    pub fn host() -> Target {
        Target(None)
    }

    /// Graphcore's GC2: 1,216 tiles of 256 KiB.
    pub fn ipu_mk1() -> Target {
        Target(Some(Ipu {
            name: "ipu-mk1".into(),
            tiles: 1216,
            tile_bytes: 262_144,
            clock_hz: 1.6e9,
            ..Ipu::mk2()
        }))
    }

    /// Graphcore's GC200: 1,472 tiles of 624 KiB.
    pub fn ipu_mk2() -> Target {
        Target(Some(Ipu::mk2()))
    }

    pub(crate) fn named(name: &str) -> Option<Target> {
        match name {
            "host" => Some(Target::host()),
            "ipu-mk1" => Some(Target::ipu_mk1()),
            "ipu-mk2" => Some(Target::ipu_mk2()),
            _ => None,
        }
    }

    pub(crate) fn custom(ipu: Ipu) -> Result<Target> {
        ensure!(
            ipu.tiles <= limits::TILES,
            Limit,
            "{} tiles are above the limit of {}",
            ipu.tiles,
            limits::TILES
        );
        Ok(Target(Some(ipu)))
    }

    pub(crate) fn ipu(&self) -> Option<&Ipu> {
        self.0.as_ref()
    }
}
