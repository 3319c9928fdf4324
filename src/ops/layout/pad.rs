//! Pad, one axis after another.

use crate::error::{Result, ensure};
use crate::ir::Checks;
use crate::ir::{Dim, normalize_axes};
use crate::opset::{Attributes, BuiltIn, RustFormula, Wire, Wires};
use crate::tensor::DType;

#[derive(Debug, PartialEq)]
pub(crate) enum Pad {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

/// How many elements one axis gains at each end, as scalars. A negative number removes some.
struct Margins<'a> {
    axis: usize,
    before: Wire<'a>,
    after: Wire<'a>,
}

impl Pad {
    pub fn new(attributes: &Attributes) -> Result<Pad> {
        Ok(match attributes.required("mode")? {
            "reflect" => Pad::Reflect,
            "edge" => Pad::Edge,
            "wrap" => Pad::Wrap,
            _ => Pad::Constant,
        })
    }
}

impl RustFormula for Pad {
    fn apply(&self, w: Wires, _: &mut Checks) -> Result<()> {
        let mut data = w.input(0);
        for margins in margins(w)? {
            data = match self {
                Pad::Constant => margins.crop(w, margins.fill(w, data)),
                Pad::Edge => margins.copy(w, data, |position, size| position.min(size - 1.0).max(0.0)),
                Pad::Wrap => margins.copy(w, data, |position, size| position.modulo(size.max(1.0))),
                Pad::Reflect => margins.copy(w, data, |position, size| {
                    let period = (size * 2.0 - 2.0).max(1.0);
                    let phase = position.modulo(period);
                    phase.min(period - phase)
                }),
            };
        }
        w.give(0, data);
        Ok(())
    }
}

/// The axes that may change.
fn margins(w: Wires) -> Result<Vec<Margins>> {
    let site = w.site;
    let rank = site.rank(0);
    let given_axes = if site.has(3) { site.vector(3)? } else { (0..rank).map(Dim::from).collect() };
    let count = given_axes.len();
    let sizes = site.vector(1)?;
    ensure!(
        site.rank(1) == 1 && sizes.len() == 2 * count,
        Shape,
        "`pads` is {}, but must have two numbers for each of {count} axes",
        site.fact(1).ty
    );
    let pads = w.input(1).cast(DType::I64);

    let Some(axes) = given_axes.iter().map(Dim::integer).collect::<Option<Vec<_>>>() else {
        let by_axis = |start: usize| {
            let half = pads.slice(0, start as i64, (start + count) as i64);
            w.axes(vec![0; rank]).apply(BuiltIn::ScatterElements, [w.input(3).flatten(), half])
        };
        let before = by_axis(0);
        let after = by_axis(count);
        let margins = |axis| Margins { axis, before: before.element(axis), after: after.element(axis) };
        return Ok((0..rank).map(margins).collect());
    };
    let mut margins = Vec::new();
    for (position, axis) in normalize_axes(&axes, rank)?.into_iter().enumerate() {
        if !sizes[position].is(0) || !sizes[count + position].is(0) {
            margins.push(Margins {
                axis,
                before: pads.element(position),
                after: pads.element(count + position),
            });
        }
    }
    Ok(margins)
}

impl<'a> Margins<'a> {
    /// Adds the margins that are positive, filled with the constant.
    fn fill(&self, w: Wires<'a>, data: Wire<'a>) -> Wire<'a> {
        let value = w.optional(2).map_or(data.like(0.0), |value| value.reshape(w.axes([])));
        let margin = |size: Wire<'a>| {
            value.expand(data.shape_with(w.site.rank(0), self.axis, size.max(0.0).unsqueeze([0])))
        };
        w.concat(self.axis, [margin(self.before), data, margin(self.after)])
    }

    /// Removes the margins that are negative.
    fn crop(&self, w: Wires<'a>, data: Wire<'a>) -> Wire<'a> {
        let start = (-self.before).max(0.0);
        let end = (data.size(self.axis) + self.after.min(0.0)).max(0.0);
        data.apply(BuiltIn::Slice, [start.unsqueeze([0]), end.unsqueeze([0]), w.axes([self.axis])])
    }

    /// Crops, then adds margins of copies. `source` takes positions, which may lie outside the axis, and the
    /// axis's size to the positions that are copied.
    fn copy(
        &self,
        w: Wires<'a>,
        data: Wire<'a>,
        source: impl Fn(Wire<'a>, Wire<'a>) -> Wire<'a>,
    ) -> Wire<'a> {
        let kept = self.crop(w, data);
        let size = kept.size(self.axis);
        let before = self.before.max(0.0);
        let positions = (before + size + self.after.max(0.0)).iota() - before;
        kept.take(self.axis, source(positions, size))
    }
}
