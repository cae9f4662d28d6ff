//! A plan for programs to read, in the three formats that PostgreSQL has.

use itertools::Itertools;
use weft_types::json::write_string;

pub(super) type Fields = Vec<(&'static str, Item)>;

pub(super) enum Item {
    Text(String),
    Number(String),
    List(Vec<Item>),
    Object(Fields),
}

fn quoted(text: &str) -> String {
    let mut out = Vec::new();
    write_string(text, &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

fn indented(text: &str) -> String {
    text.replace('\n', "\n  ")
}

impl Item {
    pub fn json(&self) -> String {
        let block =
            |open, close, members: Vec<String>| format!("{open}\n  {}\n{close}", indented(&members.join(",\n")));
        match self {
            Item::Text(text) => quoted(text),
            Item::Number(number) => number.clone(),
            Item::List(items) if !matches!(items.first(), Some(Item::Object(_))) => {
                format!("[{}]", items.iter().map(Item::json).join(", "))
            }
            Item::List(items) => block('[', ']', items.iter().map(Item::json).collect()),
            Item::Object(fields) => {
                block('{', '}', fields.iter().map(|(name, item)| format!("\"{name}\": {}", item.json())).collect())
            }
        }
    }

    pub fn yaml(&self) -> String {
        let field = |(name, item): &(&str, Item)| match item {
            Item::List(_) | Item::Object(_) => format!("{name}: \n  {}", indented(&item.yaml())),
            _ => format!("{name}: {}", item.yaml()),
        };
        match self {
            Item::Text(_) | Item::Number(_) => self.json(),
            Item::List(items) => items.iter().map(|item| format!("- {}", indented(&item.yaml()))).join("\n"),
            Item::Object(fields) => fields.iter().map(field).join("\n"),
        }
    }

    /// `tag` may have attributes.
    pub fn xml(&self, tag: &str) -> String {
        let name = tag.split(' ').next().unwrap_or(tag);
        let block = |members: Vec<String>| format!("<{tag}>\n  {}\n</{name}>", indented(&members.join("\n")));
        match self {
            Item::Text(text) | Item::Number(text) => {
                format!("<{tag}>{}</{name}>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
            }
            Item::List(items) => {
                let member = [("explain", "Query"), ("Plans", "Plan")]
                    .iter()
                    .find(|pair| pair.0 == name)
                    .map_or("Item", |pair| pair.1);
                block(items.iter().map(|item| item.xml(member)).collect())
            }
            Item::Object(fields) => {
                block(fields.iter().map(|(name, item)| item.xml(&name.replace(' ', "-"))).collect())
            }
        }
    }
}
