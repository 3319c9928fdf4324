//! Updates sorted by slot. Those of one slot are a segment, and a scan restarts at each, so that one hot slot
//! is as parallel as many.

use super::combiner::{apply_to_tuple, scan_op};
use super::shift::Along;
use crate::ir::Body;
use crate::opset::{BuiltIn, Wire, Wires};
use crate::program::{Reduction, Scan};
use crate::tensor::{DType, Scalar};

pub(crate) struct Segments<'a> {
    along: Along,
    /// The position that each sorted update had.
    order: Wire<'a>,
    /// -1 for the skipped updates, which come last.
    slots: Wire<'a>,
}

impl<'a> Segments<'a> {
    /// `size` is a one-element vector. The updates lie along `axis` of `rank` axes.
    pub fn sort(
        w: Wires<'a>,
        indices: Wire<'a>,
        size: Wire<'a>,
        skips: bool,
        axis: usize,
        rank: usize,
    ) -> Segments<'a> {
        let op = BuiltIn::SortIndices.with("out_of_range", if skips { "skip" } else { "error" });
        let sorted = w.nodes(op, [indices, size], &[DType::I64, DType::I32]);
        Segments { along: Along { axis, rank }, order: sorted[0], slots: sorted[1] }
    }

    pub fn sorted(&self, updates: Wire<'a>) -> Wire<'a> {
        updates.take(self.along.axis, self.order)
    }

    /// Back in the order of the updates, with zeros for the skipped ones.
    pub fn unsorted(&self, sorted: Wire<'a>) -> Wire<'a> {
        let kept = sorted.only_where(self.along.lay(self.slots.at_least(0.0)));
        self.write(kept, self.order, sorted.filled(0.0))
    }

    /// For each sorted update, the fold of those before it in its segment, or with `reverse` of those after it.
    pub fn exclusive_scan(
        &self,
        body: &Body,
        neutral: &[Scalar],
        sorted: &[Wire<'a>],
        reverse: bool,
    ) -> Vec<Wire<'a>> {
        let enters = self.enters(reverse);
        let scanned = self.scan(body, neutral, sorted, Scan { exclusive: true, reverse });
        let at_edges = |(scanned, &neutral): (Wire<'a>, &Scalar)| {
            enters.choose(scanned.wires().scalar(neutral, scanned.dtype), scanned)
        };
        scanned.into_iter().zip(neutral).map(at_edges).collect()
    }

    /// Scans each segment. An exclusive result means nothing where the scan [enters](Self::enters).
    pub(super) fn scan(
        &self,
        body: &Body,
        neutral: &[Scalar],
        sorted: &[Wire<'a>],
        scan: Scan,
    ) -> Vec<Wire<'a>> {
        let restarts = self.enters(scan.reverse).expand_like(sorted[0]);
        let neutral = [neutral, &[Scalar::Int(0)]].concat();
        let op = scan_op(self.along.axis, &restarting(body, scan.reverse), &neutral, scan);
        let mut scanned = apply_to_tuple(op, &[sorted, &[restarts]].concat());
        scanned.pop();
        scanned
    }

    /// Whether each update is the first of its segment, or with `reverse` the last.
    pub(super) fn enters(&self, reverse: bool) -> Wire<'a> {
        self.along.lay(self.is_edge(reverse))
    }

    /// `table`, with the last of each segment's rows in its slot.
    pub(super) fn write_last(&self, rows: Wire<'a>, table: Wire<'a>) -> Wire<'a> {
        self.write(rows, self.is_edge(true).choose(self.slots, -1.0), table)
    }

    /// Whether each slot of `table` has an update.
    pub(super) fn is_reached(&self, table: Wire<'a>) -> Wire<'a> {
        let axis = self.along.axis;
        let none = table.number(0.0, DType::Bool).expand(table.dims(axis..axis + 1));
        let all = table.number(1.0, DType::Bool).expand_like(self.slots);
        let mark = BuiltIn::ScatterReduce.with("reduction", Reduction::Max).with("out_of_range", "skip");
        self.along.lay(all.apply(mark, [self.slots, none]))
    }

    /// Each sorted update's row of `table`. The -1 of a skipped one finds a row of zeros added at the end.
    pub(super) fn spread(&self, table: Wire<'a>) -> Wire<'a> {
        let Along { axis, rank } = self.along;
        let w = table.wires();
        let spare = table.like(0.0).expand(table.shape_with(rank, axis, w.axes([1])));
        w.concat(axis, [table, spare]).take(axis, self.slots)
    }

    fn is_edge(&self, last: bool) -> Wire<'a> {
        !self.slots.equals(Along::VECTOR.shift(self.slots, self.slots.like(-2.0), !last))
    }

    fn write(&self, rows: Wire<'a>, indices: Wire<'a>, table: Wire<'a>) -> Wire<'a> {
        let op = BuiltIn::ScatterReduce.with("axis", self.along.axis).with("reduction", Reduction::None);
        rows.apply(op.with("out_of_range", "skip"), [indices, table])
    }
}

/// `body` with one more operand: a flag that makes the scan forget all that came before its element.
fn restarting(body: &Body, reverse: bool) -> Body {
    let [left, right, either] = ["left", "right", "either"].map(|side| format!("restart ({side})"));
    let flag = if reverse { &left } else { &right };
    let fresh = if reverse { &body.left } else { &body.right };
    let mut lifted = body.clone().node(BuiltIn::Or, &[&left, &right], &either);
    for (at, (fresh, combined)) in fresh.iter().zip(&body.outputs).enumerate() {
        let result = format!("restarted ({at})");
        lifted = lifted.node(BuiltIn::Where, &[flag, fresh, combined], &result);
        lifted.outputs[at] = result;
    }
    lifted.left.push(left);
    lifted.right.push(right);
    lifted.outputs.push(either);
    lifted
}
