//! An op's definition as a section of the op reference.

use std::fmt;

use super::OpDefinition;
use super::definition::{DTypes, Port};

impl fmt::Display for OpDefinition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "## {}\n\n{}\n", self.name, self.doc)?;
        writeln!(f, "- Inputs: {}", ports(&self.inputs))?;
        writeln!(f, "- Outputs: {}", ports(&self.outputs))?;
        for (name, rule) in &self.attributes {
            let default = match &rule.default {
                Some(default) => format!("; default {default}"),
                None if rule.required => "; required".to_owned(),
                None => String::new(),
            };
            writeln!(f, "- `{name}` ({}{default}): {}", rule.describe(), rule.doc)?;
        }
        if !self.formula.is_empty() {
            writeln!(f, "- Formula: `{}`", self.formula.join("`; `"))?;
        }
        let Some(example) = &self.example else { return Ok(()) };
        writeln!(f, "\n```text")?;
        for (name, value) in &example.attributes {
            writeln!(f, "{name}: {value}")?;
        }
        for (arrow, tensors) in [("", &example.inputs), ("-> ", &example.outputs)] {
            for (name, tensor) in tensors.iter().filter(|(_, tensor)| !tensor.is_null()) {
                writeln!(
                    f,
                    "{arrow}{name} = {} {}",
                    tensor["dtype"].as_str().unwrap_or_default(),
                    tensor["data"]
                )?;
            }
        }
        writeln!(f, "```")
    }
}

fn ports(ports: &[Port]) -> String {
    let describe = |port: &Port| {
        let notes = [
            port.optional.then(|| "optional".to_owned()),
            port.variadic.then(|| "one or more".to_owned()),
            (port.dtypes != DTypes::Any).then(|| port.dtypes.describe().to_owned()),
            port.like
                .as_ref()
                .filter(|like| **like != port.name)
                .map(|like| format!("the dtype of `{like}`")),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
        if notes.is_empty() { format!("`{}`", port.name) } else { format!("`{}` ({notes})", port.name) }
    };
    if ports.is_empty() {
        "none".to_owned()
    } else {
        ports.iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}
