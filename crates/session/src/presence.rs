//! What the rest of the cluster can see of a session and do to it, and the messages that ask.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI8};

use bytes::Bytes;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_catalog::txn_error;
use weft_system::{Activity, HeldLock};
use weft_txn::Gateway;
use weft_types::{Oid, SqlResult, TimestampTz};

use crate::interrupt::Interrupt;
use crate::{Block, Shutdown, Statistics};

const QUERY_BYTES_MAX: usize = 1023;
/// A client that does not read its notifications is disconnected once it has this many waiting.
const INBOX_MAX: usize = 1 << 20;

/// Where a client connects from, and to.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub client: Option<SocketAddr>,
    pub server: Option<SocketAddr>,
    pub is_encrypted: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notification {
    pub process_id: i32,
    pub channel: String,
    pub payload: String,
}

#[derive(Default)]
pub(crate) struct Presence {
    pub interrupt: Arc<Interrupt>,
    pub activity: Mutex<Activity>,
    /// [`ACTIVE`], or else how its transaction stood when it last went idle.
    state: AtomicI8,
    pub channels: Mutex<Vec<String>>,
    inbox: Mutex<Vec<Notification>>,
    has_mail: AtomicBool,
    pub mail_waker: AtomicWaker,
}

const ACTIVE: i8 = -1;

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Activities,
    Statements {
        resets: bool,
    },
    Signal {
        process_id: i32,
        terminates: bool,
    },
    /// Asks for the other sessions that hold the key in a conflicting mode.
    Rivals {
        database: Oid,
        process_id: i32,
        lock: HeldLock,
    },
    Notify {
        database: Oid,
        notifications: Vec<Notification>,
    },
}

impl Presence {
    #[inline]
    pub fn note_query(&self, text: &str, at: TimestampTz, transaction_start: TimestampTz) {
        let mut activity = self.activity.lock();
        activity.query.clear();
        activity.query.push_str(&text[..text.floor_char_boundary(QUERY_BYTES_MAX)]);
        (activity.query_start, activity.transaction_start) = (Some(at.0), Some(transaction_start.0));
        self.state.store(ACTIVE, Relaxed);
    }

    #[inline]
    pub fn note_idle(&self, block: Block) {
        self.state.store(block as i8, Relaxed);
    }

    pub fn describe(&self) -> Activity {
        let (activity, state) = (self.activity.lock().clone(), self.state.load(Relaxed));
        let names = ["active", "idle", "idle in transaction", "idle in transaction (aborted)"];
        let transaction_start = activity.transaction_start.filter(|_| state != Block::None as i8);
        Activity { state: names[(state - ACTIVE) as usize].into(), transaction_start, ..activity }
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Acquire)
    }

    pub fn take_mail(&self) -> Vec<Notification> {
        let mut inbox = self.inbox.lock();
        self.has_mail.store(false, Release);
        std::mem::take(&mut inbox)
    }

    fn deliver(&self, notifications: &[Notification]) {
        let (channels, mut inbox) = (self.channels.lock(), self.inbox.lock());
        inbox.extend(notifications.iter().filter(|own| channels.contains(&own.channel)).cloned());
        if inbox.len() > INBOX_MAX {
            inbox.clear();
            self.interrupt.shut_down(Shutdown::Now);
        } else if !inbox.is_empty() {
            self.has_mail.store(true, Release);
            self.mail_waker.wake();
        }
    }
}

fn encode(message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(message).expect("messages can be serialized").into()
}

fn decode_all<N, T: DeserializeOwned>(answers: &[(N, Bytes)]) -> Vec<T> {
    answers.iter().filter_map(|(_, answer)| postcard::from_bytes::<Vec<T>>(answer).ok()).flatten().collect()
}

impl Message {
    /// The answers of all live nodes, one after another.
    pub async fn broadcast<T: DeserializeOwned>(&self, gateway: &Gateway) -> Vec<T> {
        decode_all(&gateway.broadcast(encode(self)).await)
    }

    /// See [`Gateway::broadcast_or_depose`].
    pub async fn broadcast_or_depose<T: DeserializeOwned>(&self, gateway: &Gateway) -> SqlResult<Vec<T>> {
        Ok(decode_all(&gateway.broadcast_or_depose(encode(self)).await.map_err(txn_error)?))
    }

    /// Acts on a message for this node's sessions, and gives the answer.
    pub fn answer(
        message: &[u8],
        sessions: impl Iterator<Item = (i32, Arc<Presence>)>,
        statistics: &Statistics,
    ) -> Bytes {
        match postcard::from_bytes(message) {
            Ok(Message::Activities) => encode(&Vec::from_iter(sessions.map(|(_, presence)| presence.describe()))),
            Ok(Message::Statements { resets }) => {
                if resets {
                    statistics.reset();
                }
                encode(&statistics.statuses())
            }
            Ok(Message::Signal { process_id, terminates }) => {
                let signal = |(_, presence): (_, Arc<Presence>)| {
                    if terminates { presence.interrupt.shut_down(Shutdown::Now) } else { presence.interrupt.cancel() }
                };
                encode(&Vec::from_iter(sessions.filter(|session| session.0 == process_id).map(signal)))
            }
            Ok(Message::Rivals { database, process_id, lock }) => {
                let conflicts = |held: &HeldLock| held.key == lock.key && !(held.is_shared && lock.is_shared);
                let rivals = sessions.filter(|session| session.0 != process_id).filter(|(_, presence)| {
                    let activity = presence.activity.lock();
                    activity.database == database && activity.locks.iter().any(conflicts)
                });
                encode(&Vec::from_iter(rivals.map(drop)))
            }
            Ok(Message::Notify { database, notifications }) => {
                sessions
                    .filter(|(_, presence)| presence.activity.lock().database == database)
                    .for_each(|(_, presence)| presence.deliver(&notifications));
                Bytes::new()
            }
            Err(_) => Bytes::new(),
        }
    }
}
