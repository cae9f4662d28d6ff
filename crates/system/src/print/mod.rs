//! Definitions as PostgreSQL prints them. Tools compare this text, so it is made from the meaning of a definition and
//! not from the way that it was written.

mod call;
mod constraint;
mod expression;
mod index;
mod query;
mod routine;
mod scope;
mod source;
mod window;

pub(crate) use constraint::action_name;
pub(crate) use expression::Printer;
use itertools::Itertools;
pub(crate) use routine::timing_name;
use weft_catalog::{ColumnDefault, Object, TableKind};
use weft_parser::NodeEnum;
use weft_types::{Oid, RegKind, quote_literal};

use crate::lookup::Viewpoint;

/// Where an expression is kept. A `pg_node_tree` value says only this, and `pg_get_expr` looks the expression up.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stored {
    /// Of a relation and a slot: a default or a generated column's expression.
    Default,
    /// Of a table and a hidden slot.
    Derived,
    DomainDefault,
    Check,
    IndexExpressions,
    PartitionExpressions,
    Bound,
    /// Of a policy, and 0 for `USING` or 1 for `WITH CHECK`.
    Policy,
    TriggerCondition,
    ParameterDefaults,
}

impl Stored {
    const ALL: [Stored; 10] = {
        use Stored::*;
        [
            Default,
            Derived,
            DomainDefault,
            Check,
            IndexExpressions,
            PartitionExpressions,
            Bound,
            Policy,
            TriggerCondition,
            ParameterDefaults,
        ]
    };

    pub fn node(self, oid: Oid, part: usize) -> String {
        format!("{{{self:?} {oid} {part}}}")
    }

    fn read(node: &str) -> Option<(Stored, Oid, usize)> {
        let (kind, oid, part) = node.strip_prefix('{')?.strip_suffix('}')?.split(' ').collect_tuple()?;
        Some((Stored::ALL.into_iter().find(|own| format!("{own:?}") == kind)?, oid.parse().ok()?, part.parse().ok()?))
    }
}

impl Viewpoint {
    /// Prints what a `pg_node_tree` refers to, unless that is gone.
    pub fn stored(&self, node: &str, is_pretty: bool) -> Option<String> {
        let (kind, oid, part) = Stored::read(node)?;
        let object = self.whole_object(oid)?;
        let (printer, table) = (Printer::of(self, object, is_pretty), self.table(object.oid()));
        let derived =
            |slot: usize| Some(printer.print(&object.columns().get(slot)?.derivation.as_ref()?.expression.text, None));
        match kind {
            Stored::Default => {
                let column = object.columns().get(part)?;
                Some(match (&column.generated, &column.default) {
                    (Some(generated), _) => printer.print(&generated.from.expression.text, Some(column.ty)),
                    (_, Some(ColumnDefault::Expression(sql))) => printer.print(&sql.text, Some(column.ty)),
                    (_, &Some(ColumnDefault::Sequence(oid))) => {
                        format!("nextval({}::regclass)", quote_literal(&self.object_name(RegKind::Class, oid)?))
                    }
                    _ => return None,
                })
            }
            Stored::Derived => derived(part),
            Stored::DomainDefault => self
                .domain(oid)
                .and_then(|domain| Some(printer.print(&domain.default.as_ref()?.text, Some(domain.base)))),
            Stored::Check => {
                let checks =
                    table.map(|table| &table.checks).or(self.domain(object.oid()).map(|domain| &domain.checks))?;
                checks
                    .iter()
                    .find(|check| check.constraint.oid == oid)
                    .map(|check| printer.condition(&check.expression.text))
            }
            Stored::IndexExpressions => {
                Some(table?.index(oid)?.declared_key().iter().filter_map(|key| derived(key.slot)).join(", "))
            }
            Stored::PartitionExpressions => {
                Some(table?.partition_key()?.slots.iter().filter_map(|&slot| derived(slot)).join(", "))
            }
            Stored::Bound => self.partition_bound(table?),
            Stored::Policy => {
                let policy = table?.policies.iter().find(|policy| policy.oid == oid)?;
                Some(printer.condition(&if part == 0 { &policy.using } else { &policy.check }.as_ref()?.text))
            }
            Stored::TriggerCondition => Some(
                printer
                    .condition(&object.triggers().iter().find(|trigger| trigger.oid == oid)?.condition.as_ref()?.text),
            ),
            Stored::ParameterDefaults => {
                Some(self.routine(oid)?.parameters.iter().filter_map(|own| self.parameter_default(own)).join(", "))
            }
        }
    }

    fn query_of(&self, oid: Oid) -> Option<&str> {
        match self.object(oid)? {
            Object::View(view) => Some(&view.query.text),
            Object::Table(table) if let TableKind::Materialized { query, .. } = &table.kind => Some(&query.text),
            _ => None,
        }
    }

    /// A query with a construct that the printer does not know is given as it is stored, on one line with its names
    /// qualified. So is one with a string of several lines, which indenting would change.
    pub fn view_definition(&self, oid: Oid, is_pretty: bool) -> Option<String> {
        let stored = self.query_of(oid)?;
        let visible =
            self.object(oid)?.columns().iter().filter(|column| column.state == weft_catalog::ColumnState::Visible);
        let columns = visible.map(|column| (column.name.clone(), column.ty)).collect_vec();
        let print = || {
            let (query, wanted) =
                (weft_parser::parse_query(stored).ok()?, query::Wanted { columns: &columns, is_anonymous: false });
            let (text, _) =
                Printer::new(self, is_pretty).query(&query, wanted, true).filter(|_| !stored.contains('\n'))?;
            // A dump is restored from this text, so the binder checks the printer's idea of the types.
            let described = weft_exec::describe(&weft_parser::parse_statement(&text).ok()?, &self.request()).ok()?;
            described.columns.iter().map(|column| column.ty).eq(columns.iter().map(|column| column.1)).then_some(text)
        };
        Some(print().unwrap_or_else(|| format!(" {}", with_names(stored, &columns).as_deref().unwrap_or(stored))) + ";")
    }
}

/// A view keeps the names of its columns apart from its query, and a dump has only the query. `None` if they agree.
fn with_names(stored: &str, columns: &scope::Columns) -> Option<String> {
    let mut query = weft_parser::parse_query(stored).ok()?;
    let (mut is_renamed, mut count) = (false, 0);
    for (target, (name, _)) in query.target_list.iter_mut().zip(columns) {
        let Some(NodeEnum::ResTarget(target)) = &mut target.node else { continue };
        let own = if target.name.is_empty() { weft_binder::column_name(target.val.as_ref()?) } else { &target.name };
        if own != name {
            (target.name, is_renamed) = (name.clone(), true);
        }
        count += 1;
    }
    // These clauses may use the old names.
    let is_plain = query.sort_clause.is_empty() && query.group_clause.is_empty() && query.distinct_clause.is_empty();
    match (count == columns.len(), is_renamed) {
        (true, false) => None,
        (true, true) if is_plain => weft_parser::deparse_query(&query).ok(),
        _ => {
            Some(format!("SELECT * FROM ({stored}) query({})", scope::listed(columns.iter().map(|column| &*column.0))))
        }
    }
}
