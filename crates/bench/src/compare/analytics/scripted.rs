//! Further sets of queries, each on a schema of its own: star joins, DISTINCT counts, LIKE, windows, top-N and jsonb.

use anyhow::{Context, Result};

use super::compare;
use crate::compare::contest::Contest;

const FACTS_PER_SCALE: u32 = 200_000;

/// What its facts are, and its script. There each query follows a comment that names it.
pub type Set = (&'static str, &'static str);

pub const VISITS: Set = ("Page views", include_str!("visits.sql"));
pub const TRIPS: Set = ("Taxi trips", include_str!("trips.sql"));

pub async fn run(contest: &mut Contest<'_>, (title, script): Set) -> Result<()> {
    let facts = FACTS_PER_SCALE * contest.options.scale;
    let script = script.replace(":facts", &facts.to_string());
    let mut parts = script.split("\n-- ");
    let schema = parts.next().context("the script is empty")?;
    let queries = parts.filter_map(|part| part.split_once('\n')).map(|(name, sql)| (name.into(), sql.into())).collect();
    contest.on_both(async |system| system.run(schema).await.and(system.run("VACUUM ANALYZE").await).map(drop)).await?;
    let ratio = compare(contest, &format!("{title}: {facts}"), &queries).await?;
    contest.ratios.push((title.into(), ratio));
    Ok(())
}
