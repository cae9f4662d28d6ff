//! Compiles PL/pgSQL in one pass. The SQL inside it is cut out and given to SQL's own parser.

mod block;
mod command;
mod cursor;
mod flow;
mod tokens;

use itertools::Itertools;
use weft_binder::Precedence;
use weft_catalog::{Routine, TriggerTiming};
use weft_exec::{Firing, Request};
use weft_functions::Function;
use weft_types::{Array, Dimension, SqlError, SqlResult, Type, Value, sql_error};

use self::tokens::Tokens;
use crate::program::{Action, Program, Slot, Step, Target, Variable};
use crate::sql::{Sql, without_position};

const NESTING_MAX: usize = 200;

/// A block or a loop that EXIT or CONTINUE can name.
struct Exitable {
    label: Option<String>,
    /// For a loop, the step that CONTINUE goes to.
    again: Option<usize>,
    /// How many guards enclose it.
    depth: usize,
    /// The steps that jump to its end.
    exits: Vec<usize>,
}

struct Compiler<'a> {
    tokens: Tokens<'a>,
    request: &'a Request<'a>,
    program: Program,
    exitables: Vec<Exitable>,
    guards: usize,
    nesting: usize,
    /// Those of the statement that is being compiled.
    line: usize,
    place: &'static str,
}

const TRIGGER_VARIABLES: [(&str, Type); 8] = [
    ("tg_name", Type::Name),
    ("tg_when", Type::Text),
    ("tg_level", Type::Text),
    ("tg_op", Type::Text),
    ("tg_relid", Type::Oid),
    ("tg_relname", Type::Name),
    ("tg_table_name", Type::Name),
    ("tg_table_schema", Type::Name),
];

/// The first values of a trigger function's frame, in the order of [`trigger_program`].
pub(crate) fn trigger_values(firing: &Firing) -> Vec<Value> {
    let Firing { trigger, relation, schema, operation, old, new, tables, .. } = *firing;
    let when = match trigger.timing {
        TriggerTiming::Before => "BEFORE",
        TriggerTiming::After => "AFTER",
        TriggerTiming::InsteadOf => "INSTEAD OF",
    };
    let (level, length) = (if trigger.is_for_each_row { "ROW" } else { "STATEMENT" }, trigger.arguments.len() as i32);
    let arguments = trigger.arguments.iter().map(|argument| argument.as_str().into()).collect();
    let arguments = Array::with_dimensions(Type::Text, vec![Dimension { lower: 0, length }], arguments).ok();
    let mut values = vec![new.clone(), old.clone(), tables[0].clone(), tables[1].clone()];
    values.extend([trigger.name.as_str(), when, level, operation].map(Value::from));
    values.extend([Value::Oid(relation.oid()), relation.name().into(), relation.name().into(), schema.into()]);
    values.extend([length.into(), arguments.filter(|_| length > 0).into()]);
    values
}

fn trigger_program(routine: &Routine, firing: Option<&Firing>) -> Program {
    let (mut program, row) = (Program::default(), firing.map_or(Type::Record, |firing| firing.row_type));
    program.names.add(&routine.name, None);
    for name in ["new", "old"] {
        program.introduce(Variable::new(name, Type::Record));
    }
    for name in firing.map_or([&None; 2], |firing| [&firing.trigger.old_table, &firing.trigger.new_table]) {
        let slot = program.declare(Variable::new("", row.array().unwrap_or(row)));
        program.tables.extend(name.clone().map(|name| (name, slot)));
    }
    program.variables[..2].iter_mut().for_each(|variable| variable.ty = row);
    let arguments = [("tg_nargs", Type::Int4), ("tg_argv", Type::Text.array().unwrap_or(Type::Text))];
    for (name, ty) in TRIGGER_VARIABLES.into_iter().chain(arguments) {
        program.introduce(Variable::new(name, ty));
    }
    program
}

fn event_trigger_program(routine: &Routine) -> Program {
    let mut program = Program { result: Some(Type::Void), ..Program::default() };
    program.names.add(&routine.name, None);
    for name in ["tg_event", "tg_tag"] {
        program.introduce(Variable::new(name, Type::Text));
    }
    program
}

pub(crate) fn compile_routine(
    routine: &Routine,
    function: &Function,
    firing: Option<&Firing>,
    request: &Request,
) -> SqlResult<Program> {
    let mut program = match routine.result {
        Type::Trigger => trigger_program(routine, firing),
        Type::EventTrigger => event_trigger_program(routine),
        _ => Program::with_signature(routine, function),
    };
    if routine.result.is_polymorphic() && program.outputs.is_empty() {
        program.introduce(Variable::new("$0", function.returns));
    }
    program.title = format!("PL/pgSQL function {}({})", routine.name, routine.input_types().join(","));
    compile(program, &routine.body, &routine.name, request)
}

pub(crate) fn compile_block(body: &str, request: &Request) -> SqlResult<Program> {
    let title = "PL/pgSQL function inline_code_block".to_owned();
    let mut program = Program { title, result: Some(Type::Void), ..Program::default() };
    program.names.add("inline_code_block", None);
    compile(program, body, "inline_code_block", request)
}

fn compile(mut program: Program, body: &str, name: &str, request: &Request) -> SqlResult<Program> {
    program.found = program.introduce(Variable::new("found", Type::Bool));
    let (tokens, exitables) = (Tokens::new(body)?, Vec::new());
    let mut compiler = Compiler { tokens, request, program, exitables, guards: 0, nesting: 0, line: 0, place: "" };
    match compiler.body() {
        Ok(()) => Ok(compiler.program),
        Err(error) => {
            let line = compiler.tokens.line();
            Err(without_position(error)
                .context(format!("compilation of PL/pgSQL function \"{name}\" near line {line}")))
        }
    }
}

impl Compiler<'_> {
    fn body(&mut self) -> SqlResult<()> {
        while self.tokens.eat("#") {
            let precedences = [
                ("error", Precedence::Neither),
                ("use_variable", Precedence::Variable),
                ("use_column", Precedence::Column),
            ];
            match precedences.into_iter().find(|(word, _)| self.tokens.eat(&format!("variable_conflict {word}"))) {
                Some((_, precedence)) => self.program.precedence = precedence,
                // These only add to what is logged or to an error's detail.
                None if self.tokens.eat_any(&["option dump", "print_strict_params on", "print_strict_params off"]) => {}
                None => return Err(self.tokens.error("syntax error")),
            }
        }
        let unset = self.expression_of("false")?;
        self.emit(Action::Assign(self.program.found.into(), Some(unset)));
        let label = self.label()?;
        self.block(label)?;
        self.tokens.eat(";");
        self.tokens.expect("")?;
        self.line = 0;
        let Program { result, returns_set, outputs, .. } = &self.program;
        if !returns_set {
            self.emit(if *result == Some(Type::Void) || !outputs.is_empty() {
                Action::Return(None)
            } else {
                Action::FallOff
            });
        }
        Ok(())
    }

    fn emit(&mut self, action: Action) -> usize {
        self.program.steps.push(Step { action, line: self.line, place: self.place });
        self.program.steps.len() - 1
    }

    /// Makes the jump at `step` go to the next step that is emitted.
    fn land(&mut self, step: usize) {
        let here = self.program.steps.len();
        if let Action::Jump(to) | Action::JumpUnless(_, to) | Action::Leave { to, .. } | Action::Next { done: to, .. } =
            &mut self.program.steps[step].action
        {
            *to = here;
        }
    }

    /// Up to the word that ends the enclosing construct.
    fn statements(&mut self) -> SqlResult<()> {
        self.nesting += 1;
        if self.nesting > NESTING_MAX {
            return Err(SqlError::too_deep());
        }
        while self.is_at_assignment()
            || !self.tokens.is_at_any(&["end", "exception", "when", "else", "elsif", "elseif", ""])
        {
            stacker::maybe_grow(256 << 10, 4 << 20, || self.statement())?;
            self.tokens.expect(";")?;
        }
        self.nesting -= 1;
        Ok(())
    }

    fn statement_of(&self, sql: &str, shown: &str) -> SqlResult<Sql> {
        let parsed = weft_parser::parse(sql)?
            .into_iter()
            .exactly_one()
            .map_err(|_| self.tokens.error("missing SQL statement"))?;
        Ok(Sql::new(parsed, shown, self.program.names.current))
    }

    fn expression_of(&self, text: &str) -> SqlResult<Sql> {
        if text.is_empty() {
            return Err(self.tokens.error("missing expression"));
        }
        let sql = self.statement_of(&format!("SELECT {text}"), text)?;
        if crate::sql::is_planned(&sql.parsed) {
            Ok(sql)
        } else {
            Err(sql_error!(SYNTAX_ERROR, "syntax error at or near \"INTO\""))
        }
    }

    /// The expression that runs up to one of `ends`.
    fn expression(&mut self, ends: &[&str]) -> SqlResult<Sql> {
        let range = self.tokens.until(ends)?;
        self.expression_of(self.tokens.slice(range))
    }

    /// The expressions of a list that runs up to one of `ends`, which include the comma.
    fn expressions(&mut self, ends: &[&str]) -> SqlResult<Vec<Sql>> {
        let mut all = vec![self.expression(ends)?];
        while self.tokens.eat(",") {
            all.push(self.expression(ends)?);
        }
        Ok(all)
    }

    fn query(&mut self, ends: &[&str]) -> SqlResult<Sql> {
        let range = self.tokens.until(ends)?;
        let text = self.tokens.slice(range);
        self.statement_of(text, text)
    }

    /// The variable that comes next, and the names of the fields after it. It takes no tokens.
    fn peek_variable(&self) -> Option<(Slot, Vec<String>, usize)> {
        let mut parts = self.tokens.peek_dotted();
        let (slot, used) =
            self.program.find(self.program.names.current, &parts.iter().map(String::as_str).collect_vec())?;
        let tokens = parts.len() * 2 - 1;
        Some((slot, parts.split_off(used), tokens))
    }

    fn not_a_variable(&self) -> SqlError {
        match self.tokens.peek_dotted().join(".") {
            name if name.is_empty() => self.tokens.error("syntax error"),
            name => sql_error!(SYNTAX_ERROR, "\"{name}\" is not a known variable"),
        }
    }

    fn target(&mut self) -> SqlResult<Target> {
        let found = self.peek_variable().filter(|found| found.1.len() < 2);
        let (slot, mut fields, tokens) = found.ok_or_else(|| self.not_a_variable())?;
        self.tokens.position += tokens;
        self.program.check_assignable(slot).map(|()| Target { slot, field: fields.pop() })
    }

    fn targets(&mut self) -> SqlResult<Vec<Target>> {
        let mut targets = vec![self.target()?];
        while self.tokens.eat(",") {
            targets.push(self.target()?);
        }
        let is_row = |target: &&Target| target.field.is_none() && self.program.variables[target.slot].ty.is_record();
        match targets.iter().find(is_row).filter(|_| targets.len() > 1) {
            Some(_) => Err(sql_error!(SYNTAX_ERROR, "record variable cannot be part of multiple-item INTO list")),
            None => Ok(targets),
        }
    }
}
