//! Privileges, and the lists that grant them.

use std::ops::{BitAnd, BitOr, Sub};

use serde::{Deserialize, Serialize};
use weft_types::Oid;

use crate::PUBLIC;

/// A set of privileges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u16);

macro_rules! privileges {
    ($($name:ident = $bit:literal, $letter:literal;)*) => {
        impl Privileges {
            $(pub const $name: Privileges = Privileges(1 << $bit);)*

            /// Each with its name and its letter in an `aclitem`, in the order that PostgreSQL prints them.
            pub const EACH: &[(Privileges, &str, char)] = &[$((Privileges::$name, stringify!($name), $letter)),*];
        }
    };
}

privileges! {
    INSERT = 0, 'a'; SELECT = 1, 'r'; UPDATE = 2, 'w'; DELETE = 3, 'd'; TRUNCATE = 4, 'D'; REFERENCES = 5, 'x';
    TRIGGER = 6, 't'; EXECUTE = 7, 'X'; USAGE = 8, 'U'; CREATE = 9, 'C'; TEMPORARY = 10, 'T'; CONNECT = 11, 'c';
    MAINTAIN = 14, 'm';
}

impl Privileges {
    pub const NONE: Privileges = Privileges(0);
    /// Those that can be granted on a column.
    pub const OF_COLUMN: Privileges = Privileges(0b10_0111);

    /// In any case.
    pub fn from_name(name: &str) -> Option<Privileges> {
        let name = if name.eq_ignore_ascii_case("temp") { "temporary" } else { name };
        Privileges::EACH.iter().find(|each| each.1.eq_ignore_ascii_case(name)).map(|each| each.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, other: Privileges) -> bool {
        (other - self).is_empty()
    }

    pub fn intersects(self, other: Privileges) -> bool {
        !(self & other).is_empty()
    }
}

impl BitOr for Privileges {
    type Output = Privileges;

    fn bitor(self, other: Privileges) -> Privileges {
        Privileges(self.0 | other.0)
    }
}

impl BitAnd for Privileges {
    type Output = Privileges;

    fn bitand(self, other: Privileges) -> Privileges {
        Privileges(self.0 & other.0)
    }
}

impl Sub for Privileges {
    type Output = Privileges;

    fn sub(self, other: Privileges) -> Privileges {
        Privileges(self.0 & !other.0)
    }
}

/// The kinds of object that have privileges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AclKind {
    Table,
    Sequence,
    Routine,
    Type,
    Schema,
    Database,
}

impl AclKind {
    pub fn all_privileges(self) -> Privileges {
        use Privileges as P;
        match self {
            AclKind::Table => P::OF_COLUMN | P::DELETE | P::TRUNCATE | P::TRIGGER | P::MAINTAIN,
            AclKind::Sequence => P::SELECT | P::UPDATE | P::USAGE,
            AclKind::Routine => P::EXECUTE,
            AclKind::Type => P::USAGE,
            AclKind::Schema => P::USAGE | P::CREATE,
            AclKind::Database => P::CREATE | P::TEMPORARY | P::CONNECT,
        }
    }

    /// What an object has until something is granted or revoked.
    pub fn default_acl(self, owner: Oid) -> Acl {
        let public = match self {
            AclKind::Routine | AclKind::Type => self.all_privileges(),
            AclKind::Database => Privileges::TEMPORARY | Privileges::CONNECT,
            _ => Privileges::NONE,
        };
        let mut acl = Acl::default();
        acl.grant(Grant::new(PUBLIC, owner, public));
        acl.grant(Grant::new(owner, owner, self.all_privileges()));
        acl
    }
}

/// An `aclitem`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: Oid,
    pub grantor: Oid,
    pub privileges: Privileges,
    /// Those of `privileges` that the grantee may pass on.
    pub grantable: Privileges,
}

impl Grant {
    pub fn new(grantee: Oid, grantor: Oid, privileges: Privileges) -> Grant {
        Grant { grantee, grantor, privileges, grantable: Privileges::NONE }
    }
}

/// At most one grant for each grantee and grantor, and none that is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acl(pub Vec<Grant>);

impl Acl {
    pub fn grant(&mut self, grant: Grant) {
        match self.0.iter_mut().find(|old| (old.grantee, old.grantor) == (grant.grantee, grant.grantor)) {
            Some(old) => {
                (old.privileges, old.grantable) = (old.privileges | grant.privileges, old.grantable | grant.grantable)
            }
            None if grant.privileges.is_empty() => {}
            None => self.0.push(grant),
        }
    }

    /// Takes away the privileges and grant options of `revoked`. Gives the grant options that were held.
    pub fn revoke(&mut self, revoked: Grant) -> Privileges {
        let is_same = |old: &&mut Grant| (old.grantee, old.grantor) == (revoked.grantee, revoked.grantor);
        let Some(old) = self.0.iter_mut().find(is_same) else { return Privileges::NONE };
        let lost = old.grantable & (revoked.privileges | revoked.grantable);
        (old.privileges, old.grantable) = (old.privileges - revoked.privileges, old.grantable - lost);
        self.0.retain(|grant| !grant.privileges.is_empty());
        lost
    }

    /// What any of `roles`, or everyone, holds: the privileges, and those that may be passed on.
    pub fn held_by(&self, roles: &[Oid]) -> (Privileges, Privileges) {
        let grants = self.0.iter().filter(|grant| grant.grantee == PUBLIC || roles.contains(&grant.grantee));
        grants
            .fold(Default::default(), |(held, grantable), grant| (held | grant.privileges, grantable | grant.grantable))
    }

    pub fn names(&self, role: Oid) -> bool {
        self.0.iter().any(|grant| grant.grantee == role || grant.grantor == role)
    }

    /// For a change of owner.
    pub fn replace_role(&mut self, old: Oid, new: Oid) {
        let replace = |role| if role == old { new } else { role };
        for grant in std::mem::take(&mut self.0) {
            self.grant(Grant { grantee: replace(grant.grantee), grantor: replace(grant.grantor), ..grant });
        }
    }
}
