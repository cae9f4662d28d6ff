use std::fmt::{Display, Formatter, Result};

use super::{Expression, LAST_LEVEL, Path, SIGN_RANK, Step, rank};

/// An expression, and whether it needs parentheses if it is an operation.
struct Shown<'a>(&'a Expression, bool);

fn quoted(text: &str) -> String {
    let mut out = Vec::new();
    crate::json::write_string(text, &mut out);
    String::from_utf8_lossy(&out).into()
}

/// An operand of an operator of rank `outer`.
fn operand(expression: &Expression, outer: u8) -> Shown<'_> {
    let own = match expression {
        Expression::Binary(operator, ..) => rank(operator),
        Expression::Signed { .. } => SIGN_RANK,
        _ => SIGN_RANK + 1,
    };
    Shown(expression, own <= outer)
}

impl Display for Path {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}{}", if self.is_strict { "strict " } else { "" }, Shown(&self.root, true))
    }
}

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (open, close) = if self.1 { ("(", ")") } else { ("", "") };
        match self.0 {
            Expression::Null => f.write_str("null"),
            Expression::Bool(truth) => write!(f, "{truth}"),
            Expression::Number(number) => write!(f, "{number}"),
            Expression::String(text) => f.write_str(&quoted(text)),
            Expression::Variable(name) => write!(f, "${}", quoted(name)),
            Expression::Root => f.write_str("$"),
            Expression::Current => f.write_str("@"),
            Expression::Last => f.write_str("last"),
            Expression::Binary(operator, a, b) => {
                write!(f, "{open}{} {operator} {}{close}", operand(a, rank(operator)), operand(b, rank(operator)))
            }
            Expression::Signed { is_negated, operand: inner } => {
                write!(f, "{open}{}{}{close}", if *is_negated { '-' } else { '+' }, operand(inner, SIGN_RANK))
            }
            Expression::Not(inner) => write!(f, "!({})", Shown(inner, false)),
            Expression::IsUnknown(inner) => write!(f, "({}) is unknown", Shown(inner, false)),
            Expression::Exists(inner) => write!(f, "exists ({})", Shown(inner, false)),
            Expression::LikeRegex { operand, pattern, flags } => {
                let flags = if flags.is_empty() { String::new() } else { format!(" flag \"{flags}\"") };
                write!(f, "{open}{} like_regex {}{flags}{close}", Shown(operand, true), quoted(pattern))
            }
            Expression::Chain(head, steps) => {
                match **head {
                    Expression::Number(_) | Expression::Not(_) | Expression::IsUnknown(_) | Expression::Exists(_) => {
                        write!(f, "({})", Shown(head, false))?
                    }
                    _ => Shown(head, true).fmt(f)?,
                }
                steps.iter().try_for_each(|step| step.fmt(f))
            }
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let level = |level: u32| if level == LAST_LEVEL { "last".into() } else { level.to_string() };
        match self {
            Step::Key(key) => write!(f, ".{}", quoted(key)),
            Step::AnyKey => f.write_str(".*"),
            Step::AnyElement => f.write_str("[*]"),
            Step::Subscripts(subscripts) => {
                let subscript = |(first, last): &(Expression, Option<Expression>)| match last {
                    Some(last) => format!("{} to {}", Shown(first, false), Shown(last, false)),
                    None => Shown(first, false).to_string(),
                };
                write!(f, "[{}]", subscripts.iter().map(subscript).collect::<Vec<_>>().join(","))
            }
            Step::Descendants { first: 0, last: LAST_LEVEL } => f.write_str(".**"),
            Step::Descendants { first, last } if first == last => write!(f, ".**{{{}}}", level(*first)),
            Step::Descendants { first, last } => write!(f, ".**{{{} to {}}}", level(*first), level(*last)),
            Step::Filter(predicate) => write!(f, "?({})", Shown(predicate, false)),
            Step::Method(name, args) => write!(
                f,
                ".{name}({})",
                args.iter().map(|arg| Shown(arg, false).to_string()).collect::<Vec<_>>().join(",")
            ),
        }
    }
}
