//! How indices address a table, and how that reaches the one lowered form.
//!
//! The *table* is a scatter's output or a gather's data; the *updates* are a scatter's updates or a
//! gather's output.

use std::ops::Range;

use crate::error::{Result, ensure, fault, list};
use crate::ir::{Checks, Op};
use crate::opset::{Attributes, BuiltIn, Wire};
use crate::program::{
    Encoding, Extent, IndexLayout, IndexRange, Indexing, Indices, Lowering, StepKind, Symbolic,
};
use crate::size::Dim;
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Addressing {
    /// An index for each update, which replaces its coordinate on the axis.
    Elements { axis: usize },
    /// The same, after the indices are expanded as `ScatterReduce` does it, and broadcast.
    Broadcast { axis: usize, grouped: bool },
    /// The axes of the indices take the place of this one.
    Take { axis: usize },
    /// The last axis of the indices holds coordinates for the table's axes after `batch`.
    Tuples { batch: usize },
    /// The indices are offsets: slot `s` has the updates from `offsets[s]` up to `offsets[s + 1]`.
    Segments { axis: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Access {
    pub addressing: Addressing,
    pub range: IndexRange,
}

/// The shape of `ScatterReduce`'s indices at the rank of its data, which must not be lower.
pub(crate) fn expand_index(index: &[Dim], rank: usize, axis: usize, grouped: bool) -> Vec<Dim> {
    let mut expanded = vec![Dim::ONE; rank];
    for (dim, at) in index.iter().zip(index_axes(index.len(), axis, grouped)) {
        expanded[at] = dim.clone();
    }
    expanded
}

/// The axis of the data that each axis of `ScatterReduce`'s indices is laid along.
pub(crate) fn index_axes(index_rank: usize, axis: usize, grouped: bool) -> Vec<usize> {
    let is_vector = index_rank == 1 + usize::from(grouped);
    (0..index_rank).map(|at| if is_vector && at == index_rank - 1 { axis } else { at }).collect()
}

/// A scatter or gather in the lowered form.
#[derive(Clone)]
pub(crate) struct Addressed {
    pub indexing: Indexing<Dim>,
    /// How many leading axes of the updates make up groups and updates.
    pub row_axes: usize,
    /// The leading corner of the table that the indices reach.
    pub corner: Vec<Dim>,
    /// The axes of the table that make up the slots.
    pub slot_axes: Range<usize>,
}

impl Access {
    /// With ONNX's rule for negative indices.
    pub fn onnx(addressing: Addressing) -> Access {
        Access { addressing, range: IndexRange { wraps: true, skips: false } }
    }

    /// With no index below 0.
    pub fn plain(addressing: Addressing, skips: bool) -> Access {
        Access { addressing, range: IndexRange { wraps: false, skips } }
    }

    pub fn new(attributes: &Attributes) -> Result<Access> {
        let axis: usize = attributes.required("axis")?;
        let addressing = match attributes.required("addressing")? {
            "elements" => Addressing::Elements { axis },
            "broadcast" => Addressing::Broadcast { axis, grouped: false },
            "grouped" => Addressing::Broadcast { axis, grouped: true },
            "tuples" => Addressing::Tuples { batch: axis },
            "segments" => Addressing::Segments { axis },
            _ => Addressing::Take { axis },
        };
        let is_segments = matches!(addressing, Addressing::Segments { .. });
        let range = IndexRange {
            wraps: attributes.is("negative_indices", "wrap") && !is_segments,
            skips: attributes.is("out_of_range", "skip") || is_segments,
        };
        Ok(Access { addressing, range })
    }

    /// The op with the attributes that [`Access::new`] reads.
    pub fn op(self, op: BuiltIn) -> Op {
        let addressing = match self.addressing {
            Addressing::Elements { .. } => "elements",
            Addressing::Broadcast { grouped: false, .. } => "broadcast",
            Addressing::Broadcast { grouped: true, .. } => "grouped",
            Addressing::Take { .. } => "take",
            Addressing::Tuples { .. } => "tuples",
            Addressing::Segments { .. } => "segments",
        };
        op.with("addressing", addressing)
            .with("axis", self.axis())
            .with("negative_indices", if self.range.wraps { "wrap" } else { "error" })
            .with("out_of_range", if self.range.skips { "skip" } else { "error" })
    }

    /// The first axis of the table that the indices address.
    pub fn axis(self) -> usize {
        match self.addressing {
            Addressing::Elements { axis }
            | Addressing::Broadcast { axis, .. }
            | Addressing::Take { axis }
            | Addressing::Segments { axis }
            | Addressing::Tuples { batch: axis } => axis,
        }
    }

    /// Checks the shapes against each other, and gives that of the updates. `Broadcast` and `Segments` need
    /// it `given`.
    pub fn updates_shape(
        self,
        checks: &mut Checks,
        table: &[Dim],
        index: &[Dim],
        given: Option<&[Dim]>,
    ) -> Result<Vec<Dim>> {
        let shapes = || format!("indices of shape {} into shape {}", list(index), list(table));
        let needs_given =
            || given.ok_or_else(|| fault!(Arity, "{}: the shape of the result is needed", shapes()));
        let has_axis = self.axis() < table.len() || matches!(self.addressing, Addressing::Tuples { .. });
        ensure!(
            has_axis,
            Attribute,
            "axis {} is outside [0, {}) for shape {}",
            self.axis(),
            table.len(),
            list(table)
        );
        let shape = match self.addressing {
            Addressing::Take { axis } => [&table[..axis], index, &table[axis + 1..]].concat(),
            Addressing::Tuples { batch } => {
                ensure!(batch < index.len(), Shape, "{}: they need a rank above {batch}", shapes());
                let addressed = batch.saturating_add(tuple_len(checks, table, index, given, batch)?);
                ensure!(addressed <= table.len(), Shape, "{}: they address {addressed} axes", shapes());
                let same = checks.unify_shapes(&index[..batch], &table[..batch]).is_some();
                ensure!(same, Shape, "{}: the first {batch} sizes must be equal", shapes());
                [&index[..index.len() - 1], &table[addressed..]].concat()
            }
            Addressing::Segments { axis } => {
                let offsets = [&table[axis] + &Dim::ONE];
                let fits = checks.unify_shapes(index, &offsets).is_some();
                ensure!(fits, Shape, "{}: offsets need the shape {}", shapes(), list(&offsets));
                let len = needs_given()?.get(axis).cloned().unwrap_or(Dim::ZERO);
                [&table[..axis], &[len], &table[axis + 1..]].concat()
            }
            Addressing::Elements { .. } => index.to_vec(),
            Addressing::Broadcast { axis, grouped } => {
                let updates = needs_given()?;
                ensure!(updates.len() == table.len(), Shape, "{}: the updates need that rank", shapes());
                ensure!(index.len() <= updates.len(), Shape, "{}: their rank is too high", shapes());
                ensure!(!grouped || axis > 0, Attribute, "axis 0 is the group dimension");
                let fits = checks.broadcasts_to(&expand_index(index, updates.len(), axis, grouped), updates);
                ensure!(
                    fits,
                    Shape,
                    "indices of shape {} do not broadcast to {}",
                    list(index),
                    list(updates)
                );
                updates.to_vec()
            }
        };
        if let Addressing::Elements { axis } | Addressing::Broadcast { axis, .. } = self.addressing {
            ensure!(shape.len() == table.len(), Shape, "{}: the ranks must be equal", shapes());
            for at in (0..shape.len()).filter(|&at| at != axis) {
                let fits = checks.at_most(&shape[at], &table[at]);
                ensure!(fits, Shape, "shape {} exceeds {} on axis {at}", list(&shape), list(table));
            }
        }
        let Some(given) = given else { return Ok(shape) };
        checks.unify_shapes(&shape, given).ok_or_else(|| {
            fault!(Shape, "the updates have shape {}, but {} need {}", list(given), shapes(), list(&shape))
        })
    }

    /// Whether indices of this shape give one slot on axis 0 to each entry along axis 0 of the updates.
    pub fn has_one_index_a_row(self, index: &[Dim]) -> bool {
        match self.addressing {
            Addressing::Take { axis: 0 } => index.len() == 1,
            Addressing::Broadcast { axis: 0, grouped: false } => {
                !index.is_empty() && index[1..].iter().all(|dim| dim.is(1))
            }
            _ => false,
        }
    }

    /// The axes of the updates that count the updates of one slot.
    pub fn update_axes(self, index_rank: usize) -> Range<usize> {
        match self.addressing {
            Addressing::Elements { axis }
            | Addressing::Broadcast { axis, .. }
            | Addressing::Segments { axis } => axis..axis + 1,
            Addressing::Take { axis } => axis..axis + index_rank,
            Addressing::Tuples { batch } => batch..index_rank - 1,
        }
    }

    /// Each update's place in the order, from 1, as `i32` that broadcast to the updates' `shape`.
    pub fn positions<'a>(self, shape: Wire<'a>, rank: usize, index_rank: usize) -> Wire<'a> {
        let axes = self.update_axes(index_rank);
        let sizes = shape.slice(0, axes.start as i64, axes.end as i64);
        let count = shape.like(0.0).expand(sizes).count();
        let positions = (count.iota() + 1.0).cast(DType::I32);
        positions.reshape(sizes).unsqueeze(axes.len()..rank - axes.start)
    }

    pub fn lower(
        self,
        lowering: &mut Lowering,
        table: &[Dim],
        index: &Symbolic,
        updates: &[Dim],
    ) -> Addressed {
        let axes = self.update_axes(index.shape.len());
        let outer = &updates[..axes.start];
        let inner = &updates[axes.end..];
        let slot_axes = axes.start..table.len() - inner.len();
        let bounds = table[slot_axes.clone()].to_vec();
        let corner = [outer, &bounds, inner].concat();
        let extent = Extent {
            groups: Dim::product(outer),
            slots: Dim::product(&bounds),
            columns: Dim::product(inner),
            updates: Dim::product(&updates[axes.clone()]),
        };
        let mut indices = Indices {
            tensor: lowering.store(index),
            shape: index.shape.clone(),
            count: index.len(),
            bounds,
            range: self.range,
            encoding: Encoding::Tuples,
        };
        let mut layout = IndexLayout::Shared;
        match self.addressing {
            Addressing::Take { .. } => {}
            Addressing::Segments { .. } => {
                indices.count = extent.updates.clone();
                indices.encoding = Encoding::Offsets;
            }
            Addressing::Tuples { .. } => {
                indices.count = &extent.groups * &extent.updates;
                layout = IndexLayout::PerRow;
            }
            Addressing::Elements { .. } => layout = IndexLayout::PerElement,
            Addressing::Broadcast { axis, grouped } => {
                let given = expand_index(&index.shape, updates.len(), axis, grouped);
                let indexed_axes;
                (layout, indexed_axes) = coarsest_layout(&given, axis);
                let size =
                    |at: usize| if indexed_axes.contains(&at) { updates[at].clone() } else { Dim::ONE };
                let needed: Vec<Dim> = (0..updates.len()).map(size).collect();
                if given.iter().zip(&needed).any(|(given, needed)| given.is(1) && !needed.is(1)) {
                    indices = broadcast_slots(lowering, indices, &given, &needed);
                }
            }
        }
        if layout == IndexLayout::PerElement && extent.columns.is(1) {
            layout = IndexLayout::PerRow;
        }
        Addressed { indexing: Indexing { indices, extent, layout }, row_axes: axes.end, corner, slot_axes }
    }
}

/// The layout with the fewest indices that can stand for these, and the axes along which those vary.
fn coarsest_layout(expanded: &[Dim], axis: usize) -> (IndexLayout, Range<usize>) {
    let is_single = |dims: &[Dim]| dims.iter().all(|dim| dim.is(1));
    match (is_single(&expanded[..axis]), is_single(&expanded[axis + 1..])) {
        (true, true) => (IndexLayout::Shared, axis..axis + 1),
        (false, true) => (IndexLayout::PerRow, 0..axis + 1),
        (_, false) => (IndexLayout::PerElement, 0..expanded.len()),
    }
}

/// The length of the index tuples. Where it has a name, the rank of the updates may still tell it.
fn tuple_len(
    checks: &mut Checks,
    table: &[Dim],
    index: &[Dim],
    updates: Option<&[Dim]>,
    batch: usize,
) -> Result<usize> {
    let len = &index[index.len() - 1];
    let implied = || (index.len() - 1 + table.len()).checked_sub(updates?.len() + batch);
    match len.size().or_else(implied) {
        Some(size) if checks.unify(len, &size.into()).is_some() => Ok(size),
        _ => Err(fault!(Unsupported, "index tuples need a fixed length, not `{len}`")),
    }
}

/// Checks the indices as given, so that an error has their own position, then repeats their slots.
fn broadcast_slots(
    lowering: &mut Lowering,
    indices: Indices<Dim>,
    given: &[Dim],
    needed: &[Dim],
) -> Indices<Dim> {
    let slots = lowering.step(StepKind::Slots(indices.clone()), DType::U32, given);
    let slots = lowering.broadcast(&slots, needed);
    indices.of_slots(lowering.store(&slots), needed)
}
