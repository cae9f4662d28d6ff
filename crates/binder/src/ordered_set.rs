//! `mode` and the percentiles. Their input is gathered in order by `array_agg`, and they are computed from the array.

use itertools::Itertools;
use weft_functions::CastContext;
use weft_parser::ast;
use weft_types::{Array, SqlError, SqlResult, Type, Value, sql_error};

use crate::array::array_of;
use crate::binder::Binder;
use crate::call::unresolved;
use crate::coerce::can_coerce;
use crate::overload::{Mismatch, choose};
use crate::query::sort_order;
use crate::syntax::expect_node;
use crate::{AggregateCall, Op, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OrderedSet {
    Mode,
    PercentileDisc,
    PercentileCont,
}

impl OrderedSet {
    pub(crate) fn named(name: &str) -> Option<OrderedSet> {
        [OrderedSet::Mode, OrderedSet::PercentileDisc, OrderedSet::PercentileCont]
            .into_iter()
            .find(|set| set.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            OrderedSet::Mode => "mode",
            OrderedSet::PercentileDisc => "percentile_disc",
            OrderedSet::PercentileCont => "percentile_cont",
        }
    }

    /// `fraction` is absent for the mode, and may be an array of fractions.
    pub(crate) fn compute(self, sorted: &Array, fraction: Option<&Value>) -> SqlResult<Value> {
        let values = sorted.values();
        let fraction = match fraction {
            None => {
                let longest_run = values.chunk_by(|a, b| a == b).rev().max_by_key(|run| run.len());
                return Ok(longest_run.map_or(Value::Null, |run| run[0].clone()));
            }
            Some(Value::Array(each)) => {
                return Ok(each.map(sorted.element(), |one| self.compute(sorted, Some(one)))?.into());
            }
            Some(&Value::Float8(fraction)) if (0.0..=1.0).contains(&fraction) => fraction,
            Some(Value::Null) => return Ok(Value::Null),
            Some(other) => {
                return Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {other} is not between 0 and 1"));
            }
        };
        if self == OrderedSet::PercentileDisc {
            return Ok(values[((fraction * values.len() as f64).ceil() as usize).max(1) - 1].clone());
        }
        let position = fraction * (values.len() - 1) as f64;
        Ok(match (&values[position.floor() as usize], &values[position.ceil() as usize]) {
            (Value::Float8(low), Value::Float8(high)) if position.fract() > 0.0 => {
                (low + position.fract() * (high - low)).into()
            }
            (exact, _) => exact.clone(),
        })
    }
}

impl Binder<'_> {
    pub(crate) fn ordered_set_call(
        &mut self,
        call: &ast::FuncCall,
        set: OrderedSet,
        mut args: Vec<Scalar>,
        parameter_counts: &[usize],
    ) -> SqlResult<Scalar> {
        let name = set.name();
        if !call.agg_within_group {
            return Err(sql_error!(WRONG_OBJECT_TYPE, "WITHIN GROUP is required for ordered-set aggregate {name}"));
        }
        if call.over.is_some() {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "OVER is not supported for ordered-set aggregate {name}"));
        }
        let keys = call.agg_order.iter().map(|key| {
            let key = expect_node!(key, SortBy);
            Ok((self.child(&key.node)?, sort_order(key)?))
        });
        let keys = keys.collect::<SqlResult<Vec<_>>>()?;
        let signature = args.iter().chain(keys.iter().map(|key| &key.0)).cloned().collect_vec();
        let unknown = || unresolved(call, &signature, Mismatch::None);
        let (value, order) = keys.into_iter().exactly_one().map_err(|_| unknown())?;
        if value.ty.element().is_some() || (set == OrderedSet::PercentileCont && value.ty == Type::Interval) {
            return Err(SqlError::unsupported(format_args!("{name} of {}", value.ty)));
        }
        let is_number = |value: &Scalar| can_coerce(value.ty.scalar(), Type::Float8, CastContext::Implicit);
        let value = match (set, &args[..]) {
            (OrderedSet::Mode, []) => self.comparable(value, "ordering")?,
            (OrderedSet::PercentileDisc, [fraction]) if is_number(fraction) => self.comparable(value, "ordering")?,
            (OrderedSet::PercentileCont, [fraction]) if is_number(fraction) && is_number(&value) => {
                self.implicit(value, Type::Float8, name)?
            }
            _ => return Err(unknown()),
        };
        let has_several = args.iter().any(|fraction| fraction.ty.element().is_some());
        let shaped = |ty| if has_several { array_of(ty) } else { Ok(ty) };
        let fraction = args.pop().map(|fraction| self.implicit(fraction, shaped(Type::Float8)?, name)).transpose()?;

        let (ty, function) =
            (shaped(value.ty)?, choose(weft_functions::functions("array_agg"), &[value.ty]).map_err(|_| unknown())?);
        let filter =
            Scalar::all(self.aggregate_filter(call)?.into_iter().chain([value.clone().is_null().negated()]).collect());
        let gathering = AggregateCall {
            output: self.columns().computed("", function.returns, weft_types::NO_TYPMOD),
            function,
            args: vec![value.clone()],
            is_distinct: false,
            filter: Some(filter),
            order: vec![(value, order)],
        };
        let sorted = self.place_aggregate(gathering, parameter_counts, call.location)?;
        Ok(Scalar::new(Op::OrderedSet(set), [sorted].into_iter().chain(fraction).collect(), ty))
    }
}
