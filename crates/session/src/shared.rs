//! The part of a session that its running statement can reach, from any thread.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use weft_catalog::{Catalog, Scope};
use weft_functions::{Acting, RESTRICTED_SEARCH_PATH};
use weft_system::{CursorStatus, PreparedStatus};
use weft_txn::Gateway;
use weft_types::{Notice, Oid, SqlResult, sql_error};

use crate::advisory::Advisory;
use crate::interrupt::Interrupt;
use crate::notify::Action;
use crate::presence::Presence;
use crate::settings::{Changes, ROLE, SESSION_USER, Settings};

pub(crate) struct Shared {
    pub database: String,
    pub database_oid: Oid,
    /// The role that logged in.
    pub login: Oid,
    pub gateway: Gateway,
    pub presence: Arc<Presence>,
    pub advisory: OnceLock<Arc<Advisory>>,
    /// Set when the transaction has actions or locks that its end must deal with.
    pub has_loose_ends: AtomicBool,
    pub process_id: i32,
    pub interrupt: Arc<Interrupt>,
    /// Set when `state` has something for the session to act on, so that most statements never lock it.
    pub has_news: AtomicBool,
    /// Where the random numbers go on from, or 0 until `setseed` is called.
    pub seed: AtomicU64,
    /// A copy of the setting `weft.engine`.
    pub engine_choice: Mutex<Option<bool>>,
    pub state: Mutex<State>,
    pub deferred: weft_table::Deferred,
}

pub(crate) struct State {
    pub settings: Settings,
    pub notices: Vec<Notice>,
    /// What the transaction will do once it has committed.
    pub actions: Vec<Action>,
    pub prepared: BTreeMap<String, PreparedStatus>,
    /// Each lives as long as its cursor.
    pub cursors: Vec<Weak<CursorStatus>>,
    pub scope: Arc<Scope>,
    /// As the latest statement saw it.
    pub catalog: Arc<Catalog>,
    /// By sequence; under `None`, the last of any.
    pub sequence_values: HashMap<Option<Oid>, (Oid, i64)>,
    /// The role of the running routine, if one has a role or settings of its own.
    pub definer: Option<Oid>,
}

impl State {
    /// The role whose privileges count now.
    pub fn role(&self) -> Oid {
        // A role that has been dropped has no privileges but everyone's.
        self.definer.unwrap_or_else(|| self.catalog.role(self.settings.current_user()).map_or(0, |role| role.oid))
    }
}

impl Shared {
    pub fn note_loose_ends(&self) {
        self.has_loose_ends.store(true, Release);
    }

    /// Changes a setting. Taking on another role needs the right to.
    pub fn set(&self, name: &str, value: Option<&str>, is_local: bool, has_queried: bool) -> SqlResult<()> {
        let (mut state, key) = (self.change(), name.to_ascii_lowercase());
        if key == "session_replication_role" && !state.catalog.is_superuser(state.role()) {
            return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied to set parameter \"{key}\""));
        }
        let State { catalog, settings, definer, .. } = &mut *state;
        if (key == ROLE || key == SESSION_USER) && definer.is_some() {
            return Err(sql_error!(
                INSUFFICIENT_PRIVILEGE,
                "cannot set parameter \"{key}\" within security-definer function"
            ));
        }
        if let Some(wanted) = value.filter(|&wanted| key == SESSION_USER || (key == ROLE && wanted != "none")) {
            let role = catalog
                .role(wanted)
                .ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "role \"{wanted}\" does not exist"))?
                .oid;
            let is_allowed = match &*key {
                ROLE => catalog.role(settings.session_user()).is_some_and(|user| catalog.can_set_role(user.oid, role)),
                _ => role == self.login || catalog.is_superuser(self.login),
            };
            if !is_allowed {
                return Err(sql_error!(
                    INSUFFICIENT_PRIVILEGE,
                    "permission denied to set {} \"{wanted}\"",
                    key.replace('_', " ")
                ));
            }
        }
        if key == SESSION_USER {
            settings.set(ROLE, Some("none"), is_local, has_queried)?;
        }
        settings.set(name, value, is_local, has_queried)
    }

    /// Locks the state to change its settings or add a notice.
    pub fn change(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock();
        self.has_news.store(true, Release);
        state
    }

    /// The state, if it has changed since the last call.
    #[inline]
    pub fn news(&self) -> Option<MutexGuard<'_, State>> {
        let state = self.has_news.load(Acquire).then(|| self.state.lock())?;
        self.has_news.store(false, Release);
        Some(state)
    }
}

struct FormerRole(Arc<Shared>, Option<Oid>);

impl Drop for FormerRole {
    fn drop(&mut self) {
        self.0.change().definer = self.1;
    }
}

struct FormerSettings(Arc<Shared>, Changes);

impl Drop for FormerSettings {
    fn drop(&mut self) {
        self.0.change().settings.changes = self.1.clone();
    }
}

impl weft_functions::Session for Shared {
    fn database(&self) -> &str {
        &self.database
    }

    fn user(&self) -> String {
        self.state.lock().settings.session_user().into()
    }

    fn current_user(&self) -> String {
        let state = self.state.lock();
        state.catalog.role_name(state.role()).into()
    }

    fn backend_pid(&self) -> i32 {
        self.process_id
    }

    fn schemas(&self, has_implicit: bool) -> Vec<String> {
        let state = self.state.lock();
        let (catalog, role) = (&state.catalog, state.role());
        let scope = Scope {
            search_path: state.settings.search_path(catalog.role_name(role)),
            role,
            ..Scope::clone(&state.scope)
        };
        let schemas = if has_implicit {
            catalog.search_schemas(&scope)
        } else {
            catalog.path_schemas(&scope).map(|schema| schema.oid).collect()
        };
        schemas.into_iter().map(|schema| catalog.schema_name(schema).into()).collect()
    }

    fn setting(&self, name: &str) -> SqlResult<String> {
        self.state.lock().settings.show(name)
    }

    fn insists_on_batches(&self) -> Option<bool> {
        *self.engine_choice.lock()
    }

    fn set_setting(&self, name: &str, value: Option<&str>, is_local: bool) -> SqlResult<String> {
        self.set(name, value, is_local, true)?;
        self.setting(name)
    }

    fn act_as(self: Arc<Self>, role: Oid) -> Acting {
        let definer = self.change().definer.replace(role);
        Box::new(FormerRole(self, definer))
    }

    fn restrict(self: Arc<Self>, role: Oid) -> SqlResult<Acting> {
        let settings = FormerSettings(self.clone(), self.state.lock().settings.changes.clone());
        self.set("search_path", Some(&RESTRICTED_SEARCH_PATH.join(", ")), true, true)?;
        Ok(Box::new((settings, self.act_as(role))))
    }

    fn notice(&self, notice: Notice) {
        self.change().notices.push(notice);
    }

    fn check_interrupt(&self) -> SqlResult<()> {
        self.interrupt.check()
    }

    fn set_seed(&self, seed: u64) {
        self.seed.store(seed | 1, Release);
    }

    fn next_seed(&self) -> Option<u64> {
        // An even step keeps it odd, and so never 0.
        (self.seed.load(Acquire) != 0).then(|| self.seed.fetch_add(2, Release))
    }

    fn deferred_checks(&self) -> &dyn std::any::Any {
        &self.deferred
    }

    fn note_sequence_value(&self, sequence: Oid, value: i64) {
        self.state.lock().sequence_values.extend([Some(sequence), None].map(|key| (key, (sequence, value))));
    }

    fn cursor_position(&self, name: &str) -> SqlResult<Option<weft_types::Value>> {
        let found = self.state.lock().cursors.iter().filter_map(|own| own.upgrade()).find(|own| own.name == name);
        let found = found.ok_or_else(|| crate::cursor::no_such_cursor(name))?;
        Ok(found.position.lock().clone())
    }

    fn sequence_value(&self, sequence: Option<Oid>) -> Option<(Oid, i64)> {
        self.state.lock().sequence_values.get(&sequence).copied()
    }
}
