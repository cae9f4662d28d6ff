use crate::Nanos;
use crate::timing::SECOND;

/// A split's requests per second, over the last window of at least a second.
#[derive(Default)]
pub(crate) struct Load {
    pub reads: u64,
    pub writes: u64,
    since: Nanos,
    rates: (f64, f64),
}

impl Load {
    /// Reads and writes.
    pub fn rates(&mut self, now: Nanos) -> (f64, f64) {
        if now - self.since >= SECOND {
            let seconds = (now - self.since) as f64 / SECOND as f64;
            let rates = (self.reads as f64 / seconds, self.writes as f64 / seconds);
            *self = Load { reads: 0, writes: 0, since: now, rates };
        }
        self.rates
    }
}
