//! Rewrite rules. Each action of a rule is bound as a statement of its own, joined to the rows that the original would
//! write, and becomes a stage that runs before or after it.
//!
//! Those rows are bound anew for each action, which reaches them through a `RangeTblRef` that is put into its syntax.
//! So, as in PostgreSQL, each action reads them again and sees what the earlier ones have done.

use std::rc::Rc;

use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_catalog::{Relation, Rule, RuleEvent};
use weft_parser::{NodeEnum, ast};
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::cte::CteName;
use crate::json::node;
use crate::names::Entry;
use crate::query::Query;
use crate::syntax::{kind, required};
use crate::target::{Target, Version};
use crate::{ColumnId, Command, Cte, Op, Operator, Scalar, logical};

/// An INSERT, UPDATE or DELETE.
#[derive(Clone, Copy)]
pub(crate) enum Write<'s> {
    Insert(&'s ast::InsertStmt),
    Update(&'s ast::UpdateStmt),
    Delete(&'s ast::DeleteStmt),
}

impl<'s> Write<'s> {
    pub fn of(node: &'s ast::Node) -> Option<Write<'s>> {
        match node.node.as_ref()? {
            NodeEnum::InsertStmt(insert) => Some(Write::Insert(insert)),
            NodeEnum::UpdateStmt(update) => Some(Write::Update(update)),
            NodeEnum::DeleteStmt(delete) => Some(Write::Delete(delete)),
            _ => None,
        }
    }

    pub fn command(self) -> Command {
        match self {
            Write::Insert(_) => Command::Insert,
            Write::Update(_) => Command::Update,
            Write::Delete(_) => Command::Delete,
        }
    }

    pub fn clauses(self) -> (&'s Option<ast::WithClause>, &'s Option<ast::RangeVar>, &'s Option<ast::ReturningClause>) {
        match self {
            Write::Insert(own) => (&own.with_clause, &own.relation, &own.returning_clause),
            Write::Update(own) => (&own.with_clause, &own.relation, &own.returning_clause),
            Write::Delete(own) => (&own.with_clause, &own.relation, &own.returning_clause),
        }
    }

    /// The further FROM items, and the WHERE clause.
    pub fn search(self) -> (&'s [ast::Node], Option<&'s ast::Node>) {
        match self {
            Write::Insert(_) => (&[], None),
            Write::Update(own) => (&own.from_clause, own.where_clause.as_deref()),
            Write::Delete(own) => (&own.using_clause, own.where_clause.as_deref()),
        }
    }
}

/// The rules that a command fires.
pub(crate) fn rules_for(relation: &Relation, command: Command) -> impl Iterator<Item = &Rule> {
    let event = match command {
        Command::Insert => RuleEvent::Insert,
        Command::Update => RuleEvent::Update,
        _ => RuleEvent::Delete,
    };
    relation.rules().iter().filter(move |rule| rule.fires_on(event))
}

fn syntax_of(rule: &Rule) -> SqlResult<ast::RuleStmt> {
    match weft_parser::parse_statement(&rule.definition.text)?.node {
        Some(NodeEnum::RuleStmt(syntax)) => Ok(*syntax),
        _ => Err(SqlError::internal(format!("the definition of rule \"{}\" is damaged", rule.name))),
    }
}

/// A rule whose actions are being bound.
pub(crate) struct Firing {
    relation: Relation,
    command: Command,
    condition: Option<Box<ast::Node>>,
    /// `None` if the actions need no rows of the relation, or the rule is only being defined.
    original: Option<Original>,
}

/// The statement that fired a rule, with what its names meant.
struct Original {
    statement: ast::Node,
    role: Oid,
    is_stored: bool,
    cte_names: Vec<CteName>,
}

/// The rows that a write takes, and by slot their old and new values.
pub(crate) type RuleRows = (LogicalPlan, [Option<Vec<Scalar>>; 2]);

fn unsupported(message: &str) -> SqlError {
    sql_error!(FEATURE_NOT_SUPPORTED, "{message}")
}

/// The action with `rows` as its first FROM item. NOTIFY becomes a call.
fn joined_to(action: &ast::Node, rows: usize, keeps_returning: bool) -> SqlResult<ast::Node> {
    let (mut action, rows) =
        (kind(action)?.clone(), node(NodeEnum::RangeTblRef(ast::RangeTblRef { rtindex: rows as i32 })));
    if let NodeEnum::NotifyStmt(notify) = &action {
        let [channel, payload] = [&notify.conditionname, &notify.payload].map(|text| weft_types::quote_literal(text));
        return weft_parser::parse_statement(&format!("SELECT pg_catalog.pg_notify({channel}, {payload})"));
    }
    let (from, returning) = match &mut action {
        NodeEnum::SelectStmt(select) => (&mut select.from_clause, &mut None),
        NodeEnum::UpdateStmt(update) => (&mut update.from_clause, &mut update.returning_clause),
        NodeEnum::DeleteStmt(delete) => (&mut delete.using_clause, &mut delete.returning_clause),
        NodeEnum::InsertStmt(insert) => {
            let values_lists = vec![node(NodeEnum::List(ast::List::default()))];
            let defaults = node(NodeEnum::SelectStmt(Box::new(ast::SelectStmt { values_lists, ..Default::default() })));
            let Some(NodeEnum::SelectStmt(select)) = &mut insert.select_stmt.get_or_insert(Box::new(defaults)).node
            else {
                return Err(SqlError::internal("an INSERT has no query"));
            };
            (&mut select.from_clause, &mut insert.returning_clause)
        }
        _ => return Err(SqlError::unsupported("this kind of action in a rule")),
    };
    from.insert(0, rows);
    returning.take_if(|_| !keeps_returning);
    Ok(node(action))
}

fn has_returning(action: &ast::Node) -> bool {
    Write::of(action).is_some_and(|write| write.clauses().2.is_some())
}

impl Binder<'_> {
    /// Binds a write, with the rules of its relation and of those that it is seen through to.
    pub(crate) fn write_statement(&mut self, statement: &ast::Node, write: Write) -> SqlResult<Query> {
        let (command, (_, relation, returning)) = (write.command(), write.clauses());
        let target = self.target(relation, &[command], !self.is_defining_rule)?;
        let fired = |relation: &Relation| {
            rules_for(relation, command).map(|rule| (relation.clone(), rule.clone())).collect_vec()
        };
        let mut fired = target.relations().filter(|_| !self.is_defining_rule).flat_map(fired).collect_vec();
        if let Write::Insert(ast::InsertStmt { on_conflict_clause: Some(_), .. }) = write
            && target
                .relations()
                .any(|own| rules_for(own, Command::Insert).chain(rules_for(own, Command::Update)).next().is_some())
        {
            return Err(unsupported(
                "INSERT with ON CONFLICT clause cannot be used with table that has INSERT or UPDATE rules",
            ));
        } else if fired.is_empty() {
            return self.plain_write(target, write);
        }
        // The rules of the relation that is written come before those of the views above it.
        fired.sort_by_key(|(own, _)| own.oid() != target.base().oid());
        let actions = fired.iter().map(|(_, rule)| syntax_of(rule)).collect::<SqlResult<Vec<_>>>()?;
        let is_replaced = fired.iter().any(|(_, rule)| rule.replaces());
        self.check_single_stage(&actions, is_replaced)?;
        let all = fired
            .iter()
            .zip(&actions)
            .flat_map(|(fired, syntax)| syntax.actions.iter().map(move |own| (fired, syntax, own)));
        let all = all.collect_vec();
        let is_alike = |action: &ast::Node| Write::of(action).is_some_and(|own| own.command() == command);
        let counted = all.iter().rposition(|own| is_replaced && own.1.instead && is_alike(own.2));
        let returned =
            all.iter().positions(|own| is_replaced && returning.is_some() && has_returning(own.2)).at_most_one();
        let returned = returned.map_err(|_| unsupported("cannot have RETURNING lists in multiple rules"))?;
        if is_replaced && returning.is_some() && returned.is_none() {
            let (word, name) = (command.words()[2], target.base().name());
            return Err(unsupported(&format!("cannot perform {word} RETURNING on relation \"{name}\""))
                .hint(format!("You need an unconditional ON {word} DO INSTEAD rule with a RETURNING clause.")));
        }
        // The original is bound even if nothing of it runs, for its errors and the privileges that it needs.
        let mut result = match is_replaced {
            true => self.rows_of(&target, write).map(|_| None)?,
            false => Some(self.plain_write(target.clone(), write)?),
        };
        let stages = &mut self.definitions.usage.stages;
        stages.extend((command == Command::Insert && !is_replaced).then_some(None));
        for (position, &((relation, rule), syntax, action)) in all.iter().enumerate() {
            let (first_stage, has_rows) =
                (self.definitions.usage.stages.len(), rule.names_row || write.search() != (&[][..], None));
            let (role, is_stored, cte_names) = (self.role, self.is_stored, self.cte_names.clone());
            let original = Original { statement: statement.clone(), role, is_stored, cte_names };
            let original = (has_rows || command == Command::Insert).then_some(original);
            let firing =
                Firing { relation: relation.clone(), command, condition: syntax.where_clause.clone(), original };
            let query = self.fire(firing, action, returned == Some(position), counted == Some(position))?;
            if returned == Some(position) {
                result = Some(self.returned_through(query, &target, write)?);
            } else if result.is_none() && returned.is_none() && position + 1 == all.len() && Write::of(action).is_some()
            {
                result = Some(query);
            } else {
                self.add_stage(&rule.name, query, first_stage)?;
            }
        }
        let stages = &mut self.definitions.usage.stages;
        stages.extend((self.correlations.is_empty() && !stages.contains(&None)).then_some(None));
        let nothing = |binder: &mut Self| binder.columns().node(Operator::Values(Vec::new()), Vec::new(), Vec::new());
        result.map_or_else(|| Ok(Query::new(nothing(self)?, Vec::new())), Ok)
    }

    /// A write in or beside WITH has to stay one statement.
    fn check_single_stage(&self, rules: &[ast::RuleStmt], is_replaced: bool) -> SqlResult<()> {
        let stages = usize::from(!is_replaced) + rules.iter().map(|rule| rule.actions.len()).sum::<usize>();
        let is_one_write =
            is_replaced && matches!(rules, [rule] if matches!(&rule.actions[..], [own] if Write::of(own).is_some()));
        if !self.correlations.is_empty() && !is_one_write {
            return Err(unsupported(
                "only a DO INSTEAD rule with one write is supported for data-modifying statements in WITH",
            ));
        } else if stages > 1 && !self.cte_names.is_empty() {
            return Err(unsupported("WITH cannot be used in a query that is rewritten by rules into multiple queries"));
        }
        Ok(())
    }

    fn fire(
        &mut self,
        firing: Firing,
        action: &ast::Node,
        keeps_returning: bool,
        is_counted: bool,
    ) -> SqlResult<Query> {
        let (oid, command) = (firing.relation.oid(), firing.command);
        if self.firings.iter().any(|outer| (outer.relation.oid(), outer.command) == (oid, command)) {
            let name = firing.relation.name();
            return Err(sql_error!(
                INVALID_OBJECT_DEFINITION,
                "infinite recursion detected in rules for relation \"{name}\""
            ));
        }
        let (action, owner) =
            (joined_to(action, self.firings.len(), keeps_returning)?, self.owner_of(&firing.relation));
        self.firings.push(Rc::new(firing));
        self.use_object(oid, weft_txn::Access::Read);
        // Only a write that is nested in no other statement is counted.
        self.nesting -= usize::from(is_counted);
        let query = self.stored(owner, |binder| binder.statement(&action))?;
        self.nesting += usize::from(is_counted);
        self.firings.pop();
        Ok(query)
    }

    fn owner_of(&self, relation: &Relation) -> Oid {
        self.environment.catalog.object(relation.oid()).map_or(self.role, |object| object.meta().owner)
    }

    /// The query takes its place among the stages that its own rules have added from `first` on.
    fn add_stage(&mut self, name: &str, query: Query, first: usize) -> SqlResult<()> {
        let ((plan, fields), stage) = (self.settle(query)?, Some(self.definitions.ctes.len()));
        let (name, outputs) = (format!("rule {name}"), fields.iter().map(|field| field.id).collect());
        self.definitions.ctes.push(Cte { name, plan, outputs, references: 0, may_inline: false, is_write: true });
        let stages = &mut self.definitions.usage.stages;
        match stages[first..].iter_mut().find(|own| own.is_none()) {
            Some(own) => *own = stage,
            None => stages.push(stage),
        }
        Ok(())
    }

    /// The RETURNING list of a rule's action makes a row of the relation, which that of the original then reads.
    fn returned_through(&mut self, query: Query, target: &Target, write: Write) -> SqlResult<Query> {
        let (plan, fields) = self.settle(query)?;
        let (mut given, mut row) = (fields.iter().map(|field| field.id), self.null_row(target.base())?);
        let absent = Version { slots: row.clone(), table_oid: None };
        crate::visible_slots(target.base()).for_each(|slot| row[slot] = given.next().unwrap_or(row[slot]));
        let present = Version { slots: row, table_oid: None };
        let (entry, unknown) = (self.target_entry(target, &present)?, self.version(target, true));
        let versions = match write {
            Write::Insert(_) => [absent, present],
            Write::Update(_) => [unknown.clone(), present],
            Write::Delete(_) => [present, absent],
        };
        let outputs = self.returning(write.clauses().2, target, &versions, vec![entry])?;
        if outputs.iter().flat_map(|output| output.value.columns()).any(|id| unknown.slots.contains(&id)) {
            return Err(SqlError::unsupported("RETURNING OLD from an UPDATE that a rule replaces"));
        }
        Ok(Query::new(plan, outputs))
    }

    fn null_row(&mut self, relation: &Relation) -> SqlResult<Vec<ColumnId>> {
        relation
            .columns()
            .iter()
            .map(|column| self.stand_in(Scalar::null(column.ty).with_typmod(column.typmod)))
            .collect()
    }

    fn rows_of(&mut self, target: &Target, write: Write) -> SqlResult<RuleRows> {
        match write {
            Write::Insert(insert) => self.proposed_rows(target, insert).map(|(plan, new)| (plan, [None, Some(new)])),
            _ => self.revised_rows(target, write),
        }
    }

    /// What a `RangeTblRef` in an action stands for: the rows that meet the rule's condition, as OLD and NEW.
    pub(crate) fn rule_rows(&mut self, firing: usize) -> SqlResult<(LogicalPlan, Vec<Entry>)> {
        let firing = self.firings[firing].clone();
        let (plan, versions) = match &firing.original {
            Some(Original { statement, role, is_stored, cte_names }) => self.stored(*role, |binder| {
                (binder.is_stored, binder.cte_names) = (*is_stored, cte_names.clone());
                let write = Write::of(statement).ok_or_else(|| SqlError::internal("a rule was fired by no write"))?;
                let target = binder.target(write.clauses().1, &[firing.command], true)?;
                binder.rows_of(&target.down_to(firing.relation.oid()), write)
            })?,
            None => {
                let nulls =
                    firing.relation.columns().iter().map(|column| Scalar::null(column.ty).with_typmod(column.typmod));
                let has = |other: Command| (firing.command != other).then(|| nulls.clone().collect());
                (logical::one_row(), [has(Command::Insert), has(Command::Delete)])
            }
        };
        let entries = self.old_and_new(&firing.relation, versions)?;
        let condition = self.rule_condition(firing.condition.as_deref(), &entries)?;
        Ok((self.columns().filter(plan, condition.conjuncts())?, entries))
    }

    fn old_and_new(&mut self, relation: &Relation, versions: [Option<Vec<Scalar>>; 2]) -> SqlResult<Vec<Entry>> {
        let mut entries = Vec::new();
        for (name, values) in ["old", "new"].into_iter().zip(versions) {
            let Some(values) = values else { continue };
            let row = values.into_iter().map(|value| self.stand_in(value)).collect::<SqlResult<Vec<_>>>()?;
            let need = self.no_need(relation);
            entries.push(Entry {
                name: Some(name.into()),
                schema: None,
                shows_fields: false,
                ..self.stored_entry(relation, &row, need)
            });
        }
        Ok(entries)
    }

    fn rule_condition(&mut self, condition: Option<&ast::Node>, entries: &[Entry]) -> SqlResult<Scalar> {
        let Some(condition) = condition else { return Ok(Scalar::all(Vec::new())) };
        let visible = entries.iter().map(|entry| Entry { shows_fields: true, ..entry.clone() }).collect();
        Ok(self.within(Level::new(visible, Clause::Where), |binder| binder.condition(condition, "WHERE"))?.0)
    }

    /// Leaves out the rows that a conditional INSTEAD rule takes.
    pub(crate) fn unless_taken(
        &mut self,
        target: &Target,
        command: Command,
        rows: impl FnOnce(&Self) -> [Option<Vec<Scalar>>; 2],
        plan: LogicalPlan,
    ) -> SqlResult<LogicalPlan> {
        let relation = target.base();
        let rules = rules_for(relation, command).filter(|rule| rule.is_instead && !self.is_defining_rule).collect_vec();
        if rules.is_empty() {
            return Ok(plan);
        }
        let versions = rows(self);
        let terms = self.stored(self.owner_of(relation), |binder| {
            let entries = binder.old_and_new(relation, versions)?;
            let is_left = |rule| {
                let condition = binder.rule_condition(syntax_of(rule)?.where_clause.as_deref(), &entries)?;
                Ok(Scalar::predicate(Op::Is(true), vec![condition]).negated())
            };
            rules.into_iter().map(is_left).collect::<SqlResult<_>>()
        })?;
        self.columns().filter(plan, terms)
    }

    /// Checks a `CREATE RULE`, and finds what it names. The result is not to be run.
    pub(crate) fn rule_definition(&mut self, rule: &ast::RuleStmt) -> SqlResult<Query> {
        let relation = self.resolve_relation(required(&rule.relation)?)?;
        let command = match rule.event() {
            ast::CmdType::CmdInsert => Command::Insert,
            ast::CmdType::CmdUpdate => Command::Update,
            _ => Command::Delete,
        };
        self.name_relation(relation.oid());
        self.is_defining_rule = true;
        self.firings.push(Rc::new(Firing {
            relation: relation.clone(),
            command,
            condition: rule.where_clause.clone(),
            original: None,
        }));
        self.rule_rows(0)?;
        match rule.actions.iter().filter(|action| has_returning(action)).count() {
            0 => {}
            2.. => return Err(unsupported("cannot have multiple RETURNING lists in a rule")),
            _ if rule.where_clause.is_some() => {
                return Err(unsupported("RETURNING lists are not supported in conditional rules"));
            }
            _ if !rule.instead => return Err(unsupported("RETURNING lists are not supported in non-INSTEAD rules")),
            _ => {}
        }
        for action in &rule.actions {
            match kind(action)? {
                NodeEnum::SelectStmt(select)
                    if rule.instead || select.larg.is_some() || !select.values_lists.is_empty() =>
                {
                    return Err(SqlError::unsupported("this query as the action of a rule"));
                }
                NodeEnum::NotifyStmt(_) if rule.where_clause.is_some() => {
                    let message = "rules with WHERE conditions can only have SELECT, INSERT, UPDATE, or DELETE actions";
                    return Err(sql_error!(INVALID_OBJECT_DEFINITION, "{message}"));
                }
                _ => {}
            }
            let query =
                self.statement(&joined_to(action, 0, true)?).map_err(|error| without_version(error, command))?;
            let types = self.settle(query)?.1.into_iter().map(|field| self.definitions.columns[field.id].ty);
            if has_returning(action)
                && !types.eq(crate::visible_slots(&relation).map(|slot| relation.columns()[slot].ty))
            {
                let message = format!("RETURNING list does not match the columns of relation \"{}\"", relation.name());
                return Err(sql_error!(INVALID_OBJECT_DEFINITION, "{message}"));
            }
        }
        Ok(Query::new(logical::one_row(), Vec::new()))
    }
}

/// Words the error for a name of the version that a command does not have.
fn without_version(error: SqlError, command: Command) -> SqlError {
    let lacking = match command {
        Command::Insert => "old",
        Command::Delete => "new",
        _ => return error,
    };
    if error.message != format!("missing FROM-clause entry for table \"{lacking}\"") {
        return error;
    }
    sql_error!(INVALID_OBJECT_DEFINITION, "ON {} rule cannot use {}", command.words()[2], lacking.to_uppercase())
}
