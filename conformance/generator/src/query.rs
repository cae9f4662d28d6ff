//! Queries: joins, grouping, windows, set operations and WITH.

use itertools::Itertools;

use crate::dice::Kind::{Decimal, Integer, Text};
use crate::dice::{Generator, Item, Kind};
use crate::schema::TABLES;

const DEPTH: usize = 2;

type Columns = [(&'static str, Kind)];

impl Generator {
    fn result_columns(&mut self) -> Vec<(&'static str, Kind)> {
        vec![("a", Integer), ("b", Integer), ("v", self.kind())]
    }

    pub(crate) fn top_query(&mut self, is_ordered: bool) -> String {
        let columns = self.result_columns();
        self.query(DEPTH, &[], &columns, is_ordered)
    }

    fn query(&mut self, depth: usize, outer: &[Item], columns: &Columns, is_ordered: bool) -> String {
        let body = |generator: &mut Self| generator.select(depth.min(1), outer, columns);
        let mut text = match self.below(100) {
            ..10 => {
                let operator = self.pick(&["UNION", "UNION", "INTERSECT", "EXCEPT"]);
                format!("({}) {operator}{} ({})", body(self), self.maybe(50, " ALL"), body(self))
            }
            10..14 => {
                let (name, mode) = (self.alias(), self.pick(&["", "MATERIALIZED ", "NOT MATERIALIZED "]));
                let user = format!("SELECT l.a, r.b, l.v FROM {name} l JOIN {name} r ON l.a {} r.b", self.comparison());
                format!("WITH {name} AS {mode}({}) {user}", body(self))
            }
            14..16 => {
                let name = self.alias();
                let step = format!("SELECT (p.a + 1)::bigint, c.b::bigint, p.v FROM {name} p JOIN child c USING (a)");
                let first = format!("SELECT a::bigint, b::bigint, v FROM ({}) first", body(self));
                format!("WITH RECURSIVE {name} AS ({first} UNION {step}) SELECT * FROM {name}")
            }
            _ => self.select(depth, outer, columns),
        };
        if is_ordered {
            let directions = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
            let shared = self.chance(60).then(|| self.pick(&directions[..2]));
            let keys =
                (1..=columns.len()).map(|at| format!("{at}{}", shared.unwrap_or_else(|| self.pick(&directions))));
            text += &format!(" ORDER BY {}", { keys }.join(", "));
            if self.chance(60) {
                text += &format!(" LIMIT {} OFFSET {}", self.below(10), self.pick(&[0, 0, 2]));
            }
        }
        text
    }

    fn select(&mut self, depth: usize, outer: &[Item], columns: &Columns) -> String {
        let items = if depth == DEPTH { self.pick(&[1, 1, 2, 2, 3, 4]) } else { self.pick(&[1, 1, 2]) };
        let (from, scope) = self.from(depth, items);
        let visible = [&scope, outer].concat();
        let mut terms = (0..self.pick(&[0, 0, 1, 1, 2])).map(|_| self.condition(&visible, depth)).collect_vec();
        if !outer.is_empty() {
            terms.push(self.link(&scope, outer));
        }
        let mut rest = if terms.is_empty() { String::new() } else { format!(" WHERE {}", terms.join(" AND ")) };
        let mut values = columns.iter().map(|column| self.value(&scope, column.1, depth)).collect_vec();
        let kind = columns[2].1;
        match self.below(100) {
            ..22 => {
                let [first, second] = [(); 2].map(|()| self.column(&scope, Integer));
                let form = self.pick(&["", "", "", "ROLLUP", "CUBE", "GROUPING SETS"]);
                // PostgreSQL 18 takes two columns that a join has equated for one, even where a grouping set has made one
                // NULL. Its DISTINCT then loses rows, and its ORDER BY skips a key.
                let second = if form.is_empty() { second } else { format!("({second} + 0)") };
                rest += &format!(" GROUP BY {form} ({first}, {second})");
                if self.chance(25) {
                    rest += &format!(" HAVING {} {} 2", self.aggregate(&scope, Integer, None), self.comparison());
                }
                values = vec![first, second, self.aggregate(&scope, kind, None)];
            }
            22..28 => values = columns.iter().map(|column| self.aggregate(&scope, column.1, None)).collect(),
            28..40 => values[2] = self.window(&scope, kind),
            _ => {}
        }
        let list = values.iter().zip(columns).map(|(value, column)| format!("{value} AS {}", column.0)).join(", ");
        format!("SELECT {}{list} FROM {from}{rest}", self.maybe(10, "DISTINCT "))
    }

    fn aggregate(&mut self, scope: &[Item], kind: Kind, window: Option<&str>) -> String {
        let name = match kind {
            Integer => self.pick(&["count", "count", "sum", "min", "max"]),
            Decimal => self.pick(&["sum", "avg", "min", "max"]),
            Text if window.is_none() => self.pick(&["string_agg", "min", "max"]),
            _ => self.pick(&["min", "max"]),
        };
        let (value, distinct) =
            (self.column(scope, kind), self.maybe(if window.is_none() { 20 } else { 0 }, "DISTINCT "));
        let arguments = match name {
            "count" if self.chance(50) => "*".to_owned(),
            "string_agg" => format!("{distinct}{value}, ',' ORDER BY {value}"),
            _ => format!("{distinct}{value}"),
        };
        let filter = self.chance(15).then(|| format!(" FILTER (WHERE {})", self.condition(scope, 0)));
        format!("({name}({arguments}){}{})::{}", filter.unwrap_or_default(), window.unwrap_or_default(), kind.sql())
    }

    /// Frames hold whole groups of peers, since the order within one is open.
    fn window(&mut self, scope: &[Item], kind: Kind) -> String {
        let partition = self.chance(60).then(|| format!("PARTITION BY {} ", self.column(scope, Integer)));
        let order = format!("ORDER BY {}{}", self.column(scope, Integer), self.pick(&["", " DESC", " NULLS FIRST"]));
        let arrangement = partition.unwrap_or_default() + &order;
        if kind == Integer && self.chance(30) {
            return format!("{}() OVER ({arrangement})", self.pick(&["rank", "dense_rank"]));
        }
        let unit = self.pick(&["RANGE", "GROUPS"]);
        let start = self.pick(&["UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW"]);
        let end = self.pick(&["UNBOUNDED FOLLOWING", "1 FOLLOWING", "CURRENT ROW"]);
        let excluded = self.pick(&["NO OTHERS", "NO OTHERS", "CURRENT ROW", "GROUP", "TIES"]);
        let over = format!(" OVER ({arrangement} {unit} BETWEEN {start} AND {end} EXCLUDE {excluded})");
        self.aggregate(scope, kind, Some(&over))
    }

    /// Also tells whether the item refers to `left`.
    fn item(&mut self, depth: usize, left: &[Item]) -> (String, Item, bool) {
        let alias = self.alias();
        if depth > 0 && self.chance(25) {
            let (is_lateral, is_ordered) = (!left.is_empty() && self.chance(40), self.chance(30));
            let columns = self.result_columns();
            let query = self.query(depth - 1, if is_lateral { left } else { &[] }, &columns, is_ordered);
            let text = format!("{}({query}) {alias}", if is_lateral { "LATERAL " } else { "" });
            return (text, Item { alias, columns }, is_lateral);
        }
        if !left.is_empty() && self.chance(5) {
            let text = format!("generate_series(1, {} % 3) WITH ORDINALITY {alias} (a, b)", self.column(left, Integer));
            return (text, Item { alias, columns: vec![("a", Integer), ("b", Integer)] }, true);
        }
        let table = &TABLES[self.pick(&[0, 0, 1, 1, 1, 2, 2, 3, 4, 5])];
        (format!("{} {alias}", table.name), table.item(alias), false)
    }

    pub(crate) fn from(&mut self, depth: usize, count: usize) -> (String, Vec<Item>) {
        let (mut text, first, _) = self.item(depth, &[]);
        let mut scope = vec![first];
        for _ in 1..count {
            let (right, item, is_lateral) = self.item(depth, &scope);
            let kinds = ["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
            let (kind, left) = (self.pick(&kinds[..if is_lateral { 5 } else { 7 }]), self.pick(&scope));
            let on_key = |name| format!("{}.{name} = {}.{name}", left.alias, item.alias);
            let mut terms =
                vec![if self.chance(75) { on_key("a") } else { self.link(&scope, std::slice::from_ref(&item)) }];
            if [&left, &item].iter().all(|side| side.columns[1].0 == "b") && self.chance(60) {
                terms.push(on_key("b"));
            }
            scope.push(item);
            if self.chance(30) {
                terms.push(self.condition(&scope, depth.min(1)));
            }
            text += &format!(" {kind} {right} ON {}", terms.join(" AND "));
        }
        (text, scope)
    }
}
