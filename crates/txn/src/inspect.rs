//! Looks into the nodes: their recent load by key, their lock waits, and whether their replicas agree.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures::future::join_all;
use parking_lot::Mutex;
use weft_kv::{NodeId, Span, StorageId};
use weft_replica::inspection::{Findings, Heat, Inspection};
use weft_replica::protocol::{GatewayRequest, GatewayResponse, Request, Response};
use weft_replica::timing::{CLOSE_INTERVAL, SECOND};
use weft_replica::{Descriptor, Nanos};

use crate::{Gateway, system};

const HEAT_INTERVAL: Nanos = 3 * SECOND;
const HEAT_KEPT: Nanos = 600 * SECOND;
const HEAT_SAMPLES_MAX: usize = 192;

pub(crate) type HeatHistory = Mutex<VecDeque<Heat>>;

impl Gateway {
    pub(crate) async fn inspect(&self, inspection: Inspection) -> Findings {
        match inspection {
            Inspection::Digests { split, span, at } => Findings::Digests(self.host().digests(split, span, at).await),
            Inspection::Troubles => {
                Findings::Troubles(self.host().health.troubles().map(|trouble| (self.node_id(), trouble)).collect())
            }
            Inspection::Heat => Findings::Heat(self.0.heat.lock().clone().into()),
            Inspection::Transactions => {
                Findings::Transactions(self.0.registry.lock().running(self.host().incarnation()))
            }
        }
    }

    async fn inspect_all(&self, inspection: Inspection) -> impl Iterator<Item = Findings> {
        let answers = self.ask_all(GatewayRequest::Inspect(inspection)).await.into_iter();
        answers.filter_map(
            |(_, answer)| if let GatewayResponse::Inspected(findings) = answer { Some(findings) } else { None },
        )
    }

    /// Each waiting session with one that it waits for. A wait shows after a quarter second.
    pub async fn lock_waits(&self) -> Vec<(i32, i32)> {
        let lists = self.inspect_all(Inspection::Transactions).await;
        let running = lists.flat_map(|found| if let Findings::Transactions(list) = found { list } else { Vec::new() });
        let running: BTreeMap<_, _> = running.map(|txn| (txn.id, txn)).collect();
        let waits = running
            .values()
            .flat_map(|txn| txn.waits_for.iter().filter_map(|other| Some((txn.session, running.get(other)?.session))));
        waits.collect()
    }

    /// What is wrong with the disks of the live nodes.
    pub async fn troubles(&self) -> Vec<(NodeId, String)> {
        let lists = self.inspect_all(Inspection::Troubles).await;
        lists.flat_map(|found| if let Findings::Troubles(list) = found { list } else { Vec::new() }).collect()
    }

    /// What the live nodes have recorded, in no order. All record at the same times.
    pub async fn heat(&self) -> Vec<Heat> {
        let lists = self.inspect_all(Inspection::Heat).await;
        lists.flat_map(|found| if let Findings::Heat(list) = found { list } else { Vec::new() }).collect()
    }

    /// Keeps the last ten minutes of this node's load. It never returns.
    pub async fn record_heat(self) {
        let host = self.host();
        loop {
            let at =
                (host.estimate_time().unwrap_or_default() + SECOND / 2) / HEAT_INTERVAL * HEAT_INTERVAL + HEAT_INTERVAL;
            let (mut samples, windows) = (Vec::new(), HEAT_INTERVAL / SECOND);
            // Load is measured over a second, and a split that has just moved has none to show.
            for left in (0..windows).rev() {
                host.env
                    .sleep((at - left * SECOND).saturating_sub(host.estimate_time().unwrap_or_default()).min(SECOND))
                    .await;
                for load in host.loads() {
                    let rate = ((load.reads + load.writes) / (load.samples.len() as u64 * windows) as f64) as f32;
                    samples.extend(
                        load.samples
                            .into_iter()
                            .flat_map(|sample| sample.keys)
                            .map(|(storage, key)| (storage, key, rate)),
                    );
                }
            }
            samples.retain(|(storage, ..)| *storage >= StorageId::FIRST_FREE);
            let mut history = self.0.heat.lock();
            history.retain(|heat| heat.at + HEAT_KEPT > at && heat.at != at);
            history.extend((!samples.is_empty()).then(|| Heat { at, samples: thinned(samples) }));
        }
    }

    /// A storage in which this node's replica of the split differs from two others that agree, if there is one.
    pub async fn dissent(&self, split: &Descriptor) -> Option<StorageId> {
        let (host, now) = (self.host(), self.time().await.ok()?.earliest);
        let at = now.saturating_sub(4 * CLOSE_INTERVAL);
        let _pin = host.pin(at);
        let inspection = Inspection::Digests { split: split.id, span: split.span.clone(), at };
        let ask = async |node| match host
            .call(node, Request::Gateway(None, GatewayRequest::Inspect(inspection.clone())))
            .await
        {
            Ok(Response::Gateway(GatewayResponse::Inspected(Findings::Digests(digests)))) => digests,
            _ => None,
        };
        let own = host.digests(split.id, split.span.clone(), at).await?;
        let asked: Vec<_> = split.voters.iter().copied().filter(|node| *node != host.id()).map(&ask).collect();
        let others: Vec<_> = join_all(asked).await.into_iter().flatten().collect();
        // Replicas destroy a retired storage at different moments.
        let retired = self.read_all(system::RETIRED, system::span(), at).await.ok()?;
        let retired: BTreeSet<_> = retired.iter().map(|(key, ..)| StorageId(system::number(key, 0))).collect();
        outvoted(&own, &others).find(|storage| !retired.contains(storage))
    }

    /// Whether every split has a leader and a live majority that do not need `node`.
    pub async fn can_spare(&self, node: NodeId) -> bool {
        let (host, reports) = (self.host(), self.complete_reports(false).await.splits);
        let has_majority = |voters: &[NodeId]| {
            voters.is_empty()
                || 2 * voters.iter().filter(|voter| **voter != node && host.is_live(**voter)).count() > voters.len()
        };
        reports.len() == host.directory().overlapping(&Span::all()).len()
            && reports
                .iter()
                .all(|report| has_majority(&report.descriptor.voters) && has_majority(&report.descriptor.outgoing))
    }
}

type Digests = BTreeMap<StorageId, u32>;

fn outvoted<'a>(own: &'a Digests, others: &'a [Digests]) -> impl Iterator<Item = StorageId> {
    let storages = own.keys().chain(others.iter().flat_map(Digests::keys)).copied();
    storages.filter(move |storage| {
        others.len() >= 2
            && others.iter().all(|other| other.get(storage) == others[0].get(storage))
            && own.get(storage) != others[0].get(storage)
    })
}

/// Keeps keys at even steps of load, so that the rest stand for those between them.
fn thinned<S: Ord, K: Ord>(mut samples: Vec<(S, K, f32)>) -> Vec<(S, K, f32)> {
    if samples.len() > HEAT_SAMPLES_MAX {
        samples.sort_unstable_by(|left, right| (&left.0, &left.1).cmp(&(&right.0, &right.1)));
        let step = samples.iter().map(|sample| sample.2).sum::<f32>() / HEAT_SAMPLES_MAX as f32;
        let mut carried = 0.0;
        samples.retain_mut(|sample| {
            carried += sample.2;
            sample.2 = carried;
            carried = if carried >= step { 0.0 } else { carried };
            carried == 0.0
        });
    }
    samples
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_is_outvoted_only_by_two_that_agree() {
        let digests =
            |list: &[(u64, u32)]| list.iter().map(|(storage, digest)| (StorageId(*storage), *digest)).collect();
        let (own, good, odd): (Digests, Digests, Digests) =
            (digests(&[(20, 1), (21, 9)]), digests(&[(20, 1), (21, 2), (22, 3)]), digests(&[(20, 1), (21, 7)]));
        let found = |others: &[Digests]| BTreeSet::from_iter(outvoted(&own, others).map(|storage| storage.0));
        assert_eq!(found(&[good.clone(), good.clone()]), [21, 22].into());
        assert!(found(&[good.clone(), odd]).is_empty() && found(&[good]).is_empty());
    }

    #[test]
    fn thinning_keeps_where_the_load_is() {
        let samples = thinned((0..10_000).map(|key| (0, key, if key < 1_000 { 9.0 } else { 1.0 })).collect());
        let hot: f32 = samples.iter().filter(|sample| sample.1 < 1_000).map(|sample| sample.2).sum();
        assert!(samples.len() <= HEAT_SAMPLES_MAX && (8_800.0..=9_000.0).contains(&hot), "{hot}");
    }
}
