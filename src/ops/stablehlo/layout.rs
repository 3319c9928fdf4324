//! Turns valid dimension numbers into a table, rows and index tuples.
//!
//! Each axis of the operand plays one of three parts. A *batching* axis becomes groups. An axis that every window
//! covers *whole* becomes columns. Any other is *addressed*: it gets a member of the tuples, which is the window's
//! start plus the position within the window.
//!
//! Take an operand `[B, N, D]`, with `B` batching and windows of 2 by `D` that start anywhere along `N`. With 5 windows
//! for each batch, the rows are `[B, 5, 2, D]` and the tuples `[B, 5, 2, 1]`. Neither `B` nor `D` gets a coordinate.

use super::{DimensionNumbers, has};
use crate::ir::Site;
use crate::ops::indexed::{Access, Addressing};
use crate::ops::layout::Transpose;
use crate::opset::{Wire, Wires};
use crate::size::Dim;
use crate::tensor::{DType, Scalar};

/// What becomes of a window that reaches outside the operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Edge {
    /// It is moved inside.
    Clamp,
    DropWindow,
    DropElement,
}

/// An axis of the operand that is not for batching.
#[derive(Clone, Copy)]
struct Axis {
    position: usize,
    /// The member of the index vectors that is the start on it. Without one, the start is 0.
    member: Option<usize>,
    /// The axis of the updates or the result that runs along it. Without one, it is collapsed.
    window: Option<usize>,
}

pub(super) struct Layout {
    edge: Edge,
    batching: Vec<usize>,
    addressed: Vec<Axis>,
    whole: Vec<Axis>,
    /// The axes of the indices: those for batching, then the others that count windows, then that of the vectors.
    index_order: Vec<usize>,
    /// The axes of the updates or the result that have a tuple for each position. Those for batching come first.
    /// The others keep their order, and so the updates of a slot keep theirs.
    rows: Vec<usize>,
    /// Whether each of those runs along a window.
    is_window: Vec<bool>,
}

impl Layout {
    /// `windows` is the shape of the updates or of the result.
    pub fn new(numbers: &DimensionNumbers, site: &Site, windows: &[Dim], edge: Edge) -> Layout {
        let operand = site.shape(0);
        let positions = |axes: &[i64]| Vec::from_iter(axes.iter().map(|&axis| axis as usize));
        let windowed: Vec<usize> = numbers.windowed(operand.len()).collect();
        let axis = |position: usize| Axis {
            position,
            member: numbers.start_map.iter().position(|&axis| axis == position as i64),
            window: windowed.iter().position(|&axis| axis == position).map(|at| numbers.window[at] as usize),
        };
        // A window that is shifted along an axis, and loses single elements there, is not whole.
        let is_whole = |axis: &Axis| {
            let covers = axis.window.is_some_and(|window| windows[window].same(&operand[axis.position]));
            covers && (axis.member.is_none() || edge != Edge::DropElement)
        };
        let axes = (0..operand.len()).filter(|&position| !has(&numbers.operand_batching, position)).map(axis);
        let (whole, mut addressed): (Vec<Axis>, Vec<Axis>) = axes.partition(is_whole);
        addressed.sort_by_key(|axis| axis.member.unwrap_or(usize::MAX));

        let counting: Vec<usize> = numbers.counting(site.rank(1)).collect();
        let mut index_order = positions(&numbers.index_batching);
        index_order.extend(counting.iter().filter(|&&axis| !has(&numbers.index_batching, axis)));
        index_order.push(numbers.index_vector as usize);

        let counts: Vec<usize> = (0..windows.len()).filter(|&axis| !has(&numbers.window, axis)).collect();
        let count_of =
            |index_axis: &i64| counts[counting.partition_point(|&axis| (axis as i64) < *index_axis)];
        let mut rows: Vec<usize> = numbers.index_batching.iter().map(count_of).collect();
        let is_column = |position: usize| whole.iter().any(|axis| axis.window == Some(position));
        let others: Vec<usize> =
            (0..windows.len()).filter(|&axis| !rows.contains(&axis) && !is_column(axis)).collect();
        rows.extend(others);
        let is_window = rows.iter().map(|&axis| has(&numbers.window, axis)).collect();
        Layout {
            edge,
            batching: positions(&numbers.operand_batching),
            addressed,
            whole,
            index_order,
            rows,
            is_window,
        }
    }

    pub fn access(&self) -> Access {
        Access::plain(Addressing::Tuples { batch: self.batching.len() }, true)
    }

    /// Where nothing is addressed, the table gets an axis of size 1, so that a tuple can still be out of range.
    pub fn to_table<'a>(&self, operand: Wire<'a>) -> Wire<'a> {
        reordered(operand, self.table_order()).unsqueeze(self.extra_axis())
    }

    pub fn to_operand<'a>(&self, table: Wire<'a>) -> Wire<'a> {
        reordered(table.squeeze(self.extra_axis()), Transpose::inverse(&self.table_order()))
    }

    pub fn to_rows<'a>(&self, windows: Wire<'a>) -> Wire<'a> {
        reordered(windows, self.row_order())
    }

    pub fn to_windows<'a>(&self, rows: Wire<'a>) -> Wire<'a> {
        reordered(rows, Transpose::inverse(&self.row_order()))
    }

    /// `window_size` gives, as a scalar, the size of an axis of the updates or the result.
    pub fn tuples<'a>(&self, w: Wires<'a>, window_size: impl Fn(usize) -> Wire<'a>) -> Wire<'a> {
        let has_vector_axis = self.index_order.len() == w.site.rank(1);
        let vectors = w.input(1).unsqueeze((!has_vector_axis).then_some(w.site.rank(1)));
        let vectors = reordered(vectors, self.index_order.clone());
        if self.edge != Edge::Clamp && self.are_vectors_tuples() {
            return vectors;
        }

        let rank = self.rows.len();
        let starts = as_i64(vectors).unsqueeze((0..rank).filter(|&at| self.is_window[at]));
        let start =
            |axis: &Axis| axis.member.map(|member| starts.slice(rank, member as i64, member as i64 + 1));
        let latest =
            |axis: &Axis| w.input(0).size(axis.position) - axis.window.map_or(w.integer(1), &window_size);
        let mut members = Vec::new();
        for axis in &self.addressed {
            let mut member = match start(axis) {
                Some(start) if self.edge == Edge::Clamp => start.min(latest(axis)).max(0.0),
                start => start.unwrap_or_else(|| w.integer(0)),
            };
            if let Some(at) = self.rows.iter().position(|&row| axis.window == Some(row)) {
                member = member + window_size(self.rows[at]).iota().along(at, rank + 1);
            }
            members.push(member);
        }
        members.extend(self.extra_axis().map(|_| w.integer(0)));
        if self.edge == Edge::DropWindow {
            for axis in self.addressed.iter().chain(&self.whole) {
                let Some(start) = start(axis) else { continue };
                let is_inside = start.at_least(0.0) & latest(axis).at_least(start);
                members[0] = is_inside.choose(members[0], -1.0);
            }
        }
        let size = |at: usize| match self.is_window[at] {
            true => window_size(self.rows[at]).unsqueeze([0]),
            false => starts.dims(at..at + 1),
        };
        let shape = w.concat(0, (0..rank).map(size).chain([w.axes([1])]));
        w.concat(rank, members.into_iter().map(|member| member.expand(shape)))
    }

    /// Whether each index vector names one row, with no member to spare or to add.
    fn are_vectors_tuples(&self) -> bool {
        !self.addressed.is_empty()
            && self.addressed.iter().all(|axis| axis.member.is_some() && axis.window.is_none())
            && self.whole.iter().all(|axis| axis.member.is_none())
    }

    fn extra_axis(&self) -> Option<usize> {
        self.addressed.is_empty().then_some(self.batching.len())
    }

    fn table_order(&self) -> Vec<usize> {
        let others = self.addressed.iter().chain(&self.whole).map(|axis| axis.position);
        self.batching.iter().copied().chain(others).collect()
    }

    fn row_order(&self) -> Vec<usize> {
        self.rows.iter().copied().chain(self.whole.iter().filter_map(|axis| axis.window)).collect()
    }
}

/// An index that `i64` cannot hold stays beyond every size.
fn as_i64(indices: Wire) -> Wire {
    match indices.dtype {
        DType::U64 => {
            indices.min(indices.wires().scalar(Scalar::Int(i64::MAX.into()), DType::U64)).cast(DType::I64)
        }
        _ => indices.cast(DType::I64),
    }
}

fn reordered(wire: Wire, order: Vec<usize>) -> Wire {
    if order.is_sorted() { wire } else { wire.transpose(order) }
}
