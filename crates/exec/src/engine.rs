//! What a node's statements share: its sequences, its memory budget, and the engine for large subplans.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use weft_binder::Columns;
use weft_catalog::CatalogStore;
use weft_functions::Context;
use weft_planner::Physical;
use weft_txn::Statement;
use weft_types::{SqlResult, Value, sql_error};

use crate::{Routines, Rows};

/// A reservation grows in steps of this size, and its first is free, so small statements never touch the budget.
const RESERVATION_STEP_BYTES: usize = 256 << 10;

/// Runs large subplans on whole columns.
pub trait BatchEngine: Send + Sync {
    /// It is offered, from the top down, each subplan that reads whole tables, writes nothing and is run once.
    fn accept(&self, plan: &Physical, columns: &Columns) -> Option<Arc<dyn BatchPlan>>;
}

pub trait BatchPlan: Send + Sync {
    /// The subplan's rows, or `None` to leave this run to its row program.
    #[allow(clippy::type_complexity)]
    fn open<'a>(
        &'a self,
        statement: &'a Statement,
        arguments: &'a [Value],
        context: &'a Context,
    ) -> BoxFuture<'a, SqlResult<Option<BoxStream<'static, SqlResult<Rows>>>>>;
}

#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    store: CatalogStore,
    batch: Option<Arc<dyn BatchEngine>>,
    routines: std::sync::OnceLock<Arc<dyn Routines>>,
    memory_bytes: usize,
    reserved_bytes: AtomicUsize,
}

impl Engine {
    /// `memory_bytes` bounds what the row programs of all sessions hold together.
    pub fn new(store: CatalogStore, batch: Option<Arc<dyn BatchEngine>>, memory_bytes: usize) -> Engine {
        Engine(Arc::new(Inner {
            store,
            batch,
            routines: Default::default(),
            memory_bytes,
            reserved_bytes: AtomicUsize::new(0),
        }))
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
        if inner.reserved_bytes.fetch_add(more, Ordering::Relaxed) + more <= inner.memory_bytes {
            return Ok(());
        }
        Err(sql_error!(OUT_OF_MEMORY, "out of memory")
            .detail(format!(
                "Running statements need more than the node's {} MB for queries.",
                inner.memory_bytes >> 20
            ))
            .hint("Narrow the query, or start the node with a larger --memory."))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(engine) = &self.engine {
            engine.0.reserved_bytes.fetch_sub(self.reserved, Ordering::Relaxed);
        }
    }
}
