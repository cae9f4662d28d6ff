//! What the SQL standard's JSON constructs come down to. Only the binder calls these, so SQL cannot spell their names.

use weft_types::json::Node;
use weft_types::{SqlError, SqlResult, Type, Value, sql_error, utf8};

use super::access::kind;
use super::path::{Evaluator, Item, PathText, is_soft, parsed, wrap};
use super::populate::convert;
use super::{Document, check_unique_keys, write_key, write_value};
use crate::declare::Rest;
use crate::registry::Declarations;
use crate::{Context, Function};

/// The functions, by what they are for.
#[derive(Clone, Copy)]
pub enum JsonConstruct {
    /// `JSON()`: of text and whether keys must be unique.
    Parse,
    /// `IS JSON`: of text, the kind wanted or an empty string, and whether keys must be unique.
    Test,
    /// Of whether NULL values are left out, whether keys must be unique, then keys and values in turn.
    Object,
    /// Of whether NULL values are left out, then the values.
    Array,
    /// `JSON_EXISTS`, `JSON_VALUE` and `JSON_QUERY`: of a document, a path, a [`JsonQuery`], a modifier, the values on
    /// empty and on error, then the names and values of variables in turn.
    Query,
    /// The rows of `JSON_TABLE`: of a document, a path, whether an error is one, then the variables.
    Items,
}

/// The options of [`JsonConstruct::Query`], as the bits of an integer.
pub struct JsonQuery;

impl JsonQuery {
    pub const EXISTS: i32 = 1;
    pub const VALUE: i32 = 2;
    pub const WRAPS: i32 = 4;
    pub const WRAPS_SEVERAL: i32 = 8;
    pub const OMITS_QUOTES: i32 = 16;
    pub const FAILS_ON_EMPTY: i32 = 32;
    pub const FAILS_ON_ERROR: i32 = 64;
}

impl JsonConstruct {
    fn name(self) -> &'static str {
        ["JSON()", "IS JSON", "JSON_OBJECT()", "JSON_ARRAY()", "JSON_QUERY()", "JSON_TABLE()"][self as usize]
    }

    /// The function for arguments of these types, with a result of type `returns`.
    pub fn function(self, args: &[Type], returns: Type) -> &'static Function {
        crate::functions(self.name())[0].typed(args, returns)
    }
}

pub(super) fn declare(all: &mut Declarations) {
    use JsonConstruct::*;
    declare! { all;
        scalar [Parse.name()] (text: &str, is_unique: bool) -> Document<false> = Document(checked(text, is_unique)?);
        scalar [Test.name()] (text: &str, wanted: &str, is_unique: bool) -> bool = match checked(text, is_unique) {
            Ok(document) => wanted.is_empty() || wanted == kind(&document) || (wanted == "scalar" && !matches!(kind(&document), "array" | "object")),
            Err(error) => if is_soft(&error) { false } else { return Err(error) },
        };
        scalar [Object.name()] (omits_nulls: bool, is_unique: bool, pairs: Rest) -> Document<false>, Stable cx = {
            if pairs.0.len() % 2 == 1 {
                return Err(sql_error!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements"));
            }
            let object = |omits_nulls: bool| members(pairs.0.chunks(2).filter(|pair| !(omits_nulls && pair[1].is_null())), *b"{}", cx);
            if is_unique {
                check_unique_keys(&object(false)?.0, false)?;
            }
            object(omits_nulls)?
        };
        scalar [Array.name()] (omits_nulls: bool, values: Rest) -> Document<false>, Stable cx =
            members(values.0.chunks(1).filter(|value| !(omits_nulls && value[0].is_null())), *b"[]", cx)?;
        generic [Query.name()] (document: Node, path: PathText, options: i32, typmod: i32, rest: Rest) -> Document<true>, Stable (cx, this) = {
            let ([on_empty, on_error], variables) = rest.0.split_first_chunk().ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "a JSON query lacks its values for no item and for an error"))?;
            let path = parsed(&path)?;
            let evaluator = Evaluator::new(&path, document, items(variables, cx)?, true, cx);
            let fall_back = |value: &Value| match value {
                Value::Json(text) if options & JsonQuery::EXISTS != 0 && &**text != "null" => truth(&**text == "true", this.returns, typmod, cx),
                Value::Json(_) => convert(value, this.returns, typmod, &Value::Null, &cx.style),
                _ => value.check_domain(this.returns, &cx.style).map(|()| value.clone()),
            };
            Document(match answer(&evaluator, options, this.returns, typmod, cx) {
                Ok(Some(value)) => value,
                Ok(None) if options & JsonQuery::FAILS_ON_EMPTY == 0 => fall_back(on_empty)?,
                Ok(None) => return Err(sql_error!(NO_SQL_JSON_ITEM, "no SQL/JSON item found for specified path")),
                Err(error) if options & JsonQuery::FAILS_ON_ERROR == 0 && is_recoverable(&error) => fall_back(on_error)?,
                Err(error) => return Err(error),
            })
        };
        set [Items.name()] (document: Node, path: PathText, fails: bool, variables: Rest) -> weft_types::Jsonb, Stable cx = {
            let (path, mut found) = (parsed(&path)?, Vec::new());
            match Evaluator::new(&path, document, items(variables.0, cx)?, true, cx).query(&mut found) {
                Err(error) if !fails && is_soft(&error) => found.clear(),
                outcome => outcome?,
            }
            found.into_iter().map(|item| item.to_jsonb())
        };
    }
}

fn is_recoverable(error: &SqlError) -> bool {
    is_soft(error) || error.state.as_str().starts_with("23")
}

fn checked(text: &str, is_unique: bool) -> SqlResult<Value> {
    let document = Value::parse(Type::Json, text, &weft_types::Style::default())?;
    if is_unique { check_unique_keys(&document, true).map(|()| document) } else { Ok(document) }
}

/// Each member is a value, or a key and a value.
fn members<'a>(
    members: impl Iterator<Item = &'a [Value]>,
    [open, close]: [u8; 2],
    context: &Context,
) -> SqlResult<Document<false>> {
    let mut out = vec![open];
    for (index, member) in members.enumerate() {
        out.extend_from_slice(if index > 0 { b", " } else { b"" });
        if let [key, _] = member {
            write_key(key, Type::Json, &context.style, &mut out)?;
        }
        member.last().into_iter().for_each(|value| write_value(value, &context.style, &mut out));
    }
    out.push(close);
    Document::new(out)
}

fn items<'a>(variables: &'a [Value], context: &Context) -> SqlResult<Vec<(&'a str, Item)>> {
    let item = |value: &Value| match value {
        Value::TimestampTz(at) => {
            Ok(Item { value: value.clone(), offset_seconds: context.style.time_zone.offset_at(*at) })
        }
        _ if value.natural_type().category() == weft_types::Category::DateTime => Ok(value.clone().into()),
        _ => {
            let mut text = Vec::new();
            write_value(value, &context.style, &mut text);
            Ok(Item::of(utf8(&text)?.parse::<weft_types::Jsonb>()?.root()))
        }
    };
    variables
        .as_chunks()
        .0
        .iter()
        .map(|[name, value]| Ok((name.as_str().unwrap_or_default(), item(value)?)))
        .collect::<SqlResult<_>>()
}

fn truth(truth: bool, ty: Type, typmod: i32, context: &Context) -> SqlResult<Value> {
    let text = if ty.base() == Type::Int4 { i32::from(truth).to_string() } else { truth.to_string() };
    Value::parse_as(ty, typmod, false, &text, &context.style)
}

/// `None` if the path finds nothing.
fn answer(evaluator: &Evaluator, options: i32, ty: Type, typmod: i32, context: &Context) -> SqlResult<Option<Value>> {
    let (has, mut found) = (|option: i32| options & option != 0, Vec::new());
    let from_text = |text: &str| Value::parse_as(ty, typmod, false, text, &context.style).map(Some);
    if has(JsonQuery::EXISTS) {
        return truth(evaluator.exists()?, ty, typmod, context).map(Some);
    }
    evaluator.query(&mut found)?;
    let json = match &found[..] {
        [] => return Ok(None),
        [_, _, ..] | [_] if has(JsonQuery::WRAPS) || (has(JsonQuery::WRAPS_SEVERAL) && found.len() > 1) => {
            wrap(&found)?
        }
        [_, _, ..] => {
            return Err(sql_error!(MORE_THAN_ONE_SQL_JSON_ITEM, "JSON path expression must return a single item"));
        }
        [item] if has(JsonQuery::VALUE) && item.is_container() => {
            return Err(sql_error!(
                SQL_JSON_SCALAR_REQUIRED,
                "JSON path expression in JSON_VALUE must return single scalar item"
            ));
        }
        [Item { value: Value::Null, .. }] if has(JsonQuery::VALUE) => {
            return Value::Null.check_domain(ty, &context.style).map(|()| Some(Value::Null));
        }

        [Item { value: Value::Bool(truth), .. }] if has(JsonQuery::VALUE) && ty.is_domain() => {
            return from_text(&truth.to_string());
        }
        [item] if has(JsonQuery::VALUE) && !matches!(ty.base(), Type::Json | Type::Jsonb) => {
            return from_text(&item.value.to_text(&context.style));
        }
        [item] => item.to_jsonb()?,
    };
    let is_structured = ty.base().is_record() || ty.base().element().is_some();
    match json.root().as_str() {
        Some(text) if has(JsonQuery::OMITS_QUOTES) => from_text(text),
        _ if json.root().is_scalar() && !(is_structured && kind(&Value::Jsonb(json.clone())) == "null") => {
            from_text(&Value::Jsonb(json).to_string())
        }
        _ if matches!(ty.base(), Type::Json | Type::Jsonb) => from_text(&Value::Jsonb(json).to_string()),
        _ => convert(&Value::Jsonb(json), ty, typmod, &Value::Null, &context.style).map(Some),
    }
}
