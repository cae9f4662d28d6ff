//! Creates views. A view is kept as the text of its query, and bound again wherever it is used.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Catalog, Object, Relation, View};
use weft_exec::Request;
use weft_parser::{NodeEnum, ast, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, quote_identifier, sql_error};

use crate::ddl::{Ddl, refuse, required, wrong_kind};
use crate::stored_text::query_node;

impl Ddl<'_> {
    pub async fn create_view(&mut self, create: &ast::ViewStmt) -> SqlResult<()> {
        let (name, query) = (required(&create.view)?, required(&create.query)?);
        let Some(NodeEnum::SelectStmt(select)) = &query.node else {
            return Err(SqlError::unsupported("this query in a view"));
        };
        refuse([
            (create.with_check_option() != ast::ViewCheckOption::NoCheckOption, "WITH CHECK OPTION"),
            (!create.options.is_empty(), "a parameter of a view"),
            (select.into_clause.is_some(), "SELECT INTO in a view"),
        ])?;
        if name.relpersistence == "u" {
            return Err(sql_error!(SYNTAX_ERROR, "views cannot be unlogged because they do not have storage"));
        }
        let plan = weft_exec::plan(query, &self.request())?;
        let (results, aliases) = (plan.columns().unwrap_or_default(), name_parts(&create.aliases));
        if aliases.len() > results.len() {
            return Err(sql_error!(SYNTAX_ERROR, "CREATE VIEW specifies more column names than columns"));
        }
        let names = aliases.iter().copied().chain(results[aliases.len()..].iter().map(|column| column.name.as_str()));
        let columns =
            names.zip(results).map(|(name, column)| (name.to_owned(), column.ty, column.typmod)).collect_vec();
        if let Some(name) = columns.iter().map(|(name, ..)| name).duplicates().next() {
            return Err(sql_error!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once"));
        }
        self.rely_on(plan.relations()).await?;
        let schema = self.creation_schema(name).await?;
        let mut view = View {
            oid: self.store.new_id().await?,
            schema,
            name: name.relname.clone(),
            query: self.stored_query(select)?,
            columns,
            depends_on: plan.relations().to_vec(),
            columns_used: plan.columns_used().to_vec(),
        };
        match self.catalog().relation_in(schema, &view.name).filter(|_| create.replace) {
            Some(Relation::View(old)) => {
                self.lock(old.oid, Recall::Everyone).await?;
                view.oid = old.oid;
                check_replacement(&old, &view)?;
                self.check_not_circular(&view)?;
            }
            Some(other) => return Err(wrong_kind(&other, "view")),
            None => self.check_name_is_free(schema, &view.name)?,
        }
        self.editor.put(view);
        Ok(())
    }

    fn check_not_circular(&self, view: &View) -> SqlResult<()> {
        let (mut unvisited, mut seen) = (view.depends_on.clone(), std::collections::HashSet::new());
        while let Some(oid) = unvisited.pop() {
            if oid == view.oid {
                return Err(sql_error!(
                    INVALID_OBJECT_DEFINITION,
                    "infinite recursion detected in rules for relation \"{}\"",
                    view.name
                ));
            }
            unvisited.extend(
                self.catalog().view(oid).filter(|_| seen.insert(oid)).into_iter().flat_map(|used| &used.depends_on),
            );
        }
        Ok(())
    }

    pub fn views_on(&self, oid: Oid) -> Vec<Arc<View>> {
        let views = self.catalog().objects().filter_map(|object| match object {
            Object::View(view) if view.depends_on.contains(&oid) => Some(view.clone()),
            _ => None,
        });
        views.collect()
    }

    /// The names of the columns that the view's text yields in `catalog`.
    fn result_names(&self, view: &View, catalog: &Arc<Catalog>) -> SqlResult<Vec<String>> {
        let plan = weft_exec::plan(&query_node(&view.query)?, &Request::new(catalog, self.scope, self.engine))?;
        Ok(plan.columns().unwrap_or_default().iter().map(|column| column.name.clone()).collect())
    }

    /// After a table has gained a column, keeps a `*` in the views on it from taking that in.
    pub async fn keep_view_columns(&mut self, before: &Arc<Catalog>, table: Oid) -> SqlResult<()> {
        for view in self.views_on(table) {
            let (mut view, names) = (View::clone(&view), self.result_names(&view, before)?);
            let is_unchanged = |view: &View| self.result_names(view, self.catalog()).is_ok_and(|now| now == names);
            if is_unchanged(&view) {
                continue;
            }
            let list = names.iter().map(|name| quote_identifier(name)).join(", ");
            view.query = format!("SELECT {list} FROM ({}) AS {}", view.query, quote_identifier(&view.name));
            if !is_unchanged(&view) {
                return Err(SqlError::unsupported(format_args!(
                    "a new column that changes the meaning of view \"{}\"",
                    view.name
                ))
                .hint("Drop the view first, and create it again afterwards."));
            }
            self.lock(view.oid, Recall::Everyone).await?;
            self.editor.put(view);
        }
        Ok(())
    }
}

fn check_replacement(old: &View, new: &View) -> SqlResult<()> {
    if new.columns.len() < old.columns.len() {
        return Err(sql_error!(INVALID_TABLE_DEFINITION, "cannot drop columns from view"));
    }
    match old.columns.iter().zip(&new.columns).find(|(old, new)| old != new) {
        None => Ok(()),
        Some(((old, ..), (new, ..))) if old != new => {
            Err(sql_error!(INVALID_TABLE_DEFINITION, "cannot change name of view column \"{old}\" to \"{new}\""))
        }
        Some(((name, old, old_typmod), (_, new, new_typmod))) => {
            let (old, new) = (old.format(*old_typmod), new.format(*new_typmod));
            Err(sql_error!(
                INVALID_TABLE_DEFINITION,
                "cannot change data type of view column \"{name}\" from {old} to {new}"
            ))
        }
    }
}
