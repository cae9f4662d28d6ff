//! What operators and expressions can reach while they run.

use std::sync::Arc;

use foldhash::HashSet;
use weft_catalog::{Catalog, Scope};
use weft_functions::Context;
use weft_kv::Key;
use weft_table::PostponedChecks;
use weft_txn::Statement;
use weft_types::{Oid, SqlResult, Value};

use crate::effect::SubqueryResult;
use crate::engine::Reservation;
use crate::expr::Frame;
use crate::operator::CteState;
use crate::trigger::Agenda;
use crate::{Engine, Rows};

/// What a plan was made against.
#[derive(Clone)]
pub(crate) struct Surroundings {
    pub catalog: Arc<Catalog>,
    pub scope: Scope,
    pub engine: Engine,
}

impl Surroundings {
    pub(crate) fn request(&self) -> crate::Request<'_> {
        crate::Request::new(&self.catalog, &self.scope, &self.engine)
    }
}

/// Numbered cells that cost nothing until they are used.
pub(crate) struct Cells<T>(Vec<T>);

impl<T> Default for Cells<T> {
    fn default() -> Self {
        Cells(Vec::new())
    }
}

impl<T: Default> Cells<T> {
    #[inline]
    pub(crate) fn at(&mut self, number: usize) -> &mut T {
        if number >= self.0.len() {
            self.0.resize_with(number + 1, T::default);
        }
        &mut self.0[number]
    }
}

/// The state of one run that is no single operator's.
#[derive(Default)]
pub(crate) struct Memory {
    /// The parameters of subplans, and the expressions that are evaluated only once.
    pub values: Cells<Option<Value>>,
    pub lists: Cells<Option<HashSet<Value>>>,
    pub subqueries: Cells<Option<Arc<SubqueryResult>>>,
    pub ctes: Cells<CteState>,
    pub work_tables: Cells<Rows>,
    /// For EXPLAIN ANALYZE: what became of each node.
    pub counts: Cells<crate::Actual>,
    /// In a statement with several writes, the rows that one has changed and the others must leave alone.
    pub revised: Option<HashSet<(Oid, Key)>>,
    /// In such a statement, the checks of parents and children that wait for its end.
    pub checks: Option<PostponedChecks>,
    pub agenda: Option<Box<Agenda>>,
    /// Whether a routine may be watching, which must see each row as soon as it is computed.
    pub writes_singly: bool,
    /// The rows that the plan was supplied with.
    pub supplied: Rows,
    pub rows_affected: u64,
}

pub(crate) struct Env<'a> {
    pub surroundings: &'a Surroundings,
    pub statement: &'a Statement,
    pub context: &'a Context,
    pub arguments: &'a [Value],
    pub memory: &'a mut Memory,
}

impl Env<'_> {
    #[inline]
    pub(crate) fn frame<'f>(&'f mut self, answers: &'f [Value]) -> Frame<'f> {
        Frame { arguments: self.arguments, context: self.context, memory: self.memory, answers }
    }

    #[inline]
    pub(crate) fn reserve(&self, reservation: &mut Reservation, bytes: usize) -> SqlResult<()> {
        reservation.grow(bytes, &self.surroundings.engine)
    }

    /// Lets other tasks run after a stretch of work on about `rows` rows, and notices a cancel.
    pub(crate) async fn pause(&mut self, rows: usize) -> SqlResult<()> {
        // The runtime yields after about a hundred units, which this makes some ten thousand rows.
        for _ in 0..=rows / 128 {
            tokio::task::coop::consume_budget().await;
        }
        self.context.session.check_interrupt()
    }

    /// How many rows a write takes at a time.
    #[inline]
    pub(crate) fn write_batch(&self) -> usize {
        if self.memory.writes_singly { 1 } else { crate::operator::BATCH_ROWS }
    }

    pub(crate) fn agenda(&mut self) -> &mut Agenda {
        self.memory.agenda.get_or_insert_default()
    }

    #[inline]
    pub(crate) async fn finish_write(&mut self, write: weft_table::Write<'_>) -> SqlResult<()> {
        write.finish_into(self.memory.checks.as_mut()).await
    }

    pub(crate) fn renew_ctes(&mut self, ctes: &[usize]) {
        ctes.iter().for_each(|&cte| *self.memory.ctes.at(cte) = CteState::default());
    }
}
