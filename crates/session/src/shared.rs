//! The part of a session that its running statement can reach, from any thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use weft_catalog::Catalog;
use weft_types::{Notice, Oid, SqlResult};

use crate::interrupt::Interrupt;
use crate::settings::Settings;

pub(crate) struct Shared {
    pub database: String,
    pub database_oid: Oid,
    pub user: String,
    pub process_id: i32,
    pub interrupt: Arc<Interrupt>,
    /// Set when `state` has something for the session to act on, so that most statements never lock it.
    pub has_news: AtomicBool,
    /// Where the random numbers go on from, or 0 until `setseed` is called.
    pub seed: AtomicU64,
    pub state: Mutex<State>,
    pub deferred: weft_table::Deferred,
}

pub(crate) struct State {
    pub settings: Settings,
    pub notices: Vec<Notice>,
    /// As the latest statement saw it.
    pub catalog: Arc<Catalog>,
    /// By sequence; under `None`, the last of any.
    pub sequence_values: HashMap<Option<Oid>, i64>,
    /// The role of the running routine, if one has a role or settings of its own.
    pub definer: Option<Oid>,
}

impl Shared {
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

impl weft_functions::Session for Shared {
    fn database(&self) -> &str {
        &self.database
    }

    fn user(&self) -> &str {
        &self.user
    }

    fn backend_pid(&self) -> i32 {
        self.process_id
    }

    fn schemas(&self) -> Vec<String> {
        let state = self.state.lock();
        let mut schemas = state.settings.search_path(&self.user);
        schemas.retain(|name| state.catalog.schema(self.database_oid, name).is_some());
        schemas
    }

    fn setting(&self, name: &str) -> SqlResult<String> {
        self.state.lock().settings.show(name)
    }

    fn set_setting(&self, name: &str, value: Option<&str>, is_local: bool) -> SqlResult<String> {
        let settings = &mut self.change().settings;
        settings.set(name, value, is_local, true)?;
        settings.show(name)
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
        self.state.lock().sequence_values.extend([(Some(sequence), value), (None, value)]);
    }

    fn sequence_value(&self, sequence: Option<Oid>) -> Option<i64> {
        self.state.lock().sequence_values.get(&sequence).copied()
    }
}
