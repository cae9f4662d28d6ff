//! Functions that ask the cluster: the sizes of relations, and the counters of sequences.

use weft_catalog::{Index, Privileges, Relation};
use weft_functions::declare::{Declarations, Output, Typed};
use weft_functions::{Context, Function, columns};
use weft_types::{SqlResult, Type, Value, sql_error};

use crate::lookup::{Lookup, Viewpoint};

columns!(SequenceData { last_value: Option<i64>, is_called: Option<bool> });

pub(super) fn declare(all: &mut Declarations) {
    for (name, has_rows, has_indexes) in [
        ("pg_relation_size", true, false),
        ("pg_table_size", true, false),
        ("pg_indexes_size", false, true),
        ("pg_total_relation_size", true, true),
    ] {
        all.add(
            &[name.into()],
            Function::waiting(&[Type::RegClass], Type::Int8, move |args, context| {
                Box::pin(async move {
                    let relation = Viewpoint::of(context)?.relation(args[0].as_oid().unwrap_or_default());
                    let indexes: Vec<_> = match &relation {
                        None => return Ok(Value::Null),
                        Some(Relation::Table(table)) => table
                            .all_indexes()
                            .filter(|own| if own.is_primary { has_rows } else { has_indexes })
                            .collect(),
                        Some(Relation::Index(table, oid)) => {
                            table.index(*oid).filter(|own| has_rows && !own.is_primary).into_iter().collect()
                        }
                        Some(_) => Vec::new(),
                    };
                    bytes(&indexes, context).await
                })
            }),
        );
    }
    for ty in [Type::Name, Type::Oid] {
        all.add(
            &["pg_database_size".into()],
            Function::waiting(&[ty], Type::Int8, |args, context| Box::pin(database_bytes(&args[0], context))),
        );
    }
    all.add(
        &["pg_get_sequence_data".into()],
        Function::waiting(&[Type::RegClass], SequenceData::ty(), |args, context| {
            Box::pin(async move {
                counter(&args[0], context).await.map(|state| {
                    SequenceData { last_value: state.map(|own| own.0), is_called: state.map(|own| own.1) }.into_value()
                })
            })
        }),
    );
    all.add(
        &["pg_sequence_last_value".into()],
        Function::waiting(&[Type::RegClass], Type::Int8, |args, context| {
            Box::pin(async move {
                counter(&args[0], context).await.map(|state| state.filter(|own| own.1).map(|own| own.0).into())
            })
        }),
    );
}

async fn bytes(indexes: &[&Index], context: &Context) -> SqlResult<Value> {
    let splits = Lookup::of(&context.style)?.system.store.gateway().splits().await;
    let wanted: foldhash::HashSet<_> = indexes.iter().map(|index| index.storage).collect();
    let sizes = splits.iter().flat_map(|split| &split.storage_bytes).filter(|(storage, _)| wanted.contains(storage));
    Ok(Value::Int8(sizes.map(|&(_, bytes)| bytes as i64).sum()))
}

async fn database_bytes(database: &Value, context: &Context) -> SqlResult<Value> {
    let view = Viewpoint::of(context)?;
    let oid = database.as_oid().or_else(|| view.database(database.as_str()?).map(|own| own.oid));
    let oid = oid.ok_or_else(|| sql_error!(INVALID_CATALOG_NAME, "database \"{database}\" does not exist"))?;
    view.require(view.scope.role, oid, Privileges::CONNECT)?;
    let tables = view.objects_in(oid).into_iter().filter_map(|object| view.table(object.oid()));
    bytes(&Vec::from_iter(tables.flat_map(|table| table.all_indexes())), context).await
}

/// The last value and whether it has been given out, if this is a sequence that the role may read.
async fn counter(sequence: &Value, context: &Context) -> SqlResult<Option<(i64, bool)>> {
    let view = Viewpoint::of(context)?;
    let may_read = |oid| view.privileges(view.scope.role, oid).0.intersects(Privileges::SELECT | Privileges::USAGE);
    match sequence.as_oid().filter(|&oid| may_read(oid)).and_then(|oid| view.sequence(oid)) {
        Some(sequence) => Lookup::of(&context.style)?.system.store.sequence_state(sequence).await.map(Some),
        None => Ok(None),
    }
}
