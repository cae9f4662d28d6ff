//! Definitions of databases, tables, indexes and sequences.
