//! Names and types: from syntax to a logical plan.
