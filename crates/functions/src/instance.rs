//! Functions made at run time: a declaration at the types and collation of a call, a derived cast, a user's routine.
//!
//! Each is interned for the life of the process, so that plans hold and compare it as they do a declared one.

use std::sync::{LazyLock, PoisonError, RwLock};

use foldhash::HashMap;
use weft_types::{Collation, Oid, SqlResult, Type, Value};

use crate::{Body, Context, Function, UserKind, Volatility, registry};

/// What a generic body may know of its call.
#[derive(Clone, Copy)]
pub(crate) struct Instance {
    /// The type of the first argument, if there is one.
    pub first: Type,
    pub returns: Type,
    pub collation: Collation,
}

impl Instance {
    pub(crate) fn new(args: &[Type], returns: Type) -> Instance {
        Instance { first: args.first().copied().unwrap_or(Type::Unknown), returns, collation: Collation::DEFAULT }
    }
}

/// How a function was made.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Recipe {
    Typed { origin: u32, collation: Oid },
    Spread { id: u32 },
    Collated { id: u32, collation: (Oid, &'static str, &'static str, bool) },
    SortKey { collation: (Oid, &'static str, &'static str, bool) },
    Cast { is_explicit: bool },
    Typmod,
    Constructor,
    User(Box<UserFunction>),
}

/// The signature of a routine of the catalog.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UserFunction {
    pub oid: Oid,
    pub kind: UserKind,
    pub name: String,
    pub args: Vec<Type>,
    /// Empty for an argument without a name.
    pub arg_names: Vec<String>,
    pub defaults: usize,
    pub is_variadic: bool,
    pub returns: Type,
    pub volatility: Volatility,
    pub is_strict: bool,
}

type Key = (Recipe, Vec<(Oid, usize)>);

static MADE: LazyLock<RwLock<HashMap<Key, &'static Function>>> = LazyLock::new(RwLock::default);

/// Ids from here up are not those of declarations.
const FIRST_MADE_ID: u32 = 1 << 20;

/// The one function of this recipe and signature. It is its own origin unless `make` gives it one.
pub(crate) fn intern(
    recipe: Recipe,
    args: &[Type],
    returns: Type,
    make: impl FnOnce() -> Function,
) -> &'static Function {
    let key = (recipe, args.iter().chain([&returns]).map(|ty| (ty.oid(), ty.version())).collect());
    if let Some(known) = MADE.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
        return known;
    }
    let (function, mut made) = (make(), MADE.write().unwrap_or_else(PoisonError::into_inner));
    let id = FIRST_MADE_ID + made.len() as u32;
    let origin = if function.origin == 0 { id } else { function.origin };
    made.entry(key)
        .or_insert_with(|| Box::leak(Box::new(Function { id, origin, args: args.into(), returns, ..function })))
}

pub(crate) fn scalar_body(call: impl Fn(&[Value], &Context) -> SqlResult<Value> + Sync + 'static) -> Body {
    Body::Scalar(Box::leak(Box::new(call)))
}

impl Function {
    pub fn user(user: UserFunction) -> &'static Function {
        let UserFunction { oid, kind, defaults, is_variadic, returns, volatility, is_strict, .. } = user;
        intern(Recipe::User(Box::new(user.clone())), &user.args, returns, || Function {
            name: user.name.clone().leak(),
            arg_names: user.arg_names.iter().map(|name| &*name.clone().leak()).collect(),
            defaults,
            is_variadic,
            volatility,
            is_strict,
            ..Function::new(&[], returns, Body::User { oid, kind })
        })
    }

    /// A copy for arguments and a result of these types.
    pub(crate) fn at_types(&self, args: &[Type], returns: Type) -> Function {
        let body = self.specialize.map_or(self.body, |specialize| specialize(Instance::new(args, returns)));
        Function { body, args: args.into(), returns, ..self.clone() }
    }

    /// This function for arguments and a result of these types.
    pub(crate) fn typed(&'static self, args: &[Type], returns: Type) -> &'static Function {
        let is_same = |a: &Type, b: &Type| a == b && a.version() == b.version();
        let has_args = self.args.len() == args.len() && self.args.iter().zip(args).all(|(a, b)| is_same(a, b));
        if has_args && is_same(&self.returns, &returns) {
            return self;
        }
        intern(Recipe::Typed { origin: self.origin, collation: self.collation.oid() }, args, returns, || {
            self.at_types(args, returns)
        })
    }

    /// For a function that returns `record`: the same, with the shape that a column definition list gives.
    pub fn returning(&'static self, shape: Type) -> &'static Function {
        self.typed(&self.args, shape)
    }

    /// For a function of any number of arguments: the same, with the last of them given as one array.
    pub(crate) fn spreading(&'static self) -> &'static Function {
        let Body::Scalar(call) = self.body else { return self };
        // `format` alone takes a NULL array for an empty one.
        let spread = move |args: &[Value], context: &Context| match args {
            [fixed @ .., Value::Array(rest)] => call(&[fixed, rest.values()].concat(), context),
            [fixed @ .., _] if self.name == "format" => call(fixed, context),
            _ => Ok(Value::Null),
        };
        let make = || Function { body: scalar_body(spread), specialize: None, ..self.clone() };
        intern(Recipe::Spread { id: self.id }, &self.args, self.returns, make)
    }

    /// This function as it behaves under `collation`, which for most is no different.
    #[inline]
    pub fn collated(&'static self, collation: Collation) -> &'static Function {
        if collation.is_ascii() { self } else { self.under(collation) }
    }

    fn under(&'static self, collation: Collation) -> &'static Function {
        let recipe = Recipe::Collated { id: self.id, collation: collation.identity() };
        if matches!(self.body, Body::User { kind, .. } if kind != UserKind::Aggregate) {
            return intern(recipe, &self.args, self.returns, || Function { collation, ..self.clone() });
        }
        let Some(specialize) = registry::collated(self).or_else(|| crate::collate::by_order(self, collation)) else {
            return self;
        };
        intern(recipe, &self.args, self.returns, || {
            let body = specialize(Instance { collation, ..Instance::new(&self.args, self.returns) });
            Function { body, comparison: None, kernel: None, specialize: None, ..self.clone() }
        })
    }
}
