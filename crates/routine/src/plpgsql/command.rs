//! Tells statements apart, and compiles those that hold no others.

use std::sync::Arc;

use weft_parser::{NodeEnum, ast, string_node};
use weft_types::{Severity, SqlResult, sql_error};

use super::Compiler;
use crate::program::{Action, Destination, Diagnostic, Query, Raise};
use crate::raise::format_parts;

/// The words that begin a statement of PL/pgSQL's own, and what an error's context calls it.
const COMMANDS: [(&str, &str); 16] = [
    ("if", "at IF"),
    ("case", "at CASE"),
    ("exit", "at EXIT"),
    ("continue", "at CONTINUE"),
    ("return", "at RETURN"),
    ("raise", "at RAISE"),
    ("assert", "at ASSERT"),
    ("perform", "at PERFORM"),
    ("execute", "at EXECUTE"),
    ("get", "at GET DIAGNOSTICS"),
    ("open", "at OPEN"),
    ("fetch", "at FETCH"),
    ("move", "at MOVE"),
    ("close", "at CLOSE"),
    ("commit", "at COMMIT"),
    ("rollback", "at ROLLBACK"),
];

const LEVELS: [(&str, Option<Severity>); 6] = [
    ("exception", None),
    ("warning", Some(Severity::Warning)),
    ("notice", Some(Severity::Notice)),
    ("info", Some(Severity::Info)),
    ("log", Some(Severity::Log)),
    ("debug", Some(Severity::Debug)),
];

impl Compiler<'_> {
    pub(super) fn is_at_assignment(&self) -> bool {
        let parts = self.tokens.peek_dotted().len();
        parts > 0 && matches!(self.tokens.peek(parts * 2 - 1), ":=" | "=" | "[")
    }

    pub(super) fn statement(&mut self) -> SqlResult<()> {
        let label = self.label()?;
        (self.line, self.place) = (self.tokens.line(), "at SQL statement");
        if self.tokens.is_at_any(&["loop", "while", "for", "foreach"]) {
            return self.loop_statement(label);
        }
        if label.is_some() || self.tokens.is_at_any(&["declare", "begin"]) {
            return self.block(label);
        }
        let is_assignment = self.is_at_assignment() && !self.tokens.is_at("return array");
        let command = COMMANDS.into_iter().find(|command| !is_assignment && self.tokens.eat(command.0));
        self.place = command.map_or(self.place, |command| command.1);
        let action = match command.map_or("", |command| command.0) {
            "if" => return self.if_statement(),
            "case" => return self.case_statement(),
            word @ ("exit" | "continue") => return self.exit_statement(word == "exit"),
            "return" => self.return_statement()?,
            "raise" => self.raise()?,
            "assert" => {
                let condition = self.expression(&[";", ","])?;
                Action::Assert {
                    condition,
                    message: self.tokens.eat(",").then(|| self.expression(&[";"])).transpose()?,
                }
            }
            "perform" => Action::Perform(self.expression(&[";"])?),
            "execute" => self.execute()?,
            "get" => self.diagnostics()?,
            "open" => self.open()?,
            word @ ("fetch" | "move") => self.fetch(word == "move")?,
            "close" => Action::Close(self.cursor_variable()?),
            word @ ("commit" | "rollback") => {
                self.program.may_end_transaction = true;
                Action::End {
                    commits: word == "commit",
                    is_chained: !self.tokens.eat("and no chain") && self.tokens.eat("and chain"),
                }
            }
            _ if is_assignment => self.assignment()?,
            _ if self.tokens.eat("null") => return Ok(()),
            _ if self.tokens.is_at_any(&["call", "do"]) => {
                let is_call = self.tokens.is_at("call");
                (self.program.may_end_transaction, self.place) = (true, if is_call { "at CALL" } else { "at DO" });
                let sql = self.query(&[";"])?;
                if is_call { Action::Call(sql) } else { Action::Run { query: Query::Static(sql), into: None } }
            }
            _ => self.plain_sql()?,
        };
        self.emit(action);
        Ok(())
    }

    fn assignment(&mut self) -> SqlResult<Action> {
        self.place = "at assignment";
        let (slot, fields, tokens) = self.peek_variable().ok_or_else(|| self.not_a_variable())?;
        if fields.len() < 2 && self.tokens.peek(tokens) != "[" {
            let target = self.target()?;
            self.tokens.position += 1;
            return Ok(Action::Assign(target, Some(self.expression(&[";"])?)));
        }
        // The variable is given a copy of itself in which the part is replaced.
        self.program.check_assignable(slot)?;
        let (start, left) = (self.tokens.position, self.tokens.until(&[":=", "="])?);
        let whole = weft_parser::parse_expression(self.tokens.slice(start..start + tokens - 2 * fields.len()))?;
        let mut steps: Vec<ast::Node> = fields.iter().map(|field| string_node(field)).collect();
        let subscripts = weft_parser::parse_expression(&format!("v{}", self.tokens.slice(start + tokens..left.end)))?;
        if let Some(NodeEnum::AIndirection(indirection)) = subscripts.node {
            steps.extend(indirection.indirection);
        }
        self.tokens.position += 1;
        let mut sql = self.expression(&[";"])?;
        if let Some(NodeEnum::SelectStmt(select)) = &mut Arc::make_mut(&mut sql.parsed).node.node
            && let Some(ast::Node { node: Some(NodeEnum::ResTarget(target)) }) = select.target_list.first_mut()
        {
            let (refexpr, refassgnexpr) = (Some(Box::new(whole)), target.val.take());
            let replaced = ast::SubscriptingRef { refexpr, refupperindexpr: steps, refassgnexpr, ..Default::default() };
            target.val = Some(Box::new(ast::Node { node: Some(NodeEnum::SubscriptingRef(Box::new(replaced))) }));
        }
        Ok(Action::Assign(slot.into(), Some(sql)))
    }

    fn destination(&mut self, earlier: &mut Option<Destination>) -> SqlResult<()> {
        let into = Destination { is_strict: self.tokens.eat("strict"), targets: self.targets()? };
        earlier.replace(into).map_or(Ok(()), |_| Err(self.tokens.error("INTO specified more than once")))
    }

    fn plain_sql(&mut self) -> SqlResult<Action> {
        let (mut start, mut text, mut into) = (self.tokens.position, String::new(), None);
        let is_routine = ["create", "create or replace"].iter().any(|verb| {
            self.tokens.is_at(&format!("{verb} function")) || self.tokens.is_at(&format!("{verb} procedure"))
        });
        // A semicolon can stand in a rule's parentheses, and in the body of a routine that is being defined.
        let mut depth = 0;
        while depth > 0 || !self.tokens.is_at(";") {
            let previous = self.tokens.at(self.tokens.position.saturating_sub(1)).to_ascii_lowercase();
            match &*self.tokens.peek(0).to_ascii_lowercase() {
                "" => return Err(self.tokens.error("unexpected end of function definition")),
                "(" => depth += 1,
                ")" => depth -= 1,
                "begin" | "case" if is_routine => depth += 1,
                "end" if is_routine => depth -= 1,
                "into" if !matches!(&*previous, "insert" | "merge") => {
                    text = text + self.tokens.slice(start..self.tokens.position) + " ";
                    self.tokens.position += 1;
                    self.destination(&mut into)?;
                    start = self.tokens.position;
                    continue;
                }
                _ => {}
            }
            self.tokens.position += 1;
        }
        text += self.tokens.slice(start..self.tokens.position);
        Ok(Action::Run { query: Query::Static(self.statement_of(&text, text.trim_end())?), into })
    }

    fn execute(&mut self) -> SqlResult<Action> {
        let (text, mut into, mut parameters) = (self.expression(&[";", "into", "using"])?, None, Vec::new());
        loop {
            if self.tokens.eat("into") {
                self.destination(&mut into)?;
            } else if parameters.is_empty() && self.tokens.eat("using") {
                parameters = self.expressions(&[";", ",", "into"])?;
            } else {
                return Ok(Action::Run { query: Query::Dynamic(text, parameters), into });
            }
        }
    }

    fn raise(&mut self) -> SqlResult<Action> {
        if self.tokens.is_at(";") {
            return Ok(Action::Reraise);
        }
        let severity = LEVELS.into_iter().find(|level| self.tokens.eat(level.0)).and_then(|level| level.1);
        let mut raise = Raise { severity, condition: None, format: None, arguments: Vec::new(), options: Vec::new() };
        if self.tokens.is_at_string() {
            let wanted = format_parts(raise.format.insert(self.tokens.string()?)).len() - 1;
            if self.tokens.eat(",") {
                raise.arguments = self.expressions(&[";", ",", "using"])?;
            }
            if raise.arguments.len() != wanted {
                let amount = if raise.arguments.len() < wanted { "few" } else { "many" };
                return Err(sql_error!(SYNTAX_ERROR, "too {amount} parameters specified for RAISE"));
            }
        } else if !self.tokens.is_at("using") {
            raise.condition = Some(self.named_state()?);
        }
        while self.tokens.eat(if raise.options.is_empty() { "using" } else { "," }) {
            let option = Diagnostic::NAMES.into_iter().find(|names| !names.2.is_empty() && self.tokens.eat(names.2));
            let option = option.ok_or_else(|| self.tokens.error("unrecognized RAISE statement option"))?;
            self.equals()?;
            raise.options.push((option.0, self.expression(&[";", ","])?));
        }
        Ok(Action::Raise(Box::new(raise)))
    }

    fn equals(&mut self) -> SqlResult<()> {
        if self.tokens.eat(":=") { Ok(()) } else { self.tokens.expect("=") }
    }

    fn diagnostics(&mut self) -> SqlResult<Action> {
        let (is_stacked, mut items) = (!self.tokens.eat("current") && self.tokens.eat("stacked"), Vec::new());
        self.tokens.expect("diagnostics")?;
        while items.is_empty() || self.tokens.eat(",") {
            let target = self.target()?;
            if target.field.is_none() && self.program.variables[target.slot].ty.is_record() {
                return Err(sql_error!(
                    SYNTAX_ERROR,
                    "\"{}\" is not a scalar variable",
                    self.program.variables[target.slot].name
                ));
            }
            self.equals()?;
            let item = Diagnostic::NAMES.into_iter().find(|names| self.tokens.eat(names.1));
            let (item, name, _) = item.ok_or_else(|| self.tokens.error("unrecognized GET DIAGNOSTICS item"))?;
            if item != Diagnostic::Context
                && matches!(item, Diagnostic::RowCount | Diagnostic::RoutineOid) == is_stacked
            {
                let area = if is_stacked { "STACKED" } else { "CURRENT" };
                return Err(sql_error!(
                    SYNTAX_ERROR,
                    "diagnostics item {name} is not allowed in GET {area} DIAGNOSTICS"
                ));
            }
            items.push((target, item));
        }
        Ok(Action::Diagnose { items, is_stacked })
    }
}
