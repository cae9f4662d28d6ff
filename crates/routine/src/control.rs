//! The loops that go through numbers, rows, array elements or a cursor.

use std::sync::Arc;

use weft_parser::ast::FetchDirection;
use weft_types::{Array, NO_TYPMOD, SqlError, SqlResult, Type, Value, sql_error};

use crate::convert::{convert, typed_fields};
use crate::frame::Frame;
use crate::program::{Query, Slot, Target};
use crate::rows::Results;
use crate::sql::Sql;

pub(crate) struct Loop {
    items: Items,
    has_run: bool,
}

enum Items {
    Numbers {
        next: i64,
        last: i64,
        step: i64,
    },
    Rows(Box<Results>),
    /// `slice` is how many of the last dimensions each item has.
    Elements {
        array: Arc<Array>,
        slice: usize,
        next: usize,
    },
    /// With whether its variable was NULL before.
    Cursor(Slot, bool),
}

impl Frame<'_> {
    fn begin_loop(&mut self, state: Slot, items: Items) {
        // A jump may have left an earlier run of it, and those inside that.
        self.loops.truncate(self.loops.iter().position(|open| open.0 == state).unwrap_or(usize::MAX));
        self.loops.push((state, Loop { items, has_run: false }));
    }

    pub(crate) async fn integer(&mut self, sql: &Sql, what: &str) -> SqlResult<i64> {
        let value = self.value(sql).await?;
        let value = convert(value, Type::Int4, NO_TYPMOD, self.caller.context())?;
        value.as_i64().ok_or_else(|| sql_error!(NULL_VALUE_NOT_ALLOWED, "{what} cannot be null"))
    }

    pub(crate) async fn count_from(
        &mut self,
        state: Slot,
        bounds: &[Sql; 2],
        step: &Option<Sql>,
        is_reverse: bool,
    ) -> SqlResult<()> {
        let next = self.integer(&bounds[0], "lower bound of FOR loop").await?;
        let last = self.integer(&bounds[1], "upper bound of FOR loop").await?;
        let step = match step {
            Some(step) => self.integer(step, "BY value of FOR loop").await?,
            None => 1,
        };
        if step <= 0 {
            return Err(sql_error!(INVALID_PARAMETER_VALUE, "BY value of FOR loop must be greater than zero"));
        }
        self.begin_loop(state, Items::Numbers { next, last, step: if is_reverse { -step } else { step } });
        Ok(())
    }

    pub(crate) async fn read_from(&mut self, state: Slot, query: &Query) -> SqlResult<()> {
        let mut results = self.query(query, 8).await?;
        crate::cursor::check_gives_rows(&results)?;
        if self.program.may_end_transaction && self.caller.may_end_transaction() {
            results = results.collect(&mut Default::default(), &self.caller).await?.into();
        }
        self.begin_loop(state, Items::Rows(Box::new(results)));
        Ok(())
    }

    pub(crate) async fn elements_from(
        &mut self,
        state: Slot,
        array: &Sql,
        slice: usize,
        targets: &[Target],
    ) -> SqlResult<()> {
        let array = match self.value(array).await? {
            (Value::Array(array), _) => array,
            (Value::Null, _) => return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "FOREACH expression must not be null")),
            (_, ty) => {
                return Err(sql_error!(DATATYPE_MISMATCH, "FOREACH expression must yield an array, not type {ty}"));
            }
        };
        let dimensions = array.dimensions().len();
        if slice > dimensions {
            let message = format!("slice dimension ({slice}) is out of the valid range 0..{dimensions}");
            return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "{message}"));
        }
        let takes_array = matches!(targets, [only] if self.program.variables[only.slot].ty.base().element().is_some());
        if takes_array != (slice > 0) {
            let rule = if takes_array { "loop variable must not" } else { "... SLICE loop variable must" };
            return Err(sql_error!(DATATYPE_MISMATCH, "FOREACH {rule} be of an array type"));
        }
        self.begin_loop(state, Items::Elements { array, slice, next: 0 });
        Ok(())
    }

    pub(crate) async fn cursor_from(&mut self, state: Slot, cursor: Slot, arguments: &[Sql]) -> SqlResult<()> {
        if self.program.may_end_transaction && self.caller.may_end_transaction() {
            // A cursor of the session would end with the transaction.
            let rows = self
                .start_bound(cursor, arguments, false)
                .await?
                .0
                .collect(&mut Default::default(), &self.caller)
                .await?;
            self.begin_loop(state, Items::Rows(Box::new(rows.into())));
            return Ok(());
        }
        let was_unnamed = self.values[cursor].is_null();
        self.open_bound(cursor, arguments).await?;
        self.begin_loop(state, Items::Cursor(cursor, was_unnamed));
        Ok(())
    }

    fn take_loop(&mut self, state: Slot) -> SqlResult<Loop> {
        let newest = std::iter::from_fn(|| self.loops.pop()).find(|open| open.0 == state);
        newest.map(|open| open.1).ok_or_else(|| SqlError::internal("a loop has not begun"))
    }

    /// Like [`Frame::advance`], for a loop over numbers. `None` for any other.
    #[inline]
    pub(crate) fn count_on(&mut self, state: Slot, targets: &[Target]) -> Option<bool> {
        self.loops.truncate(self.loops.iter().rposition(|(own, _)| *own == state)? + 1);
        let (_, open) = self.loops.last_mut()?;
        let Items::Numbers { next, last, step } = &mut open.items else { return None };
        let has_item = if *step > 0 { next <= last } else { next >= last };
        (self.values[targets[0].slot], *next) = (Value::Int4(*next as i32), *next + *step);
        open.has_run |= has_item;
        Some(has_item)
    }

    /// Tells whether there was another item.
    pub(crate) async fn advance(&mut self, state: Slot, targets: &[Target]) -> SqlResult<bool> {
        let mut open = self.take_loop(state)?;
        let has_item = match &mut open.items {
            Items::Numbers { .. } => return Err(SqlError::internal("a counted loop has waited")),
            Items::Rows(results) => match results.next(&self.caller).await? {
                None if open.has_run => false,
                row => {
                    let has_item = row.is_some();
                    self.store_row(targets, results, row).map(|()| has_item)?
                }
            },
            Items::Elements { array, slice, next } if *next < array.values().len() => {
                *next += self.store_element(array, *slice, *next, targets)?;
                true
            }
            Items::Elements { .. } => false,
            Items::Cursor(cursor, _) => {
                let mut results = Box::pin(self.fetch(*cursor, FetchDirection::FetchForward, 1, false)).await?;
                match results.next(&self.caller).await? {
                    None => false,
                    row => self.store_row(targets, &results, row).map(|()| true)?,
                }
            }
        };
        open.has_run |= has_item;
        self.loops.push((state, open));
        Ok(has_item)
    }

    /// Gives how many elements the item has.
    fn store_element(&mut self, array: &Array, slice: usize, start: usize, targets: &[Target]) -> SqlResult<usize> {
        let (dimensions, values) = (&array.dimensions()[array.dimensions().len() - slice..], &array.values()[start..]);
        let count = dimensions.iter().map(|dimension| dimension.length as usize).product();
        match (&values[0], targets) {
            (_, [target]) if slice > 0 => {
                let part = Array::with_dimensions(array.element(), dimensions.to_vec(), values[..count].to_vec())?;
                self.store(target, (part.into(), array.ty()))
            }
            (value, [target]) => self.store(target, (value.clone(), array.element())),
            (Value::Record(record), _) => self.store_each(targets, typed_fields(record)),
            (Value::Null, _) => self.store_each(targets, std::iter::empty()),
            _ => Err(sql_error!(DATATYPE_MISMATCH, "cannot assign non-composite value to a row variable")),
        }
        .map(|()| count)
    }

    pub(crate) async fn end_loop(&mut self, state: Slot) -> SqlResult<()> {
        let Loop { items, has_run } = self.take_loop(state)?;
        if let Items::Cursor(cursor, was_unnamed) = items {
            self.close(cursor).await?;
            if was_unnamed {
                self.values[cursor] = Value::Null;
            }
        }
        self.set_found(has_run);
        Ok(())
    }
}
