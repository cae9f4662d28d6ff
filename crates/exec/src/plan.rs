//! From a statement's syntax to a plan that any session can run.

use std::sync::Arc;

use itertools::Itertools;
use weft_binder::{Action, BoundStatement, Command, Environment, Loose, ResultColumn, Usage};
use weft_catalog::{Catalog, Scope};
use weft_functions::Context;
use weft_parser::{Literal, NodeEnum, ast};
use weft_planner::Lifted;
use weft_txn::{Access, Statement};
use weft_types::{Oid, SqlResult, Type, Value};

use crate::compiler::Compiler;
use crate::env::Surroundings;
use crate::explain::{self, Explanation};
use crate::expr::Expr;
use crate::operator::{PointRead, Program};
use crate::revision::Revisions;
use crate::{Cursor, Engine};

pub struct Request<'a> {
    pub catalog: &'a Arc<Catalog>,
    pub scope: &'a Scope,
    /// The types that the client declared. The others are inferred.
    pub parameter_types: &'a [Option<Type>],
    pub allow_parameters: bool,
    /// The text's literal tokens, in order. They are lifted only if parameters are not allowed.
    pub literals: &'a [Literal<'a>],
    pub variables: Option<&'a dyn weft_binder::Variables>,
    pub engine: &'a Engine,
}

impl<'a> Request<'a> {
    /// A request without parameters or lifted literals.
    pub fn new(catalog: &'a Arc<Catalog>, scope: &'a Scope, engine: &'a Engine) -> Request<'a> {
        Request {
            catalog,
            scope,
            parameter_types: &[],
            allow_parameters: false,
            literals: &[],
            variables: None,
            engine,
        }
    }

    pub(crate) fn environment(&self) -> Environment<'a> {
        let Request { catalog, scope, literals, variables, .. } = *self;
        Environment {
            catalog,
            scope,
            parameter_types: self.allow_parameters.then_some(self.parameter_types),
            literals,
            variables,
        }
    }

    pub fn resolve_type(&self, name: &ast::TypeName) -> SqlResult<(Type, weft_types::Typmod)> {
        weft_binder::resolve_type(name, self.environment())
    }

    /// What a view is made of if it can be written through. If not, the words for why, after "Views".
    pub fn simple_view(&self, view: &weft_catalog::View) -> SqlResult<Result<weft_binder::SimpleView, &'static str>> {
        weft_binder::simple_view(&weft_parser::parse_query(&view.query.text)?, self.environment())
    }

    pub(crate) fn surroundings(&self) -> Surroundings {
        Surroundings { catalog: self.catalog.clone(), scope: self.scope.clone(), engine: self.engine.clone() }
    }
}

/// A compiled statement. It holds for the catalog and the scope that it was made with.
pub struct Plan {
    command: Command,
    columns: Option<Vec<ResultColumn>>,
    parameter_types: Vec<Type>,
    pub(crate) usage: Usage,
    calls_routines: bool,
    partitionable: Result<Arc<weft_catalog::Table>, &'static str>,
    lifted: Vec<Lifted>,
    pinned: Vec<usize>,
    pub(crate) surroundings: Surroundings,
    pub(crate) body: Body,
    /// Evaluated before anything is read.
    pub(crate) at_start: Vec<Expr>,
    /// The WITH queries that write, which run whether or not they are read.
    pub(crate) writes: Vec<Arc<dyn Program>>,
    /// The actions of rules, in the order they run in. `None` is the statement itself.
    pub(crate) stages: Vec<Option<Arc<dyn Program>>>,
    pub(crate) explanation: Option<Explanation>,
    /// Set if statistics could give a better plan.
    pub(crate) revisions: Option<Box<Revisions>>,
}

pub(crate) enum Body {
    Point(Box<PointRead>),
    Program(Arc<dyn Program>),
}

/// Plans an INSERT of the rows that [`Cursor::supply`] is given, each with a value for each of `columns`.
pub fn plan_load(relation: &ast::RangeVar, columns: &[&str], request: &Request) -> SqlResult<Arc<Plan>> {
    let statement = weft_binder::bind_load(relation, columns, request.environment())?;
    with_stack_for(statement.definitions.size, || compile(statement, None, request)).map(Arc::new)
}

/// The table of a write that can be run on each of its key ranges alone, or else what keeps it from that.
fn partitionable(planned: &weft_planner::Planned) -> Result<Arc<weft_catalog::Table>, &'static str> {
    let weft_planner::Node::Modify { input, modify } = &planned.root.node else {
        return Err("is no plain UPDATE or DELETE of a table without triggers, policies or partitions");
    };
    let (table, source) = (
        &modify.table,
        std::iter::successors(Some(&**input), |plan| plan.inputs().into_iter().exactly_one().ok()).last(),
    );
    match &modify.action {
        Action::Insert(_) => Err("is an INSERT"),
        Action::Update(values)
            if table.primary.key.iter().any(|key| values.iter().any(|value| value.0 == key.slot)) =>
        {
            Err("assigns the primary key")
        }
        _ if !planned.root.outputs.is_empty() => Err("has RETURNING"),
        _ if !planned.ctes.is_empty()
            || !planned.subplans.is_empty()
            || source.is_some_and(|plan| !plan.inputs().is_empty()) =>
        {
            Err("has a join, a subquery or WITH")
        }
        _ => Ok(table.clone()),
    }
}

/// Plans a SELECT, INSERT, UPDATE, DELETE, MERGE, CALL or EXPLAIN.
pub fn plan(node: &ast::Node, request: &Request) -> SqlResult<Arc<Plan>> {
    let (statement, options) = match &node.node {
        Some(NodeEnum::ExplainStmt(explain)) => {
            let options = explain::Options::new(&explain.options)?;
            let mut environment = Environment { literals: &[], ..request.environment() };
            environment.parameter_types = environment.parameter_types.or(options.is_generic.then_some(&[]));
            let mut statement = weft_binder::bind_statement(explain.query.as_deref().unwrap_or(node), environment)?;
            statement.parameter_types.retain(|_| request.allow_parameters);
            (statement, Some(options))
        }
        _ => (weft_binder::bind_statement(node, request.environment())?, None),
    };
    with_stack_for(statement.definitions.size, || compile(statement, options, request)).map(Arc::new)
}

/// Planning recurses in code that does not check its stack, DataFusion's included, but never deeper than the statement
/// is large. Stack that is reserved and not touched costs nothing.
pub(crate) fn with_stack_for<T>(size: usize, work: impl FnOnce() -> T) -> T {
    let bytes = (256 << 10) + size.min(1 << 16) * (16 << 10);
    stacker::maybe_grow(bytes, bytes, work)
}

fn compile(mut statement: BoundStatement, options: Option<explain::Options>, request: &Request) -> SqlResult<Plan> {
    let (command, parameter_types) = (statement.command, std::mem::take(&mut statement.parameter_types));
    let columns = statement.results.as_ref().map(|results| results.iter().map(|result| result.1.clone()).collect());
    let (planned, revisable) = weft_planner::plan_statement(statement, request.literals.len())?;
    let plan = assemble(&planned, (command, columns), options, request.surroundings())?;
    let revisions = revisable.filter(|_| plan.usage.refusal.is_none()).map(Revisions::new);
    Ok(Plan { parameter_types, lifted: planned.lifted, pinned: planned.pinned, revisions, ..plan })
}

/// All of a plan that running it takes.
fn assemble(
    planned: &weft_planner::Planned,
    (mut command, mut columns): (Command, Option<Vec<ResultColumn>>),
    options: Option<explain::Options>,
    surroundings: Surroundings,
) -> SqlResult<Plan> {
    let (mut compiler, mut usage) = (Compiler::new(&surroundings, planned), planned.definitions.usage.clone());
    let explanation = options.map(|options| {
        (command, columns) = (Command::Explain, Some(vec![options.column()]));
        usage.has_effects &= options.analyzes;
        let root;
        (root, compiler.counted) = weft_planner::explain(planned);
        Explanation { options, root }
    });
    let writes = planned.ctes.iter().enumerate().filter(|(_, cte)| cte.as_ref().is_some_and(|cte| cte.is_write));
    let stages = usage.stages.iter().map(|stage| stage.map(|number| compiler.cte(number)).transpose());
    let stages = stages.collect::<SqlResult<Vec<_>>>()?;
    let writes = writes
        .filter(|(number, _)| !usage.stages.contains(&Some(*number)))
        .map(|(number, _)| compiler.cte(number))
        .collect::<SqlResult<Vec<_>>>()?;
    let is_plain = explanation.is_none()
        && writes.is_empty()
        && stages.is_empty()
        && usage.refusal.is_none()
        && usage.secured.is_none();
    let body = match is_plain.then(|| compiler.point_read(&planned.root)).transpose()?.flatten() {
        Some(point) => Body::Point(Box::new(point)),
        None => Body::Program(compiler.program(&planned.root)?),
    };
    usage.objects.append(&mut compiler.objects);
    usage.objects.sort_by_key(|&(oid, access)| (oid, matches!(access, Access::Read)));
    usage.objects.dedup_by_key(|object| object.0);
    let calls_routines =
        compiler.scalars.calls_routines || compiler.has_stored_calls.get() || usage.checks_with_routines;
    let (at_start, partitionable) = (
        compiler.scalars.at_start,
        if calls_routines {
            Err("calls a routine or fires a trigger")
        } else if !stages.is_empty() {
            Err("fires a rule")
        } else {
            partitionable(planned)
        },
    );
    Ok(Plan {
        command,
        columns,
        parameter_types: Vec::new(),
        usage,
        calls_routines,
        partitionable,
        lifted: Vec::new(),
        pinned: Vec::new(),
        surroundings,
        body,
        at_start,
        writes,
        stages,
        explanation,
        revisions: None,
    })
}

impl Plan {
    /// The same statement, run another way.
    pub(crate) fn revised(&self, planned: &weft_planner::Planned) -> SqlResult<Plan> {
        let options = self.explanation.as_ref().map(|explanation| explanation.options);
        assemble(planned, (self.command, self.columns.clone()), options, self.surroundings.clone())
    }

    #[inline]
    pub fn command(&self) -> Command {
        self.command
    }

    /// `None` for a write without RETURNING.
    #[inline]
    pub fn columns(&self) -> Option<&[ResultColumn]> {
        self.columns.as_deref()
    }

    #[inline]
    pub fn parameter_types(&self) -> &[Type] {
        &self.parameter_types
    }

    /// What to pass to [`Statement::use_objects`] before running it.
    #[inline]
    pub fn objects(&self) -> &[(Oid, Access)] {
        &self.usage.objects
    }

    pub fn loose_tokens(&self) -> &[(i32, Loose)] {
        &self.usage.loose_tokens
    }

    /// The relations, types, routines, operators and collations that the text itself names.
    pub fn relations(&self) -> &[Oid] {
        &self.usage.relations
    }

    /// The tables and slots of the columns that the text itself names.
    pub fn columns_used(&self) -> &[(Oid, usize)] {
        &self.usage.columns
    }

    /// Whether it neither writes, locks nor advances a sequence.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        !self.usage.has_effects
    }

    /// What a read-only transaction's error calls the statement, unless it is a read.
    pub fn writing_command(&self) -> Option<&'static str> {
        self.usage.has_effects.then(|| match self.command {
            Command::Insert => "INSERT",
            Command::Update => "UPDATE",
            Command::Delete => "DELETE",
            Command::Merge => "MERGE",
            Command::Explain => "EXPLAIN ANALYZE",
            _ if self.objects().iter().any(|(_, access)| matches!(access, Access::Write)) => "SELECT FOR UPDATE",
            _ => "nextval()",
        })
    }

    /// Whether it is sure to write nothing, not even through a routine.
    #[inline]
    pub fn is_pure_read(&self) -> bool {
        !self.usage.has_effects && !self.usage.may_write
    }

    /// Such a plan does all its work in its cursor's first step, during which the session has to serve its routines.
    #[inline]
    pub fn calls_routines(&self) -> bool {
        self.calls_routines
    }

    /// Fails if a routine that it called has altered a table that it writes, whose rows it would then write wrongly.
    pub fn check_unaltered(&self, now: &weft_catalog::Catalog) -> SqlResult<()> {
        let before = &self.surroundings.catalog;
        let written =
            self.objects().iter().filter(|object| now.stamp() != before.stamp() && matches!(object.1, Access::Write));
        let is_altered = |old: &&Arc<weft_catalog::Table>| {
            now.table(old.oid).is_none_or(|new| {
                (&new.columns, &new.primary, &new.indexes, &new.checks, &new.foreign_keys)
                    != (&old.columns, &old.primary, &old.indexes, &old.checks, &old.foreign_keys)
            })
        };
        written.filter_map(|object| before.table(object.0)).find(is_altered).map_or(Ok(()), |table| {
            Err(weft_types::sql_error!(
                OBJECT_IN_USE,
                "cannot alter \"{}\" because it is being used by active queries in this session",
                table.name
            ))
        })
    }

    /// For a CALL, the argument that each output parameter was given as, if it was one or a field of one.
    pub fn output_arguments(&self) -> &[Option<(usize, Option<String>)>] {
        &self.usage.output_arguments
    }

    /// For partitioned DML: the storage that it changes, and the span that holds it.
    pub fn partitionable_target(&self) -> SqlResult<(weft_kv::StorageId, weft_kv::Span)> {
        let refusal =
            |why| weft_types::SqlError::unsupported(format_args!("partitioned DML with a statement that {why}"));
        self.partitionable
            .as_ref()
            .map(|table| (table.primary.storage, table.primary.placement.span()))
            .map_err(refusal)
    }

    /// The positions of the literals whose text must be the same for the plan to be used again.
    #[inline]
    pub fn pinned_literals(&self) -> &[usize] {
        &self.pinned
    }

    /// Appends the arguments for a text that has the same tokens, literal kinds and pinned literals as the plan's own.
    pub fn lift(&self, literals: &[Literal], context: &Context, arguments: &mut Vec<Value>) -> SqlResult<()> {
        arguments.reserve(self.lifted.len());
        for &Lifted { literal, is_negated, ty, .. } in &self.lifted {
            let Literal { text, location, .. } = &literals[literal];
            let value = match (ty, text.parse::<i32>()) {
                (Type::Int4, Ok(number)) => Ok(Value::Int4(if is_negated { -number } else { number })),
                _ if is_negated => Value::parse(ty, &format!("-{text}"), &context.style),
                _ => Value::parse(ty, text, &context.style),
            };
            arguments.push(value.map_err(|error| error.at(*location as i32))?);
        }
        Ok(())
    }

    /// `arguments` are the values of the parameters, or what [`Plan::lift`] gave.
    #[inline]
    pub fn run(self: &Arc<Self>, statement: Statement, arguments: Vec<Value>) -> Cursor {
        Cursor::new(self.clone(), statement, arguments)
    }
}
