//! What refers to objects of any kind: dependencies and comments.

use weft_catalog::{Address, DependencyKind, Object, SystemView, TableKind, WEFT};
use weft_types::{Oid, Type};

use crate::builtin::{PLPGSQL, PLPGSQL_EXTENSION, WEFT_EXTENSION, class};
use crate::lookup::Viewpoint;
use crate::table::Table;

/// An object or one of its parts: its catalog, its OID and its comment.
type Entry<'a> = (Oid, Oid, Option<&'a str>);

fn entries(object: &Object) -> Vec<Entry<'_>> {
    let (oid, comment) = (object.oid(), object.meta().comment.as_deref());
    let own = match object {
        Object::Database(_) => class::DATABASE,
        Object::Role(_) => class::AUTHID,
        Object::Schema(_) => class::NAMESPACE,
        Object::Table(_) | Object::Sequence(_) | Object::View(_) => class::CLASS,
        Object::DefinedType(_) => class::TYPE,
        Object::Routine(_) => class::PROC,
        Object::Operator(_) => class::OPERATOR,
        Object::Cast(_) => class::CAST,
        Object::EventTrigger(_) => class::EVENT_TRIGGER,
        Object::DefinedCollation(_) => class::COLLATION,
        Object::Extension(_) => class::EXTENSION,
        Object::StatisticsObject(_) => class::STATISTICS,
    };
    let mut entries = match object {
        Object::Table(table) if table.kind == TableKind::Composite => {
            vec![(own, oid, None), (class::TYPE, table.row_type.oid, comment)]
        }
        _ => vec![(own, oid, comment)],
    };
    entries.extend(object.constraints().into_iter().map(|own| (class::CONSTRAINT, own.oid, own.comment.as_deref())));
    entries.extend(object.rules().iter().map(|own| (class::REWRITE, own.oid, own.comment.as_deref())));
    entries.extend(object.triggers().iter().map(|own| (class::TRIGGER, own.oid, own.comment.as_deref())));
    entries.extend(
        object
            .columns()
            .iter()
            .filter(|column| column.default_oid != 0)
            .map(|column| (class::ATTRDEF, column.default_oid, None)),
    );
    match object {
        Object::Table(table) => {
            entries.extend(table.named_indexes().map(|own| (class::CLASS, own.oid, own.comment.as_deref())));
            entries.extend(table.policies.iter().map(|own| (class::POLICY, own.oid, own.comment.as_deref())));
        }
        Object::View(view) => entries.push((class::REWRITE, view.rule_oid, None)),
        _ => {}
    }
    entries
}

/// The catalog that has a row for a user's object.
pub(crate) fn class_of(view: &Viewpoint, oid: Oid) -> Option<Oid> {
    let entry = entries(view.whole_object(oid)?).into_iter().find(|entry| entry.1 == oid);
    entry.map(|entry| entry.0).or(view.is_type(oid).then_some(class::TYPE))
}

/// The comment on an object, with its catalog.
pub(crate) fn comment(view: &Viewpoint, oid: Oid) -> Option<(Oid, &str)> {
    entries(view.whole_object(oid)?)
        .into_iter()
        .find(|entry| entry.1 == oid)
        .and_then(|(class, _, comment)| Some((class, comment?)))
}

pub(super) fn descriptions(view: &Viewpoint, out: &mut Table) {
    for (oid, class) in [(PLPGSQL_EXTENSION, class::EXTENSION), (PLPGSQL, class::LANGUAGE)] {
        out.push(row![objoid: oid, classoid: class, description: weft_functions::PLPGSQL_COMMENT]);
    }
    for object in view.own_objects() {
        for (class, oid, comment) in entries(object).into_iter().filter(|entry| entry.2.is_some()) {
            out.push(row![objoid: oid, classoid: class, description: comment]);
        }
        for column in object
            .columns()
            .iter()
            .filter(|column| column.comment.is_some() && column.state == weft_catalog::ColumnState::Visible)
        {
            out.push(row![objoid: object.oid(), classoid: class::CLASS, objsubid: column.number, description: column.comment.as_ref()]);
        }
    }
}

pub(super) fn shared_descriptions(view: &Viewpoint, out: &mut Table) {
    for object in view.objects().filter(|object| matches!(object, Object::Database(_) | Object::Role(_))) {
        for (class, oid, comment) in entries(object).into_iter().filter(|entry| entry.2.is_some()) {
            out.push(row![objoid: oid, classoid: class, description: comment]);
        }
    }
}

/// A catalog, an OID and a column number.
type Place = (Oid, Oid, i16);

fn place(view: &Viewpoint, address: Address) -> Option<Place> {
    let number = address.slot.and_then(|slot| Some(view.object(address.oid)?.columns().get(slot)?.number));
    Some((class_of(view, address.oid)?, address.oid, number.unwrap_or(0)))
}

pub(super) fn dependencies(view: &Viewpoint, out: &mut Table) {
    let mut push = |own: Place, used: Place, kind: char| {
        out.push(row![classid: own.0, objid: own.1, objsubid: own.2, refclassid: used.0, refobjid: used.1, refobjsubid: used.2, deptype: kind]);
    };
    // As members of extensions, these are left out of dumps.
    push((class::LANGUAGE, PLPGSQL, 0), (class::EXTENSION, PLPGSQL_EXTENSION, 0), 'e');
    let views = SystemView::all().iter().filter(|own| own.schema == WEFT).map(|own| (class::CLASS, own.oid, 0));
    views
        .chain([(class::NAMESPACE, WEFT, 0)])
        .for_each(|member| push(member, (class::EXTENSION, WEFT_EXTENSION, 0), 'e'));
    for ty in Type::SCALARS.iter().flat_map(|ty| [Some(*ty), ty.array()]).flatten() {
        if let Some(extension) = view.extension_of(ty) {
            push((class::TYPE, ty.oid(), 0), (class::EXTENSION, extension.oid, 0), 'e');
        }
    }
    for object in view.own_objects() {
        if let Some((ty, array)) = object.type_oids() {
            let (ty, relation) = ((class::TYPE, ty, 0), (class::CLASS, object.oid(), 0));
            push((class::TYPE, array, 0), ty, 'i');
            match object {
                Object::Table(table) if table.kind == TableKind::Composite => push(relation, ty, 'i'),
                Object::Table(_) | Object::View(_) => push(ty, relation, 'i'),
                _ => {}
            }
        }
        if let Object::View(own) = object {
            push((class::REWRITE, own.rule_oid, 0), (class::CLASS, own.oid, 0), 'i');
        }
        for edge in view.dependencies(object) {
            let Some((own, used)) = place(view, edge.dependent).zip(place(view, edge.used)) else { continue };
            let own = match object {
                Object::View(rule) if edge.dependent == rule.oid.into() && used.0 != class::NAMESPACE => {
                    (class::REWRITE, rule.rule_oid, 0)
                }
                _ => own,
            };
            push(
                own,
                used,
                match edge.kind {
                    DependencyKind::Normal => 'n',
                    DependencyKind::Auto => 'a',
                    DependencyKind::Internal => 'i',
                    DependencyKind::Partition => 'P',
                },
            );
        }
    }
}
