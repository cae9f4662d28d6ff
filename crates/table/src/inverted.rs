//! Inverted indexes. An entry is the family, the column's position, a term and the row's key; it has no cells.
//!
//! An array's terms are its elements, and a `tsvector`'s its lexemes. Those of a `jsonb` are, at any depth, its keys,
//! its scalar members each with its key, and its other scalars; an `hstore` is like a flat one. A text's are its trigrams, if
//! its class says so. A search gives the rows that have the terms it needs, and the caller tests each against the operator.

use std::collections::{BTreeMap, BTreeSet};

use weft_catalog::{Index, Table, txn_error};
use weft_functions::Context;
use weft_functions::trigram::{self, Extent, Trigram};
use weft_kv::{Columns, Key, Row, Span};
use weft_txn::Statement;
use weft_types::json::Contents;
use weft_types::search::{Connective, Query, entries};
use weft_types::{Encoding, Hstore, KeyOrder, SqlResult, Value};

use crate::entries::{Edit, holds};
use crate::keys::entry_key;

const ORDER: KeyOrder = KeyOrder { descending: false, nulls_first: false };
const BATCH_ROWS: usize = 4096;

const RARE_ROWS: usize = 512;
/// Longer lexemes share the term of their start.
const LEXEME_BYTES_MAX: usize = 64;

/// A checksum, which stands for a value of any length. Or a lexeme and a zero, so that it can be found by a prefix.
type Term = Key;

fn lexeme_term(word: &[u8]) -> Term {
    word.iter().copied().take(LEXEME_BYTES_MAX).chain([0]).collect()
}

fn term(value: &Value) -> Term {
    term_under(None, value)
}

fn term_under(name: Option<&str>, value: &Value) -> Term {
    let mut key = Key::from_slice(name.unwrap_or_default().as_bytes());
    value.write_key(ORDER, &mut key);
    Key::from_slice(&crc32fast::hash(&key).to_be_bytes())
}

/// A search needs no term for a key that is part of another.
fn terms(value: &Value, is_search: bool) -> BTreeSet<Term> {
    match value {
        Value::Array(array) => array.values().iter().filter(|element| !element.is_null()).map(term).collect(),
        Value::Jsonb(json) => json_terms(json, is_search),
        Value::Encoded(Encoding::TsVector, vector) => entries(vector).map(|entry| lexeme_term(entry.word)).collect(),
        Value::Encoded(Encoding::Hstore, bytes) => {
            let pairs = Hstore::from_bytes(bytes).unwrap_or_default().pairs();
            pairs
                .flat_map(|(key, value)| {
                    [term_under(Some(&key), &value.map_or(Value::Null, Value::from)), term(&key.into())]
                })
                .collect()
        }
        _ => BTreeSet::new(),
    }
}

fn trigram_terms(trigrams: Vec<Trigram>) -> BTreeSet<Term> {
    trigrams.iter().map(|trigram| Key::from_slice(String::from_iter(trigram).as_bytes())).collect()
}

/// A `citext` too.
fn text(value: &Value) -> &str {
    match value {
        Value::Encoded(_, bytes) => str::from_utf8(bytes).unwrap_or_default(),
        other => other.as_str().unwrap_or_default(),
    }
}

fn json_terms(json: &weft_types::Jsonb, is_search: bool) -> BTreeSet<Term> {
    let (mut terms, mut unvisited) = (BTreeSet::new(), vec![(None, json.root())]);
    while let Some((name, node)) = unvisited.pop() {
        let scalar = match node.contents() {
            Contents::String(text) => Some(text.into()),
            Contents::Number(number) => Some(Value::Numeric(number)),
            Contents::Bool(truth) => Some(truth.into()),
            Contents::Null => None,
            Contents::Array(elements) => {
                unvisited.extend(elements.map(|element| (None, element)));
                None
            }
            Contents::Object(members) => {
                unvisited.extend(members.map(|(key, member)| (Some(key), member)));
                None
            }
        };
        terms.extend(name.filter(|_| !is_search || scalar.is_none()).map(|name| term(&name.into())));
        terms.extend(scalar.map(|scalar| term_under(name, &scalar)));
    }
    terms
}

fn term_prefix(index: &Index, column: usize, term: Term) -> Key {
    index.placement.family.to_be_bytes().into_iter().chain([column as u8]).chain(term).collect()
}

pub(crate) fn entry_keys(table: &Table, index: &Index, row: Option<&[Value]>) -> BTreeSet<Key> {
    let Some(row) = row.filter(|row| holds(index, row)) else { return BTreeSet::new() };
    let (row_key, mut keys) = (entry_key(&table.primary, row).0, BTreeSet::new());
    for (position, column) in index.declared_key().iter().enumerate() {
        let value = &row[column.slot];
        let own = if index.has_trigrams(position) {
            trigram_terms(trigram::of_text(text(value)))
        } else {
            terms(value, false)
        };
        let prefixes = own.into_iter().map(|term| term_prefix(index, position, term));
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
    /// `@@`, with a `tsquery`.
    Query,
    /// `LIKE` and `ILIKE`.
    Pattern,
    /// `%`, `%>` and `%>>`.
    Similar(Extent),
}

/// The keys of rows. `None` stands for all.
type Found = Option<BTreeSet<Key>>;

fn combined(left: Found, right: Found, needs_both: bool) -> Found {
    match (left, right) {
        (Some(mut left), Some(mut right)) => {
            if needs_both {
                left.retain(|key| right.contains(key))
            } else {
                left.append(&mut right)
            }
            Some(left)
        }
        (left, right) => left.or(right).filter(|_| needs_both),
    }
}

/// One column of an index.
struct Postings<'a> {
    statement: &'a Statement,
    index: &'a Index,
    column: usize,
}

impl Postings<'_> {
    /// With `is_prefix`, `term` lacks the rest of a lexeme and its zero.
    /// It gives up, with all rows, once there are more than `most`.
    async fn rows(&self, term: Term, is_prefix: bool, most: usize) -> SqlResult<Found> {
        let (prefix, mut rows) = (term_prefix(self.index, self.column, term), Vec::new());
        let row_key = |entry: &[u8]| {
            let rest = &entry[prefix.len()..];
            let start = rest.iter().position(|&byte| !is_prefix || byte == 0).unwrap_or(0) + usize::from(is_prefix);
            Key::from_slice(&rest[start..])
        };
        let mut scan = self.statement.scan(self.index.storage, Span::prefix(&prefix), Columns::EXISTENCE, false);
        while let Some(slices) = scan.next(BATCH_ROWS.min(most.saturating_add(1))).await.map_err(txn_error)? {
            if rows.len() + slices.iter().map(|slice| slice.rows.len()).sum::<usize>() > most {
                return Ok(None);
            }
            for slice in slices {
                rows.extend(slice.rows.map(|row| row_key(&slice.page.key(row))));
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(Some(BTreeSet::from_iter(rows)))
    }

    /// Only the rarest of the terms are read to their end: testing a row costs less than a long list.
    async fn having_all(&self, terms: &BTreeSet<Term>) -> SqlResult<Found> {
        let (mut found, mut most) = (None, if terms.len() == 1 { usize::MAX } else { RARE_ROWS });
        while found.is_none() && !terms.is_empty() {
            for term in terms {
                found = combined(found, self.rows(term.clone(), false, most).await?, true);
            }
            most = most.saturating_mul(8);
        }
        Ok(found)
    }

    async fn having_some(&self, terms: &BTreeSet<Term>, fewest: usize) -> SqlResult<Option<Vec<Key>>> {
        if fewest == 0 {
            return Ok(None);
        }
        let mut counts = BTreeMap::<Key, usize>::new();
        for term in terms {
            let rows = self.rows(term.clone(), false, usize::MAX).await?;
            rows.into_iter().flatten().for_each(|row| *counts.entry(row).or_default() += 1);
        }
        Ok(Some(counts.into_iter().filter(|row| row.1 >= fewest).map(|row| row.0).collect()))
    }

    /// Here too, a list is read further only while the shorter ones do not narrow the search.
    async fn meeting(&self, query: &Query) -> SqlResult<Found> {
        let has_choice = query.nodes().any(|node| matches!(node, Query::Join(own, _) if *own != Connective::Or));
        let mut most = if has_choice { RARE_ROWS } else { usize::MAX };
        loop {
            match self.meeting_within(query, most).await? {
                (None, true) => most = most.saturating_mul(8),
                (found, _) => return Ok(found),
            }
        }
    }

    /// Also tells whether some list was longer than `most`.
    async fn meeting_within(&self, query: &Query, most: usize) -> SqlResult<(Found, bool)> {
        let (mut operands, nodes, mut is_cut) = (Vec::new(), Vec::from_iter(query.nodes()), false);
        for node in nodes.into_iter().rev() {
            let mut operand = || operands.pop().flatten();
            let found = match node {
                Query::Term(term) => {
                    let mut start = lexeme_term(term.word.as_bytes());
                    if term.is_prefix {
                        start.pop();
                    }
                    let rows = self.rows(start, term.is_prefix, most).await?;
                    is_cut |= rows.is_none();
                    rows
                }
                // The index cannot list the rows that lack a word.
                Query::Not(_) => operand().and(None),
                Query::Join(connective, _) => combined(operand(), operand(), *connective != Connective::Or),
            };
            operands.push(found);
        }
        Ok((operands.pop().flatten(), is_cut))
    }
}

impl InvertedSearch {
    pub fn for_operator(symbol: &str) -> Option<InvertedSearch> {
        match symbol {
            "@>" | "?" | "?&" => Some(InvertedSearch::All),
            "&&" | "?|" => Some(InvertedSearch::Any),
            "@@" => Some(InvertedSearch::Query),
            "~~" | "~~*" => Some(InvertedSearch::Pattern),
            "%" => Some(InvertedSearch::Similar(Extent::Whole)),
            "%>" => Some(InvertedSearch::Similar(Extent::Part)),
            "%>>" => Some(InvertedSearch::Similar(Extent::Words)),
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
        context: &Context,
    ) -> SqlResult<Option<Vec<Key>>> {
        let postings = Postings { statement, index, column };
        if self == InvertedSearch::Pattern {
            return Ok(postings
                .having_all(&trigram_terms(trigram::of_pattern(text(operand))))
                .await?
                .map(Vec::from_iter));
        } else if let InvertedSearch::Similar(extent) = self {
            let terms = trigram_terms(trigram::of_text(text(operand)));
            return postings.having_some(&terms, extent.fewest_shared(terms.len(), context)?).await;
        }
        if let Value::Encoded(Encoding::TsQuery, bytes) = operand {
            let Some(query) = Query::from_bytes(bytes) else { return Ok(Some(Vec::new())) };
            return Ok(postings.meeting(&query).await?.map(Vec::from_iter));
        }
        let wanted = if operand.as_str().is_some() { [term(operand)].into() } else { terms(operand, true) };
        if self == InvertedSearch::All && !operand.is_null() {
            return Ok(postings.having_all(&wanted).await?.map(Vec::from_iter));
        }
        let mut found = Some(BTreeSet::new());
        for term in wanted {
            found = combined(found, postings.rows(term, false, usize::MAX).await?, false);
        }
        Ok(found.map(Vec::from_iter))
    }
}
