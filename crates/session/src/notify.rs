//! LISTEN, UNLISTEN and NOTIFY, which take effect when their transaction commits.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use itertools::Itertools;
use weft_catalog::txn_error;
use weft_txn::{AdvisoryLocks, LockWait};
use weft_types::{NAME_BYTES_MAX, SqlResult, sql_error};

use crate::presence::{Message, Notification};
use crate::shared::Shared;
use crate::{Client, Session};

const PAYLOAD_BYTES_MAX: usize = 7999;

pub(crate) enum Action {
    Listen(String),
    /// With an empty name, every channel.
    Unlisten(String),
    Notify(Notification),
}

impl Shared {
    pub fn defer(&self, action: Action) {
        self.state.lock().actions.push(action);
        self.note_loose_ends();
    }

    pub fn queue_notification(&self, channel: &str, payload: &str) -> SqlResult<()> {
        let problem = match channel.len() {
            0 => "channel name cannot be empty",
            length if length > NAME_BYTES_MAX => "channel name too long",
            _ if payload.len() > PAYLOAD_BYTES_MAX => "payload string too long",
            _ => {
                self.defer(Action::Notify(Notification {
                    process_id: self.process_id,
                    channel: channel.into(),
                    payload: payload.into(),
                }));
                return Ok(());
            }
        };
        Err(sql_error!(INVALID_PARAMETER_VALUE, "{problem}"))
    }

    /// A transaction that notifies holds this lock from before its commit until every node has its notifications, so all
    /// listeners hear them in the order of the commits.
    pub async fn turn_to_notify(&self) -> SqlResult<Option<AdvisoryLocks>> {
        if !self.state.lock().actions.iter().any(|action| matches!(action, Action::Notify(_))) {
            return Ok(None);
        }
        // The names of users' locks are longer.
        let (turn, name) = (self.gateway.advisory_locks(self.process_id), self.database_oid.to_be_bytes().into());
        turn.lock(&[name], false, LockWait::Block).await.map_err(txn_error)?;
        Ok(Some(turn))
    }

    /// Carries out the actions of a transaction that has committed.
    pub async fn perform(&self, actions: Vec<Action>) {
        let mut notifications = Vec::new();
        for action in actions {
            let mut channels = self.presence.channels.lock();
            match action {
                Action::Listen(channel) if channels.contains(&channel) => {}
                Action::Listen(channel) => channels.push(channel),
                Action::Unlisten(channel) => channels.retain(|own| !channel.is_empty() && *own != channel),
                Action::Notify(notification) => notifications.push(notification),
            }
        }
        if !notifications.is_empty() {
            let notifications = notifications.into_iter().unique().collect();
            Message::Notify { database: self.database_oid, notifications }.broadcast::<()>(&self.gateway).await;
        }
    }
}

impl Session {
    /// Waits for `input` from the client. Gives false if, between transactions, a notification comes first.
    pub async fn wait_for_input(&mut self, input: impl Future<Output = SqlResult<()>>) -> SqlResult<bool> {
        let presence = (self.has_listened && !self.transaction.is_open).then(|| self.shared.presence.clone());
        let mut input = pin!(input);
        let either = poll_fn(|context| match (input.as_mut().poll(context), &presence) {
            (Poll::Pending, Some(presence)) => {
                presence.mail_waker.register(context.waker());
                if presence.has_mail() { Poll::Ready(Ok(false)) } else { Poll::Pending }
            }
            (polled, _) => polled.map_ok(|()| true),
        });
        self.wait_for_client(either).await
    }

    #[inline]
    pub fn send_notifications(&self, client: &mut dyn Client) {
        if self.has_listened && !self.transaction.is_open {
            self.shared.presence.take_mail().iter().for_each(|notification| client.notification(notification));
        }
    }
}
