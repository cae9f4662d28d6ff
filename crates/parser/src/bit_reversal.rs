//! `BIT_REVERSED_POSITIVE`, an option of sequences and identities.

use std::ops::Range;

use crate::tokens::Cursor;
use crate::{NodeEnum, ast};

/// The name of the option in a tree.
pub const BIT_REVERSED: &str = "bit_reversed_positive";
/// A valid option that holds its place.
pub(crate) const STAND_IN: &str = "SEQUENCE NAME x";

/// Where a statement has the option.
pub(crate) fn find(mut cursor: Cursor) -> Vec<Range<usize>> {
    let mut is_among_options = cursor.eat(&["create"]) || cursor.eat(&["alter"]);
    while cursor.eat_any(&["global", "local", "temp", "temporary", "unlogged"]) {}
    is_among_options &= cursor.eat(&["sequence"]);
    let (is_sequence, mut found) = (is_among_options, Vec::new());
    if is_sequence {
        let _ = cursor.eat(&["if", "not", "exists"]) || cursor.eat(&["if", "exists"]);
        let _ = cursor.relation_name();
    }
    while !cursor.is_at_end() {
        let start = cursor;
        if is_among_options && cursor.eat(&[BIT_REVERSED]) {
            found.push(cursor.since(start));
        } else if cursor.eat(&["as", "identity", "("]) {
            is_among_options = true;
        } else {
            is_among_options &= is_sequence || !cursor.is_at(&[")"]);
            cursor.advance();
        }
    }
    found
}

/// Turns the stand-ins at these offsets back into the option.
pub(crate) fn restore(node: &mut ast::Node, offsets: &[usize]) {
    let inner = match &mut node.node {
        Some(NodeEnum::DefElem(option)) if offsets.contains(&(option.location as usize)) => {
            (option.defname, option.arg) = (BIT_REVERSED.into(), None);
            return;
        }
        Some(NodeEnum::CreateSeqStmt(create)) => &mut create.options[..],
        Some(NodeEnum::AlterSeqStmt(alter)) => &mut alter.options,
        Some(NodeEnum::CreateStmt(create)) => &mut create.table_elts,
        Some(NodeEnum::AlterTableStmt(alter)) => &mut alter.cmds,
        Some(NodeEnum::AlterTableCmd(command)) => command.def.as_deref_mut().map_or(&mut [][..], std::slice::from_mut),
        Some(NodeEnum::ColumnDef(column)) => &mut column.constraints,
        Some(NodeEnum::Constraint(constraint)) => &mut constraint.options,
        _ => return,
    };
    inner.iter_mut().for_each(|inner| restore(inner, offsets));
}
