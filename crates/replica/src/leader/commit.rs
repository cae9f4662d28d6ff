//! Giving a commit or a prepare its timestamp, validating it and proposing it.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::oneshot;
use weft_kv::Timestamp;
use weft_store::{StoreResult, View};

use super::read::reads_hold;
use super::{STALLED, Served, Visit};
use crate::Nanos;
use crate::command::Command;
use crate::driver::Event;
use crate::protocol::{Answer, CommitId, Intent, Rejection, Settled};
use crate::timing::MILLISECOND;

/// Two prepares can wait for each other on different splits. The older one soon settles the younger, which ends that.
const OLDER_PREPARE_PATIENCE: Nanos = 30 * MILLISECOND;
const SMALL_WRITES_MAX: usize = 1_024;

impl Visit<'_> {
    pub(super) async fn commit(&self, request: &Intent, deadline: Timestamp, settled: &Settled) -> Served {
        self.admit_write().await;
        let (term, intent, awaited) = loop {
            let watch = {
                let (mut serving, time) = self.enter_timed()?;
                if let Some(standing) = serving.shared.state.standing(request.id) {
                    return Ok(Answer::Standing(standing));
                }
                if request.staged.is_some() && serving.shared.state.is_evicted(request.txn) {
                    return Ok(Answer::Invalid);
                }
                let shared = &*serving.shared;
                let is_blocker = |earlier: &&Arc<Intent>| match shared.is_logged(earlier) {
                    true => request.must_wait_for_logged(earlier),
                    false => request.must_wait_for(earlier),
                };
                let blocker = shared.intents().find(is_blocker).cloned();
                let Some(blocker) = blocker else {
                    let last_commit = serving.shared.state.last_commit;
                    let mark = serving.read_mark(time);
                    let timestamp = request.timestamp.max(last_commit.max(*mark) + 1);
                    if timestamp >= deadline {
                        return Ok(Answer::Late);
                    }
                    *mark = timestamp;
                    let intent = Arc::new(Intent { timestamp, ..request.clone() });
                    serving.shared.proposed.push(intent.clone());
                    let inherited = request.reads.iter().filter(|read| read.is_inherited).map(|read| read.at);
                    let is_logged = |at: &Timestamp| serving.shared.logged.iter().any(|(own, _)| own == at);
                    let awaited: SmallVec<[_; 4]> = inherited.filter(is_logged).collect();
                    break (serving.tenure().term, intent, awaited);
                };
                serving.shared.watch(blocker)
            };
            let is_older = request.is_prepare() && request.txn < watch.intent.txn;
            self.wait_for(watch, if is_older { OLDER_PREPARE_PATIENCE } else { STALLED }).await?;
        };
        // Validation can be long, so it runs unlocked. Nothing it looks at can change at or below the timestamp.
        let holds = is_valid(&self.host.store.view(), &intent, &awaited);
        self.replica.meter.lock().commit(&intent, self.span);
        match self.propose_if_valid(term, intent, holds, settled)? {
            Some(applied) => self.applied(applied).await,
            None => Ok(Answer::Invalid),
        }
    }

    /// Takes the commit back unless its reads hold and the leader that admitted it still serves.
    fn propose_if_valid(
        &self,
        term: u64,
        intent: Arc<Intent>,
        holds: StoreResult<bool>,
        settled: &Settled,
    ) -> Served<Option<oneshot::Receiver<Answer>>> {
        let failure = match (self.enter(), holds) {
            (Ok(serving), _) if !serving.shared.leads_in(term) => Err(Rejection::Redirect(Vec::new())),
            (Ok(mut serving), Ok(true)) => {
                let (reply, applied) = oneshot::channel();
                let command = command(&intent, settled.clone());
                let is_first = self.host.post(Event::Propose { split: self.replica.id, term, command, reply });
                serving.shared.note_logged(&intent);
                // The prepares of one transaction share a sync, and a large commit would hold its task for long.
                let is_small = !intent.is_prepare() && intent.writes.len() <= SMALL_WRITES_MAX;
                let is_alone = is_small && serving.shared.proposed.len() == 1;
                drop(serving);
                if is_first {
                    self.host.env.drive_commit(is_alone);
                }
                return Ok(Some(applied));
            }
            (Ok(_), holds) => holds.map(|_| None).map_err(Rejection::from),
            (Err(redirect), _) => Err(redirect),
        };
        let mut shared = self.replica.shared.lock();
        if shared.leads_in(term) {
            shared.withdraw(intent.id);
        }
        failure
    }

    pub(super) async fn inquire(&self, id: CommitId) -> Served {
        let applied = {
            let mut serving = self.enter()?;
            if let Some(standing) = serving.shared.state.standing(id) {
                return Ok(Answer::Standing(standing));
            }
            serving.shared.refusing.push(id);
            self.propose(&mut serving, Command::Refuse(id))
        };
        self.applied(applied).await
    }
}

fn is_valid(view: &View, intent: &Intent, logged: &[Timestamp]) -> StoreResult<bool> {
    for shadow in intent.shadows() {
        if !shadow.locks_held(view)? {
            return Ok(false);
        }
    }
    reads_hold(view, &intent.reads, intent.timestamp, logged)
}

fn command(intent: &Arc<Intent>, settled: Settled) -> Command {
    if intent.is_prepare() {
        return Command::Prepare(intent.clone(), settled);
    }
    let Intent { id, txn, timestamp, .. } = **intent;
    Command::Commit { id, txn, timestamp, writes: intent.writes.clone(), stamps: intent.stamps.clone(), settled }
}
