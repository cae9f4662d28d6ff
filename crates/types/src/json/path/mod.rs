//! The SQL/JSON path language. No path nests deeper than [`DEPTH_MAX`], which bounds every recursion over one.

mod lex;
mod parse;
mod print;

use crate::regex::Flags;
use crate::{Numeric, SqlResult};

const DEPTH_MAX: usize = 200;

/// The level of `**` that stands for the leaves, however deep.
pub const LAST_LEVEL: u32 = u32::MAX;

pub struct Path {
    pub is_strict: bool,
    pub root: Expression,
}

pub enum Expression {
    Null,
    Bool(bool),
    Number(Numeric),
    String(String),
    Variable(String),
    Root,
    Current,
    Last,
    /// A symbol, or `starts with`.
    Binary(&'static str, Box<Expression>, Box<Expression>),
    Signed {
        is_negated: bool,
        operand: Box<Expression>,
    },
    Not(Box<Expression>),
    IsUnknown(Box<Expression>),
    Exists(Box<Expression>),
    LikeRegex {
        operand: Box<Expression>,
        pattern: String,
        flags: String,
    },
    Chain(Box<Expression>, Vec<Step>),
}

pub enum Step {
    Key(String),
    AnyKey,
    AnyElement,
    /// Each is one subscript, or a first and a last.
    Subscripts(Vec<(Expression, Option<Expression>)>),
    Descendants {
        first: u32,
        last: u32,
    },
    Filter(Expression),
    Method(&'static str, Vec<Expression>),
}

/// How tightly a binary operator binds.
fn rank(operator: &str) -> u8 {
    match operator {
        "||" => 0,
        "&&" => 1,
        "+" | "-" => 3,
        "*" | "/" | "%" => 4,
        _ => COMPARISON_RANK,
    }
}

const COMPARISON_RANK: u8 = 2;
const SIGN_RANK: u8 = 5;

impl Expression {
    /// Whether it is true, false or unknown, and not a sequence of items.
    pub fn is_predicate(&self) -> bool {
        match self {
            Expression::Binary(operator, ..) => rank(operator) <= COMPARISON_RANK,
            _ => matches!(
                self,
                Expression::Not(_) | Expression::IsUnknown(_) | Expression::Exists(_) | Expression::LikeRegex { .. }
            ),
        }
    }
}

/// What the flags of `like_regex` ask of the matcher.
pub fn regex_flags(flags: &str) -> SqlResult<Flags> {
    let newlines = match (flags.contains('s'), flags.contains('m')) {
        (false, false) => 'p',
        (false, true) => 'n',
        (true, false) => 's',
        (true, true) => 'w',
    };
    Flags::parse(&flags.chars().filter(|flag| "iq".contains(*flag)).chain([newlines]).collect::<String>())
}
