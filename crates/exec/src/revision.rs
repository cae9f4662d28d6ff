//! Replaces a plan that was made from guesses by one made from statistics, when it runs and finds its tables large.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::RwLock;
use weft_functions::Context;
use weft_planner::{Evidence, LARGE_ROWS, Preference, Revisable};
use weft_txn::Statement;
use weft_types::{SqlResult, Value};

use crate::Plan;
use crate::plan::with_stack_for;

/// A plan that scans nothing in bulk serves other arguments too, for this many times as long as it took to make.
const LIFE_PER_COST: u32 = 400;

pub(crate) struct Revisions {
    revisable: Revisable,
    latest: RwLock<Option<Revision>>,
}

struct Revision {
    /// `None` if the first plan stands.
    plan: Option<Arc<Plan>>,
    preference: Preference,
    generation: u64,
    arguments: Vec<Value>,
    /// Until when it serves its own arguments, and until when any.
    expires: Instant,
    shared_until: Instant,
}

impl Revisions {
    pub fn new(revisable: Revisable) -> Box<Revisions> {
        Box::new(Revisions { revisable, latest: RwLock::default() })
    }

    /// The plan to run in place of `first`, if there is a better one.
    pub async fn choose(
        &self,
        first: &Plan,
        statement: &Statement,
        arguments: &[Value],
        context: &Context,
    ) -> SqlResult<Option<Arc<Plan>>> {
        let preference = match context.session.insists_on_batches() {
            Some(false) => Preference::Rows,
            Some(true) => Preference::Batches,
            None => Preference::Cheapest,
        };
        let (generation, now) = (first.surroundings.engine.statistics().generation.load(Relaxed), Instant::now());
        let serves = |own: &&Revision| {
            let suits = now < own.shared_until || own.arguments == arguments;
            (own.preference, own.generation) == (preference, generation) && now < own.expires && suits
        };
        if let Some(revision) = self.latest.read().as_ref().filter(serves) {
            return Ok(revision.plan.clone());
        } else if statement.transaction().is_stale() {
            // Only leaders give statistics, and a read of the past must not need one.
            return Ok(None);
        }
        let revision = Revision {
            plan: None,
            preference,
            generation,
            arguments: arguments.into(),
            expires: now,
            shared_until: now,
        };
        let revision = Box::pin(self.revise(revision, first, statement, context)).await?;
        Ok(self.latest.write().insert(revision).plan.clone())
    }

    async fn revise(
        &self,
        blank: Revision,
        first: &Plan,
        statement: &Statement,
        context: &Context,
    ) -> SqlResult<Revision> {
        let (statistics, gateway) = (first.surroundings.engine.statistics(), statement.gateway());
        let mut counts = Vec::new();
        for table in &self.revisable.tables {
            counts.push(statistics.count(table, gateway).await?);
        }
        let expires = counts.iter().map(|count| count.expires).min().unwrap_or(blank.expires);
        if blank.preference != Preference::Batches && counts.iter().all(|count| count.rows < LARGE_ROWS) {
            return Ok(Revision { expires, shared_until: expires, ..blank });
        }
        let mut tables = HashMap::new();
        for (table, count) in self.revisable.tables.iter().zip(counts) {
            tables.insert(table.oid, statistics.sample(table, count.rows, gateway).await?);
        }
        let (started, evidence) = (Instant::now(), Evidence { tables: &tables, arguments: &blank.arguments, context });
        let revised = with_stack_for(self.revisable.size(), || {
            let planned = self.revisable.plan(evidence, blank.preference)?;
            SqlResult::Ok((first.revised(&planned)?, planned.scans_in_bulk()))
        });
        // Whatever keeps a better plan from being made, the first is still right.
        let (plan, is_bulk) = revised.ok().unzip();
        let shared_until = started + started.elapsed() * if is_bulk == Some(true) { 0 } else { LIFE_PER_COST };
        Ok(Revision { plan: plan.map(Arc::new), expires, shared_until, ..blank })
    }
}
