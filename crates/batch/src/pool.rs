//! Charges what DataFusion's operators hold to the node's budget.

use std::fmt;
use std::sync::Arc;

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use weft_exec::Budget;

#[derive(Debug)]
pub(crate) struct Pool {
    /// Divides the operators' part among those that can spill.
    fair: FairSpillPool,
    budget: Arc<Budget>,
}

impl Pool {
    /// A quarter of the budget is left to the row programs, which cannot spill.
    pub fn new(budget: Arc<Budget>) -> Pool {
        Pool { fair: FairSpillPool::new(budget.limit() / 4 * 3), budget }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "weft"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.fair.grow(reservation, bytes);
        self.budget.charge(bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.fair.shrink(reservation, bytes);
        self.budget.refund(bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.fair.try_grow(reservation, bytes)?;
        if self.budget.charge(bytes) {
            return Ok(());
        }
        self.shrink(reservation, bytes);
        resources_err!("Running statements need more than the node's {} MB for queries.", self.budget.limit() >> 20)
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}
