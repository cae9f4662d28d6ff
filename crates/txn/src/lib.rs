//! Transactions as a session sees them.
