use std::fmt::{self, Display};
use std::ops::{Deref, DerefMut};

use crate::SqlState;

pub type SqlResult<T> = Result<T, SqlError>;

/// Builds a [`SqlError`] from the name of a [`SqlState`] and a format string.
#[macro_export]
macro_rules! sql_error {
    ($state:ident, $($message:tt)+) => {
        $crate::SqlError::new($crate::SqlState::$state, format!($($message)+))
    };
}

/// What a client is told. The message is lower case with no full stop; the detail and the hint are sentences.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorFields {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// A byte offset in the query string, from 0.
    pub position: Option<u32>,
    pub context: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub data_type: Option<String>,
    pub constraint: Option<String>,
    pub routine: Option<String>,
}

/// An error with its SQLSTATE. It is one pointer wide, so a result costs little more than its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError(Box<ErrorFields>);

macro_rules! setters {
    ($($field:ident)*) => {$(
        #[must_use]
        pub fn $field(mut self, $field: impl Into<String>) -> SqlError {
            self.0.$field = Some($field.into());
            self
        }
    )*};
}

impl SqlError {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> SqlError {
        SqlError::with_message(state, message.into())
    }

    fn with_message(state: SqlState, message: String) -> SqlError {
        SqlError(Box::new(ErrorFields {
            state,
            message,
            detail: None,
            hint: None,
            position: None,
            context: None,
            schema: None,
            table: None,
            column: None,
            data_type: None,
            constraint: None,
            routine: None,
        }))
    }

    pub fn unsupported(what: impl Display) -> SqlError {
        sql_error!(FEATURE_NOT_SUPPORTED, "{what} is not supported")
    }

    pub fn internal(message: impl Into<String>) -> SqlError {
        SqlError::new(SqlState::INTERNAL_ERROR, message)
    }

    pub fn corrupt(message: impl Into<String>) -> SqlError {
        SqlError::new(SqlState::DATA_CORRUPTED, message)
    }

    pub fn too_deep() -> SqlError {
        sql_error!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded")
    }

    pub fn division_by_zero() -> SqlError {
        sql_error!(DIVISION_BY_ZERO, "division by zero")
    }

    setters!(detail hint schema table column data_type constraint routine);

    /// Adds a line that says where the error arose; the innermost comes first.
    #[must_use]
    pub fn context(mut self, line: impl Into<String>) -> SqlError {
        let line = line.into();
        self.0.context = Some(match self.0.context.take() {
            Some(inner) => format!("{inner}\n{line}"),
            None => line,
        });
        self
    }

    /// Points at a byte of the query, unless the offset is negative or the error already points at one.
    #[must_use]
    pub fn at(mut self, byte_offset: i32) -> SqlError {
        self.0.position = self.0.position.or(u32::try_from(byte_offset).ok());
        self
    }
}

impl Deref for SqlError {
    type Target = ErrorFields;

    fn deref(&self) -> &ErrorFields {
        &self.0
    }
}

impl DerefMut for SqlError {
    fn deref_mut(&mut self) -> &mut ErrorFields {
        &mut self.0
    }
}

impl Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.state)
    }
}

impl std::error::Error for SqlError {}

/// In rising order, as `client_min_messages` compares them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Debug,
    Log,
    Info,
    Notice,
    Warning,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Severity::Debug => "DEBUG",
            Severity::Log => "LOG",
            Severity::Info => "INFO",
            Severity::Notice => "NOTICE",
            Severity::Warning => "WARNING",
        }
    }
}

/// A message to the client that does not end the statement.
#[derive(Clone, Debug)]
pub struct Notice {
    pub severity: Severity,
    pub fields: SqlError,
}

impl Notice {
    pub fn new(state: SqlState, message: impl Into<String>) -> Notice {
        Notice { severity: Severity::Notice, fields: SqlError::new(state, message) }
    }

    pub fn warning(state: SqlState, message: impl Into<String>) -> Notice {
        Notice { severity: Severity::Warning, fields: SqlError::new(state, message) }
    }
}
