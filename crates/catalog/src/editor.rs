//! Gathers one statement's changes to the catalog, and writes them as rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use weft_kv::{Key, Row};
use weft_txn::{LockMode, LockWait, Statement, TxnError};
use weft_types::{Oid, SqlResult};

use crate::name::Name;
use crate::{Catalog, Object, Overlay, rows, txn_error};

/// The caller checks that a name is free in [`Editor::catalog`] before it puts an object under it.
pub struct Editor {
    before: Arc<Catalog>,
    after: Arc<Catalog>,
    changed: BTreeSet<Oid>,
}

impl Editor {
    pub fn new(catalog: Arc<Catalog>) -> Editor {
        Editor { before: catalog.clone(), after: catalog, changed: BTreeSet::new() }
    }

    /// The catalog with the changes so far.
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.after
    }

    /// Each changed object as it was and as it is.
    pub fn changes(&self) -> impl Iterator<Item = (Option<&Object>, Option<&Object>)> {
        self.changed.iter().map(|&oid| (self.before.object(oid), self.after.object(oid)))
    }

    pub fn put(&mut self, object: impl Into<Object>) {
        let object = object.into();
        self.set(object.oid(), Some(object));
    }

    pub fn remove(&mut self, oid: Oid) {
        self.set(oid, None);
    }

    fn set(&mut self, oid: Oid, object: Option<Object>) {
        self.changed.insert(oid);
        Arc::make_mut(&mut self.after).apply(&[(oid, object)]);
    }

    /// Writes the changes in the statement's transaction, and then adds them to `overlay`. The statement is
    /// restarted if another transaction has changed one of the objects or taken one of the names.
    pub async fn write(self, statement: &Statement, overlay: &mut Overlay) -> SqlResult<()> {
        if self.changed.is_empty() {
            return Ok(());
        }
        let lock = async |storage, keys: &[Key]| {
            statement.lock(storage, keys, LockMode::Update, LockWait::Block).await.map_err(txn_error)
        };
        let (old_names, new_names) = (self.names_in(&self.before), self.names_in(&self.after));
        let names: Vec<_> = old_names.symmetric_difference(&new_names).collect();
        let name_keys: Vec<_> = names.iter().map(|name| rows::name_key(name)).collect();
        let name_rows = lock(rows::NAMES, &name_keys).await?;
        for ((name, key), row) in names.into_iter().zip(name_keys).zip(name_rows) {
            match (new_names.contains(name), row) {
                (true, Some(_)) => Err(TxnError::Restart),
                (true, None) => statement.put(rows::NAMES, key, Row::default()),
                (false, _) => statement.delete(rows::NAMES, key),
            }
            .map_err(txn_error)?;
        }

        let object_keys: Vec<_> = self.changed.iter().map(|&oid| rows::object_key(oid)).collect();
        let object_rows = lock(rows::OBJECTS, &object_keys).await?;
        for ((&oid, key), row) in self.changed.iter().zip(object_keys).zip(object_rows) {
            let stored: Option<Object> = row.as_ref().map(rows::decode).transpose()?;
            match self.after.object(oid) {
                _ if stored.as_ref() != self.before.object(oid) => Err(TxnError::Restart),
                Some(object) => statement.put(rows::OBJECTS, key, rows::encode(object)),
                None => statement.delete(rows::OBJECTS, key),
            }
            .map_err(txn_error)?;
        }
        statement.change_catalog();
        let changes = self.changed.iter().map(|&oid| (oid, self.after.object(oid).cloned())).collect();
        overlay.record(changes, self.after);
        Ok(())
    }

    fn names_in(&self, catalog: &Catalog) -> BTreeSet<Name> {
        let objects = self.changed.iter().filter_map(|&oid| catalog.object(oid));
        objects.flat_map(Object::names).map(|(name, _)| name).collect()
    }
}
