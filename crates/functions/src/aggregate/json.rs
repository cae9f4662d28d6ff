use serde::{Deserialize, Serialize};
use weft_types::{SqlResult, Style, Type, Value, utf8};

use super::State;
use crate::Context;
use crate::instance::Instance;
use crate::json::{check_unique_keys, write_key, write_value};
use crate::registry::Declarations;
use crate::text::check_length;

macro_rules! either_type {
    ($all:ident; $($name:literal $ty:expr;)*) => {$(aggregates! { $all;
        [concat!($name, "_agg")] (Any) -> $ty, Members<false> = Members::array;
        [concat!($name, "_agg_strict")] (Any) -> $ty, Members<true> = Members::array;
        [concat!($name, "_object_agg")] (Any, Any) -> $ty, Members<false> = |members| members.object(false);
        [concat!($name, "_object_agg_strict")] (Any, Any) -> $ty, Members<true> = |members| members.object(false);
        [concat!($name, "_object_agg_unique")] (Any, Any) -> $ty, Members<false> = |members| members.object(true);
        [concat!($name, "_object_agg_unique_strict")] (Any, Any) -> $ty, Members<true> = |members| members.object(true);
    })*};
}

pub(super) fn declare(all: &mut Declarations) {
    use Type::Any;
    either_type!(all; "json" Type::Json; "jsonb" Type::Jsonb;);
}

/// The text of an array's elements or an object's entries. A `STRICT` one leaves out NULL values.
#[derive(Default, Serialize, Deserialize)]
struct Members<const STRICT: bool> {
    text: Vec<u8>,
    /// The keys of the entries that were left out, as entries of their own.
    absent: Vec<u8>,
    has_rows: bool,
    #[serde(skip)]
    is_binary: bool,
    #[serde(skip)]
    style: Style,
}

fn append(members: &mut Vec<u8>, more: &[u8]) -> SqlResult<()> {
    if !members.is_empty() && !more.is_empty() {
        members.extend_from_slice(b", ");
    }
    check_length(members.len() + more.len()).map(|()| members.extend_from_slice(more))
}

impl<const STRICT: bool> Members<STRICT> {
    fn ty(&self) -> Type {
        if self.is_binary { Type::Jsonb } else { Type::Json }
    }

    fn between(&self, open: &str, close: &str) -> SqlResult<Value> {
        let document = || Value::parse(self.ty(), &[open, utf8(&self.text)?, close].concat(), &self.style);
        Ok(self.has_rows.then(document).transpose()?.into())
    }

    fn array(&self) -> SqlResult<Value> {
        self.between("[", "]")
    }

    fn object(&self, has_unique_keys: bool) -> SqlResult<Value> {
        if has_unique_keys {
            let mut all = self.text.clone();
            append(&mut all, &self.absent)?;
            check_unique_keys(&Value::Json(format!("{{{}}}", utf8(&all)?).into()), false)?;
        }
        self.between("{ ", " }")
    }
}

impl<const STRICT: bool> State for Members<STRICT> {
    fn start(instance: Instance, context: &Context) -> Self {
        Members { is_binary: instance.returns == Type::Jsonb, style: context.style.clone(), ..Members::default() }
    }

    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        let (mut member, value) = (Vec::new(), args.last().unwrap_or(&Value::Null));
        match args {
            [key, _] => write_key(key, self.ty(), &self.style, &mut member)?,
            [Value::Array(_) | Value::Record(_)] if !self.text.is_empty() => member.extend_from_slice(b"\n "),
            _ => {}
        }
        write_value(value, &self.style, &mut member);
        self.has_rows = true;
        append(if STRICT && value.is_null() { &mut self.absent } else { &mut self.text }, &member)
    }

    fn merge(&mut self, later: Self) -> SqlResult<()> {
        self.has_rows |= later.has_rows;
        append(&mut self.text, &later.text).and(append(&mut self.absent, &later.absent))
    }

    fn heap_bytes(&self) -> usize {
        self.text.capacity() + self.absent.capacity()
    }
}
