//! Tensors while a program runs.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::Result;
use crate::program::{Reg, Storage};
use crate::tensor::Tensor;

/// What has been derived from one tensor's elements, such as its checked or bucketed slots, or its copy on
/// a GPU. An input's memo lasts for one run, and a constant's as long as its program.
#[derive(Default)]
pub(crate) struct Memo {
    entries: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    pub lasting: bool,
}

impl Memo {
    const MOST_ENTRIES: usize = 8;

    pub fn lasting() -> Arc<Memo> {
        Arc::new(Memo { lasting: true, ..Memo::default() })
    }

    /// The entry for `key`, which `derive` makes if there is none.
    pub fn get_or<K, V>(&self, key: K, derive: impl FnOnce() -> Result<V>) -> Result<V>
    where
        K: PartialEq + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
    {
        let entries = || self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let matching = |entry: &Arc<dyn Any + Send + Sync>| {
            entry.downcast_ref::<(K, V)>().filter(|(known, _)| *known == key).map(|(_, value)| value.clone())
        };
        if let Some(value) = entries().iter().find_map(matching) {
            return Ok(value);
        }
        let value = derive()?;
        let mut entries = entries();
        if entries.len() < Self::MOST_ENTRIES {
            entries.push(Arc::new((key, value.clone())));
        }
        Ok(value)
    }
}

#[derive(Clone)]
pub(crate) struct Value<'a> {
    /// `None` while the only copy is on a GPU, which the memo then holds.
    pub host: Option<Tensor<'a>>,
    pub memo: Arc<Memo>,
}

impl<'a> Value<'a> {
    pub fn new(tensor: Tensor<'a>) -> Value<'a> {
        Value { host: Some(tensor), memo: Arc::default() }
    }

    pub fn tensor(&self) -> &Tensor<'a> {
        self.host.as_ref().expect("a value is fetched before the host reads it")
    }
}

/// The registers of some steps. A tensor's own shape means nothing here.
pub(crate) struct Registers<'a> {
    pub storage: Arc<[Storage]>,
    pub values: Vec<Option<Value<'a>>>,
}

impl<'a> Registers<'a> {
    pub fn value(&self, register: Reg) -> &Value<'a> {
        self.values[register.0].as_ref().expect("a register is written before it is read")
    }
}

impl<'a> std::ops::Index<Reg> for Registers<'a> {
    type Output = Tensor<'a>;

    fn index(&self, register: Reg) -> &Tensor<'a> {
        self.value(register).tensor()
    }
}
