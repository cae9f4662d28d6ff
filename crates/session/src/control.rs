//! BEGIN, COMMIT, ROLLBACK and savepoints.

use std::sync::Arc;

use weft_parser::ast::{self, TransactionStmtKind as Kind};
use weft_parser::{NodeEnum, OptionList, OptionValue};
use weft_types::{SqlError, SqlResult, SqlState, sql_error};

use crate::settings::TRANSACTION_MODES;
use crate::transaction::Savepoint;
use crate::utility::constant_text;
use crate::{Block, Session, Tag};

const REMEMBERED_MAX: usize = 8;
const REMEMBERED_BYTES_MAX: usize = 128;

pub(crate) enum Control {
    Begin {
        tag: &'static str,
        modes: Vec<(String, String)>,
    },
    /// A chained one begins the next transaction at once, with the same modes.
    End {
        commits: bool,
        is_chained: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

/// The settings that a list of transaction modes stands for.
pub(crate) fn modes(options: &[ast::Node]) -> SqlResult<Vec<(String, String)>> {
    options.options().map(|option| Ok((option.defname.clone(), constant_text(option.value())?))).collect()
}

impl Control {
    /// `None` if the statement is no transaction command.
    pub fn new(node: &ast::Node) -> SqlResult<Option<Control>> {
        let Some(NodeEnum::TransactionStmt(statement)) = &node.node else { return Ok(None) };
        let (name, is_chained) = (statement.savepoint_name.clone(), statement.chain);
        Ok(Some(match statement.kind() {
            Kind::TransStmtBegin => Control::Begin { tag: "BEGIN", modes: modes(&statement.options)? },
            Kind::TransStmtStart => Control::Begin { tag: "START TRANSACTION", modes: modes(&statement.options)? },
            Kind::TransStmtCommit => Control::End { commits: true, is_chained },
            Kind::TransStmtRollback => Control::End { commits: false, is_chained },
            Kind::TransStmtSavepoint => Control::Savepoint(name),
            Kind::TransStmtRelease => Control::Release(name),
            Kind::TransStmtRollbackTo => Control::RollbackTo(name),
            _ => return Err(SqlError::unsupported("a prepared transaction")),
        }))
    }

    pub fn ends_failure(&self) -> bool {
        matches!(self, Control::End { .. } | Control::RollbackTo(_))
    }
}

impl Session {
    /// The transaction command that `text` was last parsed as.
    #[inline]
    pub(crate) fn recall_control(&self, text: &str) -> Option<Arc<Control>> {
        self.controls.iter().find(|(known, _)| **known == *text).map(|(_, control)| control.clone())
    }

    pub(crate) fn remember_control(&mut self, text: &str, control: &Arc<Control>) {
        if text.len() <= REMEMBERED_BYTES_MAX {
            self.controls.truncate(REMEMBERED_MAX - 1);
            self.controls.insert(0, (text.into(), control.clone()));
        }
    }

    pub(crate) async fn control(&mut self, control: &Control) -> SqlResult<Tag> {
        Ok(Tag::new(match control {
            Control::Begin { tag, modes } => {
                if self.transaction.block != Block::None {
                    self.warn(SqlState::ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress");
                }
                self.begin_block(modes)?;
                *tag
            }
            &Control::End { commits, is_chained } => self.end_block(commits, is_chained).await?,
            Control::Savepoint(name) => {
                self.require_block("SAVEPOINT")?;
                self.add_savepoint(name.clone());
                "SAVEPOINT"
            }
            Control::Release(name) => {
                let depth = self.find_savepoint("RELEASE SAVEPOINT", name)?;
                if self.active.is_read_only {
                    self.shared.change().settings.restore_read_only(&self.transaction.savepoints[depth].settings);
                }
                self.release(depth);
                "RELEASE"
            }
            Control::RollbackTo(name) => {
                self.rollback_to(self.find_savepoint("ROLLBACK TO SAVEPOINT", name)?).await;
                self.transaction.block = Block::Open;
                "ROLLBACK"
            }
        }))
    }

    pub(crate) fn require_block(&self, command: &str) -> SqlResult<()> {
        if self.transaction.block == Block::None {
            return Err(sql_error!(NO_ACTIVE_SQL_TRANSACTION, "{command} can only be used in transaction blocks"));
        }
        Ok(())
    }

    pub(crate) fn transaction_modes(&self) -> Vec<(String, String)> {
        TRANSACTION_MODES
            .iter()
            .filter_map(|&mode| Some((mode.into(), self.context.session.setting(mode).ok()?)))
            .collect()
    }

    fn begin_block(&mut self, modes: &[(String, String)]) -> SqlResult<()> {
        self.transaction.block = Block::Open;
        modes.iter().try_for_each(|(name, value)| self.set(name, Some(value), true))
    }

    async fn end_block(&mut self, commits: bool, is_chained: bool) -> SqlResult<&'static str> {
        let mut modes = Vec::new();
        if is_chained {
            self.require_block(if commits { "COMMIT AND CHAIN" } else { "ROLLBACK AND CHAIN" })?;
            modes = self.transaction.failed_modes.take().unwrap_or_else(|| self.transaction_modes());
        } else if self.transaction.block == Block::None {
            self.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress");
        }
        let commits = commits && self.transaction.block != Block::Failed;
        if commits {
            self.commit().await?
        } else {
            self.rollback();
            Box::pin(self.tie_loose_ends(Vec::new())).await
        }
        if is_chained {
            self.open_transaction();
            self.begin_block(&modes)?;
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    /// How many savepoints are older than the newest one of that name.
    fn find_savepoint(&self, command: &str, name: &str) -> SqlResult<usize> {
        self.require_block(command)?;
        let depth = self.transaction.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        depth.ok_or_else(|| sql_error!(INVALID_SAVEPOINT_SPECIFICATION, "savepoint \"{name}\" does not exist"))
    }

    /// Those of routines have no name.
    pub(crate) fn add_savepoint(&mut self, name: String) {
        let (writes, deferred) = (self.inner_transaction().savepoint(), self.shared.deferred.mark());
        let (overlay, settings) = (self.transaction.overlay.clone(), self.shared.state.lock().settings.changes.clone());
        let actions = self.shared.state.lock().actions.len();
        self.transaction.savepoints.push(Savepoint { name, writes, overlay, settings, deferred, actions });
    }

    pub(crate) fn release(&mut self, depth: usize) {
        self.transaction.savepoints.truncate(depth);
        self.cursors.values_mut().for_each(|cursor| cursor.depth = cursor.depth.min(depth));
        self.portals.named.values_mut().for_each(|portal| portal.depth = portal.depth.min(depth));
    }

    pub(crate) async fn rollback_to(&mut self, depth: usize) {
        let transaction = &mut self.transaction;
        transaction.savepoints.truncate(depth + 1);
        let savepoint = &transaction.savepoints[depth];
        if let Some(inner) = &transaction.inner {
            Box::pin(inner.rollback_to(savepoint.writes)).await;
        }
        transaction.overlay = savepoint.overlay.clone();
        self.shared.deferred.roll_back_to(&savepoint.deferred);
        self.shared.change().settings.changes = savepoint.settings.clone();
        self.shared.state.lock().actions.truncate(savepoint.actions);
        self.cursors.retain(|_, cursor| cursor.depth <= depth);
        self.portals.named.retain(|_, portal| portal.depth <= depth);
    }
}
