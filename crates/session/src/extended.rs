//! The extended protocol: a statement is parsed, bound to its arguments as a portal, and executed.

use std::pin::pin;
use std::sync::Arc;

use smallvec::SmallVec;
use weft_types::{Oid, SqlError, SqlResult, Type, Value, sql_error, utf8};

use crate::interrupt::Interrupt;
use crate::prepared::{Columns, Prepared};
use crate::query::Query;
use crate::results::{self, Delivery, Results};
use crate::session::{Work, locate};
use crate::utility::runs_alone;
use crate::{Block, Client, Format, Session};

/// A Bind message. Its lists of formats are read with [`Format::of`].
pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub parameter_formats: SmallVec<[Format; 16]>,
    pub parameters: SmallVec<[Option<&'a [u8]>; 8]>,
    pub result_formats: SmallVec<[Format; 16]>,
}

pub(crate) struct Portal {
    prepared: Arc<Prepared>,
    arguments: SmallVec<[Value; 4]>,
    formats: SmallVec<[Format; 16]>,
    progress: Progress,
    /// How many savepoints there were when it was made.
    pub depth: usize,
}

enum Progress {
    Ready,
    Suspended(Box<Results>),
    Done,
}

fn missing_portal(name: &str) -> SqlError {
    sql_error!(INVALID_CURSOR_NAME, "portal \"{name}\" does not exist")
}

impl Session {
    /// An OID of 0 leaves the type of its parameter to be inferred.
    pub async fn parse(&mut self, name: &str, text: &str, oids: &[Oid]) -> SqlResult<()> {
        self.start_clock();
        self.statements.unnamed.take_if(|_| name.is_empty());
        let declared = |&oid: &Oid| match Type::from_oid(oid) {
            _ if oid == 0 || oid == Type::Unknown.oid() => Ok(None),
            Some(ty) => Ok(Some(ty)),
            None => self.shared.state.lock().catalog.type_by_oid(oid).map_or_else(|| Type::try_from(oid), Ok).map(Some),
        };
        let types = oids.iter().map(declared).collect::<SqlResult<SmallVec<[_; 8]>>>()?;
        let (interrupt, deadline) = (self.shared.interrupt.clone(), self.statement_deadline());
        let prepared = interrupt.guard(pin!(self.prepare_text(text, &types)), deadline, Interrupt::check).await;
        self.forget_unused_transaction();
        self.add_statement(name, prepared.map_err(|error| locate(error, text))?, None)
    }

    pub async fn bind(&mut self, bind: Bind<'_>) -> SqlResult<()> {
        self.start_clock();
        let prepared = self.find_statement(bind.statement)?.clone();
        self.check_bind(&bind, &prepared)?;
        if prepared
            .parameter_types()
            .iter()
            .any(|&ty| matches!(ty.scalar(), Type::RegClass | Type::RegType | Type::User(_)))
        {
            // Names and constraints are read in the catalog as it is now.
            Box::pin(self.current_catalog()).await?;
        }
        let mut arguments = SmallVec::with_capacity(bind.parameters.len());
        for (index, (&bytes, &ty)) in bind.parameters.iter().zip(prepared.parameter_types()).enumerate() {
            let value = match (bytes, Format::of(&bind.parameter_formats, index)) {
                (None, _) => Value::Null.check_domain(ty, &self.context.style).map(|()| Value::Null),
                (Some(bytes), Format::Binary) => Value::from_binary(ty, bytes)
                    .and_then(|value| value.check_all_domains(ty, &self.context.style).map(|()| value)),
                (Some(bytes), Format::Text) => utf8(bytes).and_then(|text| Value::parse(ty, text, &self.context.style)),
            };
            arguments.push(value.map_err(|error| match bind.portal {
                "" => error.context(format!("unnamed portal parameter ${}", index + 1)),
                name => error.context(format!("portal \"{name}\" parameter ${}", index + 1)),
            })?);
        }
        let (formats, depth) = (bind.result_formats, self.transaction.savepoints.len());
        self.portals.insert(bind.portal, Portal { prepared, arguments, formats, progress: Progress::Ready, depth });
        Ok(())
    }

    fn check_bind(&self, bind: &Bind, prepared: &Prepared) -> SqlResult<()> {
        let (given, wanted) = (bind.parameters.len(), prepared.parameter_types().len());
        let (formats, result_formats) = (bind.parameter_formats.len(), bind.result_formats.len());
        let problem = if formats > 1 && formats != given {
            format!("has {formats} parameter formats but {given} parameters")
        } else if given != wanted {
            format!("supplies {given} parameters, but prepared statement \"{}\" requires {wanted}", bind.statement)
        } else if result_formats > 1
            && let Some(columns) = self.result_columns(prepared).filter(|columns| columns.len() != result_formats)
        {
            format!("has {result_formats} result formats but query has {} columns", columns.len())
        } else if !bind.portal.is_empty() && self.portals.get(bind.portal).is_some() {
            return Err(sql_error!(DUPLICATE_CURSOR, "cursor \"{}\" already exists", bind.portal));
        } else {
            return self.check_not_failed(prepared.ends_failure());
        };
        Err(sql_error!(PROTOCOL_VIOLATION, "bind message {problem}"))
    }

    /// The types of a statement's parameters, and its columns if it gives rows.
    pub fn describe_statement(&self, name: &str) -> SqlResult<(&[Type], Columns<'_>)> {
        let prepared = self.find_statement(name)?;
        let columns = self.result_columns(prepared);
        self.check_not_failed(columns.is_none()).map(|()| (prepared.parameter_types(), columns))
    }

    /// The formats of a portal's columns, and those columns if it gives rows.
    pub fn describe_portal(&self, name: &str) -> SqlResult<(&[Format], Columns<'_>)> {
        let (formats, columns) = match self.portals.get(name) {
            Some(portal) => (&portal.formats[..], self.result_columns(&portal.prepared)),
            None => (&[][..], Some(self.cursors.get(name).ok_or_else(|| missing_portal(name))?.columns().into())),
        };
        self.check_not_failed(columns.is_none()).map(|()| (formats, columns))
    }

    /// Sends at most `max_rows` rows, or all if that is 0. `is_last` says that a Sync comes next: the statement can
    /// then commit at once, and so be tried again if its commit fails.
    pub async fn execute(
        &mut self,
        name: &str,
        max_rows: u32,
        is_last: bool,
        client: &mut dyn Client,
    ) -> SqlResult<()> {
        let mut portal = self.portals.remove(name).ok_or_else(|| missing_portal(name))?;
        self.note_query(portal.prepared.text());
        let progress = std::mem::replace(&mut portal.progress, Progress::Done);
        let work = match (progress, &*portal.prepared) {
            (_, Prepared::Empty) => None,
            (Progress::Suspended(results), _) => Some(Work::Resume(Some(results))),
            (Progress::Ready, Prepared::Control(control)) => Some(Work::Control(control)),
            (Progress::Ready, Prepared::Query(query)) => Some(Work::Query(Query::Prepared(query, &portal.arguments))),
            (Progress::Ready, Prepared::Declare(declare, query)) => {
                Some(Work::Declare(declare, Query::Prepared(query, &portal.arguments)))
            }
            (Progress::Ready, Prepared::Utility { parsed, .. }) => Some(Work::Utility(parsed)),
            (Progress::Done, Prepared::Query(query)) if query.first.columns().is_some() => None,
            (Progress::Done, _) => {
                return Err(sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run"));
            }
        };
        let max_rows = if max_rows == 0 { u64::MAX } else { max_rows.into() };
        match (work, &*portal.prepared) {
            (Some(work), prepared) => {
                let delivery = Delivery { formats: &portal.formats, describes: false, max_rows };
                let is_last = is_last || matches!(work, Work::Utility(parsed) if runs_alone(parsed));
                let rest = self.perform(work, prepared.text(), delivery, is_last, client).await;
                portal.progress =
                    rest.map_err(|error| locate(error, prepared.text()))?.map_or(Progress::Done, Progress::Suspended);
            }
            (None, Prepared::Query(query)) => client.complete(&results::tag(&query.first, 0)),
            (None, _) => client.empty_query(),
        }
        if self.transaction.is_open {
            self.portals.insert(name, portal);
        }
        Ok(())
    }

    pub fn close_statement(&mut self, name: &str) {
        if self.statements.remove(name).is_some() && !name.is_empty() {
            self.shared.state.lock().prepared.remove(name);
        }
    }

    pub fn close_portal(&mut self, name: &str) {
        self.portals.remove(name);
        self.cursors.remove(name);
    }

    /// Commits the implicit transaction, if there is one.
    #[inline]
    pub async fn sync(&mut self) -> SqlResult<()> {
        if self.transaction.is_open && self.transaction.block == Block::None { self.commit().await } else { Ok(()) }
    }
}
