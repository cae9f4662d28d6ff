//! Names any object for programs to read: `pg_identify_object`.

use itertools::Itertools;
use weft_catalog::{Address, Object, Relation};
use weft_functions::declare::Declarations;
use weft_functions::{columns, declare};
use weft_types::{Oid, Type, quote_identifier};

use crate::builtin::class;
use crate::lookup::Viewpoint;

columns!(Identified { r#type: Option<String>, schema: Option<String>, name: Option<String>, identity: Option<String> });

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["pg_identify_object"] (class: Oid, oid: Oid, number: i32) -> Identified, Stable cx = {
            let view = Viewpoint::of(cx)?;
            let slot = view.object(oid).and_then(|object| object.columns().iter().position(|column| number > 0 && i32::from(column.number) == number));
            let quoted = |name: &Option<String>| name.as_deref().map(|name| quote_identifier(name).into_owned());
            match Identity::of(&view, Address { oid, slot }) {
                Some(own) => Identified { schema: quoted(&own.listed_schema()), name: quoted(&own.name), r#type: Some(own.kind), identity: Some(own.text) },
                None => Identified { r#type: kind_in(class).map(str::to_owned), schema: None, name: None, identity: None },
            }
        };
    }
}

pub(crate) struct Identity {
    pub kind: String,
    pub schema: Option<String>,
    /// Only if it is enough to find the object in its schema.
    pub name: Option<String>,
    pub text: String,
    /// With `arguments`, its address as `pg_identify_object_as_address` gives it.
    pub names: Vec<String>,
    pub arguments: Vec<String>,
}

/// What is known of an object that does not exist.
fn kind_in(catalog: Oid) -> Option<&'static str> {
    let kinds =
        [(class::CLASS, "relation"), (class::PROC, "routine"), (class::TYPE, "type"), (class::NAMESPACE, "schema")];
    kinds.into_iter().find(|kind| kind.0 == catalog).map(|kind| kind.1)
}

/// With its schema, unless the standard names it.
fn qualified_type(view: &Viewpoint, ty: Type) -> String {
    if let Some(element) = ty.element().filter(|_| !ty.is_domain()) {
        return qualified_type(view, element) + "[]";
    }
    match view.whole_object(ty.oid()).and_then(Object::schema) {
        Some(schema) => view.qualified_name(schema, ty.name()),
        None if ty.to_string() != ty.name() || matches!(ty, Type::Numeric | Type::Interval | Type::Bit) => {
            ty.to_string()
        }
        None => format!("pg_catalog.{ty}"),
    }
}

/// The kind and name of a constraint, trigger, rule or policy.
fn part(whole: &Object, oid: Oid) -> Option<(&'static str, &str)> {
    let (constraint, policies) = match whole {
        Object::Table(table) => ("table constraint", &table.policies[..]),
        _ => ("domain constraint", &[][..]),
    };
    let mut parts = (whole.constraints().into_iter().map(|own| (own.oid, constraint, own.name.as_str())))
        .chain(whole.triggers().iter().map(|own| (own.oid, "trigger", own.name.as_str())))
        .chain(whole.rules().iter().map(|own| (own.oid, "rule", own.name.as_str())))
        .chain(policies.iter().map(|own| (own.oid, "policy", own.name.as_str())))
        .chain(if let Object::View(view) = whole { Some((view.rule_oid, "rule", "_RETURN")) } else { None });
    parts.find(|own| own.0 == oid).map(|own| (own.1, own.2))
}

impl Identity {
    fn named(kind: &str, schema: Option<&str>, name: &str) -> Identity {
        let names = schema.into_iter().chain([name]).map(str::to_owned).collect_vec();
        let text = names.iter().map(|part| quote_identifier(part)).join(".");
        let (schema, name) = (schema.map(str::to_owned), Some(name.to_owned()));
        Identity { kind: kind.into(), schema, name, text, names, arguments: Vec::new() }
    }

    /// The schema that its own catalog gives, and not that of its table.
    pub fn listed_schema(&self) -> Option<String> {
        self.schema.clone().filter(|_| !matches!(&*self.kind, "trigger" | "rule" | "policy" | "default value"))
    }

    /// Something of this object that has a name of its own.
    fn with_part(mut self, kind: &str, name: &str, text: impl FnOnce(&str, &str) -> String) -> Identity {
        self.names.push(name.into());
        Identity { kind: kind.into(), name: None, text: text(&self.text, &quote_identifier(name)), ..self }
    }

    pub fn of(view: &Viewpoint, Address { oid, slot }: Address) -> Option<Identity> {
        let whole = view.whole_object(oid)?;
        let schema = whole.schema().map(|schema| view.schema_name(schema));
        let schema = schema.map(|name| if name.starts_with("pg_temp_") { "pg_temp" } else { name });
        let own = Identity::named(whole.kind(), schema, whole.name());
        let types = |types: &mut dyn Iterator<Item = Type>| types.map(|ty| qualified_type(view, ty)).collect_vec();
        let overload = |own: Identity, stem: &str, arguments: Vec<String>| Identity {
            name: None,
            text: format!("{stem}({})", arguments.join(",")),
            arguments,
            ..own
        };
        if let Some(column) = slot.and_then(|slot| whole.columns().get(slot)) {
            let (kind, name) = (format!("{} column", own.kind), own.name.clone());
            return Some(Identity {
                name,
                ..own.with_part(&kind, &column.name, |whole, part| format!("{whole}.{part}"))
            });
        } else if let Some(column) = whole.columns().iter().find(|column| column.default_oid == oid) {
            return Some(own.with_part("default value", &column.name, |whole, part| format!("for {whole}.{part}")));
        } else if let Some((kind, name)) = part(whole, oid) {
            return Some(own.with_part(kind, name, |whole, part| format!("{part} on {whole}")));
        } else if let Some(index @ Relation::Index(..)) = view.relation(oid) {
            return Some(Identity::named("index", schema, index.name()));
        } else if let Some(ty) = view.type_by_oid(oid).filter(|_| view.is_type(oid)) {
            let text = qualified_type(view, ty);
            let name =
                ty.element().filter(|_| !ty.is_domain()).map_or(ty.name().to_owned(), |own| format!("_{}", own.name()));
            return Some(Identity { names: vec![text.clone()], text, ..Identity::named("type", schema, &name) });
        }
        Some(match whole {
            Object::Routine(routine) => {
                let stem = own.text.clone();
                overload(own, &stem, types(&mut routine.input_types()))
            }
            Object::Operator(operator) => {
                let left = operator.left.map_or("NONE".into(), |ty| qualified_type(view, ty));
                let stem = format!("{}.{}", quote_identifier(schema?), operator.name);
                overload(own, &stem, vec![left, qualified_type(view, operator.right)])
            }
            Object::Cast(cast) => {
                let [source, target] = [cast.source, cast.target].map(|ty| qualified_type(view, ty));
                let text = format!("({source} AS {target})");
                Identity { name: None, text, names: vec![source], arguments: vec![target], ..own }
            }
            Object::Extension(extension) => Identity::named("extension", None, &extension.name),
            _ => own,
        })
    }
}
