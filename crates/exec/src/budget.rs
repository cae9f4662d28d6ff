//! The memory that a node's statements share with the batch engine's cache.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    reclaim: OnceLock<Box<dyn Fn(usize) + Send + Sync>>,
}

impl std::fmt::Debug for Budget {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?} of {} bytes", self.used, self.limit)
    }
}

impl Budget {
    pub fn new(limit: usize) -> Budget {
        Budget { limit, used: AtomicUsize::new(0), reclaim: OnceLock::new() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// `reclaim` is asked to refund so many bytes when a charge goes over the limit. Only the first call counts.
    pub fn on_shortage(&self, reclaim: impl Fn(usize) + Send + Sync + 'static) {
        self.reclaim.get_or_init(|| Box::new(reclaim));
    }

    /// Tells whether the total is within the limit. The bytes are charged either way.
    pub fn charge(&self, bytes: usize) -> bool {
        let excess = (self.used.fetch_add(bytes, Relaxed) + bytes).saturating_sub(self.limit);
        excess == 0 || self.reclaim.get().inspect(|reclaim| reclaim(excess)).is_some_and(|_| self.has_spare(0))
    }

    pub fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    /// Reclaims nothing, so that the holder of what could be reclaimed may call it.
    pub fn exchange(&self, refunded: usize, charged: usize) {
        self.used.fetch_add(charged.wrapping_sub(refunded), Relaxed);
    }

    pub fn has_spare(&self, bytes: usize) -> bool {
        self.used.load(Relaxed) + bytes <= self.limit
    }
}
