use serde::{Deserialize, Serialize};
use weft_types::{SqlError, SqlResult, Style, Type, Value};

use super::State;
use crate::declare::Output;
use crate::json::{Document, write_key, write_value};
use crate::registry::Declarations;
use crate::text::check_length;

pub(super) fn declare(all: &mut Declarations) {
    use Type::{Any, Json, Jsonb};
    aggregates! { all;
        ["json_agg"] (Any) -> Json, Members = |members| members.between::<false>("[", "]");
        ["jsonb_agg"] (Any) -> Jsonb, Members = |members| members.between::<true>("[", "]");
        ["json_object_agg"] (Any, Any) -> Json, Members = |members| members.between::<false>("{ ", " }");
        ["jsonb_object_agg"] (Any, Any) -> Jsonb, Members = |members| members.between::<true>("{", "}");
    }
}

/// The text of an array's elements or an object's entries.
#[derive(Default, Serialize, Deserialize)]
struct Members(Vec<u8>);

impl Members {
    fn between<const BINARY: bool>(&self, open: &str, close: &str) -> SqlResult<Value> {
        let document = || Document::<BINARY>::new([open.as_bytes(), &self.0, close.as_bytes()].concat());
        Ok((!self.0.is_empty()).then(document).transpose()?.into_value())
    }
}

impl State for Members {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        // An aggregate cannot see the settings that the text of these types depends on.
        let mut types = args.iter().map(|arg| arg.natural_type().scalar());
        if let Some(ty) = types.find(|ty| matches!(ty, Type::TimestampTz | Type::Interval)) {
            return Err(
                SqlError::unsupported(format_args!("aggregating {ty} into JSON")).hint("Apply to_json to it first.")
            );
        }
        let (mut member, style) = (Vec::new(), Style::default());
        if let [key, _] = args {
            write_key(key, &style, &mut member)?;
        }
        args.last().into_iter().for_each(|value| write_value(value, &style, &mut member));
        if matches!(args, [Value::Array(_)]) && !self.0.is_empty() {
            member.splice(..0, *b"\n ");
        }
        self.merge(Members(member))
    }

    fn merge(&mut self, mut later: Members) -> SqlResult<()> {
        if !self.0.is_empty() && !later.0.is_empty() {
            self.0.extend_from_slice(b", ");
        }
        check_length(self.0.len() + later.0.len()).map(|()| self.0.append(&mut later.0))
    }

    fn heap_bytes(&self) -> usize {
        self.0.capacity()
    }
}
