//! The tables, their rows, and the ways to lay them out and run queries on them.

use std::fmt;

use itertools::Itertools;

use crate::dice::Kind::{Date, Decimal, Integer, Text};
use crate::dice::{Generator, Item, Kind};

pub(crate) struct Table {
    pub name: &'static str,
    pub columns: &'static [&'static str],
    /// How many of the leading columns are its primary key.
    pub key: usize,
    parent: Option<&'static str>,
}

pub(crate) const TABLES: [Table; 6] = [
    Table { name: "parent", columns: &["a", "x", "y", "s", "n"], key: 1, parent: None },
    Table { name: "child", columns: &["a", "b", "x", "y", "d"], key: 2, parent: Some("parent") },
    Table { name: "grandchild", columns: &["a", "b", "k", "x", "s"], key: 3, parent: Some("child") },
    Table { name: "sibling", columns: &["a", "b", "x", "n"], key: 2, parent: Some("parent") },
    Table { name: "heap", columns: &["a", "x", "y", "s", "d"], key: 0, parent: None },
    Table { name: "other", columns: &["k", "a", "x", "n", "s"], key: 1, parent: None },
];

const INDEXES: [&str; 9] = [
    "INDEX ON parent (x, y)",
    "INDEX ON parent (s DESC)",
    "INDEX ON child (d) WHERE x > 2",
    "INDEX ON child ((x + y))",
    "INDEX ON grandchild (x NULLS FIRST)",
    "INDEX ON grandchild (lower(s)) WHERE s IS NOT NULL",
    "INDEX ON sibling (n, b)",
    "INDEX ON heap (a DESC NULLS LAST) INCLUDE (x)",
    "UNIQUE INDEX ON other (a, k)",
];

pub(crate) fn kind_of(column: &str) -> Kind {
    match column {
        "n" => Decimal,
        "s" => Text,
        "d" => Date,
        _ => Integer,
    }
}

impl Table {
    pub fn item(&self, alias: String) -> Item {
        Item { alias, columns: self.columns.iter().map(|&name| (name, kind_of(name))).collect() }
    }
}

/// What must make no difference to an answer.
#[derive(Clone, Copy)]
pub(crate) struct Variant {
    pub is_batched: bool,
    is_indexed: bool,
    is_interleaved: bool,
    is_split: bool,
}

impl Variant {
    pub const PLAIN: Variant = Variant::of_bits(0);

    const fn of_bits(bits: u64) -> Variant {
        let (is_batched, is_indexed) = (bits & 1 != 0, bits & 2 != 0);
        Variant { is_batched, is_indexed, is_interleaved: bits & 4 != 0, is_split: bits & 8 != 0 }
    }

    /// The plainest, and two that are each other's opposite. Any seven seeds in a row have all the mixtures.
    pub fn for_seed(seed: u64) -> [Variant; 3] {
        [0, 1 + seed % 7, 14 - seed % 7].map(Variant::of_bits)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let words = [
            (self.is_batched, ["rows", "batches"]),
            (self.is_indexed, ["no indexes", "indexes"]),
            (self.is_interleaved, ["flat", "interleaved"]),
            (self.is_split, ["unsplit", "split"]),
        ];
        write!(formatter, "Weft ({})", words.iter().map(|(is_on, words)| words[usize::from(*is_on)]).join(", "))
    }
}

impl Generator {
    pub(crate) fn row(&mut self, table: &Table) -> Vec<String> {
        let values = table.columns.iter().enumerate();
        values.map(|(at, name)| self.literal_or_null(kind_of(name), if at < table.key { 0 } else { 15 })).collect()
    }

    /// Up to `count` rows with different keys, as a VALUES list.
    pub(crate) fn distinct_rows(&mut self, table: &Table, count: usize) -> String {
        let rows = (0..count).map(|_| self.row(table)).collect_vec().into_iter();
        let rows = rows.unique_by(|row| if table.key == 0 { row.clone() } else { row[..table.key].to_vec() });
        format!("VALUES {}", rows.map(|row| format!("({})", row.join(", "))).join(", "))
    }

    /// The statements that fill the tables.
    pub(crate) fn rows(&mut self) -> Vec<String> {
        let fill = |table: &Table| {
            let count = self.pick(&[4, 10, 20]);
            format!("INSERT INTO {} {}", table.name, self.distinct_rows(table, count))
        };
        TABLES.iter().map(fill).collect()
    }
}

pub(crate) fn script(rows: &[String], variant: Variant) -> String {
    let placed = |parent: Option<&str>| match parent {
        Some(parent) if variant.is_interleaved => format!(" INTERLEAVE IN {parent}"),
        _ => String::new(),
    };
    let mut statements = Vec::new();
    for Table { name, columns, key, parent } in &TABLES {
        let ty = |name: &str| if kind_of(name) == Integer && name != "y" { "int" } else { kind_of(name).sql() };
        let key = (*key > 0).then(|| format!("PRIMARY KEY ({})", columns[..*key].join(", ")));
        let parts = columns.iter().map(|name| format!("{name} {}", ty(name))).chain(key).join(", ");
        statements.push(format!("CREATE TABLE {name} ({parts}){}", placed(*parent)));
    }
    statements.extend_from_slice(rows);
    if variant.is_indexed {
        statements.extend(INDEXES.map(|index| format!("CREATE {index}")));
        statements.push(format!("CREATE INDEX ON child (a, x DESC){}", placed(Some("parent"))));
    }
    if variant.is_split {
        statements
            .extend(["parent", "child", "other"].map(|name| format!("ALTER TABLE {name} SPLIT AT VALUES (2), (4)")));
    }
    statements.join(";\n") + ";"
}
