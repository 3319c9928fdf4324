//! What a compiler reads of a node, as JSON.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use crate::ir::{Attribute, MappedOp, NodeRef, Operand, ScatterSetup};

#[derive(Serialize)]
struct Described<'a> {
    name: &'a str,
    op: &'a str,
    attributes: IndexMap<&'a str, &'a Attribute>,
    inputs: Vec<Option<&'a str>>,
    outputs: Vec<Option<&'a str>>,
    index_form: Option<String>,
    setup: Option<Value>,
    grad_ops: Option<Vec<Value>>,
}

/// Its `name`, `op`, `attributes`, `inputs` and `outputs`; its `index_form` and `setup`, or null; and its `grad_ops`,
/// or null if it has no gradient.
impl Serialize for NodeRef<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let setup = self.scatter_setup();
        let described = Described {
            name: self.name(),
            op: self.op().name(),
            attributes: self.op().attributes().collect(),
            inputs: self.inputs(),
            outputs: self.outputs(),
            index_form: setup.as_ref().map(|setup| setup.index_form.to_string()),
            setup: setup.as_ref().map(setup_fields),
            grad_ops: self.grad_ops().ok().map(|ops| ops.iter().map(grad_op_fields).collect()),
        };
        described.serialize(serializer)
    }
}

impl NodeRef<'_> {
    /// The node with its setup and its grad ops, as `strew check --json` gives it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a node is written as strict JSON")
    }
}

impl ScatterSetup {
    /// Its fields, as `strew check --json` gives them.
    pub fn to_json(&self) -> String {
        setup_fields(self).to_string()
    }
}

fn setup_fields(setup: &ScatterSetup) -> Value {
    json!({
        "axis": setup.axis,
        "axis_size": setup.axis_size,
        "reduction": setup.reduction.name(),
        "group_size": setup.group_size,
        "index_broadcast": setup.index_broadcast,
        "index_form": setup.index_form.to_string(),
        "expanded_index_shape": setup.expanded_index_shape,
        "has_initial_values": setup.has_initial_values,
        "include_initial": setup.include_initial,
        "skips_out_of_range": setup.skips_out_of_range,
        "ties": setup.ties.name(),
        "available_memory_proportion": setup.available_memory_proportion,
        "backward_shape": setup.backward_shape,
        "init": setup.init.map(Attribute::from),
    })
}

fn grad_op_fields(mapped: &MappedOp) -> Value {
    let operand = |operand: &Operand| match *operand {
        Operand::Input(index) => json!({"kind": "input", "index": index}),
        Operand::Output(index) => json!({"kind": "output", "index": index}),
        Operand::OutputGrad(index) => json!({"kind": "output_grad", "index": index}),
        Operand::Local { op, output } => json!({"kind": "local", "op": op, "index": output}),
        Operand::Absent => json!({"kind": "absent"}),
    };
    json!({
        "op": mapped.op().name(),
        "attributes": IndexMap::<_, _>::from_iter(mapped.op().attributes()),
        "input_mapper": Vec::from_iter(mapped.input_mapper().iter().map(operand)),
        "output_map": mapped.output_map(),
    })
}
