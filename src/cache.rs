//! The one cache, for all that is slow to make and asked for again.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::error::Result;

/// It holds up to `CAPACITY` values, and starts afresh when it is full.
pub(crate) struct Cache<K, V, const CAPACITY: usize>(Mutex<FxHashMap<K, V>>);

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
        let mut values = self.values();
        if values.len() == CAPACITY {
            values.clear();
        }
        values.insert(key, value.clone());
        Ok(value)
    }

    pub fn clear(&self) {
        self.values().clear();
    }

    fn values(&self) -> MutexGuard<'_, FxHashMap<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
