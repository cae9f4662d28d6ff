//! Constants and parameters.

use weft_parser::LiteralKind;
use weft_parser::ast::{self, a_const};
use weft_types::{SqlResult, Style, Type, Value, sql_error};

use crate::binder::{Binder, Clause};
use crate::{Constant, Op, Scalar};

/// The protocol counts parameters in 16 bits.
const PARAMETERS_MAX: usize = u16::MAX as usize;

/// The narrowest of bigint and numeric that holds a number which the lexer did not take for an integer.
fn wide_number(text: &str) -> SqlResult<(Value, Type)> {
    let style = Style::default();
    let may_be_integer = !text.contains('.');
    match may_be_integer.then(|| Value::parse(Type::Int8, text, &style).ok()?.as_i64()).flatten() {
        Some(number) => Ok(i32::try_from(number).map_or((number.into(), Type::Int8), |n| (n.into(), Type::Int4))),
        None => Ok((Value::parse(Type::Numeric, text, &style)?, Type::Numeric)),
    }
}

impl Binder<'_> {
    pub(crate) fn constant(&mut self, constant: &ast::AConst) -> SqlResult<Scalar> {
        let location = constant.location;
        let (value, ty) = match &constant.val {
            None => return Ok(Scalar::null(Type::Unknown).at(location)),
            Some(a_const::Val::Boolval(truth)) => return Ok(Scalar::constant(truth.boolval, Type::Bool).at(location)),
            Some(a_const::Val::Ival(integer)) => (integer.ival.into(), Type::Int4),
            Some(a_const::Val::Fval(number)) => wide_number(&number.fval).map_err(|error| error.at(location))?,
            Some(a_const::Val::Sval(text)) => (text.sval.as_str().into(), Type::Unknown),
            Some(a_const::Val::Bsval(bits)) => {
                let value =
                    Value::parse(Type::Bit, &bits.bsval, &Style::default()).map_err(|error| error.at(location))?;
                return Ok(Scalar::constant(value, Type::Bit).at(location));
            }
        };
        let op = match self.liftable_token(location, ty, &value) {
            Some((index, is_negated)) => Op::Literal { index, is_negated, value: Constant(value) },
            None => Op::Constant(Constant(value)),
        };
        Ok(Scalar::new(op, Vec::new(), ty).at(location))
    }

    /// The token that the constant at `location` was made from, and whether a minus sign was folded into it.
    ///
    /// Literals are lifted only from clauses whose expressions are never matched against others, as those of GROUP BY
    /// are, since two literals that are equal in this text need not be in the next.
    fn liftable_token(&mut self, location: i32, ty: Type, value: &Value) -> Option<(usize, bool)> {
        let level = self.level();
        let is_liftable = match level.clause {
            Clause::Select => level.lifts_outputs,
            Clause::Where | Clause::JoinOn | Clause::Values | Clause::InsertRow | Clause::Update => true,
            Clause::Offset | Clause::FromFunction | Clause::Returning => true,
            _ => false,
        };
        if !is_liftable || self.pins_literals || self.is_stored || self.environment.parameter_types.is_some() {
            return None;
        }
        let (literals, location) = (self.environment.literals, u32::try_from(location).ok()?);
        let index = literals.partition_point(|literal| literal.location < location);
        let literal = literals.get(index)?;
        let is_negated = literal.location != location;
        // A sign can move a number into another type (-2147483648), and the grammar makes up constants of its own.
        let is_faithful = match literal.kind {
            LiteralKind::Int4 => ty == Type::Int4,
            LiteralKind::Int8 => ty == Type::Int8 && literal.text != "2147483648",
            LiteralKind::Numeric => ty == Type::Numeric,
            LiteralKind::String => ty == Type::Unknown && value.as_str() == Some(&*literal.text),
        };
        (is_faithful && (!is_negated || literal.minus == Some(location))).then_some((index, is_negated))
    }

    pub(crate) fn parameter(&mut self, parameter: &ast::ParamRef) -> SqlResult<Scalar> {
        let number = parameter.number;
        if let Some(variable) = self.variable(&[&format!("${number}")], false)? {
            return Ok(variable.at(parameter.location));
        }
        let is_allowed = self.environment.parameter_types.is_some() && !self.is_stored;
        let index = usize::try_from(number - 1).ok().filter(|&index| is_allowed && index < PARAMETERS_MAX);
        let missing = || sql_error!(UNDEFINED_PARAMETER, "there is no parameter ${number}").at(parameter.location);
        let index = index.ok_or_else(missing)?;
        if self.parameters.len() <= index {
            self.parameters.resize(index + 1, None);
        }
        let ty = self.parameters[index].unwrap_or(Type::Unknown);
        Ok(Scalar::new(Op::Argument(index), Vec::new(), ty).at(parameter.location))
    }

    pub(crate) fn infer_parameter(&mut self, index: usize, ty: Type) -> SqlResult<()> {
        match self.parameters[index].replace(ty) {
            Some(earlier) if earlier != ty => {
                let number = index + 1;
                Err(sql_error!(AMBIGUOUS_PARAMETER, "inconsistent types deduced for parameter ${number}")
                    .detail(format!("{earlier} versus {ty}")))
            }
            _ => Ok(()),
        }
    }
}
