use std::sync::Arc;

use weft_types::{Notice, Oid, SqlResult, Style, TimestampTz, sql_error};

/// For one role's functions that run on another's command: neither may choose what the other's names mean.
pub const RESTRICTED_SEARCH_PATH: [&str; 2] = ["pg_catalog", "pg_temp"];

pub type Acting = Box<dyn Send + Sync>;

/// What stays fixed while a statement runs. The default belongs to no session, and serves for folding constants.
#[derive(Clone)]
pub struct Context {
    pub style: Style,
    pub statement_start: TimestampTz,
    pub session: Arc<dyn Session>,
}

/// What a running statement may ask of its session, from any thread.
pub trait Session: Send + Sync {
    fn database(&self) -> &str;
    fn user(&self) -> String;
    /// Whose privileges count: another than the user after `SET ROLE`, or in a routine that runs as its owner.
    fn current_user(&self) -> String {
        self.user()
    }
    fn backend_pid(&self) -> i32;
    /// The schemas of the search path that exist.
    fn schemas(&self, has_implicit: bool) -> Vec<String>;
    fn setting(&self, name: &str) -> SqlResult<String>;
    /// The setting `weft.engine`, which is asked for too often to be looked up by name. `None` is `auto`.
    fn insists_on_batches(&self) -> Option<bool> {
        None
    }

    /// `None` restores the default. Gives the new value as it shows.
    fn set_setting(&self, name: &str, value: Option<&str>, is_local: bool) -> SqlResult<String>;
    /// Until the result is dropped, the session acts as `role`, and may take on no other.
    fn act_as(self: Arc<Self>, _role: Oid) -> Acting {
        Box::new(())
    }
    /// The same with [`RESTRICTED_SEARCH_PATH`], and whatever is set meanwhile is undone.
    fn restrict(self: Arc<Self>, role: Oid) -> SqlResult<Acting> {
        Ok(self.act_as(role))
    }
    fn notice(&self, notice: Notice);
    /// Fails once the statement is cancelled. A loop that may run long without an `await` must call it.
    fn check_interrupt(&self) -> SqlResult<()>;
    /// The constraint checks that the transaction has put off. Their type belongs to a layer above this one.
    fn deferred_checks(&self) -> &dyn std::any::Any {
        &()
    }
    fn note_sequence_value(&self, sequence: Oid, value: i64);
    /// The sequence and the value last noted for it, or with `None` for any.
    fn sequence_value(&self, sequence: Option<Oid>) -> Option<(Oid, i64)>;

    /// Where a cursor's row is stored, or NULL if it is on none. `None` if its query cannot tell.
    fn cursor_position(&self, name: &str) -> SqlResult<Option<weft_types::Value>> {
        Err(sql_error!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist"))
    }
    fn set_seed(&self, _seed: u64) {}
    /// The next of a repeatable series, once a seed has been set.
    fn next_seed(&self) -> Option<u64> {
        None
    }
}

impl Default for Context {
    fn default() -> Context {
        Context::of_user("")
    }
}

impl Context {
    /// For work that outlives any session.
    pub fn of_user(name: &str) -> Context {
        let session = Arc::new(Detached { user: name.into() });
        Context { style: Style::default(), statement_start: TimestampTz(0), session }
    }
}

struct Detached {
    user: String,
}

impl Session for Detached {
    fn database(&self) -> &str {
        ""
    }

    fn user(&self) -> String {
        self.user.clone()
    }

    fn backend_pid(&self) -> i32 {
        0
    }

    fn schemas(&self, _: bool) -> Vec<String> {
        Vec::new()
    }

    fn setting(&self, name: &str) -> SqlResult<String> {
        Err(sql_error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\""))
    }

    fn set_setting(&self, name: &str, _: Option<&str>, _: bool) -> SqlResult<String> {
        self.setting(name)
    }

    fn notice(&self, _: Notice) {}

    fn check_interrupt(&self) -> SqlResult<()> {
        Ok(())
    }

    fn note_sequence_value(&self, _: Oid, _: i64) {}

    fn sequence_value(&self, _: Option<Oid>) -> Option<(Oid, i64)> {
        None
    }
}
