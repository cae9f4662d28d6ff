//! A client's messages, sent to a real node.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::{Config, NoTls};
use weft_local::{Cluster, rows};

use crate::mutate::{mutant, mutate};

const PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_BYTES_MAX: u64 = 64 << 20;

const STARTUPS: [&[u8]; 4] = [
    b"\0\0\0\x2a\0\x03\0\x02user\0postgres\0options\0-c a=b\\ c\0\0\0p\0\0\0\x24SCRAM-SHA-256\0\0\0\0\x0en,,n=,r=abcdefp\0\0\0\x14c=biws,r=a,p=AA=",
    b"\0\0\0\x08\x04\xd2\x16\x2f\x16\x03\x01\0\x05hello",
    b"\0\0\0\x08\x04\xd2\x16\x30\0\0\0\x10\0\x03\0\0user\0x\0\0",
    b"\0\0\0\x10\x04\xd2\x16\x2e\0\x10\0\x01\0\0\0\x07",
];

/// Each message is its kind and its body.
const EXCHANGES: [&[&[u8]]; 6] = [
    &[b"QSELECT a, b::jsonb FROM t WHERE a < 5 ORDER BY 1; SHOW TimeZone\0"],
    &[
        b"Ps\0SELECT $1::int + a, $2 FROM t\0\0\x02\0\0\0\x17\0\0\0\0",
        b"DSs\0",
        b"Bp\0s\0\0\x02\0\x01\0\0\0\x02\0\0\0\x04\0\0\0\x07\xff\xff\xff\xff\0\x01\0\x01",
        b"DPp\0",
        b"Ep\0\0\0\0\x01",
        b"H",
        b"Ep\0\0\0\0\0",
        b"CSs\0",
        b"S",
    ],
    &[
        b"P\0SELECT $1::numeric[], $2::interval\0\0\0",
        b"B\0\0\0\0\0\x02\0\0\0\x05{1.5}\0\0\0\x051 day\0\0",
        b"E\0\0\0\0\0",
        b"S",
    ],
    &[b"QBEGIN; COPY t FROM STDIN\0", b"d9\t[1]\n10\t", b"d\\N\n", b"c", b"QROLLBACK\0"],
    &[b"P\0COPY t FROM STDIN (FORMAT csv)\0\0\0", b"B\0\0\0\0\0\0\0\0", b"E\0\0\0\0\0", b"S", b"fno\0", b"S"],
    &[b"F\0\0\0\x01\0\0\0\0\0\0", b"QBEGIN; DECLARE c CURSOR FOR TABLE t; FETCH 1 c\0", b"DPc\0", b"CPc\0", b"QEND\0"],
];

pub struct Wire(Cluster);

impl Wire {
    pub async fn start(weft: &Path) -> Result<Wire> {
        let cluster = Cluster::start(weft, 1).await?;
        rows(&cluster.connect(0).await?, "CREATE TABLE t (a int, b text); INSERT INTO t VALUES (1, '{}'), (2, NULL)")
            .await?;
        Ok(Wire(cluster))
    }

    /// The node has to hang up once the client has, and never to report an internal error.
    pub async fn case(&self, rng: &mut SmallRng) -> Result<()> {
        let mut config: Config = self.0.url(0).parse()?;
        let mut stream = TcpStream::connect(("127.0.0.1", config.get_ports()[0])).await.context("the node has died")?;
        let input = if rng.random_bool(0.3) {
            mutant(rng, &STARTUPS)
        } else {
            drop(config.options("-c statement_timeout=1s").connect_raw(&mut stream, NoTls).await?);
            (0..40).flat_map(|_| exchange(rng)).collect()
        };
        let ((reader, mut writer), mut answer) = (stream.split(), Vec::new());
        let mut reader = reader.take(ANSWER_BYTES_MAX);
        // The node may hang up first, which makes either of these fail.
        let talk = async {
            tokio::join!(
                async { writer.write_all(&input).await.and(writer.shutdown().await) },
                reader.read_to_end(&mut answer)
            )
        };
        drop(tokio::time::timeout(PATIENCE, talk).await.context("the node hangs")?);
        let internal = answer.windows(7).position(|field| field == b"\0CXX000");
        ensure!(
            internal.is_none(),
            "an internal error: {:.300}",
            answer[internal.unwrap_or(0)..].escape_ascii().to_string()
        );
        ensure!(!self.0.log(0)?.contains("panicked"), "the node panicked:\n{}", self.0.log(0)?);
        Ok(())
    }
}

/// Lengths are mostly kept right, since a wrong one ends the connection.
fn exchange(rng: &mut SmallRng) -> Vec<u8> {
    let (messages, mut bytes) = (EXCHANGES.choose(rng).expect("there are exchanges"), Vec::new());
    for message in *messages {
        let (other, own) = (messages.choose(rng).expect("there are messages"), &message[1..]);
        let body = if rng.random_bool(0.25) { mutate(rng, own, other) } else { own.to_vec() };
        let kind = if rng.random_bool(0.02) { other[0] } else { message[0] };
        let framed = [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat();
        bytes.extend(if rng.random_bool(0.002) { mutate(rng, &framed, other) } else { framed });
    }
    bytes
}
