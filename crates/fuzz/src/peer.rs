//! The messages between nodes.

use std::sync::LazyLock;

use rand::rngs::SmallRng;
use weft_kv::{Columns, Key, PageBuilder, Row, Span, StorageId};
use weft_replica::protocol::{Answer, GatewayRequest, GroupMessage, Operation, Request, Response};
use weft_replica::{Directory, NodeInfo};
use weft_store::{ScanChunk, ScanSpec};

use crate::mutate::mutant;

fn seeds() -> postcard::Result<Vec<Vec<u8>>> {
    let (storage, columns, key) = (StorageId(20), Columns::ALL, Key::from_slice(b"key"));
    let node =
        NodeInfo { id: 2, boot: 1, zone: "a".into(), sql_address: "db:5432".into(), peer_address: "db:7432".into() };
    let split = |operation| Request::Split { split: 7, span: Span::all(), operation };
    let (row, mut page) = (Row::from_cells([Some(&b"cell"[..]), None]), PageBuilder::new(columns));
    page.push(&key, 5, Some(row.as_bytes()));
    let requests = [
        split(Operation::Get { storage, keys: [key.clone()].into(), at: 1 << 60, columns }),
        split(Operation::Scan(ScanSpec {
            storage,
            span: Span::point(&key),
            at: 9,
            columns,
            reverse: true,
            max_rows: 100,
        })),
        Request::Gateway(Some(1), GatewayRequest::Join { token: u128::MAX, node: node.clone() }),
        Request::Confirm([(1, 2), (3, 4)]),
    ];
    let responses = [
        Response::Directory(Directory::new([node])),
        Response::Split(Ok(Answer::Changes(vec![(key, Some(row))]))),
        Response::Split(Ok(Answer::Chunk(ScanChunk {
            slices: vec![page.finish().into()],
            covered: Span::all(),
            examined: 1,
        }))),
    ];
    requests.iter().map(postcard::to_stdvec).chain(responses.iter().map(postcard::to_stdvec)).collect()
}

/// Nodes trust each other once they have shown the cluster key, so all that is asked is that decoding ends cleanly. A
/// changed tag turns a seed into a message of another kind.
pub fn messages(rng: &mut SmallRng) {
    static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| seeds().expect("messages encode"));
    let bytes = mutant(rng, &SEEDS);
    if let Ok(request) = postcard::from_bytes::<Request>(&bytes) {
        let again: Request =
            postcard::from_bytes(&postcard::to_stdvec(&request).expect("it encodes")).expect("it decodes again");
        assert_eq!(again.lane(), request.lane());
    }
    drop((postcard::from_bytes::<Response>(&bytes), postcard::from_bytes::<Vec<GroupMessage>>(&bytes)));
}
