//! A file's own database, and its connections.

use std::collections::HashMap;

use anyhow::Context;
use sqllogictest::{Connection, DefaultColumnType};
use tokio::time::timeout;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::Options;
use crate::answer::{Answer, Rows, render};

pub(crate) struct Database<'a> {
    options: &'a Options,
    name: String,
    clients: HashMap<Connection, Client>,
}

async fn connect(config: &Config) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Runs a statement outside the file's database.
async fn administer(options: &Options, sql: &str) -> anyhow::Result<Vec<SimpleQueryMessage>> {
    let run = async { connect(&options.server).await?.simple_query(sql).await };
    timeout(options.timeout, run).await.context("the server did not answer")?.with_context(|| format!("{sql} failed"))
}

impl<'a> Database<'a> {
    pub async fn create(options: &'a Options) -> anyhow::Result<Database<'a>> {
        let name = format!("conformance_{:016x}", rand::random::<u64>());
        administer(options, &format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C'")).await?;
        Ok(Database { options, name, clients: HashMap::new() })
    }

    /// With `drops_roles`, also drops the roles named `regress_*`, which outlive a database.
    pub async fn destroy(mut self, drops_roles: bool) -> anyhow::Result<()> {
        self.clients.clear();
        administer(self.options, &format!("DROP DATABASE {} WITH (FORCE)", self.name)).await?;
        if drops_roles {
            let listed =
                administer(self.options, r"SELECT rolname FROM pg_roles WHERE rolname LIKE 'regress\_%'").await?;
            let name = |message: &SimpleQueryMessage| match message {
                SimpleQueryMessage::Row(row) => Some(format!("\"{}\"", row.get(0)?.replace('"', "\"\""))),
                _ => None,
            };
            let roles = listed.iter().filter_map(name).collect::<Vec<_>>().join(", ");
            if !roles.is_empty() {
                administer(self.options, &format!("DROP OWNED BY {roles}; DROP ROLE {roles}")).await?;
            }
        }
        Ok(())
    }

    async fn client(&mut self, connection: &Connection) -> Result<&Client, tokio_postgres::Error> {
        if self.clients.get(connection).is_none_or(Client::is_closed) {
            let client = connect(self.options.server.clone().dbname(&self.name)).await?;
            client.batch_execute("SET TIME ZONE 'UTC'").await?;
            for statement in &self.options.setup {
                client.batch_execute(statement).await?;
            }
            self.clients.insert(connection.clone(), client);
        }
        Ok(&self.clients[connection])
    }

    pub async fn run(&mut self, connection: &Connection, sql: &str) -> Answer {
        let limit = self.options.timeout;
        let run = async {
            let client =
                self.client(connection).await.map_err(|error| Answer::Lost(describe("cannot connect", error)))?;
            client.simple_query(sql).await.map_err(|error| match error.as_db_error() {
                Some(error) => Answer::Error { state: error.code().code().into(), message: error.message().into() },
                None => Answer::Lost(describe("the connection broke", error)),
            })
        };
        let answer = match timeout(limit, run).await {
            Ok(result) => result.map_or_else(|failure| failure, |messages| Answer::Done(last_result(messages))),
            Err(_) => Answer::Lost(format!("no answer in {limit:?}")),
        };
        if let Answer::Lost(_) = answer
            && let Some(client) = self.clients.remove(connection)
        {
            // The record has already failed, and the next gets a new connection whether or not this one stops.
            let _ = timeout(limit, client.cancel_token().cancel_query(NoTls)).await;
        }
        answer
    }

    /// The type letters of a query's columns, or `None` if it cannot be prepared.
    pub async fn types(&mut self, connection: &Connection, sql: &str) -> Option<Vec<DefaultColumnType>> {
        let statement = timeout(self.options.timeout, self.clients.get(connection)?.prepare(sql)).await.ok()?.ok()?;
        let letters = statement.columns().iter().map(|column| match *column.type_() {
            Type::INT2 | Type::INT4 | Type::INT8 => DefaultColumnType::Integer,
            Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC => DefaultColumnType::FloatingPoint,
            _ => DefaultColumnType::Text,
        });
        Some(letters.collect())
    }
}

fn describe(what: &str, error: tokio_postgres::Error) -> String {
    format!("{what}: {:#}", anyhow::Error::new(error))
}

fn last_result(messages: Vec<SimpleQueryMessage>) -> Rows {
    let mut rows = Rows::default();
    for message in messages {
        match message {
            SimpleQueryMessage::RowDescription(_) => rows.values.clear(),
            SimpleQueryMessage::Row(row) => rows.values.push((0..row.len()).map(|at| render(row.get(at))).collect()),
            SimpleQueryMessage::CommandComplete(count) => rows.count = count,
            _ => {}
        }
    }
    rows
}
