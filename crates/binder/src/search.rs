//! SEARCH and CYCLE: the columns that they add to both terms of a recursive query.

use itertools::Itertools;
use weft_parser::{ast, name_parts};
use weft_types::{SqlResult, Type, sql_error};

use crate::array::array_of;
use crate::binder::{Binder, Clause, Level};
use crate::names::Field;
use crate::query::Output;
use crate::record::{anonymous_row, field_at};
use crate::syntax::syntax_error;
use crate::{Op, Scalar};

/// The positions of the listed columns.
fn positions(list: &[ast::Node], fields: &[Field], clause: &str) -> SqlResult<Vec<usize>> {
    let names = name_parts(list);
    if let Some(name) = names.iter().duplicates().next() {
        return Err(sql_error!(DUPLICATE_COLUMN, "{clause} column \"{name}\" specified more than once"));
    }
    let missing = |name| syntax_error(format!("{clause} column \"{name}\" not in WITH query column list"), -1);
    names.iter().map(|name| fields.iter().position(|field| field.name == *name).ok_or_else(|| missing(name))).collect()
}

impl Binder<'_> {
    /// The values that mark a cycle and its absence.
    fn cycle_marks(&mut self, cycle: &ast::CteCycleClause) -> SqlResult<Vec<Scalar>> {
        let bind = |binder: &mut Self| {
            Ok(vec![binder.child(&cycle.cycle_mark_value)?, binder.child(&cycle.cycle_mark_default)?])
        };
        let marks = self.within(Level::new(Vec::new(), Clause::Limit), bind)?.0;
        self.unify(marks, "CYCLE")?.0.into_iter().map(|mark| self.comparable(mark, "equality")).collect()
    }

    /// The added columns of a row whose own are `values`, named by `fields`. `earlier` are those of the row that it was
    /// made from. Also gives the condition under which the search goes on from that row.
    pub(crate) fn search_columns(
        &mut self,
        cte: &ast::CommonTableExpr,
        fields: &[Field],
        values: &[Scalar],
        earlier: Option<&[Scalar]>,
    ) -> SqlResult<(Vec<Output>, Vec<Scalar>)> {
        let picked =
            |list, clause| Ok(positions(list, fields, clause)?.into_iter().map(|at| values[at].clone()).collect_vec());
        let path = |binder: &mut Self, row: Scalar, before: Option<&Scalar>| {
            let last = Scalar::new(Op::Array(row.ty), vec![row.clone()], array_of(row.ty)?);
            before.map_or(Ok(last.clone()), |before| binder.builtin("array_cat", vec![before.clone(), last]))
        };
        let (mut added, mut goes_on) = (Vec::new(), Vec::new());
        if let Some(search) = &cte.search_clause {
            let (mut keys, before): (Vec<Scalar>, _) =
                (picked(&search.search_col_list, "search")?, earlier.map(|row| &row[0]));
            let value = if search.search_breadth_first {
                let next = before.map(|before| {
                    self.operator("+", vec![field_at(before, 0), Scalar::constant(1i64, Type::Int8)], -1)
                });
                keys.insert(0, next.unwrap_or(Ok(Scalar::constant(0i64, Type::Int8)))?);
                anonymous_row(keys)
            } else {
                path(self, anonymous_row(keys), before)?
            };
            added.push(Output { name: search.search_seq_column.clone(), value });
        }
        if let Some(cycle) = &cte.cycle_clause {
            let (row, marks) = (anonymous_row(picked(&cycle.cycle_col_list, "cycle")?), self.cycle_marks(cycle)?);
            let (mut mark, before) = (marks[1].clone(), earlier.map(|row| &row[added.len()..]));
            if let Some([earlier_mark, trail]) = before {
                goes_on.push(self.operator("<>", vec![earlier_mark.clone(), marks[0].clone()], -1)?);
                let is_repeated = Scalar::predicate(Op::InArray, vec![row.clone(), trail.clone()]);
                mark = Scalar::new(Op::Case, [is_repeated].into_iter().chain(marks).collect(), mark.ty)
                    .with_typmod(mark.typmod);
            }
            added.push(Output { name: cycle.cycle_mark_column.clone(), value: mark });
            added.push(Output {
                name: cycle.cycle_path_column.clone(),
                value: path(self, row, before.map(|row| &row[1]))?,
            });
        }
        let is_taken = |(at, own): &(usize, &Output)| {
            fields
                .iter()
                .map(|field| &field.name)
                .chain(added[..*at].iter().map(|other| &other.name))
                .contains(&own.name)
        };
        match added.iter().enumerate().find(is_taken) {
            Some((_, own)) => {
                Err(syntax_error(format!("column name \"{}\" is already used in the WITH query", own.name), -1))
            }
            None => Ok((added, goes_on)),
        }
    }
}
