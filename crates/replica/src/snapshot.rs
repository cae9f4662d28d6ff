//! Streams a split's rows and state to a replica that the log cannot bring up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use weft_kv::{NodeId, SplitId};
use weft_store::Staged;

use crate::driver::{Arrival, Event};
use crate::env::blocking;
use crate::protocol::{Request, Response, SnapshotPart};
use crate::state::SplitState;
use crate::timing::{SECOND, TICK};
use crate::{Host, Nanos};

const PART_BYTES: usize = 2 << 20;
const SENDS_AT_ONCE: usize = 2;
const ABANDONED: Nanos = 60 * SECOND;

pub(crate) struct Snapshots {
    sending: Semaphore,
    /// By transfer.
    arriving: Mutex<BTreeMap<u64, Arriving>>,
}

struct Arriving {
    staged: Option<Staged>,
    last_part: Nanos,
}

impl Default for Snapshots {
    fn default() -> Snapshots {
        Snapshots { sending: Semaphore::new(SENDS_AT_ONCE), arriving: Mutex::default() }
    }
}

impl Host {
    pub(crate) async fn send_snapshot(self: Arc<Host>, split: SplitId, to: NodeId) {
        let is_installed = self.stream_snapshot(split, to).await.is_some();
        if !is_installed {
            self.env.sleep(2 * TICK).await;
        }
        self.notify(Event::SnapshotSent { split, to, is_installed });
    }

    async fn stream_snapshot(&self, split: SplitId, to: NodeId) -> Option<()> {
        let _permit = self.snapshots.sending.acquire().await.ok()?;
        let transfer = self.env.random();
        let send = async |part| {
            matches!(self.call(to, Request::Snapshot { split, transfer, part }).await, Ok(Response::Accepted))
                .then_some(())
        };
        let span = self.replica(split)?.shared.lock().state.descriptor.span.clone();
        send(SnapshotPart::Offer(span)).await?;
        let (reply, exported) = oneshot::channel();
        self.notify(Event::Export { split, to, reply });
        let (term, state, mut export) = exported.await.ok()?;
        loop {
            let pages;
            (pages, export) = blocking(&*self.env, move || (export.next(PART_BYTES), export)).await?;
            let pages = pages.inspect_err(|error| tracing::error!(split, %error, "cannot read a snapshot")).ok()?;
            let is_last = pages.is_empty();
            send(SnapshotPart::Pages { horizon: export.horizon(), pages }).await?;
            if is_last {
                return send(SnapshotPart::Finish { term, state }).await;
            }
        }
    }

    pub(crate) async fn receive_snapshot(
        self: &Arc<Host>,
        from: NodeId,
        split: SplitId,
        transfer: u64,
        part: SnapshotPart,
    ) -> Response {
        let taken = self.take_part(from, split, transfer, part).await;
        taken.map_or(Response::Refused, |()| Response::Accepted)
    }

    async fn take_part(
        self: &Arc<Host>,
        from: NodeId,
        split: SplitId,
        transfer: u64,
        part: SnapshotPart,
    ) -> Option<()> {
        let earlier = self.snapshots.arriving.lock().remove(&transfer);
        let staged = match part {
            // Most often the other replica is about to divide, which makes the snapshot needless.
            SnapshotPart::Offer(span) => {
                let mut others = self.all_replicas().into_iter().filter(|replica| replica.id != split);
                others.all(|replica| !replica.shared.lock().state.descriptor.span.overlaps(&span)).then_some(None)?
            }
            SnapshotPart::Pages { horizon, pages } => {
                let (host, mut staged) = (self.clone(), earlier?.staged.unwrap_or_else(|| Staged::new(horizon)));
                let staged =
                    blocking(&*self.env, move || host.store.stage(&mut staged, pages).map(|()| staged)).await?;
                Some(staged.map_err(|error| self.notify(Event::Failed(error))).ok()?)
            }
            SnapshotPart::Finish { term, state } => {
                let (state, staged) = (SplitState::decode(&state).ok()??, earlier?.staged?);
                let (reply, installed) = oneshot::channel();
                self.notify(Event::SnapshotArrived(Box::new(Arrival { from, term, state, staged, reply })));
                return installed.await.ok();
            }
        };
        self.snapshots.arriving.lock().insert(transfer, Arriving { staged, last_part: self.env.now() });
        Some(())
    }

    pub(crate) fn drop_abandoned_snapshots(&self) {
        let mut arriving = self.snapshots.arriving.lock();
        let now = self.env.now();
        for (_, abandoned) in arriving.extract_if(.., |_, transfer| now - transfer.last_part > ABANDONED) {
            abandoned.staged.into_iter().for_each(|staged| self.notify(Event::Discard(staged)));
        }
    }
}
