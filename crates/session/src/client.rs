use std::borrow::Cow;

use bytes::BytesMut;
use futures::future::BoxFuture;
use weft_copy::Direction;
use weft_exec::ResultColumn;
use weft_types::{Notice, SqlResult, Style, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

impl Format {
    /// The format of one of several values. An empty list means text, and a single format is that of them all.
    #[inline]
    pub fn of(formats: &[Format], index: usize) -> Format {
        formats.get(index).or(formats.first()).copied().unwrap_or(Format::Text)
    }

    #[inline]
    pub fn write(self, value: &Value, style: &Style, out: &mut Vec<u8>) {
        match self {
            Format::Text => value.write_text(style, out),
            Format::Binary => value.write_binary(out),
        }
    }
}

/// What a statement completes with, such as `UPDATE 3`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag {
    pub command: Cow<'static, str>,
    pub rows: Option<u64>,
}

impl Tag {
    pub(crate) fn new(command: impl Into<Cow<'static, str>>) -> Tag {
        Tag { command: command.into(), rows: None }
    }

    pub(crate) fn counted(command: &'static str, rows: u64) -> Tag {
        Tag { command: command.into(), rows: Some(rows) }
    }
}

/// Where a session's output goes. It is only buffered until [`Client::flush`].
pub trait Client: Send {
    fn describe(&mut self, columns: &[ResultColumn], formats: &[Format]);
    fn row(&mut self, values: &[Value], formats: &[Format], style: &Style);
    fn complete(&mut self, tag: &Tag);
    fn empty_query(&mut self);
    /// A portal has given as many rows as were asked for.
    fn suspend(&mut self);
    fn notice(&mut self, notice: &Notice);
    fn notification(&mut self, _: &crate::Notification) {}
    fn setting_changed(&mut self, name: &str, value: &str);

    /// Whether enough is buffered to be worth sending.
    fn is_full(&self) -> bool;
    /// Waits for the client to take all that is buffered. Dropping the future loses nothing.
    fn flush(&mut self) -> BoxFuture<'_, SqlResult<()>>;
    /// The place that the output has reached.
    fn mark(&self) -> u64;
    /// Takes back the output since `mark`, unless some of it has been sent.
    fn retract(&mut self, mark: u64) -> bool;

    fn begin_copy(&mut self, direction: Direction, format: Format, columns: usize);
    fn copy_data(&mut self, data: &[u8]);
    fn end_copy(&mut self);
    /// The next piece of COPY input, or `None` at its end.
    fn receive_copy(&mut self) -> BoxFuture<'_, SqlResult<Option<BytesMut>>>;
}
