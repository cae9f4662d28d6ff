//! Cursor variables. Each holds the name of one of the session's cursors, whose rows are read when it is opened.

use std::sync::Arc;

use weft_parser::ast::{self, FetchDirection};
use weft_parser::{NodeEnum, Parsed};
use weft_types::{SqlError, SqlResult, Type, sql_error};

use crate::frame::Frame;
use crate::link::Demand;
use crate::program::{FetchCount, Slot, Target};
use crate::rows::Results;
use crate::sql::Sql;

pub(crate) fn check_gives_rows(results: &Results) -> SqlResult<()> {
    let refusal = || sql_error!(INVALID_CURSOR_DEFINITION, "cannot open a statement that returns no rows as a cursor");
    results.columns().map(drop).ok_or_else(refusal)
}

impl Frame<'_> {
    fn cursor_name(&self, cursor: Slot) -> Option<String> {
        (!self.values[cursor].is_null()).then(|| self.values[cursor].to_string())
    }

    async fn on_cursor(&mut self, cursor: Slot, node: impl FnOnce(String) -> NodeEnum) -> SqlResult<Results> {
        let variable = &self.program.variables[cursor].name;
        let is_null = || sql_error!(NULL_VALUE_NOT_ALLOWED, "cursor variable \"{variable}\" is null");
        let node = ast::Node { node: Some(node(self.cursor_name(cursor).ok_or_else(is_null)?)) };
        let parsed = Arc::new(Parsed { node, clause: None, range: 0..0 });
        self.caller.ask(Demand::Utility(parsed)).await.map(Results::from)
    }

    pub(crate) async fn open(&mut self, cursor: Slot, results: Results, can_scroll: bool) -> SqlResult<()> {
        check_gives_rows(&results)?;
        let (name, rows) = (self.cursor_name(cursor), results.collect(&mut Default::default(), &self.caller).await?);
        if name.is_none() {
            self.program.check_assignable(cursor)?;
        }
        let opened = self.caller.ask(Demand::Open { name, rows, can_scroll }).await?;
        self.store(&cursor.into(), (opened.rows.into_values().swap_remove(0), Type::Text))
    }

    pub(crate) async fn open_bound(&mut self, cursor: Slot, arguments: &[Sql]) -> SqlResult<()> {
        let (results, can_scroll) = self.start_bound(cursor, arguments, true).await?;
        self.open(cursor, results, can_scroll).await
    }

    /// Also tells whether the cursor can scroll.
    pub(crate) async fn start_bound(
        &mut self,
        cursor: Slot,
        arguments: &[Sql],
        is_positioned: bool,
    ) -> SqlResult<(Results, bool)> {
        let bound = self.program.variables[cursor].cursor.as_ref();
        let bound = bound.ok_or_else(|| SqlError::internal("a cursor has no query"))?;
        for (&parameter, argument) in bound.parameters.iter().zip(arguments) {
            let value = self.value(argument).await?;
            self.store(&parameter.into(), value)?;
        }
        Ok((
            self.start(if is_positioned { &bound.positioned } else { &bound.query }, false, 64).await?,
            bound.can_scroll,
        ))
    }

    pub(crate) async fn fetch(
        &mut self,
        cursor: Slot,
        direction: FetchDirection,
        how_many: i64,
        ismove: bool,
    ) -> SqlResult<Results> {
        let direction = direction.into();
        self.on_cursor(cursor, |portalname| {
            NodeEnum::FetchStmt(ast::FetchStmt { direction, how_many, portalname, ismove })
        })
        .await
    }

    pub(crate) async fn fetch_into(
        &mut self,
        cursor: Slot,
        direction: FetchDirection,
        count: &FetchCount,
        targets: &[Target],
    ) -> SqlResult<()> {
        let count = match count {
            FetchCount::Fixed(count) => *count,
            FetchCount::Computed(sql) => self.integer(sql, "relative or absolute cursor position").await?,
        };
        let mut results = self.fetch(cursor, direction, count, targets.is_empty()).await?;
        let row = results.next(&self.caller).await?;
        self.note_count(results.count);
        self.store_row(targets, &results, row)
    }

    pub(crate) async fn close(&mut self, cursor: Slot) -> SqlResult<()> {
        self.on_cursor(cursor, |portalname| NodeEnum::ClosePortalStmt(ast::ClosePortalStmt { portalname }))
            .await
            .map(drop)
    }
}
