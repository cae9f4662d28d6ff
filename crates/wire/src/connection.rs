//! The loop that answers an authenticated client's messages.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;

use futures::FutureExt;
use weft_session::{Client, Session};
use weft_types::{SqlError, SqlResult, SqlState, sql_error};

use crate::frontend::{Fields, Target, kind};
use crate::output::Signal;
use crate::socket::Socket;

pub(crate) struct Connection {
    socket: Socket,
    session: Session,
    /// A message of the extended protocol has failed, and the next Sync has not come.
    is_skipping: bool,
}

impl Connection {
    pub fn new(socket: Socket, session: Session) -> Connection {
        Connection { socket, session, is_skipping: false }
    }

    pub async fn run(mut self) {
        let ended = self.converse().await;
        // Its transaction rolls back now, whether or not the client reads on.
        drop(self.session);
        if let Err(error) = ended {
            self.socket.close(&error).await;
        }
    }

    /// An error ends the connection.
    async fn converse(&mut self) -> SqlResult<()> {
        let block = self.session.ready(&mut self.socket);
        self.socket.output.cancel_key(self.session.cancel_key());
        self.socket.output.ready(block);
        let mut must_send = true;
        loop {
            if must_send || self.socket.is_full() {
                self.session.wait_for_client(self.socket.send()).await?;
            }
            let (kind, body) = loop {
                match self.socket.take()? {
                    Some(message) => break message,
                    None if self.session.wait_for_input(self.socket.fill()).await? => {}
                    None => {
                        self.session.send_notifications(&mut self.socket);
                        self.session.wait_for_client(self.socket.send()).await?;
                    }
                }
            };
            must_send = match kind {
                kind::TERMINATE => return Ok(()),
                _ if self.is_skipping && kind != kind::SYNC => false,
                _ => self.answer(kind, Fields(&body)).await?,
            };
        }
    }

    /// Gives whether the output has to be sent now.
    async fn answer(&mut self, kind: u8, fields: Fields<'_>) -> SqlResult<bool> {
        let ends_exchange = matches!(kind, kind::QUERY | kind::SYNC | kind::FUNCTION_CALL);
        let result = AssertUnwindSafe(pin!(self.dispatch(kind, fields))).catch_unwind().await;
        self.is_skipping = false;
        if let Err(error) = result.unwrap_or_else(|panic| Err(panicked(&*panic))) {
            let fatal = [SqlState::ADMIN_SHUTDOWN, SqlState::DATABASE_DROPPED, SqlState::TRANSACTION_TIMEOUT];
            if self.socket.is_broken || fatal.contains(&error.state) {
                return Err(error);
            }
            self.session.fail(&mut self.socket);
            self.socket.output.error("ERROR", &error);
            self.is_skipping = !ends_exchange;
        }
        if ends_exchange {
            let block = self.session.ready(&mut self.socket);
            self.socket.output.ready(block);
        }
        Ok(ends_exchange || self.is_skipping || kind == kind::FLUSH)
    }

    /// The large futures are boxed, or every message would pay for moving them.
    async fn dispatch(&mut self, kind: u8, fields: Fields<'_>) -> SqlResult<()> {
        let Connection { socket, session, .. } = self;
        match kind {
            kind::QUERY => Box::pin(session.query(fields.query()?, socket)).await?,
            kind::PARSE => {
                let (name, text, types) = fields.parse()?;
                session.parse(name, text, &types).await?;
                socket.output.signal(Signal::ParseComplete);
            }
            kind::BIND => {
                session.bind(fields.bind()?).await?;
                socket.output.signal(Signal::BindComplete);
            }
            kind::DESCRIBE => match fields.target()? {
                Target::Statement(name) => {
                    let (types, columns) = session.describe_statement(name)?;
                    socket.output.parameter_types(types);
                    socket.output.columns(columns.as_deref(), &[]);
                }
                Target::Portal(name) => {
                    let (formats, columns) = session.describe_portal(name)?;
                    socket.output.columns(columns.as_deref(), formats);
                }
            },
            kind::EXECUTE => {
                let (portal, max_rows) = fields.execute()?;
                Box::pin(session.execute(portal, max_rows, socket.peek() == Some(kind::SYNC), socket)).await?;
            }
            kind::CLOSE => {
                match fields.target()? {
                    Target::Statement(name) => session.close_statement(name),
                    Target::Portal(name) => session.close_portal(name),
                }
                socket.output.signal(Signal::CloseComplete);
            }
            kind::SYNC => session.sync().await?,
            // The rest of the input of a COPY that has failed is dropped.
            kind::FLUSH | kind::COPY_DATA | kind::COPY_DONE | kind::COPY_FAIL => {}
            kind::FUNCTION_CALL => return Err(SqlError::unsupported("the function call message")),
            _ => {
                socket.is_broken = true;
                return Err(sql_error!(PROTOCOL_VIOLATION, "invalid frontend message type {kind}"));
            }
        }
        Ok(())
    }
}

fn panicked(panic: &(dyn Any + Send)) -> SqlError {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    SqlError::internal(format!("internal error: {}", cause.unwrap_or("the statement panicked")))
}
