//! A hash map whose clones share what they have not changed, so a new catalog version does not copy the old one.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;

const SHARDS: usize = 64;

#[derive(Clone)]
pub(crate) struct ShardedMap<K, V>(Vec<Arc<HashMap<K, V>>>);

impl<K, V> Default for ShardedMap<K, V> {
    fn default() -> Self {
        let empty = Arc::new(HashMap::default());
        ShardedMap(std::iter::repeat_n(empty, SHARDS).collect())
    }
}

impl<K: Clone + Eq + Hash, V: Clone> ShardedMap<K, V> {
    fn shard(key: &K) -> usize {
        FixedState::default().hash_one(key) as usize % SHARDS
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.0[Self::shard(key)].get(key)
    }

    pub fn insert(&mut self, key: K, value: V) {
        Arc::make_mut(&mut self.0[Self::shard(&key)]).insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.get(key)?;
        Arc::make_mut(&mut self.0[Self::shard(key)]).remove(key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().flat_map(|shard| shard.values())
    }
}

/// A map of sorted sets.
impl<K: Clone + Eq + Hash, T: Copy + Ord> ShardedMap<K, Arc<Vec<T>>> {
    pub fn members(&self, key: &K) -> &[T] {
        self.get(key).map_or(&[], |members| members)
    }

    pub fn insert_member(&mut self, key: K, member: T) {
        let members = Arc::make_mut(Arc::make_mut(&mut self.0[Self::shard(&key)]).entry(key).or_default());
        if let Err(position) = members.binary_search(&member) {
            members.insert(position, member);
        }
    }

    pub fn remove_member(&mut self, key: &K, member: T) {
        let Some(mut members) = self.remove(key) else { return };
        Arc::make_mut(&mut members).retain(|&kept| kept != member);
        if !members.is_empty() {
            self.insert(key.clone(), members);
        }
    }
}
