//! MERGE. The join of source and target is computed once, with the number of the WHEN clause that takes each row.
//! Each clause is then an ordinary write over its share of those rows.

use datafusion_common::JoinType;
use datafusion_expr::LogicalPlan;
use weft_functions::Comparison;
use weft_parser::ast::{self, CmdType, MergeMatchKind};
use weft_txn::Access;
use weft_types::{NO_TYPMOD, SqlResult, Type, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::insert::RowShape;
use crate::modify::Target;
use crate::names::{Entry, merge_namespaces};
use crate::query::Query;
use crate::syntax::{expect_node, required, syntax_error};
use crate::{Action, ColumnId, Op, Operator, Scalar, column_ids, logical};

/// What a WHEN clause does.
enum Step {
    Nothing,
    /// With the values by slot.
    Insert(Vec<Scalar>),
    Change(Action),
}

/// The columns that RETURNING can see, besides the source's.
struct Returned {
    old: Vec<ColumnId>,
    new: Vec<ColumnId>,
    /// What the target's own name shows: the new row, or the old one if it was deleted.
    shown: Vec<ColumnId>,
    action: ColumnId,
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
        let target = self.target(&merge.relation)?;
        let (rows, entry) = self.table(&target.table, target.alias, Access::Write)?;
        let (source, sources) = self.from_clause(std::slice::from_ref(required(&merge.source_relation)?))?;
        let (old, key) = (entry.sources[0].row.clone(), entry.sources[0].key());
        let mut namespace = sources;
        merge_namespaces(&mut namespace, vec![entry])?;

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
        let (source_ids, mut marker) = (column_ids(&source), Scalar::constant(true, Type::Bool));
        let source = self.materialize(source, [("", &mut marker)])?;
        let lacks = [marker.is_null(), self.column(key[0]).is_null()];

        let (mut arms, mut steps) = (Vec::new(), Vec::new());
        for (number, clause) in (0..).zip(&clauses) {
            let (condition, step) = self.when_clause(clause, &target, &namespace, &lacks)?;
            let acts = !matches!(step, Step::Nothing);
            arms.extend([condition, Scalar::constant(acts.then_some(number), Type::Int4)]);
            steps.push((number, step));
        }
        arms.push(Scalar::null(Type::Int4));
        let mut choice = Scalar::new(Op::Case, arms, Type::Int4);
        let joined = self.materialize(logical::join(kind, source, rows, on)?, [("", &mut choice)])?;
        let acting = self.columns().filter(joined, vec![choice.clone().is_null().negated()])?;
        let acting = self.columns().over(Operator::Unrepeated(key), acting, &[])?;
        let acting = self.share("MERGE", acting, steps.len())?;

        let [new, shown] = [(); 2].map(|()| self.table_columns(&target.table, target.name()));
        let returned =
            Returned { old, new, shown, action: self.columns().computed("merge_action", Type::Text, NO_TYPMOD) };
        let all = [&source_ids[..], &returned.old, &returned.new, &returned.shown, &[returned.action]].concat();
        let mut branches = vec![self.columns().node(Operator::Values(Vec::new()), Vec::new(), all.clone())?];
        for (number, step) in steps {
            let is_chosen = Scalar::predicate(
                Op::Compare(Comparison::Eq),
                vec![choice.clone(), Scalar::constant(number, Type::Int4)],
            );
            let share = self.columns().filter(acting.clone(), vec![is_chosen])?;
            branches.extend(self.branch(&target, share, step, &source_ids, &returned)?);
        }
        let plan = self.columns().union(branches, &all)?;

        namespace.pop();
        namespace.push(self.table_entry(&target.table, &returned.shown, target.alias)?);
        self.merge_action = Some((self.levels.len(), returned.action));
        let outputs = self.returning(&merge.returning_clause, &target, [&returned.old, &returned.new], namespace)?;
        self.merge_action = None;
        Ok(Query::new(plan, outputs))
    }

    /// `namespace` ends with the target. `lacks` tests for a missing source row and for a missing target row.
    fn when_clause(
        &mut self,
        clause: &ast::MergeWhenClause,
        target: &Target,
        namespace: &[Entry],
        lacks: &[Scalar; 2],
    ) -> SqlResult<(Scalar, Step)> {
        let ([lacks_source, lacks_target], last) = (lacks.clone(), namespace.len() - 1);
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
                    Step::Insert(shape.fill(binder, values)?)
                }
                CmdType::CmdUpdate => {
                    Step::Change(Action::Update(binder.assignments(target, &clause.target_list, None)?))
                }
                CmdType::CmdDelete => Step::Change(Action::Delete),
                _ => Step::Nothing,
            })
        };
        let step = self.within(Level::new(visible.to_vec(), Clause::MergeWhen), bind)?.0;
        Ok((Scalar::all(terms), step))
    }

    /// Writes `rows`, and gives the columns of `source` and `returned` for each.
    fn branch(
        &mut self,
        target: &Target,
        rows: LogicalPlan,
        step: Step,
        source: &[ColumnId],
        returned: &Returned,
    ) -> SqlResult<Option<LogicalPlan>> {
        let (input, action, old, name) = match step {
            Step::Nothing => return Ok(None),
            Step::Change(action @ Action::Delete) => (rows, action, returned.old.clone(), "DELETE"),
            Step::Change(action) => (rows, action, returned.old.clone(), "UPDATE"),
            Step::Insert(values) => {
                let [row, old] = [(); 2].map(|()| self.table_columns(&target.table, target.name()));
                let input = self.columns().extend(rows, row.iter().copied().zip(values).collect())?;
                (input, Action::Insert { row, on_conflict: None }, old, "INSERT")
            }
        };
        let (plan, new) = self.write(target, input, action, old.clone())?;
        let shown = if name == "DELETE" { &old } else { &new };
        let values = [source, &old, &new, shown].concat().into_iter().map(|id| self.column(id));
        let values = values.chain([Scalar::constant(name, Type::Text)]).collect();
        self.arrange(plan, values).map(Some)
    }

    pub(crate) fn merge_action(&mut self, location: i32) -> SqlResult<Scalar> {
        let message = "MERGE_ACTION() can only be used in the RETURNING list of a MERGE command";
        let (level, id) = self.merge_action.ok_or_else(|| sql_error!(SYNTAX_ERROR, "{message}").at(location))?;
        Ok(self.reference(level, id, location))
    }
}
