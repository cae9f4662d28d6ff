//! Takes in `COPY weft.restore`.

use bytes::{Buf, BytesMut};
use tokio::task::JoinSet;
use weft_catalog::{CatalogStore, Object, Overlay, is_restart, is_transient, txn_error};
use weft_kv::{Columns, Key, Page, RowBuilder, StorageId, Write, WriteBatch, WriteBatchBuilder};
use weft_replica::Pin;
use weft_txn::{Gateway, Isolation, TxnResult};
use weft_types::{SqlError, SqlResult, SqlState, sql_error};

use crate::Selection;
use crate::protocol::{self, Part};
use crate::relocation::{Rekeying, Relocation, check_target};

/// Enough for some batches to be built while others are replicated, and for several to share a sync of the log.
const BATCHES_AT_ONCE: usize = 8;
const ATTEMPTS_MAX: usize = 10;
/// A part is a megabyte or so, or one row.
const PART_BYTES_MAX: usize = 256 << 20;

pub struct Load {
    store: CatalogStore,
    input: BytesMut,
    /// The pin keeps the new storages from being destroyed for as long as this runs.
    begun: Option<(Relocation, Pin)>,
    batches: JoinSet<SqlResult<()>>,
    rows: u64,
    notices: Vec<String>,
}

impl Load {
    pub fn new(store: CatalogStore) -> Load {
        Load { store, input: BytesMut::new(), begun: None, batches: JoinSet::new(), rows: 0, notices: Vec::new() }
    }

    pub async fn push(&mut self, data: BytesMut) -> SqlResult<()> {
        self.input.unsplit(data);
        while let Some(length) = self.input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
            if length > PART_BYTES_MAX {
                return Err(sql_error!(PROTOCOL_VIOLATION, "a restore is made with the command weft restore"));
            } else if self.input.len() < size_of::<u32>() + length {
                break;
            }
            self.input.advance(size_of::<u32>());
            let (part, pages) = protocol::decode(self.input.split_to(length).freeze())?;
            self.take(part, pages).await?;
        }
        Ok(())
    }

    /// How many rows were restored, and what the user should know.
    pub fn finish(self) -> SqlResult<(u64, Vec<String>)> {
        match self.begun.is_none() && self.input.is_empty() {
            true => Ok((self.rows, self.notices)),
            false => {
                Err(sql_error!(PROTOCOL_VIOLATION, "the input of the restore ends early, so nothing was restored"))
            }
        }
    }

    async fn take(&mut self, part: Part, pages: Vec<Page>) -> SqlResult<()> {
        match (part, &self.begun) {
            (Part::Check(wanted), None) => {
                check_target(&*self.store.latest().await?, wanted.database.as_ref().map(|(_, new)| &**new))
            }
            (Part::Begin(wanted), None) => {
                let (selection, name) = (Selection::new(&wanted)?, wanted.database.map(|(_, new)| new));
                self.begin(Relocation::new(&self.store, selection, name, wanted.boundaries).await?).await
            }
            (Part::Rows(old), _) => self.add(old, pages).await,
            (Part::End, Some(_)) => self.end().await,
            _ => Err(out_of_place()),
        }
    }

    pub(crate) async fn begin(&mut self, relocation: Relocation) -> SqlResult<()> {
        let pin = self.store.gateway().host().pin_present();
        persevere(|| mark(self.store.gateway(), &relocation.objects)).await?;
        self.begun = Some((relocation, pin));
        Ok(())
    }

    /// `old` is the storage that the pages come from.
    pub(crate) async fn add(&mut self, old: StorageId, pages: Vec<Page>) -> SqlResult<()> {
        let place = self.begun.as_ref().and_then(|(relocation, _)| relocation.storages.get(&old));
        let (storage, rekey) = place.cloned().ok_or_else(out_of_place)?;
        self.wait_for_batches(BATCHES_AT_ONCE - 1).await?;
        self.rows += pages.iter().map(|page| page.len() as u64).sum::<u64>();
        let gateway = self.store.gateway().clone();
        self.batches.spawn(async move { persevere(|| write(&gateway, storage, &rekey, &pages)).await });
        Ok(())
    }

    async fn wait_for_batches(&mut self, left: usize) -> SqlResult<()> {
        while self.batches.len() > left
            && let Some(ended) = self.batches.join_next().await
        {
            ended.map_err(|_| SqlError::corrupt("a page of the backup is malformed"))??;
        }
        Ok(())
    }

    pub(crate) async fn end(&mut self) -> SqlResult<()> {
        self.wait_for_batches(0).await?;
        let Some((relocation, _pin)) = self.begun.take() else { return Ok(()) };
        for key in &relocation.boundaries {
            persevere(|| self.store.gateway().split_at(key)).await?;
        }
        for attempt in 1.. {
            match publish(&self.store, &relocation).await {
                Err(error)
                    if attempt < ATTEMPTS_MAX
                        && (is_restart(&error) || error.state == SqlState::SERIALIZATION_FAILURE) => {}
                published => {
                    published?;
                    break;
                }
            }
        }
        self.notices = relocation.notices;
        Ok(())
    }
}

fn out_of_place() -> SqlError {
    sql_error!(PROTOCOL_VIOLATION, "a part of the restore is out of place")
}

/// For work that may safely take effect twice.
async fn persevere<F: Future<Output = TxnResult<()>>>(work: impl Fn() -> F) -> SqlResult<()> {
    for _ in 1..ATTEMPTS_MAX {
        match work().await.map_err(txn_error) {
            Err(error) if is_transient(&error) || error.state == SqlState::CANNOT_CONNECT_NOW => {}
            done => return done,
        }
    }
    work().await.map_err(txn_error)
}

async fn mark(gateway: &Gateway, objects: &[Object]) -> TxnResult<()> {
    let transaction = gateway.begin(Isolation::ReadCommitted);
    let statement = transaction.statement().await?;
    objects
        .iter()
        .flat_map(Object::storages)
        .try_for_each(|(storage, span)| statement.retire_storage(storage, span))?;
    transaction.commit().await.map(drop)
}

async fn write(gateway: &Gateway, storage: StorageId, rekey: &Rekeying, pages: &[Page]) -> TxnResult<()> {
    let bytes = pages.iter().map(|page| page.as_bytes().len() + page.len() * WriteBatch::WRITE_OVERHEAD_BYTES).sum();
    let (mut batch, mut key, mut cells) = (WriteBatchBuilder::with_capacity(bytes), Key::new(), RowBuilder::default());
    for page in pages {
        let columns: Vec<_> = (0..page.slots()).filter_map(|slot| page.column(slot)).collect();
        for row in 0..page.len() {
            page.read_key(row, &mut key);
            rekey(&mut key);
            cells.clear();
            columns[..page.cell_count(row).unwrap_or(0)].iter().for_each(|column| cells.push(column.get(row)));
            batch.push(Write { storage, key: &key, changed: Columns::ALL, row: Some(cells.as_bytes()) });
        }
    }
    gateway.fill(storage, &batch.finish()).await.map(drop)
}

async fn publish(store: &CatalogStore, relocation: &Relocation) -> SqlResult<()> {
    let transaction = store.gateway().begin(Isolation::Serializable);
    let statement = transaction.statement().await.map_err(txn_error)?;
    let storages: Vec<_> = relocation.storages.values().map(|(storage, _)| *storage).collect();
    statement.reprieve_storages(&storages).await.map_err(txn_error)?;
    relocation.edit(store.snapshot(&statement).await?)?.write(&statement, &mut Overlay::default()).await?;
    transaction.commit().await.map(drop).map_err(txn_error)
}
