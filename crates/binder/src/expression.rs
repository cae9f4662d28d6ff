//! Binds value expressions.

use weft_parser::{NodeEnum, ast};
use weft_types::{SqlResult, Type, sql_error};

use crate::binder::Binder;

use crate::syntax::{expect_node, kind, required, syntax_error};
use crate::{Op, Scalar};

/// The most nodes of an operand that is copied to each of its uses, where the planner can see it.
const COPIED_NODES_MAX: usize = 8;

impl Binder<'_> {
    pub(crate) fn expression(&mut self, node: &ast::Node) -> SqlResult<Scalar> {
        self.descend(|binder| match kind(node)? {
            NodeEnum::AConst(constant) => binder.constant(constant),
            NodeEnum::ColumnRef(column) => binder.column_reference(column),
            NodeEnum::ParamRef(parameter) => binder.parameter(parameter),
            NodeEnum::AExpr(operation) => binder.operation(operation),
            NodeEnum::BoolExpr(logic) => binder.logic(logic),
            NodeEnum::NullTest(test) => binder.null_test(test),
            NodeEnum::BooleanTest(test) => binder.boolean_test(test),
            NodeEnum::FuncCall(call) => binder.call(call),
            NodeEnum::SqlvalueFunction(call) => binder.value_function(call),
            NodeEnum::GroupingFunc(call) => binder.grouping_call(call),
            NodeEnum::MergeSupportFunc(call) => binder.merge_action(call.location),
            NodeEnum::SubLink(link) => binder.sublink(link),
            NodeEnum::CaseExpr(case) => binder.case(case),
            NodeEnum::CoalesceExpr(call) => binder.choice(Op::Coalesce, &call.args, "COALESCE", call.location),
            NodeEnum::MinMaxExpr(call) => match call.op() {
                ast::MinMaxOp::IsGreatest => binder.choice(Op::Greatest, &call.args, "GREATEST", call.location),
                _ => binder.choice(Op::Least, &call.args, "LEAST", call.location),
            },
            NodeEnum::TypeCast(cast) => {
                let (ty, typmod) = binder.type_named(required(&cast.type_name)?)?;
                let value = match (kind(required(&cast.arg)?)?, ty.base().element()) {
                    (NodeEnum::AArrayExpr(array), element @ Some(_)) => binder.array(array, element)?,
                    _ => binder.child(&cast.arg)?,
                };
                binder.cast(value, ty, typmod, cast.location)
            }
            NodeEnum::CollateClause(collate) => binder.collate(collate),
            NodeEnum::SetToDefault(default) => {
                Err(syntax_error("DEFAULT is not allowed in this context", default.location))
            }
            NodeEnum::RowExpr(row) => binder.row_constructor(row),
            NodeEnum::AArrayExpr(array) => binder.array(array, None),
            NodeEnum::AIndirection(path) => {
                let value = binder.child(&path.arg)?;
                binder.follow(value, &path.indirection)
            }
            NodeEnum::SubscriptingRef(assignment) => binder.replaced_part(assignment),

            other => binder.json_construct(other),
        })
    }

    pub(crate) fn child(&mut self, child: &Option<Box<ast::Node>>) -> SqlResult<Scalar> {
        self.expression(required(child)?)
    }

    pub(crate) fn expressions(&mut self, nodes: &[ast::Node]) -> SqlResult<Vec<Scalar>> {
        nodes.iter().map(|node| self.expression(node)).collect()
    }

    pub(crate) fn condition(&mut self, node: &ast::Node, construct: &str) -> SqlResult<Scalar> {
        let value = self.expression(node)?;
        self.boolean(value, construct)
    }

    /// Builds an expression that uses `operand` several times, yet evaluates it once unless it is trivial.
    pub(crate) fn sharing(
        &mut self,
        operand: Scalar,
        build: impl FnOnce(&mut Self, Scalar) -> SqlResult<Scalar>,
    ) -> SqlResult<Scalar> {
        if operand.nodes().nth(COPIED_NODES_MAX).is_none() && !operand.is_volatile() && !operand.has_subquery() {
            return build(self, operand);
        }
        let stand_in = Scalar { op: Op::Operand, args: Vec::new(), ..operand };
        let body = build(self, stand_in)?;
        let (ty, typmod) = (body.ty, body.typmod);
        Ok(Scalar::new(Op::Share, vec![operand, body], ty).with_typmod(typmod))
    }

    /// Refuses set-returning calls under a construct that evaluates its arguments conditionally.
    pub(crate) fn without_sets<T>(
        &mut self,
        construct: &str,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let before = self.level().set_calls.len();
        let result = bind(self)?;
        match self.level().set_calls.get(before) {
            None => Ok(result),
            Some((_, call)) => {
                Err(sql_error!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {construct}")
                    .hint("You might be able to move the set-returning function into a LATERAL FROM item.")
                    .at(call.location))
            }
        }
    }

    fn logic(&mut self, logic: &ast::BoolExpr) -> SqlResult<Scalar> {
        let (op, name) = match logic.boolop() {
            ast::BoolExprType::AndExpr => (Op::And, "AND"),
            ast::BoolExprType::OrExpr => (Op::Or, "OR"),
            _ => (Op::Not, "NOT"),
        };
        let terms = logic.args.iter().map(|term| self.condition(term, name)).collect::<SqlResult<_>>()?;
        Ok(if op == Op::Not { Scalar::predicate(op, terms).at(logic.location) } else { Scalar::junction(op, terms) })
    }

    fn null_test(&mut self, test: &ast::NullTest) -> SqlResult<Scalar> {
        let is_negated = test.nulltesttype() == ast::NullTestType::IsNotNull;
        let (operand, is_null) =
            (
                required(&test.arg)?,
                |value: Scalar| if is_negated { value.is_null().negated() } else { value.is_null() },
            );
        Ok(match self.expression(operand)? {
            Scalar { op: Op::Row(_), args, .. } => Scalar::all(args.into_iter().map(is_null).collect()),
            row if row.ty.is_record() => Scalar::predicate(Op::FieldsNull(!is_negated), vec![row]),
            value => is_null(value),
        })
    }

    fn boolean_test(&mut self, test: &ast::BooleanTest) -> SqlResult<Scalar> {
        use ast::BoolTestType::*;
        let (op, is_negated, name) = match test.booltesttype() {
            IsTrue => (Op::Is(true), false, "IS TRUE"),
            IsNotTrue => (Op::Is(true), true, "IS NOT TRUE"),
            IsFalse => (Op::Is(false), false, "IS FALSE"),
            IsNotFalse => (Op::Is(false), true, "IS NOT FALSE"),
            IsUnknown => (Op::IsNull, false, "IS UNKNOWN"),
            IsNotUnknown | Undefined => (Op::IsNull, true, "IS NOT UNKNOWN"),
        };
        let test = Scalar::predicate(op, vec![self.condition(required(&test.arg)?, name)?]);
        Ok(if is_negated { test.negated() } else { test })
    }

    fn case(&mut self, case: &ast::CaseExpr) -> SqlResult<Scalar> {
        let bound = self.without_sets("CASE", |binder| match &case.arg {
            None => binder.case_arms(case, None),
            Some(operand) => {
                let operand = binder.expression(operand)?;
                let operand = binder.known(operand)?;
                binder.sharing(operand, |binder, operand| binder.case_arms(case, Some(operand)))
            }
        });
        Ok(bound?.at(case.location))
    }

    fn case_arms(&mut self, case: &ast::CaseExpr, operand: Option<Scalar>) -> SqlResult<Scalar> {
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for arm in &case.args {
            let arm = expect_node!(arm, CaseWhen);
            let mut condition = self.child(&arm.expr)?;
            if let Some(operand) = &operand {
                condition = self.operator("=", vec![operand.clone(), condition], arm.location)?;
            }
            conditions.push(self.boolean(condition, "CASE/WHEN")?);
            results.push(self.child(&arm.result)?);
        }
        // ELSE has the first say in the type.
        let otherwise = case.defresult.as_ref().map(|node| self.expression(node)).transpose()?;
        results.insert(0, otherwise.unwrap_or(Scalar::null(Type::Unknown)));
        let (mut results, ty, typmod) = self.unify(results, "CASE")?;
        results.rotate_left(1);
        Ok(Scalar::new(Op::Case, itertools::interleave(conditions, results).collect(), ty).with_typmod(typmod))
    }

    fn choice(&mut self, op: Op, args: &[ast::Node], name: &str, location: i32) -> SqlResult<Scalar> {
        let args = match op {
            Op::Coalesce => self.without_sets(name, |binder| binder.expressions(args))?,
            _ => self.expressions(args)?,
        };
        let (args, ty, typmod) = self.unify(args, name)?;
        let choice = Scalar::new(op, args, ty).with_typmod(typmod).at(location);
        if choice.op == Op::Coalesce {
            return Ok(choice);
        }
        let choice = self.comparable(choice, "ordering")?;
        if self.sort_key(&choice)?.is_none() {
            return Ok(choice);
        }
        // Under a collation, each value is paired with its key. A NULL stays out of the comparison.
        let pair = |value: Scalar| {
            let key =
                self.sort_key(&Scalar::new(Op::Collate(self.result_collation([&choice])?), vec![value.clone()], ty))?;
            let pair = crate::record::anonymous_row(key.into_iter().chain([value.clone()]).collect());
            Ok(Scalar::new(Op::Case, vec![value.is_null(), Scalar::null(pair.ty), pair.clone()], pair.ty))
        };
        let pairs = choice.args.iter().cloned().map(pair).collect::<SqlResult<Vec<_>>>()?;
        Ok(crate::record::field_at(&Scalar::new(choice.op, pairs.clone(), pairs[0].ty), 1))
    }
}
