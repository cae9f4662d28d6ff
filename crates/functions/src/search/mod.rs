//! Full-text search. A document is cut into [`tokens`], of which a language's dictionaries make lexemes.

mod document;
mod headline;
mod json;
mod language;
mod matching;
mod query;
mod rank;
mod rewrite;
mod tokens;
mod vector;

pub use document::document_vector;
use weft_types::search::{Language, Query};
use weft_types::{RegKind, SqlResult, Type, Value, sql_error};

use crate::declare::{Argument, Typed};
use crate::registry::Declarations;
use crate::{Body, Context, Function, Volatility};

/// The functions whose first argument, a configuration, may be left to a setting.
const CONFIGURED: [&str; 9] = [
    "to_tsvector",
    "json_to_tsvector",
    "jsonb_to_tsvector",
    "to_tsquery",
    "plainto_tsquery",
    "phraseto_tsquery",
    "websearch_to_tsquery",
    "ts_headline",
    "ts_debug",
];

pub(crate) fn declare(all: &mut Declarations) {
    document::declare(all);
    headline::declare(all);
    json::declare(all);
    matching::declare(all);
    query::declare(all);
    rank::declare(all);
    rewrite::declare(all);
    vector::declare(all);
    for name in CONFIGURED {
        let overloads: Vec<Function> = all.overloads(name).map(|function| with_default_language(function)).collect();
        overloads.into_iter().for_each(|function| all.add(&[name.into()], function));
    }
}

fn default_language(context: &Context) -> SqlResult<Language> {
    Language::named(RegKind::Config, &context.session.setting("default_text_search_config")?)
}

fn reg(kind: RegKind, language: Language) -> Value {
    Value::Reg(kind, language.identity(kind).0)
}

fn with_default_language(function: &Function) -> Function {
    let complete = |args: &[Value], context: &Context| {
        SqlResult::Ok([&[reg(RegKind::Config, default_language(context)?)], args].concat())
    };
    let body = match function.body {
        Body::Scalar(call) => {
            crate::instance::scalar_body(move |args, context| match args.iter().any(Value::is_null) {
                true => Ok(Value::Null),
                false => call(&complete(args, context)?, context),
            })
        }
        Body::Set(call) => Body::Set(Box::leak(Box::new(move |args: &[Value], context: &Context| {
            call(&complete(args, context)?, context)
        }))),
        other => other,
    };
    Function { args: function.args[1..].into(), volatility: Volatility::Stable, body, kernel: None, ..function.clone() }
}

fn language_of(kind: RegKind, oid: u32) -> SqlResult<Language> {
    let missing = || sql_error!(UNDEFINED_OBJECT, "text search object with OID {oid} does not exist");
    Language::from_oid(kind, oid).ok_or_else(missing)
}

/// A `regconfig` argument.
#[derive(Clone, Copy)]
struct Config(u32);

impl Config {
    fn language(self) -> SqlResult<Language> {
        language_of(RegKind::Config, self.0)
    }
}

impl Typed for Config {
    fn ty() -> Type {
        Type::RegConfig
    }
}

impl<'a> Argument<'a> for Config {
    fn take(args: &mut &'a [Value]) -> Option<Self> {
        u32::take(args).map(Config)
    }
}

/// A `tsquery` argument, which may be empty.
struct Tree(Option<Query>);

impl Typed for Tree {
    fn ty() -> Type {
        Type::TsQuery
    }
}

impl<'a> Argument<'a> for Tree {
    fn take(args: &mut &'a [Value]) -> Option<Self> {
        crate::declare::Encoded::take(args).map(|bytes| Tree(Query::from_bytes(&bytes)))
    }
}
