//! OPEN, FETCH and MOVE.

use weft_parser::ast::FetchDirection::{FetchAbsolute, FetchBackward, FetchForward, FetchRelative};
use weft_types::{SqlResult, Type, sql_error};

use super::Compiler;
use crate::program::{Action, FetchCount, Slot};
use crate::sql::Sql;

impl Compiler<'_> {
    pub(super) fn cursor_variable(&mut self) -> SqlResult<Slot> {
        let (slot, fields, tokens) = self.peek_variable().ok_or_else(|| self.not_a_variable())?;
        let variable = &self.program.variables[slot];
        if variable.ty != Type::RefCursor || !fields.is_empty() {
            return Err(sql_error!(
                DATATYPE_MISMATCH,
                "variable \"{}\" must be of type cursor or refcursor",
                variable.name
            ));
        }
        self.tokens.position += tokens;
        Ok(slot)
    }

    /// In the order of the cursor's parameters.
    pub(super) fn cursor_arguments(&mut self, cursor: Slot) -> SqlResult<Vec<Sql>> {
        let variable = &self.program.variables[cursor];
        let parameters = variable.cursor.iter().flat_map(|bound| &bound.parameters);
        let names: Vec<String> = parameters.map(|&slot| self.program.variables[slot].name.clone()).collect();
        let (name, mut arguments) = (variable.name.clone(), Vec::from_iter(names.iter().map(|_| None)));
        match (names.is_empty(), self.tokens.eat("(")) {
            (true, false) => return Ok(Vec::new()),
            (true, true) => return Err(sql_error!(SYNTAX_ERROR, "cursor \"{name}\" has no arguments")),
            (false, false) => return Err(sql_error!(SYNTAX_ERROR, "cursor \"{name}\" has arguments")),
            (false, true) => {}
        }
        for mut position in 0..names.len() {
            if position > 0 && !self.tokens.eat(",") {
                return Err(sql_error!(SYNTAX_ERROR, "not enough arguments for cursor \"{name}\""));
            }
            if matches!(self.tokens.peek(1), ":=" | "=>") {
                let named = self.tokens.name()?;
                let unknown = || sql_error!(SYNTAX_ERROR, "cursor \"{name}\" has no argument named \"{named}\"");
                position = names.iter().position(|own| *own == named).ok_or_else(unknown)?;
                self.tokens.position += 1;
            }
            if arguments[position].replace(self.expression(&[")", ","])?).is_some() {
                let message = format!(
                    "value for parameter \"{}\" of cursor \"{name}\" specified more than once",
                    names[position]
                );
                return Err(sql_error!(SYNTAX_ERROR, "{message}"));
            }
        }
        if !self.tokens.eat(")") {
            return Err(sql_error!(SYNTAX_ERROR, "too many arguments for cursor \"{name}\""));
        }
        Ok(arguments.into_iter().flatten().collect())
    }

    pub(super) fn open(&mut self) -> SqlResult<Action> {
        let cursor = self.cursor_variable()?;
        if self.program.variables[cursor].cursor.is_some() {
            return Ok(Action::OpenBound { cursor, arguments: self.cursor_arguments(cursor)? });
        }
        let can_scroll = self.tokens.eat("scroll") || !self.tokens.eat("no scroll");
        self.tokens.expect("for")?;
        let mut query = self.any_query(";")?;
        if let crate::program::Query::Static(sql) = &mut query {
            *sql = sql.for_cursor();
        }
        Ok(Action::Open { cursor, query, can_scroll })
    }

    pub(super) fn fetch(&mut self, is_move: bool) -> SqlResult<Action> {
        let fixed = [
            ("next", FetchForward, 1),
            ("prior", FetchBackward, 1),
            ("first", FetchAbsolute, 1),
            ("last", FetchAbsolute, -1),
        ];
        let counted = [
            ("absolute", FetchAbsolute),
            ("relative", FetchRelative),
            ("forward", FetchForward),
            ("backward", FetchBackward),
        ];
        let is_at_cursor = |compiler: &Self| {
            let is_last =
                |tokens| ["into", ";"].iter().any(|word| compiler.tokens.peek(tokens).eq_ignore_ascii_case(word));
            compiler.tokens.is_at_any(&["from", "in"]) || compiler.peek_variable().is_some_and(|found| is_last(found.2))
        };
        let (direction, count) = match fixed.into_iter().find(|form| !is_at_cursor(self) && self.tokens.eat(form.0)) {
            Some((_, direction, count)) => (direction, FetchCount::Fixed(count)),
            None => {
                let direction = counted.into_iter().find(|form| !is_at_cursor(self) && self.tokens.eat(form.0));
                let count = match self.tokens.eat("all") {
                    true => FetchCount::Fixed(i64::MAX),
                    false if is_at_cursor(self) => FetchCount::Fixed(1),
                    false => FetchCount::Computed(self.expression(&["from", "in"])?),
                };
                (direction.map_or(FetchForward, |form| form.1), count)
            }
        };
        self.tokens.eat_any(&["from", "in"]);
        let cursor = self.cursor_variable()?;
        if is_move {
            return Ok(Action::Fetch { cursor, direction, count, targets: Vec::new() });
        }
        if matches!(direction, FetchForward | FetchBackward) && !matches!(count, FetchCount::Fixed(1)) {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "FETCH statement cannot return multiple rows"));
        }
        self.tokens.expect("into")?;
        Ok(Action::Fetch { cursor, direction, count, targets: self.targets()? })
    }
}
