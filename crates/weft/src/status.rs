//! `weft status`: the cluster at a glance.

use anyhow::{Result, ensure};

use crate::client::{Connection, Target};

const NODES: &str = "SELECT node_id::text AS node, zone, sql_address AS address,
        CASE WHEN NOT is_live THEN 'down' WHEN is_leaving THEN 'leaving' ELSE 'up' END AS state,
        replicas::text, leaders::text, round(size_bytes / 1e6, 1)::text AS \"MB\",
        round(reads_per_second)::text AS \"reads/s\", round(writes_per_second)::text AS \"writes/s\"
    FROM weft.nodes ORDER BY node_id";
const HOT_SPOTS: &str =
    "SELECT cause || ' in ' || coalesce(index_name, table_name) || ': ' || advice FROM weft.hotspots";

pub async fn run(cluster: Target) -> Result<()> {
    let connection = cluster.connect().await?;
    print_nodes(&connection).await?;
    let counts =
        connection.rows("SELECT splits, without_leader, under_replicated, nodes_down, nodes FROM weft.health").await?;
    let [splits, leaderless, short, down, nodes] = [0, 1, 2, 3, 4].map(|column| counts[0].get::<_, i64>(column));
    println!("\nSplits: {splits}");
    if nodes < 3 {
        println!("With fewer than three nodes there is one voter, and the cluster stops when that node does.");
    }
    for hot_spot in connection.rows(HOT_SPOTS).await? {
        println!("Hot spot, {}", hot_spot.get::<_, &str>(0));
    }
    let troubles =
        [("nodes down", down), ("splits without a leader", leaderless), ("splits that lack live voters", short)];
    let mut troubles: Vec<_> =
        troubles.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")).collect();
    let of_disks = connection.rows("SELECT 'node ' || node_id || ': ' || trouble FROM weft.troubles").await?;
    troubles.extend(of_disks.iter().map(|row| row.get(0)));
    ensure!(troubles.is_empty(), "the cluster is unhealthy ({})", troubles.join(", "));
    println!("The cluster is healthy.");
    Ok(())
}

async fn print_nodes(connection: &Connection) -> Result<()> {
    let nodes = connection.rows(NODES).await?;
    let Some(first) = nodes.first() else { return Ok(()) };
    let header: Vec<_> = first.columns().iter().map(|column| column.name()).collect();
    let cells = nodes.iter().map(|row| (0..row.len()).map(|column| row.get(column)).collect());
    let lines: Vec<Vec<&str>> = [header].into_iter().chain(cells).collect();
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    for line in &lines {
        let padded: Vec<_> =
            line.iter().enumerate().map(|(column, text)| format!("{text:0$}", width(column))).collect();
        println!("{}", padded.join("  ").trim_end());
    }
    Ok(())
}
