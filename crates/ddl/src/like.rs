//! `CREATE TABLE ... (LIKE source)`. Constraints and indexes are copied as the syntax that would define them.

use weft_catalog::{Column, ColumnDefault, Index, KeyColumn, Relation, Table};
use weft_parser::ast::{self, ConstrType, SortByDir, SortByNulls};
use weft_parser::{NodeEnum, parse_expression, rename_identifier, string_node};
use weft_types::{SqlResult, sql_error};

use crate::column::{plain_column, push_column};
use crate::ddl::{Ddl, required};

/// The bits of the clause's options. The others name what no table has.
const CONSTRAINTS: u32 = 1 << 2;
const DEFAULTS: u32 = 1 << 3;
const IDENTITY: u32 = 1 << 5;
const INDEXES: u32 = 1 << 6;

/// What is left to add to a table once it has its columns.
#[derive(Default)]
pub(crate) struct Additions {
    pub constraints: Vec<ast::Constraint>,
    pub indexes: Vec<ast::IndexStmt>,
}

/// A table that is being copied, and the name of the copy.
struct Source<'a> {
    table: &'a Table,
    new_name: &'a str,
}

impl Source<'_> {
    fn expression(&self, text: &str) -> SqlResult<Option<Box<ast::Node>>> {
        Ok(Some(Box::new(parse_expression(&rename_identifier(text, &self.table.name, self.new_name, true))?)))
    }

    fn derivation(&self, slot: usize) -> SqlResult<Option<Box<ast::Node>>> {
        self.table.columns[slot].derivation.as_ref().map_or(Ok(None), |derived| self.expression(&derived.expression))
    }

    fn element(&self, key: &KeyColumn) -> SqlResult<ast::Node> {
        let (name, expr) = (self.table.columns[key.slot].name.clone(), self.derivation(key.slot)?);
        let mut element = ast::IndexElem { name, expr, ..Default::default() };
        element.set_ordering(if key.descending { SortByDir::SortbyDesc } else { SortByDir::SortbyAsc });
        element.set_nulls_ordering(if key.nulls_first {
            SortByNulls::SortbyNullsFirst
        } else {
            SortByNulls::SortbyNullsLast
        });
        Ok(ast::Node { node: Some(NodeEnum::IndexElem(Box::new(element))) })
    }

    fn copy_index(&self, index: &Index, additions: &mut Additions) -> SqlResult<()> {
        let keys = index.declared_key().iter().map(|key| self.element(key)).collect::<SqlResult<_>>()?;
        let including = index.include.iter().map(|&slot| string_node(&self.table.columns[slot].name)).collect();
        let nulls_not_distinct = index.nulls_not_distinct;
        if index.is_constraint {
            let kind = if index.is_primary { ConstrType::ConstrPrimary } else { ConstrType::ConstrUnique };
            additions.constraints.push(ast::Constraint { keys, including, nulls_not_distinct, ..constraint(kind) });
        } else {
            additions.indexes.push(ast::IndexStmt {
                access_method: "btree".into(),
                index_params: keys,
                index_including_params: including,
                where_clause: index.predicate.map_or(Ok(None), |slot| self.derivation(slot))?,
                unique: index.is_unique,
                nulls_not_distinct,
                ..Default::default()
            });
        }
        Ok(())
    }
}

fn constraint(kind: ConstrType) -> ast::Constraint {
    ast::Constraint { contype: kind.into(), is_enforced: true, location: -1, ..Default::default() }
}

impl Ddl<'_> {
    pub async fn copy_like(
        &mut self,
        table: &mut Table,
        like: &ast::TableLikeClause,
        additions: &mut Additions,
    ) -> SqlResult<()> {
        let includes = |option| like.options & option != 0;
        let source = match self.resolve(required(&like.relation)?)? {
            Relation::Table(source) => source,
            Relation::View(view) => {
                let mut columns = view.columns.iter().map(|(name, ty, typmod)| plain_column(name, *ty, *typmod));
                return columns.try_for_each(|column| push_column(table, column).map(drop));
            }
            other => {
                return Err(sql_error!(WRONG_OBJECT_TYPE, "relation \"{}\" is invalid in LIKE clause", other.name()));
            }
        };
        self.rely_on(&[source.oid]).await?;
        for column in Vec::from_iter(source.visible_columns().map(|(_, column)| column)) {
            let default = column.default.clone().filter(|_| includes(DEFAULTS) && column.identity.is_none());
            let identity = column.identity.filter(|_| includes(IDENTITY));
            let slot = push_column(table, Column { default, identity, missing: None, ..column.clone() })?;
            if let (Some(_), Some(ColumnDefault::Sequence(sequence))) = (identity, &column.default) {
                self.copy_column_sequence(table, slot, *sequence).await?;
            }
        }
        let source = Source { table: &source, new_name: &table.name };
        for check in source.table.checks.iter().filter(|_| includes(CONSTRAINTS)) {
            let (conname, raw_expr) = (check.name.clone(), source.expression(&check.expression)?);
            additions.constraints.push(ast::Constraint { conname, raw_expr, ..constraint(ConstrType::ConstrCheck) });
        }
        source
            .table
            .named_indexes()
            .filter(|_| includes(INDEXES))
            .try_for_each(|index| source.copy_index(index, additions))
    }
}
