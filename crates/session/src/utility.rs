//! Statements that are neither queries nor transaction commands.

use weft_exec::{ResultColumn, Rows};
use weft_parser::ast::a_const::Val;
use weft_parser::ast::{self, DiscardMode, VariableSetKind};
use weft_parser::{NodeEnum, Parsed};
use weft_types::datetime::SECOND;
use weft_types::{Interval, NO_TYPMOD, SqlError, SqlResult, SqlState, Type, Value, quote_identifier, sql_error};

use crate::control::modes;
use crate::notify::Action;
use crate::query::explained_execute;
use crate::results::{Delivery, Outcome, Results};
use crate::settings::{COMMIT_TIMESTAMP, ROLE, SESSION_USER, spelling, zone_at_offset};
use crate::{Client, Session, Tag};

impl Session {
    pub(crate) async fn utility(
        &mut self,
        parsed: &Parsed,
        delivery: &Delivery<'_>,
        is_alone: bool,
        client: &mut dyn Client,
    ) -> SqlResult<Outcome> {
        if let Some(command) = weft_ddl::command_tag(parsed) {
            return self
                .change_schema(parsed, command, is_alone, None)
                .await
                .map(|tag| Outcome::Complete(Tag::new(tag)));
        }
        if let Some((explain, execute)) = explained_execute(&parsed.node) {
            return self.execute_prepared(execute, Some(explain), delivery, is_alone, client).await;
        }
        let command = match parsed.node.node.as_ref().ok_or_else(|| SqlError::internal("a statement is empty"))? {
            NodeEnum::VariableShowStmt(show) => {
                return self.show(&show.name)?.deliver(delivery, &self.context, client).await;
            }
            NodeEnum::ExecuteStmt(execute) => {
                return self.execute_prepared(execute, None, delivery, is_alone, client).await;
            }
            NodeEnum::FetchStmt(fetch) => return self.fetch(fetch, delivery, client).await,
            NodeEnum::CopyStmt(copy) => return self.copy(copy, is_alone, client).await,
            NodeEnum::VariableSetStmt(set) => self.set_statement(set, is_alone).await?,
            NodeEnum::DiscardStmt(discard) => self.discard(discard.target(), is_alone).await?,
            NodeEnum::DoStmt(block) => self.run_block(block, is_alone).await.map(|()| "DO")?,
            NodeEnum::AlterSystemStmt(alter) => self.alter_system(alter, is_alone).await?,
            NodeEnum::PrepareStmt(prepare) => self.prepare(prepare).await.map(|()| "PREPARE")?,
            NodeEnum::DeallocateStmt(deallocate) if deallocate.isall => {
                self.close_statements();
                "DEALLOCATE ALL"
            }
            NodeEnum::DeallocateStmt(deallocate) => {
                self.find_statement(&deallocate.name)?;
                self.close_statement(&deallocate.name);
                "DEALLOCATE"
            }
            NodeEnum::ClosePortalStmt(close) if close.portalname.is_empty() => {
                self.close_cursors();
                "CLOSE CURSOR ALL"
            }
            NodeEnum::ClosePortalStmt(close) => {
                if self.portals.remove(&close.portalname).is_none() {
                    self.take_cursor(&close.portalname)?;
                }
                "CLOSE CURSOR"
            }
            NodeEnum::ListenStmt(listen) => {
                self.has_listened = true;
                self.shared.defer(Action::Listen(listen.conditionname.clone()));
                "LISTEN"
            }
            NodeEnum::UnlistenStmt(unlisten) => {
                self.shared.defer(Action::Unlisten(unlisten.conditionname.clone()));
                "UNLISTEN"
            }
            NodeEnum::NotifyStmt(notify) => {
                self.shared.queue_notification(&notify.conditionname, &notify.payload).map(|()| "NOTIFY")?
            }
            // Every acknowledged commit is durable already.
            NodeEnum::CheckPointStmt(_) => "CHECKPOINT",
            _ => return Err(SqlError::unsupported("this kind of statement").at(parsed.range.start as i32)),
        };
        Ok(Outcome::Complete(Tag::new(command)))
    }

    pub(crate) fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> SqlResult<()> {
        self.shared.set(name, value, is_local, self.transaction.inner.is_some())
    }

    async fn set_statement(&mut self, set: &ast::VariableSetStmt, is_alone: bool) -> SqlResult<&'static str> {
        if is_alone && (set.is_local || set.name == "TRANSACTION") {
            let command = if set.name == "TRANSACTION" { "SET TRANSACTION" } else { "SET LOCAL" };
            self.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION, format!("{command} can only be used in transaction blocks"));
        }
        if matches!(&*set.name, ROLE | SESSION_USER) {
            // Roles are read from the catalog as it is now, without fixing the transaction's snapshot.
            let latest = self.transaction.overlay.over(self.engine().store.latest().await?);
            (self.catalog_stamp, self.shared.change().catalog) = (u64::MAX, latest);
        }
        match (set.kind(), &*set.name) {
            (VariableSetKind::VarSetValue, name) => self.set(name, Some(&self.new_value(set)?), set.is_local)?,
            (VariableSetKind::VarSetCurrent, name) => {
                self.set(name, Some(&self.context.session.setting(name)?), set.is_local)?
            }
            (VariableSetKind::VarSetDefault | VariableSetKind::VarReset, name) => self.set(name, None, set.is_local)?,
            (VariableSetKind::VarResetAll, _) => self.shared.change().settings.reset_all(),
            (_, scope @ ("TRANSACTION" | "SESSION CHARACTERISTICS")) => {
                let prefix = if scope == "TRANSACTION" { "" } else { "default_" };
                for (name, value) in modes(&set.args)? {
                    self.set(&format!("{prefix}{name}"), Some(&value), set.is_local)?;
                }
            }
            (_, "TRANSACTION SNAPSHOT") => self.import_snapshot(&self.new_value(set)?)?,
            (_, name) => return Err(SqlError::unsupported(format_args!("SET {name}"))),
        }
        Ok(if matches!(set.kind(), VariableSetKind::VarReset | VariableSetKind::VarResetAll) { "RESET" } else { "SET" })
    }

    /// The arguments of SET as one string.
    fn new_value(&self, set: &ast::VariableSetStmt) -> SqlResult<String> {
        let texts = set.args.iter().map(|arg| constant_text(arg.node.as_ref()));
        match (spelling(&set.name), &set.args[..]) {
            ("search_path", _) => Ok(texts
                .map(|name| Ok(quote_identifier(&name?).into()))
                .collect::<SqlResult<Vec<String>>>()?
                .join(", ")),
            ("TimeZone", [ast::Node { node: Some(NodeEnum::TypeCast(cast)) }]) => {
                let text = constant_text(cast.arg.as_ref().and_then(|arg| arg.node.as_ref()))?;
                let offset = Interval::parse(&text, NO_TYPMOD, &self.context.style)?;
                let seconds =
                    i32::try_from(offset.micros / SECOND).ok().filter(|_| offset.months == 0 && offset.days == 0);
                let invalid =
                    || sql_error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"TimeZone\": \"{text}\"");
                seconds.map(zone_at_offset).ok_or_else(invalid)
            }
            ("DateStyle", _) | (_, [_]) => Ok(texts.collect::<SqlResult<Vec<_>>>()?.join(", ")),
            (name, _) => Err(sql_error!(INVALID_PARAMETER_VALUE, "SET {name} takes only one argument")),
        }
    }

    fn show(&self, name: &str) -> SqlResult<Results> {
        let (columns, settings) = (shown_columns(name), &self.shared.state.lock().settings);
        let mut rows = Rows::new(columns.len());
        match name {
            "all" => settings.all().for_each(|(name, value)| rows.push([name.into(), value.into(), Value::Null])),
            COMMIT_TIMESTAMP if settings.commit_timestamp.is_none() => rows.push([Value::Null]),
            _ => rows.push([settings.show(name)?.into()]),
        }
        Ok(Results::given(columns, rows, Tag::new("SHOW")))
    }

    fn close_statements(&mut self) {
        self.statements.named.clear();
        self.shared.state.lock().prepared.clear();
    }

    fn close_cursors(&mut self) {
        self.portals.named.clear();
        self.cursors.clear();
    }

    async fn discard(&mut self, target: DiscardMode, is_alone: bool) -> SqlResult<&'static str> {
        if target == DiscardMode::DiscardAll {
            require_alone("DISCARD ALL", is_alone)?;
            self.set(SESSION_USER, None, false)?;
            self.set(ROLE, None, false)?;
            self.shared.defer(Action::Unlisten(String::new()));
            weft_system::Backend::unlock(&*self.shared, None).await?;
            self.discard_temporary_objects().await?;
            self.close_cursors();
            self.close_statements();
            self.shared.change().settings.reset_all();
        }
        if matches!(target, DiscardMode::DiscardAll | DiscardMode::DiscardSequences) {
            self.shared.state.lock().sequence_values.clear();
        }
        // Plans are never stale.
        Ok(match target {
            DiscardMode::DiscardPlans => "DISCARD PLANS",
            DiscardMode::DiscardSequences => "DISCARD SEQUENCES",
            _ => "DISCARD ALL",
        })
    }
}

/// Whether the statement must be the only one in its transaction, which then ends with it.
pub(crate) fn runs_alone(parsed: &Parsed) -> bool {
    matches!(&parsed.node.node, Some(NodeEnum::DiscardStmt(discard)) if discard.target() == DiscardMode::DiscardAll)
        || matches!(parsed.node.node, Some(NodeEnum::AlterSystemStmt(_)))
        || weft_ddl::needs_own_transaction(parsed)
}

pub(crate) fn require_alone(command: &str, is_alone: bool) -> SqlResult<()> {
    if is_alone {
        Ok(())
    } else {
        Err(sql_error!(ACTIVE_SQL_TRANSACTION, "{command} cannot run inside a transaction block"))
    }
}

pub(crate) fn text_column(name: &str) -> ResultColumn {
    ResultColumn {
        name: name.into(),
        ty: Type::Text,
        typmod: NO_TYPMOD,
        collation: Default::default(),
        table_oid: 0,
        attnum: 0,
    }
}

pub(crate) fn shown_columns(name: &str) -> Vec<ResultColumn> {
    if name == "all" {
        ["name", "setting", "description"].map(text_column).into()
    } else {
        vec![text_column(spelling(name))]
    }
}

pub(crate) fn constant_text(node: Option<&NodeEnum>) -> SqlResult<String> {
    let value = if let Some(NodeEnum::AConst(constant)) = node { constant.val.as_ref() } else { None };
    match value {
        Some(Val::Ival(integer)) => Ok(integer.ival.to_string()),
        Some(Val::Fval(float)) => Ok(float.fval.clone()),
        Some(Val::Sval(string)) => Ok(string.sval.clone()),
        _ => Err(sql_error!(SYNTAX_ERROR, "the value of a setting must be a number, a string or a name")),
    }
}
