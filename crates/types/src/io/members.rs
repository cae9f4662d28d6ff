//! The text forms of records, `(1,"a b",)`, and of ranges, `[1,5)`. Their members are quoted alike.

use super::{is_space, trim};
use crate::{Edge, Ranges, Record, Side, Span, SqlError, SqlResult, Style, Type, Value, sql_error};

struct Reader<'a> {
    /// What the text is, in messages.
    kind: &'static str,
    text: &'a str,
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn new(kind: &'static str, text: &'a str) -> Reader<'a> {
        Reader { kind, text, rest: text.trim_start_matches(is_space) }
    }

    fn malformed(&self, detail: &str) -> SqlError {
        sql_error!(INVALID_TEXT_REPRESENTATION, "malformed {} literal: \"{}\"", self.kind, self.text).detail(detail)
    }

    fn expect(&mut self, wanted: &str, detail: &str) -> SqlResult<char> {
        let next = self.rest.chars().next().filter(|next| wanted.contains(*next));
        next.inspect(|_| self.rest = &self.rest[1..]).ok_or_else(|| self.malformed(detail))
    }

    /// Skips white space, then takes `word` in any case if it is next.
    fn take(&mut self, word: &str) -> bool {
        self.rest = self.rest.trim_start_matches(is_space);
        let is_next = self.rest.get(..word.len()).is_some_and(|next| next.eq_ignore_ascii_case(word));
        self.rest = &self.rest[if is_next { word.len() } else { 0 }..];
        is_next
    }

    fn finish(&self, detail: &str) -> SqlResult<()> {
        if trim(self.rest).is_empty() { Ok(()) } else { Err(self.malformed(detail)) }
    }

    /// The text up to one of `ends` that is not quoted, or `None` if there is nothing before it.
    fn member(&mut self, ends: &str) -> SqlResult<Option<String>> {
        let (mut member, mut is_quoted, mut chars) = (None::<String>, false, self.rest.chars());
        loop {
            self.rest = chars.as_str();
            let ended = || self.malformed("Unexpected end of input.");
            let next = chars.next().ok_or_else(ended)?;
            if !is_quoted && ends.contains(next) {
                return Ok(member);
            }
            let member = member.get_or_insert_default();
            match next {
                '\\' => member.push(chars.next().ok_or_else(ended)?),
                '"' if is_quoted && chars.as_str().starts_with('"') => member.extend(chars.next()),
                '"' => is_quoted = !is_quoted,
                _ => member.push(next),
            }
        }
    }

    fn range(&mut self, ty: Type, style: &Style) -> SqlResult<Ranges> {
        if self.take("empty") {
            return Ok(Ranges::new(ty, []));
        }
        let open = self.expect("[(", "Missing left parenthesis or bracket.")?;
        let lower = self.member(",)]")?;
        self.expect(",", "Missing comma after lower bound.")?;
        let upper = self.member(",)]")?;
        let close = self.expect("])", "Too many commas.")?;
        let subtype = ty.subtype().unwrap_or(Type::Text);
        let bound = |text: Option<String>| text.map_or(Ok(Value::Null), |text| Value::parse(subtype, &text, style));
        Ranges::between(ty, Edge::lower(bound(lower)?, open == '['), Edge::upper(bound(upper)?, close == ']'))
    }
}

pub(super) fn parse_record(ty: Type, text: &str, style: &Style) -> SqlResult<Record> {
    let anonymous = || sql_error!(FEATURE_NOT_SUPPORTED, "input of anonymous composite types is not implemented");
    let (mut reader, mut values) = (Reader::new("record", text), Vec::new());
    let fields = ty.fields().filter(|_| ty.oid() != Type::Record.oid()).ok_or_else(anonymous)?;
    reader.expect("(", "Missing left parenthesis.")?;
    for field in fields {
        if !values.is_empty() {
            reader.expect(",", "Too few columns.")?;
        }
        values.push(match reader.member(",)")? {
            Some(text) => Value::parse_as(field.ty, field.typmod, false, &text, style)?,
            None => Value::Null.check_domain(field.ty, style).map(|()| Value::Null)?,
        });
    }
    reader.expect(")", "Too many columns.")?;
    reader.finish("Junk after right parenthesis.").map(|()| Record::new(ty, values))
}

pub(super) fn parse_range(ty: Type, text: &str, style: &Style) -> SqlResult<Ranges> {
    let mut reader = Reader::new("range", text);
    let range = reader.range(ty, style)?;
    reader.finish("Junk after right parenthesis or bracket.").map(|()| range)
}

pub(super) fn parse_multirange(ty: Type, text: &str, style: &Style) -> SqlResult<Ranges> {
    let (mut reader, mut spans) = (Reader::new("multirange", text), Vec::new());
    reader.expect("{", "Missing left brace.")?;
    let mut is_open = !reader.take("}");
    while is_open {
        spans.extend_from_slice(reader.range(ty.range().unwrap_or(ty), style)?.spans());
        is_open = !reader.take("}");
        if is_open {
            reader.expect(",", "Expected comma or end of multirange.")?;
        }
    }
    reader.finish("Junk after closing right brace.").map(|()| Ranges::new(ty, spans))
}

fn write_member(value: &Value, delimiters: &[u8], style: &Style, out: &mut Vec<u8>) {
    let start = out.len();
    value.write_text(style, out);
    let is_special = |&byte: &u8| b"\"\\,".contains(&byte) || delimiters.contains(&byte) || is_space(byte.into());
    if !value.is_null() && (out.len() == start || out[start..].iter().any(is_special)) {
        let text = out.split_off(start);
        out.push(b'"');
        for byte in text {
            out.extend(matches!(byte, b'"' | b'\\').then_some(byte));
            out.push(byte);
        }
        out.push(b'"');
    }
}

pub(super) fn write_record(record: &Record, style: &Style, out: &mut Vec<u8>) {
    out.push(b'(');
    for (index, value) in record.values().iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_member(value, b"()", style, out);
    }
    out.push(b')');
}

pub(super) fn write_ranges(ranges: &Ranges, style: &Style, out: &mut Vec<u8>) {
    let is_multirange = ranges.ty().range().is_some();
    if !is_multirange && ranges.spans().is_empty() {
        return out.extend_from_slice(b"empty");
    }
    out.extend(is_multirange.then_some(b'{'));
    for (index, Span { start, end }) in ranges.spans().iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        for (before, edge) in [(if start.side() == Some(Side::Before) { b'[' } else { b'(' }, start), (b',', end)] {
            out.push(before);
            write_member(edge.bound().unwrap_or(&Value::Null), b"()[]", style, out);
        }
        out.push(if end.side() == Some(Side::After) { b']' } else { b')' });
    }
    out.extend(is_multirange.then_some(b'}'));
}
