//! The session as the system relations and functions see it.

use async_trait::async_trait;
use weft_system::{Activity, Backend, CursorStatus, HeldLock, PreparedStatus, SettingStatus};
use weft_types::{SqlResult, sql_error};

use crate::advisory::Advisory;
use crate::presence::Message;
use crate::shared::Shared;

#[async_trait]
impl Backend for Shared {
    fn settings(&self) -> Vec<SettingStatus> {
        self.state.lock().settings.statuses()
    }

    fn prepared_statements(&self) -> Vec<PreparedStatus> {
        self.state.lock().prepared.values().cloned().collect()
    }

    fn cursors(&self) -> Vec<std::sync::Arc<CursorStatus>> {
        self.state.lock().cursors.iter().filter_map(std::sync::Weak::upgrade).collect()
    }

    fn channels(&self) -> Vec<String> {
        self.presence.channels.lock().clone()
    }

    fn notify(&self, channel: &str, payload: &str) -> SqlResult<()> {
        self.queue_notification(channel, payload)
    }

    fn own_activity(&self) -> Activity {
        self.presence.describe()
    }

    async fn activities(&self) -> Vec<Activity> {
        let mut activities: Vec<Activity> = Message::Activities.broadcast(&self.gateway).await;
        activities.sort_by_key(|activity| activity.process_id);
        activities
    }

    async fn statements(&self, resets: bool) -> Vec<weft_system::StatementStatus> {
        Message::Statements { resets }.broadcast(&self.gateway).await
    }

    async fn signal(&self, process_id: i32, terminates: bool) -> bool {
        !Message::Signal { process_id, terminates }.broadcast::<()>(&self.gateway).await.is_empty()
    }

    async fn lock(&self, lock: HeldLock, waits: bool) -> SqlResult<bool> {
        self.note_loose_ends();
        let start = || Advisory::new(&self.gateway, self.presence.clone(), self.database_oid, self.process_id);
        let locking = self.advisory.get_or_init(start).lock(lock, waits);
        let limit = self.state.lock().settings.active().lock_timeout.filter(|_| waits);
        let Some(limit) = limit else { return locking.await };
        let expired = |_| sql_error!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout");
        tokio::time::timeout(limit, locking).await.map_err(expired)?
    }

    async fn unlock(&self, lock: Option<HeldLock>) -> SqlResult<bool> {
        let Some(advisory) = self.advisory.get() else { return Ok(false) };
        let was_held = match lock {
            Some(lock) => advisory.release(1, |own| *own == lock),
            None => advisory.release(usize::MAX, |own| !own.is_transactional),
        };
        advisory.settle().await.map(|()| was_held)
    }
}
