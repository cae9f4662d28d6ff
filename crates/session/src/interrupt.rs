//! Stops a session's statement from outside: on request, after a time, or because the node is stopping.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::task::Poll;

use futures::task::AtomicWaker;
use tokio::time::{Instant, Sleep, sleep_until};
use weft_types::{SqlError, SqlResult, sql_error};

/// How firmly a stopping node ends its sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// Once they are between transactions.
    WhenIdle = 1,
    /// At once, unless they are committing.
    Now,
}

#[derive(Default)]
pub(crate) struct Interrupt {
    is_cancelled: AtomicBool,
    shutdown: AtomicU8,
    has_lost_lock: AtomicBool,
    waker: AtomicWaker,
}

/// A time by which a wait must end, and the error if it does not.
pub(crate) type Deadline = Option<(Instant, fn() -> SqlError)>;

impl Interrupt {
    pub fn cancel(&self) {
        self.is_cancelled.store(true, SeqCst);
        self.waker.wake();
    }

    /// A request that came while no statement ran must not stop the next one.
    pub fn forget_cancel(&self) {
        self.is_cancelled.store(false, Relaxed);
    }

    pub fn shut_down(&self, shutdown: Shutdown) {
        self.shutdown.fetch_max(shutdown as u8, SeqCst);
        self.waker.wake();
    }

    /// Ends a session that can no longer rely on one of its advisory locks.
    pub fn note_lost_lock(&self) {
        self.has_lost_lock.store(true, SeqCst);
        self.shut_down(Shutdown::Now);
    }

    pub fn check_shutdown(&self, from: Shutdown) -> SqlResult<()> {
        if self.shutdown.load(SeqCst) >= from as u8 {
            let cause =
                if self.has_lost_lock.load(SeqCst) { "loss of an advisory lock" } else { "administrator command" };
            return Err(sql_error!(ADMIN_SHUTDOWN, "terminating connection due to {cause}"));
        }
        Ok(())
    }

    /// Fails if the running statement has to stop.
    pub fn check(&self) -> SqlResult<()> {
        if self.is_cancelled.load(SeqCst) {
            return Err(sql_error!(QUERY_CANCELED, "canceling statement due to user request"));
        }
        self.check_shutdown(Shutdown::Now)
    }

    /// Runs `work` until it ends, `check` fails or the deadline passes. Work that never waits pays for none of it.
    pub async fn guard<T>(
        &self,
        work: Pin<&mut impl Future<Output = SqlResult<T>>>,
        deadline: Deadline,
        check: impl Fn(&Interrupt) -> SqlResult<()>,
    ) -> SqlResult<T> {
        let (mut work, mut timer) = (work, pin!(None::<Sleep>));
        poll_fn(|context| {
            if let Poll::Ready(result) = work.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            self.waker.register(context.waker());
            check(self)?;
            let Some((deadline, expired)) = deadline else { return Poll::Pending };
            if timer.is_none() {
                timer.set(Some(sleep_until(deadline)));
            }
            // Busy work has used up the task's budget, and then the timer says nothing: so the clock is read too.
            let has_fired = timer.as_mut().as_pin_mut().is_some_and(|timer| timer.poll(context).is_ready());
            if has_fired || Instant::now() >= deadline { Poll::Ready(Err(expired())) } else { Poll::Pending }
        })
        .await
    }
}
