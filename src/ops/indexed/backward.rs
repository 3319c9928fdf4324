//! The gradient of every scatter, as scatters, gathers and elementwise ops, all of which have gradients too.

use super::{Access, Gather, Initial, Scatter, ScatterRule, Ties};
use crate::opset::{BuiltIn, Wire};
use crate::program::Reduction;
use crate::tensor::{DType, Scalar};

/// A scatter seen from its gradient. Of the forward values, only those that the rule reads need be there.
pub(crate) struct Backward<'a> {
    pub access: Access,
    pub rule: ScatterRule,
    pub g: Wire<'a>,
    pub indices: Wire<'a>,
    pub index_rank: usize,
    pub updates: Wire<'a>,
    pub updates_shape: Wire<'a>,
    pub updates_rank: usize,
    pub output: Wire<'a>,
    pub initial: Option<Wire<'a>>,
}

pub(crate) struct Gradients<'a> {
    pub to_updates: Wire<'a>,
    pub to_initial: Wire<'a>,
}

impl<'a> Backward<'a> {
    pub fn gradients(mut self) -> Gradients<'a> {
        let narrow = self.g.dtype;
        if self.rule.reads_values() || self.rule.reduction.averages() {
            self.g = self.g.widen();
            self.updates = self.updates.widen();
            self.output = self.output.widen();
            self.initial = self.initial.map(Wire::widen);
        }
        let g = self.g;
        let taking_part = self.initial.filter(|_| self.rule.include_initial);
        let mut gradients = match self.rule.reduction {
            Reduction::Sum => Gradients { to_updates: self.gather(g), to_initial: g },
            Reduction::Sub => Gradients { to_updates: self.gather(0.0 - g), to_initial: g },
            Reduction::Mean | Reduction::AddMean => self.through_mean(taking_part.is_some()),
            Reduction::None => self.through_overwrite(),
            Reduction::Max | Reduction::Min => self.through_extremum(taking_part),
            Reduction::Mul => self.through_product(taking_part),
            Reduction::Div => self.through_quotient(taking_part, narrow),
        };
        if taking_part.is_none() {
            // An initial value that is left out acts only where no update reaches it.
            gradients.to_initial = self.where_unreached();
        }
        Gradients {
            to_updates: gradients.to_updates.cast(narrow),
            to_initial: gradients.to_initial.cast(narrow),
        }
    }

    /// Where the forward pass has recorded its winners, no value is read, so none need be kept.
    pub fn through_winners(&self, winners: Wire<'a>) -> Gradients<'a> {
        let winners = winners.cast(DType::I32) + 1.0;
        let is_winner = self.gather(winners).equals(self.positions());
        let is_unclaimed = winners.equals(winners.like(0.0));
        Gradients {
            to_updates: self.gather(self.g).only_where(is_winner),
            to_initial: self.g.only_where(is_unclaimed),
        }
    }

    fn through_mean(&self, initial_takes_part: bool) -> Gradients<'a> {
        let initial_counts = initial_takes_part && self.rule.reduction == Reduction::Mean;
        let ones = self.spread(self.g.number(1.0, DType::I32));
        let share = self.share(self.scatter_onto(Reduction::Sum, ones, initial_counts.into()));
        Gradients { to_updates: self.gather(share), to_initial: if initial_counts { share } else { self.g } }
    }

    fn through_overwrite(&self) -> Gradients<'a> {
        let positions = self.positions();
        let last = self.scatter_onto(Reduction::Max, self.spread(positions), 0);
        let to_updates = self.gather(self.g).only_where(self.gather(last).equals(positions));
        Gradients { to_updates, to_initial: self.where_unreached() }
    }

    fn through_extremum(&self, initial: Option<Wire<'a>>) -> Gradients<'a> {
        let hit = self.updates.attains(self.gather(self.output));
        let initial_hit = initial.map(|initial| initial.attains(self.output));
        let mut winning = hit;
        let mut share = self.g;
        match self.rule.ties {
            Ties::All => {}
            Ties::Split => {
                let hits = self.scatter_onto(Reduction::Sum, hit.cast(DType::I32), 0);
                share = self.share(initial_hit.map_or(hits, |hit| hits + hit.cast(DType::I32)));
            }
            Ties::First => {
                let positions = self.positions();
                let first =
                    self.scatter_onto(Reduction::Min, hit.choose(positions, f64::from(i32::MAX)), i32::MAX);
                let first = initial_hit.map_or(first, |hit| first.except_where(hit));
                winning = self.gather(first).equals(positions);
            }
        }
        let to_initial = initial_hit.map_or(share, |hit| share.only_where(hit));
        Gradients { to_updates: self.gather(share).only_where(winning), to_initial }
    }

    /// Each factor gets the product of the others, with no division, so zeros need no special case.
    fn through_product(&self, initial: Option<Wire<'a>>) -> Gradients<'a> {
        let others = self.access.op(BuiltIn::OtherFactors);
        let to_updates = self.updates.apply(others, [self.indices, self.or_ones(initial), self.g]);
        // A zero among the factors absorbs whatever it meets, but a NaN in the seed must get through.
        let seeds = self.gather(self.g);
        let to_updates = seeds.is_nan().choose(seeds, to_updates);
        // Among finite factors, a NaN can only be a zero that has met an overflow.
        let product = self.scatter(Reduction::Mul, self.updates, self.g);
        let has_infinity = self.scatter(Reduction::Sum, self.updates * 0.0, self.g * 0.0).is_nan();
        Gradients { to_updates, to_initial: product.except_where(product.is_nan() & !has_infinity) }
    }

    /// y = x / u1 / ... / un, so dy/du = -y / u and dy/dx = 1 / u1 / ... / un.
    fn through_quotient(&self, initial: Option<Wire<'a>>, narrow: DType) -> Gradients<'a> {
        let is_rounded = narrow != self.g.dtype;
        let y = if is_rounded {
            self.scatter(Reduction::Div, self.updates, self.or_ones(initial))
        } else {
            self.output
        };
        let numerators = self.gather(-(self.g * y));
        let to_updates = if self.rule.skips {
            let in_range = self.gather(self.g.filled(1.0)).cast(DType::Bool);
            numerators / in_range.choose(self.updates, 1.0)
        } else {
            numerators / self.updates
        };
        Gradients { to_updates, to_initial: self.scatter(Reduction::Div, self.updates, self.g) }
    }

    /// The output's gradient in the slots that no update reaches, else 0.
    fn where_unreached(&self) -> Wire<'a> {
        let clear = Scatter::new(self.access, Reduction::Sum, Initial::Tensor).without_initial(self.g.dtype);
        clear.apply(self.spread(self.g.like(0.0)), self.indices, self.g)
    }

    fn gather(&self, table: Wire<'a>) -> Wire<'a> {
        table.apply(Gather(self.access).op(), [self.indices, self.updates_shape])
    }

    fn scatter(&self, reduction: Reduction, updates: Wire<'a>, initial: Wire<'a>) -> Wire<'a> {
        Scatter::new(self.access, reduction, Initial::Tensor).apply(updates, self.indices, initial)
    }

    fn scatter_onto(&self, reduction: Reduction, updates: Wire<'a>, fill: i32) -> Wire<'a> {
        let scatter = Scatter::new(self.access, reduction, Initial::Fill(Scalar::Int(fill.into())));
        scatter.apply(updates, self.indices, self.g.shape())
    }

    fn spread(&self, value: Wire<'a>) -> Wire<'a> {
        value.expand(self.updates_shape)
    }

    fn positions(&self) -> Wire<'a> {
        self.access.positions(self.updates_shape, self.updates_rank, self.index_rank)
    }

    /// The gradient divided by a count, which is 0 only where the result goes unused.
    fn share(&self, count: Wire<'a>) -> Wire<'a> {
        self.g / count.max(1.0).cast(self.g.dtype)
    }

    fn or_ones(&self, initial: Option<Wire<'a>>) -> Wire<'a> {
        initial.unwrap_or_else(|| self.g.filled(1.0))
    }
}
