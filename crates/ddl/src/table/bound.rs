//! Reads partition keys and partition bounds.

use itertools::Itertools;
use weft_catalog::{
    Bound, Column, PartitionBound, PartitionKey, PartitionStrategy, Partitions, Persistence, RangeLimit, Table,
    TableKind,
};
use weft_exec::ExpressionKind;
use weft_parser::{NodeEnum, ast, name_parts};
use weft_types::{Oid, SqlError, SqlResult, SqlState, sql_error};

use super::column::SYSTEM_COLUMNS;
use super::index::check_key_type;
use crate::ddl::{Ddl, fail, inner, nodes, refuse};

const KEY_COLUMNS_MAX: usize = 32;

pub(super) fn parameters_of_partitioned() -> SqlError {
    sql_error!(WRONG_OBJECT_TYPE, "cannot specify storage parameters for a partitioned table")
        .hint("Specify storage parameters for its leaf partitions instead.")
}

fn bare_name(node: Option<&NodeEnum>) -> Option<&str> {
    match node {
        Some(NodeEnum::ColumnRef(column)) if column.fields.len() == 1 => name_parts(&column.fields).pop(),
        _ => None,
    }
}

impl Ddl<'_> {
    pub(super) async fn set_partition_key(
        &mut self,
        oid: Oid,
        spec: &ast::PartitionSpec,
        has_parameters: bool,
    ) -> SqlResult<()> {
        let (mut table, mut slots) = (self.table_copy(oid)?, Vec::new());
        let strategy = match spec.strategy() {
            ast::PartitionStrategy::List => PartitionStrategy::List,
            ast::PartitionStrategy::Hash => PartitionStrategy::Hash,
            _ => PartitionStrategy::Range,
        };
        refuse([(table.persistence == Persistence::Unlogged, "an unlogged partitioned table")])?;
        if has_parameters {
            return Err(parameters_of_partitioned());
        } else if spec.part_params.len() > KEY_COLUMNS_MAX {
            fail!(TOO_MANY_COLUMNS, "cannot partition using more than {KEY_COLUMNS_MAX} columns");
        } else if strategy == PartitionStrategy::List && spec.part_params.len() > 1 {
            fail!(INVALID_OBJECT_DEFINITION, "cannot use \"list\" partition strategy with more than one column");
        }
        for element in nodes!(spec.part_params, PartitionElem) {
            let name = bare_name(inner(&element.expr)).unwrap_or(&element.name);
            let slot = match (table.column(name), &element.expr) {
                (Some((slot, _)), _) => slot,
                _ if SYSTEM_COLUMNS.contains(&name) => {
                    fail!(INVALID_OBJECT_DEFINITION, "cannot use system column \"{name}\" in partition key")
                }
                (None, Some(expression)) => self.derive(&mut table, expression, "partition key expression")?,
                (None, None) => fail!(UNDEFINED_COLUMN, "column \"{name}\" named in partition key does not exist"),
            };
            let column = &table.columns[slot];
            let read = column.derivation.as_ref().map_or(vec![slot], |derived| derived.slots.clone());
            if read.is_empty() {
                fail!(INVALID_OBJECT_DEFINITION, "cannot use constant expression as partition key");
            } else if read.iter().any(|&slot| table.columns[slot].generated.is_some()) {
                fail!(INVALID_OBJECT_DEFINITION, "cannot use generated column in partition key");
            }
            let method = if strategy == PartitionStrategy::Hash { "hash" } else { "btree" };
            let collation = self.resolve_collation(&element.collation, column.ty)?.unwrap_or(column.collation);
            let is_bytewise = if strategy == PartitionStrategy::Range {
                collation.is_bytewise()
            } else {
                collation.is_deterministic()
            };
            refuse([(!is_bytewise, "a partition key with this collation")])?;
            super::index::operator_class(
                &ast::IndexElem { opclass: element.opclass.clone(), ..Default::default() },
                column.ty,
                method,
            )?;
            check_key_type(column.ty, method)?;
            slots.push(slot);
        }
        table.kind = TableKind::Partitioned(PartitionKey { strategy, slots });
        self.editor.put(table);
        Ok(())
    }

    async fn bound_cell(&self, node: &ast::Node, column: &Column) -> SqlResult<Option<Vec<u8>>> {
        let bound =
            self.bind(node, ExpressionKind::Constant, None, (column.ty, column.typmod)).map_err(|error| match error
                .state
            {
                SqlState::DATATYPE_MISMATCH => sql_error!(
                    DATATYPE_MISMATCH,
                    "specified value cannot be cast to type {} for column \"{}\"",
                    column.ty,
                    column.name
                ),
                SqlState::UNDEFINED_COLUMN | SqlState::UNDEFINED_TABLE => {
                    sql_error!(FEATURE_NOT_SUPPORTED, "cannot use column reference in partition bound expression")
                }
                _ => error,
            })?;
        Ok(bound.evaluate(&[], self.statement, self.functions).await?.with_cell(|cell| cell.map(Vec::from)))
    }

    async fn range_limits(&self, list: &[ast::Node], columns: &[&Column]) -> SqlResult<Vec<RangeLimit<Vec<u8>>>> {
        let mut limits = Vec::new();
        for (node, column) in list.iter().zip(columns) {
            let limit = match bare_name(node.node.as_ref()) {
                Some("minvalue") => RangeLimit::Min,
                Some("maxvalue") => RangeLimit::Max,
                _ => match self.bound_cell(node, column).await? {
                    Some(cell) => RangeLimit::At(cell),
                    None => fail!(INVALID_OBJECT_DEFINITION, "cannot specify NULL in range bound"),
                },
            };
            if limits.last().is_some_and(|last| !matches!(last, RangeLimit::At(_)) && *last != limit) {
                fail!(DATATYPE_MISMATCH, "every bound following MINVALUE or MAXVALUE must be the same");
            }
            limits.push(limit);
        }
        Ok(limits)
    }

    /// The bound of a new partition of `parent`, which must overlap no other.
    pub(super) async fn partition_bound(
        &self,
        parent: &Table,
        name: &str,
        spec: &ast::PartitionBoundSpec,
    ) -> SqlResult<PartitionBound> {
        let Some(key) = parent.partition_key() else {
            fail!(INVALID_OBJECT_DEFINITION, "table \"{}\" is not partitioned", parent.name)
        };
        let columns = key.slots.iter().map(|&slot| &parent.columns[slot]).collect_vec();
        let bound = match (key.strategy, spec.strategy.as_str()) {
            (PartitionStrategy::Hash, _) if spec.is_default => {
                fail!(INVALID_TABLE_DEFINITION, "a hash-partitioned table may not have a default partition")
            }
            _ if spec.is_default => PartitionBound::Default,
            (PartitionStrategy::Hash, "h") if spec.modulus <= 0 => {
                fail!(INVALID_TABLE_DEFINITION, "modulus for hash partition must be an integer value greater than zero")
            }
            (PartitionStrategy::Hash, "h") if spec.remainder >= spec.modulus => {
                fail!(INVALID_TABLE_DEFINITION, "remainder for hash partition must be less than modulus")
            }
            (PartitionStrategy::Hash, "h") => {
                PartitionBound::Hash { modulus: spec.modulus.unsigned_abs(), remainder: spec.remainder.unsigned_abs() }
            }
            (PartitionStrategy::List, "l") => {
                let mut cells = Vec::new();
                for node in &spec.listdatums {
                    cells.push(self.bound_cell(node, columns[0]).await?);
                }
                PartitionBound::List(cells.into_iter().unique().collect())
            }
            (PartitionStrategy::Range, "r")
                if [spec.lowerdatums.len(), spec.upperdatums.len()] != [columns.len(); 2] =>
            {
                fail!(INVALID_TABLE_DEFINITION, "FROM and TO must specify exactly one value per partitioning column")
            }
            (PartitionStrategy::Range, "r") => PartitionBound::Range {
                from: self.range_limits(&spec.lowerdatums, &columns).await?,
                to: self.range_limits(&spec.upperdatums, &columns).await?,
            },
            (strategy, _) => fail!(
                INVALID_TABLE_DEFINITION,
                "invalid bound specification for a {} partition",
                format!("{strategy:?}").to_lowercase()
            ),
        };
        let new = Bound::read(&bound, parent)?;
        if matches!(&new, Bound::Range { from, to } if from >= to) {
            fail!(INVALID_OBJECT_DEFINITION, "empty range bound specified for partition \"{name}\"");
        }
        for (sibling, old) in Partitions::new(self.catalog(), parent)?.members {
            if let (Bound::Hash { modulus: a, .. }, Bound::Hash { modulus: b, .. }) = (&new, &old)
                && !a.max(b).is_multiple_of(*a.min(b))
            {
                fail!(
                    INVALID_OBJECT_DEFINITION,
                    "every hash partition modulus must be a factor of the next larger modulus"
                );
            } else if new.overlaps(&old) {
                let how = if new == Bound::Default { "conflicts with existing default" } else { "would overlap" };
                fail!(INVALID_OBJECT_DEFINITION, "partition \"{name}\" {how} partition \"{}\"", sibling.name);
            }
        }
        Ok(bound)
    }
}
