//! A plan as text that fits a screen.

use std::fmt;

use indexmap::IndexMap;

use super::{Plan, PlannedStep};

pub(super) const CYCLES_CAVEAT: &str = "Cycles are estimates from a model, never measured on an IPU.";

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let target = &self.target;
        writeln!(f, "target {}: {} tiles of {}", target.name, target.tiles, bytes(target.tile_bytes as u64))?;
        let mut rules: IndexMap<&str, Vec<&str>> = IndexMap::new();
        for rewrite in &self.rewrites {
            rules.entry(&rewrite.rule).or_default().extend(rewrite.nodes.iter().map(String::as_str));
        }
        for (rule, nodes) in rules {
            writeln!(f, "rewrite {rule}: {}", abridged(&nodes))?;
        }
        for (number, step) in self.steps.iter().enumerate() {
            writeln!(
                f,
                "{number:>3} {} on {}: {} -> {}",
                step.kind,
                step.backend,
                abridged(&step.nodes),
                bytes(step.output_bytes)
            )?;
            step.details(target.clock_hz).iter().try_for_each(|line| writeln!(f, "      {line}"))?;
        }
        if target.clock_hz.is_some() {
            writeln!(f, "{CYCLES_CAVEAT}")?;
        }
        Ok(())
    }
}

impl PlannedStep {
    /// The lines that describe the cut.
    pub(super) fn details(&self, clock_hz: Option<f64>) -> Vec<String> {
        let Some((size, split)) = self.extent.zip(self.split) else { return Vec::new() };
        let mut lines = vec![
            format!(
                "groups {} / {}, slots {} / {}, columns {} / {}, updates {} / {} (size / parts)",
                size.groups,
                split.groups,
                size.slots,
                split.slots,
                size.columns,
                split.columns,
                size.updates,
                split.updates
            ),
            format!(
                "tiles {}, passes {}, fullest tile {}",
                self.tiles.len(),
                self.passes,
                bytes(self.worst_tile_bytes)
            ),
        ];
        if let Some(clock_hz) = clock_hz {
            let total = self.estimated_cycles;
            let phases = self.cycles;
            lines.push(format!(
                "estimated cycles {total} ({:.1} us): exchange {}, compute {}, merge {}",
                total as f64 / clock_hz * 1e6,
                phases.exchange,
                phases.compute,
                phases.merge
            ));
        }
        let real = || self.tiles.iter().filter_map(|tile| tile.real_updates);
        if let Some((least, most)) = real().min().zip(real().max()) {
            let mean = real().sum::<usize>() as f64 / self.tiles.len() as f64;
            lines.push(format!("real updates a tile: least {least}, mean {mean:.1}, most {most}"));
        }
        lines
    }
}

/// The first few distinct names.
pub(super) fn abridged(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 3;
    let names: indexmap::IndexSet<&str> = names.iter().map(AsRef::as_ref).collect();
    let shown = names.iter().take(SHOWN).copied().collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

pub(super) fn bytes(count: u64) -> String {
    match ["B", "KiB", "MiB", "GiB"].into_iter().enumerate().rfind(|(power, _)| count >> (10 * power) > 0) {
        None | Some((0, _)) => format!("{count} B"),
        Some((power, unit)) => format!("{:.1} {unit}", count as f64 / (1u64 << (10 * power)) as f64),
    }
}
