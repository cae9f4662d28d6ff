use std::ops::Range;

use weft_types::{SqlError, SqlResult, SqlState, sql_error};

use crate::BINARY_SIGNATURE;
use crate::fields::Fields;
use crate::lines::LineFinder;
use crate::options::{Format, Header, Options};

/// Far above the largest row that can be stored, even when every byte of it is escaped.
const ROW_BYTES_MAX: usize = 512 << 20;
const SHOWN_BYTES_MAX: usize = 100;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Start,
    Rows,
    /// The end marker was read.
    Finished,
}

/// Turns the data of `COPY FROM` into rows, however it is cut into messages.
pub struct Reader {
    options: Options,
    table: String,
    input: Vec<u8>,
    consumed: usize,
    is_ended: bool,
    stage: Stage,
    finder: LineFinder,
    /// In the binary format the ranges are of `input`.
    fields: Fields,
    line: u64,
}

fn bad_format(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::BAD_COPY_FILE_FORMAT, message)
}

fn shortened(text: &str) -> String {
    match text.floor_char_boundary(SHOWN_BYTES_MAX) {
        end if end < text.len() => format!("{}...", &text[..end]),
        _ => text.into(),
    }
}

impl Reader {
    pub fn new(options: Options, table: &str) -> Reader {
        let (input, finder, fields) = Default::default();
        let (table, stage) = (table.into(), Stage::Start);
        Reader { options, table, input, consumed: 0, is_ended: false, stage, finder, fields, line: 0 }
    }

    /// Adds a message's data. The fields of the current row are no longer valid.
    pub fn push(&mut self, data: &[u8]) {
        self.input.drain(..self.consumed);
        self.consumed = 0;
        self.input.extend_from_slice(data);
    }

    /// There is no more data, so the last row needs no line ending.
    pub fn end(&mut self) {
        self.is_ended = true;
    }

    /// Moves to the next row, which has a field for each column. `false` if the data so far holds no other.
    pub fn next_row(&mut self) -> SqlResult<bool> {
        let has_row = if self.options.is_binary() {
            self.next_binary_row().map_err(|error| self.line_error(self.line + 1, error))?
        } else {
            self.next_text_row()?
        };
        if !has_row && self.input.len() - self.consumed > ROW_BYTES_MAX {
            let error = sql_error!(PROGRAM_LIMIT_EXCEEDED, "a row of COPY data is longer than {ROW_BYTES_MAX} bytes");
            return Err(self.line_error(self.line + 1, error));
        }
        Ok(has_row)
    }

    /// A field's bytes in the binary format. `None` is NULL.
    #[inline]
    pub fn field(&self, column: usize) -> Option<&[u8]> {
        let bytes = if self.options.is_binary() { &self.input } else { self.fields.text.as_bytes() };
        Some(&bytes[self.fields.ranges[column].clone()?])
    }

    /// A field's value in the text and CSV formats. `None` is NULL.
    #[inline]
    pub fn text(&self, column: usize) -> Option<&str> {
        self.fields.text.get(self.fields.ranges[column].clone()?)
    }

    /// The fields of the current row that ask for their columns' defaults.
    #[inline]
    pub fn defaulted(&self) -> &[usize] {
        &self.fields.defaulted
    }

    /// The line that the current row ends on, from 1.
    #[inline]
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Says that the error is in a field of the current row.
    pub fn column_error(&self, column: usize, error: SqlError) -> SqlError {
        let place = format!("COPY {}, line {}, column {}", self.table, self.line, self.options.columns[column].name);
        error.context(match self.text(column) {
            _ if self.options.is_binary() => place,
            Some(text) => format!("{place}: \"{}\"", shortened(text)),
            None => format!("{place}: null input"),
        })
    }

    pub fn line_error(&self, line: u64, error: SqlError) -> SqlError {
        error.context(format!("COPY {}, line {line}", self.table))
    }

    fn next_text_row(&mut self) -> SqlResult<bool> {
        if self.stage == Stage::Start {
            if self.input.len() < BYTE_ORDER_MARK.len() && BYTE_ORDER_MARK.starts_with(&self.input) && !self.is_ended {
                return Ok(false);
            }
            self.consumed = if self.input.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
            self.stage = Stage::Rows;
        }
        while self.stage == Stage::Rows {
            let start = self.consumed;
            let found = self.finder.find(&self.input[start..], self.is_ended, &self.options);
            let next_line = self.line + 1 + self.finder.inner_lines;
            let Some((length, with_ending)) = found.map_err(|error| self.line_error(next_line, error))? else {
                return Ok(false);
            };
            let is_header = self.line == 0 && self.options.header != Header::Absent;
            (self.line, self.finder.inner_lines, self.consumed) = (next_line, 0, start + with_ending);
            if self.options.format == Format::Text && self.input[start..start + length] == *b"\\." {
                self.stage = Stage::Finished;
            } else if !is_header || self.options.header == Header::Matching {
                self.split(start..start + length, is_header)?;
                if !is_header {
                    return Ok(true);
                }
            }
        }
        // PostgreSQL also discards what follows the marker.
        self.consumed = self.input.len();
        Ok(false)
    }

    fn split(&mut self, range: Range<usize>, is_header: bool) -> SqlResult<()> {
        let line =
            &*self.options.charset.decode(&self.input[range]).map_err(|error| self.line_error(self.line, error))?;
        let split = if self.options.format == Format::Csv { Fields::split_csv } else { Fields::split_text };
        split(&mut self.fields, line, &self.options)
            .and_then(|()| if is_header { self.check_header() } else { self.check_count(line) })
            .map_err(|error| error.context(format!("COPY {}, line {}: \"{}\"", self.table, self.line, shortened(line))))
    }

    fn check_count(&self, line: &str) -> SqlResult<()> {
        let (columns, found) = (&self.options.columns, self.fields.ranges.len());
        match columns.get(found) {
            Some(column) => Err(bad_format(format!("missing data for column \"{}\"", column.name))),
            None if found > columns.len() && !line.is_empty() => {
                Err(bad_format("extra data after last expected column"))
            }
            None => Ok(()),
        }
    }

    fn check_header(&self) -> SqlResult<()> {
        let (expected, found) = (self.options.columns.len(), self.fields.ranges.len());
        if found != expected {
            return Err(bad_format(format!("wrong number of fields in header line: got {found}, expected {expected}")));
        }
        for (position, column) in self.options.columns.iter().enumerate() {
            let found = match self.text(position) {
                Some(name) if name == column.name => continue,
                Some(name) => format!("\"{name}\""),
                None => format!("null value (\"{}\")", self.options.null),
            };
            let (field, name) = (position + 1, &column.name);
            let message =
                format!("column name mismatch in header line field {field}: got {found}, expected \"{name}\"");
            return Err(bad_format(message));
        }
        Ok(())
    }

    fn next_binary_row(&mut self) -> SqlResult<bool> {
        if self.stage == Stage::Start {
            match binary_header_length(&self.input)? {
                Some(length) => (self.consumed, self.stage) = (length, Stage::Rows),
                None if self.is_ended => return Err(bad_format("COPY file signature not recognized")),
                None => return Ok(false),
            }
        }
        if self.stage == Stage::Rows && self.input[self.consumed..].starts_with(&(-1i16).to_be_bytes()) {
            (self.consumed, self.stage) = (self.consumed + 2, Stage::Finished);
        }
        if self.consumed == self.input.len() {
            return Ok(false);
        } else if self.stage == Stage::Finished {
            return Err(bad_format("received copy data after EOF marker"));
        }
        match self.find_binary_fields()? {
            Some(end) => (self.consumed, self.line) = (end, self.line + 1),
            None if self.is_ended => return Err(bad_format("unexpected EOF in COPY data")),
            None => return Ok(false),
        }
        Ok(true)
    }

    /// Gives the end of the row, if all of it has come.
    fn find_binary_fields(&mut self) -> SqlResult<Option<usize>> {
        let Some(count) = self.input[self.consumed..].first_chunk().copied().map(i16::from_be_bytes) else {
            return Ok(None);
        };
        let (expected, mut at) = (self.options.columns.len(), self.consumed + 2);
        if usize::try_from(count) != Ok(expected) {
            return Err(bad_format(format!("row field count is {count}, expected {expected}")));
        }
        self.fields.ranges.clear();
        for _ in 0..expected {
            let Some(length) = word_at(&self.input, at) else { return Ok(None) };
            let size = (length != -1).then(|| usize::try_from(length).map_err(|_| bad_format("invalid field size")));
            let range = size.transpose()?.map(|size| at + 4..at + 4 + size);
            at = range.as_ref().map_or(at + 4, |range| range.end);
            self.fields.ranges.push(range);
        }
        Ok((at <= self.input.len()).then_some(at))
    }
}

fn word_at(input: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_be_bytes(*input.get(at..)?.first_chunk()?))
}

fn binary_header_length(input: &[u8]) -> SqlResult<Option<usize>> {
    if input.iter().zip(BINARY_SIGNATURE).any(|(found, expected)| found != expected) {
        return Err(bad_format("COPY file signature not recognized"));
    }
    let at = BINARY_SIGNATURE.len();
    let (Some(flags), Some(extension)) = (word_at(input, at), word_at(input, at + 4)) else { return Ok(None) };
    if flags >> 16 != 0 {
        return Err(bad_format("unrecognized critical flags in COPY file header"));
    }
    let extension = usize::try_from(extension).map_err(|_| bad_format("invalid COPY file header (missing length)"))?;
    Ok(Some(at + 8 + extension).filter(|&length| length <= input.len()))
}
