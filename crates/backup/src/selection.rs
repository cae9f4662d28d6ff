//! Picks the definitions that a restore brings back.

use std::sync::Arc;

use weft_catalog::{Catalog, Definitions, Object, Role};
use weft_kv::{Span, StorageId};
use weft_types::{SqlResult, sql_error};

use crate::protocol::Wanted;

pub struct Selection {
    /// For one database, that comes first, and there are no roles.
    pub(crate) objects: Vec<Object>,
    /// All the roles of the backup.
    pub(crate) roles: Vec<Arc<Role>>,
}

impl Selection {
    /// The storage of the definitions themselves, which has to be read first.
    pub const DEFINITIONS: StorageId = Definitions::STORAGE;

    pub fn new(wanted: &Wanted) -> SqlResult<Selection> {
        let all = wanted.definitions.iter().map(Definitions::decode).collect::<SqlResult<_>>()?;
        Selection::among(all, wanted.database.as_ref().map(|(name, _)| &**name))
    }

    /// What belonged to sessions or to running nodes is left out.
    pub(crate) fn among(all: Vec<Object>, database: Option<&str>) -> SqlResult<Selection> {
        let mut catalog = Catalog::default();
        catalog.apply(&Vec::from_iter(all.iter().map(|object| (object.oid(), Some(object.clone())))));
        let roles = all.iter().filter_map(|object| catalog.role_by_oid(object.oid())).cloned().collect();
        let mut objects = match database {
            None => all,
            Some(name) => {
                let missing = || sql_error!(INVALID_CATALOG_NAME, "the backup has no database \"{name}\" at that time");
                let database = catalog.database(name).ok_or_else(missing)?;
                [Object::Database(database.clone())]
                    .into_iter()
                    .chain(catalog.objects_in(database.oid).into_iter().cloned())
                    .collect()
            }
        };
        let is_lasting = |object: &Object| {
            catalog.schema_by_oid(object.schema().unwrap_or(object.oid())).is_none_or(|schema| schema.session.is_none())
        };
        objects.retain(is_lasting);
        for object in &mut objects {
            if let Object::Table(table) = object {
                let table = Arc::make_mut(table);
                table.heirs.retain(|heir| catalog.object(*heir).is_some_and(is_lasting));
                table.indexes.iter_mut().for_each(|index| index.builder = None);
            }
        }
        Ok(Selection { objects, roles })
    }

    pub fn storages(&self) -> impl Iterator<Item = (StorageId, Span)> {
        self.objects.iter().flat_map(Object::storages)
    }
}
