//! The node's plans, by the text of their statements.
//!
//! A query string is keyed without its literals, so clients that send plain text share plans too. A key has several
//! plans if it is used under several search paths, or with different values of a literal that its plans depend on.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::RwLock;
use weft_catalog::{Catalog, Scope};
use weft_exec::{Literal, Plan};

/// It admits an ORM's batch of some thousand rows. Longer statements are rarely repeated, and their plans are large.
pub(crate) const KEY_BYTES_MAX: usize = 192 << 10;
const SHARDS: usize = 16;
/// Counted in bytes of keys and pinned literals, which a plan is some tens of times the size of.
const SHARD_WEIGHT_MAX: usize = 64 << 10;
const PLAN_WEIGHT: usize = 128;
const PLANS_PER_KEY_MAX: usize = 16;

/// A plan and what it was made with.
pub(crate) struct Planned {
    pub plan: Arc<Plan>,
    pub tally: crate::statistics::TallySlot,
    stamp: u64,
    scope: Arc<Scope>,
    pinned: Vec<Box<str>>,
}

impl Planned {
    pub fn new(plan: Arc<Plan>, catalog: &Catalog, scope: &Arc<Scope>, literals: &[Literal]) -> Planned {
        let pinned = plan.pinned_literals().iter().map(|&index| (*literals[index].text).into()).collect();
        Planned { plan, tally: Default::default(), stamp: catalog.stamp(), scope: scope.clone(), pinned }
    }

    pub fn is_current(&self, catalog: &Catalog, scope: &Arc<Scope>) -> bool {
        self.stamp == catalog.stamp() && self.scope == *scope
    }

    fn suits(&self, scope: &Arc<Scope>, literals: &[Literal]) -> bool {
        let mut pinned = self.plan.pinned_literals().iter().zip(&self.pinned);
        self.scope == *scope && pinned.all(|(&index, text)| literals[index].text == **text)
    }
}

#[derive(Default)]
pub(crate) struct PlanCache {
    hasher: RandomState,
    shards: [RwLock<Shard>; SHARDS],
}

#[derive(Default)]
struct Shard {
    /// That of all its plans.
    stamp: u64,
    weight: usize,
    plans: HashMap<Box<[u8]>, Vec<Arc<Planned>>>,
}

impl PlanCache {
    fn shard(&self, key: &[u8]) -> &RwLock<Shard> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }

    /// The plan may be for an older catalog, and then says only that the statement is a query.
    pub fn get(&self, key: &[u8], scope: &Arc<Scope>, literals: &[Literal]) -> Option<Arc<Planned>> {
        self.shard(key).read().plans.get(key)?.iter().find(|planned| planned.suits(scope, literals)).cloned()
    }

    /// A shard starts afresh when it is full or the catalog changes: the plans in use come straight back.
    pub fn insert(&self, key: &[u8], planned: &Arc<Planned>) {
        let mut shard = self.shard(key).write();
        let mut _dropped_after_unlocking = Shard::default();
        if shard.stamp != planned.stamp || shard.weight > SHARD_WEIGHT_MAX {
            _dropped_after_unlocking =
                std::mem::replace(&mut shard, Shard { stamp: planned.stamp, ..Shard::default() });
        }
        let weight =
            |planned: &Planned| PLAN_WEIGHT + key.len() + planned.pinned.iter().map(|text| text.len()).sum::<usize>();
        let plans = shard.plans.entry(key.into()).or_default();
        let evicted = if plans.len() == PLANS_PER_KEY_MAX { weight(&plans.remove(0)) } else { 0 };
        plans.push(planned.clone());
        shard.weight = shard.weight + weight(planned) - evicted;
        drop(shard);
    }
}
