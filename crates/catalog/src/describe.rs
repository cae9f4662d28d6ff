//! Names objects as PostgreSQL's messages do.

use itertools::Itertools;
use weft_types::{Oid, Type, quote_identifier};

use crate::{Address, Catalog, Object, Relation, Scope, TableKind};

impl Catalog {
    /// Such as `column a of table t`, with schemas where the search path does not lead to them.
    pub fn describe(&self, scope: &Scope, address: Address) -> String {
        let oid = address.oid;
        let Some(object) = self.whole_object(oid) else {
            let relation = self.relation(oid).map(|relation| self.describe_relation(scope, &relation));
            return relation.unwrap_or_else(|| format!("object {oid}"));
        };
        let whole = self.describe_object(scope, object);
        if let Some(column) = address.slot.and_then(|slot| object.columns().get(slot)) {
            return format!("column {} of {whole}", column.name);
        } else if oid == object.oid() {
            return whole;
        } else if let Some(index) = self.relation(oid) {
            return self.describe_relation(scope, &index);
        } else if let Some(ty) = self.type_by_oid(oid).filter(|_| self.is_type(oid)) {
            return format!("type {ty}");
        }
        let policies = if let Object::Table(table) = object { &table.policies[..] } else { &[] };
        let constraint = object.constraints().into_iter().find(|constraint| constraint.oid == oid);
        let trigger = object.triggers().iter().find(|trigger| trigger.oid == oid);
        let policy = policies.iter().find(|policy| policy.oid == oid);
        let default = object.columns().iter().find(|column| column.default_oid == oid);
        None.or(constraint.map(|constraint| format!("constraint {} on {whole}", constraint.name)))
            .or(trigger.map(|trigger| format!("trigger {} on {whole}", trigger.name)))
            .or(object.rules().iter().find(|rule| rule.oid == oid).map(|rule| format!("rule {} on {whole}", rule.name)))
            .or(policy.map(|policy| format!("policy {} on {whole}", policy.name)))
            .or(default.map(|column| format!("default value for column {} of {whole}", column.name)))
            .unwrap_or(whole)
    }

    fn describe_object(&self, scope: &Scope, object: &Object) -> String {
        let name = |schema| self.name_in_path(scope, schema, object.name());
        let side = |ty: Option<Type>| ty.map_or("NONE".into(), |ty| ty.to_string());
        match (object, self.relation(object.oid()), object.schema()) {
            (Object::Table(table), ..) if table.kind == TableKind::Composite => format!("type {}", name(table.schema)),
            (_, Some(relation), _) => self.describe_relation(scope, &relation),
            (Object::Routine(routine), ..) => {
                format!("function {}({})", name(routine.schema), routine.input_types().join(","))
            }
            (Object::Operator(operator), ..) => {
                format!("operator {}({},{})", operator.name, side(operator.left), operator.right)
            }
            (Object::Cast(cast), ..) => format!("cast from {} to {}", cast.source, cast.target),
            (Object::Extension(_), ..) | (.., None) => format!("{} {}", object.kind(), object.name()),
            (.., Some(schema)) => format!("{} {}", object.kind(), name(schema)),
        }
    }

    fn describe_relation(&self, scope: &Scope, relation: &Relation) -> String {
        format!("{} {}", relation.kind(), self.relation_name(scope, relation))
    }

    /// Quoted, and with its schema unless the search path leads to it.
    pub fn relation_name(&self, scope: &Scope, relation: &Relation) -> String {
        match self.find_relation(scope, None, relation.name()) {
            Some(found) if found.oid() == relation.oid() => quote_identifier(relation.name()).into(),
            _ => self.qualified_name(relation.schema(), relation.name()),
        }
    }

    fn name_in_path(&self, scope: &Scope, schema: Oid, name: &str) -> String {
        let is_searched = self.search_schemas(scope).contains(&schema);
        if is_searched { quote_identifier(name).into() } else { self.qualified_name(schema, name) }
    }

    pub fn qualified_name(&self, schema: Oid, name: &str) -> String {
        format!("{}.{}", quote_identifier(self.schema_name(schema)), quote_identifier(name))
    }
}
