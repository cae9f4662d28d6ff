//! The dependency rules of `docs/architecture.md`.

use crate::repository;

/// From the bottom. Each crate may use only those before it.
const LAYERS: &str = "kv store replica balance txn node types parser functions copy catalog backup table binder planner exec routine batch system ddl session wire";

#[test]
fn crates_depend_only_downwards() {
    let layers: Vec<_> = LAYERS.split(' ').collect();
    let level = |name: &str| layers.iter().position(|layer| *layer == name).unwrap_or(usize::MAX);
    for name in &layers {
        let manifest = std::fs::read_to_string(repository().join(format!("crates/{name}/Cargo.toml"))).unwrap();
        for dependency in manifest.parse::<toml::Table>().unwrap()["dependencies"].as_table().unwrap().keys() {
            let is_allowed = match dependency.strip_prefix("weft-") {
                Some(lower) => level(lower) < level(name),
                None if dependency.starts_with("datafusion") => level(name) >= level("binder"),
                None => true,
            };
            assert!(is_allowed, "weft-{name} must not depend on {dependency}");
        }
    }
}
