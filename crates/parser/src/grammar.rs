//! Calls PostgreSQL's grammar. `pg_query::parse` drops the position of an error and decodes trees of any depth, so
//! this module calls the C library that it links.

use std::ffi::{CStr, CString, c_char, c_int};

use prost::Message;
use prost::encoding::decode_varint;
use weft_types::{SqlError, SqlResult, SqlState, sql_error};

use crate::ast;

/// The deepest tree, in protobuf messages. A nested operator takes two.
pub const DEPTH_MAX: usize = 2100;

/// The stack that decoding or encoding one message may take. Unoptimised, a frame has room for every kind of node.
pub(crate) const STACK_BYTES_PER_LEVEL: usize = if cfg!(debug_assertions) { 256 << 10 } else { 32 << 10 };

#[repr(C)]
struct CError {
    message: *const c_char,
    function: *const c_char,
    file: *const c_char,
    line: c_int,
    /// In characters, from 1; 0 if there is none.
    position: c_int,
    context: *const c_char,
}

#[repr(C)]
struct CResult {
    tree_len: usize,
    tree: *const u8,
    stderr: *const c_char,
    error: *const CError,
}

unsafe extern "C" {
    fn pg_query_parse_protobuf(input: *const c_char) -> CResult;
    fn pg_query_free_protobuf_parse_result(result: CResult);
}

pub(crate) fn parse(sql: &str) -> SqlResult<Vec<ast::RawStmt>> {
    let input = CString::new(sql)
        .map_err(|_| sql_error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x00"))?;
    // SAFETY: the structs mirror pg_query.h. A result holds either an error with a message or a tree, and nothing
    // borrowed from it outlives the call that frees it.
    unsafe {
        let result = pg_query_parse_protobuf(input.as_ptr());
        let statements = match result.error.as_ref() {
            Some(error) => Err(grammar_error(sql, &CStr::from_ptr(error.message).to_string_lossy(), error.position)),
            None if result.tree_len == 0 => Ok(Vec::new()),
            None => decode(std::slice::from_raw_parts(result.tree, result.tree_len)),
        };
        pg_query_free_protobuf_parse_result(result);
        statements
    }
}

fn decode(tree: &[u8]) -> SqlResult<Vec<ast::RawStmt>> {
    let depth = depth_of(tree);
    if depth > DEPTH_MAX {
        return Err(SqlError::too_deep());
    }
    let stack_bytes = (depth + 1) * STACK_BYTES_PER_LEVEL;
    let decoded = stacker::maybe_grow(stack_bytes, stack_bytes, || ast::ParseResult::decode(tree));
    decoded.map(|result| result.stmts).map_err(|error| SqlError::internal(format!("unreadable parse tree: {error}")))
}

/// How deeply the messages nest, at most: with no schema at hand, a string that reads as a message counts as one.
fn depth_of(tree: &[u8]) -> usize {
    let (mut open, mut deepest) = (vec![tree], 0);
    while let Some(message) = open.last_mut() {
        match next_nested_field(message) {
            Some(nested) => open.push(nested),
            None => {
                deepest = deepest.max(open.len());
                open.pop();
            }
        }
    }
    deepest
}

fn next_nested_field<'a>(message: &mut &'a [u8]) -> Option<&'a [u8]> {
    while !message.is_empty() {
        match decode_varint(message).ok()? & 7 {
            0 => drop(decode_varint(message).ok()?),
            1 => *message = message.get(8..)?,
            2 => {
                let length = decode_varint(message).ok()?;
                return message.split_off(..length as usize);
            }
            5 => *message = message.get(4..)?,
            _ => break,
        }
    }
    None
}

/// The library keeps no SQLSTATE, so those that are not 42601 are told by their message.
const STATES: &[(&str, SqlState)] = &[
    ("stack depth limit exceeded", SqlState::STATEMENT_TOO_COMPLEX),
    ("nested too deeply", SqlState::STATEMENT_TOO_COMPLEX),
    ("memory exhausted", SqlState::STATEMENT_TOO_COMPLEX),
    ("invalid byte sequence", SqlState::CHARACTER_NOT_IN_REPERTOIRE),
    ("precision for type float", SqlState::INVALID_PARAMETER_VALUE),
    ("unrecognized partitioning strategy", SqlState::INVALID_PARAMETER_VALUE),
    ("column number must be in range", SqlState::INVALID_PARAMETER_VALUE),
    ("unrecognized JSON encoding", SqlState::INVALID_PARAMETER_VALUE),
    ("for hash partition provided more than once", SqlState::DUPLICATE_OBJECT),
    ("constraints cannot be altered", SqlState::FEATURE_NOT_SUPPORTED),
    ("constraint triggers cannot be marked", SqlState::FEATURE_NOT_SUPPORTED),
    ("is not implemented", SqlState::FEATURE_NOT_SUPPORTED),
    ("is no longer supported", SqlState::FEATURE_NOT_SUPPORTED),
    ("CONSTRAINT TRIGGER is not supported", SqlState::FEATURE_NOT_SUPPORTED),
    ("aggregates cannot have output arguments", SqlState::FEATURE_NOT_SUPPORTED),
    ("with a VARIADIC direct argument", SqlState::FEATURE_NOT_SUPPORTED),
    ("only string constants are supported", SqlState::FEATURE_NOT_SUPPORTED),
    ("\" is reserved", SqlState::RESERVED_NAME),
    ("frame start", SqlState::WINDOWING_ERROR),
    ("frame end", SqlState::WINDOWING_ERROR),
    ("not yet implemented", SqlState::FEATURE_NOT_SUPPORTED),
    ("constraints cannot be marked", SqlState::FEATURE_NOT_SUPPORTED),
    ("is only supported for ON DELETE", SqlState::FEATURE_NOT_SUPPORTED),
    ("IF NOT EXISTS cannot include schema elements", SqlState::FEATURE_NOT_SUPPORTED),
    ("not supported on recursive views", SqlState::FEATURE_NOT_SUPPORTED),
    ("cannot be used as a role name", SqlState::RESERVED_NAME),
];

fn grammar_error(sql: &str, message: &str, position: c_int) -> SqlError {
    // What follows "at or near" is the user's text, which may say anything.
    let cause = message.split(" at or near ").next().unwrap_or(message);
    let state = STATES.iter().find(|(words, _)| cause.contains(words)).map_or(SqlState::SYNTAX_ERROR, |entry| entry.1);
    if state == SqlState::STATEMENT_TOO_COMPLEX {
        return SqlError::too_deep();
    }
    let offset = |characters| sql.char_indices().nth(characters).map_or(sql.len(), |(offset, _)| offset) as i32;
    SqlError::new(state, message).at(usize::try_from(position - 1).map_or(-1, offset))
}
