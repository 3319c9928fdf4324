//! The `code` of an operand or a body: a list of scalar instructions, each of which names earlier ones by position.

use serde_json::{Value, json};

use super::names::Named;
use crate::error::{Result, ensure, fault, list};
use crate::format::json::tensor::{read_dtype, read_element};
use crate::format::json::value::{Json, Object};
use crate::format::json::write::Element;
use crate::program::{Binary, Expr, ExprBuilder, Instruction, Term, Unary};
use crate::tensor::{DType, Scalar};

/// Instructions that are well typed.
pub(super) struct Code<I> {
    /// Each with the dtype of its result.
    instructions: Vec<(Instruction, DType)>,
    /// What each input instruction stands for.
    inputs: Vec<I>,
}

/// The instructions that are inputs where the code stands.
pub(super) struct InputOps<'r, I> {
    pub names: &'r [&'r str],
    pub read: &'r ReadInput<'r, I>,
}

/// Takes the name of the instruction, and its fields.
type ReadInput<'r, I> = dyn Fn(&str, &Object) -> Result<(I, DType)> + 'r;

impl<I> Code<I> {
    pub fn read(json: Json, input_ops: &InputOps<I>) -> Result<Code<I>> {
        // A faulty instruction has no dtype, and those that use it are not at fault themselves.
        let mut dtypes: Vec<Option<DType>> = Vec::new();
        let mut inputs = Vec::new();
        let instructions = json.items(|json| {
            let typed = read_instruction(json, &dtypes, &mut inputs, input_ops);
            dtypes.push(if let Ok(Some((_, dtype))) = typed { Some(dtype) } else { None });
            typed
        })?;
        ensure!(!instructions.is_empty(), Program, "the code has no instruction");
        Ok(Code { instructions: instructions.into_iter().flatten().collect(), inputs })
    }

    pub fn last(&self) -> Term {
        self.instructions.len() - 1
    }

    /// Builds what the `results` need, as lowering would have. `number` gives each input its position.
    pub fn build(&self, results: &[Term], mut number: impl FnMut(&I) -> usize) -> Result<Expr> {
        let count = self.instructions.len();
        let exist = results.iter().all(|&result| result < count);
        ensure!(exist, Program, "the results {} are not all among the {count} instructions", list(results));
        let mut builder = ExprBuilder::default();
        let mut built = vec![0; count];
        for term in needed(&self.instructions, results) {
            let (instruction, dtype) = self.instructions[term];
            built[term] = match instruction {
                Instruction::Input(input) => builder.input(number(&self.inputs[input]), dtype),
                Instruction::Constant(value) => builder.constant(value, dtype),
                Instruction::Cast(a) => builder.cast(built[a], dtype),
                Instruction::Unary(op, a) => builder.unary(op, built[a]),
                Instruction::Binary(op, a, b) => builder.binary(op, built[a], built[b]),
                Instruction::Where(condition, a, b) => builder.choose(built[condition], built[a], built[b]),
            };
        }
        Ok(builder.finish(results.iter().map(|&result| built[result]).collect()))
    }
}

/// `None` if it uses a faulty instruction.
fn read_instruction<I>(
    json: Json,
    earlier: &[Option<DType>],
    inputs: &mut Vec<I>,
    input_ops: &InputOps<I>,
) -> Result<Option<(Instruction, DType)>> {
    let fields = json.object()?;
    let op = fields.required("op", Json::text)?;
    check_name(&op, input_ops.names)?;
    if input_ops.names.contains(&&*op) {
        let (input, dtype) = (input_ops.read)(&op, &fields)?;
        inputs.push(input);
        return Ok(Some((Instruction::Input(inputs.len() - 1), dtype)));
    }
    if op == "constant" {
        fields.check_keys(&["op", "dtype", "value"])?;
        let dtype = fields.required("dtype", read_dtype)?;
        let value = fields.required("value", |value| read_scalar(value, dtype))?;
        return Ok(Some((Instruction::Constant(value), dtype)));
    }
    fields.check_keys(if op == "cast" { &["op", "of", "dtype"] } else { &["op", "of"] })?;
    let terms = fields.required("of", |terms| terms.items(Json::size))?;
    ensure!(
        terms.iter().all(|&term| term < earlier.len()),
        Program,
        "`of` is {}, but must name earlier instructions",
        list(&terms)
    );
    let Some(dtypes) = terms.iter().map(|&term| earlier[term]).collect::<Option<Vec<DType>>>() else {
        return Ok(None);
    };
    let instruction = match (&*op, Unary::named(&op), Binary::named(&op), &terms[..]) {
        ("cast", _, _, &[a]) => Instruction::Cast(a),
        ("where", _, _, &[condition, a, b]) => Instruction::Where(condition, a, b),
        (_, Some(unary), _, &[a]) => Instruction::Unary(unary, a),
        (_, _, Some(binary), &[a, b]) => Instruction::Binary(binary, a, b),
        _ => return Err(fault!(Program, "`{op}` does not take {} operands", terms.len())),
    };
    let dtype = match instruction {
        Instruction::Cast(_) => fields.required("dtype", read_dtype)?,
        _ => result_dtype(instruction, &dtypes)
            .ok_or_else(|| fault!(Program, "`{op}` does not take {}", list(&dtypes)))?,
    };
    Ok(Some((instruction, dtype)))
}

fn check_name(op: &str, input_ops: &[&str]) -> Result<()> {
    let known = || {
        let others = ["cast", "where", "constant"].iter().chain(input_ops).copied();
        Unary::names().chain(Binary::names()).map(|name| -> &str { name }).chain(others)
    };
    if known().any(|name| name == op) {
        return Ok(());
    }
    Err(fault!(Program, "unknown instruction `{op}`").suggest(op, known()))
}

/// `None` if the operands have dtypes that it does not take.
fn result_dtype(instruction: Instruction, operands: &[DType]) -> Option<DType> {
    match (instruction, operands) {
        (Instruction::Unary(Unary::Neg | Unary::Abs, _), &[dtype]) => (dtype != DType::Bool).then_some(dtype),
        (Instruction::Unary(..), &[dtype]) => dtype.is_float().then_some(dtype),
        (Instruction::Binary(..), &[left, right]) if left != right => None,
        (Instruction::Binary(op, ..), _) if op.compares() => Some(DType::Bool),
        (Instruction::Binary(Binary::Max | Binary::Min | Binary::Mul, ..), &[dtype, _]) => Some(dtype),
        (Instruction::Binary(..), &[dtype, _]) => (dtype != DType::Bool).then_some(dtype),
        (Instruction::Where(..), &[DType::Bool, then, otherwise]) => (then == otherwise).then_some(then),
        _ => None,
    }
}

/// The instructions that the results depend on, in order.
fn needed(instructions: &[(Instruction, DType)], results: &[Term]) -> Vec<Term> {
    let mut is_needed = vec![false; instructions.len()];
    for &result in results {
        is_needed[result] = true;
    }
    for (term, (instruction, _)) in instructions.iter().enumerate().rev() {
        if is_needed[term] {
            for operand in instruction.operands() {
                is_needed[operand] = true;
            }
        }
    }
    (0..instructions.len()).filter(|&term| is_needed[term]).collect()
}

pub(super) fn read_scalar(json: Json, dtype: DType) -> Result<Scalar> {
    Ok(read_element(json, dtype)?.cast(dtype))
}

pub(super) fn scalar(value: Scalar, dtype: DType) -> Value {
    json!(Element { value: value.cast(dtype), dtype })
}

/// An expression as a file has it.
pub(super) struct WrittenCode {
    pub code: Vec<Value>,
    /// A lone result is the last instruction.
    pub results: Vec<Term>,
}

/// Leaves out what the results do not need. `input` writes the input of a position.
pub(super) fn write_code(expr: &Expr, input: impl Fn(usize) -> Value) -> WrittenCode {
    let mut code = Vec::new();
    let mut written = vec![0; expr.instructions.len()];
    for term in needed(&expr.instructions, &expr.results) {
        let (instruction, dtype) = expr.instructions[term];
        let of: Vec<Term> = instruction.operands().map(|operand| written[operand]).collect();
        written[term] = code.len();
        code.push(match instruction {
            Instruction::Input(position) => input(position),
            Instruction::Constant(value) => {
                json!({"op": "constant", "dtype": dtype.name(), "value": scalar(value, dtype)})
            }
            Instruction::Cast(_) => json!({"op": "cast", "dtype": dtype.name(), "of": of}),
            Instruction::Unary(op, _) => json!({"op": op.name(), "of": of}),
            Instruction::Binary(op, ..) => json!({"op": op.name(), "of": of}),
            Instruction::Where(..) => json!({"op": "where", "of": of}),
        });
    }
    WrittenCode { code, results: expr.results.iter().map(|&result| written[result]).collect() }
}
