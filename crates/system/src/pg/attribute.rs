use weft_catalog::{Column, ColumnState, Identity, Relation};
use weft_types::{Collation, NO_TYPMOD, Oid, Type, Typmod, Value};

use super::types::layout;
use crate::lookup::Viewpoint;
use crate::print::Stored;
use crate::table::{Row, Table, options, some};

/// The OID of the collation that a column of this type has, if it declares `declared`.
pub(crate) fn collation_of(ty: Type, declared: Collation) -> Oid {
    match ty.definition().map(|definition| &definition.kind) {
        _ if !ty.is_collatable() => 0,
        _ if declared != Collation::DEFAULT => declared.oid(),
        Some(&weft_types::TypeKind::Domain { base, collation, .. }) => collation_of(base, collation),
        _ => if ty.scalar() == Type::Name { Collation::C } else { Collation::DEFAULT }.oid(),
    }
}

fn plain(relation: Oid, number: i16, name: &str, ty: Type, typmod: Typmod) -> Row {
    let (is_by_value, alignment, storage) = layout(ty);
    row![
        attrelid: relation, attname: name, atttypid: ty, attlen: ty.length(), attnum: number, atttypmod: typmod,
        attndims: u8::from(matches!(ty, Type::Array(_))), attbyval: is_by_value, attalign: alignment, attstorage: storage,
        attislocal: true, attcollation: collation_of(ty, Collation::DEFAULT),
    ]
}

fn declared(view: &Viewpoint, relation: &Relation, column: &Column) -> Row {
    let (oid, number) = (relation.oid(), column.number);
    if column.state == ColumnState::Dropped {
        let name = format!("........pg.dropped.{number}........");
        return plain(oid, number, &name, column.ty, column.typmod) + row![atttypid: 0, attisdropped: true];
    }
    let inherited =
        if let Relation::Table(table) = relation { view.column_inheritance(table, &column.name) } else { 0 };
    let row = plain(oid, number, &column.name, column.ty, column.typmod)
        + row![
            attnotnull: column.refuses_null(), atthasdef: has_default(column), atthasmissing: column.missing.is_some(),
            attidentity: column.identity.map_or('\0', |identity| if identity == Identity::Always { 'a' } else { 'd' }),
            attgenerated: column.generated.as_ref().map_or('\0', |generated| if generated.is_virtual { 'v' } else { 's' }),
            attislocal: column.is_local, attinhcount: inherited, attcollation: collation_of(column.ty, column.collation),
            attcompression: column.tuning.compression.unwrap_or('\0'), attstattarget: column.tuning.statistics,
            attacl: some(view.acl_items(&column.acl)), attoptions: options(&column.tuning.options),
            attmissingval: column.missing.as_ref().and_then(|cell| {
                Some(Value::from(weft_types::Array::new(column.ty, vec![Value::from_cell(column.ty, Some(cell)).ok()?])).to_string())
            }),
        ];
    row + column.tuning.storage.map(|storage| row![attstorage: storage]).unwrap_or_default()
}

fn has_default(column: &Column) -> bool {
    column.state == ColumnState::Visible
        && ((column.default.is_some() && column.identity.is_none()) || column.generated.is_some())
}

pub(super) fn attributes(view: &Viewpoint, out: &mut Table) {
    for relation in view.all_relations() {
        let oid = relation.oid();
        for column in relation.columns().iter().filter(|column| column.number > 0) {
            out.push(declared(view, &relation, column));
        }
        match &relation {
            Relation::System(system) => {
                for (slot, &(name, ty)) in system.columns.iter().enumerate() {
                    out.push(
                        plain(oid, slot as i16 + 1, name, ty, NO_TYPMOD)
                            + row![attnotnull: system.not_null.contains(&slot)],
                    );
                }
            }
            Relation::Sequence(_) => {
                for ((name, ty), number) in
                    [("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)]
                        .into_iter()
                        .zip(1..)
                {
                    out.push(plain(oid, number, name, ty, NO_TYPMOD) + row![attnotnull: true]);
                }
            }
            Relation::Index(table, _) if let Some(index) = table.index(oid) => {
                let slots = index.declared_key().iter().map(|key| key.slot).chain(index.include.iter().copied());
                for (column, number) in slots.map(|slot| &table.columns[slot]).zip(1..) {
                    // A call gives its column the function's name.
                    let called = column
                        .derivation
                        .as_ref()
                        .map(|derived| derived.expression.text.split('(').next().unwrap_or_default());
                    let name = called.map_or(&*column.name, |name| {
                        if !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_') {
                            name
                        } else {
                            "expr"
                        }
                    });
                    out.push(plain(oid, number, name, column.ty, column.typmod));
                }
            }
            _ => {}
        }
    }
}

pub(super) fn defaults(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        for (slot, column) in object.columns().iter().enumerate().filter(|(_, column)| has_default(column)) {
            out.push(row![oid: column.default_oid, adrelid: object.oid(), adnum: column.number, adbin: Stored::Default.node(object.oid(), slot)]);
        }
    }
}
