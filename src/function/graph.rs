//! The graph of each function.

use super::signature::{Operand, Signature};
use super::{Function, INDICES, Indexed, Kind};
use crate::error::{Result, ensure};
use crate::ir::{Dim, Graph, Op, Type, ValueId};
use crate::ops::indexed::{Access, Addressing, Gather, Initial, Scatter, ScatterRule};
use crate::opset::BuiltIn;
use crate::program::Record;
use crate::tensor::{DType, Scalar, Tensor};

/// The name of the number of slots. With tuples, a number follows it for each coordinate but the first.
const SLOTS: &str = "slots";

/// Which coordinate of an index ranges over the size of this name, if one does.
pub(super) fn member_of(name: &str) -> Option<usize> {
    let number = name.strip_prefix(SLOTS)?;
    if number.is_empty() { Some(0) } else { number.parse().ok() }
}

pub(super) fn build(signature: &Signature) -> Result<Graph> {
    let mut writer = Writer { graph: Graph::default(), signature, function: signature.function };
    writer.graph.outputs = match signature.function.kind {
        Kind::Scatter => writer.scatter()?,
        Kind::Gather => vec![writer.gather()?],
        Kind::Softmax => vec![writer.softmax(BuiltIn::ScatterSoftmax)?],
        Kind::LogSoftmax => vec![writer.softmax(BuiltIn::ScatterLogSoftmax)?],
        Kind::LogSumExp => vec![writer.softmax(BuiltIn::ScatterLogSumExp)?],
        Kind::Propagate => writer.propagate()?,
        Kind::Dot => vec![writer.dot()?],
    };
    Ok(writer.graph)
}

/// The shapes around a scatter or gather.
struct Shapes {
    table: Vec<Dim>,
    indices: Vec<Dim>,
    updates: Vec<Dim>,
    access: Access,
}

struct Writer<'s> {
    graph: Graph,
    signature: &'s Signature,
    function: Function,
}

impl Writer<'_> {
    fn scatter(&mut self) -> Result<Vec<ValueId>> {
        let shapes = self.shapes()?;
        let mut data = self.input("data", &shapes.updates)?;
        let indices = self.indices(
            if self.function.indexed == Indexed::Segments { "offsets" } else { "indices" },
            &shapes.indices,
        )?;
        if let Some(wide) = self.function.widened {
            let narrow = self.graph.ty(data).dtype;
            ensure!(holds(wide, narrow), Dtype, "{wide} does not hold every value of {narrow}");
            data = self.add(BuiltIn::Cast.with("to", wide.name()), &[data])?;
        }
        let Some(&operand) = self.signature.operands.get(2) else {
            return self.reduce(data, indices, None, &shapes);
        };
        let own_size = |(axis, size): (usize, &Dim)| match operand.differs(axis) {
            true => self.graph.declare_size(format!("initial{axis}").into()),
            false => size.clone(),
        };
        let shape: Vec<Dim> = shapes.table.iter().enumerate().map(own_size).collect();
        let initial = self.like("initial", &shape, "data", data)?;
        self.reduce(data, indices, Some(initial), &shapes)
    }

    fn gather(&mut self) -> Result<ValueId> {
        let shapes = self.shapes()?;
        let data = self.input("data", &shapes.table)?;
        let indices = self.indices("indices", &shapes.indices)?;
        let shape = self.sizes(&shapes.updates)?;
        self.add(Gather(shapes.access).op(), &[data, indices, shape])
    }

    fn softmax(&mut self, op: BuiltIn) -> Result<ValueId> {
        let dtype = self.signature.operands[0].dtype;
        ensure!(dtype.is_float(), Dtype, "`data` is {dtype}, but must hold floats");
        let shapes = self.shapes()?;
        let data = self.input("data", &shapes.updates)?;
        let indices = self.indices("indices", &shapes.indices)?;
        self.add(op.with("axis", self.function.axis).with("axis_size", SLOTS), &[data, indices])
    }

    fn propagate(&mut self) -> Result<Vec<ValueId>> {
        let rank = self.signature.operands[0].rank;
        let row = self.dimensions(1..rank);
        let [nodes, edges, slots] =
            ["nodes", "edges", SLOTS].map(|name| vec![self.graph.declare_size(name.into())]);
        let take = Access::plain(Addressing::Take { axis: 0 }, false);
        let (name, indices, access) = match self.function.indexed {
            Indexed::Segments => (
                "offsets",
                vec![&slots[0] + &Dim::ONE],
                Access::plain(Addressing::Segments { axis: 0 }, true),
            ),
            _ => ("target", edges.clone(), take),
        };
        let shapes = Shapes {
            table: [&slots[..], &row].concat(),
            updates: [&edges[..], &row].concat(),
            indices,
            access,
        };
        let x = self.input("x", &[nodes, row].concat())?;
        let source = self.indices("source", &edges)?;
        let target = self.indices(name, &shapes.indices)?;
        let mut messages = self.add(Gather(take).op(), &[x, source])?;
        if let Some(&operand) = self.signature.operands.get(3) {
            ensure!(
                operand.rank <= rank,
                Shape,
                "`weight` has {} dimensions, but the messages have {rank}",
                operand.rank
            );
            let mut shape = broadcast(operand, &shapes.updates);
            let weight = self.like("weight", &shape, "x", x)?;
            shape.resize(rank, Dim::ONE);
            let shape = self.sizes(&shape)?;
            let weight = self.add(BuiltIn::Reshape.with("allowzero", true), &[weight, shape])?;
            let rows = messages;
            messages = self.add(BuiltIn::Mul.into(), &[weight, rows])?;
            if self.function.indexed == Indexed::Segments && self.graph.ty(weight).dtype.is_float() {
                let counted = self.within_segments(weight, target, &shapes)?;
                let surrogate = self.add(BuiltIn::Mul.into(), &[counted, rows])?;
                messages = self.add(BuiltIn::WithGradient.into(), &[messages, surrogate])?;
            }
        }
        self.reduce(messages, target, None, &shapes)
    }

    /// The weights, with 0 for each edge outside all segments. Its seed is 0, but that would not stop a NaN.
    fn within_segments(&mut self, weight: ValueId, offsets: ValueId, shapes: &Shapes) -> Result<ValueId> {
        let column = |rows: &[Dim]| [&rows[..1], &vec![Dim::ONE; rows.len() - 1]].concat();
        let (slots, edges) = (self.sizes(&column(&shapes.table))?, self.sizes(&column(&shapes.updates))?);
        let yes = self.graph.add_constant("yes", vec![true].into())?;
        let all = self.add(BuiltIn::Expand.into(), &[yes, slots])?;
        let is_within = self.add(Gather(shapes.access).op(), &[all, offsets, edges])?;
        let dtype = self.graph.ty(weight).dtype;
        let zero = self.graph.add_constant("zero", Tensor::from_scalar(dtype, Scalar::zero(dtype)))?;
        self.add(BuiltIn::Where.into(), &[is_within, weight, zero])
    }

    fn dot(&mut self) -> Result<ValueId> {
        let row = self.dimensions(1..self.signature.operands[0].rank);
        let [a_rows, b_rows, pairs] =
            ["a_rows", "b_rows", "pairs"].map(|name| vec![self.graph.declare_size(name.into())]);
        let a = self.input("a", &[&a_rows[..], &row].concat())?;
        let b = self.like("b", &[b_rows, row].concat(), "a", a)?;
        let a_indices = self.indices("a_indices", &pairs)?;
        let b_indices = self.indices("b_indices", &pairs)?;
        let take = Gather(Access::plain(Addressing::Take { axis: 0 }, false)).op();
        let mut rows = [self.add(take.clone(), &[a, a_indices])?, self.add(take, &[b, b_indices])?];
        // A product of two f16 may overflow where their dot product does not.
        let dtype = self.graph.ty(a).dtype;
        let is_widened = dtype.is_float() && dtype.accumulator() != dtype;
        if is_widened {
            for row in &mut rows {
                *row = self.add(BuiltIn::Cast.with("to", dtype.accumulator().name()), &[*row])?;
            }
        }
        let terms = self.add(BuiltIn::Mul.into(), &rows)?;
        let last_axis = self.graph.add_constant("last axis", vec![-1i64].into())?;
        let dots = self.add(BuiltIn::ReduceSum.with("keepdims", false), &[terms, last_axis])?;
        if is_widened { self.add(BuiltIn::Cast.with("to", dtype.name()), &[dots]) } else { Ok(dots) }
    }

    fn reduce(
        &mut self,
        updates: ValueId,
        indices: ValueId,
        initial: Option<ValueId>,
        shapes: &Shapes,
    ) -> Result<Vec<ValueId>> {
        let Function { reduction, include_initial, skips, ties, has_winners, .. } = self.function;
        let (start, table) = match initial {
            Some(initial) => (Initial::Tensor, initial),
            None => {
                (self.function.initial.map_or(Initial::Absent, Initial::Fill), self.sizes(&shapes.table)?)
            }
        };
        let rule = ScatterRule { reduction, include_initial, skips, ties };
        let record = if has_winners { Record::Winners } else { Record::Nothing };
        let scatter = Scatter {
            record,
            ..Scatter::following(rule, shapes.access, start, self.graph.ty(updates).dtype)
        };
        let names = &["output", "winners"][..1 + usize::from(has_winners)];
        self.graph.add_node("output", &scatter.op(), vec![Some(updates), Some(indices), Some(table)], names)
    }

    fn shapes(&mut self) -> Result<Shapes> {
        let Signature { operands, members, .. } = self.signature;
        let axis = self.function.axis as usize;
        let rank = operands[0].rank;
        let index = operands[INDICES];
        let (addressing, update_axes) = match self.function.indexed {
            Indexed::Slices | Indexed::ByRank => (Addressing::Take { axis }, index.rank),
            Indexed::Tuples => (Addressing::Tuples { batch: 0 }, index.rank - 1),
            Indexed::Elements => (Addressing::Broadcast { axis, grouped: false }, 1),
            Indexed::Segments => (Addressing::Segments { axis }, 1),
        };
        let middle = if self.function.kind == Kind::Gather { *members } else { update_axes };
        ensure!(
            axis + middle <= rank,
            Shape,
            "`indices` address {} axes, but `data` has {rank}",
            axis + middle
        );
        let outer = self.dimensions(0..axis);
        let inner = self.dimensions(axis + middle..rank);
        let counts = self.numbered("updates", update_axes);
        let slots = self.numbered(SLOTS, *members);
        let updates = [&outer[..], &counts, &inner].concat();
        let indices = match self.function.indexed {
            Indexed::Slices | Indexed::ByRank => counts,
            Indexed::Tuples => [counts, vec![Dim::from(*members)]].concat(),
            Indexed::Elements => {
                ensure!(
                    index.rank == rank,
                    Shape,
                    "`indices` has {} dimensions, but `data` has {rank}",
                    index.rank
                );
                broadcast(index, &updates)
            }
            Indexed::Segments => vec![&slots[0] + &Dim::ONE],
        };
        let access =
            Access::plain(addressing, self.function.skips || self.function.indexed == Indexed::Segments);
        Ok(Shapes { table: [outer, slots, inner].concat(), indices, updates, access })
    }

    /// A name for each of these axes of the data.
    fn dimensions(&mut self, axes: std::ops::Range<usize>) -> Vec<Dim> {
        axes.map(|axis| self.graph.declare_size(format!("d{axis}").into())).collect()
    }

    fn numbered(&mut self, stem: &str, count: usize) -> Vec<Dim> {
        let name = |number: usize| if number == 0 { stem.to_owned() } else { format!("{stem}{number}") };
        (0..count).map(|number| self.graph.declare_size(name(number).into())).collect()
    }

    /// Declares the next operand.
    fn input(&mut self, name: &str, shape: &[Dim]) -> Result<ValueId> {
        let Operand { dtype, rank, .. } = self.signature.operands[self.graph.inputs.len()];
        ensure!(rank == shape.len(), Shape, "`{name}` has {rank} dimensions, but must have {}", shape.len());
        self.graph.push_input(name, Type::new(dtype, shape.to_vec()), None)
    }

    fn indices(&mut self, name: &str, shape: &[Dim]) -> Result<ValueId> {
        let indices = self.input(name, shape)?;
        let dtype = self.graph.ty(indices).dtype;
        ensure!(dtype.is_integer(), Dtype, "`{name}` is {dtype}, but must hold integers");
        Ok(indices)
    }

    /// Declares the next operand, which must have the dtype of `other`.
    fn like(&mut self, name: &str, shape: &[Dim], other_name: &str, other: ValueId) -> Result<ValueId> {
        let value = self.input(name, shape)?;
        let [own, other] = [value, other].map(|value| self.graph.ty(value).dtype);
        ensure!(own == other, Dtype, "`{name}` is {own}, but `{other_name}` is {other}");
        Ok(value)
    }

    fn sizes(&mut self, shape: &[Dim]) -> Result<ValueId> {
        self.add(BuiltIn::Sizes.with("sizes", shape.to_vec()), &[])
    }

    fn add(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.graph.add_named_after(op.name(), &op, inputs)
    }
}

/// The shape of an operand that lines up with `shape` from the first axis.
fn broadcast(operand: Operand, shape: &[Dim]) -> Vec<Dim> {
    let size = |(axis, size): (usize, &Dim)| if operand.differs(axis) { Dim::ONE } else { size.clone() };
    shape.iter().take(operand.rank).enumerate().map(size).collect()
}

/// Whether every value of `narrow` is one of `wide`.
fn holds(wide: DType, narrow: DType) -> bool {
    let is_larger = wide.size() > narrow.size();
    if wide.is_integer() && narrow.is_integer() {
        return wide == narrow || (is_larger && wide.integer_range().0 <= narrow.integer_range().0);
    }
    wide == narrow || narrow == DType::Bool || (is_larger && wide.is_float())
}
