use crate::{Label, SqlResult, Type, UserType, sql_error};

/// A value of an enum type.
#[derive(Clone, Copy, Debug)]
pub struct Enum {
    pub(crate) ty: UserType,
    pub(crate) rank: i64,
}

impl Enum {
    /// Every value of the type, in order.
    pub fn all(ty: Type) -> impl DoubleEndedIterator<Item = Enum> {
        let user = if let Type::User(user) = ty.base() { Some(user) } else { None };
        ty.labels().unwrap_or_default().iter().filter_map(move |label| Some(Enum { ty: user?, rank: label.rank }))
    }

    pub(crate) fn parse(ty: UserType, text: &str) -> SqlResult<Enum> {
        let label = Type::User(ty).labels().unwrap_or_default().iter().find(|label| label.name == text);
        label.map(|label| Enum { ty, rank: label.rank }).ok_or_else(|| {
            sql_error!(INVALID_TEXT_REPRESENTATION, "invalid input value for enum {}: \"{text}\"", Type::User(ty))
        })
    }

    /// `None` if this version of the type has no such label.
    pub(crate) fn from_rank(ty: UserType, rank: i64) -> Option<Enum> {
        Some(Enum { ty, rank }).filter(|value| value.find().is_some())
    }

    fn find(self) -> Option<&'static Label> {
        let labels = self.ty().labels()?;
        labels.binary_search_by_key(&self.rank, |label| label.rank).ok().map(|index| &labels[index])
    }

    pub fn ty(self) -> Type {
        Type::User(self.ty)
    }

    pub fn label(self) -> &'static str {
        &self.find().expect("a value is made only from a label of its type").name
    }
}
