//! Prints the items of a FROM clause.

use itertools::Itertools;
use weft_catalog::{ColumnState, Relation};
use weft_parser::ast::{self, JoinType};
use weft_parser::{NodeEnum, name_parts};
use weft_types::{RegKind, Type, quote_identifier};

use super::expression::Printer;
use super::query::indented;
use super::scope::{Columns, Item, listed};

fn list(node: &ast::Node) -> &[ast::Node] {
    if let Some(NodeEnum::List(list)) = &node.node { &list.items } else { &[] }
}

fn lateral(is_lateral: bool) -> &'static str {
    if is_lateral { "LATERAL " } else { "" }
}

impl Printer<'_> {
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

    /// Its text, and the columns that a star would give.
    pub(super) fn source(&self, node: &ast::Node) -> Option<(String, Columns)> {
        let count = self.level(|level| level.items.len())?;
        let text = match node.node.as_ref()? {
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
            NodeEnum::RangeFunction(item) => self.functions(item)?,
            NodeEnum::JoinExpr(join) => match (self.deeper(|| self.join(join, count))?, &join.alias) {
                (joined, None) => return Some(joined),
                ((text, columns), Some(alias)) => {
                    self.level(|level| {
                        level.items[count..]
                            .iter_mut()
                            .for_each(|item| (item.written, item.columns) = Default::default())
                    })?;
                    let alias = self.add_item("", Some(alias), columns, false)?;
                    if self.is_pretty { format!("({text}){alias}") } else { text + &alias }
                }
            },
            _ => return None,
        };
        Some((text, self.level(|level| Some(level.items.last()?.columns.clone()))??))
    }

    /// The columns of a function that returns `record`.
    fn defined_columns(&self, definitions: &[ast::Node]) -> Option<(String, Columns)> {
        let column = |node: &ast::Node| {
            let NodeEnum::ColumnDef(column) = node.node.as_ref()? else { return None };
            let (ty, typmod) =
                self.view.resolve_type(column.type_name.as_ref()?).ok().filter(|_| column.coll_clause.is_none())?;
            Some((
                format!("{} {}", quote_identifier(&column.colname), self.view.column_type(ty, typmod)),
                (column.colname.clone(), ty),
            ))
        };
        let (texts, columns): (Vec<_>, _) = definitions.iter().map(column).collect::<Option<_>>()?;
        Some((format!("({})", texts.join(", ")), columns))
    }

    fn functions(&self, item: &ast::RangeFunction) -> Option<String> {
        let mut calls = Vec::new();
        for function in &item.functions {
            let (call, definitions) = list(function).iter().collect_tuple()?;
            let NodeEnum::FuncCall(call) = call.node.as_ref()? else { return None };
            if name_parts(&call.funcname).last() == Some(&"unnest") && call.args.len() > 1 {
                let single =
                    |array: &ast::Node| (ast::FuncCall { args: vec![array.clone()], ..(**call).clone() }, &[][..]);
                calls.extend(call.args.iter().map(single));
            } else {
                calls.push(((**call).clone(), list(definitions)));
            }
        }
        let names = calls.iter().map(|(call, _)| name_parts(&call.funcname).pop()).collect::<Option<Vec<_>>>()?;
        let (mut texts, mut columns) = (Vec::new(), Columns::new());
        for ((call, definitions), name) in calls.iter().zip(&names) {
            let (printed, (defined, own)) = (self.call(call)?, self.defined_columns(definitions)?);
            texts.push(if own.is_empty() { printed.text } else { format!("{} AS {defined}", printed.text) });
            match (printed.ty.fields(), &item.alias) {
                _ if !own.is_empty() => columns.extend(own),
                (Some(fields), _) => columns.extend(fields.iter().map(|field| (field.name.to_string(), field.ty))),
                (None, Some(alias)) if calls.len() == 1 => columns.push((alias.aliasname.clone(), printed.ty)),
                (None, _) => columns.push(((*name).into(), printed.ty)),
            }
        }
        let text = match &texts[..] {
            [only] if calls[0].1.is_empty() => only.clone(),
            _ if let Some(arrays) = texts
                .iter()
                .map(|text| {
                    text.strip_prefix("unnest(")?
                        .strip_suffix(')')
                        .filter(|_| calls.iter().all(|call| call.1.is_empty()))
                })
                .collect::<Option<Vec<_>>>() =>
            {
                format!("UNNEST({})", arrays.join(", "))
            }
            _ => format!("ROWS FROM({})", texts.join(", ")),
        };
        let alias = if item.coldeflist.is_empty() {
            columns.extend(item.ordinality.then(|| ("ordinality".into(), Type::Int8)));
            self.add_item(names[0], item.alias.as_ref(), columns, true)?
        } else {
            let (defined, columns) = self.defined_columns(&item.coldeflist)?;
            self.add_item(names[0], item.alias.as_ref(), columns, false)?;
            format!(" {}{defined}", quote_identifier(&self.level(|level| Some(level.items.last()?.shown.clone()))??))
        };
        let ordinality = if item.ordinality { " WITH ORDINALITY" } else { "" };
        Some(format!("{}{}{ordinality}{alias}", lateral(item.lateral), indented(&text)))
    }

    /// `first` is the position of its first item.
    fn join(&self, join: &ast::JoinExpr, first: usize) -> Option<(String, Columns)> {
        let ((left, lefts), middle) = (self.source(join.larg.as_ref()?)?, self.level(|level| level.items.len())?);
        let (mut right, rights) = self.source(join.rarg.as_ref()?)?;
        if self.is_pretty
            && matches!(&join.rarg.as_ref()?.node, Some(NodeEnum::JoinExpr(inner)) if inner.alias.is_none())
        {
            right = format!("({right})");
        }
        let type_in = |columns: &Columns, name: &str| Some(columns.iter().find(|column| column.0 == name)?.1);
        let using = match join.is_natural {
            true => lefts.iter().map(|column| &*column.0).filter(|name| type_in(&rights, name).is_some()).collect(),
            false => name_parts(&join.using_clause),
        };
        let merge = |name: &&str| {
            Some((
                (*name).to_owned(),
                weft_functions::common_type([type_in(&lefts, name)?, type_in(&rights, name)?]).ok()?,
            ))
        };
        let merged = using.iter().map(merge).collect::<Option<Columns>>()?;
        let kind = match join.jointype() {
            JoinType::JoinLeft => "LEFT JOIN",
            JoinType::JoinRight => "RIGHT JOIN",
            JoinType::JoinFull => "FULL JOIN",
            _ if using.is_empty() && join.quals.is_none() => "CROSS JOIN",
            _ => "JOIN",
        };
        let names = || using.iter().map(|&name| name.to_owned());
        self.level(|level| {
            // A merged column is printed as one side's, if it is the same as that side's.
            let is_same = |side: &Columns| merged.iter().all(|column| side.contains(column));
            let hidden = match kind {
                "JOIN" | "LEFT JOIN" if is_same(&lefts) => middle..level.items.len(),
                "RIGHT JOIN" if is_same(&rights) => first..middle,
                _ => first..level.items.len(),
            };
            if hidden == (first..level.items.len()) {
                level.items.push(Item { columns: merged.clone(), ..Item::default() });
            }
            level.items[hidden].iter_mut().for_each(|item| item.merged.extend(names()));
        })?;
        let mut condition = match &join.quals {
            Some(condition) => {
                let condition = self.seeing_from(first, || self.clause(condition, Type::Bool))?;
                if self.is_pretty { format!(" ON {condition}") } else { format!(" ON ({condition})") }
            }
            None if kind == "CROSS JOIN" => String::new(),
            None if using.is_empty() => " ON TRUE".into(),
            None => format!(" USING ({})", listed(using.iter().copied())),
        };
        if let Some(alias) = &join.join_using_alias {
            condition += &format!(" AS{}", self.add_item("", Some(alias), merged.clone(), false)?);
            self.level(|level| level.items.last_mut().map(|item| item.merged.extend(names())))?;
        }
        let text = format!("{left}\n     {kind} {right}{condition}");
        let others = lefts.iter().chain(&rights).filter(|column| !using.contains(&&*column.0));
        Some((if self.is_pretty { text } else { format!("({text})") }, merged.iter().chain(others).cloned().collect()))
    }
}
