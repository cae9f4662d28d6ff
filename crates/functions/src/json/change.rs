//! New `jsonb` values from old ones.

use weft_types::json::{Contents, Node};
use weft_types::{Jsonb, SqlError, SqlResult, Value, sql_error};

use super::{Keys, position};
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["||", "jsonb_concat"] (a: Node, b: Node) -> Jsonb = match (a.contents(), b.contents()) {
            (Contents::Object(a), Contents::Object(b)) => Jsonb::object(a.chain(b))?,
            _ => Jsonb::array(as_elements(a).into_iter().chain(as_elements(b)))?,
        };
        scalar ["-", "jsonb_delete"] (node: Node, key: &str) -> Jsonb = without_keys(node, &[key.into()])?;
        scalar ["-"] (node: Node, keys: Keys) -> Jsonb = without_keys(node, keys.0)?;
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
            let not_integer = |_| {
                sql_error!(
                    INVALID_TEXT_REPRESENTATION,
                    "path element at position {level} is not an integer: \"{step}\""
                )
            };
            let (index, length) = (step.trim_start().parse().map_err(not_integer)?, elements.clone().count());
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
