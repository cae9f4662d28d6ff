//! Blocks: their labels, declarations and exception handlers.

use itertools::Itertools;
use weft_parser::{NodeEnum, ast, string_node};
use weft_types::{Collation, NO_TYPMOD, SqlResult, SqlState, Type, Typmod, sql_error};

use super::{Compiler, Exitable};
use crate::program::{Action, BoundCursor, Condition, Variable};
use crate::raise::condition_state;

const TYPE_ENDS: [&str; 8] = [";", ":=", "=", "default", "not null", "collate", ",", ")"];

impl Compiler<'_> {
    pub(super) fn label(&mut self) -> SqlResult<Option<String>> {
        if !self.tokens.eat("<<") {
            return Ok(None);
        }
        let label = self.tokens.name()?;
        self.tokens.expect(">>").map(|()| Some(label))
    }

    /// Compiles a block or a loop, whose names go out of scope after it.
    pub(super) fn labelled(
        &mut self,
        label: Option<String>,
        inside: impl FnOnce(&mut Self) -> SqlResult<()>,
    ) -> SqlResult<()> {
        let outer = self.program.names.current;
        self.program.names.add(label.as_deref().unwrap_or_default(), None);
        self.exitables.push(Exitable { label: label.clone(), again: None, depth: self.guards, exits: Vec::new() });
        inside(self)?;
        for exit in self.exitables.pop().into_iter().flat_map(|exitable| exitable.exits) {
            self.land(exit);
        }
        self.program.names.current = outer;
        match (self.tokens.name_at(0), label) {
            (None, _) => Ok(()),
            (Some(end), Some(start)) if end == start => self.tokens.name().map(drop),
            (Some(end), Some(start)) => {
                Err(sql_error!(SYNTAX_ERROR, "end label \"{end}\" differs from block's label \"{start}\""))
            }
            (Some(end), None) => Err(sql_error!(SYNTAX_ERROR, "end label \"{end}\" specified for unlabeled block")),
        }
    }

    pub(super) fn block(&mut self, label: Option<String>) -> SqlResult<()> {
        self.labelled(label, |compiler| {
            while compiler.tokens.eat("declare") {
                while !compiler.tokens.is_at_any(&["begin", "declare"]) {
                    (compiler.line, compiler.place) =
                        (compiler.tokens.line(), "during statement block local variable initialization");
                    compiler.declaration()?;
                    compiler.tokens.expect(";")?;
                }
            }
            compiler.tokens.expect("begin")?;
            // Whether there are handlers shows only after the statements. If there are none, this stays a plain step.
            let start = compiler.program.steps.len();
            compiler.emit(Action::Jump(start + 1));
            compiler.guards += 1;
            compiler.statements()?;
            if compiler.tokens.eat("exception") {
                compiler.handlers(start)?;
            } else {
                compiler.forget_guard(start);
            }
            compiler.guards -= 1;
            compiler.tokens.expect("end")
        })
    }

    /// Corrects the jumps since `start`, which were compiled as if their block had a guard.
    fn forget_guard(&mut self, start: usize) {
        for step in &mut self.program.steps[start..] {
            if let Action::Leave { depth, .. } = &mut step.action {
                *depth -= usize::from(*depth >= self.guards);
            }
        }
    }

    fn handlers(&mut self, start: usize) -> SqlResult<()> {
        let (leave, mut handlers) = (|compiler: &Self| Action::Leave { to: 0, depth: compiler.guards - 1 }, Vec::new());
        let mut exits = vec![self.emit(leave(self))];
        let [state, _] = ["sqlstate", "sqlerrm"]
            .map(|name| self.program.introduce(Variable { is_constant: true, ..Variable::new(name, Type::Text) }));
        while handlers.is_empty() || self.tokens.is_at("when") {
            self.tokens.expect("when")?;
            let mut conditions = vec![self.condition()?];
            while self.tokens.eat("or") {
                conditions.push(self.condition()?);
            }
            self.tokens.expect("then")?;
            handlers.push((conditions, self.emit(Action::Describe(state))));
            self.statements()?;
            exits.push(self.emit(leave(self)));
        }
        exits.into_iter().for_each(|exit| self.land(exit));
        self.program.steps[start].action = Action::Guard(handlers);
        Ok(())
    }

    fn condition(&mut self) -> SqlResult<Condition> {
        if self.tokens.eat("others") { Ok(Condition::Others) } else { Ok(Condition::State(self.named_state()?.1)) }
    }

    /// A condition's name, or SQLSTATE and its code.
    pub(super) fn named_state(&mut self) -> SqlResult<(String, SqlState)> {
        if self.tokens.eat("sqlstate") {
            let code = self.tokens.string()?;
            let state = SqlState::parse(&code).ok_or_else(|| self.tokens.error("invalid SQLSTATE code"))?;
            return Ok((code, state));
        }
        let name = self.tokens.name()?;
        condition_state(&name).map(|state| (name, state))
    }

    fn declaration(&mut self) -> SqlResult<()> {
        if self.tokens.name_at(0).is_some_and(|name| self.program.names.is_in_this_block(&name)) {
            return Err(self.tokens.error("duplicate declaration"));
        }
        let name = self.tokens.name()?;
        if self.tokens.eat("alias for") {
            let missing =
                || sql_error!(UNDEFINED_OBJECT, "variable \"{}\" does not exist", self.tokens.peek_dotted().join("."));
            let (slot, _, tokens) = self.peek_variable().filter(|found| found.1.is_empty()).ok_or_else(missing)?;
            self.tokens.position += tokens;
            self.program.names.add(&name, Some(slot));
            return Ok(());
        }
        let can_scroll = !self.tokens.is_at("no scroll cursor");
        if self.tokens.eat_any(&["cursor", "scroll cursor", "no scroll cursor"]) {
            return self.cursor_declaration(&name, can_scroll);
        }
        let is_constant = self.tokens.eat("constant");
        let (ty, typmod) = self.data_type()?;
        if ty.element() == Some(Type::Record) {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "variable \"{name}\" has pseudo-type {ty}"));
        }
        let collation = self.tokens.eat("collate").then(|| self.collation(ty)).transpose()?;
        let not_null = self.tokens.eat("not null");
        let value = self.tokens.eat_any(&[":=", "=", "default"]).then(|| self.expression(&[";"])).transpose()?;
        if not_null && value.is_none() {
            let message = format!("variable \"{name}\" must have a default value, since it's declared NOT NULL");
            return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "{message}"));
        }
        let slot =
            self.program.introduce(Variable { name, ty, typmod, collation, is_constant, not_null, cursor: None });
        self.emit(Action::Assign(slot.into(), value));
        Ok(())
    }

    fn collation(&mut self, ty: Type) -> SqlResult<Collation> {
        let mut parts = vec![self.tokens.name()?];
        while self.tokens.eat(".") {
            parts.push(self.tokens.name()?);
        }
        if !ty.is_collatable() {
            return Err(sql_error!(DATATYPE_MISMATCH, "collations are not supported by type {ty}"));
        }
        self.request.catalog.collation_named(self.request.scope, &parts.iter().map(String::as_str).collect_vec())
    }

    fn cursor_declaration(&mut self, name: &str, can_scroll: bool) -> SqlResult<()> {
        let (outer, mut parameters) = (self.program.names.current, Vec::new());
        self.program.names.add(name, None);
        while self.tokens.eat(if parameters.is_empty() { "(" } else { "," }) {
            let (name, (ty, typmod)) = (self.tokens.name()?, self.data_type()?);
            parameters.push(self.program.introduce(Variable { typmod, ..Variable::new(&name, ty) }));
        }
        if !parameters.is_empty() {
            self.tokens.expect(")")?;
        }
        if !self.tokens.eat("is") {
            self.tokens.expect("for")?;
        }
        let query = self.query(&[";"])?;
        let cursor = Some(BoundCursor { parameters, positioned: query.for_cursor(), query, can_scroll });
        self.program.names.current = outer;
        let slot = self.program.introduce(Variable { cursor, ..Variable::new(name, Type::RefCursor) });
        self.emit(Action::Assign(slot.into(), None));
        Ok(())
    }

    fn data_type(&mut self) -> SqlResult<(Type, Typmod)> {
        let (parts, start) = (self.tokens.peek_dotted(), self.tokens.position);
        self.tokens.position += (parts.len() * 2).saturating_sub(1);
        let (pct_type, names) = (self.tokens.is_at("% type"), parts.iter().map(|part| string_node(part)).collect());
        let (ty, typmod) = if !parts.is_empty() && self.tokens.eat_any(&["% type", "% rowtype"]) {
            let name = ast::TypeName { names, pct_type, location: -1, ..Default::default() };
            let (ty, typmod) = self.type_like(&parts, &name)?;
            let is_array = !self.tokens.until(&TYPE_ENDS)?.is_empty();
            (ty.array().filter(|_| is_array).unwrap_or(ty), typmod)
        } else {
            self.tokens.position = start;
            let range = self.tokens.until(&TYPE_ENDS)?;
            match weft_parser::parse_expression(&format!("CAST(NULL AS {})", self.tokens.slice(range)))?.node {
                Some(NodeEnum::TypeCast(cast)) => self.request.resolve_type(&cast.type_name.unwrap_or_default())?,
                _ => return Err(self.tokens.error("syntax error")),
            }
        };
        Ok((ty, typmod))
    }

    /// The type of a variable, a column or a table's row.
    fn type_like(&self, parts: &[String], name: &ast::TypeName) -> SqlResult<(Type, Typmod)> {
        let parts = parts.iter().map(String::as_str).collect_vec();
        if !name.pct_type {
            let qualified = parts.iter().map(|part| weft_types::quote_identifier(part)).join(".");
            let relation = self.request.catalog.resolve_text(self.request.scope, &qualified)?;
            return Ok((weft_binder::row_type(&relation)?, NO_TYPMOD));
        }
        let found = self.program.find(self.program.names.current, &parts);
        match found.map(|(slot, used)| (&self.program.variables[slot], &parts[used..])) {
            Some((variable, [])) => Ok((variable.ty, variable.typmod)),
            Some((variable, [field])) => {
                let field = variable.ty.fields().unwrap_or_default().iter().find(|own| own.name == *field);
                field.map_or_else(|| self.request.resolve_type(name), |field| Ok((field.ty, field.typmod)))
            }
            _ if parts.len() == 1 => Err(sql_error!(UNDEFINED_OBJECT, "variable \"{}\" does not exist", parts[0])),
            _ => self.request.resolve_type(name),
        }
    }
}
