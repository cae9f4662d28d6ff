//! Has another node run a task, and fetches its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use parking_lot::Mutex;
use weft_kv::NodeId;
use weft_txn::{Gateway, Service};
use weft_types::{SqlResult, sql_error};

use super::{Account, Broadcast, RELEASE, Reply, Request, decode, encode, with_schema};

#[derive(Clone)]
pub(crate) struct Share {
    gateway: Gateway,
    pub node: NodeId,
    task: Bytes,
    broadcasts: Vec<Broadcast>,
    account: Arc<Mutex<Account>>,
}

/// Dropping it before the last reply stops the task.
struct Conversation {
    share: Share,
    id: u64,
    has_started: bool,
    has_ended: bool,
}

impl Share {
    pub fn new(gateway: &Gateway, node: NodeId, task: Bytes, broadcasts: &[Broadcast]) -> Share {
        Share { gateway: gateway.clone(), node, task, broadcasts: broadcasts.to_vec(), account: Arc::default() }
    }

    /// It is complete once the rows have ended.
    pub fn account(&self) -> Account {
        self.account.lock().clone()
    }

    pub fn rows(self, schema: SchemaRef) -> impl Stream<Item = SqlResult<RecordBatch>> + Send {
        let conversation = Conversation { share: self, id: rand::random(), has_started: false, has_ended: false };
        let replies = stream::try_unfold(conversation, |mut conversation| async move {
            let batches = conversation.next().await?;
            SqlResult::Ok(batches.map(|batches| (stream::iter(batches.into_iter().map(SqlResult::Ok)), conversation)))
        });
        replies.try_flatten().and_then(move |batch| std::future::ready(with_schema(&schema, &batch)))
    }

    async fn ask(&self, request: &Request) -> Option<Reply> {
        let message = Bytes::from(postcard::to_stdvec(request).ok()?);
        let answer = self.gateway.send(self.node, Service::Stages, message.clone()).await?;
        self.account.lock().sent_bytes += message.len() + answer.len();
        postcard::from_bytes(&answer).ok()
    }
}

impl Conversation {
    async fn next(&mut self) -> SqlResult<Option<Vec<RecordBatch>>> {
        let (share, mut request) = (&self.share, Request::More(self.id));
        if self.has_ended {
            return Ok(None);
        } else if !self.has_started {
            let mut broadcasts = Vec::new();
            for broadcast in share.broadcasts.clone() {
                broadcasts.push(encode(&broadcast.await?)?);
            }
            request = Request::Start { id: self.id, release: RELEASE.into(), task: share.task.clone(), broadcasts };
            self.has_started = true;
        }
        let failed = || {
            sql_error!(SERIALIZATION_FAILURE, "node {} could not finish its part of the query", share.node)
                .hint("Run the query again.")
        };
        let Reply { batches, account } = share.ask(&request).await.ok_or_else(failed)?;
        if let Some(account) = account {
            let mut own = share.account.lock();
            (*own, self.has_ended) = (Account { sent_bytes: own.sent_bytes + account.sent_bytes, ..account }, true);
        }
        decode(&batches).map(Some)
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        if self.has_started && !self.has_ended {
            let (share, stop) = (Share { broadcasts: Vec::new(), ..self.share.clone() }, Request::Stop(self.id));
            self.share.gateway.host().env.spawn(Box::pin(async move { drop(share.ask(&stop).await) }));
        }
    }
}
