//! What the replicas of a split agree on besides its rows. Every change is a function of a Raft entry alone.
//! Checkpoints and snapshots hold these types: a change takes a new [`FORMAT_VERSION`].

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weft_kv::{NodeId, Span, SplitId, Timestamp};
use weft_store::{StoreError, StoreResult};

use crate::protocol::{Answer, CommitId, Incarnation, Intent, Outcome, Read, Settled, Standing};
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
    pub prepared: BTreeMap<CommitId, Arc<Intent>>,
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
        if let Some(intent) = self.prepared.get(&id) {
            return Some(Standing::Prepared(intent.timestamp));
        }
        let ledger = self.ledgers.get(&id.gateway)?;
        let forgotten = ledger.settled.covers(id.number).then_some(Outcome::Aborted);
        ledger.outcomes.get(&id.number).copied().or(forgotten).map(Standing::Decided)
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
    pub fn divide(&mut self, key: &[u8], right_id: SplitId) -> SplitState {
        self.descriptor.generation += 1;
        let cluster = self.cluster.take();
        let mut right = SplitState { applied: Position::ORIGIN, ..self.clone() };
        self.cluster = cluster;
        right.descriptor.id = right_id;
        right.narrow(Span::new(key, &self.descriptor.span.end));
        self.narrow(Span::new(&self.descriptor.span.start, key));
        right
    }

    fn narrow(&mut self, span: Span) {
        for intent in self.prepared.values_mut() {
            let intent = Arc::make_mut(intent);
            intent.writes = intent.writes.clip(&span);
            intent.reads = Read::clip_all(&intent.reads, &span);
        }
        self.descriptor.span = span;
    }
}

impl ClusterState {
    pub fn apply(&mut self, change: ClusterChange) -> Answer {
        match change {
            ClusterChange::Admit { token, node } => {
                let next = self.directory.nodes.last_key_value().map_or(1, |(last, _)| last + 1);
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
        }
    }
}
