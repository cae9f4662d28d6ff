//! Which version of the peer protocol two nodes speak to each other.
//!
//! A release speaks a range of versions that includes the newest of the release before, so nodes can be upgraded one at
//! a time. These two numbers open every connection, and their encoding never changes.

use std::fmt;

use weft_replica::protocol::VERSION;

#[derive(Clone, Copy, Debug)]
pub(super) struct Versions {
    pub oldest: u32,
    pub newest: u32,
}

impl Versions {
    pub const OWN: Versions = Versions { oldest: 1, newest: VERSION };

    /// The newest that both speak. The refusal is worded for the caller's log.
    pub fn agree(self, caller: Versions) -> Result<u32, String> {
        let version = self.newest.min(caller.newest);
        let fault = match () {
            () if version < self.oldest => "too old",
            () if version < caller.oldest => "too new",
            () => return Ok(version),
        };
        let release = env!("CARGO_PKG_VERSION");
        Err(format!(
            "this node is {fault}: it speaks {caller} of the peer protocol, and that node, which is Weft {release}, speaks {self}"
        ))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Versions { oldest, newest } if oldest == newest => write!(formatter, "version {newest}"),
            Versions { oldest, newest } => write!(formatter, "versions {oldest} to {newest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_releases_agree_and_others_are_refused_by_name() {
        let [first, second, third] = [(1, 1), (1, 2), (2, 3)].map(|(oldest, newest)| Versions { oldest, newest });
        assert_eq!([first.agree(second), third.agree(second), third.agree(third)], [Ok(1), Ok(2), Ok(3)]);
        assert!(third.agree(first).unwrap_err().starts_with("this node is too old: it speaks version 1 of"));
        assert!(first.agree(third).unwrap_err().starts_with("this node is too new: it speaks versions 2 to 3 of"));
    }
}
