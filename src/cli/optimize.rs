//! `strew optimize`

use super::dims::Dims;
use super::outcome::Outcome;
use super::reading::GraphFile;
use super::writing::GraphOutput;

#[derive(clap::Args)]
pub struct OptimizeCommand {
    #[command(flatten)]
    graph: GraphFile,
    #[command(flatten)]
    dims: Dims,
    #[command(flatten)]
    output: GraphOutput,
}

impl OptimizeCommand {
    pub fn execute(self) -> Outcome {
        let output = self.output.file()?;
        let graph = self.dims.put_into(self.graph.load_graph(&self.dims.registry())?)?;
        Ok(self.output.dialect.save(&graph.optimized()?, &output)?)
    }
}
