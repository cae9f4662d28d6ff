//! The key space and the row format that every layer shares.
