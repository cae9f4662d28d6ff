//! What reading and printing values needs of the catalog: the names of objects, and the constraints of domains.

use std::fmt;

use crate::search::Language;
use crate::{Oid, SqlError, SqlResult, Style, Type, TypeDefinition, TypeKind, Value};

/// The kind of object whose OID a `reg` type holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RegKind {
    Class,
    Type,
    Proc,
    Procedure,
    Oper,
    Operator,
    Namespace,
    Role,
    Collation,
    Config,
    Dictionary,
}

impl RegKind {
    pub const ALL: [RegKind; 11] = {
        use RegKind::*;
        [Class, Type, Proc, Procedure, Oper, Operator, Namespace, Role, Collation, Config, Dictionary]
    };

    /// Whether its objects are those of full-text search, which are all built in and need no catalog.
    pub fn is_of_search(self) -> bool {
        matches!(self, RegKind::Config | RegKind::Dictionary)
    }

    pub fn ty(self) -> Type {
        match self {
            RegKind::Class => Type::RegClass,
            RegKind::Type => Type::RegType,
            RegKind::Proc => Type::RegProc,
            RegKind::Procedure => Type::RegProcedure,
            RegKind::Oper => Type::RegOper,
            RegKind::Operator => Type::RegOperator,
            RegKind::Namespace => Type::RegNamespace,
            RegKind::Role => Type::RegRole,
            RegKind::Collation => Type::RegCollation,
            RegKind::Config => Type::RegConfig,
            RegKind::Dictionary => Type::RegDictionary,
        }
    }

    pub(crate) fn parse(self, text: &str, style: &Style) -> SqlResult<Oid> {
        match text {
            "-" => Ok(0),
            _ if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) => crate::io::parse_oid(text),
            _ if self.is_of_search() => Ok(Language::named(self, text)?.identity(self).0),
            _ => style.catalog()?.object_oid(self, text),
        }
    }

    pub(crate) fn print(self, oid: Oid, style: &Style) -> String {
        let builtin = || Type::from_oid(oid).filter(|_| self == RegKind::Type).map(|ty| ty.to_string());
        match oid {
            0 if matches!(self, RegKind::Oper | RegKind::Operator) => "0".into(),
            0 => "-".into(),
            _ if self.is_of_search() => {
                Language::from_oid(self, oid).map_or(oid.to_string(), |own| own.identity(self).1.into())
            }
            _ => {
                builtin().or_else(|| style.catalog.as_ref()?.object_name(self, oid)).unwrap_or_else(|| oid.to_string())
            }
        }
    }
}

/// The catalog as one statement sees it.
pub trait CatalogLookup: std::any::Any + Send + Sync {
    /// Quoted and qualified as far as the search path needs.
    fn object_name(&self, kind: RegKind, oid: Oid) -> Option<String>;
    fn object_oid(&self, kind: RegKind, name: &str) -> SqlResult<Oid>;
    /// Reads a type as SQL writes it.
    fn type_named(&self, name: &str) -> SqlResult<(Type, crate::Typmod)>;
    /// Checks the constraints of this one domain, not those of a domain under it.
    fn check_domain(&self, domain: Type, value: &Value, style: &Style) -> SqlResult<()>;
}

impl fmt::Debug for dyn CatalogLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("catalog")
    }
}

impl Style {
    pub fn catalog(&self) -> SqlResult<&dyn CatalogLookup> {
        self.catalog.as_deref().ok_or_else(|| SqlError::unsupported("reading the catalog here"))
    }
}

impl Type {
    pub fn reg_kind(self) -> Option<RegKind> {
        RegKind::ALL.into_iter().find(|kind| kind.ty() == self)
    }
}

impl Value {
    /// Checks the constraints of `ty`, if it is a domain, and of every domain under it.
    pub fn check_domain(&self, ty: Type, style: &Style) -> SqlResult<()> {
        let Some(&TypeDefinition { kind: TypeKind::Domain { base, .. }, .. }) = ty.definition() else { return Ok(()) };
        self.check_domain(base, style)?;
        style.catalog()?.check_domain(ty, self, style)
    }

    /// Like [`Value::check_domain`], and also for elements and fields. A value from a client's binary form needs it.
    #[inline]
    pub fn check_all_domains(&self, ty: Type, style: &Style) -> SqlResult<()> {
        if ty.contains(Type::is_domain) { self.check_members(ty, style) } else { Ok(()) }
    }

    fn check_members(&self, ty: Type, style: &Style) -> SqlResult<()> {
        match self {
            Value::Array(array) => {
                array.values().iter().try_for_each(|value| value.check_all_domains(array.element(), style))?;
            }
            Value::Record(record) => {
                let mut members = record.values().iter().zip(record.fields());
                members.try_for_each(|(value, field)| value.check_all_domains(field.ty, style))?;
            }
            _ => {}
        }
        self.check_domain(ty, style)
    }
}
