//! Finds damage in the background, and repairs it from the other nodes.
//!
//! A node with damaged files may have lost votes and entries that it promised to keep, so it must not go on under its
//! id. It sets its files aside and joins again as a new node, and the cluster rebuilds the replicas of the old one.
//! The cluster agrees only once the old node is down and every split still has a leader and a majority.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;
use weft_kv::Span;
use weft_replica::NodeInfo;
use weft_store::{StoreError, Verified};
use weft_txn::Gateway;

use crate::data_folder::{DataFolder, Identity, LOG, ROWS};
use crate::node::identify;
use crate::{Node, NodeConfig, peer};

/// Holds the files of the old node until it has been replaced.
const SET_ASIDE: &str = "damaged";
/// Says what was found, between the run that found it and the next.
const NOTE: &str = "damage.txt";
/// Each check rests this many times as long as it has worked.
const REST_RATIO: u32 = 100;
const FIRST_PASS: Duration = Duration::from_secs(5);
const PAGES_PASS_MIN: Duration = Duration::from_secs(30);
const COMPARISON_PASS_MIN: Duration = Duration::from_secs(600);
const PAGES_AT_ONCE: usize = 1_024;

pub(crate) fn is_damage(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref()).any(StoreError::is_damage)
}

/// Has the next start ask for the node to be replaced.
pub(crate) fn note_damage(folder: &DataFolder, damage: &str) -> Result<()> {
    folder.write(NOTE, damage)
}

impl Node {
    /// Like [`Node::start`], but a node that has damaged files first asks to be replaced. It is for a process that runs
    /// just this node, and that some damage ends.
    pub async fn start_or_replace(config: NodeConfig) -> Result<Node> {
        let note = config.data.join(NOTE);
        weft_store::on_fatal_damage(move |damage| {
            tracing::error!("{damage}. Start the node again: it is then repaired, if other nodes have its data");
            let _ = fs::write(&note, damage.to_string());
            std::process::exit(1);
        });
        if let Ok(damage) = fs::read_to_string(config.data.join(NOTE)) {
            if let Err(error) = replace(&config, &damage).await {
                tracing::error!("the node goes on with damaged data: {error:#}");
            }
            fs::remove_file(config.data.join(NOTE))?;
        }
        match Node::start(config.clone()).await {
            Err(damage) if is_damage(&damage) => match replace(&config, &format!("{damage:#}")).await {
                Ok(()) => Node::start(config).await,
                Err(refusal) => Err(damage.context(format!("{refusal:#}"))),
            },
            started => started,
        }
    }

    /// Looks for damage, and ends once there is some and the cluster can do without this node. It should then start again.
    pub async fn needs_replacing(&self) -> Result<()> {
        let search = async {
            tokio::join!(read_pages(self.gateway()), compare_replicas(self.gateway()), self.clear_set_aside());
            std::future::pending().await
        };
        tokio::select! {
            never = search => never,
            noted = self.wait_until_spare() => noted,
        }
    }

    /// Whether it would ask to be replaced if it started again, and has anybody to ask.
    pub fn has_noted_damage(&self) -> bool {
        self.folder().path_of(NOTE).exists() && !self.host().peers().is_empty()
    }

    async fn wait_until_spare(&self) -> Result<()> {
        loop {
            // Uneven, so that two damaged nodes do not keep stopping together.
            sleep(Duration::from_millis(rand::random_range(200..600))).await;
            let Some(damage) = self.host().health.damage() else { continue };
            self.host().hand_over_all();
            if self.gateway().can_spare(self.host().id()).await {
                return note_damage(self.folder(), damage);
            }
        }
    }

    async fn clear_set_aside(&self) {
        let path = self.folder().path_of(SET_ASIDE);
        while path.exists() {
            sleep(FIRST_PASS).await;
            let old = fs::read_dir(&path).into_iter().flatten().flatten();
            let is_replaced =
                |name: &str| name.parse().is_ok_and(|id| self.host().directory().policy.retired.contains(&id));
            for folder in old.filter(|folder| folder.file_name().to_str().is_some_and(is_replaced)) {
                let _ = tokio::fs::remove_dir_all(folder.path()).await;
                tracing::info!("the replicas of the damaged node have been rebuilt");
            }
            let _ = fs::remove_dir(&path);
        }
    }
}

async fn replace(config: &NodeConfig, damage: &str) -> Result<()> {
    let folder = DataFolder::open(&config.data)?;
    let old = folder.identity()?.context("the data folder is empty")?;
    let (own, others): (Vec<_>, Vec<_>) = old.nodes.iter().cloned().partition(|node| node.id == old.node);
    ensure!(!others.is_empty(), "no other node has a copy, so restore a backup");
    tracing::warn!(node = old.node, damage, "asking the cluster to replace this node");
    // Its addresses may have changed, and a later boot's replace these.
    let info = NodeInfo { boot: 0, ..own.into_iter().next().context("the node is not in its own list")? };
    let (_, tls, _) = identify(&folder, config, &info).await?;
    let seeds: Vec<_> = others.into_iter().map(|node| node.peer_address).collect();
    let (cluster, node, known) =
        peer::join(&tls, &seeds, info).await.context("the cluster cannot do without this node now")?;
    ensure!(cluster == old.cluster, "the other nodes belong to another cluster now");
    let aside = folder.path_of(SET_ASIDE).join(old.node.to_string());
    fs::create_dir_all(&aside)?;
    for name in [ROWS, LOG].into_iter().filter(|name| folder.path_of(name).exists()) {
        fs::rename(folder.path_of(name), aside.join(name))?;
    }
    folder.save_identity(&Identity::new(cluster, old.key_fingerprint, node, known.nodes.into_values().collect()))?;
    tracing::warn!(old = old.node, new = node, "this node has a new id, and is fetching its replicas again");
    Ok(())
}

async fn read_pages(gateway: Gateway) {
    sleep(FIRST_PASS).await;
    let mut verified = Verified::default();
    loop {
        let (host, started) = (gateway.host().clone(), Instant::now());
        let step = tokio::task::spawn_blocking(move || (host.store().verify(&mut verified, PAGES_AT_ONCE), verified));
        let Ok((has_more, so_far)) = step.await else { return };
        if let Some((_, error)) = so_far.damaged.first() {
            return gateway.host().health.note_damage(&error.to_string());
        }
        verified = if has_more { so_far } else { Verified::default() };
        sleep((started.elapsed() * REST_RATIO).max(if has_more { Duration::ZERO } else { PAGES_PASS_MIN })).await;
    }
}

async fn compare_replicas(gateway: Gateway) {
    let host = gateway.host();
    loop {
        sleep(COMPARISON_PASS_MIN).await;
        let routes = host.directory().overlapping(&Span::all()).to_vec();
        for split in routes.iter().map(|route| &route.descriptor).filter(|split| split.voters.len() >= 3) {
            let started = Instant::now();
            // Replacing a node is costly, so a difference counts only if it is still there later.
            if let Some(storage) = gateway.dissent(split).await {
                sleep(FIRST_PASS).await;
                if gateway.dissent(split).await == Some(storage) {
                    let damage = format!(
                        "the rows of storage {} in split {} differ from the other replicas'",
                        storage.0, split.id
                    );
                    return host.health.note_damage(&damage);
                }
            }
            sleep(started.elapsed() * REST_RATIO).await;
        }
    }
}
