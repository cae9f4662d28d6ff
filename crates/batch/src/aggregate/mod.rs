//! The one adapter through which DataFusion runs our aggregates. The common ones keep all their groups in one vector;
//! any other has the declared accumulator for each group.

pub(crate) mod direct;
mod extreme;
mod generic;
mod sum;

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};
use weft_functions::{Body, Context, Function};
use weft_types::arrow::data_type;
use weft_types::{SqlResult, Type};

use self::extreme::{Extremes, IntegerExtremes};
use self::generic::Declared;
use self::sum::{Counts, ExactSums, FloatSums};
use crate::error::wrap;
use crate::evaluate::rows_where;

/// The rows of a batch that count, and the group of each.
#[derive(Clone, Copy)]
pub(crate) struct Assignment<'a> {
    pub groups: &'a [usize],
    pub kept: Option<&'a NullBuffer>,
}

impl Assignment<'_> {
    /// Visits the value and the group of each row that counts and is not NULL in `array`.
    #[inline]
    fn each<T: Copy>(self, array: &dyn Array, values: &[T], mut visit: impl FnMut(T, usize)) {
        match NullBuffer::union(self.kept, array.nulls()).filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => nulls.valid_indices().for_each(|row| visit(values[row], self.groups[row])),
            None => values.iter().zip(self.groups).for_each(|(&value, &group)| visit(value, group)),
        }
    }

    /// The rows that count, each with its group.
    fn rows(self) -> impl Iterator<Item = (usize, usize)> {
        self.groups.iter().copied().enumerate().filter(move |&(row, _)| self.kept.is_none_or(|kept| kept.is_valid(row)))
    }
}

/// The states of one aggregate's groups.
pub(crate) trait States: Send + Sync {
    fn grow(&mut self, groups: usize);
    fn update(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()>;
    /// By default a partial state is just a result, which counts as one more value.
    fn merge(&mut self, partial: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        self.update(partial, assignment)
    }
    /// Takes out the first groups or all, in the form that `merge` takes.
    fn partial(&mut self, emit: EmitTo) -> SqlResult<Vec<ArrayRef>> {
        Ok(vec![self.finish(emit)?])
    }
    fn finish(&mut self, emit: EmitTo) -> SqlResult<ArrayRef>;
    fn bytes(&self) -> usize;
}

#[derive(Clone)]
pub(crate) struct Adapter {
    /// `None` gives any of the group's values that is not NULL.
    function: Option<&'static Function>,
    /// DataFusion wants at least one argument, so there may be a column more than these.
    arguments: Vec<Type>,
    result: Type,
    signature: Signature,
    context: Context,
}

impl PartialEq for Adapter {
    fn eq(&self, other: &Adapter) -> bool {
        (self.function, &self.arguments) == (other.function, &other.arguments)
    }
}

impl Eq for Adapter {}

impl std::hash::Hash for Adapter {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.function.hash(state);
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.function.fmt(f)
    }
}

impl Adapter {
    pub fn new(function: Option<&'static Function>, arguments: Vec<Type>, result: Type, context: Context) -> Adapter {
        Adapter { context, function, arguments, result, signature: Signature::variadic_any(Volatility::Immutable) }
    }

    pub fn states(&self) -> Box<dyn States> {
        use std::cmp::Ordering::{Greater, Less};

        use Type::{Date, Float8, Int2, Int4, Int8, Numeric, Text, Time, Timestamp, TimestampTz};
        let Some(function @ &Function { body: Body::Aggregate(start), name, .. }) = self.function else {
            return Box::new(Extremes::new(self.result, None));
        };
        let (is_average, wanted) = (name == "avg", if name == "min" { Less } else { Greater });
        match (name, &function.args[..]) {
            ("count", _) => Box::<Counts>::default(),
            ("sum" | "avg", [Int2 | Int4 | Int8 | Numeric]) => Box::new(ExactSums::new(self.result, is_average)),
            ("sum" | "avg", [Float8]) => Box::new(FloatSums::new(is_average)),
            ("min" | "max", [Int2 | Int4 | Int8 | Date | Time | Timestamp | TimestampTz]) => {
                Box::new(IntegerExtremes::new(self.result, wanted))
            }
            // An instance for a collation compares otherwise.
            ("min" | "max", [Numeric | Float8 | Text]) if function.id == function.origin => {
                Box::new(Extremes::new(self.result, Some(wanted)))
            }
            _ => Box::new(Declared::new(start, self.clone())),
        }
    }

    fn groups(&self) -> Groups {
        Groups { adapter: self.clone(), states: self.states() }
    }
}

impl AggregateUDFImpl for Adapter {
    /// DataFusion treats an aggregate that is called `min` or `max` as its own.
    fn name(&self) -> &str {
        "aggregate"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(data_type(self.result))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |(number, array): (usize, ArrayRef)| {
            Field::new(format!("{}_{number}", args.name), array.data_type().clone(), true)
        };
        Ok(self.groups().state(EmitTo::All)?.into_iter().enumerate().map(field).map(Arc::new).collect())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup { groups: self.groups(), zeros: Vec::new() }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups()))
    }
}

struct Groups {
    adapter: Adapter,
    states: Box<dyn States>,
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.states.grow(total);
        let kept = filter.map(|filter| NullBuffer::new(rows_where(filter, true)));
        self.states.update(values, Assignment { groups, kept: kept.as_ref() }).map_err(wrap)
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.states.grow(total);
        self.states.merge(values, Assignment { groups, kept: None }).map_err(wrap)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.states.finish(emit).map_err(wrap)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.states.partial(emit).map_err(wrap)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut single, rows) = (self.adapter.groups(), values[0].len());
        single.update_batch(values, &Vec::from_iter(0..rows), filter, rows)?;
        single.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.states.bytes()
    }
}

/// An aggregate with no GROUP BY.
struct OneGroup {
    groups: Groups,
    zeros: Vec<usize>,
}

impl fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.groups.adapter.fmt(f)
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.zeros.resize(values[0].len(), 0);
        self.groups.update_batch(values, &self.zeros, None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.zeros.resize(states[0].len(), 0);
        self.groups.merge_batch(states, &self.zeros, 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.groups.states.grow(1);
        ScalarValue::try_from_array(&self.groups.evaluate(EmitTo::All)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.groups.states.grow(1);
        self.groups.state(EmitTo::All)?.iter().map(|array| ScalarValue::try_from_array(array, 0)).collect()
    }

    fn size(&self) -> usize {
        self.groups.size()
    }
}
