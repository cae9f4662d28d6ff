//! FOR UPDATE and FOR SHARE. The rows need no second look: if one changed after it was read, the statement restarts.

use std::sync::Arc;

use async_trait::async_trait;
use weft_binder::{LockKey, RowLock};
use weft_catalog::{Table, txn_error};
use weft_kv::Key;
use weft_planner::Physical;
use weft_table::key_prefix;
use weft_txn::{Statement, TxnError};
use weft_types::{SqlResult, Value, sql_error};

use super::{Operator, Program, Stream};
use crate::Rows;
use crate::compiler::Compiler;
use crate::env::Env;
use crate::scalar::positions;

struct Lock {
    input: Arc<dyn Program>,
    /// Each with the positions of its key.
    locks: Vec<(RowLock, Vec<usize>)>,
}

impl Compiler<'_> {
    pub(crate) fn lock(&mut self, input: &Physical, locks: &[RowLock]) -> SqlResult<Arc<dyn Program>> {
        let locks = locks.iter().map(|lock| Ok((lock.clone(), positions(&input.outputs, lock.key.columns())?)));
        let locks = locks.collect::<SqlResult<_>>()?;
        Ok(Arc::new(Lock { input: self.as_rows_only(|compiler| compiler.program(input))?, locks }))
    }
}

/// The error for a row of `table` that could not be locked.
pub(super) fn lock_error(error: TxnError, table: &str) -> weft_types::SqlError {
    match error {
        TxnError::LockNotAvailable => {
            sql_error!(LOCK_NOT_AVAILABLE, "could not obtain lock on row in relation \"{table}\"")
        }
        error => txn_error(error),
    }
}

/// Tells for each key whether its row is now locked.
async fn acquire(lock: &RowLock, table: &Table, keys: &[Key], statement: &Statement) -> SqlResult<Vec<bool>> {
    let mut locked = Vec::with_capacity(keys.len());
    for keys in keys.chunks(if lock.skips_locked { 1 } else { keys.len().max(1) }) {
        match statement.lock(table.primary.storage, keys, lock.mode, lock.wait).await {
            Ok(rows) => locked.extend(rows.iter().map(Option::is_some)),
            Err(TxnError::LockNotAvailable) if lock.skips_locked => locked.push(false),
            Err(error) => return Err(lock_error(error, &table.name)),
        }
    }
    Ok(locked)
}

impl Program for Lock {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(LockOperator { input: Stream::open(&self.input), program: self })
    }
}

struct LockOperator {
    program: Arc<Lock>,
    input: Stream,
}

impl LockOperator {
    async fn candidates(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let was_skimming = env.statement.set_skimming(self.program.locks.iter().any(|(lock, _)| lock.skips_locked));
        let rows = self.input.next(env, want).await;
        env.statement.set_skimming(was_skimming);
        rows
    }
}

#[async_trait]
impl Operator for LockOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        // An empty batch would make the stream ask for, and so lock, more rows than are wanted.
        while let Some(mut rows) = self.candidates(env, want).await? {
            for (lock, positions) in &self.program.locks {
                let mut kept = vec![false; rows.len()];
                for table in &lock.tables {
                    let key = |row: &[Value]| match (&lock.key, &row[positions[positions.len() - 1]]) {
                        (LockKey::Located(_), Value::Bytea(key)) => {
                            (row[positions[0]] == Value::Oid(table.oid)).then(|| Key::from_slice(key))
                        }
                        _ => Some(key_prefix(&table.primary, positions.iter().map(|&at| &row[at]))),
                    };
                    let (own, keys): (Vec<usize>, Vec<Key>) =
                        rows.iter().enumerate().filter_map(|(at, row)| Some((at, key(row)?))).unzip();
                    own.into_iter()
                        .zip(acquire(lock, table, &keys, env.statement).await?)
                        .for_each(|(at, is_locked)| kept[at] = is_locked);
                }
                rows.retain(&kept);
            }
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }
}
