//! PopART's ScatterReduce and ScatterReduceGrad.

use super::access::{expand_index, index_axes};
use super::popart::PopartCheck;
use super::{Access, Addressing, Backward, Initial, Rule, Scatter};
use crate::error::{Result, ensure, fault, list};
use crate::ir::Operand::{Absent, Input};
use crate::ir::{Attribute, Dim, Fact, Fragment, IndexForm, Op, Operand, Operator, Site};
use crate::ops::generate::NamedSize;
use crate::opset::Attributes;
use crate::program::{IndexRange, Record};
use crate::tensor::{DType, Scalar};

#[derive(Debug, PartialEq)]
pub(crate) struct ScatterReduce {
    rule: Rule,
    axis: i64,
    axis_size: Option<Dim>,
    group_size: i64,
    broadcast: bool,
    memory_proportion: Option<f64>,
    init: Option<Attribute>,
}

/// What follows from the shapes of the data and the indices.
struct Setup {
    axis: usize,
    /// The shape of the indices at the rank of the data.
    expanded: Vec<Dim>,
    form: IndexForm,
    /// The shape of the data that takes part.
    part: Vec<Dim>,
}

impl ScatterReduce {
    pub fn new(attributes: &Attributes) -> ScatterReduce {
        ScatterReduce {
            rule: Rule::new(attributes),
            axis: attributes.int("axis"),
            axis_size: attributes.size("axis_size"),
            group_size: attributes.int("group_size"),
            broadcast: attributes.flag("enable_index_broadcast"),
            memory_proportion: attributes.get("available_memory_proportion").and_then(Attribute::as_f64),
            init: attributes.get("init").cloned(),
        }
    }

    /// Adds the grad op of the ScatterReduce `op`, whose operands are those of `site` at these positions.
    pub fn add_gradient(
        site: &Site,
        f: &Fragment,
        op: &Op,
        rule: Rule,
        [data, indices, initial]: [usize; 3],
        output: usize,
    ) {
        let has_initial = site.has(initial);
        let mut slots = rule
            .mapper([Input(data), Input(indices), if has_initial { Input(initial) } else { Absent }], output);
        // `backward_shape` can only hold what the graph's inputs decide.
        if slots.len() == 2
            && site.shape(data).iter().any(|dim| dim.size().is_none() && !names_an_input(site, dim))
        {
            slots.push(Input(data));
        }
        let op = op.renamed("ScatterReduceGrad").with("backward_shape", site.shape(data).to_vec());
        let gradients = f.add_with_outputs(
            op.with("has_initial_values", has_initial),
            slots,
            1 + usize::from(has_initial),
        );
        [data, initial].into_iter().zip(gradients).for_each(|(input, gradient)| f.result(input, gradient));
    }

    fn grouped(&self) -> bool {
        self.group_size > 1
    }

    fn access(&self, axis: usize) -> Access {
        let addressing = Addressing::Broadcast { axis, grouped: self.grouped() };
        Access { addressing, range: IndexRange { wraps: false, skips: self.rule.skips } }
    }

    fn setup(&self, site: &Site, data: &[Dim]) -> Result<Setup> {
        let rank = data.len();
        let index = site.shape(1);
        let axis = crate::ir::normalize_axis(self.axis.into(), rank).map_err(|error| {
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
            self.check_groups(site, "data", data)?;
            self.check_groups(site, "indices", index)?;
        }
        let shapes = format!("indices of shape {} for data of shape {}", list(index), list(data));
        ensure!(index.len() <= rank, Shape, "{shapes}: their rank is too high");
        let expanded = expand_index(index, rank, axis, self.grouped(), 1.into());
        let fits = |(index, data): (&Dim, &Dim)| match self.broadcast {
            true => index.is(1) || site.unify(index, data).is_some() || index.integer().is_none(),
            false => site.at_most(index, data),
        };
        if let Some(at) = expanded.iter().zip(data).position(|pair| !fits(pair)) {
            let allowed = if self.broadcast { "1 or" } else { "at most" };
            let found = &expanded[at];
            let size = &data[at];
            return Err(fault!(
                Shape,
                "{shapes}: they have size {found} on axis {at}, which must be {allowed} {size}"
            ));
        }

        let along = |at: usize| at == axis || (at == 0 && self.grouped());
        let form_if = |matches: &dyn Fn(&Dim, &Dim) -> bool| {
            let all = |test: &dyn Fn(usize) -> bool| (0..rank).all(test);
            let matching = |at: usize| matches(&expanded[at], &data[at]);
            if all(&matching) {
                Some(IndexForm::Full)
            } else if !self.broadcast {
                Some(IndexForm::Sliced)
            } else if all(&|at| if along(at) { matching(at) } else { expanded[at].is(1) }) {
                Some(IndexForm::Vector)
            } else {
                all(&|at| matching(at) || expanded[at].is(1)).then_some(IndexForm::Partial)
            }
        };
        // Where names leave it open, the form is the one that equal sizes would give.
        let form = form_if(&Dim::same).or_else(|| form_if(&|index, data| !index.is(1) || data.is(1)));
        let part = if self.broadcast { data.to_vec() } else { expanded.clone() };
        Ok(Setup { axis, expanded, form: form.unwrap_or(IndexForm::Partial), part })
    }

    fn check_groups(&self, site: &Site, name: &str, shape: &[Dim]) -> Result<()> {
        let size = self.group_size;
        let fits = shape.first().and_then(|first| site.unify(first, &Dim::fixed(size.into()))).is_some();
        ensure!(fits, Shape, "`group_size` is {size}, but `{name}` has shape {}", list(shape));
        Ok(())
    }

    /// Checks a table that is given, such as the initial values, against the data that takes part.
    fn check_table(&self, site: &Site, setup: &Setup, name: &str, table: &[Dim]) -> Result<()> {
        let covers = |at: usize| at == setup.axis || site.at_most(&setup.part[at], &table[at]);
        ensure!(
            table.len() == setup.part.len() && (0..table.len()).all(covers),
            Shape,
            "`{name}` has shape {}, but needs the rank of {} and at least its sizes off axis {}",
            list(table),
            list(&setup.part),
            setup.axis
        );
        if self.grouped() { self.check_groups(site, name, table) } else { Ok(()) }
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

    /// Without broadcast, the start and end of the corner of the data that takes part.
    fn corner(&self, site: &Site, f: &Fragment, setup: &Setup) -> [Operand; 2] {
        let rank = setup.part.len();
        let given = index_axes(site.rank(1), setup.axis, self.grouped());
        let expanded = f.unsqueeze(Input(1), (0..rank).filter(|at| !given.contains(at)));
        [f.axes(vec![0; rank]), f.shape(expanded)]
    }

    fn taking_part(&self, site: &Site, f: &Fragment, setup: &Setup, data: Operand) -> Operand {
        if self.broadcast {
            data
        } else {
            f.add("Slice", [data].into_iter().chain(self.corner(site, f, setup)))
        }
    }
}

fn names_an_input(site: &Site, dim: &Dim) -> bool {
    dim.name().is_some_and(|name| site.sizes.contains_key(name))
}

impl Operator for ScatterReduce {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        let dtype = site.dtype(0);
        let reduction = self.rule.reduction;
        let setup = self.setup(site, site.shape(0))?;
        Scatter::check_dtype(reduction, dtype)?;
        self.fill(dtype, site.has(2))?;
        ensure!(
            !site.wants(1) || reduction.selects(),
            Attribute,
            "`winners` exist for max, min and none, not for {reduction}"
        );
        let shape = if site.has(2) {
            self.check_table(site, &setup, "initial_values", site.shape(2))?;
            site.shape(2).to_vec()
        } else {
            let size = self
                .axis_size
                .as_ref()
                .ok_or_else(|| fault!(Attribute, "`axis_size` is required without `initial_values`"))?;
            let mut shape = setup.part;
            shape[setup.axis] =
                NamedSize::resolve(site, size).map_err(|error| error.in_attribute("axis_size"))?;
            shape
        };
        let winners = reduction.selects().then(|| Fact::new(DType::I64, shape.clone()));
        Ok([Fact::new(dtype, shape)].into_iter().chain(winners).collect())
    }

    fn gradient(&self, site: &Site, f: &Fragment) -> Result<()> {
        ScatterReduce::add_gradient(site, f, site.op, self.rule, [0, 1, 2], 0);
        Ok(())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let setup = self.setup(site, site.shape(0))?;
        let updates = self.taking_part(site, f, &setup, Input(0));
        let (initial, table) = match self.axis_size.as_ref().filter(|_| !site.has(2)) {
            None => (Initial::Tensor, Input(2)),
            Some(size) => (
                self.fill(site.dtype(0), false)?.map_or(Initial::Absent, Initial::Fill),
                f.shape_with(updates, site.rank(0), setup.axis, NamedSize::operand(f, size)),
            ),
        };
        let scatter = Scatter {
            record: if site.wants(1) { Record::Winners } else { Record::Nothing },
            memory_proportion: self.memory_proportion,
            ..Scatter::new(self.access(setup.axis), self.rule.reduction, initial)
        };
        let scatter = scatter.including_initial(self.rule.include_initial, site.dtype(0));
        let outputs =
            f.add_with_outputs(scatter.op(), [updates, Input(1), table], 1 + usize::from(site.wants(1)));
        outputs.into_iter().enumerate().for_each(|(position, output)| f.result(position, output));
        Ok(())
    }

    fn index_form(&self, site: &Site) -> Option<IndexForm> {
        self.setup(site, site.shape(0)).ok().map(|setup| setup.form)
    }

    fn check_strict(&self, site: &Site) -> Result<()> {
        let Setup { axis, expanded, .. } = self.setup(site, site.shape(0))?;
        let reduction = self.rule.reduction;
        PopartCheck {
            site,
            reduction,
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
    pub fn new(attributes: &Attributes) -> ScatterReduceGrad {
        let backward_shape = attributes.shape("backward_shape");
        let has_initial = attributes.flag("has_initial_values");
        ScatterReduceGrad { forward: ScatterReduce::new(attributes), backward_shape, has_initial }
    }

    fn data_shape(&self, site: &Site) -> Result<Vec<Dim>> {
        if site.has(2) {
            return Ok(site.shape(2).to_vec());
        }
        let shape: Result<_> = self.backward_shape.iter().map(|dim| NamedSize::resolve(site, dim)).collect();
        shape.map_err(|error| error.in_attribute("backward_shape"))
    }
}

impl Operator for ScatterReduceGrad {
    fn infer(&self, site: &Site) -> Result<Vec<Fact>> {
        site.defer();
        let forward = &self.forward;
        let data = self.data_shape(site)?;
        forward.check_table(site, &forward.setup(site, &data)?, "output_grad", site.shape(0))?;
        forward.rule.check_slots(site, self.has_initial)?;
        forward.fill(site.dtype(0), self.has_initial)?;
        let to_initial = self.has_initial.then(|| Fact::new(site.dtype(0), site.shape(0)));
        Ok([Fact::new(site.dtype(0), data)].into_iter().chain(to_initial).collect())
    }

    fn expand(&self, site: &Site, f: &Fragment) -> Result<()> {
        let forward = &self.forward;
        let dtype = site.dtype(0);
        let setup = forward.setup(site, &self.data_shape(site)?)?;
        let from_attribute = || f.concat(0, self.backward_shape.iter().map(|dim| NamedSize::operand(f, dim)));
        let data_shape = if site.has(2) { f.shape(Input(2)) } else { from_attribute() };
        let corner = forward.corner(site, f, &setup);
        let fill =
            forward.fill(dtype, self.has_initial)?.map(|fill| f.expand_like(f.scalar(fill, dtype), Input(0)));
        let backward = Backward {
            f,
            access: forward.access(setup.axis),
            rule: forward.rule,
            dtype,
            g: Input(0),
            indices: Input(1),
            index_rank: site.rank(1),
            updates: forward.taking_part(site, f, &setup, Input(2)),
            updates_shape: if forward.broadcast { data_shape } else { corner[1] },
            updates_rank: setup.part.len(),
            output: Input(3),
            initial: fill.or(self.has_initial.then_some(Input(4))),
        };
        let [to_part, to_initial] = backward.gradients();
        f.result(
            0,
            if forward.broadcast {
                to_part
            } else {
                f.add("SliceGrad", [to_part, data_shape, corner[0], corner[1]])
            },
        );
        f.result(1, to_initial);
        Ok(())
    }
}
