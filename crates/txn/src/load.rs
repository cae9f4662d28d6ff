//! Writing many rows at once. They stay packed, and new keys take no lock each: they are found vacant, and staged at
//! once, which locks them. Whoever takes one in between makes one of the two commits fail validation.

use weft_kv::{Key, StorageId, Timestamp, WriteBatch};
use weft_replica::protocol::{Answer, LockMode, LockPurpose, LockRequest, Operation};

use crate::buffer::Sequence;
use crate::router::{Trail, unexpected};
use crate::{Statement, TxnResult};

/// One request holds its leader for no longer than this many keys take.
const KEYS_PER_PROBE: usize = 8_192;

impl Statement {
    /// Like a [`Statement::put`] of each row, for keys that need no lock.
    pub async fn put_all(&self, storage: StorageId, rows: &WriteBatch) -> TxnResult<()> {
        self.write_all(storage, rows, None)?;
        self.spill().await
    }

    /// Puts the rows if it is plain that none of their keys is taken, locked or written already. Otherwise it does
    /// nothing and gives false, and the caller finds out what is in the way by locking them.
    pub async fn try_insert_all(&self, storage: StorageId, rows: &WriteBatch) -> TxnResult<bool> {
        let txn = self.transaction();
        let (suspects, is_private): (Vec<Key>, _) = {
            let state = txn.state();
            let buffer = state.buffer.storages.get(&storage);
            let keys = buffer.into_iter().flat_map(|own| rows.iter().filter(|write| own.may_have_written(write.key)));
            (keys.map(|write| Key::from_slice(write.key)).collect(), buffer.is_some_and(|own| own.is_private))
        };
        if self.own_rows(storage, &suspects, Sequence::MAX).await?.iter().any(Option::is_some) {
            return Ok(false);
        } else if is_private {
            return self.put_all(storage, rows).await.map(|()| true);
        }
        let Some(vacant_at) = self.find_vacant(storage, rows).await? else { return Ok(false) };
        txn.make_way_for_flush().await?;
        self.write_all(storage, rows, Some(vacant_at))?;
        txn.begin_flush(usize::MAX);
        Ok(true)
    }

    fn write_all(&self, storage: StorageId, rows: &WriteBatch, vacant_at: Option<Timestamp>) -> TxnResult<()> {
        let state = &mut *self.transaction().state();
        state.is_doomed |= state.is_read_only;
        state.buffer.write_all(storage, rows, state.sequence, vacant_at)
    }

    /// A timestamp at which none of the keys had a row or a lock, if they all are vacant.
    async fn find_vacant(&self, storage: StorageId, rows: &WriteBatch) -> TxnResult<Option<Timestamp>> {
        let gateway = self.gateway();
        let (mut done, mut earliest, mut trail) = (0, Timestamp::MAX, Trail::default());
        while done < rows.len() {
            let route = gateway.route(rows.get(done).key);
            let end = rows.position(storage, &route.span().end).min(done + KEYS_PER_PROBE);
            let keys = (done..end).map(|index| Key::from_slice(rows.get(index).key)).collect();
            let (txn, snapshot) = {
                let mut state = self.transaction().state();
                (state.id(gateway), state.snapshot.max(state.filled_at(storage)))
            };
            let (mode, purpose) = (LockMode::Update, LockPurpose::Probe);
            let request = LockRequest { txn, storage, keys, mode, purpose, snapshot, patience: 0, evict: Vec::new() };
            match gateway.call(&route, &Operation::Lock(request), &mut trail).await? {
                Some(Answer::Vacant(at)) => (done, earliest) = (end, earliest.min(at)),
                Some(Answer::Blocked(_)) => return Ok(None),
                Some(other) => return Err(unexpected(other)),
                None => {}
            }
        }
        Ok(Some(earliest))
    }
}
