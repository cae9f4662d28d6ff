use crate::options::{Format, Header, Options};
use crate::{BINARY_SIGNATURE, ESCAPES};

/// Writes the data of `COPY TO`.
pub struct Encoder {
    options: Options,
    column: usize,
}

impl Encoder {
    pub fn new(options: Options) -> Encoder {
        Encoder { options, column: 0 }
    }

    /// Writes what comes before the rows, which may be nothing.
    pub fn header(&self, out: &mut Vec<u8>) {
        if self.options.is_binary() {
            out.extend_from_slice(BINARY_SIGNATURE);
            out.extend_from_slice(&[0; 8]);
        } else if self.options.header != Header::Absent {
            for (position, column) in self.options.columns.iter().enumerate() {
                out.extend((position > 0).then_some(self.options.delimiter));
                self.write_text(column.name.as_bytes(), false, out);
            }
            out.push(b'\n');
        }
    }

    /// Writes what comes after the rows, which may be nothing.
    pub fn trailer(&self, out: &mut Vec<u8>) {
        if self.options.is_binary() {
            out.extend_from_slice(&(-1i16).to_be_bytes());
        }
    }

    /// Writes the next field, given its type's text or binary output. The row ends after its last column.
    pub fn field(&mut self, value: Option<&[u8]>, out: &mut Vec<u8>) {
        let (column, count) = (self.column, self.options.columns.len());
        self.column = if column + 1 == count { 0 } else { column + 1 };
        if self.options.is_binary() {
            if column == 0 {
                out.extend_from_slice(&(count as i16).to_be_bytes());
            }
            out.extend_from_slice(&value.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            out.extend_from_slice(value.unwrap_or_default());
            return;
        }
        match value {
            Some(value) => self.write_text(value, self.options.columns[column].force_quote, out),
            None => out.extend_from_slice(self.options.null.as_bytes()),
        }
        out.push(if self.column == 0 { b'\n' } else { self.options.delimiter });
    }

    /// Writes a row of a table with no columns.
    pub fn empty_row(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.options.is_binary() { &[0, 0] } else { b"\n" });
    }

    fn write_text(&self, value: &[u8], force_quote: bool, out: &mut Vec<u8>) {
        if self.options.format == Format::Csv {
            return self.write_csv(value, force_quote, out);
        }
        let is_plain = |byte: u8| byte >= b' ' && byte != b'\\' && byte != self.options.delimiter;
        let (plain, rest) = value.split_at(value.iter().take_while(|&&byte| is_plain(byte)).count());
        out.extend_from_slice(plain);
        for &byte in rest {
            match ESCAPES.iter().find(|(control, _)| *control == byte) {
                Some(&(_, letter)) => out.extend_from_slice(&[b'\\', letter]),
                None if byte == b'\\' || byte == self.options.delimiter => out.extend_from_slice(&[b'\\', byte]),
                None => out.push(byte),
            }
        }
    }

    fn write_csv(&self, value: &[u8], force_quote: bool, out: &mut Vec<u8>) {
        let Options { delimiter, quote, escape, null, columns, .. } = &self.options;
        let is_special = |byte: &u8| [*delimiter, *quote, b'\n', b'\r'].contains(byte);
        let is_end_marker = columns.len() == 1 && value == b"\\.";
        if !(force_quote || is_end_marker || value == null.as_bytes() || value.iter().any(is_special)) {
            return out.extend_from_slice(value);
        }
        out.push(*quote);
        for &byte in value {
            out.extend(self.options.is_escaped(byte).then_some(*escape));
            out.push(byte);
        }
        out.push(*quote);
    }
}
