//! Changes the schema of the accounts while they are being written, and checks that their index agrees with them.

use std::time::Duration;

use crate::client::Client;

const PAUSE: Duration = Duration::from_secs(1);

/// Each may be repeated, or follow one that failed.
const CHANGES: [&str; 4] = [
    "DROP INDEX IF EXISTS by_balance",
    "ALTER TABLE accounts ADD COLUMN IF NOT EXISTS note text NOT NULL DEFAULT 'none'",
    "CREATE INDEX CONCURRENTLY IF NOT EXISTS by_balance ON accounts (balance)",
    "ALTER TABLE accounts DROP COLUMN IF EXISTS note",
];
const BY_INDEX: &str =
    "SELECT id, balance FROM accounts WHERE balance BETWEEN -1000000000 AND 1000000000 ORDER BY balance, id";
const BY_TABLE: &str = "SELECT id, balance FROM accounts ORDER BY balance + 0, id";

/// Goes from node to node. Gives how often the index was there to be compared.
pub async fn churn(clients: &mut [Client<'_>]) -> usize {
    let mut comparisons = 0;
    for (turn, change) in CHANGES.iter().cycle().enumerate() {
        let client = &mut clients[turn / CHANGES.len() % clients.len()];
        if client.run.is_over() {
            break;
        }
        client.commit(change).await;
        tokio::time::sleep(PAUSE).await;
        comparisons += usize::from(compare(client).await == Some(true));
    }
    comparisons
}

async fn compare(client: &mut Client<'_>) -> Option<bool> {
    let plan = client.query(&format!("BEGIN READ ONLY; EXPLAIN {BY_INDEX}")).await?;
    let (indexed, stored) = (client.query(BY_INDEX).await?, client.query(&format!("{BY_TABLE}; COMMIT")).await?);
    if indexed != stored {
        client.run.report(format!("schema: the index has {indexed:?}, and its table {stored:?}"));
    }
    Some(plan.iter().any(|line| line.contains("by_balance")))
}
