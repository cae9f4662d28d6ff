use std::io;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use weft_replica::protocol::{GroupMessage, Request, Response};

/// A buffer that one large frame has grown is cut back to this.
const BUFFER_BYTES: usize = 256 << 10;

/// From the node that dialled.
#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "it lives only while it is encoded or decoded")]
pub(super) enum Outgoing {
    Call(u64, Request),
    Messages(Vec<GroupMessage>),
}

/// To the node that dialled.
pub(super) type Reply = (u64, Response);

fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    postcard::to_io(value, &mut *out).expect("a message encodes into memory");
    let length = u32::try_from(out.len() - start - 4).expect("a message is under 4 GiB");
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

pub(super) async fn write(stream: &mut (impl AsyncWrite + Unpin), value: &(impl Serialize + Sync)) -> io::Result<()> {
    let mut frame = Vec::new();
    encode(value, &mut frame);
    stream.write_all(&frame).await?;
    stream.flush().await
}

/// `buffer` is scratch space.
pub(super) async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut Vec<u8>,
) -> io::Result<T> {
    buffer.resize(stream.read_u32_le().await? as usize, 0);
    stream.read_exact(buffer).await?;
    let value = postcard::from_bytes(buffer).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error));
    buffer.clear();
    buffer.shrink_to(BUFFER_BYTES);
    value
}

/// Frames on their way out. All that gather during one write leave in the next.
#[derive(Default)]
pub(super) struct Queue {
    frames: Mutex<Vec<u8>>,
    has_frames: Notify,
}

impl Queue {
    pub fn push(&self, value: &impl Serialize) {
        encode(value, &mut self.frames.lock());
        self.has_frames.notify_one();
    }

    /// Returns only when the stream fails.
    pub async fn drain(&self, mut stream: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut frames = Vec::new();
        loop {
            self.has_frames.notified().await;
            std::mem::swap(&mut frames, &mut self.frames.lock());
            stream.write_all(&frames).await?;
            stream.flush().await?;
            frames.clear();
            frames.shrink_to(BUFFER_BYTES);
        }
    }
}
