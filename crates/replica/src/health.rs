//! What a node knows to be wrong with its disk, and how that changes what it serves.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use weft_kv::{Span, SplitId, StorageId, Timestamp};
use weft_store::Store;

use crate::env::blocking;
use crate::leader::Replica;
use crate::protocol::{Operation, Rejection};
use crate::staged::only_deletes;
use crate::{Host, Load};

#[derive(Default)]
pub struct Health {
    pub is_disk_full: AtomicBool,
    damage: OnceLock<String>,
}

impl Health {
    /// The first damage that was found in this run.
    pub fn damage(&self) -> Option<&str> {
        self.damage.get().map(String::as_str)
    }

    /// What somebody has to see to, in words.
    pub fn troubles(&self) -> impl Iterator<Item = String> {
        let full = self.is_disk_full.load(Ordering::Relaxed).then_some("its disk is nearly full");
        full.into_iter().chain(self.damage()).map(String::from)
    }

    pub fn note_damage(&self, damage: &str) {
        if self.damage.set(damage.into()).is_ok() {
            tracing::error!(damage, "this node's data is damaged");
        }
    }
}

impl Host {
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// A commit that is asked for again may be refused although it took effect. Its gateway then inquires.
    #[inline]
    pub(crate) fn lacks_room_for(&self, replica: &Replica, operation: &Operation) -> bool {
        self.health.is_disk_full.load(Ordering::Relaxed)
            && adds_rows(operation)
            && replica.shared.lock().tenure.is_some()
    }

    /// Sends the caller elsewhere if another replica can answer.
    #[cold]
    pub(crate) fn on_damage(&self, damage: &str, span: &Span) -> Rejection {
        self.health.note_damage(damage);
        let route = self.directory().route(&span.start).clone();
        match route.descriptor.voters.iter().any(|node| *node != self.id() && self.is_live(*node)) {
            true => Rejection::Redirect(Vec::new()),
            false => Rejection::Storage(format!("{damage}, on node {}", self.id())),
        }
    }

    /// `None` unless this node's replica holds all that was committed in `span` up to `at`.
    pub async fn digests(
        self: &Arc<Host>,
        split: SplitId,
        span: Span,
        at: Timestamp,
    ) -> Option<BTreeMap<StorageId, u32>> {
        let replica = self.replica(split)?;
        let is_final = || {
            let shared = replica.shared.lock();
            at <= shared.closed.timestamp
                && shared.state.descriptor.span.covers(&span)
                && shared.state.prepared.values().all(|intent| intent.timestamp > at)
        };
        let view = is_final().then(|| Arc::clone(&self.store.view())).filter(|_| is_final())?;
        let digests = blocking(&*self.env, move || view.digests(&span, at, |storage| !storage.is_shadow())).await?;
        digests.inspect_err(|error| _ = error.is_damage().then(|| self.health.note_damage(&error.to_string()))).ok()
    }

    /// The last measured load of each split that this node leads.
    pub fn loads(&self) -> Vec<Load> {
        let led = self.all_replicas().into_iter().filter(|replica| replica.shared.lock().tenure.is_some());
        led.filter_map(|replica| replica.meter.lock().last().filter(|load| !load.samples.is_empty()).cloned()).collect()
    }
}

fn adds_rows(operation: &Operation) -> bool {
    match operation {
        Operation::Commit { intent, .. } => {
            intent.writes.iter().any(|write| write.storage >= StorageId::FIRST_TABLE && write.row.is_some())
        }
        Operation::Stage(flush) => !flush.writes.iter().all(|write| write.row.is_none_or(only_deletes)),
        _ => false,
    }
}
