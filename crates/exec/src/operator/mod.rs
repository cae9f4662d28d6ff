//! Operators, and the streams through which they pull rows from one another.

mod aggregate;
mod batch;
mod cte;
mod join;
mod limit;
mod lock;
mod map;
mod matcher;
mod modify;
mod mutate;
mod scan;
mod set;
mod sort;
mod source;
mod window;
mod wrapper;

use std::sync::Arc;

use async_trait::async_trait;
use weft_types::{SqlResult, Value};

pub(crate) use self::cte::{CteProgram, CteState};
pub(crate) use self::limit::more_than_one_row;
pub(crate) use self::scan::PointRead;
use crate::Rows;
use crate::engine::Reservation;
use crate::env::Env;

pub(crate) const BATCH_ROWS: usize = 1024;

/// The compiled form of a plan node.
pub(crate) trait Program: Send + Sync {
    fn open(self: Arc<Self>) -> Box<dyn Operator>;
}

/// One run of a [`Program`].
#[async_trait]
pub(crate) trait Operator: Send {
    /// Does a bounded amount of work and gives any number of rows, best about `want`. `None` is the end.
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>>;

    /// Told before the first row that no more than `rows` will be taken.
    fn bound(&mut self, _rows: usize) {}
}

/// An operator as its consumer sees it.
#[derive(Default)]
pub(crate) struct Stream {
    operator: Option<Box<dyn Operator>>,
    /// Rows that the operator gave beyond what was wanted, from `position` on.
    surplus: Rows,
    position: usize,
}

impl Stream {
    pub(crate) fn open(program: &Arc<dyn Program>) -> Stream {
        Stream::of(program.clone().open())
    }

    pub(crate) fn of(operator: Box<dyn Operator>) -> Stream {
        Stream { operator: Some(operator), ..Stream::default() }
    }

    pub(crate) fn holding(surplus: Rows) -> Stream {
        Stream { surplus, ..Stream::default() }
    }

    pub(crate) fn bound(&mut self, rows: usize) {
        self.operator.iter_mut().for_each(|operator| operator.bound(rows));
    }

    /// From one to `want` rows, or `None` at the end.
    pub(crate) async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let want = want.clamp(1, BATCH_ROWS);
        let mut asked = want;
        while self.position == self.surplus.len() {
            let Some(operator) = &mut self.operator else { return Ok(None) };
            let Some(rows) = operator.next(env, asked).await? else {
                *self = Stream::default();
                return Ok(None);
            };
            env.pause(if rows.is_empty() { asked } else { rows.len().min(BATCH_ROWS) }).await?;
            (self.surplus, self.position) = (rows, 0);
            // A filter that passes few rows should not be fed one at a time.
            asked = (asked * 2).min(BATCH_ROWS);
        }
        if self.position == 0 && self.surplus.len() <= want {
            return Ok(Some(std::mem::take(&mut self.surplus)));
        }
        let count = want.min(self.surplus.len() - self.position);
        let mut rows = Rows::with_capacity(self.surplus.width(), count);
        (self.position..self.position + count).for_each(|position| rows.push(self.surplus.take(position)));
        self.position += count;
        env.pause(count).await?;
        Ok(Some(rows))
    }

    /// All the rows that are left.
    pub(crate) async fn collect(&mut self, env: &mut Env<'_>, reservation: &mut Reservation) -> SqlResult<Rows> {
        let Some(mut all) = self.next(env, BATCH_ROWS).await? else { return Ok(Rows::default()) };
        env.reserve(reservation, all.bytes())?;
        while let Some(rows) = self.next(env, BATCH_ROWS).await? {
            env.reserve(reservation, rows.bytes())?;
            all.append(rows);
        }
        Ok(all)
    }
}

/// Goes through a stream one row at a time, in batches that double in size.
#[derive(Default)]
pub(crate) struct Reader {
    stream: Stream,
    rows: Rows,
    /// How many of `rows` have been reached.
    reached: usize,
    batch_rows: usize,
}

impl Reader {
    pub(crate) fn new(stream: Stream, first_batch_rows: usize) -> Reader {
        Reader { stream, batch_rows: first_batch_rows, ..Reader::default() }
    }

    /// Moves to the next row, if there is one.
    #[inline]
    pub(crate) async fn advance(&mut self, env: &mut Env<'_>) -> SqlResult<bool> {
        if self.reached == self.rows.len() {
            let Some(rows) = self.stream.next(env, self.batch_rows).await? else { return Ok(false) };
            (self.rows, self.reached, self.batch_rows) = (rows, 0, (self.batch_rows * 2).min(BATCH_ROWS));
        }
        self.reached += 1;
        Ok(true)
    }

    #[inline]
    pub(crate) fn current(&self) -> &[Value] {
        self.rows.row(self.reached - 1)
    }

    /// Makes the next [`Reader::advance`] reach the current row again.
    pub(crate) fn step_back(&mut self) {
        self.reached -= 1;
    }
}

/// Fills `out` with the values of `row` at `positions`.
#[inline]
fn pick(row: &[Value], positions: &[usize], out: &mut Vec<Value>) {
    out.clear();
    out.extend(positions.iter().map(|&position| row[position].clone()));
}

/// About what a hash table spends on an entry with this key.
#[inline]
fn entry_bytes(key: &[Value]) -> usize {
    crate::rows::value_bytes(key) + 48
}
