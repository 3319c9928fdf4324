//! Copies a graph node by node. Each node is inferred afresh, offered to the rules, and expanded.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use smallvec::SmallVec;

use super::choices::{Choice, Situation};
use super::readers::Readers;
use super::softmax;
use crate::error::{Result, ensure, fault};
use crate::ir::{
    Checks, Fact, Fragment, Graph, Node, Op, Operand, Operator, Origin, Site, Splice, Type, ValueId,
    check_assertion,
};
use crate::limits;
use crate::ops::generate::{Shape, Size};
use crate::ops::layout::Expand;
use crate::size::{Condition, Dim, Sizes};
use crate::tensor::{Scalar, Tensor};

/// Runs a node whose inputs are constants, and gives its wanted outputs.
pub(crate) type Evaluate<'a> = &'a dyn Fn(&Graph, &Node, &[Arc<Fact>]) -> Result<Vec<Tensor<'static>>>;

pub(crate) struct Settings<'a> {
    pub optimize: bool,
    /// Whether ops are replaced by those that they expand into.
    pub expands: bool,
    pub situation: Situation<'a>,
    pub unique_indices: bool,
    /// Whether the result will be run, and not handed out or differentiated. It may then be right for some sizes of
    /// the inputs only, which its guards tell.
    pub is_only_to_be_run: bool,
    /// Whether a softmax over slots stays one node, as suits the kernels of the host.
    pub keeps_softmax: bool,
    pub evaluate: Evaluate<'a>,
}

/// Each rule that fired, with the nodes that it concerned.
pub(crate) type Log = IndexSet<(&'static str, Vec<Arc<str>>)>;

pub(crate) struct Specialized {
    pub graph: Graph,
    pub log: Log,
    /// What the sizes of the inputs must satisfy.
    pub guards: IndexSet<Condition>,
    pub late_checks: Vec<LateCheck>,
    pub choices: Vec<Choice>,
}

/// A shape rule of a node that was expanded, on sizes that data decides.
pub(crate) struct LateCheck {
    pub node: Arc<str>,
    pub condition: Condition,
}

#[derive(Clone, Copy)]
pub(super) struct Rule {
    name: &'static str,
    apply: fn(&mut Rewriter, &Candidate) -> Replacement,
    /// Whether it is logged for the nodes of an expansion too, and not just for the user's own.
    is_always_news: bool,
}

impl Rule {
    pub const fn new(name: &'static str, apply: fn(&mut Rewriter, &Candidate) -> Replacement) -> Rule {
        Rule { name, apply, is_always_news: true }
    }

    pub const fn quiet(name: &'static str, apply: fn(&mut Rewriter, &Candidate) -> Replacement) -> Rule {
        Rule { name, apply, is_always_news: false }
    }
}

/// A node that has been checked, and is not yet in the new graph.
pub(super) struct Candidate {
    pub node: Node,
    pub outputs: Vec<Arc<Fact>>,
}

impl Candidate {
    /// An input that the op requires.
    pub fn input(&self, position: usize) -> ValueId {
        self.node.input(position).expect("arity is checked before any rule runs")
    }
}

/// What a rule puts in a node's place.
pub(super) type Replacement = Result<Option<Rewrite>>;

pub(super) struct Rewrite {
    /// A value for each output. That of an unwanted one is never read.
    pub values: Vec<ValueId>,
    /// The producers of these were part of the pattern.
    pub absorbed: Vec<ValueId>,
}

impl Rewrite {
    pub fn to(values: Vec<ValueId>) -> Replacement {
        Ok(Some(Rewrite { values, absorbed: Vec::new() }))
    }
}

pub(super) struct Rewriter<'a> {
    pub graph: Graph,
    pub settings: &'a Settings<'a>,
    pub log: Log,
    pub readers: Readers,
    /// For each size that data decides, the first value and axis that have it.
    pub witnesses: FxHashMap<Dim, (ValueId, usize)>,
    pub folded_bytes: usize,
    rules: &'a [Rule],
    guards: IndexSet<Condition>,
    late_checks: Vec<LateCheck>,
    small_constants: FxHashMap<(Type, Vec<u8>), ValueId>,
    choices: IndexSet<Choice>,
    /// For each value that stands for one of the source's, how many nodes and outputs read its elements there.
    reader_counts: FxHashMap<ValueId, usize>,
    depth: usize,
}

impl<'a> Rewriter<'a> {
    pub fn new(sizes: Sizes, settings: &'a Settings, rules: &'a [Rule]) -> Rewriter<'a> {
        Rewriter {
            graph: Graph { sizes, ..Graph::default() },
            settings,
            log: Log::new(),
            readers: Readers::default(),
            witnesses: FxHashMap::default(),
            folded_bytes: 0,
            rules,
            guards: IndexSet::new(),
            late_checks: Vec::new(),
            small_constants: FxHashMap::default(),
            choices: IndexSet::new(),
            reader_counts: FxHashMap::default(),
            depth: 0,
        }
    }

    pub fn copy(mut self, source: &Graph, needed: &[bool]) -> Result<Specialized> {
        let mut copies: Vec<Option<ValueId>> = vec![None; source.values.len()];
        for input in &source.inputs {
            let ty = source.ty(input.value).substitute(&self.graph.sizes);
            copies[input.value.0] = Some(self.graph.push_input(source.name(input.value), ty, None)?);
        }
        for (value, tensor) in source.constants() {
            copies[value.0] = Some(self.constant(source.name(value), tensor.clone())?);
        }
        let reader_counts = count_readers(source, needed);
        for (node, _) in source.nodes.iter().zip(needed).filter(|(_, needed)| **needed) {
            let inputs = node.inputs.iter().map(|input| input.and_then(|input| copies[input.0])).collect();
            let outputs =
                self.emit(&node.name, &node.op, Some(node.operator.clone()), inputs, node.wanted.clone())?;
            for (output, copy) in node.outputs.iter().zip(outputs) {
                // A node that turns out to be its own input hands its readers on to that.
                let is_input = node.present_inputs().any(|input| copies[input.0] == Some(copy));
                let count = self.reader_counts.entry(copy).or_default();
                *count = count.saturating_sub(is_input.into()) + reader_counts[output.0];
                copies[output.0] = Some(copy);
            }
        }
        self.graph.outputs = source.outputs.iter().filter_map(|output| copies[output.0]).collect();
        for assertion in &source.assertions {
            if let Some(copy) = copies[assertion.value.0] {
                self.graph.assert_type_of(copy, assertion.ty.clone(), assertion.name.clone())?;
            }
        }
        if self.settings.is_only_to_be_run {
            self.guard_assertions();
        }
        Ok(Specialized {
            graph: self.graph,
            log: self.log,
            guards: self.guards,
            late_checks: self.late_checks,
            choices: self.choices.into_iter().collect(),
        })
    }

    /// Adds `op`, or whatever it becomes, under the name of the node that it serves.
    pub fn add(
        &mut self,
        name: &Arc<str>,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = ValueId>,
    ) -> Result<ValueId> {
        Ok(self.emit(name, &op.into(), None, inputs.into_iter().map(Some).collect(), vec![true])?[0])
    }

    pub fn emit(
        &mut self,
        name: &Arc<str>,
        op: &Op,
        operator: Option<Arc<dyn Operator>>,
        inputs: Vec<Option<ValueId>>,
        wanted: Vec<bool>,
    ) -> Result<Vec<ValueId>> {
        limits::check_expansion_depth(op.name(), self.depth)?;
        let (node, outputs) = self.graph.set_up(name.clone(), op, operator, inputs, wanted)?;
        self.depth += 1;
        let placed = self.place(Candidate { node, outputs });
        self.depth -= 1;
        placed.map_err(|error| error.in_node(name))
    }

    /// Equal small constants become one value, so that nodes that read them can be seen to be equal.
    pub fn constant(&mut self, stem: &str, tensor: Tensor<'static>) -> Result<ValueId> {
        let key = (tensor.len() <= Fact::SMALL).then(|| (Type::of(&tensor), tensor.bytes().to_vec()));
        if let Some(&known) = key.as_ref().and_then(|key| self.small_constants.get(key)) {
            return Ok(known);
        }
        let value = self.graph.add_constant(&self.graph.fresh_name(stem), tensor)?;
        self.small_constants.extend(key.map(|key| (key, value)));
        Ok(value)
    }

    pub fn integers(&mut self, values: impl IntoIterator<Item = usize>) -> Result<ValueId> {
        self.constant("sizes", values.into_iter().map(|value| value as i64).collect::<Vec<_>>().into())
    }

    pub fn site<'b>(&'b self, candidate: &'b Candidate) -> Site<'b> {
        self.graph.site_with(&candidate.node, &candidate.outputs)
    }

    /// The node that gives `value`, if its op is a `T`.
    pub fn producer<T: Operator>(&self, value: ValueId) -> Option<(&Node, &T)> {
        let node = self.graph.producer(value).filter(|node| node.outputs[0] == value)?;
        Some((node, node.operator_as()?))
    }

    /// The one number that all elements of `value` are known to be.
    pub fn splat(&self, value: ValueId) -> Option<Scalar> {
        let expanded = self.producer::<Expand>(value).and_then(|(node, _)| node.input(0));
        let tensor = self.graph.fact(expanded.unwrap_or(value)).constant.as_ref()?;
        let first = tensor.scalars().next()?;
        tensor.scalars().all(|element| element == first).then_some(first)
    }

    /// Whether more than one node or output of the source reads its elements.
    pub fn is_shared(&self, value: ValueId) -> bool {
        self.reader_counts.get(&value).is_some_and(|&count| count > 1)
    }

    /// Whether to make a rewrite that keeps every bit, and saves work where the condition holds.
    pub fn is_worthwhile(&mut self, pays: Condition) -> bool {
        self.choose(pays, false)
    }

    /// The same for one that changes how floats are rounded.
    pub fn may_move_product(&mut self, pays: Condition) -> bool {
        self.choose(pays, true)
    }

    fn choose(&mut self, pays: Condition, changes_rounding: bool) -> bool {
        if !pays.is_within(&self.graph.sizes) {
            return false;
        }
        let is_taken = self.settings.situation.takes(&pays, changes_rounding);
        self.choices.insert(Choice { pays, changes_rounding, is_taken });
        is_taken
    }

    /// Lets dead code take the producer of `value`, whose checks another node now makes.
    pub fn release(&mut self, value: ValueId) {
        if let Origin::Node(node) = self.graph.values[value.0].origin {
            self.graph.nodes[node].checked_mut().checks = Checks::default();
        }
    }

    /// An assertion on the sizes of the inputs alone is settled before the run.
    fn guard_assertions(&mut self) {
        for assertion in std::mem::take(&mut self.graph.assertions) {
            let conditions = self.graph.open_conditions(&assertion);
            if conditions.iter().all(|condition| condition.is_within(&self.graph.sizes)) {
                self.guards.extend(conditions);
            } else {
                self.graph.assertions.push(assertion);
            }
        }
    }

    fn place(&mut self, mut candidate: Candidate) -> Result<Vec<ValueId>> {
        if candidate.node.inputs.is_empty()
            && let [output] = &candidate.outputs[..]
            && let Some(tensor) = &output.constant
        {
            return self.constant(&candidate.node.name, tensor.clone()).map(|value| vec![value]);
        }
        self.check_has_sizes(&candidate)?;
        if self.settings.is_only_to_be_run && !candidate.node.checks.assumed.is_empty() {
            let assumed = &mut candidate.node.checked_mut().checks.assumed;
            let settled = assumed.extract_if(.., |condition| condition.is_within(&self.graph.sizes));
            self.guards.extend(settled.map(Condition::without_broadcast));
        }
        if self.settings.keeps_softmax
            && let Some(operator) = softmax::kept_whole(self, &candidate)?
        {
            candidate.node.checked_mut().operator = operator;
        }
        if let Some(values) = self.expand(&candidate)? {
            return Ok(values);
        }
        for rule in self.rules {
            if let Some(Rewrite { values, absorbed }) = (rule.apply)(self, &candidate)? {
                self.note(rule, &candidate.node, &absorbed);
                return Ok(values);
            }
        }
        self.push(candidate)
    }

    fn check_has_sizes(&self, candidate: &Candidate) -> Result<()> {
        let is_open = || self.graph.sizes.values().any(|size| size.integer().is_none());
        if candidate.node.checks.awaits_sizes && is_open() {
            let error = fault!(
                Unsupported,
                "{} can be optimised only once every size is a number",
                candidate.node.op.name()
            );
            return Err(error.with_help("give each named dimension a size"));
        }
        Ok(())
    }

    fn expand(&mut self, candidate: &Candidate) -> Result<Option<Vec<ValueId>>> {
        let node = &candidate.node;
        if node.checks.awaits_condition || !self.settings.expands {
            return Ok(None);
        }
        let fragment = Fragment::default();
        node.operator.expand(&self.site(candidate), &fragment)?;
        let ops = fragment.finish();
        if ops.is_empty() {
            return Ok(None);
        }
        let results = Expansion { rewriter: self, node }.splice(&ops, &|output| node.wants(output))?;
        let late =
            |condition: &Condition| LateCheck { node: node.name.clone(), condition: condition.clone() };
        self.late_checks.extend(node.checks.assumed.iter().map(late));
        ensure!(!results.is_empty(), Graph, "its lowering does not give output 0");
        let mut values = Vec::new();
        for (position, promised) in candidate.outputs.iter().enumerate() {
            match results.iter().find(|(at, _)| *at == position) {
                Some(&(_, value)) => {
                    check_assertion(
                        format_args!("its lowered output {position}"),
                        self.graph.ty(value),
                        &promised.ty,
                    )?;
                    self.expect_shape(node, value, &promised.ty);
                    values.push(value);
                }
                None if node.wants(position) => {
                    return Err(fault!(Graph, "its lowering does not give output {position}"));
                }
                None => values.push(results[0].1),
            }
        }
        Ok(Some(values))
    }

    /// Holds a run to what inference has promised of an expansion, where sizes leave that open.
    fn expect_shape(&mut self, node: &Node, value: ValueId, promised: &Type) {
        for (found, promised) in self.graph.ty(value).shape.iter().zip(&promised.shape) {
            if found != promised && !promised.is_unknown() {
                self.late_checks.push(LateCheck {
                    node: node.name.clone(),
                    condition: Condition::equal(found, promised),
                });
            }
        }
    }

    fn note(&mut self, rule: &Rule, node: &Node, absorbed: &[ValueId]) {
        if rule.is_always_news || self.depth == 1 {
            let absorbed = absorbed.iter().filter_map(|&value| self.graph.producer(value));
            let mut names: Vec<Arc<str>> = absorbed.chain([node]).map(|node| node.name.clone()).collect();
            names.dedup();
            self.log.insert((rule.name, names));
        }
    }

    fn push(&mut self, Candidate { node, outputs }: Candidate) -> Result<Vec<ValueId>> {
        let position = self.graph.nodes.len();
        self.readers.push(&node);
        let values = self.graph.push_named_after(&node.name.clone(), node, outputs)?;
        for value in self.graph.nodes[position].wanted_outputs() {
            for (axis, dim) in self.graph.ty(value).shape.iter().enumerate() {
                if !dim.is_within(&self.graph.sizes) {
                    self.witnesses.entry(dim.clone()).or_insert((value, axis));
                }
            }
        }
        Ok(values)
    }
}

/// For each value, how many of the `needed` nodes and of the outputs read more than its shape.
fn count_readers(graph: &Graph, needed: &[bool]) -> Vec<usize> {
    let reads_elements =
        |node: &Node| node.operator_as::<Shape>().is_none() && node.operator_as::<Size>().is_none();
    let mut counts = vec![0; graph.values.len()];
    graph.results().for_each(|result| counts[result.0] += 1);
    for (node, _) in graph.nodes.iter().zip(needed).filter(|(node, needed)| **needed && reads_elements(node))
    {
        let mut inputs: SmallVec<[usize; 4]> = node.present_inputs().map(|input| input.0).collect();
        inputs.sort_unstable();
        inputs.dedup();
        inputs.into_iter().for_each(|input| counts[input] += 1);
    }
    counts
}

struct Expansion<'a, 'b> {
    rewriter: &'a mut Rewriter<'b>,
    node: &'a Node,
}

impl Splice for Expansion<'_, '_> {
    fn outside(&mut self, operand: Operand) -> Result<Option<ValueId>> {
        operand.as_input().map(|position| self.node.input(position))
    }

    fn add(&mut self, op: &Op, inputs: Vec<Option<ValueId>>, wanted: Vec<bool>) -> Result<Vec<ValueId>> {
        self.rewriter.emit(&self.node.name, op, None, inputs, wanted)
    }
}
