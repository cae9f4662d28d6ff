//! `ALTER SYSTEM`, which changes the settings of the whole cluster.

use itertools::Itertools;
use weft_parser::ast::{self, VariableSetKind};
use weft_types::{SqlError, SqlResult, sql_error};

use crate::Session;
use crate::utility::{constant_text, require_alone};

impl Session {
    pub(crate) async fn alter_system(
        &mut self,
        alter: &ast::AlterSystemStmt,
        is_alone: bool,
    ) -> SqlResult<&'static str> {
        const COMMAND: &str = "ALTER SYSTEM";
        require_alone(COMMAND, is_alone)?;
        let set = alter.setstmt.as_ref().ok_or_else(|| SqlError::internal("ALTER SYSTEM sets nothing"))?;
        if !self.current_catalog().await?.is_superuser(self.scope.role) {
            return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied to set parameter \"{}\"", set.name));
        }
        let value = match set.kind() {
            VariableSetKind::VarSetValue => Some(
                set.args
                    .iter()
                    .map(|arg| constant_text(arg.node.as_ref()))
                    .process_results(|mut texts| texts.join(", "))?,
            ),
            VariableSetKind::VarSetDefault | VariableSetKind::VarReset => None,
            _ => return Err(SqlError::unsupported("ALTER SYSTEM for all settings at once")),
        };
        weft_table::change_cluster_setting(&self.engine().gateway, &set.name, value.as_deref()).await.map(|()| COMMAND)
    }
}
