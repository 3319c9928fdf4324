//! Finds an op by its name: among the caller's own ops, then the process's, then the built-in ones.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use super::custom::{Custom, CustomOp};
use super::formula::{Formula, FormulaOp};
use super::{Attributes, BuiltIn, OpDefinition};
use crate::error::{Error, Result, ensure, fault};
use crate::ir::{Attribute, Fact, Op, OpClass, Operator};

/// Makes a primitive's rules from its checked attributes.
pub(crate) type Constructor = fn(&Attributes) -> Result<Arc<dyn Operator>>;

/// A definition, and where its rules come from.
pub(crate) struct Registered {
    pub definition: OpDefinition,
    origin: Origin,
}

enum Origin {
    Primitive(Constructor),
    Formula(Arc<Formula>),
    /// With the registry in which its expansion finds ops.
    Custom(Arc<dyn CustomOp>, Registry),
}

impl OpClass for Registered {
    fn instantiate(&self, op: &Op, inputs: &[bool], outputs: &[bool]) -> Result<Arc<dyn Operator>> {
        let arity = self.definition.check_arity(inputs, outputs);
        let attributes = Attributes::check(op, &self.definition);
        let faults = arity.err().into_iter().chain(attributes.as_ref().err().cloned());
        Error::gather(faults.collect())?;
        let attributes = attributes?;
        match &self.origin {
            Origin::Primitive(construct) => construct(&attributes),
            Origin::Formula(formula) => Ok(Arc::new(FormulaOp::new(formula.clone(), attributes))),
            Origin::Custom(rules, registry) => {
                Ok(Arc::new(Custom::new(rules.clone(), attributes, registry.clone())))
            }
        }
    }

    fn check_dtypes(&self, inputs: &[Option<&Fact>]) -> Result<()> {
        self.definition.check_dtypes(inputs)
    }

    fn has_attribute(&self, name: &str) -> bool {
        self.definition.attributes.contains_key(name)
    }
}

impl fmt::Debug for Registered {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.definition.name)
    }
}

impl BuiltIn {
    /// The op with one attribute set.
    pub fn with(self, name: &str, value: impl Into<Attribute>) -> Op {
        Op::from(self).with(name, value)
    }

    /// What the op of a checked node is, unless it is a custom one.
    pub fn of(op: &Op) -> Option<BuiltIn> {
        let class = op.class.as_ref()?;
        let is_own =
            |built_in: &BuiltIn| std::ptr::addr_eq(Arc::as_ptr(class), Arc::as_ptr(built_in.entry()));
        BuiltIn::named(op.name()).filter(is_own)
    }

    /// The op with the attributes of another.
    pub fn with_attributes_of(self, other: &Op) -> Op {
        Op { attributes: other.attributes.clone(), ..self.into() }
    }

    pub fn definition(self) -> &'static OpDefinition {
        &self.entry().definition
    }

    /// A definition is parsed when it is first used, so that a short command does not pay for all.
    fn entry(self) -> &'static Arc<Registered> {
        static ENTRIES: [OnceLock<Arc<Registered>>; BuiltIn::COUNT] =
            [const { OnceLock::new() }; BuiltIn::COUNT];
        ENTRIES[self as usize].get_or_init(|| match self.parse() {
            Ok(entry) => Arc::new(entry),
            Err(error) => panic!("ops/{}.json is faulty: {error}", self.name()),
        })
    }

    fn parse(self) -> Result<Registered> {
        let definition = OpDefinition::parse(self.json())?;
        ensure!(definition.name == self.name(), Parse, "it defines `{}`", definition.name);
        let origin = match (crate::ops::primitive(self), Formula::parse(&definition)?) {
            (Some(construct), None) => Origin::Primitive(construct),
            (None, Some(formula)) => Origin::Formula(Arc::new(formula)),
            _ => return Err(fault!(Parse, "it needs either a formula or a line in the table of primitives")),
        };
        Ok(Registered { definition, origin })
    }
}

/// The built-in op, whatever custom op has its name.
impl From<BuiltIn> for Op {
    fn from(op: BuiltIn) -> Op {
        Op::new(op.name()).of_class(op.entry().clone())
    }
}

/// Ops of your own that only the graphs built with this value know, unlike those of [`register_op`].
///
/// They shadow the process's ops and the built-in ones. An op's expansion may use those registered before it.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    entries: BTreeMap<String, Arc<Registered>>,
    pub(super) offered_sizes: OfferedSizes,
}

/// The names that an attribute may use for a size, though the file does not declare them.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) enum OfferedSizes {
    Named(Vec<String>),
    All,
}

impl Default for OfferedSizes {
    fn default() -> OfferedSizes {
        OfferedSizes::Named(Vec::new())
    }
}

impl OfferedSizes {
    pub fn has(&self, name: &str) -> bool {
        match self {
            OfferedSizes::Named(names) => names.iter().any(|offered| offered == name),
            OfferedSizes::All => true,
        }
    }
}

impl Registry {
    #[cfg(feature = "cli")]
    pub(crate) fn offering(self, offered_sizes: OfferedSizes) -> Registry {
        Registry { offered_sizes, ..self }
    }

    /// A registry that adds no op yet.
    pub fn new() -> Registry {
        Registry::default()
    }

    /// Adds an op. It is a `graph` error if this registry already has one of that name.
    pub fn register(&mut self, op: impl CustomOp) -> Result<()> {
        let entry = custom_entry(op, self.clone())?;
        let name = entry.definition.name.clone();
        ensure!(!self.entries.contains_key(&name), Graph, "op `{name}` is already registered");
        self.entries.insert(name, entry);
        Ok(())
    }

    /// The op of this name, which every graph and [`Op::infer`] then take without the registry.
    pub fn op(&self, name: &str) -> Op {
        self.bind(Op::new(name))
    }

    /// The op of this name, if this registry or the process has one of its own.
    #[cfg(feature = "onnx")]
    pub(crate) fn custom_op(&self, name: &str) -> Option<Op> {
        (self.entries.contains_key(name) || shared().contains_key(name)).then(|| self.op(name))
    }

    /// Ties an op to this registry's definition, if it has one and the op has none yet.
    pub(crate) fn bind(&self, op: Op) -> Op {
        match self.entries.get(op.name()) {
            Some(entry) if op.class.is_none() => op.of_class(entry.clone()),
            _ => op,
        }
    }
}

fn custom_entry(op: impl CustomOp, registry: Registry) -> Result<Arc<Registered>> {
    let definition = OpDefinition::parse(op.definition())?;
    Ok(Arc::new(Registered { definition, origin: Origin::Custom(Arc::new(op), registry) }))
}

/// Entries are never removed, so they are leaked and handed out as `'static`.
type Shared = BTreeMap<&'static str, &'static Arc<Registered>>;

static SHARED: RwLock<Shared> = RwLock::new(BTreeMap::new());

fn shared() -> RwLockReadGuard<'static, Shared> {
    SHARED.read().unwrap_or_else(PoisonError::into_inner)
}

/// Makes an op of your own known to every graph that this process builds or loads from now on.
///
/// It shadows a built-in op of the same name, so it keeps working if a later release gains one. It is a
/// `graph` error if an op of your own already has the name.
pub fn register_op(op: impl CustomOp) -> Result<()> {
    let entry = custom_entry(op, Registry::default())?;
    let mut shared = SHARED.write().unwrap_or_else(PoisonError::into_inner);
    let name = entry.definition.name();
    ensure!(!shared.contains_key(name), Graph, "op `{name}` is already registered");
    let entry: &'static Arc<Registered> = Box::leak(Box::new(entry));
    shared.insert(entry.definition.name(), entry);
    Ok(())
}

pub(super) fn find(name: &str) -> Result<&'static Arc<Registered>> {
    let shared = shared();
    if let Some(entry) = shared.get(name) {
        return Ok(entry);
    }
    match BuiltIn::named(name) {
        Some(op) => Ok(op.entry()),
        None => {
            let known = shared.keys().copied().chain(BuiltIn::all().map(BuiltIn::name));
            let error = fault!(UnknownOp, "unknown op `{name}`");
            match super::synonyms::help_for(name) {
                Some(help) => Err(error.with_help(help)),
                None => Err(error.suggest(name, known)),
            }
        }
    }
}

impl OpDefinition {
    /// The definitions of all registered ops, by name.
    pub fn all() -> Vec<&'static OpDefinition> {
        let mut entries: Shared = BuiltIn::all().map(|op| (op.name(), op.entry())).collect();
        entries.extend(shared().iter());
        entries.into_values().map(|entry| &entry.definition).collect()
    }

    /// The definition of one op. It is an `unknown_op` error if there is none.
    pub fn find(name: &str) -> Result<&'static OpDefinition> {
        find(name).map(|entry| &entry.definition)
    }
}
