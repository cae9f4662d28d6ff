//! The names of transactions and commits, and what they hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_kv::{Columns, NodeId, Row, Span, StorageId, Timestamp};

/// One run of a node's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Incarnation {
    pub node: NodeId,
    pub boot: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TxnId {
    pub number: u64,
    pub gateway: Incarnation,
}

/// One attempt to commit. Asking again under the same id applies nothing twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CommitId {
    pub gateway: Incarnation,
    pub number: u64,
}

/// The commits of a gateway that every participant knows the outcome of, so that splits can forget them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settled {
    pub below: u64,
    pub except: Vec<u64>,
}

impl Settled {
    pub fn covers(&self, number: u64) -> bool {
        number < self.below && !self.except.contains(&number)
    }
}

/// PostgreSQL's row lock modes, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockMode {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

impl LockMode {
    pub fn conflicts_with(self, other: LockMode) -> bool {
        matches!(
            (self.max(other), self.min(other)),
            (LockMode::Update, _) | (LockMode::NoKeyUpdate, LockMode::NoKeyUpdate | LockMode::Share)
        )
    }

    /// What the holder relies on staying as it is.
    pub fn columns(self) -> Columns {
        if self == LockMode::KeyShare { Columns::EXISTENCE } else { Columns::ALL }
    }
}

/// Which users of a table a schema change has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Recall {
    Writers,
    Everyone,
}

/// Something that a transaction read, and when it is known to have held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub storage: StorageId,
    pub span: Span,
    pub columns: Columns,
    pub at: Timestamp,
    /// With this, all that has to hold is that no other such row appears.
    pub sought: Option<Arc<Sought>>,
    /// It is of one row, as a commit at `at` wrote it that was not durable yet.
    pub is_inherited: bool,
}

/// The rows that have one of the cells in a slot.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sought {
    pub slot: usize,
    pub cells: BTreeSet<Vec<u8>>,
}

impl Sought {
    pub fn matches(&self, row: Option<&Row>) -> bool {
        row.and_then(|row| row.cells().nth(self.slot)?).is_some_and(|cell| self.cells.contains(cell))
    }
}

impl Read {
    #[inline]
    pub fn new(storage: StorageId, span: Span, columns: Columns, at: Timestamp) -> Read {
        Read { storage, span, columns, at, sought: None, is_inherited: false }
    }

    pub fn clip_all(reads: &[Read], span: &Span) -> Arc<[Read]> {
        let inside = reads.iter().filter(|read| read.span.overlaps(span));
        inside.map(|read| Read { span: read.span.intersect(span), sought: read.sought.clone(), ..*read }).collect()
    }
}
