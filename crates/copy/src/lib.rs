//! Reads and writes the text, CSV and binary formats of `COPY`, as PostgreSQL 18 does.
//!
//! # Invariants
//! - The rows that a [`Reader`] gives do not depend on where its input was cut into messages, and it looks at each byte
//!   a fixed number of times (`rows_survive_any_cutting`).
//! - An error in the data names its line.
//!
//! This crate does no I/O and knows no types: a field is text or bytes.

mod encoder;
mod fields;
mod lines;
mod options;
mod reader;

pub use encoder::Encoder;
pub use options::{Direction, OnError, Options};
pub use reader::Reader;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

/// The control characters that the text format writes as a backslash and a letter.
const ESCAPES: [(u8, u8); 6] = [(8, b'b'), (12, b'f'), (b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (11, b'v')];

#[cfg(test)]
mod tests;
