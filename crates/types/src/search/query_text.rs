//! The text form of a query.

use std::fmt::{self, Write};

use super::scanner::Scanner;
use super::{Connective, LEXEME_BYTES_MAX, Partial, Query, Term, Weight, write_quoted};
use crate::{SqlResult, Type, sql_error};

/// How tightly `!` binds.
const NEGATION: u8 = 4;

impl Connective {
    fn precedence(self) -> u8 {
        match self {
            Connective::Or => 1,
            Connective::And => 2,
            Connective::Phrase(_) => 3,
        }
    }
}

/// What waits for the operand on its right.
enum Open {
    Parenthesis,
    Not,
    Join(Partial, Connective),
}

/// Gives `operand` to each open operator that binds at least as tightly as `precedence`.
fn close(open: &mut Vec<Open>, mut operand: Partial, precedence: u8) -> SqlResult<Partial> {
    let binds = |top: &mut Open| match top {
        Open::Parenthesis => false,
        Open::Not => true,
        Open::Join(_, connective) => connective.precedence() >= precedence,
    };
    while let Some(top) = open.pop_if(binds) {
        operand =
            if let Open::Join(left, connective) = top { left.join(connective, operand)? } else { operand.negated()? };
    }
    Ok(operand)
}

/// `expand` gives what each written term stands for.
pub fn parse_query(text: &str, mut expand: impl FnMut(Term) -> SqlResult<Partial>) -> SqlResult<Partial> {
    let (mut scanner, mut open) = (Scanner::new(Type::TsQuery, text), Vec::new());
    if !scanner.skip_spaces() {
        return Ok(Partial::default());
    }
    loop {
        if !scanner.skip_spaces() {
            return Err(scanner.error("no operand"));
        } else if let Some(symbol) = scanner.take_if(|next| matches!(next, '!' | '(')) {
            open.push(if symbol == '!' { Open::Not } else { Open::Parenthesis });
            continue;
        }
        let mut operand = expand(term(&mut scanner)?)?;
        while scanner.skip_spaces() && scanner.eat(')') {
            operand = close(&mut open, operand, 0)?;
            open.pop().ok_or_else(|| scanner.error("syntax error"))?;
        }
        if scanner.rest.is_empty() {
            let whole = close(&mut open, operand, 0)?;
            return if open.is_empty() { Ok(whole) } else { Err(scanner.error("syntax error")) };
        }
        let connective = connective(&mut scanner)?;
        let left = close(&mut open, operand, connective.precedence())?;
        open.push(Open::Join(left, connective));
    }
}

fn term(scanner: &mut Scanner) -> SqlResult<Term> {
    if scanner.peek() == Some(':') {
        return Err(scanner.error("syntax error"));
    }
    let mut term = Term { word: scanner.word()?, weights: 0, is_prefix: false };
    if scanner.eat(':') {
        while let Some(letter) = scanner.take_if(|next| next == '*' || Weight::from_letter(next).is_some()) {
            term.weights |= Weight::from_letter(letter).map_or(0, |weight| 1 << weight.0);
            term.is_prefix |= letter == '*';
        }
    }
    Ok(term)
}

fn connective(scanner: &mut Scanner) -> SqlResult<Connective> {
    match scanner.take_if(|_| true) {
        Some('&') => return Ok(Connective::And),
        Some('|') => return Ok(Connective::Or),
        Some('<') => {
            let distance = if scanner.eat('-') { Some(1) } else { scanner.number() };
            if let Some(phrase) = distance.map(|distance| Connective::phrase(distance.into())).transpose()?
                && scanner.eat('>')
            {
                return Ok(phrase);
            }
        }
        _ => {}
    }
    Err(scanner.error("syntax error"))
}

impl Partial {
    /// Takes each term as it is written.
    pub(crate) fn parse(text: &str) -> SqlResult<Partial> {
        parse_query(text, |term| match term.word.len() {
            0..=LEXEME_BYTES_MAX => Ok(Partial::term(term)),
            _ => Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "word is too long in tsquery: \"{text}\"")),
        })
    }
}

impl Query {
    /// In parentheses if it binds less tightly than `least`.
    fn write(&self, least: u8, out: &mut String) -> fmt::Result {
        match self {
            Query::Term(Term { word, weights, is_prefix }) => {
                write_quoted(word, out);
                out.extend((*weights != 0 || *is_prefix).then_some(':').into_iter().chain(is_prefix.then_some('*')));
                out.extend((0..4).rev().filter(|rank| weights >> rank & 1 == 1).map(|rank| Weight(rank).letter()));
            }
            Query::Not(operand) => {
                out.push('!');
                operand.write(NEGATION, out)?;
            }
            Query::Join(connective, sides) => {
                let own = connective.precedence();
                out.push_str(if own < least { "( " } else { "" });
                sides[0].write(own, out)?;
                match connective {
                    Connective::Or => out.push_str(" | "),
                    Connective::And => out.push_str(" & "),
                    Connective::Phrase(1) => out.push_str(" <-> "),
                    Connective::Phrase(distance) => write!(out, " <{distance}> ")?,
                }
                sides[1].write(own + u8::from(matches!(connective, Connective::Phrase(_))), out)?;
                out.push_str(if own < least { " )" } else { "" });
            }
        }
        Ok(())
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(0, &mut text)?;
        f.write_str(&text)
    }
}
