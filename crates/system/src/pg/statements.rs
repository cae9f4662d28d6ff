//! `pg_stat_statements`, which sums the counters of all live nodes, and who waits for whom.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use weft_catalog::READ_ALL_STATS;
use weft_functions::declare::Declarations;
use weft_functions::{Context, Function};
use weft_types::{Array, Oid, SqlResult, TimestampTz, Type, Value, sql_error};

use crate::lookup::{Lookup, Viewpoint};
use crate::table::Table;

/// What one node has counted of one statement.
#[derive(Serialize, Deserialize)]
pub struct StatementStatus {
    pub database: Oid,
    pub role: Oid,
    pub text: String,
    pub calls: u64,
    pub rows: u64,
    pub micros: u64,
    pub least_micros: u64,
    pub most_micros: u64,
}

pub(super) fn fill(statuses: Vec<StatementStatus>, view: &Viewpoint, out: &mut Table) {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    statuses.iter().for_each(|own| alike.entry((own.database, own.role, &own.text)).or_default().push(own));
    for ((database, role, text), nodes) in alike {
        let sum = |part: fn(&StatementStatus) -> u64| nodes.iter().map(|own| part(own)).sum::<u64>();
        let millis = |micros: Option<u64>| Value::Float8(micros.unwrap_or(0) as f64 / 1e3);
        let (calls, total) = (sum(|own| own.calls), sum(|own| own.micros) as f64 / 1e3);
        let may_read = [role, READ_ALL_STATS].into_iter().any(|role| view.has_privileges_of(view.scope.role, role));
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        out.push(row![
            userid: role, dbid: database, toplevel: true, queryid: may_read.then_some(hasher.finish()),
            query: if may_read { text.as_str() } else { "<insufficient privilege>" }, calls: calls, rows: sum(|own| own.rows),
            total_exec_time: Value::Float8(total), mean_exec_time: Value::Float8(total / calls as f64),
            min_exec_time: millis(nodes.iter().map(|own| own.least_micros).min()),
            max_exec_time: millis(nodes.iter().map(|own| own.most_micros).max()),
        ]);
    }
}

pub(crate) fn declare(all: &mut Declarations) {
    all.add(
        &["pg_stat_statements_reset".into()],
        Function::waiting(&[], Type::TimestampTz, |_, context| Box::pin(reset(context))),
    );
    let pids = Type::Int4.array().expect("integer has an array type");
    all.add(
        &["pg_blocking_pids".into()],
        Function::waiting(&[Type::Int4], pids, |args, context| Box::pin(blockers(args[0].as_i64(), context))),
    );
}

async fn reset(context: &Context) -> SqlResult<Value> {
    let view = Viewpoint::of(context)?;
    if !view.is_superuser(view.scope.role) {
        return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied for function pg_stat_statements_reset"));
    }
    Lookup::of(&context.style)?.backend.statements(true).await;
    Ok(TimestampTz::now().into())
}

async fn blockers(process_id: Option<i64>, context: &Context) -> SqlResult<Value> {
    let waits = Lookup::of(&context.style)?.system.store.gateway().lock_waits().await.into_iter();
    let blockers =
        waits.filter(|(waiter, _)| Some(i64::from(*waiter)) == process_id).map(|(_, holder)| Value::Int4(holder));
    Ok(Array::new(Type::Int4, blockers.collect()).into())
}
