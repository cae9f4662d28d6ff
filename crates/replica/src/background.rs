//! The tasks that every node runs for as long as it is up.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use weft_kv::{NodeId, Span};

use crate::driver::Event;
use crate::protocol::{Operation, Request, Response};
use crate::timing::{HEARTBEAT, LEASE, MILLISECOND, SAMPLE_LIFETIME};
use crate::{ClusterChange, Descriptor, FIRST_SPLIT, Host, Nanos, within};

const UPKEEP_INTERVAL: Nanos = 500 * MILLISECOND;
/// While the directory stays the same, all the splits are gone through only once in this many turns.
const REVIEW_TURNS: u32 = 8;

impl Host {
    pub fn start_tasks(self: &Arc<Host>) {
        self.env.spawn_urgent(Box::pin(self.clone().greet_peers()));
        self.env.spawn_urgent(Box::pin(self.clone().sample_time()));
        self.env.spawn(Box::pin(self.clone().keep_up()));
    }

    /// How many splits, as far as this node knows, do not yet have all their voters.
    pub fn under_replicated(&self) -> usize {
        let replicas = self.directory().policy.replicas;
        let is_short = |descriptor: &Descriptor| descriptor.voters.len() < replicas || !descriptor.outgoing.is_empty();
        self.directory().overlapping(&Span::all()).iter().filter(|route| is_short(&route.descriptor)).count()
    }

    async fn greet_peers(self: Arc<Host>) {
        let mut greeted = BTreeSet::new();
        loop {
            for peer in self.peers().into_iter().filter(|peer| greeted.insert(*peer)) {
                self.env.spawn_urgent(Box::pin(self.clone().send_heartbeats(peer)));
            }
            self.env.sleep(HEARTBEAT / 2).await;
        }
    }

    /// Each heartbeat is its own task, so that a lost or slow one does not hold up the next.
    async fn send_heartbeats(self: Arc<Host>, peer: NodeId) {
        while !self.directory().policy.retired.contains(&peer) {
            let host = self.clone();
            let heartbeat = async move {
                let sent = host.env.now();
                let request =
                    Request::Heartbeat { node: host.info.clone(), oldest_snapshot: host.pins.oldest_on(host.id()) };
                match within(&*host.env, LEASE, host.call(peer, request)).await {
                    Some(Ok(Response::Support(epoch))) => host.liveness.lock().receive(peer, epoch, sent),
                    Some(Ok(Response::Retired)) => host.is_retired.store(true, Ordering::Relaxed),
                    _ => {}
                }
            };
            if !self.is_driver_stuck() {
                self.env.spawn_urgent(Box::pin(heartbeat));
            }
            self.env.sleep(HEARTBEAT).await;
        }
    }

    async fn sample_time(self: Arc<Host>) {
        let (mut known_version, mut guess) = (0, None);
        loop {
            let live: Vec<_> = self.peers().into_iter().filter(|peer| self.is_live(*peer)).collect();
            let leader = self.directory().route(&[]).leader();
            let known = guess.take().or(leader).filter(|node| live.contains(node));
            let anybody = (!live.is_empty()).then(|| live[self.env.random() as usize % live.len()]);
            let mut pause = if self.is_time_master() { HEARTBEAT } else { HEARTBEAT / 5 };
            if let Some(master) = known.or(anybody).filter(|_| !self.is_time_master()) {
                let sent = self.env.now();
                match within(&*self.env, SAMPLE_LIFETIME, self.call(master, Request::Time)).await {
                    Some(Ok(Response::Time { term, time, directory_version })) => {
                        self.clock.lock().take_sample(term, time, sent, self.env.now());
                        self.directory().route(&[]).set_leader(Some(master));
                        pause = HEARTBEAT.saturating_sub(self.env.now() - sent);
                        if std::mem::replace(&mut known_version, directory_version) != directory_version {
                            self.env.spawn(Box::pin(self.clone().fetch_directory(master)));
                        }
                    }
                    Some(Ok(Response::NotMaster(hint))) => guess = hint.filter(|hint| *hint != master).or(anybody),
                    _ => guess = anybody,
                }
            }
            self.env.sleep(pause).await;
        }
    }

    async fn fetch_directory(self: Arc<Host>, from: NodeId) {
        while self.is_live(from) {
            if let Ok(Response::Directory(fetched)) = self.call(from, Request::Directory).await {
                return self.update_directory(|directory| directory.merge(&fetched));
            }
            self.env.sleep(HEARTBEAT).await;
        }
    }

    async fn keep_up(self: Arc<Host>) {
        let mut reviewed = Weak::new();
        for turn in (0..REVIEW_TURNS).cycle() {
            self.env.sleep(UPKEEP_INTERVAL).await;
            self.advance_pins();
            self.drop_abandoned_snapshots();
            let directory = Arc::downgrade(&self.directory());
            if turn == 0 || !directory.ptr_eq(&reviewed) {
                reviewed = directory;
                self.drop_removed_replicas();
                if self.is_time_master() {
                    self.publish().await;
                }
            }
        }
    }

    fn drop_removed_replicas(&self) {
        let directory = Arc::clone(&self.directory());
        for replica in self.all_replicas() {
            let own = &replica.shared.lock().state.descriptor;
            let newest = &directory.route(&own.span.start).descriptor;
            // A split keeps its start for as long as it exists.
            let is_merged = newest.id != replica.id && newest.generation > own.generation;
            if is_merged || newest.id == replica.id && !newest.has_member(self.id()) {
                self.notify(Event::Remove { split: replica.id, generation: newest.generation, is_merged });
            }
        }
    }

    /// Makes durable what this node's cache has learned from reports and heartbeats.
    pub async fn publish(&self) {
        let cached = Arc::clone(&self.directory());
        let news = self.with_cluster(|cluster| {
            let nodes = cached.nodes.values().filter(|node| cluster.directory.is_new_node(node));
            let splits = cached.overlapping(&Span::all()).iter().map(|route| &route.descriptor);
            let splits = splits.filter(|descriptor| cluster.directory.is_news(descriptor));
            (nodes.cloned().collect::<Vec<_>>(), splits.cloned().collect::<Vec<_>>())
        });
        if let Some((nodes, splits)) = news.filter(|(nodes, splits)| !nodes.is_empty() || !splits.is_empty()) {
            let operation = Operation::Cluster(ClusterChange::Publish { nodes, splits });
            let _ = self.serve(FIRST_SPLIT, cached.route(&[]).span(), &operation).await;
        }
    }
}
