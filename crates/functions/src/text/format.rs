//! Functions that join values of any types into text.

use weft_types::{SqlError, SqlResult, Type, Value, quote_identifier, quote_literal, sql_error};

use super::check_length;
use super::string::length;
use crate::Context;
use crate::declare::Rest;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["concat"] (args: Rest) -> String, Stable cx = join("", args.0, cx)?;
        scalar ["concat_ws"] (separator: &str, args: Rest) -> String, Stable cx = join(separator, args.0, cx)?;
        scalar ["format"] (template: &str) -> String, Stable cx = format(template, &[], cx)?;
        scalar ["format"] (template: &str, args: Rest) -> String, Stable cx = format(template, args.0, cx)?;
    }
}

fn join(separator: &str, args: &[Value], context: &Context) -> SqlResult<String> {
    let texts: Vec<_> = args.iter().filter(|arg| !arg.is_null()).map(|arg| arg.to_text(&context.style)).collect();
    check_length(texts.iter().map(|text| text.len() + separator.len()).sum())?;
    Ok(texts.join(separator))
}

fn invalid(message: &str) -> SqlError {
    sql_error!(INVALID_PARAMETER_VALUE, "{message}")
}

/// A template being read: `%[position$][-][width]type`.
struct Template<'a> {
    rest: &'a str,
    args: &'a [Value],
    next_arg: usize,
}

impl<'a> Template<'a> {
    fn take(&mut self, wanted: char) -> bool {
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> SqlResult<Option<i32>> {
        let (digits, rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        self.rest = rest;
        let number = (!digits.is_empty()).then(|| digits.parse()).transpose();
        number.map_err(|_| sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "number is out of range"))
    }

    fn position(&mut self) -> SqlResult<Option<i32>> {
        let start = self.rest;
        match self.number()? {
            Some(0) if self.take('$') => Err(invalid("format specifies argument 0, but arguments are numbered from 1")),
            Some(position) if self.take('$') => Ok(Some(position)),
            _ => {
                self.rest = start;
                Ok(None)
            }
        }
    }

    fn argument(&mut self, position: Option<i32>) -> SqlResult<&'a Value> {
        self.next_arg = position.map_or(self.next_arg + 1, |position| position as usize);
        self.args.get(self.next_arg - 1).ok_or_else(|| invalid("too few arguments for format()"))
    }

    /// Reads what follows a `%`, and gives the text that it stands for.
    fn specifier(&mut self, context: &Context) -> SqlResult<String> {
        let (position, mut is_left) = (self.position()?, false);
        while self.take('-') {
            is_left = true;
        }
        let width = if self.take('*') {
            let position = self.position()?;
            let width = Some(self.argument(position)?).filter(|width| !width.is_null()).map(Value::to_string);
            Value::parse(Type::Int4, width.as_deref().unwrap_or("0"), &context.style)?.as_i64().unwrap_or(0)
        } else {
            self.number()?.unwrap_or(0).into()
        };
        let hint = "For a single \"%\" use \"%%\".";
        let kind =
            self.rest.chars().next().ok_or_else(|| invalid("unterminated format() type specifier").hint(hint))?;
        if !"sIL".contains(kind) {
            return Err(invalid(&format!("unrecognized format() type specifier \"{kind}\"")).hint(hint));
        }
        self.take(kind);
        let value = self.argument(position)?;
        let text = match (kind, value.to_text(&context.style)) {
            ('I', _) if value.is_null() => {
                return Err(sql_error!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier"));
            }
            ('I', text) => quote_identifier(&text).into(),
            ('L', _) if value.is_null() => "NULL".into(),
            ('L', text) => quote_literal(&text),
            (_, text) => text,
        };
        check_length(width.unsigned_abs() as usize)?;
        let padding = " ".repeat((width.abs() - i64::from(length(&text))).max(0) as usize);
        Ok(if is_left || width < 0 { text + &padding } else { padding + &text })
    }
}

fn format(template: &str, args: &[Value], context: &Context) -> SqlResult<String> {
    let (mut template, mut text) = (Template { rest: template, args, next_arg: 0 }, String::new());
    while let Some((plain, rest)) = template.rest.split_once('%') {
        template.rest = rest;
        text += plain;
        text += &if template.take('%') { "%".into() } else { template.specifier(context)? };
        check_length(text.len())?;
    }
    Ok(text + template.rest)
}
