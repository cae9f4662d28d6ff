//! PostgreSQL's functions, operators, casts and aggregates, each declared once.
//!
//! A declaration is one line of a `declare!` table: names, Rust argument and result types, and a body. From it come
//! the signature that the binder resolves overloads by, the function that row programs call, and the loop over Arrow
//! arrays. A declaration over `&Array` stands for one overload for each element type, so the binder meets no
//! polymorphism but [`Type::Any`](weft_types::Type::Any).
//!
//! # Invariants
//! - Arithmetic is checked, and no argument makes a function panic (`rows_and_batches_agree`).
//! - Row and batch evaluation give the same values and errors (`rows_and_batches_agree`).
//! - Merging partial aggregates gives what one pass does (`partial_aggregates_merge`).
//! - Text is compared and its case changed as in the C locale.

#[macro_use]
mod declare;

mod aggregate;
mod array;
mod batch;
mod cast;
mod compare;
mod context;
mod datetime;
mod function;
mod json;
mod math;
mod registry;
mod system;
mod template;
#[cfg(test)]
mod tests;
mod text;

pub use aggregate::Accumulator;
pub use batch::Operand;
pub use cast::{Cast, CastContext};
pub use compare::Comparison;
pub use context::{Context, Session};
pub use function::{Body, Function, Host, RowFn, SetFn, Volatility};
pub use registry::{all_functions, cast, function, functions, operators, typmod_coercion};
pub use system::{SERVER_VERSION, SERVER_VERSION_NUMBER};
