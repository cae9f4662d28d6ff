//! Row-level security: the policies that filter what a role reads, and check what it writes.

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_catalog::{PUBLIC, Policy, Relation, Table};
use weft_types::{Oid, SqlResult, sql_error};

use crate::binder::Binder;
use crate::names::Entry;
use crate::{ColumnId, ExpressionKind, Moment, Op, RowCheck, Scalar};

/// Terms that are tested before any other condition sees the row. `anchor` ties them to the row's table.
pub(crate) fn guarding(condition: Scalar, anchor: &Scalar) -> Vec<Scalar> {
    let mut terms = condition.clone().conjuncts();
    // Plain comparisons are stated twice, so that an index can serve them.
    terms.retain(|term| matches!(term.op, Op::Compare(_) | Op::InList) && !term.is_volatile());
    terms.push(Scalar::predicate(Op::Policy, vec![condition, anchor.clone()]));
    terms
}

impl Binder<'_> {
    /// What the policies for `command` ask of a row: first any of the permissive, then each restrictive one by name.
    fn policy_terms<'t>(
        &mut self,
        (table, row): (&'t Arc<Table>, &[ColumnId]),
        role: Oid,
        command: char,
        is_for_new_row: bool,
    ) -> SqlResult<Vec<(Option<&'t str>, Scalar)>> {
        let catalog = self.environment.catalog;
        if self.expanding.contains(&table.oid) {
            let message = format!("infinite recursion detected in policy for relation \"{}\"", table.name);
            self.refuse_to_run(Err(sql_error!(INVALID_OBJECT_DEFINITION, "{message}")));
            return Ok(vec![(None, Scalar::any(Vec::new()))]);
        }
        self.definitions.usage.secured.get_or_insert_with(|| table.name.clone());
        let applies = |policy: &&Policy| {
            [command, '*'].contains(&policy.command)
                && policy.roles.iter().any(|&own| own == PUBLIC || catalog.has_privileges_of(role, own))
        };
        let (mut permissive, mut terms) = (Vec::new(), Vec::new());
        for policy in table.policies.iter().filter(applies).sorted_by_key(|policy| &policy.name) {
            let Some(stored) = policy.check.as_ref().filter(|_| is_for_new_row).or(policy.using.as_ref()) else {
                continue;
            };
            let has_query = stored.text.contains("SELECT");
            self.expanding.extend(has_query.then_some(table.oid));
            let outer_role = std::mem::replace(&mut self.role, role);
            let condition = self.stored_expression(
                &stored.text,
                ExpressionKind::Policy,
                Some((&Relation::Table(table.clone()), row)),
            );
            self.role = outer_role;
            self.expanding.pop_if(|oid| *oid == table.oid);
            let condition = self.boolean(condition?, "POLICY")?;
            if policy.is_permissive { permissive.push(condition) } else { terms.push((Some(&*policy.name), condition)) }
        }
        terms.insert(0, (None, Scalar::any(permissive)));
        Ok(terms)
    }

    /// Leaves out the rows of a table that the policies for any of `commands` hide from `role`.
    pub(crate) fn secure(
        &mut self,
        plan: LogicalPlan,
        entry: &Entry,
        role: Oid,
        commands: &[char],
    ) -> SqlResult<LogicalPlan> {
        let [source] = &entry.sources[..] else { return Ok(plan) };
        if commands.is_empty() || !self.environment.catalog.applies_policies(role, &source.table) {
            return Ok(plan);
        }
        let mut terms = Vec::new();
        for &command in commands {
            terms.extend(
                self.policy_terms((&source.table, &source.row), role, command, false)?.into_iter().map(|term| term.1),
            );
        }
        let anchor = self.column(entry.table_oid.unwrap_or(source.key()[0]));
        self.columns().filter(plan, guarding(Scalar::all(terms), &anchor))
    }

    /// The checks that the policies for `command` make on `row`, which is the existing or the new one by `moment`.
    pub(crate) fn policy_checks(
        &mut self,
        (table, row): (&Arc<Table>, &[ColumnId]),
        role: Oid,
        command: char,
        moment: Moment,
        subject: &str,
    ) -> SqlResult<Vec<RowCheck>> {
        let check = |(name, condition): (Option<&str>, Scalar)| {
            let name = name.map(|name| format!(" \"{name}\"")).unwrap_or_default();
            let part = if moment == Moment::Existing { " (USING expression)" } else { "" };
            let message =
                format!("{subject} row violates row-level security policy{name}{part} for table \"{}\"", table.name);
            RowCheck { condition, moment, error: sql_error!(INSUFFICIENT_PRIVILEGE, "{message}") }
        };
        Ok(self
            .policy_terms((table, row), role, command, moment != Moment::Existing && command != 'r')?
            .into_iter()
            .map(check)
            .collect())
    }
}
