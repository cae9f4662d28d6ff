//! Typed tables, whose columns are those of a composite type.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Object, Table, TableKind};
use weft_parser::ast;
use weft_types::SqlResult;

use super::column::push_column;
use super::copy::bare_copy;
use crate::ddl::{Ddl, fail};

impl Ddl<'_> {
    fn composite_named(&self, name: &ast::TypeName) -> SqlResult<Arc<Table>> {
        let ty = self.resolve_type(name)?.0;
        self.require_type(ty)?;
        match self.catalog().whole_object(ty.oid()) {
            Some(Object::Table(composite))
                if composite.kind == TableKind::Composite && composite.row_type.oid == ty.oid() =>
            {
                Ok(composite.clone())
            }
            _ => fail!(WRONG_OBJECT_TYPE, "type {ty} is not a composite type"),
        }
    }

    pub(super) fn take_columns_of_type(&self, table: &mut Table, name: &ast::TypeName) -> SqlResult<()> {
        let composite = self.composite_named(name)?;
        table.of_type = Some(composite.oid);
        composite.visible_columns().try_for_each(|(_, column)| push_column(table, bare_copy(column)).map(drop))
    }

    /// `OF type`, or with `None`, `NOT OF`.
    pub(super) fn set_type_of(&mut self, table: &Table, name: Option<&ast::TypeName>) -> SqlResult<()> {
        let composite = name.map(|name| self.composite_named(name)).transpose()?;
        let shape = |table: &Table| table.visible_columns().map(|(_, column)| bare_copy(column)).collect_vec();
        match &composite {
            None if table.of_type.is_none() => fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a typed table", table.name),
            Some(_) if !table.inherits.is_empty() => fail!(WRONG_OBJECT_TYPE, "typed tables cannot inherit"),
            Some(composite) if shape(composite) != shape(table) => {
                fail!(
                    DATATYPE_MISMATCH,
                    "the columns of table \"{}\" differ from those of type {}",
                    table.name,
                    composite.name
                )
            }
            _ => self.edit_table(table.oid, |table| table.of_type = composite.map(|composite| composite.oid)),
        }
    }
}
