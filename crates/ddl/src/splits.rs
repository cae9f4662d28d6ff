//! `SPLIT AT`, `UNSPLIT` and `SCATTER`.

use itertools::Itertools;
use weft_catalog::{Index, IndexKind, Relation, Table, txn_error};
use weft_exec::ExpressionKind;
use weft_kv::{Key, Span};
use weft_parser::{Clause, ast};
use weft_types::SqlResult;

use crate::ddl::{Ddl, fail, refuse, wrong_kind};

impl Ddl<'_> {
    pub async fn change_splits(&self, relation: &Relation, clause: &Clause) -> SqlResult<()> {
        let (table, index) = match relation {
            Relation::Table(table) => (table, &table.primary),
            Relation::Index(table, oid) => (table, table.index(*oid).unwrap_or(&table.primary)),
            _ => return Err(wrong_kind(relation, "table")),
        };
        self.require_owner(table.oid)?;
        if table.partition_key().is_some() {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is partitioned, so only its partitions have splits", relation.name());
        }
        let (gateway, family) = (self.statement.gateway(), index.placement.span());
        match clause {
            Clause::SplitAt(rows) | Clause::Unsplit(Some(rows)) => {
                // From the right, each cut is in the same split. From the left, each would be in the one that the last
                // has made, which a slow replica hears of only one after another.
                for key in self.boundaries(table, index, rows).await?.into_iter().sorted().rev() {
                    match clause {
                        Clause::SplitAt(_) => gateway.split_at(&key).await,
                        _ => gateway.unsplit(&Span::point(&key)).await,
                    }
                    .map_err(txn_error)?;
                }
                Ok(())
            }
            Clause::Unsplit(None) => gateway.unsplit(&family).await.map_err(txn_error),
            _ => gateway.scatter(&family).await.map_err(txn_error),
        }
    }

    async fn boundaries(&self, table: &Table, index: &Index, rows: &[Vec<ast::Node>]) -> SqlResult<Vec<Key>> {
        refuse([(index.kind == IndexKind::Inverted, "splitting an inverted index at a value")])?;
        if index.is_primary && !table.has_primary_key() {
            fail!(INVALID_TABLE_DEFINITION, "cannot split table \"{}\" because it has no primary key", table.name);
        }
        let mut keys = Vec::new();
        for row in rows {
            if row.len() > index.declared {
                let (name, columns) = (if index.is_primary { &table.name } else { &index.name }, index.declared);
                fail!(SYNTAX_ERROR, "SPLIT AT has more values than the key of \"{name}\" has columns ({columns})");
            }
            let mut values = Vec::new();
            for (node, key) in row.iter().zip(&index.key) {
                let column = &table.columns[key.slot];
                let value = self.bind(node, ExpressionKind::Constant, None, (column.ty, column.typmod))?;
                let value = value.evaluate(&[], self.statement, self.functions).await?;
                if value.is_null() && index.is_primary {
                    fail!(NULL_VALUE_NOT_ALLOWED, "cannot split at a null value of column \"{}\"", column.name);
                }
                values.push(value);
            }
            keys.extend(weft_table::split_keys(index, &values));
        }
        Ok(keys)
    }
}
