//! Defines event triggers, and tells which statements fire them. The session fires them.

use std::sync::Arc;

use weft_catalog::{Callee, EventTrigger, Meta, Object, SchemaEvent};
use weft_parser::ast::{self, ObjectType};
use weft_parser::{NodeEnum, OptionList, OptionValue, Parsed, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, Type, sql_error};

use crate::ddl::{Ddl, fail, refuse};

const VERBS: [&str; 9] = ["CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE", "REFRESH", "REINDEX", "IMPORT"];

/// Commands on what all databases share, and on event triggers themselves, fire none.
fn is_exempt(tag: &str) -> bool {
    [" DATABASE", " ROLE", " TABLESPACE", " SYSTEM", " EVENT TRIGGER"].iter().any(|kind| tag.ends_with(kind))
}

fn is_definition(tag: &str) -> bool {
    matches!(tag, "SELECT INTO" | "SECURITY LABEL") || tag.split(' ').next().is_some_and(|verb| VERBS.contains(&verb))
}

/// Whether event triggers hear of the statement, whose command tag is `tag`.
pub fn fires_event_triggers(parsed: &Parsed, tag: &str) -> bool {
    let kind = match &parsed.node.node {
        Some(NodeEnum::CommentStmt(comment)) => comment.objtype(),
        Some(NodeEnum::GrantStmt(grant)) => grant.objtype(),
        _ => return is_definition(tag) && !is_exempt(tag),
    };
    !matches!(kind, ObjectType::ObjectDatabase | ObjectType::ObjectRole | ObjectType::ObjectEventTrigger)
}

fn filter_tags(filters: &[ast::Node]) -> SqlResult<Vec<String>> {
    let mut tags = Vec::new();
    for filter in filters.options() {
        if filter.defname != "tag" {
            fail!(SYNTAX_ERROR, "unrecognized filter variable \"{}\"", filter.defname);
        } else if !tags.is_empty() {
            fail!(SYNTAX_ERROR, "filter variable \"tag\" specified more than once");
        }
        let Some(NodeEnum::List(list)) = filter.value() else { continue };
        for written in name_parts(&list.items) {
            let tag = written.to_ascii_uppercase();
            if !is_definition(&tag) {
                fail!(SYNTAX_ERROR, "filter value \"{written}\" not recognized for filter variable \"tag\"");
            } else if is_exempt(&tag) {
                fail!(FEATURE_NOT_SUPPORTED, "event triggers are not supported for {written}");
            }
            tags.push(tag);
        }
    }
    Ok(tags)
}

impl Ddl<'_> {
    pub async fn create_event_trigger(&mut self, create: &ast::CreateEventTrigStmt) -> SqlResult<()> {
        let (name, event) = (create.trigname.clone(), create.eventname.as_str());
        if !self.is_superuser() {
            return Err(sql_error!(INSUFFICIENT_PRIVILEGE, "permission denied to create event trigger \"{name}\"")
                .hint("Must be superuser to create an event trigger."));
        }
        refuse([(matches!(event, "login" | "table_rewrite"), &format!("an event trigger on {event}"))])?;
        let Some(event) = SchemaEvent::ALL.into_iter().find(|own| own.name() == event) else {
            fail!(SYNTAX_ERROR, "unrecognized event name \"{event}\"");
        };
        let tags = filter_tags(&create.whenclause)?;
        self.check_event_trigger_is_new(&name)?;
        let function = match self.exact_callee(&create.funcname, &[])? {
            (Callee::Routine(oid), function) if function.returns == Type::EventTrigger => oid,
            (_, other) => fail!(INVALID_OBJECT_DEFINITION, "function {} must return type event_trigger", other.name),
        };
        let (oid, database, meta) = (self.new_id().await?, self.scope.database, Meta::owned_by(self.scope.role));
        self.editor.put(EventTrigger { oid, database, name, meta, event, tags, function, enabled: 'O' });
        Ok(())
    }

    pub fn locate_event_trigger(&self, name: &str) -> SqlResult<Oid> {
        let found = self.catalog().event_triggers(self.scope.database).find(|own| own.name == name);
        found.map(|own| own.oid).ok_or_else(|| sql_error!(UNDEFINED_OBJECT, "event trigger \"{name}\" does not exist"))
    }

    fn check_event_trigger_is_new(&self, name: &str) -> SqlResult<()> {
        match self.locate_event_trigger(name) {
            Ok(_) => fail!(DUPLICATE_OBJECT, "event trigger \"{name}\" already exists"),
            Err(_) => Ok(()),
        }
    }

    async fn edit_event_trigger(&mut self, oid: Oid, edit: impl FnOnce(&mut EventTrigger)) -> SqlResult<()> {
        self.take(oid, Recall::Writers).await?;
        if let Object::EventTrigger(trigger) = self.object(oid)? {
            let mut trigger = Arc::unwrap_or_clone(trigger);
            edit(&mut trigger);
            self.editor.put(trigger);
        }
        Ok(())
    }

    pub async fn alter_event_trigger(&mut self, alter: &ast::AlterEventTrigStmt) -> SqlResult<()> {
        let (oid, enabled) = (self.locate_event_trigger(&alter.trigname)?, alter.tgenabled.chars().next());
        self.edit_event_trigger(oid, |trigger| trigger.enabled = enabled.unwrap_or('O')).await
    }

    pub async fn rename_event_trigger(&mut self, node: &ast::Node, name: &str) -> SqlResult<()> {
        let oid = self.locate(ObjectType::ObjectEventTrigger, node)?.oid;
        self.check_event_trigger_is_new(name)?;
        self.edit_event_trigger(oid, |trigger| trigger.name = name.into()).await
    }
}
