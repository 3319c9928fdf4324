//! `strew ops`

use std::io::Write;

use crate::OpDefinition;

use super::outcome::Outcome;

#[derive(clap::Args)]
pub struct OpsCommand {
    /// The op whose definition and example to show
    name: Option<String>,
}

impl OpsCommand {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        if let Some(name) = &self.name {
            return Ok(write!(out, "{}", OpDefinition::find(name)?)?);
        }
        for op in OpDefinition::all() {
            writeln!(out, "{:20} {}", op.name(), op.doc())?;
        }
        Ok(())
    }
}
