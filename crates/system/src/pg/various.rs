//! Databases, schemas and extensions, and the lists that never change.

use itertools::Itertools;
use weft_catalog::{INFORMATION_SCHEMA, Object, PG_CATALOG, SUPERUSER_OID, WEFT};
use weft_functions::{AVAILABLE_EXTENSIONS, AvailableExtension};
use weft_types::search::Language;
use weft_types::{Charset, RegKind};

use crate::builtin::{self, class};
use crate::lookup::Viewpoint;
use crate::table::Table;

pub(super) fn databases(view: &Viewpoint, out: &mut Table) {
    for object in
        view.objects().filter(|object| matches!(object, Object::Database(_))).sorted_by_key(|object| object.oid())
    {
        let Object::Database(own) = object else { continue };
        out.push_known(row![
            oid: own.oid, datid: own.oid, datname: &own.name, datdba: own.meta.owner, encoding: Charset::UTF8.id(), datlocprovider: 'c',
            datistemplate: own.is_template, datallowconn: own.allows_connections, datconnlimit: own.connection_limit,
            dattablespace: builtin::DEFAULT_TABLESPACE, datcollate: "C", datctype: "C", datacl: view.acl(object),
        ]);
    }
}

fn system_schemas(view: &Viewpoint) -> impl Iterator<Item = &Object> {
    [PG_CATALOG, WEFT, INFORMATION_SCHEMA].into_iter().filter_map(|oid| view.object(oid))
}

impl Viewpoint {
    pub fn schemas(&self) -> impl Iterator<Item = &Object> {
        system_schemas(self).chain(
            self.own_objects().into_iter().filter(|object| matches!(object, Object::Schema(own) if !own.is_system())),
        )
    }
}

pub(super) fn namespaces(view: &Viewpoint, out: &mut Table) {
    view.schemas().for_each(|own| {
        out.push(row![oid: own.oid(), nspname: own.name(), nspowner: own.meta().owner, nspacl: view.acl(own)])
    });
}

pub(super) fn initial_privileges(view: &Viewpoint, out: &mut Table) {
    system_schemas(view).for_each(|own| {
        out.push(row![objoid: own.oid(), classoid: class::NAMESPACE, privtype: 'i', initprivs: view.acl(own)])
    });
}

pub(super) fn extensions(view: &Viewpoint, out: &mut Table) {
    for (oid, name) in [(builtin::PLPGSQL_EXTENSION, "plpgsql"), (builtin::WEFT_EXTENSION, "weft")] {
        out.push(row![oid: oid, extname: name, extowner: SUPERUSER_OID, extnamespace: PG_CATALOG, extversion: "1.0"]);
    }
    for object in view.own_objects() {
        let Object::Extension(own) = object else { continue };
        out.push(row![oid: own.oid, extname: &own.name, extowner: own.meta.owner, extnamespace: own.schema, extrelocatable: true, extversion: &own.version]);
    }
}

pub(super) fn available_extensions(view: &Viewpoint, out: &mut Table) {
    for &AvailableExtension { name, version, comment, is_installed } in AVAILABLE_EXTENSIONS {
        let is_installed = is_installed || view.extension(view.scope.database, name).is_some();
        out.push_known(row![
            name: name, default_version: version, version: version, installed_version: is_installed.then_some(version),
            installed: is_installed, superuser: false, trusted: true, relocatable: true, comment: comment,
        ]);
    }
}

pub(super) fn access_methods(_: &Viewpoint, out: &mut Table) {
    for (oid, name) in builtin::ACCESS_METHODS {
        out.push(row![oid: oid, amname: name, amtype: if oid == builtin::HEAP { 't' } else { 'i' }]);
    }
}

pub(super) fn languages(_: &Viewpoint, out: &mut Table) {
    for (oid, name) in builtin::LANGUAGES {
        out.push(row![oid: oid, lanname: name, lanowner: SUPERUSER_OID, lanispl: oid == builtin::PLPGSQL, lanpltrusted: name.ends_with("sql")]);
    }
}

/// Each class is a family of its own.
pub(super) fn operator_classes(_: &Viewpoint, out: &mut Table) {
    for own in builtin::operator_classes() {
        out.push_known(row![
            oid: own.oid, opcmethod: own.method, opcname: &own.name, opcnamespace: PG_CATALOG, opcowner: SUPERUSER_OID, opcfamily: own.oid,
            opcintype: own.ty, opcdefault: own.is_default, opfmethod: own.method, opfname: &own.name, opfnamespace: PG_CATALOG,
            opfowner: SUPERUSER_OID,
        ]);
    }
}

pub(super) fn tablespaces(_: &Viewpoint, out: &mut Table) {
    for (name, oid) in ["pg_default", "pg_global"].into_iter().zip(builtin::DEFAULT_TABLESPACE..) {
        out.push(row![oid: oid, spcname: name, spcowner: SUPERUSER_OID]);
    }
}

pub(super) fn search_configurations(_: &Viewpoint, out: &mut Table) {
    for (oid, name) in Language::ALL.map(|language| language.identity(RegKind::Config)) {
        out.push(row![oid: oid, cfgname: name, cfgnamespace: PG_CATALOG, cfgowner: SUPERUSER_OID]);
    }
}

pub(super) fn search_dictionaries(_: &Viewpoint, out: &mut Table) {
    for (oid, name) in Language::ALL.map(|language| language.identity(RegKind::Dictionary)) {
        out.push(row![oid: oid, dictname: name, dictnamespace: PG_CATALOG, dictowner: SUPERUSER_OID]);
    }
}
