//! Runs sqllogictest files against any PostgreSQL server.

fn main() {}
