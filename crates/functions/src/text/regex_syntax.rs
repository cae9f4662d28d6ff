//! Translates PostgreSQL's regular expressions into the matcher's syntax, and SIMILAR TO patterns into PostgreSQL's.

use weft_types::{SqlError, SqlResult, sql_error};

const WORD: &str = "0-9A-Za-z_";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Flags {
    pub(super) ignores_case: bool,
    pub(super) is_global: bool,
    /// `.` and negated brackets do not match a newline.
    stops_at_newline: bool,
    /// `^` and `$` match at each newline.
    anchors_at_newline: bool,
    ignores_space: bool,
    is_literal: bool,
}

impl Flags {
    pub(super) fn parse(letters: &str) -> SqlResult<Flags> {
        Flags::default().with(letters)
    }

    fn with(mut self, letters: &str) -> SqlResult<Flags> {
        for letter in letters.chars() {
            match letter {
                'g' => self.is_global = true,
                'i' | 'c' => self.ignores_case = letter == 'i',
                'x' | 't' => self.ignores_space = letter == 'x',
                'q' => self.is_literal = true,
                'm' | 'n' | 'p' | 's' | 'w' => {
                    (self.stops_at_newline, self.anchors_at_newline) = ("mnp".contains(letter), "mnw".contains(letter));
                }
                'b' | 'e' => return Err(SqlError::unsupported(format_args!("regular expression option \"{letter}\""))),
                _ => {
                    return Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{letter}\""));
                }
            }
        }
        Ok(self)
    }
}

pub(super) fn invalid(problem: impl std::fmt::Display) -> SqlError {
    sql_error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {problem}")
}

struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    out: String,
}

pub(super) fn translate(mut pattern: &str, mut flags: Flags) -> SqlResult<String> {
    if !flags.is_literal {
        flags.is_literal = pattern.starts_with("***=");
        pattern = pattern.strip_prefix("***=").or(pattern.strip_prefix("***:")).unwrap_or(pattern);
    }
    if let Some((letters, rest)) = pattern.strip_prefix("(?").and_then(|options| options.split_once(')'))
        && letters.starts_with(|first: char| first.is_ascii_alphabetic())
        && !flags.is_literal
    {
        (flags, pattern) = (flags.with(letters).map_err(|_| invalid("invalid embedded option"))?, rest);
    }
    let modes = [(flags.ignores_case, "(?i)"), (!flags.stops_at_newline, "(?s)"), (flags.anchors_at_newline, "(?m)")];
    let out = modes.into_iter().filter(|(is_set, _)| *is_set).map(|(_, mode)| mode).collect();
    let mut translator = Translator { rest: pattern, flags, out };
    while let Some(next) = translator.next() {
        translator.atom(next)?;
    }
    Ok(translator.out)
}

impl Translator<'_> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        chars.next().inspect(|_| self.rest = chars.as_str())
    }

    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn literal(&mut self, c: char) {
        if c.is_alphanumeric() { self.out.push(c) } else { self.out += &format!("\\x{{{:x}}}", u32::from(c)) }
    }

    fn skip_past(&mut self, end: char) {
        self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
    }

    fn atom(&mut self, first: char) -> SqlResult<()> {
        match first {
            _ if self.flags.is_literal => self.literal(first),
            _ if self.flags.ignores_space && first.is_whitespace() => {}
            '#' if self.flags.ignores_space => self.skip_past('\n'),
            '(' if self.take("?#") => self.skip_past(')'),
            '(' if self.take("?") => {
                let kind = [":", "=", "!", "<=", "<!"].into_iter().find(|kind| self.take(kind));
                self.out += &format!("(?{}", kind.ok_or_else(|| invalid("quantifier operand invalid"))?);
            }
            '[' if self.take("[:<:]]") => self.escape('m', false)?,
            '[' if self.take("[:>:]]") => self.escape('M', false)?,
            '[' => self.bracket()?,
            '\\' => self.backslash(false)?,
            '{' if self.rest.starts_with(|next: char| next.is_ascii_digit()) => {
                let (counts, rest) = self.rest.split_once('}').ok_or_else(|| invalid("braces {} not balanced"))?;
                let bounds: Result<Vec<u8>, _> = counts.trim_end_matches(',').split(',').map(str::parse).collect();
                if !bounds.is_ok_and(|bounds| bounds.len() <= 2 && bounds.is_sorted()) {
                    return Err(invalid("invalid repetition count(s)"));
                }
                self.out += &format!("{{{counts}}}");
                self.rest = rest;
                self.end_quantifier()?;
            }
            '*' | '+' | '?' => {
                self.out.push(first);
                self.end_quantifier()?;
            }
            '(' | ')' | '|' | '.' | '^' | '$' => self.out.push(first),
            _ => self.literal(first),
        }
        Ok(())
    }

    fn end_quantifier(&mut self) -> SqlResult<()> {
        if self.take("?") {
            self.out.push('?');
        }
        if self.rest.starts_with(['*', '+', '?']) { Err(invalid("quantifier operand invalid")) } else { Ok(()) }
    }

    fn bracket(&mut self) -> SqlResult<()> {
        let is_negated = self.take("^");
        self.out += match (is_negated, self.flags.stops_at_newline) {
            (false, _) => "[",
            (true, false) => "[^",
            (true, true) => "[^\\n",
        };
        let start = self.out.len();
        loop {
            let is_first = self.out.len() == start;
            match self.next().ok_or_else(|| invalid("brackets [] not balanced"))? {
                ']' if !is_first => break,
                '-' if !is_first && !self.rest.starts_with(']') => self.out.push('-'),
                '[' if self.take(":") => {
                    let (class, rest) =
                        self.rest.split_once(":]").ok_or_else(|| invalid("brackets [] not balanced"))?;
                    let known = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
                    known.split(' ').find(|&name| name == class).ok_or_else(|| invalid("invalid character class"))?;
                    self.out += &format!("[:{class}:]");
                    self.rest = rest;
                }
                '[' if self.rest.starts_with(['.', '=']) => return Err(SqlError::unsupported("a collating element")),
                '\\' => self.backslash(true)?,
                other => self.literal(other),
            }
        }
        self.out.push(']');
        Ok(())
    }

    fn backslash(&mut self, in_bracket: bool) -> SqlResult<()> {
        let letter = self.next().ok_or_else(|| invalid("invalid escape \\ sequence"))?;
        self.escape(letter, in_bracket)
    }

    fn escape(&mut self, letter: char, in_bracket: bool) -> SqlResult<()> {
        let (word, not) = (format!("[{WORD}]"), if letter.is_ascii_uppercase() { "^" } else { "" });
        let (start, end) = (format!("(?<!{word})(?={word})"), format!("(?<={word})(?!{word})"));
        let translated = match letter {
            'd' | 'D' => format!("[{not}0-9]"),
            's' | 'S' => format!("[{not}[:space:]]"),
            'w' | 'W' => format!("[{not}{WORD}]"),
            'A' if !in_bracket => "\\A".into(),
            'Z' if !in_bracket => "\\z".into(),
            'm' if !in_bracket => start,
            'M' if !in_bracket => end,
            'y' if !in_bracket => format!("(?:{start}|{end})"),
            'Y' if !in_bracket => format!("(?!{start}|{end})"),
            '1'..='9' if !in_bracket => format!("\\{letter}"),
            _ => {
                let escaped = self.escaped_character(letter).ok_or_else(|| invalid("invalid escape \\ sequence"))?;
                self.literal(escaped);
                return Ok(());
            }
        };
        self.out += &translated;
        Ok(())
    }

    fn escaped_character(&mut self, letter: char) -> Option<char> {
        let (radix, digits_max) = match letter {
            'c' => return self.next().map(|next| char::from(next as u8 & 0x1f)),
            '0' => (8, 2),
            'u' => (16, 4),
            'U' | 'x' => (16, 8),
            _ if !letter.is_ascii_alphanumeric() => return Some(letter),
            _ => return "\x07\x08\\\x1b\x0c\n\r\t\x0b".chars().nth("abBefnrtv".find(letter)?),
        };
        let length = self.rest.chars().take(digits_max).take_while(|digit| digit.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        if letter == '0' && digits.is_empty() {
            Some('\0')
        } else {
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)
        }
    }
}

/// The regular expression for a SIMILAR TO pattern. Its one group is the part between escaped double quotes.
pub(super) fn from_similar(pattern: &str, escape: Option<char>) -> SqlResult<String> {
    let (mut out, mut chars) = (String::from("^(?:"), pattern.chars());
    let (mut separators, mut bracket_depth) = ([")(", ")(?:"].into_iter(), 0);
    while let Some(next) = chars.next() {
        match next {
            _ if Some(next) == escape => match chars.next() {
                Some('"') if bracket_depth == 0 => {
                    let problem = "SQL regular expression may not contain more than two escape-double-quote separators";
                    out += separators.next().ok_or_else(|| sql_error!(INVALID_USE_OF_ESCAPE_CHARACTER, "{problem}"))?;
                }
                escaped => out.extend(escaped.into_iter().flat_map(|escaped| ['\\', escaped])),
            },
            '\\' => out += "\\\\",
            _ if bracket_depth > 0 || next == '[' => {
                let is_first = bracket_depth == 1 && (out.ends_with('[') || out.ends_with("[^"));
                bracket_depth += i32::from(next == '[') - i32::from(next == ']' && !is_first);
                out.push(next);
            }
            // The part before the first separator matches as little as it can.
            '%' => out += if separators.len() == 2 { ".*?" } else { ".*" },
            '*' | '+' if separators.len() == 2 => out.extend([next, '?']),
            '_' => out.push('.'),
            '(' => out += "(?:",
            '.' | '^' | '$' => out.extend(['\\', next]),
            _ => out.push(next),
        }
    }
    Ok(out + ")$")
}
