//! How well a document meets a query: by how often and how close its words are, or by the density of its covers.
//!
//! The arithmetic is done at the widths that PostgreSQL uses, so that the results print alike.

use itertools::Itertools;
use weft_types::search::{Connective, Entry, Position, Query, Term, Weight, entries};
use weft_types::{Array, SqlResult, Value, sql_error};

use super::Tree;
use super::matching::{Document, entries_for, meets};
use crate::declare::{Encoded, Reals, TsVector};
use crate::registry::Declarations;

type Vector<'a> = TsVector<Encoded<'a>>;

/// For D, C, B and A.
#[derive(Clone, Copy)]
struct Weights([f32; 4]);

const USUAL: Weights = Weights([0.1, 0.2, 0.4, 1.0]);

/// The bits that say what a rank is divided by.
const LOG_LENGTH: i32 = 1;
const LENGTH: i32 = 2;
const COVER_DISTANCE: i32 = 4;
const UNIQUE: i32 = 8;
const LOG_UNIQUE: i32 = 16;
const ITSELF_PLUS_ONE: i32 = 32;

pub(super) fn declare(all: &mut Declarations) {
    declare_rank::<false>(all, "ts_rank");
    declare_rank::<true>(all, "ts_rank_cd");
}

fn declare_rank<const BY_COVERS: bool>(all: &mut Declarations, name: &'static str) {
    declare! { all;
        scalar [name] (vector: Vector, query: Tree) -> f32 = USUAL.rank(BY_COVERS, &vector, &query, 0);
        scalar [name] (vector: Vector, query: Tree, method: i32) -> f32 = USUAL.rank(BY_COVERS, &vector, &query, method);
        scalar [name] (weights: Reals<&Array>, vector: Vector, query: Tree) -> f32 = Weights::new(&weights)?.rank(BY_COVERS, &vector, &query, 0);
        scalar [name] (weights: Reals<&Array>, vector: Vector, query: Tree, method: i32) -> f32 =
            Weights::new(&weights)?.rank(BY_COVERS, &vector, &query, method);
    }
}

/// A lexeme without positions counts as one far word of the lowest weight.
fn positions_or_far(entry: Entry<'_>) -> impl Iterator<Item = Position> + Clone {
    let far = (entry.positions().len() == 0).then_some(Position { at: Position::LAST, weight: Weight(0) });
    entry.positions().chain(far)
}

impl Weights {
    fn new(given: &Array) -> SqlResult<Weights> {
        if given.dimensions().len() != 1 {
            return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array of weight must be one-dimensional"));
        } else if given.values().len() < 4 {
            return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array of weight is too short"));
        } else if given.values().iter().any(Value::is_null) {
            return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "array of weight must not contain nulls"));
        }
        let mut weights = USUAL;
        for (weight, given) in weights.0.iter_mut().zip(given.values().iter().filter_map(Value::as_f64)) {
            if given > 1.0 {
                return Err(sql_error!(INVALID_PARAMETER_VALUE, "weight out of range"));
            }
            *weight = if given >= 0.0 { given as f32 } else { *weight };
        }
        Ok(weights)
    }

    fn of(self, position: Position) -> f32 {
        self.0[usize::from(position.weight.0)]
    }

    fn rank(self, by_covers: bool, vector: &[u8], query: &Tree, method: i32) -> f32 {
        let (Some(query), Some(_)) = (&query.0, entries(vector).next()) else { return 0.0 };
        let terms = query.terms().sorted_by_key(|term| &term.word).dedup_by(|a, b| a.word == b.word).collect_vec();
        let (mut rank, spread) = match query {
            _ if by_covers => self.by_covers(vector, query),
            Query::Join(Connective::And | Connective::Phrase(_), _) if terms.len() > 1 => {
                (self.by_closeness(vector, &terms).into(), None)
            }
            _ => (self.by_frequency(vector, &terms).into(), None),
        };
        let rounded = |rank: f64| if by_covers { rank } else { f64::from(rank as f32) };
        let length = || entries(vector).map(|entry| entry.positions().len().max(1)).sum::<usize>() as f64;
        let unique = || entries(vector).count() as f64;
        for bit in [LOG_LENGTH, LENGTH, COVER_DISTANCE, UNIQUE, LOG_UNIQUE, ITSELF_PLUS_ONE] {
            let divisor = match bit & method {
                LOG_LENGTH if by_covers => (length() + 1.0).ln(),
                LOG_LENGTH => (length() + 1.0).log2(),
                LENGTH => length(),
                COVER_DISTANCE => spread.unwrap_or(1.0),
                UNIQUE => unique(),
                LOG_UNIQUE => (unique() + 1.0).log2(),
                ITSELF_PLUS_ONE => rounded(rank + 1.0),
                _ => continue,
            };
            rank = rounded(rank / divisor);
        }
        rank as f32
    }

    /// Each further occurrence of a word counts for less, and the weightiest counts in full.
    fn by_frequency(self, vector: &[u8], terms: &[&Term]) -> f32 {
        /// The sum of all inverse squares, which no word's occurrences can reach.
        const LIMIT: f64 = 1.644_934_066_85;
        let mut rank = 0f32;
        for entry in terms.iter().flat_map(|term| entries_for(vector, term)) {
            let (mut sum, mut heaviest, mut its_share) = (0f32, -1f32, 0f32);
            for (position, count) in positions_or_far(entry).zip(1i32..) {
                let (weight, share) = (self.of(position), self.of(position) / (count * count) as f32);
                sum += share;
                if weight > heaviest {
                    (heaviest, its_share) = (weight, share);
                }
            }
            rank = (f64::from(rank) + f64::from(heaviest + sum - its_share) / LIMIT) as f32;
        }
        rank / terms.len() as f32
    }

    /// Each pair of occurrences of two terms adds to the rank, the more the closer they are.
    fn by_closeness(self, vector: &[u8], terms: &[&Term]) -> f32 {
        let (mut rank, mut earlier) = (None::<f32>, Vec::<Entry>::new());
        for term in terms {
            for (entry, &other) in
                entries_for(vector, term).flat_map(|entry| earlier.iter().map(move |other| (entry, other)))
            {
                let is_stripped = entry.positions().len() == 0 || other.positions().len() == 0;
                for (a, b) in positions_or_far(entry).cartesian_product(positions_or_far(other)) {
                    let closeness = match a.at.abs_diff(b.at) {
                        0 if !is_stripped => continue,
                        0 | 101.. => 1e-30,
                        distance => (1.0 / (1.005 + 0.05 * (f64::from(distance) / 1.5 - 2.0).exp())) as f32,
                    };
                    let own = (self.of(a) * self.of(b) * closeness).sqrt();
                    rank =
                        Some(rank.map_or(own, |rank| (1.0 - (1.0 - f64::from(rank)) * (1.0 - f64::from(own))) as f32));
                }
            }
            earlier.extend(entries_for(vector, term).last());
        }
        rank.unwrap_or(1e-20)
    }

    /// A cover is a shortest stretch that meets the query. Also gives the harmonic mean of the distances between them.
    fn by_covers(self, vector: &[u8], query: &Query) -> (f64, Option<f64>) {
        let occurrences = query.terms().flat_map(|term| {
            let all = entries_for(vector, term).flat_map(|entry| entry.positions().map(move |own| (own, entry.word)));
            all.filter(|own| term.accepts(own.0.weight))
        });
        let (occurrences, mut next) = (occurrences.sorted().dedup().collect_vec(), 0);
        let is_cover = |first: usize, last: usize| meets(&Stretch(&occurrences[first..=last]), query);
        let (mut rank, mut middles) = (0.0, Vec::new());
        while let Some(last) = (next..occurrences.len()).find(|&last| is_cover(next, last)) {
            let first = (next..=last).rfind(|&first| is_cover(first, last)).unwrap_or(next);
            let inverse: f64 = occurrences[first..=last].iter().map(|own| 1.0 / f64::from(self.of(own.0))).sum();
            let [start, end] = [first, last].map(|at| usize::from(occurrences[at].0.at));
            let noise = (end - start).checked_sub(last - first).unwrap_or((last - first) / 2);
            rank += (last - first + 1) as f64 / inverse / (1 + noise) as f64;
            middles.push((start + end) as f64 / 2.0);
            next = first + 1;
        }
        let inverse: f64 = middles.iter().tuple_windows().filter(|(a, b)| b > a).map(|(a, b)| 1.0 / (b - a)).sum();
        (rank, (inverse > 0.0).then(|| middles.len() as f64 / inverse))
    }
}

/// Occurrences of words, in order.
struct Stretch<'a>(&'a [(Position, &'a [u8])]);

impl Document for Stretch<'_> {
    fn positions(&self, term: &Term) -> Option<Vec<usize>> {
        let own = self.0.iter().filter(|(position, word)| term.matches(word) && term.accepts(position.weight));
        Some(own.map(|own| own.0.at.into()).dedup().collect())
    }
}
