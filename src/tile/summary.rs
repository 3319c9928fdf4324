//! A plan as text that fits a screen.

use std::fmt;

use indexmap::{IndexMap, IndexSet};

use super::{Cycles, Plan, PlannedExtent, PlannedStep};
use crate::error::{counted, printable};

pub(super) const CYCLES_CAVEAT: &str = "Cycles are estimates from a model, never measured on an IPU.";

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut print = |line: &str| writeln!(f, "{}", printable(line));
        print(&format!("target {}", self.heading()))?;
        for (rule, nodes) in self.nodes_by_rule() {
            print(&format!("rewrite {rule}: {}", abridged(&nodes)))?;
        }
        for (number, step) in self.steps.iter().enumerate() {
            // An IPU's steps only stand in on a back end, so naming that would mislead.
            let place = if self.is_for_ipu() { String::new() } else { format!(" on {}", step.backend) };
            let nodes = abridged(&step.nodes);
            print(&format!("{number:>3} {}{place}: {nodes} -> {}", step.kind, bytes(step.output_bytes)))?;
            for line in step.details(self.target.clock_hz) {
                print(&format!("      {line}"))?;
            }
        }
        for line in self.totals() {
            print(&line)?;
        }
        if self.is_for_ipu() {
            print(CYCLES_CAVEAT)?;
        }
        Ok(())
    }
}

impl Plan {
    pub(super) fn is_for_ipu(&self) -> bool {
        self.target.clock_hz.is_some()
    }

    pub(super) fn heading(&self) -> String {
        let target = &self.target;
        format!("{}: {} of {}", target.name, counted(target.tiles, "tile"), bytes(target.tile_bytes as u64))
    }

    /// Only an IPU's plan has any.
    pub(super) fn totals(&self) -> Vec<String> {
        let Some(clock_hz) = self.target.clock_hz else { return Vec::new() };
        let cycles =
            self.steps.iter().map(|step| step.likeliest_cycles().total()).fold(0, u64::saturating_add);
        let cut = self.steps.iter().filter(|step| step.extent.is_some()).count();
        let mut line = format!("total: {}", timed(cycles, clock_hz));
        if cut < self.steps.len() {
            line += &format!(
                " in {cut} of {}; only scatters and gathers are modelled",
                counted(self.steps.len(), "step")
            );
        }
        let mut lines = vec![line];
        lines.extend(self.price_of_the_order());
        let numbered = self.steps.iter().enumerate();
        if let Some((number, fullest)) = numbered.rev().max_by_key(|(_, step)| step.worst_tile_bytes) {
            let percent = 100.0 * fullest.worst_tile_bytes as f64 / self.target.tile_bytes as f64;
            let memory = bytes(fullest.worst_tile_bytes);
            lines.push(format!("fullest tile: {memory}, {percent:.0}% of its memory, in step {number}"));
        }
        lines
    }

    fn price_of_the_order(&self) -> Option<String> {
        self.steps.iter().find(|step| step.tiled_cycles.is_some())?;
        let own: f64 = self.steps.iter().map(|step| step.estimated_cycles as f64).sum();
        let tiled: f64 =
            self.steps.iter().map(|step| step.tiled_cycles.unwrap_or(step.estimated_cycles) as f64).sum();
        Some(format!("the order `exact` takes {:.1} times the cycles of `tiled`", own / tiled.max(1.0)))
    }

    fn nodes_by_rule(&self) -> IndexMap<&str, Vec<&str>> {
        let mut rules: IndexMap<&str, Vec<&str>> = IndexMap::new();
        for rewrite in &self.rewrites {
            rules.entry(&rewrite.rule).or_default().extend(rewrite.nodes.iter().map(String::as_str));
        }
        rules
    }
}

impl PlannedStep {
    /// With the given indices, if there were any.
    pub(super) fn likeliest_cycles(&self) -> Cycles {
        self.real_cycles.unwrap_or(self.cycles)
    }

    /// The lines that describe the cut.
    pub(super) fn details(&self, clock_hz: Option<f64>) -> Vec<String> {
        let joined = self
            .joined
            .then(|| "joined: it shares one walk over the indices with the step before".to_owned());
        let Some(extent) = self.extent else { return Vec::from_iter(joined) };
        let fullest = bytes(self.worst_tile_bytes);
        let mut lines = vec![
            self.cut(extent),
            format!("tiles {}, passes {}, fullest tile {fullest}", self.tiles.len(), self.passes),
        ];
        lines.extend(self.choice().filter(|_| clock_hz.is_none()));
        if let Some(clock_hz) = clock_hz {
            let cycles = self.likeliest_cycles();
            let Cycles { exchange, compute, merge } = cycles;
            let total = timed(cycles.total(), clock_hz);
            if self.kind == "gather" {
                lines.push(total);
                lines.push(format!(
                    "stage 1, each tile picks the rows that it has: exchange {exchange}, compute {compute}"
                ));
                lines.push(match self.has_two_stages() {
                    true => format!("stage 2, tiles exchange their candidates and pick again: {merge}"),
                    false => "stage 2 is not needed, since each tile has all the slots".to_owned(),
                });
            } else {
                lines.push(format!("{total}: exchange {exchange}, compute {compute}, merge {merge}"));
            }
        }
        lines.extend(self.skew());
        lines.extend(joined);
        lines
    }

    /// Whether it is a gather whose slots are split.
    pub(super) fn has_two_stages(&self) -> bool {
        let slots = self.extent.map_or(0, |extent| extent.slots);
        self.kind == "gather" && self.tiles.iter().any(|tile| tile.slots != [0, slots])
    }

    fn choice(&self) -> Option<String> {
        let mut line = format!("strategy {}: {}", self.strategy.as_ref()?, self.reason.as_ref()?);
        if let Some(routing) = &self.routing {
            line += &format!("; routing {routing}");
        }
        Some(line)
    }

    fn cut(&self, extent: PlannedExtent) -> String {
        let dimension = |size: usize, name: &str, parts: Option<usize>| match parts {
            Some(parts @ 2..) => format!("{} in {parts} parts", counted(size, name)),
            _ => counted(size, name),
        };
        let dimensions = [
            dimension(extent.groups, "group", self.split.map(|split| split.groups)),
            dimension(extent.slots, "slot", self.split.map(|split| split.slots)),
            dimension(extent.columns, "column", self.split.map(|split| split.columns)),
            dimension(extent.updates, "update", self.split.map(|split| split.updates)),
        ];
        dimensions.join(", ")
    }

    fn skew(&self) -> Option<String> {
        let counts: Vec<usize> = self.tiles.iter().filter_map(|tile| tile.real_updates).collect();
        let least = counts.iter().min()?;
        let most = counts.iter().max()?;
        let mean = counts.iter().map(|&count| count as f64).sum::<f64>() / counts.len() as f64;
        let mut line = format!("real updates a tile: least {least}, mean {mean:.1}, most {most}");
        if self.real_cycles.is_some() {
            line += &format!("; spread evenly, the step would take {} cycles", self.estimated_cycles);
        }
        Some(line)
    }
}

fn timed(cycles: u64, clock_hz: f64) -> String {
    let microseconds = cycles as f64 / clock_hz * 1e6;
    format!("estimated cycles {cycles} ({microseconds:.1} us)")
}

/// The first few distinct names.
pub(super) fn abridged(names: &[impl AsRef<str>]) -> String {
    const MOST_SHOWN: usize = 3;
    let names: IndexSet<&str> = names.iter().map(AsRef::as_ref).collect();
    let shown: Vec<&str> = names.iter().take(MOST_SHOWN).copied().collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub(super) fn bytes(count: u64) -> String {
    const KIB: u64 = 1 << 10;
    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;
    let in_units = |unit_bytes: u64, unit: &str| format!("{:.1} {unit}", count as f64 / unit_bytes as f64);
    match count {
        0..KIB => format!("{count} B"),
        KIB..MIB => in_units(KIB, "KiB"),
        MIB..GIB => in_units(MIB, "MiB"),
        GIB.. => in_units(GIB, "GiB"),
    }
}
