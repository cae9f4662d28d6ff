use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use weft_types::{SqlError, SqlResult, Type, Value};

use crate::batch::Kernel;
use crate::{Accumulator, Comparison, Context};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Volatility {
    Immutable,
    /// Gives one answer throughout a statement.
    Stable,
    Volatile,
}

/// Deals with NULL arguments itself.
pub type RowFn = fn(&[Value], &Context) -> SqlResult<Value>;
pub type SetFn = fn(&[Value], &Context) -> SqlResult<Box<dyn Iterator<Item = SqlResult<Value>> + Send>>;

#[derive(Clone, Copy)]
pub enum Body {
    Scalar(RowFn),
    Set(SetFn),
    Aggregate(fn() -> Box<dyn Accumulator>),
    Host(Host),
}

/// A function that the executor runs, because it needs the catalog, a transaction or an `await`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    NextVal,
    CurrVal,
    LastVal,
    SetVal,
    Sleep,
    /// The cast to `regclass` from a name or an OID.
    ToRegClass,
    TypeOf,
}

/// One overload of a function, operator, cast or aggregate. Two are equal if they are the same overload.
#[derive(Clone)]
pub struct Function {
    /// Means the same only within one build.
    pub id: u32,
    pub name: &'static str,
    pub args: Vec<Type>,
    /// The last argument may be repeated.
    pub is_variadic: bool,
    pub returns: Type,
    pub volatility: Volatility,
    /// Any NULL argument makes the result NULL.
    pub is_strict: bool,
    pub body: Body,
    /// Set if the result is exactly how the two arguments compare as values.
    pub comparison: Option<Comparison>,
    pub(crate) kernel: Option<Kernel>,
}

impl Function {
    /// A strict, immutable function, which the registry will name.
    pub(crate) fn new(args: &[Type], returns: Type, body: Body) -> Function {
        Function {
            id: 0,
            name: "",
            args: args.to_vec(),
            is_variadic: false,
            returns,
            volatility: Volatility::Immutable,
            is_strict: true,
            body,
            comparison: None,
            kernel: None,
        }
    }

    /// Calls a scalar function.
    #[inline]
    pub fn call(&self, args: &[Value], context: &Context) -> SqlResult<Value> {
        match self.body {
            Body::Scalar(call) => call(args, context),
            _ => Err(SqlError::internal(format!("{self:?} is not a scalar function"))),
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let args: Vec<_> = self.args.iter().map(|ty| ty.sql_name()).collect();
        write!(f, "{}({})", self.name, args.join(", "))
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Function) -> bool {
        self.id == other.id
    }
}

impl Eq for Function {}

impl PartialOrd for Function {
    fn partial_cmp(&self, other: &Function) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Function {
    fn cmp(&self, other: &Function) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
