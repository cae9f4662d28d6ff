//! Cuts one row of the text or CSV format into its fields.

use std::ops::Range;

use weft_types::{SqlResult, sql_error, utf8};

use crate::ESCAPES;
use crate::options::Options;

/// The values of a row, end to end and without their escapes.
#[derive(Default)]
pub(crate) struct Fields {
    pub text: String,
    /// `None` is NULL.
    pub defaulted: Vec<usize>,
    pub ranges: Vec<Option<Range<usize>>>,
}

impl Fields {
    /// Notes whether the next field asks for its default.
    #[inline]
    fn note_default(&mut self, is_default: bool) -> bool {
        self.defaulted.extend(is_default.then_some(self.ranges.len()));
        is_default
    }

    fn clear(&mut self) {
        self.defaulted.clear();
        self.text.clear();
        self.ranges.clear();
    }

    pub fn split_text(&mut self, line: &str, options: &Options) -> SqlResult<()> {
        self.clear();
        let (bytes, mut start) = (line.as_bytes(), 0);
        while start <= bytes.len() {
            let (mut end, mut has_escapes) = (start, false);
            while end < bytes.len() && bytes[end] != options.delimiter {
                has_escapes |= bytes[end] == b'\\';
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            let (raw, value_start) = (&line[start..end.min(bytes.len())], self.text.len());
            let is_null = raw == options.null || self.note_default(options.default.as_deref() == Some(raw));
            if !has_escapes {
                self.text += raw;
            } else if !is_null {
                self.text += utf8(&unescape(raw.as_bytes())?)?;
            }
            self.ranges.push((!is_null).then_some(value_start..self.text.len()));
            start = end + 1;
        }
        Ok(())
    }

    pub fn split_csv(&mut self, line: &str, options: &Options) -> SqlResult<()> {
        self.clear();
        let (bytes, mut at) = (line.as_bytes(), 0);
        while at <= bytes.len() {
            let (value_start, mut was_quoted) = (self.text.len(), false);
            loop {
                let plain = bytes[at..].iter().take_while(|&&byte| byte != options.delimiter && byte != options.quote);
                let end = at + plain.count();
                self.text += &line[at..end];
                at = end + 1;
                if bytes.get(end) != Some(&options.quote) {
                    break;
                }
                (at, was_quoted) = (self.push_quoted(line, at, options)?, true);
            }
            let column = options.columns.get(self.ranges.len());
            let may_be_null = if was_quoted {
                column.is_some_and(|c| c.force_null)
            } else {
                column.is_none_or(|c| !c.force_not_null)
            };
            let is_default = !was_quoted && options.default.as_deref() == Some(&self.text[value_start..]);
            let is_null = (may_be_null && self.text[value_start..] == options.null) || self.note_default(is_default);
            self.ranges.push((!is_null).then_some(value_start..self.text.len()));
        }
        Ok(())
    }

    /// Takes what lies between `at` and the closing quote, and gives the position after that.
    fn push_quoted(&mut self, line: &str, mut at: usize, options: &Options) -> SqlResult<usize> {
        let bytes = line.as_bytes();
        while let Some(length) = memchr::memchr2(options.quote, options.escape, &bytes[at..]) {
            self.text += &line[at..at + length];
            at += length;
            if bytes[at] == options.escape && bytes.get(at + 1).is_some_and(|&next| options.is_escaped(next)) {
                at += 1;
            } else if bytes[at] == options.quote {
                return Ok(at + 1);
            }
            self.text.push(char::from(bytes[at]));
            at += 1;
        }
        Err(sql_error!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field"))
    }
}

fn unescape(mut raw: &[u8]) -> SqlResult<Vec<u8>> {
    let mut value = Vec::with_capacity(raw.len());
    while let Some(&byte) = raw.split_off_first() {
        value.push(match (byte, raw) {
            (b'\\', []) => break,
            (b'\\', [b'.', ..]) => {
                return Err(sql_error!(BAD_COPY_FILE_FORMAT, "end-of-copy marker is not alone on its line"));
            }
            (b'\\', [b'0'..=b'7', ..]) => take_number(&mut raw, 8, 3),
            (b'\\', [b'x', digit, ..]) if digit.is_ascii_hexdigit() => {
                raw = &raw[1..];
                take_number(&mut raw, 16, 2)
            }
            (b'\\', [letter, rest @ ..]) => {
                raw = rest;
                ESCAPES.iter().find(|(_, name)| name == letter).map_or(*letter, |&(control, _)| control)
            }
            _ => byte,
        });
    }
    Ok(value)
}

fn take_number(raw: &mut &[u8], radix: u32, digits_max: usize) -> u8 {
    let digits = raw.iter().take(digits_max).map_while(|&byte| char::from(byte).to_digit(radix));
    let (count, number) = digits.fold((0, 0), |(count, number), digit| (count + 1, number * radix + digit));
    *raw = &raw[count..];
    number as u8
}
