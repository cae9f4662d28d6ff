//! The values that columns are given: SET lists, rows to insert, and defaults.

use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_catalog::{Column, ColumnDefault, ColumnState, Identity, Privileges};
use weft_parser::{NodeEnum, ast};
use weft_types::{RegKind, SqlError, SqlResult, Type, Value, sql_error};

use crate::binder::{Binder, Clause};
use crate::syntax::{expect_node, is_default, kind, required, syntax_error};
use crate::target::Target;
use crate::{ColumnId, Command, ExpressionKind, Scalar};

/// Gathers what a statement gives to columns or to parts of them. `None` stands for DEFAULT.
#[derive(Default)]
struct Given(Vec<(usize, Option<Scalar>, bool)>);

impl Given {
    /// `current` is what the parts that are not given keep.
    fn add(
        &mut self,
        binder: &mut Binder,
        (slot, column): (usize, &Column),
        item: Option<&ast::ResTarget>,
        value: Option<Scalar>,
        current: impl FnOnce(&Binder) -> Scalar,
    ) -> SqlResult<()> {
        let (steps, location) = item.map_or((&[][..], -1), |item| (&item.indirection, item.location));
        match (self.0.iter().position(|earlier| earlier.0 == slot), steps.first(), value) {
            (None, None, value) => self.0.push((slot, value, false)),
            (_, Some(step), None) => {
                let part = if matches!(kind(step)?, NodeEnum::AIndices(_)) { "an array element" } else { "a subfield" };
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot set {part} to DEFAULT").at(location));
            }
            (earlier, Some(_), Some(value)) if earlier.is_none_or(|at| self.0[at].2) => {
                let whole = earlier.and_then(|at| self.0.remove(at).1).unwrap_or_else(|| current(binder));
                let whole = binder.with_part(whole, steps, value, &column.name).map_err(|error| error.at(location))?;
                self.0.push((slot, Some(whole), true));
            }
            _ => return Err(syntax_error(format!("multiple assignments to same column \"{}\"", column.name), -1)),
        }
        Ok(())
    }
}

fn generated(column: &Column, message: String) -> SqlError {
    let kind = if column.generated.is_some() {
        "a generated column"
    } else {
        "an identity column defined as GENERATED ALWAYS"
    };
    sql_error!(GENERATED_ALWAYS, "{message}").detail(format!("Column \"{}\" is {kind}.", column.name))
}

/// Spreads the values given for some columns over a whole row of the relation that is written.
pub(crate) struct RowShape<'s> {
    target: &'s Target<'s>,
    /// Each with its slot in the named relation.
    columns: Vec<(usize, Option<&'s ast::ResTarget>)>,
    overriding: ast::OverridingKind,
    /// By slot, bound when first needed.
    defaults: Vec<Option<Scalar>>,
    has_asked: bool,
    /// Whether the columns that get no value are NULL in the rows, and have their defaults in `omitted`.
    pub leaves_defaults: bool,
    omitted: Vec<usize>,
}

impl<'s> RowShape<'s> {
    pub(crate) fn new(
        target: &'s Target<'s>,
        list: &'s [ast::Node],
        overriding: ast::OverridingKind,
    ) -> SqlResult<Self> {
        let mut columns = Vec::<(usize, Option<&ast::ResTarget>)>::new();
        for item in list {
            let item = &**expect_node!(item, ResTarget);
            let (slot, is_part) = (target.slot(item)?, |item: &ast::ResTarget| !item.indirection.is_empty());
            if columns.iter().any(|earlier| earlier.0 == slot && !(is_part(item) && earlier.1.is_some_and(is_part))) {
                return Err(
                    sql_error!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", item.name).at(item.location)
                );
            }
            columns.push((slot, Some(item)));
        }
        columns.extend(crate::visible_slots(target.named()).filter(|_| list.is_empty()).map(|slot| (slot, None)));
        Ok(RowShape {
            target,
            columns,
            overriding,
            defaults: vec![None; target.base().columns().len()],
            has_asked: false,
            leaves_defaults: false,
            omitted: Vec::new(),
        })
    }

    pub(crate) fn types(&self) -> impl Iterator<Item = (Type, weft_types::Typmod)> {
        self.columns
            .iter()
            .map(|column| &self.target.named().columns()[column.0])
            .map(|column| (column.ty, column.typmod))
    }

    pub(crate) fn default_if_omitted(&self, slot: usize) -> Option<Scalar> {
        self.defaults[slot].clone().filter(|_| self.omitted.contains(&slot))
    }

    /// `None` among `values` stands for DEFAULT.
    pub(crate) fn fill(&mut self, binder: &mut Binder, values: Vec<Option<Scalar>>) -> SqlResult<Vec<Scalar>> {
        if let Some(extra) = values.get(self.columns.len()) {
            let location = extra.as_ref().map_or(-1, |value| value.location);
            return Err(syntax_error("INSERT has more expressions than target columns", location));
        }
        if let Some((_, Some(extra))) = self.columns.get(values.len()) {
            return Err(syntax_error("INSERT has more target columns than expressions", extra.location));
        }
        if !std::mem::replace(&mut self.has_asked, true) {
            binder.need_to_write(
                self.target,
                Privileges::INSERT,
                self.columns[..values.len()].iter().map(|own| own.0).collect(),
            );
        }
        let with_defaults = self.target.named().columns().iter().positions(|column| column.default.is_some());
        for slot in with_defaults {
            self.target.base_slot(slot, Command::Insert)?;
        }
        let (columns, mut given) = (self.target.base().columns(), Given::default());
        for (value, &(slot, item)) in values.into_iter().zip(&self.columns) {
            let slot = self.target.base_slot(slot, Command::Insert)?;
            let absent = |_: &Binder| Scalar::null(columns[slot].ty).with_typmod(columns[slot].typmod);
            given.add(binder, (slot, &columns[slot]), item, value, absent)?;
        }
        let mut row = vec![None; columns.len()];
        if self.leaves_defaults {
            self.omitted = (0..columns.len()).filter(|slot| given.0.iter().all(|own| own.0 != *slot)).collect();
        }
        for (slot, value, _) in given.0 {
            let (Some(value), column) = (value, &columns[slot]) else { continue };
            binder.place_commit_time(self.target, slot, &value)?;
            let (value, refusal) = (binder.column_value(column, value)?, || {
                generated(column, format!("cannot insert a non-DEFAULT value into column \"{}\"", column.name))
            });
            match (&column.identity, self.overriding) {
                _ if column.generated.is_some() => return Err(refusal()),
                (Some(_), ast::OverridingKind::OverridingUserValue) => {}
                (Some(Identity::Always), ast::OverridingKind::OverridingNotSet) => {
                    return Err(refusal().hint("Use OVERRIDING SYSTEM VALUE to override."));
                }
                _ => row[slot] = Some(value),
            }
        }
        let complete = |(slot, value): (usize, Option<Scalar>)| match value.or_else(|| self.defaults[slot].clone()) {
            Some(value) => Ok(value),
            None if columns[slot].generated.is_some() && self.target.defaulted(slot).default.is_some() => {
                Err(generated(
                    &columns[slot],
                    format!("cannot insert a non-DEFAULT value into column \"{}\"", columns[slot].name),
                ))
            }
            None => Ok(self.defaults[slot].insert(binder.column_default(self.target.defaulted(slot))?).clone()),
        };
        let mut row = row.into_iter().enumerate().map(complete).collect::<SqlResult<Vec<_>>>()?;
        self.omitted.iter().for_each(|&slot| row[slot] = Scalar::null(columns[slot].ty));
        Ok(row)
    }
}

impl Binder<'_> {
    fn column_value(&mut self, column: &Column, value: Scalar) -> SqlResult<Scalar> {
        let (name, ty) = (&column.name, column.ty);
        self.assign(value, ty, column.typmod, |found| {
            sql_error!(DATATYPE_MISMATCH, "column \"{name}\" is of type {ty} but expression is of type {found}")
        })
    }

    /// A row by slot, with its generated columns computed from the others.
    pub(crate) fn with_generated(
        &mut self,
        relation: &weft_catalog::Relation,
        mut values: Vec<Scalar>,
    ) -> SqlResult<Vec<Scalar>> {
        for (slot, column) in relation.columns().iter().enumerate() {
            let Some(generated) = &column.generated else { continue };
            let row = values.iter().map(|value| self.stand_in(value.clone())).collect::<SqlResult<Vec<_>>>()?;
            let value = self.stored_expression(
                &generated.from.expression.text,
                ExpressionKind::Generated,
                Some((relation, &row)),
            )?;
            values[slot] = self.column_value(column, value)?;
        }
        Ok(values)
    }

    pub(crate) fn column_default(&mut self, column: &Column) -> SqlResult<Scalar> {
        let catalog = self.environment.catalog;
        let domains =
            std::iter::successors(catalog.domain(column.ty.oid()), |domain| catalog.domain(domain.base.oid()));
        let value = match (&column.default, { domains }.find_map(|domain| domain.default.as_ref())) {
            _ if column.generated.is_some() || column.state != ColumnState::Visible => {
                return Ok(Scalar::null(column.ty));
            }
            (Some(ColumnDefault::Expression(stored)), _) | (None, Some(stored)) => {
                self.stored_expression(&stored.text, ExpressionKind::Default, None)?
            }
            (Some(ColumnDefault::Sequence(oid)), _) => {
                let mut call =
                    self.builtin("nextval", vec![Scalar::constant(Value::Reg(RegKind::Class, *oid), Type::RegClass)])?;
                call.args.extend(column.identity.as_ref().map(|_| Scalar::constant(true, Type::Bool)));
                call
            }
            (None, None) if column.ty.is_domain() => Scalar::null(Type::Unknown),
            (None, None) => return Ok(Scalar::null(column.ty)),
        };
        self.column_value(column, value)
    }

    /// `None` stands for DEFAULT.
    pub(crate) fn insert_items(&mut self, items: &[ast::Node]) -> SqlResult<Vec<Option<Scalar>>> {
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            if is_default(item) {
                values.push(None)
            } else {
                values.extend(self.expanded_list(std::slice::from_ref(item))?.into_iter().map(Some))
            }
        }
        Ok(values)
    }

    /// Binds a SET list in the current level. A subquery for several columns is joined to `input`, if there is one.
    pub(crate) fn assignments(
        &mut self,
        target: &Target,
        old: &[ColumnId],
        list: &[ast::Node],
        mut input: Option<&mut LogicalPlan>,
    ) -> SqlResult<Vec<(usize, Scalar)>> {
        let (columns, mut given, mut named, mut row) =
            (target.base().columns(), Given::default(), Vec::new(), Vec::new());
        self.level().clause = Clause::Update;
        for item in list {
            let item = expect_node!(item, ResTarget);
            let node = &**required(&item.val)?;
            let value = match kind(node)? {
                NodeEnum::MultiAssignRef(part) => {
                    if part.colno == 1 {
                        row = self.several_values(required(&part.source)?, input.as_deref_mut(), item.location)?;
                    }
                    if row.len() != part.ncolumns as usize {
                        return Err(syntax_error("number of columns does not match number of values", item.location));
                    }
                    row[part.colno as usize - 1].take()
                }
                _ => (!is_default(node)).then(|| self.expression(node)).transpose()?,
            };
            named.push(target.slot(item)?);
            let slot = target.base_slot(named[named.len() - 1], Command::Update)?;
            given.add(self, (slot, &columns[slot]), Some(item), value, |binder| binder.column(old[slot]))?;
        }
        self.need_to_write(target, Privileges::UPDATE, named);
        let convert = |(slot, value, _): (usize, Option<Scalar>, bool)| match (value, &columns[slot]) {
            (None, _) => Ok((slot, self.column_default(target.defaulted(slot))?)),
            (Some(_), column) if column.generated.is_some() || column.identity == Some(Identity::Always) => {
                Err(generated(column, format!("column \"{}\" can only be updated to DEFAULT", column.name)))
            }
            (Some(value), column) => self
                .place_commit_time(target, slot, &value)
                .and_then(|()| Ok((slot, self.column_value(column, value)?))),
        };
        given.0.into_iter().map(convert).try_collect()
    }

    fn several_values(
        &mut self,
        source: &ast::Node,
        input: Option<&mut LogicalPlan>,
        location: i32,
    ) -> SqlResult<Vec<Option<Scalar>>> {
        match (kind(source)?, input) {
            (NodeEnum::RowExpr(row), _) => self.insert_items(&row.args),
            (NodeEnum::SubLink(link), input) if link.sub_link_type() == ast::SubLinkType::ExprSublink => {
                Ok(self.row_subquery(input, link)?.into_iter().map(Some).collect())
            }
            _ => {
                let message = "source for a multiple-column UPDATE item must be a sub-SELECT or ROW() expression";
                Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}").at(location))
            }
        }
    }
}
