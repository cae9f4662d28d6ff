//! Row locks, in the leader's memory, granted in order of arrival.
//!
//! A row is known by a hash of its storage and key. Locks give only progress, so a collision costs a wait at worst.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use weft_kv::StorageId;

use crate::protocol::{LockMode, TxnId};

pub(crate) fn lock_name(storage: StorageId, key: &[u8]) -> u64 {
    FixedState::default().hash_one((storage, key))
}

#[derive(Default)]
pub(crate) struct LockTable {
    locks: HashMap<u64, Lock>,
    /// The locks that each transaction holds or waits for.
    claims: HashMap<TxnId, SmallVec<[u64; 4]>>,
}

#[derive(Default)]
struct Lock {
    holders: SmallVec<[(TxnId, LockMode); 1]>,
    queue: Vec<Waiter>,
}

struct Waiter {
    txn: TxnId,
    mode: LockMode,
    /// Dropping them wakes the requests. There are two if a gateway has asked again after losing its connection.
    wakes: SmallVec<[oneshot::Sender<()>; 1]>,
}

impl Lock {
    fn is_held_by(&self, txn: TxnId) -> bool {
        self.holders.iter().any(|(holder, _)| *holder == txn)
    }

    /// Who keeps `txn` from the lock. A holder goes before the queue, which is waiting for it anyway.
    fn blockers(&self, txn: TxnId, mode: LockMode) -> impl Iterator<Item = TxnId> {
        let queue = if self.is_held_by(txn) { &[] } else { &self.queue[..] };
        let ahead = queue.iter().take_while(move |waiter| waiter.txn != txn).map(|waiter| (waiter.txn, waiter.mode));
        let others = self.holders.iter().copied().chain(ahead);
        others.filter(move |(other, held)| *other != txn && held.conflicts_with(mode)).map(|(other, _)| other)
    }

    fn try_grant(&mut self, txn: TxnId, mode: LockMode) -> bool {
        if self.blockers(txn, mode).next().is_some() {
            return false;
        }
        self.queue.retain(|waiter| waiter.txn != txn);
        match self.holders.iter_mut().find(|(holder, _)| *holder == txn) {
            Some((_, held)) => *held = mode.max(*held),
            None => self.holders.push((txn, mode)),
        }
        true
    }
}

impl LockTable {
    pub fn try_acquire(&mut self, name: u64, txn: TxnId, mode: LockMode) -> bool {
        let lock = self.locks.entry(name).or_default();
        let was_held = lock.is_held_by(txn);
        let is_granted = lock.try_grant(txn, mode);
        if is_granted && !was_held {
            self.claims.entry(txn).or_default().push(name);
        }
        is_granted
    }

    /// Joins the queue, or keeps the place already taken. The receiver ends when it is worth trying again.
    pub fn enqueue(&mut self, name: u64, txn: TxnId, mode: LockMode) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let queue = &mut self.locks.entry(name).or_default().queue;
        if let Some(waiter) = queue.iter_mut().find(|earlier| earlier.txn == txn) {
            waiter.mode = mode;
            waiter.wakes.retain(|wake| !wake.is_closed());
            waiter.wakes.push(sender);
        } else {
            queue.push(Waiter { txn, mode, wakes: [sender].into() });
            self.claims.entry(txn).or_default().push(name);
        }
        receiver
    }

    pub fn blockers(&self, name: u64, txn: TxnId, mode: LockMode) -> Vec<TxnId> {
        self.locks.get(&name).map_or_else(Vec::new, |lock| lock.blockers(txn, mode).collect())
    }

    pub fn release(&mut self, txn: TxnId) {
        for name in self.claims.remove(&txn).into_iter().flatten() {
            self.weaken(name, txn, None);
        }
        if self.locks.capacity() > 4096 && self.locks.len() < self.locks.capacity() / 16 {
            self.locks.shrink_to_fit();
        }
    }

    pub fn release_if_awaited(&mut self, txn: TxnId) {
        let is_awaited = |name| self.locks.get(name).is_some_and(|lock| !lock.queue.is_empty());
        if self.claims.get(&txn).is_some_and(|claims| claims.iter().any(is_awaited)) {
            self.release(txn);
        }
    }

    /// Whether no other transaction holds or awaits any of the locks.
    pub fn are_free(&self, mut names: impl Iterator<Item = u64>, txn: TxnId) -> bool {
        let is_free = |lock: &Lock| lock.blockers(txn, LockMode::Update).next().is_none();
        self.claims.keys().all(|claimant| *claimant == txn)
            || names.all(|name| self.locks.get(&name).is_none_or(is_free))
    }

    /// Releases all the locks of those holders of one lock that are gone.
    pub fn release_holders(&mut self, name: u64, is_gone: impl Fn(TxnId) -> bool) {
        let holders = self.locks.get(&name).into_iter().flat_map(|lock| &lock.holders).map(|(holder, _)| *holder);
        let gone: Vec<_> = holders.filter(|holder| is_gone(*holder)).collect();
        gone.into_iter().for_each(|holder| self.release(holder));
    }

    /// Takes `txn` out of the queue, and leaves it holding the lock in no more than `most`.
    pub fn weaken(&mut self, name: u64, txn: TxnId, most: Option<LockMode>) {
        let Entry::Occupied(mut entry) = self.locks.entry(name) else { return };
        let lock = entry.get_mut();
        lock.holders.retain(|(holder, held)| *holder != txn || most.map(|most| *held = most.min(*held)).is_some());
        lock.queue.retain(|waiter| waiter.txn != txn);
        let mut position = 0;
        while let Some(&Waiter { txn, mode, .. }) = lock.queue.get(position) {
            position += usize::from(!lock.try_grant(txn, mode));
        }
        if lock.holders.is_empty() {
            entry.remove();
        }
    }

    /// Forgets the locks that `txn` has given up one by one.
    pub fn prune_claims(&mut self, txn: TxnId) {
        if let Some(claims) = self.claims.get_mut(&txn) {
            let is_claimed = |lock: &Lock| lock.is_held_by(txn) || lock.queue.iter().any(|waiter| waiter.txn == txn);
            claims.retain(|name| self.locks.get(name).is_some_and(is_claimed));
        }
    }

    pub fn leave_queue(&mut self, name: u64, txn: TxnId) {
        self.weaken(name, txn, Some(LockMode::Update));
    }

    pub fn dismiss_waiters(&mut self) {
        self.locks.values_mut().for_each(|lock| lock.queue.clear());
    }

    pub fn held(&self) -> Vec<(u64, TxnId, LockMode)> {
        let holders =
            self.locks.iter().flat_map(|(name, lock)| lock.holders.iter().map(|(txn, mode)| (*name, *txn, *mode)));
        let mut held: Vec<_> = holders.collect();
        held.sort_unstable();
        held
    }

    pub fn adopt(&mut self, held: Vec<(u64, TxnId, LockMode)>) {
        for (name, txn, mode) in held {
            self.try_acquire(name, txn, mode);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Incarnation;
    use crate::protocol::LockMode::*;

    fn txn(number: u64) -> TxnId {
        TxnId { number, gateway: Incarnation { node: 1, boot: 1 } }
    }

    #[test]
    fn modes_conflict_as_in_postgresql() {
        let modes = [KeyShare, Share, NoKeyUpdate, Update];
        let table = modes.map(|held| modes.map(|wanted| u8::from(held.conflicts_with(wanted))));
        assert_eq!(table, [[0, 0, 0, 1], [0, 0, 1, 1], [0, 1, 1, 1], [1, 1, 1, 1]]);
    }

    #[test]
    fn waiters_are_served_in_order_and_a_holder_may_upgrade() {
        let mut table = LockTable::default();
        assert!(table.try_acquire(7, txn(1), Share));
        let _second = table.enqueue(7, txn(2), Update);
        assert!(!table.try_acquire(7, txn(3), Share), "it would starve the writer");
        let _third = table.enqueue(7, txn(3), Share);
        assert_eq!(table.blockers(7, txn(3), Share), [txn(2)]);
        assert!(table.try_acquire(7, txn(1), Update));
        table.release(txn(1));
        assert_eq!(table.held(), [(7, txn(2), Update)]);
        table.release(txn(2));
        assert_eq!(table.held(), [(7, txn(3), Share)]);
        table.release(txn(3));
        assert!(table.locks.is_empty() && table.claims.is_empty());
    }
}
