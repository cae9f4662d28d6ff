//! CREATE TRIGGER, and the triggers of TRUNCATE.

use weft_catalog::{Address, Callee, Deferral, Privileges, Relation, StoredSql, Trigger, TriggerTiming};
use weft_exec::{Operation, Triggers};
use weft_parser::{ast, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlResult, Type, sql_error};

use crate::ddl::{Ddl, fail, no_such_column, nodes, required};

/// The grammar's bits.
const BEFORE: i32 = 1 << 1;
const INSERT: i32 = 1 << 2;
const DELETE: i32 = 1 << 3;
const UPDATE: i32 = 1 << 4;
const TRUNCATE: i32 = 1 << 5;
const INSTEAD: i32 = 1 << 6;

fn check_kind(relation: &Relation, trigger: &Trigger) -> SqlResult<()> {
    let (name, is_instead) = (relation.name(), trigger.timing == TriggerTiming::InsteadOf);
    let detail = match relation {
        Relation::System(_) => fail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{name}\" is a system catalog"),
        Relation::Table(table) if !table.is_materialized() && is_instead => "Tables cannot have INSTEAD OF triggers.",
        Relation::Table(table) if !table.is_materialized() => return Ok(()),
        Relation::View(_) if !is_instead && trigger.is_for_each_row => {
            "Views cannot have row-level BEFORE or AFTER triggers."
        }
        Relation::View(_) if trigger.on_truncate => "Views cannot have TRUNCATE triggers.",
        Relation::View(_) => return Ok(()),
        _ => fail!(WRONG_OBJECT_TYPE, "relation \"{name}\" cannot have triggers"),
    };
    Err(sql_error!(WRONG_OBJECT_TYPE, "\"{name}\" is a {}", relation.kind()).detail(detail))
}

fn check_options(create: &ast::CreateTrigStmt, trigger: &Trigger) -> SqlResult<()> {
    let is_instead = trigger.timing == TriggerTiming::InsteadOf;
    let fault = match () {
        _ if trigger.on_truncate && trigger.is_for_each_row => "TRUNCATE FOR EACH ROW triggers are not supported",
        _ if is_instead && !trigger.is_for_each_row => "INSTEAD OF triggers must be FOR EACH ROW",
        _ if is_instead && create.when_clause.is_some() => "INSTEAD OF triggers cannot have WHEN conditions",
        _ if is_instead && !create.columns.is_empty() => "INSTEAD OF triggers cannot have column lists",
        _ => return Ok(()),
    };
    fail!(FEATURE_NOT_SUPPORTED, "{fault}")
}

fn add_transition(
    trigger: &mut Trigger,
    given: &ast::TriggerTransition,
    create: &ast::CreateTrigStmt,
    relation: &Relation,
) -> SqlResult<()> {
    let unsupported = match relation {
        _ if !given.is_table => "ROW variable naming in the REFERENCING clause is not supported",
        Relation::View(view) => fail!(WRONG_OBJECT_TYPE, "\"{}\" is a view", view.name),
        Relation::Table(table) if trigger.is_for_each_row && table.partition_key().is_some() => {
            fail!(FEATURE_NOT_SUPPORTED, "\"{}\" is a partitioned table", table.name)
        }
        Relation::Table(table) if trigger.is_for_each_row && !table.inherits.is_empty() => {
            "ROW triggers with transition tables are not supported on partitions or inheritance children"
        }
        _ if trigger.timing != TriggerTiming::After => {
            fail!(INVALID_OBJECT_DEFINITION, "transition table name can only be specified for an AFTER trigger")
        }
        _ if trigger.on_truncate => "TRUNCATE triggers with transition tables are not supported",
        _ if create.events.count_ones() != 1 => {
            "transition tables cannot be specified for triggers with more than one event"
        }
        _ if !create.columns.is_empty() => "transition tables cannot be specified for triggers with column lists",
        _ => "",
    };
    if !unsupported.is_empty() {
        fail!(FEATURE_NOT_SUPPORTED, "{unsupported}");
    }
    let (word, events, lacks_row, name) = match given.is_new {
        true => ("NEW", "an INSERT", trigger.on_delete, &mut trigger.new_table),
        false => ("OLD", "a DELETE", trigger.on_insert, &mut trigger.old_table),
    };
    if lacks_row {
        fail!(INVALID_OBJECT_DEFINITION, "{word} TABLE can only be specified for {events} or UPDATE trigger");
    } else if name.replace(given.name.clone()).is_some() {
        fail!(INVALID_OBJECT_DEFINITION, "{word} TABLE cannot be specified multiple times");
    } else if trigger.old_table == trigger.new_table {
        fail!(INVALID_OBJECT_DEFINITION, "OLD TABLE name and NEW TABLE name cannot be the same");
    }
    Ok(())
}

impl Ddl<'_> {
    pub(super) async fn create_trigger(&mut self, create: &ast::CreateTrigStmt) -> SqlResult<()> {
        let (relation, has) = (self.resolve(required(&create.relation)?)?, |event: i32| create.events & event != 0);
        let deferral = match (create.deferrable, create.initdeferred) {
            (_, true) => Deferral::InitiallyDeferred,
            (true, _) => Deferral::InitiallyImmediate,
            _ => Deferral::default(),
        };
        let mut trigger = Trigger {
            oid: self.new_id().await?,
            name: create.trigname.clone(),
            function: Callee::Routine(0),
            arguments: name_parts(&create.args).into_iter().map(String::from).collect(),
            timing: match create.timing {
                BEFORE => TriggerTiming::Before,
                INSTEAD => TriggerTiming::InsteadOf,
                _ => TriggerTiming::After,
            },
            is_for_each_row: create.row,
            on_insert: has(INSERT),
            on_update: has(UPDATE),
            on_delete: has(DELETE),
            on_truncate: has(TRUNCATE),
            update_of: Vec::new(),
            condition: None,
            old_table: None,
            new_table: None,
            enabled: 'O',
            deferral: create.isconstraint.then_some(deferral),
            parent: None,
            comment: None,
        };
        check_kind(&relation, &trigger)?;
        self.require(relation.oid(), Privileges::TRIGGER)?;
        create.constrrel.iter().try_for_each(|name| self.resolve(name).map(drop))?;
        check_options(create, &trigger)?;
        for given in nodes!(create.transition_rels, TriggerTransition) {
            add_transition(&mut trigger, given, create, &relation)?;
        }
        trigger.condition =
            create.when_clause.as_deref().map(|node| self.trigger_condition(node, &relation, &trigger)).transpose()?;
        trigger.function = self.trigger_function(&create.funcname)?;
        for name in name_parts(&create.columns) {
            let slot = relation
                .columns()
                .iter()
                .position(|column| column.name == name && column.state == weft_catalog::ColumnState::Visible);
            let slot = slot.ok_or_else(|| no_such_column(relation.name(), name))?;
            if trigger.update_of.contains(&slot) {
                fail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
            }
            trigger.update_of.push(slot);
        }
        self.put_trigger(&relation, trigger, create.replace).await
    }

    async fn put_trigger(&mut self, relation: &Relation, mut trigger: Trigger, may_replace: bool) -> SqlResult<()> {
        self.lock(relation.oid(), Recall::Writers).await?;
        let mut object = self.object(relation.oid())?;
        let Some(triggers) = object.triggers_mut() else { return Ok(()) };
        match triggers.binary_search_by(|own| own.name.cmp(&trigger.name)) {
            Ok(at) if may_replace && triggers[at].deferral.is_none() && triggers[at].parent.is_none() => {
                (trigger.oid, trigger.comment) = (triggers[at].oid, triggers[at].comment.take());
                triggers[at] = trigger;
            }
            Ok(_) => fail!(
                DUPLICATE_OBJECT,
                "trigger \"{}\" for relation \"{}\" already exists",
                trigger.name,
                relation.name()
            ),
            Err(at) => triggers.insert(at, trigger),
        }
        self.editor.put(object);
        if let Relation::Table(table) = relation { self.pass_triggers(table.oid).await } else { Ok(()) }
    }

    fn trigger_function(&self, name: &[ast::Node]) -> SqlResult<Callee> {
        if let [last] | ["pg_catalog", last] = name_parts(name)[..]
            && weft_exec::BUILT_IN_TRIGGERS.contains(&last)
        {
            return Ok(Callee::BuiltIn { name: last.into(), arguments: Vec::new() });
        }
        let (callee, function) = self.exact_callee(name, &[])?;
        if function.returns != Type::Trigger {
            fail!(INVALID_OBJECT_DEFINITION, "function {} must return type trigger", function.name);
        }
        Ok(callee)
    }

    fn trigger_condition(&self, node: &ast::Node, relation: &Relation, trigger: &Trigger) -> SqlResult<StoredSql> {
        let text = weft_parser::deparse_expression(node)?;
        let bound = weft_exec::trigger_condition(&weft_parser::parse_expression(&text)?, relation, &self.request())?;
        if trigger.timing == TriggerTiming::Before
            && weft_parser::mentions(&format!("SELECT {text}"))?.iter().any(|own| own.is(&["new", "tableoid"]))
        {
            fail!(FEATURE_NOT_SUPPORTED, "BEFORE trigger's WHEN condition cannot reference NEW system columns");
        }
        let columns = relation.columns();
        for &position in bound.columns() {
            let is_new = position >= columns.len();
            let is_generated = columns[position % columns.len()].generated.is_some();
            let fault = match () {
                _ if !trigger.is_for_each_row => "statement trigger's WHEN condition cannot reference column values",
                _ if !is_new && trigger.on_insert => "INSERT trigger's WHEN condition cannot reference OLD values",
                _ if is_new && trigger.on_delete => "DELETE trigger's WHEN condition cannot reference NEW values",
                _ if is_new && is_generated && trigger.timing == TriggerTiming::Before => {
                    "BEFORE trigger's WHEN condition cannot reference NEW generated columns"
                }
                _ => continue,
            };
            fail!(INVALID_OBJECT_DEFINITION, "{fault}");
        }
        let columns = bound.columns_used().iter().map(|&(table, slot)| Address::column(table, slot));
        let uses = bound.relations().iter().map(|&oid| oid.into()).chain(columns).collect();
        Ok(StoredSql { text: self.pin(&text, weft_parser::EXPRESSION_START, bound.loose_tokens())?, uses })
    }

    /// They see the catalog as this statement has changed it so far.
    pub async fn fire_truncate_triggers(
        &self,
        tables: impl Iterator<Item = &Oid>,
        timing: TriggerTiming,
    ) -> SqlResult<()> {
        for &oid in tables {
            let triggers = Triggers::new(&Relation::Table(self.table(oid)?), &self.request())?;
            triggers.fire_for_statement(timing, Operation::Truncate, &self.statement.step(), self.functions).await?;
        }
        Ok(())
    }
}
