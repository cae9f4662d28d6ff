//! `CREATE INDEX CONCURRENTLY`.
//!
//! The index is first published as one that writes keep up and reads ignore. Publishing waits for the table's writers,
//! so each later write maintains it. The backfill then locks rows a batch at a time and writes their entries, which
//! it may do twice, so any node can take the job over from the start.

use weft_catalog::{Index, txn_error};
use weft_kv::{Columns, Key, Span, StorageId, key_after};
use weft_parser::{Clause, ast};
use weft_table::{Decoder, Derivations, fill_index};
use weft_txn::{Access, LockMode, LockWait, Recall};
use weft_types::{Oid, SqlError, SqlResult, SqlState};

use crate::ddl::Ddl;
use crate::jobs::Step;
use crate::maintainer::restricted_scope;
use crate::{Context, Jobs};

const BATCH_ROWS: usize = 512;

fn dropped() -> SqlError {
    SqlError::new(SqlState::UNDEFINED_OBJECT, "the index was dropped while it was being built")
}

struct Publish<'a>(&'a ast::IndexStmt, Option<&'a Clause>);

impl Step for Publish<'_> {
    type Output = Option<Oid>;

    async fn run(&self, ddl: &mut Ddl<'_>) -> SqlResult<Option<Oid>> {
        ddl.start_index(self.0, self.1, true).await
    }
}

/// Makes this node the builder, so that no other takes the job over too.
struct Claim(Oid);

impl Step for Claim {
    type Output = ();

    async fn run(&self, ddl: &mut Ddl<'_>) -> SqlResult<()> {
        let node = ddl.session.node;
        if ddl.building(self.0)?.is_some_and(|index| index.builder != Some(node)) {
            ddl.lock(self.0, Recall::Writers).await?;
            ddl.edit_table(self.0, |table| table.index_mut(self.0).map(|index| index.builder = Some(node)))?;
        }
        Ok(())
    }
}

struct Backfill {
    index: Oid,
    /// The table's storage and the key in it that the last batch stopped before.
    resume: Option<(StorageId, Key)>,
    rows: usize,
}

impl Step for Backfill {
    /// Where to go on, unless no rows are left.
    type Output = Option<(StorageId, Key)>;

    async fn run(&self, ddl: &mut Ddl<'_>) -> SqlResult<Self::Output> {
        let Some(index) = ddl.building(self.index)? else { return Ok(None) };
        let (table, statement) = (ddl.table(index.oid)?, ddl.statement);
        statement.use_objects(&[(table.oid, Access::Write)]).await.map_err(txn_error)?;
        let (storage, mut span) = (table.primary.storage, table.primary.placement.span());
        if let Some((_, start)) = self.resume.as_ref().filter(|(earlier, _)| *earlier == storage) {
            span = Span::new(start, &span.end);
        }
        let slices = statement
            .scan(storage, span.clone(), Columns::EXISTENCE, false)
            .next(self.rows)
            .await
            .map_err(txn_error)?;
        let Some(slices) = slices else { return Ok(None) };
        let mut keys: Vec<Key> =
            slices.iter().flat_map(|slice| slice.rows.clone().map(|row| slice.page.key(row))).collect();
        // It waits only while it holds no row, so a user's transaction never deadlocks on its row locks.
        keys.truncate(self.rows);
        let wait = if keys.len() == 1 { LockWait::Block } else { LockWait::NoWait };
        let found = statement.lock(storage, &keys, LockMode::Share, wait).await.map_err(txn_error)?;
        let (decoder, derivations, mut rows) =
            (Decoder::whole(&table), Derivations::new(&table, &ddl.request())?, Vec::new());
        for row in found.iter().flatten() {
            let mut values = Vec::new();
            decoder.decode_row(row, &mut values)?;
            derivations.fill(&mut values, ddl.functions)?;
            rows.push(values);
        }
        fill_index(statement, &table, &index, &rows).await?;
        Ok(keys.pop().map(|last| (storage, key_after(&last))).or(Some((storage, span.start))))
    }
}

struct Conclude {
    index: Oid,
    is_valid: bool,
}

impl Step for Conclude {
    type Output = ();

    async fn run(&self, ddl: &mut Ddl<'_>) -> SqlResult<()> {
        if ddl.building(self.index)?.is_some() {
            ddl.lock(self.index, Recall::Writers).await?;
            let conclude = |index: &mut Index| (index.is_valid, index.builder) = (self.is_valid, None);
            ddl.edit_table(self.index, |table| table.index_mut(self.index).map(conclude))?;
        }
        Ok(())
    }
}

impl Ddl<'_> {
    /// The index, unless its build is over.
    fn building(&self, oid: Oid) -> SqlResult<Option<Index>> {
        let table = self.table(oid).map_err(|_| dropped())?;
        Ok(table.index(oid).filter(|index| index.builder.is_some()).cloned())
    }
}

impl Jobs {
    /// Fills an index. It goes on if whoever asked for it goes away.
    pub(crate) fn spawn_build(&self, index: Oid) -> tokio::task::JoinHandle<SqlResult<()>> {
        tokio::spawn(self.clone().build(index))
    }

    async fn build(self, index: Oid) -> SqlResult<()> {
        let catalog = self.store.latest().await?;
        let table = catalog.whole_object(index).ok_or_else(dropped)?;
        let scope = restricted_scope(table.meta().owner, catalog.database_of(table).unwrap_or_default());
        let functions = weft_functions::Context::of_user(catalog.role_name(scope.role));
        self.commit(&Claim(index), &scope, &functions).await?;
        let mut step = Backfill { index, resume: None, rows: BATCH_ROWS };
        let outcome = loop {
            match self.commit(&step, &scope, &functions).await {
                Ok(Some(resume)) => (step.resume, step.rows) = (Some(resume), BATCH_ROWS.min(step.rows * 2)),
                Err(error) if error.state == SqlState::LOCK_NOT_AVAILABLE => step.rows = step.rows.div_ceil(4),
                Err(error) if error.state == SqlState::CANNOT_CONNECT_NOW => {}
                outcome => break outcome.map(drop),
            }
        };
        self.commit(&Conclude { index, is_valid: outcome.is_ok() }, &scope, &functions).await.and(outcome)
    }
}

pub(crate) async fn create_index_concurrently(
    create: &ast::IndexStmt,
    clause: Option<&Clause>,
    context: Context<'_>,
) -> SqlResult<()> {
    let jobs = Jobs { store: context.store.clone(), engine: context.engine.clone() };
    match jobs.commit(&Publish(create, clause), context.scope, context.functions).await? {
        Some(index) => jobs.spawn_build(index).await.map_err(|error| SqlError::internal(error.to_string()))?,
        None => Ok(()),
    }
}
