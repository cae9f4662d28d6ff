//! What large queries ask of the splits beside rows: samples, and whether what they read before still holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use weft_kv::{Columns, NodeId, Span, SplitId, StorageId, Timestamp};
use weft_replica::protocol::{Answer, Operation, Read};
use weft_store::{RowSample, SampleSpec};

use crate::router::{Trail, unexpected};
use crate::{Gateway, Staleness, Statement, Transaction, TxnError, TxnResult};

impl Transaction {
    pub fn is_stale(&self) -> bool {
        self.state().staleness != Staleness::None
    }
}

impl Statement {
    /// The timestamp at which it reads the storage, if it sees just what any other reader there would. A read of the past
    /// is left out, since it must not need a leader.
    pub fn shared_timestamp(&self, storage: StorageId) -> Option<Timestamp> {
        let is_whole = self.partition().is_none();
        let state = self.transaction().state();
        let is_shared = is_whole && state.staleness == Staleness::None && !state.buffer.storages.contains_key(&storage);
        is_shared.then(|| self.read_timestamp(&state, storage))
    }

    /// Counts what another node reads for it, at its [`Statement::shared_timestamp`], as its own read.
    pub fn note_read(&self, storage: StorageId, span: Span, columns: Columns, at: Timestamp) {
        self.track_at(&mut self.transaction().state(), Read::new(storage, span, columns, at));
    }

    /// Whether the `rows` of the span that were read earlier, some columns at each timestamp, are the same at `at`.
    /// If so, this counts as the statement's own read of them.
    pub async fn confirm(
        &self,
        storage: StorageId,
        span: &Span,
        earlier: &[(Columns, Timestamp)],
        at: Timestamp,
        rows: usize,
    ) -> TxnResult<bool> {
        let mut reads: Vec<Read> = Vec::new();
        for &(columns, at) in earlier {
            match reads.iter_mut().find(|read| read.at == at) {
                Some(read) => read.columns = read.columns.union(columns),
                None => reads.push(Read::new(storage, span.clone(), columns, at)),
            }
        }
        let operation = |part: &Span| Operation::Confirm { reads: Read::clip_all(&reads, part), to: at, rows };
        let holds = match self.gateway().call_each(span, &mut Trail::default(), operation).await {
            Err(TxnError::SnapshotTooOld) => false,
            answers => answers?.iter().all(|answer| matches!(answer, Answer::Done)),
        };
        let mut state = self.transaction().state();
        // The snapshot may have moved meanwhile, and then this read was not among those that were checked for it.
        let holds = holds && self.read_timestamp(&state, storage) == at;
        if holds {
            let columns = reads.iter().fold(Columns::EXISTENCE, |all, read| all.union(read.columns));
            self.track_at(&mut state, Read::new(storage, span.clone(), columns, at));
        }
        Ok(holds)
    }
}

impl Gateway {
    /// Reads at the snapshot of a statement on another node, which keeps that from being collected.
    pub async fn reader_at(&self, snapshot: Timestamp) -> TxnResult<Statement> {
        let own = self.begin_own();
        own.set_read_only();
        own.state().snapshot = snapshot;
        own.statement().await
    }

    /// Reads the latest rows, outside any transaction.
    pub async fn present(&self) -> TxnResult<Statement> {
        self.reader_at(self.time().await?.latest).await
    }

    /// The span, divided among the live nodes that lead its splits. This node gets the parts that have no such leader.
    pub fn shares(&self, span: &Span) -> BTreeMap<NodeId, Vec<Span>> {
        let (host, mut shares) = (self.host(), BTreeMap::from([(self.node_id(), Vec::<Span>::new())]));
        for route in Arc::clone(&host.directory()).overlapping(span) {
            let leader = route.leader().filter(|leader| host.is_live(*leader)).unwrap_or(host.id());
            let (own, part) = (shares.entry(leader).or_default(), route.span().intersect(span));
            match own.last_mut().filter(|last| last.end == part.start) {
                Some(last) => last.end = part.end,
                None => own.push(part),
            }
        }
        shares
    }

    /// The part of the span that lies in its first split.
    pub fn first_part(&self, span: &Span) -> Span {
        span.intersect(self.route(&span.start).span())
    }

    /// Of the latest rows, outside any transaction.
    pub async fn sample(&self, spec: &SampleSpec) -> TxnResult<RowSample> {
        let operation = |part: &Span| Operation::Sample(SampleSpec { span: part.intersect(&spec.span), ..*spec });
        let mut all = RowSample::default();
        for answer in self.call_each(&spec.span, &mut Trail::default(), operation).await? {
            let Answer::Sample(more) = answer else { return Err(unexpected(answer)) };
            all.rows += more.rows;
            all.runs.extend(more.runs);
        }
        Ok(all)
    }

    /// Whether this node leads the key's split, as far as it knows.
    pub fn leads(&self, key: &[u8]) -> bool {
        self.route(key).leader() == Some(self.node_id())
    }

    /// The splits of the span and their leaders, as far as this node knows.
    pub fn leaders(&self, span: &Span) -> Vec<(SplitId, Option<NodeId>)> {
        self.host().directory().overlapping(span).iter().map(|route| (route.descriptor.id, route.leader())).collect()
    }
}
