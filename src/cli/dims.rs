//! The flag `--dim`.

use clap::Args;

use crate::error::fault;
use crate::lowered::Runnable;
use crate::opset::OfferedSizes;
use crate::{Call, Graph, Registry, Result};

#[derive(Args)]
pub struct Dims {
    /// The size of a named dimension
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,
}

impl Dims {
    /// One under which an attribute such as `axis_size` may use these names, though no input has them.
    pub fn registry(&self) -> Registry {
        Registry::new()
            .offering(OfferedSizes::Named(self.dims.iter().map(|(name, _)| name.clone()).collect()))
    }

    pub fn put_into(&self, graph: Graph) -> Result<Graph> {
        if self.dims.is_empty() { Ok(graph) } else { graph.with_sizes(&self.sizes()) }
    }

    /// A call with these inputs and sizes.
    pub fn call<'a>(&'a self, program: &Runnable, inputs: impl Into<Call<'a>>) -> Result<Call<'a>> {
        if let Runnable::Lowered(_) = program {
            self.refuse_for_program()?;
        }
        Ok(inputs.into().sizes(&self.sizes()))
    }

    pub fn refuse_for_program(&self) -> Result<()> {
        match self.dims.first() {
            Some((name, _)) => {
                Err(fault!(Input, "a lowered program has numbers for its sizes, and none called `{name}`"))
            }
            None => Ok(()),
        }
    }

    pub fn sizes(&self) -> Vec<(&str, usize)> {
        self.dims.iter().map(|(name, size)| (name.as_str(), *size)).collect()
    }
}

fn parse_dim(text: &str) -> Result<(String, usize), &'static str> {
    const RULE: &str = "it must be a name, `=` and a size";
    let (name, size) = text.rsplit_once('=').ok_or(RULE)?;
    let size = size.parse().map_err(|_| RULE)?;
    Ok((name.to_owned(), size))
}
