//! Measures outages. Each node keeps writing rows of its own on all of a table's splits at once, so a write gets
//! through only when every one of them has a leader.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use weft_sim::history::Fate;

use crate::SLOTS;
use crate::client::Client;
use crate::nemesis::Outage;

pub const SCHEMA: &str = "CREATE TABLE pulse (slot int, node int, beats bigint, PRIMARY KEY (slot, node))";
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Pulse {
    /// By node, when its writes were acknowledged, and then when it stopped trying.
    beats: Mutex<BTreeMap<usize, Vec<Duration>>>,
}

impl Pulse {
    pub async fn beat(&self, mut client: Client<'_>, node: usize) {
        let write = format!(
            "INSERT INTO pulse SELECT slot, {node}, 0 FROM generate_series(0, {SLOTS} - 1) slot
             ON CONFLICT (slot, node) DO UPDATE SET beats = pulse.beats + 1"
        );
        let mut beats = Vec::new();
        while !client.run.is_over() {
            if let Fate::Committed(_) = client.commit(&write).await {
                beats.push(client.run.elapsed());
            }
            tokio::time::sleep(INTERVAL).await;
        }
        beats.push(client.run.elapsed());
        self.beats.lock().insert(node, beats);
    }

    /// On the nodes other than the victim, among the gaps that began during the fault.
    pub fn longest_gap(&self, outage: &Outage) -> Duration {
        let gap = |beats: &Vec<Duration>| {
            let later = &beats[beats.partition_point(|beat| *beat < outage.down.start)..];
            let starts = [&outage.down.start].into_iter().chain(later).take_while(|start| **start < outage.down.end);
            starts.zip(later).map(|(start, end)| *end - *start).max()
        };
        let beats = self.beats.lock();
        beats
            .iter()
            .filter(|(node, _)| **node != outage.node)
            .filter_map(|(_, beats)| gap(beats))
            .max()
            .unwrap_or_default()
    }
}
