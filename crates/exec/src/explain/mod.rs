//! EXPLAIN's options, and its rows.

mod document;

use std::fmt::Write;
use std::time::Duration;

use weft_binder::ResultColumn;
use weft_parser::{NodeEnum, ast};
use weft_planner::Described;
use weft_types::{NO_TYPMOD, SqlResult, Type, Value, sql_error};

use self::document::{Fields, Item};
use crate::Rows;
use crate::env::Memory;

#[derive(Clone, Copy, Default, PartialEq)]
enum Format {
    #[default]
    Text,
    Json,
    Xml,
    Yaml,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub analyzes: bool,
    /// The statement may have parameters that are given no value.
    pub is_generic: bool,
    is_verbose: bool,
    hides_estimates: bool,
    hides_times: bool,
    hides_summary: bool,
    hides_storage: bool,
    format: Format,
    /// An option that was turned on, and means nothing without ANALYZE.
    needs_run: Option<&'static str>,
}

impl Options {
    pub(crate) fn new(list: &[ast::Node]) -> SqlResult<Options> {
        let mut options = Options::default();
        for node in list {
            let Some(NodeEnum::DefElem(option)) = &node.node else { continue };
            options.set(option).map_err(|error| error.at(option.location))?;
        }
        match options.needs_run {
            Some(name) if !options.analyzes => {
                Err(sql_error!(INVALID_PARAMETER_VALUE, "EXPLAIN option {name} requires ANALYZE"))
            }
            _ if options.analyzes && options.is_generic => Err(sql_error!(
                INVALID_PARAMETER_VALUE,
                "EXPLAIN options ANALYZE and GENERIC_PLAN cannot be used together"
            )),
            _ => Ok(options),
        }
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
            ("generic_plan", _) => self.is_generic = flag()?,
            ("verbose", _) => self.is_verbose = flag()?,
            ("costs", _) => self.hides_estimates = !flag()?,
            ("summary", _) => self.hides_summary = !flag()?,
            ("buffers", _) => self.hides_storage = !flag()?,
            ("timing", _) => {
                (self.hides_times, self.needs_run) = (!flag()?, flag()?.then_some("TIMING").or(self.needs_run))
            }
            ("format", "text") => self.format = Format::Text,
            ("format", "json") => self.format = Format::Json,
            ("format", "xml") => self.format = Format::Xml,
            ("format", "yaml") => self.format = Format::Yaml,
            // These ask for figures that Weft does not keep. PostgreSQL too leaves out the lines that it has nothing for.
            ("settings" | "memory", _) => drop(flag()?),
            ("wal", _) => self.needs_run = flag()?.then_some("WAL").or(self.needs_run),
            ("serialize", "none" | "off") => {}
            ("serialize", "true" | "text" | "binary") => self.needs_run = Some("SERIALIZE"),
            ("format" | "serialize", _) => {
                return Err(sql_error!(
                    INVALID_PARAMETER_VALUE,
                    "unrecognized value for EXPLAIN option \"{name}\": \"{value}\""
                ));
            }
            _ => return Err(sql_error!(SYNTAX_ERROR, "unrecognized EXPLAIN option \"{name}\"")),
        }
        Ok(())
    }

    pub(crate) fn column(&self) -> ResultColumn {
        ResultColumn {
            name: "QUERY PLAN".to_owned(),
            ty: if self.format == Format::Json { Type::Json } else { Type::Text },
            typmod: NO_TYPMOD,
            collation: Default::default(),
            table_oid: 0,
            attnum: 0,
        }
    }
}

/// The column of an EXPLAIN's rows.
pub fn explain_column(explain: &ast::ExplainStmt) -> ResultColumn {
    Options::new(&explain.options).unwrap_or_default().column()
}

/// What became of a node, over all its runs.
#[derive(Clone, Default)]
pub struct Actual {
    pub rows: u64,
    pub runs: u64,
    /// With that of its inputs.
    pub time: Duration,
    pub notes: Vec<(&'static str, String)>,
}

impl Actual {
    /// The root of a batch is counted by both engines, and the row program's count is kept.
    pub(crate) fn add(&mut self, more: Actual) {
        if self.runs == 0 {
            (self.rows, self.runs, self.time) = (more.rows, more.runs, more.time);
        }
        self.notes.extend(more.notes);
    }

    fn milliseconds(&self) -> String {
        format!("{:.3}", self.time.as_secs_f64() * 1e3 / self.runs.max(1) as f64)
    }
}

pub(crate) struct Explanation {
    pub options: Options,
    pub root: Described,
}

impl Explanation {
    fn actual(&self, node: &Described, memory: &mut Option<&mut Memory>) -> Actual {
        let mut actual = memory.as_mut().map(|memory| memory.counts.at(node.number).clone()).unwrap_or_default();
        actual.notes.retain(|_| !self.options.hides_storage);
        actual
    }

    /// `arrow` is the column at which the node's arrow stands. The root has none.
    fn write_lines(
        &self,
        node: &Described,
        arrow: Option<usize>,
        memory: &mut Option<&mut Memory>,
        lines: &mut Vec<String>,
    ) {
        let (mut heading, indent) = match arrow {
            None => (node.title.clone(), 2),
            Some(column) => (format!("{:column$}->  {}", "", node.title), column + 6),
        };
        let actual = self.actual(node, memory);
        if !self.options.hides_estimates {
            _ = write!(heading, "  (rows={:.0})", node.rows.max(1.0));
        }
        if let Some(rows) = actual.rows.checked_div(actual.runs) {
            let time =
                if self.options.hides_times { String::new() } else { format!("time={} ", actual.milliseconds()) };
            _ = write!(heading, " (actual {time}rows={rows} loops={})", actual.runs);
        }
        lines.push(heading);
        let outputs =
            (self.options.is_verbose && !node.outputs.is_empty()).then(|| ("Output", node.outputs.join(", ")));
        let details = outputs.iter().chain(&node.details).chain(&actual.notes);
        lines.extend(details.map(|(label, detail)| format!("{:indent$}{label}: {detail}", "")));
        node.inputs.iter().for_each(|input| self.write_lines(input, Some(indent), memory, lines));
        for (name, plan) in &node.attached {
            lines.push(format!("  {name}"));
            self.write_lines(plan, Some(4), memory, lines);
        }
    }

    /// `place` says how the node stands to its parent.
    fn item(&self, node: &Described, place: &[(&'static str, &str)], memory: &mut Option<&mut Memory>) -> Item {
        let (actual, text) =
            (self.actual(node, memory), |(name, text): &(&'static str, String)| (*name, Item::Text(text.clone())));
        let mut fields: Fields = node.traits.iter().map(text).collect();
        fields.splice(1..1, place.iter().map(|&(name, text)| (name, Item::Text(text.into()))));
        fields.extend(
            (!self.options.hides_estimates).then(|| ("Plan Rows", Item::Number(format!("{:.0}", node.rows.max(1.0))))),
        );
        if memory.is_some() {
            fields.extend(
                (!self.options.hides_times).then(|| ("Actual Total Time", Item::Number(actual.milliseconds()))),
            );
            let counts = [("Actual Rows", actual.rows / actual.runs.max(1)), ("Actual Loops", actual.runs)];
            fields.extend(counts.map(|(name, count)| (name, Item::Number(count.to_string()))));
        }
        fields.extend(
            self.options
                .is_verbose
                .then(|| ("Output", Item::List(node.outputs.iter().cloned().map(Item::Text).collect()))),
        );
        fields.extend(node.details.iter().chain(&actual.notes).map(text));
        let is_join = node.traits.iter().any(|own| own.0 == "Join Type");
        let relationship = |position| {
            if is_join && position == 1 {
                "Inner"
            } else if node.title == "Append" {
                "Member"
            } else {
                "Outer"
            }
        };
        let mut plans = Vec::new();
        for (position, input) in node.inputs.iter().enumerate() {
            plans.push(self.item(input, &[("Parent Relationship", relationship(position))], memory));
        }
        for (name, plan) in &node.attached {
            plans.push(self.item(plan, &[("Parent Relationship", "SubPlan"), ("Subplan Name", name)], memory));
        }
        fields.extend((!plans.is_empty()).then_some(("Plans", Item::List(plans))));
        Item::Object(fields)
    }

    /// `run` is the state and the duration of the statement, if it was run.
    pub(crate) fn rows(&self, run: Option<(&mut Memory, Duration)>) -> Rows {
        let (mut memory, elapsed) = run.unzip();
        let elapsed =
            elapsed.filter(|_| !self.options.hides_summary).map(|time| format!("{:.3}", time.as_secs_f64() * 1e3));
        let mut document = || {
            let summary = elapsed.clone().map(|time| ("Execution Time", Item::Number(time)));
            Item::List(vec![Item::Object(
                [("Plan", self.item(&self.root, &[], &mut memory))].into_iter().chain(summary).collect(),
            )])
        };
        let values = match self.options.format {
            Format::Json => vec![Value::Json(document().json().as_str().into())],
            Format::Yaml => vec![document().yaml().into()],
            Format::Xml => vec![document().xml("explain xmlns=\"http://www.postgresql.org/2009/explain\"").into()],
            Format::Text => {
                let mut lines = Vec::new();
                self.write_lines(&self.root, None, &mut memory, &mut lines);
                lines
                    .into_iter()
                    .chain(elapsed.map(|time| format!("Execution Time: {time} ms")))
                    .map(Value::from)
                    .collect()
            }
        };
        Rows::from_values(1, values.len(), values)
    }
}
