//! DECLARE, FETCH, MOVE and CLOSE.
//!
//! A plain cursor reads as it is asked to. One that is declared to scroll or to outlive its transaction reads all its
//! rows at once.

use std::sync::Arc;

use weft_exec::{ResultColumn, Rows};
use weft_functions::Context;
use weft_parser::ast::{self, FetchDirection};
use weft_system::CursorStatus;
use weft_types::{SqlError, SqlResult, Value, sql_error};

use crate::query::Query;
use crate::results::{Delivery, Outcome, Results};
use crate::{Client, Session, Tag};

/// The grammar's bits for the options of DECLARE.
const BINARY: i32 = 0x01;
const SCROLL: i32 = 0x02;
const NO_SCROLL: i32 = 0x04;
const HOLD: i32 = 0x20;

/// A cursor that is not declared SCROLL can still go back while the rows that it has read take no more than this.
const KEPT_BYTES_MAX: usize = 8 << 20;

pub(crate) struct Cursor {
    columns: Vec<ResultColumn>,
    /// The rows that have not been read, if any may be left.
    unread: Option<Results>,
    /// The rows that have been read, after the first `dropped`.
    kept: Rows,
    dropped: i64,
    /// What more it may keep of the rows that it reads as it goes.
    room: Budget,
    /// The current row, from 1. It is 0 before the first row and one more than the last after that.
    position: i64,
    status: Arc<CursorStatus>,
    is_committed: bool,
    /// An error leaves the query in no state to go on.
    has_failed: bool,
    /// How many savepoints there were when it was declared.
    pub depth: usize,
}

pub(crate) fn declared_query(declare: &ast::DeclareCursorStmt) -> SqlResult<&ast::Node> {
    declare.query.as_deref().ok_or_else(|| SqlError::internal("DECLARE has no query"))
}

pub(crate) fn no_such_cursor(name: &str) -> SqlError {
    sql_error!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist")
}

fn only_forward() -> SqlError {
    sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward")
        .hint("Declare it with SCROLL option to enable backward scan.")
}

/// Counts the bytes of rows that a cursor holds.
struct Budget(usize);

impl Budget {
    fn keep(&mut self, row: &[Value], rows: &mut Rows) -> SqlResult<()> {
        let bytes = size_of_val(row) + row.iter().map(Value::heap_bytes).sum::<usize>();
        let exceeded =
            || sql_error!(OUT_OF_MEMORY, "out of memory").detail("The rows of a cursor do not fit in memory.");
        self.0 = self.0.checked_sub(bytes).ok_or_else(exceeded)?;
        rows.push(row.iter().cloned());
        Ok(())
    }
}

impl Cursor {
    /// Without the column that says where its rows are stored.
    pub fn columns(&self) -> &[ResultColumn] {
        &self.columns[..self.columns.len() - usize::from(self.has_positions())]
    }

    fn has_positions(&self) -> bool {
        self.columns.last().is_some_and(|column| column.name == weft_exec::POSITION_COLUMN)
    }

    fn current(&self) -> Option<&[Value]> {
        let index = usize::try_from(self.position - 1 - self.dropped).ok();
        index.filter(|&index| index < self.kept.len()).map(|index| self.kept.row(index))
    }

    /// Tells `WHERE CURRENT OF` which row it is on.
    fn publish_position(&self) {
        if self.has_positions() && !self.is_committed {
            *self.status.position.lock() = Some(self.current().and_then(<[_]>::last).cloned().unwrap_or_default());
        }
    }

    pub fn outlives_transaction(&mut self, is_committed: bool) -> bool {
        (self.is_committed, self.depth) = (self.is_committed || is_committed, 0);
        *self.status.position.lock() = None;
        self.status.is_held && self.is_committed
    }

    fn read_count(&self) -> i64 {
        self.dropped + self.kept.len() as i64
    }

    /// Moves to a row, or off either end. `wanted` is how many more rows will be asked for.
    async fn seek(&mut self, position: i64, wanted: u64, context: &Context) -> SqlResult<Option<&[Value]>> {
        let is_gone = self.dropped > 0 && position <= self.dropped;
        if is_gone || (position < self.position && !self.status.can_scroll) {
            return Err(only_forward());
        }
        while let Some(missing @ 1..) = u64::try_from(position.saturating_sub(self.read_count())).ok()
            && let Some(unread) = &mut self.unread
        {
            if unread.has_row(context, missing.max(wanted)).await? {
                let keeps_all = self.status.can_scroll && self.room.keep(unread.peek_row(), &mut self.kept).is_ok();
                let row = unread.take_row();
                if !keeps_all {
                    (self.dropped, self.room) = (self.dropped + self.kept.len() as i64, Budget(0));
                    self.kept = Rows::from_values(self.columns.len(), 1, row.to_vec());
                }
            } else {
                self.unread = None;
            }
        }
        self.position = position.clamp(0, self.read_count() + 1);
        Ok(self.current())
    }

    /// Gives the rows of a FETCH, and how many it or a MOVE has come to.
    async fn advance(
        &mut self,
        fetch: &ast::FetchStmt,
        mut budget: Budget,
        context: &Context,
    ) -> SqlResult<(Rows, u64)> {
        if self.has_failed {
            return Err(sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{}\" cannot be run", self.status.name));
        }
        let (mut position, step, most) = self.route(fetch, context).await?;
        let width = self.columns().len();
        let (mut rows, mut count) = (Rows::new(width), 0);
        while count < most
            && let Some(row) = self.seek(position, most - count, context).await?
        {
            if !fetch.ismove {
                budget.keep(&row[..width], &mut rows)?;
            }
            (position, count) = (position + step, count + 1);
        }
        Ok((rows, count))
    }

    /// The first position that a FETCH goes to, its step, and how many rows it takes at most.
    async fn route(&mut self, fetch: &ast::FetchStmt, context: &Context) -> SqlResult<(i64, i64, u64)> {
        let count = fetch.how_many;
        let stays =
            if fetch.direction() == FetchDirection::FetchAbsolute { count == self.position } else { count == 0 };
        if stays && !self.status.can_scroll && !fetch.ismove && self.position > 0 {
            return Err(only_forward());
        }
        Ok(match fetch.direction() {
            FetchDirection::FetchAbsolute if count < 0 => {
                self.seek(i64::MAX, 1, context).await?;
                (self.position + count, 0, 1)
            }
            FetchDirection::FetchAbsolute => (count, 0, 1),
            direction if direction == FetchDirection::FetchRelative || count == 0 => {
                (self.position.saturating_add(count), 0, 1)
            }
            direction => {
                let step = if direction == FetchDirection::FetchBackward { -count.signum() } else { count.signum() };
                (self.position + step, step, count.unsigned_abs())
            }
        })
    }
}

impl Session {
    pub(crate) async fn declare(
        &mut self,
        declare: &ast::DeclareCursorStmt,
        query: &Query<'_>,
        is_alone: bool,
    ) -> SqlResult<Outcome> {
        let (name, has) = (&declare.portalname, |option: i32| declare.options & option != 0);

        if has(SCROLL) && has(NO_SCROLL) {
            return Err(sql_error!(INVALID_CURSOR_DEFINITION, "cannot specify both SCROLL and NO SCROLL"));
        }
        if is_alone && !has(HOLD) {
            self.require_block("DECLARE CURSOR")?;
        }
        self.check_unused(name)?;
        let positioned = weft_exec::cursor_statement(declared_query(declare)?.clone());
        let query = if let Query::Once(_) = query { &Query::Once(&positioned) } else { query };
        let mut results = self.open_query(query, is_alone, 0).await?;
        let columns = results.columns().unwrap_or_default().to_vec();
        let (mut kept, mut budget) = (Rows::new(columns.len()), Budget(self.engine().memory_bytes()));
        while has(SCROLL | HOLD) && results.has_row(&self.context, u64::MAX).await? {
            budget.keep(results.take_row(), &mut kept)?;
        }
        let cursor = Cursor {
            columns,
            unread: (!has(SCROLL | HOLD)).then_some(results),
            room: Budget(KEPT_BYTES_MAX),
            kept,
            dropped: 0,
            position: 0,
            status: self.list_cursor(name, !has(NO_SCROLL), has(HOLD), has(BINARY)),
            is_committed: false,
            has_failed: false,
            depth: self.transaction.savepoints.len(),
        };
        cursor.publish_position();
        self.cursors.insert(name.clone(), cursor);
        Ok(Outcome::Complete(Tag::new("DECLARE CURSOR")))
    }

    /// Shows a cursor in `pg_cursors`, for as long as the result is kept.
    fn list_cursor(&self, name: &str, can_scroll: bool, is_held: bool, is_binary: bool) -> Arc<CursorStatus> {
        let (text, at) = (self.shared.presence.describe().query, self.context.statement_start);
        let (status, listed) = (
            Arc::new(CursorStatus {
                name: name.into(),
                text,
                at,
                is_held,
                is_binary,
                can_scroll,
                position: None.into(),
            }),
            &mut self.shared.state.lock().cursors,
        );
        listed.retain(|status| status.strong_count() > 0);
        listed.push(Arc::downgrade(&status));
        status
    }

    fn check_unused(&self, name: &str) -> SqlResult<()> {
        if self.cursors.contains_key(name) || self.portals.get(name).is_some() {
            return Err(sql_error!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists"));
        }
        Ok(())
    }

    /// Makes a cursor over rows that a routine has read.
    pub(crate) fn declare_given(
        &mut self,
        name: &str,
        columns: Vec<ResultColumn>,
        kept: Rows,
        can_scroll: bool,
    ) -> SqlResult<()> {
        self.check_unused(name)?;
        let depth = self.transaction.savepoints.len();
        let cursor = Cursor {
            columns,
            unread: None,
            room: Budget(0),
            kept,
            dropped: 0,
            position: 0,
            status: self.list_cursor(name, can_scroll, false, false),
            is_committed: false,
            has_failed: false,
            depth,
        };
        cursor.publish_position();
        self.cursors.insert(name.into(), cursor);
        Ok(())
    }

    pub(crate) async fn fetch(
        &mut self,
        fetch: &ast::FetchStmt,
        delivery: &Delivery<'_>,
        client: &mut dyn Client,
    ) -> SqlResult<Outcome> {
        let mut cursor = self.take_cursor(&fetch.portalname)?;
        let advanced = cursor.advance(fetch, Budget(self.engine().memory_bytes()), &self.context).await;
        cursor.has_failed = advanced.is_err();
        let formats =
            if cursor.status.is_binary && delivery.describes { &[crate::Format::Binary] } else { delivery.formats };
        cursor.publish_position();
        let (columns, delivery) = (cursor.columns().to_vec(), &Delivery { formats, ..*delivery });
        self.cursors.insert(fetch.portalname.clone(), cursor);
        let (rows, count) = advanced?;
        if fetch.ismove {
            return Ok(Outcome::Complete(Tag::counted("MOVE", count)));
        }
        Results::given(columns, rows, Tag::counted("FETCH", count)).deliver(delivery, &self.context, client).await
    }

    pub(crate) fn take_cursor(&mut self, name: &str) -> SqlResult<Cursor> {
        self.cursors.remove(name).ok_or_else(|| no_such_cursor(name))
    }
}
