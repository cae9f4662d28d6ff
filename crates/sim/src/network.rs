//! What a simulated node sees of the world: a drifting clock, and a network that delays, reorders and loses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot};
use weft_kv::{NodeId, Timestamp};
use weft_replica::protocol::{GroupMessage, Request, Response};
use weft_replica::timing::{MILLISECOND, SECOND};
use weft_replica::{CallError, Env, Nanos, NodeInfo};

use crate::cluster::Cluster;
use crate::world::{OUTSIDE, Process};

/// Two clocks and the master's slewing then stay within the protocol's bound.
pub const DRIFT_PPM_MAX: u64 = 200;

#[derive(Default)]
pub struct Network {
    /// The directions in which nothing arrives.
    pub cuts: BTreeSet<(NodeId, NodeId)>,
    pub loss_percent: u64,
    /// Of the messages that are held up for as long as seconds.
    pub straggler_percent: u64,
    pub latency: Nanos,
}

pub struct SimulatedEnv {
    pub cluster: Arc<Cluster>,
    pub node: NodeId,
    pub process: Process,
    /// Of the boot clock: 1,000,000 is true time.
    pub rate_ppm: u64,
    pub boot_offset: Nanos,
    pub wall_offset: AtomicU64,
    pub driver: Notify,
}

/// Also checks that the value survives its encoding.
fn transmitted<T: Serialize + DeserializeOwned>(value: T) -> T {
    postcard::from_bytes(&postcard::to_stdvec(&value).unwrap()).unwrap()
}

impl Cluster {
    /// Says, once the message has had time to, whether it arrived.
    async fn travel(&self, from: NodeId, to: NodeId) -> bool {
        let (is_lost, delay) = {
            let (network, world) = (self.network.lock(), &self.world);
            let spread = if world.chance(network.straggler_percent) { 3 * SECOND } else { network.latency };
            (
                network.cuts.contains(&(from, to)) || world.chance(network.loss_percent),
                network.latency / 4 + world.between(0..spread),
            )
        };
        self.world.sleep(delay).await;
        !is_lost
    }

    async fn exchange(&self, from: NodeId, to: NodeId, request: Request) -> Option<Response> {
        let running = self.travel(from, to).await.then(|| self.running(to))??;
        let (sender, response) = oneshot::channel();
        self.world
            .spawn(running.env.process, async move { drop(sender.send(running.gateway.handle(from, request).await)) });
        let response = transmitted(response.await.ok()?);
        self.travel(to, from).await.then_some(response)
    }
}

impl Env for SimulatedEnv {
    fn now(&self) -> Nanos {
        self.boot_offset + (u128::from(self.cluster.world.now()) * u128::from(self.rate_ppm) / 1_000_000) as Nanos
    }

    fn wall_clock(&self) -> Timestamp {
        self.cluster.world.now() + self.wall_offset.load(Ordering::Relaxed)
    }

    fn random(&self) -> u64 {
        self.cluster.world.between(0..u64::MAX)
    }

    fn disk_use(&self) -> f64 {
        0.0
    }

    fn sleep(&self, duration: Nanos) -> BoxFuture<'static, ()> {
        self.cluster.world.sleep(duration + duration / 1_000 + 1)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.cluster.world.spawn(self.process, task);
    }

    fn spawn_urgent(&self, task: BoxFuture<'static, ()>) {
        self.spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let world = &self.cluster.world;
        let delay = world.sleep(world.between(0..if world.chance(5) { SECOND } else { 20 * MILLISECOND }));
        world.spawn(self.process, async {
            delay.await;
            work();
        });
    }

    fn call(&self, to: &NodeInfo, request: Request) -> BoxFuture<'static, Result<Response, CallError>> {
        let (cluster, from, to, request) = (self.cluster.clone(), self.node, to.id, transmitted(request));
        if cluster.running(to).is_none() && cluster.world.chance(50) {
            return Box::pin(async { Err(CallError::NotSent) });
        }
        let (sender, response) = oneshot::channel();
        // A connection can break while the request is still on its way.
        let sender = (!cluster.world.chance(cluster.network.lock().loss_percent)).then_some(sender);
        self.cluster.world.spawn(OUTSIDE, async move {
            if let Some((response, sender)) = cluster.exchange(from, to, request).await.zip(sender) {
                let _ = sender.send(response);
            }
        });
        Box::pin(async { response.await.map_err(|_| CallError::NoReply) })
    }

    fn send(&self, to: &NodeInfo, messages: Vec<GroupMessage>) {
        let (cluster, from, to, messages) = (self.cluster.clone(), self.node, to.id, transmitted(messages));
        self.cluster.world.spawn(OUTSIDE, async move {
            if let Some(running) = cluster.travel(from, to).await.then(|| cluster.running(to)).flatten() {
                running.gateway.host().receive(from, messages);
            }
        });
    }

    fn wake_driver(&self) {
        self.driver.notify_one();
    }
}
