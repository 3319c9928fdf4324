//! A combinator whose elements are small arrays, or whose neutral element is an input. It is a formula: the
//! same combinator on the scalars of those arrays, with a constant neutral element.

use std::sync::Arc;

use super::combiner::apply_to_tuple;
use super::scalarize::scalarize;
use crate::error::{Result, ensure, fault, list};
use crate::ir::{Body, Checks, Operator, Site, Type};
use crate::opset::{Attributes, BuiltIn, Derived, RustFormula, Wire, Wires};
use crate::size::Dim;
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Debug, PartialEq)]
pub(crate) struct Lifted {
    combinator: BuiltIn,
    body: Arc<Body>,
    /// For each operand, how many of its trailing axes make up one element.
    element_ranks: Vec<usize>,
    has_neutral_inputs: bool,
}

impl Lifted {
    /// The rules of a combinator with these attributes: `plain`, unless they ask for more.
    pub fn if_asked(
        combinator: BuiltIn,
        attributes: &Attributes,
        plain: impl Operator,
    ) -> Result<Arc<dyn Operator>> {
        let element_ranks: Option<Vec<usize>> = attributes.optional("element_ranks");
        let has_neutral_inputs: bool = attributes.required("neutral_inputs")?;
        if element_ranks.is_none() && !has_neutral_inputs {
            return Ok(Arc::new(plain));
        }
        let Some(body) = attributes.optional::<Arc<Body>>("operator") else {
            let error =
                fault!(Attribute, "`element_ranks` and `neutral_inputs` need a body, not a named operator");
            return Err(error.in_attribute("operator"));
        };
        if has_neutral_inputs && attributes.get("neutral").is_some() {
            return Err(
                fault!(Attribute, "`neutral` is given beside `neutral_inputs`").in_attribute("neutral")
            );
        }
        let count = body.left.len();
        let element_ranks = element_ranks.unwrap_or_else(|| vec![0; count]);
        if element_ranks.len() != count || count == 0 {
            let ranks = list(&element_ranks);
            let error =
                fault!(Attribute, "`element_ranks` is {ranks}, but the body has {count} left operands");
            return Err(error.in_attribute("element_ranks"));
        }
        Ok(Arc::new(Derived(Lifted { combinator, body, element_ranks, has_neutral_inputs })))
    }

    fn positions(&self, site: &Site) -> Result<Positions> {
        let count = self.element_ranks.len();
        let is_by_index = self.combinator == BuiltIn::ReduceByIndex;
        let first = usize::from(is_by_index);
        let least = first + count * (1 + usize::from(self.has_neutral_inputs));
        let inputs = site.inputs.len();
        let has_initial = is_by_index && inputs == least + count;
        ensure!(
            inputs == least || has_initial,
            Arity,
            "a body of {count} operands needs {least} inputs, not {inputs}"
        );
        Ok(Positions {
            elements: first,
            initial: has_initial.then_some(first + count),
            neutral: self.has_neutral_inputs.then_some(inputs - count),
        })
    }

    /// The type of one element of each operand.
    fn element_types(&self, site: &Site, first: usize) -> Result<Vec<Type>> {
        let mut types = Vec::new();
        for (input, &rank) in (first..).zip(&self.element_ranks) {
            let shape = site.shape(input);
            let element = &shape[shape.len().saturating_sub(rank)..];
            ensure!(
                rank < shape.len() && element.iter().all(|size| size.size().is_some_and(|size| size > 0)),
                Shape,
                "input {input} has shape {}, but needs an axis and then {rank} fixed sizes above 0",
                list(shape)
            );
            types.push(Type::new(site.dtype(input), element.to_vec()));
        }
        Ok(types)
    }
}

/// Where each tuple of a node's inputs starts.
struct Positions {
    elements: usize,
    initial: Option<usize>,
    neutral: Option<usize>,
}

impl RustFormula for Lifted {
    fn apply(&self, w: Wires, checks: &mut Checks) -> Result<()> {
        let positions = self.positions(w.site)?;
        let types = self.element_types(w.site, positions.elements)?;
        let mut body =
            scalarize(&self.body, &types).map_err(|error| error.inside_body().in_attribute("operator"))?;
        let mut op = self.combinator.with_attributes_of(w.site.op);
        op.attributes.shift_remove("element_ranks");
        op.attributes.shift_remove("neutral_inputs");

        let mut elements = take_apart(w, checks, positions.elements, &types)?;
        let mut initial = match positions.initial {
            Some(first) => take_apart(w, checks, first, &types)?,
            None => Vec::new(),
        };
        let mut neutral = Vec::new();
        if let Some(first) = positions.neutral {
            for (input, ty) in (first..).zip(&types) {
                let rank = w.site.rank(input);
                ensure!(
                    rank == ty.shape.len(),
                    Shape,
                    "the neutral input {input} has rank {rank}, but must be {ty}"
                );
            }
            neutral = take_apart(w, checks, first, &types)?;
            body = with_presence(&body, &Vec::from_iter(neutral.iter().map(|scalar| scalar.dtype)));
            op = op.with("neutral", absent(neutral.len()));
            for tuple in [&mut elements, &mut initial] {
                let present = tuple.first().map(|first| w.number(1.0, DType::Bool).expand_like(*first));
                tuple.extend(present);
            }
        }

        let op = op.with("operator", body);
        let mut results = if self.combinator != BuiltIn::ReduceByIndex {
            apply_to_tuple(op, &elements)
        } else {
            let dtypes: Vec<DType> = elements.iter().map(|element| element.dtype).collect();
            w.nodes(op, [vec![w.input(0)], elements, initial].concat(), &dtypes)
        };
        if let Some(&is_present) = results.get(neutral.len()).filter(|_| self.has_neutral_inputs) {
            results = results
                .iter()
                .zip(neutral)
                .map(|(&result, neutral)| is_present.choose(result, neutral))
                .collect();
        }
        w.give_all(put_together(&results, &types));
        Ok(())
    }
}

fn scalar_count(ty: &Type) -> usize {
    ty.element_count().unwrap_or(0)
}

/// A tensor for each scalar of the elements of the inputs from `first` on.
fn take_apart<'a>(w: Wires<'a>, checks: &mut Checks, first: usize, types: &[Type]) -> Result<Vec<Wire<'a>>> {
    let mut scalars = Vec::new();
    for (input, ty) in (first..).zip(types) {
        let given = &w.site.fact(input).ty;
        let leading = given.shape.len().saturating_sub(ty.shape.len());
        ensure!(given.dtype == ty.dtype, Dtype, "input {input} is {given}, but its elements must be {ty}");
        let fits = checks.unify_shapes(&given.shape[leading..], &ty.shape).is_some();
        ensure!(fits, Shape, "input {input} is {given}, but its elements must be {ty}");
        let tensor = w.input(input);
        if ty.shape.is_empty() {
            scalars.push(tensor);
            continue;
        }
        let count = scalar_count(ty);
        let flat = tensor.reshape(w.concat(0, [tensor.dims(0..leading), w.axes([count])]));
        let split = BuiltIn::Split.with("axis", leading);
        let pieces = w.nodes(split, [flat, w.axes(vec![1; count])], &vec![ty.dtype; count]);
        scalars.extend(pieces.into_iter().map(|piece| piece.squeeze([leading])));
    }
    Ok(scalars)
}

fn put_together<'a>(mut scalars: &[Wire<'a>], types: &[Type]) -> Vec<Wire<'a>> {
    let mut tensors = Vec::new();
    for ty in types {
        let own;
        (own, scalars) = scalars.split_at(scalar_count(ty));
        if ty.shape.is_empty() {
            tensors.push(own[0]);
            continue;
        }
        let w = own[0].wires();
        let pieces = own.iter().map(|scalar| scalar.apply(BuiltIn::Unsqueeze, [w.integers([-1])]));
        let flat = w.node(BuiltIn::Concat.with("axis", -1), pieces, ty.dtype);
        let element = w.axes(ty.shape.iter().filter_map(Dim::size));
        tensors.push(flat.reshape(w.concat(0, [own[0].shape(), element])));
    }
    tensors
}

/// `body` with one more operand, a flag without which a tuple is neutral whatever it holds.
fn with_presence(body: &Body, dtypes: &[DType]) -> Body {
    let name = |role: &str, at: usize| format!("lifted ({role} {at})");
    let [left, right, both, either] =
        ["left", "right", "both", "either"].map(|side| format!("present ({side})"));
    let mut lifted = Body { constants: body.constants.clone(), ..Body::new(&[], &[], &[]) };
    lifted = lifted.node(BuiltIn::And, &[&left, &right], &both);
    lifted = lifted.node(BuiltIn::Or, &[&left, &right], &either);
    // Where its result goes unused the body sees constants, so that no gradient comes back from it.
    for (at, &dtype) in dtypes.iter().enumerate() {
        let one = name("one", at);
        lifted = lifted.node(BuiltIn::Where, &[&both, &name("left", at), &one], &body.left[at]);
        lifted = lifted.node(BuiltIn::Where, &[&both, &name("right", at), &one], &body.right[at]);
        lifted.constants.push((one, Tensor::from_scalar(dtype, Scalar::one(dtype))));
        lifted.left.push(name("left", at));
        lifted.right.push(name("right", at));
    }
    lifted.nodes.extend(body.nodes.iter().cloned());
    for at in 0..dtypes.len() {
        let alone = name("alone", at);
        let result = name("result", at);
        lifted = lifted.node(BuiltIn::Where, &[&left, &name("left", at), &name("right", at)], &alone);
        lifted = lifted.node(BuiltIn::Where, &[&both, &body.outputs[at], &alone], &result);
        lifted.outputs.push(result);
    }
    lifted.left.push(left);
    lifted.right.push(right);
    lifted.outputs.push(either);
    lifted
}

/// The neutral element of [`with_presence`]. Its ones fit every dtype.
fn absent(count: usize) -> Vec<Scalar> {
    let mut neutral = vec![Scalar::Int(1); count];
    neutral.push(Scalar::Int(0));
    neutral
}
