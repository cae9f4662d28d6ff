//! Which variable a name stands for at a given place in a body.

use weft_binder::{Precedence, Variable, Variables};
use weft_types::{Field, SqlResult, Type, Value, sql_error};

use crate::program::{Program, Slot};

/// The newest name in scope, from which the others are linked.
pub(crate) type Place = Option<usize>;

struct Name {
    text: String,
    /// `None` for the label at which a block begins, which may be empty.
    slot: Option<Slot>,
    previous: Place,
}

#[derive(Default)]
pub(crate) struct Names {
    all: Vec<Name>,
    /// Where compiling has reached.
    pub current: Place,
}

impl Names {
    pub fn add(&mut self, text: &str, slot: Option<Slot>) {
        self.all.push(Name { text: text.into(), slot, previous: self.current });
        self.current = Some(self.all.len() - 1);
    }

    fn from(&self, place: Place) -> impl Iterator<Item = &Name> {
        std::iter::successors(place.map(|at| &self.all[at]), |name| name.previous.map(|at| &self.all[at]))
    }

    pub fn is_in_this_block(&self, text: &str) -> bool {
        self.from(self.current).take_while(|name| name.slot.is_some()).any(|name| name.text == text)
    }
}

impl Program {
    /// The variable that `parts` begin with, and how many of them name it. The others have to be its fields.
    pub(crate) fn find(&self, place: Place, parts: &[&str]) -> Option<(Slot, usize)> {
        let mut labelled = None;
        for Name { text, slot, .. } in self.names.from(place) {
            let names = |count: usize| {
                let fits = |&slot: &Slot| parts.len() == count || self.variables[slot].ty.is_record();
                slot.filter(|_| parts.get(count - 1) == Some(&&**text)).filter(fits).map(|slot| (slot, count))
            };
            match (slot, names(1)) {
                (_, found @ Some(_)) => return found,
                (Some(_), None) => labelled = labelled.or(names(2)),
                (None, _) if parts.first() == Some(&&**text) && labelled.is_some() => return labelled,
                (None, _) => labelled = None,
            }
        }
        None
    }
}

/// The type of the row that a record variable holds.
pub(crate) fn shape_of(value: &Value) -> Option<Type> {
    if let Value::Record(record) = value { Some(record.ty()) } else { None }
}

pub(crate) type Shape = Option<&'static [Field]>;

/// The variables as one piece of SQL sees them.
pub(crate) struct Visible<'a> {
    pub program: &'a Program,
    pub place: Place,
    pub values: &'a [Value],
    /// The record variables that were named, with the shapes that they had.
    pub shapes: parking_lot::Mutex<Vec<(Slot, Shape)>>,
}

impl Variables for Visible<'_> {
    fn find(&self, parts: &[&str]) -> SqlResult<Option<Variable>> {
        let Some((argument, used)) = self.program.find(self.place, parts) else { return Ok(None) };
        let variable = &self.program.variables[argument];
        let mut ty = variable.ty;
        if variable.is_untyped_record() {
            let shape = self.values.get(argument).and_then(shape_of);
            if shape.is_none() && used < parts.len() {
                return Err(unassigned(&variable.name));
            }
            ty = shape.unwrap_or(ty);
            self.shapes.lock().push((argument, ty.fields()));
        }
        let collation = variable.collation.unwrap_or(self.program.collation);
        Ok(Some(Variable { argument, ty, typmod: variable.typmod, collation, parts: used }))
    }

    fn precedence(&self) -> Precedence {
        self.program.precedence
    }

    fn table(&self, name: &str) -> Option<(usize, Type)> {
        let (_, slot) = self.program.tables.iter().find(|table| table.0 == name)?;
        Some((*slot, self.program.variables[*slot].ty))
    }
}

pub(crate) fn unassigned(name: &str) -> weft_types::SqlError {
    sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "record \"{name}\" is not assigned yet")
        .detail("The tuple structure of a not-yet-assigned record is indeterminate.")
}
