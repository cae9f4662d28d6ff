//! `pg_class`, and the other relations that have a row for each relation of some kind.

use weft_catalog::{
    ColumnState, Object, PartitionBound, PartitionStrategy, Persistence, Relation, SUPERUSER_OID, TableKind,
};
use weft_types::Oid;

use super::{collation_of, numbers};
use crate::builtin::{self, ACCESS_METHODS, HEAP};
use crate::lookup::Viewpoint;
use crate::print::Stored;
use crate::table::{Row, Table, options};

pub(crate) fn kind_letter(relation: &Relation) -> char {
    match relation {
        Relation::Table(table) | Relation::Composite(table) => match table.kind {
            TableKind::Plain => 'r',
            TableKind::Partitioned(_) => 'p',
            TableKind::Materialized { .. } => 'm',
            TableKind::Composite => 'c',
        },
        Relation::Index(table, _) => {
            if table.partition_key().is_some() {
                'I'
            } else {
                'i'
            }
        }
        Relation::Sequence(_) => 'S',
        Relation::System(view) if view.is_catalog => 'r',
        Relation::View(_) | Relation::System(_) => 'v',
    }
}

pub(crate) fn owner(view: &Viewpoint, oid: Oid) -> Oid {
    view.whole_object(oid).map_or(SUPERUSER_OID, |object| object.meta().owner)
}

fn persistence(persistence: Persistence) -> Row {
    row![relpersistence: match persistence {
        Persistence::Permanent => 'p',
        Persistence::Unlogged => 'u',
        Persistence::Temporary(_) => 't',
    }]
}

/// A table's options, with its interleaving spelled as options too, since that is all that `pg_dump` can carry.
fn table_options(view: &Viewpoint, table: &weft_catalog::Table) -> Option<Vec<String>> {
    let mut all = table.options.clone();
    all.retain(|(name, _)| !name.starts_with("interleave_") && name != "shards");
    if let Some((interleave, parent)) = table.interleave.as_ref().and_then(|own| Some((own, view.table(own.parent)?))) {
        let name = if interleave.on_delete.is_some() { "interleave_in_parent" } else { "interleave_in" };
        all.push((name.into(), view.qualified_name(parent.schema, &parent.name)));
        if interleave.on_delete == Some(weft_catalog::OnDelete::Cascade) {
            all.push(("interleave_on_delete".into(), "cascade".into()));
        }
    } else if let Some(shards) = &table.primary.placement.shards {
        all.push(("shards".into(), shards.count.to_string()));
    }
    options(&all)
}

pub(super) fn classes(view: &Viewpoint, out: &mut Table) {
    for relation in view.all_relations() {
        let (oid, kind) = (relation.oid(), kind_letter(&relation));
        let common = row![
            oid: oid, relname: relation.name(), relnamespace: relation.schema(), relowner: owner(view, oid), relkind: kind,
            relfilenode: if "rimS".contains(kind) { oid } else { 0 }, relam: if "rm".contains(kind) { HEAP } else { 0 },
            reltuples: -1, relpersistence: 'p', relispopulated: true, relreplident: 'n',
            relacl: view.object(oid).filter(|_| kind != 'c').and_then(|object| view.acl(object)),
        ];
        out.push(common + match &relation {
            Relation::Table(table) | Relation::Composite(table) => persistence(table.persistence) + row![
                reltype: table.row_type.oid, reloftype: table.of_type.and_then(|of| view.table(of)).map_or(0, |of| of.row_type.oid),
                relhasindex: table.named_indexes().next().is_some(), relchecks: table.checks.len(),
                relnatts: table.columns.iter().filter(|column| matches!(column.state, ColumnState::Visible | ColumnState::Dropped) && column.number > 0).count(),
                relhasrules: table.is_materialized() || !table.rules.is_empty(), relhassubclass: !table.heirs.is_empty(),
                relhastriggers: !(table.triggers.is_empty() && table.foreign_keys.is_empty() && table.referenced_by.is_empty()),
                relrowsecurity: table.has_row_security, relforcerowsecurity: table.forces_row_security,
                relispopulated: !matches!(table.kind, TableKind::Materialized { is_populated: false, .. }),
                relreplident: if kind == 'c' { 'n' } else { table.replica_identity }, relispartition: table.bound.is_some(),
                reloptions: table_options(view, table), relpartbound: table.bound.as_ref().map(|_| Stored::Bound.node(oid, 0)),
            ],
            Relation::Index(table, _) => table.index(oid).map_or(Row::default(), |index| persistence(table.persistence) + row![
                relam: builtin::oid_in(&ACCESS_METHODS, &index.method).unwrap_or(403), relnatts: index.declared + index.include.len(),
                relispartition: index.parent.is_some(), reloptions: options(&view.index_options(index)), reltuples: 0,
                relhassubclass: table.heirs.iter().filter_map(|&heir| view.table(heir)).any(|heir| heir.all_indexes().any(|own| own.parent == Some(oid))),
            ]),
            Relation::Sequence(sequence) => persistence(sequence.persistence) + row![relnatts: 3, relpages: 1, reltuples: 1],
            Relation::View(own) => persistence(own.persistence) + row![
                reltype: own.row_type.oid, relnatts: own.columns.len(), relhasrules: true, relhastriggers: !own.triggers.is_empty(),
                reloptions: options(&own.options),
            ],
            Relation::System(system) => row![relnatts: system.columns.len()],
        });
    }
}

pub(super) fn inheritance(view: &Viewpoint, out: &mut Table) {
    for table in view.tables() {
        for (&parent, position) in table.inherits.iter().zip(1..) {
            out.push(row![inhrelid: table.oid, inhparent: parent, inhseqno: position]);
        }
        for index in table.named_indexes().filter(|index| index.parent.is_some()) {
            out.push(row![inhrelid: index.oid, inhparent: index.parent, inhseqno: 1]);
        }
    }
}

pub(super) fn partition_keys(view: &Viewpoint, out: &mut Table) {
    for (table, key) in view.tables().filter_map(|table| Some((table, table.partition_key()?))) {
        let is_default =
            |heir: &&Oid| view.table(**heir).is_some_and(|heir| heir.bound == Some(PartitionBound::Default));
        let (columns, numbers) =
            (|| key.slots.iter().map(|&slot| &table.columns[slot]), numbers(table, key.slots.iter().copied()));
        out.push(row![
            partrelid: table.oid, partnatts: key.slots.len(), partdefid: table.heirs.iter().find(is_default).copied().unwrap_or(0),
            partstrat: match key.strategy { PartitionStrategy::List => 'l', PartitionStrategy::Range => 'r', PartitionStrategy::Hash => 'h' },
            partexprs: numbers.contains(&0).then(|| Stored::PartitionExpressions.node(table.oid, 0)), partattrs: numbers,
            partclass: Vec::from_iter(columns().map(|column| builtin::operator_class(None, column.ty, None).oid)),
            partcollation: Vec::from_iter(columns().map(|column| collation_of(column.ty, column.collation))),
        ]);
    }
}

pub(super) fn sequences(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        let Object::Sequence(own) = object else { continue };
        out.push(row![
            seqrelid: own.oid, seqtypid: own.ty, seqstart: own.start, seqincrement: own.increment, seqmax: own.max, seqmin: own.min,
            seqcache: own.cache, seqcycle: own.cycle,
        ]);
    }
}

/// A label is the one thing of a sequence that `pg_dump` carries without knowing its meaning.
pub(super) fn labels(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        if let Object::Sequence(own) = object
            && own.is_bit_reversed
        {
            out.push_known(row![
                objoid: own.oid, classoid: builtin::class::CLASS, objsubid: 0, objtype: "sequence", objnamespace: own.schema,
                objname: view.object_name(weft_types::RegKind::Class, own.oid), provider: "weft", label: weft_parser::BIT_REVERSED,
            ]);
        }
    }
}

pub(super) fn views(view: &Viewpoint, out: &mut Table) {
    for relation in view.all_relations().filter(|relation| kind_letter(relation) == 'v') {
        out.push(row![
            schemaname: view.schema_name(relation.schema()), viewname: relation.name(),
            viewowner: view.role_name(owner(view, relation.oid())), definition: view.view_definition(relation.oid(), false),
        ]);
    }
}

pub(super) fn materialized_views(view: &Viewpoint, out: &mut Table) {
    for table in view.tables() {
        let TableKind::Materialized { is_populated, .. } = table.kind else { continue };
        out.push(row![
            schemaname: view.schema_name(table.schema), matviewname: &table.name, matviewowner: view.role_name(table.meta.owner),
            hasindexes: table.named_indexes().next().is_some(), ispopulated: is_populated, definition: view.view_definition(table.oid, false),
        ]);
    }
}

/// `pg_tables`, and the views of statistics by table, whose counts are all zero.
pub(super) fn table_summaries(view: &Viewpoint, out: &mut Table) {
    let is_listing = out.has("tablename");
    for relation in view.all_relations() {
        let table = if let Relation::Table(table) = &relation { Some(table) } else { None };
        if if is_listing { "rp".contains(kind_letter(&relation)) } else { table.is_some() } {
            let has = |test: fn(&weft_catalog::Table) -> bool| table.is_some_and(|table| test(table));
            out.push_known(row![
                relid: relation.oid(), schemaname: view.schema_name(relation.schema()), relname: relation.name(), tablename: relation.name(),
                tableowner: view.role_name(owner(view, relation.oid())), hasindexes: has(|table| table.named_indexes().next().is_some()),
                hasrules: false, hastriggers: has(|table| !table.triggers.is_empty() || !table.foreign_keys.is_empty()),
                rowsecurity: has(|table| table.has_row_security),
            ]);
        }
    }
}

/// `pg_indexes`, and the views of statistics by index.
pub(super) fn index_summaries(view: &Viewpoint, out: &mut Table) {
    for table in view.tables() {
        for index in table.named_indexes() {
            out.push_known(row![
                relid: table.oid, indexrelid: index.oid, schemaname: view.schema_name(table.schema), relname: &table.name,
                tablename: &table.name, indexrelname: &index.name, indexname: &index.name,
                indexdef: out.has("indexdef").then(|| view.index_definition(table, index, false)),
            ]);
        }
    }
}
