//! Routines and triggers.

use itertools::Itertools;
use weft_catalog::{Callee, Deferral, Parameter, ParameterMode, Routine, RoutineKind, Trigger, TriggerTiming};
use weft_types::{Oid, RegKind, quote_identifier};

use super::expression::string;
use super::{Printer, Stored};
use crate::lookup::Viewpoint;

pub(crate) fn timing_name(timing: TriggerTiming) -> &'static str {
    match timing {
        TriggerTiming::Before => "BEFORE",
        TriggerTiming::After => "AFTER",
        TriggerTiming::InsteadOf => "INSTEAD OF",
    }
}

impl Viewpoint {
    pub fn parameter_default(&self, parameter: &Parameter) -> Option<String> {
        parameter.default.as_ref().map(|sql| Printer::new(self, false).print(sql, Some(parameter.ty)))
    }

    fn parameter(&self, routine: &Routine, parameter: &Parameter, has_default: bool) -> String {
        let mode = match parameter.mode {
            ParameterMode::In if routine.kind == RoutineKind::Procedure => "IN ",
            ParameterMode::In | ParameterMode::Table => "",
            ParameterMode::Out => "OUT ",
            ParameterMode::InOut => "INOUT ",
            ParameterMode::Variadic => "VARIADIC ",
        };
        let name =
            if parameter.name.is_empty() { String::new() } else { format!("{} ", quote_identifier(&parameter.name)) };
        let default = self
            .parameter_default(parameter)
            .filter(|_| has_default)
            .map_or(String::new(), |default| format!(" DEFAULT {default}"));
        format!("{mode}{name}{}{default}", self.type_name(parameter.ty))
    }

    pub fn routine_arguments(&self, routine: &Routine, has_defaults: bool) -> String {
        let listed = routine
            .parameters
            .iter()
            .filter(|own| own.mode != ParameterMode::Table)
            .map(|own| self.parameter(routine, own, has_defaults))
            .collect_vec();
        match &routine.kind {
            RoutineKind::Aggregate(aggregate)
                if let Some((direct, ordered)) =
                    aggregate.direct_parameters.and_then(|count| listed.split_at_checked(count)) =>
            {
                format!("{} ORDER BY {}", direct.join(", "), ordered.join(", ")).trim_start().into()
            }
            _ => listed.join(", "),
        }
    }

    pub fn routine_result(&self, routine: &Routine) -> Option<String> {
        let columns = routine
            .parameters
            .iter()
            .filter(|own| own.mode == ParameterMode::Table)
            .map(|own| self.parameter(routine, own, false))
            .join(", ");
        match routine.kind {
            RoutineKind::Procedure => None,
            _ if !columns.is_empty() => Some(format!("TABLE({columns})")),
            _ => Some(format!("{}{}", if routine.returns_set { "SETOF " } else { "" }, self.type_name(routine.result))),
        }
    }

    pub fn routine_definition(&self, routine: &Routine) -> String {
        let kind = if routine.kind == RoutineKind::Procedure { "procedure" } else { "function" };
        let name = self.qualified_name(routine.schema, &routine.name);
        let mut text = format!(
            "CREATE OR REPLACE {} {name}({})\n",
            kind.to_ascii_uppercase(),
            self.routine_arguments(routine, true)
        );
        text.extend(self.routine_result(routine).map(|result| format!(" RETURNS {result}\n")));
        text += &format!(" LANGUAGE {}\n", quote_identifier(&routine.language));
        let (cost, rows) = (format!(" COST {}", routine.cost), format!(" ROWS {}", routine.rows));
        let traits = [
            (routine.volatility == 'i', " IMMUTABLE"),
            (routine.volatility == 's', " STABLE"),
            (routine.parallel == 's', " PARALLEL SAFE"),
            (routine.parallel == 'r', " PARALLEL RESTRICTED"),
            (routine.is_strict, " STRICT"),
            (routine.is_security_definer, " SECURITY DEFINER"),
            (routine.is_leakproof, " LEAKPROOF"),
            (routine.cost != if routine.language == "internal" { 1.0 } else { 100.0 }, &cost),
            (routine.returns_set && routine.rows != 1000.0, &rows),
        ];
        let traits: String = traits.into_iter().filter(|own| own.0).map(|own| own.1).collect();
        text.extend((!traits.is_empty()).then(|| traits + "\n"));
        for (name, value) in &routine.settings {
            let list = if name == "search_path" {
                value.split(", ").map(|item| string(item.trim_matches('"'))).join(", ")
            } else {
                string(value)
            };
            text += &format!(" SET {} TO {list}\n", quote_identifier(name));
        }
        let tag = (0..)
            .map(|extra| format!("${kind}{}", "x".repeat(extra)))
            .find(|tag| !routine.body.contains(tag))
            .unwrap_or_default();
        text + &if routine.has_sql_body {
            format!("{}\n", routine.body)
        } else {
            format!("AS {tag}${}{tag}$\n", routine.body)
        }
    }

    pub fn trigger_action(&self, trigger: &Trigger) -> String {
        let name = match &trigger.function {
            Callee::Routine(oid) => self.routine(*oid).map(|routine| self.routine_name(routine)).unwrap_or_default(),
            Callee::BuiltIn { name, .. } => name.clone(),
        };
        format!("EXECUTE FUNCTION {name}({})", trigger.arguments.iter().map(|argument| string(argument)).join(", "))
    }

    pub fn trigger_definition(&self, oid: Oid, is_pretty: bool) -> Option<String> {
        let object = self.whole_object(oid)?;
        let trigger = object.triggers().iter().find(|trigger| trigger.oid == oid)?;
        let columns = trigger.update_of.iter().map(|&slot| quote_identifier(&object.columns()[slot].name)).join(", ");
        let update = if columns.is_empty() { "UPDATE".into() } else { format!("UPDATE OF {columns}") };
        let events = [
            (trigger.on_insert, "INSERT"),
            (trigger.on_delete, "DELETE"),
            (trigger.on_update, &update),
            (trigger.on_truncate, "TRUNCATE"),
        ];
        let transitions = [("OLD", &trigger.old_table), ("NEW", &trigger.new_table)];
        let transitions = transitions
            .into_iter()
            .filter_map(|(age, name)| Some(format!("{age} TABLE AS {} ", quote_identifier(name.as_ref()?))))
            .join("");
        Some(format!(
            "CREATE {}TRIGGER {} {} {} ON {} {}{}{transitions}FOR EACH {} {}{}",
            if trigger.deferral.is_some() { "CONSTRAINT " } else { "" },
            quote_identifier(&trigger.name),
            timing_name(trigger.timing),
            events.into_iter().filter(|event| event.0).map(|event| event.1).join(" OR "),
            if is_pretty {
                self.object_name(RegKind::Class, object.oid())?
            } else {
                self.qualified_name(object.schema()?, object.name())
            },
            match trigger.deferral {
                None => "",
                Some(Deferral::NotDeferrable) => "NOT DEFERRABLE INITIALLY IMMEDIATE ",
                Some(Deferral::InitiallyImmediate) => "DEFERRABLE INITIALLY IMMEDIATE ",
                Some(Deferral::InitiallyDeferred) => "DEFERRABLE INITIALLY DEFERRED ",
            },
            if transitions.is_empty() { "" } else { "REFERENCING " },
            if trigger.is_for_each_row { "ROW" } else { "STATEMENT" },
            self.stored(&Stored::TriggerCondition.node(oid, 0), is_pretty)
                .map_or(String::new(), |condition| format!("WHEN ({condition}) ")),
            self.trigger_action(trigger),
        ))
    }
}
