//! Table locks: a statement's use of a table, and a schema change's recall of it.

use bytes::Bytes;
use futures::future::try_join_all;
use smallvec::SmallVec;
use weft_kv::{Columns, NodeId, Row, Timestamp};
use weft_replica::protocol::{GatewayRequest, GatewayResponse, Incarnation, Read, Recall, Service, TxnId};
use weft_replica::timing::{HEARTBEAT, POLL};
use weft_replica::within;

use super::Access;
use crate::deadlock::Wait;
use crate::locking::LockTimer;
use crate::transaction::Footprint;
use crate::{Gateway, LockMode, LockWait, Statement, Transaction, TxnError, TxnResult, system};

pub(crate) struct Announced {
    /// The commit must be above this.
    pub floor: Timestamp,
    /// The read of who holds a lease, which the commit must validate.
    pub holders: Read,
}

/// What stands between a statement and its tables.
enum Hindrance {
    None,
    Changes(Vec<TxnId>, tokio::sync::oneshot::Receiver<()>),
    /// The catalog may have changed since the snapshot.
    Doubt,
}

impl Statement {
    /// Takes PostgreSQL's table locks for a statement, to the end of the transaction. It stays on this node, and waits
    /// only for a schema change. Gives `Restart` if the catalog has changed since the statement was planned.
    #[inline]
    pub async fn use_objects(&self, objects: &[(u32, Access)]) -> TxnResult<()> {
        match self.try_use(objects) {
            Hindrance::None => Ok(()),
            hindrance => Box::pin(self.use_after(hindrance, objects)).await,
        }
    }

    fn try_use(&self, objects: &[(u32, Access)]) -> Hindrance {
        let (gateway, state) = (self.gateway(), &mut *self.transaction().state());
        let is_held =
            |&(object, access): &(u32, Access)| state.objects.iter().any(|held| held.0 == object && held.1 >= access);
        let wanted: SmallVec<[_; 4]> = objects.iter().copied().filter(|object| !is_held(object)).collect();
        if wanted.is_empty() {
            return Hindrance::None;
        }
        // A reader needs no lock: its definitions and their storage stay as they were at its snapshot.
        let id = if state.is_read_only { state.footprint.id } else { Some(state.id(gateway)) };
        let mut registry = gateway.0.registry.lock();
        let changes = registry.changes_against(id, &state.objects, &wanted);
        if !changes.is_empty() {
            return Hindrance::Changes(changes, registry.watch());
        }
        let Some(id) = id.filter(|_| !state.is_read_only) else { return Hindrance::None };
        state.objects.extend(wanted);
        registry.set_objects(id, &state.objects);
        if registry.version == Some(self.catalog_version()) { Hindrance::None } else { Hindrance::Doubt }
    }

    async fn use_after(&self, mut hindrance: Hindrance, objects: &[(u32, Access)]) -> TxnResult<()> {
        let (gateway, txn) = (self.gateway(), self.transaction());
        // If this is cancelled or fails, the objects are on record although their definitions were never checked.
        let was_doomed = std::mem::replace(&mut txn.state().is_doomed, true);
        let mut wait = Wait::new(gateway, txn.state().id(gateway));
        let env = &*gateway.host().env;
        let mut deadline = env.now() + POLL;
        let (mut timer, limit) = (LockTimer::UNSTARTED, txn.state().lock_timeout);
        while let Hindrance::Changes(changes, ended) = hindrance {
            txn.state().is_doomed = was_doomed;
            match timer.patience(gateway, limit) {
                0 => return Err(TxnError::LockTimeout),
                patience => within(env, deadline.saturating_sub(env.now()).min(patience), ended).await,
            };
            if env.now() >= deadline {
                wait.examine(changes).await?;
                deadline = env.now() + POLL;
            }
            hindrance = self.try_use(objects);
            txn.state().is_doomed = true;
        }
        drop(wait);
        let now = gateway.time().await?.latest;
        let is_fixed = {
            let state = txn.state();
            state.staleness != crate::Staleness::None
                || state.is_read_only && state.statement > 1 && state.isolation != crate::Isolation::ReadCommitted
        };
        let is_current = is_fixed || gateway.catalog_at(now).await?.version == self.catalog_version();
        match if is_current { Ok(()) } else { txn.move_snapshot(now).await } {
            // It can go on reading the past, as long as it never writes.
            Err(TxnError::Conflict) if objects.iter().all(|(_, access)| *access == Access::Read) => Ok(()),
            checked @ (Ok(()) | Err(TxnError::Restart)) => {
                txn.state().is_doomed = was_doomed;
                checked
            }
            failed => failed,
        }
    }

    /// Takes PostgreSQL's table lock for a schema change, on every node. Afterwards the snapshot is past every earlier
    /// writer of the object; that gives `Restart` if the catalog has changed meanwhile.
    pub async fn recall_object(&self, object: u32, recall: Recall) -> TxnResult<()> {
        let (gateway, txn) = (self.gateway(), self.transaction());
        if txn.state().recalled.iter().any(|held| held.0 == object && held.1 >= recall) {
            return Ok(());
        }
        self.lock_names(system::OBJECTS, &[system::key(&[object.into()])], LockMode::Update, LockWait::Block).await?;
        let id = txn.state().id(gateway);
        let (holders, _) = gateway.lease_holders().await?;
        txn.state().footprint.notify(&holders);
        let (mut timer, limit) = (LockTimer::UNSTARTED, txn.state().lock_timeout);
        timer.patience(gateway, limit);
        for holder in holders {
            let mut wait = Wait::new(gateway, id);
            while let Some(GatewayResponse::WaitsFor(users)) =
                gateway.tell(holder, GatewayRequest::Recall { txn: id, object, recall }).await?
            {
                if users.is_empty() {
                    break;
                }
                if timer.patience(gateway, limit) == 0 {
                    return Err(TxnError::LockTimeout);
                }
                wait.examine(users).await?;
            }
        }
        let moved = txn.move_snapshot(gateway.time().await?.latest).await;
        if matches!(moved, Ok(()) | Err(TxnError::Restart)) {
            txn.state().recalled.push((object, recall));
        }
        moved
    }

    /// The transaction writes catalog rows: its commit becomes the new catalog version on all nodes at once.
    pub fn change_catalog(&self) {
        self.transaction().state().changes_catalog = true;
    }
}

impl Transaction {
    /// Schema changes commit one at a time, but the version row is not read, so they do not conflict over it.
    pub(crate) async fn write_catalog_version(&self) -> TxnResult<()> {
        let statement = match &mut *self.state() {
            state if state.changes_catalog => Statement::begin(self, state),
            _ => return Ok(()),
        };
        let key = system::key(&[]);
        statement
            .lock_names(system::CATALOG_VERSION, std::slice::from_ref(&key), LockMode::Update, LockWait::Block)
            .await?;
        statement.put(system::CATALOG_VERSION, key, Row::default())
    }
}

impl Footprint {
    fn notify(&mut self, holders: &[Incarnation]) {
        self.notified.extend(holders);
        self.notified.sort_unstable();
        self.notified.dedup();
    }
}

impl Gateway {
    pub(crate) async fn announce(
        &self,
        txn: TxnId,
        objects: &[(u32, Recall)],
        deadline: Timestamp,
        footprint: &mut Footprint,
    ) -> TxnResult<Announced> {
        loop {
            let (holders, at) = self.lease_holders().await?;
            footprint.notify(&holders);
            let request = GatewayRequest::Announce { txn, objects: objects.to_vec(), deadline };
            let mut replies = Vec::new();
            holders.into_iter().for_each(|holder| replies.push(self.tell(holder, request.clone())));
            let (mut floor, mut is_complete) = (at, true);
            for reply in try_join_all(replies).await? {
                match reply {
                    Some(GatewayResponse::Announced(vouched)) => floor = floor.max(vouched),
                    Some(_) => return Err(TxnError::Conflict),
                    None => is_complete = false,
                }
            }
            if is_complete {
                let holders = Read {
                    storage: system::LEASES,
                    span: system::span(),
                    columns: Columns::EXISTENCE,
                    at,
                    sought: None,
                    is_inherited: false,
                };
                return Ok(Announced { floor, holders });
            }
        }
    }

    pub(crate) fn finish_change(&self, txn: TxnId, notified: Vec<Incarnation>) {
        for holder in notified {
            if holder == self.host().incarnation() {
                self.0.registry.lock().end_change(txn);
            } else {
                let gateway = self.clone();
                self.spawn(async move { drop(gateway.ask(holder, GatewayRequest::Finished(txn)).await) });
            }
        }
    }

    /// Gives the transactions that still use the object after a short wait.
    pub(crate) async fn answer_recall(&self, txn: TxnId, object: u32, recall: Recall) -> Vec<TxnId> {
        let (env, gateway) = (&*self.host().env, self.host().incarnation());
        let deadline = env.now() + POLL;
        loop {
            let ended = {
                let mut registry = self.0.registry.lock();
                let users = registry.recall(txn, object, recall).into_iter().map(|number| TxnId { number, gateway });
                let users: Vec<_> = users.filter(|user| *user != txn).collect();
                if users.is_empty() || env.now() >= deadline {
                    return users;
                }
                registry.watch()
            };
            within(env, deadline.saturating_sub(env.now()), ended).await;
        }
    }

    /// Like [`Gateway::broadcast`], but a node that does not answer is waited out: it loses its lease, commits nothing
    /// more under it, and finds that [`Gateway::lease_epoch`] has changed.
    pub async fn broadcast_or_depose(&self, message: Bytes) -> TxnResult<Vec<(NodeId, Bytes)>> {
        let mut answers = self.broadcast(message.clone()).await;
        if answers.len() < self.host().directory().nodes.len() {
            let (mut silent, _) = self.lease_holders().await?;
            silent.retain(|holder| answers.iter().all(|(node, _)| *node != holder.node));
            for holder in silent {
                let request = GatewayRequest::Message(Service::Sessions, message.clone());
                if let Some(GatewayResponse::Message(answer)) = self.tell(holder, request).await? {
                    answers.push((holder.node, answer));
                }
            }
        }
        Ok(answers)
    }

    async fn lease_holders(&self) -> TxnResult<(Vec<Incarnation>, Timestamp)> {
        let at = self.time().await?.latest;
        let rows = self.read_all(system::LEASES, system::span(), at).await?;
        Ok((rows.iter().map(|(key, ..)| system::lease_holder(key)).collect(), at))
    }

    /// Asks until the holder answers. `None` if it lost its lease instead.
    async fn tell(&self, holder: Incarnation, request: GatewayRequest) -> TxnResult<Option<GatewayResponse>> {
        loop {
            let response = self.ask(holder, request.clone()).await;
            if response.is_some() || self.revoke(holder).await? {
                return Ok(response);
            }
            self.host().env.sleep(HEARTBEAT).await;
        }
    }
}
