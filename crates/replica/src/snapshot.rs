//! Streams a split's rows and state to a replica that the log cannot bring up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use weft_kv::{NodeId, SplitId};
use weft_store::Staged;

use crate::driver::{Arrival, Event, Sent};
use crate::env::blocking;
use crate::protocol::{Request, Response, SnapshotPart};
use crate::state::SplitState;
use crate::timing::{SECOND, TICK};
use crate::{Descriptor, Host, Nanos};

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
    pub(crate) async fn send_snapshot(self: Arc<Host>, split: SplitId, to: NodeId, base: u64) {
        let outcome = self.stream_snapshot(split, to, base).await.unwrap_or(Sent::Failed);
        if let Sent::Failed = outcome {
            self.env.sleep(2 * TICK).await;
        }
        self.notify(Event::SnapshotSent { split, to, outcome });
    }

    /// The other replicas here that a snapshot would replace, because they were merged into its split.
    /// `None` if some other replica has any of the keys.
    pub(crate) fn absorbed_by(&self, arriving: &Descriptor) -> Option<Vec<SplitId>> {
        let (split, span) = (arriving.id, &arriving.span);
        let mut absorbed = Vec::new();
        for replica in self.all_replicas().into_iter().filter(|replica| replica.id != split) {
            let state = &replica.shared.lock().state;
            if state.descriptor.span.overlaps(span) {
                // An older snapshot has the keys too, from before they were cut off.
                state.frozen.filter(|frozen| frozen.into == split && frozen.generation < arriving.generation)?;
                absorbed.push(replica.id);
            }
        }
        Some(absorbed)
    }

    async fn stream_snapshot(&self, split: SplitId, to: NodeId, base: u64) -> Option<Sent> {
        let transfer = self.env.random();
        let call = |part| self.call(to, Request::Snapshot { split, transfer, part });
        let send = async |part| matches!(call(part).await, Ok(Response::Accepted)).then_some(());
        let offer = || {
            let descriptor = self.replica(split)?.shared.lock().state.descriptor.clone();
            Some(call(SnapshotPart::Offer { descriptor, base }))
        };
        // Most offers are turned down, and need not wait their turn. One that has waited is made again.
        let mut permit = None;
        loop {
            match offer()?.await.ok()? {
                Response::Accepted if permit.is_some() => break,
                Response::Accepted => permit = Some(self.snapshots.sending.acquire().await.ok()?),
                Response::Applied(index) => return Some(Sent::Needless(index)),
                _ => return None,
            }
        }
        let (reply, exported) = oneshot::channel();
        self.notify(Event::Export { split, to, reply });
        let (term, state, mut export) = exported.await.ok()?;
        loop {
            let pages;
            (pages, export) = blocking(&*self.env, move || (export.next(PART_BYTES), export)).await?;
            let pages = pages.inspect_err(|error| self.health.note_damage(&error.to_string())).ok()?;
            let is_last = pages.is_empty();
            send(SnapshotPart::Pages { horizon: export.horizon(), pages }).await?;
            if is_last {
                return send(SnapshotPart::Finish { term, state }).await.map(|()| Sent::Installed);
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
        // So it is when a follower was slow to apply the split that made this replica.
        if let (SnapshotPart::Offer { base, .. }, Some(replica)) = (&part, self.replica(split)) {
            let applied = replica.shared.lock().state.applied.index;
            if applied >= *base {
                return Response::Applied(applied);
            }
        }
        let taken = self.take_part(from, transfer, part).await;
        taken.map_or(Response::Refused, |()| Response::Accepted)
    }

    async fn take_part(self: &Arc<Host>, from: NodeId, transfer: u64, part: SnapshotPart) -> Option<()> {
        let earlier = self.snapshots.arriving.lock().remove(&transfer);
        let staged = match part {
            // Most often the other replica is about to divide, which makes the snapshot needless.
            SnapshotPart::Offer { descriptor, .. } => self.absorbed_by(&descriptor).map(|_| None)?,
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
