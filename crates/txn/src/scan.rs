//! Range reads across splits, with the transaction's own writes laid over them.

use itertools::Itertools;
use weft_kv::{Columns, Key, PageBuilder, PageSlice, Row, Span, StorageId, Timestamp, Write, WriteBatch, key_after};
use weft_replica::protocol::{Answer, Operation, Read};
use weft_store::{ScanChunk, ScanSpec};

use crate::router::{Trail, unexpected};
use crate::staging::ShadowReader;
use crate::{Gateway, Statement, TxnResult};

/// Resumes by key, so it follows splits that divide or move.
pub struct Scan {
    statement: Statement,
    storage: StorageId,
    rest: Span,
    columns: Columns,
    reverse: bool,
}

impl Statement {
    /// Cells outside `columns` may come back as NULL.
    pub fn scan(&self, storage: StorageId, span: Span, columns: Columns, reverse: bool) -> Scan {
        // Cascades and checks, which take later steps, see the whole table.
        let partition = self.partition().filter(|(own, _)| *own == storage && self.sees == self.start);
        let rest = if let Some((_, part)) = partition { span.intersect(&part) } else { span };
        Scan { statement: self.clone(), storage, rest, columns, reverse }
    }
}

impl Scan {
    /// The next rows, at least one and at most `max_rows`; `None` at the end. Slices come in scan order, but the rows
    /// inside one always ascend. Only the part that was fetched is validated.
    pub async fn next(&mut self, max_rows: usize) -> TxnResult<Option<Vec<PageSlice>>> {
        let Scan { ref statement, storage, columns, reverse, .. } = *self;
        if statement.transaction().state().buffer.inherits(storage) {
            statement.transaction().confirm_inherited().await?;
        }
        while !self.rest.is_empty() {
            let mut spec =
                ScanSpec { storage, span: self.rest.clone(), at: 0, columns, reverse, max_rows: max_rows.max(1) };
            let (mut own, is_private, reader) = self.own_writes(&mut spec);
            if let Some(reader) = reader {
                let staged = Box::pin(reader.scan(statement.gateway(), &mut spec.span, reverse, spec.max_rows)).await?;
                let both = own.iter().merge_join_by(staged.iter(), |new, old| new.key.cmp(old.key));
                own = both.map(|writes| writes.reduce(|new, _| new)).collect();
            }
            let mut chunk = match is_private {
                true => ScanChunk { slices: Vec::new(), covered: spec.span.clone(), examined: 0 },
                false => match statement.gateway().host().scan_now(&spec) {
                    Some(chunk) => chunk,
                    None => Box::pin(statement.gateway().scan_split(&spec)).await?,
                },
            };
            if own.iter().any(|write| chunk.covered.contains(write.key)) {
                statement.transaction().state().check_stamps(
                    storage,
                    columns,
                    own.iter().filter_map(|write| write.row),
                )?;
                overlay(&spec, &mut chunk, &own);
            }
            self.rest = spec.remainder(&self.rest, &chunk.covered);
            if !is_private {
                let read = Read::new(storage, chunk.covered, columns, spec.at);
                statement.track_at(&mut statement.transaction().state(), read);
            }
            if !chunk.slices.is_empty() {
                return Ok(Some(chunk.slices));
            }
        }
        Ok(None)
    }

    /// Sets the timestamp, and ends the span at the last of the writes given, which ascend.
    fn own_writes(&self, spec: &mut ScanSpec) -> (WriteBatch, bool, Option<ShadowReader>) {
        let state = self.statement.transaction().state();
        spec.at = self.statement.read_timestamp(&state, self.storage);
        let Some(buffer) = state.buffer.storages.get(&self.storage) else {
            return (WriteBatch::default(), false, None);
        };
        let limit = spec.max_rows.min(1_024);
        let own = buffer.written_in(&spec.span, self.statement.sees, self.reverse, limit);
        match own.len() == limit {
            true if self.reverse => spec.span.start = Key::from_slice(own.get(0).key),
            true => spec.span.end = key_after(own.get(limit - 1).key),
            false => {}
        }
        let reader = state.shadow_reader(self.storage, &spec.span, self.statement.sees);
        (own, buffer.is_private, reader)
    }
}

fn overlay(spec: &ScanSpec, chunk: &mut ScanChunk, own: &WriteBatch) {
    spec.turn(&mut chunk.slices);
    let mut own = own.iter().filter(|write| chunk.covered.contains(write.key)).peekable();
    let (mut builder, mut key) = (PageBuilder::new(spec.columns), Key::new());
    let push_own = |builder: &mut PageBuilder, write: Write<'_>| {
        if write.row.is_some() {
            builder.push(write.key, spec.at, write.row);
        }
    };
    for (page, row) in chunk.slices.iter().flat_map(|slice| slice.rows.clone().map(|row| (&slice.page, row))) {
        page.read_key(row, &mut key);
        let mut is_replaced = false;
        while let Some(write) = own.next_if(|write| write.key <= &key[..]) {
            is_replaced = write.key == &key[..];
            push_own(&mut builder, write);
        }
        if !is_replaced {
            builder.push_from(&key, page, row);
        }
    }
    own.for_each(|write| push_own(&mut builder, write));
    let mut rows = PageSlice::from(builder.finish());
    spec.narrow(&mut chunk.covered, &rows, spec.max_rows);
    rows.rows = rows.page.lower_bound(&chunk.covered.start)..rows.page.lower_bound(&chunk.covered.end);
    chunk.slices = if rows.rows.is_empty() { Vec::new() } else { vec![rows] };
}

impl Gateway {
    /// Scans the front of the span, no further than the end of one split.
    async fn scan_split(&self, spec: &ScanSpec) -> TxnResult<ScanChunk> {
        let mut trail = Trail::default();
        loop {
            let route = self.front_route(&spec.span, spec.reverse);
            let operation = Operation::Scan(ScanSpec { span: spec.span.intersect(route.span()), ..*spec });
            match self.call(&route, &operation, &mut trail).await? {
                Some(Answer::Chunk(chunk)) => return Ok(chunk),
                Some(other) => return Err(unexpected(other)),
                None => {}
            }
        }
    }

    /// The span from the start of `span` that holds about `rows` of the storage's rows now, and lies in one split.
    pub async fn front(&self, storage: StorageId, span: Span, rows: usize) -> TxnResult<Span> {
        let at = self.time().await?.latest;
        Ok(self
            .scan_split(&ScanSpec { storage, span, at, columns: Columns::EXISTENCE, reverse: false, max_rows: rows })
            .await?
            .covered)
    }

    /// Every committed row with its timestamp, outside any transaction. For small storages.
    pub(crate) async fn read_all(
        &self,
        storage: StorageId,
        span: Span,
        at: Timestamp,
    ) -> TxnResult<Vec<(Key, Timestamp, Row)>> {
        let mut spec = ScanSpec { storage, span, at, columns: Columns::ALL, reverse: false, max_rows: usize::MAX };
        let mut all = Vec::new();
        while !spec.span.is_empty() {
            let chunk = self.scan_split(&spec).await?;
            for PageSlice { page, rows } in chunk.slices {
                all.extend(
                    rows.filter_map(|row| Some((page.key(row), page.timestamp(row), page.row(row, Columns::ALL)?))),
                );
            }
            spec.span = spec.remainder(&spec.span, &chunk.covered);
        }
        Ok(all)
    }
}
