//! The settings of the whole cluster, which `ALTER SYSTEM` changes and `weft.settings` shows.

use itertools::Itertools;
use weft_catalog::txn_error;
use weft_txn::{Balancing, Gateway, Policy, PolicyChange};
use weft_types::datetime::SECOND;
use weft_types::{Interval, NO_TYPMOD, SqlError, SqlResult, Style, Value, sql_error};

struct Setting {
    name: &'static str,
    description: &'static str,
    show: fn(&Policy) -> String,
    parse: fn(&str) -> Option<PolicyChange>,
}

const PACES: [(&str, Balancing); 3] = [("off", Balancing::Off), ("on", Balancing::On), ("eager", Balancing::Eager)];

const SETTINGS: [Setting; 6] = [
    Setting {
        name: "weft.balancing",
        description: "Whether splits are cut, merged and moved for load and size: on, off, or eager to test moves.",
        show: |policy| PACES.iter().filter(|(_, pace)| *pace == policy.balancing).map(|(name, _)| *name).collect(),
        parse: |text| {
            PACES
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(text))
                .map(|(_, pace)| PolicyChange::Balancing(*pace))
        },
    },
    Setting {
        name: "weft.leader_zone",
        description: "The zone that leads every split while it has a live node, or '' for any.",
        show: |policy| policy.leader_zone.clone().unwrap_or_default(),
        parse: |text| Some(PolicyChange::LeaderZone((!text.is_empty()).then(|| text.to_owned()))),
    },
    Setting {
        name: "weft.leaving_nodes",
        description: "The ids of the nodes that are being decommissioned. Each is removed for good once it has no replicas.",
        show: |policy| policy.leaving.iter().join(", "),
        parse: |text| {
            let ids = text.split([',', ' ']).filter(|id| !id.is_empty());
            ids.map(|id| id.parse().ok()).collect::<Option<_>>().map(PolicyChange::Leaving)
        },
    },
    Setting {
        name: "weft.replace_after",
        description: "How long a node may be down before its replicas are rebuilt elsewhere: from 1s to 365 days.",
        show: |policy| show_duration(policy.replace_after),
        parse: |text| duration(text).map(PolicyChange::ReplaceAfter),
    },
    Setting {
        name: "weft.replicas",
        description: "The replicas of each split: 3 or 5.",
        show: |policy| policy.replicas.to_string(),
        parse: |text| text.parse().ok().filter(|count| matches!(count, 3 | 5)).map(PolicyChange::Replicas),
    },
    Setting {
        name: "weft.retention",
        description: "How far back reads can go: from 1s to 365 days.",
        show: |policy| show_duration(policy.retention),
        parse: |text| duration(text).map(PolicyChange::Retention),
    },
];

const DAY_SECONDS: i64 = 86_400;

/// In nanoseconds.
fn duration(text: &str) -> Option<u64> {
    let interval = Interval::parse(text, NO_TYPMOD, &Style::default()).ok()?;
    let seconds = (i64::from(interval.months) * 30 + i64::from(interval.days)) * DAY_SECONDS + interval.micros / SECOND;
    (1..=365 * DAY_SECONDS).contains(&seconds).then(|| seconds as u64 * 1_000_000_000)
}

fn show_duration(nanoseconds: u64) -> String {
    let seconds = (nanoseconds / 1_000_000_000) as i64;
    let (unit, length) = [("d", DAY_SECONDS), ("h", 3_600), ("min", 60)]
        .into_iter()
        .find(|(_, length)| seconds % length == 0)
        .unwrap_or(("s", 1));
    format!("{}{unit}", seconds / length)
}

pub(super) fn rows(policy: &Policy) -> Vec<Vec<Value>> {
    SETTINGS
        .iter()
        .map(|setting| vec![setting.name.into(), (setting.show)(policy).into(), setting.description.into()])
        .collect()
}

/// With no value, the setting goes back to its default.
pub async fn change_cluster_setting(gateway: &Gateway, name: &str, value: Option<&str>) -> SqlResult<()> {
    let unknown = || {
        SqlError::unsupported(format_args!("ALTER SYSTEM for \"{name}\""))
            .hint("weft.settings lists what it can change.")
    };
    let setting = SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name)).ok_or_else(unknown)?;
    let text = value.map_or_else(|| (setting.show)(&Policy::default()), str::to_owned);
    let invalid = || {
        sql_error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": \"{text}\"")
            .hint(setting.description)
    };
    let change = (setting.parse)(&text).ok_or_else(invalid)?;
    if let PolicyChange::Leaving(nodes) = &change {
        super::nodes::check_leaving(gateway, nodes).await?;
    }
    gateway.change_policy(change).await.map_err(txn_error)
}
