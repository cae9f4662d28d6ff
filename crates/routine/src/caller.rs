//! What one call of a routine runs in: its statement, catalog and settings, and the ways in which it changes them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use weft_catalog::{Catalog, Routine, Scope};
use weft_exec::{Engine, Request};
use weft_functions::{Acting, Context};
use weft_txn::{Savepoint, Statement};
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use crate::link::{Demand, Link, Outcome};

pub(crate) struct Caller<'a> {
    pub link: Option<Arc<Link>>,
    /// That of the link when the rest was last taken from it.
    version: usize,
    statement: Option<Statement>,
    pub catalog: Arc<Catalog>,
    pub scope: Arc<Scope>,
    pub engine: &'a Engine,
    first_context: &'a Context,
    later_context: Option<Arc<Context>>,
    pub is_volatile: bool,
    /// Holds the routine's role where the session cannot be asked to.
    acting: Option<Acting>,
}

/// Where a block with handlers began.
pub(crate) enum Mark {
    Session,
    Writes(Savepoint),
    /// Nothing can be written.
    None,
}

impl<'a> Caller<'a> {
    pub fn new(
        (catalog, scope, engine): (&Arc<Catalog>, &Arc<Scope>, &'a Engine),
        statement: Option<&Statement>,
        context: &'a Context,
        is_volatile: bool,
    ) -> Caller<'a> {
        let link = Link::current();
        let statement = statement.cloned().or_else(|| Some(link.as_ref()?.standing().statement));
        let (catalog, scope) = (catalog.clone(), scope.clone());
        let mut caller = Caller {
            link,
            version: 0,
            statement,
            catalog,
            scope,
            engine,
            first_context: context,
            later_context: None,
            is_volatile,
            acting: None,
        };
        caller.catch_up();
        caller
    }

    /// Takes in what the session has changed, for this routine or for one that it called.
    #[inline]
    pub fn catch_up(&mut self) {
        let Some(link) = self.link.as_ref().filter(|link| link.version() != self.version) else { return };
        let standing = link.standing();
        (self.version, self.catalog, self.scope) = (link.version(), standing.catalog, standing.scope);
        self.later_context = Some(standing.context);
        if self.is_volatile {
            self.statement = Some(standing.statement);
        }
    }

    #[inline]
    pub fn context(&self) -> &Context {
        self.later_context.as_deref().unwrap_or(self.first_context)
    }

    pub fn request(&self) -> Request<'_> {
        Request::new(&self.catalog, &self.scope, self.engine)
    }

    /// The handle for its next query or expression.
    pub fn step(&self) -> Option<Statement> {
        self.statement.as_ref().map(|statement| if self.is_volatile { statement.step() } else { statement.clone() })
    }

    pub fn check_writable(&self, command: &str) -> SqlResult<()> {
        self.check_volatile(command)?;
        if self.link.as_ref().is_some_and(|link| link.standing().is_read_only) {
            return Err(sql_error!(READ_ONLY_SQL_TRANSACTION, "cannot execute {command} in a read-only transaction"));
        }
        Ok(())
    }

    pub fn check_volatile(&self, command: &str) -> SqlResult<()> {
        match self.is_volatile {
            true => Ok(()),
            false => Err(sql_error!(FEATURE_NOT_SUPPORTED, "{command} is not allowed in a non-volatile function")),
        }
    }

    fn served(&self) -> Option<&Link> {
        self.link.as_deref().filter(|link| link.is_served())
    }

    pub async fn ask(&mut self, demand: Demand) -> SqlResult<Outcome> {
        let refusal = || SqlError::unsupported("a utility statement or cursor in a function that is called from here");
        let outcome = self.served().ok_or_else(refusal)?.ask(demand).await;
        self.catch_up();
        outcome
    }

    pub fn may_end_transaction(&self) -> bool {
        self.served().is_some_and(|link| link.atomic_reasons.load(Ordering::Relaxed) == 0)
    }

    /// Whether the calling statement can no longer run again, so that each query must restart alone.
    pub fn restarts_alone(&self) -> bool {
        self.may_end_transaction() && self.served().is_some_and(Link::has_ended_transaction)
    }

    pub async fn end_transaction(&mut self, commits: bool, is_chained: bool) -> SqlResult<()> {
        if !self.may_end_transaction() {
            return Err(sql_error!(INVALID_TRANSACTION_TERMINATION, "invalid transaction termination"));
        }
        if self.served().is_some_and(|link| link.savepoints.load(Ordering::Relaxed) > 0) {
            let verb = if commits { "commit" } else { "roll back" };
            return Err(sql_error!(INVALID_TRANSACTION_TERMINATION, "cannot {verb} while a subtransaction is active"));
        }
        self.ask(Demand::End { commits, is_chained }).await.map(drop)
    }

    pub async fn mark(&mut self) -> SqlResult<Mark> {
        let Some(link) = self.served() else {
            return Ok(self.statement.as_ref().map_or(Mark::None, |own| Mark::Writes(own.transaction().savepoint())));
        };
        link.savepoints.fetch_add(1, Ordering::Relaxed);
        self.ask(Demand::Savepoint).await.map(|_| Mark::Session)
    }

    pub async fn release(&mut self, mark: Mark, rolls_back: bool) -> SqlResult<()> {
        match (mark, &self.statement) {
            (Mark::Session, _) => {
                self.link.iter().for_each(|link| _ = link.savepoints.fetch_sub(1, Ordering::Relaxed));
                self.ask(Demand::Release { rolls_back }).await?;
            }
            (Mark::Writes(savepoint), Some(own)) if rolls_back => own.transaction().rollback_to(savepoint).await,
            _ => {}
        }
        Ok(())
    }

    /// Takes on the role, and the settings that `routine` was declared with.
    pub async fn enter(&mut self, routine: &Routine, role: Option<Oid>) -> SqlResult<()> {
        if self.served().is_some() {
            return self.ask(Demand::Enter { role, settings: routine.settings.clone() }).await.map(drop);
        }
        self.acting = role.map(|role| self.context().session.clone().act_as(role));
        let scope = Arc::make_mut(&mut self.scope);
        scope.role = role.unwrap_or(scope.role);
        for (name, value) in &routine.settings {
            if name != "search_path" {
                return Err(SqlError::unsupported(format_args!("a function that sets {name} and is called from here")));
            }
            scope.search_path = value.split(',').map(|schema| schema.trim().trim_matches('"').to_owned()).collect();
        }
        Ok(())
    }

    pub async fn leave(&mut self) -> SqlResult<()> {
        self.acting = None;
        if self.served().is_some() { self.ask(Demand::Leave).await.map(drop) } else { Ok(()) }
    }
}
