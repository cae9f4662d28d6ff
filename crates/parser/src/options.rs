//! Reads the option lists of utility statements, such as `WITH (fillfactor = 90)`.

use std::borrow::Cow;

use weft_types::{SqlError, SqlResult, sql_error};

use crate::{NodeEnum, ast, name_parts};

/// A list of nodes that are options.
pub trait OptionList {
    fn options(&self) -> impl Iterator<Item = &ast::DefElem>;

    /// Fails if an option is given twice.
    fn distinct_options(&self) -> SqlResult<Vec<&ast::DefElem>> {
        let mut options: Vec<&ast::DefElem> = Vec::new();
        let mut names = std::collections::HashSet::new();
        for option in self.options() {
            if !names.insert(&option.defname) {
                return Err(sql_error!(SYNTAX_ERROR, "conflicting or redundant options").at(option.location));
            }
            options.push(option);
        }
        Ok(options)
    }
}

impl OptionList for [ast::Node] {
    fn options(&self) -> impl Iterator<Item = &ast::DefElem> {
        self.iter().filter_map(|node| match &node.node {
            Some(NodeEnum::DefElem(option)) => Some(&**option),
            _ => None,
        })
    }
}

/// The value of an option, by PostgreSQL's rules for each type.
pub trait OptionValue {
    fn value(&self) -> Option<&NodeEnum>;
    fn text(&self) -> SqlResult<Cow<'_, str>>;
    /// An option with no value is true.
    fn boolean(&self) -> SqlResult<bool>;
}

impl OptionValue for ast::DefElem {
    fn value(&self) -> Option<&NodeEnum> {
        self.arg.as_ref()?.node.as_ref()
    }

    fn text(&self) -> SqlResult<Cow<'_, str>> {
        Ok(match self.value() {
            Some(NodeEnum::String(value)) => value.sval.as_str().into(),
            Some(NodeEnum::Float(value)) => value.fval.as_str().into(),
            Some(NodeEnum::Integer(value)) => value.ival.to_string().into(),
            Some(NodeEnum::Boolean(value)) => value.boolval.to_string().into(),
            Some(NodeEnum::TypeName(name)) => name_parts(&name.names).join(".").into(),
            Some(NodeEnum::List(list)) => name_parts(&list.items).join(".").into(),
            Some(NodeEnum::AStar(_)) => "*".into(),
            _ => return Err(requires(self, "a parameter")),
        })
    }

    fn boolean(&self) -> SqlResult<bool> {
        if self.value().is_none() {
            return Ok(true);
        }
        match self.text()?.to_ascii_lowercase().as_str() {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => Err(requires(self, "a Boolean value")),
        }
    }
}

fn requires(option: &ast::DefElem, what: &str) -> SqlError {
    sql_error!(SYNTAX_ERROR, "{} requires {what}", option.defname)
}
