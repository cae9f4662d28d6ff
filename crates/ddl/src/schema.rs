//! Creates schemas, and decides which one a new object goes into.

use weft_catalog::{AclKind, Address, Meta, Object, OnCommit, Persistence, Privileges, SUPERUSER_OID, Schema};
use weft_parser::{NodeEnum, ast, name_parts};
use weft_types::{Oid, SqlError, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, fail};

/// The relation that an element of `CREATE SCHEMA` creates or is built on, and the turn that the element takes.
fn element_target(element: &mut NodeEnum) -> (usize, Option<&mut ast::RangeVar>) {
    match element {
        NodeEnum::CreateSeqStmt(create) => (0, create.sequence.as_mut()),
        NodeEnum::CreateStmt(create) => (1, create.relation.as_mut()),
        NodeEnum::ViewStmt(create) => (2, create.view.as_mut()),
        NodeEnum::IndexStmt(create) => (3, create.relation.as_mut()),
        NodeEnum::CreateTrigStmt(create) => (4, create.relation.as_mut()),
        _ => (5, None),
    }
}

impl Ddl<'_> {
    pub fn check_schema_name(&self, name: &str) -> SqlResult<()> {
        if name.starts_with("pg_") {
            return Err(sql_error!(RESERVED_NAME, "unacceptable schema name \"{name}\"")
                .detail("The prefix \"pg_\" is reserved for system schemas."));
        }
        self.schema_named(name)
            .map_or(Ok(()), |_| Err(sql_error!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists")))
    }

    pub async fn create_schema(&mut self, create: &ast::CreateSchemaStmt) -> SqlResult<()> {
        let owner = create.authrole.as_ref().map_or(Ok(self.scope.role), |role| self.resolve_role(role))?;
        let name =
            if create.schemaname.is_empty() { self.catalog().role_name(owner) } else { &create.schemaname }.to_owned();
        let database = self.scope.database;
        self.require(database, Privileges::CREATE)?;
        self.require_can_become(owner)?;
        if let Err(error) = self.check_schema_name(&name) {
            return self.skip_or_fail(create.if_not_exists && error.state == SqlState::DUPLICATE_SCHEMA, error);
        }
        self.rely_on(&[database]).await?;
        let mut elements: Vec<_> = create.schema_elts.iter().filter_map(|element| element.node.clone()).collect();
        for target in elements.iter_mut().filter_map(|element| element_target(element).1) {
            if !target.schemaname.is_empty() && target.schemaname != name {
                fail!(
                    INVALID_SCHEMA_DEFINITION,
                    "CREATE specifies a schema ({}) different from the one being created ({name})",
                    target.schemaname
                );
            }
            target.schemaname.clone_from(&name);
        }
        self.scope.role = owner;
        self.scope.search_path.insert(0, name.clone());
        let (oid, meta) = (self.new_id().await?, self.new_meta(AclKind::Schema, 0));
        self.editor.put(Schema { oid, database, name, meta, session: None });
        elements.sort_by_cached_key(|element| element_target(&mut element.clone()).0);
        for element in &elements {
            Box::pin(self.run(element, None)).await?;
        }
        Ok(())
    }

    /// The session's temporary schema, which is created if need be.
    async fn temp_schema(&mut self) -> SqlResult<Oid> {
        let database = self.scope.database;
        if self.require(database, Privileges::TEMPORARY).is_err() {
            fail!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied to create temporary tables in database \"{}\"",
                self.object(database)?.name()
            );
        } else if let Some(oid) = self.scope.temp_schema {
            return Ok(oid);
        }
        self.rely_on(&[database]).await?;
        let (oid, name, meta) = (self.new_id().await?, self.session.schema_name(), Meta::owned_by(SUPERUSER_OID));
        self.editor.put(Schema { oid, database, name, meta, session: Some(self.session) });
        Ok(*self.scope.temp_schema.insert(oid))
    }

    /// The schema that the role may create `object` in, given the schema's name or none.
    pub async fn creation_schema(&mut self, named: Option<&str>, object: &str) -> SqlResult<Oid> {
        let in_path = |name: &&String| *name == "pg_temp" || self.catalog().find_schema(&self.scope, name).is_ok();
        let Some(name) = named.map(str::to_owned).or_else(|| self.scope.search_path.iter().find(in_path).cloned())
        else {
            fail!(INVALID_SCHEMA_NAME, "no schema has been selected to create in");
        };
        let oid = if name == "pg_temp" { self.temp_schema().await? } else { self.schema_named(&name)? };
        match self.catalog().schema_by_oid(oid).map(|schema| (schema.is_system(), schema.session)) {
            Some((true, _)) => {
                Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied to create \"{name}.{object}\"")
                    .detail("System catalog modifications are currently disallowed."))
            }
            Some((_, Some(session))) if session == self.session => Ok(oid),
            Some((_, Some(_))) => {
                fail!(INVALID_TABLE_DEFINITION, "cannot create relations in temporary schemas of other sessions")
            }
            _ => self.require(oid, Privileges::CREATE).map(|()| oid),
        }
    }

    /// The schema and the name for a new object that is not a relation.
    pub async fn creation_place(&mut self, names: &[ast::Node]) -> SqlResult<(Oid, String)> {
        let (schema, name) = self.catalog().split_qualified(&self.scope, &name_parts(names))?;
        Ok((self.creation_schema(schema, name).await?, name.into()))
    }

    /// The schema and persistence of a new relation.
    pub async fn relation_place(&mut self, name: &ast::RangeVar) -> SqlResult<(Oid, Persistence)> {
        self.catalog().check_database(&self.scope, name)?;
        let wants_temp = name.relpersistence == "t";
        let named =
            Some(name.schemaname.as_str()).filter(|schema| !schema.is_empty()).or(wants_temp.then_some("pg_temp"));
        let schema =
            self.creation_schema(named, &name.relname).await.map_err(|error: SqlError| error.at(name.location))?;
        match (self.scope.temp_schema == Some(schema), name.relpersistence.as_str()) {
            (false, "t") => fail!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema"),
            (true, "u") => {
                fail!(INVALID_TABLE_DEFINITION, "only temporary relations may be created in temporary schemas")
            }
            (true, _) => Ok((schema, Persistence::Temporary(OnCommit::PreserveRows))),
            (false, "u") => Ok((schema, Persistence::Unlogged)),
            (false, _) => Ok((schema, Persistence::Permanent)),
        }
    }

    /// Like [`Ddl::relation_place`], but `None` after a notice if the relation exists and may.
    pub async fn claim_name(&mut self, name: &ast::RangeVar, may_exist: bool) -> SqlResult<Option<(Oid, Persistence)>> {
        let place = self.relation_place(name).await?;
        match self.check_name_is_free(place.0, &name.relname) {
            Ok(()) => self.check_type_name_is_free(place.0, &name.relname).map(|()| Some(place)),
            Err(error) => self.skip_or_fail(may_exist, error).map(|()| None),
        }
    }

    pub async fn drop_temporary_objects(&mut self) -> SqlResult<()> {
        let Some(schema) = self.scope.temp_schema else { return Ok(()) };
        let inside = self.catalog().objects().filter(|object| object.schema() == Some(schema));
        self.drop_quietly(&Vec::from_iter(inside.map(Object::oid).map(Address::from))).await
    }
}
