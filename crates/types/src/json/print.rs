use std::fmt;
use std::iter::repeat_n;

use super::{Contents, Jsonb, Node};
use crate::io::write_formatted;

/// Appends `text` as a JSON string.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    for byte in text.bytes() {
        match b"\"\\\x08\x0c\n\r\t".iter().position(|&special| special == byte) {
            Some(index) => out.extend([b'\\', b"\"\\bfnrt"[index]]),
            None if byte < b' ' => write_formatted(out, format_args!("\\u{byte:04x}")),
            None => out.push(byte),
        }
    }
    out.push(b'"');
}

impl Node<'_> {
    /// With an `indent`, each member gets a line of its own.
    pub fn write_text(self, indent: Option<usize>, out: &mut Vec<u8>) {
        match self.contents() {
            Contents::Null => out.extend_from_slice(b"null"),
            Contents::Bool(value) => write_formatted(out, format_args!("{value}")),
            Contents::Number(number) => number.write_text(out),
            Contents::String(text) => write_string(text, out),
            Contents::Array(elements) => write_members(*b"[]", elements.map(|element| (None, element)), indent, out),
            Contents::Object(entries) => {
                write_members(*b"{}", entries.map(|(key, value)| (Some(key), value)), indent, out)
            }
        }
    }
}

fn write_members<'a>(
    [open, close]: [u8; 2],
    members: impl Iterator<Item = (Option<&'a str>, Node<'a>)>,
    indent: Option<usize>,
    out: &mut Vec<u8>,
) {
    let new_line =
        |indent: Option<usize>| indent.into_iter().flat_map(|width| [b'\n'].into_iter().chain(repeat_n(b' ', width)));
    let inner = indent.map(|width| width + 4);
    out.push(open);
    for (index, (key, value)) in members.enumerate() {
        if index > 0 {
            out.extend_from_slice(if indent.is_some() { b"," } else { b", " });
        }
        out.extend(new_line(inner));
        if let Some(key) = key {
            write_string(key, out);
            out.extend_from_slice(b": ");
        }
        value.write_text(inner, out);
    }
    out.extend(new_line(indent).chain([close]));
}

impl fmt::Debug for Jsonb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.root().write_text(None, &mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}
