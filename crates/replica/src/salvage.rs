//! Builds a cluster of one from the replicas that survive the loss of a majority.

use weft_kv::{NodeId, Span};
use weft_store::{Checkpoint, Edit, Staged, Store, StoreError, StoreResult};

use crate::protocol::Answer;
use crate::state::SplitState;
use crate::{ClusterChange, Directory, Host, NodeInfo, PolicyChange};

const PART_BYTES: usize = 8 << 20;

/// Copies the newest replica of every split into `store`, which is empty, and makes `heir` their only voter. All other
/// nodes are retired. Gives the heir's id and the directory.
pub fn salvage(survivors: &[&Host], store: &Store, heir: NodeInfo) -> StoreResult<(NodeId, Directory)> {
    let mut chosen = newest_replicas(survivors)?;
    let highest_split =
        chosen.iter().map(|(_, state)| state.descriptor.id.max(state.highest_absorbed)).max().unwrap_or(0);
    let mut cluster = chosen[0].1.cluster.take().ok_or_else(|| lost(&chosen[0].1.descriptor.span))?;
    survivors.iter().for_each(|survivor| cluster.directory.merge(&survivor.directory()));
    // The first split may lag, and so not know of all the ids that are in use.
    let mut allocate_above = |least: u64, change: &dyn Fn(u128) -> ClusterChange| {
        let ids = (0..).map(|token| cluster.apply(change(token)));
        ids.filter_map(|answer| if let Answer::Allocated(id) = answer { Some(id) } else { None })
            .find(|id| *id > least)
            .unwrap_or(least)
    };
    allocate_above(highest_split, &|_| ClusterChange::AllocateSplit);
    let highest_node =
        survivors.iter().flat_map(|survivor| survivor.peers().into_iter().chain([survivor.id()])).max().unwrap_or(0);
    let id = allocate_above(highest_node, &|token| ClusterChange::Admit { token, node: heir.clone() });
    for node in 1..id {
        cluster.apply(ClusterChange::Policy(PolicyChange::Retire(node)));
    }
    let generation =
        cluster.directory.overlapping(&Span::all()).iter().map(|route| route.descriptor.generation).max().unwrap_or(0);
    let mut checkpoint = Checkpoint::default();
    let neighbours: Vec<_> = chosen.iter().skip(1).map(|(_, state)| Some(state.descriptor.id)).chain([None]).collect();
    for ((survivor, state), neighbour) in chosen.iter_mut().zip(neighbours) {
        let descriptor = &mut state.descriptor;
        (descriptor.voters, descriptor.outgoing, descriptor.learners) = (vec![id], Vec::new(), Vec::new());
        descriptor.generation = descriptor.generation.max(generation) + 1;
        (state.frozen, state.right_neighbour) = (None, neighbour);
        cluster.directory.learn(descriptor);
        cluster.high_water = cluster.high_water.max(state.last_commit);
        let mut export = survivor.store.export(&descriptor.span, |_| true);
        let mut staged = Staged::new(export.horizon());
        while let Some(pages) = Some(export.next(PART_BYTES)?).filter(|pages| !pages.is_empty()) {
            store.stage(&mut staged, pages)?;
        }
        checkpoint.edits.push(Edit::Attach(staged));
    }
    let directory = cluster.directory.clone();
    chosen[0].1.cluster = Some(cluster);
    checkpoint.splits =
        chosen.iter().map(|(_, state)| (state.descriptor.id, SplitState::encode(Some(state)))).collect();
    store.freeze();
    store.checkpoint(checkpoint).map(|()| (id, directory))
}

/// In key order, covering all keys.
fn newest_replicas<'a>(survivors: &[&'a Host]) -> StoreResult<Vec<(&'a Host, SplitState)>> {
    let states = |survivor: &&'a Host| {
        survivor
            .all_replicas()
            .into_iter()
            .map(|replica| (*survivor, replica.shared.lock().state.clone()))
            .collect::<Vec<_>>()
    };
    let mut all: Vec<_> = survivors.iter().flat_map(states).collect();
    all.sort_by_key(|(_, state)| {
        std::cmp::Reverse((state.descriptor.generation, state.applied.term, state.applied.index))
    });
    let mut chosen: Vec<(&Host, SplitState)> = Vec::new();
    for (survivor, state) in all {
        let span = &state.descriptor.span;
        let place = chosen.partition_point(|(_, other)| other.descriptor.span.end <= span.start);
        if chosen.get(place).is_none_or(|(_, next)| !next.descriptor.span.overlaps(span)) {
            chosen.insert(place, (survivor, state));
        }
    }
    let mut rest = Span::all();
    for (_, state) in &chosen {
        if state.descriptor.span.start != rest.start {
            return Err(lost(&Span::new(&rest.start, &state.descriptor.span.start)));
        }
        rest.start.clone_from(&state.descriptor.span.end);
    }
    if rest.is_empty() { Ok(chosen) } else { Err(lost(&rest)) }
}

fn lost(span: &Span) -> StoreError {
    StoreError::Damaged(format!("no folder has a replica of the keys from {:02x?} to {:02x?}", span.start, span.end))
}
