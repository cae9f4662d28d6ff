//! What depends on what. Nothing is stored for it: each definition implies its own dependencies.

use serde::{Deserialize, Serialize};
use weft_types::{Collation, Oid, Type};

use crate::store::FIRST_USER_OID;
use crate::{
    Callee, CastMethod, Catalog, Check, Column, ColumnDefault, ColumnState, Domain, Index, Object, OnCommit,
    Persistence, RoutineKind, StoredSql, Table, TableKind, Trigger,
};

/// An object, one of its parts, or a column of a relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    pub oid: Oid,
    pub slot: Option<usize>,
}

impl Address {
    pub fn column(oid: Oid, slot: usize) -> Address {
        Address { oid, slot: Some(slot) }
    }
}

impl From<Oid> for Address {
    fn from(oid: Oid) -> Address {
        Address { oid, slot: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency {
    pub dependent: Address,
    pub used: Address,
    pub kind: DependencyKind,
}

/// What becomes of the dependent when the other is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DependencyKind {
    /// It goes only with `CASCADE`.
    Normal,
    Auto,
    /// It goes too, and never without the other.
    Internal,
    /// A partition's copy of an index, constraint or trigger. It goes too, and otherwise only with its table.
    Partition,
}

use DependencyKind::{Auto, Internal, Normal, Partition};

#[derive(Default)]
struct Edges(Vec<Dependency>);

impl Edges {
    fn add(&mut self, dependent: impl Into<Address>, used: impl Into<Address>, kind: DependencyKind) {
        let (dependent, used) = (dependent.into(), used.into());
        if used.oid >= FIRST_USER_OID && dependent != used {
            self.0.push(Dependency { dependent, used, kind });
        }
    }

    fn on_type(&mut self, dependent: Address, ty: Type, collation: Collation) {
        self.add(dependent, ty.oid(), Normal);
        self.add(dependent, collation.oid(), Normal);
    }

    fn on_sql<'a>(&mut self, dependent: Address, sql: impl IntoIterator<Item = &'a StoredSql>) {
        sql.into_iter().flat_map(|sql| &sql.uses).for_each(|&used| self.add(dependent, used, Normal));
    }

    fn on_callee(&mut self, dependent: Oid, callee: &Callee) {
        if let Callee::Routine(routine) = callee {
            self.add(dependent, *routine, Normal);
        }
    }

    /// The dependent goes with the table and with any of the columns, for which a hidden one stands in too.
    fn on_slots(&mut self, dependent: Oid, table: &Table, slots: impl IntoIterator<Item = usize>) {
        let before = self.0.len();
        for slot in slots {
            match &table.columns[slot].derivation {
                Some(derived) => {
                    derived.slots.iter().for_each(|&slot| self.add(dependent, Address::column(table.oid, slot), Auto));
                    self.on_sql(dependent.into(), [&derived.expression]);
                }
                None => self.add(dependent, Address::column(table.oid, slot), Auto),
            }
        }
        if self.0[before..].iter().all(|edge| edge.kind != Auto) {
            self.add(dependent, table.oid, Auto);
        }
    }

    fn of_columns(&mut self, relation: Oid, columns: &[Column]) {
        for (slot, column) in columns.iter().enumerate().filter(|(_, column)| column.state == ColumnState::Visible) {
            let (own, default) = (Address::column(relation, slot), column.default_oid);
            self.on_type(own, column.ty, column.collation);
            column.not_null_constraint.iter().for_each(|constraint| self.add(constraint.oid, own, Auto));
            self.on_sql(own, column.generated.as_ref().map(|generated| &generated.from.expression));
            match column.default.as_ref().filter(|_| column.identity.is_none()) {
                Some(ColumnDefault::Expression(sql)) => self.on_sql(default.into(), [sql]),
                Some(ColumnDefault::Sequence(sequence)) => self.add(default, *sequence, Normal),
                None => continue,
            }
            self.add(default, own, Auto);
        }
    }

    fn of_triggers(&mut self, relation: Oid, triggers: &[Trigger]) {
        for trigger in triggers {
            self.add(trigger.oid, relation, Auto);
            self.on_callee(trigger.oid, &trigger.function);
            self.on_sql(trigger.oid.into(), &trigger.condition);
            trigger.update_of.iter().for_each(|&slot| self.add(trigger.oid, Address::column(relation, slot), Normal));
            trigger.parent.into_iter().for_each(|parent| self.add(trigger.oid, parent, Partition));
        }
    }

    fn of_index(&mut self, table: &Table, index: &Index) {
        let holder = index.constraint.as_ref().map_or(index.oid, |constraint| constraint.oid);
        self.add(index.oid, holder, Internal);
        self.on_slots(holder, table, index.own_slots());
        index.parent.into_iter().for_each(|parent| self.add(index.oid, parent, Partition));
    }

    fn of_table(&mut self, table: &Table) {
        let oid = table.oid;
        table.named_indexes().for_each(|index| self.of_index(table, index));
        for Check { constraint, expression, slots } in &table.checks {
            self.on_slots(constraint.oid, table, slots.iter().copied());
            self.on_sql(constraint.oid.into(), [expression]);
        }
        for key in &table.foreign_keys {
            let own = key.constraint.oid;
            self.on_slots(own, table, key.slots.iter().copied());
            key.referenced_slots
                .iter()
                .for_each(|&slot| self.add(own, Address::column(key.referenced_table, slot), Normal));
            self.add(own, key.referenced_index, Normal);
        }
        for constraint in table.constraints() {
            constraint.parent.into_iter().for_each(|parent| self.add(constraint.oid, parent, Partition));
        }
        for policy in &table.policies {
            self.add(policy.oid, oid, Auto);
            self.on_sql(policy.oid.into(), policy.using.iter().chain(&policy.check));
        }
        table
            .inherits
            .iter()
            .for_each(|&parent| self.add(oid, parent, if table.bound.is_some() { Auto } else { Normal }));
        let hosts = table.interleave.map(|interleave| interleave.parent).into_iter().chain(table.of_type);
        hosts.for_each(|host| self.add(oid, host, Normal));
        match &table.kind {
            TableKind::Materialized { query, .. } => self.on_sql(oid.into(), [query]),
            TableKind::Partitioned(key) => {
                let derived = key.slots.iter().filter_map(|&slot| table.columns[slot].derivation.as_ref());
                let uses = derived.flat_map(|derived| &derived.expression.uses).filter(|used| used.oid != oid);
                uses.for_each(|&used| self.add(oid, used, Normal));
                let keyed = (0..table.columns.len()).filter(|&slot| table.partition_key_reads(slot));
                keyed.for_each(|slot| self.add(Address::column(oid, slot), oid, Internal));
            }
            TableKind::Plain | TableKind::Composite => {}
        }
    }

    fn of_domain(&mut self, oid: Oid, domain: &Domain) {
        self.on_type(oid.into(), domain.base, domain.collation);
        self.on_sql(oid.into(), &domain.default);
        domain.constraints().for_each(|constraint| self.add(constraint.oid, oid, Auto));
        domain.checks.iter().for_each(|check| self.on_sql(check.constraint.oid.into(), [&check.expression]));
    }
}

impl Object {
    /// The OIDs of what is stored with it.
    pub fn parts(&self) -> Vec<Oid> {
        let mut parts: Vec<Oid> = self.all_type_oids();
        parts.extend(self.columns().iter().map(|column| column.default_oid));
        parts.extend(self.rules().iter().map(|rule| rule.oid));
        parts.extend(if let Object::View(view) = self { Some(view.rule_oid) } else { None });
        parts.extend(self.triggers().iter().map(|trigger| trigger.oid));
        parts.extend(self.constraints().into_iter().map(|constraint| constraint.oid));
        if let Object::Table(table) = self {
            parts.extend(table.named_indexes().map(|index| index.oid));
            parts.extend(table.policies.iter().map(|policy| policy.oid));
        }
        parts.retain(|&part| part != 0 && part != self.oid());
        parts
    }

    /// What it and its parts depend on, apart from its schema and from what is built in.
    fn edges(&self) -> Vec<Dependency> {
        let (oid, mut edges) = (self.oid(), Edges::default());
        for &[ty, array] in self.all_type_oids().as_chunks().0 {
            edges.add(ty, oid, Internal);
            edges.add(array, ty, Internal);
        }
        edges.of_columns(oid, self.columns());
        edges.of_triggers(oid, self.triggers());
        for rule in self.rules() {
            edges.add(rule.oid, oid, Auto);
            edges.on_sql(rule.oid.into(), [&rule.definition]);
        }
        let mut types = Vec::new();
        match self {
            Object::Table(table) => edges.of_table(table),
            Object::View(view) => edges.on_sql(oid.into(), [&view.query]),
            Object::Sequence(sequence) => {
                sequence
                    .owned_by
                    .into_iter()
                    .for_each(|(table, slot)| edges.add(oid, Address::column(table, slot), Auto));
            }
            Object::DefinedType(ty) => {
                ty.domain().into_iter().for_each(|domain| edges.of_domain(oid, domain));
                types.extend(ty.range().map(|range| range.subtype));
            }
            Object::Routine(routine) => {
                types.extend(routine.parameters.iter().map(|parameter| parameter.ty).chain([routine.result]));
                routine.uses.iter().for_each(|&used| edges.add(oid, used, Normal));
                if let RoutineKind::Aggregate(aggregate) = &routine.kind {
                    types.push(aggregate.state);
                    aggregate
                        .finish
                        .iter()
                        .chain([&aggregate.transition])
                        .for_each(|callee| edges.on_callee(oid, callee));
                }
            }
            Object::Operator(operator) => {
                types.extend(operator.left.into_iter().chain([operator.right, operator.result]));
                edges.on_callee(oid, &operator.function);
            }
            Object::StatisticsObject(own) => {
                edges.add(oid, own.table, Auto);
                own.slots.iter().for_each(|&slot| edges.add(oid, Address::column(own.table, slot), Auto));
                for &used in own.expressions.iter().flat_map(|sql| &sql.uses) {
                    edges.add(oid, used, if used.oid == own.table { Auto } else { Normal });
                }
            }
            Object::EventTrigger(trigger) => edges.add(oid, trigger.function, Normal),
            Object::Cast(cast) => {
                types.extend([cast.source, cast.target]);
                if let CastMethod::Function(function) = &cast.method {
                    edges.on_callee(oid, function);
                }
            }
            _ => {}
        }
        types.into_iter().for_each(|ty| edges.add(oid, ty.oid(), Normal));
        self.meta().extension.into_iter().for_each(|extension| edges.add(oid, extension, Internal));
        edges.0
    }

    /// The other objects and their parts that it depends on, each once.
    pub fn used_oids(&self) -> Vec<Oid> {
        let own = self.parts();
        let mut used: Vec<Oid> = self.edges().into_iter().map(|edge| edge.used.oid).collect();
        used.sort_unstable();
        used.dedup();
        used.retain(|oid| *oid != self.oid() && !own.contains(oid));
        if let Object::Table(table) = self
            && matches!(table.persistence, Persistence::Temporary(OnCommit::DeleteRows | OnCommit::Drop))
        {
            used.push(table.schema);
        }
        used
    }
}

impl Catalog {
    /// What an object and its parts depend on, apart from what is built in.
    pub fn dependencies(&self, object: &Object) -> Vec<Dependency> {
        let mut edges = object.edges();
        if let Object::Sequence(sequence) = object
            && let Some((table, slot)) = sequence.owned_by
            && let Some(column) = self.table(table).and_then(|table| table.columns.get(slot))
            && column.identity.is_some()
            && column.default == Some(ColumnDefault::Sequence(sequence.oid))
        {
            edges.iter_mut().for_each(|edge| edge.kind = Internal);
        }
        let schema = object.schema().map(Address::from);
        edges.extend(schema.map(|used| Dependency { dependent: object.oid().into(), used, kind: Normal }));
        edges
    }

    /// The dependencies on an address. For a relation, those on its columns are included.
    pub fn dependents(&self, used: Address) -> Vec<Dependency> {
        let mut holders: Vec<&Object> = self.whole_object(used.oid).into_iter().collect();
        if self.schema_by_oid(used.oid).is_some() {
            holders.extend(self.objects().filter(|object| object.schema() == Some(used.oid)));
            holders.sort_unstable_by_key(|object| object.oid());
        } else {
            holders.extend(self.users_of(used.oid));
        }
        let mut edges: Vec<_> = holders.into_iter().flat_map(|object| self.dependencies(object)).collect();
        edges.retain(|edge| edge.used == used || (edge.used.oid == used.oid && used.slot.is_none()));
        edges
    }
}
