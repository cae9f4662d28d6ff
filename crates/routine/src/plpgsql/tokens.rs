//! The tokens of a body, as SQL's own scanner finds them.

use weft_parser::NodeEnum;
use weft_parser::ast::{ScanToken, Token, a_const};
use weft_types::{NAME_BYTES_MAX, SqlError, SqlResult, sql_error};

/// The words that cannot name a variable.
const RESERVED: [&str; 22] = [
    "all", "begin", "by", "case", "declare", "else", "end", "for", "foreach", "from", "if", "in", "into", "loop",
    "not", "null", "or", "then", "to", "using", "when", "while",
];

pub(super) struct Tokens<'a> {
    text: &'a str,
    all: Vec<ScanToken>,
    line_ends: Vec<usize>,
    pub position: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> SqlResult<Tokens<'a>> {
        let mut all = pg_query::scan_tokens(text).map_err(|error| sql_error!(SYNTAX_ERROR, "{error}"))?;
        all.retain(|token| !matches!(token.token(), Token::SqlComment | Token::CComment));
        Ok(Tokens { text, all, line_ends: text.match_indices('\n').map(|found| found.0).collect(), position: 0 })
    }

    fn offset(&self, position: usize) -> usize {
        self.all.get(position).map_or(self.text.len(), |token| token.start as usize)
    }

    pub fn line(&self) -> usize {
        self.line_ends.partition_point(|&end| end < self.offset(self.position)) + 1
    }

    /// Empty past the end.
    pub fn at(&self, position: usize) -> &'a str {
        self.all.get(position).map_or("", |token| &self.text[token.start as usize..token.end as usize])
    }

    pub fn peek(&self, ahead: usize) -> &'a str {
        self.at(self.position + ahead)
    }

    /// From the first token of the range to its last.
    pub fn slice(&self, range: std::ops::Range<usize>) -> &'a str {
        if range.is_empty() { "" } else { &self.text[self.offset(range.start)..self.all[range.end - 1].end as usize] }
    }

    /// Whether these words, which spaces separate, come next.
    pub fn is_at(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.peek(ahead).eq_ignore_ascii_case(word))
    }

    pub fn is_at_any(&self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.is_at(words))
    }

    pub fn eat(&mut self, words: &str) -> bool {
        let is_at = self.is_at(words);
        self.position += if is_at { words.split(' ').count() } else { 0 };
        is_at
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn expect(&mut self, words: &str) -> SqlResult<()> {
        words.split(' ').try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.error("syntax error")) })
    }

    pub fn error(&self, message: &str) -> SqlError {
        match self.peek(0) {
            "" => sql_error!(SYNTAX_ERROR, "{message} at end of input"),
            token => sql_error!(SYNTAX_ERROR, "{message} at or near \"{token}\""),
        }
    }

    pub fn is_at_string(&self) -> bool {
        self.all.get(self.position).is_some_and(|token| matches!(token.token(), Token::Sconst | Token::Usconst))
    }

    pub fn string(&mut self) -> SqlResult<String> {
        if self.is_at_string()
            && let Some(NodeEnum::AConst(constant)) = weft_parser::parse_expression(self.peek(0))?.node
            && let Some(a_const::Val::Sval(text)) = constant.val
        {
            self.position += 1;
            return Ok(text.sval);
        }
        Err(self.error("syntax error"))
    }

    /// The name that the token `ahead` is, if it can be one. `$1` is a name too.
    pub fn name_at(&self, ahead: usize) -> Option<String> {
        let (token, text) = (self.all.get(self.position + ahead)?, self.peek(ahead));
        let is_word = matches!(token.token(), Token::Ident | Token::Param) || token.keyword_kind != 0;
        let mut name = match text.strip_prefix('"') {
            Some(quoted) => quoted[..quoted.len() - 1].replace("\"\"", "\""),
            None => Some(text.to_ascii_lowercase()).filter(|word| is_word && !RESERVED.contains(&&**word))?,
        };
        name.truncate(name.floor_char_boundary(NAME_BYTES_MAX));
        Some(name)
    }

    pub fn name(&mut self) -> SqlResult<String> {
        let name = self.name_at(0).ok_or_else(|| self.error("syntax error"))?;
        self.position += 1;
        Ok(name)
    }

    /// The parts of the dotted name that comes next. They take twice as many tokens, less one.
    pub fn peek_dotted(&self) -> Vec<String> {
        let is_linked = |part: usize| part == 0 || self.peek(2 * part - 1) == ".";
        (0..).map_while(|part| self.name_at(2 * part).filter(|_| is_linked(part))).collect()
    }

    /// Passes on to the first of `ends` that is outside parentheses, and gives the tokens before it.
    pub fn until(&mut self, ends: &[&str]) -> SqlResult<std::ops::Range<usize>> {
        let (start, mut depth) = (self.position, 0);
        while depth > 0 || !self.is_at_any(ends) {
            match self.peek(0) {
                "(" | "[" => depth += 1,
                ")" | "]" if depth > 0 => depth -= 1,
                ")" | "]" => return Err(self.error("mismatched parentheses")),
                ";" | "" if depth > 0 => return Err(self.error("mismatched parentheses")),
                ";" | "" => {
                    return Err(sql_error!(
                        SYNTAX_ERROR,
                        "missing \"{}\" at end of SQL expression",
                        ends[0].to_uppercase()
                    ));
                }
                _ => {}
            }
            self.position += 1;
        }
        Ok(start..self.position)
    }
}
