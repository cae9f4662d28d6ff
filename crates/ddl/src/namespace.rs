//! Creates and drops schemas and databases.

use weft_catalog::{Database, Object, Schema};
use weft_parser::ast::{self, DropBehavior};
use weft_parser::{OptionList, OptionValue, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, refuse};
use crate::index::check_tablespace;

impl Ddl<'_> {
    /// A schema that may be dropped or renamed.
    pub fn user_schema(&self, name: &str) -> SqlResult<Oid> {
        let oid = self.schema_named(name)?;
        if self.catalog().schema_by_oid(oid).is_some_and(|schema| schema.is_system()) {
            return Err(sql_error!(DEPENDENT_OBJECTS_STILL_EXIST, "schema {name} is required by the database system"));
        }
        Ok(oid)
    }

    pub fn check_schema_name(&self, name: &str) -> SqlResult<()> {
        if name.starts_with("pg_") {
            return Err(sql_error!(RESERVED_NAME, "unacceptable schema name \"{name}\"")
                .detail("The prefix \"pg_\" is reserved for system schemas."));
        }
        self.schema_named(name)
            .map_or(Ok(()), |_| Err(sql_error!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists")))
    }

    pub async fn create_schema(&mut self, create: &ast::CreateSchemaStmt) -> SqlResult<()> {
        refuse([(!create.schema_elts.is_empty(), "CREATE SCHEMA with elements")])?;
        create.authrole.iter().try_for_each(|role| self.check_role(role))?;
        let name =
            if create.schemaname.is_empty() { self.functions.session.user() } else { &create.schemaname }.to_owned();
        if let Err(error) = self.check_schema_name(&name) {
            return self.skip_or_fail(create.if_not_exists && error.state == SqlState::DUPLICATE_SCHEMA, error);
        }
        let database = self.scope.database;
        if self.catalog().database_by_oid(database).is_none() {
            return Err(sql_error!(INVALID_CATALOG_NAME, "the session's database has been dropped"));
        }
        self.rely_on(&[database]).await?;
        let oid = self.store.new_id().await?;
        self.editor.put(Schema { oid, database, name });
        Ok(())
    }

    pub async fn drop_schemas(&mut self, drop: &ast::DropStmt) -> SqlResult<()> {
        for name in name_parts(&drop.objects) {
            match self.user_schema(name) {
                Ok(oid) => {
                    self.lock(oid, Recall::Everyone).await?;
                    let mut relations = self.catalog().relations(self.scope.database);
                    relations.retain(|relation| relation.schema() == oid);
                    self.drop_contents(name, relations, drop.behavior() == DropBehavior::DropCascade).await?;
                    self.editor.remove(oid);
                }
                Err(error) => {
                    self.skip_or_fail(drop.missing_ok && error.state == SqlState::INVALID_SCHEMA_NAME, error)?
                }
            }
        }
        Ok(())
    }

    pub fn database_named(&self, name: &str) -> SqlResult<Oid> {
        let oid = self.catalog().database(name).map(|database| database.oid);
        oid.ok_or_else(|| sql_error!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"))
    }

    pub fn check_database_name(&self, name: &str) -> SqlResult<()> {
        self.database_named(name)
            .map_or(Ok(()), |_| Err(sql_error!(DUPLICATE_DATABASE, "database \"{name}\" already exists")))
    }

    pub async fn create_database(&mut self, create: &ast::CreatedbStmt) -> SqlResult<()> {
        for option in create.options.distinct_options()?.into_iter().filter(|option| option.value().is_some()) {
            self.check_database_option(option)?;
        }
        self.check_database_name(&create.dbname)?;
        let (database, public) = (self.store.new_id().await?, self.store.new_id().await?);
        self.editor.put(Database { oid: database, name: create.dbname.clone() });
        self.editor.put(Schema { oid: public, database, name: "public".into() });
        Ok(())
    }

    /// Accepts only what describes the one kind of database there is: empty, UTF8, in the C locale.
    fn check_database_option(&self, option: &ast::DefElem) -> SqlResult<()> {
        let (name, value) = (option.defname.as_str(), option.text()?);
        let letters = value.to_ascii_lowercase().replace(['-', '_'], "");
        match (name, letters.as_str()) {
            ("owner", _) => return self.check_role_name(&value),
            ("tablespace", _) => return check_tablespace(&value),
            ("template", "template0" | "template1")
            | ("encoding", "utf8" | "unicode" | "6")
            | ("locale" | "lc_collate" | "lc_ctype" | "builtin_locale", "c" | "posix" | "c.utf8")
            | ("locale_provider", "libc" | "builtin")
            | ("strategy", "wallog" | "filecopy") => return Ok(()),
            ("connection_limit", _) if value == "-1" => return Ok(()),
            ("allow_connections", _) if option.boolean()? => return Ok(()),
            ("is_template", _) if !option.boolean()? => return Ok(()),
            ("template", _) => drop(self.database_named(&value)?),
            _ => {}
        }
        Err(SqlError::unsupported(format_args!("CREATE DATABASE with {name} \"{value}\"")).at(option.location))
    }

    /// Waits for the transactions that use the database. Its idle sessions stay connected, and find it empty.
    pub async fn drop_database(&mut self, drop: &ast::DropdbStmt) -> SqlResult<()> {
        let oid = match self.database_named(&drop.dbname) {
            Ok(oid) if oid == self.scope.database => {
                return Err(sql_error!(OBJECT_IN_USE, "cannot drop the currently open database"));
            }
            Ok(oid) => oid,
            Err(error) => return self.skip_or_fail(drop.missing_ok, error),
        };
        let is_inside = |object: &&Object| matches!(object, Object::Schema(schema) if schema.database == oid);
        let schemas: Vec<_> = self.catalog().objects().filter(is_inside).map(Object::oid).collect();
        let relations = self.catalog().relations(oid);
        for container in [oid].into_iter().chain(schemas) {
            self.lock(container, Recall::Everyone).await?;
            self.editor.remove(container);
        }
        for relation in &relations {
            self.remove_relation(relation).await?;
        }
        Ok(())
    }
}
