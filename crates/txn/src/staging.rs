//! Moves a large transaction's writes out of memory into shadows in the splits, and reads them back from there.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all, try_join_all};
use weft_kv::{Key, Span, StorageId, WriteBatch};
use weft_replica::Nanos;
use weft_replica::protocol::{Answer, GatewayRequest, GatewayResponse, Operation, StagedKeys, TxnId};
use weft_replica::staged::{Flush, Shadow, StagedWrites, Visibility};
use weft_replica::timing::SECOND;

use crate::buffer::Sequence;
use crate::router::{Trail, unexpected};
use crate::statement::KEYS_PER_REQUEST;
use crate::transaction::State;
use crate::{Gateway, Statement, Transaction, TxnError, TxnResult};

/// How often leaders ask after the transactions that have staged writes.
const SWEEP_INTERVAL: Nanos = 5 * SECOND;

/// It goes on when a statement is cancelled, and its failure is every later one's.
type Flushing = Shared<BoxFuture<'static, TxnResult<()>>>;

pub(crate) struct Staging {
    flushes: u64,
    /// No later write is staged.
    last_sequence: Sequence,
    undone: Arc<[Range<Sequence>]>,
    /// The last flush, and the keys in it.
    flushing: (Flushing, Vec<Shadow>),
}

impl Staging {
    pub fn undo(&mut self, from: Sequence) {
        if from <= self.last_sequence {
            let earlier =
                self.undone.iter().filter(|range| range.start < from).map(|range| range.start..range.end.min(from));
            self.undone = earlier.chain(std::iter::once(from..self.last_sequence + 1)).collect();
        }
    }

    fn visibility(&self, before: Sequence) -> Visibility {
        Visibility { before, undone: self.undone.clone() }
    }
}

/// Reads one part of a shadow. What was in memory when it was made is no business of its.
pub(crate) struct ShadowReader {
    txn: TxnId,
    shadow: Shadow,
    visibility: Visibility,
    flushing: Option<Flushing>,
}

impl State {
    /// `None` if nothing is staged there.
    #[inline]
    pub(crate) fn shadow_reader(&self, storage: StorageId, span: &Span, before: Sequence) -> Option<ShadowReader> {
        let staging = self.buffer.staging.as_ref()?;
        let shadow = self.buffer.storages.get(&storage)?.shadow.as_ref().filter(|shadow| shadow.span.overlaps(span))?;
        let (flushing, parts) = &staging.flushing;
        Some(ShadowReader {
            txn: self.footprint.id?,
            shadow: Shadow { span: shadow.span.intersect(span), ..*shadow },
            visibility: staging.visibility(before),
            flushing: parts.iter().any(|part| part.of == storage && part.span.overlaps(span)).then(|| flushing.clone()),
        })
    }

    pub(crate) fn staged_writes(&self, is_wanted: impl Fn(StorageId) -> bool) -> Option<Box<StagedWrites>> {
        let visibility = self.buffer.staging.as_ref()?.visibility(Sequence::MAX);
        let shadows = self.buffer.storages.values().filter_map(|buffer| buffer.shadow.clone());
        Some(Box::new(StagedWrites { shadows: shadows.filter(|shadow| is_wanted(shadow.of)).collect(), visibility }))
    }
}

impl ShadowReader {
    async fn ask(
        &self,
        gateway: &Gateway,
        route: &weft_replica::Route,
        keys: StagedKeys,
    ) -> TxnResult<Option<(WriteBatch, Span)>> {
        if let Some(flushing) = self.flushing.clone() {
            flushing.await?;
        }
        let shadow = Shadow { span: self.shadow.span.intersect(route.span()), ..self.shadow };
        let operation = Operation::ReadStaged { txn: self.txn, shadow, keys, visibility: self.visibility.clone() };
        match gateway.call(route, &operation, &mut Trail::default()).await? {
            Some(Answer::Staged { writes, covered }) => Ok(Some((writes, covered))),
            Some(Answer::Invalid) => Err(TxnError::Conflict),
            other => other.map(|answer| Err(unexpected(answer))).transpose(),
        }
    }

    /// The keys ascend.
    pub async fn get(&self, gateway: &Gateway, keys: &[Key]) -> TxnResult<WriteBatch> {
        let (mut rest, mut found) = (keys, Vec::new());
        while let Some(first) = rest.first() {
            let route = gateway.route(first);
            let count = rest.partition_point(|key| route.span().contains(key)).min(KEYS_PER_REQUEST);
            if let Some((writes, _)) = self.ask(gateway, &route, StagedKeys::These(rest[..count].to_vec())).await? {
                found.push(writes);
                rest = &rest[count..];
            }
        }
        Ok(found.iter().flat_map(WriteBatch::iter).collect())
    }

    /// The writes at the front of `span`, which is cut short where more may follow.
    pub async fn scan(
        &self,
        gateway: &Gateway,
        span: &mut Span,
        reverse: bool,
        max_rows: usize,
    ) -> TxnResult<WriteBatch> {
        loop {
            let route = gateway.front_route(&self.shadow.span, reverse);
            if let Some((writes, covered)) = self.ask(gateway, &route, StagedKeys::Front { reverse, max_rows }).await? {
                match reverse {
                    true if covered.start > self.shadow.span.start => span.start = covered.start,
                    false if covered.end < self.shadow.span.end => span.end = covered.end,
                    _ => {}
                }
                return Ok(writes);
            }
        }
    }
}

impl Statement {
    /// Stages the transaction's writes if they have grown large. Locking does so too: call it between writes that
    /// take no lock.
    #[inline]
    pub async fn spill(&self) -> TxnResult<()> {
        let (txn, limit) = (self.transaction(), self.gateway().host().options.stage_bytes);
        if txn.state().buffer.bytes() < limit { Ok(()) } else { Box::pin(txn.flush(limit / 2)).await }
    }
}

impl Transaction {
    /// Once the flush before has ended, begins one of all that has a shadow, and of as much more as leaves `kept_bytes`.
    async fn flush(&self, kept_bytes: usize) -> TxnResult<()> {
        self.make_way_for_flush().await?;
        self.begin_flush(kept_bytes);
        Ok(())
    }

    /// A staged row no longer says whose commit it was made from.
    pub(crate) async fn make_way_for_flush(&self) -> TxnResult<()> {
        self.confirm_inherited().await?;
        self.flushed().await
    }

    pub(crate) fn begin_flush(&self, kept_bytes: usize) {
        let (gateway, state) = (self.gateway().clone(), &mut *self.state());
        let (shadows, writes) =
            state.buffer.take_for_flush(kept_bytes, || Shadow::id_from(gateway.host().env.random()));
        if writes.is_empty() {
            return;
        }
        state.forget_staged_claims();
        state.footprint.staged =
            state.buffer.storages.values().filter_map(|buffer| Some(buffer.shadow.as_ref()?.span.clone())).collect();
        let (number, undone) =
            state.buffer.staging.take().map_or((1, [].into()), |before| (before.flushes + 1, before.undone));
        let flush = Flush { txn: state.id(&gateway), number, shadows: shadows.clone(), writes };
        let flushing = gateway.clone().stage(flush).boxed().shared();
        gateway.spawn(flushing.clone().map(drop));
        let (last_sequence, flushing) = (state.sequence, (flushing, shadows));
        state.buffer.staging = Some(Box::new(Staging { flushes: number, last_sequence, undone, flushing }));
    }

    async fn flushed(&self) -> TxnResult<()> {
        let flushing = self.state().buffer.staging.as_ref().map(|staging| staging.flushing.0.clone());
        match flushing {
            Some(flushing) => flushing.await,
            None => Ok(()),
        }
    }

    /// Before a commit, so that no storage has writes both in memory and in a shadow.
    pub(crate) async fn finish_staging(&self) -> TxnResult<()> {
        if self.state().buffer.staging.is_none() {
            return Ok(());
        }
        self.flush(usize::MAX).await?;
        self.flushed().await
    }
}

impl Gateway {
    async fn stage(self, flush: Flush) -> TxnResult<()> {
        let spans = self.spans_touched(std::iter::empty(), flush.shadows.iter().map(|shadow| &shadow.span));
        // A split takes a flush once, so it gets all that falls inside it even if it is asked for only a part.
        let operation = |whole: &Span| Operation::Stage(flush.clip(whole));
        let answers = try_join_all(self.calls(&spans, &operation)).await?;
        if answers.iter().flatten().all(|answer| matches!(answer, Answer::Done)) {
            Ok(())
        } else {
            Err(TxnError::Conflict)
        }
    }

    pub(crate) async fn unstage(&self, txn: TxnId, spans: &[Span], has_ended: bool) {
        let spans = self.spans_touched(std::iter::empty(), spans.iter());
        // What fails is left to the next sweep.
        join_all(self.calls(&spans, &|_| Operation::Unstage { txn, has_ended })).await;
    }

    /// Drops the staged writes of transactions that have ended without doing so, or whose node is gone.
    pub(crate) async fn sweep_stages(self) {
        let mut doubted = Vec::new();
        loop {
            self.host().env.sleep(SWEEP_INTERVAL).await;
            let doubted_before = std::mem::take(&mut doubted);
            for (txn, span, is_evicted) in self.host().staging_transactions() {
                match self.ask(txn.gateway, GatewayRequest::Probe(txn)).await {
                    Some(GatewayResponse::Ended) => self.unstage(txn, &[span], true).await,
                    None if is_evicted || self.host().is_running(txn.gateway) => {}
                    None if doubted_before.contains(&txn) => self.unstage(txn, &[span], false).await,
                    None => doubted.push(txn),
                    Some(_) => {}
                }
            }
            self.settle_orphans().await;
        }
    }
}
