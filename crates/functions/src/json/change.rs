//! New `jsonb` values from old ones.

use weft_types::json::{Contents, Node};
use weft_types::{Jsonb, SqlError, SqlResult, Value, sql_error};

use super::{Keys, position};
use crate::declare::Variadic;
use crate::registry::Declarations;

const SUBSCRIPTS_MAX: usize = 500;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["||", "jsonb_concat"] (a: Node, b: Node) -> Jsonb = match (a.contents(), b.contents()) {
            (Contents::Object(a), Contents::Object(b)) => Jsonb::object(a.chain(b))?,
            _ => Jsonb::array(as_elements(a).into_iter().chain(as_elements(b)))?,
        };
        scalar ["-", "jsonb_delete"] (node: Node, key: &str) -> Jsonb = without_keys(node, &[key.into()])?;
        scalar ["-"] (node: Node, keys: Keys) -> Jsonb = without_keys(node, keys.0)?;
        scalar ["jsonb_delete"] (node: Node, keys: Variadic<Keys>) -> Jsonb = without_keys(node, keys.0.0)?;
        scalar ["jsonb_set_lax"] (node: Node, path: Keys, new: Option<Node>, creates: bool, treatment: Option<&str>) -> Jsonb =
            match (new, treatment) {
                (Some(new), Some(_)) => at_path(node, path.0, Edit::Set { new, creates })?,
                (_, Some("use_json_null")) => at_path(node, path.0, Edit::Set { new: null()?.root(), creates })?,
                (_, Some("delete_key")) => at_path(node, path.0, Edit::Delete)?,
                (_, Some("return_target")) => node.to_owned(),
                (_, Some("raise_exception")) => return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "JSON value must not be null")),
                _ => return Err(invalid(
                    "null_value_treatment must be \"delete_key\", \"return_target\", \"use_json_null\", or \"raise_exception\""
                )),
            };
        scalar ["jsonb_subscript_set"] (node: Option<Node>, path: Keys, new: Option<Node>) -> Jsonb =
            assign(node, path.0, 1, new.unwrap_or(null()?.root()))?;
        scalar ["-", "jsonb_delete"] (node: Node, index: i32) -> Jsonb = match node.contents() {
            Contents::Object(_) => return Err(invalid("cannot delete from object using integer index")),
            _ => at_path(node, &[index.to_string().into()], Edit::Delete)?,
        };
        scalar ["#-", "jsonb_delete_path"] (node: Node, path: Keys) -> Jsonb = at_path(node, path.0, Edit::Delete)?;
        scalar ["jsonb_set"] (node: Node, path: Keys, new: Node) -> Jsonb =
            at_path(node, path.0, Edit::Set { new, creates: true })?;
        scalar ["jsonb_set"] (node: Node, path: Keys, new: Node, creates: bool) -> Jsonb =
            at_path(node, path.0, Edit::Set { new, creates })?;
        scalar ["jsonb_insert"] (node: Node, path: Keys, new: Node) -> Jsonb =
            at_path(node, path.0, Edit::Insert { new, is_after: false })?;
        scalar ["jsonb_insert"] (node: Node, path: Keys, new: Node, is_after: bool) -> Jsonb =
            at_path(node, path.0, Edit::Insert { new, is_after })?;
        scalar ["jsonb_strip_nulls"] (node: Node) -> Jsonb = strip_nulls(node, false)?;
        scalar ["jsonb_strip_nulls"] (node: Node, in_arrays: bool) -> Jsonb = strip_nulls(node, in_arrays)?;
    }
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Delete,
    Set { new: Node<'a>, creates: bool },
    Insert { new: Node<'a>, is_after: bool },
}

fn invalid(message: &str) -> SqlError {
    sql_error!(INVALID_PARAMETER_VALUE, "{message}")
}

fn as_elements(node: Node<'_>) -> Vec<Node<'_>> {
    if let Contents::Array(elements) = node.contents() { elements.collect() } else { vec![node] }
}

fn without_keys(node: Node, keys: &[Value]) -> SqlResult<Jsonb> {
    let is_kept = |text: Option<&str>| text.is_none() || keys.iter().all(|key| key.as_str() != text);
    match node.contents() {
        Contents::Object(entries) => Jsonb::object(entries.filter(|entry| is_kept(Some(entry.0)))),
        Contents::Array(elements) => Jsonb::array(elements.filter(|element| is_kept(element.as_str()))),
        _ => Err(invalid("cannot delete from scalar")),
    }
}

fn at_path(node: Node, path: &[Value], edit: Edit) -> SqlResult<Jsonb> {
    match edit {
        Edit::Delete if node.is_scalar() => Err(invalid("cannot delete path in scalar")),
        _ if node.is_scalar() => Err(invalid("cannot set path in scalar")),
        Edit::Delete | Edit::Set { creates: false, .. } if matches!(node.contents(), Contents::Array(elements) if elements.clone().next().is_none()) => {
            Ok(node.to_owned())
        }
        _ => descend(node, path, 1, edit),
    }
}

/// `level` counts the steps of the path from 1. A path that leads nowhere before its last step changes nothing.
fn descend(node: Node, path: &[Value], level: usize, edit: Edit) -> SqlResult<Jsonb> {
    let Some((step, rest)) = path.split_first() else { return Ok(node.to_owned()) };
    let step =
        step.as_str().ok_or_else(|| sql_error!(NULL_VALUE_NOT_ALLOWED, "path element at position {level} is null"))?;
    // Each member with its key, the one that the step names, and where a new one goes if it names none.
    let (mut members, found, vacancy): (Vec<_>, _, _) = match node.contents() {
        Contents::Object(entries) => (entries.clone().collect(), entries.clone().position(|entry| entry.0 == step), 0),
        Contents::Array(elements) => {
            let (index, length) =
                (step.trim_start().parse().map_err(|_| not_integer(level, step))?, elements.clone().count());
            (
                elements.map(|element| ("", element)).collect(),
                position(index, length),
                if index < 0 { 0 } else { length },
            )
        }
        _ => return Ok(node.to_owned()),
    };
    let is_object = matches!(node.contents(), Contents::Object(_));
    let inner =
        found.filter(|_| !rest.is_empty()).map(|at| descend(members[at].1, rest, level + 1, edit)).transpose()?;
    match (found, &inner, edit) {
        (Some(at), Some(inner), _) => members[at].1 = inner.root(),
        (Some(at), _, Edit::Delete) => _ = members.remove(at),
        (Some(at), _, Edit::Set { new, .. }) => members[at].1 = new,
        (Some(_), _, Edit::Insert { .. }) if is_object => {
            return Err(
                invalid("cannot replace existing key").hint("Try using the function jsonb_set to replace key value.")
            );
        }
        (Some(at), _, Edit::Insert { new, is_after }) => members.insert(at + usize::from(is_after), (step, new)),
        (None, _, Edit::Set { new, creates: true } | Edit::Insert { new, .. }) if rest.is_empty() => {
            members.insert(vacancy, (step, new))
        }
        (None, ..) => {}
    }
    if is_object { Jsonb::object(members) } else { Jsonb::array(members.into_iter().map(|member| member.1)) }
}

fn null() -> SqlResult<Jsonb> {
    "null".parse()
}

/// Assignment through subscripts, which makes whatever is missing on the way and fills the gaps of arrays with nulls.
fn assign(node: Option<Node>, path: &[Value], level: usize, new: Node) -> SqlResult<Jsonb> {
    let Some((step, rest)) = path.split_first() else { return Ok(new.to_owned()) };
    let null_step = || sql_error!(NULL_VALUE_NOT_ALLOWED, "jsonb subscript in assignment must not be null");
    let step = step.as_str().ok_or_else(null_step)?;
    if path.len() > SUBSCRIPTS_MAX {
        return Err(SqlError::too_deep());
    }
    let (index, filler) = (step.parse::<i32>().ok(), null()?);
    let mut elements = match node.map(Node::contents) {
        Some(Contents::Array(elements)) => elements.collect(),
        None if index.is_some() => Vec::new(),
        Some(Contents::Object(entries)) => {
            let inner =
                assign(entries.clone().find(|entry| entry.0 == step).map(|entry| entry.1), rest, level + 1, new)?;
            return Jsonb::object(entries.chain([(step, inner.root())]));
        }
        None => return Jsonb::object([(step, assign(None, rest, level + 1, new)?.root())]),
        Some(_) => {
            return Err(invalid("cannot replace existing key")
                .detail("The path assumes key is a composite object, but it is a scalar value."));
        }
    };
    let index = index.ok_or_else(|| not_integer(level, step))?;
    let at = usize::try_from(index).ok().or(position(index, elements.len())).or(node.is_none().then_some(0));
    let at = at.ok_or_else(|| invalid(&format!("path element at position {level} is out of range: {index}")))?;
    let inner = assign(elements.get(at).copied(), rest, level + 1, new)?;
    crate::text::check_length(at * size_of::<Node>())?;
    elements.resize(elements.len().max(at + 1), filler.root());
    elements[at] = inner.root();
    Jsonb::array(elements)
}

fn not_integer(level: usize, step: &str) -> SqlError {
    sql_error!(INVALID_TEXT_REPRESENTATION, "path element at position {level} is not an integer: \"{step}\"")
}

fn strip_nulls(node: Node, in_arrays: bool) -> SqlResult<Jsonb> {
    let is_null = |node: &Node| matches!(node.contents(), Contents::Null);
    match node.contents() {
        Contents::Object(entries) => {
            let kept = entries
                .filter(|entry| !is_null(&entry.1))
                .map(|(key, value)| Ok((key, strip_nulls(value, in_arrays)?)));
            Jsonb::object(kept.collect::<SqlResult<Vec<_>>>()?.iter().map(|(key, value)| (*key, value.root())))
        }
        Contents::Array(elements) => {
            let kept = elements
                .filter(|element| !in_arrays || !is_null(element))
                .map(|element| strip_nulls(element, in_arrays));
            Jsonb::array(kept.collect::<SqlResult<Vec<_>>>()?.iter().map(Jsonb::root))
        }
        _ => Ok(node.to_owned()),
    }
}
