//! The node's counters in Prometheus's form. None holds user data.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use weft_kv::Span;
use weft_replica::{EntryKind, Host};
use weft_session::{BUCKET_MICROS, Engine};

/// The engine comes later than the host, once the cluster has a majority.
pub fn registry(host: Arc<Host>, engine: Arc<OnceLock<Arc<Engine>>>) -> Registry {
    let mut registry = Registry::with_prefix("weft");
    registry.register_collector(Box::new(HostMetrics(host)));
    registry.register_collector(Box::new(SqlMetrics(engine)));
    registry
}

struct SqlMetrics(Arc<OnceLock<Arc<Engine>>>);

impl fmt::Debug for SqlMetrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SqlMetrics")
    }
}

impl Collector for SqlMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(engine) = self.0.get() else { return Ok(()) };
        let (totals, errors) = (engine.statistics.totals(), engine.statistics.errors.load(Ordering::Relaxed));
        let calls = totals.calls.iter().sum();
        for (name, help, count) in [
            ("statements", "SQL statements that ended without an error", calls),
            ("statement_errors", "Errors sent to SQL clients", errors),
            ("statement_rows", "Rows that statements returned or changed", totals.rows),
        ] {
            ConstCounter::new(count).encode(encoder.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        }
        let bounds = BUCKET_MICROS.iter().map(|micros| *micros as f64 / 1e6).chain([f64::INFINITY]);
        let mut durations =
            encoder.encode_descriptor("statement_seconds", "How long statements took", None, MetricType::Histogram)?;
        durations.encode_histogram::<NoLabelSet>(
            totals.micros as f64 / 1e6,
            calls,
            &Vec::from_iter(bounds.zip(totals.calls)),
            None,
        )?;
        let sessions = encoder.encode_descriptor("sessions", "Open SQL sessions", None, MetricType::Gauge)?;
        ConstGauge::new(engine.open_sessions() as i64).encode(sessions)
    }
}

struct HostMetrics(Arc<Host>);

impl fmt::Debug for HostMetrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("HostMetrics")
    }
}

impl Collector for HostMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let counters = &self.0.counters;
        let mut entries = encoder.encode_descriptor(
            "raft_entries",
            "Raft entries proposed by this node",
            None,
            MetricType::Counter,
        )?;
        for (label, kind) in [
            ("commit", EntryKind::Commit),
            ("prepare", EntryKind::Prepare),
            ("decision", EntryKind::Decision),
            ("staging", EntryKind::Staging),
            ("upkeep", EntryKind::Upkeep),
        ] {
            ConstCounter::new(counters.entries(kind).load(Ordering::Relaxed))
                .encode(entries.encode_family(&[("kind", label)])?)?;
        }
        for (name, help, counter) in [
            ("rows_read", "Stored rows that reads have looked at", &counters.rows_read),
            ("follower_reads", "Reads of the past served without a lease", &counters.follower_reads),
            ("commits", "Transactions that committed writes through this node", &counters.commits),
            ("conflicts", "Commits through this node that failed validation", &counters.conflicts),
            ("deadlocks", "Transactions on this node that were ended to break a deadlock", &counters.deadlocks),
            ("balancer_decisions", "Cuts, merges and moves that the load monitor began here", &counters.decisions),
            ("log_syncs", "Syncs of the Raft log", &counters.log_syncs),
            ("elections_won", "Times that this node became a split's leader", &counters.elections_won),
            ("checkpoints", "Write buffers saved to the row file", &counters.checkpoints),
            ("snapshots_installed", "Replicas that this node received as snapshots", &counters.snapshots_installed),
        ] {
            ConstCounter::new(counter.load(Ordering::Relaxed)).encode(encoder.encode_descriptor(
                name,
                help,
                None,
                MetricType::Counter,
            )?)?;
        }
        let (host, directory) = (&self.0, self.0.directory());
        for (name, help, value) in [
            ("nodes", "Nodes in the cluster", directory.nodes.len()),
            (
                "nodes_live",
                "Nodes that answer this one",
                directory.nodes.keys().filter(|node| host.is_live(**node)).count(),
            ),
            ("splits", "Splits known to this node", directory.overlapping(&Span::all()).len()),
            ("splits_led", "Splits whose lease this node holds", host.leases().len()),
            ("splits_under_replicated", "Splits known to this node that lack voters", host.under_replicated()),
            (
                "disk_full",
                "1 while this node refuses writes for lack of room",
                host.health.is_disk_full.load(Ordering::Relaxed).into(),
            ),
            ("damaged", "1 once this node has found its data damaged", host.health.damage().is_some().into()),
            ("write_buffer_bytes", "Applied writes that are not in the row file yet", host.buffered_bytes()),
        ] {
            ConstGauge::new(value as i64).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        Ok(())
    }
}
