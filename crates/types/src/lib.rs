//! SQL types, values and errors, with PostgreSQL's meaning.
//!
//! A [`Value`] describes itself, so printing, comparing and encoding one needs no [`Type`]; reading one does.
//! A type describes itself too: a user's carries its whole definition, and a domain's values are those of its base.
//! A value has five outside forms: text and binary for clients, a cell and a key for storage, and an Arrow slot.
//!
//! # Invariants
//! - Keys sort as values do, equal values have one key, and no key is a prefix of another (`keys_sort_as_values_do`).
//! - Equal values hash alike (`equal_values_hash_alike`).
//! - Every form but the key gives back the identical value (`forms_give_back_the_value`).
//! - Cells and keys are on disk: changing their bytes takes a new format version (`stored_bytes_are_fixed`).

mod array;
pub mod arrow;
mod blob;
mod cell;
mod charset;
mod coerce;
mod collation;
pub mod datetime;
mod encoded;
mod enumeration;
mod error;
mod io;
pub mod json;
mod key;
mod lookup;
mod numeric;
mod quote;
mod range;
mod record;
pub mod regex;
pub mod search;
mod sql_state;
mod sql_type;
mod style;
#[cfg(test)]
mod tests;
mod typmod;
mod user_type;
mod value;

pub use array::{Array, Dimension};
pub use blob::{Blob, Text};
pub use charset::Charset;
pub use collation::Collation;
pub use datetime::{Date, Interval, Time, TimeTz, TimeZone, Timestamp, TimestampTz};
pub use encoded::{EPSILON, Encoding, Figure, Hstore, Network, Point};
pub use enumeration::Enum;
pub use error::{ErrorFields, Notice, Severity, SqlError, SqlResult};
pub use io::{NAME_BYTES_MAX, parse_bool, parse_hex, utf8, with_length_prefix, write_hex};
pub use json::Jsonb;
pub use key::{KeyOrder, NON_NULL_KEYS, skip_key};
pub use lookup::{CatalogLookup, RegKind};
pub use numeric::{Numeric, Rounding};
pub use quote::{keywords, quote_identifier, quote_literal};
pub use range::{Edge, Ranges, Side, Span};
pub use record::Record;
pub use sql_state::SqlState;
pub use sql_type::{Category, Element, Oid, RANGE_TYPES, Type};
pub use style::{ByteaOutput, DateOrder, DateStyle, IntervalStyle, Style};
pub use typmod::{NO_TYPMOD, Typmod};
pub use user_type::{Field, Label, TypeDefinition, TypeKind, UserType};
pub use value::Value;
