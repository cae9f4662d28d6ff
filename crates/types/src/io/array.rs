//! The text form of an array: `{{1,2},{3,NULL}}`, after `[0:1][0:1]=` if a subscript does not start at 1.

use super::{is_space, write_formatted};
use crate::array::{DIMENSIONS_MAX, too_many_dimensions};
use crate::{Array, Dimension, SqlError, SqlResult, Style, Type, Value, sql_error};

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    element: Type,
    style: &'a Style,
    values: Vec<Value>,
}

pub(super) fn parse(element: Type, text: &str, style: &Style) -> SqlResult<Array> {
    let mut reader = Reader { text, rest: text, element, style, values: Vec::new() };
    let declared = reader.bounds()?;
    if !reader.take('{') {
        return Err(reader.malformed("Array value must start with \"{\" or dimension information."));
    }
    let lengths = reader.list(1)?;
    if reader.peek().is_some() {
        return Err(reader.malformed("Junk after closing right brace."));
    }
    let dimensions = if declared.is_empty() {
        lengths.into_iter().map(|length| Dimension { lower: 1, length }).collect()
    } else if declared.iter().map(|dimension| dimension.length).eq(lengths) {
        declared
    } else {
        return Err(reader.malformed("Specified array dimensions do not match array contents."));
    };
    Array::with_dimensions(element, dimensions, reader.values)
}

impl Reader<'_> {
    fn malformed(&self, detail: &str) -> SqlError {
        sql_error!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{}\"", self.text).detail(detail)
    }

    fn unexpected(&self, found: Option<char>) -> SqlError {
        match found {
            Some(found) if matches!(found, '{' | '}') || found == self.element.delimiter() => {
                self.malformed(&format!("Unexpected \"{found}\" character."))
            }
            Some(_) => self.malformed("Incorrectly quoted array element."),
            None => self.malformed("Unexpected end of input."),
        }
    }

    /// The next character that is not white space.
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start_matches(is_space);
        self.rest.chars().next()
    }

    fn take(&mut self, wanted: char) -> bool {
        let is_next = self.peek() == Some(wanted);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn bound(&mut self) -> SqlResult<i32> {
        let sign = usize::from(self.rest.starts_with(['+', '-']));
        let digits = self.rest[sign..].bytes().take_while(u8::is_ascii_digit).count();
        if digits == 0 {
            return Err(self.malformed("Missing array dimension value."));
        }
        let (number, rest) = self.rest.split_at(sign + digits);
        self.rest = rest;
        number.parse().map_err(|_| sql_error!(PROGRAM_LIMIT_EXCEEDED, "array bound is out of integer range"))
    }

    fn bounds(&mut self) -> SqlResult<Vec<Dimension>> {
        let mut dimensions = Vec::new();
        while self.take('[') {
            let first = self.bound()?;
            let (lower, upper) = if self.take(':') { (first, self.bound()?) } else { (1, first) };
            if !self.take(']') {
                return Err(self.malformed("Missing \"]\" after array dimensions."));
            }
            if upper < lower {
                return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "upper bound cannot be less than lower bound"));
            }
            dimensions.push(Dimension { lower, length: upper.saturating_sub(lower).saturating_add(1) });
            Array::capacity(&dimensions)?;
        }
        if !dimensions.is_empty() && !self.take('=') {
            return Err(self.malformed("Missing \"=\" after array dimensions."));
        }
        Ok(dimensions)
    }

    /// Reads up to the brace that closes a list, and gives the length of each of its dimensions.
    fn list(&mut self, depth: usize) -> SqlResult<Vec<i32>> {
        if depth > DIMENSIONS_MAX {
            return Err(too_many_dimensions());
        }
        let (mut length, mut inner) = (0, Vec::new());
        while !self.take('}') {
            if length > 0 && !self.take(self.element.delimiter()) {
                let found = self.peek();
                return Err(self.unexpected(found));
            }
            let shape = if self.take('{') { self.list(depth + 1)? } else { self.value().map(|()| Vec::new())? };
            if length > 0 && shape != inner {
                return Err(self.malformed("Multidimensional arrays must have sub-arrays with matching dimensions."));
            }
            (length, inner) = (length + 1, shape);
        }
        inner.insert(0, length);
        Ok(inner)
    }

    fn value(&mut self) -> SqlResult<()> {
        let is_quoted = self.take('"');
        let (mut text, mut kept, mut has_escape) = (String::new(), 0, false);
        let mut chars = self.rest.chars();
        self.rest = loop {
            let before = chars.as_str();
            match chars.next() {
                Some('"') if is_quoted => break chars.as_str(),
                Some(end) if (end == '}' || end == self.element.delimiter()) && !is_quoted && kept > 0 => break before,
                Some('\\') => {
                    text.push(chars.next().ok_or_else(|| self.unexpected(None))?);
                    (kept, has_escape) = (text.len(), true);
                }
                Some(next) if is_quoted || !("{}\"".contains(next) || next == self.element.delimiter()) => {
                    text.push(next);
                    kept = if is_quoted || !is_space(next) { text.len() } else { kept };
                }
                found => return Err(self.unexpected(found)),
            }
        };
        let text = &text[..kept];
        let is_null = !is_quoted && !has_escape && text.eq_ignore_ascii_case("null");
        let value = if is_null { Value::Null } else { Value::parse(self.element, text, self.style)? };
        if is_null {
            value.check_domain(self.element, self.style)?;
        }
        self.values.push(value);
        Ok(())
    }
}

pub(super) fn write_text(array: &Array, style: &Style, out: &mut Vec<u8>) {
    if array.is_vector() {
        return out.extend(array.values().iter().map(Value::to_string).collect::<Vec<_>>().join(" ").bytes());
    }
    if array.dimensions().iter().any(|dimension| dimension.lower != 1) {
        for dimension in array.dimensions() {
            write_formatted(out, format_args!("[{}:{}]", dimension.lower, dimension.upper()));
        }
        out.push(b'=');
    }
    write_list(array.dimensions(), array.values(), array.element().delimiter() as u8, style, out);
}

fn write_list(dimensions: &[Dimension], values: &[Value], delimiter: u8, style: &Style, out: &mut Vec<u8>) {
    out.push(b'{');
    if let Some((outer, inner)) = dimensions.split_first() {
        for part in values.chunks(values.len() / outer.length as usize) {
            if inner.is_empty() {
                write_value(&part[0], delimiter, style, out)
            } else {
                write_list(inner, part, delimiter, style, out)
            }
            out.push(delimiter);
        }
        out.pop();
    }
    out.push(b'}');
}

fn write_value(value: &Value, delimiter: u8, style: &Style, out: &mut Vec<u8>) {
    if value.is_null() {
        return out.extend_from_slice(b"NULL");
    }
    let start = out.len();
    value.write_text(style, out);
    let (text, is_special) =
        (&out[start..], |&byte: &u8| b"{}\"\\".contains(&byte) || byte == delimiter || is_space(byte.into()));
    if text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special) {
        let text = out.split_off(start);
        out.push(b'"');
        for byte in text {
            out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            out.push(byte);
        }
        out.push(b'"');
    }
}
