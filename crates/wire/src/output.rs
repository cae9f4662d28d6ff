//! Writes the server's messages into a buffer.

use bytes::BufMut;
use weft_session::{Block, CancelKey, Direction, Format, ResultColumn, Tag};
use weft_types::{SqlError, Style, Type, Value, with_length_prefix};

/// The messages that have no body, by their first byte.
#[derive(Clone, Copy)]
pub(crate) enum Signal {
    ParseComplete = b'1' as isize,
    BindComplete = b'2' as isize,
    CloseComplete = b'3' as isize,
    CopyDone = b'c' as isize,
    EmptyQuery = b'I' as isize,
    NoData = b'n' as isize,
    PortalSuspended = b's' as isize,
}

#[derive(Clone, Copy)]
pub(crate) enum Authentication {
    Ok = 0,
    Mechanisms = 10,
    Continue = 11,
    Final = 12,
}

#[derive(Default)]
pub(crate) struct Output(pub Vec<u8>);

/// A zero byte would end the string early, so it is left out.
fn put_string(out: &mut Vec<u8>, text: &str) {
    text.split('\0').for_each(|part| out.put_slice(part.as_bytes()));
    out.push(0);
}

impl Output {
    #[inline]
    fn message(&mut self, kind: u8, body: impl FnOnce(&mut Vec<u8>)) {
        let start = self.0.len() + 1;
        self.0.put_slice(&[kind, 0, 0, 0, 0]);
        body(&mut self.0);
        let length = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    pub fn signal(&mut self, signal: Signal) {
        self.message(signal as u8, |_| {});
    }

    pub fn negotiate_version(&mut self, minor: u16, refused_extensions: &[&str]) {
        self.message(b'v', |out| {
            out.put_u32(3 << 16 | u32::from(minor));
            out.put_u32(refused_extensions.len() as u32);
            refused_extensions.iter().for_each(|name| put_string(out, name));
        });
    }

    pub fn authentication(&mut self, step: Authentication, data: &[u8]) {
        self.message(b'R', |out| {
            out.put_u32(step as u32);
            out.put_slice(data);
        });
    }

    pub fn cancel_key(&mut self, key: CancelKey) {
        self.message(b'K', |out| [key.process_id, key.secret].into_iter().for_each(|word| out.put_i32(word)));
    }

    pub fn setting(&mut self, name: &str, value: &str) {
        self.message(b'S', |out| [name, value].into_iter().for_each(|text| put_string(out, text)));
    }

    pub fn notification(&mut self, notification: &weft_session::Notification) {
        self.message(b'A', |out| {
            out.put_i32(notification.process_id);
            [&notification.channel, &notification.payload].into_iter().for_each(|text| put_string(out, text));
        });
    }

    pub fn ready(&mut self, block: Block) {
        let status = match block {
            Block::None => b'I',
            Block::Open => b'T',
            Block::Failed => b'E',
        };
        self.message(b'Z', |out| out.push(status));
    }

    pub fn parameter_types(&mut self, types: &[Type]) {
        self.message(b't', |out| {
            out.put_u16(types.len() as u16);
            types.iter().for_each(|ty| out.put_u32(ty.oid()));
        });
    }

    pub fn columns(&mut self, columns: Option<&[ResultColumn]>, formats: &[Format]) {
        let Some(columns) = columns else { return self.signal(Signal::NoData) };
        self.message(b'T', |out| {
            out.put_u16(columns.len() as u16);
            for (index, column) in columns.iter().enumerate() {
                out.put_slice(column.name.as_bytes());
                out.push(0);
                out.put_u32(column.table_oid);
                out.put_i16(column.attnum);
                out.put_u32(column.ty.base().oid());
                out.put_i16(column.ty.length());
                out.put_i32(column.ty.base_typmod(column.typmod));
                out.put_u16(Format::of(formats, index) as u16);
            }
        });
    }

    pub fn row(&mut self, values: &[Value], formats: &[Format], style: &Style) {
        self.message(b'D', |out| {
            out.put_u16(values.len() as u16);
            for (index, value) in values.iter().enumerate() {
                with_length_prefix(value, out, |out| Format::of(formats, index).write(value, style, out));
            }
        });
    }

    pub fn complete(&mut self, tag: &Tag) {
        self.message(b'C', |out| {
            out.put_slice(tag.command.as_bytes());
            if let Some(rows) = tag.rows {
                out.push(b' ');
                out.put_slice(itoa::Buffer::new().format(rows).as_bytes());
            }
            out.push(0);
        });
    }

    pub fn begin_copy(&mut self, direction: Direction, format: Format, columns: usize) {
        self.message(if matches!(direction, Direction::From) { b'G' } else { b'H' }, |out| {
            out.push(format as u8);
            out.put_u16(columns as u16);
            (0..columns).for_each(|_| out.put_u16(format as u16));
        });
    }

    pub fn copy_data(&mut self, data: &[u8]) {
        self.message(b'd', |out| out.put_slice(data));
    }

    pub fn error(&mut self, severity: &str, error: &SqlError) {
        self.report(b'E', severity, error);
    }

    pub fn notice(&mut self, severity: &str, fields: &SqlError) {
        self.report(b'N', severity, fields);
    }

    fn report(&mut self, kind: u8, severity: &str, error: &SqlError) {
        let position = error.position.map(|characters| (characters + 1).to_string());
        let required = [(b'S', severity), (b'V', severity), (b'C', error.state.as_str()), (b'M', &error.message)];
        let optional = [
            (b'D', &error.detail),
            (b'H', &error.hint),
            (b'P', &position),
            (b'W', &error.context),
            (b's', &error.schema),
            (b't', &error.table),
            (b'c', &error.column),
            (b'd', &error.data_type),
            (b'n', &error.constraint),
            (b'R', &error.routine),
        ];
        let given = optional.into_iter().filter_map(|(code, text)| Some((code, text.as_deref()?)));
        self.message(kind, |out| {
            for (code, text) in required.into_iter().chain(given) {
                out.push(code);
                put_string(out, text);
            }
            out.push(0);
        });
    }
}
