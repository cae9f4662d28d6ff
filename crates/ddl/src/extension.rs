//! Extensions are part of the program. Creating one records that a database uses it, and in which schema.

use weft_catalog::{Extension, Meta, Privileges};
use weft_functions::{AVAILABLE_EXTENSIONS, AvailableExtension};
use weft_parser::{OptionList, OptionValue, ast};
use weft_types::{SqlResult, sql_error};

use crate::ddl::{Ddl, fail};

fn find(name: &str, options: &[&ast::DefElem]) -> SqlResult<&'static AvailableExtension> {
    let Some(found) = AVAILABLE_EXTENSIONS.iter().find(|extension| extension.name == name) else {
        fail!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" is not available");
    };
    match options.iter().find(|option| option.defname == "new_version").map(|option| option.text()).transpose()? {
        Some(version) if version != found.version => {
            fail!(INVALID_PARAMETER_VALUE, "extension \"{name}\" has no version \"{version}\"")
        }
        _ => Ok(found),
    }
}

impl Ddl<'_> {
    fn has_extension(&self, extension: &AvailableExtension) -> bool {
        extension.is_installed || self.catalog().extension(self.scope.database, extension.name).is_some()
    }

    pub async fn create_extension(&mut self, create: &ast::CreateExtensionStmt) -> SqlResult<()> {
        let (name, options, database) =
            (create.extname.clone(), create.options.distinct_options()?, self.scope.database);
        let extension = find(&name, &options)?;
        if self.has_extension(extension) {
            return self.skip_or_fail(
                create.if_not_exists,
                sql_error!(DUPLICATE_OBJECT, "extension \"{name}\" already exists"),
            );
        } else if self.require(database, Privileges::CREATE).is_err() {
            return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied to create extension \"{name}\"")
                .hint("Must have CREATE privilege on current database to create this extension."));
        }
        let schema = match options.iter().find(|option| option.defname == "schema") {
            Some(option) => self.schema_named(&option.text()?)?,
            None => self.creation_schema(None, &name).await?,
        };
        let meta = Meta { comment: Some(extension.comment.into()), ..Meta::owned_by(self.scope.role) };
        let (oid, version) = (self.new_id().await?, extension.version.into());
        self.editor.put(Extension { oid, database, schema, name, meta, version });
        Ok(())
    }

    pub async fn update_extension(&mut self, alter: &ast::AlterExtensionStmt) -> SqlResult<()> {
        let extension = find(&alter.extname, &alter.options.distinct_options()?)?;
        let AvailableExtension { name, version, .. } = extension;
        if !self.has_extension(extension) {
            fail!(UNDEFINED_OBJECT, "extension \"{name}\" does not exist");
        }
        self.notice(format!("version \"{version}\" of extension \"{name}\" is already installed"));
        Ok(())
    }
}
