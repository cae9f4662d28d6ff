//! Names a function to another node. Writing one fails unless it gives the same there, with no session and no catalog.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use weft_types::{Category, Type};

use crate::{CastContext, Function, Syntax, Volatility, cast_in, function};

#[derive(Serialize, Deserialize)]
struct Reference {
    /// With its name, in case the other node numbers its declarations otherwise. `None` for a derived cast.
    declaration: Option<(u32, String)>,
    is_explicit: bool,
    args: Vec<Type>,
    returns: Type,
}

impl Reference {
    fn resolve(&self) -> Option<&'static Function> {
        let Some((id, name)) = &self.declaration else {
            let context = if self.is_explicit { CastContext::Explicit } else { CastContext::Assignment };
            return cast_in(*self.args.first()?, self.returns, context)?.function;
        };
        function(*id).filter(|declared| declared.name == name).map(|declared| declared.typed(&self.args, self.returns))
    }
}

impl Function {
    /// Of the stable ones, casts and those of times need only the style, which travels too.
    fn needs_session(&self) -> bool {
        let mut types = self.args.iter().chain([&self.returns]);
        let needs_catalog = types.clone().any(|ty| ty.contains(|part| part.is_domain() || part.reg_kind().is_some()));
        let is_styled = self.syntax == Syntax::Cast || types.any(|ty| ty.category() == Category::DateTime);
        needs_catalog || self.volatility > if is_styled { Volatility::Stable } else { Volatility::Immutable }
    }
}

impl Serialize for Function {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reference = |is_explicit| Reference {
            declaration: function(self.origin).map(|declared| (declared.id, declared.name.into())),
            is_explicit,
            args: self.args.clone(),
            returns: self.returns,
        };
        let found = [false, true].map(reference).into_iter().find(|reference| reference.resolve() == Some(self));
        found
            .filter(|_| !self.needs_session())
            .ok_or_else(|| ser::Error::custom("it runs only here"))?
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for &'static Function {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<&'static Function, D::Error> {
        Reference::deserialize(deserializer)?.resolve().ok_or_else(|| de::Error::custom("the function is not known"))
    }
}
