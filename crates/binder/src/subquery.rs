//! Subqueries in expressions, and the semi-joins that the simplest of them become.

use datafusion_common::JoinType;
use datafusion_expr::LogicalPlan;
use weft_functions::Comparison;
use weft_parser::{NodeEnum, ast};
use weft_types::{SqlError, SqlResult, Type, sql_error};

use crate::array::array_of;
use crate::binder::{Binder, Clause, Correlation};
use crate::overload::operator_name;
use crate::query::{Output, Query};
use crate::syntax::{kind, required, syntax_error};
use crate::{ColumnId, Op, Operator, Scalar, Subplan, Subquery, SubqueryKind, Test, logical};

/// Each makes the plan one level deeper, so the rest of a long WHERE clause stays as subqueries.
const SEMI_JOINS_MAX: usize = 32;

/// A query that is bound but not yet filed as a subplan.
pub(crate) struct Nested {
    query: Query,
    correlation: Correlation,
    is_volatile: bool,
    location: i32,
}

impl Binder<'_> {
    fn nested(&mut self, link: &ast::SubLink) -> SqlResult<Nested> {
        let clause = self.level().clause;
        if matches!(clause, Clause::Standalone(kind) if kind != crate::ExpressionKind::Policy) {
            let place = clause.name().trim_end_matches('s');
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot use subquery in {place}").at(link.location));
        }
        let volatile_calls = self.volatile_calls;
        let (query, correlation) = self.correlated(|binder| {
            binder.correlations.last_mut().expect("opened by correlated").is_subquery = true;
            binder.without_recursion(Some("a subquery"), |binder| binder.statement(required(&link.subselect)?))
        })?;
        Ok(Nested { query, correlation, is_volatile: self.volatile_calls > volatile_calls, location: link.location })
    }

    /// How many columns a subquery has.
    pub(crate) fn nested_width(&mut self, query: &ast::Node) -> SqlResult<usize> {
        let link = ast::SubLink { subselect: Some(Box::new(query.clone())), location: -1, ..Default::default() };
        Ok(self.nested(&link)?.query.outputs.len())
    }

    /// Files a plan that is run on demand, and gives its number and the values for its parameters.
    pub(crate) fn subplan(
        &mut self,
        plan: LogicalPlan,
        outputs: Vec<ColumnId>,
        correlation: Correlation,
        test: Option<Test>,
    ) -> (usize, Vec<Scalar>) {
        let (parameters, arguments) = correlation.parameters.into_iter().unzip();
        self.definitions.subplans.push(Subplan { plan, outputs, parameters, ctes: correlation.ctes, test });
        (self.definitions.subplans.len() - 1, arguments)
    }

    /// `test` makes the condition of an ANY subquery from its output columns, and gives the operands too.
    fn subquery(
        &mut self,
        nested: Nested,
        kind: SubqueryKind,
        test: impl FnOnce(&mut Self, &[ColumnId]) -> SqlResult<Option<(Test, Vec<Scalar>)>>,
    ) -> SqlResult<Scalar> {
        let Nested { query, correlation, is_volatile, location } = nested;
        let (plan, fields) = self.settle(query)?;
        let outputs: Vec<_> = fields.iter().filter(|_| kind != SubqueryKind::Exists).map(|field| field.id).collect();
        let (test, operands) = test(self, &outputs)?.unzip();
        let result = match kind {
            SubqueryKind::Value => self.column(outputs[0]),
            SubqueryKind::Array(element) => Scalar::null(array_of(element)?),
            _ => Scalar::null(Type::Bool),
        };
        let is_varying = correlation.is_varying;
        let (subplan, mut args) = self.subplan(plan, outputs, correlation, test);
        args.extend(operands.unwrap_or_default());
        let op = Op::Subquery(Subquery { subplan, kind, is_varying, is_volatile: is_volatile && is_varying });
        Ok(Scalar { op, args, location, ..result })
    }

    /// Subqueries of the same text are the same value, where grouping or DISTINCT may ask.
    pub(crate) fn sublink(&mut self, link: &ast::SubLink) -> SqlResult<Scalar> {
        let level = self.level();
        if level.lifts_outputs
            || !matches!(level.clause, Clause::Select | Clause::Order | Clause::GroupBy | Clause::Having)
        {
            return self.new_sublink(link);
        }
        let pinned = std::mem::replace(&mut self.pins_literals, true);
        let value = self.new_sublink(link);
        self.pins_literals = pinned;
        let (value, node) = (value?, ast::Node { node: Some(weft_parser::NodeEnum::SubLink(Box::new(link.clone()))) });
        let (Ok(text), false) = (weft_parser::deparse_expression(&node), value.is_volatile()) else { return Ok(value) };
        let known = &mut self.level().subqueries;
        Ok(known.iter().find(|own| own.0 == text && own.1.args == value.args).map(|own| own.1.clone()).unwrap_or_else(
            || {
                known.push((text, value.clone()));
                value
            },
        ))
    }

    fn new_sublink(&mut self, link: &ast::SubLink) -> SqlResult<Scalar> {
        match link.sub_link_type() {
            ast::SubLinkType::ExistsSublink => {
                let nested = self.nested(link)?;
                self.subquery(nested, SubqueryKind::Exists, |_, _| Ok(None))
            }
            kind @ (ast::SubLinkType::ExprSublink | ast::SubLinkType::ArraySublink) => {
                let nested = self.nested(link)?;
                let [output] = &nested.query.outputs[..] else {
                    return Err(syntax_error("subquery must return only one column", link.location));
                };
                let element = if output.value.ty == Type::Unknown { Type::Text } else { output.value.ty };
                let is_array = kind == ast::SubLinkType::ArraySublink;
                self.subquery(
                    nested,
                    if is_array { SubqueryKind::Array(element) } else { SubqueryKind::Value },
                    |_, _| Ok(None),
                )
            }
            quantifier @ (ast::SubLinkType::AnySublink | ast::SubLinkType::AllSublink) => {
                let name = &*if link.oper_name.is_empty() { "=".to_owned() } else { operator_name(&link.oper_name) };
                let (nested, left) = (self.nested(link)?, self.row(required(&link.testexpr)?)?);
                // ALL holds if no row fails the test.
                match (quantifier, name) {
                    (ast::SubLinkType::AnySublink, _) => self.any(nested, name, left, false),
                    (_, "<>") => Ok(self.any(nested, "=", left, false)?.negated()),
                    _ => Ok(self.any(nested, name, left, true)?.negated()),
                }
            }
            _ => Err(SqlError::unsupported("this kind of subquery").at(link.location)),
        }
    }

    /// `left op ANY (SELECT unnest(array))`, or ALL.
    pub(crate) fn over_elements(
        &mut self,
        name: &str,
        is_all: bool,
        [left, array]: [&ast::Node; 2],
        location: i32,
    ) -> SqlResult<Scalar> {
        let mut elements = weft_parser::parse_query("SELECT pg_catalog.unnest()")?;
        if let Some(NodeEnum::ResTarget(target)) = &mut elements.target_list[0].node
            && let Some(NodeEnum::FuncCall(call)) = target.val.as_mut().and_then(|value| value.node.as_mut())
        {
            call.args.push(array.clone());
        }
        self.new_sublink(&ast::SubLink {
            sub_link_type: if is_all { ast::SubLinkType::AllSublink } else { ast::SubLinkType::AnySublink }.into(),
            testexpr: Some(Box::new(left.clone())),
            oper_name: name.split('.').map(weft_parser::string_node).collect(),
            subselect: Some(Box::new(crate::json::node(NodeEnum::SelectStmt(Box::new(elements))))),
            location,
            ..Default::default()
        })
    }

    /// `(a, b) op (SELECT ...)`: like ANY over at most one row, and NULL if there is none.
    pub(crate) fn compare_with_row_subquery(
        &mut self,
        name: &str,
        left: &ast::Node,
        link: &ast::SubLink,
    ) -> SqlResult<Scalar> {
        let (mut nested, left) = (self.nested(link)?, self.row(left)?);
        check_width(&nested, left.len())?;
        nested.query = self.exactly_one_row(nested.query)?;
        self.any(nested, name, left, false)
    }

    /// The query's only row, or a row of NULL.
    fn exactly_one_row(&mut self, query: Query) -> SqlResult<Query> {
        let (plan, fields) = self.settle(query)?;
        let plan = self.columns().over(Operator::SingleRow, plan, &[])?;
        Ok(self.query_of(plan, fields))
    }

    /// The values for `SET (a, b) = (SELECT ...)`. The subquery is joined to `input`, or without one run for each value.
    pub(crate) fn row_subquery(
        &mut self,
        input: Option<&mut LogicalPlan>,
        link: &ast::SubLink,
    ) -> SqlResult<Vec<Scalar>> {
        let mut nested = self.nested(link)?;
        let Some(input) = input else {
            if nested.is_volatile {
                return Err(SqlError::unsupported("a volatile subquery for several columns here").at(link.location));
            }
            let value =
                crate::record::anonymous_row(nested.query.outputs.drain(..).map(|output| output.value).collect());
            nested.query.outputs.push(Output { name: String::new(), value });
            let row = self.subquery(nested, SubqueryKind::Value, |_, _| Ok(None))?;
            return Ok(self.expand_row(row)?.into_iter().map(|output| output.value).collect());
        };
        let Query { plan, outputs, .. } = self.exactly_one_row(nested.query)?;
        *input = self.join_correlated(
            JoinType::Left,
            std::mem::take(input),
            plan,
            nested.correlation,
            Scalar::all(Vec::new()),
        )?;
        Ok(outputs.into_iter().map(|output| output.value).collect())
    }

    fn any(&mut self, mut nested: Nested, name: &str, left: Vec<Scalar>, is_negated: bool) -> SqlResult<Scalar> {
        check_width(&nested, left.len())?;
        let location = nested.location;
        // Each side is converted where it is computed, so that the test itself compares plain columns.
        let (mut operands, mut outputs) = (Vec::new(), Vec::new());
        for (left, output) in left.into_iter().zip(std::mem::take(&mut nested.query.outputs)) {
            let right = self.known(output.value)?;
            let function = self.choose_operator(name, &[left.ty, right.ty], location)?;
            let mut sides = self.arguments(function, vec![left, right])?;
            outputs.push(Output { name: output.name, value: sides.remove(1) });
            operands.push(sides.remove(0));
        }
        nested.query.outputs = outputs;
        self.subquery(nested, SubqueryKind::Any, |binder, outputs| {
            let ids: Vec<_> = operands.iter().map(|value| binder.column_for("", value)).collect::<SqlResult<_>>()?;
            let [left, right] = [&ids[..], outputs].map(|side| side.iter().map(|&id| binder.column(id)).collect());
            let condition = binder.compare_rows(name, left, right, location)?;
            let is_equal = |term: &Scalar| term.op == Op::Compare(Comparison::Eq) && term.nodes().count() == 3;
            let is_equality = !is_negated && condition.clone().conjuncts().iter().all(is_equal);
            let condition = if is_negated { condition.negated() } else { condition };
            Ok(Some((Test { operands: ids, condition, is_equality }, operands)))
        })
    }

    /// Applies a WHERE clause. A term that is `[NOT] EXISTS` of a plain correlated query becomes a semi-join or an
    /// anti-join, which the planner can run by hashing where no index serves the correlation.
    pub(crate) fn where_clause(&mut self, mut plan: LogicalPlan, clause: Option<&ast::Node>) -> SqlResult<LogicalPlan> {
        let Some(clause) = clause else { return Ok(plan) };
        let (nodes, construct) = match kind(clause)? {
            NodeEnum::BoolExpr(logic) if logic.boolop() == ast::BoolExprType::AndExpr => (&logic.args[..], "AND"),
            _ => (std::slice::from_ref(clause), "WHERE"),
        };
        let (mut terms, mut joins) = (Vec::new(), 0);
        self.level().clause = Clause::Where;
        for node in nodes {
            let Some((link, is_negated)) = exists_term(node).filter(|_| joins < SEMI_JOINS_MAX) else {
                terms.extend(self.condition(node, construct)?.conjuncts());
                continue;
            };
            let mut nested = self.nested(link)?;
            if let Some((right, condition)) = join_form(&mut nested) {
                self.renew_with_enclosing(nested.correlation.ctes);
                let kind = if is_negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
                (plan, joins) = (logical::join(kind, plan, right, condition)?, joins + 1);
            } else {
                let exists = self.subquery(nested, SubqueryKind::Exists, |_, _| Ok(None))?;
                terms.push(if is_negated { exists.negated() } else { exists });
            }
        }
        self.columns().filter(plan, terms)
    }
}

fn check_width(nested: &Nested, expected: usize) -> SqlResult<()> {
    match nested.query.outputs.len().cmp(&expected) {
        std::cmp::Ordering::Less => Err(syntax_error("subquery has too few columns", nested.location)),
        std::cmp::Ordering::Greater => Err(syntax_error("subquery has too many columns", nested.location)),
        std::cmp::Ordering::Equal => Ok(()),
    }
}

fn exists_term(node: &ast::Node) -> Option<(&ast::SubLink, bool)> {
    let (node, is_negated) = match node.node.as_ref()? {
        NodeEnum::BoolExpr(logic) if logic.boolop() == ast::BoolExprType::NotExpr => (logic.args.first()?, true),
        _ => (node, false),
    };
    let NodeEnum::SubLink(link) = node.node.as_ref()? else { return None };
    (link.sub_link_type() == ast::SubLinkType::ExistsSublink).then_some((link, is_negated))
}

/// The subquery's FROM clause and a join condition, if only its WHERE clause refers to the enclosing query.
fn join_form(nested: &mut Nested) -> Option<(LogicalPlan, Scalar)> {
    let parameters = &nested.correlation.parameters;
    let (from, mut condition) =
        nested.query.plain_filter.take().filter(|_| !nested.is_volatile && !parameters.is_empty())?;

    condition.substitute(&mut |node| {
        parameters.iter().find(|(slot, _)| node.op == Op::Outer(*slot)).map(|(_, column)| column.clone())
    });
    Some((from, condition))
}
