//! Whether a document meets a query, and where.

use itertools::{EitherOrBoth, Itertools};
use weft_types::search::{Connective, Entry, Query, Term, entries};
use weft_types::{SqlResult, Value};

use super::{Tree, default_language, document_vector};
use crate::Context;
use crate::declare::{Encoded, TsVector};
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["@@", "@@@", "ts_match_vq"] (vector: TsVector<Encoded>, query: Tree) -> bool = is_met(&vector, &query);
        scalar ["@@", "@@@", "ts_match_qv"] (query: Tree, vector: TsVector<Encoded>) -> bool = is_met(&vector, &query);
        scalar ["@@", "ts_match_tq"] (text: &str, query: Tree) -> bool, Stable cx = is_met_by_text(text, &query, cx)?;
        scalar ["@@", "ts_match_tt"] (text: &str, words: &str) -> bool, Stable cx = {
            let query = super::query::plain(default_language(cx)?, words)?.into_value();
            is_met_by_text(text, &Tree(query.with_cell(|cell| Query::from_bytes(cell?))), cx)?
        };
    }
}

fn is_met(vector: &[u8], query: &Tree) -> bool {
    query.0.as_ref().is_some_and(|query| meets(&Stored(vector), query))
}

fn is_met_by_text(text: &str, query: &Tree, context: &Context) -> SqlResult<bool> {
    let vector: Value = document_vector(default_language(context)?, [text], 0)?;
    Ok(vector.with_cell(|cell| is_met(cell.unwrap_or_default(), query)))
}

/// A document, or a stretch of one.
pub(super) trait Document {
    /// Rising. `None` if the term is there with no positions.
    fn positions(&self, term: &Term) -> Option<Vec<usize>>;

    fn has(&self, term: &Term) -> bool {
        self.positions(term).is_none_or(|positions| !positions.is_empty())
    }
}

/// The lexemes of a vector that a term stands for.
pub(super) fn entries_for<'a>(vector: &'a [u8], term: &Term) -> impl Iterator<Item = Entry<'a>> {
    entries(vector).skip_while(|entry| entry.word < term.word.as_bytes()).take_while(|entry| term.matches(entry.word))
}

struct Stored<'a>(&'a [u8]);

impl Document for Stored<'_> {
    fn positions(&self, term: &Term) -> Option<Vec<usize>> {
        let mut found = Vec::new();
        for entry in entries_for(self.0, term) {
            let positions = Some(entry.positions()).filter(|positions| positions.len() > 0)?;
            found.extend(positions.filter(|own| term.accepts(own.weight)).map(|own| usize::from(own.at)));
        }
        Some(found.into_iter().sorted_unstable().dedup().collect())
    }

    fn has(&self, term: &Term) -> bool {
        let mut all = entries_for(self.0, term).map(Entry::positions);
        all.any(|mut positions| positions.len() == 0 || positions.any(|own| term.accepts(own.weight)))
    }
}

pub(super) fn meets(document: &impl Document, query: &Query) -> bool {
    match query {
        Query::Term(term) => document.has(term),
        Query::Not(operand) => !meets(document, operand),
        Query::Join(Connective::And, sides) => meets(document, &sides[0]) && meets(document, &sides[1]),
        Query::Join(Connective::Or, sides) => meets(document, &sides[0]) || meets(document, &sides[1]),
        Query::Join(Connective::Phrase(_), _) => matches(document, query).is_some_and(|found| !found.is_none()),
    }
}

/// Where a part of a phrase is met.
#[derive(Clone, Default)]
pub(super) struct Matches {
    /// The position at which each match ends.
    pub ends: Vec<usize>,
    /// How far before its end a match starts.
    pub width: usize,
    /// Whether it is met everywhere but at `ends`.
    pub is_negated: bool,
}

impl Matches {
    pub fn is_none(&self) -> bool {
        self.ends.is_empty() && !self.is_negated
    }

    /// Moves each side's matches on by its shift, and keeps the positions at which `holds` for the two.
    pub fn combine(sides: [&Matches; 2], shifts: [usize; 2], width: usize, holds: fn(bool, bool) -> bool) -> Matches {
        let [left, right] = [0, 1].map(|side| sides[side].ends.iter().map(move |end| end + shifts[side]));
        let at = |in_left: bool, in_right: bool| holds(in_left != sides[0].is_negated, in_right != sides[1].is_negated);
        let is_negated = at(false, false);
        let listed =
            left.merge_join_by(right, usize::cmp).filter(|own| at(own.has_left(), own.has_right()) != is_negated);
        Matches { ends: listed.map(EitherOrBoth::into_left).collect(), width, is_negated }
    }
}

/// `None` if that cannot be told without positions which the document lacks.
pub(super) fn matches(document: &impl Document, query: &Query) -> Option<Matches> {
    let (connective, sides) = match query {
        Query::Term(term) => return document.positions(term).map(|ends| Matches { ends, ..Matches::default() }),
        Query::Not(operand) => {
            return matches(document, operand).map(|own| Matches { is_negated: !own.is_negated, ..own });
        }
        Query::Join(connective, sides) => (*connective, sides.each_ref().map(|side| matches(document, side))),
    };
    if connective != Connective::Or && sides.iter().flatten().any(Matches::is_none) {
        return Some(Matches::default());
    }
    let [Some(left), Some(right)] = &sides else { return None };
    let widths = [left, right].map(|side| if side.is_none() { 0 } else { side.width });
    let widest = widths[0].max(widths[1]);
    Some(match connective {
        Connective::Phrase(distance) => {
            let shift = usize::from(distance) + right.width;
            Matches::combine([left, right], [shift, 0], left.width + shift, |a, b| a && b)
        }
        Connective::And => Matches::combine([left, right], widths.map(|own| widest - own), widest, |a, b| a && b),
        Connective::Or => Matches::combine([left, right], widths.map(|own| widest - own), widest, |a, b| a || b),
    })
}
