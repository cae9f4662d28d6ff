//! CREATE and ALTER OPERATOR, and CREATE CAST.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{AclKind, Cast, CastMethod, Object, Operator};
use weft_parser::ast::{self, CoercionContext};
use weft_parser::{OptionList, OptionValue};
use weft_txn::Recall;
use weft_types::{Category, SqlError, SqlResult, SqlState, Type};

use super::option_name;
use super::signature::is_binary_coercible;
use crate::ddl::{Ddl, fail, required};

/// The options that guide PostgreSQL's planner.
const HINTS: [&str; 6] = ["commutator", "negator", "restrict", "join", "hashes", "merges"];

fn set_hint(operator: &mut Operator, option: &ast::DefElem) -> SqlResult<()> {
    let name = &*option.defname;
    operator.options.retain(|(own, _)| own != name);
    let value = match name {
        "hashes" | "merges" => option.boolean()?.then(|| "true".to_owned()),
        _ => option.value().and(Some(option.text())).transpose()?.map(String::from),
    };
    let Some(value) = value else { return Ok(()) };
    if operator.left.is_none() && !matches!(name, "negator" | "restrict") {
        fail!(INVALID_FUNCTION_DEFINITION, "only binary operators can have the attribute \"{name}\"");
    } else if operator.result != Type::Bool && name != "commutator" {
        fail!(INVALID_FUNCTION_DEFINITION, "only boolean operators can have the attribute \"{name}\"");
    } else if name == "negator" && value == operator.name {
        fail!(INVALID_FUNCTION_DEFINITION, "operator cannot be its own negator");
    }
    operator.options.push((name.to_owned(), value));
    Ok(())
}

impl Ddl<'_> {
    pub(super) async fn create_operator(&mut self, define: &ast::DefineStmt) -> SqlResult<()> {
        let (schema, name) = self.creation_place(&define.defnames).await?;
        let (mut left, mut right, mut function) = (None, None, None);
        for option in define.definition.options() {
            match &*option.defname {
                "leftarg" => left = Some(self.option_type(option)?),
                "rightarg" => right = Some(self.option_type(option)?),
                "function" | "procedure" => function = Some(option_name(option)?),
                "sort1" | "sort2" | "ltcmp" | "gtcmp" => {}
                name if HINTS.contains(&name) => {}
                name => self.warn(SqlState::SYNTAX_ERROR, format!("operator attribute \"{name}\" not recognized")),
            }
        }
        let Some(function) = function else {
            fail!(INVALID_FUNCTION_DEFINITION, "operator function must be specified")
        };
        let Some(right) = right else {
            fail!(INVALID_FUNCTION_DEFINITION, "operator right argument type must be specified")
        };
        let (function, found) = self.exact_callee(&function, &left.into_iter().chain([right]).collect_vec())?;
        self.require_type(found.returns)?;
        let (oid, meta) = (self.new_id().await?, self.new_meta(AclKind::Routine, schema));
        let meta = weft_catalog::Meta { acl: None, ..meta };
        let mut operator =
            Operator { oid, schema, name, meta, left, right, result: found.returns, function, options: Vec::new() };
        for option in define.definition.options().filter(|option| HINTS.contains(&&*option.defname)) {
            set_hint(&mut operator, option)?;
        }
        if self.catalog().clash(&Object::Operator(Arc::new(operator.clone()))).is_some() {
            fail!(DUPLICATE_FUNCTION, "operator {} already exists", operator.name);
        }
        self.editor.put(operator);
        Ok(())
    }

    pub(super) async fn alter_operator(&mut self, alter: &ast::AlterOperatorStmt) -> SqlResult<()> {
        let oid = self.locate_operator(required(&alter.opername)?)?;
        self.take(oid, Recall::Everyone).await?;
        let mut operator = Operator::clone(required(&self.catalog().operator(oid))?);
        for option in alter.options.options() {
            let name = &*option.defname;
            let old =
                operator.options.iter().find(|(own, _)| own == name && !matches!(name, "restrict" | "join")).cloned();
            if matches!(name, "leftarg" | "rightarg" | "function" | "procedure") {
                fail!(SYNTAX_ERROR, "operator attribute \"{name}\" cannot be changed");
            } else if !HINTS.contains(&name) {
                fail!(SYNTAX_ERROR, "operator attribute \"{name}\" not recognized");
            }
            set_hint(&mut operator, option)?;
            if old.is_some_and(|old| !operator.options.contains(&old)) {
                fail!(
                    INVALID_FUNCTION_DEFINITION,
                    "operator attribute \"{name}\" cannot be changed if it has already been set"
                );
            }
        }
        self.editor.put(operator);
        Ok(())
    }

    pub(super) async fn create_cast(&mut self, create: &ast::CreateCastStmt) -> SqlResult<()> {
        let (source, target) =
            (self.resolve_type(required(&create.sourcetype)?)?.0, self.resolve_type(required(&create.targettype)?)?.0);
        for (ty, side) in [(source, "source"), (target, "target")] {
            if ty.category() == Category::Pseudo {
                fail!(WRONG_OBJECT_TYPE, "{side} data type {ty} is a pseudo-type");
            }
            self.require_type(ty)?;
        }
        let is_owned =
            |ty: Type| self.catalog().whole_object(ty.oid()).is_some() && self.require_owner(ty.oid()).is_ok();
        if !self.is_superuser() && !is_owned(source) && !is_owned(target) {
            fail!(INSUFFICIENT_PRIVILEGE, "must be owner of type {source} or type {target}");
        } else if source.is_domain() || target.is_domain() {
            self.warn(
                SqlState::WRONG_OBJECT_TYPE,
                "cast will be ignored because one of its data types is a domain".into(),
            );
        }
        let (method, arguments) = match &create.func {
            Some(function) => self.cast_function(function, source, target)?,
            None if create.inout => (CastMethod::InOut, 0),
            None if !self.is_superuser() => {
                fail!(INSUFFICIENT_PRIVILEGE, "must be superuser to create a cast WITHOUT FUNCTION")
            }
            None if source.length() != target.length()
                || [source, target].iter().any(|ty| ty.definition().is_some() || ty.element().is_some()) =>
            {
                fail!(INVALID_OBJECT_DEFINITION, "source and target data types are not physically compatible")
            }
            None => return Err(SqlError::unsupported("a cast WITHOUT FUNCTION")),
        };
        if source == target && arguments < 2 {
            fail!(INVALID_OBJECT_DEFINITION, "source data type and target data type are the same");
        }
        let database = self.scope.database;
        let is_built_in = weft_functions::declared_casts().any(|(from, to, _)| (from, to) == (source, target));
        if is_built_in || self.catalog().find_cast(database, source, target).is_some() {
            fail!(DUPLICATE_OBJECT, "cast from type {source} to type {target} already exists");
        }
        let context = match create.context() {
            CoercionContext::CoercionImplicit => 'i',
            CoercionContext::CoercionAssignment => 'a',
            _ => 'e',
        };
        let meta = weft_catalog::Meta { acl: None, ..self.new_meta(AclKind::Routine, 0) };
        self.editor.put(Cast { oid: self.new_id().await?, database, meta, source, target, method, context });
        Ok(())
    }

    /// Also gives how many arguments it takes.
    fn cast_function(&self, named: &ast::ObjectWithArgs, source: Type, target: Type) -> SqlResult<(CastMethod, usize)> {
        let (callee, function) = match self.callees(&named.objname)?.into_iter().exactly_one() {
            Ok(only) if named.args_unspecified => only,
            _ => self.exact_callee(&named.objname, &self.argument_types(&named.objargs)?)?,
        };
        let fault = match &function.args[..] {
            [] | [_, _, _, _, ..] => "cast function must take one to three arguments",
            [first, ..] if !is_binary_coercible(source, *first) => {
                "argument of cast function must match or be binary-coercible from source data type"
            }
            [_, second, ..] if *second != Type::Int4 => "second argument of cast function must be type integer",
            [_, _, third] if *third != Type::Bool => "third argument of cast function must be type boolean",
            _ if !is_binary_coercible(function.returns, target) => {
                "return data type of cast function must match or be binary-coercible to target data type"
            }
            _ if weft_exec::is_set(function) => "cast function must not return a set",
            args => return Ok((CastMethod::Function(callee), args.len())),
        };
        fail!(INVALID_OBJECT_DEFINITION, "{fault}")
    }
}
