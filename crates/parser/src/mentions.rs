//! Finds the names in stored text, so that it can follow a rename.

use std::ops::Range;

use serde_json::Value;
use weft_types::{SqlError, SqlResult};

use crate::ast::Token;
use crate::tokens::{self, Cursor};

/// A name as it stands in a text.
#[derive(Debug)]
pub struct Mention {
    pub kind: MentionKind,
    /// Each with its bytes. A `*` has none.
    pub parts: Vec<(String, Range<usize>)>,
    /// For a relation, its alias and then its list of column names, with their bytes.
    pub alias: Option<(Vec<String>, Range<usize>)>,
    /// For a type, the string constant that is cast to it, with its bytes.
    pub constant: Option<Range<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MentionKind {
    Relation {
        has_alias: bool,
    },
    /// With whether it is a whole output that takes its name from the column.
    Column {
        names_output: bool,
        has_star: bool,
    },
    Type,
    Function,
    Collation,
}

impl Mention {
    pub fn is(&self, parts: &[&str]) -> bool {
        self.parts.iter().map(|part| &part.0).eq(parts)
    }

    pub fn range(&self) -> Range<usize> {
        self.parts[0].1.start..self.parts[self.parts.len() - 1].1.end
    }
}

/// The names in one statement, in order.
pub fn mentions(sql: &str) -> SqlResult<Vec<Mention>> {
    let nodes: Vec<_> = crate::parse(sql)?.into_iter().map(|parsed| parsed.node).collect();
    // The generated tree has no visitor, so it is walked in its serialized form.
    let found = stacker::grow(64 << 20, || serde_json::to_value(&nodes).map(|tree| locations(&tree)));
    let (mut found, tokens) =
        (found.map_err(|error| SqlError::internal(error.to_string()))?, tokens::scan(sql).unwrap_or_default());
    found.sort_by_key(|(location, kind)| (*location, !matches!(kind, MentionKind::Column { names_output: true, .. })));
    found.dedup_by_key(|found| found.0);
    let mention = |(location, kind)| {
        let first = tokens.partition_point(|token| i64::from(token.start) < location);
        let mut cursor = Cursor::new(sql, &tokens[first..]);
        if kind == MentionKind::Collation {
            cursor.skip();
        }
        let mut parts = Vec::new();
        while parts.is_empty() || cursor.eat(&["."]) {
            let start = cursor;
            let Some(label) = cursor.label() else { break };
            parts.push((label, cursor.since(start)));
        }
        let (start, mut names) = (cursor, Vec::new());
        if kind == (MentionKind::Relation { has_alias: true }) {
            cursor.eat(&["as"]);
            names.extend(cursor.label());
            while cursor.eat(&[if names.len() == 1 { "(" } else { "," }]) {
                names.extend(cursor.label());
                if cursor.eat(&[")"]) {
                    break;
                }
            }
        }
        let alias = (!names.is_empty()).then(|| (names, cursor.since(start)));
        let constant = match tokens[..first] {
            [.., ref string, ref cast] if string.token() == Token::Sconst && cast.token() == Token::Typecast => {
                Some(string.start as usize..string.end as usize)
            }
            _ => None,
        };
        (!parts.is_empty()).then_some(Mention { kind, parts, alias, constant })
    };
    Ok(found.into_iter().filter_map(mention).collect())
}

fn locations(tree: &Value) -> Vec<(i64, MentionKind)> {
    let (mut found, mut unvisited) = (Vec::new(), vec![tree]);
    while let Some(value) = unvisited.pop() {
        let fields = match value {
            Value::Object(fields) => fields,
            _ => {
                unvisited.extend(value.as_array().into_iter().flatten());
                continue;
            }
        };
        unvisited.extend(fields.values());
        let column = |column: &Value, names_output| {
            let has_star = column["fields"].as_array()?.last()?["node"].get("AStar").is_some();
            Some((column["location"].as_i64()?, MentionKind::Column { names_output, has_star }))
        };
        for target in value["target_list"].as_array().into_iter().flatten().map(|target| &target["node"]["ResTarget"]) {
            found.extend(column(&target["val"]["node"]["ColumnRef"], true).filter(|_| target["name"] == ""));
        }
        found.extend(column(&value["ColumnRef"], false));
        let kind = [
            ("relname", MentionKind::Relation { has_alias: !value["alias"].is_null() }),
            ("pct_type", MentionKind::Type),
            ("funcname", MentionKind::Function),
            ("collname", MentionKind::Collation),
        ];
        let kind = kind.into_iter().find(|(field, _)| fields.contains_key(*field)).map(|(_, kind)| kind);
        found.extend(value["location"].as_i64().filter(|&location| location >= 0).zip(kind));
    }
    found
}

/// Replaces ranges of a text, which do not overlap.
pub fn splice(text: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut spliced, mut copied) = (String::new(), 0);
    for (range, replacement) in edits {
        spliced += &text[copied..range.start];
        spliced += &replacement;
        copied = range.end;
    }
    spliced + &text[copied..]
}
