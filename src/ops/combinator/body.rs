//! Bodies: checked as graphs of scalars, then compiled, or applied to whole tensors and differentiated.

use crate::error::{Error, Result, ensure, fault};
use crate::ir::{Body, Fragment, Graph, Node, Operand, Type, ValueId};
use crate::ops::elementwise::{Application, Elementwise, TieRule};
use crate::opset::{Assembler, Wire, Wires};
use crate::program::{Expr, ExprBuilder};
use crate::size::Dim;
use crate::tensor::DType;

/// For each operand of a body, its gradient. `None` is zero.
pub(super) type Cotangents<'a> = Vec<Option<Wire<'a>>>;

pub(super) struct CheckedBody {
    /// Its inputs are the left operands and then the right ones. Each node is an elementwise primitive, or
    /// expands to such and has a gradient rule of its own.
    graph: Graph,
    pub expr: Expr,
}

impl CheckedBody {
    pub fn new(body: &Body, dtypes: &[DType]) -> Result<CheckedBody> {
        check(body, dtypes).map_err(|error| error.inside_body().in_attribute("operator"))
    }

    /// Adds the body's ops, on tensors that broadcast against each other.
    pub fn apply<'a, 'b>(&'b self, left: &[Wire<'a>], right: &[Wire<'a>]) -> Applied<'a, 'b> {
        let w = left[0].wires();
        let graph = &self.graph;
        let mut values = Vec::new();
        for value in &graph.values {
            let placeholder = || w.wire(Operand::Absent, value.fact.ty.dtype);
            values.push(value.fact.constant.clone().map_or_else(placeholder, |tensor| w.constant(tensor)));
        }
        for (input, &operand) in graph.inputs.iter().zip(left.iter().chain(right)) {
            values[input.value.0] = operand;
        }
        for node in self.computing_nodes() {
            let inputs: Vec<_> = node.inputs.iter().map(|input| input.map(|value| values[value.0])).collect();
            let output = node.outputs[0];
            values[output.0] = w.node(node.op.clone(), inputs, graph.ty(output).dtype);
        }
        Applied { body: self, w, values }
    }

    /// The gradient of `middle` in `before . middle . after`.
    pub fn pull_back_middle<'a>(
        &self,
        before: &[Wire<'a>],
        middle: &[Wire<'a>],
        after: &[Wire<'a>],
        seeds: &[Option<Wire<'a>>],
    ) -> Result<Cotangents<'a>> {
        let first = self.apply(before, middle);
        let to_first = self.apply(&first.results(), after).pull_back(seeds)?.left;
        Ok(first.pull_back(&to_first)?.right)
    }

    fn computing_nodes(&self) -> impl DoubleEndedIterator<Item = &Node> {
        self.graph.nodes.iter().filter(|node| self.graph.fact(node.outputs[0]).constant.is_none())
    }
}

fn check(body: &Body, dtypes: &[DType]) -> Result<CheckedBody> {
    let scalars: Vec<Type> = dtypes.iter().map(|&dtype| Type::new(dtype, Vec::<Dim>::new())).collect();
    let written = assemble(body, &scalars)?;
    let flat = written.inlined(&|_| true)?;
    let is_foreign = |node: &&Node| {
        node.operator_as::<Elementwise>().is_none() && flat.fact(node.outputs[0]).constant.is_none()
    };
    let refuse = |node: &Node| {
        fault!(Unsupported, "{} is not an elementwise op", node.op.name()).in_node(&node.name).under("nodes")
    };
    Error::gather(flat.nodes.iter().filter(is_foreign).map(refuse).collect())?;
    for (name, ty) in flat.types() {
        ensure!(ty.shape.is_empty(), Shape, "`{name}` is {ty}, but must be a scalar");
    }
    Ok(CheckedBody {
        graph: written.inlined(&|node| node.operator.derives_gradient())?,
        expr: compile(&flat),
    })
}

/// The body as a graph, for operands of these types.
pub(super) fn assemble(body: &Body, types: &[Type]) -> Result<Graph> {
    let Body { left, right, outputs, .. } = body;
    ensure!(
        [left.len(), right.len(), outputs.len()] == [types.len(); 3],
        Arity,
        "the body has {} left operands, {} right ones and {} outputs, but the node has {} tensors",
        left.len(),
        right.len(),
        outputs.len(),
        types.len()
    );
    let mut assembler = Assembler::default();
    for (side, names) in [("left", &body.left), ("right", &body.right)] {
        for (position, (name, ty)) in names.iter().zip(types).enumerate() {
            let added = assembler.graph.add_input(name, ty.clone(), None);
            assembler.defined(name, added.map_err(|error| error.under(position).under(side)));
        }
    }
    for (name, tensor) in &body.constants {
        let added = assembler.graph.add_constant(name, tensor.clone());
        assembler.defined(name, added.map_err(|error| error.under(name.as_str()).under("constants")));
    }
    assembler.add_nodes(body.nodes.iter().cloned());
    for (position, (name, ty)) in body.outputs.iter().zip(types).enumerate() {
        if let Err(error) = add_result(&mut assembler, name, ty) {
            assembler.report(error.under(position).under("outputs"));
        }
    }
    assembler.finish()
}

fn add_result(assembler: &mut Assembler, name: &str, ty: &Type) -> Result<()> {
    let Some(value) = assembler.lookup(name)? else { return Ok(()) };
    let found = assembler.graph.ty(value);
    ensure!(
        found.dtype == ty.dtype,
        Dtype,
        "result `{name}` is {}, but its operand is {}",
        found.dtype,
        ty.dtype
    );
    ensure!(found.shape == ty.shape, Shape, "result `{name}` is {found}, but its operand is {ty}");
    assembler.graph.add_output(value);
    Ok(())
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

/// A body applied to tensors.
pub(super) struct Applied<'a, 'b> {
    body: &'b CheckedBody,
    w: Wires<'a>,
    /// For each value of the body.
    values: Vec<Wire<'a>>,
}

pub(super) struct Sides<'a> {
    pub left: Cotangents<'a>,
    pub right: Cotangents<'a>,
}

impl<'a> Applied<'a, '_> {
    pub fn results(&self) -> Vec<Wire<'a>> {
        self.body.graph.outputs.iter().map(|value| self.values[value.0]).collect()
    }

    /// From the gradients of the results to those of the operands.
    pub fn pull_back(&self, seeds: &[Option<Wire<'a>>]) -> Result<Sides<'a>> {
        let graph = &self.body.graph;
        let mut gradients: Cotangents = vec![None; graph.values.len()];
        for (&output, &seed) in graph.outputs.iter().zip(seeds) {
            accumulate(&mut gradients, Some(output), seed);
        }
        for node in self.body.computing_nodes().rev() {
            let Some(g) = gradients[node.outputs[0].0] else { continue };
            for (&input, term) in node.inputs.iter().zip(self.through(node, g)?) {
                accumulate(&mut gradients, input, term);
            }
        }
        let mut left: Cotangents = graph.inputs.iter().map(|input| gradients[input.value.0]).collect();
        let right = left.split_off(seeds.len());
        Ok(Sides { left, right })
    }

    /// The gradients of one node's inputs.
    fn through(&self, node: &Node, g: Wire<'a>) -> Result<Cotangents<'a>> {
        let operands: Vec<Option<Wire>> =
            node.inputs.iter().map(|input| input.map(|value| self.values[value.0])).collect();
        let result = self.values[node.outputs[0].0];
        if let Some(&Elementwise(function)) = node.operator_as() {
            // Equal shares at a tie would depend on the grouping.
            return Ok(
                Application { wires: self.w, function, operands, result }.pull_back(g, TieRule::Leftmost)
            );
        }
        let mut site = self.body.graph.site(node);
        site.seeded = &[true];
        let rule = Fragment::default();
        node.operator.gradient(&site, &rule)?;
        let outside = |operand: Operand| match operand {
            Operand::Input(position) => {
                operands.get(position).copied().flatten().map_or(Operand::Absent, |wire| wire.operand)
            }
            Operand::Output(_) => result.operand,
            _ => g.operand,
        };
        let mut gradients = vec![None; operands.len()];
        for (position, gradient) in self.w.fragment().include(rule.finish(), outside) {
            if let Some(Some(operand)) = operands.get(position) {
                gradients[position] = Some(self.w.wire(gradient, operand.dtype));
            }
        }
        Ok(gradients)
    }
}

fn accumulate<'a>(gradients: &mut Cotangents<'a>, value: Option<ValueId>, term: Option<Wire<'a>>) {
    if let Some((value, term)) = value.zip(term) {
        let total = &mut gradients[value.0];
        *total = Some(total.map_or(term, |total| total + term));
    }
}
