//! The FROM clause of a query that is being printed, and the names that it brings into scope.

use itertools::Itertools;
use weft_catalog::{ColumnState, Relation};
use weft_parser::ast::{self, JoinType};
use weft_parser::{NodeEnum, name_parts};
use weft_types::{RegKind, Type, quote_identifier};

use super::expression::{Printed, Printer, simple};
use super::query::indented;

pub(super) type Columns = Vec<(String, Type)>;

/// One query's names.
#[derive(Default)]
pub(super) struct Level {
    items: Vec<Item>,
    /// The items before this one are out of sight for now.
    first_visible: usize,
    pub ctes: Vec<(String, Columns)>,
    /// Whether its columns are printed with their items' names.
    is_qualified: bool,
    /// The names of its relations, which the queries within it leave to it even before it has come to them.
    reserved: Vec<String>,
}

impl Level {
    pub fn new(sources: &[ast::Node], is_qualified: bool) -> Level {
        let (mut waiting, mut reserved) = (Vec::from_iter(sources), Vec::new());
        while let Some(source) = waiting.pop() {
            match &source.node {
                Some(NodeEnum::RangeVar(name)) => {
                    reserved.push(name.alias.as_ref().map_or(&name.relname, |own| &own.aliasname).clone())
                }
                Some(NodeEnum::JoinExpr(join)) => {
                    waiting.extend(join.larg.iter().chain(&join.rarg).map(|side| &**side))
                }
                _ => {}
            }
        }
        Level { is_qualified, reserved, ..Level::default() }
    }
}

struct Item {
    written: String,
    /// It differs from the names of all enclosing items, so that a qualified column means the same anywhere.
    shown: String,
    columns: Columns,
    /// The columns that USING has merged into another item's.
    merged: Vec<String>,
}

pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(quote_identifier).join(", ")
}

pub(super) fn renamed(mut columns: Columns, names: &[ast::Node]) -> Columns {
    columns.iter_mut().zip(name_parts(names)).for_each(|(column, name)| column.0 = name.into());
    columns
}

impl Printer<'_> {
    pub(super) fn level<T>(&self, change: impl FnOnce(&mut Level) -> T) -> Option<T> {
        self.levels.borrow_mut().last_mut().map(change)
    }

    pub(super) fn query_column(&self, parts: &[&str]) -> Option<Printed> {
        let ((name, qualifiers), levels) = (parts.split_last()?, self.levels.borrow());
        for level in levels.iter().rev() {
            let is_meant = |item: &&Item| {
                qualifiers.last().map_or(!item.merged.iter().any(|own| own == name), |own| item.written == *own)
            };
            let items = level.items[level.first_visible..].iter().filter(is_meant);
            let found = items.flat_map(|item| {
                item.columns.iter().filter(|column| column.0 == *name).map(move |column| (item, column.1))
            });
            if let Some((item, ty)) = found.at_most_one().ok()? {
                let qualifier = if levels.last()?.is_qualified {
                    format!("{}.", quote_identifier(&item.shown))
                } else {
                    String::new()
                };
                return Some(simple(qualifier + &quote_identifier(name), ty));
            }
        }
        None
    }

    pub(super) fn shown_name(&self, written: &str) -> Option<String> {
        self.level(|level| Some(level.items.iter().find(|item| item.written == written)?.shown.clone()))?
    }

    /// Adds an item, and gives what follows its text.
    fn add_item(
        &self,
        own_name: &str,
        alias: Option<&ast::Alias>,
        columns: Columns,
        lists_columns: bool,
    ) -> Option<String> {
        let written = alias.map_or(own_name, |alias| &alias.aliasname).to_owned();
        let is_free = |name: &String| {
            let levels = self.levels.borrow();
            let is_reserved = levels.iter().rev().skip(1).any(|level| level.reserved.contains(name));
            !is_reserved && !levels.iter().flat_map(|level| &level.items).any(|item| item.shown == *name)
        };
        let shown =
            [written.clone()].into_iter().chain((1..).map(|number| format!("{written}_{number}"))).find(is_free)?;
        let names = alias.map_or(&[][..], |alias| &alias.colnames);
        let (columns, mut text) = (renamed(columns, names), String::new());
        if lists_columns || !names.is_empty() {
            text = format!(" {}({})", quote_identifier(&shown), listed(columns.iter().map(|column| &*column.0)));
        } else if alias.is_some() || shown != own_name {
            text = format!(" {}", quote_identifier(&shown));
        }
        self.level(|level| level.items.push(Item { written, shown, columns, merged: Vec::new() }))?;
        Some(text)
    }

    fn seeing_from<T>(&self, first: usize, print: impl FnOnce() -> Option<T>) -> Option<T> {
        let before = self.level(|level| std::mem::replace(&mut level.first_visible, first))?;
        let printed = print();
        self.level(|level| level.first_visible = before).and(printed)
    }

    fn relation(&self, name: &ast::RangeVar) -> Option<(String, Columns)> {
        let cte = self.levels.borrow().iter().flat_map(|level| &level.ctes).rfind(|cte| cte.0 == name.relname).cloned();
        let own = quote_identifier(&name.relname).into_owned();
        if let (Some((_, columns)), "") = (&cte, &*name.schemaname) {
            return Some((own, columns.clone()));
        }
        let qualified =
            if name.schemaname.is_empty() { own } else { format!("{}.{own}", quote_identifier(&name.schemaname)) };
        let relation = self.view.relation(self.view.object_oid(RegKind::Class, &qualified).ok()?)?;
        let visible = relation.columns().iter().filter(|column| column.state == ColumnState::Visible);
        let columns = match &relation {
            Relation::System(view) => view.columns.iter().map(|&(name, ty)| (name.into(), ty)).collect(),
            _ => visible.map(|column| (column.name.clone(), column.ty)).collect(),
        };
        Some((if cte.is_some() { qualified } else { self.view.object_name(RegKind::Class, relation.oid())? }, columns))
    }

    pub(super) fn source(&self, node: &ast::Node) -> Option<String> {
        let count = self.level(|level| level.items.len())?;
        let lateral = |is_lateral| if is_lateral { "LATERAL " } else { "" };
        Some(match node.node.as_ref()? {
            NodeEnum::RangeVar(name) => {
                let ((text, columns), only) = (self.relation(name)?, if name.inh { "" } else { "ONLY " });
                format!("{only}{text}{}", self.add_item(&name.relname, name.alias.as_ref(), columns, false)?)
            }
            NodeEnum::RangeSubselect(item) => {
                let (text, columns) =
                    self.seeing_from(if item.lateral { 0 } else { count }, || self.subquery(&item.subquery))?;
                let unnamed = ast::Alias { aliasname: "unnamed_subquery".into(), colnames: Vec::new() };
                let alias = self.add_item("", item.alias.as_ref().or(Some(&unnamed)), columns, false)?;
                format!("{}({}){alias}", lateral(item.lateral), indented(&text))
            }
            NodeEnum::RangeFunction(item) if !item.is_rowsfrom && item.coldeflist.is_empty() => {
                let NodeEnum::List(pair) = item.functions.first()?.node.as_ref()? else { return None };
                let NodeEnum::FuncCall(call) = pair.items.first()?.node.as_ref()? else { return None };
                let (printed, name) = (self.call(call)?, *name_parts(&call.funcname).last()?);
                let mut columns = match printed.ty.fields() {
                    Some(fields) => fields.iter().map(|field| (field.name.to_string(), field.ty)).collect(),
                    None => vec![(item.alias.as_ref().map_or(name, |alias| &alias.aliasname).to_owned(), printed.ty)],
                };
                columns.extend(item.ordinality.then(|| ("ordinality".into(), Type::Int8)));
                let (alias, ordinality) = (
                    self.add_item(name, item.alias.as_ref(), columns, true)?,
                    if item.ordinality { " WITH ORDINALITY" } else { "" },
                );
                format!("{}{}{ordinality}{alias}", lateral(item.lateral), indented(&printed.text))
            }
            NodeEnum::JoinExpr(join) if join.alias.is_none() && join.join_using_alias.is_none() && !join.is_natural => {
                self.deeper(|| self.join(join, count))?
            }
            _ => return None,
        })
    }

    /// `first` is the position of its first item.
    fn join(&self, join: &ast::JoinExpr, first: usize) -> Option<String> {
        let (left, middle) = (self.source(join.larg.as_ref()?)?, self.level(|level| level.items.len())?);
        let (mut right, using) = (self.source(join.rarg.as_ref()?)?, name_parts(&join.using_clause));
        if self.is_pretty && matches!(join.rarg.as_ref()?.node, Some(NodeEnum::JoinExpr(_))) {
            right = format!("({right})");
        }
        let kind = match join.jointype() {
            JoinType::JoinLeft => "LEFT JOIN",
            JoinType::JoinRight => "RIGHT JOIN",
            JoinType::JoinFull if using.is_empty() => "FULL JOIN",
            JoinType::JoinInner if using.is_empty() && join.quals.is_none() => "CROSS JOIN",
            JoinType::JoinInner => "JOIN",
            _ => return None,
        };
        self.level(|level| {
            let (left, right) = level.items[first..].split_at_mut(middle - first);
            for item in if kind == "RIGHT JOIN" { left } else { right } {
                item.merged.extend(using.iter().map(|&name| name.to_owned()));
            }
        })?;
        let condition = match &join.quals {
            Some(condition) if self.is_pretty => {
                format!(" ON {}", self.seeing_from(first, || self.clause(condition, Type::Bool))?)
            }
            Some(condition) => format!(" ON ({})", self.seeing_from(first, || self.clause(condition, Type::Bool))?),
            None if using.is_empty() => String::new(),
            None => format!(" USING ({})", listed(using)),
        };
        let text = format!("{left}\n     {kind} {right}{condition}");
        Some(if self.is_pretty { text } else { format!("({text})") })
    }
}
