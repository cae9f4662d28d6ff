//! A statement's rows on their way to the client.

use std::sync::Arc;

use weft_exec::{Command, Plan, ResultColumn, Rows};
use weft_functions::Context;
use weft_types::SqlResult;

use crate::{Client, Format, Tag};

/// How many rows are fetched at a time.
pub(crate) const BATCH_ROWS: usize = 1024;

/// How the client wants a statement's rows.
pub(crate) struct Delivery<'a> {
    pub formats: &'a [Format],
    /// Whether a description of the columns comes first.
    pub describes: bool,
    pub max_rows: u64,
}

impl Delivery<'_> {
    /// As the simple protocol sends them.
    pub const SIMPLE: Delivery<'static> = Delivery { formats: &[], describes: true, max_rows: u64::MAX };

    pub fn first_rows(&self) -> usize {
        self.max_rows.min(BATCH_ROWS as u64) as usize
    }
}

pub(crate) enum Outcome {
    Complete(Tag),
    Suspended(Box<Results>),
}

pub(crate) struct Results {
    source: Source,
    /// Fetched from the source. Those from `position` on are still to be sent.
    batch: Option<Rows>,
    position: usize,
}

enum Source {
    Query(Arc<Plan>, weft_exec::Cursor),
    /// All the rows are in the batch.
    Given(Option<Vec<ResultColumn>>, Tag),
}

impl Results {
    /// `first` is what the cursor gave on its first call, or no rows if it has not been called.
    pub fn of_query(plan: Arc<Plan>, cursor: weft_exec::Cursor, first: Option<Rows>) -> Results {
        Results { source: Source::Query(plan, cursor), batch: first, position: 0 }
    }

    pub fn given(columns: Vec<ResultColumn>, rows: Rows, tag: Tag) -> Results {
        Results {
            source: Source::Given(Some(columns), tag),
            batch: Some(rows).filter(|rows| !rows.is_empty()),
            position: 0,
        }
    }

    /// Of a statement that returns no rows.
    pub fn counted(tag: Tag) -> Results {
        Results { source: Source::Given(None, tag), batch: None, position: 0 }
    }

    pub fn columns(&self) -> Option<&[ResultColumn]> {
        match &self.source {
            Source::Query(plan, _) => plan.columns(),
            Source::Given(columns, _) => columns.as_deref(),
        }
    }

    /// Whether there is another row. If it has to fetch one, it fetches at most `wanted`.
    #[inline]
    pub async fn has_row(&mut self, context: &Context, wanted: u64) -> SqlResult<bool> {
        if self.batch.as_ref().is_some_and(|batch| self.position == batch.len()) {
            self.position = 0;
            self.batch = match &mut self.source {
                Source::Query(_, cursor) => cursor.next(context, wanted.min(BATCH_ROWS as u64) as usize).await?,
                Source::Given(..) => None,
            };
        }
        Ok(self.batch.is_some())
    }

    /// The row that [`Results::has_row`] found.
    pub fn peek_row(&self) -> &[weft_types::Value] {
        self.batch.as_ref().map_or(&[], |batch| batch.row(self.position))
    }

    /// Takes the row that [`Results::has_row`] found.
    #[inline]
    pub fn take_row(&mut self) -> &[weft_types::Value] {
        self.position += 1;
        self.batch.as_ref().map_or(&[], |batch| batch.row(self.position - 1))
    }

    /// Sends rows as fast as the client takes them.
    pub async fn deliver(
        mut self,
        delivery: &Delivery<'_>,
        context: &Context,
        client: &mut dyn Client,
    ) -> SqlResult<Outcome> {
        if let Some(columns) = self.columns().filter(|_| delivery.describes) {
            client.describe(columns, delivery.formats);
        }
        let mut sent = 0;
        while self.has_row(context, delivery.max_rows - sent).await? {
            client.row(self.take_row(), delivery.formats, &context.style);
            sent += 1;
            if sent == delivery.max_rows {
                return Ok(Outcome::Suspended(Box::new(self)));
            }
            if client.is_full() {
                client.flush().await?;
            }
        }
        Ok(Outcome::Complete(match self.source {
            Source::Query(plan, cursor) => {
                tag(&plan, if plan.columns().is_some() { sent } else { cursor.rows_affected() })
            }
            Source::Given(_, tag) => tag,
        }))
    }
}

pub(crate) fn tag(plan: &Plan, rows: u64) -> Tag {
    match plan.command() {
        Command::Select => Tag::counted("SELECT", rows),
        Command::Insert => Tag::counted("INSERT 0", rows),
        Command::Update => Tag::counted("UPDATE", rows),
        Command::Delete => Tag::counted("DELETE", rows),
        Command::Merge => Tag::counted("MERGE", rows),
        Command::Explain => Tag::new("EXPLAIN"),
        Command::Call => Tag::new("CALL"),
    }
}
