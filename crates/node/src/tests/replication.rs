use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio_util::sync::CancellationToken;

use weft_replica::protocol::{Answer, Operation, Reshape};

use super::*;

const ACCOUNTS: u32 = 60;

/// Transfers between accounts, and checks snapshots, until told to stop. Counts its commits in an account of its own,
/// which the first account pays for. Gives how many were acknowledged.
async fn bank(gateway: Gateway, teller: u32, stop: CancellationToken) -> i64 {
    let (mut rng, mut commits) = (SmallRng::seed_from_u64(teller.into()), 0);
    while !stop.is_cancelled() || commits == 0 {
        let (from, amount) = (rng.random_range(0..ACCOUNTS - 1), rng.random_range(1..100));
        let to = rng.random_range(from + 1..ACCOUNTS);
        match add_all(&gateway, [(from, -amount - 1), (to, amount), (ACCOUNTS + teller, 1)]).await {
            Ok(()) => commits += 1,
            Err(error) => assert_eq!(error, TxnError::Conflict),
        }
        if rng.random_bool(0.1) {
            assert_eq!(all_values(&gateway).await.iter().sum::<i64>(), 0);
        }
    }
    commits
}

/// Runs the bank through `nodes` while `events` happen, and checks that each acknowledged commit counts just once.
async fn under_load(cluster: &mut Cluster, nodes: &[usize], events: impl AsyncFnOnce(&mut Cluster)) {
    let (stop, gateway) = (CancellationToken::new(), cluster.gateway(nodes[0]));
    let counts = async || {
        let txn = gateway.begin(Isolation::Serializable);
        futures::future::join_all((0..4).map(|teller| read(&txn, ACCOUNTS + teller))).await
    };
    let before = counts().await;
    let tellers = (0..4)
        .map(|teller| tokio::spawn(bank(cluster.gateway(nodes[teller as usize % nodes.len()]), teller, stop.clone())));
    let tellers: Vec<_> = tellers.collect();
    events(cluster).await;
    stop.cancel();
    let mut expected = Vec::new();
    for (teller, before) in tellers.into_iter().zip(before) {
        expected.push(Some(before.unwrap_or(0) + teller.await.unwrap()));
    }
    assert_eq!(counts().await, expected);
    assert_eq!(all_values(&gateway).await.iter().sum::<i64>(), 0);
}

async fn spread(gateway: &Gateway) {
    for id in [15, 30, 45] {
        gateway.split_at(&key(id)).await.unwrap();
    }
    gateway.scatter(&Span::all()).await.unwrap();
}

/// Until that many nodes lead a split.
async fn wait_for_leaders(gateway: &Gateway, count: usize) {
    eventually(async || {
        let leaders: BTreeSet<_> = gateway.splits().await.iter().filter_map(|split| split.leader).collect();
        (leaders.len() == count).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_grows_divides_and_moves_under_load() {
    let mut cluster = Cluster::start(1).await;
    under_load(&mut cluster, &[0], async |cluster| {
        cluster.gateway(0).split_at(&key(30)).await.unwrap();
        cluster.add().await;
        eventually(async || {
            cluster
                .gateway(1)
                .splits()
                .await
                .iter()
                .all(|split| split.learners == [2] && split.voters == [1])
                .then_some(())
        })
        .await;
        cluster.add().await;
        cluster.wait_for_voters(3).await;
    })
    .await;
    cluster.add().await;
    cluster.add().await;
    under_load(&mut cluster, &[1, 2, 3, 4], async |cluster| {
        eventually(async || (1..=5).all(|node| cluster.gateway(3).host().is_live(node)).then_some(())).await;
        spread(&cluster.gateway(3)).await;
        wait_for_leaders(&cluster.gateway(0), 4).await;
        let splits = cluster.gateway(4).splits().await;
        let replicas = |node| splits.iter().filter(|split| split.voters.contains(&node)).count();
        assert!((1..=5).all(|node| (2..=3).contains(&replicas(node))), "{splits:?}");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_node_in_turn_dies_and_catches_up_under_load() {
    let mut cluster = Cluster::start(3).await;
    spread(&cluster.gateway(0)).await;
    for dying in 0..3 {
        let others = [(dying + 1) % 3, (dying + 2) % 3];
        under_load(&mut cluster, &others, async |cluster| {
            tokio::time::sleep(Duration::from_millis(200)).await;
            cluster.stop(dying);
            let survivor = cluster.gateway(others[0]);
            eventually(async || (!survivor.host().is_live(dying as u64 + 1)).then_some(())).await;
            // More than the leaders keep in memory for a node that is down.
            let txn = survivor.begin(Isolation::Serializable);
            txn.statement()
                .await
                .unwrap()
                .put(StorageId(101), key(0), Row::from_cells([Some(&[0; 100_000][..])]))
                .unwrap();
            txn.commit().await.unwrap();
            tokio::time::sleep(Duration::from_millis(200)).await;
            drop((txn, survivor));
            cluster.restart(dying).await;
            let counters = &cluster.nodes[dying].as_ref().unwrap().host().counters;
            eventually(async || (counters.snapshots_installed.load(Ordering::Relaxed) > 0).then_some(())).await;
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_cluster_scatters_the_splits_that_it_has_just_made() {
    let cluster = Cluster::start(3).await;
    for id in 1..12 {
        cluster.gateway(1).split_at(&key(id)).await.unwrap();
    }
    cluster.gateway(1).scatter(&Span::all()).await.unwrap();
    wait_for_leaders(&cluster.gateway(0), 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn splits_merge_under_load_once_they_are_unpinned() {
    let mut cluster = Cluster::start(3).await;
    let gateway = cluster.gateway(1);
    spread(&gateway).await;
    under_load(&mut cluster, &[0, 1], async |_| {
        gateway.unsplit(&Span::new(&key(15), &key(45))).await.unwrap();
        gateway.change_policy(PolicyChange::Balancing(Balancing::Eager)).await.unwrap();
        tokio::time::sleep(Duration::from_secs(4)).await;
    })
    .await;
    let starts = async || gateway.splits().await.into_iter().map(|split| split.span.start).collect::<Vec<_>>();
    eventually(async || (starts().await == [Key::new(), key(45)]).then_some(())).await;
    assert_eq!(all_values(&gateway).await.iter().sum::<i64>(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_follower_serves_the_past() {
    let mut cluster = Cluster::start(3).await;
    let follower = cluster.gateway(2);
    add_all(&follower, [(1, 5)]).await.unwrap();
    let committed = follower.host().time().await.unwrap().latest;
    eventually(async || (committed..u64::MAX).contains(&follower.host().closed_timestamp()).then_some(())).await;
    (0..2).for_each(|node| cluster.stop(node));
    eventually(async || follower.host().try_time().is_none().then_some(())).await;
    let txn = follower.begin(Isolation::Serializable);
    txn.set_staleness(weft_txn::Staleness::AtMost(Duration::from_secs(600)));
    assert_eq!(read(&txn, 1).await, Some(5));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_snapshot_outlasts_the_retention_window() {
    let cluster = Cluster::start(3).await;
    let (writer, reader) = (cluster.gateway(0), cluster.gateway(1).begin(Isolation::Serializable));
    writer.change_policy(PolicyChange::Retention(1)).await.unwrap();
    add_all(&writer, [(1, 5)]).await.unwrap();
    let snapshot = reader.statement().await.unwrap().snapshot();
    let checkpoints = || writer.host().counters.checkpoints.load(Ordering::Relaxed);
    while checkpoints() < 4 {
        add_all(&writer, (1..200).map(|id| (id, 1))).await.unwrap();
    }
    assert_eq!(read(&reader, 1).await, Some(5));
    drop(reader);
    eventually(async || (writer.host().horizon() > snapshot).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn commits_and_splits_outlive_all_nodes() {
    for size in [1, 3] {
        let mut cluster = Cluster::start(size).await;
        under_load(&mut cluster, &[0], async |cluster| spread(&cluster.gateway(0)).await).await;
        let before = all_values(&cluster.gateway(0)).await;
        for node in 0..size {
            cluster.configs[node].peer_listen = cluster.gateway(node).host().info.peer_address.clone();
            cluster.stop(node);
        }
        for node in 0..size {
            cluster.restart(node).await;
        }
        assert_eq!(all_values(&cluster.gateway(size - 1)).await, before);
        assert_eq!(cluster.gateway(0).splits().await.len(), 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_copy_of_a_cut_does_not_revive_a_merged_split() {
    let cluster = Cluster::start(1).await;
    let gateway = cluster.gateway(0);
    add_all(&gateway, [(20, 5)]).await.unwrap();
    gateway.split_at(&key(10)).await.unwrap();
    gateway.unsplit(&Span::all()).await.unwrap();
    let [left, right] = [key(0), key(10)].map(|key| gateway.host().directory().route(&key).descriptor.clone());
    let merged = async || {
        if let [left, right] = &gateway.host().gather_reports(false).await.splits[..] {
            gateway.merge(&left.descriptor, &right.descriptor).await.unwrap();
        }
        (*gateway.host().directory().route(&[]).span() == Span::all()).then_some(())
    };
    eventually(merged).await;
    let again = Operation::Reshape(Reshape::Divide { key: key(10), right: right.id, is_pinned: false });
    let answer = eventually(async || gateway.host().serve(left.id, &Span::all(), &again).await.ok()).await;
    assert!(matches!(answer, Answer::Invalid));
    assert_eq!(all_values(&gateway).await, [5]);
}
