//! Translates GoogleSQL's spelling of table definitions into PostgreSQL's.

use weft_types::{SqlError, SqlResult, quote_identifier, sql_error};

use crate::ast::{self, a_const};
use crate::tokens::Cursor;
use crate::{NodeEnum, Parsed, name_parts, parse_expression, string_node};

/// The list after a trailing `PRIMARY KEY`. Its keys are index elements, not names, since they have a direction.
pub(crate) fn primary_key(cursor: &mut Cursor, location: usize) -> SqlResult<ast::Constraint> {
    cursor.expect(&["("])?;
    if cursor.is_at(&[")"]) {
        return Err(SqlError::unsupported("a primary key with no columns").at(location as i32));
    }
    let mut keys = Vec::new();
    while keys.is_empty() || cursor.eat(&[","]) {
        let mut element = ast::IndexElem { name: cursor.identifier()?, ..Default::default() };
        if !cursor.eat(&["asc"]) && cursor.eat(&["desc"]) {
            element.set_ordering(ast::SortByDir::SortbyDesc);
        }
        keys.push(ast::Node { node: Some(NodeEnum::IndexElem(Box::new(element))) });
    }
    cursor.expect(&[")"])?;
    Ok(ast::Constraint { keys, location: location as i32, ..constraint(ast::ConstrType::ConstrPrimary) })
}

fn constraint(kind: ast::ConstrType) -> ast::Constraint {
    ast::Constraint { contype: kind.into(), is_enforced: true, initially_valid: true, ..Default::default() }
}

/// Replaces GoogleSQL's type names in the columns that a statement defines.
pub(crate) fn translate_types(statement: &mut Parsed) -> SqlResult<()> {
    match &mut statement.node.node {
        Some(NodeEnum::CreateStmt(create)) => create.table_elts.iter_mut().try_for_each(translate_column),
        Some(NodeEnum::AlterTableStmt(alter)) => alter.cmds.iter_mut().try_for_each(|node| match &mut node.node {
            Some(NodeEnum::AlterTableCmd(command)) => {
                let name = &command.name;
                command.def.as_deref_mut().map_or(Ok(()), |definition| translate_named_column(definition, name))
            }
            _ => Ok(()),
        }),
        _ => Ok(()),
    }
}

/// GoogleSQL's `TIMESTAMP` is an instant. Only a trailing `PRIMARY KEY` tells it from PostgreSQL's, which is not.
pub(crate) fn translate_timestamp(node: &mut ast::Node) {
    if let Some(NodeEnum::ColumnDef(column)) = &mut node.node
        && let Some(type_name) = &mut column.type_name
        && name_parts(&type_name.names) == ["pg_catalog", "timestamp"]
    {
        type_name.names[1] = string_node("timestamptz");
    }
}

fn translate_column(node: &mut ast::Node) -> SqlResult<()> {
    translate_named_column(node, "")
}

/// `ALTER COLUMN ... TYPE` keeps the column's name outside its definition.
fn translate_named_column(node: &mut ast::Node, outer_name: &str) -> SqlResult<()> {
    let Some(NodeEnum::ColumnDef(column)) = &mut node.node else { return Ok(()) };
    let Some(type_name) = &mut column.type_name else { return Ok(()) };
    let translated = match (&name_parts(&type_name.names)[..], &type_name.typmods[..]) {
        (["int64"], []) => "int8",
        (["float64"], []) => "float8",
        (["float32"], []) => "float4",
        (["string"], [length]) if is_max(length) => "text",
        (["string"], [_]) => "varchar",
        (["bytes"], [length]) if is_max(length) => "bytea",
        (["bytes"], [length]) => {
            let name = if column.colname.is_empty() { outer_name } else { &column.colname };
            column.constraints.push(length_check(name, length).map_err(|error| error.at(type_name.location))?);
            "bytea"
        }
        _ => return Ok(()),
    };
    if translated != "varchar" {
        type_name.typmods.clear();
    }
    type_name.names = vec![string_node("pg_catalog"), string_node(translated)];
    Ok(())
}

fn is_max(length: &ast::Node) -> bool {
    matches!(&length.node, Some(NodeEnum::ColumnRef(word)) if name_parts(&word.fields) == ["max"])
}

/// `bytea` takes no length, so that of `BYTES(n)` becomes a check constraint.
fn length_check(column: &str, length: &ast::Node) -> SqlResult<ast::Node> {
    let length = match &length.node {
        Some(NodeEnum::AConst(ast::AConst { val: Some(a_const::Val::Ival(length)), .. })) if length.ival > 0 => length,
        _ => return Err(sql_error!(INVALID_PARAMETER_VALUE, "length for type bytes must be MAX or at least 1")),
    };
    let condition = parse_expression(&format!("octet_length({}) <= {}", quote_identifier(column), length.ival))?;
    let check = ast::Constraint { raw_expr: Some(Box::new(condition)), ..constraint(ast::ConstrType::ConstrCheck) };
    Ok(ast::Node { node: Some(NodeEnum::Constraint(Box::new(check))) })
}
