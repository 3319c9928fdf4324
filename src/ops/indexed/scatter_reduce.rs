//! PopART's ScatterReduce and ScatterReduceGrad.

use super::access::{expand_index, index_axes};
use super::popart::PopartCheck;
use super::rule::Forward;
use super::{Access, Addressing, Backward, Initial, Scatter, ScatterRule};
use crate::error::{Code, Result, ensure, fault, list};
use crate::ir::Operand::Input;
use crate::ir::{
    Attribute, Checks, Fact, Fragment, IndexForm, Op, Operator, ScatterSetup, Site, normalize_axis,
};
use crate::opset::{Attributes, BuiltIn, Wire, Wires};
use crate::program::Record;
use crate::size::{Condition, Dim};
use crate::tensor::{DType, Scalar};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScatterReduce {
    rule: ScatterRule,
    axis: i64,
    axis_size: Option<Dim>,
    group_size: usize,
    broadcast: bool,
    memory_proportion: Option<f64>,
    init: Option<Attribute>,
}

/// What follows from the shapes of the data and the indices.
struct Coverage {
    axis: usize,
    /// The shape of the indices at the rank of the data.
    expanded: Vec<Dim>,
    form: IndexForm,
    /// The shape of the data that takes part.
    part: Vec<Dim>,
}

/// The positions of a ScatterReduce's operands at the node whose gradient is taken.
pub(crate) struct Ports {
    pub data: usize,
    pub indices: usize,
    pub initial: usize,
    pub output: usize,
}

impl ScatterReduce {
    pub fn new(attributes: &Attributes) -> Result<ScatterReduce> {
        Ok(ScatterReduce {
            rule: ScatterRule::new(attributes)?,
            axis: attributes.required("axis")?,
            axis_size: attributes.optional("axis_size"),
            group_size: attributes.required("group_size")?,
            broadcast: attributes.required("enable_index_broadcast")?,
            memory_proportion: attributes.optional("available_memory_proportion"),
            init: attributes.get("init").cloned(),
        })
    }

    /// Adds the grad op of the ScatterReduce `op`.
    pub fn add_gradient(w: Wires, op: &Op, rule: ScatterRule, ports: &Ports) {
        let forward = Forward {
            updates: w.input(ports.data),
            indices: w.input(ports.indices),
            initial: w.optional(ports.initial),
            output: w.output(ports.output),
            output_grad: w.output_grad(ports.output),
        };
        let shape = w.site.shape(ports.data);
        // `backward_shape` can only hold what the graph's inputs decide.
        let needs_shape = !shape.iter().all(|dim| dim.is_within(w.site.sizes));
        let has_initial = forward.initial.is_some();
        let op = BuiltIn::ScatterReduceGrad
            .with_attributes_of(op)
            .with("backward_shape", shape.to_vec())
            .with("has_initial_values", has_initial);
        let dtypes = vec![forward.updates.dtype; 1 + usize::from(has_initial)];
        let gradients = w.nodes(op, rule.mapper(&forward, needs_shape), &dtypes);
        for (input, gradient) in [ports.data, ports.initial].into_iter().zip(gradients) {
            w.give(input, gradient);
        }
    }

    fn grouped(&self) -> bool {
        self.group_size > 1
    }

    fn access(&self, axis: usize) -> Access {
        Access::plain(Addressing::Broadcast { axis, grouped: self.grouped() }, self.rule.skips)
    }

    fn coverage(&self, site: &Site, checks: &mut Checks, data: &[Dim]) -> Result<Coverage> {
        let index = site.shape(1);
        let axis = normalize_axis(self.axis.into(), data.len()).map_err(|error| {
            fault!(Attribute, "{} for data of shape {}", error.message(), list(data)).in_attribute("axis")
        })?;
        if self.grouped() {
            ensure!(
                axis > 0,
                Attribute,
                "axis {} is the group dimension, as `group_size` is {}",
                self.axis,
                self.group_size
            );
            self.check_groups(checks, "data", data)?;
            self.check_groups(checks, "indices", index)?;
        }
        let shapes = || format!("indices of shape {} for data of shape {}", list(index), list(data));
        ensure!(index.len() <= data.len(), Shape, "{}: their rank is too high", shapes());
        let expanded = expand_index(index, data.len(), axis, self.grouped());
        for (at, (found, size)) in expanded.iter().zip(data).enumerate() {
            let (condition, allowed) = match self.broadcast {
                true => (Condition::broadcasts_to(found, size), "1 or"),
                false => (Condition::at_most(found, size), "at most"),
            };
            ensure!(
                checks.assume(condition),
                Shape,
                "{}: they have size {found} on axis {at}, which must be {allowed} {size}",
                shapes()
            );
        }
        // Where names leave it open, the form is the one that equal sizes would give.
        let proved = self.form(&expanded, data, axis, Dim::same);
        let likely = || self.form(&expanded, data, axis, |index, data| !index.is(1) || data.is(1));
        let form = proved.or_else(likely).unwrap_or(IndexForm::Partial);
        let part = if self.broadcast { data.to_vec() } else { expanded.clone() };
        Ok(Coverage { axis, expanded, form, part })
    }

    fn form(
        &self,
        expanded: &[Dim],
        data: &[Dim],
        axis: usize,
        matches: fn(&Dim, &Dim) -> bool,
    ) -> Option<IndexForm> {
        let axes = || 0..data.len();
        let is_matched = |at: usize| matches(&expanded[at], &data[at]);
        let is_single = |at: usize| expanded[at].is(1);
        let is_along = |at: usize| at == axis || (at == 0 && self.grouped());
        if axes().all(is_matched) {
            Some(IndexForm::Full)
        } else if !self.broadcast {
            Some(IndexForm::Sliced)
        } else if axes().all(|at| if is_along(at) { is_matched(at) } else { is_single(at) }) {
            Some(IndexForm::Vector)
        } else {
            axes().all(|at| is_matched(at) || is_single(at)).then_some(IndexForm::Partial)
        }
    }

    fn check_groups(&self, checks: &mut Checks, name: &str, shape: &[Dim]) -> Result<()> {
        let size = self.group_size;
        let fits = shape.first().is_some_and(|first| checks.unify(first, &size.into()).is_some());
        ensure!(fits, Shape, "`group_size` is {size}, but `{name}` has shape {}", list(shape));
        Ok(())
    }

    /// Checks a table that is given, such as the initial values, against the data that takes part.
    fn check_table(&self, checks: &mut Checks, coverage: &Coverage, name: &str, table: &[Dim]) -> Result<()> {
        let Coverage { axis, part, .. } = coverage;
        let covers = |at: usize| at == *axis || checks.at_most(&part[at], &table[at]);
        ensure!(
            table.len() == part.len() && (0..table.len()).all(covers),
            Shape,
            "`{name}` has shape {}, but needs the rank of {} and at least its sizes off axis {axis}",
            list(table),
            list(part)
        );
        if self.grouped() { self.check_groups(checks, name, table) } else { Ok(()) }
    }

    fn fill(&self, dtype: DType, has_initial: bool) -> Result<Option<Scalar>> {
        let Some(init) = &self.init else { return Ok(None) };
        let fill = match init.as_scalar() {
            _ if has_initial => Err(fault!(Attribute, "`init` cannot stand beside `initial_values`")),
            Some(number) => number
                .fit(dtype)
                .ok_or_else(|| fault!(Attribute, "`init` is {number}, which does not fit {dtype}")),
            None => Ok(self.rule.reduction.identity(dtype)),
        };
        fill.map(Some).map_err(|error| error.in_attribute("init"))
    }

    /// Without broadcast, the start and the end of the corner of the data that takes part.
    fn corner<'a>(&self, w: Wires<'a>, coverage: &Coverage) -> [Wire<'a>; 2] {
        let rank = coverage.part.len();
        let given = index_axes(w.site.rank(1), coverage.axis, self.grouped());
        let expanded = w.input(1).unsqueeze((0..rank).filter(|at| !given.contains(at)));
        [w.axes(vec![0; rank]), expanded.shape()]
    }

    fn taking_part<'a>(&self, w: Wires<'a>, coverage: &Coverage, data: Wire<'a>) -> Wire<'a> {
        if self.broadcast { data } else { data.apply(BuiltIn::Slice, self.corner(w, coverage)) }
    }

    /// An axis along which the shapes would fit.
    fn fitting_axis(&self, site: &Site) -> Option<usize> {
        (0..site.rank(0)).find(|&axis| {
            let along = ScatterReduce { axis: axis as i64, ..self.clone() };
            along.outputs(site, &mut Checks::default()).is_ok()
        })
    }

    fn outputs(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        let dtype = site.dtype(0);
        let reduction = self.rule.reduction;
        let coverage = self.coverage(site, checks, site.shape(0))?;
        reduction.check_dtype(dtype)?;
        self.fill(dtype, site.has(2))?;
        if site.wants(1) {
            reduction.check_has_winners()?;
        }
        let shape = match (site.input(2), &self.axis_size) {
            (Some(initial), _) => {
                self.check_table(checks, &coverage, "initial_values", &initial.shape)?;
                initial.shape.clone()
            }
            (None, Some(size)) => {
                let mut shape = coverage.part;
                shape[coverage.axis] =
                    checks.size(site, size).map_err(|error| error.in_attribute("axis_size"))?;
                shape
            }
            (None, None) => {
                return Err(fault!(Attribute, "`axis_size` is required without `initial_values`"));
            }
        };
        let winners = reduction.selects().then(|| Fact::new(DType::I64, shape.clone()));
        Ok([Fact::new(dtype, shape)].into_iter().chain(winners).collect())
    }
}

impl Operator for ScatterReduce {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        self.outputs(site, checks).map_err(|error| {
            let may_follow_from_axis = error.code() == Code::Shape && site.attribute("axis").is_none();
            match may_follow_from_axis.then(|| self.fitting_axis(site)).flatten() {
                Some(axis) => error.with_help(format!(
                    "`axis` is not given, and its default is -1, the last; with `axis` {axis} the shapes fit"
                )),
                None => error,
            }
        })
    }

    fn warning(&self, site: &Site) -> Option<String> {
        let given = site.resolve(self.axis_size.as_ref().filter(|_| site.has(2))?).ok()?;
        let size = &site.shape(2)[site.axis(self.axis, 0).ok()?];
        let is_contradicted = Condition::equal(&given, size).decide() == Some(false);
        is_contradicted.then(|| format!("`axis_size` is {given} and is ignored, since `initial_values` has the size {size} on the axis"))
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        let ports = Ports { data: 0, indices: 1, initial: 2, output: 0 };
        ScatterReduce::add_gradient(Wires::new(site, f), site.op, self.rule, &ports);
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let dtype = site.dtype(0);
        let coverage = self.coverage(site, &mut Checks::default(), site.shape(0))?;
        let updates = self.taking_part(w, &coverage, w.input(0));
        let mut initial = Initial::Tensor;
        let table = match self.axis_size.as_ref().filter(|_| !site.has(2)) {
            None => w.input(2),
            Some(size) => {
                initial = self.fill(dtype, false)?.map_or(Initial::Absent, Initial::Fill);
                updates.shape_with(site.rank(0), coverage.axis, w.sizes(std::slice::from_ref(size)))
            }
        };
        let scatter = Scatter {
            record: if site.wants(1) { Record::Winners } else { Record::Nothing },
            memory_proportion: self.memory_proportion,
            ..Scatter::following(self.rule, self.access(coverage.axis), initial, dtype)
        };
        let dtypes = if site.wants(1) { vec![dtype, DType::I64] } else { vec![dtype] };
        w.give_all(w.nodes(scatter.op(), [updates, w.input(1), table], &dtypes));
        Ok(())
    }

    fn scatter_setup(&self, site: &Site) -> Option<ScatterSetup> {
        let coverage = self.coverage(site, &mut Checks::default(), site.shape(0)).ok()?;
        Some(ScatterSetup {
            axis: coverage.axis,
            axis_size: site.output_shape(0)[coverage.axis].clone(),
            reduction: self.rule.reduction,
            group_size: self.group_size,
            index_broadcast: self.broadcast,
            index_form: coverage.form,
            expanded_index_shape: coverage.expanded,
            has_initial_values: site.has(2),
            include_initial: self.rule.include_initial,
            skips_out_of_range: self.rule.skips,
            ties: self.rule.ties,
            available_memory_proportion: self.memory_proportion,
            backward_shape: site.shape(0).to_vec(),
            init: self.fill(site.dtype(0), site.has(2)).ok()?,
        })
    }

    fn check_strict(&self, site: &Site) -> Result<()> {
        let Coverage { axis, expanded, .. } = self.coverage(site, &mut Checks::default(), site.shape(0))?;
        PopartCheck {
            site,
            reduction: self.rule.reduction,
            axis,
            is_grouped: self.grouped(),
            broadcasts: self.broadcast,
            expanded: &expanded,
        }
        .run()
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct ScatterReduceGrad {
    forward: ScatterReduce,
    backward_shape: Vec<Dim>,
    has_initial: bool,
}

impl ScatterReduceGrad {
    pub fn new(attributes: &Attributes) -> Result<ScatterReduceGrad> {
        Ok(ScatterReduceGrad {
            forward: ScatterReduce::new(attributes)?,
            backward_shape: attributes.required("backward_shape")?,
            has_initial: attributes.required("has_initial_values")?,
        })
    }

    fn data_shape(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Dim>> {
        if site.has(2) {
            return Ok(site.shape(2).to_vec());
        }
        let shape: Result<_> = self.backward_shape.iter().map(|dim| checks.size(site, dim)).collect();
        shape.map_err(|error| error.in_attribute("backward_shape"))
    }
}

impl Operator for ScatterReduceGrad {
    fn infer(&self, site: &Site, checks: &mut Checks) -> Result<Vec<Fact>> {
        checks.reads_data = true;
        let forward = &self.forward;
        let data = self.data_shape(site, checks)?;
        let coverage = forward.coverage(site, checks, &data)?;
        forward.check_table(checks, &coverage, "output_grad", site.shape(0))?;
        forward.rule.check_slots(site, checks, self.has_initial)?;
        forward.fill(site.dtype(0), self.has_initial)?;
        let to_initial = self.has_initial.then(|| Fact::new(site.dtype(0), site.shape(0)));
        Ok([Fact::new(site.dtype(0), data)].into_iter().chain(to_initial).collect())
    }

    fn check_strict(&self, site: &Site) -> Result<()> {
        let coverage = self.forward.coverage(site, &mut Checks::default(), site.output_shape(0))?;
        let is_sliced = coverage.form == IndexForm::Sliced;
        ensure!(!is_sliced, Unsupported, "PopART does not support the gradient of the `sliced` form");
        Ok(())
    }

    fn derives_gradient(&self) -> bool {
        true
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let w = Wires::new(site, f);
        let forward = &self.forward;
        let g = w.input(0);
        let coverage = forward.coverage(site, &mut Checks::default(), site.output_shape(0))?;
        let data_shape = w.optional(2).map_or_else(|| w.sizes(&self.backward_shape), Wire::shape);
        let [starts, ends] = forward.corner(w, &coverage);
        let initial = match forward.fill(g.dtype, self.has_initial)? {
            Some(fill) => Some(w.scalar(fill, g.dtype).expand_like(g)),
            None => self.has_initial.then(|| w.wire(Input(4), g.dtype)),
        };
        let backward = Backward {
            access: forward.access(coverage.axis),
            rule: forward.rule,
            g,
            indices: w.input(1),
            index_rank: site.rank(1),
            updates: forward.taking_part(w, &coverage, w.wire(Input(2), g.dtype)),
            updates_shape: if forward.broadcast { data_shape } else { ends },
            updates_rank: coverage.part.len(),
            output: w.wire(Input(3), g.dtype),
            initial,
        };
        let gradients = backward.gradients();
        let to_part = gradients.to_updates;
        w.give(
            0,
            if forward.broadcast {
                to_part
            } else {
                to_part.apply(BuiltIn::SliceGrad, [data_shape, starts, ends])
            },
        );
        w.give(1, gradients.to_initial);
        Ok(())
    }
}
