//! Functions and procedures whose body is SQL statements. The last one's rows are the result.

use weft_binder::Precedence;
use weft_catalog::Routine;
use weft_functions::{CastContext, Function, can_coerce};
use weft_parser::{NodeEnum, Parsed, ast};
use weft_types::{NO_TYPMOD, Record, SqlError, SqlResult, Type, Value, sql_error};

use crate::convert::{convert, row_of, row_type};
use crate::frame::Frame;
use crate::program::{Action, Program, Step, Variable};
use crate::sql::{Form, Sql, is_planned, without_position};

/// What makes a statement of a standard body. The locations in its plans count from the start of this.
pub const BODY_PREFIX: &str = "CREATE FUNCTION f() ";

/// The statements of a body that is `RETURN ...` or `BEGIN ATOMIC ... END`.
fn standard_statements(body: &str) -> SqlResult<Vec<Parsed>> {
    let definition = weft_parser::parse(&format!("{BODY_PREFIX}{body}"))?.pop().and_then(|parsed| parsed.node.node);
    let Some(NodeEnum::CreateFunctionStmt(create)) = definition else {
        return Err(SqlError::internal("a routine's body is damaged"));
    };
    let (mut waiting, mut statements) = (Vec::from_iter(create.sql_body.map(|body| *body)), Vec::new());
    while let Some(node) = waiting.pop() {
        let node = match node.node {
            None => continue,
            Some(NodeEnum::List(list)) => {
                waiting.extend(list.items.into_iter().rev());
                continue;
            }
            Some(NodeEnum::ReturnStmt(statement)) => {
                let target = Box::new(ast::ResTarget { val: statement.returnval, ..Default::default() });
                let target_list = vec![ast::Node { node: Some(NodeEnum::ResTarget(target)) }];
                NodeEnum::SelectStmt(Box::new(ast::SelectStmt { target_list, ..Default::default() }))
            }
            Some(other) => other,
        };
        statements.push(Parsed { node: ast::Node { node: Some(node) }, clause: None, range: 0..0 });
    }
    Ok(statements)
}

pub(crate) fn compile(routine: &Routine, function: &Function) -> SqlResult<Program> {
    let mut program = Program::with_signature(routine, function);
    (program.title, program.precedence) = (format!("SQL function \"{}\"", routine.name), Precedence::Column);
    program.found = program.declare(Variable::new("", Type::Bool));
    let statements =
        if routine.has_sql_body { standard_statements(&routine.body) } else { weft_parser::parse(&routine.body) };
    let statements = statements.map_err(without_position)?;
    let last = (function.returns != Type::Void).then_some(statements.len());
    if last == Some(0) {
        return Err(no_rows(function.returns));
    }
    for (line, parsed) in (1..).zip(statements) {
        let sql = Sql::new(parsed, "", program.names.current);
        let action = if last == Some(line) { Action::ReturnResult(sql) } else { Action::Perform(sql) };
        program.steps.push(Step { action, line, place: "" });
    }
    Ok(program)
}

fn mismatch(ty: Type, detail: impl Into<String>) -> SqlError {
    sql_error!(INVALID_FUNCTION_DEFINITION, "return type mismatch in function declared to return {ty}").detail(detail)
}

fn no_rows(ty: Type) -> SqlError {
    mismatch(ty, "Function's final statement must be SELECT or INSERT/UPDATE/DELETE/MERGE RETURNING.")
}

impl Program {
    /// Checks the types that the last statement gives. Tells whether its one column is the result, or else its row.
    fn is_result_a_column(&self, found: Option<&[Type]>) -> SqlResult<bool> {
        let ty = self.result.unwrap_or(Type::Record);
        let (found, fits) =
            (found.ok_or_else(|| no_rows(ty))?, |from, to| can_coerce(from, to, CastContext::Assignment));
        match (found, ty.fields().filter(|_| !ty.is_domain())) {
            ([only], _) if !self.is_procedure && fits(*only, ty) => Ok(true),
            (_, Some(fields)) => match (1..)
                .zip(found.iter().zip(fields))
                .find(|(_, (own, field))| !fits(**own, field.ty))
            {
                Some((at, (own, field))) => {
                    Err(mismatch(ty, format!("Final statement returns {own} instead of {} at column {at}.", field.ty)))
                }
                None if found.len() > fields.len() => Err(mismatch(ty, "Final statement returns too many columns.")),
                None if found.len() < fields.len() => Err(mismatch(ty, "Final statement returns too few columns.")),
                None => Ok(false),
            },
            _ if ty == Type::Record => Ok(false),
            ([only], None) => Err(mismatch(ty, format!("Actual return type is {only}."))),
            _ => Err(mismatch(ty, "Final statement must return exactly one column.")),
        }
    }
}

fn types(columns: Option<&[weft_exec::ResultColumn]>) -> Option<Vec<Type>> {
    columns.map(|columns| columns.iter().map(|column| column.ty).collect())
}

impl Frame<'_> {
    /// Plans every statement, and shows each plan to `note`.
    pub(crate) fn check_statements(&self, mut note: impl FnMut(&weft_exec::Plan)) -> SqlResult<()> {
        for step in &self.program.steps {
            let (Action::Perform(sql) | Action::ReturnResult(sql)) = &step.action else { continue };
            let prepared =
                is_planned(&sql.parsed).then(|| sql.prepared(false, self.program, &self.values, &self.caller));
            let mut found = None;
            if let Some(Form::Planned(plan)) = prepared.transpose()?.as_ref().map(|prepared| &prepared.form) {
                if !plan.output_arguments().is_empty() {
                    return Err(SqlError::unsupported("calling procedures with output arguments in SQL functions"));
                }
                note(plan);
                found = types(plan.columns());
            }
            if let Action::ReturnResult(_) = step.action {
                self.program.is_result_a_column(found.as_deref())?;
            }
        }
        Ok(())
    }

    pub(crate) async fn give_result(&mut self, sql: &Sql) -> SqlResult<()> {
        let (program, ty) = (self.program, self.program.result.unwrap_or(Type::Record));
        let as_value = !ty.is_record() && is_planned(&sql.parsed);
        if !as_value || !matches!(sql.prepared(true, program, &self.values, &self.caller)?.form, Form::Simple(_)) {
            return Box::pin(self.give_result_rows(sql, as_value)).await;
        }
        let value = self.value(sql).await?;
        if value.1 != ty {
            program.is_result_a_column(Some(&[value.1]))?;
        }
        let value = convert(value, ty, NO_TYPMOD, self.caller.context())?;
        self.push_result(value)
    }

    async fn give_result_rows(&mut self, sql: &Sql, as_value: bool) -> SqlResult<()> {
        let (program, ty) = (self.program, self.program.result.unwrap_or(Type::Record));
        let mut results = self.start(sql, as_value, if program.returns_set { 64 } else { 1 }).await?;
        let is_column = program.is_result_a_column(types(results.columns()).as_deref())?;
        let shape = (!is_column && ty.fields().is_none()).then(|| row_type(results.columns().unwrap_or_default()));
        while let Some(row) = results.next(&self.caller).await? {
            let context = self.caller.context();
            let value = match shape {
                Some(shape) => Record::new(shape, row).into(),
                None if is_column => {
                    let value = results.typed(row).next().unwrap_or((Value::Null, ty));
                    if let (Value::Record(record), Some(fields)) = (&value.0, ty.fields()) {
                        let message = "function return row and query-specified return row do not match";
                        (record.fields().len() == fields.len())
                            .then_some(())
                            .ok_or_else(|| sql_error!(DATATYPE_MISMATCH, "{message}"))?;
                    }
                    convert(value, ty, NO_TYPMOD, context)?
                }
                None => row_of(ty, results.typed(row), context)?,
            };
            self.push_result(value)?;
            if !program.returns_set {
                break;
            }
        }
        Ok(())
    }
}
