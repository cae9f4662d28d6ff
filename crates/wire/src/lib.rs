//! PostgreSQL's wire protocol, versions 3.0 and 3.2.
//!
//! pgwire negotiates TLS, decodes the start-up messages and runs SCRAM. After that, messages are read where they lie in
//! the input buffer and written straight into the output buffer, which allocates nothing and lets bad UTF-8 be refused.
//!
//! # Invariants
//! - Output is sent at Sync, at Flush, after an error and when the buffer is full: a short query costs one write.
//! - A result is produced no faster than the client reads it.
//! - After an error in the extended protocol, every message up to the next Sync is skipped.
//! - A panic ends its statement, with XX000, and nothing more.
//! - Buffers grow with what a client really sends, not with what it announces.

mod cancel;
mod certificate;
mod connection;
mod frontend;
mod lobby;
mod output;
mod server;
mod socket;
mod startup;

pub use certificate::{Certificate, CurrentCertificate};
pub use lobby::Lobby;
pub use server::{WireConfig, serve};
