//! What leaders say of their splits.

use std::sync::Arc;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use weft_kv::NodeId;
use weft_store::Size;

use crate::env::blocking;
use crate::protocol::{Frozen, Request, Response};
use crate::{Descriptor, Host, Load};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SplitReport {
    pub descriptor: Descriptor,
    pub leader: NodeId,
    pub size: Size,
    /// `None` while the leader or the span is too new for it.
    pub load: Option<Load>,
    pub frozen: Option<Frozen>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reports {
    /// The share of each node's disk that is in use.
    pub disks: Vec<(NodeId, f64)>,
    pub splits: Vec<SplitReport>,
}

impl Host {
    /// What the leaders on all live nodes say, in key order. Sizes are as of the last checkpoint unless `is_exact`.
    pub async fn gather_reports(self: &Arc<Host>, is_exact: bool) -> Reports {
        let others: Vec<_> = self.peers().into_iter().filter(|node| self.is_live(*node)).collect();
        let replies = join_all(others.into_iter().map(|node| self.call(node, Request::Report { is_exact }))).await;
        let Reports { mut disks, mut splits } = self.report(is_exact).await;
        for reply in replies {
            if let Ok(Response::Report(more)) = reply {
                disks.extend(more.disks);
                splits.extend(more.splits);
            }
        }
        splits.iter().for_each(|report| self.learn(&report.descriptor, Some(report.leader)));
        let directory = self.directory();
        splits.retain(|report| directory.route(&report.descriptor.span.start).descriptor == report.descriptor);
        splits.sort_by(|left, right| left.descriptor.span.start.cmp(&right.descriptor.span.start));
        splits.dedup_by_key(|report| report.descriptor.id);
        Reports { disks, splits }
    }

    pub(crate) async fn report(self: &Arc<Host>, is_exact: bool) -> Reports {
        let (mut splits, mut unmeasured) = (Vec::new(), Vec::new());
        for replica in self.all_replicas() {
            let (mut shared, now) = (replica.shared.lock(), self.env.now());
            let frozen = shared.state.frozen;
            if shared.leased(self, now).is_none() && shared.tenure.as_ref().and(frozen).is_none() {
                continue;
            }
            if is_exact || std::mem::take(&mut shared.is_size_stale) {
                unmeasured.push((splits.len(), replica.clone()));
            }
            let (descriptor, load) = (shared.state.descriptor.clone(), replica.meter.lock().load(now));
            splits.push(SplitReport { descriptor, leader: self.id(), size: shared.size.clone(), load, frozen });
        }
        let host = self.clone();
        let measure = move || {
            for (position, replica) in unmeasured {
                let report: &mut SplitReport = &mut splits[position];
                match host.store.view().size(&report.descriptor.span, is_exact) {
                    Ok(size) => report.size = size,
                    Err(error) => tracing::error!(split = replica.id, %error, "cannot measure a split"),
                }
                replica.shared.lock().size.clone_from(&report.size);
            }
            Reports { disks: vec![(host.id(), host.env.disk_use())], splits }
        };
        blocking(&*self.env, measure).await.unwrap_or_default()
    }
}
