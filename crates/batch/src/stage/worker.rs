//! Runs the tasks that other nodes send. Each goes on only for as long as its rows are asked for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use weft_exec::Supply;
use weft_functions::Context;
use weft_txn::Gateway;

use super::{Account, RELEASE, Reply, Request, Task, decode, encode};
use crate::build::Builder;
use crate::engine::{DataFusionEngine, threads};
use crate::evaluate::Environment;

/// A request is answered after this long with the rows so far, so that a silent node is a dead one.
const REPLY_INTERVAL: Duration = Duration::from_millis(250);
const REPLY_BYTES: usize = 2 << 20;
/// A task that nobody has asked after for this long has lost its query.
const ABANDONED: Duration = Duration::from_secs(5);

type Requests = mpsc::UnboundedReceiver<oneshot::Sender<Reply>>;

/// The running tasks, by their ids.
#[derive(Default)]
pub(crate) struct Worker(Mutex<HashMap<u64, mpsc::UnboundedSender<oneshot::Sender<Reply>>>>);

impl DataFusionEngine {
    /// Answers a message from the engine of another node.
    pub fn answer(&self, gateway: &Gateway, message: &[u8]) -> BoxFuture<'static, Bytes> {
        let ((reply, replied), tasks) = (oneshot::channel(), &mut *self.worker.0.lock());
        tasks.retain(|_, task| !task.is_closed());
        match (postcard::from_bytes(message), threads()) {
            (Ok(Request::Start { id, release, task, broadcasts }), Ok(threads)) if release == RELEASE => {
                let (sender, requests) = mpsc::unbounded_channel();
                _ = sender.send(reply);
                tasks.insert(id, sender);
                threads.spawn(self.clone().work(gateway.clone(), task, broadcasts, requests));
            }
            (Ok(Request::More(id)), _) => drop(tasks.get(&id).map(|task| task.send(reply))),
            (Ok(Request::Stop(id)), _) => drop(tasks.remove(&id)),
            _ => {}
        }
        replied
            .map(|reply| reply.ok().and_then(|reply| postcard::to_stdvec(&reply).ok()).unwrap_or_default().into())
            .boxed()
    }

    /// Any failure just ends it, which the query's node learns from its request.
    async fn work(self, gateway: Gateway, task: Bytes, broadcasts: Vec<Bytes>, mut requests: Requests) -> Option<()> {
        let Task { root, spans, at, arguments, style, limit } = postcard::from_bytes(&task).ok()?;
        let statement = gateway.reader_at(at).await.ok()?;
        let (mut batches, scans, reports) = {
            let environment = Arc::new(Environment::new(arguments, Context { style, ..Context::default() }));
            let supplies = Vec::from_iter(spans.into_iter().map(Supply::Spans));
            let broadcasts =
                Vec::from_iter(broadcasts.into_iter().map(|bytes| async move { decode(&bytes) }.boxed().shared()));
            let mut builder =
                Builder { broadcasts: &broadcasts, limit, ..Builder::new(&self, &statement, environment, &supplies) };
            (self.spawn(builder.share(&root).ok()?, false).ok()?, builder.scans, builder.reports)
        };
        loop {
            let reply = timeout(ABANDONED, requests.recv()).await.ok()??;
            let (deadline, mut ready, mut bytes, mut has_ended) =
                (Instant::now() + REPLY_INTERVAL, Vec::new(), 0, false);
            while bytes < REPLY_BYTES
                && !has_ended
                && let Ok(next) = timeout_at(deadline, batches.try_next()).await
            {
                let batch = next.ok()?;
                (bytes, has_ended) =
                    (bytes + batch.as_ref().map_or(0, |batch| batch.get_array_memory_size()), batch.is_none());
                ready.extend(batch);
            }
            let account = has_ended.then(|| Account::of(&scans, &reports));
            reply.send(Reply { batches: encode(&ready).ok()?, account }).ok().filter(|()| !has_ended)?;
        }
    }
}
