//! A second set of queries, on a shop's page views: star joins, DISTINCT counts, LIKE, windows, top-N and jsonb.

use anyhow::{Context, Result};

use super::compare;
use crate::compare::contest::Contest;

const VISITS_PER_SCALE: u32 = 200_000;

pub async fn run(contest: &mut Contest<'_>) -> Result<()> {
    let visits = VISITS_PER_SCALE * contest.options.scale;
    let script = include_str!("visits.sql").replace(":visits", &visits.to_string());
    // Each query follows a comment that names it.
    let mut parts = script.split("\n-- ");
    let schema = parts.next().context("the script is empty")?;
    let queries = parts.filter_map(|part| part.split_once('\n')).map(|(name, sql)| (name.into(), sql.into())).collect();
    contest.on_both(async |system| system.run(schema).await.and(system.run("VACUUM ANALYZE").await).map(drop)).await?;
    let ratio = compare(contest, &format!("{visits} page views"), &queries).await?;
    contest.ratios.push(("Page views".into(), ratio));
    Ok(())
}
