//! Defines rewrite rules. The binder applies them.

use weft_catalog::{Relation, Rule, RuleEvent, StoredSql};
use weft_parser::ast::{self, AlterTableType, CmdType, ObjectType};
use weft_parser::{MentionKind, NodeEnum};
use weft_txn::Recall;
use weft_types::{Oid, SqlResult};

use crate::ddl::{Ddl, fail, refuse, required, wrong_kind};

impl Ddl<'_> {
    pub async fn create_rule(&mut self, create: &ast::RuleStmt) -> SqlResult<()> {
        let (relation, name) = (self.resolve(required(&create.relation)?)?, create.rulename.clone());
        match &relation {
            Relation::Table(table) => refuse([(table.is_materialized(), "a rule on a materialized view")])?,
            Relation::View(_) => {}
            Relation::System(_) => return Err(wrong_kind(&relation, "table")),
            _ => fail!(WRONG_OBJECT_TYPE, "relation \"{}\" cannot have rules", relation.name()),
        }
        self.take(relation.oid(), Recall::Everyone).await?;
        let event = match (create.event(), &relation) {
            (CmdType::CmdInsert, _) => RuleEvent::Insert,
            (CmdType::CmdUpdate, _) => RuleEvent::Update,
            (CmdType::CmdDelete, _) => RuleEvent::Delete,
            (_, Relation::Table(table)) => {
                fail!(WRONG_OBJECT_TYPE, "relation \"{}\" cannot have ON SELECT rules", table.name)
            }
            _ => fail!(FEATURE_NOT_SUPPORTED, "an ON SELECT rule is not supported: use CREATE OR REPLACE VIEW"),
        };
        if name == "_RETURN" {
            fail!(INVALID_OBJECT_DEFINITION, "non-view rule for \"{}\" must not be named \"_RETURN\"", relation.name());
        }
        let definition = self.stored_rule(create)?;
        let is_row = |own: &weft_parser::Mention| {
            matches!(own.kind, MentionKind::Column { .. }) && matches!(&*own.parts[0].0, "old" | "new")
        };
        let mut rule = Rule {
            oid: self.new_id().await?,
            event,
            is_instead: create.instead,
            has_condition: create.where_clause.is_some(),
            names_row: create.where_clause.is_some() || weft_parser::mentions(&definition.text)?.iter().any(is_row),
            enabled: 'O',
            definition,
            comment: None,
            name,
        };
        match relation.rules().iter().find(|old| old.name == rule.name) {
            Some(old) if create.replace => {
                (rule.oid, rule.enabled, rule.comment) = (old.oid, old.enabled, old.comment.clone())
            }
            Some(old) => {
                fail!(DUPLICATE_OBJECT, "rule \"{}\" for relation \"{}\" already exists", old.name, relation.name())
            }
            None => {}
        }
        self.edit_rules(relation.oid(), |rules| {
            rules.retain(|old| old.oid != rule.oid);
            rules.push(rule);
        })
    }

    fn stored_rule(&self, create: &ast::RuleStmt) -> SqlResult<StoredSql> {
        let unnamed = ast::RuleStmt { rulename: "r".into(), replace: false, ..create.clone() };
        self.stored_statement(&weft_parser::deparse_statement(NodeEnum::RuleStmt(Box::new(unnamed)))?)
    }

    /// Keeps them in order of name.
    pub fn edit_rules(&mut self, relation: Oid, edit: impl FnOnce(&mut Vec<Rule>)) -> SqlResult<()> {
        let mut object = self.object(relation)?;
        if let Some(rules) = object.rules_mut() {
            edit(rules);
            rules.sort_by(|a, b| a.name.cmp(&b.name));
        }
        self.editor.put(object);
        Ok(())
    }

    pub fn rename_rule(&mut self, relation: &Relation, old: &str, new: &str) -> SqlResult<()> {
        if old == "_RETURN" {
            fail!(INVALID_OBJECT_DEFINITION, "renaming an ON SELECT rule is not allowed");
        }
        let oid = self.locate_part(ObjectType::ObjectRule, relation, old)?.oid;
        if new == "_RETURN" || relation.rules().iter().any(|rule| rule.name == new) {
            fail!(DUPLICATE_OBJECT, "rule \"{new}\" for relation \"{}\" already exists", relation.name());
        }
        self.edit_rules(oid, |rules| {
            rules.iter_mut().filter(|rule| rule.oid == oid).for_each(|rule| rule.name = new.into())
        })
    }

    pub fn enable_rule(&mut self, relation: &Relation, command: &ast::AlterTableCmd) -> SqlResult<()> {
        let oid = self.locate_part(ObjectType::ObjectRule, relation, &command.name)?.oid;
        let enabled = match command.subtype() {
            AlterTableType::AtEnableRule => 'O',
            AlterTableType::AtEnableAlwaysRule => 'A',
            _ => 'D',
        };
        self.edit_rules(oid, |rules| {
            rules.iter_mut().filter(|rule| rule.oid == oid).for_each(|rule| rule.enabled = enabled)
        })
    }
}
