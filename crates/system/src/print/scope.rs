//! The names that are in scope in a query that is being printed.

use itertools::Itertools;
use weft_catalog::ColumnState;
use weft_parser::ast;
use weft_parser::{NodeEnum, name_parts};
use weft_types::{Type, quote_identifier};

use super::expression::{Printed, Printer, simple};

pub(super) type Columns = Vec<(String, Type)>;

/// One query's names.
#[derive(Default)]
pub(super) struct Level {
    pub items: Vec<Item>,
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

#[derive(Default)]
pub(super) struct Item {
    /// Empty for the columns that a full join merges, and within a join that has an alias.
    pub written: String,
    /// It differs from the names of all enclosing items, so that a qualified column means the same anywhere.
    pub shown: String,
    pub columns: Columns,
    /// The columns that USING has merged into another item's.
    pub merged: Vec<String>,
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
                let qualifier = if levels.last()?.is_qualified && !item.shown.is_empty() {
                    format!("{}.", quote_identifier(&item.shown))
                } else {
                    String::new()
                };
                return Some(simple(qualifier + &quote_identifier(name), ty));
            }
        }
        None
    }

    /// Gives a subquery of a policy the policy's table as its enclosing query.
    pub(super) fn within_owner<T>(&self, print: impl FnOnce() -> Option<T>) -> Option<T> {
        if !self.levels.borrow().is_empty() {
            return print();
        }
        let visible = self.columns.iter().filter(|column| column.state == ColumnState::Visible);
        self.levels.borrow_mut().push(Level::default());
        self.add_item(self.owner, None, visible.map(|column| (column.name.clone(), column.ty)).collect(), false);
        let printed = print();
        self.levels.borrow_mut().pop();
        printed
    }

    pub(super) fn shown_name(&self, written: &str) -> Option<String> {
        self.level(|level| Some(level.items.iter().find(|item| item.written == written)?.shown.clone()))?
    }

    /// Adds an item, and gives what follows its text.
    pub(super) fn add_item(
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

    pub(super) fn seeing_from<T>(&self, first: usize, print: impl FnOnce() -> Option<T>) -> Option<T> {
        let before = self.level(|level| std::mem::replace(&mut level.first_visible, first))?;
        let printed = print();
        self.level(|level| level.first_visible = before).and(printed)
    }
}
