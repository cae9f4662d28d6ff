//! A cursor over the tokens of one statement, for the clauses that are parsed by hand.

use std::ops::Range;

use weft_types::{SqlError, SqlResult, sql_error};

use crate::ast::{self, KeywordKind, ScanToken, Token};

const IDENTIFIER_BYTES_MAX: usize = 63;

/// The tokens of a text without its comments, or `None` if it does not scan.
pub(crate) fn scan(sql: &str) -> Option<Vec<ScanToken>> {
    let mut tokens = pg_query::scan_tokens(sql).ok()?;
    tokens.retain(|token| !matches!(token.token(), Token::SqlComment | Token::CComment));
    Some(tokens)
}

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    sql: &'a str,
    tokens: &'a [ScanToken],
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(sql: &'a str, tokens: &'a [ScanToken]) -> Cursor<'a> {
        Cursor { sql, tokens, position: 0 }
    }

    pub fn is_at_end(&self) -> bool {
        self.position >= self.tokens.len()
    }

    /// Where the next token starts, or the last one ends.
    pub fn offset(&self) -> usize {
        self.tokens.get(self.position).map_or_else(|| self.end(), |token| token.start as usize)
    }

    pub fn end(&self) -> usize {
        self.tokens.last().map_or(0, |token| token.end as usize)
    }

    /// The bytes that were passed since the cursor was `earlier`.
    pub fn since(&self, earlier: Cursor) -> Range<usize> {
        earlier.offset()..self.tokens[self.position - 1].end as usize
    }

    fn peek(&self, ahead: usize) -> &'a str {
        self.tokens.get(self.position + ahead).map_or("", |token| &self.sql[token.start as usize..token.end as usize])
    }

    /// Whether these bare words or punctuation marks come next.
    pub fn is_at(&self, words: &[&str]) -> bool {
        words.iter().enumerate().all(|(ahead, word)| self.peek(ahead).eq_ignore_ascii_case(word))
    }

    pub fn eat(&mut self, words: &[&str]) -> bool {
        let is_at = self.is_at(words);
        self.position += if is_at { words.len() } else { 0 };
        is_at
    }

    pub fn eat_any(&mut self, words: &[&str]) -> bool {
        words.iter().any(|word| self.eat(&[word]))
    }

    pub fn expect(&mut self, words: &[&str]) -> SqlResult<()> {
        words.iter().try_for_each(|word| if self.eat(&[word]) { Ok(()) } else { Err(self.error()) })
    }

    pub fn advance(&mut self) {
        self.position += 1;
    }

    /// Passes one token, or all of a group in parentheses. Gives the comma that ends the group's list, if one does.
    pub fn skip(&mut self) -> Option<Range<usize>> {
        let mut depth = 0;
        loop {
            let before = *self;
            let has_trailing_comma = depth == 1 && self.is_at(&[",", ")"]);
            depth += i64::from(self.is_at(&["("])) - i64::from(self.is_at(&[")"]));
            self.position += 1;
            if has_trailing_comma {
                let comma = self.since(before);
                self.position += 1;
                return Some(comma);
            }
            if depth <= 0 || self.is_at_end() {
                return None;
            }
        }
    }

    pub fn is_at_identifier(&self) -> bool {
        self.tokens.get(self.position).is_some_and(|token| {
            token.token() == Token::Ident
                || matches!(token.keyword_kind(), KeywordKind::UnreservedKeyword | KeywordKind::ColNameKeyword)
        })
    }

    pub fn identifier(&mut self) -> SqlResult<String> {
        if !self.is_at_identifier() {
            return Err(self.error());
        }
        self.label().ok_or_else(|| self.error())
    }

    /// An identifier, or any keyword.
    pub fn label(&mut self) -> Option<String> {
        let token = self.tokens.get(self.position)?;
        if token.token() != Token::Ident && token.keyword_kind() == KeywordKind::NoKeyword {
            return None;
        }
        let text = self.peek(0);
        self.advance();
        let mut name = match text.strip_prefix('"') {
            Some(quoted) => quoted[..quoted.len() - 1].replace("\"\"", "\""),
            None => text.to_ascii_lowercase(),
        };
        name.truncate(name.floor_char_boundary(IDENTIFIER_BYTES_MAX));
        Some(name)
    }

    pub fn relation_name(&mut self) -> SqlResult<ast::RangeVar> {
        let location = self.offset() as i32;
        let mut name = ast::RangeVar { relname: self.identifier()?, location, inh: true, ..Default::default() };
        while name.catalogname.is_empty() && self.eat(&["."]) {
            let schema = std::mem::replace(&mut name.relname, self.identifier()?);
            name.catalogname = std::mem::replace(&mut name.schemaname, schema);
        }
        Ok(name)
    }

    /// A syntax error at the next token.
    pub fn error(&self) -> SqlError {
        let error = match self.peek(0) {
            "" => sql_error!(SYNTAX_ERROR, "syntax error at end of input"),
            token => sql_error!(SYNTAX_ERROR, "syntax error at or near \"{token}\""),
        };
        error.at(self.offset() as i32)
    }
}
