//! Check constraints.

use itertools::Itertools;
use weft_catalog::{Check, Constraint, Table};
use weft_exec::ExpressionKind;
use weft_parser::ast;
use weft_types::{NO_TYPMOD, Oid, SqlResult, Type};

use super::constraint::must_reach_children;
use super::copy::{translate_slots, translate_sql};
use crate::ddl::{Ddl, fail, required};
use crate::names::constraint_exists;

/// Fails unless a child's own constraint asks at least as much as the one that it is to be matched with.
pub(super) fn check_can_merge(inherited: &Constraint, own: &Constraint, child: &Table) -> SqlResult<()> {
    let flaws = [
        (own.no_inherit, "non-inherited"),
        (inherited.is_enforced && !own.is_enforced, "NOT ENFORCED"),
        (inherited.is_valid && own.is_enforced && !own.is_valid, "NOT VALID"),
    ];
    match flaws.into_iter().find(|flaw| flaw.0) {
        Some((_, flaw)) => fail!(
            INVALID_OBJECT_DEFINITION,
            "constraint \"{}\" conflicts with {flaw} constraint on relation \"{}\"",
            own.name,
            child.name
        ),
        None => Ok(()),
    }
}

impl Ddl<'_> {
    pub(super) async fn add_check(&mut self, oid: Oid, clause: &ast::Constraint, recurses: bool) -> SqlResult<()> {
        let (table, condition) = (self.table(oid)?, required(&clause.raw_expr)?);
        let bound = self.bind(condition, ExpressionKind::Check, Some(&table), (Type::Bool, NO_TYPMOD))?;
        let slots = bound.columns().iter().copied().unique().collect_vec();
        let expression = self.stored_expression(condition, ExpressionKind::Check, Some(&table), None)?;
        let name = match clause.conname.as_str() {
            "" => self.choose_name(&table, if slots.len() == 1 { &slots } else { &[] }, "check"),
            given => given.into(),
        };
        let check = Check { constraint: self.new_constraint(oid, name.clone(), clause).await?, expression, slots };
        if clause.is_no_inherit && table.partition_key().is_some() {
            fail!(INVALID_TABLE_DEFINITION, "cannot add NO INHERIT constraint to partitioned table \"{}\"", table.name);
        } else if !clause.is_no_inherit && !recurses && !table.heirs.is_empty() {
            return Err(must_reach_children("added to"));
        }
        if self.put_check(oid, check).await? && !clause.is_no_inherit {
            for child in &table.heirs {
                self.pass_check(oid, &name, *child).await?;
            }
        }
        Ok(())
    }

    /// Gives a parent's check to a child, and so on down.
    pub(super) async fn pass_check(&mut self, parent: Oid, name: &str, child: Oid) -> SqlResult<()> {
        let mut steps = vec![(parent, child)];
        while let Some((parent, child)) = steps.pop() {
            let (parent, child) = (self.table(parent)?, self.take_table(child).await?);
            let model = *required(&parent.checks.iter().find(|check| check.constraint.name == name))?;
            let mut check = self.copy_check(&parent, model, &child).await?;
            check.constraint.is_local = false;
            if self.put_check(child.oid, check).await? {
                steps.extend(child.heirs.iter().map(|&heir| (child.oid, heir)));
            }
        }
        Ok(())
    }

    pub(super) async fn copy_check(&self, from: &Table, check: &Check, to: &Table) -> SqlResult<Check> {
        let is_valid = check.constraint.is_valid || (check.constraint.is_enforced && self.empty_table == Some(to.oid));
        Ok(Check {
            constraint: Constraint {
                oid: self.new_id().await?,
                is_valid,
                is_local: true,
                comment: None,
                ..check.constraint.clone()
            },
            expression: translate_sql(from, &check.expression, to)?,
            slots: translate_slots(from, &check.slots, to)?,
        })
    }

    /// Says whether the check is new to the table. Otherwise it is merged with its equal, where one is inherited.
    pub(super) async fn put_check(&mut self, oid: Oid, check: Check) -> SqlResult<bool> {
        let (mut table, new) = (self.table_copy(oid)?, &check.constraint);
        let name = &new.name;
        let Some(old) = table.constraint_named(name).cloned() else {
            table.checks.insert(table.checks.partition_point(|other| other.constraint.name < *name), check);
            return self.redefine(table, Vec::new()).await.map(|()| true);
        };
        let is_equal = table
            .checks
            .iter()
            .any(|own| own.constraint.oid == old.oid && own.expression.text == check.expression.text);
        if !is_equal && !old.is_local && !new.is_local && self.empty_table == Some(oid) {
            fail!(
                DUPLICATE_OBJECT,
                "check constraint name \"{name}\" appears multiple times but with different expressions"
            );
        } else if !is_equal || (new.is_local && (old.is_local || table.bound.is_some())) {
            return Err(constraint_exists(&table, name));
        }
        let (inherited, own) = if new.is_local { (&old, new) } else { (new, &old) };
        if own.is_local || self.empty_table != Some(oid) {
            check_can_merge(inherited, own, &table)?;
        }
        if new.is_valid && old.is_enforced && !old.is_valid {
            check_can_merge(new, &old, &table)?;
        }
        if own.is_local {
            self.notice(format!("merging constraint \"{name}\" with inherited definition"));
        }
        let is_local = own.is_local && table.bound.is_none();
        for merged in table.constraints_mut().filter(|own| own.oid == old.oid) {
            (merged.is_local, merged.is_enforced, merged.is_valid) =
                (is_local, old.is_enforced || new.is_enforced, old.is_valid || new.is_valid);
            merged.comment = new.comment.clone().or(merged.comment.take());
        }
        self.redefine(table, Vec::new()).await.map(|()| false)
    }
}
