//! PostgreSQL's functions, operators, casts and aggregates, each declared once.
//!
//! A declaration is one line of a `declare!` table: names, Rust argument and result types, and a body. From it come
//! the signature that the binder resolves overloads by, the function that row programs call, and the loop over Arrow
//! arrays. [`resolve`] chooses an overload and gives its instance for the types of the call, so nothing above this
//! crate meets polymorphism but [`Type::Any`](weft_types::Type::Any).
//!
//! # Invariants
//! - Arithmetic is checked, and no argument makes a function panic (`rows_and_batches_agree`).
//! - Row and batch evaluation give the same values and errors (`rows_and_batches_agree`).
//! - Merging partial aggregates gives what one pass does (`partial_aggregates_merge`).
//! - Text is compared and its case changed as in the C locale, unless the function is [`Function::collated`].

#[macro_use]
pub mod declare;

mod aggregate;
mod aliases;
mod array;
mod batch;
mod bits;
mod cast;
mod collate;
mod compare;
mod context;
mod datetime;
mod enumeration;
mod extension;
mod function;
mod geometry;
mod hash;
mod hstore;
mod instance;
mod json;
mod math;
mod money;
mod network;
mod parameters;
mod place;
mod polymorphic;
mod portable;
mod range;
mod registry;
mod resolve;
mod search;
mod system;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod uuid;

pub use aggregate::Accumulator;
pub use batch::Operand;
pub use cast::{Cast, CastContext, can_coerce, cast, cast_in, convert, typmod_coercion};
pub use collate::sort_key;
pub use compare::Comparison;
pub use context::{Acting, Context, RESTRICTED_SEARCH_PATH, Session};
pub use extension::{AVAILABLE_EXTENSIONS, AvailableExtension, PLPGSQL_COMMENT, extension_of};
pub use function::{
    Body, Function, Host, Items, Pending, RowFn, SetFn, StartFn, Syntax, UserKind, Volatility, WaitingFn,
};
pub use hash::hash_value;
pub use instance::UserFunction;
pub use json::{JsonConstruct, JsonQuery};
pub use polymorphic::common_type;
pub use range::range_constructors;
pub use registry::{all_functions, declared_casts, function, functions, install, operators};
pub use resolve::{Call, Mismatch, Resolved, Source, resolve, resolve_operator};
pub use search::document_vector;
pub use system::{SERVER_VERSION, SERVER_VERSION_NUMBER};
pub use text::limit_memory;
pub use text::trigram;
