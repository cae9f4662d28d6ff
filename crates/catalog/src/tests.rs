//! Two stores on one node stand for two nodes: they share the rows and nothing else.

use std::time::Duration;

use weft_kv::StorageId;
use weft_node::{Node, NodeConfig};
use weft_txn::{Isolation, Statement};
use weft_types::{SqlResult, Type};

use super::*;

async fn two_stores() -> (Node, tempfile::TempDir, [CatalogStore; 2]) {
    let folder = tempfile::tempdir().unwrap();
    let node = Node::start(NodeConfig::local(folder.path())).await.unwrap();
    let open = |verifier: &str| CatalogStore::open(node.gateway().clone(), Some(verifier.into()));
    let stores = [open("first").await.unwrap(), open("second").await.unwrap()];
    (node, folder, stores)
}

async fn create_database(store: &CatalogStore, statement: &Statement, overlay: &mut Overlay) -> SqlResult<()> {
    let mut editor = Editor::new(overlay.over(store.snapshot(statement).await?));
    editor.put(Database::new(store.new_id().await?, "app", SUPERUSER_OID));
    editor.write(statement, overlay).await
}

#[tokio::test]
async fn only_the_first_opening_creates_the_superuser() {
    let (_node, _folder, [_, second]) = two_stores().await;
    let catalog = second.latest().await.unwrap();
    assert_eq!(catalog.role(SUPERUSER).unwrap().scram_verifier.as_deref(), Some("first"));
}

#[tokio::test]
async fn a_definition_is_private_until_it_commits_and_its_name_is_taken_once() {
    let (node, _folder, [first, second]) = two_stores().await;
    let [winner, loser] = [(); 2].map(|()| node.gateway().begin(Isolation::ReadCommitted));
    let (statement, late) = (winner.statement().await.unwrap(), loser.statement().await.unwrap());
    let mut overlay = Overlay::default();
    create_database(&first, &statement, &mut overlay).await.unwrap();
    assert!(overlay.over(first.snapshot(&statement).await.unwrap()).database("app").is_some());
    assert!(first.latest().await.unwrap().database("app").is_none());
    winner.commit().await.unwrap();

    assert!(second.latest().await.unwrap().database("app").is_some());
    assert!(second.snapshot(&late).await.unwrap().database("app").is_none());
    assert!(is_restart(&create_database(&second, &late, &mut Overlay::default()).await.unwrap_err()));
    assert!(second.snapshot(&late.restart().await.unwrap()).await.unwrap().database("app").is_some());
}

#[tokio::test]
async fn a_sequence_has_no_gaps_for_one_node_and_no_repeats_for_two() {
    let (_node, _folder, [first, second]) = two_stores().await;
    let oid = first.new_id().await.unwrap();
    let sequence = Sequence {
        oid,
        schema: 2200,
        name: "s".into(),
        storage: StorageId(oid.into()),
        ty: Type::Int8,
        start: 1,
        increment: 1,
        min: 1,
        max: i64::MAX,
        cycle: false,
        cache: 1,
        meta: Meta::default(),
        persistence: Persistence::Permanent,
        is_bit_reversed: false,
        owned_by: None,
    };
    for expected in 1..=400 {
        if expected == 300 {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        assert_eq!(first.next_value(&sequence).await.unwrap(), expected);
    }
    assert_eq!(first.sequence_state(&sequence).await.unwrap(), (400, true));
    let mut seen: std::collections::HashSet<_> = (1..=400).collect();
    for store in [&first, &second].into_iter().cycle().take(400) {
        assert!(seen.insert(store.next_value(&sequence).await.unwrap()));
    }
}
