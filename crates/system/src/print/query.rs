//! Prints a view's query in PostgreSQL's layout. Each query is laid out from the margin, and indented by what holds it.

use itertools::Itertools;
use weft_binder::column_name;
use weft_parser::ast::{self, GroupingSetKind, SetOperation, SubLinkType};
use weft_parser::{NodeEnum, name_parts};
use weft_types::{Type, quote_identifier};

use super::expression::{Printed, Printer, Shape, simple};
use super::scope::{Columns, Level, listed, renamed};

const UNNAMED: &str = "?column?";

pub(super) fn indented(text: &str) -> String {
    text.replace('\n', "\n        ")
}

/// What the query's user makes of its columns.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted<'a> {
    /// Their names and types, where they are settled outside the query. A column of unknown type stays so.
    pub columns: &'a [(String, Type)],
    /// Whether nothing can refer to their names.
    pub is_anonymous: bool,
}

fn select(node: &Option<Box<ast::Node>>) -> Option<&ast::SelectStmt> {
    if let NodeEnum::SelectStmt(query) = node.as_ref()?.node.as_ref()? { Some(query) } else { None }
}

fn is_compound(query: &ast::SelectStmt) -> bool {
    query.op() != SetOperation::SetopNone
}

struct Output<'a> {
    name: String,
    node: &'a ast::Node,
    printed: Printed,
}

impl Printer<'_> {
    /// An expression that stands in a clause.
    pub(super) fn clause(&self, node: &ast::Node, ty: Type) -> Option<String> {
        Some(indented(&self.typed(self.node(node)?, ty).text))
    }

    pub(super) fn subquery(&self, node: &Option<Box<ast::Node>>) -> Option<(String, Columns)> {
        self.query(select(node)?, Wanted::default(), true)
    }

    pub(super) fn sublink(&self, link: &ast::SubLink) -> Option<Printed> {
        let wanted = Wanted { columns: &[], is_anonymous: true };
        let (text, columns) = self.within_owner(|| self.query(select(&link.subselect)?, wanted, true))?;
        let (first, name) = (columns.first().map(|column| column.1), name_parts(&link.oper_name));
        Some(match link.sub_link_type() {
            SubLinkType::ExistsSublink => simple(format!("(EXISTS ({text}))"), Type::Bool),
            SubLinkType::ExprSublink => simple(format!("({text})"), first?),
            SubLinkType::ArraySublink => simple(format!("ARRAY({text})"), first?.array()?),
            kind @ (SubLinkType::AnySublink | SubLinkType::AllSublink) if columns.len() == 1 => {
                let left = self.child(&link.testexpr)?;
                let (chosen, symbol) =
                    self.choose_operator(if name.is_empty() { &["="] } else { &name }, &[left.ty, first?])?;
                let test = match (kind, &*symbol) {
                    (SubLinkType::AnySublink, "=") => "IN".into(),
                    (SubLinkType::AnySublink, _) => format!("{symbol} ANY"),
                    _ => format!("{symbol} ALL"),
                };
                simple(format!("({} {test} ({text}))", self.operand(self.converted(left, chosen.args[0]))), Type::Bool)
            }
            _ => return None,
        })
    }

    /// With `settles`, a column of unknown type becomes text.
    pub(super) fn query(&self, query: &ast::SelectStmt, wanted: Wanted, settles: bool) -> Option<(String, Columns)> {
        let is_lone = matches!(&query.from_clause[..], [only] if !matches!(only.node, Some(NodeEnum::JoinExpr(_))));
        let level = Level::new(&query.from_clause, !(is_lone && self.levels.borrow().is_empty()));
        self.levels.borrow_mut().push(level);
        let printed = self.deeper(|| {
            let with = query.with_clause.as_ref().map_or(Some(String::new()), |with| self.with(with))?;
            let (body, columns) = match &query.values_lists[..] {
                _ if is_compound(query) => self.compound_query(query, wanted)?,
                [] => self.plain_query(query, wanted, settles)?,
                rows => self.values(rows).filter(|_| query.sort_clause.is_empty())?,
            };
            Some((with + &body + &self.limits(query)?, columns))
        });
        self.levels.borrow_mut().pop();
        printed
    }

    fn with(&self, with: &ast::WithClause) -> Option<String> {
        let definition = |node: &ast::Node| {
            let NodeEnum::CommonTableExpr(cte) = node.node.as_ref()? else { return None };
            let query = select(&cte.ctequery)?;
            let define = |columns| {
                self.level(|level| level.ctes.push((cte.ctename.clone(), renamed(columns, &cte.aliascolnames))))
            };
            if with.recursive && is_compound(query) {
                define(self.query(query.larg.as_ref()?, Wanted::default(), true)?.1)?;
            }
            let (text, columns) = self.subquery(&cte.ctequery)?;
            let (tracking, tracked) = self.tracking(cte)?;
            define([columns, tracked].concat())?;
            let names = if cte.aliascolnames.is_empty() {
                String::new()
            } else {
                format!("({})", listed(name_parts(&cte.aliascolnames)))
            };
            let kind = match cte.ctematerialized() {
                ast::CteMaterialize::Always => "MATERIALIZED ",
                ast::CteMaterialize::Never => "NOT MATERIALIZED ",
                _ => "",
            };
            Some(format!(
                "{}{names} AS {kind}({}){tracking}",
                quote_identifier(&cte.ctename),
                indented(&format!("\n{text}\n"))
            ))
        };
        let definitions = with.ctes.iter().map(definition).collect::<Option<Vec<_>>>()?;
        Some(format!(" WITH {}{}\n", if with.recursive { "RECURSIVE " } else { "" }, definitions.join(", ")))
    }

    /// The SEARCH and CYCLE clauses, and the columns that they add.
    fn tracking(&self, cte: &ast::CommonTableExpr) -> Option<(String, Columns)> {
        let (mut text, mut columns) = (String::new(), Columns::new());
        if let Some(search) = &cte.search_clause {
            let (order, ty) =
                if search.search_breadth_first { ("BREADTH", Type::Record) } else { ("DEPTH", Type::Record.array()?) };
            let (keys, column) = (listed(name_parts(&search.search_col_list)), &search.search_seq_column);
            text += &format!(" SEARCH {order} FIRST BY {keys} SET {}", quote_identifier(column));
            columns.push((column.clone(), ty));
        }
        if let Some(cycle) = &cte.cycle_clause {
            let (marks, ty) =
                self.unified(vec![self.child(&cycle.cycle_mark_value)?, self.child(&cycle.cycle_mark_default)?])?;
            let marks = if marks == ["true", "false"] {
                String::new()
            } else {
                format!(" TO {} DEFAULT {}", marks[0], marks[1])
            };
            let (keys, mark, path) =
                (listed(name_parts(&cycle.cycle_col_list)), &cycle.cycle_mark_column, &cycle.cycle_path_column);
            text += &format!(" CYCLE {keys} SET {}{marks} USING {}", quote_identifier(mark), quote_identifier(path));
            columns.extend([(mark.clone(), ty), (path.clone(), Type::Record.array()?)]);
        }
        Some((text, columns))
    }

    fn values(&self, rows: &[ast::Node]) -> Option<(String, Columns)> {
        let row = |row: &ast::Node| {
            if let NodeEnum::List(list) = row.node.as_ref()? { self.nodes(&list.items) } else { None }
        };
        let rows = rows.iter().map(row).collect::<Option<Vec<_>>>()?;
        let column = |at: usize| {
            let ty = weft_functions::common_type(rows.iter().map(|row| row[at].ty)).ok()?;
            Some((rows.iter().map(|row| self.typed(row[at].clone(), ty).text).collect_vec(), ty))
        };
        let columns = (0..rows[0].len()).map(column).collect::<Option<Vec<_>>>()?;
        let text = (0..rows.len())
            .map(|row| format!("({})", columns.iter().map(|column| &column.0[row]).join(",")))
            .join(", ");
        let named = columns.iter().zip(1..).map(|(column, number)| (format!("column{number}"), column.1));
        Some((format!(" VALUES {}", indented(&text)), named.collect()))
    }

    /// The names of the first arm's columns, and the types that all the arms have in common.
    fn common_columns(&self, query: &ast::SelectStmt) -> Option<Columns> {
        if !is_compound(query) || query.with_clause.is_some() {
            return Some(self.query(query, Wanted::default(), false)?.1);
        }
        self.common_of_arms(query)
    }

    fn common_of_arms(&self, query: &ast::SelectStmt) -> Option<Columns> {
        let [left, right] = [&query.larg, &query.rarg].map(|arm| self.deeper(|| self.common_columns(arm.as_ref()?)));
        left?.into_iter().zip(right?).map(|(a, b)| Some((a.0, weft_functions::common_type([a.1, b.1]).ok()?))).collect()
    }

    fn compound_query(&self, query: &ast::SelectStmt, wanted: Wanted) -> Option<(String, Columns)> {
        let columns = if wanted.columns.is_empty() { self.common_of_arms(query)? } else { wanted.columns.to_vec() };
        let arm = |arm: &ast::SelectStmt, is_left: bool| {
            let (text, _) =
                self.query(arm, Wanted { columns: &columns, is_anonymous: wanted.is_anonymous || !is_left }, true)?;
            let has_clauses = arm.with_clause.is_some() || !arm.sort_clause.is_empty() || !self.limits(arm)?.is_empty();
            Some(match is_compound(arm) && !(is_left && (arm.op(), arm.all) == (query.op(), query.all)) {
                _ if has_clauses => format!("({text})"),
                true => format!("({}\n)", indented(&format!("\n{text}"))),
                false => text,
            })
        };
        let (left, right) = (arm(query.larg.as_ref()?, true)?, arm(query.rarg.as_ref()?, false)?);
        let word = query.op().as_str_name().trim_start_matches("SETOP_");
        let (before, all) = (if left.ends_with("\n)") { " " } else { "\n" }, if query.all { " ALL" } else { "" });
        let position = |key: &ast::Node| match key.node.as_ref()? {
            NodeEnum::AConst(ast::AConst { val: Some(ast::a_const::Val::Ival(number)), .. }) => {
                Some(number.ival.to_string())
            }
            _ => Some((columns.iter().position(|column| column.0 == column_name(key))? + 1).to_string()),
        };
        let order = self.order_by("\n  ORDER BY ", &query.sort_clause, &position)?;
        Some((
            format!("{left}{before}{word}{all}{}{right}{order}", if right.starts_with("(\n") { " " } else { "\n" }),
            columns,
        ))
    }

    fn plain_query(&self, query: &ast::SelectStmt, wanted: Wanted, settles: bool) -> Option<(String, Columns)> {
        let sources = query.from_clause.iter().map(|node| Some(self.source(node)?.0)).collect::<Option<Vec<_>>>()?;
        let (mut outputs, mut list) = (Vec::new(), String::new());
        for (position, target) in query.target_list.iter().enumerate() {
            let NodeEnum::ResTarget(target) = target.node.as_ref()? else { return None };
            let (node, settled) = (&**target.val.as_ref()?, wanted.columns.get(position));
            let mut printed = self.node(node)?;
            if let Some(ty) = settled.map(|column| column.1).or(settles.then_some(Type::Text)) {
                printed = self.typed(printed, ty);
            }
            let name = if target.name.is_empty() { column_name(node) } else { &target.name }.to_owned();
            let shown = settled.map_or(&name, |column| &column.0);
            let is_implied = match node.node {
                Some(NodeEnum::ColumnRef(_)) => column_name(node) == shown,
                _ => wanted.is_anonymous && shown == UNNAMED,
            };
            let start =
                [" ", ",\n    ", "", ","][usize::from(position > 0) + 2 * usize::from(printed.text.starts_with('\n'))];
            let alias = if is_implied { String::new() } else { format!(" AS {}", quote_identifier(shown)) };
            list += &format!("{start}{}{alias}", indented(&printed.text));
            outputs.push(Output { name, node, printed });
        }
        let mut text = match &query.distinct_clause[..] {
            [] => format!(" SELECT{list}"),
            [ast::Node { node: None }] => format!(" SELECT DISTINCT{list}"),
            on => format!(
                " SELECT DISTINCT ON ({}){list}",
                on.iter().map(|key| self.key(key, &outputs, false)).collect::<Option<Vec<_>>>()?.join(", ")
            ),
        };
        let condition = |node: &Option<Box<ast::Node>>| {
            node.as_ref().map_or(Some(String::new()), |node| self.clause(node, Type::Bool))
        };
        let clauses = [
            ("   FROM", sources.join(",\n    ")),
            ("  WHERE", condition(&query.where_clause)?),
            (
                if query.group_distinct { "  GROUP BY DISTINCT" } else { "  GROUP BY" },
                self.grouping(&query.group_clause, &outputs, false)?,
            ),
            (" HAVING", condition(&query.having_clause)?),
            ("  WINDOW", self.named_windows(&query.window_clause)?),
        ];
        text.extend(
            clauses.iter().filter(|clause| !clause.1.is_empty()).map(|(words, clause)| format!("\n{words} {clause}")),
        );
        text += &self.order_by("\n  ORDER BY ", &query.sort_clause, &|key| self.key(key, &outputs, false))?;
        Some((text, outputs.into_iter().map(|output| (output.name, output.printed.ty)).collect()))
    }

    /// With `are_sets`, as within GROUPING SETS, a lone key is in parentheses too.
    fn grouping(&self, keys: &[ast::Node], outputs: &[Output], are_sets: bool) -> Option<String> {
        let key = |key: &ast::Node| match key.node.as_ref()? {
            NodeEnum::GroupingSet(set) => {
                let (word, are_sets) = match set.kind() {
                    GroupingSetKind::GroupingSetRollup => ("ROLLUP", false),
                    GroupingSetKind::GroupingSetCube => ("CUBE", false),
                    GroupingSetKind::GroupingSetSets => ("GROUPING SETS ", true),
                    _ => ("", false),
                };
                Some(format!("{word}({})", self.grouping(&set.content, outputs, are_sets)?))
            }
            NodeEnum::RowExpr(row) if row.row_format() == ast::CoercionForm::CoerceImplicitCast => {
                Some(format!("({})", self.grouping(&row.args, outputs, false)?))
            }
            _ => self.key(key, outputs, true).map(|text| if are_sets { format!("({text})") } else { text }),
        };
        Some(self.deeper(|| keys.iter().map(key).collect::<Option<Vec<_>>>())?.join(", "))
    }

    /// A key of a sort or a grouping. One that names or numbers an output is printed as that output's expression.
    fn key(&self, key: &ast::Node, outputs: &[Output], is_grouping: bool) -> Option<String> {
        let output = match key.node.as_ref()? {
            NodeEnum::AConst(ast::AConst { val: Some(ast::a_const::Val::Ival(number)), .. }) => {
                outputs.get(number.ival as usize - 1)
            }
            NodeEnum::ColumnRef(column) if column.fields.len() == 1 && !(is_grouping && self.node(key).is_some()) => {
                outputs.iter().find(|output| [&*output.name] == name_parts(&column.fields)[..])
            }
            _ => None,
        };
        let (node, printed) = output
            .map_or_else(|| Some((key, self.node(key)?)), |output| Some((output.node, output.printed.clone())))?;
        let text = indented(&printed.text);
        match node.node.as_ref()? {
            // These would be read as another output's number or name.
            NodeEnum::AConst(_) => None,
            NodeEnum::ColumnRef(_)
                if outputs.iter().any(|own| quote_identifier(&own.name) == text && own.printed.text != text) =>
            {
                None
            }
            NodeEnum::ColumnRef(_) => Some(text),
            _ if matches!(printed.shape, Shape::Literal(_)) => None,
            node if self.is_pretty || matches!(node, NodeEnum::FuncCall(_) | NodeEnum::TypeCast(_)) => {
                Some(format!("({text})"))
            }
            _ => Some(text),
        }
    }

    fn limits(&self, query: &ast::SelectStmt) -> Option<String> {
        let mut text = String::new();
        if let Some(offset) = &query.limit_offset {
            text += &format!("\n OFFSET {}", self.clause(offset, Type::Int8)?);
        }
        if let Some(count) = &query.limit_count {
            text += &match (query.limit_option(), &*self.clause(count, Type::Int8)?) {
                (ast::LimitOption::WithTies, count) => format!("\n FETCH FIRST ({count}) ROWS WITH TIES"),
                (_, "NULL::bigint") => "\n LIMIT ALL".into(),
                (_, count) => format!("\n LIMIT {count}"),
            };
        }
        for node in &query.locking_clause {
            let NodeEnum::LockingClause(lock) = node.node.as_ref()? else { return None };
            let name = |node: &ast::Node| {
                if let NodeEnum::RangeVar(name) = node.node.as_ref()? { self.shown_name(&name.relname) } else { None }
            };
            let names = lock.locked_rels.iter().map(name).collect::<Option<Vec<_>>>()?;
            let strength = match lock.strength() {
                ast::LockClauseStrength::LcsForkeyshare => "KEY SHARE",
                ast::LockClauseStrength::LcsForshare => "SHARE",
                ast::LockClauseStrength::LcsFornokeyupdate => "NO KEY UPDATE",
                _ => "UPDATE",
            };
            let wait = match lock.wait_policy() {
                ast::LockWaitPolicy::LockWaitSkip => " SKIP LOCKED",
                ast::LockWaitPolicy::LockWaitError => " NOWAIT",
                _ => "",
            };
            let of = if names.is_empty() {
                String::new()
            } else {
                format!(" OF {}", listed(names.iter().map(|name| &**name)))
            };
            text += &format!("\n FOR {strength}{of}{wait}");
        }
        Some(text)
    }
}
