//! What users define to be called: routines, aggregates, operators, casts and triggers.

use serde::{Deserialize, Serialize};
use weft_types::{Oid, Type};

use crate::{Address, Deferral, Meta, StoredSql};

/// A function, a procedure or an aggregate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    pub kind: RoutineKind,
    pub parameters: Vec<Parameter>,
    pub result: Type,
    pub returns_set: bool,
    /// `sql`, `plpgsql` or `internal`.
    pub language: String,
    /// As it was written, or with `has_sql_body` the `BEGIN ATOMIC` or `RETURN` body.
    pub body: String,
    pub has_sql_body: bool,
    /// `provolatile` and `proparallel`.
    pub volatility: char,
    pub parallel: char,
    pub is_strict: bool,
    pub is_security_definer: bool,
    pub is_leakproof: bool,
    pub cost: f32,
    pub rows: f32,
    pub settings: Vec<(String, String)>,
    /// What its defaults and SQL body name, or an aggregate's functions. Its signature's types are implied.
    pub uses: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RoutineKind {
    Function,
    Procedure,
    Aggregate(Box<Aggregate>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Empty if it has none.
    pub name: String,
    pub mode: ParameterMode,
    pub ty: Type,
    /// SQL text.
    pub default: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParameterMode {
    In,
    Out,
    InOut,
    Variadic,
    Table,
}

impl ParameterMode {
    pub fn is_input(self) -> bool {
        matches!(self, ParameterMode::In | ParameterMode::InOut | ParameterMode::Variadic)
    }

    pub fn is_output(self) -> bool {
        matches!(self, ParameterMode::Out | ParameterMode::InOut | ParameterMode::Table)
    }
}

impl Routine {
    /// The types that tell it from others of its name.
    pub fn input_types(&self) -> impl Iterator<Item = Type> {
        self.parameters.iter().filter(|parameter| parameter.mode.is_input()).map(|parameter| parameter.ty)
    }
}

/// A function that another definition calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Callee {
    Routine(Oid),
    BuiltIn { name: String, arguments: Vec<Type> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub transition: Callee,
    pub state: Type,
    pub initial: Option<String>,
    pub finish: Option<Callee>,
    pub finish_takes_extra: bool,
    /// For an ordered-set aggregate, how many of the parameters come before `ORDER BY`.
    pub direct_parameters: Option<usize>,
    /// The other options, as they were written. They change no answer.
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    pub left: Option<Type>,
    pub right: Type,
    pub result: Type,
    pub function: Callee,
    /// The options that guide PostgreSQL's planner, as they were written.
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cast {
    pub oid: Oid,
    pub database: Oid,
    pub meta: Meta,
    pub source: Type,
    pub target: Type,
    pub method: CastMethod,
    /// `castcontext`: `e`, `a` or `i`.
    pub context: char,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CastMethod {
    Function(Callee),
    InOut,
    Binary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub oid: Oid,
    pub name: String,
    pub function: Callee,
    pub arguments: Vec<String>,
    pub timing: TriggerTiming,
    pub is_for_each_row: bool,
    pub on_insert: bool,
    pub on_update: bool,
    pub on_delete: bool,
    pub on_truncate: bool,
    /// The slots of `UPDATE OF`.
    pub update_of: Vec<usize>,
    /// It names `OLD` and `NEW`.
    pub condition: Option<StoredSql>,
    pub old_table: Option<String>,
    pub new_table: Option<String>,
    /// `tgenabled`: `O` (the default), `D`, `R` or `A`.
    pub enabled: char,
    /// Set for a constraint trigger.
    pub deferral: Option<Deferral>,
    /// For a partition's trigger, the partitioned table's that it is a copy of.
    pub parent: Option<Oid>,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TriggerTiming {
    Before,
    After,
    InsteadOf,
}
