//! MERGE. Source and target are joined, and each row of that gets the number of the step that takes it.

use datafusion_common::JoinType;
use weft_catalog::Privileges;
use weft_functions::Comparison;
use weft_parser::ast::{self, CmdType, MergeMatchKind};
use weft_types::{SqlResult, Type, sql_error};

use crate::assignment::RowShape;
use crate::binder::{Binder, Clause, Level};
use crate::names::{Entry, merge_namespaces};
use crate::query::Query;
use crate::syntax::{expect_node, required, syntax_error};
use crate::target::{Candidates, Target, Version};
use crate::{Action, ColumnId, Command, Mutation, Op, Scalar, logical};

fn command_of(clause: &ast::MergeWhenClause) -> Option<(Command, &'static str)> {
    match clause.command_type() {
        CmdType::CmdInsert => Some((Command::Insert, "INSERT")),
        CmdType::CmdUpdate => Some((Command::Update, "UPDATE")),
        CmdType::CmdDelete => Some((Command::Delete, "DELETE")),
        _ => None,
    }
}

impl Binder<'_> {
    pub(crate) fn merge(&mut self, merge: &ast::MergeStmt) -> SqlResult<Query> {
        if merge.with_clause.as_ref().is_some_and(|clause| clause.recursive) {
            return Err(syntax_error("WITH RECURSIVE is not supported for MERGE statement", -1));
        }
        let clauses = merge.merge_when_clauses.iter().map(|clause| Ok(&**expect_node!(clause, MergeWhenClause)));
        let clauses = clauses.collect::<SqlResult<Vec<&ast::MergeWhenClause>>>()?;
        for (position, clause) in clauses.iter().enumerate() {
            if clauses[..position]
                .iter()
                .any(|other| other.match_kind == clause.match_kind && other.condition.is_none())
            {
                return Err(syntax_error("unreachable WHEN clause specified after unconditional WHEN clause", -1));
            }
        }
        let commands: Vec<Command> = clauses.iter().filter_map(|clause| Some(command_of(clause)?.0)).collect();
        let target = self.target(&merge.relation, &commands, false).map_err(|mut error| {
            // Only MERGE words this as a missing feature.
            if error.message.starts_with("cannot change materialized") {
                error.state = weft_types::SqlState::FEATURE_NOT_SUPPORTED;
            }
            error
        })?;
        if let Some(ruled) = target.relations().find(|own| own.rules().iter().any(|rule| rule.enabled != 'D')) {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot execute MERGE on relation \"{}\"", ruled.name())
                .detail("MERGE is not supported for relations with rules."));
        }
        self.writing(target, |binder, target| binder.merge_into(target, merge, &clauses))
    }

    fn merge_into(
        &mut self,
        target: &Target,
        merge: &ast::MergeStmt,
        clauses: &[&ast::MergeWhenClause],
    ) -> SqlResult<Query> {
        let Candidates { plan: mut rows, entry, base, row } = self.candidates(target, &[])?;
        let mut targets = vec![entry];
        let (mut source, mut namespace) =
            self.items_apart_from(&mut targets, std::slice::from_ref(required(&merge.source_relation)?))?;
        merge_namespaces(&mut namespace, targets)?;
        let on = |binder: &mut Self| binder.condition(required(&merge.join_condition)?, "JOIN/ON");
        let on = self.within(Level::new(namespace.clone(), Clause::JoinOn), on)?.0;
        let has = |kind| clauses.iter().any(|clause| clause.match_kind() == kind);
        let kind = match (
            has(MergeMatchKind::MergeWhenNotMatchedByTarget),
            has(MergeMatchKind::MergeWhenNotMatchedBySource),
        ) {
            (false, false) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (true, true) => JoinType::Full,
        };
        let last = namespace.len() - 1;
        let presences =
            [self.presence(&mut source, &mut namespace[..last])?, self.presence(&mut rows, &mut [base.clone()])?];
        let versions = [Version { slots: row, ..self.version(target, false) }, self.version(target, false)];

        let (mut arms, mut steps, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for clause in clauses {
            let (condition, action) = self.when_clause(clause, target, &namespace, &versions[0].slots, presences)?;
            arms.extend([condition, Scalar::constant(action.is_some().then_some(steps.len() as i32), Type::Int4)]);
            // A row that is inserted is read only by RETURNING.
            let is_unread = matches!(action, Some(Action::Insert(_))) && merge.returning_clause.is_none();
            let mut target = target.clone();
            target.is_read &= !is_unread;
            steps.extend(action.map(|action| self.step(&target, action, &versions, Some("target"))).transpose()?);
            names.extend(command_of(clause).map(|command| command.1));
        }
        if steps.is_empty() {
            self.need_to_write(target, Privileges::SELECT, Vec::new());
        }
        arms.push(Scalar::null(Type::Int4));
        let mut choice = Scalar::new(Op::Case, arms, Type::Int4);
        let joined = self.materialize(logical::join(kind, source, rows, on)?, [("", &mut choice)])?;
        // A filter would be moved below the choice, and so compute it twice.
        let acting = self.columns().over(crate::Operator::Guard(choice.clone().is_null().negated()), joined, &[])?;

        let is_chosen = |number: i32| {
            Scalar::predicate(Op::Compare(Comparison::Eq), vec![choice.clone(), Scalar::constant(number, Type::Int4)])
        };
        let arms = (0..).zip(names).flat_map(|(number, name)| [is_chosen(number), Scalar::constant(name, Type::Text)]);
        let action = Scalar::new(Op::Case, arms.chain([Scalar::null(Type::Text)]).collect(), Type::Text);
        let shown = self.latest(&versions)?;
        namespace[last] = self.target_entry(target, &shown)?;
        self.merge_action = Some((self.levels.len(), action));
        let outputs = self.returning(&merge.returning_clause, target, &versions, namespace)?;
        self.merge_action = None;
        let mutation = Mutation {
            choice: choice.as_column(),
            may_repeat: true,
            ..self.mutation(target, Some(&base), &versions, steps)
        };
        Ok(Query::new(self.write(acting, mutation, false)?, outputs))
    }

    /// The new row, or the old one if it was deleted.
    fn latest(&mut self, [old, new]: &[Version; 2]) -> SqlResult<Version> {
        let is_deleted = Scalar::all(new.table_oid.iter().map(|&id| self.column(id).is_null()).collect());
        let mut either = |(old, new): (ColumnId, ColumnId)| {
            let Scalar { ty, typmod, .. } = self.column(new);
            self.stand_in(
                Scalar::new(Op::Case, vec![is_deleted.clone(), self.column(old), self.column(new)], ty)
                    .with_typmod(typmod),
            )
        };
        let slots =
            old.slots.iter().copied().zip(new.slots.iter().copied()).map(&mut either).collect::<SqlResult<_>>()?;
        Ok(Version { slots, table_oid: old.table_oid.zip(new.table_oid).map(either).transpose()? })
    }

    /// `namespace` ends with the target. `presences` are NULL for a missing source row and for a missing target row.
    fn when_clause(
        &mut self,
        clause: &ast::MergeWhenClause,
        target: &Target,
        namespace: &[Entry],
        old: &[ColumnId],
        presences: [ColumnId; 2],
    ) -> SqlResult<(Scalar, Option<Action>)> {
        let ([lacks_source, lacks_target], last) = (presences.map(|id| self.column(id).is_null()), namespace.len() - 1);
        let (visible, mut terms) = match clause.match_kind() {
            MergeMatchKind::MergeWhenNotMatchedBySource => (&namespace[last..], vec![lacks_source]),
            MergeMatchKind::MergeWhenNotMatchedByTarget => (&namespace[..last], vec![lacks_target]),
            _ => (namespace, vec![lacks_source.negated(), lacks_target.negated()]),
        };
        let bind = |binder: &mut Self| {
            terms.extend(clause.condition.as_ref().map(|node| binder.condition(node, "WHEN")).transpose()?);
            Ok(match clause.command_type() {
                CmdType::CmdInsert => {
                    let mut shape = RowShape::new(target, &clause.target_list, clause.r#override())?;
                    binder.level().clause = Clause::Values;
                    let values = binder.insert_items(&clause.values)?;
                    Some(Action::Insert(shape.fill(binder, values)?))
                }
                CmdType::CmdUpdate => {
                    Some(Action::Update(binder.assignments(target, old, &clause.target_list, None)?))
                }
                CmdType::CmdDelete => {
                    binder.need_to_write(target, Privileges::DELETE, Vec::new());
                    Some(Action::Delete)
                }
                _ => None,
            })
        };
        let action = self.within(Level::new(visible.to_vec(), Clause::MergeWhen), bind)?.0;
        Ok((Scalar::all(terms), action))
    }

    pub(crate) fn merge_action(&mut self, location: i32) -> SqlResult<Scalar> {
        let message = "MERGE_ACTION() can only be used in the RETURNING list of a MERGE command";
        let (level, action) =
            self.merge_action.clone().ok_or_else(|| sql_error!(SYNTAX_ERROR, "{message}").at(location))?;
        Ok(self.seen_from(level, action, location))
    }
}
