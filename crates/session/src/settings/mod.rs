//! A session's settings. They are kept as the text that SHOW gives, and change with transactions as data does.

mod definitions;
mod kind;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use definitions::{DEFINITIONS, Definition};
pub(crate) use kind::zone_at_offset;
use weft_system::SettingStatus;
use weft_txn::{Isolation, Staleness};
use weft_types::{
    ByteaOutput, DateOrder, DateStyle, IntervalStyle, Severity, SqlResult, Style, TimeZone, TimestampTz, Value,
    sql_error,
};

pub(crate) const COMMIT_TIMESTAMP: &str = "weft.commit_timestamp";
const READ_TIMESTAMP: &str = "weft.read_timestamp";
/// The settings of the current transaction. Each starts as the one with `default_` before its name.
pub(crate) const TRANSACTION_MODES: [&str; 3] =
    ["transaction_isolation", "transaction_read_only", "transaction_deferrable"];

pub(crate) const ROLE: &str = "role";
pub(crate) const SESSION_USER: &str = "session_authorization";
/// Who the session is. These are not listed, and `RESET ALL` leaves them.
const IDENTITY: [&str; 3] = [ROLE, SESSION_USER, "is_superuser"];

/// By name, in lower case.
type Values = BTreeMap<String, String>;

/// All that SET has done. Cloning it is cheap, so that a transaction or savepoint can put it back.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    session: Arc<Values>,
    local: Arc<Values>,
}

#[derive(Default)]
pub(crate) struct Settings {
    /// What the client asked for when it connected, and RESET goes back to.
    initial: Values,
    pub changes: Changes,
    /// Kept from the transaction's first change on.
    before_transaction: Option<Changes>,
    reported: Values,
    pub commit_timestamp: Option<TimestampTz>,
    pub read_timestamp: Option<TimestampTz>,
}

/// The settings that the session acts on, in the form it needs them.
pub(crate) struct Active {
    pub isolation: Isolation,
    pub is_read_only: bool,
    pub staleness: Staleness,
    pub is_partitioned: bool,
    pub transaction_timeout: Option<Duration>,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub least_severity: Option<Severity>,
}

fn definition(name: &str) -> Option<&'static Definition> {
    static BY_NAME: std::sync::LazyLock<foldhash::HashMap<String, &Definition>> =
        std::sync::LazyLock::new(|| DEFINITIONS.iter().map(|own| (own.name.to_ascii_lowercase(), own)).collect());
    BY_NAME.get(name).or_else(|| BY_NAME.get(&name.to_ascii_lowercase())).copied()
}

/// The usual spelling of a setting's name.
pub(crate) fn spelling(name: &str) -> &str {
    definition(name).map_or(name, |definition| definition.name)
}

fn unrecognized(name: &str) -> weft_types::SqlError {
    sql_error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
}

impl Settings {
    /// A default that is no longer valid is passed over, but what the client asks for must be.
    pub fn new(user: &str, defaults: &[(String, String)], requested: &[(String, String)]) -> SqlResult<Settings> {
        let mut settings = Settings::default();
        defaults.iter().for_each(|(name, value)| _ = settings.set(name, Some(value), false, false));
        for (name, value) in requested {
            settings.set(name, Some(value), false, false)?;
        }
        let mut initial = Arc::unwrap_or_clone(settings.changes.session);
        initial.insert("session_authorization".into(), user.into());
        Ok(Settings { initial, ..Settings::default() })
    }

    /// `key` is in lower case.
    fn find(&self, key: &str) -> Option<&str> {
        let layers = [&self.changes.local, &self.changes.session, &self.initial];
        match layers.into_iter().find_map(|values: &Values| values.get(key)) {
            Some(value) => Some(value),
            None if TRANSACTION_MODES.contains(&key) => self.find(&format!("default_{key}")),
            None => definition(key).map(|definition| definition.default),
        }
    }

    fn get(&self, key: &str) -> &str {
        self.find(key).unwrap_or_default()
    }

    pub fn show(&self, name: &str) -> SqlResult<String> {
        match (&*name.to_ascii_lowercase(), self.commit_timestamp, self.read_timestamp) {
            (COMMIT_TIMESTAMP, Some(time), _) | (READ_TIMESTAMP, _, Some(time)) => {
                Ok(Value::from(time).to_text(&self.style()))
            }
            (key, ..) => self.find(key).map(String::from).ok_or_else(|| unrecognized(name)),
        }
    }

    pub fn statuses(&self) -> Vec<SettingStatus> {
        let status = |&Definition { name, default, kind, .. }: &Definition| {
            let key = name.to_ascii_lowercase();
            let is_changed = self.changes.session.contains_key(&key) || self.changes.local.contains_key(&key);
            SettingStatus {
                name,
                value: kind.in_base_unit(&self.show(name).unwrap_or_default()),
                unit: kind.description().1,
                kind: kind.description().0,
                choices: if let kind::Kind::Choice(choices) = kind { choices } else { &[] },
                is_fixed: matches!(kind, kind::Kind::Fixed),
                source: if is_changed {
                    "session"
                } else if self.initial.contains_key(&key) {
                    "client"
                } else {
                    "default"
                },
                boot_value: kind.in_base_unit(default),
                reset_value: kind.in_base_unit(self.initial.get(&key).map_or(default, String::as_str)),
            }
        };
        DEFINITIONS.iter().filter(|definition| !IDENTITY.contains(&definition.name)).map(status).collect()
    }

    pub fn session_user(&self) -> &str {
        self.get(SESSION_USER)
    }

    /// Whose privileges the session has.
    pub fn current_user(&self) -> &str {
        Some(self.get(ROLE)).filter(|&role| role != "none").unwrap_or(self.session_user())
    }

    pub fn note_superuser(&mut self, is_superuser: bool) {
        self.initial.insert("is_superuser".into(), if is_superuser { "on" } else { "off" }.into());
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, String)> {
        DEFINITIONS
            .iter()
            .filter(|definition| !IDENTITY.contains(&definition.name))
            .map(|definition| (definition.name, self.show(definition.name).unwrap_or_default()))
    }

    /// `None` resets the setting. `has_queried` says whether the transaction has begun to read.
    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool, has_queried: bool) -> SqlResult<()> {
        let (key, is_reset) = (name.to_ascii_lowercase(), value.is_none());
        let definition = definition(name);
        if definition.is_none() {
            // An application may keep its own settings under any prefix but ours. Once named, one never goes away.
            if !name.contains('.') || key.starts_with("weft.") {
                return Err(unrecognized(name));
            }
            self.initial.entry(key.clone()).or_default();
        }
        let value = value.or(self.initial.get(&key).map(String::as_str));
        let value = match definition {
            Some(definition) => definition.check(value.unwrap_or(definition.default), self.get(&key))?,
            None => value.unwrap_or_default().into(),
        };
        let is_mode = TRANSACTION_MODES.contains(&&*key);
        if is_mode && is_reset {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "parameter \"{key}\" cannot be reset"));
        }
        if is_mode && has_queried && value != self.get(&key) && (&*key, &*value) != ("transaction_read_only", "on") {
            let message = match &*key {
                "transaction_isolation" => "SET TRANSACTION ISOLATION LEVEL must be called before any query",
                "transaction_read_only" => "transaction read-write mode must be set before any query",
                _ => "SET TRANSACTION [NOT] DEFERRABLE must be called before any query",
            };
            return Err(sql_error!(ACTIVE_SQL_TRANSACTION, "{message}"));
        }
        self.begin_change();
        let Changes { session, local } = &mut self.changes;
        if is_local || is_mode {
            Arc::make_mut(local).insert(key, value);
        } else {
            Arc::make_mut(local).remove(&key);
            Arc::make_mut(session).insert(key, value);
        }
        Ok(())
    }

    /// `SET TRANSACTION READ ONLY` lasts only as long as the savepoint that it came after.
    pub fn restore_read_only(&mut self, saved: &Changes) {
        const KEY: &str = "transaction_read_only";
        if self.changes.local.get(KEY) != saved.local.get(KEY) {
            let local = Arc::make_mut(&mut self.changes.local);
            local.remove(KEY);
            local.extend(saved.local.get_key_value(KEY).map(|(key, value)| (key.clone(), value.clone())));
        }
    }

    pub fn reset_all(&mut self) {
        self.begin_change();
        Arc::make_mut(&mut self.changes.local)
            .retain(|key, _| TRANSACTION_MODES.contains(&&**key) || IDENTITY.contains(&&**key));
        Arc::make_mut(&mut self.changes.session).retain(|key, _| IDENTITY.contains(&&**key));
    }

    /// Notes what to roll back to, and fixes the transaction's modes so that a new default does not move them.
    fn begin_change(&mut self) {
        self.before_transaction.get_or_insert_with(|| self.changes.clone());
        let modes = TRANSACTION_MODES.map(|mode| (mode.into(), self.get(mode).into()));
        Arc::make_mut(&mut self.changes.local).extend(modes);
    }

    pub fn is_changed_by_transaction(&self) -> bool {
        self.before_transaction.is_some()
    }

    pub fn end_transaction(&mut self, is_committed: bool) {
        match self.before_transaction.take() {
            Some(before) if !is_committed => self.changes = before,
            _ => self.changes.local = Arc::default(),
        }
    }

    /// Gives each setting that clients are told of, if it has changed since they last were.
    pub fn report(&mut self, mut tell: impl FnMut(&str, &str)) {
        for definition in DEFINITIONS.iter().filter(|definition| definition.is_reported) {
            let value = self.get(&definition.name.to_ascii_lowercase());
            if self.reported.get(definition.name).is_none_or(|reported| reported != value) {
                tell(definition.name, value);
                self.reported.insert(definition.name.into(), value.into());
            }
        }
    }

    pub fn search_path(&self, user: &str) -> Vec<String> {
        let names = kind::identifiers(self.get("search_path")).unwrap_or_default();
        names.into_iter().map(|name| if name == "$user" { user.into() } else { name }).collect()
    }

    pub fn style(&self) -> Style {
        let (output, order) = self.get("datestyle").split_once(", ").unwrap_or_default();
        Style {
            catalog: None,
            time_zone: TimeZone::named(self.get("timezone")).unwrap_or(TimeZone::UTC),
            date_style: match output {
                "Postgres" => DateStyle::Postgres,
                "SQL" => DateStyle::Sql,
                "German" => DateStyle::German,
                _ => DateStyle::Iso,
            },
            date_order: match order {
                "DMY" => DateOrder::Dmy,
                "YMD" => DateOrder::Ymd,
                _ => DateOrder::Mdy,
            },
            interval_style: match self.get("intervalstyle") {
                "postgres_verbose" => IntervalStyle::PostgresVerbose,
                "sql_standard" => IntervalStyle::SqlStandard,
                "iso_8601" => IntervalStyle::Iso8601,
                _ => IntervalStyle::Postgres,
            },
            extra_float_digits: self.get("extra_float_digits").parse().unwrap_or_default(),
            bytea_output: if self.get("bytea_output") == "escape" { ByteaOutput::Escape } else { ByteaOutput::Hex },
            ..Style::default()
        }
    }

    pub fn active(&self) -> Active {
        let timeout = |key| kind::duration(self.get(key)).filter(|limit| !limit.is_zero());
        Active {
            isolation: match self.get("transaction_isolation") {
                "serializable" => Isolation::Serializable,
                "repeatable read" => Isolation::RepeatableRead,
                _ => Isolation::ReadCommitted,
            },
            is_read_only: self.get("transaction_read_only") == "on",
            staleness: crate::staleness::parse(self.get("weft.read_only_staleness")).unwrap_or_default(),
            is_partitioned: self.get("weft.autocommit_dml_mode") == "PARTITIONED_NON_ATOMIC",
            transaction_timeout: timeout("transaction_timeout"),
            statement_timeout: timeout("statement_timeout"),
            lock_timeout: timeout("lock_timeout"),
            idle_timeout: timeout("idle_session_timeout"),
            idle_in_transaction_timeout: timeout("idle_in_transaction_session_timeout"),
            least_severity: match self.get("client_min_messages") {
                "error" => None,
                "warning" => Some(Severity::Warning),
                "notice" => Some(Severity::Notice),
                "log" => Some(Severity::Log),
                _ => Some(Severity::Debug),
            },
        }
    }
}
