//! Functions, operators, casts and aggregates, each declared once.
