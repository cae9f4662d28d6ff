//! The leader of the first split keeps the cluster's time.

use super::Driver;
use crate::command::Command;
use crate::timing::{SAMPLE_LIFETIME, SECOND, at_most};
use crate::{ClusterChange, FIRST_SPLIT, Nanos};

/// How far ahead the high-water mark is set. A successor that starts sooner than this makes the time jump.
const HIGH_WATER_LEAD: Nanos = SAMPLE_LIFETIME + SECOND;
const RAISE_WITHIN: Nanos = HIGH_WATER_LEAD - SECOND / 3;

impl Driver {
    pub(super) fn keep_time(&mut self) {
        let host = &*self.host;
        let Some(group) =
            self.groups.get_mut(&FIRST_SPLIT).filter(|group| group.leading.is_some() && !group.is_handing_over())
        else {
            return;
        };
        let Some(replica) = group.replica.clone() else { return };
        let shared = replica.shared.lock();
        let (Some(tenure), Some(cluster)) = (&shared.tenure, &shared.state.cluster) else { return };
        // Other nodes may hold samples of an earlier master.
        if cluster.directory.nodes.len() > 1
            && !host.is_time_master()
            && host.env.now() < tenure.since + at_most(SAMPLE_LIFETIME)
        {
            return;
        }
        let lease_end = host.liveness.lock().lease_end(host.id(), &shared.state.descriptor, &tenure.pledges);
        let mut clock = host.clock.lock();
        let time = clock.lead(tenure.term, host.env.now(), host.env.wall_clock(), lease_end, cluster.high_water);
        let (term, high_water) = (tenure.term, cluster.high_water);
        drop((clock, shared));
        let proposed = self.proposed_high_water.filter(|(by, _)| *by == term).map_or(0, |(_, mark)| mark);
        if time + RAISE_WITHIN >= high_water.max(proposed) {
            self.proposed_high_water = Some((term, time + HIGH_WATER_LEAD));
            group.propose(host, Command::Cluster(ClusterChange::RaiseHighWater(time + HIGH_WATER_LEAD)), None);
            self.wake(FIRST_SPLIT);
        }
    }
}
