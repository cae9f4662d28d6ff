//! How far back versions must be kept: the retention window, or the oldest snapshot that is open on a live node.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use weft_kv::{NodeId, Timestamp};

use crate::Host;

/// While it lives, every version that a read at or after its timestamp needs is kept.
#[derive(Clone)]
pub struct Pin(#[expect(dead_code, reason = "it works by being held")] Arc<Timestamp>);

#[derive(Default)]
pub(crate) struct Pins {
    /// All the snapshots of the present share it, so that taking one locks nothing.
    recent: ArcSwap<Timestamp>,
    earlier: Mutex<Vec<Weak<Timestamp>>>,
    /// The oldest on each node, as its heartbeats tell.
    oldest: Mutex<BTreeMap<NodeId, Timestamp>>,
}

impl Pins {
    pub fn hear(&self, node: NodeId, oldest: Timestamp) {
        self.oldest.lock().insert(node, oldest);
    }

    pub fn oldest_on(&self, node: NodeId) -> Timestamp {
        self.oldest.lock().get(&node).copied().unwrap_or(0)
    }
}

impl Host {
    /// For a snapshot that is about to be taken at the present time.
    #[inline]
    pub fn pin_present(&self) -> Pin {
        Pin(self.pins.recent.load_full())
    }

    pub fn pin(&self, snapshot: Timestamp) -> Pin {
        let pin = Arc::new(snapshot);
        self.pins.earlier.lock().push(Arc::downgrade(&pin));
        self.pins.oldest.lock().entry(self.id()).and_modify(|oldest| *oldest = snapshot.min(*oldest));
        Pin(pin)
    }

    pub(crate) fn advance_pins(&self) {
        let Some(time) = self.try_time() else { return };
        let mut earlier = self.pins.earlier.lock();
        earlier.push(Arc::downgrade(&self.pins.recent.swap(Arc::new(time.earliest))));
        earlier.retain(|pin| pin.strong_count() > 0);
        let oldest = earlier.iter().filter_map(|pin| Some(*pin.upgrade()?)).fold(time.earliest, Timestamp::min);
        self.pins.hear(self.id(), oldest);
    }

    /// What was replaced before this may go. It is 0 without the time.
    pub fn horizon(&self) -> Timestamp {
        let window = self.try_time().map_or(0, |time| time.earliest.saturating_sub(self.directory().policy.retention));
        let live = self.directory().nodes.keys().copied().filter(|node| self.is_live(*node)).collect::<Vec<_>>();
        live.into_iter().map(|node| self.pins.oldest_on(node)).fold(window, Timestamp::min)
    }
}
