//! Keeps stored text true when a relation gains, loses or renames a column.

use itertools::Itertools;
use weft_catalog::{Address, Column, ColumnState, Object, StoredSql, TableKind};
use weft_exec::{ExpressionKind, Loose};
use weft_parser::{Mention, MentionKind, parse_expression};
use weft_types::{Oid, SqlError, SqlResult, quote_identifier};

use super::{EXPRESSION_PREFIX, Edits, Form, edited, is_column, names};
use crate::ddl::Ddl;
use crate::names::first_free;

/// Whether a printed query may join columns by their names.
fn matches_by_name(text: &str) -> bool {
    text.contains("NATURAL ") || text.contains(" USING (")
}

fn visible_names(columns: &[Column]) -> impl Iterator<Item = String> {
    columns.iter().filter(|column| column.state == ColumnState::Visible).map(|column| column.name.clone())
}

impl Ddl<'_> {
    /// Call it before the column takes its new name.
    pub async fn follow_column_rename(&mut self, column: Address, old: &str, new: &str) -> SqlResult<()> {
        let relation = self.object(column.oid)?;
        self.rewrite_users(column.oid, |ddl, holder, sql, form| {
            edited(&sql.text, form, |mentions| {
                let has_list = ddl
                    .scans(&relation, mentions)
                    .any(|scan| scan.alias.as_ref().is_some_and(|alias| alias.0.len() > 1));
                if form == Form::Query && (has_list || matches_by_name(&sql.text) || names(mentions, new)) {
                    return Ok(ddl.list_columns(&relation, mentions, |_| {}));
                } else if !sql.uses.contains(&column) {
                    return Ok(Vec::new());
                }
                let tokens = ddl.column_tokens(holder, sql, form)?;
                let is_it = |mention: &Mention| {
                    tokens.as_ref().is_none_or(|tokens| tokens.contains(&(mention.range().start as i32, column)))
                };
                let edit = |mention: &Mention| {
                    let MentionKind::Column { names_output, has_star: false } = mention.kind else { return None };
                    let (name, range) = mention.parts.last()?;
                    let is_output = names_output
                        && (form == Form::Query || (form == Form::Policy && range.start > EXPRESSION_PREFIX.len()));
                    let alias = if is_output { format!(" AS {}", quote_identifier(old)) } else { String::new() };
                    (name == old && is_it(mention))
                        .then(|| (range.clone(), format!("{}{alias}", quote_identifier(new))))
                };
                Ok(mentions.iter().filter_map(edit).collect())
            })
        })
        .await
    }

    /// Call it once the column is there. A query that could mistake it for another gets it under an unused name.
    pub async fn follow_new_column(&mut self, oid: Oid, name: &str) -> SqlResult<()> {
        let relation = self.object(oid)?;
        self.rewrite_users(oid, |ddl, _, sql, form| {
            edited(&sql.text, form, |mentions| {
                let is_bare = |mention: &Mention| is_column(mention) && mention.is(&[name]);
                if matches!(form, Form::Expression | Form::Rule)
                    || !(matches_by_name(&sql.text) || mentions.iter().any(is_bare))
                {
                    return Ok(Vec::new());
                }
                let unused =
                    first_free(&format!("{name}_"), |unused| unused.ends_with('_') || sql.text.contains(unused));
                Ok(ddl.list_columns(&relation, mentions, |list| {
                    list.last_mut().into_iter().for_each(|last| last.clone_from(&unused))
                }))
            })
        })
        .await
    }

    /// Call it before the column goes, since the names in a list of aliases go by position.
    pub async fn follow_column_drop(&mut self, oid: Oid, slot: usize) -> SqlResult<()> {
        let relation = self.object(oid)?;
        let position = visible_names(&relation.columns()[..slot]).count();
        self.rewrite_users(oid, |ddl, _, sql, form| {
            edited(&sql.text, form, |mentions| {
                let is_listed = ddl
                    .scans(&relation, mentions)
                    .any(|scan| scan.alias.as_ref().is_some_and(|alias| alias.0.len() > position + 1));
                Ok(if is_listed {
                    ddl.list_columns(&relation, mentions, |list| drop(list.remove(position)))
                } else {
                    Vec::new()
                })
            })
        })
        .await
    }

    /// The items of `FROM` that read the relation.
    fn scans<'m>(&self, relation: &Object, mentions: &'m [Mention]) -> impl Iterator<Item = &'m Mention> {
        let schema = self.catalog().schema_name(relation.schema().unwrap_or_default());
        mentions.iter().filter(move |mention| {
            matches!(mention.kind, MentionKind::Relation { .. }) && mention.is(&[schema, relation.name()])
        })
    }

    /// Gives each scan of the relation an alias for every column: the name that it has there now, as `edit` leaves it.
    fn list_columns(&self, relation: &Object, mentions: &[Mention], edit: impl Fn(&mut Vec<String>)) -> Edits {
        let listed = |scan: &Mention| {
            let (given, range) =
                scan.alias.clone().unwrap_or((vec![relation.name().into()], scan.range().end..scan.range().end));
            let mut list: Vec<String> =
                given[1..].iter().cloned().chain(visible_names(relation.columns()).skip(given.len() - 1)).collect();
            edit(&mut list);
            let (space, alias) = (if scan.alias.is_some() { "" } else { " " }, quote_identifier(&given[0]));
            let list = list.iter().map(|name| quote_identifier(name)).join(", ");
            (range, if list.is_empty() { format!("{space}{alias}") } else { format!("{space}{alias}({list})") })
        };
        self.scans(relation, mentions).map(listed).collect()
    }

    /// Which column each name in the text stands for. `None` if they are all of one table.
    fn column_tokens(&self, holder: Oid, sql: &StoredSql, form: Form) -> SqlResult<Option<Vec<(i32, Address)>>> {
        let columns = |tokens: &[(i32, Loose)]| {
            let column = |(location, loose): &(i32, Loose)| match *loose {
                Loose::Column { relation, slot } => Some((*location, Address::column(relation, slot))),
                _ => None,
            };
            Some(tokens.iter().filter_map(column).collect())
        };
        let request = self.request();
        Ok(match form {
            Form::Query => columns(&self.describe_query(&sql.text)?.loose_tokens),
            Form::Policy => {
                let (node, table) = (parse_expression(&sql.text)?, self.table(holder)?);
                columns(
                    weft_exec::expression(&node, ExpressionKind::Policy, Some(&table), None, &request)?.loose_tokens(),
                )
            }
            Form::Expression => None,
            Form::Body | Form::Rule => {
                return Err(SqlError::unsupported(format_args!(
                    "renaming a column that {} names",
                    self.describe(holder)
                ))
                .hint("Drop the routine or rule first, and create it again afterwards."));
            }
        })
    }

    /// Fails if a change to a relation's columns has changed what a query on it means, as it can through a `*` that
    /// could not be spelled out.
    pub fn check_queries_hold(&self, relation: Oid) -> SqlResult<()> {
        for user in self.catalog().users_of(relation) {
            let query = match user {
                Object::View(view) => &view.query,
                Object::Table(table) => match &table.kind {
                    TableKind::Materialized { query, .. } => query,
                    _ => continue,
                },
                _ => continue,
            };
            let read = || query.uses.iter().filter_map(|address| Some((address.oid, address.slot?)));
            let is_same = |found: weft_exec::Description| {
                found.columns.len() == visible_names(user.columns()).count()
                    && read().all(|column| found.columns_used.contains(&column))
            };
            if !self.describe_query(&query.text).is_ok_and(is_same) {
                return Err(SqlError::unsupported(format_args!(
                    "a change that alters the meaning of {}",
                    self.describe(user.oid())
                ))
                .hint("Drop the view first, and create it again afterwards."));
            }
        }
        Ok(())
    }
}
