//! `COMMENT ON`.

use std::sync::Arc;

use weft_catalog::{Address, Object};
use weft_parser::ast;
use weft_txn::Recall;
use weft_types::{SqlError, SqlResult};

use crate::ddl::{Ddl, required};

fn comment_of(object: &mut Object, Address { oid, slot }: Address) -> Option<&mut Option<String>> {
    let is_constraint = object.constraints().iter().any(|constraint| constraint.oid == oid);
    let is_trigger = object.triggers().iter().any(|trigger| trigger.oid == oid);
    let is_rule = object.rules().iter().any(|rule| rule.oid == oid);
    Some(match (slot, object) {
        (Some(slot), object) => &mut object.columns_mut().get_mut(slot)?.comment,
        (_, object) if object.oid() == oid => &mut object.meta_mut().comment,
        (_, object) if is_constraint => &mut object.constraints_mut().into_iter().find(|own| own.oid == oid)?.comment,
        (_, object) if is_trigger => &mut object.triggers_mut()?.iter_mut().find(|own| own.oid == oid)?.comment,
        (_, object) if is_rule => &mut object.rules_mut()?.iter_mut().find(|own| own.oid == oid)?.comment,
        (_, Object::Table(table)) => match table.policies.iter().position(|policy| policy.oid == oid) {
            Some(position) => &mut Arc::make_mut(table).policies[position].comment,
            None => &mut Arc::make_mut(table).index_mut(oid)?.comment,
        },
        _ => return None,
    })
}

impl Ddl<'_> {
    pub async fn comment(&mut self, comment: &ast::CommentStmt) -> SqlResult<()> {
        let address = self.locate(comment.objtype(), required(&comment.object)?)?;
        let mut object = self.object(address.oid)?;
        match &object {
            Object::Role(role) => self.require_can_manage(role, "alter")?,
            _ => self.require_owner(address.oid)?,
        }
        self.check_not_built_in(&object)?;
        self.lock(address.oid, Recall::Writers).await?;
        let text = comment_of(&mut object, address)
            .ok_or_else(|| SqlError::unsupported(format_args!("a comment on {}", self.describe(address))))?;
        *text = Some(comment.comment.clone()).filter(|text| !text.is_empty());
        self.editor.put(object);
        Ok(())
    }

    /// The system's schemas and roles are part of the program, and have no row to change.
    pub fn check_not_built_in(&self, object: &Object) -> SqlResult<()> {
        match object {
            Object::Schema(schema) if schema.is_system() => {}
            Object::Role(role) if role.name.starts_with("pg_") => {}
            _ => return Ok(()),
        }
        Err(SqlError::unsupported(format_args!("changing {}", self.describe(object.oid()))))
    }
}
