//! The views of what changes without the catalog changing: sessions, settings and counters.

use weft_catalog::{Object, Privileges, READ_ALL_STATS};
use weft_types::datetime::SECOND;
use weft_types::{Interval, SqlResult, TimeZone, TimestampTz, Type, Value};

use crate::lookup::{Lookup, Viewpoint};
use crate::table::{Table, some};
use crate::{Activity, HeldLock};

/// Leaves a relation that it does not know empty.
pub(crate) async fn fill_with_state(name: &str, lookup: &Lookup, view: &Viewpoint, out: &mut Table) -> SqlResult<()> {
    let backend = &lookup.backend;
    let offset = |seconds: i32| Value::from(Interval { micros: i64::from(seconds) * SECOND, ..Interval::default() });
    match name {
        "pg_settings" => backend.settings().into_iter().for_each(|own| out.push(row![
            name: own.name, setting: own.value, unit: own.unit, category: "Client Connection Defaults", short_desc: own.name,
            context: if own.is_fixed { "internal" } else { "user" }, vartype: own.kind, source: own.source,
            enumvals: some(own.choices.iter().copied()), boot_val: own.boot_value, reset_val: own.reset_value, pending_restart: false,
        ])),
        "pg_prepared_statements" => backend.prepared_statements().into_iter().for_each(|own| out.push(row![
            name: own.name, statement: own.text, prepare_time: own.at, parameter_types: own.parameter_types,
            result_types: own.result_types, from_sql: own.is_from_sql, generic_plans: 0, custom_plans: 0,
        ])),
        "pg_cursors" => backend.cursors().into_iter().for_each(|own| out.push(row![
            name: &own.name, statement: &own.text, is_holdable: own.is_held, is_binary: own.is_binary, is_scrollable: own.can_scroll,
            creation_time: own.at,
        ])),
        "pg_stat_activity" => {
            let waits = lookup.system.store.gateway().lock_waits().await;
            backend.activities().await.into_iter().for_each(|own| activity(view, own, &waits, out));
        }
        "pg_stat_statements" => super::statements::fill(backend.statements(false).await, view, out),
        "pg_stat_ssl" => backend.activities().await.into_iter().for_each(|own| out.push(row![pid: own.process_id, ssl: own.is_encrypted])),
        "pg_locks" => backend.activities().await.iter().for_each(|own| locks(own, out)),
        "pg_sequences" => sequences(lookup, view, out).await?,
        "pg_timezone_names" => {
            for (name, zone) in TimeZone::names().filter_map(|name| Some((name.clone(), TimeZone::named(&name)?))) {
                let now = view.style.now;
                out.push(row![name: name, abbrev: &*zone.abbreviation_at(now), utc_offset: offset(zone.offset_at(now)), is_dst: zone.is_daylight_saving(now)]);
            }
        }
        "pg_timezone_abbrevs" => {
            for (name, seconds) in TimeZone::abbreviations() {
                out.push(row![abbrev: name.to_ascii_uppercase(), utc_offset: offset(seconds), is_dst: name.ends_with("dt") || name.ends_with("dst")]);
            }
        }
        _ => {}
    }
    Ok(())
}

fn activity(view: &Viewpoint, own: Activity, waits: &[(i32, i32)], out: &mut Table) {
    let is_waiting = waits.iter().any(|(waiter, _)| *waiter == own.process_id);
    let wait = own.awaited_lock.map(|_| "advisory").or(is_waiting.then_some("transactionid"));
    let public = row![
        datid: own.database, datname: view.object(own.database).map(Object::name), pid: own.process_id, usesysid: own.role,
        usename: view.role_name(own.role), application_name: own.application,
    ];
    if ![own.role, READ_ALL_STATS].into_iter().any(|role| view.has_privileges_of(view.scope.role, role)) {
        return out.push(public + row![query: "<insufficient privilege>"]);
    }
    out.push(public + row![
        client_addr: own.client.and_then(|client| Value::parse(Type::Inet, &client.ip().to_string(), &view.style).ok()),
        client_port: own.client.map(|client| client.port()), backend_start: TimestampTz(own.started),
        xact_start: own.transaction_start.map(TimestampTz), query_start: own.query_start.map(TimestampTz),
        state_change: TimestampTz(own.query_start.unwrap_or(own.started)), wait_event_type: wait.map(|_| "Lock"),
        wait_event: wait, state: own.state, query: own.query, backend_type: "client backend",
    ]);
}

fn locks(own: &Activity, out: &mut Table) {
    let held =
        itertools::Itertools::unique_by(own.locks.iter(), |lock| (lock.key.number, lock.key.is_pair, lock.is_shared));
    for (&HeldLock { key, is_shared, .. }, is_granted) in
        held.map(|lock| (lock, true)).chain(own.awaited_lock.iter().map(|lock| (lock, false)))
    {
        out.push(row![
            locktype: "advisory", database: own.database, classid: key.number >> 32, objid: key.number, objsubid: 1 + i32::from(key.is_pair),
            virtualtransaction: format!("{}/0", own.process_id), pid: own.process_id,
            mode: if is_shared { "ShareLock" } else { "ExclusiveLock" }, granted: is_granted, fastpath: false,
        ]);
    }
}

async fn sequences(lookup: &Lookup, view: &Viewpoint, out: &mut Table) -> SqlResult<()> {
    for object in view.own_objects() {
        let Object::Sequence(own) = object else { continue };
        let may_read = view.privileges(view.scope.role, own.oid).0.intersects(Privileges::SELECT | Privileges::USAGE);
        let (last, is_called) = lookup.system.store.sequence_state(own).await?;
        out.push(row![
            schemaname: view.schema_name(own.schema), sequencename: &own.name, sequenceowner: view.role_name(own.meta.owner), data_type: own.ty,
            start_value: own.start, min_value: own.min, max_value: own.max, increment_by: own.increment, cycle: own.cycle,
            cache_size: own.cache, last_value: (may_read && is_called).then_some(last),
        ]);
    }
    Ok(())
}
