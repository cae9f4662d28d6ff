//! SQL types, values and errors.
