//! What nodes say to each other. The encoding has no field tags, so any change here takes a new [`VERSION`]; the
//! types that commands and split states also hold are part of the stored formats too.

mod gateway;
mod group;
mod peer;
mod split;
mod transaction;

pub use crate::intent::Intent;
pub use crate::liveness::Epoch;
pub use gateway::*;
pub use group::*;
pub use peer::*;
pub use split::*;
pub use transaction::*;

pub const VERSION: u32 = 1;
