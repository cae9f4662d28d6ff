//! The functions, procedures, aggregates, operators and casts that users define, as overloads beside the built-in ones.

use itertools::Itertools;
use weft_catalog::{Aggregate, Callee, CastMethod, Object, ParameterMode, Privileges, Routine, RoutineKind};
use weft_functions::{Body, Call, CastContext, Function, Mismatch, UserFunction, UserKind, Volatility};
use weft_parser::{ast, name_parts};
use weft_types::{NO_TYPMOD, Oid, SqlError, SqlResult, Type, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::query::Query;
use crate::syntax::{required, syntax_error};
use crate::{ColumnId, ExpressionKind, Op, Scalar, logical};

/// A user's aggregate for one set of argument types. Its expressions see the state, and then the inputs.
#[derive(Clone)]
pub struct UserAggregate {
    pub function: &'static Function,
    pub columns: Vec<ColumnId>,
    pub initial: Scalar,
    pub transition: Scalar,
    pub finish: Scalar,
}

fn passed(routine: &Routine) -> impl Iterator<Item = &weft_catalog::Parameter> + Clone {
    routine.parameters.iter().filter(|parameter| parameter.mode.is_input() || routine.kind == RoutineKind::Procedure)
}

fn declaration(routine: &Routine) -> UserFunction {
    let kind = match routine.kind {
        RoutineKind::Procedure => UserKind::Procedure,
        RoutineKind::Aggregate(_) => UserKind::Aggregate,
        RoutineKind::Function if routine.returns_set => UserKind::Set,
        RoutineKind::Function => UserKind::Scalar,
    };
    let outputs = (1..).zip(routine.parameters.iter().filter(|parameter| parameter.mode.is_output()));
    let outputs = outputs
        .map(|(number, own)| (if own.name.is_empty() { format!("column{number}") } else { own.name.clone() }, own.ty));
    let outputs = outputs.collect_vec();
    let has_row = outputs.len() > usize::from(kind != UserKind::Procedure);
    UserFunction {
        oid: routine.oid,
        kind,
        name: routine.name.clone(),
        args: passed(routine).map(|parameter| parameter.ty).collect(),
        arg_names: passed(routine).map(|parameter| parameter.name.clone()).collect(),
        defaults: passed(routine).filter(|parameter| parameter.default.is_some()).count(),
        is_variadic: passed(routine).any(|parameter| parameter.mode == ParameterMode::Variadic),
        returns: if has_row { Type::record(outputs.iter().map(|(name, ty)| (&**name, *ty))) } else { routine.result },
        volatility: match routine.volatility {
            'i' => Volatility::Immutable,
            's' => Volatility::Stable,
            _ => Volatility::Volatile,
        },
        is_strict: routine.is_strict,
    }
}

/// The routine as an overload. One in the language `internal` is the built-in function that its body names.
pub fn routine_function(routine: &Routine) -> &'static Function {
    let declared = declaration(routine);
    let builtins = weft_functions::functions(if routine.language == "internal" { &routine.body } else { "" });
    let builtin = builtins.iter().find(|own| own.args == declared.args && own.returns == declared.returns);
    builtin.copied().unwrap_or_else(|| Function::user(declared))
}

pub fn callee_function(catalog: &weft_catalog::Catalog, callee: &Callee) -> SqlResult<&'static Function> {
    let function = match callee {
        Callee::Routine(oid) => catalog.routine(*oid).map(|routine| routine_function(routine)),
        Callee::BuiltIn { name, arguments } => {
            weft_functions::functions(name).iter().copied().find(|own| own.args == *arguments)
        }
    };
    function.ok_or_else(|| SqlError::internal(format!("{callee:?} does not exist")))
}

/// Whether the function gives any number of values.
pub fn is_set(function: &Function) -> bool {
    matches!(function.body, Body::Set(_) | Body::User { kind: UserKind::Set, .. })
}

impl Binder<'_> {
    /// The schema, if any, and the last part.
    pub(crate) fn split_name<'n>(&self, parts: &[&'n str]) -> SqlResult<(Option<&'n str>, &'n str)> {
        let is_current = |name| {
            self.environment.catalog.database(name).is_some_and(|database| database.oid == self.scope().database)
        };
        match *parts {
            [name] => Ok((None, name)),
            [schema, name] => Ok((Some(schema), name)),
            [database, schema, name] if is_current(database) => Ok((Some(schema), name)),
            [_, _, _] => Err(sql_error!(
                FEATURE_NOT_SUPPORTED,
                "cross-database references are not implemented: {}",
                parts.join(".")
            )),
            _ => Err(syntax_error(format!("improper qualified name (too many dotted names): {}", parts.join(".")), -1)),
        }
    }

    fn builtins_in(
        &self,
        schema: Option<&str>,
        all: &'static [&'static Function],
    ) -> SqlResult<Vec<&'static Function>> {
        let catalog = self.environment.catalog;
        let place = schema
            .filter(|&name| name != "pg_catalog")
            .map(|name| catalog.find_schema(self.scope(), name).map(|_| name))
            .transpose()?;
        let is_there = |own: &&Function| match own.needed_extension() {
            Some(needed) => catalog
                .extension(self.scope().database, needed)
                .is_some_and(|extension| place.is_none_or(|name| name == catalog.schema_name(extension.schema))),
            None => place.is_none(),
        };
        Ok(all.iter().copied().filter(is_there).collect())
    }

    /// In the order in which one hides another.
    pub(crate) fn overloads(&self, schema: Option<&str>, name: &str) -> SqlResult<Vec<&'static Function>> {
        let catalog = self.environment.catalog;
        // An extension's functions are built in, and also answer to the schema that it was created in.
        let extension =
            weft_functions::extension_of(name).and_then(|own| catalog.extension(self.scope().database, own));
        let is_its_schema = extension.is_some_and(|own| schema == Some(catalog.schema_name(own.schema)));
        let mut overloads = self.builtins_in(schema.filter(|_| !is_its_schema), weft_functions::functions(name))?;
        overloads.extend(
            catalog
                .find_type(self.scope(), schema, name)
                .into_iter()
                .filter(|found| found.1.subtype().or(found.1.range()).is_some())
                .flat_map(|found| weft_functions::range_constructors(found.1)),
        );
        if let Some(schema @ ("weft" | "information_schema")) = schema {
            overloads.extend(weft_functions::functions(&format!("{schema}.{name}")));
        }
        overloads.extend(
            self.environment
                .catalog
                .find_routines(self.scope(), schema, name)
                .into_iter()
                .map(|own| routine_function(own)),
        );
        Ok(overloads)
    }

    /// Each with the OID of the operator, if it is a user's.
    pub(crate) fn operator_overloads(&self, name: &str) -> SqlResult<(Vec<&'static Function>, Vec<Oid>)> {
        let (schema, name) = name.rsplit_once('.').map_or((None, name), |(schema, name)| (Some(schema), name));
        let (catalog, builtins) = (self.environment.catalog, weft_functions::operators(name));
        let mut overloads = self.builtins_in(schema, builtins)?;
        let mut oids = vec![0; overloads.len()];
        for operator in catalog.find_operators(self.scope(), schema, name) {
            overloads.push(callee_function(catalog, &operator.function)?);
            oids.push(operator.oid);
        }
        Ok((overloads, oids))
    }

    /// Notes that the statement may call `function`.
    pub(crate) fn use_function(&mut self, function: &Function) {
        self.volatile_calls += usize::from(function.volatility == Volatility::Volatile);
        if let Body::User { oid, .. } = function.body {
            self.name_relation(oid);
            self.use_object(oid, weft_txn::Access::Read);
            self.definitions.usage.may_write |= function.volatility == Volatility::Volatile;
            self.refuse_to_run(self.environment.catalog.require(self.environment.scope.role, oid, Privileges::EXECUTE));
        }
    }

    pub(crate) fn routine_of(&self, function: &Function) -> Option<std::sync::Arc<Routine>> {
        if let Body::User { oid, .. } = function.body { self.environment.catalog.routine(oid).cloned() } else { None }
    }

    pub(crate) fn default_argument(&mut self, function: &Function, position: usize) -> SqlResult<Scalar> {
        let text = self.routine_of(function).and_then(|routine| passed(&routine).nth(position)?.default.clone());
        let value = self.stored_expression(
            &text.ok_or_else(|| SqlError::internal("a parameter has no default"))?,
            ExpressionKind::Default,
            None,
        )?;
        self.argument(value, function.args[position], "DEFAULT")
    }

    /// The defaults of the parameters after the first `given`, if only one routine of that name has any.
    pub(crate) fn defaults_after(&mut self, name: &[&str], given: usize) -> SqlResult<Vec<Scalar>> {
        let (schema, name) = self.split_name(name)?;
        let defaults = |routine: &&std::sync::Arc<Routine>| {
            passed(routine).skip(given).map(|own| own.default.clone()).collect::<Option<Vec<_>>>()
        };
        let texts = self
            .environment
            .catalog
            .find_routines(self.scope(), schema, name)
            .iter()
            .filter_map(defaults)
            .exactly_one()
            .unwrap_or_default();
        texts.iter().map(|text| self.stored_expression(text, ExpressionKind::Default, None)).collect()
    }

    /// Calls a function that a definition names, with its arguments as it declares them.
    fn invoke_callee(&mut self, callee: &Callee, args: Vec<Scalar>) -> SqlResult<Scalar> {
        let (function, types) =
            (callee_function(self.environment.catalog, callee)?, args.iter().map(|arg| arg.ty).collect_vec());
        let is_variadic = function.is_variadic && function.args.last() != Some(&Type::Any);
        let resolved = weft_functions::resolve(&[function], Call { types: &types, names: &[], is_variadic });
        let resolved = resolved.map_err(|mismatch| crate::call::unresolved(function.name, &args, mismatch))?;
        let (function, args) = (resolved.function, self.in_parameter_order(resolved, args)?);
        self.stored(self.role, |binder| binder.invoke(function, args))
    }

    /// The row types of the tables that the table whose row type is `ty` inherits from.
    fn inherited_types(&self, ty: Type) -> Vec<Type> {
        let catalog = self.environment.catalog;
        match catalog.whole_object(ty.oid()).filter(|_| ty.is_record()) {
            Some(Object::Table(table)) => catalog.ancestors(table).iter().map(|ancestor| ancestor.row_type()).collect(),
            _ => Vec::new(),
        }
    }

    /// Tries `choose` on `types`. If nothing fits, it tries each conversion of one argument that users have defined.
    pub(crate) fn with_user_casts<T>(
        &self,
        types: &[Type],
        choose: impl Fn(&[Type]) -> Result<T, Mismatch>,
    ) -> Result<T, Mismatch> {
        let chosen = choose(types);
        if !matches!(chosen, Err(Mismatch::None)) {
            return chosen;
        }
        let (catalog, database) = (self.environment.catalog, self.scope().database);
        let casts =
            catalog.objects().filter_map(|object| if let Object::Cast(cast) = object { Some(cast) } else { None });
        let casts = casts
            .filter(|cast| cast.database == database && cast.context == 'i')
            .sorted_by_key(|cast| cast.oid)
            .collect_vec();
        let converted = |(position, &ty): (usize, &Type)| {
            let mut targets = casts
                .iter()
                .filter(|cast| cast.source == ty.base())
                .map(|cast| cast.target)
                .chain(self.inherited_types(ty));
            targets.find_map(|target| choose(&[&types[..position], &[target], &types[position + 1..]].concat()).ok())
        };
        types.iter().enumerate().find_map(converted).ok_or(Mismatch::None)
    }

    /// The cast that a user has defined, applied to `value`. Otherwise `value` comes back.
    pub(crate) fn user_cast(
        &mut self,
        value: Scalar,
        ty: Type,
        context: CastContext,
    ) -> SqlResult<Result<Scalar, Scalar>> {
        if let Some(fields) = ty.fields().filter(|_| self.inherited_types(value.ty).contains(&ty)) {
            let values = fields.iter().filter_map(|field| crate::record::field_named(&value, &field.name)).collect();
            let arms = vec![value.is_null(), Scalar::null(ty), Scalar::new(Op::Row(ty), values, ty)];
            return Ok(Ok(Scalar::new(Op::Case, arms, ty)));
        }
        let allowed = ["i", "ia", "iae"][context as usize];
        let cast = self.environment.catalog.find_cast(self.scope().database, value.ty.base(), ty.base());
        let Some(cast) = cast.filter(|cast| allowed.contains(cast.context)) else { return Ok(Err(value)) };
        let converted = match &cast.method {
            CastMethod::Binary => Scalar { ty: ty.base(), ..value },
            CastMethod::InOut => Scalar::new(Op::ThroughText(ty.base()), vec![value], ty.base()),
            CastMethod::Function(callee) => {
                let all = [
                    value,
                    Scalar::constant(NO_TYPMOD, Type::Int4),
                    Scalar::constant(context == CastContext::Explicit, Type::Bool),
                ];
                let count = callee_function(self.environment.catalog, callee)?.args.len();
                Scalar {
                    ty: ty.base(),
                    ..self.descend(|binder| binder.invoke_callee(callee, all.into_iter().take(count).collect()))?
                }
            }
        };
        self.implicit(converted, ty, "the cast").map(Ok)
    }

    /// Binds the steps of a user's aggregate, unless that has been done for these types.
    pub(crate) fn define_aggregate(&mut self, function: &'static Function) -> SqlResult<()> {
        let Some(routine) = self.routine_of(function) else { return Ok(()) };
        let RoutineKind::Aggregate(aggregate) = &routine.kind else { return Ok(()) };
        let Aggregate { transition, state, initial, finish, finish_takes_extra, direct_parameters, .. } = &**aggregate;
        if direct_parameters.is_some() {
            return Err(SqlError::unsupported("calling an ordered-set aggregate that a user has defined"));
        }
        if self.definitions.aggregates.iter().any(|known| known.function == function) {
            return Ok(());
        }
        let of_state = Function::user(UserFunction { returns: *state, ..declaration(&routine) });
        let settled =
            weft_functions::resolve(&[of_state], Call { types: &function.args, names: &[], is_variadic: true });
        let state = settled.map_or(*state, |settled| settled.function.returns);
        let columns =
            [state].iter().chain(&function.args).map(|&ty| self.columns().computed("", ty, NO_TYPMOD)).collect_vec();
        let args = columns.iter().map(|&id| self.column(id)).collect_vec();
        let extras = args[1..].iter().filter(|_| *finish_takes_extra).map(|arg| Scalar::null(arg.ty));
        let finish = match finish {
            Some(finish) => self.invoke_callee(finish, args[..1].iter().cloned().chain(extras).collect())?,
            None => args[0].clone(),
        };
        let initial = self.stored(self.role, |binder| {
            binder.cast(Scalar::constant(initial.as_deref(), Type::Unknown), state, NO_TYPMOD, -1)
        })?;
        let transition = self.invoke_callee(transition, args)?;
        self.definitions.aggregates.push(UserAggregate { function, columns, initial, transition, finish });
        Ok(())
    }

    /// CALL gives one row of the procedure's output parameters, if it has any.
    pub(crate) fn procedure_call(&mut self, statement: &ast::CallStmt) -> SqlResult<Query> {
        let call = required(&statement.funccall)?;
        let level = Level::new(Vec::new(), Clause::Standalone(ExpressionKind::Constant));
        let (function, args) = self.within(level, |binder| binder.resolve_procedure(call))?.0;
        let Some(routine) = self.routine_of(function).filter(|routine| routine.kind == RoutineKind::Procedure) else {
            let signature =
                format!("{}({})", name_parts(&call.funcname).join("."), args.iter().map(|arg| arg.ty).join(", "));
            return Err(sql_error!(WRONG_OBJECT_TYPE, "{signature} is not a procedure")
                .hint("To call a function, use SELECT.")
                .at(call.location));
        };
        let arguments = routine.parameters.iter().zip(args).map(|(parameter, arg)| {
            let variable = match (&arg.op, &arg.args[..]) {
                (Op::Argument(slot), _) => Some((*slot, None)),
                (Op::Field(at), [Scalar { op: Op::Argument(slot), ty, .. }]) => {
                    Some((*slot, ty.fields().map(|all| all[*at].name.clone())))
                }
                _ => None,
            };
            self.definitions.usage.output_arguments.extend(parameter.mode.is_output().then_some(variable));
            // An OUT argument is not evaluated, but a parameter in its place still takes its type.
            let is_idle = parameter.mode == ParameterMode::Out && arg.ty != Type::Unknown;
            if is_idle { Scalar::null(arg.ty) } else { arg }
        });
        let arguments = arguments.collect();
        let mut result = self.invoke(function, arguments)?;
        let plan = self.materialize(logical::one_row(), [("", &mut result)])?;
        Ok(Query::new(plan, if result.ty.is_record() { self.expand_row(result)? } else { Vec::new() }))
    }
}
