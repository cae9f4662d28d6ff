//! What a node's statements share: its sequences, its memory budget, and the engine for large subplans.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use weft_binder::Scalar;
use weft_catalog::CatalogStore;
use weft_functions::Context;
use weft_kv::Span;
use weft_planner::{Physical, Planned, Scan};
use weft_txn::Statement;
use weft_types::{SqlResult, Value, sql_error};

use crate::statistics::Statistics;
use crate::{Actual, Budget, Routines, Rows};

/// A reservation grows in steps of this size, and its first is free, so small statements never touch the budget.
const RESERVATION_STEP_BYTES: usize = 256 << 10;

/// Runs large subplans on whole columns.
pub trait BatchEngine: Send + Sync {
    /// It is offered, from the top down, each subplan that is run once.
    fn accept<'a>(&self, offer: &Offer<'a, '_>) -> Option<(Arc<dyn BatchPlan>, Vec<Need<'a>>)>;
}

pub struct Offer<'a, 'o> {
    pub plan: &'a Physical,
    pub planned: &'a Planned,
    /// For EXPLAIN ANALYZE, the nodes to report on.
    pub counted: &'o [&'o Physical],
}

/// What the row program has to compute before a batch plan can start.
pub enum Need<'a> {
    Rows(&'a Physical),
    Value(&'a Scalar),
    Spans(&'a Scan),
}

pub enum Supply {
    Rows(Rows),
    Value(Value),
    Spans(Vec<Span>),
}

pub struct BatchRun {
    pub rows: BoxStream<'static, SqlResult<Rows>>,
    /// Once the rows have ended, what became of the counted nodes, by their positions.
    pub report: Box<dyn Fn() -> Vec<(usize, Actual)> + Send>,
}

pub trait BatchPlan: Send + Sync {
    /// `None` leaves this run to the row program. There is a supply for each need.
    fn open<'a>(
        &'a self,
        statement: &'a Statement,
        arguments: &'a [Value],
        context: &'a Context,
        supplies: &'a [Supply],
    ) -> BoxFuture<'a, SqlResult<Option<BatchRun>>>;
}

#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    store: CatalogStore,
    batch: Option<Arc<dyn BatchEngine>>,
    routines: std::sync::OnceLock<Arc<dyn Routines>>,
    budget: Arc<Budget>,
    statistics: Statistics,
}

impl Engine {
    pub fn new(store: CatalogStore, batch: Option<Arc<dyn BatchEngine>>, budget: Arc<Budget>) -> Engine {
        Engine(Arc::new(Inner {
            store,
            batch,
            routines: Default::default(),
            budget,
            statistics: Statistics::default(),
        }))
    }

    /// The next statement that needs a table's statistics gathers them anew.
    pub fn forget_statistics(&self) {
        self.0.statistics.forget();
    }

    pub(crate) fn statistics(&self) -> &Statistics {
        &self.0.statistics
    }

    pub fn with_routines(self, routines: Arc<dyn Routines>) -> Engine {
        self.0.routines.get_or_init(|| routines);
        self
    }

    pub(crate) fn routines(&self) -> SqlResult<&dyn Routines> {
        self.0.routines.get().map(Arc::as_ref).ok_or_else(|| weft_types::SqlError::unsupported("calling a routine"))
    }

    pub(crate) fn store(&self) -> &CatalogStore {
        &self.0.store
    }

    pub(crate) fn batch(&self) -> Option<&dyn BatchEngine> {
        self.0.batch.as_deref()
    }
}

/// A share of the memory budget, given back when dropped.
#[derive(Default)]
pub struct Reservation {
    used: usize,
    reserved: usize,
    engine: Option<Engine>,
}

impl Reservation {
    #[inline]
    pub fn hold(&mut self, values: &[Value], engine: &Engine) -> SqlResult<()> {
        self.grow(crate::rows::value_bytes(values), engine)
    }

    #[inline]
    pub(crate) fn grow(&mut self, bytes: usize, engine: &Engine) -> SqlResult<()> {
        self.used += bytes;
        if self.used > self.reserved + RESERVATION_STEP_BYTES { self.reserve(engine) } else { Ok(()) }
    }

    #[cold]
    fn reserve(&mut self, engine: &Engine) -> SqlResult<()> {
        let inner = &self.engine.get_or_insert_with(|| engine.clone()).0;
        let more = self.used - std::mem::replace(&mut self.reserved, self.used);
        if inner.budget.charge(more) {
            return Ok(());
        }
        Err(sql_error!(OUT_OF_MEMORY, "out of memory")
            .detail(format!(
                "Running statements need more than the node's {} MB for queries.",
                inner.budget.limit() >> 20
            ))
            .hint("Narrow the query, or start the node with a larger --memory."))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(engine) = &self.engine {
            engine.0.budget.refund(self.reserved);
        }
    }
}
