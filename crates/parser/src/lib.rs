//! PostgreSQL's grammar with Weft's clauses.
