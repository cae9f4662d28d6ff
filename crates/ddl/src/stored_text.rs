//! Prints the queries and expressions that the catalog keeps, so that they mean the same to every later session.
//!
//! Names are qualified, a `regclass` becomes its OID, and dates and times are spelled in full, with their offset.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::Table;
use weft_exec::{ExpressionKind, Loose};
use weft_parser::{NodeEnum, ast};
use weft_types::{NO_TYPMOD, SqlResult, Style, Type, Typmod, quote_identifier, quote_literal};

use crate::ddl::Ddl;

pub(crate) fn query_node(text: &str) -> SqlResult<ast::Node> {
    Ok(ast::Node { node: Some(NodeEnum::SelectStmt(Box::new(weft_parser::parse_query(text)?))) })
}

impl Ddl<'_> {
    pub fn stored_query(&self, query: &ast::SelectStmt) -> SqlResult<String> {
        let text = weft_parser::deparse_query(query)?;
        self.pin(&text, 0, weft_exec::plan(&query_node(&text)?, &self.request())?.loose_tokens())
    }

    pub fn stored_expression(
        &self,
        node: &ast::Node,
        kind: ExpressionKind,
        table: Option<&Arc<Table>>,
        target: Option<(Type, Typmod)>,
    ) -> SqlResult<String> {
        let text = weft_parser::deparse_expression(node)?;
        let bound =
            weft_exec::expression(&weft_parser::parse_expression(&text)?, kind, table, target, &self.request())?;
        self.pin(&text, weft_parser::EXPRESSION_START, bound.loose_tokens())
    }

    /// `start` is the location of the text's first byte.
    fn pin(&self, text: &str, start: i32, tokens: &[(i32, Loose)]) -> SqlResult<String> {
        let by_offset = tokens.iter().map(|(location, loose)| (location - start, loose)).into_group_map();
        weft_parser::replace_tokens(text, |offset| {
            // The left side of BETWEEN can be read as two types, and then no one spelling serves.
            let loose = by_offset.get(&offset).and_then(|readings| readings.iter().all_equal_value().ok());
            loose.map(|loose| self.spell(loose)).transpose()
        })
    }

    fn spell(&self, loose: &Loose) -> SqlResult<String> {
        Ok(match loose {
            Loose::Name { schema, name } => {
                format!("{}.{}", quote_identifier(self.catalog().schema_name(*schema)), quote_identifier(name))
            }
            Loose::RegClass(oid) => format!("'{oid}'"),
            Loose::Literal(ty, text) => {
                let literal = weft_parser::parse_expression(&quote_literal(text))?;
                let bound = self.bind(&literal, ExpressionKind::Constant, None, (*ty, NO_TYPMOD))?;
                quote_literal(&bound.evaluate_now(&[], self.functions)?.to_text(&Style::default()))
            }
        })
    }
}
