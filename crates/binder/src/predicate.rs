//! Operators and the comparisons built from them: IN, BETWEEN, IS DISTINCT FROM, NULLIF, ANY, and those of rows.

use weft_functions::{CastContext, Comparison};
use weft_parser::{NodeEnum, ast};
use weft_types::{SqlError, SqlResult, Type, sql_error};

use crate::binder::Binder;
use crate::coerce::{can_coerce, common_type};
use crate::overload::operator_name;
use crate::syntax::{expect_node, kind, required, syntax_error};
use crate::{Op, Scalar};

/// Each field of an ordered row comparison nests the rest.
const ORDERED_FIELDS_MAX: usize = 100;

/// The operators that order rows: each strict one with its loose one.
const ORDERINGS: [(&str, &str); 4] = [("<", "<="), (">", ">="), ("~<~", "~<=~"), ("~>~", "~>=~")];

fn is_row(node: &ast::Node) -> bool {
    matches!(node.node, Some(NodeEnum::RowExpr(_)))
}

fn pairs(left: Vec<Scalar>, right: Vec<Scalar>, location: i32) -> SqlResult<Vec<Vec<Scalar>>> {
    if left.len() != right.len() {
        return Err(syntax_error("unequal number of entries in row expressions", location));
    }
    Ok(left.into_iter().zip(right).map(|(left, right)| vec![left, right]).collect())
}

impl Binder<'_> {
    /// The fields of a row constructor, or any other expression as a row of one.
    pub(crate) fn row(&mut self, node: &ast::Node) -> SqlResult<Vec<Scalar>> {
        match kind(node)? {
            NodeEnum::RowExpr(row) => self.expanded_list(&row.args),
            _ => Ok(vec![self.expression(node)?]),
        }
    }

    /// Each as its fields if all are row constructors, and otherwise as one value.
    fn rows<const N: usize>(&mut self, nodes: [&ast::Node; N]) -> SqlResult<[Vec<Scalar>; N]> {
        let (are_rows, mut rows) = (nodes.iter().all(|node| is_row(node)), [const { Vec::new() }; N]);
        for (row, node) in rows.iter_mut().zip(nodes) {
            *row = if are_rows { self.row(node)? } else { vec![self.expression(node)?] };
        }
        Ok(rows)
    }

    pub(crate) fn operation(&mut self, operation: &ast::AExpr) -> SqlResult<Scalar> {
        use ast::AExprKind::*;
        let (name, location, right) =
            (&*operator_name(&operation.name), operation.location, required(&operation.rexpr)?);
        let Some(left) = operation.lexpr.as_deref() else {
            let operand = self.expression(right)?;
            return self.operator(name, vec![operand], location);
        };
        match operation.kind() {
            AexprOp | AexprLike | AexprIlike | AexprSimilar | Undefined => self.binary(name, left, right, location),
            AexprDistinct => Ok(self.not_distinct(left, right, location)?.negated()),
            AexprNotDistinct => self.not_distinct(left, right, location),
            AexprNullif => self.null_if(left, right, location),
            AexprIn => self.in_list(name, left, &expect_node!(right, List).items, location),
            AexprOpAny => self.quantified(name, false, [left, right], location),
            AexprOpAll => self.quantified(name, true, [left, right], location),
            AexprBetween => self.between(left, right, false, false, location),
            AexprNotBetween => self.between(left, right, true, false, location),
            AexprBetweenSym => self.between(left, right, false, true, location),
            AexprNotBetweenSym => self.between(left, right, true, true, location),
        }
    }

    fn binary(&mut self, name: &str, left: &ast::Node, right: &ast::Node, location: i32) -> SqlResult<Scalar> {
        match kind(right)? {
            NodeEnum::RowExpr(_) if is_row(left) => {
                let (left, right) = (self.row(left)?, self.row(right)?);
                self.compare_rows(name, left, right, location)
            }
            NodeEnum::SubLink(link) if is_row(left) && link.sub_link_type() == ast::SubLinkType::ExprSublink => {
                self.compare_with_row_subquery(name, left, link)
            }
            _ => {
                let args = vec![self.expression(left)?, self.expression(right)?];
                self.operator(name, args, location)
            }
        }
    }

    /// An operator that has to give a boolean.
    fn test(&mut self, name: &str, args: Vec<Scalar>, location: i32) -> SqlResult<Scalar> {
        let test = self.operator(name, args, location)?;
        match test.ty {
            Type::Bool => Ok(test),
            ty => Err(sql_error!(DATATYPE_MISMATCH, "row comparison operator must yield type boolean, not type {ty}")
                .at(location)),
        }
    }

    pub(crate) fn compare_rows(
        &mut self,
        name: &str,
        left: Vec<Scalar>,
        right: Vec<Scalar>,
        location: i32,
    ) -> SqlResult<Scalar> {
        let mut pairs = pairs(left, right, location)?;
        if pairs.is_empty() {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot compare rows of zero length").at(location));
        }
        if pairs.len() == 1 || matches!(name, "=" | "<>") {
            let tests = pairs.into_iter().map(|pair| self.test(name, pair, location)).collect::<SqlResult<_>>()?;
            return Ok(if name == "<>" { Scalar::any(tests) } else { Scalar::all(tests) });
        }
        let Some(&(strict, loose)) = ORDERINGS.iter().find(|own| own.0 == name || own.1 == name) else {
            pairs.into_iter().try_for_each(|pair| self.test(name, pair, location).map(drop))?;
            let message = format!("could not determine interpretation of row comparison operator {name}");
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}").at(location));
        };
        if pairs.len() > ORDERED_FIELDS_MAX {
            return Err(SqlError::too_deep());
        }
        if pairs.iter().flatten().any(Scalar::is_volatile) {
            return Err(SqlError::unsupported("ordering rows that call volatile functions").at(location));
        }
        // (a, b) < (x, y) is a <= x AND (a < x OR b < y), whose first term can bound an index scan.

        let mut result = self.test(name, pairs.pop().unwrap_or_default(), location)?;
        for pair in pairs.into_iter().rev() {
            let (may_hold, holds) = (self.test(loose, pair.clone(), location)?, self.test(strict, pair, location)?);
            let is_undecided = may_hold.clone().is_null();
            let rest = Scalar::any(vec![holds, result]);
            // A NULL field makes the whole comparison NULL, whatever the later fields say.
            let rest = Scalar::any(vec![is_undecided, rest]);
            result = Scalar::all(vec![may_hold, rest]);
        }
        Ok(result)
    }

    fn not_distinct(&mut self, left: &ast::Node, right: &ast::Node, location: i32) -> SqlResult<Scalar> {
        let mut tests = Vec::new();
        let [left, right] = self.rows([left, right])?;
        for mut pair in pairs(left, right, location)? {
            if let Some(null) = pair.iter().position(|side| side.as_constant().is_some_and(|value| value.is_null())) {
                tests.push(pair.swap_remove(1 - null).is_null());
                continue;
            }
            let equal = self.test("=", pair, location)?;
            tests.push(if equal.op == Op::Compare(Comparison::Eq) {
                Scalar { op: Op::NotDistinct, ..equal }
            } else {
                let both_null = Scalar::all(equal.args.iter().cloned().map(Scalar::is_null).collect());
                Scalar::predicate(Op::Coalesce, vec![equal, both_null])
            });
        }
        Ok(Scalar::all(tests))
    }

    fn null_if(&mut self, left: &ast::Node, right: &ast::Node, location: i32) -> SqlResult<Scalar> {
        let args = vec![self.expression(left)?, self.expression(right)?];
        let function = self.choose_operator("=", &[args[0].ty, args[1].ty], location)?;
        let mut args = self.arguments(function, args)?;
        let (other, value) = (args.remove(1), args.remove(0));
        self.sharing(value, |binder, value| {
            let (ty, typmod) = (value.ty, value.typmod);
            let is_equal = binder.invoke(function, vec![value.clone(), other])?;
            Ok(Scalar::new(Op::Case, vec![is_equal, Scalar::null(ty), value], ty).with_typmod(typmod).at(location))
        })
    }

    fn between(
        &mut self,
        operand: &ast::Node,
        bounds: &ast::Node,
        is_negated: bool,
        is_symmetric: bool,
        location: i32,
    ) -> SqlResult<Scalar> {
        let [low, high] = &expect_node!(bounds, List).items[..] else {
            return Err(SqlError::internal("BETWEEN needs two bounds"));
        };
        let (above, below, within, either) =
            if is_negated { ("<", ">", Op::Or, Op::And) } else { (">=", "<=", Op::And, Op::Or) };
        let [mut operand, low, high] = self.rows([operand, low, high])?;
        let build = |binder: &mut Self, operand: Vec<Scalar>| {
            let mut range = |low, high| {
                let low = binder.compare_rows(above, operand.clone(), low, location)?;
                let high = binder.compare_rows(below, operand.clone(), high, location)?;
                Ok(Scalar::junction(within.clone(), vec![low, high]))
            };
            if !is_symmetric {
                return range(low, high);
            }
            Ok(Scalar::junction(either, vec![range(low.clone(), high.clone())?, range(high, low)?]))
        };
        match operand.len() {
            1 => self.sharing(operand.remove(0), |binder, operand| build(binder, vec![operand])),
            _ => build(self, operand),
        }
    }

    /// `name` is `=` for IN and `<>` for NOT IN.
    fn in_list(&mut self, name: &str, left: &ast::Node, items: &[ast::Node], location: i32) -> SqlResult<Scalar> {
        let junction = if name == "=" { Op::Or } else { Op::And };
        if is_row(left) && items.iter().all(is_row) {
            let left = self.row(left)?;
            let tests = items.iter().map(|item| {
                let item = self.row(item)?;
                self.compare_rows(name, left.clone(), item, location)
            });
            return Ok(Scalar::junction(junction, tests.collect::<SqlResult<_>>()?));
        }
        let (left, mut items) = (self.expression(left)?, self.expressions(items)?);
        // The items that name no column are given one type, if they and the operand have one in common.
        let is_plain = |item: &Scalar| item.columns().next().is_none();
        let plain = || items.iter().filter(|item| is_plain(item));
        if plain().nth(1).is_some()
            && let Ok(ty) = common_type([&left].into_iter().chain(plain()), "IN")
            && !ty.is_record()
            && plain().chain([&left]).all(|item| can_coerce(item.ty, ty, CastContext::Implicit))
        {
            let convert = |item| if is_plain(&item) { self.implicit(item, ty, "IN") } else { Ok(item) };
            items = items.into_iter().map(convert).collect::<SqlResult<_>>()?;
        }
        self.compare_with_each(name, junction, left, items, location)
    }

    fn compare_with_each(
        &mut self,
        name: &str,
        junction: Op,
        left: Scalar,
        items: Vec<Scalar>,
        location: i32,
    ) -> SqlResult<Scalar> {
        let membership = Op::Compare(if junction == Op::Or { Comparison::Eq } else { Comparison::NotEq });
        self.sharing(left, |binder, left| {
            let tests = items.into_iter().map(|item| binder.test(name, vec![left.clone(), item], location));
            let tests = tests.collect::<SqlResult<Vec<_>>>()?;
            if tests.len() < 2 || tests.iter().any(|test| test.op != membership || test.args[0] != tests[0].args[0]) {
                return Ok(Scalar::junction(junction, tests));
            }
            let args = [tests[0].args[0].clone()].into_iter().chain(tests.into_iter().filter_map(|mut t| t.args.pop()));
            let list = Scalar::predicate(Op::InList, args.collect());
            Ok(if junction == Op::Or { list } else { list.negated() })
        })
    }
}
