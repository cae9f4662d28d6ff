//! Gathers every declaration, and finds them by name or type.

use std::sync::{LazyLock, OnceLock};

use foldhash::HashMap;
use weft_types::{Type, Value};

use crate::instance::Instance;
use crate::{Body, Cast, CastContext, Function, Syntax};

/// How SQL reaches a function.
#[derive(Clone, Copy)]
pub enum Name {
    /// The name of a function, or the symbol of an operator.
    Called(&'static str),
    Cast(CastContext),
    /// A cast that leaves the value as it is.
    Relabel(CastContext),
}

impl From<&'static str> for Name {
    fn from(name: &'static str) -> Name {
        Name::Called(name)
    }
}

impl From<CastContext> for Name {
    fn from(context: CastContext) -> Name {
        Name::Cast(context)
    }
}

#[derive(Default)]
pub struct Declarations {
    functions: Vec<(Name, Function)>,
    collated: Option<Box<Declarations>>,
}

impl Declarations {
    /// Adds a function under each name.
    pub fn add(&mut self, names: &[Name], function: Function) {
        for &name in names {
            let (shown, syntax) = match name {
                Name::Called(name) if name.starts_with(|c: char| c.is_alphabetic() || c == '_') => (name, Syntax::Call),
                Name::Called(symbol) => (symbol, Syntax::Operator),
                Name::Cast(_) | Name::Relabel(_) => (function.returns.name(), Syntax::Cast),
            };
            let id = self.functions.len() as u32 + 1;
            self.functions.push((name, Function { id, origin: id, name: shown, syntax, ..function.clone() }));
        }
    }

    /// Where to declare what functions of the same names do under another collation than the default.
    pub(crate) fn collated(&mut self) -> &mut Declarations {
        self.collated.get_or_insert_default()
    }

    pub fn overloads(&mut self, name: &str) -> impl Iterator<Item = &mut Function> {
        self.functions.iter_mut().map(|(_, function)| function).filter(move |function| function.name == name)
    }

    /// Names the arguments of each overload so far, and gives the last ones defaults.
    pub(crate) fn name_arguments(&mut self, function: &str, names: &'static str, defaults: &[Value]) {
        for function in self.overloads(function) {
            function.arg_names = names.split(' ').take(function.args.len()).collect();
            (function.defaults, function.default_values) = (defaults.len(), defaults.into());
        }
    }
}

static INSTALLED: OnceLock<fn(&mut Declarations)> = OnceLock::new();

/// Adds the functions of a layer above this one. Must come before any function is looked up.
pub fn install(declare: fn(&mut Declarations)) {
    INSTALLED.get_or_init(|| declare);
}

static DECLARATIONS: LazyLock<Declarations> = LazyLock::new(|| {
    let mut all = Declarations::default();
    crate::aggregate::declare(&mut all);
    crate::array::declare(&mut all);
    crate::bits::declare(&mut all);
    crate::compare::declare(&mut all);
    crate::datetime::declare(&mut all);
    crate::hstore::declare(&mut all);
    crate::json::declare(&mut all);
    crate::math::declare(&mut all);
    crate::system::declare(&mut all);
    crate::template::declare(&mut all);
    crate::text::declare(&mut all);
    crate::enumeration::declare(&mut all);
    crate::money::declare(&mut all);
    crate::network::declare(&mut all);
    crate::place::declare(&mut all);
    crate::geometry::declare(&mut all);
    crate::hash::declare(&mut all);
    crate::range::declare(&mut all);
    crate::search::declare(&mut all);
    crate::uuid::declare(&mut all);
    crate::cast::declare(&mut all);
    crate::collate::declare(&mut all);
    INSTALLED.get().into_iter().for_each(|declare| declare(&mut all));
    // These two go by what the others have declared.
    crate::aliases::declare(&mut all);
    crate::parameters::name(&mut all);
    all
});

#[derive(Default)]
struct Index {
    functions: HashMap<&'static str, Vec<&'static Function>>,
    operators: HashMap<&'static str, Vec<&'static Function>>,
    casts: HashMap<(Type, Type), Cast>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    for (name, function) in &DECLARATIONS.functions {
        match *name {
            Name::Called(name) if function.syntax == Syntax::Call => {
                index.functions.entry(name).or_default().push(function);
            }
            Name::Called(symbol) => index.operators.entry(symbol).or_default().push(function),
            Name::Cast(context) | Name::Relabel(context) => {
                let cast = Cast { context, function: matches!(name, Name::Cast(_)).then_some(function) };
                index.casts.insert((function.args[0], function.returns), cast);
            }
        }
    }
    index
});

pub fn all_functions() -> impl Iterator<Item = &'static Function> {
    DECLARATIONS.functions.iter().map(|(_, function)| function)
}

/// A declared function.
pub fn function(id: u32) -> Option<&'static Function> {
    DECLARATIONS.functions.get(id.checked_sub(1)? as usize).map(|(_, function)| function)
}

/// The overloads of a function or aggregate.
pub fn functions(name: &str) -> &'static [&'static Function] {
    INDEX.functions.get(name).map_or(&[], Vec::as_slice)
}

/// The overloads of an operator. One with a single argument is a prefix.
pub fn operators(symbol: &str) -> &'static [&'static Function] {
    INDEX.operators.get(symbol).map_or(&[], Vec::as_slice)
}

/// The casts between built-in types that are not through text or between arrays.
pub fn declared_casts() -> impl Iterator<Item = (Type, Type, Cast)> {
    INDEX.casts.iter().map(|(&(from, to), &cast)| (from, to, cast))
}

pub(crate) fn declared_cast(from: Type, to: Type) -> Option<Cast> {
    INDEX.casts.get(&(from, to)).copied()
}

/// What makes the body of a built-in function of text under a collation, if that was declared.
pub(crate) fn collated(function: &Function) -> Option<fn(Instance) -> Body> {
    let takes_text = !matches!(function.body, Body::User { .. }) && function.args.first()?.is_collatable();
    let mut variants = DECLARATIONS.collated.iter().flat_map(|all| &all.functions).map(|(_, variant)| variant);
    variants
        .find(|variant| takes_text && variant.name == function.name && variant.args.len() == function.args.len())?
        .specialize
}
