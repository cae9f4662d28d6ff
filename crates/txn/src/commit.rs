//! Committing. One split takes one Raft entry. Several prepare in parallel, and the transaction is committed, at the
//! highest of their timestamps, as soon as all the prepares are durable.
//!
//! There is no coordinator record. Anyone can learn an outcome by asking every participant, since one that has no
//! record refuses the commit for good. That is also how a gateway aborts, and how it resolves a lost reply.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{BoxFuture, join_all, try_join_all};
use weft_kv::{Span, StorageId, Timestamp};
use weft_replica::count;
use weft_replica::protocol::{Answer, CommitId, Intent, Operation, Outcome, Settled, Standing, TxnId};
use weft_replica::timing::POLL;

use crate::buffer::Sequence;
use crate::router::{Trail, unexpected};
use crate::transaction::{Footprint, State};
use crate::{Gateway, Isolation, Transaction, TxnError, TxnResult, system};

/// A commit this many numbers behind the newest no longer keeps the splits from forgetting those after it.
const STRAGGLER: u64 = 1_024;
/// An attempt is repeated only for causes that pass: a split, a late timestamp, a refusal by another transaction.
const ATTEMPTS_MAX: usize = 50;

/// This gateway's commits whose outcome some participant may not know yet.
#[derive(Default)]
pub(crate) struct OpenCommits {
    next: u64,
    open: BTreeSet<u64>,
}

impl OpenCommits {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    fn open(&mut self) -> (u64, Settled) {
        let number = self.next;
        self.next += 1;
        self.open.insert(number);
        let recent = number.saturating_sub(STRAGGLER);
        let below = self.open.range(recent..).next().copied().unwrap_or(number);
        (number, Settled { below, except: self.open.range(..recent).copied().collect() })
    }
}

/// A transaction on its way to an outcome. However it is dropped, what it began is seen through in the background.
struct Ending {
    gateway: Gateway,
    footprint: Footprint,
    unsettled: Option<Attempt>,
}

struct Attempt {
    id: CommitId,
    participants: Arc<[Span]>,
    outcome: Option<Outcome>,
}

enum Verdict {
    Committed(Timestamp),
    Invalid,
    TryAgain,
}

impl Transaction {
    /// Gives the commit timestamp, or `None` if nothing was written. The transaction ends either way.
    pub async fn commit(&self) -> TxnResult<Option<Timestamp>> {
        let is_idle = {
            let state = self.state();
            state.footprint.locked.is_empty() && !state.buffer.has_writes() && !state.changes_catalog
        };
        if is_idle {
            self.rollback();
            return Ok(None);
        }
        let (result, counters) = (self.commit_boxed().await, &self.gateway().host().counters);
        count(&counters.commits, usize::from(matches!(result, Ok(Some(_)))));
        count(&counters.conflicts, usize::from(result == Err(TxnError::Conflict)));
        result
    }

    fn commit_boxed(&self) -> BoxFuture<'_, TxnResult<Option<Timestamp>>> {
        Box::pin(self.commit_work())
    }

    async fn write_last(&self) -> TxnResult<()> {
        self.finish_staging().await?;
        self.write_catalog_version().await
    }

    async fn commit_work(&self) -> TxnResult<Option<Timestamp>> {
        let gateway = self.gateway();
        let is_plain = {
            let state = self.state();
            state.buffer.staging.is_none() && !state.changes_catalog
        };
        let versioned = if is_plain { Ok(()) } else { Box::pin(self.write_last()).await };
        let mut state = self.end();
        let txn = state.id(gateway);
        let mut ending =
            Ending { gateway: gateway.clone(), footprint: std::mem::take(&mut state.footprint), unsettled: None };
        versioned?;
        if !state.buffer.has_writes() {
            let locked: Vec<_> = state.buffer.locked_reads().collect();
            let holds = gateway.reads_hold(&locked, gateway.time().await?.latest).await?;
            return if holds { Ok(None) } else { Err(TxnError::Conflict) };
        }
        if state.is_doomed {
            return Err(TxnError::Conflict);
        }
        let work = take_work(&mut state, txn);
        for _ in 0..ATTEMPTS_MAX {
            let deadline =
                if state.uses_catalog { gateway.lease_deadline(state.catalog.epoch).await? } else { Timestamp::MAX };
            let (mut floor, mut reads) = (state.snapshot, work.reads.clone());
            let mut holders = None;
            if state.changes_catalog {
                let announced =
                    Box::pin(gateway.announce(txn, &state.recalled, deadline, &mut ending.footprint)).await?;
                floor = floor.max(announced.floor);
                reads = reads.iter().chain([&announced.holders]).cloned().collect();
                holders = Some(announced.holders);
            }
            let timestamp = gateway.time().await?.latest.max(floor) + 1;
            match ending.attempt(Intent { timestamp, reads, ..work.clone() }, deadline).await? {
                Verdict::Committed(timestamp) => {
                    // It is committed whether or not the clock answers, so nothing else may be reported.
                    gateway.host().wait_until_past(timestamp).await.ok_or(TxnError::OutcomeUnknown)?;
                    return Ok(Some(timestamp));
                }
                Verdict::Invalid => {
                    // A node that has just taken a lease is no reason to fail: it is told, too.
                    if gateway.reads_hold(holders.as_slice(), gateway.time().await?.latest).await? {
                        break;
                    }
                }
                Verdict::TryAgain => {}
            }
        }
        Err(TxnError::Conflict)
    }
}

/// What to write and what to validate, as yet with no attempt's id or timestamp. The buffer is freed.
fn take_work(state: &mut State, txn: TxnId) -> Intent {
    let retired = state.buffer.storages.get(&system::RETIRED);
    let is_kept = |storage: StorageId| {
        retired.is_none_or(|list| list.written(&system::key(&[storage.0]), Sequence::MAX).flatten().is_none())
    };
    let (writes, staged) = (state.buffer.batch(is_kept), state.staged_writes(is_kept));
    let (buffer, stamps) = (std::mem::take(&mut state.buffer), std::mem::take(&mut state.stamps));
    if state.isolation != Isolation::Serializable {
        state.reads.clear();
    }
    let reads = state.reads.drain(..).chain(state.checks.drain(..)).map(|tracked| tracked.read);
    let (id, reads) = (CommitId { gateway: txn.gateway, number: 0 }, reads.chain(buffer.locked_reads()).collect());
    Intent { id, txn, timestamp: 0, writes, stamps, staged, reads, participants: Arc::default() }
}

impl Ending {
    async fn attempt(&mut self, mut intent: Intent, deadline: Timestamp) -> TxnResult<Verdict> {
        let (gateway, is_staged) = (&self.gateway, intent.staged.is_some());
        let shadows = intent.staged.iter().flat_map(|staged| &staged.shadows).map(|shadow| &shadow.span);
        let ranges = intent.reads.iter().map(|read| &read.span).chain(shadows);
        let participants: Arc<[Span]> =
            gateway.spans_touched(intent.writes.iter().map(|write| write.key), ranges).into();
        let (number, settled) = gateway.0.commits.lock().open();
        intent.id.number = number;
        let (id, is_alone) = (intent.id, participants.len() == 1 && !is_staged);
        self.unsettled = Some(Attempt { id, participants: participants.clone(), outcome: None });
        let (answers, is_certain) = if is_alone {
            let (route, mut trail) = (gateway.route(&participants[0].start), Trail::default());
            let answer = match *route.span() == participants[0] {
                true => gateway.call(&route, &Operation::Commit { intent, deadline, settled }, &mut trail).await,
                false => Ok(None),
            };
            let is_certain = !trail.is_uncertain || matches!(answer, Ok(Some(Answer::Standing(_))));
            (answer.map(Vec::from_iter), is_certain)
        } else {
            (gateway.prepare(Intent { participants: participants.clone(), ..intent }, deadline, settled).await, false)
        };
        let is_invalid = answers.iter().flatten().any(|answer| matches!(answer, Answer::Invalid));
        let standings: Option<Vec<_>> = answers.iter().flatten().map(standing).collect();
        let known = standings.filter(|standings| !standings.is_empty()).map(outcome);
        let outcome = match known {
            Some(outcome) => outcome,
            None if is_certain => Outcome::Aborted,
            None if matches!(answers, Err(TxnError::Unavailable)) => return Err(TxnError::OutcomeUnknown),
            None => gateway.inquire(id, &participants).await.map_err(|_| TxnError::OutcomeUnknown)?,
        };
        let attempt = Attempt { id, participants: participants.clone(), outcome: Some(outcome) };
        if is_staged {
            // Waiting for the rows to be copied over keeps a client from piling up such work. The outcome stands anyway.
            let _ = Box::pin(gateway.settle(&attempt)).await;
        }
        self.unsettled = None;
        if is_alone {
            gateway.0.commits.lock().open.remove(&number);
        } else {
            gateway.spawn(gateway.clone().see_through(attempt));
        }
        match outcome {
            Outcome::Committed(timestamp) => {
                // Applying the commit releases the locks. Those in a split that has since divided may be elsewhere too.
                self.footprint.locked.retain(|span| !participants.contains(span));
                Ok(Verdict::Committed(timestamp))
            }
            Outcome::Aborted => answers.map(|_| if is_invalid { Verdict::Invalid } else { Verdict::TryAgain }),
        }
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let (gateway, footprint) = (&self.gateway, std::mem::take(&mut self.footprint));
        let Some(attempt) = self.unsettled.take() else { return gateway.release(footprint) };
        let gateway = gateway.clone();
        self.gateway.spawn(async move {
            gateway.clone().see_through(attempt).await;
            gateway.release(footprint);
        });
    }
}

fn standing(answer: &Answer) -> Option<Standing> {
    match answer {
        Answer::Standing(standing) => Some(*standing),
        _ => None,
    }
}

/// From the standings of all the participants.
fn outcome(standings: Vec<Standing>) -> Outcome {
    let (mut highest, mut is_refused) = (0, false);
    for standing in standings {
        match standing {
            // It outranks a participant that has forgotten the commit.
            Standing::Decided(committed @ Outcome::Committed(_)) => return committed,
            Standing::Decided(Outcome::Aborted) => is_refused = true,
            Standing::Prepared(timestamp) => highest = timestamp.max(highest),
        }
    }
    if is_refused { Outcome::Aborted } else { Outcome::Committed(highest) }
}

impl Gateway {
    /// A participant that has divided is asked in both halves, even one with no work, as recovery will ask both. One that
    /// has merged gets all that falls inside it, since it prepares only once.
    async fn prepare(&self, intent: Intent, deadline: Timestamp, settled: Settled) -> TxnResult<Vec<Answer>> {
        let operation =
            |whole: &Span| Operation::Commit { intent: intent.clip(whole), deadline, settled: settled.clone() };
        let answers = join_all(self.calls(&intent.participants, &operation)).await;
        Ok(answers.into_iter().collect::<TxnResult<Vec<_>>>()?.into_iter().flatten().collect())
    }

    async fn inquire(&self, id: CommitId, participants: &[Span]) -> TxnResult<Outcome> {
        let answers = try_join_all(self.calls(participants, &|_| Operation::Inquire(id))).await?;
        let standings = answers.into_iter().flatten().map(|answer| standing(&answer).ok_or_else(|| unexpected(answer)));
        Ok(outcome(standings.collect::<TxnResult<_>>()?))
    }

    async fn settle(&self, attempt: &Attempt) -> TxnResult<Outcome> {
        let outcome = match attempt.outcome {
            Some(outcome) => outcome,
            None => self.inquire(attempt.id, &attempt.participants).await?,
        };
        let decide = |_: &Span| Operation::Decide(attempt.id, outcome);
        loop {
            let answers = try_join_all(self.calls(&attempt.participants, &decide)).await?;
            if !answers.iter().flatten().any(|answer| matches!(answer, Answer::Unfinished)) {
                return Ok(outcome);
            }
        }
    }

    /// Ends the commits that a dead gateway left prepared here, and that nobody has run into.
    pub(crate) async fn settle_orphans(&self) {
        for intent in self.host().orphans() {
            let _ = self.settle_boxed(intent.id, intent.participants.clone()).await;
        }
    }

    /// Ends another gateway's commit that is in the way.
    pub(crate) fn settle_boxed(&self, id: CommitId, participants: Arc<[Span]>) -> BoxFuture<'_, TxnResult<Outcome>> {
        Box::pin(async move { self.settle(&Attempt { id, participants, outcome: None }).await })
    }

    /// Goes on until every participant has the outcome, and a commit may be seen.
    async fn see_through(self, attempt: Attempt) {
        loop {
            match self.settle(&attempt).await {
                Ok(Outcome::Aborted) => break,
                Ok(Outcome::Committed(timestamp)) if self.host().wait_until_past(timestamp).await.is_some() => break,
                _ => self.host().env.sleep(POLL).await,
            }
        }
        self.0.commits.lock().open.remove(&attempt.id.number);
    }
}
