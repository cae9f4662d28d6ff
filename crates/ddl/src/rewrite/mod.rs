//! Keeps stored text true when something that it names is renamed or moved.

mod columns;

use std::ops::Range;
use std::sync::Arc;

use weft_catalog::{ColumnDefault, DefinedTypeKind, Object, StoredSql, TableKind};
use weft_parser::ast::AConst;
use weft_parser::ast::a_const::Val;
use weft_parser::{Mention, MentionKind, NodeEnum, mentions, parse_expression, splice};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, Style, Type, Value, quote_identifier, quote_literal};

use crate::ddl::Ddl;

type Edits = Vec<(Range<usize>, String)>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Query,
    /// An expression that may have subqueries.
    Policy,
    /// An expression whose only columns are those of its own table.
    Expression,
    /// The `RETURN` or `BEGIN ATOMIC` body of a routine.
    Body,
    /// A whole `CREATE RULE`.
    Rule,
}

const EXPRESSION_PREFIX: &str = "SELECT ";

/// Edits a text, given the names in it. Their ranges count from the start of the statement that it makes.
fn edited(text: &str, form: Form, edit: impl FnOnce(&[Mention]) -> SqlResult<Edits>) -> SqlResult<String> {
    let statement = statement_of(text, form);
    Ok(splice(&statement, edit(&mentions(&statement)?)?).split_off(statement.len() - text.len()))
}

fn statement_of(text: &str, form: Form) -> String {
    match form {
        Form::Query | Form::Rule => text.to_owned(),
        Form::Body => format!("{}{text}", weft_routine::BODY_PREFIX),
        Form::Policy | Form::Expression => format!("{EXPRESSION_PREFIX}{text}"),
    }
}

fn names(mentions: &[Mention], name: &str) -> bool {
    mentions.iter().any(|mention| mention.parts.iter().any(|part| part.0 == name))
}

fn is_column(mention: &Mention) -> bool {
    matches!(mention.kind, MentionKind::Column { .. })
}

/// Turns `table.a` into `a`.
pub(crate) fn without_qualifier(expression: &str, table: &str) -> SqlResult<String> {
    edited(expression, Form::Expression, |mentions| {
        let columns =
            mentions.iter().filter(|mention| matches!(mention.kind, MentionKind::Column { has_star: false, .. }));
        let edit = |mention: &Mention| match &mention.parts[..] {
            [.., qualifier, column] if qualifier.0 == table => {
                Some((mention.range().start..column.1.start, String::new()))
            }
            _ => None,
        };
        Ok(columns.filter_map(edit).collect())
    })
}

fn stored_texts(object: &mut Object) -> Vec<(&mut StoredSql, Form)> {
    let (mut expressions, mut others) = (Vec::new(), Vec::new());
    let (columns, triggers) = match object {
        Object::Table(table) => {
            let table = Arc::make_mut(table);
            expressions.extend(table.checks.iter_mut().map(|check| &mut check.expression));
            let conditions =
                table.policies.iter_mut().flat_map(|policy| policy.using.iter_mut().chain(&mut policy.check));
            others.extend(conditions.map(|sql| (sql, Form::Policy)));
            if let TableKind::Materialized { query, .. } = &mut table.kind {
                others.push((query, Form::Query));
            }
            others.extend(table.rules.iter_mut().map(|rule| (&mut rule.definition, Form::Rule)));
            (&mut table.columns[..], &mut table.triggers[..])
        }
        Object::View(view) => {
            let view = Arc::make_mut(view);
            others.push((&mut view.query, Form::Query));
            others.extend(view.rules.iter_mut().map(|rule| (&mut rule.definition, Form::Rule)));
            (&mut view.columns[..], &mut view.triggers[..])
        }
        Object::DefinedType(ty) => {
            if let DefinedTypeKind::Domain(domain) = &mut Arc::make_mut(ty).kind {
                expressions
                    .extend(domain.checks.iter_mut().map(|check| &mut check.expression).chain(&mut domain.default));
            }
            Default::default()
        }
        Object::StatisticsObject(own) => {
            expressions.extend(&mut Arc::make_mut(own).expressions);
            Default::default()
        }
        _ => Default::default(),
    };
    expressions.extend(triggers.iter_mut().filter_map(|trigger| trigger.condition.as_mut()));
    for column in columns {
        let derivations =
            column.derivation.iter_mut().chain(column.generated.as_mut().map(|generated| &mut generated.from));
        expressions.extend(derivations.map(|derived| &mut derived.expression));
        if let Some(ColumnDefault::Expression(sql)) = &mut column.default {
            expressions.push(sql);
        }
    }
    expressions.into_iter().map(|sql| (sql, Form::Expression)).chain(others).collect()
}

impl Ddl<'_> {
    /// Rewrites each text that uses an object or one of its parts. It is bound, if at all, as things were named before.
    async fn rewrite_users(
        &mut self,
        used: Oid,
        rewrite: impl Fn(&Self, Oid, &StoredSql, Form) -> SqlResult<String>,
    ) -> SqlResult<()> {
        let used = self.object(used)?;
        let oids: Vec<Oid> = used.parts().into_iter().chain([used.oid()]).collect();
        let mut users: Vec<Object> =
            oids.iter().flat_map(|&oid| self.catalog().users_of(oid)).cloned().chain([used]).collect();
        users.sort_by_key(Object::oid);
        users.dedup_by_key(|user| user.oid());
        let mut changed = Vec::new();
        for mut user in users {
            let (oid, mut is_changed) = (user.oid(), false);
            for (sql, form) in stored_texts(&mut user) {
                if sql.uses.iter().any(|address| oids.contains(&address.oid)) {
                    let text = rewrite(self, oid, sql, form)?;
                    is_changed |= text != std::mem::replace(&mut sql.text, text.clone());
                }
            }
            if let Object::Routine(routine) = &mut user
                && routine.uses.iter().any(|address| oids.contains(&address.oid))
            {
                let weft_catalog::Routine { parameters, body, has_sql_body, uses, .. } = Arc::make_mut(routine);
                let defaults = parameters.iter_mut().filter_map(|own| Some((own.default.as_mut()?, Form::Expression)));
                for (old, form) in defaults.chain(has_sql_body.then_some((body, Form::Body))) {
                    let text = rewrite(self, oid, &StoredSql { text: old.clone(), uses: uses.clone() }, form)?;
                    is_changed |= text != std::mem::replace(old, text.clone());
                }
            }
            changed.extend(is_changed.then_some(user));
        }
        for user in changed {
            self.lock(user.oid(), Recall::Everyone).await?;
            self.editor.put(user);
        }
        Ok(())
    }

    /// Call it before the object takes its new schema and name.
    pub async fn follow_move(&mut self, oid: Oid, schema: &str, name: &str) -> SqlResult<()> {
        let object = self.object(oid)?;
        let (old_schema, old_name) =
            (self.catalog().schema_name(object.schema().unwrap_or_default()).to_owned(), object.name());
        let new = format!("{}.{}", quote_identifier(schema), quote_identifier(name));
        let is_named = |mention: &Mention| {
            mention.is(&[&old_schema, old_name])
                && match (mention.kind, &object) {
                    (MentionKind::Relation { .. }, Object::Table(_) | Object::View(_) | Object::Sequence(_)) => true,
                    (MentionKind::Function, Object::Routine(_))
                    | (MentionKind::Collation, Object::DefinedCollation(_)) => true,
                    (MentionKind::Type | MentionKind::Function, _) => object.type_oids().is_some(),
                    _ => false,
                }
        };
        self.rewrite_users(oid, |_, holder, sql, form| {
            edited(&sql.text, form, |mentions| {
                let qualifies =
                    |mention: &Mention| is_column(mention) && mention.parts.iter().any(|part| part.0 == old_name);
                let is_ambiguous = names(mentions, name);
                let keeps_name = name != old_name && (is_ambiguous || mentions.iter().any(qualifies));
                let edit = |mention: &Mention| match (mention.kind, &mention.parts[..]) {
                    (MentionKind::Relation { has_alias: false }, _)
                        if is_named(mention) && keeps_name && holder != oid =>
                    {
                        Some((mention.range(), format!("{new} AS {}", quote_identifier(old_name))))
                    }
                    _ if is_named(mention) => Some((mention.range(), new.clone())),
                    (MentionKind::Column { .. }, [schema, table, _])
                        if schema.0 == old_schema && table.0 == old_name =>
                    {
                        Some((schema.1.start..table.1.start, String::new()))
                    }
                    // A table's own expressions have no FROM in which to give it an alias.
                    (MentionKind::Column { has_star, .. }, [first, rest @ ..])
                        if holder == oid && first.0 == old_name =>
                    {
                        let is_table = has_star
                            || !rest.is_empty()
                            || object.columns().iter().all(|column| column.name != old_name);
                        is_table.then(|| (first.1.clone(), quote_identifier(name).into()))
                    }
                    _ => None,
                };
                Ok(mentions.iter().filter_map(edit).collect())
            })
        })
        .await
    }

    /// Call it before `new` replaces the enum. A label keeps its cell when it is renamed.
    pub async fn follow_label_rename(&mut self, old: Type, new: Type) -> SqlResult<()> {
        let schema = self.catalog().schema_name(self.object(old.oid())?.schema().unwrap_or_default()).to_owned();
        self.rewrite_users(old.oid(), |_, _, sql, form| {
            let statement = statement_of(&sql.text, form);
            edited(&sql.text, form, |mentions| {
                let casts = mentions
                    .iter()
                    .filter(|mention| mention.kind == MentionKind::Type && mention.is(&[&schema, old.name()]));
                let edit = |(cast, constant): (&Mention, Range<usize>)| {
                    let is_array = statement[cast.range().end..].starts_with('[');
                    let [old, new] = [old, new].map(|ty| ty.array().filter(|_| is_array).unwrap_or(ty));
                    let Some(NodeEnum::AConst(AConst { val: Some(Val::Sval(text)), .. })) =
                        parse_expression(&statement[constant.clone()])?.node
                    else {
                        return Err(SqlError::internal("a string constant is not one"));
                    };
                    let value = Value::parse(old, &text.sval, &Style::default())?
                        .with_cell(|cell| Value::from_cell(new, cell))?;
                    Ok((constant, quote_literal(&value.to_text(&Style::default()))))
                };
                casts.filter_map(|cast| Some((cast, cast.constant.clone()?))).map(edit).collect()
            })
        })
        .await
    }
}
