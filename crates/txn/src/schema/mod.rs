//! Lets nodes cache definitions, and schema changes take PostgreSQL's table locks across the cluster.
//!
//! A process that caches definitions has a *lease* row, and its transactions commit only below the lease's end. A
//! schema change *recalls* each table from every lease holder, which keeps new users off it and waits for the present
//! ones. Just before it commits it *announces* itself to all holders, which then stop trusting their cached version
//! until it has ended. Its commit validates that the set of holders is still the same. A holder that cannot be reached
//! loses its row once the lease has run out, and with it every transaction that it had begun.
//!
//! So no transaction commits at a timestamp at which a definition that it used has been replaced.

mod lease;
mod recall;
mod registry;

pub(crate) use lease::CatalogView;
pub use registry::Access;
pub(crate) use registry::Registry;
