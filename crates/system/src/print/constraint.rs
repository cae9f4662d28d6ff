use itertools::Itertools;
use weft_catalog::{Deferral, ForeignKey, Index, IndexKind, ReferenceAction, Table};
use weft_types::{Oid, RegKind, quote_identifier};

use super::Stored;
use super::index::column_list;
use crate::lookup::Viewpoint;

pub(crate) fn action_name(action: ReferenceAction) -> &'static str {
    match action {
        ReferenceAction::NoAction => "NO ACTION",
        ReferenceAction::Restrict => "RESTRICT",
        ReferenceAction::Cascade => "CASCADE",
        ReferenceAction::SetNull => "SET NULL",
        ReferenceAction::SetDefault => "SET DEFAULT",
    }
}

impl Viewpoint {
    pub fn constraint_definition(&self, oid: Oid, is_pretty: bool) -> Option<String> {
        let object = self.whole_object(oid)?;
        let (constraint, table) =
            (object.constraints().into_iter().find(|own| own.oid == oid)?, self.table(object.oid()));
        let no_inherit = if constraint.no_inherit { " NO INHERIT" } else { "" };
        let index =
            table.and_then(|table| table.named_indexes().find(|index| index.constraint.as_ref() == Some(constraint)));
        let key = table.and_then(|table| table.foreign_keys.iter().find(|key| key.constraint.oid == oid));
        let column = object.columns().iter().find(|column| column.not_null_constraint.as_ref() == Some(constraint));
        let body = match (index, key, column, self.stored(&Stored::Check.node(oid, 0), is_pretty)) {
            (Some(index), ..) => self.key_definition(table?, index, is_pretty),
            (_, Some(key), ..) => self.foreign_key_definition(table?, key)?,
            (_, _, Some(column), _) => format!("NOT NULL {}{no_inherit}", quote_identifier(&column.name)),
            (.., Some(check)) => format!("CHECK ({check}){no_inherit}"),
            _ => "NOT NULL".into(),
        };
        let deferral = match constraint.deferral {
            Deferral::NotDeferrable => "",
            Deferral::InitiallyImmediate => " DEFERRABLE",
            Deferral::InitiallyDeferred => " DEFERRABLE INITIALLY DEFERRED",
        };
        Some(
            body + deferral
                + if !constraint.is_enforced {
                    " NOT ENFORCED"
                } else if !constraint.is_valid {
                    " NOT VALID"
                } else {
                    ""
                },
        )
    }

    fn key_definition(&self, table: &Table, index: &Index, is_pretty: bool) -> String {
        let included = self.included(table, index);
        if let IndexKind::Exclusion(operators) = &index.kind {
            let columns = self
                .index_columns(table, index, is_pretty)
                .iter()
                .zip(operators)
                .map(|(column, symbol)| format!("{column} WITH {symbol}"))
                .join(", ");
            let predicate = self
                .index_predicate(table, index, is_pretty)
                .map_or(String::new(), |predicate| format!(" WHERE ({predicate})"));
            return format!(
                "EXCLUDE USING {} ({columns}){included}{}{predicate}",
                index.method,
                self.with_options(index)
            );
        }
        let kind = match (index.is_primary_key(), index.nulls_not_distinct) {
            (true, _) => "PRIMARY KEY",
            (_, true) => "UNIQUE NULLS NOT DISTINCT",
            _ => "UNIQUE",
        };
        let columns = column_list(table, &index.declared_key().iter().map(|key| key.slot).collect_vec());
        format!("{kind} ({columns}{}){included}", if index.is_temporal() { " WITHOUT OVERLAPS" } else { "" })
    }

    fn foreign_key_definition(&self, table: &Table, key: &ForeignKey) -> Option<String> {
        let list = |table: &Table, slots: &[usize]| match slots {
            [plain @ .., period] if key.has_period => {
                format!("{}, PERIOD {}", column_list(table, plain), column_list(table, &[*period]))
            }
            _ => column_list(table, slots),
        };
        let (name, columns) = (
            self.object_name(RegKind::Class, key.referenced_table)?,
            list(self.table(key.referenced_table)?, &key.referenced_slots),
        );
        let mut text = format!("FOREIGN KEY ({}) REFERENCES {name}({columns})", list(table, &key.slots));
        text += if key.is_full_match { " MATCH FULL" } else { "" };
        for (event, action) in [("UPDATE", key.on_update), ("DELETE", key.on_delete)] {
            text.extend((action != ReferenceAction::NoAction).then(|| format!(" ON {event} {}", action_name(action))));
        }
        text.extend((!key.set_on_delete.is_empty()).then(|| format!(" ({})", column_list(table, &key.set_on_delete))));
        Some(text)
    }
}
