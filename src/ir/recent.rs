//! Remembers what setup has lately found. A large graph repeats a few ops on a few types, so most of its nodes
//! need no inference and no memory of their own.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};

use super::{Attribute, CheckedOp, Datum, Fact, Op, OpClass};
use crate::tensor::Tensor;

/// All that the setup of a node depends on.
pub(crate) struct Signature<'a> {
    pub op: &'a Op,
    pub class: Arc<dyn OpClass>,
    pub inputs: Vec<Option<Arc<Fact>>>,
    pub wanted: Vec<bool>,
}

/// What the setup of a node finds.
#[derive(Clone)]
pub(crate) struct Outcome {
    pub checked: Arc<CheckedOp>,
    pub outputs: Vec<Arc<Fact>>,
}

#[derive(Clone, Default)]
pub(crate) struct RecentSetups {
    by_hash: FxHashMap<u64, Remembered>,
}

#[derive(Clone)]
struct Remembered {
    inputs: Vec<Option<Arc<Fact>>>,
    wanted: Vec<bool>,
    outcome: Outcome,
}

impl RecentSetups {
    const CAPACITY: usize = 4096;

    pub fn get(&self, signature: &Signature) -> Option<&Outcome> {
        let known = self.by_hash.get(&signature.hash()?)?;
        let op = &known.outcome.checked.op;
        let is_same = known.inputs == signature.inputs
            && known.wanted == signature.wanted
            && op.class.as_ref().is_some_and(|class| Arc::ptr_eq(class, &signature.class))
            && op.attributes().eq(signature.op.attributes());
        is_same.then_some(&known.outcome)
    }

    pub fn insert(&mut self, signature: Signature, outcome: &Outcome) {
        let Some(hash) = signature.hash() else { return };
        if self.by_hash.len() == Self::CAPACITY {
            self.by_hash.clear();
        }
        let Signature { inputs, wanted, .. } = signature;
        self.by_hash.insert(hash, Remembered { inputs, wanted, outcome: outcome.clone() });
    }
}

impl Signature<'_> {
    /// `None` if it holds a large tensor or a graph, which would be slow to compare and costly to keep.
    fn hash(&self) -> Option<u64> {
        let hasher = &mut FxHasher::default();
        self.op.name().hash(hasher);
        self.wanted.hash(hasher);
        for (_, attribute) in self.op.attributes() {
            hash_attribute(attribute, hasher)?;
        }
        for fact in self.inputs.iter().flatten() {
            fact.ty.hash(hasher);
            if let Some(tensor) = &fact.constant {
                hash_tensor(tensor, hasher)?;
            }
        }
        Some(hasher.finish())
    }
}

fn hash_attribute(attribute: &Attribute, hasher: &mut FxHasher) -> Option<()> {
    match &attribute.0 {
        Datum::Flag(flag) => flag.hash(hasher),
        Datum::Number(number) => number.hash(hasher),
        Datum::Text(text) => text.hash(hasher),
        Datum::List(items) => items.iter().try_for_each(|item| hash_attribute(item, hasher))?,
        Datum::Tensor(tensor) => hash_tensor(tensor, hasher)?,
        Datum::Body(_) | Datum::Branch(_) => return None,
    }
    Some(())
}

fn hash_tensor(tensor: &Tensor, hasher: &mut FxHasher) -> Option<()> {
    (tensor.len() <= Fact::SMALL).then(|| tensor.bytes().hash(hasher))
}
