//! What has to hold at every moment, whether or not a client happens to notice.

use std::sync::Arc;

use weft_kv::Timestamp;
use weft_replica::timing::MILLISECOND;

use crate::cluster::Cluster;

/// Paused nodes count too: they could go on at any moment.
pub async fn watch(cluster: Arc<Cluster>) {
    let mut passed: Timestamp = 0;
    loop {
        cluster.world.sleep(cluster.world.between(0..40 * MILLISECOND)).await;
        let running = cluster.nodes().into_iter().filter_map(|node| cluster.running(node));
        let hosts: Vec<_> = running.map(|running| running.gateway.host().clone()).collect();
        let mut leases: Vec<_> =
            hosts.iter().flat_map(|host| host.leases().into_iter().map(|span| (span, host.id()))).collect();
        leases.sort_by(|a, b| a.0.start.cmp(&b.0.start));
        for pair in leases.windows(2) {
            assert!(!pair[0].0.overlaps(&pair[1].0), "two leases overlap: {pair:?}");
        }
        let times: Vec<_> = hosts.iter().filter_map(|host| Some((host.id(), host.try_time()?))).collect();
        passed = times.iter().map(|(_, time)| time.earliest).fold(passed, Timestamp::max);
        assert!(
            times.iter().all(|(_, time)| passed <= time.latest),
            "a clock is behind {passed}, which has passed: {times:?}"
        );
    }
}
