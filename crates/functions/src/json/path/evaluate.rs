//! Walks a path over a document. Items come out in order, so what was found before an error is kept.

use std::cell::Cell;

use weft_types::json::Node;
use weft_types::json::path::{Expression, LAST_LEVEL, Path, Step, regex_flags};
use weft_types::{Numeric, Rounding, SqlError, SqlResult, Type, Value, sql_error};

use super::{Item, is_soft};
use crate::{Comparison, Context};

pub(crate) struct Evaluator<'a> {
    path: &'a Path,
    root: Item,
    variables: Vec<(&'a str, Item)>,
    /// Whether times with and without a zone may be converted by the session's.
    pub(super) uses_zone: bool,
    pub(super) context: &'a Context,
    /// How many objects `keyvalue()` has numbered.
    pub(super) objects: Cell<i64>,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    /// What `@` stands for.
    current: &'a Item,
    /// What `last` stands for.
    last: i64,
    /// Whether an item of the wrong shape gives nothing, and not an error.
    forgives: bool,
}

impl Place<'_> {
    fn misfit(self, error: impl FnOnce() -> SqlError) -> SqlResult<()> {
        if self.forgives { Ok(()) } else { Err(error()) }
    }
}

/// An error in a predicate makes it unknown.
fn unknown_if_failed<T>(result: SqlResult<T>) -> SqlResult<Option<T>> {
    match result {
        Err(error) if is_soft(&error) => Ok(None),
        result => result.map(Some),
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(
        path: &'a Path,
        target: Node,
        variables: Vec<(&'a str, Item)>,
        uses_zone: bool,
        context: &'a Context,
    ) -> Evaluator<'a> {
        Evaluator { path, root: Item::of(target), variables, uses_zone, context, objects: Cell::new(0) }
    }

    fn is_lax(&self) -> bool {
        !self.path.is_strict
    }

    fn start(&self) -> Place<'_> {
        Place { current: &self.root, last: 0, forgives: self.is_lax() }
    }

    pub fn query(&self, out: &mut Vec<Item>) -> SqlResult<()> {
        self.evaluate(&self.path.root, &[], self.start(), out)
    }

    pub fn exists(&self) -> SqlResult<bool> {
        self.finds(&self.path.root, self.start())
    }

    /// In lax mode, what would go wrong after the first item does not count.
    fn finds(&self, expression: &Expression, place: Place) -> SqlResult<bool> {
        if let (Expression::Signed { operand, .. }, true) = (expression, self.is_lax()) {
            return Ok(self.operands(operand, place)?.iter().any(|item| matches!(item.value, Value::Numeric(_))));
        }
        let mut found = Vec::new();
        match self.evaluate(expression, &[], place, &mut found) {
            Err(error) if found.is_empty() || !self.is_lax() => Err(error),
            _ => Ok(!found.is_empty()),
        }
    }

    /// In lax mode, with each array replaced by its elements.
    fn operands(&self, expression: &Expression, place: Place) -> SqlResult<Vec<Item>> {
        let mut items = Vec::new();
        self.evaluate(expression, &[], place, &mut items)?;
        if !self.is_lax() || !items.iter().any(Item::is_container) {
            return Ok(items);
        }
        let unwrap = |item: Item| if item.elements().is_some() { item.members().collect() } else { vec![item] };
        Ok(items.into_iter().flat_map(unwrap).collect())
    }

    /// Appends what `steps` make of each item of the expression.
    fn evaluate(&self, expression: &Expression, steps: &[Step], place: Place, out: &mut Vec<Item>) -> SqlResult<()> {
        let item = match expression {
            Expression::Chain(head, steps) => return self.evaluate(head, steps, place, out),
            Expression::Root => return self.follow(&self.root, steps, place, out),
            Expression::Current => return self.follow(place.current, steps, place, out),
            Expression::Null => Value::Null.into(),
            Expression::Bool(truth) => (*truth).into(),
            Expression::Number(number) => number.clone().into(),
            Expression::String(text) => text.as_str().into(),
            Expression::Last => Numeric::from(place.last).into(),
            Expression::Variable(name) => {
                let variable =
                    self.variables.iter().find(|variable| variable.0 == name).map(|variable| variable.1.clone());
                variable.ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\""))?
            }
            Expression::Signed { is_negated, operand } => {
                return self.operands(operand, place)?.into_iter().try_for_each(|item| match item.value {
                    Value::Numeric(number) => self.follow(
                        &if *is_negated { Numeric::ZERO.sub(&number)? } else { number }.into(),
                        steps,
                        place,
                        out,
                    ),
                    _ => Err(sql_error!(
                        SQL_JSON_NUMBER_NOT_FOUND,
                        "operand of unary jsonpath operator {} is not a numeric value",
                        if *is_negated { '-' } else { '+' }
                    )),
                });
            }
            Expression::Binary(operator, a, b) if !expression.is_predicate() => {
                self.arithmetic(operator, a, b, place)?.into()
            }
            _ => self.test(expression, place)?.into(),
        };
        self.follow(&item, steps, place, out)
    }

    fn arithmetic(&self, operator: &str, a: &Expression, b: &Expression, place: Place) -> SqlResult<Numeric> {
        let single = |items: Vec<Item>, side: &str| match &items[..] {
            [Item { value: Value::Numeric(number), .. }] => Ok(number.clone()),
            _ => Err(sql_error!(
                SINGLETON_SQL_JSON_ITEM_REQUIRED,
                "{side} operand of jsonpath operator {operator} is not a single numeric value"
            )),
        };
        let (a, b) = (self.operands(a, place)?, self.operands(b, place)?);
        let (a, b) = (single(a, "left")?, single(b, "right")?);
        match operator {
            "+" => a.add(&b),
            "-" => a.sub(&b),
            "*" => a.mul(&b),
            "/" => a.div(&b),
            _ => a.rem(&b),
        }
    }

    fn follow(&self, item: &Item, steps: &[Step], place: Place, out: &mut Vec<Item>) -> SqlResult<()> {
        let Some((step, rest)) = steps.split_first() else {
            out.push(item.clone());
            return self.context.session.check_interrupt().and(crate::text::check_length(size_of_val(&out[..])));
        };
        let unwraps = matches!(step, Step::Key(_) | Step::AnyKey | Step::Filter(_))
            || matches!(step, Step::Method(name, _) if !matches!(*name, "type" | "size"));
        if unwraps && self.is_lax() && item.elements().is_some() {
            return item.members().try_for_each(|element| self.take(&element, step, rest, place, out));
        }
        self.take(item, step, rest, place, out)
    }

    fn take(&self, item: &Item, step: &Step, rest: &[Step], place: Place, out: &mut Vec<Item>) -> SqlResult<()> {
        let mut next = |item: &Item| self.follow(item, rest, place, out);
        let not_array =
            |what: &str| sql_error!(SQL_JSON_ARRAY_NOT_FOUND, "jsonpath {what} can only be applied to an array");
        let is_array = item.elements().is_some();
        match step {
            Step::Key(key) => match item.entries().map(|mut entries| entries.seek(key)) {
                Some(Some(value)) => next(&Item::of(value)),
                Some(None) => {
                    place.misfit(|| sql_error!(SQL_JSON_MEMBER_NOT_FOUND, "JSON object does not contain key \"{key}\""))
                }
                None => place.misfit(|| {
                    sql_error!(SQL_JSON_MEMBER_NOT_FOUND, "jsonpath member accessor can only be applied to an object")
                }),
            },
            Step::AnyKey if item.entries().is_none() => place.misfit(|| {
                sql_error!(
                    SQL_JSON_OBJECT_NOT_FOUND,
                    "jsonpath wildcard member accessor can only be applied to an object"
                )
            }),
            Step::AnyElement if !is_array && self.is_lax() => next(item),
            Step::AnyElement if !is_array => place.misfit(|| not_array("wildcard array accessor")),
            Step::AnyKey | Step::AnyElement => item.members().try_for_each(|member| next(&member)),
            Step::Subscripts(_) if !is_array && !self.is_lax() => place.misfit(|| not_array("array accessor")),
            Step::Subscripts(subscripts) => {
                let elements: Vec<_> = if is_array { item.members().collect() } else { vec![item.clone()] };
                let inner = Place { last: elements.len() as i64 - 1, ..place };
                for (first, last) in subscripts {
                    let first = self.subscript(first, inner)?;
                    let last = last.as_ref().map_or(Ok(first), |last| self.subscript(last, inner))?;
                    if first < 0 || first > last || last > inner.last {
                        place.misfit(|| {
                            sql_error!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is out of bounds")
                        })?;
                    }
                    (first.max(0)..=last.min(inner.last)).try_for_each(|at| next(&elements[at as usize]))?;
                }
                Ok(())
            }
            &Step::Descendants { first, last } => {
                let mut waiting = vec![(item.clone(), 0)];
                while let Some((item, level)) = waiting.pop() {
                    if level >= first
                        || (first == LAST_LEVEL && last == LAST_LEVEL && level > 0 && !item.is_container())
                    {
                        self.follow(&item, rest, Place { forgives: true, ..place }, out)?;
                    }
                    let members: Vec<_> = item.members().filter(|_| level < last).collect();
                    waiting.extend(members.into_iter().rev().map(|member| (member, level + 1)));
                }
                Ok(())
            }
            Step::Filter(predicate) if self.test(predicate, Place { current: item, ..place })? == Some(true) => {
                next(item)
            }
            Step::Filter(_) => Ok(()),
            Step::Method("size", _) if !is_array && !self.is_lax() => place.misfit(|| not_array("item method .size()")),
            Step::Method("keyvalue", _) => self.pairs(item)?.iter().try_for_each(next),
            Step::Method(name, args) => next(&self.method(name, args, item)?),
        }
    }

    fn subscript(&self, expression: &Expression, place: Place) -> SqlResult<i64> {
        let (mut items, invalid) =
            (Vec::new(), |problem| sql_error!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is {problem}"));
        self.evaluate(expression, &[], place, &mut items)?;
        let [Item { value: Value::Numeric(number), .. }] = &items[..] else {
            return Err(invalid("not a single numeric value"));
        };
        number
            .round(0, Rounding::TowardZero)?
            .to_integer::<i32>(Type::Int4)
            .map(i64::from)
            .map_err(|_| invalid("out of integer range"))
    }

    fn test(&self, predicate: &Expression, place: Place) -> SqlResult<Option<bool>> {
        let operands = |expression| unknown_if_failed(self.operands(expression, place));
        match predicate {
            Expression::Not(inner) => Ok(self.test(inner, place)?.map(|truth| !truth)),
            Expression::IsUnknown(inner) => Ok(Some(self.test(inner, place)?.is_none())),
            Expression::Exists(inner) => unknown_if_failed(self.finds(inner, place)),
            Expression::Binary(operator @ ("&&" | "||"), a, b) => {
                let (decisive, a) = (Some(*operator == "||"), self.test(a, place)?);
                let b = if a == decisive { a } else { self.test(b, place)? };
                Ok(if b == decisive { b } else { a.and(b) })
            }
            Expression::LikeRegex { operand, pattern, flags } => {
                let (Some(items), regex) =
                    (operands(operand)?, weft_types::regex::compile(pattern, regex_flags(flags)?)?)
                else {
                    return Ok(None);
                };
                self.any(items.iter().map(|item| item.value.as_str().map(|text| regex.is_match(text)).transpose()))
            }
            Expression::Binary(operator, a, b) => {
                let Some(left) = operands(a)? else { return Ok(None) };
                let mut right = Vec::new();
                let found = if *operator == "starts with" {
                    unknown_if_failed(self.evaluate(b, &[], place, &mut right))?
                } else {
                    operands(b)?.map(|items| right = items)
                };
                let pairs = left.iter().flat_map(|a| right.iter().map(move |b| self.compare(operator, a, b)));
                found.map_or(Ok(None), |()| self.any(pairs))
            }
            _ => Err(SqlError::internal("a path's predicate is not one")),
        }
    }

    /// In lax mode the first truth settles it, and in strict mode the first unknown.
    fn any(&self, verdicts: impl Iterator<Item = SqlResult<Option<bool>>>) -> SqlResult<Option<bool>> {
        let (decisive, mut outcome) = (self.is_lax().then_some(true), Some(false));
        for verdict in verdicts {
            match verdict? {
                verdict if verdict == decisive => return Ok(verdict),
                Some(false) => {}
                verdict => outcome = verdict,
            }
        }
        Ok(outcome)
    }

    fn compare(&self, operator: &str, a: &Item, b: &Item) -> SqlResult<Option<bool>> {
        let ordering = match (&a.value, &b.value) {
            (a, b) if operator == "starts with" => {
                return Ok(a.as_str().zip(b.as_str()).map(|(text, start)| text.starts_with(start)));
            }
            (Value::Null, Value::Null) => Some(std::cmp::Ordering::Equal),
            (Value::Null, _) | (_, Value::Null) => return Ok(Some(operator == "!=")),
            (Value::Jsonb(_), _) | (_, Value::Jsonb(_)) => None,
            (a, b) if a.natural_type() == b.natural_type() => Some(a.cmp(b)),
            (a, b) => self.compare_times(a, b)?,
        };
        let comparison = match operator {
            "==" => Comparison::Eq,
            "!=" => Comparison::NotEq,
            "<" => Comparison::Lt,
            "<=" => Comparison::LtEq,
            ">" => Comparison::Gt,
            _ => Comparison::GtEq,
        };
        Ok(ordering.map(|ordering| comparison.holds(ordering)))
    }
}
