//! Hands out the values of sequences.
//!
//! A node that is asked rarely reserves one value at a time. Under a burst it reserves blocks that grow with the
//! burst, and serves each only for [`BLOCK_LIFE`]. If nobody else has touched the counter by then, it takes back what
//! it left unused, so one client sees 1, 2, 3 however it pauses.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use weft_kv::{NodeId, Span, StorageId};
use weft_txn::Statement;
use weft_types::{SqlResult, sql_error};

use crate::{CatalogStore, Sequence, counter, rows, txn_error};

const BLOCK_LIFE: Duration = Duration::from_millis(100);
const BLOCK_VALUES_MAX: u64 = 8192;
/// A block holds one value for every so many that the burst has taken, which bounds the gap that a crash leaves.
const BURST_VALUES_PER_RESERVED: u64 = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Counter {
    last_value: i64,
    is_called: bool,
    /// Tells this write from every other.
    write_id: u128,
    /// The node that reserved several values with this write.
    holder: Option<NodeId>,
}

#[derive(Clone, Copy)]
struct Block {
    /// The last value that was handed out.
    last_value: i64,
    remaining: u64,
    write_id: u128,
    expires: Instant,
    burst_values: u64,
}

#[derive(Default)]
struct Reservation {
    block: Option<Block>,
    /// Held while the counter is being written, so that a node's blocks follow each other.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
pub(crate) struct Reservations(Mutex<HashMap<StorageId, Reservation>>);

impl Reservations {
    async fn turn(&self, storage: StorageId) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = {
            let mut all = self.0.lock();
            if all.len() == all.capacity() {
                // Nothing is lost with an exhausted block, and most blocks of dropped sequences are such.
                all.retain(|_, kept| Arc::strong_count(&kept.turn) > 1 || kept.block.is_some_and(|b| b.remaining > 0));
            }
            all.entry(storage).or_default().turn.clone()
        };
        turn.lock_owned().await
    }

    fn block(&self, storage: StorageId) -> Option<Block> {
        self.0.lock().get(&storage)?.block
    }

    /// Stops the block from serving, and gives it.
    fn close(&self, storage: StorageId) -> Option<Block> {
        let mut all = self.0.lock();
        let block = all.get_mut(&storage)?.block.as_mut()?;
        block.expires = block.expires.min(Instant::now());
        Some(*block)
    }
}

impl Sequence {
    /// The last value and whether it was handed out, less what this node reserved and left unused.
    fn position(&self, counter: Option<Counter>, block: Option<Block>) -> (i64, bool) {
        match (counter, block) {
            (Some(counter), Some(block)) if counter.write_id == block.write_id => (block.last_value, true),
            (Some(counter), _) => (counter.last_value, counter.is_called),
            (None, _) => (self.start, false),
        }
    }

    /// The value after a position, and how many more follow it before the sequence ends or wraps.
    fn advance(&self, (last_value, is_called): (i64, bool)) -> SqlResult<(i64, u64)> {
        let (first, limit, side) =
            if self.increment > 0 { (self.min, self.max, "maximum") } else { (self.max, self.min, "minimum") };
        let next = if is_called { last_value.checked_add(self.increment) } else { Some(last_value) };
        let next = next.filter(|next| (self.min..=self.max).contains(next)).or(self.cycle.then_some(first));
        let next = next.ok_or_else(|| {
            let name = &self.name;
            sql_error!(
                SEQUENCE_GENERATOR_LIMIT_EXCEEDED,
                "nextval: reached {side} value of sequence \"{name}\" ({limit})"
            )
        })?;
        Ok((next, limit.abs_diff(next) / self.increment.unsigned_abs()))
    }

    /// Destroys the counter if the statement's transaction commits.
    pub fn retire_counter(&self, statement: &Statement) -> SqlResult<()> {
        statement.retire_storage(self.storage, Span::point(&rows::counter_key(self.storage))).map_err(txn_error)
    }
}

impl CatalogStore {
    /// The counter's next value, if this node has one reserved.
    fn try_next_count(&self, sequence: &Sequence) -> Option<i64> {
        let mut all = self.0.reservations.0.lock();
        let block = all.get_mut(&sequence.storage)?.block.as_mut()?;
        (block.remaining > 0 && Instant::now() < block.expires).then(|| {
            block.remaining -= 1;
            block.burst_values += 1;
            block.last_value += sequence.increment;
            block.last_value
        })
    }

    pub async fn next_value(&self, sequence: &Sequence) -> SqlResult<i64> {
        let count = self.next_count(sequence).await?;
        Ok(if sequence.is_bit_reversed { (count.cast_unsigned().reverse_bits() >> 1).cast_signed() } else { count })
    }

    async fn next_count(&self, sequence: &Sequence) -> SqlResult<i64> {
        if let Some(value) = self.try_next_count(sequence) {
            return Ok(value);
        }
        let (reservations, gateway) = (&self.0.reservations, &self.0.gateway);
        let _turn = reservations.turn(sequence.storage).await;
        if let Some(value) = self.try_next_count(sequence) {
            return Ok(value);
        }
        let (previous, now) = (reservations.close(sequence.storage), Instant::now());
        let burst_values = previous.filter(|block| now < block.expires + BLOCK_LIFE).map_or(0, |b| b.burst_values) + 1;
        let wanted = (burst_values / BURST_VALUES_PER_RESERVED).max(sequence.cache as u64 - 1).min(BLOCK_VALUES_MAX);
        let reserve = |counter| {
            let (next, available) = sequence.advance(sequence.position(counter, previous))?;
            let (remaining, write_id) = (wanted.min(available), gateway.row_ids(1));
            let last_value = next.wrapping_add(sequence.increment.wrapping_mul(remaining as i64));
            let holder = (remaining > 0).then(|| gateway.node_id());
            let block = Block { last_value: next, remaining, write_id, expires: now + BLOCK_LIFE, burst_values };
            Ok((Some(Counter { last_value, is_called: true, write_id, holder }), block))
        };
        let block = counter::update(gateway, sequence.storage, reserve).await?;
        reservations.0.lock().entry(sequence.storage).or_default().block = Some(block);
        if block.remaining > 0 {
            tokio::spawn(self.clone().give_back(sequence.storage, block));
        }
        Ok(block.last_value)
    }

    /// Once a burst is over, returns the rest of its last block, so that another node or a restart leaves no gap.
    async fn give_back(self, storage: StorageId, reserved: Block) {
        tokio::time::sleep_until(reserved.expires).await;
        let reservations = &self.0.reservations;
        let _turn = reservations.turn(storage).await;
        let Some(block) =
            reservations.block(storage).filter(|block| block.write_id == reserved.write_id && block.remaining > 0)
        else {
            return;
        };
        let shorten = |counter: Option<Counter>| {
            let ours = counter.filter(|counter| counter.write_id == block.write_id);
            Ok((ours.map(|ours| Counter { last_value: block.last_value, holder: None, ..ours }), ()))
        };
        // A failure only leaves the gap.
        if counter::update(&self.0.gateway, storage, shorten).await.is_ok() {
            reservations.0.lock().entry(storage).or_default().block = Some(Block { remaining: 0, ..block });
        }
    }

    pub async fn set_value(&self, sequence: &Sequence, value: i64, is_called: bool) -> SqlResult<()> {
        let Sequence { name, min, max, storage, .. } = sequence;
        if !(*min..=*max).contains(&value) {
            return Err(sql_error!(
                NUMERIC_VALUE_OUT_OF_RANGE,
                "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
            ));
        }
        let (reservations, gateway) = (&self.0.reservations, &self.0.gateway);
        let turn = reservations.turn(*storage).await;
        reservations.close(*storage);
        let set = |old: Option<Counter>| {
            let counter = Counter { last_value: value, is_called, write_id: gateway.row_ids(1), holder: None };
            Ok((Some(counter), old.and_then(|old| old.holder)))
        };
        let holder = counter::update(gateway, *storage, set).await?;
        drop(turn);
        if holder.is_some_and(|node| node != gateway.node_id()) {
            tokio::time::sleep(BLOCK_LIFE).await;
        }
        Ok(())
    }

    /// `last_value` and `is_called`.
    pub async fn sequence_state(&self, sequence: &Sequence) -> SqlResult<(i64, bool)> {
        let counter = counter::read(&self.0.gateway, sequence.storage).await?;
        Ok(sequence.position(counter, self.0.reservations.block(sequence.storage)))
    }
}
