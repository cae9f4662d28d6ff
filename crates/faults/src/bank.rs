//! Transfers at every isolation level. Balances start at 0, so they sum to 0 in every snapshot, and each equals what
//! the ledger says.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rand::Rng;
use weft_local::rows;
use weft_sim::history::Fate;

use crate::client::Client;
use crate::{SLOTS, numbers};

const ACCOUNTS: u64 = 3 * SLOTS;
const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];

pub fn schema() -> String {
    format!(
        "CREATE TABLE accounts (slot int, id int, balance bigint, PRIMARY KEY (slot, id));
         CREATE TABLE ledger (id bigint PRIMARY KEY, payer int, payee int, amount int);
         INSERT INTO accounts SELECT n % {SLOTS}, n, 0 FROM generate_series(0, {ACCOUNTS} - 1) n"
    )
}

#[derive(Default)]
pub struct Bank {
    fates: Mutex<BTreeMap<u64, Fate>>,
}

impl Bank {
    pub async fn transfer(&self, client: &mut Client<'_>, random: &mut impl Rng) {
        let (id, level) = (client.run.new_id(), LEVELS[random.random_range(0..LEVELS.len())]);
        let ([payer, payee], amount) =
            ([(); 2].map(|()| random.random_range(0..ACCOUNTS)), random.random_range(1..100));
        let add = |account: u64, amount: i32| {
            let slot = account % SLOTS;
            format!("UPDATE accounts SET balance = balance + {amount} WHERE slot = {slot} AND id = {account}")
        };
        let (debit, credit) = (add(payer, -amount), add(payee, amount));
        let entry = format!("INSERT INTO ledger VALUES ({id}, {payer}, {payee}, {amount})");
        let fate = match client.query(&format!("BEGIN ISOLATION LEVEL {level}; {debit}; {credit}; {entry}")).await {
            Some(_) => client.commit("COMMIT").await,
            None => Fate::Aborted,
        };
        self.fates.lock().insert(id, fate);
    }

    pub async fn audit(&self, client: &mut Client<'_>) {
        let found = client.query("SELECT count(*), sum(balance) FROM accounts").await;
        if let Some(found) = found.filter(|found| *found != [format!("{ACCOUNTS}|0")]) {
            client.run.report(format!("bank: the count and the sum of the balances were {found:?}"));
        }
    }

    /// Gives how many transfers took effect.
    pub async fn check(&self, judge: &tokio_postgres::Client) -> Result<usize> {
        let ledger = rows(judge, "BEGIN READ ONLY; SELECT id, payer, payee, amount FROM ledger").await?;
        let found = rows(judge, "SELECT balance FROM accounts ORDER BY id; COMMIT").await?;
        let (mut balances, mut entered) = (vec![0; ACCOUNTS as usize], BTreeSet::new());
        for row in &ledger {
            let entry: Vec<i64> = numbers(row)?;
            entered.insert(entry[0] as u64);
            balances[entry[1] as usize] -= entry[3];
            balances[entry[2] as usize] += entry[3];
        }
        ensure!(numbers::<i64>(&found.join(" "))? == balances, "the balances are {found:?}, not {balances:?}");
        for (id, fate) in &*self.fates.lock() {
            match fate {
                Fate::Committed(_) => ensure!(entered.contains(id), "transfer {id} was acknowledged, and is lost"),
                Fate::Aborted => ensure!(!entered.contains(id), "transfer {id} was refused, and took effect"),
                Fate::Unknown => {}
            }
        }
        Ok(entered.len())
    }
}
