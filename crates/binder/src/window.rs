//! Window functions: their definitions, frames and place in the plan.

use datafusion_expr::LogicalPlan;
use weft_parser::ast;
use weft_types::{KeyOrder, NO_TYPMOD, SqlError, SqlResult, Type, sql_error};

use crate::binder::{Binder, Clause};
use crate::call::unresolved;
use crate::coerce::can_coerce;
use crate::overload::Mismatch;
use crate::query::sort_order;
use crate::syntax::{expect_node, required};
use crate::{
    ColumnId, Frame, FrameBound, FrameExclusion, FrameUnit, Op, Operator, Scalar, SortKey, Window, WindowCall,
    WindowFunction,
};

/// The bits of `WindowDef::frame_options`. Those for a frame's end are one place above those for its start.
mod options {
    pub const EXPLICIT: i32 = 0x1;
    pub const ROWS: i32 = 0x4;
    pub const GROUPS: i32 = 0x8;
    pub const START_CURRENT_ROW: i32 = 0x200;
    pub const START_PRECEDING: i32 = 0x800;
    pub const START_FOLLOWING: i32 = 0x2000;
    pub const EXCLUDE_CURRENT_ROW: i32 = 0x8000;
    pub const EXCLUDE_GROUP: i32 = 0x10000;
    pub const EXCLUDE_TIES: i32 = 0x20000;
}

const NAMES: [(&str, WindowFunction); 11] = [
    ("row_number", WindowFunction::RowNumber),
    ("rank", WindowFunction::Rank),
    ("dense_rank", WindowFunction::DenseRank),
    ("percent_rank", WindowFunction::PercentRank),
    ("cume_dist", WindowFunction::CumeDist),
    ("ntile", WindowFunction::Ntile),
    ("lag", WindowFunction::Lag),
    ("lead", WindowFunction::Lead),
    ("first_value", WindowFunction::FirstValue),
    ("last_value", WindowFunction::LastValue),
    ("nth_value", WindowFunction::NthValue),
];

impl WindowFunction {
    pub(crate) fn named(name: &str) -> Option<WindowFunction> {
        NAMES.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
    }

    pub fn name(self) -> &'static str {
        match self {
            WindowFunction::Aggregate(function) => function.name,
            _ => NAMES.iter().find(|pair| pair.1 == self).map_or("", |pair| pair.0),
        }
    }
}

/// How a window divides and orders its rows.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Arrangement {
    partition: Vec<Scalar>,
    order: Vec<(Scalar, KeyOrder)>,
}

#[derive(Clone)]
pub(crate) struct NamedWindow {
    name: String,
    arrangement: Arrangement,
    frame: Frame<Scalar>,
    has_frame_clause: bool,
}

pub(crate) struct PendingWindowCall {
    pub call: WindowCall,
    arrangement: Arrangement,
}

impl PendingWindowCall {
    pub(crate) fn scalars_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        let Arrangement { partition, order } = &mut self.arrangement;
        self.call.scalars_mut().chain(partition).chain(order.iter_mut().map(|key| &mut key.0))
    }
}

impl Binder<'_> {
    pub(crate) fn window_clause(&mut self, definitions: &[ast::Node]) -> SqlResult<()> {
        for definition in definitions {
            let definition = expect_node!(definition, WindowDef);
            let name = &definition.name;
            if self.named_window(name).is_ok() {
                return Err(sql_error!(WINDOWING_ERROR, "window \"{name}\" is already defined").at(definition.location));
            }
            let window = self.window_definition(definition)?;
            self.level().named_windows.push(window);
        }
        Ok(())
    }

    fn named_window(&mut self, name: &str) -> SqlResult<NamedWindow> {
        let window = self.level().named_windows.iter().find(|window| window.name == name);
        window.cloned().ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "window \"{name}\" does not exist"))
    }

    fn window_definition(&mut self, definition: &ast::WindowDef) -> SqlResult<NamedWindow> {
        let bound = self.in_clause(Clause::WindowDefinition, |binder| {
            let mut arrangement = binder.inherited_arrangement(definition)?;
            for value in binder.expressions(&definition.partition_clause)? {
                arrangement.partition.push(binder.ordered(value)?);
            }
            for key in &definition.order_clause {
                let key = expect_node!(key, SortBy);
                let value = binder.child(&key.node)?;
                arrangement.order.push((binder.ordered(value)?, sort_order(key)?));
            }
            let frame = binder.frame(definition, &arrangement.order)?;
            let has_frame_clause = definition.frame_options & options::EXPLICIT != 0;
            Ok(NamedWindow { name: definition.name.clone(), arrangement, frame, has_frame_clause })
        });
        bound.map_err(|error| error.at(definition.location))
    }

    fn inherited_arrangement(&mut self, definition: &ast::WindowDef) -> SqlResult<Arrangement> {
        let name = &definition.refname;
        if name.is_empty() {
            return Ok(Arrangement::default());
        }
        let base = self.named_window(name)?;
        if !definition.partition_clause.is_empty() {
            Err(sql_error!(WINDOWING_ERROR, "cannot override PARTITION BY clause of window \"{name}\""))
        } else if !definition.order_clause.is_empty() && !base.arrangement.order.is_empty() {
            Err(sql_error!(WINDOWING_ERROR, "cannot override ORDER BY clause of window \"{name}\""))
        } else if base.has_frame_clause {
            Err(sql_error!(WINDOWING_ERROR, "cannot copy window \"{name}\" because it has a frame clause"))
        } else {
            Ok(base.arrangement)
        }
    }

    fn frame(&mut self, definition: &ast::WindowDef, order: &[(Scalar, KeyOrder)]) -> SqlResult<Frame<Scalar>> {
        let bits = definition.frame_options;
        let (unit, unit_name) = match bits {
            _ if bits & options::ROWS != 0 => (FrameUnit::Rows, "ROWS"),
            _ if bits & options::GROUPS != 0 => (FrameUnit::Groups, "GROUPS"),
            _ => (FrameUnit::Range, "RANGE"),
        };
        if unit == FrameUnit::Groups && order.is_empty() {
            return Err(sql_error!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause"));
        }
        let mut bound = |is_end: bool, offset: &Option<Box<ast::Node>>| {
            let bits = bits >> u32::from(is_end);
            if bits & (options::START_PRECEDING | options::START_FOLLOWING) == 0 {
                let is_current = bits & options::START_CURRENT_ROW != 0;
                return Ok(if is_current { FrameBound::Current } else { FrameBound::Unbounded });
            }
            let is_preceding = bits & options::START_PRECEDING != 0;
            let offset = self.row_independent(required(offset)?, Clause::WindowOffset, unit_name)?;
            match unit {
                FrameUnit::Range => self.distance_bound(order, offset, is_preceding, is_end),
                _ => Ok(FrameBound::Count { offset: self.argument(offset, Type::Int8, unit_name)?, is_preceding }),
            }
        };
        let (start, end) = (bound(false, &definition.start_offset)?, bound(true, &definition.end_offset)?);
        let exclusion = match bits {
            _ if bits & options::EXCLUDE_CURRENT_ROW != 0 => FrameExclusion::CurrentRow,
            _ if bits & options::EXCLUDE_GROUP != 0 => FrameExclusion::Group,
            _ if bits & options::EXCLUDE_TIES != 0 => FrameExclusion::Ties,
            _ => FrameExclusion::Nothing,
        };
        Ok(Frame { unit, start, end, exclusion })
    }

    fn distance_bound(
        &mut self,
        order: &[(Scalar, KeyOrder)],
        offset: Scalar,
        is_preceding: bool,
        is_end: bool,
    ) -> SqlResult<FrameBound<Scalar>> {
        const FEATURE: &str = "RANGE with offset PRECEDING/FOLLOWING";
        let [(key, direction)] = order else {
            return Err(sql_error!(WINDOWING_ERROR, "{FEATURE} requires exactly one ORDER BY column"));
        };
        // The key is widened to a type in which moving it by the offset cannot overflow or wrap around.
        let (key_type, offset_type) = match key.ty.base() {
            ty if ty.is_integer() => (Type::Numeric, Type::Int8),
            Type::Numeric => (Type::Numeric, Type::Numeric),
            Type::Float4 | Type::Float8 => (Type::Float8, Type::Float8),
            Type::Date => (Type::Timestamp, Type::Interval),
            Type::Time | Type::TimeTz => (Type::Interval, Type::Interval),
            ty @ (Type::Timestamp | Type::TimestampTz | Type::Interval) => (ty, Type::Interval),
            ty => return Err(SqlError::unsupported(format_args!("{FEATURE} for column type {ty}"))),
        };
        if !can_coerce(offset.ty, offset_type, weft_functions::CastContext::Implicit) {
            let (key, offset) = (key.ty, offset.ty);
            let message = format!("{FEATURE} is not supported for column type {key} and offset type {offset}");
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}"));
        }
        let key = if key.ty.base() == Type::TimeTz {
            self.builtin("since utc midnight", vec![key.clone()])?
        } else {
            key.clone()
        };
        let (key, offset) = (self.implicit(key, key_type, "RANGE")?, self.implicit(offset, offset_type, "RANGE")?);
        // A time of day heeds neither the days nor the months of an offset.
        let is_time = matches!(order[0].0.ty.base(), Type::Time | Type::TimeTz);
        let offset = if is_time { self.builtin("time of interval", vec![offset])? } else { offset };
        let mut is_negative = self.operator("<", vec![offset.clone(), Scalar::constant("0", Type::Unknown)], -1)?;
        let sign = if is_preceding == direction.descending { "+" } else { "-" };
        let mut limit = self.operator(sign, vec![key.clone(), offset.clone()], -1)?;
        if matches!(offset_type, Type::Numeric | Type::Float8) {
            let mut is_nan =
                |value: &Scalar| self.operator("=", vec![value.clone(), Scalar::constant("NaN", Type::Unknown)], -1);
            is_negative = Scalar::any(vec![is_negative, is_nan(&offset)?]);
            // An infinite distance back from infinity takes in every number.
            let cancels = Scalar::all(vec![is_nan(&limit)?, is_nan(&key)?.negated()]);
            let farthest =
                Scalar::constant(if is_end == direction.descending { "-Infinity" } else { "Infinity" }, Type::Unknown);
            limit = Scalar::new(Op::Case, vec![cancels, self.implicit(farthest, key_type, "RANGE")?, limit], key_type);
        } else if offset_type == Type::Interval {
            let infinity =
                |is_negative: bool| Scalar::constant(if is_negative { "-infinity" } else { "infinity" }, Type::Unknown);
            let is_opposed = self.operator("=", vec![key.clone(), infinity(sign == "+")], -1)?;
            let cancels = Scalar::all(vec![is_opposed, self.operator("=", vec![offset, infinity(false)], -1)?]);
            let farthest = self.implicit(infinity(is_end == direction.descending), key_type, "RANGE")?;
            limit = Scalar::new(Op::Case, vec![cancels, farthest, limit], key_type);
        }
        if order[0].0.ty.base() == Type::TimeTz {
            // Times of one instant are ordered by their zones, from east to west.
            let zone = self.builtin("date_part", vec![Scalar::constant("timezone", Type::Text), order[0].0.clone()])?;
            let zone = self.operator("-", vec![zone], -1)?;
            let [key, limit] = [key, limit].map(|own| {
                let pair = crate::record::anonymous_row(vec![own.clone(), zone.clone()]);
                Scalar::new(Op::Case, vec![own.is_null(), Scalar::null(pair.ty), pair.clone()], pair.ty)
            });
            return Ok(FrameBound::Distance { is_negative, limit, key });
        }
        Ok(FrameBound::Distance { is_negative, limit, key })
    }

    pub(crate) fn window_call(
        &mut self,
        call: &ast::FuncCall,
        function: WindowFunction,
        args: Vec<Scalar>,
    ) -> SqlResult<Scalar> {
        let (args, ty) = self.window_arguments(function, args)?;
        let name = function.name();
        let over = call.over.as_deref();
        let over =
            over.ok_or_else(|| sql_error!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause"))?;
        let unimplemented = match function {
            _ if call.agg_distinct => Some("DISTINCT is not implemented for window functions"),
            _ if !call.agg_order.is_empty() => Some("aggregate ORDER BY is not implemented for window functions"),
            WindowFunction::Aggregate(_) => None,
            _ => call.agg_filter.as_ref().map(|_| "FILTER is not implemented for non-aggregate window functions"),
        };
        if let Some(message) = unimplemented {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}"));
        }
        let level = self.level();
        if !matches!(level.clause, Clause::Select | Clause::Order) {
            let place = level.clause.name();
            return Err(sql_error!(WINDOWING_ERROR, "window functions are not allowed in {place}"));
        }
        for id in args.iter().flat_map(Scalar::columns) {
            if level.window_calls.iter().any(|other| other.call.output == id) {
                return Err(sql_error!(WINDOWING_ERROR, "window function calls cannot be nested"));
            }
            if level.set_calls.iter().any(|other| other.0 == id) {
                let message = "window function calls cannot contain set-returning function calls";
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}"));
            }
        }
        let filter = self.aggregate_filter(call)?;
        let window = if over.name.is_empty() { self.window_definition(over) } else { self.named_window(&over.name) };
        let NamedWindow { arrangement, frame, .. } = window?;
        let known = self.level().window_calls.iter().find(|old| {
            (old.call.function, &old.call.args, &old.call.filter, &old.call.frame, &old.arrangement)
                == (function, &args, &filter, &frame, &arrangement)
        });
        let output = known.map(|old| old.call.output).unwrap_or_else(|| {
            let output = self.columns().computed("", ty, NO_TYPMOD);
            let call = WindowCall { output, function, args, filter, frame };
            self.level().window_calls.push(PendingWindowCall { call, arrangement });
            output
        });
        Ok(self.column(output))
    }

    /// The converted arguments, with the optional ones filled in, and the result type.
    fn window_arguments(&mut self, function: WindowFunction, mut args: Vec<Scalar>) -> SqlResult<(Vec<Scalar>, Type)> {
        use WindowFunction::*;
        let is_count = |arg: &Scalar| can_coerce(arg.ty, Type::Int4, weft_functions::CastContext::Implicit);
        let name = function.name();
        match (function, &args[..]) {
            (Aggregate(function), _) => return Ok((self.arguments(function, args)?, function.returns)),
            (RowNumber | Rank | DenseRank, []) => return Ok((args, Type::Int8)),
            (PercentRank | CumeDist, []) => return Ok((args, Type::Float8)),
            (Ntile, [count]) if is_count(count) => {
                return Ok((vec![self.implicit(args.remove(0), Type::Int4, name)?], Type::Int4));
            }
            (Lag | Lead, [_]) => args.extend([Scalar::constant(1, Type::Int4), Scalar::null(Type::Unknown)]),
            (Lag | Lead, [_, count]) if is_count(count) => args.push(Scalar::null(Type::Unknown)),
            (Lag | Lead, [_, count, _]) | (NthValue, [_, count]) if is_count(count) => {}
            (FirstValue | LastValue, [_]) => {}
            _ => return Err(unresolved(name, &args, Mismatch::None)),
        }
        let count = (args.len() > 1).then(|| self.implicit(args.remove(1), Type::Int4, name)).transpose()?;
        let (mut args, ty, _) = self.unify(args, name)?;
        args.splice(1..1, count);
        Ok((args, ty))
    }

    /// Adds a sort and a window operator for each different arrangement.
    pub(crate) fn apply_windows(
        &mut self,
        mut plan: LogicalPlan,
        mut pending: Vec<PendingWindowCall>,
    ) -> SqlResult<LogicalPlan> {
        while let Some(first) = pending.last() {
            let arrangement = first.arrangement.clone();
            let calls = pending.extract_if(.., |other| other.arrangement == arrangement).map(|pending| pending.call);
            let calls: Vec<WindowCall> = calls.collect();
            let partition_count = arrangement.partition.len();
            let (mut values, orders): (Vec<_>, Vec<_>) =
                arrangement.partition.into_iter().map(|value| (value, KeyOrder::ASC)).chain(arrangement.order).unzip();
            plan = self.materialize(plan, values.iter_mut().map(|value| ("", value)))?;
            let ids = values.iter().filter_map(Scalar::as_column);
            let keys: Vec<SortKey> = ids.zip(orders).map(|(column, order)| SortKey { column, order }).collect();
            let partition = keys[..partition_count].iter().map(|key| key.column).collect();
            let outputs: Vec<ColumnId> = calls.iter().map(|call| call.output).collect();
            let window = Window { partition, order: keys[partition_count..].to_vec(), calls };
            plan = self.sort(plan, keys)?;
            plan = self.columns().over(Operator::Window(window), plan, &outputs)?;
        }
        Ok(plan)
    }
}
