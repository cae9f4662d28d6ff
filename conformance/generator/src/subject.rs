//! One copy of the tables, in a schema of its own.

use std::fmt;

use anyhow::{Context, Result};
use itertools::Itertools;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::dice::Statement;
use crate::schema::{Variant, script};

const SHOWN_ROWS_MAX: usize = 12;

pub(crate) struct Subject {
    pub name: String,
    schema: String,
    client: Client,
}

#[derive(Eq)]
pub(crate) enum Answer {
    Rows { columns: Vec<String>, rows: Vec<String> },
    Error { state: String, message: String },
}

impl PartialEq for Answer {
    fn eq(&self, other: &Answer) -> bool {
        match (self, other) {
            (Answer::Rows { columns, rows }, Answer::Rows { columns: others, rows: other_rows }) => {
                columns == others && rows == other_rows
            }
            (Answer::Error { state, .. }, Answer::Error { state: other, .. }) => state == other,
            _ => false,
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Answer::Error { state, message } => write!(formatter, "{state} {message}"),
            Answer::Rows { columns, rows } => {
                let shown = rows.iter().take(SHOWN_ROWS_MAX).join("; ");
                write!(formatter, "{} rows of ({}): {shown}", rows.len(), columns.join(", "))
            }
        }
    }
}

impl Subject {
    /// Without a variant, the server is PostgreSQL.
    pub async fn create(server: &Config, variant: Option<Variant>, rows: &[String]) -> Result<Subject> {
        let name = variant.map_or("PostgreSQL".to_owned(), |variant| variant.to_string());
        let (client, connection) = server.connect(NoTls).await.with_context(|| format!("cannot connect to {name}"))?;
        tokio::spawn(connection);
        let schema = format!("generated_{:016x}", rand::random::<u64>());
        let setting = match variant {
            // Compiling a plan for a few rows takes PostgreSQL far longer than running it.
            None => "jit = off",
            Some(variant) if variant.is_batched => "weft.engine = batch",
            Some(_) => "weft.engine = row",
        };
        let setup = format!("CREATE SCHEMA {schema}; SET search_path = {schema}; SET {setting};");
        for statement in (setup + &script(rows, variant.unwrap_or(Variant::PLAIN))).split_terminator(';') {
            client.batch_execute(statement).await.with_context(|| format!("{name} refused {statement}"))?;
        }
        Ok(Subject { name, schema, client })
    }

    pub async fn destroy(self) -> Result<()> {
        Ok(self.client.batch_execute(&format!("DROP SCHEMA {} CASCADE", self.schema)).await?)
    }

    pub async fn run(&self, statement: &Statement, describes: bool) -> Result<Answer> {
        self.answer(statement, describes).await.or_else(|error| match error.as_db_error() {
            Some(error) => Ok(Answer::Error { state: error.code().code().into(), message: error.message().into() }),
            None => Err(error).with_context(|| format!("{} broke off during {}", self.name, statement.text)),
        })
    }

    async fn answer(&self, statement: &Statement, describes: bool) -> Result<Answer, tokio_postgres::Error> {
        let (mut columns, mut rows) = (Vec::new(), Vec::new());
        if describes {
            let prepared = self.client.prepare(&statement.text).await?;
            columns.extend(prepared.columns().iter().map(|column| format!("{} {}", column.name(), column.type_())));
        }
        for message in self.client.simple_query(&statement.text).await? {
            if let SimpleQueryMessage::Row(row) = message {
                rows.push((0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).join("|"));
            }
        }
        if !statement.is_ordered {
            rows.sort_unstable();
        }
        Ok(Answer::Rows { columns, rows })
    }
}
