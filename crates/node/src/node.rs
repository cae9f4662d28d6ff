//! Starting and stopping a node.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use weft_replica::protocol::Lane;
use weft_replica::{Directory, Driver, Host, HostOptions, NodeInfo};
use weft_store::log::{Log, SegmentFolder};
use weft_store::{FileBackend, Store, StoreError, StoreOptions, catch_damage};
use weft_txn::Gateway;

use crate::data_folder::{CLUSTER_KEY, DataFolder, Identity, LOG, ROWS};
use crate::disk::{Disk, Patient};
use crate::driving::Driving;
use crate::env::{RealEnv, Runtimes};
use crate::peer::{self, Greeting, Links, PeerTls, generate_secret};
use crate::repair::{is_damage, note_damage};

pub(crate) const SEGMENT_BYTES: u64 = 8 << 20;
/// Set aside for the program itself and for what is in passing, before the page cache gets its share.
const UNCACHED_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct NodeConfig {
    pub data: PathBuf,
    pub peer_listen: String,
    /// Where other nodes dial this one, if not at the address that it listens on.
    pub advertise: Option<String>,
    pub sql_address: String,
    pub zone: String,
    /// Peer addresses. With none, an empty folder founds a cluster.
    pub join: Vec<String>,
    /// If unset, it is the one in the folder, which a founding node generates.
    pub cluster_key: Option<String>,
    pub host: HostOptions,
    pub store: StoreOptions,
}

impl NodeConfig {
    /// A cluster of one, on a free loopback port.
    pub fn local(data: &Path) -> NodeConfig {
        NodeConfig {
            data: data.to_owned(),
            peer_listen: "127.0.0.1:0".into(),
            advertise: None,
            sql_address: String::new(),
            zone: "default".into(),
            join: Vec::new(),
            cluster_key: None,
            host: HostOptions::default(),
            store: StoreOptions::default(),
        }
    }

    /// Gives the write buffers and the page cache their shares of the node's memory.
    pub fn set_memory(&mut self, bytes: u64) {
        self.host.buffer_bytes = (bytes / 48).min(64 << 20) as usize;
        self.store.cache_bytes = (bytes.saturating_sub(UNCACHED_BYTES) / 3).max(bytes / 8) as usize;
    }
}

/// Binds a port for a tokio listener. `purpose` names it in the error.
pub fn listen(address: &str, purpose: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen for {purpose} on {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Dropping it stops the node as a crash would.
pub struct Node {
    gateway: Gateway,
    folder: Arc<DataFolder>,
    stop: CancellationToken,
    driver: Option<JoinHandle<()>>,
    failure: watch::Receiver<Option<String>>,
}

impl Node {
    /// Founds, joins or rejoins a cluster. It returns before there is a quorum; requests wait for one.
    pub async fn start(config: NodeConfig) -> Result<Node> {
        let listener = listen(&config.peer_listen, "peers")?;
        let bound = listener.local_addr()?;
        ensure!(
            config.advertise.is_some() || !bound.ip().is_unspecified(),
            "other nodes cannot dial {bound}: name this machine's address with --advertise"
        );
        let peer_address = config.advertise.clone().unwrap_or(bound.to_string());
        let mut info = NodeInfo {
            id: 0,
            boot: 1,
            zone: config.zone.clone(),
            sql_address: config.sql_address.clone(),
            peer_address,
        };
        let folder = Arc::new(DataFolder::open(&config.data)?);
        let (mut identity, tls, known) = identify(&folder, &config, &info).await?;

        // A node that has run must not start afresh: it would have forgotten its votes.
        let is_new = identity.boot == 0;
        if !is_new {
            require_files(&folder)?;
        }
        let stop = CancellationToken::new();
        let on_failure = stop.clone().drop_guard();
        let unreadable = || format!("cannot open the data folder {}", config.data.display());
        let disk = Disk::open(&config.data, stop.clone()).with_context(unreadable)?;
        let rows = File::options().read(true).write(true).create(is_new).open(folder.path_of(ROWS));
        let rows = Patient(FileBackend::new(rows.with_context(unreadable)?), disk.clone());
        let store = catch_damage(|| Store::open(rows, config.store)).with_context(unreadable)?;
        let segments = Patient(SegmentFolder::new(folder.path_of(LOG))?, disk.clone());
        let log = Log::open(Box::new(segments), SEGMENT_BYTES).with_context(unreadable)?;
        identity.boot += 1;
        disk.with_room(|| {
            folder.save_identity(&identity).map_err(|error| error.downcast().unwrap_or_else(std::io::Error::other))
        })
        .with_context(unreadable)?;
        (info.id, info.boot) = (identity.node, identity.boot);

        let runtimes =
            Runtimes { main: Handle::current(), urgent: start_urgent_runtime(stop.clone())?, stop: stop.clone() };
        let greeting = Greeting { cluster: Some(identity.cluster.clone()), from: info.id, to: 0 };
        let links = Links::new(runtimes.clone(), tls.clone(), greeting.clone());
        let env = Arc::new(RealEnv {
            runtimes: runtimes.clone(),
            links,
            driving: Driving::default(),
            data: config.data.clone(),
        });
        let driver = Driver::open(env.clone(), info, known, config.host, store, log).with_context(unreadable)?;
        let host = driver.host().clone();
        let gateway = Gateway::start(host.clone());
        peer::serve(listener, runtimes.clone(), tls, greeting, gateway.clone())?;
        let ((report, failure), own_folder) = (watch::channel(None), folder.clone());
        let driver = std::thread::Builder::new().name("raft".into()).spawn(move || {
            if let Err(error) = env.driving.run(driver, &env.runtimes.stop) {
                if is_damage(&error) {
                    let _ = note_damage(&own_folder, &error.to_string());
                }
                report.send_replace(Some(error.to_string()));
                env.runtimes.stop.cancel();
            }
        })?;
        host.start_tasks();
        runtimes.spawn(Lane::Requests, disk.watch(host.clone(), folder.path_of(ROWS)));
        runtimes.spawn(Lane::Requests, remember_nodes(host, folder.clone(), identity));
        on_failure.disarm();
        Ok(Node { gateway, folder, stop, driver: Some(driver), failure })
    }

    pub fn gateway(&self) -> Gateway {
        self.gateway.clone()
    }

    pub fn host(&self) -> &Host {
        self.gateway.host()
    }

    pub fn folder(&self) -> &DataFolder {
        &self.folder
    }

    /// Ends when the node has had to stop, as after a failed write to its disk.
    pub async fn failure(&self) -> anyhow::Error {
        let reason = self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        anyhow!("the node has stopped: {}", reason.unwrap_or_default())
    }

    pub async fn decommissioned(&self) {
        while !self.host().is_retired() {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Gives up what the other nodes would otherwise have to wait out: the lease on definitions, and leadership.
    pub async fn retire(&self) {
        const PATIENCE: Duration = Duration::from_secs(3);
        let _ = tokio::time::timeout(PATIENCE / 3, self.gateway.surrender_lease()).await;
        let deadline = Instant::now() + PATIENCE;
        while self.host().hand_over_all() > 0 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(driver) = self.driver.take() {
            driver.thread().unpark();
            let _ = driver.join();
        }
    }
}

/// redb and the log would take what is missing or empty for a new node's.
pub(crate) fn require_files(folder: &DataFolder) -> Result<(), StoreError> {
    let has_rows = folder.path_of(ROWS).metadata().is_ok_and(|file| file.len() > 0);
    let has_log = folder.path_of(LOG).read_dir().is_ok_and(|mut segments| segments.next().is_some());
    match [(ROWS, has_rows), (LOG, has_log)].into_iter().find(|(_, is_there)| !is_there) {
        Some((name, _)) => Err(StoreError::Damaged(format!("{} is missing or empty", folder.path_of(name).display()))),
        None => Ok(()),
    }
}

/// Reads who this node is, or makes it somebody: by founding a cluster or by joining one.
pub(crate) async fn identify(
    folder: &DataFolder,
    config: &NodeConfig,
    info: &NodeInfo,
) -> Result<(Identity, PeerTls, Directory)> {
    let existing = folder.identity()?;
    let is_founding = existing.is_none() && config.join.is_empty();
    let key = match config.cluster_key.clone().map_or_else(|| folder.read(CLUSTER_KEY), |key| Ok(Some(key)))? {
        Some(key) => key,
        None if is_founding => {
            let key = generate_secret();
            folder.write(CLUSTER_KEY, &key)?;
            key
        }
        None => bail!("WEFT_CLUSTER_KEY is not set: it must be the cluster key that the other nodes have"),
    };
    let tls = PeerTls::new(&key)?;
    if let Some(identity) = existing {
        ensure!(
            identity.key_fingerprint == tls.key_fingerprint,
            "wrong cluster key: WEFT_CLUSTER_KEY is not the key that {} was created with",
            config.data.display()
        );
        let known = Directory::new(identity.nodes.clone());
        return Ok((identity, tls, known));
    }
    let seeds: Vec<_> = config.join.iter().filter(|seed| **seed != info.peer_address).cloned().collect();
    let (cluster, node, known) = match is_founding {
        true => (generate_secret(), 1, Directory::new([])),
        false => peer::join(&tls, &seeds, info.clone()).await?,
    };
    let identity = Identity::new(cluster, tls.key_fingerprint.clone(), node, known.nodes.values().cloned().collect());
    folder.save_identity(&identity)?;
    Ok((identity, tls, known))
}

fn start_urgent_runtime(stop: CancellationToken) -> Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("heartbeats".into()).spawn(move || runtime.block_on(stop.cancelled()))?;
    Ok(handle)
}

/// Keeps the node list in the identity file current, since a node with no replica has no other copy.
async fn remember_nodes(host: Arc<Host>, folder: Arc<DataFolder>, mut identity: Identity) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let nodes: Vec<_> = host.directory().nodes.values().cloned().collect();
        if nodes != identity.nodes {
            identity.nodes = nodes;
            let (folder, identity) = (folder.clone(), identity.clone());
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || folder.save_identity(&identity)).await {
                tracing::warn!("{error:#}");
            }
        }
    }
}
