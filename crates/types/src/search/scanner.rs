//! What the text forms of vectors and queries share: words, bare or quoted.

use crate::{SqlError, SqlResult, Type, sql_error};

pub(super) struct Scanner<'a> {
    ty: Type,
    whole: &'a str,
    pub rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub fn new(ty: Type, text: &'a str) -> Scanner<'a> {
        Scanner { ty, whole: text, rest: text }
    }

    pub fn error(&self, what: &str) -> SqlError {
        sql_error!(SYNTAX_ERROR, "{what} in {}: \"{}\"", self.ty, self.whole)
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn take_if(&mut self, test: impl Fn(char) -> bool) -> Option<char> {
        let taken = self.peek().filter(|&next| test(next))?;
        self.rest = &self.rest[taken.len_utf8()..];
        Some(taken)
    }

    pub fn eat(&mut self, wanted: char) -> bool {
        self.take_if(|next| next == wanted).is_some()
    }

    /// Tells whether anything is left.
    pub fn skip_spaces(&mut self) -> bool {
        self.rest = self.rest.trim_ascii_start();
        !self.rest.is_empty()
    }

    /// A number, which stops growing where it no longer fits.
    pub fn number(&mut self) -> Option<u32> {
        let digits = std::iter::from_fn(|| self.take_if(|next| next.is_ascii_digit())?.to_digit(10));
        digits.reduce(|number, digit| number.saturating_mul(10).saturating_add(digit))
    }

    pub fn word(&mut self) -> SqlResult<String> {
        let (is_quoted, is_query, mut word) = (self.eat('\''), self.ty == Type::TsQuery, String::new());
        loop {
            let is_first = word.is_empty();
            let ends = |next: char| {
                next.is_ascii_whitespace() || (next == ':' && !is_first) || (is_query && "!&|()<".contains(next))
            };
            match self.take_if(|next| is_quoted || !ends(next)) {
                Some('\\') => word
                    .push(self.take_if(|_| true).ok_or_else(|| {
                        sql_error!(SYNTAX_ERROR, "there is no escaped character: \"{}\"", self.whole)
                    })?),
                Some('\'') if is_quoted && !self.eat('\'') => break,
                Some(next) => word.push(next),
                None if is_quoted => return Err(self.error("syntax error")),
                None => break,
            }
        }
        if word.is_empty() { Err(self.error("syntax error")) } else { Ok(word) }
    }
}
