//! Bracket expressions, and the classes of characters in the C locale.

use crate::SqlResult;

use super::parse::{Escape, Parser};
use super::tree::Set;
use super::{Flavor, invalid};

pub(super) fn class(name: &str) -> SqlResult<Set> {
    let test: fn(&u8) -> bool = match name {
        "alnum" => u8::is_ascii_alphanumeric,
        "alpha" => u8::is_ascii_alphabetic,
        "ascii" => u8::is_ascii,
        "blank" => |byte| b" \t".contains(byte),
        "cntrl" => u8::is_ascii_control,
        "digit" => u8::is_ascii_digit,
        "graph" => u8::is_ascii_graphic,
        "lower" => u8::is_ascii_lowercase,
        "print" => |byte| matches!(byte, b' '..=b'~'),
        "punct" => u8::is_ascii_punctuation,
        "space" => |byte| matches!(byte, b' ' | b'\t'..=b'\r'),
        "upper" => u8::is_ascii_uppercase,
        "word" => |byte| byte.is_ascii_alphanumeric() || *byte == b'_',
        "xdigit" => u8::is_ascii_hexdigit,
        _ => return Err(invalid("invalid character class")),
    };
    Ok(Set::of((0..128).filter(test).map(|byte| (byte.into(), byte.into()))))
}

impl Parser<'_> {
    /// Reads what follows a `[`.
    pub(super) fn bracket(&mut self) -> SqlResult<Set> {
        let (is_negated, mut ranges) = (self.take("^"), Vec::new());
        while ranges.is_empty() || !self.take("]") {
            match (self.member()?, !self.rest.starts_with("-]") && self.take("-")) {
                (Escape::Character(first), true) => match self.member()? {
                    Escape::Character(last) if first <= last => ranges.push((first, last)),
                    _ => return Err(invalid("invalid character range")),
                },
                (Escape::Character(only), false) => ranges.push((only, only)),
                (Escape::Class(set), false) => ranges.extend(set.ranges()),
                (Escape::Class(_), true) => return Err(invalid("invalid character range")),
                (Escape::Other(_), _) => return Err(invalid("invalid escape \\ sequence")),
            }
        }
        let set = if self.flags.ignores_case { Set::of(ranges).in_any_case() } else { Set::of(ranges) };
        Ok(if is_negated { self.negated(&set) } else { set })
    }

    fn member(&mut self) -> SqlResult<Escape> {
        let unbalanced = || invalid("brackets [] not balanced");
        if let Some((_, close)) =
            [("[:", ":]"), ("[.", ".]"), ("[=", "=]")].into_iter().find(|(open, _)| self.take(open))
        {
            let (name, rest) = self.rest.split_once(close).ok_or_else(unbalanced)?;
            self.rest = rest;
            return match name.parse::<char>() {
                _ if close == ":]" => class(name).map(Escape::Class),
                Ok(only) => Ok(Escape::Character(only as u32)),
                Err(_) => Err(invalid("invalid collating element")),
            };
        }
        match self.next().ok_or_else(unbalanced)? {
            '\\' if self.flags.flavor == Flavor::Advanced => self.escape(),
            other => Ok(Escape::Character(other as u32)),
        }
    }
}
