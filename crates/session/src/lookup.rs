//! The catalog, for reading and printing values.

use std::sync::Arc;

use weft_catalog::{Catalog, Scope};
use weft_types::{CatalogLookup, Oid, RegKind, SqlError, SqlResult, Style, Type, Value, quote_identifier};

pub(crate) struct Lookup {
    pub catalog: Arc<Catalog>,
    pub scope: Arc<Scope>,
}

impl CatalogLookup for Lookup {
    fn object_name(&self, kind: RegKind, oid: Oid) -> Option<String> {
        self.catalog.relation(oid).filter(|_| kind == RegKind::Class).map(|found| quote_identifier(found.name()).into())
    }

    fn object_oid(&self, kind: RegKind, name: &str) -> SqlResult<Oid> {
        match kind {
            RegKind::Class => Ok(self.catalog.resolve_text(&self.scope, name)?.oid()),
            _ => Err(SqlError::unsupported(format_args!("a name as {}", kind.ty()))),
        }
    }

    fn type_named(&self, name: &str) -> SqlResult<(Type, weft_types::Typmod)> {
        Err(SqlError::unsupported(format_args!("the type name {name}")))
    }

    fn check_domain(&self, _: Type, _: &Value, _: &Style) -> SqlResult<()> {
        Err(SqlError::unsupported("a domain"))
    }
}
