//! If. It becomes one of its branches as soon as its condition is known, which may be only during a run.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{Code, Error, Result, ensure, fault};
use crate::ir::{Branch, Checks, Dim, Fact, Fragment, Operand, Operator, Site, Type};
use crate::opset::{Attributes, Wire, Wires, infer_results};

#[derive(Debug, PartialEq)]
pub(crate) struct If {
    then_branch: Arc<Branch>,
    else_branch: Arc<Branch>,
    expected: bool,
}

/// What the node becomes at the sizes that are known.
enum Course {
    /// The branch for a condition that is known.
    Taken { condition: bool, outputs: Vec<Fact> },
    /// The branches differ in rank, so a run must meet the expected condition.
    Expected { outputs: Vec<Fact> },
    /// Either may be taken, and a run chooses.
    Both { then_outputs: Vec<Fact>, else_outputs: Vec<Fact> },
}

impl If {
    pub fn new(attributes: &Attributes) -> Result<If> {
        Ok(If {
            then_branch: attributes.required("then_branch")?,
            else_branch: attributes.required("else_branch")?,
            expected: attributes.required("expected")?,
        })
    }

    fn course(&self, site: &Site, checks: &mut Checks) -> Result<Course> {
        let condition = site.fact(0);
        let has_one = checks.unify(&Dim::product(&condition.ty.shape), &1.into()).is_some();
        ensure!(has_one, Shape, "the condition is {}, but must have one element", condition.ty);
        if let Some(&[flag]) = condition.integers().as_deref() {
            return Ok(Course::Taken {
                condition: flag != 0,
                outputs: self.infer_branch(site, checks, flag != 0)?,
            });
        }

        let [then_outputs, else_outputs] =
            [true, false].map(|condition| self.infer_branch(site, &mut Checks::default(), condition));
        // The condition may be there to guard against sizes that one branch cannot take.
        let is_of_sizes = |error: &Error| matches!(error.code(), Code::Shape | Code::IndexOutOfRange);
        let (then_outputs, else_outputs) = match (then_outputs, else_outputs) {
            (Ok(outputs), Err(error)) | (Err(error), Ok(outputs)) if is_of_sizes(&error) => {
                (outputs.clone(), outputs)
            }
            (then_outputs, else_outputs) => (then_outputs?, else_outputs?),
        };
        let then_count = then_outputs.len();
        let else_count = else_outputs.len();
        ensure!(
            then_count == else_count,
            Arity,
            "one branch has {then_count} outputs, and the other {else_count}"
        );
        let mut ranks_agree = true;
        for (position, (Fact { ty: a, .. }, Fact { ty: b, .. })) in
            then_outputs.iter().zip(&else_outputs).enumerate()
        {
            ensure!(
                a.dtype == b.dtype,
                Dtype,
                "output {position} is {a} in one branch, and {b} in the other"
            );
            ranks_agree &= a.shape.len() == b.shape.len();
        }
        Ok(match ranks_agree {
            true => Course::Both { then_outputs, else_outputs },
            false if self.expected => Course::Expected { outputs: then_outputs },
            false => Course::Expected { outputs: else_outputs },
        })
    }

    fn infer_branch(&self, site: &Site, checks: &mut Checks, condition: bool) -> Result<Vec<Fact>> {
        let fragment = Fragment::default();
        self.branch(site, condition, &fragment)?;
        infer_results(site, checks, &fragment.finish())
    }

    /// Adds the nodes of the branch for `condition` to `f`, and returns its outputs.
    fn add_branch(&self, f: &Fragment, condition: bool, operands: Vec<Operand>) -> Result<Vec<Operand>> {
        let branch = if condition { &self.then_branch } else { &self.else_branch };
        let taken = branch.inputs.len();
        let given = operands.len();
        ensure!(taken == given, Arity, "a branch takes {taken} operands, but the node gives {given}");
        let mut values: HashMap<&str, Operand> =
            branch.inputs.iter().map(String::as_str).zip(operands).collect();
        for node in &branch.nodes {
            let input =
                |name: &String| if name.is_empty() { Ok(Operand::Absent) } else { find(&values, name) };
            let inputs: Vec<Operand> = node.inputs.iter().map(input).collect::<Result<_>>()?;
            let outputs = f.add_with_outputs(node.op.clone(), inputs, node.outputs.len());
            for (name, output) in node.outputs.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
                ensure!(values.insert(name, output).is_none(), Graph, "a branch defines `{name}` twice");
            }
        }
        branch.outputs.iter().map(|name| find(&values, name)).collect()
    }

    /// The outputs of a branch that runs whether it is taken or not.
    fn add_guarded<'a>(&self, w: Wires<'a>, condition: bool, is_taken: Wire<'a>) -> Result<Vec<Operand>> {
        // Where it is not taken it gets ones, so that no NaN of its own flows back into a gradient.
        let guard = |position: usize| match w.site.dtype(position) {
            dtype if dtype.is_float() => is_taken.choose(w.input(position), 1.0).operand,
            _ => Operand::Input(position),
        };
        self.add_branch(w.fragment(), condition, (1..w.site.inputs.len()).map(guard).collect())
    }
}

fn find(values: &HashMap<&str, Operand>, name: &str) -> Result<Operand> {
    values.get(name).copied().ok_or_else(|| fault!(Graph, "a branch reads `{name}` before it defines it"))
}

impl Operator for If {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let types = match self.course(site, checks)? {
            Course::Taken { outputs, .. } => return Ok(outputs),
            Course::Expected { outputs } => Vec::from_iter(outputs.into_iter().map(|fact| fact.ty)),
            Course::Both { then_outputs, else_outputs } => {
                checks.awaits_condition = true;
                then_outputs.iter().zip(&else_outputs).map(|(a, b)| either(&a.ty, &b.ty)).collect()
            }
        };
        checks.awaits_sizes = true;
        checks.guesses_rank = true;
        Ok(types.into_iter().map(Fact::from).collect())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let holds = w.input(0).reshape(w.axes([]));
        let operands = (1..site.inputs.len()).map(Operand::Input).collect();
        match self.course(site, &mut Checks::default())? {
            Course::Taken { condition, .. } => self.branch(site, condition, f)?,
            Course::Expected { outputs } => {
                let as_expected = if self.expected { holds } else { !holds };
                let message =
                    format!("the branches of If differ in rank, so its condition must be {}", self.expected);
                for (position, output) in self.add_branch(f, self.expected, operands)?.into_iter().enumerate()
                {
                    let output = w.wire(output, outputs[position].ty.dtype);
                    w.give(position, output.require(as_expected, Code::Shape, &message));
                }
            }
            Course::Both { then_outputs, else_outputs } => {
                let then_values = self.add_guarded(w, true, holds)?;
                let else_values = self.add_guarded(w, false, !holds)?;
                for (position, (a, b)) in then_outputs.iter().zip(&else_outputs).enumerate() {
                    let then = w.wire(then_values[position], a.ty.dtype);
                    let otherwise = w.wire(else_values[position], b.ty.dtype);
                    w.give(position, choose(w, holds, then, otherwise, &either(&a.ty, &b.ty)));
                }
            }
        }
        Ok(())
    }

    fn branch(&self, site: &Site, condition: bool, f: &Fragment) -> Result<()> {
        let operands = (1..site.inputs.len()).map(Operand::Input).collect();
        for (position, output) in self.add_branch(f, condition, operands)?.into_iter().enumerate() {
            f.result(position, output);
        }
        Ok(())
    }

    fn derives_gradient(&self) -> bool {
        true
    }
}

/// What two types of one rank have in common.
fn either(a: &Type, b: &Type) -> Type {
    let common = |(a, b): (&Dim, &Dim)| if a.same(b) { a.clone() } else { Dim::UNKNOWN };
    Type::new(a.dtype, a.shape.iter().zip(&b.shape).map(common))
}

/// `then` or `otherwise`, whose shapes may differ where their `common` type is unknown.
fn choose<'a>(w: Wires<'a>, holds: Wire<'a>, then: Wire<'a>, otherwise: Wire<'a>, common: &Type) -> Wire<'a> {
    if !common.shape.iter().any(Dim::is_unknown) {
        return holds.choose(then, otherwise);
    }
    let both = w.concat(0, [then.flatten(), otherwise.flatten()]);
    let start = then.count().except_where(holds);
    let len = holds.choose(then.count(), otherwise.count());
    both.take(0, start + len.iota()).reshape(holds.choose(then.shape(), otherwise.shape()))
}
