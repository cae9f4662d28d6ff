//! Computes what is constant, as PostgreSQL does while planning: its errors are raised even if no row is read, except
//! in a branch that a constant condition rules out.

use std::sync::LazyLock;

use weft_binder::{Constant, Op, Scalar, raise};
use weft_functions::{Comparison, Context, Volatility};
use weft_types::{SqlResult, Type, Value};

use crate::Lifted;
use crate::planner::Planner;

static DETACHED: LazyLock<Context> = LazyLock::new(Context::default);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LiteralUse {
    Unused,
    Lifted,
    Pinned,
}

/// An expression, and its value for this statement's literals if it has only one.
struct Folded(Scalar, Option<Value>);

fn constant(value: Value, like: &Scalar) -> Folded {
    Folded(Scalar::constant(value.clone(), like.ty).at(like.location), Some(value))
}

/// The OR of `arms`, with the terms that all of them have taken out, where they can serve as join conditions.
/// Equalities of one column become a list, which can be hashed.
fn factor(arms: Vec<Scalar>) -> Scalar {
    let is_item = |arm: &Scalar| {
        arm.op == Op::Compare(Comparison::Eq) && arm.args[0].as_column().is_some() && arm.args[1].args.is_empty()
    };
    if arms.len() > 1 && arms.iter().all(|arm| is_item(arm) && arm.args[0] == arms[0].args[0]) {
        let column = arms[0].args[0].clone();
        let items = arms.into_iter().filter_map(|mut arm| arm.args.pop());
        return Scalar::predicate(Op::InList, [column].into_iter().chain(items).collect());
    }
    let is_shared =
        |term: &&Scalar| !term.is_volatile() && arms.iter().all(|arm| arm.op == Op::And && arm.args.contains(term));
    let mut shared: Vec<Scalar> = arms.iter().take(1).flat_map(|arm| &arm.args).filter(is_shared).cloned().collect();
    if shared.is_empty() {
        return Scalar::any(arms);
    }
    let rests = arms.into_iter().map(|arm| arm.args.into_iter().filter(|term| !shared.contains(term)).collect());
    let rests: Vec<Vec<Scalar>> = rests.collect();
    if !rests.iter().any(Vec::is_empty) {
        shared.push(Scalar::any(rests.into_iter().map(Scalar::all).collect()));
    }
    Scalar::all(shared)
}

impl Planner<'_> {
    pub(crate) fn raise(&mut self, expr: &datafusion_expr::Expr) -> SqlResult<Scalar> {
        let scalar = raise(expr, &self.definitions.columns)?;
        self.prepare(scalar)
    }

    /// Makes an expression ready to run: folded, with its literals lifted and its subqueries planned.
    pub(crate) fn prepare(&mut self, scalar: Scalar) -> SqlResult<Scalar> {
        let mut scalar = if scalar.args.is_empty() { scalar } else { self.fold(scalar, None)?.0 };
        self.link(&mut scalar)?;
        Ok(scalar)
    }

    pub(crate) fn prepare_all<'a>(&mut self, scalars: impl IntoIterator<Item = &'a mut Scalar>) -> SqlResult<()> {
        for scalar in scalars {
            *scalar = self.prepare(std::mem::replace(scalar, Scalar::null(Type::Unknown)))?;
        }
        Ok(())
    }

    fn link(&mut self, scalar: &mut Scalar) -> SqlResult<()> {
        match scalar.op {
            Op::Literal { index, is_negated, ref mut value } => {
                let example = std::mem::take(&mut value.0);
                if self.literals[index] == LiteralUse::Unused {
                    self.literals[index] = LiteralUse::Lifted;
                }
                if self.evidence.is_none() {
                    scalar.op = Op::Argument(self.lifted.len());
                    self.lifted.push(Lifted { literal: index, is_negated, ty: scalar.ty, example });
                } else {
                    // What the first plan did not lift it pinned, and so it has the same value in every text.
                    let is_own = |own: &Lifted| (own.literal, own.is_negated, own.ty) == (index, is_negated, scalar.ty);
                    scalar.op =
                        self.lifted.iter().position(is_own).map_or(Op::Constant(Constant(example)), Op::Argument);
                }
            }
            Op::Subquery(subquery) => {
                self.subplan_uses[subquery.subplan] += 1;
                self.plan_subplan(subquery.subplan, None)?;
            }
            _ => {}
        }
        scalar.args.iter_mut().try_for_each(|arg| self.link(arg))
    }

    /// Makes the plan depend on the value of `folded`, if it has one.
    fn pin(&mut self, folded: Folded) -> Folded {
        let Folded(scalar, Some(value)) = folded else { return folded };
        for node in scalar.nodes() {
            if let Op::Literal { index, .. } = node.op {
                self.literals[index] = LiteralUse::Pinned;
            }
        }
        constant(value, &scalar)
    }

    /// Conditions always come back pinned, since they decide which branches are kept.
    fn fold(&mut self, mut scalar: Scalar, operand: Option<&Value>) -> SqlResult<Folded> {
        let args = std::mem::take(&mut scalar.args);
        let folded = match &scalar.op {
            Op::Constant(Constant(value)) | Op::Literal { value: Constant(value), .. } => {
                let value = value.clone();
                Folded(scalar, Some(value))
            }
            Op::Operand => operand.map_or(Folded(scalar.clone(), None), |value| constant(value.clone(), &scalar)),
            Op::Collate(_) => self.fold(args.into_iter().next().expect("COLLATE has an operand"), operand)?,
            Op::And | Op::Or => self.fold_junction(scalar, args, operand)?,
            Op::Case => self.fold_case(scalar, args, operand)?,
            Op::Coalesce => self.fold_coalesce(scalar, args, operand)?,
            Op::Share => {
                let [shared, body] = <[Scalar; 2]>::try_from(args).expect("Share has two arguments");
                let shared = self.fold(shared, operand)?;
                let Folded(shared, value) = self.pin(shared);
                match self.fold(body, value.as_ref())? {
                    Folded(body, None) if value.is_none() => {
                        Folded(Scalar { args: vec![shared, body], ..scalar }, None)
                    }
                    body => body,
                }
            }
            _ => self.fold_call(scalar, args, operand)?,
        };
        Ok(if folded.0.ty == Type::Bool { self.pin(folded) } else { folded })
    }

    fn fold_call(&mut self, mut scalar: Scalar, args: Vec<Scalar>, operand: Option<&Value>) -> SqlResult<Folded> {
        let mut values = Some(Vec::new());
        for arg in args {
            let Folded(arg, value) = self.fold(arg, operand)?;
            values = values.zip(value).map(|(mut values, value)| {
                values.push(value);
                values
            });
            scalar.args.push(arg);
        }
        let is_null = |arg: &Scalar| arg.as_constant().is_some_and(Value::is_null);
        let is_set = matches!(scalar.op, Op::Call(function) if weft_binder::is_set(function));
        if scalar.op.is_strict() && !is_set && scalar.args.iter().any(is_null) {
            return Ok(constant(Value::Null, &scalar));
        }
        let values = values.filter(|_| scalar.op.volatility() == Volatility::Immutable);
        Ok(match values.and_then(|values| scalar.op.apply(&values, &DETACHED)).transpose()? {
            Some(value) if scalar.args.iter().all(|arg| arg.as_constant().is_some()) => constant(value, &scalar),
            value => Folded(scalar, value),
        })
    }

    fn fold_junction(&mut self, scalar: Scalar, args: Vec<Scalar>, operand: Option<&Value>) -> SqlResult<Folded> {
        let (decisive, mut terms, mut has_null) = (scalar.op == Op::Or, Vec::new(), false);
        for arg in args {
            match self.fold(arg, operand)? {
                Folded(_, Some(Value::Bool(truth))) if truth == decisive => return Ok(constant(truth.into(), &scalar)),
                Folded(_, Some(value)) => has_null |= value.is_null(),
                Folded(term, None) => terms.push(term),
            }
        }
        terms.extend(has_null.then(|| Scalar::null(Type::Bool)));
        let junction = if decisive { factor(terms) } else { Scalar::all(terms) };
        let value = junction.as_constant().cloned();
        Ok(Folded(junction, value))
    }

    fn fold_case(&mut self, mut scalar: Scalar, args: Vec<Scalar>, operand: Option<&Value>) -> SqlResult<Folded> {
        let mut args = args.into_iter();
        let otherwise = loop {
            let first = args.next().expect("CASE ends with a result");
            let Some(result) = args.next() else { break first };
            match self.fold(first, operand)? {
                Folded(_, Some(Value::Bool(true))) => break result,
                Folded(_, Some(_)) => {}
                Folded(condition, None) => scalar.args.extend([condition, self.fold(result, operand)?.0]),
            }
        };
        let otherwise = self.fold(otherwise, operand)?;
        if scalar.args.is_empty() {
            return Ok(otherwise);
        }
        scalar.args.push(otherwise.0);
        Ok(Folded(scalar, None))
    }

    fn fold_coalesce(&mut self, mut scalar: Scalar, args: Vec<Scalar>, operand: Option<&Value>) -> SqlResult<Folded> {
        for arg in args {
            let folded = self.fold(arg, operand)?;
            // A bare literal is not NULL in any text.
            match if folded.0.args.is_empty() { folded } else { self.pin(folded) } {
                Folded(_, Some(Value::Null)) => {}
                last @ Folded(_, Some(_)) if scalar.args.is_empty() => return Ok(last),
                Folded(last, Some(_)) => {
                    scalar.args.push(last);
                    break;
                }
                Folded(arg, None) => scalar.args.push(arg),
            }
        }
        Ok(if scalar.args.is_empty() { constant(Value::Null, &scalar) } else { Folded(scalar, None) })
    }
}
