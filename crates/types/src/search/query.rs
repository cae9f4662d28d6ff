use super::{LEXEME_BYTES_MAX, Weight, take, take_word};
use crate::{Encoding, SqlError, SqlResult, Value, sql_error};

/// Bounds every recursion over a query.
const HEIGHT_MAX: usize = 1000;

const TERM: u8 = 1;
const OPERATOR: u8 = 2;
const NOT: u8 = 1;
const AND: u8 = 2;
const OR: u8 = 3;
const PHRASE: u8 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub word: String,
    /// A bit for each weight that it asks for. None asks for any.
    pub weights: u8,
    pub is_prefix: bool,
}

impl Term {
    #[inline]
    pub fn matches(&self, word: &[u8]) -> bool {
        if self.is_prefix { word.starts_with(self.word.as_bytes()) } else { word == self.word.as_bytes() }
    }

    #[inline]
    pub fn accepts(&self, weight: Weight) -> bool {
        self.weights == 0 || self.weights >> weight.0 & 1 == 1
    }

    /// PostgreSQL orders terms by this checksum: CRC-32's table, with the bits taken from the other end.
    fn checksum(&self) -> u32 {
        let entry = |index: u32| (0..8).fold(index, |entry, _| (entry >> 1) ^ (0xedb8_8320 * (entry & 1)));
        !self.word.bytes().fold(u32::MAX, |sum, byte| entry((sum >> 24) ^ u32::from(byte)) ^ (sum << 8))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connective {
    Or,
    And,
    /// The right side comes so many words after the left.
    Phrase(u16),
}

impl Connective {
    pub fn phrase(distance: i64) -> SqlResult<Connective> {
        let message = "distance in phrase operator must be an integer value between zero and 16384 inclusive";
        let distance = u16::try_from(distance).ok().filter(|&distance| distance <= 1 << 14);
        distance.map(Connective::Phrase).ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "{message}"))
    }

    fn code(self) -> u8 {
        match self {
            Connective::Or => OR,
            Connective::And => AND,
            Connective::Phrase(_) => PHRASE,
        }
    }
}

/// A `tsquery` that is not empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    Term(Term),
    Not(Box<Query>),
    Join(Connective, Box<[Query; 2]>),
}

impl Query {
    /// `None` for the empty query.
    pub fn from_bytes(bytes: &[u8]) -> Option<Query> {
        Query::read(&mut bytes.get(size_of::<u32>()..)?, 1)
    }

    fn read(bytes: &mut &[u8], depth: usize) -> Option<Query> {
        let connective = match take(bytes).filter(|_| depth <= HEIGHT_MAX)? {
            [TERM, weights @ 0..16] => {
                let ([is_prefix], word) = (take(bytes)?, str::from_utf8(take_word(bytes)?).ok()?);
                let term = Term { word: word.into(), weights, is_prefix: is_prefix != 0 };
                return (word.len() <= LEXEME_BYTES_MAX).then_some(Query::Term(term));
            }
            [OPERATOR, NOT] => return Some(Query::Not(Query::read(bytes, depth + 1)?.into())),
            [OPERATOR, AND] => Connective::And,
            [OPERATOR, OR] => Connective::Or,
            [OPERATOR, PHRASE] => Connective::Phrase(u16::from_be_bytes(take(bytes)?)),
            _ => return None,
        };
        let right = Query::read(bytes, depth + 1)?;
        Some(Query::Join(connective, [Query::read(bytes, depth + 1)?, right].into()))
    }

    /// Parents come first, and a right side before its left.
    pub fn nodes(&self) -> impl Iterator<Item = &Query> {
        let mut waiting = vec![self];
        std::iter::from_fn(move || {
            let node = waiting.pop()?;
            waiting.extend(node.operands());
            Some(node)
        })
    }

    pub fn operands(&self) -> &[Query] {
        match self {
            Query::Term(_) => &[],
            Query::Not(operand) => std::slice::from_ref(operand),
            Query::Join(_, sides) => &sides[..],
        }
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.nodes().filter_map(|node| if let Query::Term(term) = node { Some(term) } else { None })
    }

    fn height(&self) -> usize {
        1 + self.operands().iter().map(Query::height).max().unwrap_or(0)
    }

    /// What orders this node among others that have as many operands, before those are compared.
    pub fn rank(&self) -> Vec<u8> {
        match self {
            Query::Term(term) => {
                let checksum = (term.checksum() ^ i32::MAX as u32).to_be_bytes();
                [&[!TERM][..], &checksum, term.word.as_bytes(), &[0]].concat()
            }
            Query::Not(_) => vec![!OPERATOR, !NOT],
            Query::Join(Connective::Phrase(distance), _) => [[!OPERATOR, !PHRASE], (!distance).to_be_bytes()].concat(),
            Query::Join(connective, _) => vec![!OPERATOR, !connective.code()],
        }
    }

    /// Smaller queries come first. As in PostgreSQL, weights and prefixes make no difference.
    pub(crate) fn sortable(bytes: &[u8]) -> Vec<u8> {
        let Some(query) = Query::from_bytes(bytes) else { return Vec::new() };
        let sizes = [query.nodes().count(), query.terms().map(|term| term.word.len() + 1).sum()];
        let sizes = sizes.into_iter().flat_map(|size| (size as u32).to_be_bytes());
        sizes.chain(query.nodes().flat_map(Query::rank)).collect()
    }

    /// A query that equals the one whose key this is.
    pub(crate) fn from_sortable(key: &[u8]) -> Option<Value> {
        let (mut bytes, mut rest) = (key.get(..4).unwrap_or(&[0; 4]).to_vec(), key.get(8..).unwrap_or_default());
        while let Some([kind]) = take(&mut rest) {
            if !kind == TERM {
                let _checksum: [u8; 4] = take(&mut rest)?;
                bytes.extend([&[TERM, 0, 0], take_word(&mut rest)?, &[0]].concat());
            } else {
                let operator = rest.split_off(..if !rest.first()? == PHRASE { 3 } else { 1 })?;
                bytes.extend([kind].iter().chain(operator).map(|byte| !byte));
            }
        }
        Some(Encoding::TsQuery.value(&bytes))
    }
}

/// A query that is being put together, out of which stop words may have dropped. The places that they leave at its two
/// ends widen any phrase that it becomes part of.
#[derive(Default)]
pub struct Partial {
    query: Option<Query>,
    height: usize,
    gaps: [u16; 2],
}

impl From<Option<Query>> for Partial {
    fn from(query: Option<Query>) -> Partial {
        Partial { height: query.as_ref().map_or(0, Query::height), query, gaps: [0; 2] }
    }
}

impl Partial {
    pub fn term(term: Term) -> Partial {
        Some(Query::Term(term)).into()
    }

    pub fn is_empty(&self) -> bool {
        self.query.is_none()
    }

    fn above(query: Query, height: usize, gaps: [u16; 2]) -> SqlResult<Partial> {
        (height < HEIGHT_MAX)
            .then(|| Partial { query: Some(query), height: height + 1, gaps })
            .ok_or_else(SqlError::too_deep)
    }

    pub fn negated(self) -> SqlResult<Partial> {
        match self.query {
            Some(query) => Partial::above(Query::Not(query.into()), self.height, self.gaps),
            None => Ok(self),
        }
    }

    pub fn join(self, connective: Connective, right: Partial) -> SqlResult<Partial> {
        let ([before, inner_left], [inner_right, after]) = (self.gaps, right.gaps);
        let height = self.height.max(right.height);
        let across = match connective {
            Connective::Phrase(distance) => Some(distance.saturating_add(inner_left).saturating_add(inner_right)),
            _ => None,
        };
        let (query, gaps) = match (self.query, right.query) {
            (None, None) => (None, [across.unwrap_or(before.max(after)); 2]),
            (None, query) => (query, [across.unwrap_or(inner_right), after]),
            (query, None) => (query, [before, across.unwrap_or(inner_left)]),
            (Some(left), Some(right)) => {
                let query = Query::Join(across.map_or(connective, Connective::Phrase), [left, right].into());
                return Partial::above(query, height, if across.is_some() { [before, after] } else { [0; 2] });
            }
        };
        Ok(Partial { query, height, gaps })
    }

    pub fn into_value(self) -> Value {
        let nodes = || self.query.iter().flat_map(Query::nodes);
        let mut bytes = (nodes().count() as u32).to_be_bytes().to_vec();
        for node in nodes() {
            match node {
                Query::Term(term) => {
                    bytes.extend([TERM, term.weights, term.is_prefix.into()]);
                    bytes.extend(term.word.bytes().chain([0]));
                }
                Query::Not(_) => bytes.extend([OPERATOR, NOT]),
                Query::Join(connective, _) => bytes.extend([OPERATOR, connective.code()]),
            }
            if let Query::Join(Connective::Phrase(distance), _) = node {
                bytes.extend(distance.to_be_bytes());
            }
        }
        Encoding::TsQuery.value(&bytes)
    }
}
