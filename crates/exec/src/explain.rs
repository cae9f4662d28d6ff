//! EXPLAIN's options, and its rows.

use std::fmt::Write;
use std::time::Duration;

use weft_binder::ResultColumn;
use weft_parser::{NodeEnum, ast};
use weft_planner::{ExplainLine, Physical};
use weft_types::{NO_TYPMOD, SqlError, SqlResult, Type, Value, sql_error};

use crate::Rows;
use crate::env::Memory;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub analyzes: bool,
    pub is_verbose: bool,
    shows_estimates: bool,
    shows_summary: bool,
}

impl Options {
    pub(crate) fn new(list: &[ast::Node]) -> SqlResult<Options> {
        let mut options = Options { analyzes: false, is_verbose: false, shows_estimates: true, shows_summary: true };
        for node in list {
            let Some(NodeEnum::DefElem(option)) = &node.node else { continue };
            options.set(option).map_err(|error| error.at(option.location))?;
        }
        Ok(options)
    }

    fn set(&mut self, option: &ast::DefElem) -> SqlResult<()> {
        let name = option.defname.as_str();
        let value = match option.arg.as_ref().and_then(|arg| arg.node.as_ref()) {
            None => "true".to_owned(),
            Some(NodeEnum::String(text)) => text.sval.to_lowercase(),
            Some(NodeEnum::Integer(number)) => number.ival.to_string(),
            Some(_) => String::new(),
        };
        let flag = || match &*value {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => Err(sql_error!(SYNTAX_ERROR, "{name} requires a Boolean value")),
        };
        match (name, &*value) {
            ("analyze", _) => self.analyzes = flag()?,
            ("costs", _) => self.shows_estimates = flag()?,
            ("summary", _) => self.shows_summary = flag()?,
            ("format", "text") => {}
            ("format", "json" | "xml" | "yaml") => {
                return Err(SqlError::unsupported(format_args!("EXPLAIN format {value}")));
            }
            ("format", _) => {
                return Err(sql_error!(
                    INVALID_PARAMETER_VALUE,
                    "unrecognized value for EXPLAIN option \"format\": \"{value}\""
                ));
            }
            ("verbose", _) => self.is_verbose = flag()?,
            ("timing" | "buffers" | "wal" | "settings" | "memory" | "serialize" | "generic_plan", _) => {
                if flag()? {
                    return Err(SqlError::unsupported(format_args!("EXPLAIN option {}", name.to_uppercase())));
                }
            }
            _ => return Err(sql_error!(SYNTAX_ERROR, "unrecognized EXPLAIN option \"{name}\"")),
        }
        Ok(())
    }
}

pub(crate) fn column() -> ResultColumn {
    ResultColumn {
        name: "QUERY PLAN".to_owned(),
        ty: Type::Text,
        typmod: NO_TYPMOD,
        collation: Default::default(),
        table_oid: 0,
        attnum: 0,
    }
}

pub(crate) struct Explanation {
    pub options: Options,
    /// Each with the cell that counts its node's rows.
    lines: Vec<(String, Option<usize>)>,
}

impl Explanation {
    pub(crate) fn new<'a>(
        options: Options,
        lines: Vec<ExplainLine<'a>>,
        counted: &mut Vec<&'a Physical>,
    ) -> Explanation {
        let line = |ExplainLine { mut text, node }: ExplainLine<'a>| {
            if let Some(node) = node.filter(|_| options.shows_estimates) {
                let _ = write!(text, "  (rows={:.0})", node.rows.max(1.0));
            }
            counted.extend(node);
            (text, node.map(|_| counted.len() - 1))
        };
        Explanation { options, lines: lines.into_iter().map(line).collect() }
    }

    /// `run` is the state and the duration of the statement, if it was run.
    pub(crate) fn rows(&self, mut run: Option<(&mut Memory, Duration)>) -> Rows {
        let mut rows = Rows::new(1);
        for (text, cell) in &self.lines {
            rows.push([Value::from(match cell.zip(run.as_mut()).map(|(cell, run)| *run.0.counts.at(cell)) {
                Some((given, runs @ 1..)) => format!("{text} (actual rows={} loops={runs})", given / runs),
                _ => text.clone(),
            })]);
        }
        if let Some((_, elapsed)) = run.filter(|_| self.options.shows_summary) {
            rows.push([format!("Execution Time: {:.3} ms", elapsed.as_secs_f64() * 1e3).into()]);
        }
        rows
    }
}
