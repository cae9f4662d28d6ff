//! What goes wrong, and what an operator does meanwhile.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use clap::ValueEnum;
use weft_kv::{NodeId, Span};
use weft_replica::timing::{MILLISECOND, SECOND};
use weft_replica::{Nanos, PolicyChange};

use crate::cluster::{Cluster, WALL_CLOCK};
use crate::lists::{LISTS, key};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Fault {
    Crash,
    Restart,
    CrashAll,
    FailDisk,
    SlowDisk,
    Pause,
    Isolate,
    /// From all but the time master, so that the node goes on believing that it can serve.
    Strand,
    CutOneWay,
    Lose,
    Straggle,
    JumpWallClock,
    Divide,
    /// Of two neighbours, as soon as it can be had.
    Merge,
    Unsplit,
    Scatter,
    ChangeReplicas,
    /// Of the last node only, and only where three remain.
    Decommission,
    HandOver,
    Heal,
}

use Fault::*;

/// Each seed uses only some kinds, so that it gets deep into those.
pub async fn inflict(cluster: &Arc<Cluster>, duration: Nanos) -> Result<()> {
    let world = &cluster.world;
    let kinds: Vec<_> = Fault::value_variants()
        .iter()
        .copied()
        .filter(|_| world.chance(50))
        .chain([Divide, Merge, Scatter, Heal])
        .collect();
    let (end, pace) = (world.now() + duration, world.pick(&[300 * MILLISECOND, SECOND, 2 * SECOND]));
    while world.now() < end {
        world.sleep(world.between(0..pace)).await;
        let (fault, node) = (world.pick(&kinds), world.pick(&cluster.nodes()));
        world.note(format_args!("{fault:?} at node {node}"));
        strike(cluster, fault, node)?;
    }
    Ok(())
}

fn strike(cluster: &Arc<Cluster>, fault: Fault, node: NodeId) -> Result<()> {
    let (world, nodes) = (&cluster.world, cluster.nodes());
    let Some(running) = cluster.running(node) else { return cluster.start(node) };
    let (process, gateway) = (running.env.process, running.gateway);
    match fault {
        Crash => cluster.crash(node),
        Restart => {
            cluster.crash(node);
            cluster.start(node)?;
        }
        CrashAll => {
            nodes.iter().for_each(|node| cluster.crash(*node));
            nodes.iter().try_for_each(|node| cluster.start(*node))?;
        }
        FailDisk => cluster.fail_disk_after(node, world.between(0..20)),
        SlowDisk => cluster.set_slowness(node, world.pick(&[30 * MILLISECOND, SECOND])),
        Pause => {
            let (later, pause) = (world.clone(), world.sleep(world.between(0..3 * SECOND)));
            world.set_paused(process, true);
            world.spawn(crate::world::OUTSIDE, async move {
                pause.await;
                later.set_paused(process, false);
            });
        }
        Isolate | Strand => {
            let spared = gateway.host().directory().route(&[]).leader().filter(|_| matches!(fault, Strand));
            let others = nodes.iter().copied().filter(|other| Some(*other) != spared);
            cluster.network.lock().cuts.extend(others.flat_map(|other| [(node, other), (other, node)]));
        }
        CutOneWay => drop(cluster.network.lock().cuts.insert((node, world.pick(&nodes)))),
        Lose => cluster.network.lock().loss_percent = world.pick(&[1, 5, 20]),
        Straggle => cluster.network.lock().straggler_percent = world.pick(&[1, 5]),
        JumpWallClock => {
            running.env.wall_offset.store(WALL_CLOCK - 60 * SECOND + world.between(0..120 * SECOND), Ordering::Relaxed)
        }
        Divide => {
            let key = key(world.between(0..LISTS));
            world.spawn(process, async move { drop(gateway.split_at(&key).await) });
        }
        Merge => {
            let luck = world.between(0..LISTS) as usize;
            world.spawn(process, async move {
                let _ = gateway.unsplit(&Span::all()).await;
                let splits = gateway.host().gather_reports(false).await.splits;
                if let Some([left, right]) = splits.windows(2).cycle().nth(luck) {
                    let _ = gateway.merge(&left.descriptor, &right.descriptor).await;
                }
            });
        }
        Unsplit => world.spawn(process, async move { drop(gateway.unsplit(&Span::all()).await) }),
        ChangeReplicas | Decommission => {
            let change = match fault {
                Decommission if nodes.len() > 3 => PolicyChange::Leaving([nodes.len() as NodeId].into()),
                _ => PolicyChange::Replicas(world.pick(&[3, 5])),
            };
            world.spawn(process, async move { drop(gateway.change_policy(change).await) });
        }
        Scatter => world.spawn(process, async move { drop(gateway.scatter(&Span::all()).await) }),
        HandOver => drop(gateway.host().hand_over_all()),
        Heal => cluster.heal()?,
    }
    Ok(())
}
