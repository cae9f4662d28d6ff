//! The SQL standard's JSON constructors, predicate and query functions.

use weft_functions::{JsonConstruct, JsonQuery};
use weft_parser::ast::{self, JsonBehaviorType as Behavior, JsonExprOp, JsonWrapper};
use weft_parser::{NodeEnum, string_node};
use weft_types::{Category, NO_TYPMOD, SqlError, SqlResult, Type, Typmod, Value, sql_error};

use crate::binder::Binder;
use crate::syntax::{expect_node, required, syntax_error};
use crate::{Op, Scalar};

/// The name of the column that a construct makes, if it is one of these.
pub(crate) fn construct_name(node: &NodeEnum) -> Option<&'static str> {
    Some(match node {
        NodeEnum::JsonParseExpr(_) => "json",
        NodeEnum::JsonScalarExpr(_) => "json_scalar",
        NodeEnum::JsonSerializeExpr(_) => "json_serialize",
        NodeEnum::JsonObjectConstructor(_) => "json_object",
        NodeEnum::JsonArrayConstructor(_) | NodeEnum::JsonArrayQueryConstructor(_) => "json_array",
        NodeEnum::JsonObjectAgg(_) => "json_objectagg",
        NodeEnum::JsonArrayAgg(_) => "json_arrayagg",
        NodeEnum::JsonIsPredicate(_) => "?column?",
        NodeEnum::JsonFuncExpr(call) if call.op() == JsonExprOp::JsonExistsOp => "json_exists",
        NodeEnum::JsonFuncExpr(call) if call.op() == JsonExprOp::JsonValueOp => "json_value",
        NodeEnum::JsonFuncExpr(_) => "json_query",
        _ => return None,
    })
}

pub(crate) fn node(node: NodeEnum) -> ast::Node {
    ast::Node { node: Some(node) }
}

fn flag(is_set: bool) -> Scalar {
    Scalar::constant(is_set, Type::Bool)
}

fn call(construct: JsonConstruct, args: Vec<Scalar>, returns: Type) -> Scalar {
    Scalar::new(Op::Call(construct.function(&Vec::from_iter(args.iter().map(|arg| arg.ty)), returns)), args, returns)
}

fn is_json(ty: Type) -> bool {
    matches!(ty.base(), Type::Json | Type::Jsonb)
}

fn is_textual(ty: Type) -> bool {
    ty.category() == Category::String || ty.base() == Type::Bytea
}

/// Whether `FORMAT JSON` is written. An encoding goes only with `bytea`.
fn has_format(format: Option<&ast::JsonFormat>, ty: Type, state: weft_types::SqlState) -> SqlResult<bool> {
    let Some(format) = format.filter(|format| format.format_type() != ast::JsonFormatType::JsFormatDefault) else {
        return Ok(false);
    };
    match format.encoding() {
        ast::JsonEncoding::JsEncDefault | ast::JsonEncoding::Undefined => Ok(true),
        _ if ty != Type::Bytea => {
            Err(SqlError::new(state, "JSON ENCODING clause is only allowed for bytea").at(format.location))
        }
        ast::JsonEncoding::JsEncUtf8 => Ok(true),
        _ => Err(sql_error!(FEATURE_NOT_SUPPORTED, "unsupported JSON encoding")
            .hint("Only UTF8 JSON encoding is supported.")),
    }
}

impl Binder<'_> {
    pub(crate) fn json_construct(&mut self, construct: &NodeEnum) -> SqlResult<Scalar> {
        match construct {
            NodeEnum::JsonValueExpr(value) => self.json_value(value, None),
            NodeEnum::JsonParseExpr(parse) => {
                let value = self.json_value(required(&parse.expr)?, Some(Type::Json).filter(|_| !parse.unique_keys))?;
                match value.ty {
                    Type::Json if !parse.unique_keys => Ok(value),
                    ty if ty.category() != Category::String => {
                        Err(sql_error!(DATATYPE_MISMATCH, "cannot use non-string types with WITH UNIQUE KEYS clause"))
                    }
                    _ => Ok(call(JsonConstruct::Parse, vec![self.as_text(value)?, flag(true)], Type::Json)),
                }
            }
            NodeEnum::JsonScalarExpr(scalar) => {
                self.child(&scalar.expr).and_then(|value| self.builtin("to_json", vec![value]))
            }
            NodeEnum::JsonSerializeExpr(serialize) => {
                let (value, output) = (
                    self.json_value(required(&serialize.expr)?, Some(Type::Json))?,
                    self.json_output(&serialize.output)?,
                );
                match output.unwrap_or((Type::Text, NO_TYPMOD)) {
                    (ty, _) if !is_textual(ty) => Err(sql_error!(
                        DATATYPE_MISMATCH,
                        "cannot use type {ty} in RETURNING clause of JSON_SERIALIZE()"
                    )),
                    output => self.json_returning(value, output),
                }
            }
            NodeEnum::JsonObjectConstructor(object) => {
                let mut args = vec![flag(object.absent_on_null), flag(object.unique)];
                for pair in &object.exprs {
                    let pair = expect_node!(pair, JsonKeyValue);
                    args.extend([
                        self.child(&pair.key).and_then(|key| self.known(key))?,
                        self.json_value(required(&pair.value)?, None)?,
                    ]);
                }
                self.json_constructed(JsonConstruct::Object, args, &object.output)
            }
            NodeEnum::JsonArrayConstructor(array) => {
                let values = array.exprs.iter().map(|value| self.json_construct(crate::syntax::kind(value)?));
                let args = [Ok(flag(array.absent_on_null))].into_iter().chain(values).collect::<SqlResult<_>>()?;
                self.json_constructed(JsonConstruct::Array, args, &array.output)
            }
            NodeEnum::JsonArrayQueryConstructor(array) => self.json_array_of_query(array),
            NodeEnum::JsonArrayAgg(aggregate) => {
                let args = vec![node(NodeEnum::JsonValueExpr(required(&aggregate.arg)?.clone()))];
                self.json_aggregate(
                    format!("agg{}", if aggregate.absent_on_null { "_strict" } else { "" }),
                    args,
                    required(&aggregate.constructor)?,
                )
            }
            NodeEnum::JsonObjectAgg(aggregate) => {
                let pair = required(&aggregate.arg)?;
                let args = vec![
                    ast::Node::clone(required(&pair.key)?),
                    node(NodeEnum::JsonValueExpr(required(&pair.value)?.clone())),
                ];
                let name = format!(
                    "object_agg{}{}",
                    if aggregate.unique { "_unique" } else { "" },
                    if aggregate.absent_on_null { "_strict" } else { "" }
                );
                self.json_aggregate(name, args, required(&aggregate.constructor)?)
            }
            NodeEnum::JsonIsPredicate(test) => {
                let value = self.child(&test.expr).and_then(|value| self.known(value))?;
                if !is_textual(value.ty) && !is_json(value.ty) {
                    return Err(sql_error!(DATATYPE_MISMATCH, "cannot use type {} in IS JSON predicate", value.ty));
                }
                let wanted = test
                    .item_type()
                    .as_str_name()
                    .trim_start_matches("JS_TYPE_")
                    .replace("ANY", "")
                    .to_ascii_lowercase();
                Ok(call(
                    JsonConstruct::Test,
                    vec![self.as_text(value)?, Scalar::constant(wanted, Type::Text), flag(test.unique_keys)],
                    Type::Bool,
                ))
            }
            NodeEnum::JsonFuncExpr(query) => self.json_query(query),
            _ => Err(SqlError::unsupported("this kind of expression")),
        }
    }

    fn as_text(&mut self, value: Scalar) -> SqlResult<Scalar> {
        match value.ty.base() {
            Type::Bytea => self.builtin("convert_from", vec![value, Scalar::constant("UTF8", Type::Name)]),
            _ => self.cast(value, Type::Text, NO_TYPMOD, -1),
        }
    }

    /// A string is read as a document if it has `FORMAT JSON` or if the construct wants one, of type `wanted`.
    fn json_value(&mut self, written: &ast::JsonValueExpr, wanted: Option<Type>) -> SqlResult<Scalar> {
        let value = self.child(&written.raw_expr).and_then(|value| self.known(value))?;
        let is_formatted = has_format(written.format.as_ref(), value.ty, weft_types::SqlState::DATATYPE_MISMATCH)?;
        let (Some(ty), location) =
            (wanted.or(Some(Type::Json).filter(|_| is_formatted && !is_json(value.ty))), value.location)
        else {
            return Ok(value);
        };
        match value.ty {
            from if is_textual(from) => self.as_text(value).and_then(|text| self.cast(text, ty, NO_TYPMOD, location)),
            from if is_formatted && !is_json(from) => {
                Err(sql_error!(DATATYPE_MISMATCH, "cannot use non-string types with explicit FORMAT JSON clause")
                    .at(location))
            }
            _ => self.cast(value, ty, NO_TYPMOD, location),
        }
    }

    fn json_output(&mut self, output: &Option<ast::JsonOutput>) -> SqlResult<Option<(Type, Typmod)>> {
        let Some(output) = output else { return Ok(None) };
        let (ty, typmod) = self.type_named(required(&output.type_name)?)?;
        if ty.category() == Category::Pseudo || required(&output.type_name)?.setof {
            return Err(sql_error!(
                FEATURE_NOT_SUPPORTED,
                "returning SETOF types or pseudo-types is not supported in SQL/JSON functions"
            ));
        }
        has_format(
            output.returning.as_ref().and_then(|returning| returning.format.as_ref()),
            ty,
            weft_types::SqlState::FEATURE_NOT_SUPPORTED,
        )?;
        Ok(Some((ty, typmod)))
    }

    fn json_returning(&mut self, document: Scalar, (ty, typmod): (Type, Typmod)) -> SqlResult<Scalar> {
        let value = match ty.base() {
            Type::Bytea => self
                .as_text(document)
                .and_then(|text| self.builtin("convert_to", vec![text, Scalar::constant("UTF8", Type::Name)]))?,
            _ => document,
        };
        self.assign(value, ty, typmod, |from| sql_error!(CANNOT_COERCE, "cannot cast type {from} to {ty}"))
    }

    /// Without `RETURNING`, it is a `jsonb` if any argument is.
    fn json_constructed(
        &mut self,
        construct: JsonConstruct,
        args: Vec<Scalar>,
        output: &Option<ast::JsonOutput>,
    ) -> SqlResult<Scalar> {
        let natural = if args.iter().any(|arg| arg.ty == Type::Jsonb) { Type::Jsonb } else { Type::Json };
        let output = self.json_output(output)?.unwrap_or((natural, NO_TYPMOD));
        self.json_returning(call(construct, args, Type::Json), output)
    }

    fn json_aggregate(
        &mut self,
        name: String,
        args: Vec<ast::Node>,
        written: &ast::JsonAggConstructor,
    ) -> SqlResult<Scalar> {
        let ast::JsonAggConstructor { output, agg_filter, agg_order, over, location } = written.clone();
        let output = self.json_output(&output)?.unwrap_or((Type::Json, NO_TYPMOD));
        let funcname = ["pg_catalog", &format!("{}_{name}", if output.0 == Type::Jsonb { "jsonb" } else { "json" })]
            .map(string_node)
            .into();
        let document =
            self.call(&ast::FuncCall { funcname, args, agg_order, agg_filter, over, location, ..Default::default() })?;
        self.json_returning(document, output)
    }

    fn json_array_of_query(&mut self, array: &ast::JsonArrayQueryConstructor) -> SqlResult<Scalar> {
        let format = if has_format(array.format.as_ref(), Type::Bytea, weft_types::SqlState::DATATYPE_MISMATCH)? {
            "FORMAT JSON"
        } else {
            ""
        };
        let mut select = weft_parser::parse_query(&format!("SELECT JSON_ARRAYAGG(a {format}) FROM (SELECT) AS q (a)"))?;
        if self.nested_width(required(&array.query)?)? != 1 {
            return Err(syntax_error("subquery must return only one column", array.location));
        }
        if let Some(NodeEnum::RangeSubselect(item)) = &mut select.from_clause[0].node {
            item.subquery.clone_from(&array.query);
        }
        let sub_link_type = ast::SubLinkType::ExprSublink.into();
        let subselect = Some(Box::new(node(NodeEnum::SelectStmt(Box::new(select)))));
        let document =
            self.sublink(&ast::SubLink { sub_link_type, subselect, location: array.location, ..Default::default() })?;
        let output = self.json_output(&array.output)?.unwrap_or((Type::Json, NO_TYPMOD));
        self.json_returning(document, output)
    }

    fn json_query(&mut self, query: &ast::JsonFuncExpr) -> SqlResult<Scalar> {
        let (op, path) = (query.op(), self.child(&query.pathspec)?);
        let refusal =
            |from| sql_error!(DATATYPE_MISMATCH, "JSON path expression must be of type jsonpath, not of type {from}");
        let mut args = vec![
            self.json_value(required(&query.context_item)?, Some(Type::Jsonb))?,
            self.coerce(path, Type::JsonPath, weft_functions::CastContext::Explicit, refusal)?,
        ];
        let mut variables = Vec::new();
        for argument in &query.passing {
            let argument = expect_node!(argument, JsonArgument);
            variables.extend([
                Scalar::constant(&*argument.name, Type::Text),
                self.json_value(required(&argument.val)?, None)?,
            ]);
        }
        let fails = |behavior: &Option<Box<ast::JsonBehavior>>| {
            behavior.as_ref().is_some_and(|own| own.btype() == Behavior::JsonBehaviorError)
        };
        if op == JsonExprOp::JsonTableOp {
            args.push(flag(fails(&query.on_error)));
            return self.set_call(call(JsonConstruct::Items, [args, variables].concat(), Type::Jsonb), "json_table");
        }
        let natural = match op {
            JsonExprOp::JsonExistsOp => Type::Bool,
            JsonExprOp::JsonValueOp => Type::Text,
            _ => Type::Jsonb,
        };
        let format = query.output.as_ref().and_then(|output| output.returning.as_ref()?.format.as_ref());
        if op == JsonExprOp::JsonValueOp && has_format(format, Type::Bytea, weft_types::SqlState::SYNTAX_ERROR)? {
            return Err(syntax_error("cannot specify FORMAT JSON in RETURNING clause of JSON_VALUE()", query.location));
        }
        let (ty, typmod) = self.json_output(&query.output)?.unwrap_or((natural, NO_TYPMOD));
        let (omits_quotes, wrapper) = (query.quotes() == ast::JsonQuotes::JsQuotesOmit, query.wrapper());
        if omits_quotes && matches!(wrapper, JsonWrapper::JswConditional | JsonWrapper::JswUnconditional) {
            return Err(syntax_error(
                "SQL/JSON QUOTES behavior must not be specified when WITH WRAPPER is used",
                query.location,
            ));
        }
        let options = [
            (op == JsonExprOp::JsonExistsOp, JsonQuery::EXISTS),
            (op == JsonExprOp::JsonValueOp, JsonQuery::VALUE),
            (wrapper == JsonWrapper::JswUnconditional, JsonQuery::WRAPS),
            (wrapper == JsonWrapper::JswConditional, JsonQuery::WRAPS_SEVERAL),
            (omits_quotes, JsonQuery::OMITS_QUOTES),
            (fails(&query.on_empty), JsonQuery::FAILS_ON_EMPTY),
            (fails(&query.on_error), JsonQuery::FAILS_ON_ERROR),
        ];
        let options: i32 = options.into_iter().filter(|option| option.0).map(|option| option.1).sum();
        args.extend([options, typmod].map(|number| Scalar::constant(number, Type::Int4)));
        for behavior in [&query.on_empty, &query.on_error] {
            args.push(self.json_fallback(op, behavior.as_deref(), ty, typmod)?);
        }
        Ok(call(JsonConstruct::Query, [args, variables].concat(), ty).with_typmod(typmod))
    }

    /// What `ON EMPTY` or `ON ERROR` gives. Unless it is an expression, it is a document that has yet to be converted.
    fn json_fallback(
        &mut self,
        op: JsonExprOp,
        behavior: Option<&ast::JsonBehavior>,
        ty: Type,
        typmod: Typmod,
    ) -> SqlResult<Scalar> {
        let is_test = op == JsonExprOp::JsonExistsOp;
        let text = match (behavior.map(ast::JsonBehavior::btype), op) {
            (None | Some(Behavior::JsonBehaviorFalse), JsonExprOp::JsonExistsOp) => "false",
            (Some(Behavior::JsonBehaviorTrue), JsonExprOp::JsonExistsOp) => "true",
            (None | Some(Behavior::JsonBehaviorError), _)
            | (Some(Behavior::JsonBehaviorUnknown), JsonExprOp::JsonExistsOp) => "null",
            (Some(Behavior::JsonBehaviorNull), _) if !is_test => "null",
            (Some(Behavior::JsonBehaviorEmpty | Behavior::JsonBehaviorEmptyArray), JsonExprOp::JsonQueryOp) => "[]",
            (Some(Behavior::JsonBehaviorEmptyObject), JsonExprOp::JsonQueryOp) => "{}",
            (Some(Behavior::JsonBehaviorDefault), _) if let Some(behavior) = behavior.filter(|_| !is_test) => {
                let value = self.child(&behavior.expr)?;
                if value.columns().next().is_some() || value.has_subquery() {
                    return Err(sql_error!(
                        DATATYPE_MISMATCH,
                        "DEFAULT expression must be a constant, a function or an operator, with no column references"
                    ));
                }
                let value = if value.ty == Type::Jsonb { self.as_text(value)? } else { value };
                let value = self.cast(value, ty.base(), NO_TYPMOD, behavior.location)?;
                return self
                    .assign(value, ty.base(), ty.base_typmod(typmod), |_| SqlError::internal("a type is not its own"));
            }
            _ => {
                return Err(syntax_error(
                    "invalid ON EMPTY or ON ERROR behavior",
                    behavior.map_or(-1, |own| own.location),
                ));
            }
        };
        Ok(Scalar::constant(Value::Json(text.into()), Type::Json))
    }
}
