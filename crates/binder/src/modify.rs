//! UPDATE and DELETE, and what all writes share: their checks, their operator and RETURNING.

use datafusion_common::JoinType;
use datafusion_expr::LogicalPlan;
use weft_catalog::{Privileges, Relation};
use weft_parser::ast;
use weft_types::SqlResult;

use crate::binder::{Binder, Clause, Level};
use crate::names::{Entry, merge_namespaces};
use crate::query::{Output, Query};
use crate::syntax::{expect_node, syntax_error};
use crate::target::{Candidates, Target, Version};
use crate::{Action, Command, Modify, Moment, Mutation, Operator, Scalar, Step, column_ids, logical};

impl Binder<'_> {
    pub(crate) fn update(&mut self, update: &ast::UpdateStmt) -> SqlResult<Query> {
        let target = self.target(&update.relation, &[Command::Update])?;
        let parts = (&update.from_clause[..], update.where_clause.as_deref(), &update.returning_clause);
        self.writing(target, |binder, target| binder.revise(target, Some(&update.target_list), parts))
    }

    pub(crate) fn delete(&mut self, delete: &ast::DeleteStmt) -> SqlResult<Query> {
        let target = self.target(&delete.relation, &[Command::Delete])?;
        self.need_to_write(&target, Privileges::DELETE, Vec::new());
        let parts = (&delete.using_clause[..], delete.where_clause.as_deref(), &delete.returning_clause);
        self.writing(target, |binder, target| binder.revise(target, None, parts))
    }

    /// Without a SET list, the rows are deleted.
    fn revise(
        &mut self,
        target: &Target,
        list: Option<&[ast::Node]>,
        (others, condition, returning): (&[ast::Node], Option<&ast::Node>, &Option<ast::ReturningClause>),
    ) -> SqlResult<Query> {
        let (command, letter) = if list.is_some() { (Command::Update, 'w') } else { (Command::Delete, 'd') };
        let Candidates { mut plan, entry, base, row } = self.candidates(target, &[letter])?;
        let mut namespace = vec![entry];
        if !others.is_empty() {
            let (others, entries) = self.items_apart_from(&mut namespace, others)?;
            merge_namespaces(&mut namespace, entries)?;
            plan = logical::join(JoinType::Inner, plan, others, Scalar::all(Vec::new()))?;
        }
        let ((plan, action), mut level) = self.within(Level::new(namespace, Clause::Where), |binder| {
            let mut plan = binder.where_clause(plan, condition)?;
            let assignments = list.map(|list| binder.assignments(target, &row, list, Some(&mut plan))).transpose()?;
            Ok((plan, assignments.map_or(Action::Delete, Action::Update)))
        })?;
        let is_plain = self.is_plain(target, command);
        let versions = [Version { slots: row, ..self.version(target, is_plain) }, self.version(target, is_plain)];
        level.namespace[0] = self.target_entry(target, &versions[usize::from(list.is_some())])?;
        let outputs = self.returning(returning, target, &versions, level.namespace)?;
        let step = self.step(target, action, &versions, None)?;
        let mutation =
            Mutation { may_repeat: !others.is_empty(), ..self.mutation(target, Some(&base), &versions, vec![step]) };
        Ok(Query::new(self.write(plan, mutation, is_plain)?, outputs))
    }

    /// An action with its checks. With `existing`, the policies have not filtered the rows but must refuse them, and
    /// that is what their error calls a row.
    pub(crate) fn step(
        &mut self,
        target: &Target,
        action: Action,
        [old, new]: &[Version; 2],
        existing: Option<&str>,
    ) -> SqlResult<Step> {
        let (letter, mut checks) = match action {
            Action::Insert(_) => ('a', Vec::new()),
            Action::Update(_) => ('w', Vec::new()),
            Action::Delete => ('d', Vec::new()),
        };
        if let Some((table, role)) = self.secured(target) {
            for command in [letter].into_iter().chain(target.is_read.then_some('r')) {
                if let Some(subject) = existing.filter(|_| letter != 'a') {
                    checks.extend(self.policy_checks((table, &old.slots), role, command, Moment::Existing, subject)?);
                }
                if letter != 'd' {
                    checks.extend(self.policy_checks((table, &new.slots), role, command, Moment::Proposed, "new")?);
                }
            }
        }
        if letter != 'd' && matches!(target.named(), Relation::View(_)) {
            checks.extend(self.view_checks(target, new)?);
        }
        Ok(Step { action, checks })
    }

    /// `existing` names the rows that are read, if any are.
    pub(crate) fn mutation(
        &self,
        target: &Target,
        existing: Option<&Entry>,
        versions: &[Version; 2],
        steps: Vec<Step>,
    ) -> Mutation {
        let source = existing.and_then(|entry| entry.sources.first());
        let [old, new] =
            versions.each_ref().map(|version| version.slots.iter().copied().chain(version.table_oid).collect());
        Mutation {
            relation: target.base().clone(),
            family: source.and_then(|source| Some(source.family.as_ref()?.0.clone())).unwrap_or_default(),
            locator: source.map(|source| self.locator(source)),
            choice: None,
            may_repeat: false,
            steps,
            conflict: None,
            old,
            new,
            is_counted: self.nesting == 1,
        }
    }

    pub(crate) fn write(
        &mut self,
        input: LogicalPlan,
        mut mutation: Mutation,
        is_plain: bool,
    ) -> SqlResult<LogicalPlan> {
        let mut columns = column_ids(&input);
        let added: Vec<_> =
            mutation.old.iter().chain(&mutation.new).filter(|id| !columns.contains(id)).copied().collect();
        columns.extend(added);
        let operator = match &mutation.relation {
            Relation::Table(table) if is_plain => {
                let (table, action) = (table.clone(), mutation.steps.remove(0).action);
                let Mutation { old, new, is_counted, may_repeat, .. } = mutation;
                Operator::Modify(Modify { table, action, old, new, is_counted, may_repeat })
            }
            _ => Operator::Mutate(Box::new(mutation)),
        };
        self.columns().node(operator, vec![input], columns)
    }

    pub(crate) fn returning(
        &mut self,
        clause: &Option<ast::ReturningClause>,
        target: &Target,
        versions: &[Version; 2],
        mut namespace: Vec<Entry>,
    ) -> SqlResult<Vec<Output>> {
        let Some(clause) = clause else { return Ok(Vec::new()) };
        self.name_versions(target, versions, &clause.options, &mut namespace)?;
        let outputs = self.within(Level::new(namespace, Clause::Returning), |binder| binder.outputs(&clause.exprs))?.0;
        self.check_commit_time_unread(target, &versions[1], &outputs)?;
        if outputs.is_empty() { Err(syntax_error("RETURNING must have at least one column", -1)) } else { Ok(outputs) }
    }

    /// Lets RETURNING say `old.column` and `new.column`, unless those names are taken or the clause picks others.
    fn name_versions(
        &mut self,
        target: &Target,
        versions: &[Version; 2],
        options: &[ast::Node],
        namespace: &mut Vec<Entry>,
    ) -> SqlResult<()> {
        let mut chosen = [None, None];
        for option in options {
            let option = expect_node!(option, ReturningOption);
            let version = usize::from(option.option() == ast::ReturningOptionKind::ReturningOptionNew);
            if chosen[version].replace(option.value.as_str()).is_some() {
                let message = format!("{} cannot be specified multiple times", ["OLD", "NEW"][version]);
                return Err(syntax_error(message, option.location));
            }
        }
        for ((version, choice), default) in versions.iter().zip(chosen).zip(["old", "new"]) {
            let is_variable =
                self.variables().is_some_and(|variables| matches!(variables.find(&[default]), Ok(Some(_))));
            let is_taken =
                chosen.contains(&Some(default)) || namespace.iter().any(|entry| entry.name.as_deref() == Some(default));
            if choice.is_some() || !(is_taken || is_variable) {
                let name = Some(choice.unwrap_or(default).to_owned());
                let entry = Entry { name, schema: None, shows_fields: false, ..self.target_entry(target, version)? };
                merge_namespaces(namespace, vec![entry])?;
            }
        }
        Ok(())
    }
}
