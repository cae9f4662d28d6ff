use weft_types::json::{Contents, Entries, Node};
use weft_types::{Jsonb, SqlResult, Style, TimeZone, Value, utf8};

use crate::json::write_value;

/// What a path gives: a JSON value, a date or a time.
#[derive(Clone)]
pub(crate) struct Item {
    /// A scalar is the SQL value of its kind, and only an array or object is a `jsonb`.
    pub value: Value,
    /// The offset that a `timestamptz` was written with.
    pub offset_seconds: i32,
}

impl<T: Into<Value>> From<T> for Item {
    fn from(value: T) -> Item {
        Item { value: value.into(), offset_seconds: 0 }
    }
}

impl Item {
    pub fn of(node: Node) -> Item {
        match node.contents() {
            Contents::Null => Value::Null.into(),
            Contents::Bool(truth) => truth.into(),
            Contents::Number(number) => number.into(),
            Contents::String(text) => text.into(),
            Contents::Array(_) | Contents::Object(_) => Value::Jsonb(node.to_owned()).into(),
        }
    }

    fn contents(&self) -> Option<Contents<'_>> {
        if let Value::Jsonb(container) = &self.value { Some(container.root().contents()) } else { None }
    }

    pub fn elements(&self) -> Option<impl Iterator<Item = Node<'_>> + Clone> {
        if let Contents::Array(elements) = self.contents()? { Some(elements) } else { None }
    }

    pub fn entries(&self) -> Option<Entries<'_>> {
        if let Contents::Object(entries) = self.contents()? { Some(entries) } else { None }
    }

    pub fn is_container(&self) -> bool {
        matches!(self.value, Value::Jsonb(_))
    }

    /// An array's elements, or an object's values.
    pub fn members(&self) -> impl Iterator<Item = Item> {
        self.elements()
            .into_iter()
            .flatten()
            .chain(self.entries().into_iter().flatten().map(|entry| entry.1))
            .map(Item::of)
    }

    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null => "null",
            Value::Numeric(_) => "number",
            Value::Text(_) => "string",
            Value::Jsonb(_) => {
                if self.elements().is_some() {
                    "array"
                } else {
                    "object"
                }
            }
            _ => self.value.natural_type().sql_name(),
        }
    }

    pub fn to_jsonb(&self) -> SqlResult<Jsonb> {
        let mut text = Vec::new();
        match &self.value {
            Value::Jsonb(container) => return Ok(container.clone()),
            Value::TimeTz(time) if time.offset_seconds % 3600 == 0 => {
                write_value(&format!("{}:00", self.value).into(), &Style::default(), &mut text)
            }
            value => write_value(
                value,
                &Style { time_zone: TimeZone::fixed(self.offset_seconds), ..Style::default() },
                &mut text,
            ),
        }
        utf8(&text)?.parse()
    }
}
