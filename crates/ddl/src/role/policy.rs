//! Defines the policies of row-level security.

use std::sync::Arc;

use weft_catalog::{PUBLIC, Policy, Relation, Table};
use weft_exec::ExpressionKind;
use weft_parser::ast::{self, ObjectType};
use weft_txn::Recall;
use weft_types::{NO_TYPMOD, SqlResult, SqlState, Type};

use crate::ddl::{Ddl, fail, required};

type Condition = Option<Box<ast::Node>>;

impl Ddl<'_> {
    pub async fn create_policy(&mut self, create: &ast::CreatePolicyStmt) -> SqlResult<()> {
        let (table, name) = (self.resolve_table(required(&create.table)?)?, create.policy_name.clone());
        self.take(table.oid, Recall::Everyone).await?;
        if table.policies.iter().any(|policy| policy.name == name) {
            fail!(DUPLICATE_OBJECT, "policy \"{name}\" for table \"{}\" already exists", table.name);
        }
        let command = match create.cmd_name.as_str() {
            "select" => 'r',
            "insert" => 'a',
            "update" => 'w',
            "delete" => 'd',
            _ => '*',
        };
        let (roles, using, check, comment) = Default::default();
        let policy = Policy {
            oid: self.new_id().await?,
            name,
            command,
            is_permissive: create.permissive,
            roles,
            using,
            check,
            comment,
        };
        self.put_policy(&table, policy, &create.roles, [&create.qual, &create.with_check])
    }

    pub async fn alter_policy(&mut self, alter: &ast::AlterPolicyStmt) -> SqlResult<()> {
        let table = self.resolve_table(required(&alter.table)?)?;
        self.take(table.oid, Recall::Everyone).await?;
        let oid = self.locate_part(ObjectType::ObjectPolicy, &Relation::Table(table.clone()), &alter.policy_name)?.oid;
        let policy = (*required(&table.policies.iter().find(|policy| policy.oid == oid))?).clone();
        self.put_policy(&table, policy, &alter.roles, [&alter.qual, &alter.with_check])
    }

    /// Sets those of its roles, `USING` and `WITH CHECK` that are given.
    fn put_policy(
        &mut self,
        table: &Arc<Table>,
        mut policy: Policy,
        roles: &[ast::Node],
        [using, check]: [&Condition; 2],
    ) -> SqlResult<()> {
        if check.is_some() && matches!(policy.command, 'r' | 'd') {
            fail!(SYNTAX_ERROR, "WITH CHECK cannot be applied to SELECT or DELETE");
        } else if using.is_some() && policy.command == 'a' {
            fail!(SYNTAX_ERROR, "only WITH CHECK expression allowed for INSERT");
        } else if !roles.is_empty() {
            policy.roles = self.resolve_grantees(roles)?;
        }
        if policy.roles.len() > 1 && policy.roles.contains(&PUBLIC) {
            self.warn(SqlState::INVALID_PARAMETER_VALUE, "ignoring specified roles other than PUBLIC".into());
            policy.roles = vec![PUBLIC];
        }
        for (stored, node) in [(&mut policy.using, using), (&mut policy.check, check)] {
            if let Some(node) = node {
                *stored = Some(self.stored_expression(
                    node,
                    ExpressionKind::Policy,
                    Some(table),
                    Some((Type::Bool, NO_TYPMOD)),
                )?);
            }
        }
        self.edit_table(table.oid, |table| {
            table.policies.retain(|old| old.oid != policy.oid);
            table.policies.insert(table.policies.partition_point(|other| other.name < policy.name), policy);
        })
    }
}
