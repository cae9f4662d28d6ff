//! A compiled body.

use weft_binder::Precedence;
use weft_parser::ast::FetchDirection;
use weft_types::{Collation, NO_TYPMOD, Severity, SqlState, Type, Typmod};

use crate::names::Names;
use crate::sql::Sql;

/// A variable's position in its frame. The routine's arguments come first.
pub(crate) type Slot = usize;

#[derive(Default)]
pub(crate) struct Program {
    /// What an error's context calls it.
    pub title: String,
    pub variables: Vec<Variable>,
    pub names: Names,
    pub precedence: Precedence,
    /// That of the call's arguments.
    pub collation: Collation,
    pub steps: Vec<Step>,
    /// `None` for a trigger function, which returns a row of its table.
    pub result: Option<Type>,
    pub returns_set: bool,
    pub is_procedure: bool,
    /// The variables of the OUT parameters.
    pub outputs: Vec<Slot>,
    pub found: Slot,
    /// The transition tables, each of which is an array of rows.
    pub tables: Vec<(String, Slot)>,
    /// Whether it may end the transaction, which no query that is still being read would survive.
    pub may_end_transaction: bool,
}

pub(crate) struct Variable {
    pub name: String,
    pub ty: Type,
    pub typmod: Typmod,
    /// Without one it has the call's.
    pub collation: Option<Collation>,
    pub is_constant: bool,
    pub not_null: bool,
    pub cursor: Option<BoundCursor>,
}

impl Variable {
    pub fn new(name: &str, ty: Type) -> Variable {
        Variable {
            name: name.into(),
            ty,
            typmod: NO_TYPMOD,
            collation: None,
            is_constant: false,
            not_null: false,
            cursor: None,
        }
    }

    /// Whether it takes the shape of whichever row it is given.
    pub fn is_untyped_record(&self) -> bool {
        self.ty.is_record() && self.ty.fields().is_none()
    }
}

pub(crate) struct BoundCursor {
    /// The query as a cursor of the session runs it.
    pub positioned: Sql,
    pub parameters: Vec<Slot>,
    pub query: Sql,
    pub can_scroll: bool,
}

/// A variable, or a field of one.
#[derive(Clone)]
pub(crate) struct Target {
    pub slot: Slot,
    pub field: Option<String>,
}

impl From<Slot> for Target {
    fn from(slot: Slot) -> Target {
        Target { slot, field: None }
    }
}

pub(crate) struct Step {
    pub action: Action,
    pub line: usize,
    /// Completes "line 3 ..." in an error's context.
    pub place: &'static str,
}

pub(crate) enum Query {
    Static(Sql),
    /// The text, and the values of its parameters.
    Dynamic(Sql, Vec<Sql>),
}

pub(crate) struct Destination {
    pub targets: Vec<Target>,
    pub is_strict: bool,
}

/// A number stands for the step to go to. A loop keeps its state in the frame under the slot of a variable of its own.
pub(crate) enum Action {
    /// Without a value, NULL.
    Assign(Target, Option<Sql>),
    Jump(usize),
    JumpUnless(Sql, usize),
    /// Jumps out of all guarded blocks and handlers but the first `depth`.
    Leave {
        to: usize,
        depth: usize,
    },
    /// Guards the steps up to the matching `Leave`. The handlers are conditions and the steps at which they start.
    Guard(Vec<(Vec<Condition>, usize)>),
    /// Gives a handler's SQLSTATE and SQLERRM their values. The second follows the first.
    Describe(Slot),
    CountFrom {
        state: Slot,
        bounds: Box<[Sql; 2]>,
        step: Option<Sql>,
        is_reverse: bool,
    },
    ReadFrom {
        state: Slot,
        query: Query,
    },
    ElementsFrom {
        state: Slot,
        array: Sql,
        slice: usize,
        targets: Vec<Target>,
    },
    CursorFrom {
        state: Slot,
        cursor: Slot,
        arguments: Vec<Sql>,
    },
    /// Gives the targets the loop's next item, or goes to `done`.
    Next {
        state: Slot,
        targets: Vec<Target>,
        done: usize,
    },
    EndLoop(Slot),
    Run {
        query: Query,
        into: Option<Destination>,
    },
    /// Runs a statement and drops its rows.
    Perform(Sql),
    Call(Sql),
    Return(Option<Sql>),
    ReturnNext(Option<Sql>),
    ReturnQuery(Query),
    /// The last statement of a function in SQL.
    ReturnResult(Sql),
    /// The end of a body that had to return a value.
    FallOff,
    Raise(Box<Raise>),
    Reraise,
    Assert {
        condition: Sql,
        message: Option<Sql>,
    },
    CaseNotFound,
    Diagnose {
        items: Vec<(Target, Diagnostic)>,
        is_stacked: bool,
    },
    OpenBound {
        cursor: Slot,
        arguments: Vec<Sql>,
    },
    Open {
        cursor: Slot,
        query: Query,
        can_scroll: bool,
    },
    /// Without targets, a MOVE.
    Fetch {
        cursor: Slot,
        direction: FetchDirection,
        count: FetchCount,
        targets: Vec<Target>,
    },
    Close(Slot),
    End {
        commits: bool,
        is_chained: bool,
    },
}

pub(crate) enum FetchCount {
    Fixed(i64),
    Computed(Sql),
}

#[derive(Clone, Copy)]
pub(crate) enum Condition {
    Others,
    State(SqlState),
}

pub(crate) struct Raise {
    /// `None` for an error.
    pub severity: Option<Severity>,
    /// As it was written, and what it stands for.
    pub condition: Option<(String, SqlState)>,
    pub format: Option<String>,
    pub arguments: Vec<Sql>,
    pub options: Vec<(Diagnostic, Sql)>,
}

/// What GET DIAGNOSTICS reads. Most are also what an option of RAISE sets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Diagnostic {
    RowCount,
    Context,
    RoutineOid,
    State,
    Message,
    Detail,
    Hint,
    ErrorContext,
    Column,
    Constraint,
    DataType,
    Table,
    Schema,
}

impl Diagnostic {
    /// Each with its name in GET DIAGNOSTICS and in RAISE.
    pub const NAMES: [(Diagnostic, &str, &str); 13] = [
        (Diagnostic::RowCount, "ROW_COUNT", ""),
        (Diagnostic::Context, "PG_CONTEXT", ""),
        (Diagnostic::RoutineOid, "PG_ROUTINE_OID", ""),
        (Diagnostic::State, "RETURNED_SQLSTATE", "ERRCODE"),
        (Diagnostic::Message, "MESSAGE_TEXT", "MESSAGE"),
        (Diagnostic::Detail, "PG_EXCEPTION_DETAIL", "DETAIL"),
        (Diagnostic::Hint, "PG_EXCEPTION_HINT", "HINT"),
        (Diagnostic::ErrorContext, "PG_EXCEPTION_CONTEXT", ""),
        (Diagnostic::Column, "COLUMN_NAME", "COLUMN"),
        (Diagnostic::Constraint, "CONSTRAINT_NAME", "CONSTRAINT"),
        (Diagnostic::DataType, "PG_DATATYPE_NAME", "DATATYPE"),
        (Diagnostic::Table, "TABLE_NAME", "TABLE"),
        (Diagnostic::Schema, "SCHEMA_NAME", "SCHEMA"),
    ];
}

impl Program {
    pub fn declare(&mut self, variable: Variable) -> Slot {
        self.variables.push(variable);
        self.variables.len() - 1
    }

    /// Declares a variable and brings its name into scope.
    pub fn introduce(&mut self, variable: Variable) -> Slot {
        self.names.add(&variable.name, Some(self.variables.len()));
        self.declare(variable)
    }

    /// Declares the parameters of `routine`, with the types that `function` has settled.
    pub fn with_signature(routine: &weft_catalog::Routine, function: &weft_functions::Function) -> Program {
        let is_procedure = routine.kind == weft_catalog::RoutineKind::Procedure;
        let (result, returns_set) = (Some(function.returns), routine.returns_set);
        let mut program =
            Program { result, returns_set, is_procedure, collation: function.collation, ..Program::default() };
        program.names.add(&routine.name, None);
        program.variables.extend(function.args.iter().map(|&ty| Variable::new("", ty)));
        let has_row =
            is_procedure || routine.parameters.iter().filter(|parameter| parameter.mode.is_output()).count() > 1;
        let (mut passed, is_sql) = (0.., routine.language == "sql");
        for (number, parameter) in (1..).zip(&routine.parameters) {
            let slot = if is_procedure || parameter.mode.is_input() {
                passed.next().unwrap_or_default()
            } else if is_sql {
                continue;
            } else {
                let field =
                    function.returns.fields().filter(|_| has_row).and_then(|all| all.get(program.outputs.len()));
                program.declare(Variable::new("", field.map_or(function.returns, |field| field.ty)))
            };
            let numbered = format!("${}", if is_sql { slot + 1 } else { number });
            program.names.add(&numbered, Some(slot));
            program.names.add(&parameter.name, Some(slot));
            program.variables[slot].name = if parameter.name.is_empty() { numbered } else { parameter.name.clone() };
            program.outputs.extend(parameter.mode.is_output().then_some(slot));
        }
        program
    }
}
