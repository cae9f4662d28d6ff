//! Creates, alters and drops databases.

use std::sync::Arc;

use weft_catalog::{Database, Object, Schema};
use weft_parser::{OptionList, OptionValue, ast};
use weft_txn::Recall;
use weft_types::{Notice, Oid, SqlError, SqlResult, SqlState, sql_error};

use crate::ddl::{Ddl, fail, required};
use crate::options::check_tablespace;

/// Applies an option that both `CREATE` and `ALTER` have. Says whether it was one.
fn configure(database: &mut Database, option: &ast::DefElem) -> SqlResult<bool> {
    match option.defname.as_str() {
        "connection_limit" => database.connection_limit = crate::role::connection_limit(option)?,
        "allow_connections" => database.allows_connections = option.boolean()?,
        "is_template" => database.is_template = option.boolean()?,
        "tablespace" => check_tablespace(&option.text()?)?,
        _ => return Ok(false),
    }
    Ok(true)
}

impl Ddl<'_> {
    pub fn database_named(&self, name: &str) -> SqlResult<Oid> {
        let oid = self.catalog().database(name).map(|database| database.oid);
        oid.ok_or_else(|| sql_error!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"))
    }

    pub fn check_database_name(&self, name: &str) -> SqlResult<()> {
        self.database_named(name)
            .map_or(Ok(()), |_| Err(sql_error!(DUPLICATE_DATABASE, "database \"{name}\" already exists")))
    }

    pub fn require_can_create_databases(&self, action: &str) -> SqlResult<()> {
        match self.catalog().role_by_oid(self.scope.role) {
            Some(role) if role.is_superuser || role.can_create_databases => Ok(()),
            _ => fail!(INSUFFICIENT_PRIVILEGE, "permission denied to {action} database"),
        }
    }

    pub async fn create_database(&mut self, create: &ast::CreatedbStmt) -> SqlResult<()> {
        self.require_can_create_databases("create")?;
        let mut database = Database::new(self.new_id().await?, &create.dbname, self.scope.role);
        let mut template = String::from("template1");
        for option in create.options.distinct_options()?.into_iter().filter(|option| option.value().is_some()) {
            if option.defname == "template" {
                template = option.text()?.into();
            } else if option.defname == "owner" {
                database.meta.owner = self.role_named(&option.text()?)?;
            } else if !configure(&mut database, option)? {
                self.check_database_option(option)?;
            }
        }
        self.require_can_become(database.meta.owner)?;
        self.check_database_name(&create.dbname)?;
        // The two standard templates are empty, and so need not exist.
        if !matches!(&*template, "template0" | "template1") || self.catalog().database(&template).is_some() {
            return Box::pin(self.copy_database(&template, database)).await;
        }
        let public = Schema::public(self.new_id().await?, database.oid);
        self.editor.put(database);
        self.editor.put(public);
        Ok(())
    }

    async fn copy_database(&mut self, template: &str, database: Database) -> SqlResult<()> {
        let source = required(&self.catalog().database_by_oid(self.database_named(template)?).cloned())?.clone();
        if !source.is_template && !self.catalog().has_privileges_of(self.scope.role, source.meta.owner) {
            fail!(INSUFFICIENT_PRIVILEGE, "permission denied to copy database \"{template}\"");
        }
        let notices = weft_backup::copy_database(self.store, template, database).await?;
        self.notices.extend(notices.into_iter().map(|message| Notice::warning(SqlState::WARNING, message)));
        Ok(())
    }

    /// Accepts only what describes the one kind of database there is: UTF8, in the C locale.
    fn check_database_option(&self, option: &ast::DefElem) -> SqlResult<()> {
        let (name, value) = (option.defname.as_str(), option.text()?);
        let letters = value.to_ascii_lowercase().replace(['-', '_'], "");
        match (name, letters.as_str()) {
            ("encoding", "utf8" | "unicode" | "6")
            | ("locale" | "lc_collate" | "lc_ctype" | "builtin_locale", "c" | "posix" | "c.utf8")
            | ("locale_provider", "libc" | "builtin")
            | ("strategy", "wallog" | "filecopy") => Ok(()),
            _ => {
                Err(SqlError::unsupported(format_args!("CREATE DATABASE with {name} \"{value}\"")).at(option.location))
            }
        }
    }

    async fn take_database(&self, name: &str) -> SqlResult<Database> {
        let oid = self.database_named(name)?;
        self.take(oid, Recall::Writers).await?;
        required(&self.catalog().database_by_oid(oid).cloned()).cloned().map(Arc::unwrap_or_clone)
    }

    pub async fn alter_database(&mut self, alter: &ast::AlterDatabaseStmt) -> SqlResult<()> {
        let mut database = self.take_database(&alter.dbname).await?;
        for option in alter.options.distinct_options()? {
            if !configure(&mut database, option)? {
                fail!(SYNTAX_ERROR, "option \"{}\" not recognized", option.defname);
            }
        }
        if !database.allows_connections && database.oid == self.scope.database {
            fail!(INVALID_PARAMETER_VALUE, "cannot disallow connections for current database");
        }
        self.editor.put(database);
        Ok(())
    }

    pub async fn alter_database_setting(&mut self, alter: &ast::AlterDatabaseSetStmt) -> SqlResult<()> {
        let mut database = self.take_database(&alter.dbname).await?;
        let change = self.setting_change(required(&alter.setstmt)?)?;
        database.settings.retain(|(name, _)| !change.replaces(name));
        database.settings.extend(change.name.zip(change.value));
        self.editor.put(database);
        Ok(())
    }

    /// Waits for the transactions that use the database. Its idle sessions stay connected, and find it gone.
    pub async fn drop_database(&mut self, drop: &ast::DropdbStmt) -> SqlResult<()> {
        let oid = match self.database_named(&drop.dbname) {
            Ok(oid) if oid == self.scope.database => fail!(OBJECT_IN_USE, "cannot drop the currently open database"),
            Ok(oid) => oid,
            Err(error) => return self.skip_or_fail(drop.missing_ok, error),
        };
        if self.take_database(&drop.dbname).await?.is_template {
            fail!(WRONG_OBJECT_TYPE, "cannot drop a template database");
        }
        let inside: Vec<Oid> = self.catalog().objects_in(oid).into_iter().map(Object::oid).collect();
        for object in [oid].into_iter().chain(inside) {
            self.lock(object, Recall::Everyone).await?;
            self.remove_object(object).await?;
        }
        self.forget_default_privileges(|defaults| defaults.database == oid).await?;
        self.edit_roles(|role| role.settings.retain(|setting| setting.0 != oid)).await
    }
}
