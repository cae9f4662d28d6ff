//! Runs SQL/JSON paths.

mod evaluate;
mod item;
mod method;
mod time;

use std::cell::RefCell;
use std::rc::Rc;

pub(super) use evaluate::Evaluator;
pub(super) use item::Item;
use weft_types::json::path::Path;
use weft_types::json::{Contents, Node};
use weft_types::{Jsonb, SqlError, SqlResult, Value, sql_error, utf8};

use crate::Context;
use crate::declare::{Encoded, JsonPath};
use crate::registry::Declarations;

pub(super) type PathText<'a> = JsonPath<Encoded<'a>>;

macro_rules! with_or_without_zone {
    ($all:ident; $($suffix:literal $volatility:ident $uses_zone:literal;)*) => {$(
        declare! { $all;
            scalar [concat!("jsonb_path_exists", $suffix)] (target: Node, path: PathText, vars: Node, is_silent: bool) -> Option<bool>, $volatility cx =
                exists(target, &path, Some(vars), is_silent, $uses_zone, cx)?;
            scalar [concat!("jsonb_path_match", $suffix)] (target: Node, path: PathText, vars: Node, is_silent: bool) -> Option<bool>, $volatility cx =
                truth(query(target, &path, Some(vars), is_silent, $uses_zone, cx)?, is_silent)?;
            set [concat!("jsonb_path_query", $suffix)] (target: Node, path: PathText, vars: Node, is_silent: bool) -> Jsonb, $volatility cx =
                query(target, &path, Some(vars), is_silent, $uses_zone, cx)?.into_iter().map(|item| item.to_jsonb());
            scalar [concat!("jsonb_path_query_array", $suffix)] (target: Node, path: PathText, vars: Node, is_silent: bool) -> Jsonb, $volatility cx =
                wrap(&query(target, &path, Some(vars), is_silent, $uses_zone, cx)?)?;
            scalar [concat!("jsonb_path_query_first", $suffix)] (target: Node, path: PathText, vars: Node, is_silent: bool) -> Option<Jsonb>, $volatility cx =
                query(target, &path, Some(vars), is_silent, $uses_zone, cx)?.first().map(Item::to_jsonb).transpose()?;
        }
        for name in ["exists", "match", "query", "query_array", "query_first"] {
            let defaults = [Jsonb::object([]).ok().map(Value::Jsonb).into(), false.into()];
            $all.name_arguments(&format!("jsonb_path_{name}{}", $suffix), "target path vars silent", &defaults);
        }
    )*};
}

pub(super) fn declare(all: &mut Declarations) {
    with_or_without_zone!(all; "" Immutable false; "_tz" Stable true;);
    declare! { all;
        scalar ["@?"] (target: Node, path: PathText) -> Option<bool>, Immutable cx = exists(target, &path, None, true, false, cx)?;
        scalar ["@@"] (target: Node, path: PathText) -> Option<bool>, Immutable cx = truth(query(target, &path, None, true, false, cx)?, true)?;
    }
}

/// Parses a path, unless it is the one that this thread used last.
pub(super) fn parsed(text: &[u8]) -> SqlResult<Rc<Path>> {
    thread_local!(static LAST: RefCell<Option<(Vec<u8>, Rc<Path>)>> = const { RefCell::new(None) });
    LAST.with_borrow_mut(|last| match last {
        Some((known, path)) if known == text => Ok(path.clone()),
        _ => Ok(last.insert((text.into(), Rc::new(utf8(text)?.parse()?))).1.clone()),
    })
}

/// Whether the error is about the data, and so may be silenced.
pub(super) fn is_soft(error: &SqlError) -> bool {
    error.state.as_str().starts_with("22")
}

pub(super) fn wrap(items: &[Item]) -> SqlResult<Jsonb> {
    Jsonb::array(items.iter().map(Item::to_jsonb).collect::<SqlResult<Vec<_>>>()?.iter().map(Jsonb::root))
}

fn variables(vars: Option<Node<'_>>) -> SqlResult<Vec<(&str, Item)>> {
    match vars.map(Node::contents) {
        None => Ok(Vec::new()),
        Some(Contents::Object(entries)) => Ok(entries.map(|(name, value)| (name, Item::of(value))).collect()),
        Some(_) => Err(sql_error!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object")),
    }
}

/// A silenced error ends the query with what it has found so far.
fn query(
    target: Node,
    path: &[u8],
    vars: Option<Node>,
    is_silent: bool,
    uses_zone: bool,
    context: &Context,
) -> SqlResult<Vec<Item>> {
    let (path, mut found) = (parsed(path)?, Vec::new());
    match Evaluator::new(&path, target, variables(vars)?, uses_zone, context).query(&mut found) {
        Err(error) if !is_silent || !is_soft(&error) => Err(error),
        _ => Ok(found),
    }
}

fn exists(
    target: Node,
    path: &[u8],
    vars: Option<Node>,
    is_silent: bool,
    uses_zone: bool,
    context: &Context,
) -> SqlResult<Option<bool>> {
    let path = parsed(path)?;
    match Evaluator::new(&path, target, variables(vars)?, uses_zone, context).exists() {
        Err(error) if is_silent && is_soft(&error) => Ok(None),
        found => found.map(Some),
    }
}

fn truth(found: Vec<Item>, is_silent: bool) -> SqlResult<Option<bool>> {
    match &found[..] {
        [Item { value: value @ (Value::Bool(_) | Value::Null), .. }] => Ok(value.as_bool()),
        _ if is_silent => Ok(None),
        _ => Err(sql_error!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "single boolean result is expected")),
    }
}
