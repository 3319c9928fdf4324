//! The one cache, for all that is slow to make and asked for again.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::error::Result;

/// It holds up to `CAPACITY` values, and starts afresh when it is full.
pub(crate) struct Cache<K, V, const CAPACITY: usize>(Mutex<IndexMap<K, V, FxBuildHasher>>);

impl<K, V, const CAPACITY: usize> Default for Cache<K, V, CAPACITY> {
    fn default() -> Self {
        Cache(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone, const CAPACITY: usize> Cache<K, V, CAPACITY> {
    /// The value for `key`, which `make` gives if there is none. No lock is held while it does.
    pub fn get_or(&self, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<V> {
        if let Some(value) = self.values().get(&key) {
            return Ok(value.clone());
        }
        let value = make(&key)?;
        Ok(self.keep(key, value))
    }

    /// For values whose key is known only once they are made. Gives the earliest one whose key `suits`, or else
    /// the one that `make` gives with its key.
    pub fn find_or(&self, suits: impl Fn(&K) -> bool, make: impl FnOnce() -> Result<(K, V)>) -> Result<V> {
        if let Some((_, value)) = self.values().iter().find(|(key, _)| suits(key)) {
            return Ok(value.clone());
        }
        let (key, value) = make()?;
        Ok(self.keep(key, value))
    }

    pub fn clear(&self) {
        self.values().clear();
    }

    fn keep(&self, key: K, value: V) -> V {
        let mut values = self.values();
        if values.len() == CAPACITY {
            values.clear();
        }
        values.insert(key, value.clone());
        value
    }

    fn values(&self) -> MutexGuard<'_, IndexMap<K, V, FxBuildHasher>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
