//! WITH clauses: plain, recursive and writing.

use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_parser::{NodeEnum, ast};
use weft_types::{SqlError, SqlResult, sql_error};

use crate::binder::Binder;
use crate::names::{Field, rename};
use crate::query::{Query, has_tail};
use crate::syntax::{expect_node, kind, required};
use crate::{ColumnId, Cte, Operator, Scalar, column_ids};

#[derive(Clone)]
pub(crate) struct CteName {
    name: String,
    fields: Vec<Field>,
    meaning: Meaning,
    /// If its rows depend on an enclosing query or round, the first correlation that a reference makes varying.
    varying_from: Option<usize>,
}

#[derive(Clone)]
enum Meaning {
    Defined(usize),
    /// Inside its own recursive term. It has the columns of the reference, once that has been met.
    WorkTable(usize, Option<Vec<ColumnId>>),
    /// Inside its own definition, where it may not be named, for the reason given.
    Forbidden(&'static str),
    /// Defined further on in a WITH RECURSIVE. Set once something has asked for it.
    Later(bool),
}

impl Binder<'_> {
    /// Binds a statement or subquery with the names of its WITH clause in scope.
    pub(crate) fn with(
        &mut self,
        clause: Option<&ast::WithClause>,
        bind: impl FnOnce(&mut Self) -> SqlResult<Query>,
    ) -> SqlResult<Query> {
        let outer_names = self.cte_names.len();
        self.nesting += 1;
        let query = self.descend(|binder| {
            for node in clause.iter().filter(|clause| clause.recursive).flat_map(|clause| &clause.ctes) {
                let name = expect_node!(node, CommonTableExpr).ctename.clone();
                binder.cte_names.push(CteName {
                    name,
                    fields: Vec::new(),
                    meaning: Meaning::Later(false),
                    varying_from: None,
                });
            }
            let ctes =
                clause.iter().flat_map(|clause| &clause.ctes).map(|node| Ok(&**expect_node!(node, CommonTableExpr)));
            let ctes = ctes.collect::<SqlResult<Vec<_>>>()?;
            if let Some(ast::CommonTableExpr { ctename, location, .. }) =
                ctes.iter().duplicates_by(|cte| &cte.ctename).next()
            {
                return Err(
                    sql_error!(DUPLICATE_ALIAS, "WITH query name \"{ctename}\" specified more than once").at(*location)
                );
            }
            binder.define_all(&ctes, clause.is_some_and(|clause| clause.recursive).then_some(outer_names))?;
            bind(binder)
        })?;
        self.nesting -= 1;
        self.cte_names.truncate(outer_names);
        Ok(query)
    }

    /// In a WITH RECURSIVE, whose names start at `first_name`, one that names a later one is bound again after that.
    fn define_all(&mut self, ctes: &[&ast::CommonTableExpr], first_name: Option<usize>) -> SqlResult<()> {
        let (mut waiting, mut interrupted) = ((0..ctes.len()).rev().collect_vec(), Vec::new());
        while let Some(position) = waiting.pop() {
            let before = (self.levels.len(), self.correlations.len(), self.cte_names.len(), self.nesting);
            let Err(error) = self.define(ctes[position], first_name.is_some()) else { continue };
            let is_wanted = |cte: &mut CteName| {
                matches!(&mut cte.meaning, Meaning::Later(asked) if *asked) && {
                    cte.meaning = Meaning::Later(false);
                    true
                }
            };
            let wanted =
                first_name.and_then(|first| self.cte_names[first..][..ctes.len()].iter_mut().position(is_wanted));
            let Some(wanted) = wanted.filter(|wanted| !interrupted.contains(wanted)) else {
                return Err(error.at(ctes[position].location));
            };
            self.levels.truncate(before.0);
            self.correlations.truncate(before.1);
            self.cte_names.truncate(before.2);
            self.nesting = before.3;
            interrupted.push(position);
            waiting.retain(|&other| other != wanted);
            waiting.extend([position, wanted]);
        }
        Ok(())
    }

    fn define(&mut self, cte: &ast::CommonTableExpr, is_recursive: bool) -> SqlResult<()> {
        let work_tables = self.definitions.work_tables;
        let (name, node) = (&cte.ctename, required(&cte.ctequery)?);
        let is_write = !matches!(kind(node)?, NodeEnum::SelectStmt(_));
        if is_write && self.nesting > 1 {
            let message = "WITH clause containing a data-modifying statement must be at the top level";
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}"));
        }
        let volatile_calls = self.volatile_calls;
        let ((plan, mut fields), correlation) = self.correlated(|binder| {
            let query = match kind(node)? {
                NodeEnum::SelectStmt(select) if is_recursive && select.op() == ast::SetOperation::SetopUnion => {
                    binder.with(select.with_clause.as_ref(), |binder| binder.recursive_union(cte, select))?
                }
                _ if is_recursive => {
                    let reason = "does not have the form non-recursive-term UNION [ALL] recursive-term";
                    binder.naming(name, Vec::new(), Meaning::Forbidden(reason), |binder| binder.statement(node))?.0
                }
                _ => binder.statement(node)?,
            };
            binder.settle(query)
        })?;
        if self.definitions.work_tables == work_tables {
            refuse_search(cte)?;
        }
        rename(&mut fields, &cte.aliascolnames, || format!("WITH query \"{name}\""))?;
        let id = self.definitions.ctes.len();
        let may_inline =
            !is_write && cte.ctematerialized() != ast::CteMaterialize::Always && self.volatile_calls == volatile_calls;
        let outputs = fields.iter().map(|field| field.id).collect();
        self.definitions.ctes.push(Cte { name: name.clone(), plan, outputs, references: 0, may_inline, is_write });
        let varying_from = correlation.is_varying.then_some(self.correlations.len());
        self.renew_with_enclosing(correlation.ctes.into_iter().chain(varying_from.map(|_| id)));
        self.cte_names.push(CteName { name: name.clone(), fields, meaning: Meaning::Defined(id), varying_from });
        Ok(())
    }

    /// Refuses a recursive query's reference to itself within `place`, where seeing one round at a time is not enough.
    pub(crate) fn without_recursion<T>(
        &mut self,
        place: Option<&str>,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let Some(place) = place else { return bind(self) };
        let is_unused = |cte: &CteName| matches!(cte.meaning, Meaning::WorkTable(_, None));
        let unused = self.cte_names.iter().positions(is_unused).collect_vec();
        let result = bind(self)?;
        match unused.into_iter().map(|position| &self.cte_names[position]).find(|cte| !is_unused(cte)) {
            Some(CteName { name, .. }) => Err(sql_error!(
                INVALID_RECURSION,
                "recursive reference to query \"{name}\" must not appear within {place}"
            )),
            None => Ok(result),
        }
    }

    fn naming(
        &mut self,
        name: &str,
        fields: Vec<Field>,
        meaning: Meaning,
        bind: impl FnOnce(&mut Self) -> SqlResult<Query>,
    ) -> SqlResult<(Query, Meaning)> {
        let varying_from = Some(self.correlations.len() - 1);
        self.cte_names.push(CteName { name: name.to_owned(), fields, meaning, varying_from });
        let query = bind(self)?;
        Ok((query, self.cte_names.pop().expect("pushed above").meaning))
    }

    fn recursive_union(&mut self, cte: &ast::CommonTableExpr, union: &ast::SelectStmt) -> SqlResult<Query> {
        let name = &cte.ctename;
        let forbidden = Meaning::Forbidden("must not refer to itself within its non-recursive term");
        let first = self.naming(name, Vec::new(), forbidden, |binder| binder.query(required(&union.larg)?))?.0;
        let (plan, mut fields) = self.settle(first)?;
        rename(&mut fields, &cte.aliascolnames, || format!("WITH query \"{name}\""))?;
        let (mut first, width) = (self.query_of(plan, fields.clone()), fields.len());
        let values = fields.iter().map(|field| self.column(field.id)).collect_vec();
        for added in self.search_columns(cte, &fields, &values, None)?.0 {
            fields.push(Field {
                is_hidden: true,
                ..Field::new(&added.name, self.column_for(&added.name, &added.value)?)
            });
            first.outputs.push(added);
        }

        let work_table = self.definitions.work_tables;
        self.definitions.work_tables += 1;
        let ((mut step, meaning), round) = self.correlated(|binder| {
            let meaning = Meaning::WorkTable(work_table, None);
            binder.naming(name, fields.clone(), meaning, |binder| binder.query(required(&union.rarg)?))
        })?;
        let Meaning::WorkTable(_, Some(earlier)) = meaning else {
            refuse_search(cte)?;
            self.renew_with_enclosing(round.ctes);
            let query = self.set_operation(union, first, step)?;
            return self.order_whole(union, query, "UNION/INTERSECT/EXCEPT");
        };
        if has_tail(union) {
            return Err(SqlError::unsupported("ORDER BY, LIMIT, OFFSET or FOR UPDATE in a recursive query"));
        }
        if step.lock_obstacle == Some("aggregate functions") {
            let message = "aggregate functions are not allowed in a recursive query's recursive term";
            return Err(sql_error!(INVALID_RECURSION, "{message}"));
        }
        if fields.len() > width && step.outputs.len() == width {
            if !column_ids(&step.plan).contains(&earlier[width]) {
                return Err(crate::syntax::syntax_error(
                    "with a SEARCH or CYCLE clause, the right side of the UNION must be a SELECT",
                    -1,
                ));
            }
            let convert =
                |(own, like): (&crate::query::Output, &Scalar)| self.implicit(own.value.clone(), like.ty, "UNION");
            let values = step.outputs.iter().zip(&values).map(convert).collect::<SqlResult<Vec<_>>>()?;
            let earlier = earlier[width..].iter().map(|&id| self.column(id)).collect_vec();
            let (added, goes_on) = self.search_columns(cte, &fields[..width], &values, Some(&earlier))?;
            step.outputs.extend(added);
            step.plan = self.columns().filter(step.plan, goes_on)?;
        }
        let (inputs, results) = self.match_operands(union, first, step)?;
        let columns = &self.definitions.columns;
        for (number, (field, result)) in (1..).zip(fields.iter().zip(&results)) {
            let [first, overall] = [field, result].map(|field| columns[field.id].ty.format(columns[field.id].typmod));
            if first != overall {
                return Err(sql_error!(
                    DATATYPE_MISMATCH,
                    "recursive query \"{name}\" column {number} has type {first} in non-recursive term but type {overall} overall"
                )
                .hint("Cast the output of the non-recursive term to the correct type."));
            }
        }
        let is_unhashed = |ty: weft_types::Type| matches!(ty.base().name(), "bit" | "varbit" | "money");
        if !union.all && results.iter().any(|field| is_unhashed(columns[field.id].ty)) {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "could not implement recursive UNION")
                .detail("All column datatypes must be hashable."));
        }
        let operator = Operator::Recursive { work_table, keeps_duplicates: union.all, ctes: round.ctes };
        let plan = columns.node(operator, inputs, results.iter().map(|field| field.id).collect())?;
        Ok(self.query_of(plan, results))
    }

    /// A stand-in for `plan`, with the same columns, that may be read several times while `plan` runs once.
    pub(crate) fn share(&mut self, name: &str, plan: LogicalPlan, references: usize) -> SqlResult<LogicalPlan> {
        let (outputs, id) = (column_ids(&plan), self.definitions.ctes.len());
        let cte = Cte {
            name: name.to_owned(),
            plan,
            outputs: outputs.clone(),
            references,
            may_inline: false,
            is_write: false,
        };
        self.definitions.ctes.push(cte);
        self.renew_with_enclosing([id]);
        self.columns().node(Operator::Cte(id), Vec::new(), outputs)
    }

    /// The rows of the common table expression that `name` refers to, if it does.
    pub(crate) fn cte_reference(&mut self, name: &ast::RangeVar) -> SqlResult<Option<(LogicalPlan, Vec<Field>)>> {
        let ast::RangeVar { schemaname, relname, location, .. } = name;
        let found = self.cte_names.iter_mut().rfind(|cte| schemaname.is_empty() && cte.name == *relname);
        let Some(cte) = found else { return Ok(None) };
        let misuse = |reason| sql_error!(INVALID_RECURSION, "recursive query \"{relname}\" {reason}").at(*location);
        let columns = &mut self.definitions.columns;
        let fields = cte.fields.iter().map(|field| Field { id: columns.copy(field.id), ..field.clone() }).collect_vec();
        let ids = fields.iter().map(|field| field.id).collect_vec();
        let operator = match &mut cte.meaning {
            Meaning::Later(is_asked) => {
                *is_asked = true;
                return Err(SqlError::unsupported("mutual recursion between WITH items").at(*location));
            }
            Meaning::Forbidden(reason) => return Err(misuse(*reason)),
            Meaning::WorkTable(_, Some(_)) => return Err(misuse("must not refer to itself more than once")),
            Meaning::WorkTable(id, reference) => {
                *reference = Some(ids.clone());
                Operator::WorkTable(*id)
            }
            Meaning::Defined(id) => {
                let definition = &mut self.definitions.ctes[*id];
                if definition.is_write && cte.fields.is_empty() {
                    let message = format!("WITH query \"{relname}\" does not have a RETURNING clause");
                    return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}").at(*location));
                }
                definition.references += 1;
                Operator::Cte(*id)
            }
        };
        let plan = columns.node(operator, Vec::new(), ids)?;
        if let Some(first) = cte.varying_from {
            self.mark_varying(first);
        }
        Ok(Some((plan, fields)))
    }
}

fn refuse_search(cte: &ast::CommonTableExpr) -> SqlResult<()> {
    let has_search = cte.search_clause.is_some() || cte.cycle_clause.is_some();
    if has_search { Err(sql_error!(SYNTAX_ERROR, "WITH query is not recursive")) } else { Ok(()) }
}
