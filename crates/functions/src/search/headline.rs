//! `ts_headline`: an excerpt of a document, with the words of a query marked.

use std::ops::Range;

use itertools::Itertools;
use weft_types::search::{Connective, Language, Query, Term};
use weft_types::{SqlResult, Style, Type, Value, sql_error};

use super::language::{Word, words};
use super::matching::{Document, Matches, matches, meets};
use super::tokens::Kind;
use super::{Config, Tree};
use crate::registry::Declarations;

/// Bounds the ways of meeting a query that are looked for. Each OR multiplies them.
const ALTERNATIVES_MAX: usize = 1024;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["ts_headline"] (config: Config, text: &str, query: Tree) -> String =
            Options::parse("")?.headline(config.language()?, text, query.0.as_ref());
        scalar ["ts_headline"] (config: Config, text: &str, query: Tree, options: &str) -> String =
            Options::parse(options)?.headline(config.language()?, text, query.0.as_ref());
    }
}

pub(super) struct Options {
    most_words: usize,
    least_words: usize,
    short_word: usize,
    most_fragments: usize,
    shows_all: bool,
    marks: [String; 2],
    delimiter: String,
}

/// Takes a name or a value off the front. Inside quotes, a doubled one stands for itself.
fn take_item(text: &mut &str) -> Option<String> {
    *text = text.trim_ascii_start();
    let Some(quote) = text.chars().next().filter(|first| matches!(first, '"' | '\'')) else {
        let item;
        (item, *text) =
            text.split_at(text.find(|c: char| c.is_ascii_whitespace() || ",=".contains(c)).unwrap_or(text.len()));
        return Some(item.into());
    };
    let mut parts = Vec::new();
    while let Some(rest) = text.strip_prefix(quote) {
        let (part, rest) = rest.split_once(quote)?;
        parts.push(part);
        *text = rest;
    }
    Some(parts.join(&quote.to_string()))
}

impl Options {
    pub fn parse(list: &str) -> SqlResult<Options> {
        let ([mut most, mut least, mut short, mut fragments], mut shows_all) = ([35, 15, 3, 0], false);
        let ([mut start, mut stop, mut delimiter], mut rest) = (["<b>", "</b>", " ... "].map(String::from), list);
        while let mut item = rest.trim_start_matches(|c: char| c == ',' || c.is_ascii_whitespace())
            && !item.is_empty()
        {
            let pair = take_item(&mut item).and_then(|name| {
                item = item.trim_ascii_start().strip_prefix('=').filter(|value| !value.trim_ascii().is_empty())?;
                Some((name, take_item(&mut item)?))
            });
            let (name, value) =
                pair.ok_or_else(|| sql_error!(SYNTAX_ERROR, "invalid parameter list format: \"{list}\""))?;
            let number =
                || Value::parse(Type::Int4, &value, &Style::default()).map(|own| own.as_i64().unwrap_or_default());
            match &*name.to_ascii_lowercase() {
                "maxwords" => most = number()?,
                "minwords" => least = number()?,
                "shortword" => short = number()?,
                "maxfragments" => fragments = number()?,
                "startsel" => start = value,
                "stopsel" => stop = value,
                "fragmentdelimiter" => delimiter = value,
                "highlightall" => shows_all = weft_types::parse_bool(&value) == Some(true),
                _ => return Err(sql_error!(INVALID_PARAMETER_VALUE, "unrecognized headline parameter: \"{name}\"")),
            }
            rest = item;
        }
        let faults = [
            (least >= most, "MinWords must be less than MaxWords"),
            (least <= 0, "MinWords must be positive"),
            (short < 0, "ShortWord must be >= 0"),
            (fragments < 0, "MaxFragments must be >= 0"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|fault| fault.0 && !shows_all) {
            return Err(sql_error!(INVALID_PARAMETER_VALUE, "{fault}"));
        }
        let [most_words, least_words, short_word, most_fragments] =
            [most.max(1), least, short, fragments].map(|n| n.max(0) as usize);
        Ok(Options { most_words, least_words, short_word, most_fragments, shows_all, marks: [start, stop], delimiter })
    }

    pub fn headline(&self, language: Language, text: &str, query: Option<&Query>) -> String {
        let (words, terms) =
            (words(language, text).collect_vec(), query.into_iter().flat_map(Query::terms).collect_vec());
        let is_hit = |word: &Word| terms.iter().any(|term| stands_for(term, word));
        let page = Page { hits: words.iter().map(is_hit).collect(), words, options: self };
        let covers = query.map(|query| page.covers(query)).unwrap_or_default();
        let mut excerpts = match self.most_fragments {
            0 if self.shows_all => Vec::from_iter(Some(0..page.words.len())),
            0 => Vec::from_iter(page.best_excerpt(&covers)),
            _ => page.best_fragments(&covers),
        };
        if excerpts.is_empty() {
            excerpts.push(0..page.extend(0, page.words.len(), self.least_words));
        }
        excerpts.sort_by_key(|excerpt| excerpt.start);
        let joined =
            excerpts.into_iter().coalesce(|a, b| if a.end >= b.start { Ok(a.start..b.end) } else { Err((a, b)) });
        joined.map(|excerpt| excerpt.map(|at| page.shown(at)).join("")).join(&self.delimiter)
    }
}

fn stands_for(term: &Term, word: &Word) -> bool {
    word.lexeme.as_ref().is_some_and(|lexeme| term.matches(lexeme.as_bytes()))
}

impl Document for &[Word<'_>] {
    fn positions(&self, term: &Term) -> Option<Vec<usize>> {
        Some(self.iter().filter(|word| stands_for(term, word)).map(|word| word.position).collect())
    }
}

/// A document's tokens. Every range here is of these.
struct Page<'a> {
    words: Vec<Word<'a>>,
    /// Whether each is a word of the query.
    hits: Vec<bool>,
    options: &'a Options,
}

impl Page<'_> {
    fn shown(&self, at: usize) -> String {
        let (Word { kind, text, .. }, [start, stop]) = (&self.words[at], &self.options.marks);
        match kind {
            Kind::Tag if !self.options.shows_all => " ".into(),
            _ if kind.has_parts() => String::new(),
            _ if self.hits[at] => format!("{start}{text}{stop}"),
            _ => (*text).into(),
        }
    }

    /// 1 if the token counts towards the length of an excerpt.
    fn size(&self, at: usize) -> usize {
        let kind = self.words[at].kind;
        usize::from(!kind.has_parts() && !matches!(kind, Kind::Blank | Kind::Tag))
    }

    fn length(&self, range: Range<usize>) -> usize {
        range.map(|at| self.size(at)).sum()
    }

    fn hit_count(&self, range: Range<usize>) -> usize {
        self.hits[range].iter().filter(|&&is_hit| is_hit).count()
    }

    /// Whether an excerpt may start or end with the token.
    fn is_good_end(&self, at: usize) -> bool {
        use Kind::{Decimal, Entity, Protocol, Scientific, Signed, Unsigned, Version};
        let Word { kind, text, .. } = self.words[at];
        let is_word = !matches!(kind, Scientific | Version | Decimal | Signed | Unsigned | Protocol | Entity);
        self.hits[at] || (is_word && self.size(at) == 1 && text.len() > self.options.short_word)
    }

    /// Takes tokens until they make `count` words, and tells how many that is.
    fn reach(&self, tokens: impl Iterator<Item = usize>, count: usize) -> usize {
        let mut taken = 0;
        tokens.take_while(|&at| (taken < count, taken += self.size(at)).0).count()
    }

    /// The end of `count` words from `start`, or else `limit`.
    fn extend(&self, start: usize, limit: usize, count: usize) -> usize {
        start + self.reach(start..limit, count)
    }

    /// Lists of matches, such that a stretch which meets the query has one of each. `None` if no stretch does.
    fn needed(&self, query: &Query) -> Option<Vec<Matches>> {
        match query {
            Query::Not(operand) => self.needed(operand).is_none().then(Vec::new),
            Query::Join(Connective::And, sides) => Some([self.needed(&sides[0])?, self.needed(&sides[1])?].concat()),
            Query::Join(Connective::Or, sides) => match sides.each_ref().map(|side| self.needed(side)) {
                [Some(left), Some(right)] if !left.is_empty() && !right.is_empty() => {
                    let either = |(a, b): (&Matches, &Matches)| {
                        Matches::combine([a, b], [0; 2], a.width.max(b.width), |a, b| a || b)
                    };
                    Some(left.iter().cartesian_product(&right).take(ALTERNATIVES_MAX).map(either).collect())
                }
                sides => sides.into_iter().flatten().max_by_key(Vec::len),
            },
            _ => {
                let found = matches(&&self.words[..], query).filter(|found| !found.is_none())?;
                Some(Vec::from_iter((!found.is_negated).then_some(found)))
            }
        }
    }

    /// The shortest stretches that meet the query.
    fn covers(&self, query: &Query) -> Vec<Range<usize>> {
        let (needed, mut covers, mut from) = (self.needed(query).unwrap_or_default(), Vec::new(), 0);
        let next_end = |own: &Matches, from: usize| own.ends.get(own.ends.partition_point(|&end| end < from)).copied();
        while let Some(Some(last)) =
            needed.iter().map(|own| next_end(own, from)).collect::<Option<Vec<_>>>().map(|ends| ends.into_iter().max())
        {
            let latest_start = |own: &Matches| {
                own.ends[own.ends.partition_point(|&end| end <= last + own.width) - 1].saturating_sub(own.width)
            };
            let first = needed.iter().map(latest_start).min().unwrap_or(0).max(from);
            let start = self.words.partition_point(|word| word.position < first);
            let mut hits =
                (start..self.words.partition_point(|word| word.position <= last)).filter(|&at| self.hits[at]);
            let cover = hits.next().map(|start| start..hits.next_back().unwrap_or(start) + 1);
            covers.extend(cover.filter(|cover| meets(&&self.words[cover.clone()], query)));
            from = first + 1;
        }
        covers
    }

    /// A cover, cut or widened to the wanted length and to good ends.
    fn excerpt(&self, cover: &Range<usize>) -> Range<usize> {
        let Options { most_words, least_words, .. } = *self.options;
        let (mut start, mut end) = (cover.start, self.extend(cover.start, cover.end, most_words));
        let mut length = self.length(start..end);
        if length >= most_words {
            // As in PostgreSQL, the look for a good end starts one token past a cover that was cut.
            let mut at = end.min(cover.end - 1);
            while length > least_words && !self.is_good_end(at) {
                (length, end, at) = (length - self.size(at), at, at - 1);
            }
            return start..end;
        }
        let is_done =
            |length: usize, at: usize| length >= most_words || (length >= least_words && self.is_good_end(at));
        while end < self.words.len() && !is_done(length, end - 1) {
            (length, end) = (length + self.size(end), end + 1);
        }
        let is_short = length < least_words;
        while is_short && start > 0 && !is_done(length, start) {
            (length, start) = (length + self.size(start - 1), start - 1);
        }
        start..end
    }

    fn best_excerpt(&self, covers: &[Range<usize>]) -> Option<Range<usize>> {
        let excerpts = covers.iter().map(|cover| (self.excerpt(cover), cover));
        let merit = |(own, cover): &(Range<usize>, &Range<usize>)| {
            (own.end >= cover.end, self.hit_count(own.clone()), self.is_good_end(own.end - 1))
        };
        excerpts.rev().max_by_key(merit).map(|best| best.0)
    }

    /// Cuts the covers into pieces that are short enough, and widens those with the most words of the query.
    fn best_fragments(&self, covers: &[Range<usize>]) -> Vec<Range<usize>> {
        let (most_words, mut pieces) = (self.options.most_words, Vec::new());
        for Range { start: mut from, end: limit } in covers.iter().cloned() {
            while let Some(start) = (from..limit).find(|&at| self.hits[at]) {
                let reached = self.extend(start, limit, most_words);
                from = (start..limit.min(reached + 1)).rfind(|&at| self.hits[at]).unwrap_or(start) + 1;
                pieces.push((self.hit_count(start..reached), start..from));
            }
        }
        pieces.sort_by_cached_key(|(hits, piece)| (std::cmp::Reverse(*hits), self.length(piece.clone())));
        let mut chosen = Vec::<Range<usize>>::new();
        for (_, Range { start, end }) in pieces {
            if chosen.len() == self.options.most_fragments {
                break;
            } else if chosen.iter().any(|other| other.start < end && start < other.end) {
                continue;
            }
            let floor = chosen.iter().map(|other| other.end).filter(|&own| own <= start).max().unwrap_or(0);
            let ceiling =
                chosen.iter().map(|other| other.start).filter(|&own| own >= end).min().unwrap_or(self.words.len());
            let room = |start: usize| most_words.saturating_sub(self.length(start..end));
            let earliest = start - self.reach((floor..start).rev(), room(start) / 2);
            let start = (earliest..start).find(|&at| self.is_good_end(at)).unwrap_or(start);
            let last = (end..self.extend(end, ceiling, room(start))).rfind(|&at| self.is_good_end(at));
            chosen.push(start..last.map_or(end, |last| last + 1));
        }
        chosen
    }
}
