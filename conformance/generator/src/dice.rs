//! The source of choices, and the names that a statement can use.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Integer,
    Decimal,
    Text,
    Date,
}

impl Kind {
    pub fn sql(self) -> &'static str {
        ["bigint", "numeric(20, 2)", "text", "date"][self as usize]
    }
}

/// A FROM item. Every one has an integer column `a`.
#[derive(Clone)]
pub(crate) struct Item {
    pub alias: String,
    pub columns: Vec<(&'static str, Kind)>,
}

pub(crate) struct Statement {
    pub text: String,
    pub is_ordered: bool,
    pub is_write: bool,
}

pub(crate) struct Generator {
    random: StdRng,
    aliases: usize,
}

impl Generator {
    pub fn new(seed: u64) -> Generator {
        Generator { random: StdRng::seed_from_u64(seed), aliases: 0 }
    }

    pub fn statement(&mut self) -> Statement {
        self.aliases = 0;
        let (is_write, is_ordered) = (self.chance(6), self.chance(50));
        let text = if is_write { self.write() } else { self.top_query(is_ordered) };
        Statement { text, is_ordered: is_ordered && !is_write, is_write }
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit as u32) as usize
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn maybe(&mut self, percent: usize, text: &'static str) -> &'static str {
        if self.chance(percent) { text } else { "" }
    }

    pub fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    pub fn kind(&mut self) -> Kind {
        if self.chance(65) { Kind::Integer } else { self.pick(&[Kind::Decimal, Kind::Text, Kind::Text, Kind::Date]) }
    }

    /// From so few values that equal ones are common.
    pub fn literal(&mut self, kind: Kind) -> String {
        match kind {
            Kind::Integer => self.below(6).to_string(),
            Kind::Decimal => format!("{}{}.{}", self.maybe(20, "-"), self.below(3), self.pick(&["00", "25", "50"])),
            Kind::Text => format!("'{}'::text", self.pick(&["", "a", "ab", "abc", "B", "b", "ba ", "é"])),
            Kind::Date => format!("DATE '2024-0{}-2{}'", 1 + self.below(3), 7 + self.below(3)),
        }
    }

    pub fn literal_or_null(&mut self, kind: Kind, null_percent: usize) -> String {
        if self.chance(null_percent) { format!("NULL::{}", kind.sql()) } else { self.literal(kind) }
    }

    /// A column of that kind, or of integers converted to it.
    pub fn column(&mut self, scope: &[Item], kind: Kind) -> String {
        let item = &scope[self.below(scope.len())];
        let names: Vec<_> = item.columns.iter().filter(|column| column.1 == kind).map(|column| column.0).collect();
        let key = format!("{}.a", item.alias);
        match kind {
            Kind::Integer if self.chance(25) => key,
            _ if !names.is_empty() => format!("{}.{}", item.alias, self.pick(&names)),
            Kind::Date => format!("(DATE '2024-02-27' + {key}::int)"),
            _ => format!("{key}::{}", kind.sql()),
        }
    }
}
