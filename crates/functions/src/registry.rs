//! Gathers every declaration, and finds them by name or type.

use std::sync::LazyLock;

use foldhash::HashMap;
use weft_types::Type;

use crate::{Cast, CastContext, Function};

/// How SQL reaches a function.
#[derive(Clone, Copy)]
pub(crate) enum Name {
    /// The name of a function, or the symbol of an operator.
    Called(&'static str),
    Cast(CastContext),
    /// A cast that leaves the value as it is.
    Relabel(CastContext),
    Typmod,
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
pub(crate) struct Declarations(Vec<(Name, Function)>);

impl Declarations {
    /// Adds a function under each name; one over any array, once for each element type.
    pub(crate) fn add(&mut self, names: &[Name], function: Function) {
        if !function.args.iter().any(|ty| matches!(ty, Type::AnyArray | Type::AnyElement)) {
            return names.iter().for_each(|&name| self.push(name, function.clone()));
        }
        for (element, array) in Type::SCALARS.iter().filter_map(|&ty| Some((ty, ty.array()?))) {
            let settle = |&ty: &Type| match ty {
                Type::AnyArray => array,
                Type::AnyElement => element,
                _ => ty,
            };
            let (args, returns) = (function.args.iter().map(settle).collect(), settle(&function.returns));
            self.add(names, Function { args, returns, ..function.clone() });
        }
    }

    fn push(&mut self, name: Name, function: Function) {
        let shown = if let Name::Called(name) = name { name } else { function.returns.name() };
        self.0.push((name, Function { id: self.0.len() as u32, name: shown, ..function }));
    }

    /// Every cast declared so far.
    pub(crate) fn casts(&self) -> impl Iterator<Item = (CastContext, &Function)> {
        self.0.iter().filter_map(|(name, function)| match *name {
            Name::Cast(context) | Name::Relabel(context) => Some((context, function)),
            _ => None,
        })
    }
}

static DECLARATIONS: LazyLock<Declarations> = LazyLock::new(|| {
    let mut all = Declarations::default();
    crate::aggregate::declare(&mut all);
    crate::array::declare(&mut all);
    crate::compare::declare(&mut all);
    crate::datetime::declare(&mut all);
    crate::json::declare(&mut all);
    crate::math::declare(&mut all);
    crate::system::declare(&mut all);
    crate::template::declare(&mut all);
    crate::text::declare(&mut all);
    // Last, because it derives the casts of arrays from all the others.
    crate::cast::declare(&mut all);
    all
});

#[derive(Default)]
struct Index {
    functions: HashMap<&'static str, Vec<&'static Function>>,
    operators: HashMap<&'static str, Vec<&'static Function>>,
    casts: HashMap<(Type, Type), Cast>,
    typmods: HashMap<Type, &'static Function>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    for (name, function) in &DECLARATIONS.0 {
        match *name {
            Name::Called(name) if name.starts_with(char::is_alphabetic) => {
                index.functions.entry(name).or_default().push(function);
            }
            Name::Called(symbol) => index.operators.entry(symbol).or_default().push(function),
            Name::Cast(context) | Name::Relabel(context) => {
                let cast = Cast { context, function: matches!(name, Name::Cast(_)).then_some(function) };
                index.casts.insert((function.args[0], function.returns), cast);
            }
            Name::Typmod => _ = index.typmods.insert(function.returns, function),
        }
    }
    index
});

pub fn all_functions() -> impl Iterator<Item = &'static Function> {
    DECLARATIONS.0.iter().map(|(_, function)| function)
}

pub fn function(id: u32) -> Option<&'static Function> {
    DECLARATIONS.0.get(id as usize).map(|(_, function)| function)
}

/// The overloads of a function or aggregate.
pub fn functions(name: &str) -> &'static [&'static Function] {
    INDEX.functions.get(name).map_or(&[], Vec::as_slice)
}

/// The overloads of an operator. One with a single argument is a prefix.
pub fn operators(symbol: &str) -> &'static [&'static Function] {
    INDEX.operators.get(symbol).map_or(&[], Vec::as_slice)
}

pub fn cast(from: Type, to: Type) -> Option<Cast> {
    let unchanged = Cast { context: CastContext::Implicit, function: None };
    if from == to { Some(unchanged) } else { INDEX.casts.get(&(from, to)).copied() }
}

/// The function of a value, a modifier and whether the cast is explicit that fits the value to the modifier.
pub fn typmod_coercion(ty: Type) -> Option<&'static Function> {
    INDEX.typmods.get(&ty).copied()
}
