//! Constraints, indexes and policies.

use weft_catalog::{Constraint, Deferral, IndexKind, Object, PUBLIC, ReferenceAction};

use super::{collation_of, numbers};
use crate::builtin;
use crate::lookup::Viewpoint;
use crate::print::Stored;
use crate::table::{Row, Table, some};

fn common(constraint: &Constraint, schema: weft_types::Oid, kind: char) -> Row {
    row![
        oid: constraint.oid, conname: &constraint.name, connamespace: schema, contype: kind,
        condeferrable: constraint.deferral.is_deferrable(), condeferred: constraint.deferral == Deferral::InitiallyDeferred,
        conenforced: constraint.is_enforced, convalidated: constraint.is_valid, conparentid: constraint.parent.unwrap_or(0),
        confupdtype: ' ', confdeltype: ' ', confmatchtype: ' ', conislocal: constraint.is_local,
        connoinherit: constraint.no_inherit || (!"cn".contains(kind) && constraint.parent.is_none()),
        conbin: (kind == 'c').then(|| Stored::Check.node(constraint.oid, 0)),
    ]
}

fn action_letter(action: ReferenceAction) -> char {
    match action {
        ReferenceAction::NoAction => 'a',
        ReferenceAction::Restrict => 'r',
        ReferenceAction::Cascade => 'c',
        ReferenceAction::SetNull => 'n',
        ReferenceAction::SetDefault => 'd',
    }
}

pub(super) fn constraints(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        match object {
            Object::Table(table) => of_table(view, table, out),
            Object::DefinedType(ty) if let Some(domain) = ty.domain() => {
                let checks = domain.checks.iter().map(|check| (&check.constraint, 'c'));
                for (constraint, kind) in domain.not_null.iter().map(|constraint| (constraint, 'n')).chain(checks) {
                    out.push(common(constraint, ty.schema, kind) + row![contypid: ty.oid]);
                }
            }
            _ => {}
        }
    }
}

fn of_table(view: &Viewpoint, table: &weft_catalog::Table, out: &mut Table) {
    let row = |constraint: &Constraint, kind, slots: &[usize]| {
        common(constraint, table.schema, kind)
            + row![
                conrelid: table.oid, coninhcount: view.constraint_inheritance(table, constraint),
                conkey: some(numbers(table, slots.iter().copied())),
            ]
    };
    for (slot, column) in table.visible_columns() {
        column.not_null_constraint.iter().for_each(|constraint| out.push(row(constraint, 'n', &[slot])));
    }
    table.checks.iter().for_each(|check| out.push(row(&check.constraint, 'c', &check.slots)));
    for (index, constraint) in table.named_indexes().filter_map(|index| Some((index, index.constraint.as_ref()?))) {
        let kind = match index.kind {
            IndexKind::Exclusion(_) => 'x',
            _ => {
                if index.is_primary_key() {
                    'p'
                } else {
                    'u'
                }
            }
        };
        out.push(
            row(constraint, kind, &Vec::from_iter(index.declared_key().iter().map(|key| key.slot)))
                + row![conindid: index.oid, conperiod: index.is_temporal()],
        );
    }
    for key in &table.foreign_keys {
        out.push(row(&key.constraint, 'f', &key.slots) + row![
            conperiod: key.has_period, conindid: key.referenced_index, confrelid: key.referenced_table, confupdtype: action_letter(key.on_update),
            confdeltype: action_letter(key.on_delete), confmatchtype: if key.is_full_match { 'f' } else { 's' },
            confkey: view.table(key.referenced_table).map(|referenced| numbers(referenced, key.referenced_slots.iter().copied())),
            confdelsetcols: some(numbers(table, key.set_on_delete.iter().copied())),
        ]);
    }
}

pub(super) fn indexes(view: &Viewpoint, out: &mut Table) {
    for table in view.tables() {
        for index in table.named_indexes() {
            let keys = || index.declared_key().iter().enumerate().map(|(at, key)| (key, index.classes.get(at)));
            let numbers = numbers(table, keys().map(|(key, _)| key.slot).chain(index.include.iter().copied()));
            out.push(row![
                indexrelid: index.oid, indrelid: table.oid, indnatts: numbers.len(), indnkeyatts: index.declared,
                indisunique: index.is_declared_unique(), indnullsnotdistinct: index.nulls_not_distinct, indisprimary: index.is_primary_key(),
                indisexclusion: matches!(index.kind, IndexKind::Exclusion(_) | IndexKind::Temporal { .. }), indimmediate: !index.deferral().is_deferrable(),
                indisclustered: index.is_clustered, indisvalid: index.is_valid, indisready: true, indislive: true,
                indisreplident: index.is_replica_identity,
                indexprs: numbers.contains(&0).then(|| Stored::IndexExpressions.node(index.oid, 0)), indkey: numbers,
                indpred: index.predicate.map(|slot| Stored::Derived.node(table.oid, slot)),
                indcollation: Vec::from_iter(keys().map(|(key, class)| {
                    collation_of(key.ty, class.and_then(|class| class.collation).unwrap_or(table.columns[key.slot].collation))
                })),
                indclass: Vec::from_iter(keys().map(|(key, class)| {
                    builtin::operator_class(Some(index), table.columns[key.slot].ty, class.and_then(|class| class.operator_class.as_deref())).oid
                })),
                indoption: Vec::from_iter(keys().map(|(key, _)| u8::from(key.descending) | u8::from(key.nulls_first) << 1)),
            ]);
        }
    }
}

/// `pg_policy` and `pg_policies`.
pub(super) fn policies(view: &Viewpoint, out: &mut Table) {
    for table in view.tables() {
        for policy in &table.policies {
            let nodes = [&policy.using, &policy.check]
                .into_iter()
                .zip(0..)
                .map(|(sql, part)| sql.as_ref().map(|_| Stored::Policy.node(policy.oid, part)));
            let [using, check] = Vec::from_iter(nodes).try_into().unwrap_or([None, None]);
            let printed = |node: &Option<String>| {
                node.as_ref().filter(|_| out.has("qual")).and_then(|node| view.stored(node, false))
            };
            let command = ["SELECT", "INSERT", "UPDATE", "DELETE", "ALL"]["rawd".find(policy.command).unwrap_or(4)];
            out.push_known(row![
                schemaname: view.schema_name(table.schema), tablename: &table.name, policyname: &policy.name, cmd: command,
                permissive: if policy.is_permissive { "PERMISSIVE" } else { "RESTRICTIVE" }, qual: printed(&using), with_check: printed(&check),
                roles: Vec::from_iter(itertools::sorted(policy.roles.iter().map(|&role| if role == PUBLIC { "public" } else { view.role_name(role) }))),
                oid: policy.oid, polname: &policy.name, polrelid: table.oid, polcmd: policy.command, polpermissive: policy.is_permissive,
                polroles: policy.roles.clone(), polqual: using, polwithcheck: check,
            ]);
        }
    }
}
