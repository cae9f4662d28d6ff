//! Finds where the rows of the text and CSV formats end, picking up where the last message left off.

use weft_types::{SqlError, SqlResult, sql_error};

use crate::options::{Format, Options};

#[derive(Default)]
pub(crate) struct LineFinder {
    /// How far into the current row the search has come.
    searched: usize,
    is_quoted: bool,
    /// That of the first row, which all must have.
    ending: Option<&'static [u8]>,
    /// How many lines the quoted fields of the current row have ended.
    pub inner_lines: u64,
}

impl LineFinder {
    /// The length of the row at the start of `input`, without and with its ending. `None` if more input is needed.
    pub fn find(&mut self, input: &[u8], is_last: bool, options: &Options) -> SqlResult<Option<(usize, usize)>> {
        let is_csv = options.format == Format::Csv;
        loop {
            let rest = &input[self.searched..];
            let found = match (is_csv, self.is_quoted) {
                (true, true) => memchr::memchr3(options.quote, options.escape, b'\n', rest),
                (true, false) => memchr::memchr3(options.quote, b'\r', b'\n', rest),
                (false, _) => memchr::memchr3(b'\\', b'\r', b'\n', rest),
            };
            let Some(at) = found.map(|offset| self.searched + offset) else {
                self.searched = if is_last { 0 } else { input.len() };
                return Ok((is_last && !input.is_empty()).then_some((input.len(), input.len())));
            };
            let (byte, next) = (input[at], input.get(at + 1).copied());
            if next.is_none() && byte != b'\n' && !is_last {
                self.searched = at;
                return Ok(None);
            }
            self.searched = at + 1;
            let is_escape = match is_csv {
                true => self.is_quoted && byte == options.escape && next.is_some_and(|next| options.is_escaped(next)),
                false => byte == b'\\',
            };
            if is_escape {
                self.searched = input.len().min(at + 2);
            } else if is_csv && byte == options.quote {
                self.is_quoted = !self.is_quoted;
            } else if self.is_quoted {
                self.inner_lines += u64::from(byte == b'\n');
            } else {
                self.searched = 0;
                return Ok(Some((at, at + self.check_ending(byte, next, is_csv)?)));
            }
        }
    }

    /// Gives the length of the ending.
    fn check_ending(&mut self, byte: u8, next: Option<u8>, is_csv: bool) -> SqlResult<usize> {
        let ending: &[u8] = match (byte, next) {
            (b'\r', Some(b'\n')) => b"\r\n",
            (b'\r', _) => b"\r",
            _ => b"\n",
        };
        let expected = *self.ending.get_or_insert(ending);
        match byte {
            _ if ending == expected => Ok(ending.len()),
            b'\r' => Err(stray("carriage return", "\\r", is_csv)),
            _ => Err(stray("newline", "\\n", is_csv)),
        }
    }
}

fn stray(name: &str, escape: &str, is_csv: bool) -> SqlError {
    if is_csv {
        sql_error!(BAD_COPY_FILE_FORMAT, "unquoted {name} found in data")
            .hint(format!("Use quoted CSV field to represent {name}."))
    } else {
        sql_error!(BAD_COPY_FILE_FORMAT, "literal {name} found in data")
            .hint(format!("Use \"{escape}\" to represent {name}."))
    }
}

impl Options {
    /// Whether the byte takes the escape character before it in a quoted CSV field.
    pub(crate) fn is_escaped(&self, byte: u8) -> bool {
        byte == self.quote || byte == self.escape
    }
}
