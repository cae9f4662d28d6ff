use crate::{Numeric, SqlError, SqlResult, sql_error};

const SYMBOLS: [&str; 28] = [
    "&&", "||", "**", "<=", ">=", "==", "<>", "!=", "!", "<", ">", "?", "%", "$", ".", "[", "]", "{", "}", "(", ")",
    "@", ",", "*", "-", "+", "/", "=",
];

#[derive(Clone, PartialEq)]
pub(super) enum Token {
    Symbol(&'static str),
    Word(String),
    String(String),
    Variable(String),
    Integer(Numeric),
    Decimal(Numeric),
}

pub(super) fn syntax_error(problem: &str) -> SqlError {
    sql_error!(SYNTAX_ERROR, "{problem} of jsonpath input")
}

fn is_word_part(c: char) -> bool {
    !c.is_ascii_whitespace() && !"?%$.[]{}()|&!=<>@#,*:-+/\\\"".contains(c)
}

pub(super) fn tokens(mut text: &str) -> SqlResult<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_ascii_start();
        tokens.push(match text.as_bytes() {
            [] => return Ok(tokens),
            [b'/', b'*', ..] => {
                text = text[2..].split_once("*/").ok_or_else(|| syntax_error("unexpected end of comment at end"))?.1;
                continue;
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(&mut text)?,
            [b'"', ..] => Token::String(string(&mut text)?),
            [b'$', next, ..] if *next == b'"' || text[1..].starts_with(is_word_part) => {
                text = &text[1..];
                Token::Variable(string(&mut text)?)
            }
            _ if text.starts_with(|first| first == '\\' || is_word_part(first)) => Token::Word(string(&mut text)?),
            _ => {
                let symbol = SYMBOLS
                    .into_iter()
                    .find(|symbol| text.starts_with(symbol))
                    .ok_or_else(|| syntax_error("syntax error at a character"))?;
                text = &text[symbol.len()..];
                Token::Symbol(if symbol == "<>" { "!=" } else { symbol })
            }
        });
    }
}

/// How long the digits are at the start of `text`. An underscore may stand between two.
fn digits(text: &str, radix: u32) -> usize {
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(|&byte| char::from(byte).is_digit(radix));
    (0..).find(|&at| !(is_digit(at) || (at > 0 && text[at..].starts_with('_') && is_digit(at + 1)))).unwrap_or_default()
}

fn number(text: &mut &str) -> SqlResult<Token> {
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find(|(prefix, _)| text.get(..2).is_some_and(|own| own.eq_ignore_ascii_case(prefix)));
    let whole = match radix {
        Some((_, radix)) if digits(&text[2..], radix) > 0 => 2 + digits(&text[2..], radix),
        _ if text.starts_with('0') => 1,
        _ => digits(text, 10),
    };
    let mut end = whole;
    if radix.is_none() && text[end..].starts_with('.') {
        end += 1 + digits(&text[end + 1..], 10);
    }
    if let Some(exponent) = text[end..].strip_prefix(['e', 'E']).filter(|_| radix.is_none()) {
        let sign = usize::from(exponent.starts_with(['+', '-']));
        end += Some(digits(&exponent[sign..], 10)).filter(|&length| length > 0).map_or(0, |length| 1 + sign + length);
    }
    let (number, rest) = text.split_at(end);
    if let Some(junk) = rest.chars().next().filter(|&next| is_word_part(next)) {
        return Err(syntax_error(&format!("trailing junk after numeric literal at or near \"{number}{junk}\"")));
    }
    *text = rest;
    Ok(if end == whole { Token::Integer } else { Token::Decimal }(number.parse()?))
}

/// A quoted string or a bare word. Both take escapes.
fn string(text: &mut &str) -> SqlResult<String> {
    let is_quoted = text.starts_with('"');
    let (mut rest, mut units) = (&text[usize::from(is_quoted)..], Vec::new());
    loop {
        let mut chars = rest.chars();
        let code = match chars.next() {
            Some('\\') => escape(&mut rest)?,
            Some('"') if is_quoted => break *text = chars.as_str(),
            Some(c) if is_quoted || is_word_part(c) => {
                rest = chars.as_str();
                c as u32
            }
            None if is_quoted => return Err(syntax_error("unterminated quoted string at end")),
            _ => break *text = rest,
        };
        match (u16::try_from(code), char::from_u32(code)) {
            (Ok(0), _) => return Err(sql_error!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")),
            (Ok(unit), _) => units.push(unit),
            (_, Some(c)) => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
            _ => return Err(syntax_error("invalid Unicode code point")),
        }
    }
    String::from_utf16(&units)
        .map_err(|_| sql_error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type jsonpath"))
}

fn escape(rest: &mut &str) -> SqlResult<u32> {
    let mut chars = rest[1..].chars();
    let (letter, after) =
        (chars.next().ok_or_else(|| syntax_error("unexpected end after backslash at end"))?, chars.as_str());
    let (digits, after) = match letter {
        'u' if after.starts_with('{') => after[1..].split_once('}').filter(|(digits, _)| digits.len() <= 6),
        'u' => after.split_at_checked(4),
        'x' => after.split_at_checked(2),
        _ => {
            *rest = after;
            return Ok("bfnrtv".find(letter).map_or(letter as u32, |at| b"\x08\x0c\n\r\t\x0b"[at].into()));
        }
    }
    .unwrap_or_default();
    *rest = after;
    u32::from_str_radix(digits, 16)
        .ok()
        .filter(|_| !digits.starts_with('+'))
        .ok_or_else(|| syntax_error("invalid escape sequence"))
}
