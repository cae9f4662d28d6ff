//! Binds a query that is only being defined, such as a view's. Nothing in it is evaluated, not even a constant.

use weft_binder::{Loose, ResultColumn};
use weft_parser::ast;
use weft_types::{Oid, SqlResult};

use crate::Request;

pub struct Description {
    pub columns: Vec<ResultColumn>,
    /// The objects that the text itself names.
    pub objects: Vec<Oid>,
    /// The relations and slots of the columns that the text itself names.
    pub columns_used: Vec<(Oid, usize)>,
    pub loose_tokens: Vec<(i32, Loose)>,
}

pub fn describe(node: &ast::Node, request: &Request) -> SqlResult<Description> {
    let bound = weft_binder::bind_statement(node, request.environment())?;
    let (columns, usage) =
        (bound.results.into_iter().flatten().map(|result| result.1).collect(), bound.definitions.usage);
    // Dropping a plan recurses as deep as the statement is large.
    crate::plan::with_stack_for(bound.definitions.size, || drop(bound.plan));
    Ok(Description { columns, objects: usage.relations, columns_used: usage.columns, loose_tokens: usage.loose_tokens })
}
