use std::collections::BTreeMap;
use std::sync::Arc;

use weft_types::Oid;

use crate::{Catalog, Object};

/// The definitions that a transaction has changed. A savepoint keeps a clone, which is cheap.
#[derive(Clone, Default)]
pub struct Overlay(Option<Changes>);

#[derive(Clone)]
struct Changes {
    objects: Arc<BTreeMap<Oid, Option<Object>>>,
    /// The committed catalog with `objects` applied.
    merged: Arc<Catalog>,
}

impl Overlay {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The catalog as the transaction sees it.
    #[inline]
    pub fn over(&mut self, committed: Arc<Catalog>) -> Arc<Catalog> {
        let Some(changes) = &mut self.0 else { return committed };
        if changes.merged.version != committed.version {
            let mut merged = Catalog::clone(&committed);
            merged.apply(&Vec::from_iter(BTreeMap::clone(&changes.objects)));
            changes.merged = Arc::new(merged);
        }
        changes.merged.clone()
    }

    /// Adds one statement's changes, which gave `merged`.
    pub(crate) fn record(&mut self, changed: Vec<(Oid, Option<Object>)>, merged: Arc<Catalog>) {
        let mut objects = self.0.take().map(|changes| changes.objects).unwrap_or_default();
        Arc::make_mut(&mut objects).extend(changed);
        self.0 = Some(Changes { objects, merged });
    }
}
