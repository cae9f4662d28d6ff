//! `CREATE STATISTICS` and `ALTER STATISTICS`.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Meta, Object, Relation, StatisticsObject, Table};
use weft_exec::ExpressionKind;
use weft_parser::{NodeEnum, ast, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, sql_error};

use crate::ddl::{Ddl, fail, inner, nodes, wrong_kind};

const PARTS_MAX: usize = 8;
const TARGET_MAX: i32 = 10_000;

/// The letters of the kinds that are listed, or else of all that apply.
fn kinds(listed: &[&str], parts: usize) -> SqlResult<Vec<char>> {
    if let Some(unknown) = listed.iter().find(|name| StatisticsObject::KINDS.iter().all(|kind| kind.1 != **name)) {
        fail!(SYNTAX_ERROR, "unrecognized statistics kind \"{unknown}\"");
    } else if parts == 1 && !listed.is_empty() {
        fail!(
            FEATURE_NOT_SUPPORTED,
            "when building statistics on a single expression, statistics kinds may not be specified"
        );
    }
    let chosen =
        StatisticsObject::KINDS.iter().filter(|kind| parts > 1 && (listed.is_empty() || listed.contains(&kind.1)));
    Ok(chosen.map(|kind| kind.0).collect())
}

fn column_slot(table: &Table, name: &str) -> SqlResult<usize> {
    match table.column(name) {
        Some((slot, column)) if column.ty.is_ordered() => Ok(slot),
        Some(_) => {
            fail!(FEATURE_NOT_SUPPORTED, "column \"{name}\" cannot be used in statistics because its type has no order")
        }
        None => fail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
    }
}

impl Ddl<'_> {
    pub async fn create_statistics(&mut self, create: &ast::CreateStatsStmt) -> SqlResult<()> {
        let [ast::Node { node: Some(NodeEnum::RangeVar(name)) }] = &create.relations[..] else {
            fail!(FEATURE_NOT_SUPPORTED, "only a single relation is allowed in CREATE STATISTICS");
        };
        let table = match self.resolve(name)? {
            Relation::Table(table) => table,
            other => return Err(wrong_kind(&other, "table")),
        };
        self.require_owner(table.oid)?;
        if create.exprs.len() > PARTS_MAX {
            fail!(TOO_MANY_COLUMNS, "cannot have more than {PARTS_MAX} columns in statistics");
        }
        let (mut slots, mut expressions, mut words) = (Vec::new(), Vec::new(), vec![table.name.as_str()]);
        for part in nodes!(create.exprs, StatsElem) {
            let column = match inner(&part.expr) {
                Some(NodeEnum::ColumnRef(column)) => name_parts(&column.fields).pop(),
                _ => Some(part.name.as_str()).filter(|name| !name.is_empty()),
            };
            match (column, &part.expr) {
                (None, Some(node)) => {
                    expressions.push(self.stored_expression(node, ExpressionKind::Index, Some(&table), None)?)
                }
                _ => slots.push(column_slot(&table, column.unwrap_or_default())?),
            }
            words.push(column.unwrap_or("expr"));
        }
        slots.sort_unstable();
        let kinds = kinds(&name_parts(&create.stat_types), create.exprs.len())?;
        if slots.len() == 1 && expressions.is_empty() {
            fail!(INVALID_OBJECT_DEFINITION, "extended statistics require at least 2 columns");
        } else if !slots.iter().all_unique() || !expressions.iter().map(|sql| &sql.text).all_unique() {
            fail!(DUPLICATE_COLUMN, "duplicate column name or expression in statistics definition");
        }
        let (schema, name) = match &create.defnames[..] {
            [] => (table.schema, self.free_statistics_name(table.schema, &words.join("_"))),
            names => self.creation_place(names).await?,
        };
        let (oid, meta) = (self.new_id().await?, Meta::owned_by(self.scope.role));
        let object = Object::from(StatisticsObject {
            oid,
            schema,
            name,
            meta,
            table: table.oid,
            slots,
            expressions,
            kinds,
            target: None,
        });
        if self.catalog().clash(&object).is_some() {
            let error = sql_error!(DUPLICATE_OBJECT, "statistics object \"{}\" already exists", object.name());
            return self.skip_or_fail(create.if_not_exists, error);
        }
        self.editor.put(object);
        Ok(())
    }

    fn free_statistics_name(&self, schema: Oid, stem: &str) -> String {
        let stem = &stem[..stem.floor_char_boundary(weft_types::NAME_BYTES_MAX - "_stat99".len())];
        let schema = Some(self.catalog().schema_name(schema));
        let is_taken = |name: &str| self.catalog().find_statistics_object(&self.scope, schema, name).is_some();
        crate::names::first_free(&format!("{stem}_stat"), is_taken)
    }

    pub fn locate_statistics(&self, names: &[ast::Node]) -> SqlResult<Oid> {
        let (schema, name) = self.split_checked(names)?;
        let missing =
            || sql_error!(UNDEFINED_OBJECT, "statistics object \"{}\" does not exist", name_parts(names).join("."));
        self.catalog().find_statistics_object(&self.scope, schema, name).ok_or_else(missing)
    }

    pub async fn alter_statistics(&mut self, alter: &ast::AlterStatsStmt) -> SqlResult<()> {
        let Some(oid) = self.if_exists(self.locate_statistics(&alter.defnames), alter.missing_ok)? else {
            return Ok(());
        };
        let target = match inner(&alter.stxstattarget) {
            Some(NodeEnum::Integer(target)) if target.ival < -1 => {
                fail!(INVALID_PARAMETER_VALUE, "statistics target {} is too low", target.ival)
            }
            Some(NodeEnum::Integer(target)) if target.ival >= 0 => Some(target.ival.min(TARGET_MAX) as i16),
            _ => None,
        };
        self.take(oid, Recall::Writers).await?;
        let mut object = self.object(oid)?;
        if let Object::StatisticsObject(own) = &mut object {
            Arc::make_mut(own).target = target;
        }
        self.editor.put(object);
        Ok(())
    }
}
