//! A connection's stream and its two buffers.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures::future::BoxFuture;
use pgwire::tokio::server::MaybeTls;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use weft_session::{Client, Direction, Format, ResultColumn, Tag};
use weft_types::{Notice, SqlError, SqlResult, Style, Value, sql_error};

use crate::frontend::{Fields, kind};
use crate::output::{Output, Signal};

/// A message's first byte and its length.
const HEADER_BYTES: usize = 5;
const READ_BYTES: usize = 8 << 10;
const FULL_BYTES: usize = 64 << 10;
/// A buffer that has grown beyond this is given back once it is empty.
const KEPT_BYTES_MAX: usize = 256 << 10;
/// How long a client that is being disconnected has to read why.
const CLOSING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Socket {
    stream: MaybeTls,
    input: BytesMut,
    /// The longest message since the input was last empty.
    longest_bytes: usize,
    pub message_bytes_max: usize,
    pub output: Output,
    /// How much of the output has been sent.
    sent_bytes: usize,
    /// How much was sent before it.
    earlier_bytes: u64,
    /// The stream has failed, or its messages can no longer be told apart.
    pub is_broken: bool,
}

fn lost(error: io::Error) -> SqlError {
    sql_error!(CONNECTION_FAILURE, "connection to client lost: {error}")
}

impl Socket {
    pub fn new(stream: MaybeTls, input: BytesMut, message_bytes_max: usize) -> Socket {
        let output = Output::default();
        Socket {
            stream,
            input,
            longest_bytes: 0,
            message_bytes_max,
            output,
            sent_bytes: 0,
            earlier_bytes: 0,
            is_broken: false,
        }
    }

    /// The first byte of the next message, if it has arrived.
    pub fn peek(&self) -> Option<u8> {
        self.input.first().copied()
    }

    /// Takes the next message, as its first byte and its body, if all of it has arrived.
    pub fn take(&mut self) -> SqlResult<Option<(u8, BytesMut)>> {
        let Some(&[kind, length @ ..]) = self.input.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let body_bytes = (u32::from_be_bytes(length) as usize).wrapping_sub(length.len());
        if body_bytes > self.message_bytes_max {
            self.is_broken = true;
            return Err(sql_error!(PROTOCOL_VIOLATION, "invalid message length")
                .detail(format!("A message may hold at most {} bytes.", self.message_bytes_max)));
        }
        Ok((self.input.len() >= HEADER_BYTES + body_bytes).then(|| {
            self.input.advance(HEADER_BYTES);
            self.longest_bytes = self.longest_bytes.max(body_bytes);
            (kind, self.input.split_to(body_bytes))
        }))
    }

    /// Waits for more input.
    pub async fn fill(&mut self) -> SqlResult<()> {
        if self.input.is_empty() && std::mem::take(&mut self.longest_bytes) > KEPT_BYTES_MAX {
            self.input = BytesMut::new();
        }
        self.input.reserve(READ_BYTES);
        let result = match self.stream.read_buf(&mut self.input).await {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            other => other.map(drop),
        };
        self.is_broken |= result.is_err();
        result.map_err(lost)
    }

    async fn receive(&mut self) -> SqlResult<(u8, BytesMut)> {
        loop {
            match self.take()? {
                Some(message) => return Ok(message),
                None => self.fill().await?,
            }
        }
    }

    /// Sends the output, and waits for the body of the answer to an authentication request.
    pub async fn receive_password(&mut self) -> SqlResult<BytesMut> {
        self.send().await?;
        match self.receive().await? {
            (kind::PASSWORD, body) => Ok(body),
            (other, _) => Err(sql_error!(PROTOCOL_VIOLATION, "expected SASL response, got message type {other}")),
        }
    }

    /// Sends all the output. If the future is dropped, the next call goes on where it stopped.
    pub async fn send(&mut self) -> SqlResult<()> {
        let result = self.write_output().await;
        self.is_broken |= result.is_err();
        result.map_err(lost)
    }

    async fn write_output(&mut self) -> io::Result<()> {
        while self.sent_bytes < self.output.0.len() {
            match self.stream.write(&self.output.0[self.sent_bytes..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.sent_bytes += written,
            }
        }
        self.earlier_bytes += std::mem::take(&mut self.sent_bytes) as u64;
        self.output.0.clear();
        self.output.0.shrink_to(KEPT_BYTES_MAX);
        self.stream.flush().await
    }

    /// Tells the client why it is being disconnected, if it is still listening.
    pub async fn close(mut self, error: &SqlError) {
        self.output.error("FATAL", error);
        let closing = async { self.write_output().await.and(self.stream.shutdown().await) };
        _ = tokio::time::timeout(CLOSING_TIME, closing).await;
    }

    async fn receive_copy_data(&mut self) -> SqlResult<Option<BytesMut>> {
        loop {
            match self.receive().await? {
                (kind::COPY_DATA, data) => return Ok(Some(data)),
                (kind::COPY_DONE, _) => return Ok(None),
                (kind::COPY_FAIL, body) => {
                    return Err(sql_error!(QUERY_CANCELED, "COPY from stdin failed: {}", Fields(&body).string()?));
                }
                // A driver may send these after every Execute, without knowing that it began a COPY.
                (kind::FLUSH | kind::SYNC, _) => {}
                (other, _) => {
                    self.is_broken = true;
                    return Err(sql_error!(
                        PROTOCOL_VIOLATION,
                        "unexpected message type {other:#04x} during COPY from stdin"
                    ));
                }
            }
        }
    }
}

impl Client for Socket {
    fn describe(&mut self, columns: &[ResultColumn], formats: &[Format]) {
        self.output.columns(Some(columns), formats);
    }

    fn row(&mut self, values: &[Value], formats: &[Format], style: &Style) {
        self.output.row(values, formats, style);
    }

    fn complete(&mut self, tag: &Tag) {
        self.output.complete(tag);
    }

    fn empty_query(&mut self) {
        self.output.signal(Signal::EmptyQuery);
    }

    fn suspend(&mut self) {
        self.output.signal(Signal::PortalSuspended);
    }

    fn notice(&mut self, notice: &Notice) {
        self.output.notice(notice.severity.as_str(), &notice.fields);
    }

    fn notification(&mut self, notification: &weft_session::Notification) {
        self.output.notification(notification);
    }

    fn setting_changed(&mut self, name: &str, value: &str) {
        self.output.setting(name, value);
    }

    fn is_full(&self) -> bool {
        self.output.0.len() >= FULL_BYTES
    }

    fn flush(&mut self) -> BoxFuture<'_, SqlResult<()>> {
        Box::pin(self.send())
    }

    fn mark(&self) -> u64 {
        self.earlier_bytes + self.output.0.len() as u64
    }

    fn retract(&mut self, mark: u64) -> bool {
        let kept =
            mark.checked_sub(self.earlier_bytes).map(|kept| kept as usize).filter(|&kept| kept >= self.sent_bytes);
        kept.map(|kept| self.output.0.truncate(kept)).is_some()
    }

    fn begin_copy(&mut self, direction: Direction, format: Format, columns: usize) {
        self.output.begin_copy(direction, format, columns);
    }

    fn copy_data(&mut self, data: &[u8]) {
        self.output.copy_data(data);
    }

    fn end_copy(&mut self) {
        self.output.signal(Signal::CopyDone);
    }

    fn receive_copy(&mut self) -> BoxFuture<'_, SqlResult<Option<BytesMut>>> {
        Box::pin(self.receive_copy_data())
    }
}
