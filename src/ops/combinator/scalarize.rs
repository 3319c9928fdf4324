//! Turns a body on small arrays into one on their scalars, by running it on arrays of names.

use ndarray::{ArrayD, ArrayViewD, Axis, Dimension, IxDyn};

use super::body::assemble;
use crate::error::{Result, ensure, fault};
use crate::ir::{Body, Checks, Graph, NamedNode, Node, Op, Site, Type, ValueId, known};
use crate::limits;
use crate::ops::elementwise::Elementwise;
use crate::ops::indexed::OnnxGather;
use crate::ops::layout::{Concat, Expand, Reshape, Slice, Transpose};
use crate::ops::matmul::MatMul;
use crate::ops::reduce::ReduceAxes;
use crate::opset::BuiltIn;
use crate::program::Reduction;
use crate::tensor::Tensor;

/// A scalar of the new body, by its number.
type Name = usize;

/// `types` are those of the operands. The scalars of each come in row-major order.
pub(super) fn scalarize(body: &Body, types: &[Type]) -> Result<Body> {
    let written = assemble(body, types)?;
    if types.iter().all(|ty| ty.shape.is_empty()) {
        return Ok(body.clone());
    }
    let graph = written.inlined(&|node| ArrayOp::of(node).is_none())?;
    let mut scalarizer = Scalarizer {
        graph: &graph,
        body: Body::new(&[], &[], &[]),
        names: 0,
        arrays: vec![None; graph.values.len()],
    };
    for (position, input) in graph.inputs.iter().enumerate() {
        let shape = scalarizer.shape(input.value)?;
        let array = ArrayD::from_shape_simple_fn(shape, || scalarizer.fresh());
        let side =
            if position < types.len() { &mut scalarizer.body.left } else { &mut scalarizer.body.right };
        side.extend(array.iter().copied().map(text));
        scalarizer.arrays[input.value.0] = Some(array);
    }
    for node in graph.nodes.iter().filter(|node| !graph.fact(node.outputs[0]).is_known()) {
        let array = scalarizer.run(node).map_err(|error| error.in_node(&node.name).under("nodes"))?;
        scalarizer.arrays[node.outputs[0].0] = Some(array);
    }
    for &output in &graph.outputs {
        // Each result gets a name of its own, though two may be one scalar.
        for &scalar in &scalarizer.array(output)? {
            let result = scalarizer.add(BuiltIn::Identity.into(), &[Some(scalar)])?;
            scalarizer.body.outputs.push(text(result));
        }
    }
    Ok(scalarizer.body)
}

fn text(name: Name) -> String {
    format!("scalar {name}")
}

/// The ops that work on arrays in a body. Any other must expand to these.
enum ArrayOp<'a> {
    Elementwise,
    Reshape,
    Expand,
    Slice,
    Transpose(&'a Transpose),
    Concat { axis: i64 },
    Take { axis: i64 },
    MatMul,
    Reduce(&'a ReduceAxes, BuiltIn),
}

impl ArrayOp<'_> {
    /// Any inputs after these are shapes, axes or indices.
    fn most_operands(&self) -> usize {
        match self {
            ArrayOp::Elementwise | ArrayOp::Concat { .. } | ArrayOp::MatMul => usize::MAX,
            ArrayOp::Reshape
            | ArrayOp::Expand
            | ArrayOp::Slice
            | ArrayOp::Transpose(_)
            | ArrayOp::Take { .. }
            | ArrayOp::Reduce(..) => 1,
        }
    }

    fn of(node: &Node) -> Option<ArrayOp<'_>> {
        if let Some(reduce) = node.operator_as::<ReduceAxes>() {
            return match reduce.reduction {
                Reduction::Sum => Some(ArrayOp::Reduce(reduce, BuiltIn::Add)),
                Reduction::Mul => Some(ArrayOp::Reduce(reduce, BuiltIn::Mul)),
                Reduction::Max => Some(ArrayOp::Reduce(reduce, BuiltIn::Max)),
                Reduction::Min => Some(ArrayOp::Reduce(reduce, BuiltIn::Min)),
                _ => None,
            };
        }
        if let Some(&OnnxGather::Take(axis)) = node.operator_as() {
            return Some(ArrayOp::Take { axis });
        }
        let rules = [
            node.operator_as::<Elementwise>().map(|_| ArrayOp::Elementwise),
            node.operator_as::<Reshape>().map(|_| ArrayOp::Reshape),
            node.operator_as::<Expand>().map(|_| ArrayOp::Expand),
            node.operator_as::<Slice>().map(|_| ArrayOp::Slice),
            node.operator_as::<Transpose>().map(ArrayOp::Transpose),
            node.operator_as::<Concat>().map(|&Concat { axis }| ArrayOp::Concat { axis }),
            node.operator_as::<MatMul>().map(|_| ArrayOp::MatMul),
        ];
        rules.into_iter().flatten().next()
    }
}

struct Scalarizer<'g> {
    graph: &'g Graph,
    body: Body,
    names: usize,
    /// For each value of the graph, its scalars.
    arrays: Vec<Option<ArrayD<Name>>>,
}

impl Scalarizer<'_> {
    fn run(&mut self, node: &Node) -> Result<ArrayD<Name>> {
        let Some(rule) = ArrayOp::of(node) else {
            let error = fault!(Unsupported, "{} cannot work on the arrays of a body", node.op.name());
            return Err(error
                .with_help("use elementwise ops, MatMul, reductions, reshapes, Expand, Slice, Transpose, Concat or Gather"));
        };
        let site = self.graph.site(node);
        let shape = self.shape(node.outputs[0])?;
        let mut inputs = Vec::new();
        for input in node.inputs.iter().take(rule.most_operands()) {
            inputs.push(input.map(|value| self.array(value)).transpose()?);
        }
        let present: Vec<ArrayViewD<Name>> = inputs.iter().flatten().map(|input| input.view()).collect();
        let first = present[0].clone();
        // Inference has checked every shape, so what ndarray could refuse here does not happen.
        let scalars: Vec<Name> = match rule {
            ArrayOp::Elementwise => self.elementwise(node, &inputs, &shape)?,
            ArrayOp::Reshape => first.iter().copied().collect(),
            ArrayOp::Expand => known(first.broadcast(shape.clone()))?.iter().copied().collect(),
            ArrayOp::Slice => {
                let all: Vec<Name> = first.iter().copied().collect();
                Slice::positions(&site)?.into_iter().map(|position| all[position]).collect()
            }
            ArrayOp::Transpose(transpose) => {
                first.permuted_axes(transpose.order(site.rank(0))?).iter().copied().collect()
            }
            ArrayOp::Concat { axis } => {
                let joined = ndarray::concatenate(Axis(site.axis(axis, 0)?), &present);
                known(joined.ok())?.iter().copied().collect()
            }
            ArrayOp::Take { axis } => take(&site, &first, axis)?,
            ArrayOp::MatMul => self.multiply(first, present[1].clone(), &shape)?,
            ArrayOp::Reduce(reduce, op) => {
                self.reduce(first, &known(reduce.axes(&site, &mut Checks::default())?)?, op)?
            }
        };
        known(ArrayD::from_shape_vec(shape, scalars).ok())
    }

    fn elementwise(
        &mut self,
        node: &Node,
        inputs: &[Option<ArrayD<Name>>],
        shape: &IxDyn,
    ) -> Result<Vec<Name>> {
        let mut spread = Vec::new();
        for input in inputs {
            spread.push(input.as_ref().map(|input| known(input.broadcast(shape.clone()))).transpose()?);
        }
        let mut results = Vec::new();
        for place in ndarray::indices(shape.clone()) {
            let operands: Vec<Option<Name>> =
                spread.iter().map(|input| Some(input.as_ref()?[&place])).collect();
            results.push(self.add(node.op.clone(), &operands)?);
        }
        Ok(results)
    }

    /// A vector is a matrix of one row on the left, and of one column on the right.
    fn multiply(
        &mut self,
        left: ArrayViewD<Name>,
        right: ArrayViewD<Name>,
        shape: &IxDyn,
    ) -> Result<Vec<Name>> {
        let batch = &shape.slice()[..left.ndim().max(right.ndim()).saturating_sub(2)];
        let left = if left.ndim() == 1 { left.insert_axis(Axis(0)) } else { left };
        let right = if right.ndim() == 1 { right.insert_axis(Axis(1)) } else { right };
        let batched =
            |matrices: &ArrayViewD<Name>| [batch, &matrices.shape()[matrices.ndim() - 2..]].concat();
        let left = known(left.broadcast(batched(&left)))?;
        let right = known(right.broadcast(batched(&right)))?;
        let rows = Vec::from_iter(left.lanes(Axis(batch.len() + 1)));
        let columns = Vec::from_iter(right.lanes(Axis(batch.len())));
        let rows = rows.chunks(left.shape()[batch.len()]);
        let columns = columns.chunks(right.shape()[batch.len() + 1]);
        let mut results = Vec::new();
        for (rows, columns) in rows.zip(columns) {
            for row in rows {
                for column in columns {
                    let product = |(&a, &b)| self.add(BuiltIn::Mul.into(), &[Some(a), Some(b)]);
                    let products = row.iter().zip(column).map(product).collect::<Result<Vec<_>>>()?;
                    results.push(self.fold(BuiltIn::Add, &products)?);
                }
            }
        }
        Ok(results)
    }

    fn reduce(&mut self, array: ArrayViewD<Name>, axes: &[usize], op: BuiltIn) -> Result<Vec<Name>> {
        let len = axes.iter().map(|&axis| array.shape()[axis]).product();
        let mut order: Vec<usize> = (0..array.ndim()).collect();
        order.sort_by_key(|axis| axes.contains(axis));
        let scalars: Vec<Name> = array.permuted_axes(order).iter().copied().collect();
        scalars.chunks(len).map(|terms| self.fold(op, terms)).collect()
    }

    fn fold(&mut self, op: BuiltIn, terms: &[Name]) -> Result<Name> {
        terms[1..].iter().try_fold(terms[0], |total, &term| self.add(op.into(), &[Some(total), Some(term)]))
    }

    fn add(&mut self, op: Op, operands: &[Option<Name>]) -> Result<Name> {
        let most = limits::BODY_NODES;
        ensure!(self.names < most, Limit, "the body takes more than {most} steps on scalars");
        let result = self.fresh();
        let inputs = operands.iter().map(|operand| operand.map(text).unwrap_or_default()).collect();
        self.body.nodes.push(NamedNode { op, name: None, inputs, outputs: vec![text(result)] });
        Ok(result)
    }

    fn fresh(&mut self) -> Name {
        self.names += 1;
        self.names - 1
    }

    /// The scalars of a value that has been computed, or is a constant.
    fn array(&mut self, value: ValueId) -> Result<ArrayD<Name>> {
        if let Some(array) = &self.arrays[value.0] {
            return Ok(array.clone());
        }
        let tensor = known(self.graph.fact(value).tensor())?;
        let array = ArrayD::from_shape_simple_fn(self.shape(value)?, || self.fresh());
        for (&name, scalar) in array.iter().zip(tensor.scalars()) {
            self.body.constants.push((text(name), Tensor::from_scalar(tensor.dtype(), scalar)));
        }
        self.arrays[value.0] = Some(array.clone());
        Ok(array)
    }

    fn shape(&self, value: ValueId) -> Result<IxDyn> {
        let ty = self.graph.ty(value);
        let most = limits::BODY_ARRAY;
        let is_small = ty.element_count().is_some_and(|count| (1..=most).contains(&count));
        let name = self.graph.name(value);
        ensure!(is_small, Limit, "`{name}` is {ty}, but an array of a body has 1 to {most} elements");
        Ok(IxDyn(&known(ty.sizes())?))
    }
}

fn take(site: &Site, table: &ArrayViewD<Name>, axis: i64) -> Result<Vec<Name>> {
    let axis = site.axis(axis, 0)?;
    let size = table.shape()[axis] as i128;
    let Some(indices) = site.fact(1).integers() else {
        return Err(fault!(Unsupported, "the indices of a Gather in a body must be a few constants"));
    };
    let mut slots = Vec::new();
    for index in indices {
        ensure!(
            (-size..size).contains(&index),
            IndexOutOfRange,
            "index {index} is outside [{}, {size})",
            -size
        );
        slots.push(index.rem_euclid(size) as usize);
    }
    Ok(table.select(Axis(axis), &slots).iter().copied().collect())
}
