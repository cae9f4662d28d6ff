//! The allocator, and how much it may hold beyond what is in use.

use bytesize::ByteSize;
use libmimalloc_sys::{mi_option_set, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Huge pages and keeping freed memory for a while are faster, but add some 100 MB, which a smaller node cannot spare.
const ROOMY: ByteSize = ByteSize::gb(1);
/// `mi_option_purge_delay`, in milliseconds. The bindings have no name for it.
const PURGE_DELAY: mi_option_t = 15;

pub fn fit_to(memory: ByteSize) {
    if memory < ROOMY {
        // SAFETY: both calls take only numbers. If one has no effect, the node merely holds more.
        unsafe {
            libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize);
            mi_option_set(PURGE_DELAY, 50);
        }
    }
}
