//! UPDATE and DELETE, and what all writes share: their checks, their operator and RETURNING.

use datafusion_common::JoinType;
use datafusion_expr::LogicalPlan;
use weft_catalog::{Privileges, Relation};
use weft_parser::{NodeEnum, ast};
use weft_types::SqlResult;

use crate::binder::{Binder, Clause, Level};
use crate::names::{Entry, merge_namespaces};
use crate::query::{Output, Query};
use crate::rule::{RuleRows, Write};
use crate::syntax::{expect_node, syntax_error};
use crate::target::{Candidates, Target, Version};
use crate::{Action, ColumnId, Command, Modify, Moment, Mutation, Operator, Scalar, Step, column_ids, logical};

/// The rows that an UPDATE or DELETE takes, and what it does to them.
struct Revision {
    plan: LogicalPlan,
    action: Action,
    namespace: Vec<Entry>,
    /// That of the relation which is written.
    base: Entry,
    row: Vec<ColumnId>,
}

impl Binder<'_> {
    /// The write itself, apart from the actions of rules.
    pub(crate) fn plain_write(&mut self, target: Target, write: Write) -> SqlResult<Query> {
        self.writing(target, |binder, target| match write {
            Write::Insert(insert) => binder.insert_into(target, insert, false),
            _ => binder.revise(target, write),
        })
    }

    fn revision(&mut self, target: &Target, write: Write) -> SqlResult<Revision> {
        let letter = if let Write::Update(_) = write { 'w' } else { 'd' };
        let Candidates { mut plan, entry, base, row } = self.candidates(target, &[letter])?;
        let (mut namespace, (others, condition)) = (vec![entry], write.search());
        if !others.is_empty() {
            let (others, entries) = self.items_apart_from(&mut namespace, others)?;
            merge_namespaces(&mut namespace, entries)?;
            plan = logical::join(JoinType::Inner, plan, others, Scalar::all(Vec::new()))?;
        }
        let ((plan, action), level) = self.within(Level::new(namespace, Clause::Where), |binder| {
            let mut plan = match condition.and_then(|condition| condition.node.as_ref()) {
                Some(NodeEnum::CurrentOfExpr(current)) => {
                    let entry = binder.level().namespace[0].clone();
                    let terms = binder.current_of(current, &entry)?;
                    binder.columns().filter(plan, terms)?
                }
                _ => binder.where_clause(plan, condition)?,
            };
            let Write::Update(update) = write else {
                binder.need_to_write(target, Privileges::DELETE, Vec::new());
                return Ok((plan, Action::Delete));
            };
            let assignments = binder.assignments(target, &row, &update.target_list, Some(&mut plan))?;
            Ok((plan, Action::Update(assignments)))
        })?;
        Ok(Revision { plan, action, namespace: level.namespace, base, row })
    }

    fn before_and_after(&self, row: &[ColumnId], action: &Action) -> [Option<Vec<Scalar>>; 2] {
        let old: Vec<Scalar> = row.iter().map(|&id| self.column(id)).collect();
        let Action::Update(assignments) = action else { return [Some(old), None] };
        let mut new = old.clone();
        assignments.iter().for_each(|(slot, value)| new[*slot] = value.clone());
        [Some(old), Some(new)]
    }

    /// What a rule sees as OLD and NEW.
    pub(crate) fn revised_rows(&mut self, target: &Target, write: Write) -> SqlResult<RuleRows> {
        let Revision { plan, action, row, .. } = self.revision(target, write)?;
        let [old, new] = self.before_and_after(&row, &action);
        Ok((plan, [old, new.map(|new| self.with_generated(target.base(), new)).transpose()?]))
    }

    fn revise(&mut self, target: &Target, write: Write) -> SqlResult<Query> {
        let (Revision { plan, action, mut namespace, base, row }, command) =
            (self.revision(target, write)?, write.command());
        let plan = self.unless_taken(target, command, |binder| binder.before_and_after(&row, &action), plan)?;
        let is_plain = self.is_plain(target, command);
        let versions = [Version { slots: row, ..self.version(target, is_plain) }, self.version(target, is_plain)];
        namespace[0] = self.target_entry(target, &versions[usize::from(command == Command::Update)])?;
        let outputs = self.returning(write.clauses().2, target, &versions, namespace)?;
        let step = self.step(target, action, &versions, None)?;
        let mutation = Mutation {
            may_repeat: !write.search().0.is_empty(),
            ..self.mutation(target, Some(&base), &versions, vec![step])
        };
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
        if !self.firings.is_empty() {
            // In the RETURNING list of an action, the rule's own OLD and NEW are out of reach.
            namespace.retain(|entry| entry.shows_fields || !matches!(entry.name.as_deref(), Some("old" | "new")));
        }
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
