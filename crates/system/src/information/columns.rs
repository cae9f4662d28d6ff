//! The views that describe a data type: of a column, a domain or a sequence.

use weft_catalog::{Column, ColumnDefault, ColumnState, Identity, Object, PG_CATALOG, Relation, TableKind};
use weft_types::{Collation, NO_TYPMOD, Type, Typmod};

use crate::lookup::Viewpoint;
use crate::print::Stored;
use crate::table::{Row, Table};

impl Viewpoint {
    pub(super) fn data_type(&self, declared: Type, typmod: Typmod, collation: Collation) -> Row {
        let (ty, typmod, database) = (declared.base(), declared.base_typmod(typmod), self.database_name());
        let spelled = ty.format(typmod);
        // What is in parentheses after the type's name.
        let modifier = |at: usize| spelled.split(['(', ')']).nth(1)?.split(',').nth(at)?.parse::<i32>().ok();
        let length = modifier(0).filter(|_| matches!(ty, Type::Varchar | Type::Bpchar | Type::Bit | Type::VarBit));
        let (precision, radix, scale) = match ty {
            _ if ty.is_integer() => (Some(8 * i32::from(ty.length())), Some(2), Some(0)),
            Type::Float4 | Type::Float8 => (Some(if ty == Type::Float4 { 24 } else { 53 }), Some(2), None),
            Type::Numeric => (modifier(0), Some(10), modifier(1)),
            _ => (None, None, None),
        };
        let name = match ty {
            Type::Array(_) => "ARRAY",
            _ if self.type_schema(ty) != PG_CATALOG => "USER-DEFINED",
            _ => ty.sql_name(),
        };
        let (domain, collation) =
            (declared.is_domain().then_some(declared), Some(collation).filter(|&own| own != Collation::DEFAULT));
        row![
            data_type: name, character_maximum_length: length,
            character_octet_length: matches!(ty, Type::Text | Type::Varchar | Type::Bpchar).then(|| length.map_or(1 << 30, |length| 4 * length)),
            numeric_precision: precision, numeric_precision_radix: radix, numeric_scale: scale,
            datetime_precision: match ty {
                Type::Date => Some(0),
                Type::Time | Type::TimeTz | Type::Timestamp | Type::TimestampTz | Type::Interval => modifier(0).or(Some(6)),
                _ => None,
            },
            interval_type: spelled.strip_prefix("interval ").filter(|_| ty == Type::Interval).map(str::to_ascii_uppercase),
            collation_catalog: collation.map(|_| database), collation_name: collation.map(Collation::name),
            collation_schema: collation.map(|own| self.schema_name(self.object(own.oid()).and_then(Object::schema).unwrap_or(PG_CATALOG))),
            domain_catalog: domain.map(|_| database), domain_schema: domain.map(|domain| self.schema_name(self.type_schema(domain))),
            domain_name: domain.map(Type::name), udt_catalog: database, udt_schema: self.schema_name(self.type_schema(ty)), udt_name: ty.name(),
        ]
    }
}

pub(super) fn columns(view: &Viewpoint, out: &mut Table, kinds: &'static str) {
    for relation in view.seen_relations(kinds) {
        let system: Vec<_> = match &relation {
            Relation::System(system) => {
                let column = |(slot, &(name, ty)): (usize, &(&str, Type))| Column {
                    number: slot as i16 + 1,
                    not_null: system.not_null.contains(&slot),
                    ..Column::new(name, ty, NO_TYPMOD)
                };
                system.columns.iter().enumerate().map(column).collect()
            }
            _ => Vec::new(),
        };
        let (role, oid) = (view.scope.role, relation.oid());
        for (slot, column) in relation
            .columns()
            .iter()
            .chain(&system)
            .enumerate()
            .filter(|(_, column)| column.state == ColumnState::Visible)
        {
            if view.owns(role, oid) || !view.column_privileges(role, oid, column).0.is_empty() {
                out.push_known(
                    describe(view, &relation, slot, column)
                        + row![is_updatable: view.writes(oid, Some(slot), false).updates()],
                );
            }
        }
    }
}

fn describe(view: &Viewpoint, relation: &Relation, slot: usize, column: &Column) -> Row {
    let expression = || view.stored(&Stored::Default.node(relation.oid(), slot), false);
    let identity = match column.default {
        Some(ColumnDefault::Sequence(oid)) if column.identity.is_some() => view.sequence(oid),
        _ => None,
    };
    let refuses_null =
        column.refuses_null() || view.domain(column.ty.oid()).is_some_and(|domain| domain.not_null.is_some());
    let row = view.table_columns(relation.schema(), relation.name())
        + view.data_type(column.ty, column.typmod, column.collation)
        + row![
            column_name: &column.name, attribute_name: &column.name, ordinal_position: column.number, dtd_identifier: column.number,
            column_default: (column.default.is_some() && identity.is_none()).then(expression).flatten(), is_nullable: !refuses_null,
            is_self_referencing: false, is_identity: identity.is_some(),
            identity_generation: column.identity.map(|kind| if kind == Identity::Always { "ALWAYS" } else { "BY DEFAULT" }),
            identity_start: identity.map(|own| own.start), identity_increment: identity.map(|own| own.increment),
            identity_maximum: identity.map(|own| own.max), identity_minimum: identity.map(|own| own.min),
            identity_cycle: identity.is_some_and(|own| own.cycle), is_generated: if column.generated.is_some() { "ALWAYS" } else { "NEVER" },
            generation_expression: column.generated.as_ref().and_then(|_| expression()),
            attribute_udt_schema: view.schema_name(view.type_schema(column.ty)), attribute_udt_name: column.ty.name(),
        ];
    match relation {
        Relation::Composite(table) => row + row![udt_schema: view.schema_name(table.schema), udt_name: &table.name],
        _ => row,
    }
}

pub(super) fn domains(view: &Viewpoint, out: &mut Table) {
    for object in view
        .own_objects()
        .into_iter()
        .filter(|object| view.domain(object.oid()).is_some() && view.can_see(object.oid()))
    {
        let Some((ty, domain)) = object.defined_type().zip(view.domain(object.oid())) else { continue };
        let default = view.stored(&Stored::DomainDefault.node(ty.oid(), 0), false);
        out.push_known(
            view.data_type(ty, NO_TYPMOD, domain.collation) + row![domain_default: default, dtd_identifier: 1],
        );
    }
}

pub(super) fn sequences(view: &Viewpoint, out: &mut Table) {
    for relation in view.seen_relations("S") {
        let Relation::Sequence(own) = relation else { continue };
        if own.owned_by.and_then(|(table, slot)| view.table(table)?.columns.get(slot)?.identity).is_none() {
            out.push_known(view.data_type(own.ty, NO_TYPMOD, Collation::DEFAULT) + row![
                sequence_catalog: view.database_name(), sequence_schema: view.schema_name(own.schema), sequence_name: &own.name,
                start_value: own.start, minimum_value: own.min, maximum_value: own.max, increment: own.increment, cycle_option: own.cycle,
            ]);
        }
    }
}

pub(super) fn element_types(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects().into_iter().filter(|object| view.can_see(object.oid())) {
        let columns = object.columns().iter().filter(|column| column.state == ColumnState::Visible);
        let columns = columns.map(|column| (i64::from(column.number), column.ty, column.collation)).collect();
        let (kind, name, types): (_, _, Vec<_>) = match (object, view.domain(object.oid())) {
            (_, Some(domain)) => ("DOMAIN", object.name().into(), vec![(1, domain.base, domain.collation)]),
            (Object::Routine(own), _) => {
                let types = [own.result].into_iter().chain(own.parameters.iter().map(|parameter| parameter.ty));
                (
                    "ROUTINE",
                    format!("{}_{}", own.name, own.oid),
                    (0..).zip(types).map(|(at, ty)| (at, ty, Collation::DEFAULT)).collect(),
                )
            }
            (Object::Table(own), _) if own.kind == TableKind::Composite => {
                ("USER-DEFINED TYPE", object.name().into(), columns)
            }
            _ => ("TABLE", object.name().to_owned(), columns),
        };
        for (position, element, collation) in
            types.into_iter().filter_map(|(at, ty, collation)| Some((at, ty.element()?, collation)))
        {
            let mut ty = view.data_type(element, NO_TYPMOD, collation);
            ty.0.retain(|(name, _)| *name == "data_type" || name.starts_with("udt_") || name.starts_with("collation_"));
            out.push(ty + row![
                object_catalog: view.database_name(), object_schema: view.schema_name(object.schema().unwrap_or_default()),
                object_name: &name, object_type: kind, collection_type_identifier: position, dtd_identifier: format!("a{position}"),
            ]);
        }
    }
}
