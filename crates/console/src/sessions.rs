//! The SQL sessions of those who are logged in.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio_postgres::Client;

/// Beyond this, the one that has been idle longest is closed.
const SESSIONS_MAX: usize = 100;
const IDLE_MAX: Duration = Duration::from_secs(15 * 60);
/// Here the node does the client's share of SCRAM, which is slow on purpose.
const LOGINS_AT_ONCE: usize = 1;

#[derive(Deserialize)]
pub struct Login {
    pub user: String,
    pub password: String,
    pub database: String,
}

pub type Connect = Box<dyn Fn(Login) -> BoxFuture<'static, Result<Client>> + Send + Sync>;

pub(crate) struct Sessions {
    connect: Connect,
    logins: Semaphore,
    /// By token, each with when it was last used.
    open: Mutex<HashMap<String, (Arc<Client>, Instant)>>,
}

impl Sessions {
    pub fn start(connect: Connect) -> Arc<Sessions> {
        let sessions = Arc::new(Sessions { connect, logins: Semaphore::new(LOGINS_AT_ONCE), open: Mutex::default() });
        tokio::spawn(close_idle(Arc::downgrade(&sessions)));
        sessions
    }

    /// Gives the token.
    pub async fn open(&self, login: Login) -> Result<String> {
        let _turn = self.logins.acquire().await?;
        let (client, token) = ((self.connect)(login).await?, hex::encode(rand::random::<[u8; 32]>()));
        let mut open = self.open.lock();
        if let Some(oldest) = open.values().map(|(_, used)| *used).min().filter(|_| open.len() >= SESSIONS_MAX) {
            open.retain(|_, (_, used)| *used > oldest);
        }
        open.insert(token.clone(), (Arc::new(client), Instant::now()));
        Ok(token)
    }

    pub fn find(&self, token: &str) -> Option<Arc<Client>> {
        let mut open = self.open.lock();
        let (client, used) = open.get_mut(token).filter(|(client, _)| !client.is_closed())?;
        *used = Instant::now();
        Some(client.clone())
    }

    pub fn close(&self, token: &str) {
        self.open.lock().remove(token);
    }
}

async fn close_idle(sessions: Weak<Sessions>) {
    loop {
        tokio::time::sleep(IDLE_MAX / 15).await;
        let Some(sessions) = sessions.upgrade() else { return };
        sessions.open.lock().retain(|_, (_, used)| used.elapsed() < IDLE_MAX);
    }
}
