//! Every setting, in the order of their names.

use weft_functions::{SERVER_VERSION, SERVER_VERSION_NUMBER};
use weft_types::{SqlError, SqlResult};

use super::kind::Kind::{self, Boolean, Choice, Fixed, Integer, Memory, Milliseconds, Real, Text};
use super::{COMMIT_TIMESTAMP, READ_TIMESTAMP};

pub(super) struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    pub kind: Kind,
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
    setting("backslash_quote", "safe_encoding", Choice(&["safe_encoding", "on", "off"])).only_default(),
    setting("block_size", "8192", Fixed),
    setting("bytea_output", "hex", Choice(&["escape", "hex"])),
    setting("check_function_bodies", "on", Boolean),
    setting("client_encoding", "UTF8", Kind::Encoding).reported(),
    setting("client_min_messages", "notice", SEVERITY),
    setting("constraint_exclusion", "partition", Choice(&["partition", "on", "off"])),
    setting("cpu_index_tuple_cost", "0.005", Real),
    setting("cpu_operator_cost", "0.0025", Real),
    setting("cpu_tuple_cost", "0.01", Real),
    setting("cursor_tuple_fraction", "0.1", Real),
    setting("data_checksums", "on", Fixed),
    setting("DateStyle", "ISO, MDY", Kind::DateStyle).reported(),
    setting("deadlock_timeout", "1s", Milliseconds),
    setting("debug_parallel_query", "off", Boolean),
    setting("default_statistics_target", "100", Integer(0, i32::MAX)),
    setting("default_table_access_method", "heap", Text).only_default(),
    setting("default_tablespace", "", Text).only_default(),
    setting("default_text_search_config", "pg_catalog.english", Text),
    setting("default_toast_compression", "pglz", Choice(&["pglz", "lz4"])),
    setting("default_transaction_deferrable", "off", Boolean),
    setting("default_transaction_isolation", "serializable", ISOLATION),
    setting("default_transaction_read_only", "off", Boolean).reported(),
    setting("default_with_oids", "off", Boolean).only_default(),
    setting("effective_cache_size", "4GB", Memory),
    setting("effective_io_concurrency", "16", Integer(0, i32::MAX)),
    setting("enable_async_append", "on", Boolean),
    setting("enable_bitmapscan", "on", Boolean),
    setting("enable_distinct_reordering", "on", Boolean),
    setting("enable_gathermerge", "on", Boolean),
    setting("enable_group_by_reordering", "on", Boolean),
    setting("enable_hashagg", "on", Boolean),
    setting("enable_hashjoin", "on", Boolean),
    setting("enable_incremental_sort", "on", Boolean),
    setting("enable_indexonlyscan", "on", Boolean),
    setting("enable_indexscan", "on", Boolean),
    setting("enable_material", "on", Boolean),
    setting("enable_memoize", "on", Boolean),
    setting("enable_mergejoin", "on", Boolean),
    setting("enable_nestloop", "on", Boolean),
    setting("enable_parallel_append", "on", Boolean),
    setting("enable_parallel_hash", "on", Boolean),
    setting("enable_partition_pruning", "on", Boolean),
    setting("enable_partitionwise_aggregate", "off", Boolean),
    setting("enable_partitionwise_join", "off", Boolean),
    setting("enable_presorted_aggregate", "on", Boolean),
    setting("enable_self_join_elimination", "on", Boolean),
    setting("enable_seqscan", "on", Boolean),
    setting("enable_sort", "on", Boolean),
    setting("enable_tidscan", "on", Boolean),
    setting("escape_string_warning", "on", Boolean),
    setting("extra_float_digits", "1", Integer(-15, 3)),
    setting("from_collapse_limit", "8", Integer(0, i32::MAX)),
    setting("geqo", "on", Boolean),
    setting("geqo_threshold", "12", Integer(0, i32::MAX)),
    setting("hash_mem_multiplier", "2", Real),
    setting("idle_in_transaction_session_timeout", "0", Milliseconds),
    setting("idle_session_timeout", "0", Milliseconds),
    setting("in_hot_standby", "off", Fixed).reported(),
    setting("integer_datetimes", "on", Fixed).reported(),
    setting("IntervalStyle", "postgres", INTERVAL_STYLE).reported(),
    setting("is_superuser", "off", Fixed).reported(),
    setting("jit", "off", Boolean),
    setting("jit_above_cost", "100000", Real),
    setting("join_collapse_limit", "8", Integer(0, i32::MAX)),
    setting("lc_messages", "C", Text),
    setting("lc_monetary", "C", Text).only_default(),
    setting("lc_numeric", "C", Text).only_default(),
    setting("lc_time", "C", Text).only_default(),
    setting("lock_timeout", "0", Milliseconds),
    setting("log_duration", "off", Boolean),
    setting("log_min_messages", "warning", SEVERITY),
    setting("log_statement", "none", Choice(&["none", "ddl", "mod", "all"])).only_default(),
    setting("maintenance_work_mem", "64MB", Memory),
    setting("max_connections", "10000", Fixed),
    setting("max_function_args", "100", Fixed),
    setting("max_identifier_length", "63", Fixed),
    setting("max_index_keys", "32", Fixed),
    setting("max_parallel_maintenance_workers", "2", Integer(0, i32::MAX)),
    setting("max_parallel_workers", "8", Integer(0, i32::MAX)),
    setting("max_parallel_workers_per_gather", "2", Integer(0, 1024)),
    setting("max_prepared_transactions", "0", Fixed),
    setting("max_stack_depth", "2MB", Memory),
    setting("min_parallel_index_scan_size", "64", Integer(0, i32::MAX)),
    setting("min_parallel_table_scan_size", "1024", Integer(0, i32::MAX)),
    setting("parallel_leader_participation", "on", Boolean),
    setting("parallel_setup_cost", "1000", Real),
    setting("parallel_tuple_cost", "0.1", Real),
    setting("password_encryption", "scram-sha-256", Choice(&["md5", "scram-sha-256"])).only_default(),
    setting("pg_trgm.similarity_threshold", "0.3", Real),
    setting("pg_trgm.strict_word_similarity_threshold", "0.5", Real),
    setting("pg_trgm.word_similarity_threshold", "0.6", Real),
    setting("plan_cache_mode", "auto", Choice(&["auto", "force_generic_plan", "force_custom_plan"])),
    setting("quote_all_identifiers", "off", Boolean).only_default(),
    setting("random_page_cost", "4", Real),
    setting("role", "none", Text),
    setting("row_security", "on", Boolean),
    setting("scram_iterations", "4096", Integer(1, i32::MAX)).only_default().reported(),
    setting("search_path", "\"$user\", public", Kind::Identifiers).reported(),
    setting("seq_page_cost", "1", Real),
    setting("server_encoding", "UTF8", Fixed).reported(),
    setting("server_version", SERVER_VERSION, Fixed).reported(),
    setting("server_version_num", SERVER_VERSION_NUMBER, Fixed),
    setting("session_authorization", "", Text).reported(),
    setting("session_replication_role", "origin", Choice(&["origin", "replica", "local"])),
    setting("ssl", "on", Fixed),
    setting("standard_conforming_strings", "on", Boolean).only_default().reported(),
    setting("statement_timeout", "0", Milliseconds),
    setting("superuser_reserved_connections", "0", Fixed),
    setting("synchronize_seqscans", "on", Boolean),
    setting("synchronous_commit", "on", Choice(&["local", "remote_write", "remote_apply", "on", "off"])),
    setting("tcp_keepalives_count", "0", Integer(0, i32::MAX)),
    setting("tcp_keepalives_idle", "0", Integer(0, i32::MAX)),
    setting("tcp_keepalives_interval", "0", Integer(0, i32::MAX)),
    setting("temp_buffers", "8MB", Memory),
    setting("temp_tablespaces", "", Text).only_default(),
    setting("TimeZone", "UTC", Kind::TimeZone).reported(),
    setting("timezone_abbreviations", "Default", Text).only_default(),
    setting("track_activity_query_size", "1kB", Fixed),
    setting("track_counts", "on", Boolean),
    setting("track_io_timing", "off", Boolean),
    setting("transaction_deferrable", "off", Boolean),
    setting("transaction_isolation", "serializable", ISOLATION),
    setting("transaction_read_only", "off", Boolean),
    setting("transaction_timeout", "0", Milliseconds),
    setting("transform_null_equals", "off", Boolean).only_default(),
    setting("wal_level", "replica", Fixed),
    setting("weft.autocommit_dml_mode", "TRANSACTIONAL", Choice(&["TRANSACTIONAL", "PARTITIONED_NON_ATOMIC"])),
    setting(COMMIT_TIMESTAMP, "", Fixed),
    setting("weft.engine", "auto", Choice(&["auto", "row", "batch"])),
    setting("weft.read_only_staleness", "STRONG", Kind::Staleness),
    setting(READ_TIMESTAMP, "", Fixed),
    setting("work_mem", "4MB", Memory),
    setting("xmlbinary", "base64", Choice(&["base64", "hex"])),
    setting("xmloption", "content", Choice(&["content", "document"])),
];
