//! Typed nodes for rules. A gradient reads as its algebra, and a wrong op or attribute does not compile:
//! `y * (g - (g * y).sum([axis]))`.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Range, Sub};

use super::BuiltIn;
use crate::error::Code;
use crate::ir::{Fragment, Op, Operand, Site};
use crate::size::Dim;
use crate::tensor::{DType, Scalar, Tensor};

/// Where a rule gets the values around its node, makes constants, and gives its results.
#[derive(Clone, Copy)]
pub(crate) struct Wires<'a> {
    pub site: &'a Site<'a>,
    fragment: &'a Fragment,
}

/// A value of a [`Fragment`], and its dtype.
#[derive(Clone, Copy)]
pub(crate) struct Wire<'a> {
    wires: Wires<'a>,
    pub operand: Operand,
    pub dtype: DType,
}

/// What may stand beside a wire in arithmetic: another, or a number, which takes the wire's dtype.
pub(crate) trait Term<'a> {
    fn beside(self, wire: Wire<'a>) -> Wire<'a>;
}

impl<'a> Term<'a> for Wire<'a> {
    fn beside(self, _: Wire<'a>) -> Wire<'a> {
        self
    }
}

impl<'a> Term<'a> for f64 {
    fn beside(self, wire: Wire<'a>) -> Wire<'a> {
        wire.wires.number(self, wire.dtype)
    }
}

impl<'a> Wires<'a> {
    pub fn new(site: &'a Site<'a>, fragment: &'a Fragment) -> Wires<'a> {
        Wires { site, fragment }
    }

    pub fn fragment(self) -> &'a Fragment {
        self.fragment
    }

    pub fn wire(self, operand: Operand, dtype: DType) -> Wire<'a> {
        Wire { wires: self, operand, dtype }
    }

    /// An input that the op requires.
    pub fn input(self, position: usize) -> Wire<'a> {
        self.wire(Operand::Input(position), self.site.dtype(position))
    }

    pub fn optional(self, position: usize) -> Option<Wire<'a>> {
        self.site.has(position).then(|| self.input(position))
    }

    /// The inputs from `first` on, with `None` for those that are left out.
    pub fn inputs_from(self, first: usize) -> Vec<Option<Wire<'a>>> {
        (first..self.site.inputs.len()).map(|position| self.optional(position)).collect()
    }

    pub fn output(self, position: usize) -> Wire<'a> {
        self.wire(Operand::Output(position), self.site.outputs[position].ty.dtype)
    }

    pub fn output_grad(self, position: usize) -> Wire<'a> {
        self.wire(Operand::OutputGrad(position), self.site.outputs[position].ty.dtype)
    }

    /// In a gradient, the gradient of input `position`; in an expansion, output `position`.
    pub fn give(self, position: usize, wire: Wire) {
        self.fragment.result(position, wire.operand);
    }

    /// Gives each that is there, at its position.
    pub fn give_all(self, wires: impl IntoIterator<Item = impl Into<Option<Wire<'a>>>>) {
        for (position, wire) in wires.into_iter().enumerate() {
            if let Some(wire) = wire.into() {
                self.give(position, wire);
            }
        }
    }

    /// Adds any op with one output, which has `dtype`.
    pub fn node(
        self,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = impl Into<Option<Wire<'a>>>>,
        dtype: DType,
    ) -> Wire<'a> {
        self.nodes(op, inputs, &[dtype])[0]
    }

    /// Adds any op with an output of each of `dtypes`.
    pub fn nodes(
        self,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = impl Into<Option<Wire<'a>>>>,
        dtypes: &[DType],
    ) -> Vec<Wire<'a>> {
        let operand = |input: Option<Wire>| input.map_or(Operand::Absent, |wire| wire.operand);
        let operands = inputs.into_iter().map(Into::into).map(operand);
        let outputs = self.fragment.add_with_outputs(op, operands, dtypes.len());
        outputs.into_iter().zip(dtypes).map(|(operand, &dtype)| self.wire(operand, dtype)).collect()
    }

    pub fn constant(self, tensor: Tensor<'static>) -> Wire<'a> {
        let dtype = tensor.dtype();
        self.node(BuiltIn::Constant.with("value", tensor), [] as [Wire; 0], dtype)
    }

    pub fn scalar(self, value: Scalar, dtype: DType) -> Wire<'a> {
        self.constant(Tensor::from_scalar(dtype, value))
    }

    pub fn number(self, value: f64, dtype: DType) -> Wire<'a> {
        self.scalar(Scalar::Float(value), dtype)
    }

    pub fn integer(self, value: i64) -> Wire<'a> {
        self.constant(Tensor::scalar(value))
    }

    pub fn integers(self, values: impl IntoIterator<Item = i64>) -> Wire<'a> {
        self.constant(Vec::from_iter(values).into())
    }

    /// A vector of axes or sizes.
    pub fn axes(self, axes: impl IntoIterator<Item = usize>) -> Wire<'a> {
        self.integers(axes.into_iter().map(|axis| axis as i64))
    }

    /// A vector of sizes that the graph's inputs decide.
    pub fn sizes(self, sizes: &[Dim]) -> Wire<'a> {
        match sizes.iter().map(Dim::size).collect::<Option<Vec<usize>>>() {
            Some(numbers) => self.axes(numbers),
            None => self.node(BuiltIn::Sizes.with("sizes", sizes.to_vec()), [] as [Wire; 0], DType::I64),
        }
    }

    /// There must be a piece.
    pub fn concat(self, axis: usize, pieces: impl IntoIterator<Item = Wire<'a>>) -> Wire<'a> {
        self.variadic(BuiltIn::Concat.with("axis", axis), pieces)
    }

    /// The elementwise sum, rounded once. There must be a term.
    pub fn total(self, terms: impl IntoIterator<Item = Wire<'a>>) -> Wire<'a> {
        self.variadic(BuiltIn::Sum.into(), terms)
    }

    fn variadic(self, op: Op, inputs: impl IntoIterator<Item = Wire<'a>>) -> Wire<'a> {
        let inputs = Vec::from_iter(inputs);
        let dtype = inputs[0].dtype;
        self.node(op, inputs, dtype)
    }
}

/// Elementwise ops.
impl<'a> Wire<'a> {
    /// An op of this wire and `others` whose result has this wire's dtype.
    pub fn apply(self, op: impl Into<Op>, others: impl IntoIterator<Item = Wire<'a>>) -> Wire<'a> {
        self.wires.node(op, [self].into_iter().chain(others), self.dtype)
    }

    pub fn wires(self) -> Wires<'a> {
        self.wires
    }

    /// A number of any dtype, in the same fragment.
    pub fn number(self, value: f64, dtype: DType) -> Wire<'a> {
        self.wires.number(value, dtype)
    }

    /// The number in this wire's dtype.
    pub fn like(self, value: f64) -> Wire<'a> {
        value.beside(self)
    }

    /// A cast, which is left out where it would change nothing.
    pub fn cast(self, dtype: DType) -> Wire<'a> {
        if self.dtype == dtype {
            self
        } else {
            self.wires.node(BuiltIn::Cast.with("to", dtype), [self], dtype)
        }
    }

    /// In the dtype in which it accumulates.
    pub fn widen(self) -> Wire<'a> {
        self.cast(self.dtype.accumulator())
    }

    pub fn max(self, other: impl Term<'a>) -> Wire<'a> {
        self.apply(BuiltIn::Max, [other.beside(self)])
    }

    pub fn min(self, other: impl Term<'a>) -> Wire<'a> {
        self.apply(BuiltIn::Min, [other.beside(self)])
    }

    pub fn pow(self, exponent: Wire<'a>) -> Wire<'a> {
        self.apply(BuiltIn::Pow, [exponent])
    }

    /// The remainder with the sign of the divisor.
    pub fn modulo(self, divisor: Wire<'a>) -> Wire<'a> {
        self.apply(BuiltIn::Mod, [divisor])
    }

    /// A product in which 0 times anything is 0.
    pub fn absorbing_mul(self, other: Wire<'a>) -> Wire<'a> {
        self.apply(BuiltIn::AbsorbingMul, [other])
    }

    pub fn equals(self, other: impl Term<'a>) -> Wire<'a> {
        self.compare(BuiltIn::Equal, other)
    }

    pub fn less(self, other: impl Term<'a>) -> Wire<'a> {
        self.compare(BuiltIn::Less, other)
    }

    pub fn greater(self, other: impl Term<'a>) -> Wire<'a> {
        self.compare(BuiltIn::Greater, other)
    }

    pub fn at_least(self, other: impl Term<'a>) -> Wire<'a> {
        self.compare(BuiltIn::GreaterOrEqual, other)
    }

    pub fn is_nan(self) -> Wire<'a> {
        !self.equals(self)
    }

    /// Whether this candidate is the maximum or minimum `best`, which any NaN among the candidates is.
    pub fn attains(self, best: Wire<'a>) -> Wire<'a> {
        self.equals(best) | self.is_nan()
    }

    /// `then` where this condition holds, else `otherwise`.
    pub fn choose(self, then: Wire<'a>, otherwise: impl Term<'a>) -> Wire<'a> {
        self.wires.node(BuiltIn::Where, [self, then, otherwise.beside(then)], then.dtype)
    }

    /// This where `condition` holds, else 0. Unlike a product with a mask, it stops a NaN.
    pub fn only_where(self, condition: Wire<'a>) -> Wire<'a> {
        condition.choose(self, 0.0)
    }

    /// 0 where `condition` holds, else this.
    pub fn except_where(self, condition: Wire<'a>) -> Wire<'a> {
        condition.choose(self.like(0.0), self)
    }

    /// This, in a run that fails with `message` unless the one element of `condition` holds.
    pub fn require(self, condition: Wire<'a>, code: Code, message: &str) -> Wire<'a> {
        self.apply(BuiltIn::Require.with("code", code.name()).with("message", message), [condition])
    }

    fn compare(self, op: BuiltIn, other: impl Term<'a>) -> Wire<'a> {
        self.wires.node(op, [self, other.beside(self)], DType::Bool)
    }
}

/// Shapes, and ops that move elements.
impl<'a> Wire<'a> {
    pub fn shape(self) -> Wire<'a> {
        self.wires.node(BuiltIn::Shape, [self], DType::I64)
    }

    /// Part of the shape.
    pub fn dims(self, axes: Range<usize>) -> Wire<'a> {
        let op = BuiltIn::Shape.with("start", axes.start).with("end", axes.end);
        self.wires.node(op, [self], DType::I64)
    }

    /// The product of some sizes, as a vector of one element.
    pub fn dims_product(self, axes: Range<usize>) -> Wire<'a> {
        let sizes = axes.map(|axis| self.dims(axis..axis + 1));
        sizes.reduce(|product, size| product * size).unwrap_or_else(|| self.wires.axes([1]))
    }

    /// The size of one axis, as a scalar.
    pub fn size(self, axis: usize) -> Wire<'a> {
        self.dims(axis..axis + 1).squeeze([0])
    }

    /// The number of elements, as a scalar.
    pub fn count(self) -> Wire<'a> {
        self.wires.node(BuiltIn::Size, [self], DType::I64)
    }

    /// The shape of this value of `rank` axes, with the one-element vector `size` on `axis`.
    pub fn shape_with(self, rank: usize, axis: usize, size: Wire<'a>) -> Wire<'a> {
        self.wires.concat(0, [self.dims(0..axis), size, self.dims(axis + 1..rank)])
    }

    /// A size of 0 is 0, not a copy of a dimension.
    pub fn reshape(self, shape: Wire<'a>) -> Wire<'a> {
        self.apply(BuiltIn::Reshape.with("allowzero", true), [shape])
    }

    pub fn flatten(self) -> Wire<'a> {
        self.reshape(self.count().unsqueeze([0]))
    }

    pub fn squeeze(self, axes: impl IntoIterator<Item = usize>) -> Wire<'a> {
        self.on_axes(BuiltIn::Squeeze, axes)
    }

    pub fn unsqueeze(self, axes: impl IntoIterator<Item = usize>) -> Wire<'a> {
        self.on_axes(BuiltIn::Unsqueeze, axes)
    }

    /// Lays this vector along `axis` of `rank` axes.
    pub fn along(self, axis: usize, rank: usize) -> Wire<'a> {
        self.unsqueeze((0..rank).filter(|&other| other != axis))
    }

    pub fn slice(self, axis: usize, start: i64, end: i64) -> Wire<'a> {
        let wires = self.wires;
        self.apply(BuiltIn::Slice, [wires.integers([start]), wires.integers([end]), wires.axes([axis])])
    }

    pub fn transpose(self, order: Vec<usize>) -> Wire<'a> {
        self.apply(BuiltIn::Transpose.with("perm", order), [])
    }

    /// Swaps the last two of `rank` axes.
    pub fn transpose_matrices(self, rank: usize) -> Wire<'a> {
        self.transpose((0..rank - 2).chain([rank - 1, rank - 2]).collect())
    }

    pub fn expand(self, shape: Wire<'a>) -> Wire<'a> {
        self.apply(BuiltIn::Expand, [shape])
    }

    pub fn expand_like(self, other: Wire<'a>) -> Wire<'a> {
        self.expand(other.shape())
    }

    /// The number in this wire's dtype and shape.
    pub fn filled(self, value: f64) -> Wire<'a> {
        self.like(value).expand_like(self)
    }

    /// `0, 1, ...` up to this scalar.
    pub fn iota(self) -> Wire<'a> {
        self.like(0.0).apply(BuiltIn::Range, [self, self.like(1.0)])
    }

    /// ONNX's Gather.
    pub fn take(self, axis: usize, indices: Wire<'a>) -> Wire<'a> {
        self.apply(BuiltIn::Gather.with("axis", axis), [indices])
    }

    /// One element of a vector, as a scalar.
    pub fn element(self, position: usize) -> Wire<'a> {
        self.take(0, self.wires.integer(position as i64))
    }

    /// No axes change nothing.
    fn on_axes(self, op: impl Into<Op>, axes: impl IntoIterator<Item = usize>) -> Wire<'a> {
        let axes = Vec::from_iter(axes);
        if axes.is_empty() { self } else { self.apply(op, [self.wires.axes(axes)]) }
    }
}

/// Sums and products.
impl<'a> Wire<'a> {
    /// The axes stay, with size 1.
    pub fn sum(self, axes: impl IntoIterator<Item = usize>) -> Wire<'a> {
        self.on_axes(BuiltIn::ReduceSum, axes)
    }

    /// Whether every element holds, as a scalar.
    #[cfg(feature = "onnx")]
    pub fn all(self) -> Wire<'a> {
        self.apply(BuiltIn::ReduceMin.with("keepdims", false), [])
    }

    /// The sums of a vector's prefixes.
    pub fn running_sum(self) -> Wire<'a> {
        self.apply(BuiltIn::CumSum, [self.wires.integer(0)])
    }

    /// Undoes a broadcast from the shape of `other`.
    pub fn sum_like(self, other: Wire<'a>) -> Wire<'a> {
        self.apply(BuiltIn::SumToShape, [other.shape()])
    }

    pub fn matmul(self, right: Wire<'a>) -> Wire<'a> {
        self.apply(BuiltIn::MatMul, [right])
    }
}

impl PartialEq for Wire<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.operand == other.operand
    }
}

macro_rules! binary_operators {
    ($($trait:ident::$method:ident is $op:ident;)*) => {$(
        impl<'a, T: Term<'a>> $trait<T> for Wire<'a> {
            type Output = Wire<'a>;

            fn $method(self, right: T) -> Wire<'a> {
                self.apply(BuiltIn::$op, [right.beside(self)])
            }
        }

        impl<'a> $trait<Wire<'a>> for f64 {
            type Output = Wire<'a>;

            fn $method(self, right: Wire<'a>) -> Wire<'a> {
                self.beside(right).apply(BuiltIn::$op, [right])
            }
        }
    )*};
}

binary_operators! {
    Add::add is Add;
    Sub::sub is Sub;
    Mul::mul is Mul;
    Div::div is Div;
    BitAnd::bitand is And;
    BitOr::bitor is Or;
}

impl<'a> Neg for Wire<'a> {
    type Output = Wire<'a>;

    fn neg(self) -> Wire<'a> {
        self.apply(BuiltIn::Neg, [])
    }
}

impl<'a> Not for Wire<'a> {
    type Output = Wire<'a>;

    fn not(self) -> Wire<'a> {
        self.apply(BuiltIn::Not, [])
    }
}
