//! Definitions as PostgreSQL prints them. Tools compare this text, so it is made from the meaning of a definition and
//! not from the way that it was written.

mod call;
mod constraint;
mod expression;
mod index;
mod routine;

pub(crate) use constraint::action_name;
pub(crate) use expression::Printer;
use itertools::Itertools;
pub(crate) use routine::timing_name;
use weft_catalog::{ColumnDefault, Object, TableKind};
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

    /// The query as it is stored, with its names qualified.
    pub fn view_definition(&self, oid: Oid, _is_pretty: bool) -> Option<String> {
        self.query_of(oid).map(|query| format!(" {query};"))
    }

    /// Whether the relation is a view of the plain rows of one other, and so can be written through.
    pub fn is_simple_view(&self, oid: Oid) -> bool {
        self.view(oid).is_some_and(|view| matches!(self.request().simple_view(view), Ok(Ok(_))))
    }
}
