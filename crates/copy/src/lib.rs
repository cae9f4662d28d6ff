//! The formats of COPY.
