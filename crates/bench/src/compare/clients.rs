//! Clients that run a mix of transactions without pause, as prepared statements.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::SinkExt;
use futures::future::try_join_all;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};
use weft_local::sql_state;

use super::contest::Tally;
use super::systems::System;
use crate::Options;

pub type Arguments<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Session {
    pub number: u32,
    pub random: SmallRng,
    client: Client,
    prepared: HashMap<&'static str, Statement>,
}

impl Session {
    pub async fn query(&mut self, sql: &'static str, arguments: Arguments<'_>) -> Result<Vec<Row>> {
        if !self.prepared.contains_key(sql) {
            self.prepared.insert(sql, self.client.prepare(sql).await.context(sql)?);
        }
        self.client.query(&self.prepared[sql], arguments).await.context(sql)
    }

    pub async fn one(&mut self, sql: &'static str, arguments: Arguments<'_>) -> Result<Row> {
        self.query(sql, arguments).await?.pop().with_context(|| format!("no row from {sql}"))
    }

    pub async fn command(&self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(sql).await?)
    }
}

/// A transaction that loses a conflict is run again with the same random choices, and that counts toward its latency.
pub async fn drive(
    options: &Options,
    system: &System,
    transact: impl AsyncFn(&mut Session) -> Result<()>,
) -> Result<Tally> {
    let mut sessions = Vec::new();
    for number in 0..options.clients {
        let (client, random) = (system.connect().await?, SmallRng::from_os_rng());
        sessions.push(Session { number, random, client, prepared: HashMap::new() });
    }
    let (began, length) = (Instant::now(), Duration::from_secs(options.seconds.into()));
    let client = async |mut session: Session| {
        let mut latencies = Vec::new();
        while began.elapsed() < length {
            let (start, choices) = (Instant::now(), session.random.clone());
            while let Err(error) = transact(&mut session).await {
                let passing = [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];
                if !passing.iter().any(|state| sql_state(&error) == Some(state.code())) {
                    return Err(error);
                }
                session.command("ROLLBACK").await?;
                session.random = choices.clone();
            }
            latencies.push(start.elapsed());
        }
        Ok(latencies)
    };
    let latencies = try_join_all(sessions.into_iter().map(client)).await?.concat();
    Ok(Tally { operations: latencies.len() as f64, seconds: began.elapsed().as_secs_f64(), latencies })
}

/// Each line is a row in COPY's text format. Gives how many were loaded.
pub async fn copy(client: &Client, table: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<u64> {
    const MESSAGE_BYTES: usize = 64 << 10;
    let mut sink = std::pin::pin!(client.copy_in::<_, Bytes>(&format!("COPY {table} FROM STDIN")).await?);
    let mut message = String::new();
    for line in lines {
        message.extend([line.as_ref(), "\n"]);
        if message.len() >= MESSAGE_BYTES {
            sink.feed(std::mem::take(&mut message).into()).await?;
        }
    }
    sink.send(message.into()).await?;
    Ok(sink.finish().await?)
}

pub fn letters(random: &mut SmallRng, length: std::ops::RangeInclusive<usize>) -> String {
    let length = random.random_range(length);
    random.sample_iter(rand::distr::Alphanumeric).take(length).map(char::from).collect()
}

/// The same for both systems.
pub fn seeded() -> SmallRng {
    SmallRng::seed_from_u64(1)
}
