//! Values and conditions over the FROM items in scope. `depth` bounds how far they nest.

use itertools::Itertools;

use crate::dice::Kind::{Date, Decimal, Integer, Text};
use crate::dice::{Generator, Item, Kind};

/// Each `#` with a letter stands for a value of the kind that has that initial, and `#c` for a condition.
fn templates(kind: Kind) -> &'static [&'static str] {
    match kind {
        Integer => &[
            "(#i + #i)",
            "(#i - #i)",
            "(#i * 2)",
            "(#i / nullif(#i, 0))",
            "(#i % 3)",
            "abs(#i)",
            "length(#t)",
            "strpos(#t, #t)",
            "round(#n)::int",
            "(#d - #d)",
            "extract(day FROM #d)::int",
            "(#c)::int",
            "(ARRAY[#i, #i, #i])[#i % 4]",
            "(ROW(#i, #t)).f1",
            "(jsonb_build_object('v', #i) ->> 'v')::int",
        ],
        Decimal => &["(#n + #n)", "(#n - #i)", "abs(#n)", "(#n * #n)::numeric(20, 2)", "(#n / 3)::numeric(20, 2)"],
        Text => &[
            "(#t || #t)",
            "lower(#t)",
            "upper(#t)",
            "substr(#t, 2)",
            "left(#t, 1)",
            "btrim(#t)",
            "replace(#t, 'a', #t)",
            "concat(#t, #i)",
            "ROW(#i, #t)::text",
            "to_char(#d, 'MM-DD')",
        ],
        Date => {
            &["(#d + (#i % 40)::int)", "(#d + INTERVAL '1 month')::date", "date_trunc('month', #d::timestamp)::date"]
        }
    }
}

const CONDITIONS: [&str; 14] = [
    "(#c AND #c)",
    "(#c OR #c)",
    "(#c OR #c)",
    "(NOT #c)",
    "((#c) IS NOT TRUE)",
    "(#i IS DISTINCT FROM #i)",
    "(#t IS NOT DISTINCT FROM #t)",
    "((#i, #t) < (#i, #t))",
    "((#i, #i) IN ((1, 2), (#i, 3)))",
    "(ROW(#i, #n) IS NULL)",
    "(#i = ANY (ARRAY[#i, #i]))",
    "(#i < ALL (ARRAY[#i, 4]))",
    "(#n > #i)",
    "(#t ~ '^a|b$')",
];

impl Generator {
    fn fill(&mut self, template: &str, scope: &[Item], depth: usize) -> String {
        let mut parts = template.split('#');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let kind = [("i", Integer), ("n", Decimal), ("t", Text), ("d", Date)];
            text += &match kind.into_iter().find(|kind| part.starts_with(kind.0)) {
                Some((_, kind)) if self.chance(25) => format!("({})", self.literal_or_null(kind, 5)),
                Some((_, kind)) => self.value(scope, kind, depth),
                None => self.condition(scope, depth),
            };
            text += &part[1..];
        }
        text
    }

    pub(crate) fn value(&mut self, scope: &[Item], kind: Kind, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.column(scope, kind) };
        let operand = |generator: &mut Self| generator.value(scope, kind, depth);
        match self.below(100) {
            ..60 => self.column(scope, kind),
            60..80 => {
                let template = self.pick(templates(kind));
                self.fill(template, scope, depth)
            }
            80..88 => {
                let name = self.pick(&["coalesce", "nullif", "greatest", "least"]);
                format!("{name}({}, {})", operand(self), operand(self))
            }
            88..94 => {
                format!("CASE WHEN {} THEN {} ELSE {} END", self.condition(scope, depth), operand(self), operand(self))
            }
            _ => {
                let (from, inner) = self.from(depth, 1);
                let (value, link) = (self.column(&inner, kind), self.link(&inner, scope));
                match self.pick(&["min", "max", "first"]) {
                    "first" => format!("(SELECT {value} FROM {from} WHERE {link} ORDER BY 1 LIMIT 1)"),
                    name => format!("(SELECT {name}({value})::{} FROM {from} WHERE {link})", kind.sql()),
                }
            }
        }
    }

    /// An equality between two scopes.
    pub(crate) fn link(&mut self, left: &[Item], right: &[Item]) -> String {
        let kind = if self.chance(70) { Integer } else { self.kind() };
        format!("{} = {}", self.column(left, kind), self.column(right, kind))
    }

    pub(crate) fn comparison(&mut self) -> &'static str {
        self.pick(&["=", "=", "<", ">", "<=", ">=", "<>"])
    }

    /// Of a form that an index can serve.
    fn simple_condition(&mut self, scope: &[Item]) -> String {
        let kind = self.kind();
        let (column, not) = (self.column(scope, kind), self.maybe(30, "NOT "));
        let literal = |generator: &mut Self| generator.literal_or_null(kind, 4);
        let item = self.pick(scope);
        let has = |name| item.columns.iter().any(|column| column.0 == name);
        let test = match self.below(12) {
            0 => format!("{column} IS {not}NULL"),
            1 => format!("{column} {not}IN ({})", (0..=self.below(5)).map(|_| literal(self)).join(", ")),
            2 => format!("{column} {not}BETWEEN {} AND {}", literal(self), literal(self)),
            3 => format!("{} {not}LIKE '{}'", self.column(scope, Text), self.pick(&["a%", "ab_", "%b", "b"])),
            4 if has("y") => format!("{0}.x + {0}.y {1} {2}", item.alias, self.comparison(), self.literal(Integer)),
            5 if has("s") => format!("lower({}.s) {} {}", item.alias, self.comparison(), self.literal(Text)),
            _ => format!("{column} {} {}", self.comparison(), literal(self)),
        };
        format!("({test})")
    }

    pub(crate) fn condition(&mut self, scope: &[Item], depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.simple_condition(scope) };
        let kind = self.kind();
        match self.below(100) {
            ..45 => self.simple_condition(scope),
            45..55 => {
                format!("({} {} {})", self.value(scope, kind, depth), self.comparison(), self.value(scope, kind, depth))
            }
            55..82 => {
                let template = self.pick(&CONDITIONS);
                self.fill(template, scope, depth)
            }
            choice => {
                let items = self.pick(&[1, 1, 2]);
                let ((from, inner), not) = (self.from(depth, items), self.maybe(40, "NOT "));
                let visible = if self.chance(40) { [&inner, scope].concat() } else { inner.clone() };
                let rest = format!("FROM {from} WHERE {}", self.condition(&visible, depth));
                let (left, right) = (self.column(scope, kind), self.column(&inner, kind));
                match choice {
                    ..91 => format!("({not}EXISTS (SELECT {rest} AND {}))", self.link(&inner, scope)),
                    91..97 => format!("({left} {not}IN (SELECT {right} {rest}))"),
                    _ => {
                        format!("({left} {} {} (SELECT {right} {rest}))", self.comparison(), self.pick(&["ANY", "ALL"]))
                    }
                }
            }
        }
    }
}
