//! Bodies: checked as graphs of scalars, then compiled, or applied to whole tensors and differentiated.

use crate::error::{Error, Result, ensure, fault};
use crate::ir::{Body, Dim, Fragment, Graph, Node, Operand, Type};
use crate::ops::elementwise::{Application, Elementwise, TieRule};
use crate::opset::Assembler;
use crate::program::{Expr, ExprBuilder};
use crate::tensor::DType;

/// A graph whose inputs are the left operands and then the right ones. Each node is an elementwise
/// primitive, or has a gradient rule of its own and expands to such.
pub(super) struct CheckedBody(Graph, Expr);

impl CheckedBody {
    pub fn new(body: &Body, dtypes: &[DType]) -> Result<CheckedBody> {
        let counts = [body.left.len(), body.right.len(), body.outputs.len()];
        let checked = match counts == [dtypes.len(); 3] {
            true => check(body, dtypes),
            false => Err(fault!(
                Arity,
                "the body has {} left operands, {} right ones and {} outputs, but the node has {} tensors",
                counts[0],
                counts[1],
                counts[2],
                dtypes.len()
            )),
        };
        checked.map_err(|error| error.inside_body().in_attribute("operator"))
    }

    pub fn expr(&self) -> Expr {
        self.1.clone()
    }

    /// Adds the body's ops to `f`, on tensors that broadcast against each other.
    pub fn apply<'a>(&'a self, f: &'a Fragment, left: &[Operand], right: &[Operand]) -> Applied<'a> {
        let constant = |value: &crate::ir::Value| {
            value.fact.constant.clone().map_or(Operand::Absent, |tensor| f.constant(tensor))
        };
        let mut values: Vec<Operand> = self.0.values.iter().map(constant).collect();
        for (input, &operand) in self.0.inputs.iter().zip(left.iter().chain(right)) {
            values[input.value.0] = operand;
        }
        for node in self.computing_nodes() {
            let inputs =
                node.inputs.iter().map(|input| input.map_or(Operand::Absent, |value| values[value.0]));
            values[node.outputs[0].0] = f.add(node.op.clone(), inputs);
        }
        Applied { body: self, f, values }
    }

    fn computing_nodes(&self) -> impl DoubleEndedIterator<Item = &Node> {
        self.0.nodes.iter().filter(|node| self.0.fact(node.outputs[0]).constant.is_none())
    }
}

/// A graph of elementwise primitives as one expression.
fn compile(graph: &Graph) -> Expr {
    let mut builder = ExprBuilder::default();
    let mut terms = vec![0; graph.values.len()];
    for (position, input) in graph.inputs.iter().enumerate() {
        terms[input.value.0] = builder.input(position, graph.ty(input.value).dtype);
    }
    for (term, value) in terms.iter_mut().zip(&graph.values) {
        if let Some(constant) = &value.fact.constant {
            *term = builder.constant(constant.get(0), constant.dtype());
        }
    }
    for node in &graph.nodes {
        let Some(Elementwise(function)) = node.operator_as() else { continue };
        let operands: Vec<_> = node.inputs.iter().map(|input| input.map(|value| terms[value.0])).collect();
        terms[node.outputs[0].0] = function.formula(&mut builder, &operands);
    }
    builder.finish(graph.outputs.iter().map(|value| terms[value.0]).collect())
}

fn check(body: &Body, dtypes: &[DType]) -> Result<CheckedBody> {
    let mut assembler = Assembler::default();
    for (side, names) in [("left", &body.left), ("right", &body.right)] {
        for (position, (name, &dtype)) in names.iter().zip(dtypes).enumerate() {
            let added = assembler.graph.add_input(name, Type::new(dtype, Vec::<Dim>::new()), None);
            assembler.defined(name, added.map_err(|error| error.under(position).under(side)));
        }
    }
    for (name, tensor) in &body.constants {
        let added = assembler.graph.add_constant(name, tensor.clone());
        assembler.defined(name, added.map_err(|error| error.under(name.as_str()).under("constants")));
    }
    assembler.add_nodes(&body.nodes);
    for (position, (name, &dtype)) in body.outputs.iter().zip(dtypes).enumerate() {
        let found = assembler.lookup(name).and_then(|value| {
            let Some(value) = value else { return Ok(()) };
            let found = assembler.graph.ty(value).dtype;
            ensure!(found == dtype, Dtype, "result `{name}` is {found}, but its operand is {dtype}");
            assembler.graph.add_output(value);
            Ok(())
        });
        if let Err(error) = found {
            assembler.report(error.under(position).under("outputs"));
        }
    }
    let written = assembler.finish()?;
    let graph = written.inlined(&|_| true)?;
    let is_foreign = |node: &&Node| {
        node.operator_as::<Elementwise>().is_none() && graph.fact(node.outputs[0]).constant.is_none()
    };
    let foreign = graph.nodes.iter().filter(is_foreign).map(|node| {
        fault!(Unsupported, "{} is not an elementwise op", node.op.name()).in_node(&node.name).under("nodes")
    });
    Error::gather(foreign.collect())?;
    if let Some((name, ty)) = graph.types().find(|(_, ty)| !ty.shape.is_empty()) {
        return Err(fault!(Shape, "`{name}` is {ty}, but must be a scalar"));
    }
    Ok(CheckedBody(written.inlined(&|node| node.operator.derives_gradient())?, compile(&graph)))
}

/// A body applied to tensors.
pub(super) struct Applied<'a> {
    body: &'a CheckedBody,
    f: &'a Fragment,
    /// For each value of the body.
    values: Vec<Operand>,
}

impl Applied<'_> {
    /// The gradients of one node's inputs, each with its position.
    fn through(&self, node: &Node, g: Operand) -> Vec<(usize, Operand)> {
        let graph = &self.body.0;
        let mut site = graph.site(node);
        site.seeded = &[true];
        let output = node.outputs[0];
        let Some(&Elementwise(function)) = node.operator_as() else {
            let rule = Fragment::default();
            let _ = node.operator.gradient(&site, &rule);
            return self.f.include(rule.finish(), |operand| match operand {
                Operand::Input(position) => {
                    node.input(position).map_or(Operand::Absent, |input| self.values[input.0])
                }
                Operand::Output(_) => self.values[output.0],
                _ => g,
            });
        };
        let wires = crate::opset::Wires::new(&site, self.f);
        let wire = |value: crate::ir::ValueId| wires.wire(self.values[value.0], graph.ty(value).dtype);
        let operands = node.inputs.iter().map(|input| input.map(wire)).collect();
        let application = Application { wires, function, operands, result: wire(output) };
        // Equal shares at a tie would depend on the grouping.
        let gradients = application.pull_back(wires.wire(g, graph.ty(output).dtype), TieRule::Leftmost);
        gradients
            .into_iter()
            .enumerate()
            .filter_map(|(position, term)| Some((position, term?.operand)))
            .collect()
    }

    pub fn results(&self) -> Vec<Operand> {
        self.body.0.outputs.iter().map(|value| self.values[value.0]).collect()
    }

    /// From the gradients of the results to those of the left and of the right operands. `None` is zero.
    pub fn pull_back(&self, seeds: &[Option<Operand>]) -> [Vec<Option<Operand>>; 2] {
        let graph = &self.body.0;
        let f = self.f;
        let mut gradients: Vec<Option<Operand>> = vec![None; graph.values.len()];
        let accumulate = |total: &mut Option<Operand>, term: Operand| {
            *total = Some(total.map_or(term, |total| f.add("Add", [total, term])));
        };
        for (output, seed) in graph.outputs.iter().zip(seeds) {
            seed.iter().for_each(|&seed| accumulate(&mut gradients[output.0], seed));
        }
        for node in self.body.computing_nodes().rev() {
            let Some(g) = gradients[node.outputs[0].0] else { continue };
            for (position, term) in self.through(node, g) {
                node.input(position).iter().for_each(|input| accumulate(&mut gradients[input.0], term));
            }
        }
        let (left, right) = graph.inputs.split_at(seeds.len());
        [left, right].map(|side| side.iter().map(|input| gradients[input.value.0]).collect())
    }
}

impl CheckedBody {
    /// The gradient of `a` in `l . a . r`.
    pub fn pull_back_middle(
        &self,
        f: &Fragment,
        [l, a, r]: [&[Operand]; 3],
        seeds: &[Option<Operand>],
    ) -> Vec<Option<Operand>> {
        let first = self.apply(f, l, a);
        let [to_first, _] = self.apply(f, &first.results(), r).pull_back(seeds);
        let [_, to_middle] = first.pull_back(&to_first);
        to_middle
    }
}
