//! The state of one binding: the nesting of queries, and what each has collected so far.

use std::collections::HashMap;

use weft_catalog::{Relation, Scope};
use weft_txn::Access;
use weft_types::{Oid, SqlError, SqlResult, Type, sql_error};

use crate::cte::CteName;
use crate::names::Entry;
use crate::relation::Need;
use crate::window::{NamedWindow, PendingWindowCall};
use crate::{AggregateCall, ColumnId, Columns, Definitions, Environment, ExpressionKind, Loose, Op, Scalar};

const DEPTH_MAX: usize = 1000;
/// Views that each use the one before twice double in size with every step.
const SIZE_MAX: usize = 20_000_000;

/// Runs one step of a recursion, on a new stack segment if this one is nearly full.
pub(crate) fn deeper<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(1 << 20, 8 << 20, step)
}

/// The part of a statement that is being bound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clause {
    Select,
    /// ORDER BY or DISTINCT ON.
    Order,
    Having,
    GroupBy,
    Where,
    JoinOn,
    From,
    FromFunction,
    Values,
    /// A VALUES list of one row in an INSERT.
    InsertRow,
    Update,
    MergeWhen,
    Returning,
    Limit,
    Offset,
    Filter,
    WindowDefinition,
    WindowOffset,
    Standalone(ExpressionKind),
}

impl Clause {
    /// The words that complete "... are not allowed in".
    pub(crate) fn name(self) -> &'static str {
        match self {
            Clause::Select => "SELECT",
            Clause::Order => "ORDER BY",
            Clause::Having => "HAVING",
            Clause::GroupBy => "GROUP BY",
            Clause::Where => "WHERE",
            Clause::JoinOn => "JOIN conditions",
            Clause::From => "FROM clause of their own query level",
            Clause::FromFunction => "functions in FROM",
            Clause::Values | Clause::InsertRow => "VALUES",
            Clause::Update => "UPDATE",
            Clause::MergeWhen => "MERGE WHEN conditions",
            Clause::Returning => "RETURNING",
            Clause::Limit => "LIMIT",
            Clause::Offset => "OFFSET",
            Clause::Filter => "FILTER",
            Clause::WindowDefinition => "window definitions",
            Clause::WindowOffset => "window frame offsets",
            Clause::Standalone(ExpressionKind::Default) => "DEFAULT expressions",
            Clause::Standalone(ExpressionKind::Check | ExpressionKind::Domain(..)) => "check constraints",
            Clause::Standalone(ExpressionKind::Index) => "index expressions",
            Clause::Standalone(ExpressionKind::Using) => "transform expressions",
            Clause::Standalone(ExpressionKind::Constant) => "constant expressions",
            Clause::Standalone(ExpressionKind::Generated) => "column generation expressions",
            Clause::Standalone(ExpressionKind::PartitionKey) => "partition key expressions",
            Clause::Standalone(ExpressionKind::Policy) => "policy expressions",
            Clause::Standalone(ExpressionKind::Trigger) => "trigger WHEN conditions",
        }
    }
}

/// The names that one query brings into scope, and the calls found in it that become operators of their own.
pub(crate) struct Level {
    pub namespace: Vec<Entry>,
    pub clause: Clause,
    /// For the FROM items to the left of the one being bound: whether LATERAL has made them visible.
    pub lateral: Option<bool>,
    /// How many correlations were open when the level began.
    pub correlation: usize,
    /// Whether the select list is never compared with other expressions, so that its literals may be lifted.
    pub lifts_outputs: bool,
    pub aggregates: Vec<AggregateCall>,
    /// The results of GROUPING(), with its arguments.
    pub groupings: Vec<(ColumnId, Vec<Scalar>)>,
    pub named_windows: Vec<NamedWindow>,
    pub window_calls: Vec<PendingWindowCall>,
    pub set_calls: Vec<(ColumnId, Scalar)>,
    /// The subqueries that may be compared with others, each with its text.
    pub subqueries: Vec<(String, Scalar)>,
}

impl Level {
    pub(crate) fn new(namespace: Vec<Entry>, clause: Clause) -> Level {
        Level {
            namespace,
            clause,
            lateral: None,
            correlation: 0,
            lifts_outputs: false,
            aggregates: Vec::new(),
            groupings: Vec::new(),
            named_windows: Vec::new(),
            window_calls: Vec::new(),
            set_calls: Vec::new(),
            subqueries: Vec::new(),
        }
    }
}

/// What a plan that may be run repeatedly takes from its surroundings.
#[derive(Default)]
pub(crate) struct Correlation {
    /// Whether it is a subquery in an expression. That takes all it needs as parameters, even from distant queries,
    /// so that the expression shows what it depends on. Anything else takes only the columns of the nearest level.
    pub is_subquery: bool,
    /// Each slot, and the value that fills it.
    pub parameters: Vec<(ColumnId, Scalar)>,
    /// How often a parameter has been named.
    pub uses: usize,
    /// Whether it depends on any enclosing query, near or far.
    pub is_varying: bool,
    /// The varying common table expressions that are defined inside.
    pub ctes: Vec<usize>,
}

pub(crate) struct Binder<'a> {
    pub environment: Environment<'a>,
    pub definitions: Definitions,
    pub levels: Vec<Level>,
    pub correlations: Vec<Correlation>,
    /// For each [`Op::Outer`] slot, the level and the column that it comes from.
    pub slots: HashMap<ColumnId, (usize, ColumnId)>,
    pub cte_names: Vec<CteName>,
    pub parameters: Vec<Option<Type>>,
    /// Whether text from the catalog is being bound.
    pub is_stored: bool,
    /// The role whose privileges the relations that are named need. Inside a view it is the view's owner.
    pub role: Oid,
    pub needs: Vec<Need>,
    /// The views and the tables' policies that are being bound, each inside the one before.
    pub expanding: Vec<Oid>,
    /// The columns that no plan gives. Each stands for an expression over its level.
    pub expansions: HashMap<ColumnId, Scalar>,
    pub has_collations: bool,
    /// Those of the routine's variables, by their arguments, where it is not the default.
    pub variable_collations: Vec<(usize, weft_types::Collation)>,
    /// Whether the FROM items that are being bound will be locked, so that the policies for UPDATE apply too.
    pub is_locking: bool,
    /// In the RETURNING list of a MERGE, its level and the name of the action.
    pub merge_action: Option<(usize, Scalar)>,
    /// The rules whose actions are being bound, each fired by an action of the one before.
    pub firings: Vec<std::rc::Rc<crate::rule::Firing>>,
    /// Whether a rule is being checked. Its actions then fire no rules, and may write any view.
    pub is_defining_rule: bool,
    pub volatile_calls: usize,
    /// The calls for the commit's time that no column has taken.
    pub loose_commit_times: usize,
    /// Whether the plan depends on the text of the literals that are being bound.
    pub pins_literals: bool,
    /// How many statements and subqueries enclose the current one, itself included.
    pub nesting: usize,
    depth: usize,
}

impl<'a> Binder<'a> {
    pub(crate) fn new(environment: Environment<'a>) -> Binder<'a> {
        let declared = environment.parameter_types.unwrap_or_default().iter();
        Binder {
            environment,
            definitions: Definitions::default(),
            levels: Vec::new(),
            correlations: Vec::new(),
            slots: HashMap::new(),
            cte_names: Vec::new(),
            parameters: declared.map(|ty| ty.filter(|&ty| ty != Type::Unknown)).collect(),
            is_stored: false,
            role: environment.scope.role,
            needs: Vec::new(),
            expanding: Vec::new(),
            expansions: HashMap::new(),
            has_collations: false,
            variable_collations: Vec::new(),
            is_locking: false,
            merge_action: None,
            firings: Vec::new(),
            is_defining_rule: false,
            volatile_calls: 0,
            loose_commit_times: 0,
            pins_literals: false,
            nesting: 0,
            depth: 0,
        }
    }

    pub(crate) fn finish(mut self) -> Definitions {
        self.refuse_to_run(self.check_needs());
        let usage = &mut self.definitions.usage;
        usage.columns.sort_unstable();
        usage.columns.dedup();
        self.definitions
    }

    pub(crate) fn parameter_types(&self) -> SqlResult<Vec<Type>> {
        let undetermined = |n| sql_error!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${n}");
        self.parameters.iter().zip(1..).map(|(ty, number)| ty.ok_or_else(|| undetermined(number))).collect()
    }

    pub(crate) fn columns(&mut self) -> &mut Columns {
        &mut self.definitions.columns
    }

    pub(crate) fn column(&self, id: ColumnId) -> Scalar {
        Scalar::column(id, &self.definitions.columns)
    }

    pub(crate) fn scope(&self) -> &'a Scope {
        self.environment.scope
    }

    pub(crate) fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("expressions are bound within a level")
    }

    /// One step down the syntax tree.
    pub(crate) fn descend<T>(&mut self, step: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        self.definitions.size += 1;
        if self.depth >= DEPTH_MAX || self.definitions.size > SIZE_MAX {
            return Err(SqlError::too_deep());
        }
        self.depth += 1;
        let result = deeper(|| step(self));
        self.depth -= 1;
        result
    }

    pub(crate) fn within<T>(
        &mut self,
        level: Level,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<(T, Level)> {
        self.levels.push(Level { correlation: self.correlations.len(), ..level });
        let result = bind(self)?;
        Ok((result, self.levels.pop().expect("pushed above")))
    }

    pub(crate) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let outer = std::mem::replace(&mut self.level().clause, clause);
        let result = bind(self)?;
        self.level().clause = outer;
        Ok(result)
    }

    pub(crate) fn correlated<T>(
        &mut self,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<(T, Correlation)> {
        self.correlations.push(Correlation::default());
        let result = bind(self)?;
        Ok((result, self.correlations.pop().expect("pushed above")))
    }

    /// Makes the enclosing subplan, if there is one, compute `ctes` afresh on each run.
    pub(crate) fn renew_with_enclosing(&mut self, ctes: impl IntoIterator<Item = usize>) {
        if let Some(enclosing) = self.correlations.last_mut() {
            enclosing.ctes.extend(ctes);
        }
    }

    pub(crate) fn mark_varying(&mut self, first_correlation: usize) {
        self.correlations[first_correlation..].iter_mut().for_each(|correlation| correlation.is_varying = true);
    }

    /// A new column for `value`.
    pub(crate) fn column_for(&mut self, name: &str, value: &Scalar) -> SqlResult<ColumnId> {
        let collation = self.result_collation([value])?;
        Ok(self.columns().collated(name, value.ty, value.typmod, collation))
    }

    /// The column, or what it stands for.
    pub(crate) fn value_of(&self, id: ColumnId) -> Scalar {
        self.expansions.get(&id).cloned().unwrap_or_else(|| self.column(id))
    }

    /// Column `id` of `level`, as the query being bound sees it.
    pub(crate) fn reference(&mut self, level: usize, id: ColumnId, location: i32) -> Scalar {
        self.capture(level, id, self.correlations.len(), location)
    }

    /// Likewise for an expression over the columns of `level`.
    pub(crate) fn seen_from(&mut self, level: usize, mut value: Scalar, location: i32) -> Scalar {
        value.substitute(&mut |node| Some(self.reference(level, node.as_column()?, location)));
        value.at(location)
    }

    /// Column `id` of `level`, as it is seen inside the first `depth` correlations.
    pub(crate) fn capture(&mut self, level: usize, id: ColumnId, depth: usize, location: i32) -> Scalar {
        let (mut value, first) = (self.column(id).at(location), self.levels[level].correlation);
        for (position, correlation) in self.correlations[first..depth].iter_mut().enumerate() {
            correlation.is_varying = true;
            if position == 0 || correlation.is_subquery {
                correlation.uses += 1;
                let known = correlation.parameters.iter().find(|parameter| parameter.1 == value);
                value.op = Op::Outer(known.map(|parameter| parameter.0).unwrap_or_else(|| {
                    let slot = self.definitions.columns.copy(id);
                    correlation.parameters.push((slot, value.clone()));
                    self.slots.insert(slot, (level, id));
                    slot
                }));
            }
        }
        value
    }

    /// Binds text that is stored in the catalog. It sees none of the statement's names, and has no positions in it.
    pub(crate) fn stored<T>(&mut self, role: Oid, bind: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        let outer = (std::mem::take(&mut self.levels), std::mem::take(&mut self.cte_names));
        let (outer_role, was_stored) =
            (std::mem::replace(&mut self.role, role), std::mem::replace(&mut self.is_stored, true));
        let result = bind(self).map_err(|mut error| {
            error.position = None;
            error
        });
        (self.levels, self.cte_names) = outer;
        (self.role, self.is_stored) = (outer_role, was_stored);
        result
    }

    /// For an expression outside any query, which may name the columns of a relation.
    pub(crate) fn standalone_level(&mut self, kind: ExpressionKind, row: Option<(&Relation, &[ColumnId])>) -> Level {
        let entry = row.map(|(relation, row)| {
            let need = self.no_need(relation);
            self.stored_entry(relation, row, need)
        });
        Level::new(entry.into_iter().collect(), Clause::Standalone(kind))
    }

    pub(crate) fn stored_expression(
        &mut self,
        text: &str,
        kind: ExpressionKind,
        row: Option<(&Relation, &[ColumnId])>,
    ) -> SqlResult<Scalar> {
        self.stored(self.role, |binder| {
            let (node, level) = (weft_parser::parse_expression(text)?, binder.standalone_level(kind, row));
            Ok(binder.within(level, |binder| binder.expression(&node))?.0.at(-1))
        })
    }

    pub(crate) fn use_object(&mut self, oid: Oid, access: Access) {
        let objects = &mut self.definitions.usage.objects;
        match objects.iter_mut().find(|object| object.0 == oid) {
            Some(object) if matches!(access, Access::Write) => object.1 = access,
            Some(_) => {}
            None => objects.push((oid, access)),
        }
    }

    pub(crate) fn note_loose(&mut self, location: i32, loose: Loose) {
        if !self.is_stored {
            self.definitions.usage.loose_tokens.push((location, loose));
        }
    }

    pub(crate) fn name_relation(&mut self, oid: Oid) {
        let relations = &mut self.definitions.usage.relations;
        if !self.is_stored && !relations.contains(&oid) {
            relations.push(oid);
        }
    }
}
