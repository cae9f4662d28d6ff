//! Serves the routines that a statement calls: their utility statements, cursors, savepoints and commits.

use std::pin::pin;
use std::sync::Arc;

use bytes::BytesMut;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use weft_catalog::{Catalog, Scope, is_restart};
use weft_copy::Direction;
use weft_exec::{ResultColumn, Rows};
use weft_parser::{NodeEnum, Parsed, ast};
use weft_routine::{Demand, Link, Outcome, Standing};
use weft_txn::Statement;
use weft_types::{Notice, Oid, SqlError, SqlResult, Style, TimestampTz, Value, sql_error};

use crate::cursor::declared_query;
use crate::query::{Query, is_query};
use crate::results::{self, Delivery};

use crate::transaction::restart;
use crate::{Client, Format, Session, Tag};

/// How deep statements that the session runs for routines may nest.
const DEPTH_MAX: usize = 16;

type SavedSettings = Vec<(String, Option<String>)>;

/// What the routines of the running statement have done to the session.
#[derive(Default)]
pub(crate) struct Routines {
    depth: usize,
    /// For each routine with a role or settings of its own, what it found.
    entered: Vec<(Oid, SavedSettings)>,
    /// The statement can no longer be tried again.
    pub has_ended_transaction: bool,
    unnamed_cursors: u64,
}

impl Session {
    pub(crate) fn standing(&self, statement: &Statement, catalog: &Arc<Catalog>) -> Standing {
        Standing {
            statement: statement.clone(),
            catalog: catalog.clone(),
            scope: self.scope.clone(),
            context: Arc::new(self.context.clone()),
            is_read_only: self.active.is_read_only,
        }
    }

    /// A link for routines that can run queries, but can ask nothing of the session.
    pub(crate) async fn link(&mut self, statement: &Statement) -> SqlResult<Arc<Link>> {
        let catalog = self.catalog(statement).await?;
        Ok(Link::new(self.standing(statement, &catalog), None, true))
    }

    /// Runs `work` and answers its routines. If it must restart, what they did to the session is undone.
    pub(crate) async fn serve<T>(
        &mut self,
        standing: Standing,
        is_atomic: bool,
        work: impl Future<Output = SqlResult<T>>,
    ) -> SqlResult<T> {
        if self.routines.depth == DEPTH_MAX {
            return Err(sql_error!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded"));
        }
        self.absorb_news();
        let (sender, mut demands) = mpsc::unbounded_channel();
        let link = Link::new(standing, Some(sender), is_atomic);
        let (overlay, deferred) = (self.transaction.overlay.clone(), self.shared.deferred.mark());
        let (settings, notices) = (self.shared.state.lock().settings.changes.clone(), self.notices.len());
        let (cursors, savepoints) = (Vec::from_iter(self.cursors.keys().cloned()), self.transaction.savepoints.len());
        let (depth, entered) = (self.routines.depth, self.routines.entered.len());
        self.routines.depth += 1;
        let mut work = pin!(link.serving(work));
        let result = loop {
            tokio::select! {
                biased;
                result = &mut work => break result,
                Some((demand, reply)) = demands.recv() => drop(reply.send(self.answer(demand, &link).await)),
            }
        };
        self.routines.depth = depth;
        self.transaction.savepoints.truncate(savepoints);
        self.resume_role(entered);
        if !result.as_ref().is_err_and(is_restart) {
            return result;
        }
        if link.has_ended_transaction() {
            return Err(weft_catalog::txn_error(weft_txn::TxnError::Conflict));
        }
        self.absorb_news();
        self.notices.truncate(notices);
        self.transaction.overlay = overlay;
        self.shared.deferred.roll_back_to(&deferred);
        self.shared.change().settings.changes = settings;
        self.cursors.retain(|name, _| cursors.contains(name));
        self.absorb_news();
        result
    }

    /// Clears up after a statement that was dropped while its routines ran.
    pub(crate) fn abandon_routines(&mut self) {
        if std::mem::take(&mut self.routines.depth) > 0 {
            self.transaction.savepoints.retain(|savepoint| !savepoint.name.is_empty());
            self.resume_role(0);
        }
    }

    /// Goes back to the role from before all but the first `entered` routines.
    fn resume_role(&mut self, entered: usize) {
        if let Some(&(role, _)) = self.routines.entered.get(entered) {
            self.routines.entered.truncate(entered);
            self.act_as(role);
        }
    }

    fn act_as(&mut self, role: Oid) {
        if role != self.scope.role {
            self.scope = Arc::new(Scope { role, ..Scope::clone(&self.scope) });
        }
        self.shared.change().definer = Some(role).filter(|_| !self.routines.entered.is_empty());
    }

    pub(crate) async fn run_block(&mut self, block: &ast::DoStmt, is_alone: bool) -> SqlResult<()> {
        let (mut statement, engine) = (self.begin_statement().await?, self.engine().executor.clone());
        loop {
            let catalog = self.catalog(&statement).await?;
            let standing = self.standing(&statement, &catalog);
            match self.serve(standing.clone(), !is_alone, weft_routine::run_block(block, &standing, &engine)).await {
                Ok(()) => return Ok(()),
                Err(error) => restart(&mut statement, error).await?,
            }
        }
    }

    /// Meets a demand, and tells the routine where the session then stands.
    fn answer<'a>(&'a mut self, demand: Demand, link: &'a Link) -> BoxFuture<'a, SqlResult<Outcome>> {
        Box::pin(async move {
            let mut statement = link.standing().statement;
            let is_fresh = std::mem::take(&mut self.transaction.is_fresh)
                && !self.transaction.inner.as_ref().is_some_and(weft_txn::Transaction::has_written);
            let outcome = match demand {
                // The transaction was begun only to give the routine a catalog, so it can begin again in other modes.
                Demand::Utility(parsed)
                    if is_fresh && matches!(parsed.node.node, Some(NodeEnum::VariableSetStmt(_))) =>
                {
                    self.transaction.inner.take().iter().for_each(weft_txn::Transaction::rollback);
                    let outcome = self.run_for_routine(&parsed).await;
                    (statement, self.transaction.is_fresh) = (self.begin_statement().await?, true);
                    outcome
                }
                Demand::Savepoint => {
                    self.add_savepoint(String::new());
                    return Ok(Outcome::default());
                }
                Demand::Release { rolls_back } => {
                    let depth = self.transaction.savepoints.len().saturating_sub(1);
                    if !rolls_back {
                        self.release(depth);
                        return Ok(Outcome::default());
                    }
                    self.rollback_to(depth).await;
                    self.release(depth);
                    Ok(Outcome::default())
                }
                Demand::Open { name, rows, can_scroll } => return self.open_for_routine(name, rows, can_scroll),
                Demand::Utility(parsed) => self.run_for_routine(&parsed).await,
                Demand::Fill(parsed, plan, arguments) => {
                    let tag = self.change_schema(&parsed, "CREATE TABLE AS", false, Some((plan, arguments))).await;
                    tag.map(|tag| Outcome {
                        count: tag.rsplit(' ').next().and_then(|rows| rows.parse().ok()).unwrap_or(0),
                        ..Outcome::default()
                    })
                }
                Demand::Enter { role, settings } => self.enter(role, settings).map(|()| Outcome::default()),
                Demand::Leave => self.leave().map(|()| Outcome::default()),
                Demand::End { commits, is_chained } => {
                    let ended = self.end_for_routine(commits, is_chained).await;
                    statement = self.begin_statement().await?;
                    self.transaction.is_fresh = true;
                    ended.map(|()| Outcome::default())
                }
                Demand::Begin { restarts } => {
                    statement = match restarts {
                        true => statement.restart().await.map_err(weft_catalog::txn_error)?,
                        false => self.begin_statement().await?,
                    };
                    Ok(Outcome::default())
                }
            };
            let catalog = self.catalog(&statement).await?;
            self.absorb_news();
            link.update(self.standing(&statement, &catalog));
            outcome
        })
    }

    async fn run_for_routine(&mut self, parsed: &Parsed) -> SqlResult<Outcome> {
        let mut capture = Capture { outcome: Outcome::default(), room: self.engine().memory_bytes() };
        let outcome = match &parsed.node.node {
            Some(NodeEnum::CopyStmt(_)) => return Err(SqlError::unsupported("COPY in a routine")),
            Some(NodeEnum::DeclareCursorStmt(declare)) => {
                self.declare(declare, &Query::Once(declared_query(declare)?), false).await?
            }
            _ if is_query(parsed) => {
                let results = self.open_query(&Query::Once(&parsed.node), false, results::BATCH_ROWS).await?;
                results.deliver(&Delivery::SIMPLE, &self.context, &mut capture).await?
            }
            _ => self.utility(parsed, &Delivery::SIMPLE, false, &mut capture).await?,
        };
        if let results::Outcome::Complete(tag) = outcome {
            capture.outcome.count = tag.rows.unwrap_or_default();
        }
        Ok(capture.outcome)
    }

    fn open_for_routine(&mut self, name: Option<String>, given: Outcome, can_scroll: bool) -> SqlResult<Outcome> {
        let name = name.unwrap_or_else(|| {
            self.routines.unnamed_cursors += 1;
            format!("<unnamed portal {}>", self.routines.unnamed_cursors)
        });
        self.declare_given(&name, given.columns.unwrap_or_default(), given.rows, can_scroll)?;
        Ok(Outcome { rows: Rows::from_values(1, 1, vec![name.into()]), ..Outcome::default() })
    }

    fn enter(&mut self, role: Option<Oid>, settings: Vec<(String, String)>) -> SqlResult<()> {
        let found = settings.iter().map(|(name, _)| (name.clone(), self.context.session.setting(name).ok()));
        self.routines.entered.push((self.scope.role, found.collect()));
        self.act_as(role.unwrap_or(self.scope.role));
        let result = settings.iter().try_for_each(|(name, value)| self.set(name, Some(value), true));
        result.or_else(|error| self.leave().and(Err(error)))
    }

    fn leave(&mut self) -> SqlResult<()> {
        let Some((role, settings)) = self.routines.entered.pop() else { return Ok(()) };
        self.act_as(role);
        settings.iter().try_for_each(|(name, value)| self.set(name, value.as_deref(), true))
    }

    async fn end_for_routine(&mut self, commits: bool, is_chained: bool) -> SqlResult<()> {
        self.routines.has_ended_transaction = true;
        let modes = if is_chained { self.transaction_modes() } else { Vec::new() };
        let result = match commits {
            true => self.commit().await,
            false => {
                self.rollback();
                Ok(())
            }
        };
        self.open_transaction();
        (self.context.style.now, self.transaction.has_run) = (TimestampTz::now(), true);
        modes.iter().try_for_each(|(mode, value)| self.set(mode, Some(value), true))?;
        self.absorb_news();
        result
    }
}

/// Keeps the rows of a statement for the routine that ran it.
struct Capture {
    outcome: Outcome,
    /// How many more bytes it may hold.
    room: usize,
}

impl Client for Capture {
    fn describe(&mut self, columns: &[ResultColumn], _: &[Format]) {
        (self.outcome.columns, self.outcome.rows) = (Some(columns.to_vec()), Rows::new(columns.len()));
    }

    fn row(&mut self, values: &[Value], _: &[Format], _: &Style) {
        self.room = self.room.saturating_sub(size_of_val(values) + values.iter().map(Value::heap_bytes).sum::<usize>());
        self.outcome.rows.push(values.iter().cloned());
    }

    fn is_full(&self) -> bool {
        self.room == 0
    }

    fn flush(&mut self) -> BoxFuture<'_, SqlResult<()>> {
        std::future::ready(Err(sql_error!(OUT_OF_MEMORY, "out of memory"))).boxed()
    }

    fn mark(&self) -> u64 {
        0
    }

    fn retract(&mut self, _: u64) -> bool {
        false
    }

    fn receive_copy(&mut self) -> BoxFuture<'_, SqlResult<Option<BytesMut>>> {
        std::future::ready(Ok(None)).boxed()
    }

    fn complete(&mut self, _: &Tag) {}
    fn empty_query(&mut self) {}
    fn suspend(&mut self) {}
    fn notice(&mut self, _: &Notice) {}
    fn setting_changed(&mut self, _: &str, _: &str) {}
    fn begin_copy(&mut self, _: Direction, _: Format, _: usize) {}
    fn copy_data(&mut self, _: &[u8]) {}
    fn end_copy(&mut self) {}
}
