//! Who steps the Raft driver: its own thread, or a commit that has the node to itself. That saves waking the thread and
//! being woken by it, which together take about as long as the sync.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::sync::CancellationToken;
use weft_replica::{Driver, Nanos};

/// Commits that overlap gain more from sharing a sync.
const LONE_COMMITS_MIN: u32 = 16;
/// One step logs an entry, and the next applies it.
const BORROWED_STEPS: usize = 2;

#[derive(Default)]
pub(crate) struct Driving {
    /// `None` before the thread starts and after it ends. A failure waits here for the thread to report it.
    driver: Mutex<Option<Result<Driver>>>,
    thread: OnceLock<Thread>,
    /// How many commits in a row have found no other under way.
    lone_commits: AtomicU32,
}

impl Driving {
    /// The driver's own thread. It returns on `stop`, or with what the node has to stop for.
    pub fn run(&self, driver: Driver, stop: &CancellationToken) -> Result<()> {
        self.thread.get_or_init(std::thread::current);
        *self.driver.lock() = Some(Ok(driver));
        while !stop.is_cancelled() {
            let Some(pause) = step(&mut self.driver.lock()) else { break };
            if pause > 0 {
                std::thread::park_timeout(Duration::from_nanos(pause));
            }
        }
        self.driver.lock().take().transpose().map(drop)
    }

    pub fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    pub fn drive_commit(&self, is_alone: bool) {
        let streak = if is_alone { self.lone_commits.load(Ordering::Relaxed).saturating_add(1) } else { 0 };
        self.lone_commits.store(streak, Ordering::Relaxed);
        let may_block = streak >= LONE_COMMITS_MIN
            && Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
        let is_done = may_block.then(|| self.driver.try_lock()).flatten().is_some_and(|mut driver| {
            tokio::task::block_in_place(|| {
                (0..BORROWED_STEPS).any(|_| step(&mut driver).is_some_and(|pause| pause > 0))
            })
        });
        if !is_done {
            self.wake();
        }
    }
}

/// Gives how long there is nothing more to do, or `None` if the driver has failed.
fn step(place: &mut Option<Result<Driver>>) -> Option<Nanos> {
    let driver = place.as_mut()?.as_mut().ok()?;
    let stepped = catch_unwind(AssertUnwindSafe(|| Ok(driver.step()?.saturating_sub(driver.host().env.now()))));
    let stepped = stepped.unwrap_or_else(|_| Err(anyhow!("the Raft driver panicked")));
    stepped.map_err(|error| *place = Some(Err(error))).ok()
}
