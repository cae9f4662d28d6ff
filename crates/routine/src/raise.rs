//! Raising conditions, matching them, and reading their diagnostics.

use weft_catalog::is_restart;
use weft_types::{Notice, Severity, SqlError, SqlResult, SqlState, Value, sql_error};

use crate::frame::{Frame, Guard};
use crate::program::{Condition, Diagnostic, Raise, Slot, Step, Target};
use crate::sql::Sql;

impl Condition {
    pub(crate) fn matches(self, error: &SqlError) -> bool {
        !is_restart(error)
            && match self {
                Condition::Others => ![SqlState::QUERY_CANCELED, SqlState::ASSERT_FAILURE].contains(&error.state),
                // A state that ends in three zeros stands for its whole class.
                Condition::State(state) => {
                    error.state.as_str().starts_with(state.as_str().strip_suffix("000").unwrap_or(state.as_str()))
                }
            }
    }
}

/// The state that a condition's name or five characters stand for.
pub(crate) fn condition_state(name: &str) -> SqlResult<SqlState> {
    let state = SqlState::named(name).or_else(|| SqlState::parse(name));
    state.ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "unrecognized exception condition \"{name}\""))
}

/// Splits a format at each `%` that stands for a value.
pub(crate) fn format_parts(format: &str) -> Vec<String> {
    format.replace("%%", "\0").split('%').map(|part| part.replace('\0', "%")).collect()
}

impl Frame<'_> {
    pub(crate) async fn raise(&mut self, raise: &Raise, step: &Step) -> SqlResult<()> {
        let (mut condition, mut message) = (raise.condition.clone(), None);
        if let Some(format) = &raise.format {
            let (mut arguments, text) = (raise.arguments.iter(), message.insert(String::new()));
            for part in format_parts(format) {
                *text += &part;
                if let Some(argument) = arguments.next() {
                    *text += self.text(argument).await?.as_deref().unwrap_or("<NULL>");
                }
            }
        }
        let mut error = SqlError::new(SqlState::RAISE_EXCEPTION, "");
        for (option, sql) in &raise.options {
            let is_null = || sql_error!(NULL_VALUE_NOT_ALLOWED, "RAISE statement option cannot be null");
            let text = self.text(sql).await?.ok_or_else(is_null)?;
            let is_repeated = match option {
                Diagnostic::State => condition.replace((text.clone(), condition_state(&text)?)).is_some(),
                Diagnostic::Message => message.replace(text).is_some(),
                _ => optional_field(&mut error, *option).replace(text).is_some(),
            };
            if is_repeated {
                let name = Diagnostic::NAMES[*option as usize].2;
                return Err(sql_error!(SYNTAX_ERROR, "RAISE option already specified: {name}"));
            }
        }
        let (name, state) = condition.unzip();
        error.state = state.unwrap_or(match raise.severity {
            None => SqlState::RAISE_EXCEPTION,
            Some(Severity::Warning) => SqlState::WARNING,
            Some(_) => SqlState::SUCCESSFUL_COMPLETION,
        });
        error.message = message.or(name).unwrap_or_else(|| error.state.to_string());
        let Some(severity) = raise.severity else { return Err(error) };
        let fields = error.context(self.program.whereabouts(step));
        self.caller.context().session.notice(Notice { severity, fields });
        Ok(())
    }

    pub(crate) async fn assert(&mut self, condition: &Sql, message: Option<&Sql>) -> SqlResult<()> {
        let setting = self.caller.context().session.setting("plpgsql.check_asserts");
        if setting.is_ok_and(|setting| weft_types::parse_bool(&setting) == Some(false)) {
            return Ok(());
        }
        let value = self.value(condition).await?;
        let message = match message {
            _ if self.is_true(value)? => return Ok(()),
            Some(message) => self.text(message).await?,
            None => None,
        };
        Err(SqlError::new(SqlState::ASSERT_FAILURE, message.unwrap_or_else(|| "assertion failed".into())))
    }

    /// The error that the innermost running handler took.
    pub(crate) fn handled(&self, construct: &str) -> SqlResult<&SqlError> {
        let error = self
            .guards
            .iter()
            .rev()
            .find_map(|guard| if let Guard::Handler(error) = guard { Some(error) } else { None });
        error.ok_or_else(|| {
            sql_error!(
                STACKED_DIAGNOSTICS_ACCESSED_WITHOUT_ACTIVE_HANDLER,
                "{construct} cannot be used outside an exception handler"
            )
        })
    }

    pub(crate) fn describe(&mut self, slot: Slot) -> SqlResult<()> {
        let error = self.handled("SQLSTATE")?;
        (self.values[slot], self.values[slot + 1]) = (error.state.as_str().into(), error.message.as_str().into());
        Ok(())
    }

    pub(crate) fn diagnose(&mut self, items: &[(Target, Diagnostic)], is_stacked: bool, step: &Step) -> SqlResult<()> {
        let mut error = is_stacked.then(|| self.handled("GET STACKED DIAGNOSTICS").cloned()).transpose()?;
        for (target, item) in items {
            let value = match (item, &mut error) {
                (Diagnostic::RowCount, _) => Value::Int8(self.row_count as i64),
                (Diagnostic::RoutineOid, _) => Value::Oid(self.routine),
                (Diagnostic::Context, _) | (_, None) => self.program.whereabouts(step).into(),
                (Diagnostic::State, Some(error)) => error.state.as_str().into(),
                (Diagnostic::Message, Some(error)) => error.message.as_str().into(),
                (_, Some(error)) => optional_field(error, *item).as_deref().unwrap_or_default().into(),
            };
            let ty = value.natural_type();
            self.store(target, (value, ty))?;
        }
        Ok(())
    }
}

fn optional_field(error: &mut SqlError, item: Diagnostic) -> &mut Option<String> {
    match item {
        Diagnostic::Detail => &mut error.detail,
        Diagnostic::Hint => &mut error.hint,
        Diagnostic::Column => &mut error.column,
        Diagnostic::Constraint => &mut error.constraint,
        Diagnostic::DataType => &mut error.data_type,
        Diagnostic::Table => &mut error.table,
        Diagnostic::Schema => &mut error.schema,
        _ => &mut error.context,
    }
}
