//! Large plans on DataFusion's operators.
