//! Savepoints. Rolling back to one undoes the later writes, and gives up the later row locks.

use std::collections::btree_map::Entry;

use weft_kv::{Key, Span, StorageId};
use weft_replica::protocol::{LockMode, Operation, Read};

use crate::Transaction;
use crate::buffer::{Held, Sequence};
use crate::router::Trail;
use crate::statement::KEYS_PER_REQUEST;
use crate::transaction::{State, TrackedRead};

#[derive(Clone, Copy, Debug)]
pub struct Savepoint(Sequence);

/// A row lock that was asked for after the first savepoint, whether or not it was granted.
pub(crate) struct Claim {
    sequence: Sequence,
    storage: StorageId,
    key: Key,
    before: Option<LockMode>,
}

impl Transaction {
    pub fn savepoint(&self) -> Savepoint {
        let mut state = self.state();
        state.sequence += 1;
        state.claims.get_or_insert_default();
        Savepoint(state.sequence)
    }

    /// What was read since still has to hold as far as the isolation level says, because the client has seen it.
    pub async fn rollback_to(&self, savepoint: Savepoint) {
        let (id, mut claims) = {
            let mut state = self.state();
            (state.footprint.id, state.undo(savepoint.0))
        };
        let (Some(txn), gateway, mut trail) = (id, self.gateway(), Trail::default()) else { return };
        claims.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let mut rest = &claims[..];
        while let Some(first) = rest.first() {
            let route = gateway.route(&first.key);
            let count = rest.partition_point(|claim| route.span().contains(&claim.key)).min(KEYS_PER_REQUEST);
            let locks = rest[..count].iter().map(|claim| (claim.storage, claim.key.clone(), claim.before)).collect();
            match gateway.call(&route, &Operation::Weaken { txn, locks }, &mut trail).await {
                Ok(Some(_)) => rest = &rest[count..],
                Ok(None) => {}
                // The locks then last as long as the transaction.
                Err(_) => return,
            }
        }
    }
}

impl State {
    #[inline]
    pub(crate) fn note_claims(&mut self, storage: StorageId, keys: &[&Key]) {
        let Some(claims) = &mut self.claims else { return };
        let buffer = self.buffer.storages.get(&storage);
        claims.extend(keys.iter().map(|&key| {
            let before = buffer.and_then(|buffer| buffer.locks.get(key)).map(|held| held.mode);
            Claim { sequence: self.sequence, storage, key: key.clone(), before }
        }));
    }

    fn undo(&mut self, from: Sequence) -> Vec<Claim> {
        self.buffer.undo(from);
        // The writes that these checks were made for are gone.
        let unchecked = self.checks.extract_if(.., |tracked| tracked.statement >= from);
        self.reads
            .extend(unchecked.map(|tracked| TrackedRead { read: Read { sought: None, ..tracked.read }, ..tracked }));
        let claims = self.claims.get_or_insert_default();
        let undone = claims.split_off(claims.partition_point(|claim| claim.sequence < from));
        for &Claim { storage, ref key, before, .. } in undone.iter().rev() {
            let locks = &mut self.buffer.storages.entry(storage).or_default().locks;
            let Entry::Occupied(mut held) = locks.entry(key.clone()) else { continue };
            let Held { mode, at, .. } = *held.get();
            let read = Read { storage, span: Span::point(key), columns: mode.columns(), at, sought: None };
            self.reads.push(TrackedRead { read, statement: from });
            match before {
                Some(mode) => held.get_mut().mode = mode,
                None => drop(held.remove()),
            }
        }
        undone
    }
}
