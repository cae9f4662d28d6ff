//! How a running routine reaches its session, which is busy polling the statement that called it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use weft_catalog::{Catalog, Scope};
use weft_exec::{ResultColumn, Rows};
use weft_functions::Context;
use weft_parser::Parsed;
use weft_txn::Statement;
use weft_types::{Oid, SqlError, SqlResult};

tokio::task_local! {
    static LINK: Arc<Link>;
}

/// What a routine asks of its session.
pub enum Demand {
    /// Runs a statement that is neither a query nor a transaction command.
    Utility(Arc<Parsed>),
    /// Runs a `CREATE TABLE AS`, whose query has been planned with the routine's variables as its arguments.
    Fill(Arc<Parsed>, Arc<weft_exec::Plan>, Vec<weft_types::Value>),
    /// Makes a cursor over `rows`. Without a name the session picks one, and gives it as the outcome's row.
    Open {
        name: Option<String>,
        rows: Outcome,
        can_scroll: bool,
    },
    Savepoint,
    /// Ends the newest savepoint.
    Release {
        rolls_back: bool,
    },
    /// Acts as `role` and under `settings` until the matching `Leave`.
    Enter {
        role: Option<Oid>,
        settings: Vec<(String, String)>,
    },
    Leave,
    /// Ends the transaction and begins the next.
    End {
        commits: bool,
        is_chained: bool,
    },
    /// Begins a statement of its own, or with a restart begins it again.
    Begin {
        restarts: bool,
    },
}

#[derive(Default)]
pub struct Outcome {
    /// `None` if the statement gives no rows.
    pub columns: Option<Vec<ResultColumn>>,
    pub rows: Rows,
    pub count: u64,
}

pub type Reply = oneshot::Sender<SqlResult<Outcome>>;

/// Where the session stands.
#[derive(Clone)]
pub struct Standing {
    pub statement: Statement,
    pub catalog: Arc<Catalog>,
    pub scope: Arc<Scope>,
    pub context: Arc<Context>,
    pub is_read_only: bool,
}

pub struct Link {
    /// `None` if the session cannot take demands now.
    demands: Option<mpsc::UnboundedSender<(Demand, Reply)>>,
    standing: Mutex<Standing>,
    /// How often the standing has changed.
    version: AtomicUsize,
    /// How many reasons there are for which the transaction cannot end now.
    pub(crate) atomic_reasons: AtomicUsize,
    pub(crate) savepoints: AtomicUsize,
    has_ended_transaction: AtomicBool,
}

impl Link {
    /// Unless it `is_atomic`, the statement is a CALL or DO that may end its transaction.
    pub fn new(
        standing: Standing,
        demands: Option<mpsc::UnboundedSender<(Demand, Reply)>>,
        is_atomic: bool,
    ) -> Arc<Link> {
        Arc::new(Link {
            demands,
            standing: standing.into(),
            version: 0.into(),
            atomic_reasons: usize::from(is_atomic).into(),
            savepoints: 0.into(),
            has_ended_transaction: false.into(),
        })
    }

    /// Runs `work`, whose routines will find this link.
    pub fn serving<T>(self: &Arc<Link>, work: impl Future<Output = T>) -> impl Future<Output = T> {
        LINK.scope(self.clone(), work)
    }

    pub fn update(&self, standing: Standing) {
        *self.standing.lock() = standing;
        self.version.fetch_add(1, Ordering::Relaxed);
    }

    pub fn standing(&self) -> Standing {
        self.standing.lock().clone()
    }

    /// Once it has, the statement must never run again.
    pub fn has_ended_transaction(&self) -> bool {
        self.has_ended_transaction.load(Ordering::Relaxed)
    }

    pub(crate) fn current() -> Option<Arc<Link>> {
        LINK.try_with(Arc::clone).ok()
    }

    #[inline]
    pub(crate) fn version(&self) -> usize {
        self.version.load(Ordering::Relaxed)
    }

    pub(crate) fn is_served(&self) -> bool {
        self.demands.is_some()
    }

    pub(crate) async fn ask(&self, demand: Demand) -> SqlResult<Outcome> {
        let (reply, answer) = oneshot::channel();
        let gone = || SqlError::internal("the session has stopped serving its routine");
        self.has_ended_transaction.fetch_or(matches!(demand, Demand::End { .. }), Ordering::Relaxed);
        self.demands.as_ref().ok_or_else(gone)?.send((demand, reply)).map_err(|_| gone())?;
        answer.await.map_err(|_| gone())?
    }
}

/// Keeps the transaction from ending until it is dropped.
pub(crate) struct Atomic(Option<Arc<Link>>);

impl Atomic {
    pub fn new(link: &Option<Arc<Link>>) -> Atomic {
        link.iter().for_each(|link| _ = link.atomic_reasons.fetch_add(1, Ordering::Relaxed));
        Atomic(link.clone())
    }
}

impl Drop for Atomic {
    fn drop(&mut self) {
        self.0.iter().for_each(|link| _ = link.atomic_reasons.fetch_sub(1, Ordering::Relaxed));
    }
}
