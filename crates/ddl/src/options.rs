//! The `WITH (...)` parameters of tables and indexes.

use weft_parser::{InterleaveClause, OptionList, OptionValue, ParentRule, ast};
use weft_types::{SqlError, SqlResult, SqlState, sql_error};

use crate::ddl::Ddl;

pub(crate) const IN_PARENT: &str = "interleave_in_parent";
pub(crate) const IN: &str = "interleave_in";
pub(crate) const ON_DELETE: &str = "interleave_on_delete";

/// The parameters of a statement.
#[derive(Default)]
pub(crate) struct Parameters {
    /// Those that tune PostgreSQL's storage. They change no answer, and are only kept.
    pub tuning: Vec<(String, String)>,
    /// The parent's name, and whether its rows must exist.
    parent: Option<(String, bool)>,
    pub rule: Option<ParentRule>,
}

fn invalid(message: String) -> SqlError {
    SqlError::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

pub(crate) fn full_name(option: &ast::DefElem) -> String {
    match option.defnamespace.as_str() {
        "" => option.defname.clone(),
        namespace => format!("{namespace}.{}", option.defname),
    }
}

fn is_tuning(name: &str, is_table: bool) -> bool {
    match name {
        "fillfactor" => true,
        "deduplicate_items" => !is_table,
        "parallel_workers" | "toast_tuple_target" | "log_autovacuum_min_duration" => is_table,
        _ => is_table && (name.starts_with("autovacuum_") || name.starts_with("vacuum_")),
    }
}

impl Parameters {
    pub fn new(options: &[ast::Node], is_table: bool) -> SqlResult<Parameters> {
        let (mut parameters, mut seen) = (Parameters::default(), Vec::new());
        for option in options.options() {
            if !matches!(option.defnamespace.as_str(), "" | "toast") {
                return Err(invalid(format!("unrecognized parameter namespace \"{}\"", option.defnamespace)));
            }
            let name = full_name(option);
            if seen.contains(&name) {
                return Err(invalid(format!("parameter \"{name}\" specified more than once")));
            }
            let value = if option.value().is_some() { option.text()?.into_owned() } else { "true".into() };
            match name.as_str() {
                IN | IN_PARENT if parameters.parent.is_some() => return Err(interleaved_twice()),
                IN | IN_PARENT if is_table || name == IN => parameters.parent = Some((value, name == IN_PARENT)),
                ON_DELETE if is_table => parameters.rule = Some(parent_rule(&value)?),
                "shards" => return Err(SqlError::unsupported("parameter \"shards\"")),
                "oids" if option.boolean()? => return Err(SqlError::unsupported("a table declared WITH OIDS")),
                "oids" => {}
                _ if is_tuning(&option.defname, is_table) => {
                    check_fill_factor(&name, &value)?;
                    parameters.tuning.push((name.clone(), value));
                }
                _ => return Err(invalid(format!("unrecognized parameter \"{name}\""))),
            }
            seen.push(name);
        }
        Ok(parameters)
    }

    pub fn names_parent(&self) -> bool {
        self.parent.is_some()
    }
}

fn interleaved_twice() -> SqlError {
    sql_error!(INVALID_TABLE_DEFINITION, "interleaving is specified more than once")
}

fn parent_rule(value: &str) -> SqlResult<ParentRule> {
    match value.to_ascii_lowercase().as_str() {
        "cascade" => Ok(ParentRule::Cascade),
        "no action" | "no_action" => Ok(ParentRule::NoAction),
        _ => Err(invalid(format!("invalid value for enum option \"{ON_DELETE}\": {value}"))
            .detail("Valid values are \"cascade\" and \"no action\".")),
    }
}

fn check_fill_factor(name: &str, value: &str) -> SqlResult<()> {
    match value.parse::<f64>() {
        _ if name != "fillfactor" => Ok(()),
        Ok(percent) if (10.0..=100.0).contains(&percent.round()) => Ok(()),
        Ok(_) => Err(invalid(format!("value {value} out of bounds for option \"{name}\""))
            .detail("Valid values are between \"10\" and \"100\".")),
        Err(_) => Err(invalid(format!("invalid value for integer option \"{name}\": {value}"))),
    }
}

impl Ddl<'_> {
    /// The interleaving that a statement asks for, by a clause or by its parameters.
    pub fn requested_interleave(
        &self,
        clause: Option<&weft_parser::Clause>,
        parameters: &Parameters,
    ) -> SqlResult<Option<InterleaveClause>> {
        match (clause, &parameters.parent, parameters.rule) {
            (None, None, None) => Ok(None),
            (Some(weft_parser::Clause::Interleave(clause)), None, None) => Ok(Some(clause.clone())),
            (Some(_), ..) => Err(interleaved_twice()),
            (None, None | Some((_, false)), Some(_)) => Err(InterleaveClause::rule_without_parent()),
            (None, Some((name, is_enforced)), rule) => {
                let parent = self.qualified_name(&self.catalog().resolve_text(self.scope, name)?);
                Ok(Some(InterleaveClause { parent, rule: is_enforced.then(|| rule.unwrap_or(ParentRule::NoAction)) }))
            }
        }
    }
}
