//! Functions about this session and the others: advisory locks, notifications and signals.

use std::net::SocketAddr;

use itertools::iproduct;
use weft_catalog::SIGNAL_BACKEND;
use weft_functions::declare::{Declarations, Inet};
use weft_functions::{Context, Function, declare};
use weft_types::{SqlResult, SqlState, TimestampTz, Type, Value, sql_error};

use crate::lookup::{Lookup, Viewpoint};
use crate::{Activity, AdvisoryKey, HeldLock};

pub(super) fn declare(all: &mut Declarations) {
    for (types, is_shared) in iproduct!([&[Type::Int8][..], &[Type::Int4, Type::Int4]], [false, true]) {
        let name = |stem: String| (&*format!("pg_{stem}{}", if is_shared { "_shared" } else { "" }).leak()).into();
        for (is_transactional, waits) in iproduct!([false, true], [false, true]) {
            let stem = format!(
                "{}advisory_{}lock",
                if waits { "" } else { "try_" },
                if is_transactional { "xact_" } else { "" }
            );
            all.add(
                &[name(stem)],
                Function::waiting(types, if waits { Type::Void } else { Type::Bool }, move |args, context| {
                    Box::pin(async move {
                        let is_held = Lookup::of(&context.style)?
                            .backend
                            .lock(HeldLock { key: key(args), is_shared, is_transactional }, waits)
                            .await?;
                        Ok(if waits { Value::Void } else { is_held.into() })
                    })
                }),
            );
        }
        all.add(
            &[name("advisory_unlock".into())],
            Function::waiting(types, Type::Bool, move |args, context| {
                Box::pin(unlock(HeldLock { key: key(args), is_shared, is_transactional: false }, context))
            }),
        );
    }
    all.add(
        &["pg_advisory_unlock_all".into()],
        Function::waiting(&[], Type::Void, |_, context| {
            Box::pin(async move { Lookup::of(&context.style)?.backend.unlock(None).await.map(|_| Value::Void) })
        }),
    );
    for (name, types) in [
        ("pg_cancel_backend", &[Type::Int4][..]),
        ("pg_terminate_backend", &[Type::Int4]),
        ("pg_terminate_backend", &[Type::Int4, Type::Int8]),
    ] {
        all.add(
            &[name.into()],
            Function::waiting(types, Type::Bool, move |args, context| {
                Box::pin(signal(args[0].as_i64().unwrap_or_default() as i32, name == "pg_terminate_backend", context))
            }),
        );
    }
    declare! { all;
        scalar ["pg_notify"] (channel: Option<&str>, payload: Option<&str>) -> (), Volatile cx =
            Lookup::of(&cx.style)?.backend.notify(channel.unwrap_or_default(), payload.unwrap_or_default())?;
        set ["pg_listening_channels"] () -> String, Stable cx = Lookup::of(&cx.style)?.backend.channels().into_iter().map(Ok);
        scalar ["pg_postmaster_start_time", "pg_conf_load_time"] () -> TimestampTz, Stable cx = Lookup::of(&cx.style)?.system.started;
        scalar ["current_query"] () -> String, Volatile cx = own(cx)?.query;
        scalar ["inet_client_addr"] () -> Inet<Value>, Stable cx = address(own(cx)?.client, cx)?;
        scalar ["inet_server_addr"] () -> Inet<Value>, Stable cx = address(own(cx)?.server, cx)?;
        scalar ["inet_client_port"] () -> Option<i32>, Stable cx = own(cx)?.client.map(|client| client.port().into());
        scalar ["inet_server_port"] () -> Option<i32>, Stable cx = own(cx)?.server.map(|server| server.port().into());
    }
}

fn own(context: &Context) -> SqlResult<Activity> {
    Ok(Lookup::of(&context.style)?.backend.own_activity())
}

fn address(socket: Option<SocketAddr>, context: &Context) -> SqlResult<Inet<Value>> {
    socket
        .map_or(Ok(Value::Null), |socket| Value::parse(Type::Inet, &socket.ip().to_string(), &context.style))
        .map(Inet)
}

fn key(args: &[Value]) -> AdvisoryKey {
    let numbers = args.iter().filter_map(Value::as_i64);
    AdvisoryKey {
        number: numbers.reduce(|high, low| high << 32 | i64::from(low as u32)).unwrap_or_default(),
        is_pair: args.len() == 2,
    }
}

fn warn(message: String, context: &Context) {
    context.session.notice(weft_types::Notice::warning(SqlState::WARNING, message));
}

async fn unlock(lock: HeldLock, context: &Context) -> SqlResult<Value> {
    let was_held = Lookup::of(&context.style)?.backend.unlock(Some(lock)).await?;
    if !was_held {
        warn(
            format!("you don't own a lock of type {}", if lock.is_shared { "ShareLock" } else { "ExclusiveLock" }),
            context,
        );
    }
    Ok(was_held.into())
}

async fn signal(process_id: i32, terminates: bool, context: &Context) -> SqlResult<Value> {
    let (backend, view) = (&Lookup::of(&context.style)?.backend, Viewpoint::of(context)?);
    let Some(other) = backend.activities().await.into_iter().find(|other| other.process_id == process_id) else {
        warn(format!("PID {process_id} is not a PostgreSQL backend process"), context);
        return Ok(false.into());
    };
    let is_entitled =
        [other.role, SIGNAL_BACKEND].into_iter().any(|role| view.has_privileges_of(view.scope.role, role));
    if !is_entitled || (view.is_superuser(other.role) && !view.is_superuser(view.scope.role)) {
        let action = if terminates { "terminate process" } else { "cancel query" };
        return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied to {action}"));
    }
    Ok(backend.signal(process_id, terminates).await.into())
}
