//! Proves that a row which passes a query's conditions is one that a partial index holds.

use weft_functions::Comparison::{self, Eq, Gt, GtEq, Lt, LtEq, NotEq};
use weft_types::Value;

use crate::{Op, Scalar};

/// Gives the value of a node that is a constant for the plan's purposes.
pub type Constants<'a> = &'a mut dyn FnMut(&Scalar) -> Option<Value>;

/// Whether `own`, from a statement, computes what `stored` does.
pub fn is_same(own: &Scalar, stored: &Scalar, constants: Constants) -> bool {
    match stored.as_constant() {
        Some(wanted) => constants(own).is_some_and(|value| value.is_identical(wanted)),
        None => {
            let mut pairs = own.args.iter().zip(&stored.args);
            own.op == stored.op && own.args.len() == stored.args.len() && pairs.all(|(a, b)| is_same(a, b, constants))
        }
    }
}

/// Whether `predicate` is true whenever all of `terms` are. False if that cannot be shown.
pub fn implies(terms: &[Scalar], predicate: &Scalar, constants: Constants) -> bool {
    match predicate.op {
        Op::And => predicate.args.iter().all(|part| implies(terms, part, constants)),
        Op::Or if predicate.args.iter().any(|arm| implies(terms, arm, constants)) => true,
        _ => terms.iter().any(|term| term_implies(term, predicate, constants)),
    }
}

fn term_implies(term: &Scalar, predicate: &Scalar, constants: Constants) -> bool {
    match (&term.op, &term.args[..], &predicate.op, &predicate.args[..]) {
        (Op::And, parts, ..) => implies(parts, predicate, constants),
        (Op::Or, arms, ..) => arms.iter().all(|arm| implies(std::slice::from_ref(arm), predicate, constants)),
        _ if is_same(term, predicate, constants) => true,
        (.., Op::Not, [Scalar { op: Op::IsNull, args, .. }]) => needs_value(term, &args[0], constants),
        (Op::Compare(Eq) | Op::InList, [operand, items @ ..], Op::InList, [stored, allowed @ ..]) => {
            is_same(operand, stored, constants)
                && items.iter().all(|item| allowed.iter().any(|own| is_same(item, own, constants)))
        }
        (Op::Compare(_) | Op::InList, [operand, items @ ..], Op::Compare(wanted), [stored, limit]) => {
            let (Some(limit), known) = (limit.as_constant(), if let Op::Compare(known) = term.op { known } else { Eq })
            else {
                return false;
            };
            is_same(operand, stored, constants)
                && items
                    .iter()
                    .all(|item| constants(item).is_some_and(|value| narrows((known, &value), (*wanted, limit))))
        }
        _ => false,
    }
}

/// Whether `term` cannot be true while `operand` is NULL.
fn needs_value(term: &Scalar, operand: &Scalar, constants: Constants) -> bool {
    let strict = if term.op.is_strict() { &term.args[..] } else { &term.args[..usize::from(term.op == Op::InList)] };
    is_same(term, operand, constants) || strict.iter().any(|arg| needs_value(arg, operand, constants))
}

/// Whether every value that passes the first comparison passes the second.
fn narrows((known, value): (Comparison, &Value), (wanted, limit): (Comparison, &Value)) -> bool {
    !value.is_null()
        && !limit.is_null()
        && match (known, wanted) {
            (Eq, _) | (LtEq, Lt | LtEq) | (GtEq, Gt | GtEq) => wanted.holds(value.cmp(limit)),
            (Lt, Lt | LtEq | NotEq) => value <= limit,
            (Gt, Gt | GtEq | NotEq) => value >= limit,
            (LtEq, NotEq) => value < limit,
            (GtEq, NotEq) => value > limit,
            _ => false,
        }
}
