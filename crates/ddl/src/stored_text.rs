//! Prints the queries and expressions that the catalog keeps, so that they mean the same to every later session.
//!
//! Names are qualified, a `regclass` becomes its OID, and dates and times are spelled in full, with their offset.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{Address, StoredSql, Table};
use weft_exec::{Description, ExpressionKind, Loose};
use weft_parser::ast;
use weft_types::{NO_TYPMOD, Oid, SqlResult, Style, Type, Typmod, quote_identifier, quote_literal};

use crate::ddl::Ddl;
use crate::rewrite::without_qualifier;

fn addresses(objects: &[Oid], columns: &[(Oid, usize)]) -> Vec<Address> {
    objects.iter().map(|&oid| oid.into()).chain(columns.iter().map(|&(oid, slot)| Address::column(oid, slot))).collect()
}

impl Ddl<'_> {
    pub fn stored_query(&self, query: &ast::SelectStmt) -> SqlResult<StoredSql> {
        self.stored_statement(&weft_parser::deparse_query(query)?)
    }

    pub fn stored_statement(&self, text: &str) -> SqlResult<StoredSql> {
        let found = self.describe_query(text)?;
        Ok(StoredSql {
            text: self.pin(text, 0, &found.loose_tokens)?,
            uses: addresses(&found.objects, &found.columns_used),
        })
    }

    pub fn describe_query(&self, text: &str) -> SqlResult<Description> {
        weft_exec::describe(&weft_parser::parse_statement(text)?, &self.request())
    }

    /// The text does not name `table` before its columns, so that it serves for the table's heirs too.
    pub fn stored_expression(
        &self,
        node: &ast::Node,
        kind: ExpressionKind,
        table: Option<&Arc<Table>>,
        target: Option<(Type, Typmod)>,
    ) -> SqlResult<StoredSql> {
        let mut text = weft_parser::deparse_expression(node)?;
        if let Some(table) = table.filter(|_| kind != ExpressionKind::Policy && text.contains('.')) {
            text = without_qualifier(&text, &table.name)?;
        }
        let bound =
            weft_exec::expression(&weft_parser::parse_expression(&text)?, kind, table, target, &self.request())?;
        let uses = addresses(bound.relations(), bound.columns_used());
        Ok(StoredSql { text: self.pin(&text, weft_parser::EXPRESSION_START, bound.loose_tokens())?, uses })
    }

    /// A user's type as stored text names it.
    pub fn type_spelling(&self, ty: Type) -> String {
        let schema = self.catalog().whole_object(ty.oid()).and_then(weft_catalog::Object::schema);
        self.catalog().qualified_name(schema.unwrap_or_default(), ty.name())
    }

    /// `start` is the location of the text's first byte.
    pub fn pin(&self, text: &str, start: i32, tokens: &[(i32, Loose)]) -> SqlResult<String> {
        let tokens = tokens.iter().filter(|(_, loose)| !matches!(loose, Loose::Column { .. }));
        let by_offset = tokens.map(|(location, loose)| (location - start, loose)).into_group_map();
        weft_parser::replace_tokens(text, |offset| {
            // The left side of BETWEEN can be read as two types, and then no one spelling serves.
            let loose = by_offset.get(&offset).and_then(|readings| readings.iter().all_equal_value().ok());
            match loose {
                // An enum's literal names its type, so that it can follow a label's rename.
                Some(Loose::Literal(ty, label)) if ty.scalar().labels().is_some() => {
                    let (literal, brackets) = (quote_literal(label), if ty.element().is_some() { "[]" } else { "" });
                    let is_cast = text[offset as usize..].starts_with(&format!("{literal}::"));
                    Ok((!is_cast).then(|| format!("{literal}::{}{brackets}", self.type_spelling(ty.scalar()))))
                }
                _ => loose.map_or(Ok(None), |loose| self.spell(loose)),
            }
        })
    }

    fn spell(&self, loose: &Loose) -> SqlResult<Option<String>> {
        let column = |(qualifier, name): &(String, String)| match qualifier.as_str() {
            "" => quote_identifier(name).into(),
            _ => format!("{}.{}", quote_identifier(qualifier), quote_identifier(name)),
        };
        Ok(Some(match loose {
            Loose::Name { schema, name } => self.catalog().qualified_name(*schema, name),
            Loose::RegClass(oid) => format!("'{oid}'"),
            Loose::Literal(ty, text) => {
                let literal = weft_parser::parse_expression(&quote_literal(text))?;
                let bound = self.bind(&literal, ExpressionKind::Constant, None, (*ty, NO_TYPMOD))?;
                quote_literal(&bound.evaluate_now(&[], self.functions)?.to_text(&Style::default()))
            }
            // Columns that have one name twice cannot be listed.
            Loose::Star(columns) if !columns.is_empty() && columns.iter().all_unique() => {
                columns.iter().map(column).join(", ")
            }
            Loose::Star(_) | Loose::Column { .. } => return Ok(None),
        }))
    }
}
