use weft_types::{Oid, Type};

/// Names in different spaces never clash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub(crate) enum Space {
    Database = b'd',
    Role = b'u',
    Schema = b'n',
    Relation = b'r',
    Type = b't',
    Routine = b'f',
    Operator = b'o',
    Cast = b'c',
    Collation = b'l',
    Extension = b'x',
    Statistics = b's',
    EventTrigger = b'e',
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name {
    pub space: Space,
    /// The schema or database that holds it, or 0 for the cluster.
    pub within: Oid,
    pub text: String,
    /// The types that tell overloads apart.
    pub arguments: Vec<Oid>,
}

impl Name {
    pub fn new(space: Space, within: Oid, text: &str) -> Name {
        Name { space, within, text: text.into(), arguments: Vec::new() }
    }

    pub fn overload(space: Space, within: Oid, text: &str, arguments: impl IntoIterator<Item = Type>) -> Name {
        Name { arguments: arguments.into_iter().map(Type::oid).collect(), ..Name::new(space, within, text) }
    }

    /// What it shares with its overloads, if it can have any. A database's event triggers are one family too.
    pub fn family(&self) -> Option<Name> {
        match self.space {
            Space::Routine | Space::Operator => Some(Name::new(self.space, self.within, &self.text)),
            Space::EventTrigger => Some(Name::new(self.space, self.within, "")),
            _ => None,
        }
    }
}

/// The parts of a name that is written as `regclass` reads it, such as `public."Orders"`.
pub fn split_name(mut text: &str) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    loop {
        text = text.trim_ascii_start();
        let mut part = String::new();
        if !text.starts_with('"') {
            let end = text.find(|c: char| c == '.' || c.is_ascii_whitespace()).unwrap_or(text.len());
            (part, text) = (text[..end].to_ascii_lowercase(), &text[end..]);
        } else {
            while let Some(quoted) = text.strip_prefix('"') {
                let (inside, rest) = quoted.split_once('"')?;
                part += inside;
                part += if rest.starts_with('"') { "\"" } else { "" };
                text = rest;
            }
        }
        parts.push(Some(part).filter(|part| !part.is_empty())?);
        match text.trim_ascii_start() {
            "" => return Some(parts),
            rest => text = rest.strip_prefix('.')?,
        }
    }
}
