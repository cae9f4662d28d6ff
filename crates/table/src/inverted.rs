//! Inverted indexes. An entry is the family, the column's position, a term and the row's key; it has no cells.
//!
//! An array's terms are its elements. Those of a `jsonb` are its keys and scalars, at any depth. A search gives the rows
//! that have the terms it needs, and the caller tests each against the operator.

use std::collections::BTreeSet;

use weft_catalog::{Index, Table, txn_error};
use weft_kv::{Columns, Key, Row, Span};
use weft_txn::Statement;
use weft_types::{KeyOrder, SqlResult, Value};

use crate::entries::{Edit, holds};
use crate::keys::entry_key;

const ORDER: KeyOrder = KeyOrder { descending: false, nulls_first: false };
const BATCH_ROWS: usize = 4096;

/// A checksum stands for the value, which may be of any length.
type Term = u32;

fn term(value: &Value) -> Term {
    let mut key = Key::new();
    value.write_key(ORDER, &mut key);
    crc32fast::hash(&key)
}

fn terms(value: &Value) -> BTreeSet<Term> {
    match value {
        Value::Array(array) => array.values().iter().filter(|element| !element.is_null()).map(term).collect(),
        Value::Jsonb(json) => json_leaves(json).iter().map(term).collect(),
        _ => BTreeSet::new(),
    }
}

/// Its keys and strings as text, and its numbers.
fn json_leaves(json: &weft_types::Jsonb) -> Vec<Value> {
    use weft_types::json::Contents;
    let (mut leaves, mut unvisited) = (Vec::new(), vec![json.root()]);
    while let Some(node) = unvisited.pop() {
        match node.contents() {
            Contents::String(text) => leaves.push(text.into()),
            Contents::Number(number) => leaves.push(Value::Numeric(number)),
            Contents::Bool(truth) => leaves.push(truth.into()),
            Contents::Null => {}
            Contents::Array(elements) => unvisited.extend(elements),
            Contents::Object(members) => {
                for (key, member) in members {
                    leaves.push(key.into());
                    unvisited.push(member);
                }
            }
        }
    }
    leaves
}

fn term_prefix(index: &Index, column: usize, term: Term) -> Key {
    index.placement.family.to_be_bytes().into_iter().chain([column as u8]).chain(term.to_be_bytes()).collect()
}

fn entry_keys(table: &Table, index: &Index, row: Option<&[Value]>) -> BTreeSet<Key> {
    let Some(row) = row.filter(|row| holds(index, row)) else { return BTreeSet::new() };
    let (row_key, mut keys) = (entry_key(&table.primary, row).0, BTreeSet::new());
    for (position, column) in index.declared_key().iter().enumerate() {
        let prefixes = terms(&row[column.slot]).into_iter().map(|term| term_prefix(index, position, term));
        keys.extend(prefixes.map(|prefix| prefix.into_iter().chain(row_key.iter().copied()).collect::<Key>()));
    }
    keys
}

pub(crate) fn apply(statement: &Statement, table: &Table, index: &Index, edits: &[Edit]) -> SqlResult<()> {
    let changes: Vec<_> =
        edits.iter().map(|edit| [edit.old, edit.new].map(|row| entry_keys(table, index, row))).collect();
    // One row may take the key of another in the same batch, so all entries go before any comes.
    let mut gone = changes.iter().flat_map(|[old, new]| old.difference(new));
    gone.try_for_each(|key| statement.delete(index.storage, key.clone())).map_err(txn_error)?;
    let mut added = changes.iter().flat_map(|[old, new]| new.difference(old));
    added.try_for_each(|key| statement.put(index.storage, key.clone(), Row::default())).map_err(txn_error)
}

/// A condition `column OPERATOR operand` that an inverted index can narrow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvertedSearch {
    /// `@>`, `?` and `?&`.
    All,
    /// `&&` and `?|`.
    Any,
}

impl InvertedSearch {
    pub fn for_operator(symbol: &str) -> Option<InvertedSearch> {
        match symbol {
            "@>" | "?" | "?&" => Some(InvertedSearch::All),
            "&&" | "?|" => Some(InvertedSearch::Any),
            _ => None,
        }
    }

    /// In order, the keys of the table's rows that may meet the condition on the index's `column`th column. `None` if
    /// any may.
    pub async fn candidates(
        self,
        statement: &Statement,
        index: &Index,
        column: usize,
        operand: &Value,
    ) -> SqlResult<Option<Vec<Key>>> {
        let wanted = if operand.as_str().is_some() { [term(operand)].into() } else { terms(operand) };
        let mut found = (self == InvertedSearch::Any || operand.is_null()).then(BTreeSet::new);
        for term in wanted {
            let (prefix, mut rows) = (term_prefix(index, column, term), BTreeSet::new());
            let mut scan = statement.scan(index.storage, Span::prefix(&prefix), Columns::EXISTENCE, false);
            while let Some(slices) = scan.next(BATCH_ROWS).await.map_err(txn_error)? {
                for slice in slices {
                    rows.extend(slice.rows.map(|row| Key::from_slice(&slice.page.key(row)[prefix.len()..])));
                }
                tokio::task::coop::consume_budget().await;
            }
            match (&mut found, self) {
                (None, _) => found = Some(rows),
                (Some(found), InvertedSearch::All) => found.retain(|key| rows.contains(key)),
                (Some(found), InvertedSearch::Any) => found.append(&mut rows),
            }
        }
        Ok(found.map(Vec::from_iter))
    }
}
