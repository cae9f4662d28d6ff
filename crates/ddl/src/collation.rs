//! `CREATE COLLATION`.

use weft_catalog::{DefinedCollation, Meta, Object};
use weft_parser::{OptionList, OptionValue, ast, name_parts};
use weft_types::{Collation, SqlResult, sql_error};

use crate::ddl::{Ddl, fail, items, refuse, required};

impl Ddl<'_> {
    pub async fn create_collation(&mut self, define: &ast::DefineStmt) -> SqlResult<()> {
        let ((schema, name), options) =
            (self.creation_place(&define.defnames).await?, define.definition.distinct_options()?);
        let (mut provider, mut locales, mut is_deterministic) = ('c', Vec::new(), true);
        for option in &options {
            match option.defname.as_str() {
                "from" if options.len() > 1 => fail!(SYNTAX_ERROR, "conflicting or redundant options"),
                "from" => {
                    let model =
                        self.catalog().collation_named(&self.scope, &name_parts(items(required(&option.arg)?)))?;
                    if model == Collation::DEFAULT {
                        fail!(INVALID_OBJECT_DEFINITION, "collation \"default\" cannot be copied");
                    }
                    let locale;
                    (provider, locale) = match (self.catalog().collation(model.oid()), model.name()) {
                        (Some(own), _) => (own.provider, own.locale.clone()),
                        (None, _) if model.is_bytewise() => ('c', "C".into()),
                        (None, "unicode") => ('i', "und".into()),
                        (None, name) => ('i', name.trim_end_matches("-x-icu").into()),
                    };
                    (locales, is_deterministic) = (vec![locale], model.is_deterministic());
                }
                "locale" | "lc_collate" | "lc_ctype" => locales.push(option.text()?.into_owned()),
                "provider" => {
                    provider = match option.text()?.to_ascii_lowercase().as_str() {
                        "libc" => 'c',
                        "icu" => 'i',
                        "builtin" => 'b',
                        other => fail!(INVALID_OBJECT_DEFINITION, "unrecognized collation provider: {other}"),
                    }
                }
                "deterministic" => is_deterministic = option.boolean()?,
                "rules" | "version" => refuse([(true, &format!("collation attribute \"{}\"", option.defname))])?,
                other => fail!(SYNTAX_ERROR, "collation attribute \"{other}\" not recognized"),
            }
        }
        let Some(locale) = locales.pop() else {
            fail!(INVALID_OBJECT_DEFINITION, "parameter \"locale\" must be specified")
        };
        refuse([
            (locales.iter().any(|other| *other != locale), "a collation with two locales"),
            (!is_deterministic && provider != 'i', "a nondeterministic collation with this provider"),
        ])?;
        let (oid, meta) = (self.new_id().await?, Meta::owned_by(self.scope.role));
        let collation = Collation::define(oid, &name, &locale, is_deterministic)?;
        let object = Object::from(DefinedCollation { oid, schema, name, meta, provider, locale, collation });
        if self.catalog().clash(&object).is_some() {
            let error = sql_error!(DUPLICATE_OBJECT, "collation \"{}\" already exists", object.name());
            return self.skip_or_fail(define.if_not_exists, error);
        }
        self.editor.put(object);
        Ok(())
    }
}
