//! A snapshot of all definitions, indexed by OID, by name and by what they use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weft_kv::Timestamp;
use weft_types::{Oid, Type};

use crate::name::{Name, Space};
use crate::sharded_map::ShardedMap;
use crate::{
    Cast, Database, DefinedCollation, DefinedType, Domain, Extension, Object, Operator, Relation, Role, Routine,
    Schema, Sequence, SessionId, StatisticsObject, Table, TableKind, View, system,
};

/// The definitions of the whole cluster at one moment.
#[derive(Clone)]
pub struct Catalog {
    pub(crate) version: Timestamp,
    stamp: u64,
    objects: ShardedMap<Oid, Object>,
    names: ShardedMap<Name, Oid>,
    overloads: ShardedMap<Name, Arc<Vec<Oid>>>,
    /// From each index, constraint and other part to the object that it is part of.
    wholes: ShardedMap<Oid, Oid>,
    /// From an object or a part to the other objects that depend on it.
    users: ShardedMap<Oid, Arc<Vec<Oid>>>,
}

impl Default for Catalog {
    /// Holds only what is built in.
    fn default() -> Catalog {
        let (objects, names, overloads, wholes, users) = Default::default();
        let mut catalog = Catalog { version: 0, stamp: 0, objects, names, overloads, wholes, users };
        catalog.apply(&Vec::from_iter(system::built_in().map(|object| (object.oid(), Some(object)))));
        catalog
    }
}

macro_rules! lookup {
    ($($method:ident -> $kind:ident),*) => {$(
        pub fn $method(&self, oid: Oid) -> Option<&Arc<$kind>> {
            match self.objects.get(&oid) {
                Some(Object::$kind(definition)) => Some(definition),
                _ => None,
            }
        }
    )*};
}

impl Catalog {
    /// Differs between any two snapshots of this process that differ. A plan holds for as long as it is the same.
    #[inline]
    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    /// Replaces objects, or with `None` removes them.
    pub fn apply(&mut self, changes: &[(Oid, Option<Object>)]) {
        static STAMPS: AtomicU64 = AtomicU64::new(1);
        self.stamp = STAMPS.fetch_add(1, Ordering::Relaxed);
        // All old names go first, since one may pass from an object to another.
        for (oid, _) in changes {
            let Some(old) = self.objects.remove(oid) else { continue };
            for (name, named) in old.names() {
                self.names.remove(&name);
                name.family().into_iter().for_each(|family| self.overloads.remove_member(&family, named));
            }
            for part in old.parts() {
                self.wholes.remove(&part);
            }
            old.used_oids().into_iter().for_each(|used| self.users.remove_member(&used, *oid));
        }
        for (oid, object) in changes {
            let Some(object) = object else { continue };
            for (name, named) in object.names() {
                name.family().into_iter().for_each(|family| self.overloads.insert_member(family, named));
                self.names.insert(name, named);
            }
            object.parts().into_iter().for_each(|part| self.wholes.insert(part, *oid));
            object.used_oids().into_iter().for_each(|used| self.users.insert_member(used, *oid));
            self.objects.insert(*oid, object.clone());
        }
    }

    pub fn object(&self, oid: Oid) -> Option<&Object> {
        self.objects.get(&oid)
    }

    /// The object with this OID, or the one that has a part with it.
    pub fn whole_object(&self, oid: Oid) -> Option<&Object> {
        self.object(oid).or_else(|| self.object(*self.wholes.get(&oid)?))
    }

    pub fn contains(&self, oid: Oid) -> bool {
        self.object(oid).is_some()
    }

    /// In no particular order.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    /// The database that an object was created in. Roles, databases and the system's schemas have none.
    pub fn database_of(&self, object: &Object) -> Option<Oid> {
        match object {
            Object::Schema(schema) => Some(schema.database).filter(|_| !schema.is_system()),
            Object::Cast(cast) => Some(cast.database),
            Object::EventTrigger(trigger) => Some(trigger.database),
            Object::Extension(extension) => Some(extension.database),
            _ => self.schema_by_oid(object.schema()?).map(|schema| schema.database),
        }
    }

    /// The objects that were created in a database, oldest first.
    pub fn objects_in(&self, database: Oid) -> Vec<&Object> {
        let mut inside: Vec<_> = self.objects().filter(|object| self.database_of(object) == Some(database)).collect();
        inside.sort_unstable_by_key(|object| object.oid());
        inside
    }

    /// The other objects that depend on an object or a part, oldest first. Lying in a schema does not count, except
    /// for the temporary tables that have an `ON COMMIT` action.
    pub fn users_of(&self, oid: Oid) -> impl Iterator<Item = &Object> {
        self.users.members(&oid).iter().filter_map(|&user| self.object(user))
    }

    lookup!(database_by_oid -> Database, role_by_oid -> Role, schema_by_oid -> Schema, extension_by_oid -> Extension);
    lookup!(table -> Table, sequence -> Sequence, view -> View, user_type -> DefinedType);
    lookup!(routine -> Routine, operator -> Operator, cast -> Cast, collation -> DefinedCollation);
    lookup!(statistics_object -> StatisticsObject);

    pub(crate) fn named(&self, space: Space, within: Oid, name: &str) -> Option<Oid> {
        self.holder_of(&Name::new(space, within, name))
    }

    pub(crate) fn holder_of(&self, name: &Name) -> Option<Oid> {
        self.names.get(name).copied()
    }

    pub(crate) fn overloads(&self, space: Space, schema: Oid, name: &str) -> &[Oid] {
        self.overloads.members(&Name::new(space, schema, name))
    }

    /// Another object's or part's OID, if it has one of the names that `object` would take.
    pub fn clash(&self, object: &Object) -> Option<Oid> {
        let holder = |(name, own): (Name, Oid)| self.holder_of(&name).filter(|&holder| holder != own);
        object.names().into_iter().find_map(holder)
    }

    pub fn database(&self, name: &str) -> Option<&Arc<Database>> {
        self.database_by_oid(self.named(Space::Database, 0, name)?)
    }

    pub fn role(&self, name: &str) -> Option<&Arc<Role>> {
        self.role_by_oid(self.named(Space::Role, 0, name)?)
    }

    pub fn schema(&self, database: Oid, name: &str) -> Option<&Arc<Schema>> {
        self.schema_by_oid(self.named(Space::Schema, database, name).or_else(|| self.named(Space::Schema, 0, name))?)
    }

    /// The schema of a session's temporary objects, once it has made one.
    pub fn temp_schema(&self, database: Oid, session: SessionId) -> Option<Oid> {
        self.named(Space::Schema, database, &session.schema_name())
    }

    pub fn extension(&self, database: Oid, name: &str) -> Option<&Arc<Extension>> {
        self.extension_by_oid(self.named(Space::Extension, database, name)?)
    }

    pub fn find_cast(&self, database: Oid, source: Type, target: Type) -> Option<&Arc<Cast>> {
        self.cast(self.holder_of(&Name::overload(Space::Cast, database, "", [source, target]))?)
    }

    pub fn schema_name(&self, schema: Oid) -> &str {
        self.schema_by_oid(schema).map_or("", |schema| &schema.name)
    }

    pub fn domain(&self, oid: Oid) -> Option<&Domain> {
        self.user_type(oid)?.domain()
    }

    /// Whether the OID is that of a user's type, a row type, or the array of either.
    pub fn is_type(&self, oid: Oid) -> bool {
        self.whole_object(oid).is_some_and(|object| object.all_type_oids().contains(&oid))
    }

    /// Built-in types too.
    pub fn type_by_oid(&self, oid: Oid) -> Option<Type> {
        if !self.is_type(oid) {
            return Type::from_oid(oid);
        }
        let ty = self.whole_object(oid)?.defined_type()?;
        [Some(ty), ty.multirange()]
            .into_iter()
            .flatten()
            .flat_map(|ty| [Some(ty), ty.array()])
            .flatten()
            .find(|ty| ty.oid() == oid)
    }

    pub fn relation(&self, oid: Oid) -> Option<Relation> {
        match self.whole_object(oid) {
            Some(Object::Table(table)) if table.oid != oid => {
                table.index(oid).map(|_| Relation::Index(table.clone(), oid))
            }
            Some(Object::Table(table)) if table.kind == TableKind::Composite => {
                Some(Relation::Composite(table.clone()))
            }
            Some(Object::Table(table)) => Some(Relation::Table(table.clone())),
            Some(Object::Sequence(sequence)) => Some(Relation::Sequence(sequence.clone())),
            Some(Object::View(view)) if view.oid == oid => Some(Relation::View(view.clone())),
            Some(_) => None,
            None => system::VIEWS.iter().find(|view| view.oid == oid).map(Relation::System),
        }
    }

    /// The relations that were created in a database, oldest first and without their indexes.
    pub fn relations(&self, database: Oid) -> Vec<Relation> {
        self.objects_in(database).into_iter().filter_map(|object| self.relation(object.oid())).collect()
    }

    pub fn relation_in(&self, schema: Oid, name: &str) -> Option<Relation> {
        match self.named(Space::Relation, schema, name) {
            Some(oid) => self.relation(oid),
            None => system::VIEWS.iter().find(|view| view.schema == schema && view.name == name).map(Relation::System),
        }
    }

    /// The OID of the user's type or row type of this name.
    pub fn type_in(&self, schema: Oid, name: &str) -> Option<Oid> {
        self.named(Space::Type, schema, name)
    }

    /// The table, then all that inherit from it or are its partitions, each once and level by level.
    pub fn descendants(&self, table: &Arc<Table>) -> Vec<Arc<Table>> {
        self.reachable(table, |table| &table.heirs)
    }

    /// The table, then all that it inherits from or is a partition of, nearest first.
    pub fn ancestors(&self, table: &Arc<Table>) -> Vec<Arc<Table>> {
        self.reachable(table, |table| &table.inherits)
    }

    fn reachable(&self, table: &Arc<Table>, step: impl Fn(&Table) -> &Vec<Oid>) -> Vec<Arc<Table>> {
        let (mut tables, mut seen, mut next) = (vec![table.clone()], foldhash::HashSet::default(), 0);
        while let Some(table) = tables.get(next).cloned() {
            tables.extend(
                step(&table).iter().filter(|&&oid| seen.insert(oid)).filter_map(|&oid| self.table(oid)).cloned(),
            );
            next += 1;
        }
        tables
    }
}
