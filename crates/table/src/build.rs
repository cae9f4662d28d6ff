//! Fills a new index from all of a table's rows. One run of entries is sorted and written while the next is gathered.

use futures::future::try_join_all;
use tokio_util::task::AbortOnDropHandle;
use weft_catalog::{Index, Table, txn_error};
use weft_kv::{Columns, Key, Row, Span, StorageId, WriteBatch};
use weft_txn::{Statement, TxnResult};
use weft_types::{SqlError, SqlResult, Value};

use crate::bulk::Entries;
use crate::{Decoder, violation};

/// The share of a write buffer that one run may take, and of a run that one commit may.
const RUNS_PER_BUFFER: usize = 4;
const COMMITS_PER_RUN: usize = 8;

/// The span of all the keys so far, or else an entry whose key has come twice.
type Written = Result<Option<Span>, Row>;

/// The index's storage was created by the statement. It is not complete before [`IndexBuild::finish`].
pub struct IndexBuild<'a> {
    statement: &'a Statement,
    table: &'a Table,
    index: &'a Index,
    entries: Entries,
    run_bytes: usize,
    /// Set from the first full run on. A smaller index goes with the transaction's other writes.
    writing: Option<AbortOnDropHandle<SqlResult<Written>>>,
}

impl<'a> IndexBuild<'a> {
    pub fn new(statement: &'a Statement, table: &'a Table, index: &'a Index) -> IndexBuild<'a> {
        let run_bytes = statement.gateway().host().options.buffer_bytes / RUNS_PER_BUFFER;
        IndexBuild { statement, table, index, entries: Entries::default(), run_bytes, writing: None }
    }

    pub async fn add(&mut self, rows: &[Vec<Value>]) -> SqlResult<()> {
        rows.iter().try_for_each(|row| self.entries.add(self.table, self.index, row))?;
        if self.entries.bytes() >= self.run_bytes { self.begin_run().await } else { Ok(()) }
    }

    pub async fn finish(mut self) -> SqlResult<()> {
        if self.writing.is_some() || self.entries.bytes() > self.run_bytes / COMMITS_PER_RUN {
            self.begin_run().await?;
            return self.end_run().await.map(drop);
        }
        let storage = self.index.storage;
        for rows in
            std::mem::take(&mut self.entries).sort(storage, usize::MAX).map_err(|entry| self.duplicated(&entry))?
        {
            self.statement.put_all(storage, &rows).await.map_err(txn_error)?;
        }
        Ok(())
    }

    async fn begin_run(&mut self) -> SqlResult<()> {
        let (statement, storage) = (self.statement.clone(), self.index.storage);
        if self.writing.is_none() {
            statement.begin_filling(storage, self.index.placement.span()).await.map_err(txn_error)?;
        }
        let (entries, batch_bytes) = (std::mem::take(&mut self.entries), self.run_bytes / COMMITS_PER_RUN);
        let is_unique = entries.has_unique_keys;
        let sorting = tokio::task::spawn_blocking(move || entries.sort(storage, batch_bytes));
        let earlier = self.end_run().await?;
        self.writing = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            match sorting.await.map_err(stopped)? {
                Ok(batches) => write_run(&statement, storage, &batches, earlier, is_unique).await.map_err(txn_error),
                Err(entry) => Ok(Err(entry)),
            }
        })));
        Ok(())
    }

    async fn end_run(&mut self) -> SqlResult<Option<Span>> {
        let Some(writing) = self.writing.take() else { return Ok(None) };
        writing.await.map_err(stopped)??.map_err(|entry| self.duplicated(&entry))
    }

    fn duplicated(&self, entry: &Row) -> SqlError {
        let slots = Vec::from_iter(self.index.declared_key().iter().map(|column| column.slot));
        match Decoder::new(self.table, self.index, &slots).values(entry) {
            Ok(key) => violation::already_excluded(self.table, self.index, &key, &[]),
            Err(error) => error,
        }
    }
}

fn stopped(error: tokio::task::JoinError) -> SqlError {
    SqlError::internal(format!("an index could not be built: {error}"))
}

async fn write_run(
    statement: &Statement,
    storage: StorageId,
    batches: &[WriteBatch],
    mut covered: Option<Span>,
    is_unique: bool,
) -> TxnResult<Written> {
    for (batch, earlier) in batches.iter().filter(|_| is_unique).filter_map(|batch| Some((batch, covered.as_ref()?))) {
        let suspects =
            Vec::from_iter(batch.iter().filter(|write| earlier.contains(write.key)).map(|write| Key::from(write.key)));
        let holders = statement.gateway().present().await?.get_many(storage, &suspects, Columns::ALL).await?;
        if let Some(entry) = holders.into_iter().flatten().next() {
            return Ok(Err(entry));
        }
    }
    let commits = batches.iter().map(|batch| statement.gateway().fill(storage, batch));
    for (batch, at) in batches.iter().zip(try_join_all(Vec::from_iter(commits)).await?) {
        let own = Span::point(batch.get(0).key).hull(&Span::point(batch.get(batch.len() - 1).key));
        covered = Some(covered.as_ref().unwrap_or(&own).hull(&own));
        statement.note_filled(storage, at);
    }
    Ok(Ok(covered))
}
