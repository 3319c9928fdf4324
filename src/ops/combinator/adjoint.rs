//! The gradient of a scan, in linear work.
//!
//! With `y[i] = y[i - 1] . x[i]`, let `M[i]` be the transposed Jacobian of that by `y[i - 1]`. All that
//! flows into `y[i]` is `z[i] = M[i + 1] z[i + 1] + g[i]`. That recurrence is a scan of affine maps, in the
//! other direction. Entries of `M` that are always zero are left out.

use std::collections::BTreeMap;

use super::body::{Applied, CheckedBody, Cotangents};
use super::combiner::{apply_to_tuple, scan_op};
use super::shift::Along;
use crate::error::Result;
use crate::ir::Body;
use crate::opset::{BuiltIn, Wire};
use crate::program::{Binary, Instruction, Scan};
use crate::tensor::{DType, Scalar};

/// A scan seen from its gradient. The lists have an entry for each operand.
pub(super) struct ScanGradient<'a, 'b> {
    pub body: &'b CheckedBody,
    pub scan: Scan,
    pub along: Along,
    pub neutral: Vec<Scalar>,
    pub elements: Vec<Wire<'a>>,
    pub results: Vec<Wire<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    row: usize,
    column: usize,
}

/// A sparse matrix. `None` is an entry that is zero now, but not in a product.
type Matrix<'a> = BTreeMap<Cell, Option<Wire<'a>>>;

impl<'a> ScanGradient<'a, '_> {
    pub fn pull_back(&self, seeds: &[Option<Wire<'a>>]) -> Result<Cotangents<'a>> {
        let count = self.elements.len();
        let is_forward = !self.scan.reverse;
        // An exclusive scan is the inclusive one, shifted.
        let mut carries = self.results.clone();
        let mut seeds = seeds.to_vec();
        if self.scan.exclusive {
            seeds.iter_mut().flatten().for_each(|g| *g = self.along.shift(*g, g.like(0.0), !is_forward));
        } else {
            for (carry, &neutral) in carries.iter_mut().zip(&self.neutral) {
                *carry = self.along.shift(*carry, carry.wires().scalar(neutral, carry.dtype), is_forward);
            }
        }
        let step = match is_forward {
            true => self.body.apply(&carries, &self.elements),
            false => self.body.apply(&self.elements, &carries),
        };
        let totals = self.solve(&self.jacobian(&step, &seeds)?, &seeds);
        let sides = step.pull_back(&totals)?;
        let to_elements = if is_forward { sides.right } else { sides.left };

        // The first result is the first element itself, whatever the body does with a neutral carry.
        let is_first = self.is_first();
        let gradient = |at: usize| {
            if totals[at] == to_elements[at] {
                return totals[at];
            }
            let or_zero = |value: Option<Wire<'a>>| value.unwrap_or_else(|| self.elements[at].like(0.0));
            Some(is_first.choose(or_zero(totals[at]), or_zero(to_elements[at])).expand_like(self.elements[0]))
        };
        Ok((0..count).map(gradient).collect())
    }

    fn is_first(&self) -> Wire<'a> {
        let x = self.elements[0];
        let axis = self.along.axis;
        let never = x.number(0.0, DType::Bool).expand(x.dims(axis..axis + 1));
        self.along.lay(Along::VECTOR.shift(never, never.like(1.0), !self.scan.reverse))
    }

    /// `M`, over the operands that a seed can reach, with room for the entries of its powers.
    fn jacobian(&self, step: &Applied<'a, '_>, seeds: &[Option<Wire<'a>>]) -> Result<Matrix<'a>> {
        let mut matrix = Matrix::new();
        let mut reached: Vec<usize> = (0..seeds.len()).filter(|&at| seeds[at].is_some()).collect();
        let mut next = 0;
        while let Some(&column) = reached.get(next) {
            next += 1;
            let mut unit = vec![None; seeds.len()];
            unit[column] = Some(self.elements[column].like(1.0));
            let sides = step.pull_back(&unit)?;
            let to_carry = if self.scan.reverse { sides.right } else { sides.left };
            for (row, value) in to_carry.into_iter().enumerate() {
                if value.is_none() && row != column {
                    continue;
                }
                matrix.insert(Cell { row, column }, value);
                if !reached.contains(&row) {
                    reached.push(row);
                }
            }
        }
        for &via in &reached {
            for &row in &reached {
                for &column in &reached {
                    if has_path(&matrix, Cell { row, column }, via) {
                        matrix.entry(Cell { row, column }).or_default();
                    }
                }
            }
        }
        Ok(matrix)
    }

    /// `z` for each operand, from `M` and the offsets `g`.
    fn solve(&self, matrix: &Matrix<'a>, offsets: &[Option<Wire<'a>>]) -> Cotangents<'a> {
        let model = self.elements[0];
        // The offsets are one more column, under which lies an implicit 1.
        let last = self.elements.len();
        let rows: Vec<usize> =
            (0..last).filter(|&row| matrix.contains_key(&Cell { row, column: row })).collect();
        let has_f64 = rows.iter().any(|&row| self.elements[row].dtype == DType::F64);
        let zero = model.number(0.0, if has_f64 { DType::F64 } else { DType::F32 });
        let mut affine = matrix.clone();
        affine.extend(rows.iter().map(|&row| (Cell { row, column: last }, offsets[row])));

        let mut operands = Vec::new();
        let mut identity = Vec::new();
        for (entry, value) in &affine {
            let value = value.map_or(zero, |value| value.cast(zero.dtype)).expand_like(model);
            operands.push(if entry.column == last {
                value
            } else {
                self.along.shift(value, zero, self.scan.reverse)
            });
            identity.push(Scalar::Int((entry.row == entry.column).into()));
        }
        let scan = Scan { exclusive: false, reverse: !self.scan.reverse };
        let body = composition(&affine, last, scan.reverse, self.multiplication());
        let composed = apply_to_tuple(scan_op(self.along.axis, &body, &identity, scan), &operands);

        let mut totals = vec![None; last];
        for (entry, z) in affine.keys().zip(composed).filter(|(entry, _)| entry.column == last) {
            totals[entry.row] = Some(z.cast(self.elements[entry.row].dtype));
        }
        totals
    }

    /// Where a zero absorbs an overflow in the body, it must in the derivative too.
    fn multiplication(&self) -> BuiltIn {
        let absorbs = |(instruction, _): &(Instruction, DType)| {
            matches!(instruction, Instruction::Binary(Binary::AbsorbingMul, ..))
        };
        if self.body.expr.instructions.iter().any(absorbs) { BuiltIn::AbsorbingMul } else { BuiltIn::Mul }
    }
}

/// Whether a product of two such matrices has a term through `via` in this entry.
fn has_path(matrix: &Matrix, Cell { row, column }: Cell, via: usize) -> bool {
    matrix.contains_key(&Cell { row, column: via }) && matrix.contains_key(&Cell { row: via, column })
}

/// The body that composes two affine maps with these entries, whose offsets are in column `last`.
fn composition(affine: &Matrix, last: usize, outer_is_left: bool, multiplication: BuiltIn) -> Body {
    let name = |map: &str, row: usize, column: usize| format!("{map}[{row},{column}]");
    let names = |map: &str| affine.keys().map(|entry| name(map, entry.row, entry.column)).collect::<Vec<_>>();
    let mut body = Body {
        left: names(if outer_is_left { "outer" } else { "inner" }),
        right: names(if outer_is_left { "inner" } else { "outer" }),
        outputs: names("composed"),
        ..Body::new(&[], &[], &[])
    };
    for &entry @ Cell { row, column } in affine.keys() {
        let mut terms = Vec::new();
        for via in (0..last).filter(|&via| has_path(affine, entry, via)) {
            let term = name(&format!("via{via}"), row, column);
            body = body.node(multiplication, &[&name("outer", row, via), &name("inner", via, column)], &term);
            terms.push(term);
        }
        if column == last {
            terms.push(name("outer", row, last));
        }
        let terms: Vec<&str> = terms.iter().map(String::as_str).collect();
        body = body.node(BuiltIn::Sum, &terms, &name("composed", row, column));
    }
    body
}
