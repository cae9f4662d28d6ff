//! Reads the definition of a column.

use itertools::Itertools;
use weft_catalog::{Column, Identity, Table};
use weft_parser::ast::{self, ConstrType};
use weft_parser::{name_parts, string_node};
use weft_types::{NO_TYPMOD, SqlResult, Type, Typmod};

use super::alter_column::{compression, storage};
use super::create::turn;
use crate::ddl::{Ddl, fail, nodes, refuse, required};

/// Folds `DEFERRABLE` and the like into the constraints that they follow.
fn with_attributes(list: &[ast::Node]) -> SqlResult<Vec<ast::Constraint>> {
    use ConstrType as C;
    let (mut constraints, mut seen) = (Vec::<ast::Constraint>::new(), Vec::new());
    for node in nodes!(list, Constraint) {
        let (clause, group) = match node.contype() {
            C::ConstrAttrDeferrable => ("DEFERRABLE", "DEFERRABLE/NOT DEFERRABLE"),
            C::ConstrAttrNotDeferrable => ("NOT DEFERRABLE", "DEFERRABLE/NOT DEFERRABLE"),
            C::ConstrAttrDeferred => ("INITIALLY DEFERRED", "INITIALLY IMMEDIATE/DEFERRED"),
            C::ConstrAttrImmediate => ("INITIALLY IMMEDIATE", "INITIALLY IMMEDIATE/DEFERRED"),
            C::ConstrAttrEnforced => ("ENFORCED", "ENFORCED/NOT ENFORCED"),
            C::ConstrAttrNotEnforced => ("NOT ENFORCED", "ENFORCED/NOT ENFORCED"),
            _ => {
                constraints.push((**node).clone());
                seen.clear();
                continue;
            }
        };
        let takes_it = |last: &&mut ast::Constraint| match last.contype() {
            C::ConstrForeign => true,
            C::ConstrCheck => clause.ends_with("ENFORCED"),
            C::ConstrPrimary | C::ConstrUnique | C::ConstrExclusion => !clause.ends_with("ENFORCED"),
            _ => false,
        };
        let Some(last) = constraints.last_mut().filter(takes_it) else {
            fail!(SYNTAX_ERROR, "misplaced {clause} clause")
        };
        if seen.contains(&group) {
            fail!(SYNTAX_ERROR, "multiple {group} clauses not allowed");
        }
        match node.contype() {
            C::ConstrAttrDeferrable | C::ConstrAttrNotDeferrable => last.deferrable = clause == "DEFERRABLE",
            C::ConstrAttrDeferred => {
                (last.initdeferred, last.deferrable) =
                    (true, last.deferrable || seen.iter().all(|seen| !seen.starts_with("DEF")))
            }
            C::ConstrAttrNotEnforced => (last.is_enforced, last.skip_validation) = (false, true),
            _ => {}
        }
        seen.push(group);
        if last.initdeferred && !last.deferrable {
            fail!(SYNTAX_ERROR, "constraint declared INITIALLY DEFERRED must be DEFERRABLE");
        }
    }
    Ok(constraints)
}

/// Fails for clauses of one column that contradict each other.
fn check_clauses(constraints: &[ast::Constraint], is_serial: bool, subject: &str) -> SqlResult<()> {
    use ConstrType as C;
    let count = |kind| constraints.iter().filter(|constraint| constraint.contype() == kind).count();
    let [defaults, identities, generations] =
        [count(C::ConstrDefault) + usize::from(is_serial), count(C::ConstrIdentity), count(C::ConstrGenerated)];
    let not_nulls = constraints.iter().filter(|constraint| constraint.contype() == C::ConstrNotnull);
    let is_implied = is_serial || identities + count(C::ConstrPrimary) > 0;
    let conflicts = [
        (defaults > 1, "multiple default values specified"),
        (identities > 1, "multiple identity specifications"),
        (generations > 1, "multiple generation clauses specified"),
        (defaults * identities > 0, "both default and identity specified"),
        (defaults * generations > 0, "both default and generation expression specified"),
        (identities * generations > 0, "both identity and generation expression specified"),
        (
            count(C::ConstrNull) > 0 && (is_implied || count(C::ConstrNotnull) > 0),
            "conflicting NULL/NOT NULL declarations",
        ),
        (
            !not_nulls.map(|own| own.is_no_inherit).chain(is_implied.then_some(false)).all_equal(),
            "conflicting NO INHERIT declarations",
        ),
    ];
    conflicts.iter().find(|conflict| conflict.0).map_or(Ok(()), |(_, what)| fail!(SYNTAX_ERROR, "{what} {subject}"))
}

impl Ddl<'_> {
    /// The type, its modifier, and whether it was written as a serial.
    fn column_type(&self, column: &str, name: &ast::TypeName) -> SqlResult<(Type, Typmod, bool)> {
        if name.setof {
            fail!(INVALID_TABLE_DEFINITION, "column \"{column}\" cannot be declared SETOF");
        }
        let serial = match name_parts(&name.names)[..] {
            ["smallserial" | "serial2"] => Type::Int2,
            ["serial" | "serial4"] => Type::Int4,
            ["bigserial" | "serial8"] => Type::Int8,
            _ => return self.resolve_type(name).map(|(ty, typmod)| (ty, typmod, false)),
        };
        refuse([(
            !name.array_bounds.is_empty() || !name.typmods.is_empty(),
            "a serial type with a modifier or array bounds",
        )])?;
        Ok((serial, NO_TYPMOD, true))
    }

    /// The column that a definition with a type describes, and whether it is a serial.
    pub fn typed_column(&self, definition: &ast::ColumnDef) -> SqlResult<(Column, bool)> {
        let (ty, typmod, is_serial) = self.column_type(&definition.colname, required(&definition.type_name)?)?;
        self.require_type(ty)?;
        let mut column = Column::new(&definition.colname, ty, typmod);
        let named =
            self.resolve_collation(definition.coll_clause.as_ref().map_or(&[], |clause| &clause.collname), ty)?;
        column.collation = named.or(self.catalog().domain(ty.oid()).map(|domain| domain.collation)).unwrap_or_default();
        Ok((column, is_serial))
    }

    /// Adds a column to the definition, or merges it with an inherited one. Gives its slot, and its clauses that are
    /// left to add once the table is in the catalog, as table constraints.
    pub async fn declare_column(
        &mut self,
        table: &mut Table,
        definition: &ast::ColumnDef,
    ) -> SqlResult<(usize, Vec<ast::Constraint>)> {
        refuse([(!definition.fdwoptions.is_empty(), "OPTIONS on a column")])?;
        let (name, mut constraints) = (&definition.colname, with_attributes(&definition.constraints)?);
        let (slot, is_serial) = match (&definition.type_name, table.column(name)) {
            (None, None) => fail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
            (None, _) if constraints.iter().any(|own| own.contype() == ConstrType::ConstrIdentity) => {
                fail!(FEATURE_NOT_SUPPORTED, "identity columns are not supported on partitions or typed tables")
            }
            (None, Some((slot, _))) => (slot, false),
            (Some(_), _) => {
                let (column, is_serial) = self.typed_column(definition)?;
                (self.place_column(table, column)?, is_serial)
            }
        };
        check_clauses(&constraints, is_serial, &format!("for column \"{name}\" of table \"{}\"", table.name))?;
        let column = &mut table.columns[slot];
        if !definition.storage_name.is_empty() {
            column.tuning.storage = storage(column.ty, &definition.storage_name)?;
        }
        if !definition.compression.is_empty() {
            column.tuning.compression = compression(column.ty, &definition.compression)?;
        }
        let identity = constraints.iter().find(|own| own.contype() == ConstrType::ConstrIdentity);
        match identity {
            Some(identity) => self.add_identity(table, slot, identity).await?,
            None if is_serial => self.add_column_sequence(table, slot, &[]).await?,
            None => {}
        }
        if is_serial || identity.is_some() {
            constraints.push(super::not_null::implied(name));
        }
        constraints.retain(|own| !matches!(own.contype(), ConstrType::ConstrNull | ConstrType::ConstrIdentity));
        for constraint in &mut constraints {
            (constraint.keys, constraint.fk_attrs) = (vec![string_node(name)], vec![string_node(name)]);
        }
        constraints.sort_by_key(turn);
        Ok((slot, constraints))
    }

    pub async fn add_identity(&mut self, table: &mut Table, slot: usize, identity: &ast::Constraint) -> SqlResult<()> {
        if !table.columns[slot].ty.is_integer() {
            fail!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint");
        }
        table.columns[slot].identity =
            Some(if identity.generated_when == "a" { Identity::Always } else { Identity::ByDefault });
        self.add_column_sequence(table, slot, &identity.options).await
    }
}
