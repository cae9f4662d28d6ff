//! CREATE and ALTER of functions and procedures.

use std::sync::Arc;

use itertools::Itertools;
use weft_catalog::{AclKind, Address, Object, Routine, RoutineKind};
use weft_parser::{NodeEnum, OptionList, OptionValue, ast, name_parts};
use weft_txn::Recall;
use weft_types::{Category, SqlError, SqlResult, Type, sql_error};

use super::signature::{check_determined, check_replacement, output_type};
use crate::ddl::{Ddl, fail, required};

fn redundant(option: &ast::DefElem) -> SqlError {
    sql_error!(SYNTAX_ERROR, "conflicting or redundant options").at(option.location)
}

/// The text of a `RETURN` or `BEGIN ATOMIC` body.
fn standard_body(body: &ast::Node) -> SqlResult<String> {
    let (funcname, sql_body) = (vec![weft_parser::string_node("f")], Some(Box::new(body.clone())));
    let create =
        NodeEnum::CreateFunctionStmt(Box::new(ast::CreateFunctionStmt { funcname, sql_body, ..Default::default() }));
    let text = create.deparse(Default::default()).map_err(|error| SqlError::internal(error.to_string()))?;
    Ok(text.split_once(')').map_or("", |(_, body)| body.trim()).to_owned())
}

fn check_types(routine: &Routine) -> SqlResult<()> {
    let is_pseudo = |ty: Type| ty.category() == Category::Pseudo && !ty.is_polymorphic();
    let is_sql = routine.language == "sql";
    let language = if is_sql { "SQL" } else { "PL/pgSQL" };
    let is_record = |ty: Type| !is_sql && ty.scalar() == Type::Record;
    let is_trigger = matches!(routine.result, Type::Trigger | Type::EventTrigger);
    let may_return = matches!(routine.result.scalar(), Type::Record | Type::Void) || (!is_sql && is_trigger);
    let fault = if is_pseudo(routine.result) && !may_return {
        format!("{language} functions cannot return type {}", routine.result)
    } else if let Some(ty) = routine.input_types().find(|&ty| is_pseudo(ty) && !is_record(ty)) {
        format!("{language} functions cannot accept type {ty}")
    } else if is_trigger && !routine.parameters.is_empty() {
        let kind = routine.result.name().replace('_', " ");
        fail!(INVALID_FUNCTION_DEFINITION, "{kind} functions cannot have declared arguments");
    } else if routine.has_sql_body && routine.input_types().any(Type::is_polymorphic) {
        "SQL function with unquoted function body cannot have polymorphic arguments".into()
    } else {
        return Ok(());
    };
    Err(if is_sql {
        sql_error!(INVALID_FUNCTION_DEFINITION, "{fault}")
    } else {
        sql_error!(FEATURE_NOT_SUPPORTED, "{fault}")
    })
}

impl Ddl<'_> {
    /// One with no parameters and no body, and the defaults of all else.
    pub(super) async fn new_routine(&mut self, name: &[ast::Node], kind: RoutineKind) -> SqlResult<Routine> {
        let (schema, name) = self.creation_place(name).await?;
        Ok(Routine {
            oid: self.new_id().await?,
            schema,
            name,
            meta: self.new_meta(AclKind::Routine, schema),
            kind,
            parameters: Vec::new(),
            result: Type::Void,
            returns_set: false,
            language: String::new(),
            body: String::new(),
            has_sql_body: false,
            volatility: 'v',
            parallel: 'u',
            is_strict: false,
            is_security_definer: false,
            is_leakproof: false,
            cost: 100.0,
            rows: 0.0,
            settings: Vec::new(),
            uses: Vec::new(),
        })
    }

    /// Adds a routine, or gives it the identity of the one that it replaces.
    pub(super) async fn put_routine(&mut self, routine: &mut Routine, may_replace: bool) -> SqlResult<()> {
        if let Some(holder) = self.catalog().clash(&Object::Routine(Arc::new(routine.clone()))) {
            let Some(old) = self.catalog().routine(holder).filter(|_| may_replace).cloned() else {
                fail!(DUPLICATE_FUNCTION, "function \"{}\" already exists with same argument types", routine.name);
            };
            self.take(old.oid, Recall::Everyone).await?;
            check_replacement(&old, routine)?;
            (routine.oid, routine.meta) = (old.oid, old.meta.clone());
        }
        self.editor.put(routine.clone());
        Ok(())
    }

    pub(super) async fn create_function(&mut self, create: &ast::CreateFunctionStmt) -> SqlResult<()> {
        let kind = if create.is_procedure { RoutineKind::Procedure } else { RoutineKind::Function };
        let mut routine = self.new_routine(&create.funcname, kind).await?;
        routine.returns_set = create.return_type.as_ref().is_some_and(|name| name.setof);
        routine.rows = if routine.returns_set { 1000.0 } else { 0.0 };
        self.set_routine_options(&mut routine, &create.options)?;
        self.set_body(&mut routine, create)?;
        self.add_parameters(&mut routine, &create.parameters)?;
        let declared = create.return_type.as_ref().map(|name| self.resolve_type(name)).transpose()?;
        routine.result = match (declared.map(|declared| declared.0), output_type(&routine)) {
            (Some(declared), Some(wanted)) if declared != wanted => {
                fail!(INVALID_FUNCTION_DEFINITION, "function result type must be {wanted} because of OUT parameters")
            }
            (Some(ty), _) | (_, Some(ty)) => ty,
            _ if create.is_procedure => Type::Void,
            _ => fail!(INVALID_FUNCTION_DEFINITION, "function result type must be specified"),
        };
        self.require_type(routine.result)?;
        check_determined(routine.result, routine.input_types(), "result")?;
        if routine.language == "internal" {
            if matches!(weft_exec::routine_function(&routine).body, weft_functions::Body::User { .. }) {
                return Err(SqlError::unsupported(format_args!(
                    "the internal function \"{}\" with these types",
                    routine.body
                )));
            }
            return self.put_routine(&mut routine, create.replace).await;
        }
        self.put_routine(&mut routine, create.replace).await?;
        check_types(&routine)?;
        let checks_bodies = !self.functions.session.setting("check_function_bodies").is_ok_and(|value| value == "off");
        let (mut uses, mut tokens) = (Vec::new(), Vec::new());
        if routine.has_sql_body || checks_bodies {
            let mut scope = weft_catalog::Scope::clone(&self.scope);
            if let Some((_, path)) = routine.settings.iter().find(|(name, _)| name == "search_path") {
                scope.search_path = path.split(',').map(|schema| schema.trim().trim_matches('"').to_owned()).collect();
            }
            let request = weft_exec::Request::new(self.catalog(), &scope, self.engine);
            weft_routine::validate(&routine, &request, self.functions, |plan| {
                tokens.extend_from_slice(plan.loose_tokens());
                uses.extend(plan.relations().iter().filter(|&&oid| oid != routine.oid).map(|&oid| Address::from(oid)));
                uses.extend(plan.columns_used().iter().map(|&(table, slot)| Address::column(table, slot)));
            })?;
        }
        if routine.has_sql_body {
            routine.body = self.pin(&routine.body, weft_routine::BODY_PREFIX.len() as i32, &tokens)?;
            routine.uses = routine.uses.iter().chain(&uses).cloned().unique().collect();
            self.editor.put(routine);
        }
        Ok(())
    }

    fn set_body(&self, routine: &mut Routine, create: &ast::CreateFunctionStmt) -> SqlResult<()> {
        let option = |name: &str| create.options.options().find(|option| option.defname == name);
        routine.language = match (option("language"), &create.sql_body) {
            (Some(language), _) => language.text()?.into(),
            (None, Some(_)) => "sql".into(),
            (None, None) => fail!(INVALID_FUNCTION_DEFINITION, "no language specified"),
        };
        match &*routine.language {
            "sql" | "plpgsql" => {}
            name @ ("c" | "internal") if !self.is_superuser() => {
                fail!(INSUFFICIENT_PRIVILEGE, "permission denied for language {name}")
            }
            "internal" => routine.cost = 1.0,
            "c" => return Err(SqlError::unsupported("a function in C")),
            name => fail!(UNDEFINED_OBJECT, "language \"{name}\" does not exist"),
        }
        let texts = option("as").and_then(|option| Some(name_parts(crate::ddl::items(option.arg.as_ref()?))));
        routine.has_sql_body = create.sql_body.is_some();
        routine.body = match (texts.as_deref(), &create.sql_body) {
            (Some(_), Some(_)) => fail!(INVALID_FUNCTION_DEFINITION, "duplicate function body specified"),
            (None, None) => fail!(INVALID_FUNCTION_DEFINITION, "no function body specified"),
            (None, Some(body)) if routine.language == "sql" => standard_body(body)?,
            (None, Some(_)) => {
                fail!(INVALID_FUNCTION_DEFINITION, "inline SQL function body only valid for language SQL")
            }
            (Some([text]), None) => (*text).to_owned(),
            _ => fail!(INVALID_FUNCTION_DEFINITION, "only one AS item needed for language \"{}\"", routine.language),
        };
        Ok(())
    }

    fn set_routine_options(&self, routine: &mut Routine, options: &[ast::Node]) -> SqlResult<()> {
        let mut seen = Vec::new();
        for option in options.options() {
            let name = &*option.defname;
            if name != "set" && seen.contains(&name) {
                return Err(redundant(option));
            } else if routine.kind == RoutineKind::Procedure
                && !matches!(name, "as" | "language" | "security" | "set" | "transform")
            {
                return Err(sql_error!(INVALID_FUNCTION_DEFINITION, "invalid attribute in procedure definition")
                    .at(option.location));
            }
            seen.push(name);
            let positive = || match option.text()?.parse::<f32>() {
                Ok(number) if number > 0.0 => Ok(number),
                _ => Err(sql_error!(INVALID_PARAMETER_VALUE, "{} must be positive", name.to_uppercase())),
            };
            match (name, option.value()) {
                ("as" | "language", _) => {}
                ("volatility", _) => routine.volatility = option.text()?.chars().next().unwrap_or('v'),
                ("strict", _) => routine.is_strict = option.boolean()?,
                ("security", _) => routine.is_security_definer = option.boolean()?,
                ("leakproof", _) if option.boolean()? && !self.is_superuser() => {
                    fail!(INSUFFICIENT_PRIVILEGE, "only superuser can define a leakproof function")
                }
                ("leakproof", _) => routine.is_leakproof = option.boolean()?,
                ("cost", _) => routine.cost = positive()?,
                ("rows", _) if positive().is_ok() && !routine.returns_set => {
                    fail!(INVALID_PARAMETER_VALUE, "ROWS is not applicable when function does not return a set")
                }
                ("rows", _) => routine.rows = positive()?,
                ("parallel", _) => routine.parallel = parallel_safety(option)?,
                ("set", Some(NodeEnum::VariableSetStmt(set))) => {
                    let change = self.setting_change(set)?;
                    routine.settings.retain(|(name, _)| !change.replaces(name));
                    routine.settings.extend(change.name.zip(change.value));
                }
                _ => {
                    return Err(SqlError::unsupported(format_args!(
                        "{} in a function's definition",
                        name.to_uppercase()
                    )));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn alter_function(&mut self, alter: &ast::AlterFunctionStmt) -> SqlResult<()> {
        let mut routine = Arc::unwrap_or_clone(self.find_routine(required(&alter.func)?, alter.objtype())?);
        self.take(routine.oid, Recall::Everyone).await?;
        if matches!(routine.kind, RoutineKind::Aggregate(_)) {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", routine.name);
        }
        self.set_routine_options(&mut routine, &alter.actions)?;
        self.editor.put(routine);
        Ok(())
    }
}

pub(super) fn parallel_safety(option: &ast::DefElem) -> SqlResult<char> {
    match &*option.text()? {
        "safe" => Ok('s'),
        "restricted" => Ok('r'),
        "unsafe" => Ok('u'),
        _ => fail!(SYNTAX_ERROR, "parameter \"parallel\" must be SAFE, RESTRICTED, or UNSAFE"),
    }
}
