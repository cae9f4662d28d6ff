//! The `pg_trgm` extension. A word is letters and digits, and its trigrams are taken in lower case, with two spaces
//! before it and one after.

use std::collections::{BTreeMap, HashMap};

use weft_types::{SqlError, SqlResult};

use crate::Context;
use crate::declare::List;
use crate::registry::Declarations;

pub type Trigram = [char; 3];

const SIMILARITY_SETTING: &str = "pg_trgm.similarity_threshold";

/// What one text is compared with in the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// Any run of trigrams.
    Part,
    /// Any run of words.
    Words,
}

use Extent::{Part, Whole, Words};

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["show_trgm"] (text: &str) -> List<String> = List(of_text(text).iter().map(String::from_iter).collect());
        scalar ["show_limit"] () -> f32, Stable cx = Whole.threshold(cx)? as f32;
        scalar ["set_limit"] (limit: f32) -> f32, Volatile cx =
            cx.session.set_setting(SIMILARITY_SETTING, Some(&limit.to_string()), false).map(|_| limit)?;
        scalar ["similarity"] (a: &str, b: &str) -> f32 = Whole.similarity(a, b);
        scalar ["word_similarity"] (a: &str, b: &str) -> f32 = Part.similarity(a, b);
        scalar ["strict_word_similarity"] (a: &str, b: &str) -> f32 = Words.similarity(a, b);
        scalar ["<->"] (a: &str, b: &str) -> f32 = 1.0 - Whole.similarity(a, b);
        scalar ["<<->"] (a: &str, b: &str) -> f32 = 1.0 - Part.similarity(a, b);
        scalar ["<->>"] (a: &str, b: &str) -> f32 = 1.0 - Part.similarity(b, a);
        scalar ["<<<->"] (a: &str, b: &str) -> f32 = 1.0 - Words.similarity(a, b);
        scalar ["<->>>"] (a: &str, b: &str) -> f32 = 1.0 - Words.similarity(b, a);
        scalar ["%"] (a: &str, b: &str) -> bool, Stable cx = Whole.is_similar(a, b, cx)?;
        scalar ["<%"] (a: &str, b: &str) -> bool, Stable cx = Part.is_similar(a, b, cx)?;
        scalar ["%>"] (a: &str, b: &str) -> bool, Stable cx = Part.is_similar(b, a, cx)?;
        scalar ["<<%"] (a: &str, b: &str) -> bool, Stable cx = Words.is_similar(a, b, cx)?;
        scalar ["%>>"] (a: &str, b: &str) -> bool, Stable cx = Words.is_similar(b, a, cx)?;
    }
}

/// `None` stands for a wildcard, which no trigram spans. Each comes with the number of its word.
fn trigrams(characters: impl Iterator<Item = Option<char>>) -> impl Iterator<Item = (Trigram, usize)> {
    let (mut before, mut word) = ([Some(' '); 2], 0);
    characters.chain([Some(' ')]).filter_map(move |next| {
        let next =
            next.map(|next| if next.is_alphanumeric() { next.to_lowercase().next().unwrap_or(next) } else { ' ' });
        let [first, second] = std::mem::replace(&mut before, [if next == Some(' ') { next } else { None }, next]);
        before[0] = before[0].or(second);
        word += usize::from(second == Some(' '));
        Some(([first?, second?, next?], word)).filter(|(trigram, _)| trigram[1..] != [' '; 2])
    })
}

/// In the trigrams' order, and quicker to compare.
#[inline]
fn packed(trigram: &Trigram) -> u64 {
    trigram.iter().fold(0, |packed, &character| packed << 21 | u64::from(character))
}

fn distinct(characters: impl Iterator<Item = Option<char>>) -> Vec<Trigram> {
    let mut all = Vec::from_iter(trigrams(characters).map(|(trigram, _)| trigram));
    all.sort_unstable_by_key(packed);
    all.dedup();
    all
}

fn has(sorted: &[Trigram], trigram: &Trigram) -> bool {
    sorted.binary_search_by_key(&packed(trigram), packed).is_ok()
}

pub fn of_text(text: &str) -> Vec<Trigram> {
    distinct(text.chars().map(Some))
}

/// Those that every text has which is LIKE the pattern, in any case.
pub fn of_pattern(pattern: &str) -> Vec<Trigram> {
    let mut rest = pattern.chars();
    let characters = std::iter::from_fn(|| match rest.next()? {
        '%' | '_' => Some(None),
        '\\' => Some(rest.next()),
        literal => Some(Some(literal)),
    });
    distinct(characters)
}

fn ratio(shared: usize, all: usize) -> f32 {
    if shared == 0 { 0.0 } else { shared as f32 / all as f32 }
}

impl Extent {
    fn threshold(self, context: &Context) -> SqlResult<f64> {
        let name = match self {
            Whole => SIMILARITY_SETTING,
            Part => "pg_trgm.word_similarity_threshold",
            Words => "pg_trgm.strict_word_similarity_threshold",
        };
        context.session.setting(name)?.parse().map_err(|_| SqlError::internal("a threshold is not a number"))
    }

    /// How many of a text's trigrams, which are `count`, another must have to be similar to it.
    pub fn fewest_shared(self, count: usize, context: &Context) -> SqlResult<usize> {
        let threshold = self.threshold(context)?;
        Ok((0..=count).take_while(|&shared| f64::from(ratio(shared, count)) < threshold).count())
    }

    fn is_similar(self, wanted: &str, text: &str, context: &Context) -> SqlResult<bool> {
        Ok(f64::from(self.similarity(wanted, text)) >= self.threshold(context)?)
    }

    fn similarity(self, wanted: &str, text: &str) -> f32 {
        let wanted = of_text(wanted);
        if self == Whole {
            let own = of_text(text);
            let shared = wanted.iter().filter(|trigram| has(&own, trigram)).count();
            return ratio(shared, wanted.len() + own.len() - shared);
        }
        // The distinct trigrams so far by where each was last seen, so that every run that ends here is a tail of them.
        let (mut latest, mut positions) = (BTreeMap::new(), HashMap::new());
        let (mut best, mut has_gained) = (0.0, false);
        for (position, (trigram, word)) in trigrams(text.chars().map(Some)).enumerate() {
            positions.insert(trigram, position).and_then(|earlier| latest.remove(&earlier));
            latest.insert(position, (has(&wanted, &trigram), word));
            has_gained |= has(&wanted, &trigram);
            if (self == Words && trigram[2] != ' ') || !std::mem::take(&mut has_gained) {
                continue;
            }
            let (mut shared, mut all, mut run) = (0, wanted.len(), latest.values().rev().peekable());
            while let Some(&(is_wanted, word)) = run.next().filter(|_| ratio(wanted.len(), all) > best) {
                *(if is_wanted { &mut shared } else { &mut all }) += 1;
                if self == Part || run.peek().is_none_or(|earlier| earlier.1 < word) {
                    best = ratio(shared, all).max(best);
                }
            }
        }
        best
    }
}
