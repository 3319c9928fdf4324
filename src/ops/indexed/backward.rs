//! The gradient of every scatter, as scatters, gathers and elementwise ops.

use std::fmt;
use std::str::FromStr;

use super::{Access, Gather, Initial, Scatter};
use crate::error::{Error, Result, ensure, fault, list};
use crate::ir::Operand::{Absent, Input, Output, OutputGrad};
use crate::ir::{Fact, Fragment, Op, Operand, Operator, Site};
use crate::opset::Attributes;
use crate::program::{Record, Reduction};
use crate::tensor::{DType, Scalar};

/// Who gets the gradient of a maximum or minimum that several candidates attain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ties {
    /// Each gets all of it, as in PopART and NNlib.
    All,
    /// They get equal shares, as in PyTorch and JAX.
    Split,
    /// The earliest gets it, as in Futhark. An initial value is the earliest.
    First,
}

impl Ties {
    /// The name used in graphs.
    pub fn name(self) -> &'static str {
        match self {
            Ties::All => "all",
            Ties::Split => "split",
            Ties::First => "first",
        }
    }
}

impl fmt::Display for Ties {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Ties {
    type Err = Error;

    fn from_str(name: &str) -> Result<Ties> {
        let found = [Ties::All, Ties::Split, Ties::First]
            .into_iter()
            .find(|ties| ties.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| fault!(Attribute, "the tie rule is `{name}`, but must be all, split or first"))
    }
}

/// The attributes that all scatters share, and that decide their gradients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rule {
    pub reduction: Reduction,
    pub include_initial: bool,
    pub skips: bool,
    pub ties: Ties,
}

impl Rule {
    pub fn new(attributes: &Attributes) -> Rule {
        let text = |name: &str| attributes.get(name).and_then(|value| value.as_str());
        // Scatter, the oldest op, has none of these.
        Rule {
            reduction: text("reduction").and_then(|name| name.parse().ok()).unwrap_or(Reduction::None),
            include_initial: attributes.optional_int("include_initial") != Some(0),
            skips: text("out_of_range") == Some("skip"),
            ties: text("ties").and_then(|name| name.parse().ok()).unwrap_or(Ties::Split),
        }
    }

    /// Whether the gradient depends on the values of the updates, the output and the initial values.
    pub fn reads_values(self) -> bool {
        matches!(self.reduction, Reduction::Max | Reduction::Min | Reduction::Mul | Reduction::Div)
    }

    /// PopART's input mapper, from the forward op's inputs and the position of its output.
    pub fn mapper(self, [updates, indices, initial]: [Operand; 3], output: usize) -> Vec<Operand> {
        let mut slots = vec![OutputGrad(output), indices];
        if self.reads_values() || self.reduction == Reduction::None {
            slots.push(updates);
        }
        if self.reads_values() {
            slots.extend([Output(output), initial].into_iter().filter(|&slot| slot != Absent));
        }
        slots
    }

    /// Checks that a grad op has the slots that it reads, and that those of the output's shape have it.
    pub fn check_slots(self, site: &Site, has_initial: bool) -> Result<()> {
        let read = if self.reads_values() { 2..4 + usize::from(has_initial) } else { 0..0 };
        if let Some(slot) = read.into_iter().find(|&slot| !site.has(slot)) {
            return Err(fault!(Arity, "the gradient of {} needs input {slot}", self.reduction));
        }
        for slot in [3, 4].into_iter().filter(|&slot| site.has(slot)) {
            let shape = site.shape(slot);
            let expected = site.shape(0);
            let same = site.unify_shapes(shape, expected).is_some();
            ensure!(
                same,
                Shape,
                "input {slot} has shape {}, but the gradient has {}",
                list(shape),
                list(expected)
            );
        }
        Ok(())
    }
}

/// A scatter seen from its gradient. Of the forward values, only those that the rule reads need be there.
pub(crate) struct Backward<'a> {
    pub f: &'a Fragment,
    pub access: Access,
    pub rule: Rule,
    pub dtype: DType,
    pub g: Operand,
    pub indices: Operand,
    pub index_rank: usize,
    pub updates: Operand,
    pub updates_shape: Operand,
    pub updates_rank: usize,
    pub output: Operand,
    pub initial: Option<Operand>,
}

impl Backward<'_> {
    /// The gradients of the updates and of the initial values.
    pub fn gradients(mut self) -> [Operand; 2] {
        let f = self.f;
        let narrow = self.dtype;
        if self.rule.reads_values() || self.rule.reduction.averages() {
            self.dtype = narrow.accumulator();
            let widen = |value| f.convert(value, narrow, narrow.accumulator());
            (self.g, self.updates, self.output) = (widen(self.g), widen(self.updates), widen(self.output));
            self.initial = self.initial.map(widen);
        }
        // An initial value that is excluded acts only where no update reaches it.
        let taking_part = self.initial.filter(|_| self.rule.include_initial);
        let (to_updates, to_initial) = match self.rule.reduction {
            Reduction::Sum => (self.gather(self.g), self.g),
            Reduction::Sub => (self.gather(f.add("Sub", [f.number(0.0, self.dtype), self.g])), self.g),
            Reduction::Mean | Reduction::AddMean => self.through_mean(taking_part.is_some()),
            Reduction::None => self.through_overwrite(),
            Reduction::Max | Reduction::Min => self.through_extremum(taking_part),
            Reduction::Mul => self.through_product(taking_part),
            Reduction::Div => self.through_quotient(taking_part, narrow),
        };
        let to_initial = if taking_part.is_some() { to_initial } else { self.where_unreached() };
        [to_updates, to_initial].map(|gradient| f.convert(gradient, self.dtype, narrow))
    }

    fn through_mean(&self, initial_takes_part: bool) -> (Operand, Operand) {
        let counted = initial_takes_part && self.rule.reduction == Reduction::Mean;
        let ones = self.spread(self.f.number(1.0, DType::I32));
        let share = self.share(self.scatter_onto(Reduction::Sum, ones, counted.into()));
        (self.gather(share), if counted { share } else { self.g })
    }

    fn through_overwrite(&self) -> (Operand, Operand) {
        let positions = self.positions();
        let last = self.scatter_onto(Reduction::Max, self.spread(positions), 0);
        (self.pass_where(self.f.add("Equal", [self.gather(last), positions]), self.g), self.where_unreached())
    }

    fn through_extremum(&self, initial: Option<Operand>) -> (Operand, Operand) {
        let f = self.f;
        let hit = f.attains(self.updates, self.gather(self.output));
        let initial_hit = initial.map(|initial| f.attains(initial, self.output));
        let (winning, share) = match self.rule.ties {
            Ties::All => (hit, self.g),
            Ties::Split => {
                let hits = self.scatter_onto(Reduction::Sum, f.cast(hit, DType::I32), 0);
                (
                    hit,
                    self.share(initial_hit.map_or(hits, |hit| f.add("Add", [hits, f.cast(hit, DType::I32)]))),
                )
            }
            Ties::First => {
                let positions = self.positions();
                let never = f.number(i32::MAX.into(), DType::I32);
                let first =
                    self.scatter_onto(Reduction::Min, f.add("Where", [hit, positions, never]), i32::MAX);
                let first =
                    initial_hit.map_or(first, |hit| f.add("Where", [hit, f.number(0.0, DType::I32), first]));
                (f.add("Equal", [self.gather(first), positions]), self.g)
            }
        };
        (self.pass_where(winning, share), initial_hit.map_or(Absent, |hit| f.keep(hit, share, self.dtype)))
    }

    /// Each factor gets the product of the others, with no division, so zeros need no special case.
    fn through_product(&self, initial: Option<Operand>) -> (Operand, Operand) {
        let op = Op::internal("other factors", OtherFactors(self.access));
        let to_updates = self.f.add(op, [self.updates, self.indices, self.or_ones(initial), self.g]);
        (to_updates, self.scatter(Reduction::Mul, self.updates, self.g))
    }

    /// y = x / u1 / ... / un, so dy/du = -y / u and dy/dx = 1 / u1 / ... / un.
    fn through_quotient(&self, initial: Option<Operand>, narrow: DType) -> (Operand, Operand) {
        let f = self.f;
        let unrounded = || self.scatter(Reduction::Div, self.updates, self.or_ones(initial));
        let y = if narrow == self.dtype { self.output } else { unrounded() };
        let mut to_updates =
            f.add("Div", [self.gather(f.add("Neg", [f.add("Mul", [self.g, y])])), self.updates]);
        if self.rule.skips {
            let in_range = f.cast(self.gather(self.or_ones(None)), DType::Bool);
            to_updates = f.keep(in_range, to_updates, self.dtype);
        }
        (to_updates, self.scatter(Reduction::Div, self.updates, self.g))
    }

    /// The output's gradient in the slots that no update reaches, else 0.
    fn where_unreached(&self) -> Operand {
        let clear =
            Scatter::new(self.access, Reduction::Sum, Initial::Tensor).including_initial(false, self.dtype);
        clear.add(self.f, self.spread(self.f.number(0.0, self.dtype)), self.indices, self.g)
    }

    fn gather(&self, table: Operand) -> Operand {
        self.f.add(Gather(self.access).op(), [table, self.indices, self.updates_shape])
    }

    fn scatter(&self, reduction: Reduction, updates: Operand, initial: Operand) -> Operand {
        Scatter::new(self.access, reduction, Initial::Tensor).add(self.f, updates, self.indices, initial)
    }

    fn scatter_onto(&self, reduction: Reduction, updates: Operand, fill: i32) -> Operand {
        let scatter = Scatter::new(self.access, reduction, Initial::Fill(Scalar::Int(fill.into())));
        scatter.add(self.f, updates, self.indices, self.f.shape(self.g))
    }

    fn spread(&self, value: Operand) -> Operand {
        self.f.add("Expand", [value, self.updates_shape])
    }

    fn positions(&self) -> Operand {
        self.access.positions(self.f, self.updates_shape, self.updates_rank, self.index_rank)
    }

    fn pass_where(&self, condition: Operand, table: Operand) -> Operand {
        self.f.keep(condition, self.gather(table), self.dtype)
    }

    /// The gradient divided by a count, which is 0 only where the result goes unused.
    fn share(&self, count: Operand) -> Operand {
        let f = self.f;
        f.add("Div", [self.g, f.cast(f.add("Max", [count, f.number(1.0, DType::I32)]), self.dtype)])
    }

    fn or_ones(&self, initial: Option<Operand>) -> Operand {
        initial.unwrap_or_else(|| self.f.expand_like(self.f.number(1.0, self.dtype), self.g))
    }
}

/// For each update, the product of its slot's other factors. Inputs: the updates, the indices, and two
/// tables of further factors, one before the updates and one after them.
#[derive(Debug, PartialEq)]
pub(crate) struct OtherFactors(pub Access);

impl Operator for OtherFactors {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(site.dtype(0), site.shape(0))])
    }

    /// The running product before each update, times the one from the other end.
    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let running = |updates: Operand, indices: Operand, from: Operand| {
            let scatter =
                Scatter { record: Record::Trail, ..Scatter::new(self.0, Reduction::Mul, Initial::Tensor) };
            f.add_with_outputs(scatter.op(), [updates, indices, from], 2)[1]
        };
        let reverse = |value: Operand, axes: Vec<usize>| {
            let each = |number: i64| f.integers(vec![number; axes.len()]);
            f.add("Slice", [value, each(-1), each(i64::MIN), f.axes(axes.clone()), each(-1)])
        };
        let mirror = |value: Operand| reverse(value, self.0.update_axes(site.rank(1)).collect());
        let before = running(Input(0), Input(1), Input(2));
        let after = mirror(running(
            mirror(Input(0)),
            reverse(Input(1), self.0.index_update_axes(site.rank(1))),
            Input(3),
        ));
        f.result(0, f.add("Mul", [before, after]));
        Ok(())
    }
}
