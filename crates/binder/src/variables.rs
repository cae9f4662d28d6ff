//! The variables of a routine, which its SQL takes as arguments.

use weft_types::{Collation, SqlResult, Type, Typmod, sql_error};

use crate::binder::Binder;
use crate::{Op, Scalar};

pub trait Variables: Sync {
    /// The variable that a dotted name begins with. `$1` is asked for by that name.
    fn find(&self, parts: &[&str]) -> SqlResult<Option<Variable>>;
    fn precedence(&self) -> Precedence;
    /// A transition table: the argument that holds its rows, and that array's type.
    fn table(&self, name: &str) -> Option<(usize, Type)>;
}

pub struct Variable {
    pub argument: usize,
    pub ty: Type,
    pub typmod: Typmod,
    pub collation: Collation,
    /// How many parts of the name were its own.
    pub parts: usize,
}

/// What a name means that is both a variable and a column.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Precedence {
    #[default]
    Neither,
    Variable,
    Column,
}

impl<'a> Binder<'a> {
    pub(crate) fn variables(&self) -> Option<&'a dyn Variables> {
        self.environment.variables.filter(|_| !self.is_stored)
    }

    /// With `is_row`, only a variable that has fields will do.
    pub(crate) fn variable(&mut self, parts: &[&str], is_row: bool) -> SqlResult<Option<Scalar>> {
        let Some(found) = self.variables().map(|variables| variables.find(parts)).transpose()?.flatten() else {
            return Ok(None);
        };
        if found.ty.is_collatable() && self.column_collation(found.collation, found.ty) != Collation::DEFAULT {
            self.variable_collations.push((found.argument, found.collation));
        }
        let value = Scalar::new(Op::Argument(found.argument), Vec::new(), found.ty).with_typmod(found.typmod);
        match &parts[found.parts..] {
            [] => Ok(Some(value).filter(|value| !is_row || value.ty.is_record())),
            [field] if !is_row => {
                let missing =
                    || sql_error!(UNDEFINED_COLUMN, "record \"{}\" has no field \"{field}\"", parts[found.parts - 1]);
                crate::record::field_named(&value, field).ok_or_else(missing).map(Some)
            }
            _ => Ok(None),
        }
    }
}

/// `VALUE`, in a domain's check.
pub(crate) struct DomainValue(pub Type, pub Typmod);

impl Variables for DomainValue {
    fn find(&self, parts: &[&str]) -> SqlResult<Option<Variable>> {
        Ok((parts == ["value"]).then_some(Variable {
            argument: 0,
            ty: self.0,
            typmod: self.1,
            collation: Collation::DEFAULT,
            parts: 1,
        }))
    }

    fn precedence(&self) -> Precedence {
        Precedence::Variable
    }

    fn table(&self, _: &str) -> Option<(usize, Type)> {
        None
    }
}
