//! The gradient of a scan, in linear work.
//!
//! With `y[i] = y[i - 1] . x[i]`, let `M[i]` be the transposed Jacobian of that by `y[i - 1]`. All that
//! flows into `y[i]` is `z[i] = M[i + 1] z[i + 1] + g[i]`. That recurrence is a scan of affine maps, in the
//! other direction. Entries of `M` that are always zero are left out.

use std::collections::BTreeMap;

use super::{CheckedBody, scan_op, shift};
use crate::ir::{Body, Fragment, Operand};
use crate::program::Scan;
use crate::tensor::{DType, Scalar};

/// For each operand of a scan, what its gradient needs.
pub(super) struct Tuple {
    pub dtypes: Vec<DType>,
    pub neutral: Vec<Scalar>,
    pub elements: Vec<Operand>,
    pub results: Vec<Operand>,
    pub seeds: Vec<Option<Operand>>,
}

pub(super) struct ScanGradient<'a> {
    pub f: &'a Fragment,
    pub body: &'a CheckedBody,
    pub scan: Scan,
    pub axis: usize,
    pub rank: usize,
    pub tuple: Tuple,
}

/// A sparse matrix by row and column. `None` is an entry that is zero now, but not in a product.
type Matrix = BTreeMap<(usize, usize), Option<Operand>>;

impl ScanGradient<'_> {
    pub fn gradients(&self) -> Vec<Option<Operand>> {
        let Self { f, scan, tuple: Tuple { dtypes, neutral, elements, results, seeds }, .. } = self;
        let count = dtypes.len();
        let forward = !scan.reverse;
        let place = (self.axis, self.rank);
        // An exclusive scan is the inclusive one, shifted.
        let carry = |at: usize| match scan.exclusive {
            true => results[at],
            false => shift(f, results[at], f.scalar(neutral[at], dtypes[at]), place, forward),
        };
        let seed = |at: usize| {
            seeds[at].map(|g| {
                if scan.exclusive { shift(f, g, f.number(0.0, dtypes[at]), place, !forward) } else { g }
            })
        };
        let (carries, seeds): (Vec<_>, Vec<_>) = (0..count).map(|at| (carry(at), seed(at))).unzip();

        let step = if forward {
            self.body.apply(f, &carries, elements)
        } else {
            self.body.apply(f, elements, &carries)
        };
        let to_carry = |seeds: &[Option<Operand>]| step.pull_back(seeds)[usize::from(!forward)].clone();
        let totals = self.solve(&self.jacobian(&seeds, to_carry), &seeds);

        // The first result is the first element itself, whatever the body does with a neutral carry.
        let never =
            f.add("Expand", [f.number(0.0, DType::Bool), f.dims(elements[0], self.axis..self.axis + 1)]);
        let is_first =
            f.along(shift(f, never, f.number(1.0, DType::Bool), (0, 1), forward), self.axis, self.rank);
        let to_elements = &step.pull_back(&totals)[usize::from(forward)];
        let gradient = |at: usize| {
            let or_zero = |value: Option<Operand>| value.unwrap_or_else(|| f.number(0.0, dtypes[at]));
            let chosen = || f.add("Where", [is_first, or_zero(totals[at]), or_zero(to_elements[at])]);
            if totals[at] == to_elements[at] {
                return totals[at];
            }
            totals[at].or(to_elements[at]).map(|_| f.expand_like(chosen(), elements[0]))
        };
        (0..count).map(gradient).collect()
    }

    /// `M`, over the operands that a seed can reach, with room for the entries of its powers.
    fn jacobian(
        &self,
        seeds: &[Option<Operand>],
        to_carry: impl Fn(&[Option<Operand>]) -> Vec<Option<Operand>>,
    ) -> Matrix {
        let count = seeds.len();
        let mut matrix = Matrix::new();
        let mut reached: Vec<usize> = (0..count).filter(|&at| seeds[at].is_some()).collect();
        let mut next = 0;
        while let Some(&column) = reached.get(next) {
            next += 1;
            let unit: Vec<_> = (0..count)
                .map(|at| (at == column).then(|| self.f.number(1.0, self.tuple.dtypes[at])))
                .collect();
            for (row, entry) in to_carry(&unit)
                .into_iter()
                .enumerate()
                .filter(|(row, entry)| entry.is_some() || *row == column)
            {
                matrix.insert((row, column), entry);
                if !reached.contains(&row) {
                    reached.push(row);
                }
            }
        }
        for &via in &reached {
            for (&row, &column) in
                reached.iter().flat_map(|row| reached.iter().map(move |column| (row, column)))
            {
                if matrix.contains_key(&(row, via)) && matrix.contains_key(&(via, column)) {
                    matrix.entry((row, column)).or_default();
                }
            }
        }
        matrix
    }

    /// `z` for each operand, from `M` and the offsets `g`.
    fn solve(&self, matrix: &Matrix, offsets: &[Option<Operand>]) -> Vec<Option<Operand>> {
        let f = self.f;
        let dtypes = &self.tuple.dtypes;
        let rows: Vec<usize> = (0..dtypes.len()).filter(|&at| matrix.contains_key(&(at, at))).collect();
        let common = if rows.iter().any(|&row| dtypes[row] == DType::F64) { DType::F64 } else { DType::F32 };
        // The offsets are one more column, under which lies an implicit 1.
        let last = dtypes.len();
        let mut affine = matrix.clone();
        affine.extend(rows.iter().map(|&row| ((row, last), offsets[row])));

        let tensor = |(&(row, column), entry): (&(usize, usize), &Option<Operand>)| {
            let entry =
                entry.map_or_else(|| f.number(0.0, common), |entry| f.convert(entry, dtypes[row], common));
            let entry = f.expand_like(entry, self.tuple.elements[0]);
            if column == last {
                entry
            } else {
                shift(f, entry, f.number(0.0, common), (self.axis, self.rank), self.scan.reverse)
            }
        };
        let identity: Vec<Scalar> =
            affine.keys().map(|(row, column)| Scalar::Int((row == column).into())).collect();
        let scan = Scan { exclusive: false, reverse: !self.scan.reverse };
        let op = scan_op(self.axis, &composition(&affine, last, scan.reverse), &identity, scan);
        let composed = f.add_with_outputs(op, affine.iter().map(tensor), affine.len());

        let mut totals = vec![None; dtypes.len()];
        for (&(row, _), z) in affine.keys().zip(composed).filter(|((_, column), _)| *column == last) {
            totals[row] = Some(f.convert(z, common, dtypes[row]));
        }
        totals
    }
}

/// The body that composes two affine maps with these entries, whose offsets are in column `last`.
fn composition(affine: &Matrix, last: usize, outer_is_left: bool) -> Body {
    let name = |map: &str, (row, column): (usize, usize)| format!("{map}[{row},{column}]");
    let names = |map: &str| affine.keys().map(|&entry| name(map, entry)).collect::<Vec<_>>();
    let (left, right) = if outer_is_left { ("outer", "inner") } else { ("inner", "outer") };
    let mut body = Body {
        left: names(left),
        right: names(right),
        outputs: names("composed"),
        ..Body::new(&[], &[], &[])
    };
    for &(row, column) in affine.keys() {
        let mut terms = Vec::new();
        for via in
            (0..last).filter(|&via| affine.contains_key(&(row, via)) && affine.contains_key(&(via, column)))
        {
            let term = name(&format!("via{via}"), (row, column));
            body = body.node("Mul", &[&name("outer", (row, via)), &name("inner", (via, column))], &term);
            terms.push(term);
        }
        terms.extend((column == last).then(|| name("outer", (row, last))));
        body = body.node(
            "Sum",
            &terms.iter().map(String::as_str).collect::<Vec<_>>(),
            &name("composed", (row, column)),
        );
    }
    body
}
