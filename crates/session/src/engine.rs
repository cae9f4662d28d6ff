//! What all the sessions of a node share.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use pgwire::api::auth::sasl::scram::ScramSecret;
use tokio_util::task::AbortOnDropHandle;
use weft_batch::DataFusionEngine;
use weft_catalog::{CatalogStore, SUPERUSER};
use weft_ddl::Jobs;
use weft_system::{Activity, System};
use weft_txn::{Gateway, NodeStatus, Service};
use weft_types::{SqlResult, TimestampTz, sql_error};

use crate::plan_cache::PlanCache;
use crate::presence::{Message, Origin, Presence};
use crate::{Session, Shutdown, Statistics, login, password};

/// A process id is a node's number, then this many bits that tell its sessions apart.
const SESSION_BITS: u32 = 20;
const SESSIONS_MAX: usize = 10_000;

/// What a node takes before it does any work.
const PROGRAM_BYTES: usize = 96 << 20;
/// With less, even a query that spills fails.
const WORKING_BYTES_MIN: usize = 128 << 20;

pub struct EngineConfig {
    /// The superuser's password, on the node that founds the cluster.
    pub first_password: Option<String>,
    /// What queries may hold in memory together.
    pub memory_bytes: u64,
    /// A statement that takes this long is logged.
    pub slow_statement: Option<std::time::Duration>,
}

/// What a client needs to cancel a session's statement, through any node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CancelKey {
    pub process_id: i32,
    pub secret: i32,
}

pub struct Engine {
    pub(crate) gateway: Gateway,
    pub(crate) store: CatalogStore,
    pub(crate) executor: weft_exec::Engine,
    pub(crate) plans: PlanCache,
    pub(crate) system: Arc<System>,
    pub statistics: Arc<Statistics>,
    jobs: Jobs,
    _sweeper: AbortOnDropHandle<()>,
    memory_bytes: usize,
    sessions: Mutex<Sessions>,
}

#[derive(Default)]
struct Sessions {
    open: HashMap<i32, (CancelKey, Arc<Presence>)>,
    last_number: i32,
    is_closed: bool,
}

impl Engine {
    /// Creates the catalog if the node founds the cluster, and otherwise waits for it.
    pub async fn open(gateway: Gateway, config: EngineConfig) -> SqlResult<Arc<Engine>> {
        System::install();
        let verifier = config.first_password.as_deref().map(password::verifier).transpose()?;
        let store = CatalogStore::open(gateway.clone(), verifier).await?;
        let memory_bytes = usize::try_from(config.memory_bytes).unwrap_or(usize::MAX);
        weft_parser::limit_memory(memory_bytes);
        weft_functions::limit_memory(memory_bytes);
        // The rest is for the page cache and the write buffers.
        let budget = Arc::new(weft_exec::Budget::new(
            memory_bytes.saturating_sub(PROGRAM_BYTES).max(memory_bytes.min(WORKING_BYTES_MIN)) / 5 * 3,
        ));
        let batch = Arc::new(DataFusionEngine::new(budget.clone())?);
        let executor = weft_exec::Engine::new(store.clone(), Some(batch.clone()), budget)
            .with_routines(Arc::<weft_routine::Library>::default());
        let (plans, sessions) = Default::default();
        let jobs = Jobs { store: store.clone(), engine: executor.clone() };
        jobs.sweep(|node| node == gateway.node_id()).await?;
        gateway.host().env.spawn(Box::pin(weft_table::describe_directories(store.clone())));
        let _sweeper = AbortOnDropHandle::new(tokio::spawn(jobs.clone().watch()));
        let system = Arc::new(System::new(store.clone(), executor.clone()));
        let statistics = Arc::new(Statistics::new(config.slow_statement));
        let engine = Arc::new(Engine {
            gateway,
            store,
            executor,
            plans,
            system,
            statistics: statistics.clone(),
            jobs,
            _sweeper,
            memory_bytes,
            sessions,
        });
        let weak = Arc::downgrade(&engine);
        let worker = weak.clone();
        engine.gateway.set_messenger(
            Service::Stages,
            Arc::new(move |message| match worker.upgrade() {
                Some(engine) => batch.answer(&engine.gateway, &message),
                None => Box::pin(std::future::ready(Default::default())),
            }),
        );
        engine.gateway.set_messenger(
            Service::Sessions,
            Arc::new(move |message| {
                let sessions = weak.upgrade().map(|engine| {
                    Vec::from_iter(engine.sessions.lock().open.iter().map(|(id, open)| (*id, open.1.clone())))
                });
                Box::pin(std::future::ready(Message::answer(&message, sessions.into_iter().flatten(), &statistics)))
            }),
        );
        Ok(engine)
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn open_sessions(&self) -> usize {
        self.sessions.lock().open.len()
    }

    /// What a client must prove that it knows. For a user who cannot log in, it is something that nobody knows.
    pub async fn secret(&self, user: &str) -> SqlResult<ScramSecret> {
        let catalog = self.store.latest().await?;
        let verifier = |user| catalog.role(user).and_then(|role| role.scram_verifier.as_deref());
        let mock = || password::mock_secret(verifier(SUPERUSER).unwrap_or_default(), user);
        let has_expired =
            catalog.role(user).and_then(|role| role.valid_until).is_some_and(|until| until < TimestampTz::now().0);
        Ok(verifier(user).filter(|_| !has_expired).and_then(password::secret).unwrap_or_else(mock))
    }

    /// Starts a session for a user who has been authenticated.
    pub async fn connect(
        self: &Arc<Self>,
        user: &str,
        database: &str,
        settings: &[(String, String)],
        origin: Origin,
    ) -> SqlResult<Session> {
        let catalog = self.store.latest().await?;
        let missing = || sql_error!(INVALID_CATALOG_NAME, "database \"{database}\" does not exist");
        let database = catalog.database(database).ok_or_else(missing)?.clone();
        let unknown = || sql_error!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{user}\" does not exist");
        let role = catalog.role(user).ok_or_else(unknown)?.clone();
        let others = if login::is_limited(&role, &database) {
            Message::Activities.broadcast(&self.gateway).await
        } else {
            Vec::new()
        };
        login::admit(&catalog, &role, &database, &others)?;
        let (registration, Origin { client, server, is_encrypted }) = (self.register()?, origin);
        let (process_id, started) = (registration.key.process_id, TimestampTz::now().0);
        *registration.presence.activity.lock() = Activity {
            process_id,
            database: database.oid,
            role: role.oid,
            client,
            server,
            is_encrypted,
            started,
            ..Activity::default()
        };
        Session::new(registration, catalog, &role, &database, settings)
    }

    fn first_process_id(node: u64) -> i32 {
        (node as i32) << SESSION_BITS & i32::MAX
    }

    fn register(self: &Arc<Self>) -> SqlResult<Registration> {
        let mut sessions = self.sessions.lock();
        if sessions.is_closed {
            return Err(sql_error!(CANNOT_CONNECT_NOW, "the database system is shutting down"));
        }
        if sessions.open.len() >= SESSIONS_MAX {
            return Err(sql_error!(TOO_MANY_CONNECTIONS, "sorry, too many clients already"));
        }
        let process_id = loop {
            sessions.last_number = (sessions.last_number + 1) % (1 << SESSION_BITS);
            let process_id = Engine::first_process_id(self.gateway.node_id()) | sessions.last_number;
            if !sessions.open.contains_key(&process_id) {
                break process_id;
            }
        };
        let (key, presence) = (CancelKey { process_id, secret: rand::random() }, Arc::<Presence>::default());
        sessions.open.insert(process_id, (key, presence.clone()));
        Ok(Registration { engine: self.clone(), key, presence, temp_schema: None })
    }

    /// Cancels the statement of a session on this node. If the key is another node's, gives that node.
    pub async fn cancel(&self, key: CancelKey) -> SqlResult<Option<NodeStatus>> {
        let is_of = |node| Engine::first_process_id(node) >> SESSION_BITS == key.process_id >> SESSION_BITS;
        if !is_of(self.gateway.node_id()) {
            return Ok(self.gateway.nodes().into_iter().find(|node| is_of(node.id)));
        }
        if let Some((_, presence)) = self.sessions.lock().open.get(&key.process_id).filter(|(own, _)| *own == key) {
            presence.interrupt.cancel();
        }
        Ok(None)
    }

    /// Refuses new sessions and tells the open ones to end.
    pub fn shut_down(&self, shutdown: Shutdown) {
        let mut sessions = self.sessions.lock();
        sessions.is_closed = true;
        sessions.open.values().for_each(|(_, presence)| presence.interrupt.shut_down(shutdown));
    }
}

/// A session's place in the engine, which it gives up when dropped.
pub(crate) struct Registration {
    pub engine: Arc<Engine>,
    pub key: CancelKey,
    pub presence: Arc<Presence>,
    pub temp_schema: Option<weft_types::Oid>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let (engine, process_id) = (self.engine.clone(), self.key.process_id);
        let Some(schema) = self.temp_schema else { return drop(engine.sessions.lock().open.remove(&process_id)) };
        // The schema is named after the process, so no other session may take the number until it is gone.
        tokio::spawn(async move {
            while engine.jobs.drop_temporary_schema(schema).await.is_err() {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
            engine.sessions.lock().open.remove(&process_id);
        });
    }
}
