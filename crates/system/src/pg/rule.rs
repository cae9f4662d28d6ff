//! Rewrite rules, among which PostgreSQL counts the query of each view.

use weft_catalog::{Object, Rule};
use weft_types::{Oid, quote_identifier};

use crate::lookup::Viewpoint;
use crate::table::Table;

pub(super) fn rules(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        if let (Object::View(own), true) = (object, out.has("oid")) {
            out.push(row![
                oid: own.rule_oid, rulename: "_RETURN", ev_class: own.oid, ev_type: '1', ev_enabled: 'O', is_instead: true,
                ev_qual: "<>", ev_action: &own.query.text,
            ]);
        }
        for rule in object.rules() {
            out.push_known(row![
                oid: rule.oid, rulename: &rule.name, ev_class: object.oid(), ev_type: rule.event as u8, ev_enabled: rule.enabled,
                is_instead: rule.is_instead, ev_qual: "<>", ev_action: &rule.definition.text, tablename: object.name(),
                schemaname: view.schema_name(object.schema().unwrap_or_default()), definition: printed(rule),
            ]);
        }
    }
}

fn printed(rule: &Rule) -> String {
    let rest = rule.definition.text.split_once(" AS ").map_or("", |parts| parts.1);
    format!("CREATE RULE {} AS\n    {rest};", quote_identifier(&rule.name))
}

impl Viewpoint {
    pub fn rule_definition(&self, oid: Oid, is_pretty: bool) -> Option<String> {
        let holder = self.whole_object(oid)?;
        let Some(own) = self.view(holder.oid()).filter(|own| own.rule_oid == oid) else {
            return holder.rules().iter().find(|rule| rule.oid == oid).map(printed);
        };
        let (name, query) = (self.qualified_name(own.schema, &own.name), self.view_definition(own.oid, is_pretty)?);
        Some(format!("CREATE RULE \"_RETURN\" AS\n    ON SELECT TO {name} DO INSTEAD {query}"))
    }
}
