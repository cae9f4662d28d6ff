//! What the replicas of a split agree on besides its rows. Every change is a function of a Raft entry alone.
//! Checkpoints and snapshots hold these types: a change takes a new [`FORMAT_VERSION`].

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weft_kv::{NodeId, Span, SplitId, StorageId, Timestamp};
use weft_store::{StoreError, StoreResult};

use crate::protocol::{Answer, CommitId, Frozen, Incarnation, Intent, Outcome, Settled, Standing, TxnId};
use crate::staged::{Shadow, Stage};
use crate::{ClusterChange, Descriptor, Directory, FIRST_SPLIT, NodeInfo};

const FORMAT_VERSION: u32 = 1;

/// An entry's place in a Raft log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub index: u64,
    pub term: u64,
}

impl Position {
    /// A split's log starts after an entry that never existed, so that a replica with no state needs a snapshot.
    pub const ORIGIN: Position = Position { index: 1, term: 1 };
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SplitState {
    pub descriptor: Descriptor,
    pub applied: Position,
    /// The highest timestamp of a commit that wrote or read here.
    pub last_commit: Timestamp,
    /// One that has committed stays here for as long as it has staged writes to copy over.
    pub prepared: BTreeMap<CommitId, Arc<Intent>>,
    pub stages: BTreeMap<TxnId, Stage>,
    /// The split that starts where this one ends.
    pub right_neighbour: Option<SplitId>,
    pub frozen: Option<Frozen>,
    /// The index of the last merge in this split's log.
    pub merged_at: u64,
    /// No split that once had some of these keys, and was merged away, had a higher id.
    pub highest_absorbed: SplitId,
    ledgers: BTreeMap<Incarnation, Ledger>,
    /// Only in the first split.
    pub cluster: Option<Box<ClusterState>>,
}

/// The outcomes of one gateway's commits that somebody may still ask for.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Ledger {
    settled: Settled,
    outcomes: BTreeMap<u64, Outcome>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClusterState {
    pub directory: Directory,
    pub directory_version: u64,
    /// No time master has told a later time.
    pub high_water: Timestamp,
    last_split: SplitId,
    admitted: BTreeMap<u128, NodeId>,
}

impl SplitState {
    pub fn founding(founder: &NodeInfo) -> SplitState {
        let cluster = ClusterState {
            directory: Directory::new([founder.clone()]),
            directory_version: 1,
            high_water: 0,
            last_split: FIRST_SPLIT,
            admitted: BTreeMap::new(),
        };
        SplitState {
            descriptor: Descriptor::first(founder.id),
            applied: Position::ORIGIN,
            last_commit: 0,
            prepared: BTreeMap::new(),
            stages: BTreeMap::new(),
            right_neighbour: None,
            frozen: None,
            merged_at: 0,
            highest_absorbed: 0,
            ledgers: BTreeMap::new(),
            cluster: Some(Box::new(cluster)),
        }
    }

    /// `None` stands for a replica that was removed from this node.
    pub fn encode(state: Option<&SplitState>) -> Bytes {
        postcard::to_stdvec(&(FORMAT_VERSION, state)).expect("a state encodes into memory").into()
    }

    pub fn decode(bytes: &[u8]) -> StoreResult<Option<SplitState>> {
        match postcard::take_from_bytes(bytes)? {
            (FORMAT_VERSION, state) => Ok(postcard::from_bytes(state)?),
            (found, _) => Err(StoreError::UnknownFormat { what: "split state", found, known: FORMAT_VERSION }),
        }
    }

    /// A forgotten commit counts as aborted. That refuses a stray copy of its request, and misleads nobody, since no
    /// participant is still waiting for its outcome.
    pub fn standing(&self, id: CommitId) -> Option<Standing> {
        let ledger = self.ledgers.get(&id.gateway);
        let recorded = ledger.and_then(|ledger| ledger.outcomes.get(&id.number)).copied().map(Standing::Decided);
        let prepared = || Some(Standing::Prepared(self.prepared.get(&id)?.timestamp));
        let forgotten = || ledger?.settled.covers(id.number).then_some(Standing::Decided(Outcome::Aborted));
        recorded.or_else(prepared).or_else(forgotten)
    }

    /// The next shadow that a committed transaction has to copy over.
    pub fn unresolved(&self, id: CommitId) -> Option<&Shadow> {
        let shadow = self.prepared.get(&id)?.shadows().first()?;
        matches!(self.standing(id), Some(Standing::Decided(_))).then_some(shadow)
    }

    pub fn has_prepared(&self, txn: TxnId) -> bool {
        self.prepared.values().any(|intent| intent.txn == txn)
    }

    /// Once a transaction has prepared, its intent is waited for instead.
    #[inline]
    pub fn shadows_against(&self, txn: TxnId, storage: StorageId) -> Vec<(TxnId, Shadow)> {
        let others = self.stages.iter().filter(|(other, _)| **other != txn && !self.has_prepared(**other));
        let shadows = others.flat_map(|(other, stage)| stage.shadows.iter().map(|shadow| (*other, shadow)));
        shadows.filter(|(_, shadow)| shadow.of == storage).map(|(other, shadow)| (other, shadow.clone())).collect()
    }

    /// False for a shadow that has been dropped, whose rows linger until the next checkpoint.
    pub fn is_kept(&self, storage: StorageId) -> bool {
        !storage.is_shadow() || self.stages.values().flat_map(|stage| &stage.shadows).any(|own| own.storage == storage)
    }

    pub fn is_evicted(&self, txn: TxnId) -> bool {
        self.stages.get(&txn).is_some_and(|stage| stage.is_evicted)
    }

    /// Whether no transaction is halfway. One that was would be taken for prepared in all of a merged split.
    pub fn is_at_rest(&self) -> bool {
        self.prepared.is_empty() && self.stages.values().all(|stage| stage.is_evicted) && self.frozen.is_none()
    }

    pub fn record(&mut self, id: CommitId, outcome: Outcome) {
        self.prepared.remove(&id);
        self.ledgers.entry(id.gateway).or_default().outcomes.insert(id.number, outcome);
        if let Outcome::Committed(timestamp) = outcome {
            self.last_commit = self.last_commit.max(timestamp);
        }
    }

    pub fn forget(&mut self, gateway: Incarnation, settled: Settled) {
        let ledger = self.ledgers.entry(gateway).or_default();
        if settled.below > ledger.settled.below {
            ledger.outcomes.extract_if(..settled.below, |number, _| settled.covers(*number)).for_each(drop);
            ledger.settled = settled;
        }
    }

    /// Keeps the keys below `key`, and gives the state of a new split for the rest. Both remember every commit.
    pub fn divide(&mut self, key: &[u8], right_id: SplitId, is_pinned: bool) -> SplitState {
        self.descriptor.generation += 1;
        let cluster = self.cluster.take();
        let mut right = SplitState { applied: Position::ORIGIN, merged_at: 0, ..self.clone() };
        (self.cluster, self.right_neighbour) = (cluster, Some(right_id));
        (right.descriptor.id, right.descriptor.is_pinned) = (right_id, is_pinned);
        right.narrow(Span::new(key, &self.descriptor.span.end));
        self.narrow(Span::new(&self.descriptor.span.start, key));
        right
    }

    fn narrow(&mut self, span: Span) {
        self.prepared.values_mut().for_each(|intent| *intent = Arc::new(intent.clip(&span)));
        let is_resolved = |(id, intent): &(&CommitId, &Arc<Intent>)| {
            intent.shadows().is_empty() && matches!(self.standing(**id), Some(Standing::Decided(_)))
        };
        for id in self.prepared.iter().filter(is_resolved).map(|(id, _)| *id).collect::<Vec<_>>() {
            self.prepared.remove(&id);
        }
        self.stages.retain(|_, stage| {
            stage.shadows = Shadow::clip_all(&stage.shadows, &span);
            stage.is_evicted || !stage.shadows.is_empty()
        });
        self.descriptor.span = span;
    }

    /// Takes over the keys of the right neighbour, by the entry at `index`.
    pub fn absorb(&mut self, right: &SplitState, index: u64) {
        self.descriptor.span.end.clone_from(&right.descriptor.span.end);
        self.descriptor.generation = self.descriptor.generation.max(right.descriptor.generation) + 1;
        (self.right_neighbour, self.merged_at) = (right.right_neighbour, index);
        self.last_commit = self.last_commit.max(right.last_commit);
        self.highest_absorbed = self.highest_absorbed.max(right.highest_absorbed).max(right.descriptor.id);
        self.stages.extend(right.stages.clone());
        for (gateway, theirs) in &right.ledgers {
            self.ledgers.entry(*gateway).or_default().outcomes.extend(&theirs.outcomes);
            self.forget(*gateway, theirs.settled.clone());
        }
    }
}

impl ClusterState {
    pub fn apply(&mut self, change: ClusterChange) -> Answer {
        match change {
            ClusterChange::Admit { token, node } => {
                let next = self.admitted.values().max().unwrap_or(&1) + 1;
                let id = *self.admitted.entry(token).or_insert(next);
                self.directory.learn_node(&NodeInfo { id, ..node });
                self.directory_version += 1;
                Answer::Allocated(id)
            }
            ClusterChange::AllocateSplit => {
                self.last_split += 1;
                Answer::Allocated(self.last_split)
            }
            ClusterChange::Publish { nodes, splits } => {
                nodes.iter().for_each(|node| self.directory.learn_node(node));
                splits.iter().for_each(|descriptor| self.directory.learn(descriptor));
                self.directory_version += 1;
                Answer::Done
            }
            ClusterChange::RaiseHighWater(time) => {
                self.high_water = self.high_water.max(time);
                Answer::Done
            }
            ClusterChange::LowerHighWater(time) => {
                self.high_water = self.high_water.min(time);
                Answer::Done
            }
            ClusterChange::Policy(change) => {
                self.directory.learn_policy(&self.directory.policy.changed(change));
                self.directory_version += 1;
                Answer::Allocated(self.directory.policy.version)
            }
        }
    }
}
