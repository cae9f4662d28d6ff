//! Types that the catalog defines, and the shapes of anonymous records.
//!
//! A definition is immutable and interned for the life of the process, so a [`Type`] stays a small copyable value that
//! needs no catalog to be read, printed or sent to another node. Altering a type makes another version of it.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{LazyLock, OnceLock, PoisonError, RwLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::sql_type::Facts;
use crate::{Category, Collation, NO_TYPMOD, Oid, SqlResult, Type, Typmod, quote_identifier, sql_error};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeDefinition {
    pub oid: Oid,
    pub array_oid: Oid,
    pub name: String,
    pub kind: TypeKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TypeKind {
    /// In the order of their ranks.
    Enum(Vec<Label>),
    /// Its constraints are the catalog's to check: see [`CatalogLookup`](crate::CatalogLookup).
    Domain {
        base: Type,
        typmod: Typmod,
        collation: Collation,
    },
    Composite(Vec<Field>),
    Range {
        subtype: Type,
        multirange_oid: Oid,
        multirange_array_oid: Oid,
        multirange_name: String,
    },
    /// Made by [`Type::multirange`].
    Multirange {
        range: Type,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub oid: Oid,
    pub name: String,
    /// What is stored and compared. It never changes, so adding or renaming a label rewrites no rows.
    pub rank: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub typmod: Typmod,
    /// Its place in the stored form, which stays when other fields are dropped.
    pub slot: u16,
}

impl Label {
    /// Puts a new label before the one at `position`, or last.
    pub fn insert(labels: &mut Vec<Label>, position: usize, oid: Oid, name: String) -> SqlResult<()> {
        const SPACING: i64 = 1 << 44;
        let rank = match (position.checked_sub(1).map(|before| &labels[before]), labels.get(position)) {
            (None, None) => Some(0),
            (Some(last), None) => last.rank.checked_add(SPACING),
            (None, Some(first)) => first.rank.checked_sub(SPACING),
            // Labels tend to be added again and again at one place, so most of the gap is left beside the older one.
            (Some(before), Some(after)) => {
                let gap = after.rank - before.rank;
                let step = (gap / 8).max(1);
                (gap > 1).then_some(if before.oid > after.oid { before.rank + step } else { after.rank - step })
            }
        };
        let rank = rank.ok_or_else(|| sql_error!(PROGRAM_LIMIT_EXCEEDED, "no room for enum label \"{name}\" there"))?;
        labels.insert(position, Label { oid, name, rank });
        Ok(())
    }
}

struct Interned {
    definition: TypeDefinition,
    encoded: &'static [u8],
    facts: Facts,
    array_facts: Facts,
    height: usize,
    as_type: OnceLock<Type>,
}

/// One version of a [`TypeDefinition`].
#[derive(Clone, Copy)]
pub struct UserType(&'static Interned);

static INTERNED: LazyLock<RwLock<HashMap<&'static [u8], UserType>>> = LazyLock::new(RwLock::default);

impl UserType {
    fn find(encoded: &[u8]) -> Option<UserType> {
        INTERNED.read().unwrap_or_else(PoisonError::into_inner).get(encoded).copied()
    }

    fn intern(definition: TypeDefinition) -> UserType {
        let encoded = postcard::to_stdvec(&definition).expect("definitions can be serialized");
        if let Some(known) = UserType::find(&encoded) {
            return known;
        }
        let mut interned = INTERNED.write().unwrap_or_else(PoisonError::into_inner);
        let encoded: &[u8] = encoded.leak();
        *interned.entry(encoded).or_insert_with(|| {
            let (facts, array_facts) = definition.facts();
            let height = definition.parts().map(Type::height).max().unwrap_or(0) + 1;
            let as_type = OnceLock::new();
            UserType(Box::leak(Box::new(Interned { definition, encoded, facts, array_facts, height, as_type })))
        })
    }

    pub(crate) fn encoded(self) -> &'static [u8] {
        self.0.encoded
    }

    pub(crate) fn decode(encoded: &[u8]) -> Option<UserType> {
        UserType::find(encoded).or_else(|| postcard::from_bytes(encoded).ok().map(UserType::intern))
    }

    pub(crate) fn facts(self) -> &'static Facts {
        &self.0.facts
    }

    pub(crate) fn array_facts(self) -> &'static Facts {
        &self.0.array_facts
    }

    pub(crate) fn as_static(self) -> &'static Type {
        self.0.as_type.get_or_init(|| Type::User(self))
    }

    pub(crate) fn is_anonymous(self) -> bool {
        self.oid == Type::Record.oid()
    }
}

impl TypeDefinition {
    fn facts(&self) -> (Facts, Facts) {
        let (length, category) = match self.kind {
            TypeKind::Enum(_) => (4, Category::Enum),
            TypeKind::Domain { base, .. } => (base.length(), base.category()),
            TypeKind::Composite(_) if self.oid == Type::Record.oid() => (-1, Category::Pseudo),
            TypeKind::Composite(_) => (-1, Category::Composite),
            TypeKind::Range { .. } | TypeKind::Multirange { .. } => (-1, Category::Range),
        };
        let (name, sql_name) = (&*self.name.clone().leak(), &*quote_identifier(&self.name).into_owned().leak());
        let array = Facts {
            oid: self.array_oid,
            array_oid: 0,
            name: format!("_{name}").leak(),
            sql_name: format!("{sql_name}[]").leak(),
            length: -1,
            category: Category::Array,
        };
        (Facts { oid: self.oid, array_oid: self.array_oid, name, sql_name, length, category }, array)
    }

    fn parts(&self) -> impl Iterator<Item = Type> {
        let (only, fields) = match &self.kind {
            TypeKind::Enum(_) => (None, &[][..]),
            TypeKind::Composite(fields) => (None, &fields[..]),
            TypeKind::Domain { base: part, .. }
            | TypeKind::Range { subtype: part, .. }
            | TypeKind::Multirange { range: part } => (Some(*part), &[][..]),
        };
        only.into_iter().chain(fields.iter().map(|field| field.ty))
    }
}

impl Deref for UserType {
    type Target = TypeDefinition;

    #[inline]
    fn deref(&self) -> &TypeDefinition {
        &self.0.definition
    }
}

impl PartialEq for UserType {
    fn eq(&self, other: &UserType) -> bool {
        std::ptr::eq(self.0, other.0) || (self.oid == other.oid && !self.is_anonymous())
    }
}

impl Eq for UserType {}

impl fmt::Debug for UserType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Type {
    pub fn define(definition: TypeDefinition) -> Type {
        Type::User(UserType::intern(definition))
    }

    /// An anonymous record of known shape.
    pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Type)>) -> Type {
        let field = |((name, ty), slot): ((&str, Type), u16)| Field { name: name.into(), ty, typmod: NO_TYPMOD, slot };
        Type::record_of(fields.into_iter().zip(0..).map(field).collect())
    }

    /// Like [`Type::record`], for fields that have modifiers.
    pub fn record_of(fields: Vec<Field>) -> Type {
        let array_oid = Type::Record.array().map_or(0, Type::oid);
        let (oid, name) = (Type::Record.oid(), Type::Record.name().into());
        Type::define(TypeDefinition { oid, array_oid, name, kind: TypeKind::Composite(fields) })
    }

    #[inline]
    pub fn definition(self) -> Option<&'static TypeDefinition> {
        if let Type::User(user) = self { Some(&user.0.definition) } else { None }
    }

    /// Tells apart the versions of one type, within this process.
    pub fn version(self) -> usize {
        if let Type::User(user) = self.scalar() { std::ptr::from_ref(user.0).addr() } else { 0 }
    }

    /// The type under all domains.
    #[inline]
    pub fn base(mut self) -> Type {
        while let Some(TypeDefinition { kind: TypeKind::Domain { base, .. }, .. }) = self.definition() {
            self = *base;
        }
        self
    }

    /// The modifier that goes with [`Type::base`], for a value of this type with `typmod`.
    pub fn base_typmod(self, typmod: Typmod) -> Typmod {
        match self.definition() {
            Some(&TypeDefinition { kind: TypeKind::Domain { base, typmod, .. }, .. }) => base.base_typmod(typmod),
            _ => typmod,
        }
    }

    #[inline]
    pub fn is_domain(self) -> bool {
        matches!(self.definition(), Some(TypeDefinition { kind: TypeKind::Domain { .. }, .. }))
    }

    pub fn labels(self) -> Option<&'static [Label]> {
        if let TypeKind::Enum(labels) = &self.base().definition()?.kind { Some(labels) } else { None }
    }

    pub fn fields(self) -> Option<&'static [Field]> {
        if let TypeKind::Composite(fields) = &self.base().definition()?.kind { Some(fields) } else { None }
    }

    pub fn is_record(self) -> bool {
        self == Type::Record || self.fields().is_some()
    }

    /// The multirange of a range type.
    pub fn multirange(self) -> Option<Type> {
        let Some(TypeKind::Range { multirange_oid, multirange_array_oid, multirange_name, .. }) =
            self.definition().map(|definition| &definition.kind)
        else {
            return crate::RANGE_TYPES.iter().find(|types| types.0 == self).map(|types| types.2);
        };
        let (oid, array_oid, name) = (*multirange_oid, *multirange_array_oid, multirange_name.clone());
        Some(Type::define(TypeDefinition { oid, array_oid, name, kind: TypeKind::Multirange { range: self } }))
    }

    /// The types of which this one is directly made.
    pub fn parts(self) -> impl Iterator<Item = Type> {
        self.element().into_iter().chain(self.definition().into_iter().flat_map(TypeDefinition::parts))
    }

    /// How deeply users' types are nested in this one.
    pub fn height(self) -> usize {
        if let Type::User(user) = self.scalar() { user.0.height } else { 0 }
    }

    pub fn mentions(self, oid: Oid) -> bool {
        self.oid() == oid || self.parts().any(|part| part.mentions(oid))
    }

    /// This type, with `new` wherever it holds another version of it.
    pub fn replacing(self, new: Type) -> Type {
        match self {
            _ if self == new => new,
            _ if !self.mentions(new.oid()) => self,
            Type::Array(element) => element.ty().replacing(new).array().unwrap_or(self),
            Type::User(user) => {
                let mut definition = (*user).clone();
                match &mut definition.kind {
                    TypeKind::Enum(_) => {}
                    TypeKind::Composite(fields) => fields.iter_mut().for_each(|f| f.ty = f.ty.replacing(new)),
                    TypeKind::Domain { base: part, .. }
                    | TypeKind::Range { subtype: part, .. }
                    | TypeKind::Multirange { range: part } => *part = part.replacing(new),
                }
                Type::define(definition)
            }
            _ => self,
        }
    }
}

/// A type is written as its OID, and a user's also with its definition.
impl Serialize for Type {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let definition = if let Type::User(user) = self.scalar() { user.encoded() } else { &[] };
        (self.oid(), definition).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Type, D::Error> {
        let (oid, definition) = <(Oid, Vec<u8>)>::deserialize(deserializer)?;
        let ty = match definition[..] {
            [] => Type::from_oid(oid),
            _ => UserType::decode(&definition)
                .and_then(|user| if user.oid == oid { Some(Type::User(user)) } else { Type::User(user).array() }),
        };
        ty.ok_or_else(|| serde::de::Error::custom("damaged type"))
    }
}
