//! Prints operators and function calls, with their arguments converted as the chosen overload takes them.

use itertools::Itertools;
use weft_functions::{Call, Function, Source, UserFunction, UserKind, Volatility};
use weft_parser::ast::{self, AExprKind};
use weft_parser::{NodeEnum, name_parts};
use weft_types::{Oid, Type, quote_identifier};

use super::expression::{Printed, Printer, Shape, simple};

/// Only its types matter here.
fn signature(oid: Oid, args: Vec<Type>, returns: Type, defaults: usize, is_variadic: bool) -> &'static Function {
    let (kind, volatility) = (UserKind::Scalar, Volatility::Volatile);
    Function::user(UserFunction {
        oid,
        kind,
        name: String::new(),
        args,
        arg_names: Vec::new(),
        defaults,
        is_variadic,
        returns,
        volatility,
        is_strict: false,
    })
}

fn user_oid(function: &Function) -> Option<Oid> {
    if let weft_functions::Body::User { oid, .. } = function.body { Some(oid) } else { None }
}

fn list(node: &Option<Box<ast::Node>>) -> Option<&[ast::Node]> {
    if let NodeEnum::List(list) = node.as_ref()?.node.as_ref()? { Some(&list.items) } else { None }
}

/// Whether `inner` may stand without parentheses beside the operator `outer`. Only arithmetic ever may.
fn binds_tighter(inner: &str, outer: &str, is_left: bool) -> bool {
    let rank = |symbol: &str| match symbol {
        "+" | "-" => Some(0),
        "*" | "/" | "%" => Some(1),
        _ => None,
    };
    rank(inner).zip(rank(outer)).is_some_and(|(inner, outer)| inner > outer || (inner == outer && is_left))
}

impl Printer<'_> {
    /// The chosen operator, and its symbol as it must be written.
    pub(super) fn choose_operator(&self, name: &[&str], types: &[Type]) -> Option<(&'static Function, String)> {
        let (schema, symbol) = self.view.split_qualified(&self.view.scope, name).ok()?;
        let own = |schema| self.view.find_operators(&self.view.scope, schema, symbol).into_iter();
        let signatures = own(schema)
            .map(|own| signature(own.oid, own.left.into_iter().chain([own.right]).collect(), own.result, 0, false));
        let chosen = weft_functions::resolve_operator(
            &weft_functions::operators(symbol)
                .iter()
                .copied()
                .filter(|own| self.view.has_function(own))
                .chain(signatures)
                .collect_vec(),
            types,
        )
        .ok()?;
        if let Some(schema) = chosen.needed_extension().and_then(|extension| self.view.hidden_schema_of(extension)) {
            return Some((chosen, format!("OPERATOR({}.{symbol})", quote_identifier(self.view.schema_name(schema)))));
        }
        let is_visible = user_oid(chosen).is_none_or(|oid| own(None).any(|own| own.oid == oid));
        Some((
            chosen,
            if is_visible { symbol.into() } else { format!("OPERATOR({}.{symbol})", quote_identifier(schema?)) },
        ))
    }

    fn operator(&self, name: &[&str], operands: Vec<Printed>) -> Option<Printed> {
        let (chosen, symbol) = self.choose_operator(name, &operands.iter().map(|operand| operand.ty).collect_vec())?;
        let operand = |(position, (operand, &ty)): (usize, (Printed, &Type))| match self.converted(operand, ty) {
            Printed { text, shape: Shape::Operator(inner), .. }
                if chosen.args.len() == 2 && binds_tighter(&inner, &symbol, position == 0) =>
            {
                text
            }
            other => self.operand(other),
        };
        let (text, shape) = match &operands.into_iter().zip(&chosen.args).enumerate().map(operand).collect_vec()[..] {
            [left, right] => (format!("{left} {symbol} {right}"), symbol),
            only => (format!("{symbol} {}", only.concat()), String::new()),
        };
        Some(self.compound(text, chosen.returns, Shape::Operator(shape)))
    }

    fn quantified(&self, name: &[&str], left: Printed, array: Printed, word: &str) -> Option<Printed> {
        let (chosen, symbol) = self.choose_operator(name, &[left.ty, array.ty.base().scalar()])?;
        let (left, array) = (self.converted(left, chosen.args[0]), self.converted(array, chosen.args[1].array()?));
        let text = format!("{} {symbol} {word} ({})", self.operand(left), self.operand(array));
        Some(self.compound(text, Type::Bool, Shape::Quantified))
    }

    pub(super) fn operation(&self, operation: &ast::AExpr) -> Option<Printed> {
        let (name, left) = (name_parts(&operation.name), || self.child(&operation.lexpr));
        let pair = || Some(vec![left()?, self.child(&operation.rexpr)?]);
        let compared = || {
            let (pair, (chosen, _)) = pair()
                .and_then(|pair| Some((pair.clone(), self.choose_operator(&name, &[pair[0].ty, pair[1].ty])?)))?;
            pair.into_iter().zip(&chosen.args).map(|(own, &ty)| self.converted(own, ty)).collect_tuple::<(_, _)>()
        };
        match operation.kind() {
            AExprKind::AexprOp if operation.lexpr.is_none() => {
                self.operator(&name, vec![self.child(&operation.rexpr)?])
            }
            AExprKind::AexprOp | AExprKind::AexprLike | AExprKind::AexprIlike | AExprKind::AexprSimilar => {
                self.operator(&name, pair()?)
            }
            AExprKind::AexprOpAny => self.quantified(&name, left()?, self.child(&operation.rexpr)?, "ANY"),
            AExprKind::AexprOpAll => self.quantified(&name, left()?, self.child(&operation.rexpr)?, "ALL"),
            kind @ (AExprKind::AexprDistinct | AExprKind::AexprNotDistinct) => {
                let test = compared()
                    .map(|(a, b)| self.test(format!("{} IS DISTINCT FROM {}", self.operand(a), self.operand(b))))?;
                Some(if kind == AExprKind::AexprDistinct { test } else { self.junction(Shape::Not, vec![test]) })
            }
            AExprKind::AexprNullif => compared().map(|(a, b)| simple(format!("NULLIF({}, {})", a.text, b.text), a.ty)),
            AExprKind::AexprIn => {
                let (left, items, is_in) = (left()?, list(&operation.rexpr)?, name == ["="]);
                let (has_columns, items) =
                    (items.iter().any(|item| matches!(item.node, Some(NodeEnum::ColumnRef(_)))), self.nodes(items)?);
                if items.len() > 1 && !has_columns {
                    let element =
                        weft_functions::common_type([left.ty].into_iter().chain(items.iter().map(|item| item.ty)))
                            .ok()?;
                    return self.quantified(
                        &name,
                        left,
                        self.array(items, element)?,
                        if is_in { "ANY" } else { "ALL" },
                    );
                }
                let tests = items
                    .into_iter()
                    .map(|item| self.operator(&name, vec![left.clone(), item]))
                    .collect::<Option<Vec<_>>>()?;
                tests.into_iter().reduce(|a, b| self.junction(if is_in { Shape::Or } else { Shape::And }, vec![a, b]))
            }
            kind @ (AExprKind::AexprBetween | AExprKind::AexprNotBetween) => {
                let (symbols, shape) =
                    if kind == AExprKind::AexprBetween { ([">=", "<="], Shape::And) } else { (["<", ">"], Shape::Or) };
                let bounds = symbols.into_iter().zip(self.nodes(list(&operation.rexpr)?)?);
                Some(
                    self.junction(
                        shape,
                        bounds
                            .map(|(symbol, bound)| self.operator(&[symbol], vec![left()?, bound]))
                            .collect::<Option<_>>()?,
                    ),
                )
            }
            _ => None,
        }
    }

    pub(super) fn call(&self, call: &ast::FuncCall) -> Option<Printed> {
        let (view, parts) = (self.view, name_parts(&call.funcname));
        let ((schema, name), given) = (view.split_qualified(&view.scope, &parts).ok()?, self.nodes(&call.args)?);
        let own = view.find_routines(&view.scope, schema, name).into_iter().map(|own| {
            let defaults = own.parameters.iter().filter(|parameter| parameter.default.is_some()).count();
            let is_variadic =
                own.parameters.iter().any(|parameter| parameter.mode == weft_catalog::ParameterMode::Variadic);
            signature(own.oid, own.input_types().collect(), own.result, defaults, is_variadic)
        });
        let (overloads, types) = (
            weft_functions::functions(name)
                .iter()
                .copied()
                .filter(|own| view.has_function(own))
                .chain(own)
                .collect_vec(),
            given.iter().map(|own| own.ty).collect_vec(),
        );
        let resolved =
            weft_functions::resolve(&overloads, Call { types: &types, names: &[], is_variadic: call.func_variadic })
                .ok()?;
        let mut args = Vec::new();
        for (source, &ty) in resolved.arguments.iter().zip(&resolved.function.args) {
            match source {
                Source::Given(position) => args.push(self.converted(
                    given[*position].clone(),
                    if call.func_variadic && ty == Type::Any { given[*position].ty } else { ty },
                )),
                Source::Packed(positions) => {
                    args.extend(given[positions.clone()].iter().map(|own| self.converted(own.clone(), ty.scalar())))
                }
                Source::Default(_) | Source::Constant(_) => {}
            }
        }
        let returns = resolved.function.returns;
        if let Some(text) =
            self.special_syntax(name, &args, &given).filter(|_| call.funcformat() == ast::CoercionForm::CoerceSqlSyntax)
        {
            return Some(simple(text, returns));
        }
        let mut texts = args.into_iter().map(|own| own.text).collect_vec();
        texts.last_mut().filter(|_| call.func_variadic).into_iter().for_each(|last| last.insert_str(0, "VARIADIC "));
        let hidden = weft_functions::extension_of(name).and_then(|extension| view.hidden_schema_of(extension));
        let shown = match (user_oid(resolved.function), hidden) {
            (Some(oid), _) => view.routine_name(view.routine(oid)?),
            (_, Some(schema)) => view.qualified_name(schema, name),
            _ => quote_identifier(name).into(),
        };
        Some(simple(format!("{shown}({})", texts.join(", ")), returns))
    }

    /// The call as the standard spells it, if it has a spelling of its own.
    fn special_syntax(&self, name: &str, args: &[Printed], given: &[Printed]) -> Option<String> {
        let side = ["btrim", "ltrim", "rtrim"]
            .iter()
            .position(|own| *own == name)
            .map(|at| ["BOTH", "LEADING", "TRAILING"][at]);
        Some(match (name, &args.iter().map(|own| &*own.text).collect_vec()[..]) {
            ("extract", [_, from]) if let Shape::Literal(Some(field)) = &given[0].shape => {
                format!("EXTRACT({field} FROM {from})")
            }
            ("timezone", [_, _]) => {
                format!("({} AT TIME ZONE {})", self.operand(args[1].clone()), self.operand(args[0].clone()))
            }
            ("timezone", [_]) => format!("({} AT LOCAL)", self.operand(args[0].clone())),
            ("overlaps", [a, b, c, d]) => format!("(({a}, {b}) OVERLAPS ({c}, {d}))"),
            ("position", [text, wanted]) => format!("POSITION(({wanted}) IN ({text}))"),
            ("substring", [text, start]) => format!("SUBSTRING({text} FROM {start})"),
            ("substring", [text, pattern, escape]) if args[1].ty == Type::Text => {
                format!("SUBSTRING({text} SIMILAR {pattern} ESCAPE {escape})")
            }
            ("substring", [text, start, count]) => format!("SUBSTRING({text} FROM {start} FOR {count})"),
            ("overlay", [text, new, start]) => format!("OVERLAY({text} PLACING {new} FROM {start})"),
            ("overlay", [text, new, start, count]) => format!("OVERLAY({text} PLACING {new} FROM {start} FOR {count})"),
            (_, [text]) => format!("TRIM({} FROM {text})", side?),
            (_, [text, set]) => format!("TRIM({} {set} FROM {text})", side?),
            _ => return None,
        })
    }

    pub(super) fn value_function(&self, function: &ast::SqlValueFunction) -> Printed {
        let name = function.op().as_str_name().trim_start_matches("SVFOP_").trim_end_matches("_N");
        let ty = match name {
            "CURRENT_DATE" => Type::Date,
            "CURRENT_TIME" => Type::TimeTz,
            "CURRENT_TIMESTAMP" => Type::TimestampTz,
            "LOCALTIME" => Type::Time,
            "LOCALTIMESTAMP" => Type::Timestamp,
            _ => Type::Name,
        };
        simple(if function.typmod < 0 { name.into() } else { format!("{name}({})", function.typmod) }, ty)
    }
}
