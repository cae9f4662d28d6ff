//! A node's groups in words, for finding out why a cluster is stuck.

use super::Driver;

impl Driver {
    pub fn describe(&self) -> Vec<String> {
        let lines = self.groups.values().map(|group| {
            let (raft, log) = (&group.node.raft, &group.node.raft.raft_log);
            let mut line = format!(
                "split {}: {:?} in term {} under {}, log {}..={} committed to {}",
                group.id,
                raft.state,
                raft.term,
                raft.leader_id,
                log.first_index(),
                log.last_index(),
                log.committed
            );
            let Some(replica) = &group.replica else {
                return line + if group.was_removed { ", removed" } else { ", empty" };
            };
            let mut shared = replica.shared.lock();
            let is_leased = shared.leased(&self.host, self.host.env.now()).is_some();
            let state = &shared.state;
            line += &format!(", leased {is_leased}, {} prepared, {} staging", state.prepared.len(), state.stages.len());
            line += &format!(", {:?}, {:?}", state.frozen, state.descriptor);
            for (node, progress) in raft.prs().iter().filter(|_| group.leading.is_some()) {
                line += &format!(", node {node} {:?} at {}", progress.state, progress.matched);
            }
            line
        });
        lines.collect()
    }
}
