//! `mode`, the percentiles and the hypothetical ranks. Their input is gathered in order by `array_agg`, and they are
//! computed from the array.

use std::cmp::Ordering;

use itertools::Itertools;
use weft_functions::CastContext;
use weft_parser::ast;
use weft_types::{KeyOrder, NO_TYPMOD, SqlError, SqlResult, Type, Value, sql_error};

use crate::array::array_of;
use crate::binder::Binder;
use crate::call::unresolved;
use crate::coerce::can_coerce;
use crate::overload::Mismatch;
use crate::query::sort_order;
use crate::record::anonymous_row;
use crate::syntax::expect_node;
use crate::{AggregateCall, Op, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OrderedSet {
    Mode,
    PercentileDisc,
    PercentileCont,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
}

const NAMES: [(&str, OrderedSet); 7] = [
    ("mode", OrderedSet::Mode),
    ("percentile_disc", OrderedSet::PercentileDisc),
    ("percentile_cont", OrderedSet::PercentileCont),
    ("rank", OrderedSet::Rank),
    ("dense_rank", OrderedSet::DenseRank),
    ("percent_rank", OrderedSet::PercentRank),
    ("cume_dist", OrderedSet::CumeDist),
];

impl OrderedSet {
    pub(crate) fn named(name: &str) -> Option<OrderedSet> {
        NAMES.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].0
    }

    fn is_hypothetical(self) -> bool {
        self as usize >= OrderedSet::Rank as usize
    }

    /// `direct` is empty for the mode, and for a percentile a fraction or an array of them.
    pub(crate) fn compute(self, sorted: &Value, direct: &[Value]) -> SqlResult<Value> {
        let (element, values) =
            if let Value::Array(array) = sorted { (array.element(), array.values()) } else { (Type::Text, &[][..]) };
        let fraction = match direct {
            _ if self.is_hypothetical() => return Ok(self.rank(values, direct)),
            [] => {
                let longest_run = values.chunk_by(|a, b| a == b).rev().max_by_key(|run| run.len());
                return Ok(longest_run.map_or(Value::Null, |run| run[0].clone()));
            }
            [Value::Array(each)] if !values.is_empty() => {
                return Ok(each.map(element, |one| self.compute(sorted, std::slice::from_ref(one)))?.into());
            }
            [Value::Float8(fraction)] if !(0.0..=1.0).contains(fraction) => {
                return Err(sql_error!(
                    NUMERIC_VALUE_OUT_OF_RANGE,
                    "percentile value {} is not between 0 and 1",
                    direct[0]
                ));
            }
            [Value::Float8(fraction)] if !values.is_empty() => *fraction,
            _ => return Ok(Value::Null),
        };
        if self == OrderedSet::PercentileDisc {
            return Ok(values[((fraction * values.len() as f64).ceil() as usize).max(1) - 1].clone());
        }
        let position = fraction * (values.len() - 1) as f64;
        let (low, high) = (&values[position.floor() as usize], &values[position.ceil() as usize]);
        if position.fract() == 0.0 { Ok(low.clone()) } else { interpolate(low, high, position.fract()) }
    }

    /// `direct` has, for each key, the hypothetical value and whether the order descends and puts NULL first.
    fn rank(self, rows: &[Value], direct: &[Value]) -> Value {
        let compare = |row: &Value| {
            let Value::Record(row) = row else { return Ordering::Equal };
            let mut orderings = row.values().iter().zip(direct.chunks(3)).map(|(own, key)| {
                KeyOrder { descending: key[1] == true.into(), nulls_first: key[2] == true.into() }.compare(own, &key[0])
            });
            orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
        };
        let before = rows.partition_point(|row| compare(row).is_lt());
        match self {
            OrderedSet::DenseRank => (rows[..before].iter().dedup().count() as i64 + 1).into(),
            OrderedSet::PercentRank => (before as f64 / rows.len().max(1) as f64).into(),
            OrderedSet::CumeDist => {
                ((rows.partition_point(|row| compare(row).is_le()) + 1) as f64 / (rows.len() + 1) as f64).into()
            }
            _ => (before as i64 + 1).into(),
        }
    }
}

fn interpolate(low: &Value, high: &Value, share: f64) -> SqlResult<Value> {
    let apply = |name, args: [Value; 2]| {
        let operator = weft_functions::resolve_operator(
            weft_functions::operators(name),
            &args.each_ref().map(Value::natural_type),
        );
        operator.map_err(|_| SqlError::internal("a percentile is of no number"))?.call(&args, &Default::default())
    };
    apply("+", [low.clone(), apply("*", [apply("-", [high.clone(), low.clone()])?, share.into()])?])
}

impl Binder<'_> {
    pub(crate) fn ordered_set_call(
        &mut self,
        call: &ast::FuncCall,
        set: OrderedSet,
        args: Vec<Scalar>,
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
        let unknown = || unresolved(name, &signature, Mismatch::None);
        let (mut filter, mut direct, mut order) =
            (Vec::from_iter(self.aggregate_filter(call)?), Vec::new(), Vec::new());
        let (gathered, ty) = if set.is_hypothetical() {
            for ((key, direction), arg) in
                Some(keys).filter(|keys| keys.len() == args.len()).ok_or_else(unknown)?.into_iter().zip(args)
            {
                let (pair, ty, _) = self.unify(vec![key, arg], "WITHIN GROUP")?;
                let collation = Op::Collate(self.result_collation(&pair)?);
                let [key, arg] =
                    [0, 1].map(|at| self.ordered(Scalar::new(collation.clone(), vec![pair[at].clone()], ty)));
                direct.push(arg?);
                direct.extend(
                    [direction.descending, direction.nulls_first].map(|flag| Scalar::constant(flag, Type::Bool)),
                );
                order.push((key?, direction));
            }
            let ty = if matches!(set, OrderedSet::Rank | OrderedSet::DenseRank) { Type::Int8 } else { Type::Float8 };
            (anonymous_row(order.iter().map(|key| key.0.clone()).collect()), ty)
        } else {
            let (value, direction) = keys.into_iter().exactly_one().map_err(|_| unknown())?;
            if value.ty.element().is_some() {
                return Err(SqlError::unsupported(format_args!("{name} of {}", value.ty)));
            }
            let converts = |value: &Scalar, ty| can_coerce(value.ty.scalar(), ty, CastContext::Implicit);
            let value = match (set, &args[..]) {
                (OrderedSet::Mode, []) => self.known(value)?,
                (OrderedSet::PercentileDisc, [fraction]) if converts(fraction, Type::Float8) => self.known(value)?,
                (OrderedSet::PercentileCont, [fraction]) if converts(fraction, Type::Float8) => {
                    let ty = [Type::Float8, Type::Interval]
                        .into_iter()
                        .find(|&ty| converts(&value, ty))
                        .ok_or_else(unknown)?;
                    self.implicit(value, ty, name)?
                }
                _ => return Err(unknown()),
            };
            let has_several = args.iter().any(|fraction| fraction.ty.element().is_some());
            let shaped = |ty| if has_several { array_of(ty) } else { Ok(ty) };
            direct =
                args.into_iter().map(|fraction| self.implicit(fraction, shaped(Type::Float8)?, name)).try_collect()?;
            filter.push(value.clone().is_null().negated());
            order.push((self.ordered(value.clone())?, direction));
            (value.clone(), shaped(value.ty)?)
        };
        let Scalar { op: Op::Call(function), args, .. } = self.builtin("array_agg", vec![gathered])? else {
            return Err(unknown());
        };
        let collation = self.result_collation(args.iter().filter(|_| !set.is_hypothetical()))?;
        let output = self.columns().collated("", function.returns, NO_TYPMOD, collation);
        let gathering =
            AggregateCall { output, function, args, is_distinct: false, filter: Some(Scalar::all(filter)), order };
        let sorted = self.place_aggregate(gathering, parameter_counts, call.location)?;
        Ok(Scalar::new(Op::OrderedSet(set), [sorted].into_iter().chain(direct).collect(), ty))
    }
}
