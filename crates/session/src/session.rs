//! A session's state, and the steps that every statement goes through.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use weft_catalog::{Catalog, Database, Role, Scope, is_restart, txn_error};
use weft_exec::Request;
use weft_functions::Context;
use weft_parser::{Parsed, Shape};
use weft_system::Lookup;
use weft_txn::TxnError;
use weft_types::{Notice, Severity, SqlError, SqlResult, SqlState, Style, TimestampTz, sql_error};

use crate::control::Control;
use crate::cursor::Cursor;
use crate::engine::Registration;
use crate::extended::Portal;
use crate::interrupt::{Deadline, Interrupt};
use crate::prepared::Prepared;
use crate::query::Query;
use crate::results::{Delivery, Outcome, Results};
use crate::settings::{Active, Settings};
use crate::shared::{Shared, State};
use crate::transaction::Transaction;
use crate::{Block, CancelKey, Client, Engine, Shutdown, login};

/// How often a statement that is its own transaction is tried before the client hears of the conflict.
const ATTEMPTS_MAX: u32 = 100;

pub struct Session {
    pub(crate) registration: Registration,
    pub(crate) shared: Arc<Shared>,
    pub(crate) context: Context,
    lookup: Arc<Lookup>,
    pub(crate) has_listened: bool,
    pub(crate) active: Active,
    pub(crate) scope: Arc<Scope>,
    pub(crate) transaction: Transaction,
    /// That of the catalog in `shared`.
    pub(crate) catalog_stamp: u64,
    pub(crate) statements: Named<Arc<Prepared>>,
    pub(crate) portals: Named<Portal>,
    pub(crate) cursors: HashMap<String, Cursor>,
    /// Transaction commands that were parsed lately, by their text.
    pub(crate) controls: Vec<(Box<str>, Arc<Control>)>,
    /// Buffers for the keys of the plan cache.
    pub(crate) shape: Shape,
    pub(crate) key: Vec<u8>,
    /// Waiting to be sent.
    pub(crate) notices: Vec<Notice>,
    pub(crate) routines: crate::routine::Routines,
    pub(crate) timing: crate::statistics::Timing,
    has_settings_to_report: bool,
}

/// Things by name. The one with the empty name is used far more than the others, and needs no hashing.
pub(crate) struct Named<T> {
    pub unnamed: Option<T>,
    pub named: HashMap<Box<str>, T>,
}

impl<T> Named<T> {
    fn new() -> Named<T> {
        Named { unnamed: None, named: HashMap::default() }
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        if name.is_empty() { self.unnamed.as_ref() } else { self.named.get(name) }
    }

    pub fn insert(&mut self, name: &str, item: T) {
        if name.is_empty() { self.unnamed = Some(item) } else { _ = self.named.insert(name.into(), item) }
    }

    pub fn remove(&mut self, name: &str) -> Option<T> {
        if name.is_empty() { self.unnamed.take() } else { self.named.remove(name) }
    }
}

/// What to do for one statement.
pub(crate) enum Work<'a> {
    Control(&'a Control),
    Query(Query<'a>),
    Utility(&'a Parsed),
    Declare(&'a weft_parser::ast::DeclareCursorStmt, Query<'a>),
    /// Goes on with a suspended portal.
    Resume(Option<Box<Results>>),
}

impl Session {
    pub(crate) fn new(
        registration: Registration,
        catalog: Arc<Catalog>,
        user: &Role,
        database: &Database,
        requested: &[(String, String)],
    ) -> SqlResult<Session> {
        let mut settings = Settings::new(&user.name, &login::defaults(user, database), requested)?;
        let role = settings.current_user();
        if !catalog.role(role).is_some_and(|role| catalog.can_set_role(user.oid, role.oid)) {
            return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{role}\""));
        }
        if !user.is_superuser && requested.iter().any(|(name, _)| name.eq_ignore_ascii_case("session_replication_role"))
        {
            return Err(sql_error!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied to set parameter \"session_replication_role\""
            ));
        }
        settings.note_superuser(user.is_superuser);
        let (style, active, catalog_stamp) = (settings.style(), settings.active(), catalog.stamp());
        let scope =
            Arc::new(Scope { database: database.oid, search_path: Vec::new(), role: user.oid, temp_schema: None });
        let shared = Arc::new(Shared {
            database: database.name.clone(),
            database_oid: database.oid,
            login: user.oid,
            gateway: registration.engine.gateway.clone(),
            presence: registration.presence.clone(),
            advisory: Default::default(),
            has_loose_ends: false.into(),
            process_id: registration.key.process_id,
            interrupt: registration.presence.interrupt.clone(),
            has_news: true.into(),
            seed: 0.into(),
            engine_choice: Mutex::default(),
            deferred: Default::default(),
            state: Mutex::new(State {
                settings,
                notices: Vec::new(),
                actions: Vec::new(),
                prepared: Default::default(),
                cursors: Vec::new(),
                scope: scope.clone(),
                catalog: catalog.clone(),
                sequence_values: HashMap::default(),
                definer: None,
            }),
        });
        let lookup = Arc::new(Lookup::new(registration.engine.system.clone(), shared.clone(), catalog, scope.clone()));
        let mut session = Session {
            registration,
            lookup,
            has_listened: false,
            context: Context { style, statement_start: TimestampTz::now(), session: shared.clone() },
            shared,
            active,
            scope,
            transaction: Transaction::default(),
            catalog_stamp,
            statements: Named::new(),
            portals: Named::new(),
            cursors: HashMap::default(),
            controls: Vec::new(),
            shape: Shape::default(),
            key: Vec::new(),
            notices: Vec::new(),
            routines: Default::default(),
            timing: Default::default(),
            has_settings_to_report: true,
        };
        session.absorb_news();
        Ok(session)
    }

    pub fn cancel_key(&self) -> CancelKey {
        self.registration.key
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.registration.engine
    }

    pub(crate) fn request<'a>(&'a self, catalog: &'a Arc<Catalog>) -> Request<'a> {
        Request::new(catalog, &self.scope, &self.engine().executor)
    }

    /// Waits for `exchange` with the client, between statements. An error ends the session.
    pub async fn wait_for_client<T>(&mut self, exchange: impl Future<Output = SqlResult<T>>) -> SqlResult<T> {
        let (limit, shutdown, expired): (_, _, fn() -> SqlError) = if self.transaction.is_open {
            (self.active.idle_in_transaction_timeout, Shutdown::Now, || {
                sql_error!(
                    IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                    "terminating connection due to idle-in-transaction timeout"
                )
            })
        } else {
            (self.active.idle_timeout, Shutdown::WhenIdle, || {
                sql_error!(IDLE_SESSION_TIMEOUT, "terminating connection due to idle-session timeout")
            })
        };
        let (interrupt, deadline) = (&self.shared.interrupt, limit.map(|limit| (Instant::now() + limit, expired)));
        let deadline = deadline.into_iter().chain(self.transaction_deadline()).min_by_key(|deadline| deadline.0);
        interrupt.check_shutdown(shutdown)?;
        let result = interrupt.guard(pin!(exchange), deadline, |interrupt| interrupt.check_shutdown(shutdown)).await;
        interrupt.forget_cancel();
        result
    }

    /// Tells the client of changed settings before it is told to send its next query.
    pub fn ready(&mut self, client: &mut dyn Client) -> Block {
        self.send_notices(client);
        if std::mem::take(&mut self.has_settings_to_report) {
            self.shared.state.lock().settings.report(|name, value| client.setting_changed(name, value));
        }
        self.send_notifications(client);
        self.shared.presence.note_idle(self.transaction.block);
        self.transaction.block
    }

    /// Aborts the transaction after an error, which the caller then sends.
    pub fn fail(&mut self, client: &mut dyn Client) {
        self.engine().statistics.errors.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.abandon_routines();
        self.abort();
        self.shared.interrupt.forget_cancel();
        self.send_notices(client);
    }

    /// Takes in the notices and settings that a statement has left.
    #[inline]
    pub(crate) fn absorb_news(&mut self) {
        let Some(mut state) = self.shared.news() else { return };
        self.context.style =
            Style { now: self.context.style.now, catalog: Some(self.lookup.clone()), ..state.settings.style() };
        self.active = state.settings.active();
        *self.shared.engine_choice.lock() =
            state.settings.show("weft.engine").ok().filter(|own| own != "auto").map(|own| own == "batch");
        self.transaction.changes_settings = state.settings.is_changed_by_transaction();
        self.has_settings_to_report = true;
        let role = state.role();
        let (search_path, is_superuser) =
            (state.settings.search_path(state.catalog.role_name(role)), state.catalog.is_superuser(role));
        if search_path != self.scope.search_path || role != self.scope.role {
            self.scope = Arc::new(Scope { search_path, role, ..Scope::clone(&self.scope) });
        }
        state.scope = self.scope.clone();
        state.settings.note_superuser(is_superuser);
        self.lookup.update(&state.catalog, &self.scope);
        self.shared.presence.activity.lock().application = state.settings.show("application_name").unwrap_or_default();
        let least = self.active.least_severity;
        let is_wanted =
            |notice: &Notice| notice.severity == Severity::Info || least.is_some_and(|least| notice.severity >= least);
        self.notices.extend(state.notices.drain(..).filter(is_wanted));
    }

    #[inline]
    fn send_notices(&mut self, client: &mut dyn Client) {
        self.absorb_news();
        self.notices.drain(..).for_each(|notice| client.notice(&notice));
    }

    pub(crate) fn warn(&self, state: SqlState, message: impl Into<String>) {
        self.shared.change().notices.push(Notice::warning(state, message));
    }

    /// Notes the time at which a client's message arrived, which may also be the start of a transaction.
    pub(crate) fn start_clock(&mut self) {
        self.context.statement_start = TimestampTz::now();
        self.open_transaction();
    }

    #[inline]
    pub(crate) fn note_query(&self, text: &str) {
        self.shared.presence.note_query(text, self.context.statement_start, self.context.style.now);
    }

    pub(crate) fn statement_deadline(&self) -> Deadline {
        let expired: fn() -> SqlError = || sql_error!(QUERY_CANCELED, "canceling statement due to statement timeout");
        let statement = self.active.statement_timeout.map(|limit| (Instant::now() + limit, expired));
        statement.into_iter().chain(self.transaction_deadline()).min_by_key(|deadline| deadline.0)
    }

    #[inline]
    fn transaction_deadline(&self) -> Deadline {
        let limit = self.active.transaction_timeout.filter(|_| self.transaction.is_open)?;
        let spent = Duration::from_micros((TimestampTz::now().0 - self.context.style.now.0).try_into().unwrap_or(0));
        Some((Instant::now() + limit.saturating_sub(spent), || {
            sql_error!(TRANSACTION_TIMEOUT, "terminating connection due to transaction timeout")
        }))
    }

    /// Runs a statement to its end or to its row limit; in the second case, gives the rest of its results. If
    /// `is_last`, an implicit transaction ends with it.
    pub(crate) async fn perform(
        &mut self,
        mut work: Work<'_>,
        text: &str,
        delivery: Delivery<'_>,
        is_last: bool,
        client: &mut dyn Client,
    ) -> SqlResult<Option<Box<Results>>> {
        self.open_transaction();
        self.check_not_failed(matches!(work, Work::Control(control) if control.ends_failure()))?;
        let is_alone = is_last && self.transaction.block == Block::None && !self.transaction.has_run;
        let (mark, deadline, mut attempts) = (client.mark(), self.statement_deadline(), 1);
        self.routines.has_ended_transaction = false;
        let outcome = loop {
            let mut result = self.attempt(&mut work, &delivery, deadline, is_alone, client).await;
            if is_last && self.transaction.block == Block::None && result.is_ok() {
                result = self.commit().await.and(result);
            }
            let result = result.map_err(|error| if is_restart(&error) { txn_error(TxnError::Conflict) } else { error });
            match result {
                Err(error) if error.state == SqlState::SERIALIZATION_FAILURE && is_alone && attempts < ATTEMPTS_MAX => {
                    if self.routines.has_ended_transaction || !client.retract(mark) {
                        return Err(error);
                    }
                    Box::pin(self.back_off(attempts, deadline)).await?;
                    attempts += 1;
                }
                result => break result?,
            }
        };
        self.count_statement(&work, text, if let Outcome::Complete(tag) = &outcome { Some(tag) } else { None });
        self.send_notices(client);
        Ok(match outcome {
            Outcome::Complete(tag) => {
                client.complete(&tag);
                None
            }
            Outcome::Suspended(results) => {
                client.suspend();
                Some(results)
            }
        })
    }

    async fn attempt(
        &mut self,
        work: &mut Work<'_>,
        delivery: &Delivery<'_>,
        deadline: Deadline,
        is_alone: bool,
        client: &mut dyn Client,
    ) -> SqlResult<Outcome> {
        if let Work::Control(control) = work {
            return self.control(control).await.map(Outcome::Complete);
        }
        self.transaction.has_run = true;
        let interrupt = self.shared.interrupt.clone();
        let running = pin!(async {
            match work {
                Work::Query(query) => {
                    let results = self.open_query(query, is_alone, delivery.first_rows()).await?;
                    results.deliver(delivery, &self.context, client).await
                }
                Work::Utility(parsed) => Box::pin(self.utility(parsed, delivery, is_alone, client)).await,
                Work::Declare(declare, query) => Box::pin(self.declare(declare, query, is_alone)).await,
                Work::Resume(results) => match results.take() {
                    Some(results) => Box::pin(results.deliver(delivery, &self.context, client)).await,
                    None => Err(SqlError::internal("a portal was resumed twice")),
                },
                Work::Control(_) => unreachable!("a transaction command is never cancelled"),
            }
        });
        interrupt.guard(running, deadline, Interrupt::check).await
    }

    /// Rolls back a statement that lost a conflict. Waits a random time if it keeps losing, so that rivals drift apart.
    async fn back_off(&mut self, attempts: u32, deadline: Deadline) -> SqlResult<()> {
        self.rollback();
        self.notices.clear();
        self.open_transaction();
        let pause = pin!(async {
            match attempts {
                ..3 => tokio::task::yield_now().await,
                _ => tokio::time::sleep(Duration::from_millis(rand::random_range(0..attempts.into()))).await,
            }
            Ok(())
        });
        self.shared.interrupt.guard(pause, deadline, Interrupt::check).await
    }
}

/// Turns an error's position from bytes of `text` into characters.
pub(crate) fn locate(mut error: SqlError, text: &str) -> SqlError {
    error.position = error.position.and_then(|bytes| Some(text.get(..bytes as usize)?.chars().count() as u32));
    error
}
