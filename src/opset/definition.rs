//! Op definitions, as read from `ops/*.json`, and the checks of inputs and outputs that follow from them.

use indexmap::IndexMap;
use serde::Deserialize;

use super::attributes::AttributeRule;
use crate::error::{Result, ensure, fault};
use crate::ir::Fact;
use crate::tensor::DType;

/// What an op takes and gives. It displays as the op's section of the reference, in Markdown.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OpDefinition {
    #[serde(rename = "$schema", default)]
    _schema: serde::de::IgnoredAny,
    pub(crate) name: String,
    pub(crate) doc: String,
    /// Whether the op is strew's own, which ONNX lacks.
    #[serde(default)]
    #[cfg_attr(not(feature = "onnx"), expect(dead_code))]
    pub(crate) own: bool,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    #[serde(default)]
    pub(crate) attributes: IndexMap<String, AttributeRule>,
    /// The statements that compute the outputs, unless the op is a primitive.
    #[serde(default)]
    pub(crate) formula: Vec<String>,
    /// The statements that compute the inputs' gradients, where the derived ones would be unstable or slow.
    #[serde(default)]
    pub(crate) gradient: Vec<String>,
    pub(crate) example: Option<Example>,
}

/// An input or an output.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Port {
    pub name: String,
    #[serde(default)]
    pub dtypes: DTypes,
    /// The input whose dtype this one must share.
    pub like: Option<String>,
    #[serde(default)]
    pub optional: bool,
    /// One or more values. For the last port only.
    #[serde(default)]
    pub variadic: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DTypes {
    #[default]
    Any,
    Numeric,
    Float,
    Integer,
    Bool,
}

/// A node's attributes, inputs and outputs, as JSON.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Example {
    #[serde(default)]
    pub attributes: serde_json::Map<String, serde_json::Value>,
    pub inputs: serde_json::Map<String, serde_json::Value>,
    pub outputs: serde_json::Map<String, serde_json::Value>,
}

impl DTypes {
    fn admits(self, dtype: DType) -> bool {
        match self {
            DTypes::Any => true,
            DTypes::Numeric => dtype != DType::Bool,
            DTypes::Float => dtype.is_float(),
            DTypes::Integer => dtype.is_integer(),
            DTypes::Bool => dtype == DType::Bool,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            DTypes::Any => "any dtype",
            DTypes::Numeric => "an integer or float dtype",
            DTypes::Float => "a float dtype",
            DTypes::Integer => "an integer dtype",
            DTypes::Bool => "the dtype bool",
        }
    }
}

impl OpDefinition {
    /// The op's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One line on what it computes.
    pub fn doc(&self) -> &str {
        &self.doc
    }

    pub(crate) fn input(&self, position: usize) -> Option<&Port> {
        port_at(&self.inputs, position)
    }

    pub(crate) fn parse(json: &str) -> Result<OpDefinition> {
        serde_json::from_str(json).map_err(|cause| fault!(Parse, "not an op definition: {cause}"))
    }

    /// `inputs` and `outputs` say which positions the node fills.
    pub(crate) fn check_arity(&self, inputs: &[bool], outputs: &[bool]) -> Result<()> {
        self.check_ports("inputs", &self.inputs, inputs)?;
        // Any output may be skipped, as long as one is left.
        ensure!(outputs.contains(&true), Arity, "{} needs an output, but the node names none", self.name);
        self.check_count("outputs", &self.outputs, outputs.len())
    }

    pub(crate) fn check_dtypes(&self, inputs: &[Option<&Fact>]) -> Result<()> {
        let dtype_at = |position: usize| inputs.get(position).copied().flatten().map(|fact| fact.ty.dtype);
        for position in 0..inputs.len() {
            let (Some(dtype), Some(port)) = (dtype_at(position), port_at(&self.inputs, position)) else {
                continue;
            };
            let name = &port.name;
            let model = port.like.as_ref().and_then(|like| {
                Some((like, dtype_at(self.inputs.iter().position(|port| port.name == *like)?)?))
            });
            let error = match model {
                Some((like, expected)) if expected != dtype => {
                    fault!(
                        Dtype,
                        "input {position} (`{name}`) is {dtype}, but must be {expected} like `{like}`"
                    )
                }
                _ if !port.dtypes.admits(dtype) => {
                    fault!(
                        Dtype,
                        "input {position} (`{name}`) is {dtype}, but must have {}",
                        port.dtypes.describe()
                    )
                }
                _ => continue,
            };
            return Err(error.under(position).under("inputs"));
        }
        Ok(())
    }

    fn check_ports(&self, what: &str, ports: &[Port], filled: &[bool]) -> Result<()> {
        self.check_count(what, ports, filled.len())?;
        for position in 0..ports.len().max(filled.len()) {
            if let Some(port) = port_at(ports, position).filter(|port| !port.optional || port.variadic)
                && filled.get(position) != Some(&true)
            {
                let error = fault!(
                    Arity,
                    "{} needs input {position} (`{}`), which the node lacks",
                    self.name,
                    port.name
                );
                return Err(error.under(what));
            }
        }
        Ok(())
    }

    fn check_count(&self, what: &str, ports: &[Port], count: usize) -> Result<()> {
        if count > 0 && port_at(ports, count - 1).is_none() {
            let error =
                fault!(Arity, "{} has at most {} {what}, but the node gives {count}", self.name, ports.len());
            return Err(error.under(what));
        }
        Ok(())
    }
}

fn port_at(ports: &[Port], position: usize) -> Option<&Port> {
    ports.get(position).or(ports.last().filter(|port| port.variadic))
}
