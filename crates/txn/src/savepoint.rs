//! Savepoints. Rolling back to one undoes the later writes, and gives up the later row locks.

use indexmap::map::Entry;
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
        let mut claims = self.state().undo(savepoint.0);
        claims.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        self.weaken(claims.into_iter().map(|claim| (claim.storage, claim.key, claim.before)).collect()).await;
    }

    /// Keeps each lock in no more than the given mode. They are in key order.
    pub(crate) async fn weaken(&self, locks: Vec<(StorageId, Key, Option<LockMode>)>) {
        let (Some(txn), gateway, mut trail) = (self.state().footprint.id, self.gateway(), Trail::default()) else {
            return;
        };
        let mut rest = &locks[..];
        while let Some((_, first, _)) = rest.first() {
            let route = gateway.route(first);
            let count = rest.partition_point(|(_, key, _)| route.span().contains(key)).min(KEYS_PER_REQUEST);
            let locks = rest[..count].to_vec();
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

    /// Staged rows stay locked to the end of the transaction.
    pub(crate) fn forget_staged_claims(&mut self) {
        let storages = &self.buffer.storages;
        let is_held =
            |claim: &Claim| storages.get(&claim.storage).is_some_and(|buffer| buffer.locks.contains_key(&claim.key));
        self.claims.iter_mut().for_each(|claims| claims.retain(is_held));
    }

    fn undo(&mut self, from: Sequence) -> Vec<Claim> {
        self.buffer.undo(from);
        self.sequence += 1;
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
            let read = Read::new(storage, Span::point(key), mode.columns(), at);
            self.reads.push(TrackedRead { read, statement: from });
            match before {
                Some(mode) => held.get_mut().mode = mode,
                None => drop(held.swap_remove()),
            }
        }
        undone
    }
}
