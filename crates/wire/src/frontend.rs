//! Reads a client's messages without copying them.

use smallvec::SmallVec;
use weft_session::{Bind, Format};
use weft_types::{Oid, SqlError, SqlResult, sql_error, utf8};

/// The first byte of each message that a client may send.
pub(crate) mod kind {
    pub const BIND: u8 = b'B';
    pub const CLOSE: u8 = b'C';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_FAIL: u8 = b'f';
    pub const DESCRIBE: u8 = b'D';
    pub const EXECUTE: u8 = b'E';
    pub const FLUSH: u8 = b'H';
    pub const FUNCTION_CALL: u8 = b'F';
    pub const PARSE: u8 = b'P';
    pub const PASSWORD: u8 = b'p';
    pub const QUERY: u8 = b'Q';
    pub const SYNC: u8 = b'S';
    pub const TERMINATE: u8 = b'X';
}

/// What Describe or Close is about.
pub(crate) enum Target<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

/// The part of a message's body that has not been read.
pub(crate) struct Fields<'a>(pub &'a [u8]);

#[cold]
fn malformed(problem: &str) -> SqlError {
    sql_error!(PROTOCOL_VIOLATION, "{problem}")
}

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: usize) -> SqlResult<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| malformed("insufficient data left in message"))
    }

    fn number<const BYTES: usize>(&mut self) -> SqlResult<u32> {
        Ok(self.bytes(BYTES)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
    }

    pub fn string(&mut self) -> SqlResult<&'a str> {
        let length = memchr::memchr(0, self.0).ok_or_else(|| malformed("invalid string in message"))?;
        utf8(&self.bytes(length + 1)?[..length])
    }

    /// Bytes after their length, which is -1 for NULL.
    pub fn value(&mut self) -> SqlResult<Option<&'a [u8]>> {
        let length = self.number::<4>()?;
        (length != u32::MAX).then(|| self.bytes(length as usize)).transpose()
    }

    fn format(&mut self) -> SqlResult<Format> {
        match self.number::<2>()? {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            code => Err(sql_error!(INVALID_PARAMETER_VALUE, "unsupported format code: {}", code as i16)),
        }
    }

    fn list<T, const INLINE: usize>(
        &mut self,
        item: impl Fn(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<SmallVec<[T; INLINE]>> {
        let mut items = SmallVec::new();
        for _ in 0..self.number::<2>()? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn end<T>(self, message: T) -> SqlResult<T> {
        if self.0.is_empty() { Ok(message) } else { Err(malformed("invalid message format")) }
    }

    pub fn query(mut self) -> SqlResult<&'a str> {
        let text = self.string()?;
        self.end(text)
    }

    /// The statement's name, its text and the types of its parameters.
    pub fn parse(mut self) -> SqlResult<(&'a str, &'a str, SmallVec<[Oid; 8]>)> {
        let parse = (self.string()?, self.string()?, self.list(Fields::number::<4>)?);
        self.end(parse)
    }

    pub fn bind(mut self) -> SqlResult<Bind<'a>> {
        let bind = Bind {
            portal: self.string()?,
            statement: self.string()?,
            parameter_formats: self.list(Fields::format)?,
            parameters: self.list(Fields::value)?,
            result_formats: self.list(Fields::format)?,
        };
        self.end(bind)
    }

    /// The portal's name and the row limit, which is 0 if there is none.
    pub fn execute(mut self) -> SqlResult<(&'a str, u32)> {
        let execute = (self.string()?, self.number::<4>()?.cast_signed().max(0).cast_unsigned());
        self.end(execute)
    }

    pub fn target(mut self) -> SqlResult<Target<'a>> {
        let target = match (self.bytes(1)?, self.string()?) {
            (b"S", name) => Target::Statement(name),
            (b"P", name) => Target::Portal(name),
            _ => return Err(malformed("invalid message subtype")),
        };
        self.end(target)
    }
}
