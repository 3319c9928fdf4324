//! `strew ops`

use std::io::Write;

use crate::OpDefinition;

use super::outcome::Outcome;

#[derive(clap::Args)]
pub struct Ops {
    /// The op whose definition and example to show
    name: Option<String>,
}

impl Ops {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        match &self.name {
            Some(name) => write!(out, "{}", OpDefinition::find(name)?)?,
            None => OpDefinition::all()
                .iter()
                .try_for_each(|op| writeln!(out, "{:20} {}", op.name(), op.doc()))?,
        }
        Ok(())
    }
}
