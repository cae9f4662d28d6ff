//! The simulated nodes: starting, crashing and restarting them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use weft_kv::NodeId;
use weft_replica::protocol::{GatewayRequest, GatewayResponse, Request, Response};
use weft_replica::timing::{MILLISECOND, SECOND};
use weft_replica::{Balancing, Directory, Driver, Env, HostOptions, Nanos, NodeInfo, PolicyChange, within};
use weft_store::log::Log;
use weft_store::{Store, StoreOptions};
use weft_txn::Gateway;

use crate::disk::Disk;
use crate::network::{DRIFT_PPM_MAX, Network, SimulatedEnv};
use crate::world::{OUTSIDE, World};

/// Some moment in 2027.
pub const WALL_CLOCK: Nanos = 1_800_000_000 * SECOND;

pub struct Cluster {
    pub world: Arc<World>,
    pub network: Mutex<Network>,
    machines: Mutex<BTreeMap<NodeId, Machine>>,
    host_options: HostOptions,
    store_options: StoreOptions,
}

struct Machine {
    disk: Disk,
    boot: u32,
    /// How long the driver may take to get to its work.
    slowness: Nanos,
    running: Option<Running>,
    is_retired: bool,
}

#[derive(Clone)]
pub struct Running {
    pub env: Arc<SimulatedEnv>,
    pub gateway: Gateway,
}

fn info(id: NodeId, boot: u32) -> NodeInfo {
    NodeInfo { id, boot, zone: (id % 3).to_string(), sql_address: String::new(), peer_address: String::new() }
}

impl Cluster {
    pub fn new(world: &Arc<World>) -> Arc<Cluster> {
        let (buffer_bytes, stage_bytes) =
            (world.pick(&[8 << 10, 64 << 10, 1 << 20]), world.pick(&[1, 200, 1 << 20, 1 << 20]));
        let patience = world.pick(&[3, 20]) * SECOND;
        let latency = world.pick(&[MILLISECOND / 5, 2 * MILLISECOND, 15 * MILLISECOND]);
        Arc::new(Cluster {
            world: world.clone(),
            network: Mutex::new(Network { latency, ..Network::default() }),
            machines: Mutex::default(),
            host_options: HostOptions { buffer_bytes, stage_bytes, patience },
            store_options: StoreOptions {
                cache_bytes: world.pick(&[0, 1 << 20]),
                page_bytes: world.pick(&[100, 4_000]),
            },
        })
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.machines.lock().keys().copied().collect()
    }

    pub fn running(&self, node: NodeId) -> Option<Running> {
        self.machines.lock().get(&node)?.running.clone()
    }

    /// Runs `work` in a node's process. `None` if the node is down, or goes down first.
    pub async fn on<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        node: NodeId,
        work: impl FnOnce(Gateway) -> F,
    ) -> Option<T> {
        let (running, (sender, result)) = (self.running(node)?, oneshot::channel());
        let work = work(running.gateway);
        self.world.spawn(running.env.process, async { drop(sender.send(work.await)) });
        result.await.ok()
    }

    /// It does not wait for the replicas.
    pub async fn found(self: &Arc<Cluster>, size: u64) -> Result<()> {
        self.add_machine(1)?;
        let world = &self.world;
        for change in [
            PolicyChange::Retention(world.pick(&[2, 3_600]) * SECOND),
            PolicyChange::ReplaceAfter(world.pick(&[1, 300]) * SECOND),
            PolicyChange::Balancing(world.pick(&[Balancing::Off, Balancing::On, Balancing::Eager])),
        ] {
            self.on(1, async |gateway| gateway.change_policy(change).await).await.context("the founder is down")??;
        }
        for node in 2..=size {
            let join = Request::Gateway(None, GatewayRequest::Join { token: node.into(), node: info(0, 1) });
            let response = self.on(1, async |gateway| gateway.handle(0, join).await).await;
            let is_admitted = matches!(response, Some(Response::Gateway(GatewayResponse::Joined(id, _))) if id == node);
            anyhow::ensure!(is_admitted, "node {node} was not admitted");
            self.add_machine(node)?;
        }
        Ok(())
    }

    fn add_machine(self: &Arc<Cluster>, node: NodeId) -> Result<()> {
        let machine =
            Machine { disk: Disk::new(&self.world), boot: 0, slowness: MILLISECOND, running: None, is_retired: false };
        self.machines.lock().insert(node, machine);
        self.start(node)
    }

    /// False once it has been decommissioned, and has stopped for good.
    pub fn is_member(&self, node: NodeId) -> bool {
        !self.with_machine(node, |machine| machine.is_retired)
    }

    pub fn start(self: &Arc<Cluster>, node: NodeId) -> Result<()> {
        if self.running(node).is_some() || !self.is_member(node) {
            return Ok(());
        }
        let (world, known) = (&self.world, Directory::new(self.nodes().into_iter().map(|id| info(id, 1))));
        let (disk, boot) = self.with_machine(node, |machine| {
            machine.boot += 1;
            (machine.disk.clone(), machine.boot)
        });
        world.note(format_args!("node {node} starts"));
        let env = Arc::new(SimulatedEnv {
            cluster: self.clone(),
            node,
            process: world.new_id(),
            rate_ppm: 1_000_000 - DRIFT_PPM_MAX + world.pick(&[0, 1, 2]) * DRIFT_PPM_MAX,
            boot_offset: world.between(0..1_000 * SECOND),
            wall_offset: (WALL_CLOCK + world.between(0..2 * SECOND)).into(),
            driver: Notify::new(),
        });
        let open = || {
            let (store, log) =
                (Store::open(disk.clone(), self.store_options)?, Log::open(Box::new(disk.clone()), 16 << 10)?);
            Driver::open(env.clone(), info(node, boot), known, self.host_options, store, log)
        };
        let driver = open().with_context(|| format!("node {node} cannot recover"))?;
        driver.host().start_tasks();
        let running = Running { env: env.clone(), gateway: Gateway::start(driver.host().clone()) };
        self.with_machine(node, |machine| machine.running = Some(running));
        world.spawn(env.process, self.clone().drive(env, driver));
        Ok(())
    }

    pub fn crash(&self, node: NodeId) {
        let Some(running) = self.with_machine(node, |machine| machine.running.take()) else { return };
        self.world.note(format_args!("node {node} crashes"));
        self.with_machine(node, |machine| machine.disk = machine.disk.crash());
        self.world.end(running.env.process);
    }

    pub fn fail_disk_after(&self, node: NodeId, syncs: u64) {
        if self.running(node).is_some() {
            self.with_machine(node, |machine| machine.disk.fail_after(syncs));
        }
    }

    pub fn set_slowness(&self, node: NodeId, slowness: Nanos) {
        self.with_machine(node, |machine| machine.slowness = slowness);
    }

    pub fn heal(self: &Arc<Cluster>) -> Result<()> {
        self.world.note("all heals");
        let latency = self.network.lock().latency;
        *self.network.lock() = Network { latency, ..Network::default() };
        for node in self.nodes() {
            // A disk that has failed unnoticed would bring its node down later.
            if self.with_machine(node, |machine| machine.disk.is_failing()) {
                self.crash(node);
            }
            self.set_slowness(node, MILLISECOND);
            self.running(node).inspect(|running| self.world.set_paused(running.env.process, false));
            self.start(node)?;
        }
        Ok(())
    }

    /// Frees the nodes, which refer to the cluster and so would keep it alive.
    pub fn dismantle(&self) {
        self.nodes().into_iter().for_each(|node| self.crash(node));
        self.world.end(OUTSIDE);
    }

    fn with_machine<T>(&self, node: NodeId, change: impl FnOnce(&mut Machine) -> T) -> T {
        change(self.machines.lock().get_mut(&node).expect("a known node"))
    }

    async fn drive(self: Arc<Cluster>, env: Arc<SimulatedEnv>, mut driver: Driver) {
        let mut is_described = false;
        loop {
            if self.world.now() + SECOND > crate::TIME_LIMIT && !std::mem::replace(&mut is_described, true) {
                driver.describe().iter().for_each(|line| self.world.note(format_args!("node {}, {line}", env.node)));
            }
            if driver.host().is_retired() {
                self.with_machine(env.node, |machine| machine.is_retired = true);
                return self.crash(env.node);
            }
            match driver.step() {
                Ok(deadline) => drop(within(&*env, deadline.saturating_sub(env.now()), env.driver.notified()).await),
                Err(error) => {
                    assert!(
                        self.with_machine(env.node, |machine| machine.disk.is_failing()),
                        "a node stops by itself: {error}"
                    );
                    return self.crash(env.node);
                }
            }
            let slowness = self.with_machine(env.node, |machine| machine.slowness);
            self.world.sleep(self.world.between(0..slowness)).await;
        }
    }
}
