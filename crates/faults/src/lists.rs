//! Serializable transactions that read lists and append to them.

use std::collections::BTreeMap;

use anyhow::Result;
use parking_lot::Mutex;
use rand::Rng;
use weft_sim::history::{Action, Fate, History, Record};

use crate::client::{Client, Run};
use crate::{SLOTS, numbers};

pub const SCHEMA: &str = "CREATE TABLE lists (slot int, list bigint, items text, PRIMARY KEY (slot, list))";
/// Clients move on to new lists after so many ids, so that the history grows no faster than the run.
const GENERATION_IDS: u64 = 400;

#[derive(Default)]
pub struct Lists {
    history: Mutex<History>,
}

fn first_open_list(run: &Run) -> u64 {
    run.last_id() / GENERATION_IDS * SLOTS
}

fn append(list: u64, item: u64) -> String {
    format!(
        "INSERT INTO lists VALUES ({}, {list}, '{item}')
         ON CONFLICT (slot, list) DO UPDATE SET items = lists.items || ' {item}'",
        list % SLOTS
    )
}

impl Lists {
    pub async fn transact(&self, client: &mut Client<'_>, random: &mut impl Rng) {
        let (run, mut actions) = (client.run, Vec::new());
        let (began, first) = (run.now(), first_open_list(run));
        let steps: Vec<_> =
            (0..random.random_range(1..=4)).map(|_| (first + random.random_range(0..SLOTS), random.random())).collect();
        let fate = match steps[..] {
            // Outside a block, the server retries a conflict by itself.
            [(list, true)] => {
                let item = run.new_id();
                actions.push(Action::Append(list, item));
                client.commit(&append(list, item)).await
            }
            _ => block(client, &steps, &mut actions).await.unwrap_or(Fate::Aborted),
        };
        self.history.lock().push(Record { began, fate, actions });
    }

    /// Gives how many transactions took effect.
    pub async fn check(&self, judge: &tokio_postgres::Client, run: &Run) -> Result<usize> {
        let mut lists: BTreeMap<_, _> = (0..first_open_list(run) + SLOTS).map(|list| (list, Vec::new())).collect();
        let began = run.now();
        for row in weft_local::rows(judge, "SELECT list, items FROM lists").await? {
            let mut items = numbers(&row)?;
            lists.insert(items.remove(0), items);
        }
        let actions = lists.into_iter().map(|(list, items)| Action::Read(list, items)).collect();
        let mut history = self.history.lock();
        history.push(Record { began, fate: Fate::Committed(run.now()), actions });
        history.check()
    }
}

/// Each step is a list, and whether to append to it. `None` if the transaction failed before its commit.
async fn block(client: &mut Client<'_>, steps: &[(u64, bool)], actions: &mut Vec<Action>) -> Option<Fate> {
    client.query("BEGIN").await?;
    for &(list, appends) in steps {
        if appends {
            let item = client.run.new_id();
            actions.push(Action::Append(list, item));
            client.query(&append(list, item)).await?;
        } else {
            let read = format!("SELECT items FROM lists WHERE slot = {} AND list = {list}", list % SLOTS);
            match numbers(&client.query(&read).await?.concat()) {
                Ok(items) => actions.push(Action::Read(list, items)),
                Err(error) => client.run.report(error.to_string()),
            }
        }
    }
    Some(client.commit("COMMIT").await)
}
