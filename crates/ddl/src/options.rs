//! The `WITH (...)` parameters of tables, indexes, views and columns.

use weft_parser::{Clause, InterleaveClause, OptionList, OptionValue, ParentRule, ast};
use weft_types::{SqlError, SqlResult, parse_bool, sql_error};

use crate::ddl::{Ddl, fail};

pub(crate) const IN_PARENT: &str = "interleave_in_parent";
pub(crate) const IN: &str = "interleave_in";
pub(crate) const ON_DELETE: &str = "interleave_on_delete";
pub(crate) const SHARDS: &str = "shards";

pub(crate) type Options = Vec<(String, String)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Table,
    Index,
    View,
    Column,
}

/// The parameters of a statement.
#[derive(Default)]
pub(crate) struct Parameters {
    /// All but those of interleaving. Most only tune PostgreSQL's storage, and change no answer.
    pub kept: Options,
    /// The parent's name, and whether its rows must exist.
    pub parent: Option<(String, bool)>,
    pub rule: Option<ParentRule>,
}

enum Kind {
    Boolean,
    Integer(f64, f64),
    Real,
    Choice(&'static [&'static str]),
}

fn kind_of(name: &str, holder: Holder) -> Option<Kind> {
    use Holder::{Column, Index, Table, View};
    let is_vacuum =
        name.starts_with("autovacuum_") || name.starts_with("vacuum_") || name.starts_with("log_autovacuum_");
    Some(match (name, holder) {
        (SHARDS, Table | Index) => Kind::Integer(1.0, 256.0),
        ("fillfactor", Table | Index) => Kind::Integer(10.0, 100.0),
        ("parallel_workers", Table) => Kind::Integer(0.0, 1024.0),
        ("toast_tuple_target", Table) => Kind::Integer(128.0, 8160.0),
        ("gin_pending_list_limit" | "pages_per_range", Index) => Kind::Integer(1.0, i32::MAX.into()),
        ("autovacuum_enabled" | "vacuum_truncate" | "user_catalog_table", Table)
        | ("deduplicate_items" | "fastupdate" | "autosummarize", Index)
        | ("security_barrier" | "security_invoker", View) => Kind::Boolean,
        ("vacuum_index_cleanup", Table) | ("buffering", Index) => Kind::Choice(&["on", "off", "auto", "true", "false"]),
        ("check_option", View) => Kind::Choice(&["local", "cascaded"]),
        ("n_distinct" | "n_distinct_inherited", Column) => Kind::Real,
        (_, Table) if is_vacuum => Kind::Real,
        _ => return None,
    })
}

fn check_value(name: &str, value: &str, kind: Kind) -> SqlResult<()> {
    let word = match (kind, value.parse::<f64>()) {
        (Kind::Integer(least, most), Ok(number)) if !(least..=most).contains(&number.round()) => {
            return Err(sql_error!(INVALID_PARAMETER_VALUE, "value {value} out of bounds for option \"{name}\"")
                .detail(format!("Valid values are between \"{least}\" and \"{most}\".")));
        }
        (Kind::Integer(..), Err(_)) => "integer",
        (Kind::Real, Err(_)) => "floating point",
        (Kind::Boolean, _) if parse_bool(value).is_none() => "boolean",
        (Kind::Choice(choices), _) if !choices.iter().any(|choice| choice.eq_ignore_ascii_case(value)) => "enum",
        _ => return Ok(()),
    };
    fail!(INVALID_PARAMETER_VALUE, "invalid value for {word} option \"{name}\": {value}")
}

pub(crate) fn full_name(option: &ast::DefElem) -> String {
    match option.defnamespace.as_str() {
        "" => option.defname.clone(),
        namespace => format!("{namespace}.{}", option.defname),
    }
}

pub(crate) fn check_tablespace(name: &str) -> SqlResult<()> {
    match name {
        "" | "pg_default" => Ok(()),
        _ => fail!(UNDEFINED_OBJECT, "tablespace \"{name}\" does not exist"),
    }
}

/// How many shards the options ask for, if more than one.
pub(crate) fn shard_count(options: &Options) -> Option<u16> {
    let count: f64 = options.iter().find(|option| option.0 == SHARDS)?.1.parse().ok()?;
    Some(count.round() as u16).filter(|&count| count > 1)
}

impl Parameters {
    pub fn new(options: &[ast::Node], holder: Holder) -> SqlResult<Parameters> {
        let (mut parameters, mut seen) = (Parameters::default(), Vec::new());
        for option in options.options() {
            if !matches!((option.defnamespace.as_str(), holder), ("", _) | ("toast", Holder::Table)) {
                fail!(INVALID_PARAMETER_VALUE, "unrecognized parameter namespace \"{}\"", option.defnamespace);
            }
            let name = full_name(option);
            if seen.contains(&name) {
                fail!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" specified more than once");
            }
            let value = if option.value().is_some() { option.text()?.into_owned() } else { "true".into() };
            match (name.as_str(), holder) {
                (IN | IN_PARENT, _) if parameters.parent.is_some() => return Err(interleaved_twice()),
                (IN | IN_PARENT, Holder::Table) | (IN, Holder::Index) => {
                    parameters.parent = Some((value, name == IN_PARENT))
                }
                (ON_DELETE, Holder::Table) => parameters.rule = Some(parent_rule(&value)?),
                ("oids", Holder::Table) if option.boolean()? => {
                    return Err(SqlError::unsupported("a table declared WITH OIDS"));
                }
                ("oids", Holder::Table) => {}
                _ => {
                    let kind = kind_of(&option.defname, holder)
                        .filter(|_| option.defnamespace.is_empty() || name.contains("vacuum"));
                    let Some(kind) = kind else { fail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\"") };
                    check_value(&name, &value, kind)?;
                    parameters
                        .kept
                        .push((name.clone(), if holder == Holder::View { value.to_lowercase() } else { value }));
                }
            }
            seen.push(name);
        }
        Ok(parameters)
    }

    /// Carries out `SET (...)` or `RESET (...)` on those that are kept, and gives the ones that were set.
    pub fn change(options: &mut Options, list: &[ast::Node], holder: Holder, is_reset: bool) -> SqlResult<Parameters> {
        if is_reset && list.options().any(|option| option.value().is_some()) {
            fail!(SYNTAX_ERROR, "RESET must not include values for parameters");
        }
        let parameters = if is_reset { Parameters::default() } else { Parameters::new(list, holder)? };
        options.retain(|(name, _)| list.options().all(|option| full_name(option) != *name));
        options.extend(parameters.kept.iter().cloned());
        Ok(parameters)
    }

    pub fn interleaves(&self) -> bool {
        self.parent.is_some() || self.rule.is_some()
    }
}

fn interleaved_twice() -> SqlError {
    sql_error!(INVALID_TABLE_DEFINITION, "interleaving is specified more than once")
}

fn parent_rule(value: &str) -> SqlResult<ParentRule> {
    match value.to_ascii_lowercase().as_str() {
        "cascade" => Ok(ParentRule::Cascade),
        "no action" | "no_action" => Ok(ParentRule::NoAction),
        _ => Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid value for enum option \"{ON_DELETE}\": {value}")
            .detail("Valid values are \"cascade\" and \"no action\".")),
    }
}

impl Ddl<'_> {
    /// The interleaving that a statement asks for, by a clause or by its parameters.
    pub fn requested_interleave(
        &self,
        clause: Option<&Clause>,
        parameters: &Parameters,
    ) -> SqlResult<Option<InterleaveClause>> {
        match (clause, &parameters.parent, parameters.rule) {
            (None, None, None) => Ok(None),
            (Some(Clause::Interleave(clause)), None, None) => Ok(Some(clause.clone())),
            (Some(_), ..) => Err(interleaved_twice()),
            (None, None | Some((_, false)), Some(_)) => Err(InterleaveClause::rule_without_parent()),
            (None, Some((name, is_enforced)), rule) => {
                let parent = self.qualified_name(&self.catalog().resolve_text(&self.scope, name)?);
                Ok(Some(InterleaveClause { parent, rule: is_enforced.then(|| rule.unwrap_or(ParentRule::NoAction)) }))
            }
        }
    }
}
