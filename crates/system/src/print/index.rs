//! Indexes, and the keys and bounds of partitions.

use itertools::Itertools;
use weft_catalog::{Bound, Index, Object, PartitionStrategy, RangeLimit, Relation, Table};
use weft_parser::NodeEnum;
use weft_types::{NO_TYPMOD, Value, quote_identifier};

use super::Printer;
use super::expression::string;
use crate::builtin;
use crate::lookup::Viewpoint;

impl Viewpoint {
    /// A column's name, or its expression in parentheses unless it is a call.
    pub fn key_part(&self, table: &Table, slot: usize, is_pretty: bool) -> String {
        let (column, Some(object @ Object::Table(_))) = (&table.columns[slot], self.object(table.oid)) else {
            return String::new();
        };
        let Some(derived) = &column.derivation else { return quote_identifier(&column.name).into() };
        let text = Printer::of(self, object, is_pretty).print(&derived.expression.text, None);
        match weft_parser::parse_expression(&derived.expression.text).ok().and_then(|node| node.node) {
            Some(NodeEnum::FuncCall(_) | NodeEnum::CoalesceExpr(_) | NodeEnum::MinMaxExpr(_)) => text,
            _ => format!("({text})"),
        }
    }

    pub fn index_options(&self, index: &Index) -> Vec<(String, String)> {
        let mut options = index.options.clone();
        options.retain(|(name, _)| name != "interleave_in" && name != "shards");
        match (index.interleaved_in.and_then(|oid| self.table(oid)), &index.placement.shards) {
            _ if index.is_primary => {}
            (Some(parent), _) => {
                options.push(("interleave_in".into(), self.qualified_name(parent.schema, &parent.name)))
            }
            (_, Some(shards)) => options.push(("shards".into(), shards.count.to_string())),
            _ => {}
        }
        options
    }

    /// Each declared column with its collation, class and order, where those are not the usual ones.
    pub(super) fn index_columns(&self, table: &Table, index: &Index, is_pretty: bool) -> Vec<String> {
        let column = |(position, key): (usize, &weft_catalog::KeyColumn)| {
            let (mut text, class, column) =
                (self.key_part(table, key.slot, is_pretty), index.classes.get(position), &table.columns[key.slot]);
            if let Some(collation) = class.and_then(|class| class.collation).filter(|&own| own != column.collation) {
                text += &format!(" COLLATE {}", self.collation_name(collation));
            }
            let usual = &builtin::operator_class(Some(index), column.ty, None).name;
            text.extend(class.and_then(|class| class.operator_class.as_ref()).filter(|&name| name != usual).map(
                |name| match self.hidden_schema_of("pg_trgm").filter(|_| index.has_trigrams(position)) {
                    Some(schema) => format!(" {}", self.qualified_name(schema, name)),
                    None => format!(" {name}"),
                },
            ));
            text + match (key.descending, key.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            }
        };
        index.declared_key().iter().enumerate().map(column).collect()
    }

    pub(super) fn included(&self, table: &Table, index: &Index) -> String {
        if index.include.is_empty() {
            String::new()
        } else {
            format!(" INCLUDE ({})", column_list(table, &index.include))
        }
    }

    pub(super) fn with_options(&self, index: &Index) -> String {
        let options = self
            .index_options(index)
            .iter()
            .map(|(name, value)| {
                format!("{name}={}", if quote_identifier(value) == *value { value.clone() } else { string(value) })
            })
            .join(", ");
        if options.is_empty() { options } else { format!(" WITH ({options})") }
    }

    pub(super) fn index_predicate(&self, table: &Table, index: &Index, is_pretty: bool) -> Option<String> {
        self.stored(&super::Stored::Derived.node(table.oid, index.predicate?), is_pretty)
    }

    pub fn index_definition(&self, table: &std::sync::Arc<Table>, index: &Index, is_pretty: bool) -> String {
        let name = if is_pretty {
            self.relation_name(&self.scope, &Relation::Table(table.clone()))
        } else {
            self.qualified_name(table.schema, &table.name)
        };
        format!(
            "CREATE {}INDEX {} ON {}{name} USING {} ({}){}{}{}{}",
            if index.is_declared_unique() { "UNIQUE " } else { "" },
            quote_identifier(&index.name),
            if table.partition_key().is_some() { "ONLY " } else { "" },
            index.method,
            self.index_columns(table, index, is_pretty).join(", "),
            self.included(table, index),
            if index.nulls_not_distinct { " NULLS NOT DISTINCT" } else { "" },
            self.with_options(index),
            self.index_predicate(table, index, is_pretty)
                .map_or(String::new(), |predicate| format!(" WHERE {predicate}")),
        )
    }

    pub fn partition_key_definition(&self, table: &Table) -> Option<String> {
        let key = table.partition_key()?;
        let strategy = match key.strategy {
            PartitionStrategy::List => "LIST",
            PartitionStrategy::Range => "RANGE",
            PartitionStrategy::Hash => "HASH",
        };
        Some(format!("{strategy} ({})", key.slots.iter().map(|&slot| self.key_part(table, slot, false)).join(", ")))
    }

    /// The condition that a partition's rows meet, for a key of one column.
    pub fn partition_constraint(&self, oid: weft_types::Oid) -> Option<String> {
        let (table, printer) = (self.table(oid)?, Printer::new(self, false));
        let parent = self.table(*table.inherits.first()?)?;
        let [slot] = parent.partition_key()?.slots[..] else { return None };
        let (key, column) = (self.key_part(parent, slot, false), &parent.columns[slot]);
        let constant = |value: &Value| printer.constant(value, column.ty, column.typmod, true);
        let tests = match Bound::read(table.bound.as_ref()?, parent).ok()? {
            Bound::List(values) if !values.iter().any(Value::is_null) => vec![match &values[..] {
                [only] => format!("({key} = {})", constant(only)),
                _ => format!("({key} = ANY (ARRAY[{}]))", values.iter().map(constant).join(", ")),
            }],
            Bound::Range { from, to } => {
                let test = |(symbol, limit): (&str, &RangeLimit<Value>)| {
                    if let RangeLimit::At(value) = limit {
                        Some(format!("({key} {symbol} {})", constant(value)))
                    } else {
                        None
                    }
                };
                [(">=", from.first()?), ("<", to.first()?)].into_iter().filter_map(test).collect()
            }
            _ => return None,
        };
        Some(format!("({})", [format!("({key} IS NOT NULL)")].into_iter().chain(tests).join(" AND ")))
    }

    pub(super) fn partition_bound(&self, table: &Table) -> Option<String> {
        let constant =
            |value: &Value| Printer::new(self, false).constant(value, value.natural_type(), NO_TYPMOD, false);
        let limit = |limit: &RangeLimit<Value>| match limit {
            RangeLimit::Min => "MINVALUE".into(),
            RangeLimit::At(value) => constant(value),
            RangeLimit::Max => "MAXVALUE".into(),
        };
        Some(match Bound::read(table.bound.as_ref()?, self.table(*table.inherits.first()?)?).ok()? {
            Bound::Default => "DEFAULT".into(),
            Bound::List(values) => format!("FOR VALUES IN ({})", values.iter().map(constant).join(", ")),
            Bound::Range { from, to } => format!(
                "FOR VALUES FROM ({}) TO ({})",
                from.iter().map(limit).join(", "),
                to.iter().map(limit).join(", ")
            ),
            Bound::Hash { modulus, remainder } => format!("FOR VALUES WITH (modulus {modulus}, remainder {remainder})"),
        })
    }
}

pub(super) fn column_list(table: &Table, slots: &[usize]) -> String {
    slots.iter().map(|&slot| quote_identifier(&table.columns[slot].name)).join(", ")
}
