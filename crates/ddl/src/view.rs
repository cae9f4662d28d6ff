//! Creates views. A view is kept as the text of its query, and bound again wherever it is used.

use std::collections::HashSet;

use itertools::Itertools;
use weft_catalog::{AclKind, Column, Object, Persistence, Relation, RowType, StoredSql, View};
use weft_exec::ResultColumn;
use weft_parser::ast::{self, ViewCheckOption};
use weft_parser::{NodeEnum, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use crate::ddl::{Ddl, fail, inner, nodes, required, wrong_kind};
use crate::options::{Holder, Parameters};

/// A query's columns as those of a relation, renamed by `aliases` as far as they go.
pub(crate) fn result_columns(results: &[ResultColumn], aliases: &[ast::Node]) -> SqlResult<Vec<Column>> {
    let aliases = name_parts(aliases);
    if aliases.len() > results.len() {
        fail!(SYNTAX_ERROR, "too many column names were specified");
    }
    let column = |(position, result): (usize, &ResultColumn)| Column {
        number: position as i16 + 1,
        collation: result.collation,
        ..Column::new(aliases.get(position).copied().unwrap_or(&result.name), result.ty, result.typmod)
    };
    let columns = results.iter().enumerate().map(column).collect_vec();
    if let Some(name) = columns.iter().map(|column| &column.name).duplicates().next() {
        fail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
    }
    columns.iter().try_for_each(crate::table::check_storable).map(|()| columns)
}

/// The query of a view or a materialized view.
pub(crate) fn view_query(node: &ast::Node) -> SqlResult<&ast::SelectStmt> {
    let Some(NodeEnum::SelectStmt(select)) = &node.node else {
        return Err(SqlError::unsupported("this query in a view"));
    };
    let mut ctes = select.with_clause.iter().flat_map(|with| nodes!(with.ctes, CommonTableExpr));
    if select.into_clause.is_some() {
        fail!(FEATURE_NOT_SUPPORTED, "views must not contain SELECT INTO");
    } else if ctes.any(|cte| !matches!(inner(&cte.ctequery), Some(NodeEnum::SelectStmt(_)))) {
        fail!(FEATURE_NOT_SUPPORTED, "views must not contain data-modifying statements in WITH");
    }
    Ok(select)
}

impl Ddl<'_> {
    pub async fn new_row_type(&self) -> SqlResult<RowType> {
        Ok(RowType { array_oid: self.new_id().await?, oid: self.new_id().await? })
    }

    pub fn uses_temporary(&self, query: &StoredSql) -> bool {
        let mut used = query.uses.iter().filter_map(|address| self.catalog().relation(address.oid));
        used.any(|relation| Some(relation.schema()) == self.scope.temp_schema)
    }

    pub async fn create_view(&mut self, create: &ast::ViewStmt) -> SqlResult<()> {
        let (mut name, node) = (required(&create.view)?.clone(), required(&create.query)?);
        let (select, found) = (view_query(node)?, weft_exec::describe(node, &self.request())?);
        let (columns, query) = (result_columns(&found.columns, &create.aliases)?, self.stored_query(select)?);
        columns.iter().try_for_each(|column| self.require_type(column.ty))?;
        if name.relpersistence == "u" {
            fail!(SYNTAX_ERROR, "views cannot be unlogged because they do not have storage");
        } else if name.relpersistence != "t" && self.uses_temporary(&query) {
            self.notice(format!("view \"{}\" will be a temporary view", name.relname));
            name.relpersistence = "t".into();
        }
        let mut options = Parameters::new(&create.options, Holder::View)?.kept;
        let level = match create.with_check_option() {
            ViewCheckOption::LocalCheckOption => Some("local"),
            ViewCheckOption::CascadedCheckOption => Some("cascaded"),
            _ => None,
        };
        if level.is_some() && options.iter().any(|option| option.0 == "check_option") {
            fail!(INVALID_PARAMETER_VALUE, "parameter \"check_option\" specified more than once");
        }
        options.extend(level.map(|level| ("check_option".into(), level.into())));
        let (schema, persistence) = self.relation_place(&name).await?;
        let view = match self.catalog().relation_in(schema, &name.relname).filter(|_| create.replace) {
            Some(Relation::View(old)) => {
                self.take(old.oid, Recall::Everyone).await?;
                let columns = extended_columns(&old.columns, columns)?;
                View { query, columns, options, ..View::clone(&old) }
            }
            Some(other) => return Err(wrong_kind(&other, "view")),
            None => self.new_view((schema, persistence), name.relname, query, columns, options).await?,
        };
        self.check_not_circular(&view)?;
        self.check_view_options(&view)?;
        self.editor.put(view);
        Ok(())
    }

    async fn new_view(
        &self,
        (schema, persistence): (Oid, Persistence),
        name: String,
        query: StoredSql,
        columns: Vec<Column>,
        options: Vec<(String, String)>,
    ) -> SqlResult<View> {
        self.check_name_is_free(schema, &name)?;
        self.check_type_name_is_free(schema, &name)?;
        let (oid, row_type, rule_oid) = (self.new_id().await?, self.new_row_type().await?, self.new_id().await?);
        let (meta, triggers, rules) = (self.new_meta(AclKind::Table, schema), Vec::new(), Vec::new());
        Ok(View { oid, schema, name, meta, persistence, row_type, rule_oid, query, columns, triggers, rules, options })
    }

    pub fn check_view_options(&self, view: &View) -> SqlResult<()> {
        if view.option("check_option").is_none() {
            return Ok(());
        }
        let why = match self.request().simple_view(view)? {
            Ok(simple) if simple.sources.iter().any(Option::is_some) => return Ok(()),
            Ok(_) => "that have no updatable columns",
            Err(why) => why,
        };
        Err(sql_error!(FEATURE_NOT_SUPPORTED, "WITH CHECK OPTION is supported only on automatically updatable views")
            .hint(format!("Views {why} are not automatically updatable.")))
    }

    fn check_not_circular(&self, view: &View) -> SqlResult<()> {
        let (mut unvisited, mut seen) = (view.query.uses.clone(), HashSet::new());
        while let Some(address) = unvisited.pop() {
            if address.oid == view.oid {
                fail!(INVALID_OBJECT_DEFINITION, "infinite recursion detected in rules for relation \"{}\"", view.name);
            } else if let Some(Object::View(used)) =
                self.catalog().object(address.oid).filter(|_| seen.insert(address.oid))
            {
                unvisited.extend(&used.query.uses);
            }
        }
        view.columns
            .iter()
            .try_for_each(|column| crate::table::check_not_own_type(&view.name, &view.row_type, column.ty))
    }
}

/// A replacement may only add columns at the end.
fn extended_columns(old: &[Column], mut new: Vec<Column>) -> SqlResult<Vec<Column>> {
    if new.len() < old.len() {
        fail!(INVALID_TABLE_DEFINITION, "cannot drop columns from view");
    }
    for (old, new) in old.iter().zip(&mut new) {
        let name = &old.name;
        if *name != new.name {
            return Err(sql_error!(
                INVALID_TABLE_DEFINITION,
                "cannot change name of view column \"{name}\" to \"{}\"",
                new.name
            )
            .hint("Use ALTER VIEW ... RENAME COLUMN ... to change name of view column instead."));
        } else if (old.ty, old.typmod) != (new.ty, new.typmod) {
            let (old, new) = (old.ty.format(old.typmod), new.ty.format(new.typmod));
            fail!(INVALID_TABLE_DEFINITION, "cannot change data type of view column \"{name}\" from {old} to {new}");
        } else if old.collation != new.collation {
            let (old, new) = (old.collation.name(), new.collation.name());
            fail!(
                INVALID_TABLE_DEFINITION,
                "cannot change collation of view column \"{name}\" from \"{old}\" to \"{new}\""
            );
        }
        *new = old.clone();
    }
    Ok(new)
}
