//! IndexedScatter: the one scatter, which passes rewrite and back ends run.

use super::{Access, Addressed, Backward, ScatterRule, Ties};
use crate::error::{Result, ensure, fault};
use crate::ir::{Checks, Fact, Fragment, Inputs, Op, Operator, Site};
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::program::{
    self, Assemble, Folding, Lowering, Record, Reduction, Reset, Source, StepKind, Symbolic, View,
};
use crate::size::Dim;
use crate::tensor::{DType, Scalar};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Initial {
    /// The third input.
    Tensor,
    /// This value, in the shape that the third input holds.
    Fill(Scalar),
    /// None. The third input holds the shape.
    Absent,
}

/// Inputs: the updates, the indices, and the initial values or their shape.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scatter {
    pub access: Access,
    pub reduction: Reduction,
    pub initial: Initial,
    pub reset: Option<Reset>,
    pub record: Record,
    pub ties: Ties,
    pub memory_proportion: Option<f64>,
}

impl Scatter {
    pub fn new(access: Access, reduction: Reduction, initial: Initial) -> Scatter {
        Scatter {
            access,
            reduction,
            initial,
            reset: None,
            record: Record::Nothing,
            ties: Ties::Split,
            memory_proportion: None,
        }
    }

    /// A scatter that follows `rule`, for elements of `dtype`.
    pub fn following(rule: ScatterRule, access: Access, initial: Initial, dtype: DType) -> Scatter {
        let scatter = Scatter { ties: rule.ties, ..Scatter::new(access, rule.reduction, initial) };
        if rule.include_initial { scatter } else { scatter.without_initial(dtype) }
    }

    pub fn from_attributes(attributes: &Attributes) -> Result<Scatter> {
        let initial = match attributes.required("initial")? {
            "tensor" => Initial::Tensor,
            "fill" => Initial::Fill(attributes.required("fill")?),
            _ => Initial::Absent,
        };
        let reset = match attributes.optional("reset") {
            Some(value) => Some(Reset { by: attributes.parsed("reset_by")?, value }),
            None => None,
        };
        Ok(Scatter {
            access: Access::new(attributes)?,
            reduction: attributes.parsed("reduction")?,
            initial,
            reset,
            record: if attributes.required("winners")? { Record::Winners } else { Record::Nothing },
            ties: attributes.parsed("ties")?,
            memory_proportion: attributes.optional("available_memory_proportion"),
        })
    }

    /// Makes a slot that has an update forget its initial value.
    pub fn without_initial(self, dtype: DType) -> Scatter {
        Scatter { reset: Some(Reset::forgetting(self.reduction, dtype)), ..self }
    }

    pub fn op(self) -> Op {
        let mut op = self
            .access
            .op(BuiltIn::IndexedScatter)
            .with("reduction", self.reduction)
            .with("ties", self.ties.name());
        op = match self.initial {
            Initial::Tensor => op.with("initial", "tensor"),
            Initial::Fill(value) => op.with("initial", "fill").with("fill", value),
            Initial::Absent => op,
        };
        if let Some(reset) = self.reset {
            op = op.with("reset", reset.value).with("reset_by", reset.by);
        }
        if self.record == Record::Winners {
            op = op.with("winners", true);
        }
        if let Some(proportion) = self.memory_proportion {
            op = op.with("available_memory_proportion", proportion);
        }
        op
    }

    /// `table` is the initial values, or their shape.
    pub fn apply<'a>(self, updates: Wire<'a>, indices: Wire<'a>, table: Wire<'a>) -> Wire<'a> {
        updates.apply(self.op(), [indices, table])
    }

    /// The steps for a table of shape `table`. `initial` is read only if the initial values are a tensor.
    pub fn emit(
        &self,
        lowering: &mut Lowering,
        addressed: Addressed,
        updates: &Symbolic,
        initial: &Symbolic,
        table: &[Dim],
    ) -> Vec<Symbolic> {
        let dtype = updates.dtype();
        let Addressed { indexing, row_axes, corner, .. } = addressed;
        let fill = match self.initial {
            Initial::Tensor => None,
            Initial::Fill(value) => Some(value.cast(dtype)),
            Initial::Absent => Some(self.reduction.empty(dtype)),
        };
        let first = match fill {
            Some(value) => program::Initial::Fill(value),
            None => {
                let reached = lowering.rearrange(initial, |view| view.corner(&corner));
                program::Initial::Tensor(lowering.store(&reached))
            }
        };
        let reset = self.reset.map(|reset| Reset { value: reset.value.cast(dtype), ..reset });
        let folding = Folding::new(self.reduction, dtype, self.initial != Initial::Absent, fill, reset);
        let cuts_gathered_rows = row_axes < updates.gathered_axes();
        let step = program::Scatter {
            indexing,
            updates: if row_axes == 0 || cuts_gathered_rows {
                lowering.reshape(updates, &updates.shape)
            } else {
                updates.clone()
            },
            row_axes,
            reduction: folding.reduction,
            initial: first,
            reset: folding.reset,
            initial_takes_part: folding.initial_takes_part,
            record: self.record,
            memory_proportion: self.memory_proportion,
            is_joined: false,
        };
        let mut outputs = vec![(dtype, &corner[..])];
        match self.record {
            Record::Nothing => {}
            Record::Winners => outputs.push((DType::I64, &corner)),
            Record::Trail => outputs.push((dtype, &updates.shape)),
        }
        let mut results = lowering.step_with_outputs(StepKind::Scatter(Box::new(step)), &outputs);
        if corner != table {
            let around = fill.map_or_else(|| initial.clone(), |value| Source::fill(value, dtype, table));
            results[0] = embed(lowering, &results[0], &around);
            if self.record == Record::Winners {
                results[1] = embed(lowering, &results[1], &Source::fill(Scalar::Int(-1), DType::I64, table));
            }
        }
        results
    }

    fn check_attributes(&self, dtype: DType) -> Result<()> {
        self.reduction.check_dtype(dtype)?;
        if self.record == Record::Winners {
            self.reduction.check_has_winners()?;
        }
        let fill = if let Initial::Fill(value) = self.initial { Some(value) } else { None };
        for value in fill.into_iter().chain(self.reset.map(|reset| reset.value)) {
            ensure!(value.fit(dtype).is_some(), Attribute, "the number {value} does not fit {dtype}");
        }
        let is_plain =
            self.record == Record::Nothing && !self.reduction.averages() && self.initial != Initial::Absent;
        let allowed = is_plain || self.only_forgets(dtype);
        ensure!(
            allowed,
            Attribute,
            "with winners, a mean or no initial values, `reset` must be the identity"
        );
        Ok(())
    }

    /// Whether a reset, if there is one, does no more than leave the initial value out.
    fn only_forgets(&self, dtype: DType) -> bool {
        self.reset.is_none_or(|reset| reset.forgets(self.reduction, dtype))
    }
}

/// `around`, with `corner` in its leading corner.
fn embed(lowering: &mut Lowering, corner: &Symbolic, around: &Symbolic) -> Symbolic {
    let pieces = vec![(lowering.store(corner), View::row_major(&around.shape).corner(&corner.shape))];
    let step = Assemble { base: Some(lowering.store(around)), pieces };
    lowering.step(StepKind::Assemble(step), around.dtype(), &around.shape)
}

impl Operator for Scatter {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        let dtype = site.dtype(0);
        self.check_attributes(dtype)?;
        let table = if self.initial == Initial::Tensor {
            ensure!(
                site.dtype(2) == dtype,
                Dtype,
                "the initial values are {}, but must be {dtype}",
                site.dtype(2)
            );
            site.shape(2).to_vec()
        } else {
            ensure!(
                site.dtype(2).is_integer(),
                Dtype,
                "the shape is {}, but must be integers",
                site.dtype(2)
            );
            checks.sizes_in(site, 2)?
        };
        self.access.updates_shape(checks, &table, site.shape(1), Some(site.shape(0)))?;
        let winners = (self.record == Record::Winners).then(|| Fact::new(DType::I64, table.clone()));
        Ok([Fact::new(dtype, table)].into_iter().chain(winners).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        if !self.only_forgets(site.dtype(0)) {
            let error =
                fault!(NotDifferentiable, "a reset to another value than the identity has no gradient");
            return Err(error.with_help("differentiate the graph before it is optimised"));
        }
        let w = Wires::new(site, f);
        let g = w.output_grad(0);
        let initial = match self.initial {
            Initial::Tensor => Some(w.input(2)),
            Initial::Fill(value) => Some(w.scalar(value, g.dtype).expand_like(g)),
            Initial::Absent => None,
        };
        let rule = ScatterRule {
            reduction: self.reduction,
            include_initial: self.reset.is_none(),
            skips: self.access.range.skips,
            ties: self.ties,
        };
        let backward = Backward {
            access: self.access,
            rule,
            g,
            indices: w.input(1),
            index_rank: site.rank(1),
            updates: w.input(0),
            updates_shape: w.input(0).shape(),
            updates_rank: site.rank(0),
            output: w.output(0),
            initial,
        };
        let has_winners = self.record == Record::Winners && self.ties == Ties::First;
        let gradients =
            if has_winners { backward.through_winners(w.output(1)) } else { backward.gradients() };
        w.give(0, gradients.to_updates);
        if self.initial == Initial::Tensor {
            w.give(2, gradients.to_initial);
        }
        Ok(())
    }

    fn lower(&self, site: &Site, lowering: &mut Lowering, inputs: &Inputs) -> Result<Vec<Symbolic>> {
        let table = site.output_shape(0);
        let addressed = self.access.lower(lowering, table, &inputs[1], &inputs[0].shape);
        Ok(self.emit(lowering, addressed, &inputs[0], &inputs[2], table))
    }

    fn index_input(&self) -> Option<usize> {
        Some(1)
    }

    fn absorbs(&self, _: &Site, input: usize) -> bool {
        input == 0
    }
}
