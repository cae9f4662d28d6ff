//! `JSON_TABLE`, as the query that it stands for.
//!
//! The items of a path are the rows, and each column is a `JSON_VALUE`, `JSON_QUERY` or `JSON_EXISTS` of its row. Nested
//! paths are joined laterally, and the rows of siblings are set beside NULLs by a full join that matches nothing.

use std::collections::HashSet;

use weft_parser::ast::{self, JsonExprOp, JsonTableColumnType as Kind};
use weft_parser::{NodeEnum, string_node};
use weft_types::{SqlResult, Type, sql_error};

use crate::binder::Binder;
use crate::json::node;
use crate::syntax::{expect_node, required, syntax_error};

/// Longer than any identifier, so that no name in the statement can mean one of these.
fn hidden(role: &str, depth: usize) -> String {
    format!("{role} {depth:064}")
}

fn column(name: &str) -> Box<ast::Node> {
    Box::new(node(NodeEnum::ColumnRef(ast::ColumnRef { fields: vec![string_node(name)], location: -1 })))
}

fn constant(value: ast::a_const::Val) -> Box<ast::Node> {
    Box::new(node(NodeEnum::AConst(ast::AConst { val: Some(value), isnull: false, location: -1 })))
}

fn join(jointype: ast::JoinType, left: ast::Node, right: ast::Node, matches: bool) -> ast::Node {
    let (larg, rarg, quals) = (
        Some(Box::new(left)),
        Some(Box::new(right)),
        Some(constant(ast::a_const::Val::Boolval(ast::Boolean { boolval: matches }))),
    );
    node(NodeEnum::JoinExpr(Box::new(ast::JoinExpr {
        jointype: jointype.into(),
        larg,
        rarg,
        quals,
        ..Default::default()
    })))
}

fn subquery(select: ast::SelectStmt, alias: Option<ast::Alias>) -> ast::Node {
    let subquery = Some(Box::new(node(NodeEnum::SelectStmt(Box::new(select)))));
    node(NodeEnum::RangeSubselect(Box::new(ast::RangeSubselect { lateral: true, subquery, alias })))
}

fn select(targets: &[(String, Box<ast::Node>)], from: ast::Node) -> SqlResult<ast::SelectStmt> {
    let target = |(name, value): &(String, Box<ast::Node>)| {
        node(NodeEnum::ResTarget(Box::new(ast::ResTarget {
            name: name.clone(),
            val: Some(value.clone()),
            location: -1,
            ..Default::default()
        })))
    };
    Ok(ast::SelectStmt {
        target_list: targets.iter().map(target).collect(),
        from_clause: vec![from],
        ..weft_parser::parse_query("SELECT")?
    })
}

struct Rewrite<'t> {
    table: &'t ast::JsonTable,
    /// Columns and paths share their names.
    names: HashSet<&'t str>,
}

impl<'t> Rewrite<'t> {
    fn claim(&mut self, name: &'t str) -> SqlResult<()> {
        if name.is_empty() || self.names.insert(name) {
            Ok(())
        } else {
            Err(sql_error!(DUPLICATE_ALIAS, "duplicate JSON_TABLE column or path name: {name}"))
        }
    }

    /// The query for one path, and the names of its columns: its own, then those of nested paths.
    fn rows(
        &mut self,
        binder: &mut Binder,
        document: ast::JsonValueExpr,
        path: &'t ast::JsonTablePathSpec,
        columns: &'t [ast::Node],
        depth: usize,
    ) -> SqlResult<(ast::SelectStmt, Vec<String>)> {
        self.claim(&path.name)?;
        let (item, position) = (hidden("item", depth), hidden("position", depth));
        let common = ast::JsonFuncExpr {
            passing: self.table.passing.clone(),
            location: self.table.location,
            ..Default::default()
        };
        let of_item = || ast::JsonValueExpr { raw_expr: Some(column(&item)), ..Default::default() };
        let (mut targets, mut nested, mut inherited, mut has_ordinality) = (Vec::new(), None, Vec::new(), false);
        for own in columns {
            let own = expect_node!(own, JsonTableColumn);
            self.claim(&own.name)?;
            match own.coltype() {
                Kind::JtcNested => {
                    let (query, names) = binder.descend(|binder| {
                        self.rows(binder, of_item(), required(&own.pathspec)?, &own.columns, depth + 1)
                    })?;
                    inherited.extend(names.into_iter().map(|name| (name.clone(), column(&name))));
                    nested = nested
                        .into_iter()
                        .chain([subquery(query, None)])
                        .reduce(|a, b| join(ast::JoinType::JoinFull, a, b, false));
                }
                Kind::JtcForOrdinality if std::mem::replace(&mut has_ordinality, true) => {
                    return Err(syntax_error("only one FOR ORDINALITY column is allowed", own.location));
                }
                Kind::JtcForOrdinality => {
                    let type_name = Some(ast::TypeName {
                        names: ["pg_catalog", "int4"].map(string_node).into(),
                        typemod: -1,
                        location: -1,
                        ..Default::default()
                    });
                    let number = ast::TypeCast { arg: Some(column(&position)), type_name, location: -1 };
                    targets.push((own.name.clone(), Box::new(node(NodeEnum::TypeCast(Box::new(number))))));
                }
                _ => {
                    let value = ast::JsonFuncExpr {
                        context_item: Some(Box::new(of_item())),
                        ..column_query(binder, own, common.clone())?
                    };
                    targets.push((own.name.clone(), Box::new(node(NodeEnum::JsonFuncExpr(Box::new(value))))));
                }
            }
        }
        let (op, context_item, on_error) =
            (JsonExprOp::JsonTableOp.into(), Some(Box::new(document)), self.table.on_error.clone());
        let items = node(NodeEnum::JsonFuncExpr(Box::new(ast::JsonFuncExpr {
            op,
            context_item,
            pathspec: path.string.clone(),
            on_error,
            ..common
        })));
        let alias = Some(ast::Alias {
            aliasname: hidden("items", depth),
            colnames: vec![string_node(&item), string_node(&position)],
        });
        let functions = vec![node(NodeEnum::List(ast::List { items: vec![items] }))];
        let mut from = node(NodeEnum::RangeFunction(ast::RangeFunction {
            ordinality: true,
            functions,
            alias,
            ..Default::default()
        }));
        if let Some(nested) = nested {
            from = join(ast::JoinType::JoinLeft, from, subquery(select(&inherited, nested)?, None), true);
        }
        targets.extend(inherited);
        Ok((select(&targets, from)?, targets.into_iter().map(|target| target.0).collect()))
    }
}

fn column_query(
    binder: &mut Binder,
    column: &ast::JsonTableColumn,
    common: ast::JsonFuncExpr,
) -> SqlResult<ast::JsonFuncExpr> {
    let ty = binder.type_named(required(&column.type_name)?)?.0.base();
    let is_structured = matches!(ty, Type::Json | Type::Jsonb) || ty.is_record() || ty.element().is_some();
    let has_options =
        column.wrapper() != ast::JsonWrapper::JswUnspec || column.quotes() != ast::JsonQuotes::JsQuotesUnspec;
    let op = match column.coltype() {
        Kind::JtcExists => JsonExprOp::JsonExistsOp,
        Kind::JtcRegular if !is_structured && !has_options => JsonExprOp::JsonValueOp,
        _ => JsonExprOp::JsonQueryOp,
    };
    let mut by_name = b"$.".to_vec();
    weft_types::json::write_string(&column.name, &mut by_name);
    let by_name = constant(ast::a_const::Val::Sval(ast::String { sval: String::from_utf8_lossy(&by_name).into() }));
    let returning = Some(ast::JsonReturning { format: column.format, ..Default::default() });
    Ok(ast::JsonFuncExpr {
        op: op.into(),
        pathspec: column.pathspec.as_ref().map_or(Some(by_name), |path| path.string.clone()),
        output: Some(ast::JsonOutput { type_name: column.type_name.clone(), returning }),
        on_empty: column.on_empty.clone(),
        on_error: column.on_error.clone(),
        wrapper: column.wrapper,
        quotes: column.quotes,
        ..common
    })
}

impl Binder<'_> {
    /// The `FROM` item to bind in its place.
    pub(crate) fn json_table(&mut self, table: &ast::JsonTable) -> SqlResult<ast::Node> {
        use ast::JsonBehaviorType::{JsonBehaviorEmpty, JsonBehaviorEmptyArray, JsonBehaviorError};
        if let Some(own) = table
            .on_error
            .as_ref()
            .filter(|own| !matches!(own.btype(), JsonBehaviorError | JsonBehaviorEmpty | JsonBehaviorEmptyArray))
        {
            return Err(syntax_error("invalid ON ERROR behavior", own.location));
        }
        let (document, mut rewrite) =
            (ast::JsonValueExpr::clone(required(&table.context_item)?), Rewrite { table, names: HashSet::new() });
        let (query, _) = rewrite.rows(self, document, required(&table.pathspec)?, &table.columns, 0)?;
        Ok(subquery(
            query,
            table.alias.clone().or(Some(ast::Alias { aliasname: "json_table".into(), colnames: Vec::new() })),
        ))
    }
}
