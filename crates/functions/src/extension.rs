//! The extensions that are part of the program, and which of the built-in functions belong to them.

use weft_types::Type;

use crate::{Function, functions};

pub struct AvailableExtension {
    pub name: &'static str,
    pub version: &'static str,
    pub comment: &'static str,
    /// Whether every database has it from the start.
    pub is_installed: bool,
}

const fn available(name: &'static str, version: &'static str, comment: &'static str) -> AvailableExtension {
    AvailableExtension { name, version, comment, is_installed: false }
}

pub const PLPGSQL_COMMENT: &str = "PL/pgSQL procedural language";

pub const AVAILABLE_EXTENSIONS: &[AvailableExtension] = &[
    available("btree_gin", "1.3", "support for indexing common datatypes in GIN"),
    available("btree_gist", "1.8", "support for indexing common datatypes in GiST"),
    available("citext", "1.8", "data type for case-insensitive character strings"),
    available("hstore", "1.8", "data type for storing sets of (key, value) pairs"),
    available("pg_stat_statements", "1.12", "track execution statistics of all SQL statements executed"),
    available("pg_trgm", "1.6", "text similarity measurement and index searching based on trigrams"),
    available("pgcrypto", "1.4", "cryptographic functions"),
    AvailableExtension { is_installed: true, ..available("plpgsql", "1.0", PLPGSQL_COMMENT) },
    available("uuid-ossp", "1.1", "generate universally unique identifiers (UUIDs)"),
    AvailableExtension { is_installed: true, ..available("weft", "1.0", "the cluster's nodes and splits") },
];

/// The extension that a built-in function belongs to in PostgreSQL, whose schema may therefore qualify it.
pub fn extension_of(function: &str) -> Option<&'static str> {
    match function {
        "digest" | "hmac" | "gen_random_bytes" => Some("pgcrypto"),
        _ if ["uuid_generate_", "uuid_ns_", "uuid_nil"].iter().any(|start| function.starts_with(start)) => {
            Some("uuid-ossp")
        }
        _ => functions(function).first()?.needed_extension(),
    }
}

impl Function {
    /// Such a function exists only in a database that has the extension, where it makes some calls ambiguous.
    pub fn needed_extension(&self) -> Option<&'static str> {
        match self.name {
            _ if self.returns == Type::Hstore || self.args.contains(&Type::Hstore) => Some("hstore"),
            "%" | "<%" | "%>" | "<<%" | "%>>" | "<->" | "<<->" | "<->>" | "<<<->" | "<->>>" => {
                (self.args == [Type::Text, Type::Text]).then_some("pg_trgm")
            }
            "similarity" | "word_similarity" | "strict_word_similarity" | "show_trgm" | "show_limit" | "set_limit" => {
                Some("pg_trgm")
            }
            _ => None,
        }
    }
}
