//! Conditionals, loops, and the statements that leave them.

use weft_types::{SqlResult, Type, sql_error};

use super::Compiler;
use crate::program::{Action, Program, Query, Slot, Target, Variable};

impl Compiler<'_> {
    /// Compiles the statements of one arm, and gives the jump past the other arms.
    fn arm(&mut self, condition: crate::sql::Sql) -> SqlResult<usize> {
        self.tokens.expect("then")?;
        let (skip, place) = (self.emit(Action::JumpUnless(condition, 0)), (self.line, self.place));
        self.statements()?;
        (self.line, self.place) = place;
        let exit = self.emit(Action::Jump(0));
        self.land(skip);
        Ok(exit)
    }

    pub(super) fn if_statement(&mut self) -> SqlResult<()> {
        let mut exits = Vec::new();
        while exits.is_empty() || self.tokens.eat_any(&["elsif", "elseif"]) {
            let condition = self.expression(&["then"])?;
            exits.push(self.arm(condition)?);
        }
        if self.tokens.eat("else") {
            self.statements()?;
        }
        exits.into_iter().for_each(|exit| self.land(exit));
        self.tokens.expect("end if")
    }

    pub(super) fn case_statement(&mut self) -> SqlResult<()> {
        let (mut operand, mut exits) = (None, Vec::new());
        if !self.tokens.is_at("when") {
            // The operand is kept as the field of a record, which takes whatever type it has.
            let (range, name) = (self.tokens.until(&["when"])?, format!("case {}", self.program.variables.len()));
            let value = self.expression_of(&format!("ROW(({}))", self.tokens.slice(range)))?;
            let slot = self.program.introduce(Variable::new(&name, Type::Record));
            self.emit(Action::Assign(slot.into(), Some(value)));
            operand = Some(name);
        }
        while exits.is_empty() || self.tokens.is_at("when") {
            self.tokens.expect("when")?;
            let range = self.tokens.until(&["then"])?;
            let condition = match (&operand, self.tokens.slice(range)) {
                (Some(name), items) => self.expression_of(&format!("\"{name}\".f1 IN ({items})"))?,
                (None, condition) => self.expression_of(condition)?,
            };
            exits.push(self.arm(condition)?);
        }
        if self.tokens.eat("else") {
            self.statements()?
        } else {
            _ = self.emit(Action::CaseNotFound)
        }
        exits.into_iter().for_each(|exit| self.land(exit));
        self.tokens.expect("end case")
    }

    pub(super) fn loop_statement(&mut self, label: Option<String>) -> SqlResult<()> {
        let mut state = None;
        self.labelled(label, |compiler| {
            let head = if compiler.tokens.eat("while") {
                compiler.place = "at WHILE";
                Action::JumpUnless(compiler.expression(&["loop"])?, 0)
            } else if compiler.tokens.is_at("loop") {
                Action::Jump(compiler.program.steps.len() + 1)
            } else {
                let own = *state.insert(compiler.program.declare(Variable::new("", Type::Void)));
                let targets = if compiler.tokens.eat("foreach") {
                    compiler.foreach_head(own)?
                } else {
                    compiler.for_head(own)?
                };
                Action::Next { state: own, targets, done: 0 }
            };
            let is_endless = matches!(head, Action::Jump(_));
            let again = compiler.emit(head);
            if let Some(own) = compiler.exitables.last_mut() {
                own.again = Some(again);
                own.exits.extend((!is_endless).then_some(again));
            }
            compiler.tokens.expect("loop")?;
            compiler.statements()?;
            compiler.emit(Action::Jump(again));
            compiler.tokens.expect("end loop")
        })?;
        state.into_iter().for_each(|state| _ = self.emit(Action::EndLoop(state)));
        Ok(())
    }

    fn foreach_head(&mut self, state: Slot) -> SqlResult<Vec<Target>> {
        self.place = "at FOREACH over array";
        let (targets, mut slice) = (self.targets()?, 0);
        if self.tokens.eat("slice") {
            slice = self.tokens.peek(0).parse().map_err(|_| self.tokens.error("syntax error"))?;
            self.tokens.position += 1;
        }
        self.tokens.expect("in array")?;
        let array = self.expression(&["loop"])?;
        self.emit(Action::ElementsFrom { state, array, slice, targets: targets.clone() });
        Ok(targets)
    }

    fn for_head(&mut self, state: Slot) -> SqlResult<Vec<Target>> {
        self.tokens.expect("for")?;
        let names = self.tokens.until(&["in"])?;
        self.tokens.expect("in")?;
        let (source, is_reverse) = (self.tokens.position, self.tokens.eat("reverse"));
        let first = self.tokens.until(&["loop", ".."])?;
        let (action, own_type) = if self.tokens.eat("..") {
            self.place = "at FOR with integer loop variable";
            let bounds = Box::new([self.expression_of(self.tokens.slice(first))?, self.expression(&["loop", "by"])?]);
            let step = self.tokens.eat("by").then(|| self.expression(&["loop"])).transpose()?;
            (Action::CountFrom { state, bounds, step, is_reverse }, Some(Type::Int4))
        } else if is_reverse {
            return Err(sql_error!(SYNTAX_ERROR, "cannot specify REVERSE in query FOR loop"));
        } else {
            self.tokens.position = source;
            if self.peek_variable().is_some_and(|found| self.program.variables[found.0].ty == Type::RefCursor) {
                self.place = "at FOR over cursor";
                let cursor = self.cursor_variable()?;
                if self.program.variables[cursor].cursor.is_none() {
                    return Err(sql_error!(SYNTAX_ERROR, "cursor FOR loop must use a bound cursor variable"));
                }
                (Action::CursorFrom { state, cursor, arguments: self.cursor_arguments(cursor)? }, Some(Type::Record))
            } else {
                self.place = if self.tokens.is_at("execute") {
                    "at FOR over EXECUTE statement"
                } else {
                    "at FOR over SELECT rows"
                };
                (Action::ReadFrom { state, query: self.any_query("loop")? }, None)
            }
        };
        self.emit(action);
        let end = std::mem::replace(&mut self.tokens.position, names.start);
        let targets = match own_type {
            None => self.targets()?,
            Some(ty) => {
                let name = self.tokens.name()?;
                vec![self.program.introduce(Variable::new(&name, ty)).into()]
            }
        };
        self.tokens.expect("in")?;
        self.tokens.position = end;
        Ok(targets)
    }

    /// A query, or EXECUTE and its parameters, up to `end`.
    pub(super) fn any_query(&mut self, end: &str) -> SqlResult<Query> {
        if !self.tokens.eat("execute") {
            return self.query(&[end]).map(Query::Static);
        }
        let text = self.expression(&[end, "using"])?;
        Ok(Query::Dynamic(text, if self.tokens.eat("using") { self.expressions(&[end, ","])? } else { Vec::new() }))
    }

    pub(super) fn exit_statement(&mut self, is_exit: bool) -> SqlResult<()> {
        let label = self.tokens.name_at(0).map(|_| self.tokens.name()).transpose()?;
        let is_meant = |exitable: &super::Exitable| {
            if label.is_some() { exitable.label == label } else { exitable.again.is_some() }
        };
        let position = self.exitables.iter().rposition(is_meant).ok_or_else(|| match &label {
            Some(label) => {
                sql_error!(
                    SYNTAX_ERROR,
                    "there is no label \"{label}\" attached to any block or loop enclosing this statement"
                )
            }
            None if is_exit => sql_error!(SYNTAX_ERROR, "EXIT cannot be used outside a loop, unless it has a label"),
            None => sql_error!(SYNTAX_ERROR, "CONTINUE cannot be used outside a loop"),
        })?;
        let condition = self.tokens.eat("when").then(|| self.expression(&[";"])).transpose()?;
        let skip = condition.map(|condition| self.emit(Action::JumpUnless(condition, 0)));
        let (step, exitable) = (self.program.steps.len(), &mut self.exitables[position]);
        if !is_exit && exitable.again.is_none() {
            return Err(sql_error!(
                SYNTAX_ERROR,
                "block label \"{}\" cannot be used in CONTINUE",
                label.unwrap_or_default()
            ));
        }
        exitable.exits.extend(is_exit.then_some(step));
        let action = Action::Leave { to: exitable.again.unwrap_or_default(), depth: exitable.depth };
        self.emit(action);
        skip.into_iter().for_each(|skip| self.land(skip));
        Ok(())
    }

    pub(super) fn return_statement(&mut self) -> SqlResult<Action> {
        let Program { result, returns_set, is_procedure, ref outputs, .. } = self.program;
        let (has_outputs, refusal) =
            (!outputs.is_empty(), |message: &str| Err(sql_error!(DATATYPE_MISMATCH, "{message}")));
        let form = ["next", "query"].into_iter().find(|word| self.peek_variable().is_none() && self.tokens.eat(word));
        let has_value = !self.tokens.is_at(";");
        match form {
            Some(word) if !returns_set => {
                refusal(&format!("cannot use RETURN {} in a non-SETOF function", word.to_uppercase()))
            }
            Some("query") => {
                self.place = "at RETURN QUERY";
                self.any_query(";").map(Action::ReturnQuery)
            }
            Some(_) if has_outputs && has_value => {
                refusal("RETURN NEXT cannot have a parameter in function with OUT parameters")
            }
            Some(_) => {
                self.place = "at RETURN NEXT";
                (!has_outputs).then(|| self.expression(&[";"])).transpose().map(Action::ReturnNext)
            }
            None if returns_set && has_value => refusal("RETURN cannot have a parameter in function returning set"),
            None if returns_set => Ok(Action::Jump(usize::MAX)),
            None if is_procedure && has_value => {
                Err(sql_error!(SYNTAX_ERROR, "RETURN cannot have a parameter in a procedure"))
            }
            None if has_outputs && has_value => {
                refusal("RETURN cannot have a parameter in function with OUT parameters")
            }
            None if result == Some(Type::Void) && has_value => {
                refusal("RETURN cannot have a parameter in function returning void")
            }
            None if has_outputs || result == Some(Type::Void) => Ok(Action::Return(None)),
            None => Ok(Action::Return(Some(self.expression(&[";"])?))),
        }
    }
}
