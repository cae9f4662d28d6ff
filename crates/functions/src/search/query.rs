//! Makes queries from what people type, and combines them.

use weft_types::search::{Connective, Language, Partial, Query, Term, parse_query};
use weft_types::{Notice, SqlResult, SqlState, Value};

use super::language::words;
use super::{Config, Tree};
use crate::Context;
use crate::declare::TsQuery;
use crate::registry::Declarations;

type Made = TsQuery<Value>;

const FOLLOWED: Connective = Connective::Phrase(1);

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["to_tsquery"] (config: Config, text: &str) -> Made, Immutable cx = {
            let language = config.language()?;
            typed(parse_query(text, |term| sequence(language, &term.word, FOLLOWED, term.weights, term.is_prefix))?, cx)
        };
        scalar ["plainto_tsquery"] (config: Config, text: &str) -> Made, Immutable cx = typed(plain(config.language()?, text)?, cx);
        scalar ["phraseto_tsquery"] (config: Config, text: &str) -> Made, Immutable cx = typed(phrase(config.language()?, text)?, cx);
        scalar ["websearch_to_tsquery"] (config: Config, text: &str) -> Made, Immutable cx = typed(web(config.language()?, text)?, cx);
        scalar ["&&", "tsquery_and"] (left: Tree, right: Tree) -> Made = joined(left, Connective::And, right)?;
        scalar ["||", "tsquery_or"] (left: Tree, right: Tree) -> Made = joined(left, Connective::Or, right)?;
        scalar ["<->", "tsquery_phrase"] (left: Tree, right: Tree) -> Made = joined(left, FOLLOWED, right)?;
        scalar ["tsquery_phrase"] (left: Tree, right: Tree, distance: i32) -> Made = joined(left, Connective::phrase(distance.into())?, right)?;
        scalar ["!!", "tsquery_not"] (query: Tree) -> Made = TsQuery(Partial::from(query.0).negated()?.into_value());
        scalar ["@>", "tsq_mcontains"] (whole: Tree, part: Tree) -> bool = contains(&whole, &part);
        scalar ["<@", "tsq_mcontained"] (part: Tree, whole: Tree) -> bool = contains(&whole, &part);
        scalar ["numnode"] (query: Tree) -> i32 = query.0.iter().flat_map(Query::nodes).count() as i32;
        scalar ["querytree"] (query: Tree) -> String =
            query.0.map_or(String::new(), |query| indexable(query).map_or("T".into(), |query| query.to_string()));
    }
}

fn typed(query: Partial, context: &Context) -> Made {
    if query.is_empty() {
        let message = "text-search query contains only stop words or doesn't contain lexemes, ignored";
        context.session.notice(Notice::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }
    TsQuery(query.into_value())
}

fn joined(left: Tree, connective: Connective, right: Tree) -> SqlResult<Made> {
    Ok(TsQuery(Partial::from(left.0).join(connective, right.0.into())?.into_value()))
}

/// The lexemes of a text, one after the other. In a phrase, the stop words between them keep their places.
fn sequence(
    language: Language,
    text: &str,
    connective: Connective,
    weights: u8,
    is_prefix: bool,
) -> SqlResult<Partial> {
    let (mut query, mut previous) = (Partial::default(), None);
    for (position, word) in words(language, text).filter_map(|word| Some((word.position, word.lexeme?))) {
        let term = Partial::term(Term { word, weights, is_prefix });
        query = match previous.replace(position) {
            None => term,
            Some(before) if connective == FOLLOWED => {
                query.join(Connective::phrase((position - before) as i64)?, term)?
            }
            Some(_) => query.join(connective, term)?,
        };
    }
    Ok(query)
}

pub(super) fn plain(language: Language, text: &str) -> SqlResult<Partial> {
    sequence(language, text, Connective::And, 0, false)
}

fn phrase(language: Language, text: &str) -> SqlResult<Partial> {
    sequence(language, text, FOLLOWED, 0, false)
}

/// What a search box takes: words, quoted phrases, `or`, and `-` for not. Nothing is a syntax error.
fn web(language: Language, mut text: &str) -> SqlResult<Partial> {
    let is_skipped = |next: char| next.is_ascii_whitespace() || "!&|()<".contains(next);
    let (mut any, mut all) = (Partial::default(), Partial::default());
    while !text.is_empty() {
        let rest = text.trim_start_matches(|next| next == '-' || is_skipped(next));
        let negations = text[..text.len() - rest.len()].matches('-').count();
        let (operand, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => {
                let mut later = rest.char_indices().skip(1);
                let end = later.find(|&(_, next)| is_skipped(next) || matches!(next, '"' | ':'));
                rest.split_at(end.map_or(rest.len(), |end| end.0))
            }
        };
        all = all
            .join(Connective::And, (0..negations).try_fold(phrase(language, operand)?, |query, _| query.negated())?)?;
        text = rest.trim_start_matches(is_skipped);
        if let Some(rest) = after_or(text) {
            (any, text) = (any.join(Connective::Or, std::mem::take(&mut all))?, rest);
        }
    }
    any.join(Connective::Or, all)
}

/// What follows an `or` that is neither the start of a word nor the end of the text.
fn after_or(text: &str) -> Option<&str> {
    let rest = text.split_at_checked(2).filter(|parts| parts.0.eq_ignore_ascii_case("or"))?.1;
    let beyond =
        rest.strip_prefix(|next: char| next.is_ascii() && !next.is_ascii_alphanumeric() && !"-_".contains(next))?;
    (!beyond.trim_ascii().is_empty()).then_some(rest)
}

fn contains(whole: &Tree, part: &Tree) -> bool {
    let words: foldhash::HashSet<&str> = whole.0.iter().flat_map(Query::terms).map(|term| &*term.word).collect();
    part.0.iter().flat_map(Query::terms).all(|term| words.contains(&*term.word))
}

/// The part of a query that an index can search for.
fn indexable(query: Query) -> Option<Query> {
    match query {
        Query::Term(_) => Some(query),
        Query::Not(_) => None,
        Query::Join(connective, sides) => match sides.map(indexable) {
            [Some(left), Some(right)] => Some(Query::Join(connective, [left, right].into())),
            [left, right] => left.or(right).filter(|_| connective != Connective::Or),
        },
    }
}
