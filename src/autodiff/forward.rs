//! Forward mode. A gradient `J' v` is linear in its seed `v`, and its gradient by that seed, along `u`, is
//! `J u`. So two reverse sweeps give the exact transpose of one, and the first then is dead code.

use super::sweep::Sweep;
use crate::error::Result;
use crate::ir::{Graph, ValueId};

impl Graph {
    /// The graph of the derivative in a given direction: forward mode.
    ///
    /// It keeps this graph's inputs and outputs. It adds an input `X.tangent` for each `X` in `wrt`, and an
    /// output `Y.tangent` for each `Y` in `of`. Empty lists mean what they do in [`Graph::grad`], of which
    /// this is the exact transpose, at ties and zeros too. The two compose in any order.
    pub fn tangent(&self, of: &[&str], wrt: &[&str]) -> Result<Graph> {
        let targets = self.targets(wrt)?;
        let outputs = self.differentiated_outputs(of)?;
        let mut graph = self.clone();
        graph.assert_guessed_ranks();
        let directions = targets.iter().map(|&target| graph.add_input_like(target, "tangent", None));
        let directions: Vec<ValueId> = directions.collect::<Result<_>>()?;

        let mut first = Sweep::new(&mut graph, targets.iter().copied());
        let mut seeds = Vec::new();
        for &output in &outputs {
            seeds.push((output, first.zeros_like(output)?));
        }
        first.run(&seeds)?;
        let mut transposed_seeds = Vec::new();
        for (&target, direction) in targets.iter().zip(directions) {
            transposed_seeds.push((first.total_or_zeros(target)?, direction));
        }

        let mut second = Sweep::new(&mut graph, seeds.iter().map(|&(_, seed)| seed));
        second.take_shapes_from(self);
        second.run(&transposed_seeds)?;
        let tangents = seeds.iter().map(|&(_, seed)| second.total_or_zeros(seed));
        let tangents: Vec<ValueId> = tangents.collect::<Result<_>>()?;
        for (&output, tangent) in outputs.iter().zip(tangents) {
            graph.add_output_named_after(output, "tangent", tangent)?;
        }

        let mut kept = graph.needed_nodes(graph.outputs.iter().copied());
        kept[..self.nodes.len()].fill(true);
        graph.retain_nodes(&kept);
        Ok(graph)
    }
}
