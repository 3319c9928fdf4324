//! What is derived from a tensor's elements, and kept beside them.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::Result;

/// What has been derived from one tensor's elements, such as its checked or bucketed slots, or its copy on
/// a GPU. An input's memo lasts for one run, a constant's as long as its program, and that of an
/// [`Index`](super::Index) as long as the index.
#[derive(Default)]
pub(crate) struct Memo {
    entries: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    /// How many scatters have gone by these elements.
    scatters: AtomicUsize,
}

impl Memo {
    const MOST_ENTRIES: usize = 8;

    pub fn scatters(&self) -> usize {
        self.scatters.load(Ordering::Relaxed)
    }

    pub fn count_scatter(&self) {
        self.scatters.fetch_add(1, Ordering::Relaxed);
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
        if entries.len() == Self::MOST_ENTRIES {
            entries.remove(0);
        }
        entries.push(Arc::new((key, value.clone())));
        Ok(value)
    }
}
