//! Proves of a step what the back ends take for granted: that every access lies inside its operand, that
//! dtypes agree, and that each element of an output is written.

mod values;

use std::collections::HashSet;

pub(crate) use self::values::Values;
use crate::error::{Error, Result, ensure, fault, list};
use crate::ir::Type;
use crate::limits;
use crate::program::{
    Assemble, Binary, Encoding, Extent, Gather, IndexLayout, Indexing, Indices, Initial, Instruction, MatMul,
    Picks, Read, Record, Reduction, Reg, Scatter, Select, Source, Step, StepKind, Storage, TreeFold, View,
};
use crate::tensor::DType;

/// Holds strew's own lowering to the same rules as a file. Debug builds do so for every unit at every size.
pub(crate) fn verify_lowering(steps: &[Step], registers: &[Storage]) -> Result<()> {
    let mut values = Values::default();
    for (position, storage) in registers.iter().enumerate() {
        values.define(&format!("register {position}"), Type::new(storage.dtype, [storage.len]))?;
    }
    let mut first_joined = 0;
    for (position, step) in steps.iter().enumerate() {
        if !step.is_joined() {
            first_joined = position;
        }
        values.note(step);
        // A file has these only inside its unplanned steps.
        if !matches!(step.kind, StepKind::NonZero { .. } | StepKind::Opaque(_)) {
            let verified = verify_step(step, &values).and(verify_join(step, &steps[first_joined..position]));
            verified.map_err(|error| error.in_node(&step.node))?;
        }
    }
    Ok(())
}

/// `earlier` are the steps that it would be joined with.
pub(crate) fn verify_join(step: &Step, earlier: &[Step]) -> Result<()> {
    ensure!(
        !step.is_joined() || step.can_join(earlier),
        Program,
        "a joined step must follow a scatter of the same indices, extent and float dtype, and not read its output; \
         each starts from `fill`, and none overwrites or has a trail"
    );
    Ok(())
}

/// The step's expressions are well typed already, and its shapes within the limits.
pub(crate) fn verify_step(step: &Step, values: &Values) -> Result<()> {
    let declared: Vec<Storage> = step.outputs.iter().map(|(_, storage)| *storage).collect();
    let first = *declared.first().ok_or_else(|| fault!(Program, "a step needs an output"))?;
    let verifier = Verifier { values };
    let made = match &step.kind {
        StepKind::Map(source) => vec![verifier.source(source)?],
        StepKind::Assemble(step) => vec![verifier.assemble(step, first)?],
        StepKind::Slots(indices) => vec![Storage { dtype: DType::U32, len: verifier.indices(indices)? }],
        StepKind::Sort(indices) => vec![verifier.sort(indices)?],
        StepKind::Scatter(step) => verifier.scatter(step)?,
        StepKind::Gather(step) => vec![verifier.gather(step)?],
        StepKind::TreeFold(step) => verifier.fold(step)?,
        StepKind::MatMul(step) => vec![verifier.matmul(step)?],
        StepKind::Select(step) => vec![verifier.select(step)?],
        StepKind::Range { .. } => vec![range(first)?],
        StepKind::Sizes(sizes) => vec![Storage { dtype: DType::I64, len: sizes.len() }],
        StepKind::NonZero { .. } | StepKind::Opaque(_) => {
            return Err(fault!(Program, "a {} step must be `unplanned`", step.kind.name()));
        }
    };
    let count = made.len();
    ensure!(count == declared.len(), Program, "the step gives {count} outputs, but names {}", declared.len());
    for (made, &(value, declared)) in made.into_iter().zip(&step.outputs) {
        let Storage { dtype, len } = made;
        ensure!(
            made == declared,
            Program,
            "{}, but the step gives {len} elements of {dtype}",
            values.describe(value)
        );
    }
    Ok(())
}

/// Checks that a value can stand for one of the type `ty`, which is what `role` has.
pub(crate) fn verify_passage(value: Reg, ty: &Type, role: &str, values: &Values) -> Result<()> {
    let own = values.ty(value);
    let shape_fits = match (own.sizes(), ty.sizes()) {
        (Some(_), Some(shape)) => limits::element_count(&shape)? == values.storage(value).len,
        _ => {
            let mut pairs = own.shape.iter().zip(&ty.shape);
            let agree = pairs
                .all(|(own, other)| own.size().zip(other.size()).is_none_or(|(own, other)| own == other));
            agree && own.shape.len() == ty.shape.len()
        }
    };
    ensure!(own.dtype == ty.dtype && shape_fits, Program, "{}, but {role} is {ty}", values.describe(value));
    Ok(())
}

/// Each method gives what its step or operand holds.
struct Verifier<'a> {
    values: &'a Values,
}

impl Verifier<'_> {
    fn source(&self, source: &Source) -> Result<Storage> {
        Error::collect(source.reads.iter().map(|read| self.read(read)))?;
        Ok(Storage { dtype: source.dtype(), len: source.len() })
    }

    fn read(&self, read: &Read) -> Result<()> {
        let Some(Picks { slots: rows, axis, .. }) = read.rows else {
            return self.view(read.tensor, &read.view);
        };
        let name = self.values.name(rows);
        let Some(slot_count) = self.values.slot_count(rows) else {
            return Err(fault!(Program, "the rows `{name}` must be the output of a `check_indices` step"));
        };
        let count = self.values.storage(rows).len;
        let shape = &read.view.shape;
        ensure!(
            shape.get(axis) == Some(&count),
            Program,
            "`{name}` picks {count} rows on axis {axis}, but the shape is {}",
            list(shape)
        );
        if read.view.len() == 0 {
            return Ok(());
        }
        let mut reached = read.view.clone();
        reached.shape[axis] = slot_count;
        if slot_count == 0 {
            // No row is read, but the steps within one are still worked out.
            let stays = read.view.offset == 0
                && read.view.strides.iter().all(|stride| stride.unsigned_abs() <= read.view.len());
            ensure!(stays, Program, "a view of no rows must have the offset 0, and strides within its size");
        }
        self.view(read.tensor, &reached)
    }

    fn view(&self, value: Reg, view: &View) -> Result<()> {
        let outside = element_outside(view, self.values.storage(value).len);
        match outside {
            Some(element) => Err(fault!(
                Program,
                "{}, but a view reads its element {element}",
                self.values.describe(value)
            )),
            None => Ok(()),
        }
    }

    fn whole(&self, value: Reg, expected: Storage, role: &str) -> Result<()> {
        let Storage { dtype, len } = expected;
        let found = self.values.describe(value);
        ensure!(
            self.values.storage(value) == expected,
            Program,
            "{found}, but as {role} it must have {len} elements of {dtype}"
        );
        Ok(())
    }

    fn assemble(&self, step: &Assemble, output: Storage) -> Result<Storage> {
        for (piece, place) in &step.pieces {
            self.whole(*piece, Storage { len: place.len(), ..output }, "a piece")?;
            let name = self.values.name(*piece);
            if let Some(element) = element_outside(place, output.len) {
                return Err(fault!(
                    Program,
                    "the piece `{name}` goes to element {element} of an output of {}",
                    output.len
                ));
            }
            ensure!(
                is_one_to_one(place),
                Program,
                "the strides {} may put two elements of `{name}` in one place",
                list(&place.strides)
            );
        }
        match step.base {
            Some(base) => self.whole(base, output, "the base")?,
            None => ensure!(
                lie_side_by_side(step, output.len),
                Program,
                "without a `base`, the pieces must lie side by side along one axis and fill the output"
            ),
        }
        Ok(output)
    }

    /// Gives the number of index tuples.
    fn indices(&self, indices: &Indices) -> Result<usize> {
        let Storage { dtype, len } = self.values.storage(indices.tensor);
        let found = self.values.describe(indices.tensor);
        ensure!(dtype.is_integer(), Program, "{found}, but indices must be integers");
        let count = indices.count;
        match (indices.encoding, &indices.bounds[..]) {
            (Encoding::Tuples, bounds) => {
                let width = bounds.len();
                ensure!(
                    count.checked_mul(width) == Some(len),
                    Program,
                    "{found}, but must have {count} x {width} indices"
                );
            }
            (Encoding::Offsets, &[slots]) => {
                ensure!(
                    len == slots + 1,
                    Program,
                    "{found}, but {slots} segments have one more offset than that"
                );
            }
            (Encoding::Offsets, bounds) => {
                return Err(fault!(Program, "offsets have one bound, not {}", list(bounds)));
            }
        }
        ensure!(
            limits::element_count(&indices.shape)? == len,
            Program,
            "{found}, which does not fill the shape {}",
            list(&*indices.shape)
        );
        let slots = limits::element_count(&indices.bounds)?;
        let largest = indices.bounds.iter().fold(slots, |largest, &bound| largest.max(bound));
        ensure!(largest <= limits::SLOTS, Limit, "{largest} slots are above the limit of 2^31 - 1");
        Ok(count)
    }

    fn sort(&self, indices: &Indices) -> Result<Storage> {
        let len = self.indices(indices)?;
        ensure!(len <= limits::SLOTS, Limit, "{len} indices are above the limit of 2^31 - 1");
        Ok(Storage { dtype: DType::I64, len })
    }

    fn indexing(&self, indexing: &Indexing) -> Result<()> {
        let Extent { groups, slots, columns, updates } = indexing.extent;
        let given = self.indices(&indexing.indices)?;
        let suits = indexing.indices.encoding == Encoding::Tuples || indexing.layout == IndexLayout::Shared;
        ensure!(suits, Program, "offsets have the layout `shared`");
        let needed = match indexing.layout {
            IndexLayout::Shared => updates,
            IndexLayout::PerRow => limits::element_count(&[groups, updates])?,
            IndexLayout::PerElement => limits::element_count(&[groups, updates, columns])?,
        };
        ensure!(
            given == needed,
            Program,
            "the extent and the layout need {needed} indices, but there are {given}"
        );
        let bounds = &*indexing.indices.bounds;
        ensure!(
            bounds.iter().product::<usize>() == slots,
            Program,
            "the bounds {} do not make the extent's {slots} slots",
            list(bounds)
        );
        indexing.check_limits()
    }

    fn scatter(&self, step: &Scatter) -> Result<Vec<Storage>> {
        let Extent { groups, slots, columns, .. } = step.indexing.extent;
        let (updates, ()) = Error::both(self.source(&step.updates), self.indexing(&step.indexing))?;
        let table = Storage { dtype: updates.dtype, len: limits::element_count(&[groups, slots, columns])? };
        if let Initial::Tensor(initial) = step.initial {
            self.whole(initial, table, "the initial values")?;
        }
        reduction(step, updates.dtype)?;
        Ok(match step.record {
            Record::Nothing => vec![table],
            Record::Winners => vec![table, Storage { dtype: DType::I64, ..table }],
            Record::Trail => vec![table, updates],
        })
    }

    fn gather(&self, step: &Gather) -> Result<Storage> {
        let Extent { groups, slots, columns, updates } = step.indexing.extent;
        let (table, view) = &step.table;
        Error::both(self.view(*table, view), self.indexing(&step.indexing))?;
        let expected = [groups, slots, columns];
        ensure!(
            view.shape == expected,
            Program,
            "the table has the shape {}, but the extent needs {}",
            list(&view.shape),
            list(expected)
        );
        Ok(Storage {
            dtype: self.values.storage(*table).dtype,
            len: limits::element_count(&[groups, updates, columns])?,
        })
    }

    fn fold(&self, step: &TreeFold) -> Result<Vec<Storage>> {
        let len = limits::element_count(&[step.outer, step.len, step.inner])?;
        for (input, &result) in step.inputs.iter().zip(&step.body.results) {
            let Storage { dtype, len: given } = self.source(input)?;
            ensure!(
                given == len,
                Program,
                "an operand has {given} elements, but `outer`, `len` and `inner` make {len}"
            );
            let made = step.body.dtype(result);
            ensure!(made == dtype, Program, "the body gives {made} for an operand of {dtype}");
            let is_stored = input.as_view().is_some_and(|(_, view)| view.is_contiguous());
            ensure!(
                is_stored || len == 0 || streams(step, input),
                Program,
                "an operand must be contiguous, unless it is the only one of a reduction along its last axes"
            );
        }
        ensure!(
            !step.seeded || is_sum_from_zero(step),
            Program,
            "only a plain sum whose neutral element is 0 can be `seeded`"
        );
        let len = match step.scan {
            Some(_) => len,
            None => step.outer * step.inner,
        };
        let mut seen = HashSet::new();
        let mut outputs = Vec::new();
        for &operand in &step.kept {
            let input = step.inputs.get(operand).filter(|_| seen.insert(operand));
            let input = input.ok_or_else(|| {
                fault!(Program, "`kept` is {}, but must name distinct operands", list(&step.kept))
            })?;
            outputs.push(Storage { dtype: input.dtype(), len });
        }
        Ok(outputs)
    }

    fn matmul(&self, step: &MatMul) -> Result<Storage> {
        let dtype = self.values.storage(step.left.0).dtype;
        for (value, view) in [&step.left, &step.right] {
            let is_wide =
                matches!(dtype, DType::F32 | DType::F64) && self.values.storage(*value).dtype == dtype;
            ensure!(
                is_wide,
                Program,
                "{}, but both factors must be f32, or both f64",
                self.values.describe(*value)
            );
            ensure!(
                view.strides.iter().all(|&stride| stride >= 0),
                Program,
                "a factor's strides {} must not be negative",
                list(&view.strides)
            );
            self.view(*value, view)?;
        }
        let left = &step.left.1.shape[..];
        let right = &step.right.1.shape[..];
        match (left, right) {
            ([batch @ .., rows, summed], [right_batch @ .., right_summed, columns])
                if batch == right_batch && summed == right_summed =>
            {
                let shape = [batch, &[*rows, *columns]].concat();
                Ok(Storage { dtype, len: limits::element_count(&shape)? })
            }
            _ => Err(fault!(
                Program,
                "the shapes {} and {} are not [batch.., m, k] and [batch.., k, n]",
                list(left),
                list(right)
            )),
        }
    }

    fn select(&self, step: &Select) -> Result<Storage> {
        let len = limits::element_count(&[step.outer, step.len, step.inner])?;
        self.whole(step.input, Storage { len, ..self.values.storage(step.input) }, "the operand")?;
        ensure!(step.k <= step.len, Program, "`k` is {}, but `len` is only {}", step.k, step.len);
        Ok(Storage { dtype: DType::I64, len: step.outer * step.k * step.inner })
    }
}

fn range(output: Storage) -> Result<Storage> {
    let dtype = output.dtype;
    let computes = dtype != DType::Bool && dtype == dtype.accumulator();
    ensure!(computes, Program, "a range is {dtype}, but must be an integer, f32 or f64");
    Ok(output)
}

fn reduction(step: &Scatter, dtype: DType) -> Result<()> {
    let reduction = step.reduction;
    ensure!(
        dtype != DType::Bool || reduction.selects(),
        Program,
        "bool has max, min and none, but not {reduction}"
    );
    ensure!(reduction != Reduction::Div || dtype.is_float(), Program, "div takes floats, not {dtype}");
    if let Some(reset) = step.reset {
        ensure!(reset.by.selects(), Program, "a reset is by max, min or none, not by {}", reset.by);
        let has_reset = !matches!(reduction, Reduction::None | Reduction::AddMean);
        ensure!(has_reset, Program, "the reduction {reduction} takes no reset");
    }
    match step.record {
        Record::Nothing => {}
        Record::Winners => {
            ensure!(reduction.selects(), Program, "only max, min and none have winners, not {reduction}");
            let starts_beaten =
                matches!(step.initial, Initial::Fill(value) if value == reduction.identity(dtype));
            let is_settled = reduction == Reduction::None
                || step.initial_takes_part
                || step.reset.is_some()
                || starts_beaten;
            ensure!(
                is_settled,
                Program,
                "with winners, a start other than the identity must take part or be reset"
            );
            if let Some(reset) = step.reset {
                ensure!(
                    reset.forgets(reduction, dtype) && !step.initial_takes_part,
                    Program,
                    "with winners, a reset must be by none to the identity, and the start must then take no part"
                );
            }
        }
        Record::Trail => {
            let is_product = reduction == Reduction::Mul && matches!(dtype, DType::F32 | DType::F64);
            ensure!(
                is_product,
                Program,
                "only a mul of f32 or f64 has a trail, not a {reduction} of {dtype}"
            );
        }
    }
    Ok(())
}

/// The back ends bring in the seed at different points, which only for such a fold gives the same bits.
fn is_sum_from_zero(step: &TreeFold) -> bool {
    let adds = matches!(
        step.body.instructions[..],
        [(Instruction::Input(_), _), (Instruction::Input(_), _), (Instruction::Binary(Binary::Add, left, right), _)] if left != right
    );
    adds && matches!(step.neutral[..], [neutral] if neutral.to_f64() == 0.0)
}

/// Whether a fold can compute this operand a few rows at a time.
fn streams(step: &TreeFold, input: &Source) -> bool {
    let first_axis = input.gathered_axes();
    let ends_in_rows = (first_axis..=input.shape.len())
        .any(|axis| input.shape[axis..].iter().product::<usize>() == step.len);
    step.inputs.len() == 1 && step.scan.is_none() && step.inner == 1 && ends_in_rows
}

/// The first or last element that a view reaches, if that is not among `len` elements.
fn element_outside(view: &View, len: usize) -> Option<i128> {
    if view.shape.contains(&0) {
        return None;
    }
    let mut lowest = view.offset as i128;
    let mut highest = lowest;
    for (&size, &stride) in view.shape.iter().zip(&view.strides) {
        let span = (size as i128 - 1) * stride as i128;
        lowest = lowest.saturating_add(span.min(0));
        highest = highest.saturating_add(span.max(0));
    }
    [lowest, highest].into_iter().find(|element| !(0..len as i128).contains(element))
}

/// Whether each axis steps over all that the finer ones span. The view lies within its tensor.
fn is_one_to_one(view: &View) -> bool {
    if view.len() == 0 {
        return true;
    }
    let mut axes = view.merged(0..view.shape.len());
    axes.sort_by_key(|(_, stride)| stride.unsigned_abs());
    let mut span = 0;
    for (size, stride) in axes {
        if stride.unsigned_abs() <= span {
            return false;
        }
        span += (size - 1) * stride.unsigned_abs();
    }
    true
}

/// Whether the pieces are neighbouring bands of columns of one matrix, which has `len` elements.
fn lie_side_by_side(step: &Assemble, len: usize) -> bool {
    let mut row_count = None;
    let mut columns = 0;
    for (_, place) in step.pieces.iter().filter(|(_, place)| place.len() > 0) {
        let (rows, row_stride, width) = match place.merged(0..place.shape.len())[..] {
            [] => (1, len, 1),
            [(width, 1)] => (1, len, width),
            [(rows, stride)] => (rows, stride as usize, 1),
            [(rows, stride), (width, 1)] => (rows, stride as usize, width),
            _ => return false,
        };
        let is_next_band = place.offset == columns && rows.checked_mul(row_stride) == Some(len);
        if !is_next_band || *row_count.get_or_insert(rows) != rows {
            return false;
        }
        columns += width;
    }
    columns.checked_mul(row_count.unwrap_or(0)) == Some(len)
}
