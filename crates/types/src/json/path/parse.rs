use std::iter::Peekable;
use std::str::FromStr;

use super::lex::{Token, syntax_error, tokens};
use super::{COMPARISON_RANK, DEPTH_MAX, Expression, LAST_LEVEL, Path, SIGN_RANK, Step, rank, regex_flags};
use crate::{Numeric, SqlError, SqlResult, Type, sql_error};

const OPERATORS: [&str; 13] = ["||", "&&", "==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "%"];

/// Each method, with the most arguments that it takes.
const METHODS: [(&str, usize); 19] = [
    ("abs", 0),
    ("bigint", 0),
    ("boolean", 0),
    ("ceiling", 0),
    ("date", 0),
    ("datetime", 1),
    ("decimal", 2),
    ("double", 0),
    ("floor", 0),
    ("integer", 0),
    ("keyvalue", 0),
    ("number", 0),
    ("size", 0),
    ("string", 0),
    ("time", 1),
    ("time_tz", 1),
    ("timestamp", 1),
    ("timestamp_tz", 1),
    ("type", 0),
];

struct Parser {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    depth: usize,
    filters: usize,
    subscripts: usize,
}

impl FromStr for Path {
    type Err = SqlError;

    fn from_str(text: &str) -> SqlResult<Path> {
        let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), depth: 0, filters: 0, subscripts: 0 };
        if parser.tokens.peek().is_none() {
            return Err(crate::io::invalid_syntax(Type::JsonPath, text));
        }
        let is_strict = !parser.take("lax") && parser.take("strict");
        let root = parser.binary(0)?;
        if parser.tokens.peek().is_some() { Err(unexpected()) } else { Ok(Path { is_strict, root }) }
    }
}

fn unexpected() -> SqlError {
    syntax_error("syntax error at a token")
}

fn checked(expression: Expression, is_predicate: bool) -> SqlResult<Box<Expression>> {
    if expression.is_predicate() == is_predicate { Ok(Box::new(expression)) } else { Err(unexpected()) }
}

impl Parser {
    /// Takes a symbol, or a keyword in any case.
    fn take(&mut self, wanted: &str) -> bool {
        let is_wanted = |token: &Token| match token {
            Token::Symbol(symbol) => *symbol == wanted,
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            _ => false,
        };
        self.tokens.next_if(is_wanted).is_some()
    }

    fn expect(&mut self, wanted: &str) -> SqlResult<()> {
        if self.take(wanted) { Ok(()) } else { Err(unexpected()) }
    }

    fn string(&mut self) -> SqlResult<String> {
        if let Some(Token::String(text)) = self.tokens.next() { Ok(text) } else { Err(unexpected()) }
    }

    fn integer(&mut self) -> SqlResult<Numeric> {
        if let Some(Token::Integer(number)) = self.tokens.next() { Ok(number) } else { Err(unexpected()) }
    }

    fn deepen(&mut self) -> SqlResult<()> {
        self.depth += 1;
        if self.depth > DEPTH_MAX { Err(SqlError::too_deep()) } else { Ok(()) }
    }

    /// An expression whose operators all have at least this rank.
    fn binary(&mut self, least: u8) -> SqlResult<Expression> {
        let depth = self.depth;
        self.deepen()?;
        let mut left = self.unary()?;
        loop {
            left = if let Some(operator) =
                OPERATORS.into_iter().find(|operator| rank(operator) >= least && self.take(operator))
            {
                let joins_predicates = rank(operator) < COMPARISON_RANK;
                Expression::Binary(
                    operator,
                    checked(left, joins_predicates)?,
                    checked(self.binary(rank(operator) + 1)?, joins_predicates)?,
                )
            } else if least <= COMPARISON_RANK && self.take("starts") {
                self.expect("with")?;
                match self.tokens.next() {
                    Some(Token::String(text)) => {
                        Expression::Binary("starts with", checked(left, false)?, Box::new(Expression::String(text)))
                    }
                    Some(Token::Variable(name)) => {
                        Expression::Binary("starts with", checked(left, false)?, Box::new(Expression::Variable(name)))
                    }
                    _ => return Err(unexpected()),
                }
            } else if least <= COMPARISON_RANK && self.take("like_regex") {
                self.like_regex(checked(left, false)?)?
            } else {
                self.depth = depth;
                return Ok(left);
            };
            self.deepen()?;
        }
    }

    fn like_regex(&mut self, operand: Box<Expression>) -> SqlResult<Expression> {
        let (pattern, flags) = (self.string()?, if self.take("flag") { self.string()? } else { String::new() });
        if let Some(flag) = flags.chars().find(|&flag| !"ismxq".contains(flag)) {
            return Err(sql_error!(SYNTAX_ERROR, "invalid input syntax for type jsonpath")
                .detail(format!("Unrecognized flag character \"{flag}\" in LIKE_REGEX predicate.")));
        }
        if flags.contains('x') && !flags.contains('q') {
            return Err(sql_error!(
                FEATURE_NOT_SUPPORTED,
                "XQuery \"x\" flag (expanded regular expressions) is not implemented"
            ));
        }
        crate::regex::compile(&pattern, regex_flags(&flags)?)?;
        Ok(Expression::LikeRegex {
            operand,
            pattern,
            flags: "ismxq".chars().filter(|&flag| flags.contains(flag)).collect(),
        })
    }

    fn unary(&mut self) -> SqlResult<Expression> {
        if let Some(sign) = ["+", "-"].into_iter().find(|sign| self.take(sign)) {
            return Ok(match self.binary(SIGN_RANK)? {
                Expression::Number(number) => {
                    Expression::Number(if sign == "-" { Numeric::ZERO.sub(&number)? } else { number })
                }
                operand => Expression::Signed { is_negated: sign == "-", operand: checked(operand, false)? },
            });
        }
        if self.take("!") {
            return Ok(Expression::Not(checked(
                if self.take("exists") { self.exists()? } else { self.enclosed()? },
                true,
            )?));
        }
        if self.take("exists") {
            return self.exists();
        }
        let primary = if self.tokens.peek() == Some(&Token::Symbol("(")) { self.enclosed()? } else { self.primary()? };
        if self.take("is") {
            return self.expect("unknown").and(checked(primary, true)).map(Expression::IsUnknown);
        }
        let (head, mut steps) =
            if let Expression::Chain(head, steps) = primary { (head, steps) } else { (Box::new(primary), Vec::new()) };
        while let Some(step) = self.step()? {
            steps.push(step);
            self.deepen()?;
        }
        Ok(if steps.is_empty() { *head } else { Expression::Chain(head, steps) })
    }

    fn enclosed(&mut self) -> SqlResult<Expression> {
        self.expect("(")?;
        let inner = self.binary(0)?;
        self.expect(")").map(|()| inner)
    }

    fn exists(&mut self) -> SqlResult<Expression> {
        checked(self.enclosed()?, false).map(Expression::Exists)
    }

    fn primary(&mut self) -> SqlResult<Expression> {
        Ok(match self.tokens.next().ok_or_else(|| syntax_error("syntax error at end"))? {
            Token::String(text) => Expression::String(text),
            Token::Variable(name) => Expression::Variable(name),
            Token::Integer(number) | Token::Decimal(number) => Expression::Number(number),
            Token::Symbol("$") => Expression::Root,
            Token::Symbol("@") if self.filters == 0 => {
                return Err(sql_error!(SYNTAX_ERROR, "@ is not allowed in root expressions"));
            }
            Token::Symbol("@") => Expression::Current,
            Token::Word(word) if word == "null" => Expression::Null,
            Token::Word(word) if word == "true" || word == "false" => Expression::Bool(word == "true"),
            Token::Word(word) if word.eq_ignore_ascii_case("last") => match self.subscripts {
                0 => return Err(sql_error!(SYNTAX_ERROR, "LAST is allowed only in array subscripts")),
                _ => Expression::Last,
            },
            _ => return Err(unexpected()),
        })
    }

    fn step(&mut self) -> SqlResult<Option<Step>> {
        if self.take("?") {
            self.filters += 1;
            let predicate = checked(self.enclosed()?, true)?;
            self.filters -= 1;
            return Ok(Some(Step::Filter(*predicate)));
        }
        if self.take("[") {
            let step = if self.take("*") { Step::AnyElement } else { self.subscripts()? };
            return self.expect("]").map(|()| Some(step));
        }
        if !self.take(".") {
            return Ok(None);
        }
        Ok(Some(match self.tokens.next() {
            Some(Token::Symbol("*")) => Step::AnyKey,
            Some(Token::Symbol("**")) if self.take("{") => {
                let first = self.level()?;
                let last = if self.take("to") { self.level()? } else { first };
                self.expect("}").map(|()| Step::Descendants { first, last })?
            }
            Some(Token::Symbol("**")) => Step::Descendants { first: 0, last: LAST_LEVEL },
            Some(Token::Word(word)) if self.take("(") => self.method(&word)?,
            Some(Token::Word(key) | Token::String(key)) => Step::Key(key),
            _ => return Err(unexpected()),
        }))
    }

    fn level(&mut self) -> SqlResult<u32> {
        if self.take("last") { Ok(LAST_LEVEL) } else { Ok(self.integer()?.to_integer::<i32>(Type::Int4)? as u32) }
    }

    fn subscripts(&mut self) -> SqlResult<Step> {
        let mut subscripts = Vec::new();
        self.subscripts += 1;
        while subscripts.is_empty() || self.take(",") {
            let first = *checked(self.binary(0)?, false)?;
            subscripts.push((first, if self.take("to") { Some(*checked(self.binary(0)?, false)?) } else { None }));
        }
        self.subscripts -= 1;
        Ok(Step::Subscripts(subscripts))
    }

    fn method(&mut self, word: &str) -> SqlResult<Step> {
        let (name, most) =
            METHODS.into_iter().find(|method| method.0.eq_ignore_ascii_case(word)).ok_or_else(unexpected)?;
        let mut args = Vec::new();
        while !self.take(")") {
            if args.len() == most || (!args.is_empty() && !self.take(",")) {
                return Err(unexpected());
            }
            let is_negated = name == "decimal" && !self.take("+") && self.take("-");
            args.push(match name {
                "datetime" => Expression::String(self.string()?),
                _ => {
                    Expression::Number(if is_negated { Numeric::ZERO.sub(&self.integer()?)? } else { self.integer()? })
                }
            });
        }
        Ok(Step::Method(name, args))
    }
}
