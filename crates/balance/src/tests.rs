use weft_kv::StorageId;
use weft_replica::{Descriptor, Load};

use super::*;

/// What is decided for idle splits with these voters and megabytes, at first and once they have been cold for long.
fn decisions(zones: &str, splits: &[(&[NodeId], u64)]) -> [Vec<String>; 2] {
    let node = |(zone, id): (char, NodeId)| Node { id, zone: zone.into(), is_live: zone != '-', disk_use: 0.0 };
    let report = |((voters, megabytes), position): (&(&[NodeId], u64), u8)| {
        let (span, voters) = (Span::new(&[position], &[position + 1]), voters.to_vec());
        let descriptor = Descriptor { id: u64::from(position) + 1, span, voters, ..Descriptor::first(1) };
        let mut report = SplitReport {
            leader: descriptor.voters[0],
            descriptor,
            size: Default::default(),
            load: Some(Load::default()),
            frozen: None,
        };
        report.size.storages.push((StorageId::FIRST_FREE, megabytes << 20));
        report
    };
    let (nodes, splits): (Vec<_>, Vec<_>) =
        (zones.chars().zip(1..).map(node).collect(), splits.iter().zip(0..).map(report).collect());
    let (mut balancer, policy) = (Balancer::default(), Policy::default());
    let mut round = |second: u64| {
        let survey = Survey {
            now: second * SECOND,
            policy: &policy,
            nodes: &nodes,
            splits: &splits,
            directory_of: &<[u8]>::len,
        };
        balancer.plan(&survey).decisions.into_iter().map(|(_, action, _)| action).collect()
    };
    [round(0), round(400)]
}

#[test]
fn a_split_gets_three_replicas_in_distinct_zones() {
    assert_eq!(decisions("aa", &[(&[1], 0)])[0], ["place on nodes 1, 2, led by node 1"]);
    assert_eq!(decisions("aabbc", &[(&[1], 0)])[0], ["place on nodes 1, 3, 5, led by node 1"]);
    assert_eq!(decisions("aabc", &[(&[1, 2, 3], 0)])[0], ["place on nodes 1, 3, 4, led by node 1"]);
}

#[test]
fn a_dead_replica_is_replaced_after_a_while_if_there_is_a_node_for_it() {
    assert_eq!(decisions("a-cab", &[(&[1, 2, 3], 0)]), [vec![], vec!["place on nodes 1, 3, 5, led by node 1"]]);
    assert_eq!(decisions("a-c", &[(&[1, 2, 3], 0)])[1], [""; 0]);
}

#[test]
fn cold_neighbours_merge_unless_the_disks_would_be_uneven() {
    let (near, far) = (&[1, 2, 3][..], &[4, 5, 6][..]);
    assert_eq!(decisions("abcabc", &[(near, 20), (near, 20), (far, 40)]), [vec![], vec!["merge into split 1"]]);
    assert_eq!(decisions("abcabc", &[(near, 40), (far, 40)])[1], [""; 0]);
    assert_eq!(decisions("abc", &[(near, 100), (near, 100)])[1], [""; 0]);
}
