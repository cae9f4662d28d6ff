//! `COPY weft.backup` and `COPY weft.restore`, which the commands of those names send.

use weft_backup::{Load, Read};
use weft_copy::Direction;
use weft_parser::{OptionList, OptionValue, ast};
use weft_types::{Notice, SqlError, SqlResult, SqlState, sql_error};

use crate::utility::require_alone;
use crate::{Client, Format, Session};

pub(crate) fn is_backup(copy: &ast::CopyStmt) -> bool {
    let name = if copy.is_from { "restore" } else { "backup" };
    copy.relation.as_ref().is_some_and(|relation| relation.schemaname == "weft" && relation.relname == name)
}

impl Session {
    pub(crate) async fn copy_backup(
        &mut self,
        copy: &ast::CopyStmt,
        is_alone: bool,
        client: &mut dyn Client,
    ) -> SqlResult<u64> {
        require_alone("a backup or a restore", is_alone)?;
        let store = self.engine().store.clone();
        if !store.latest().await?.is_superuser(self.scope.role) {
            return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "must be superuser to back up or restore"));
        }
        match copy.options.distinct_options()?[..] {
            _ if !copy.attlist.is_empty() || copy.where_clause.is_some() => {}
            [request] if !copy.is_from && request.defname == "request" => {
                return send(Read::start(store.gateway(), &request.text()?).await?, client).await;
            }
            [] if copy.is_from => {
                self.check_writable("COPY FROM")?;
                return receive(Load::new(store), client).await;
            }
            _ => {}
        }
        Err(SqlError::unsupported("this COPY").hint("Use the commands weft backup and weft restore."))
    }
}

async fn send(mut read: Read, client: &mut dyn Client) -> SqlResult<u64> {
    client.begin_copy(Direction::To, Format::Binary, 0);
    let mut messages = 0;
    while let Some(message) = read.next().await? {
        client.copy_data(&message);
        client.flush().await?;
        messages += 1;
    }
    client.end_copy();
    Ok(messages)
}

async fn receive(mut load: Load, client: &mut dyn Client) -> SqlResult<u64> {
    client.begin_copy(Direction::From, Format::Binary, 0);
    client.flush().await?;
    while let Some(data) = client.receive_copy().await? {
        load.push(data).await?;
    }
    let (rows, notices) = load.finish()?;
    notices.into_iter().for_each(|message| client.notice(&Notice::warning(SqlState::WARNING, message)));
    Ok(rows)
}
