//! Functions, aggregates, operators, casts and triggers.

use weft_catalog::{
    Callee, CastMethod, Deferral, Object, PG_CATALOG, ParameterMode, Routine, RoutineKind, SUPERUSER_OID, TriggerTiming,
};
use weft_functions::{Body, CastContext, Syntax, Volatility};
use weft_types::{Type, Value};

use crate::builtin::{self, LANGUAGES, callee_oid, function_oid};
use crate::lookup::Viewpoint;
use crate::print::Stored;
use crate::table::{Row, Table, options, some};

const FIRST_CAST: u32 = 10_600;

fn variadic_element(ty: Type) -> Type {
    match ty {
        Type::AnyArray => Type::AnyElement,
        Type::AnyCompatibleArray => Type::AnyCompatible,
        _ => ty.scalar(),
    }
}

pub(super) fn procedures(view: &Viewpoint, out: &mut Table) {
    let internal = |oid, name: &str| {
        row![
            oid: oid, proname: name, pronamespace: PG_CATALOG, proowner: SUPERUSER_OID, prolang: LANGUAGES[0].0, procost: 1, prokind: 'f',
            provolatile: 'i', proparallel: 's', prosrc: name,
        ]
    };
    builtin::transfers()
        .iter()
        .for_each(|&(oid, name)| out.push(internal(oid, name) + row![prorettype: Type::Internal]));
    for function in builtin::declared(Syntax::Call).filter(|function| !function.name.contains(['.', '(', ' '])) {
        let is_set = matches!(function.body, Body::Set(_));
        out.push(internal(function_oid(function), function.name) + row![
            prokind: if matches!(function.body, Body::Aggregate(_)) { 'a' } else { 'f' }, proisstrict: function.is_strict,
            proretset: is_set, prorows: if is_set { 1000 } else { 0 }, pronargs: function.args.len(), pronargdefaults: function.defaults,
            provolatile: match function.volatility { Volatility::Immutable => 'i', Volatility::Stable => 's', Volatility::Volatile => 'v' },
            provariadic: function.args.last().filter(|_| function.is_variadic).map_or(0, |&last| variadic_element(last).oid()),
            prorettype: function.returns, proargtypes: function.args.clone(), proargnames: some(function.arg_names.iter().copied()),
        ]);
    }
    for object in view.own_objects() {
        if let Object::Routine(routine) = object {
            out.push(describe(routine) + row![proacl: view.acl(object)]);
        }
    }
}

fn describe(routine: &Routine) -> Row {
    let parameters = || routine.parameters.iter();
    let has_modes = parameters().any(|parameter| parameter.mode != ParameterMode::In);
    let defaults = parameters().filter(|parameter| parameter.default.is_some()).count();
    let variadic = parameters().find(|parameter| parameter.mode == ParameterMode::Variadic);
    let mode = |mode| match mode {
        ParameterMode::In => 'i',
        ParameterMode::Out => 'o',
        ParameterMode::InOut => 'b',
        ParameterMode::Variadic => 'v',
        ParameterMode::Table => 't',
    };
    row![
        oid: routine.oid, proname: &routine.name, pronamespace: routine.schema, proowner: routine.meta.owner,
        prolang: builtin::oid_in(&LANGUAGES, &routine.language).unwrap_or(LANGUAGES[0].0), procost: routine.cost, prorows: routine.rows,
        provariadic: variadic.map_or(0, |parameter| variadic_element(parameter.ty).oid()),
        prokind: match routine.kind { RoutineKind::Function => 'f', RoutineKind::Procedure => 'p', RoutineKind::Aggregate(_) => 'a' },
        prosecdef: routine.is_security_definer, proleakproof: routine.is_leakproof, proisstrict: routine.is_strict,
        proretset: routine.returns_set, provolatile: routine.volatility, proparallel: routine.parallel,
        pronargs: routine.input_types().count(), pronargdefaults: defaults, prorettype: routine.result,
        proargtypes: Vec::from_iter(routine.input_types()),
        proallargtypes: has_modes.then(|| Vec::from_iter(parameters().map(|parameter| parameter.ty))),
        proargmodes: has_modes.then(|| Vec::from_iter(parameters().map(|parameter| mode(parameter.mode)))),
        proargnames: parameters().any(|parameter| !parameter.name.is_empty()).then(|| Vec::from_iter(parameters().map(|parameter| &parameter.name))),
        proargdefaults: (defaults > 0).then(|| Stored::ParameterDefaults.node(routine.oid, 0)),
        prosrc: if routine.has_sql_body { "" } else { &routine.body }, prosqlbody: routine.has_sql_body.then_some(&routine.body),
        proconfig: options(&routine.settings),
    ]
}

pub(super) fn aggregates(view: &Viewpoint, out: &mut Table) {
    let plain = |oid| row![aggfnoid: oid, aggkind: 'n', aggfinalmodify: 'r', aggmfinalmodify: 'r', aggtranstype: Type::Internal];
    for function in builtin::declared(Syntax::Call).filter(|function| matches!(function.body, Body::Aggregate(_))) {
        out.push(plain(function_oid(function)));
    }
    for object in view.own_objects() {
        let Object::Routine(routine) = object else { continue };
        let RoutineKind::Aggregate(aggregate) = &routine.kind else { continue };
        out.push(plain(routine.oid) + row![
            aggkind: if aggregate.direct_parameters.is_some() { 'o' } else { 'n' }, aggnumdirectargs: aggregate.direct_parameters.unwrap_or(0),
            aggtransfn: callee_oid(&aggregate.transition), aggfinalfn: aggregate.finish.as_ref().map_or(0, callee_oid),
            aggfinalextra: aggregate.finish_takes_extra, aggtranstype: aggregate.state, agginitval: aggregate.initial.as_ref(),
        ]);
    }
}

pub(super) fn operators(view: &Viewpoint, out: &mut Table) {
    let operands = |left: Option<Type>, right: Option<Type>| row![oprkind: if left.is_some() { 'b' } else { 'l' }, oprleft: left.map_or(0, Type::oid), oprright: right];
    for own in builtin::declared(Syntax::Operator) {
        out.push(operands(own.args.iter().copied().nth_back(1), own.args.last().copied()) + row![
            oid: function_oid(own), oprname: own.name, oprnamespace: PG_CATALOG, oprowner: SUPERUSER_OID, oprresult: own.returns,
        ]);
    }
    for object in view.own_objects() {
        let Object::Operator(own) = object else { continue };
        out.push(operands(own.left, Some(own.right)) + row![
            oid: own.oid, oprname: &own.name, oprnamespace: own.schema, oprowner: own.meta.owner, oprresult: own.result,
            oprcode: callee_oid(&own.function),
        ]);
    }
}

pub(super) fn casts(view: &Viewpoint, out: &mut Table) {
    let declared = itertools::Itertools::sorted_by_key(weft_functions::declared_casts(), |&(from, to, _)| (from, to));
    for ((from, to, cast), oid) in
        declared.filter(|(from, to, _)| from != to && *from != Type::Unknown).zip(FIRST_CAST..)
    {
        out.push(row![
            oid: oid, castsource: from, casttarget: to, castmethod: if cast.function.is_some() { 'f' } else { 'b' },
            castcontext: match cast.context { CastContext::Implicit => 'i', CastContext::Assignment => 'a', CastContext::Explicit => 'e' },
        ]);
    }
    for object in view.own_objects() {
        let Object::Cast(own) = object else { continue };
        let (method, function) = match &own.method {
            CastMethod::Function(callee) => ('f', callee_oid(callee)),
            CastMethod::InOut => ('i', 0),
            CastMethod::Binary => ('b', 0),
        };
        out.push(row![oid: own.oid, castsource: own.source, casttarget: own.target, castfunc: function, castcontext: own.context, castmethod: method]);
    }
}

pub(super) fn triggers(view: &Viewpoint, out: &mut Table) {
    for object in view.own_objects() {
        for own in object.triggers() {
            let (is_before, is_instead) = (own.timing == TriggerTiming::Before, own.timing == TriggerTiming::InsteadOf);
            let bits = [
                own.is_for_each_row,
                is_before,
                own.on_insert,
                own.on_delete,
                own.on_update,
                own.on_truncate,
                is_instead,
            ];
            let function: &Callee = &own.function;
            out.push(row![
                oid: own.oid, tgrelid: object.oid(), tgparentid: own.parent.unwrap_or(0), tgname: &own.name, tgfoid: callee_oid(function),
                tgtype: bits.into_iter().rev().fold(0, |number, bit| number << 1 | i32::from(bit)), tgenabled: own.enabled,
                tgdeferrable: own.deferral.is_some_and(Deferral::is_deferrable), tginitdeferred: own.deferral == Some(Deferral::InitiallyDeferred),
                tgnargs: own.arguments.len(), tgattr: Vec::from_iter(own.update_of.iter().map(|&slot| object.columns()[slot].number)),
                tgargs: Value::from(Vec::from_iter(own.arguments.iter().flat_map(|argument| argument.bytes().chain([0])))),
                tgqual: own.condition.as_ref().map(|_| Stored::TriggerCondition.node(own.oid, 0)),
                tgoldtable: own.old_table.as_ref(), tgnewtable: own.new_table.as_ref(),
            ]);
        }
    }
}
