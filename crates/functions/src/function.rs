use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use weft_types::{Oid, SqlError, SqlResult, Type, Value};

use crate::batch::Kernel;
use crate::instance::Instance;
use crate::{Accumulator, Comparison, Context};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Volatility {
    Immutable,
    /// Gives one answer throughout a statement.
    Stable,
    Volatile,
}

/// Deals with NULL arguments itself.
pub type RowFn = &'static (dyn Fn(&[Value], &Context) -> SqlResult<Value> + Sync);
pub type SetFn = &'static (dyn Fn(&[Value], &Context) -> SqlResult<Items> + Sync);
pub type StartFn = &'static (dyn Fn(&Context) -> Box<dyn Accumulator> + Sync);
pub type Items = Box<dyn Iterator<Item = SqlResult<Value>> + Send>;

#[derive(Clone, Copy)]
pub enum Body {
    Scalar(RowFn),
    Set(SetFn),
    Aggregate(StartFn),
    Host(Host),
    /// A routine of the catalog.
    User {
        oid: Oid,
        kind: UserKind,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UserKind {
    Scalar,
    Set,
    Aggregate,
    Procedure,
}

/// How SQL reaches a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Syntax {
    Call,
    Operator,
    Cast,
    /// Fits a value to a type modifier.
    Typmod,
}

/// A function that the executor runs, because it needs the catalog, a transaction or an `await`.
#[derive(Clone, Copy)]
pub enum Host {
    NextVal,
    CurrVal,
    LastVal,
    SetVal,
    Sleep,
    TypeOf,
    ExportSnapshot,
    Waiting(WaitingFn),
}

pub type Pending<'a> = std::pin::Pin<Box<dyn Future<Output = SqlResult<Value>> + Send + 'a>>;

#[derive(Clone, Copy)]
pub struct WaitingFn(pub &'static (dyn for<'a> Fn(&'a [Value], &'a Context) -> Pending<'a> + Sync));

/// One overload of a function, operator, cast or aggregate. Two are equal if they are the same overload.
#[derive(Clone)]
pub struct Function {
    /// Means the same only within one process.
    pub id: u32,
    /// The `id` of the declaration that this is an instance of, or its own.
    pub origin: u32,
    pub syntax: Syntax,
    pub name: &'static str,
    pub args: Vec<Type>,
    /// Empty if the arguments have no names.
    pub arg_names: Vec<&'static str>,
    /// How many of the last arguments may be left out.
    pub defaults: usize,
    /// The last argument is `"any"`, which may be repeated, or an array, whose elements are written in its place.
    pub is_variadic: bool,
    /// The name of its one output column.
    pub result_name: Option<&'static str>,
    pub returns: Type,
    pub volatility: Volatility,
    /// Any NULL argument makes the result NULL.
    pub is_strict: bool,
    pub body: Body,
    /// Set if the result is exactly how the two arguments compare as values.
    pub comparison: Option<Comparison>,
    /// For a user's routine, that of the call's arguments.
    pub collation: weft_types::Collation,
    pub(crate) kernel: Option<Kernel>,
    pub(crate) default_values: Vec<Value>,
    /// Makes the body, if that depends on the types or the collation of a call.
    pub(crate) specialize: Option<fn(Instance) -> Body>,
}

impl Function {
    /// A strict, immutable function, which the registry will name.
    pub fn new(args: &[Type], returns: Type, body: Body) -> Function {
        Function {
            id: 0,
            origin: 0,
            syntax: Syntax::Call,
            arg_names: Vec::new(),
            defaults: 0,
            result_name: None,
            default_values: Vec::new(),
            specialize: None,
            collation: weft_types::Collation::DEFAULT,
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

    #[doc(hidden)]
    pub fn behaving(
        self,
        is_variadic: bool,
        is_strict: bool,
        volatility: Volatility,
        kernel: Option<Kernel>,
    ) -> Function {
        Function { is_variadic, is_strict, volatility, kernel, ..self }
    }

    /// A strict function whose body is a closure.
    pub fn computed(
        args: &[Type],
        returns: Type,
        volatility: Volatility,
        call: impl Fn(&[Value], &Context) -> SqlResult<Value> + Sync + 'static,
    ) -> Function {
        Function { volatility, ..Function::new(args, returns, crate::instance::scalar_body(call)) }
    }

    /// A strict, volatile function that has to wait for something. It is not called with a NULL argument.
    pub fn waiting(
        args: &[Type],
        returns: Type,
        call: impl for<'a> Fn(&'a [Value], &'a Context) -> Pending<'a> + Sync + 'static,
    ) -> Function {
        let body = Body::Host(Host::Waiting(WaitingFn(Box::leak(Box::new(call)))));
        Function { volatility: Volatility::Volatile, ..Function::new(args, returns, body) }
    }

    /// Like [`Function::new`], with a body that is made for each instance.
    pub(crate) fn generic(args: &[Type], returns: Type, specialize: fn(Instance) -> Body) -> Function {
        let body = specialize(Instance::new(args, returns));
        Function { specialize: Some(specialize), ..Function::new(args, returns, body) }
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
