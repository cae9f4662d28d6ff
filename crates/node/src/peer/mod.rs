//! Connections between nodes. One begins with a byte for its lane, then mutual TLS, then a greeting; after that it
//! carries frames, each a `u32` length and a postcard value.

mod frame;
mod greeting;
mod links;
mod server;
mod tls;
mod version;

pub(crate) use greeting::{Greeting, join};
pub(crate) use links::Links;
pub(crate) use server::serve;
pub(crate) use tls::PeerTls;
pub use tls::generate_secret;
