//! Every setting, in the order of their names.

use weft_functions::{SERVER_VERSION, SERVER_VERSION_NUMBER};
use weft_types::{SqlError, SqlResult};

use super::kind::Kind::{self, Boolean, Choice, Fixed, Integer, Memory, Milliseconds, Real, Text};
use super::{COMMIT_TIMESTAMP, READ_TIMESTAMP};

pub(super) struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    kind: Kind,
    /// Clients are told its value when they connect and whenever it changes.
    pub is_reported: bool,
    /// Other values are valid in PostgreSQL, but what they ask for is not built.
    allows_only_default: bool,
}

const fn setting(name: &'static str, default: &'static str, kind: Kind) -> Definition {
    Definition { name, default, kind, is_reported: false, allows_only_default: false }
}

impl Definition {
    const fn reported(self) -> Definition {
        Definition { is_reported: true, ..self }
    }

    const fn only_default(self) -> Definition {
        Definition { allows_only_default: true, ..self }
    }

    /// The usual spelling of a new value.
    pub fn check(&self, value: &str, current: &str) -> SqlResult<String> {
        let value = self.kind.check(self.name, value, current)?;
        if self.allows_only_default && value != self.default {
            return Err(SqlError::unsupported(format_args!("setting \"{}\" to \"{value}\"", self.name)));
        }
        Ok(value)
    }
}

const ISOLATION: Kind = Choice(&["serializable", "repeatable read", "read committed", "read uncommitted"]);
const SEVERITY: Kind = Choice(&["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"]);
const INTERVAL_STYLE: Kind = Choice(&["postgres", "postgres_verbose", "sql_standard", "iso_8601"]);

pub(super) const DEFINITIONS: &[Definition] = &[
    setting("application_name", "", Text).reported(),
    setting("array_nulls", "on", Boolean).only_default(),
    setting("block_size", "8192", Fixed),
    setting("bytea_output", "hex", Choice(&["escape", "hex"])),
    setting("check_function_bodies", "on", Boolean),
    setting("client_encoding", "UTF8", Kind::Encoding).reported(),
    setting("client_min_messages", "notice", SEVERITY),
    setting("DateStyle", "ISO, MDY", Kind::DateStyle).reported(),
    setting("default_table_access_method", "heap", Text).only_default(),
    setting("default_tablespace", "", Text).only_default(),
    setting("default_transaction_deferrable", "off", Boolean),
    setting("default_transaction_isolation", "serializable", ISOLATION),
    setting("default_transaction_read_only", "off", Boolean).reported(),
    setting("effective_cache_size", "4GB", Memory),
    setting("enable_bitmapscan", "on", Boolean),
    setting("enable_hashagg", "on", Boolean),
    setting("enable_hashjoin", "on", Boolean),
    setting("enable_indexonlyscan", "on", Boolean),
    setting("enable_indexscan", "on", Boolean),
    setting("enable_material", "on", Boolean),
    setting("enable_mergejoin", "on", Boolean),
    setting("enable_nestloop", "on", Boolean),
    setting("enable_seqscan", "on", Boolean),
    setting("enable_sort", "on", Boolean),
    setting("escape_string_warning", "on", Boolean),
    setting("extra_float_digits", "1", Integer(-15, 3)),
    setting("idle_in_transaction_session_timeout", "0", Milliseconds),
    setting("idle_session_timeout", "0", Milliseconds),
    setting("in_hot_standby", "off", Fixed).reported(),
    setting("integer_datetimes", "on", Fixed).reported(),
    setting("IntervalStyle", "postgres", INTERVAL_STYLE).reported(),
    setting("is_superuser", "off", Fixed).reported(),
    setting("jit", "off", Boolean),
    setting("lc_messages", "C", Text).only_default(),
    setting("lc_monetary", "C", Text).only_default(),
    setting("lc_numeric", "C", Text).only_default(),
    setting("lc_time", "C", Text).only_default(),
    setting("lock_timeout", "0", Milliseconds),
    setting("maintenance_work_mem", "64MB", Memory),
    setting("max_connections", "10000", Fixed),
    setting("max_function_args", "100", Fixed),
    setting("max_identifier_length", "63", Fixed),
    setting("max_index_keys", "32", Fixed),
    setting("max_parallel_workers_per_gather", "2", Integer(0, 1024)),
    setting("max_prepared_transactions", "0", Fixed),
    setting("password_encryption", "scram-sha-256", Choice(&["md5", "scram-sha-256"])).only_default(),
    setting("plan_cache_mode", "auto", Choice(&["auto", "force_generic_plan", "force_custom_plan"])),
    setting("random_page_cost", "4", Real),
    setting("role", "none", Text).only_default(),
    setting("row_security", "on", Boolean),
    setting("scram_iterations", "4096", Integer(1, i32::MAX)).only_default().reported(),
    setting("search_path", "\"$user\", public", Kind::Identifiers).reported(),
    setting("server_encoding", "UTF8", Fixed).reported(),
    setting("server_version", SERVER_VERSION, Fixed).reported(),
    setting("server_version_num", SERVER_VERSION_NUMBER, Fixed),
    setting("session_authorization", "", Kind::Unchanged).reported(),
    setting("session_replication_role", "origin", Choice(&["origin", "replica", "local"])).only_default(),
    setting("standard_conforming_strings", "on", Boolean).only_default().reported(),
    setting("statement_timeout", "0", Milliseconds),
    setting("synchronize_seqscans", "on", Boolean),
    setting("synchronous_commit", "on", Choice(&["local", "remote_write", "remote_apply", "on", "off"])),
    setting("TimeZone", "UTC", Kind::TimeZone).reported(),
    setting("transaction_deferrable", "off", Boolean),
    setting("transaction_isolation", "serializable", ISOLATION),
    setting("transaction_read_only", "off", Boolean),
    setting("transaction_timeout", "0", Milliseconds).only_default(),
    setting("weft.autocommit_dml_mode", "TRANSACTIONAL", Choice(&["TRANSACTIONAL", "PARTITIONED_NON_ATOMIC"]))
        .only_default(),
    setting(COMMIT_TIMESTAMP, "", Fixed),
    setting("weft.engine", "auto", Choice(&["auto", "row", "batch"])),
    setting("weft.read_only_staleness", "STRONG", Kind::Staleness),
    setting(READ_TIMESTAMP, "", Fixed),
    setting("work_mem", "4MB", Memory),
    setting("xmloption", "content", Choice(&["content", "document"])),
];
