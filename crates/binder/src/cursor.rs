//! `WHERE CURRENT OF`. A cursor's query gives one more column, which says where each of its rows is stored.
//!
//! That column has a field for each table, and each of those is the table's OID, the row's locator and its key.

use weft_catalog::Relation;
use weft_parser::{NodeEnum, ast};
use weft_types::{SqlError, SqlResult, Type, Value};

use crate::binder::Binder;
use crate::names::{Entry, Source};
use crate::query::{Output, Query, has_tail};
use crate::record::{anonymous_row, field_at};
use crate::syntax::{kind, required};
use crate::{Op, Scalar};

/// The name of that column, which no identifier can be.
pub const POSITION_COLUMN: &str = "\0position";

/// What to plan for a cursor over `query`.
pub fn cursor_statement(query: ast::Node) -> ast::Node {
    let declare = ast::DeclareCursorStmt { query: Some(Box::new(query)), ..Default::default() };
    ast::Node { node: Some(NodeEnum::DeclareCursorStmt(Box::new(declare))) }
}

impl Binder<'_> {
    pub(crate) fn cursor_query(&mut self, declare: &ast::DeclareCursorStmt) -> SqlResult<Query> {
        let node = required(&declare.query)?;
        let mut query = self.statement(node)?;
        let NodeEnum::SelectStmt(select) = kind(node)? else { return Ok(query) };
        if !select.locking_clause.is_empty() || (query.sources.len() == 1 && !has_tail(select)) {
            let value =
                anonymous_row(query.sources.iter().map(|source| anonymous_row(self.place_of(source))).collect());
            query.outputs.push(Output { name: POSITION_COLUMN.into(), value });
        }
        Ok(query)
    }

    fn place_of(&self, source: &Source) -> Vec<Scalar> {
        let table = Scalar::constant(Value::Oid(source.table.oid), Type::Oid);
        [table]
            .into_iter()
            .chain(self.locator(source))
            .chain(source.key().into_iter().map(|id| self.column(id)))
            .collect()
    }

    /// The conditions that pick the cursor's row from a write's `target`.
    pub(crate) fn current_of(&mut self, current: &ast::CurrentOfExpr, target: &Entry) -> SqlResult<Vec<Scalar>> {
        let (Some((Relation::Table(_), _)), [source]) = (&target.relation, &target.sources[..]) else {
            return Err(SqlError::unsupported("WHERE CURRENT OF on a view"));
        };
        let name = match self.variable(&[&current.cursor_name], false)?.filter(|own| own.ty == Type::RefCursor) {
            Some(variable) => self.cast(variable, Type::Text, weft_types::NO_TYPMOD, -1)?,
            None => Scalar::constant(&*current.cursor_name, Type::Text),
        };
        let own = self.place_of(source);
        let args = vec![name, own[0].clone(), Scalar::constant(&*source.table.name, Type::Text)];
        let theirs = Scalar { ty: anonymous_row(own.clone()).ty, ..self.builtin("cursor position", args)? };
        // The key's columns let a scan go straight to the row, but an heir need not have its parent's key.
        let has_key =
            source.family.is_none() || (source.table.partition_key().is_some() && source.table.has_primary_key());
        let compared = own.into_iter().enumerate().take(if has_key { usize::MAX } else { 3 }).skip(1);
        let equal = Op::Compare(weft_functions::Comparison::Eq);
        Ok(compared.map(|(at, own)| Scalar::predicate(equal.clone(), vec![own, field_at(&theirs, at)])).collect())
    }
}
