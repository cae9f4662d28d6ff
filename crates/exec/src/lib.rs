//! Row programs.
