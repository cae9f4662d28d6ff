//! Statements that change rows. Later queries show whether the tables and their indexes still agree.

use itertools::Itertools;

use crate::dice::Kind::Integer;
use crate::dice::{Generator, Item};
use crate::schema::{TABLES, Table, kind_of};

impl Generator {
    pub(crate) fn write(&mut self) -> String {
        let table = &TABLES[self.below(TABLES.len())];
        let (name, scope) = (table.name, [table.item("t".to_owned())]);
        let (key, condition) = (&table.columns[..table.key], self.condition(&scope, 2));
        let statement = match self.below(10) {
            ..2 => format!("DELETE FROM {name} t WHERE {condition} AND t.a = {}", self.literal(Integer)),
            2..5 => format!("UPDATE {name} t SET {} WHERE {condition}", self.assignment(table, &scope)),
            _ if key.is_empty() => format!("INSERT INTO {name} AS t {}", self.distinct_rows(table, 1)),
            5..8 => {
                let rows = self.distinct_rows(table, 2);
                let assignment =
                    self.assignment(table, &[table.item("t".to_owned()), table.item("excluded".to_owned())]);
                let conflict = format!("ON CONFLICT ({}) DO UPDATE SET {assignment}", key.join(", "));
                format!("INSERT INTO {name} AS t {rows} {conflict} WHERE {condition}")
            }
            _ => {
                let source = format!("({}) s ({})", self.distinct_rows(table, 3), table.columns.join(", "));
                let on = key.iter().map(|column| format!("t.{column} = s.{column}")).join(" AND ");
                let assignment = self.assignment(table, &[table.item("t".to_owned()), table.item("s".to_owned())]);
                format!(
                    "MERGE INTO {name} t USING {source} ON {on} WHEN MATCHED AND {condition} THEN DELETE \
                     WHEN MATCHED THEN UPDATE SET {assignment} WHEN NOT MATCHED THEN INSERT VALUES (s.*)"
                )
            }
        };
        statement + " RETURNING old.x, new.x, t.*"
    }

    /// It only moves values about, so that none grows without bound.
    fn assignment(&mut self, table: &Table, scope: &[Item]) -> String {
        let column = self.pick(&table.columns[table.key..]);
        let kind = kind_of(column);
        format!(
            "{column} = {}",
            if self.chance(50) { self.column(scope, kind) } else { self.literal_or_null(kind, 15) }
        )
    }
}
