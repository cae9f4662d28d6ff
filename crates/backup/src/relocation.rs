//! Fits the definitions of a backup into the cluster that they are restored to.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weft_catalog::{Catalog, CatalogStore, Editor, FIRST_USER_OID, Object, Role, SUPERUSER_OID, renumber};
use weft_kv::{Key, StorageId};
use weft_types::{Oid, SqlResult, sql_error};

use crate::Selection;

pub(crate) type Rekeying = Arc<dyn Fn(&mut Key) + Send + Sync>;

pub(crate) struct Relocation {
    new_name: Option<String>,
    pub objects: Vec<Object>,
    /// For one database: what each role of the backup had set in it, under the role's OID here.
    pub role_defaults: Vec<Role>,
    /// By the id in the backup.
    pub storages: BTreeMap<StorageId, (StorageId, Rekeying)>,
    pub boundaries: Vec<Key>,
    pub notices: Vec<String>,
}

pub(crate) fn check_target(catalog: &Catalog, new_name: Option<&str>) -> SqlResult<()> {
    let oldest = || catalog.objects().filter(|object| object.oid() >= FIRST_USER_OID).min_by_key(|object| object.oid());
    match new_name {
        Some(name) if name.is_empty() || name.len() > 63 => {
            Err(sql_error!(INVALID_NAME, "a database's name has 1 to 63 bytes"))
        }
        Some(name) if catalog.database(name).is_some() => {
            Err(sql_error!(DUPLICATE_DATABASE, "database \"{name}\" already exists"))
        }
        None if let Some(object) = oldest() => Err(sql_error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "the cluster is not empty: it has {} \"{}\"",
            object.kind(),
            object.name()
        )
        .hint("Restore into a new cluster, or restore one database beside the others with --database OLD=NEW.")),
        _ => Ok(()),
    }
}

impl Relocation {
    /// A whole cluster keeps its OIDs. Storages always get new ids, since the old ones may hold leftovers here.
    pub async fn new(
        store: &CatalogStore,
        selection: Selection,
        new_name: Option<String>,
        old_boundaries: Vec<Key>,
    ) -> SqlResult<Relocation> {
        let catalog = store.latest().await?;
        check_target(&catalog, new_name.as_deref())?;
        let old_storages: Vec<_> = selection.storages().collect();
        let (storages, boundaries, notices, role_defaults) = Default::default();
        let mut relocation =
            Relocation { new_name, objects: selection.objects, role_defaults, storages, boundaries, notices };
        let (ids, least_new) = match relocation.new_name {
            Some(_) => (relocation.renumber(store, &catalog, &selection.roles).await?, 0),
            None => (BTreeMap::new(), used_ids(&relocation.objects)?.last().map_or(0, |highest| highest + 1)),
        };
        let mut next = store.reserve_ids(least_new, old_storages.len() as Oid).await?.start;
        let mut old = old_storages.iter().map(|(storage, _)| *storage);
        for object in &mut relocation.objects {
            object.move_storages(|| {
                next += 1;
                StorageId((next - 1).into())
            });
            for ((new, _), old) in object.storages().into_iter().zip(&mut old) {
                relocation.storages.insert(old, (new, Arc::new(object.rekeying(new))));
            }
        }
        let families: BTreeSet<_> = old_storages.iter().map(|(_, span)| &span.start[..]).collect();
        for key in old_boundaries {
            if let Some((family, rest)) = key.split_first_chunk().filter(|(family, _)| families.contains(&family[..])) {
                let family = Oid::from_be_bytes(*family);
                relocation
                    .boundaries
                    .push([&ids.get(&family).unwrap_or(&family).to_be_bytes(), rest].concat()[..].into());
            }
        }
        Ok(relocation)
    }

    /// Gives a database and all in it new OIDs, and matches roles by name. Gives the new ids by the old.
    async fn renumber(
        &mut self,
        store: &CatalogStore,
        catalog: &Catalog,
        roles: &[Arc<Role>],
    ) -> SqlResult<BTreeMap<Oid, Oid>> {
        let database = self.objects[0].oid();
        let in_database = |role: &Arc<Role>| {
            let mut own = Role::new(role.oid, &role.name);
            own.settings.extend(role.settings.iter().filter(|setting| setting.0 == database).cloned());
            own.default_privileges
                .extend(role.default_privileges.iter().filter(|own| own.database == database).cloned());
            own
        };
        let has_defaults = |role: &Role| !role.settings.is_empty() || !role.default_privileges.is_empty();
        let defaults: Vec<Object> = roles.iter().map(in_database).filter(has_defaults).map(Object::from).collect();
        let mut used = used_ids(self.objects.iter().chain(&defaults))?;
        used.extend(self.objects.iter().map(Object::oid));
        let (mut ids, mut missing) = (BTreeMap::new(), Vec::new());
        for role in roles.iter().filter(|role| used.contains(&role.oid)) {
            match catalog.role(&role.name) {
                Some(present) => drop(ids.insert(role.oid, present.oid)),
                None => missing.push(Object::from(Role::new(role.oid, &role.name))),
            }
        }
        used.retain(|id| !ids.contains_key(id));
        // An OID keeps its low byte, which is the tag in the keys of what is interleaved. It keeps its order too.
        let mut end: Oid = 0;
        let offset = |id: &Oid| {
            end += (*id as u8).wrapping_sub(end as u8) as Oid + 1;
            end - 1
        };
        let offsets: Vec<_> = used.iter().map(offset).collect();
        let base = store.reserve_ids(0, end + 256).await?.start.next_multiple_of(256);
        ids.extend(used.into_iter().zip(offsets.into_iter().map(|offset| base + offset)));
        self.notices.extend(
            missing.iter().map(|role| format!("role \"{}\" was created without a password or privileges", role.name())),
        );
        self.notices.extend(self.objects.iter().flat_map(columns_of_oids));
        let change = |id| ids.get(&id).copied().unwrap_or(id);
        self.objects =
            self.objects.iter().chain(&missing).map(|object| renumber(object, &change)).collect::<SqlResult<_>>()?;
        for object in defaults {
            if let Object::Role(role) = renumber(&object, &change)? {
                self.role_defaults.push(Arc::unwrap_or_clone(role));
            }
        }
        if let (Object::Database(database), Some(name)) = (&mut self.objects[0], &self.new_name) {
            Arc::make_mut(database).name.clone_from(name);
        }
        Ok(ids)
    }

    pub fn edit(&self, catalog: Arc<Catalog>) -> SqlResult<Editor> {
        check_target(&catalog, self.new_name.as_deref())?;
        let mut editor = Editor::new(catalog.clone());
        if self.new_name.is_none() {
            let databases = catalog
                .objects()
                .filter(|object| matches!(object, Object::Database(_)) || catalog.database_of(object).is_some());
            databases.for_each(|object| editor.remove(object.oid()));
        }
        for object in &self.objects {
            match (object, catalog.role_by_oid(SUPERUSER_OID)) {
                // Whoever restores must still be able to log in afterwards.
                (Object::Role(role), Some(own)) if role.oid == own.oid => {
                    let (name, scram_verifier) = (own.name.clone(), own.scram_verifier.clone());
                    editor.put(Role { name, scram_verifier, can_login: true, valid_until: None, ..Role::clone(role) });
                }
                _ if editor.catalog().clash(object).is_some() => {
                    return Err(sql_error!(DUPLICATE_OBJECT, "{} \"{}\" already exists", object.kind(), object.name()));
                }
                _ => editor.put(object.clone()),
            }
        }
        for defaults in &self.role_defaults {
            let dropped = || sql_error!(UNDEFINED_OBJECT, "role \"{}\" was dropped during the restore", defaults.name);
            let mut role = Role::clone(editor.catalog().role_by_oid(defaults.oid).ok_or_else(dropped)?);
            role.settings.extend_from_slice(&defaults.settings);
            role.default_privileges.extend_from_slice(&defaults.default_privileges);
            editor.put(role);
        }
        Ok(editor)
    }
}

/// The ids above the built-in ones that the objects have or name.
fn used_ids<'a>(objects: impl IntoIterator<Item = &'a Object>) -> SqlResult<BTreeSet<Oid>> {
    let used = RefCell::new(BTreeSet::new());
    let note = |id| {
        used.borrow_mut().extend((id >= FIRST_USER_OID).then_some(id));
        id
    };
    objects.into_iter().try_for_each(|object| renumber(object, &note).map(drop))?;
    Ok(used.into_inner())
}

fn columns_of_oids(object: &Object) -> Vec<String> {
    let Object::Table(table) = object else { return Vec::new() };
    let columns = table.visible_columns().filter(|(_, column)| column.ty.base().scalar().reg_kind().is_some());
    columns
        .map(|(_, column)| {
            format!(
                "column {}.{} holds the OIDs of the old database's objects, not of the new one's",
                table.name, column.name
            )
        })
        .collect()
}
