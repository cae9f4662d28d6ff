//! What `CREATE STATISTICS` has defined.

use itertools::Itertools;
use weft_catalog::{Object, Relation, StatisticsObject};
use weft_types::{Oid, quote_identifier};

use crate::lookup::Viewpoint;
use crate::table::{Table, some};

pub(super) fn statistics_objects(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        let Object::StatisticsObject(own) = object else { continue };
        let Some(table) = view.table(own.table) else { continue };
        let kinds = own.kinds.iter().copied().chain((!own.expressions.is_empty()).then_some('e'));
        out.push(row![
            oid: own.oid, stxrelid: own.table, stxname: &own.name, stxnamespace: own.schema, stxowner: own.meta.owner,
            stxkeys: super::numbers(table, own.slots.iter().copied()), stxstattarget: own.target, stxkind: kinds.collect_vec(),
            stxexprs: some(own.expressions.iter().map(|sql| &sql.text)).map(|texts| texts.into_iter().join(", ")),
        ]);
    }
}

impl Viewpoint {
    pub fn statistics_columns(&self, oid: Oid) -> Option<String> {
        let own = self.statistics_object(oid)?;
        let table = self.table(own.table)?;
        let columns = own.slots.iter().map(|&slot| quote_identifier(&table.columns[slot].name).into_owned());
        Some(columns.chain(own.expressions.iter().map(|sql| format!("({})", sql.text))).join(", "))
    }

    pub fn statistics_definition(&self, oid: Oid) -> Option<String> {
        let own = self.statistics_object(oid)?;
        let kinds = StatisticsObject::KINDS.iter().filter(|kind| own.kinds.contains(&kind.0)).map(|kind| kind.1);
        let kinds =
            if matches!(own.kinds.len(), 1 | 2) { format!(" ({})", { kinds }.join(", ")) } else { String::new() };
        let table = self.relation_name(&self.scope, &Relation::Table(self.table(own.table)?.clone()));
        let (name, columns) = (self.qualified_name(own.schema, &own.name), self.statistics_columns(oid)?);
        Some(format!("CREATE STATISTICS {name}{kinds} ON {columns} FROM {table}"))
    }
}
