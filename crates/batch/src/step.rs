//! Decides which subplans this engine runs, and keeps its own copy of each.
//!
//! Below a sort or a limit at the root, rows flow through several threads in no order. Of a plan that was not made in
//! bulk, only what reads all its input before its first row is taken: an aggregate, a DISTINCT or a sort.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use weft_binder::{AggregateCall, ColumnId, Limit, Op, Scalar, SortKey, SubqueryKind, Window};
use weft_catalog::Index;
use weft_exec::{Need, Offer, Supply};
use weft_functions::Function;
use weft_kv::Span;
use weft_planner::{JoinKind, Node, Physical};

use crate::scan::Source;

const DEPTH_MAX: usize = 48;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Step {
    pub operation: Operation,
    pub inputs: Vec<Step>,
    /// Each as a reference to its column.
    pub outputs: Vec<Scalar>,
    /// Its number in EXPLAIN ANALYZE.
    pub number: Option<usize>,
    /// An estimate.
    pub rows: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Operation {
    Scan(Scan),
    /// The rows that the row program supplies for this need.
    Fed(usize),
    /// In a stage, the rows that the query's own node computes once and sends to all.
    Broadcast(usize),
    Filter(Scalar),
    Project(Vec<Scalar>),
    Join(Join),
    /// The groups are the first outputs.
    Aggregate(Vec<Call>),
    Union,
    Sort(Vec<SortKey>),
    /// With the keys of the sort that it takes the place of.
    #[serde(skip)]
    Window(Window, Vec<SortKey>),
    /// Over a sort, perhaps with a projection between.
    #[serde(skip)]
    Limit(Limit),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub source: Arc<Source>,
    /// The source's columns.
    pub columns: Vec<Scalar>,
    /// The need for its spans, unless it reads the whole index.
    pub spans: Option<usize>,
    pub terms: Vec<Scalar>,
    /// One for each output.
    pub values: Vec<Scalar>,
    /// Whether the query reads all of the index, of which a stage may have only a part.
    pub is_whole: bool,
    /// An estimate of how many it reads.
    pub rows: f64,
    #[serde(skip)]
    pub index: Option<Arc<Index>>,
    /// The columns that name a row's directory, if it reads them.
    pub directory: Option<Vec<ColumnId>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Join {
    pub kind: JoinKind,
    pub keys: Vec<(Scalar, Scalar)>,
    pub residual: Option<Scalar>,
    /// Which input is kept in memory: the smaller.
    pub held: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    /// `None` gives any value of the argument that is not NULL.
    pub function: Option<&'static Function>,
    pub args: Vec<Scalar>,
    pub filter: Option<Scalar>,
}

pub(crate) struct Acceptor<'a, 'o> {
    offer: &'o Offer<'a, 'o>,
    pub needs: Vec<Need<'a>>,
    /// The subqueries that expressions have, each with its need.
    pub subqueries: Vec<(Scalar, usize)>,
    /// The columns that are made here count down from the top, where the binder's never reach.
    last_column: u32,
}

impl<'a, 'o> Acceptor<'a, 'o> {
    pub fn new(offer: &'o Offer<'a, 'o>) -> Self {
        Acceptor { offer, needs: Vec::new(), subqueries: Vec::new(), last_column: u32::MAX }
    }

    pub fn root(&mut self, plan: &'a Physical) -> Option<Step> {
        let step = match &plan.node {
            Node::Sort { .. } => self.sorted(plan)?,
            Node::Limit { input, limit }
                if limit.ties.is_empty() && plan.has_vectorizable_scalars(&self.offer.planned.subplans) =>
            {
                let input = self.sorted(input)?;
                self.step(plan, Operation::Limit(limit.clone()), vec![input])?
            }
            Node::Aggregate { .. } | Node::Distinct { .. } => self.unordered(plan, 0)?,
            _ if self.offer.planned.is_bulk => self.unordered(plan, 0)?,
            _ => return None,
        };
        // The row program takes rows from pages faster than from arrays.
        let only_copies = matches!(&step.operation, Operation::Scan(scan) if scan.terms.is_empty());
        // Inputs that follow one another are taken one by one, which keeps their order.
        let only_appends = step.is_pipeline() && step.scans().len() > 1;
        let is_self_sufficient = self.offer.planned.is_bulk || self.needs.is_empty();
        (!step.scans().is_empty() && !only_copies && !only_appends && is_self_sufficient).then_some(step)
    }

    fn need(&mut self, need: Need<'a>) -> usize {
        self.needs.push(need);
        self.needs.len() - 1
    }

    fn step(&mut self, plan: &'a Physical, operation: Operation, inputs: Vec<Step>) -> Option<Step> {
        let planned = self.offer.planned;
        let is_run_here = !matches!(operation, Operation::Fed(_) | Operation::Scan(_));
        for node in plan.scalars().into_iter().filter(|_| is_run_here).flat_map(Scalar::nodes) {
            let Op::Subquery(subquery) = node.op else { continue };
            let need = match subquery.kind {
                SubqueryKind::Any => Need::Rows(&planned.subplans[subquery.subplan].as_ref()?.plan),
                _ => Need::Value(node),
            };
            let need = self.need(need);
            self.subqueries.push((node.clone(), need));
        }
        let outputs = plan.outputs.iter().map(|&id| Scalar::column(id, &planned.definitions.columns)).collect_vec();
        outputs.iter().all(|output| weft_planner::has_array(output.ty)).then_some(())?;
        Some(Step {
            operation,
            inputs,
            outputs,
            rows: plan.rows,
            number: self.offer.counted.iter().position(|&own| std::ptr::eq(own, plan)),
        })
    }

    fn sorted(&mut self, plan: &'a Physical) -> Option<Step> {
        let (operation, input) = match &plan.node {
            Node::Sort { input, keys } if !keys.is_empty() => {
                (Operation::Sort(keys.clone()), self.unordered(input, 0)?)
            }
            Node::Project { input, exprs }
                if matches!(input.node, Node::Sort { .. }) && plan.is_vectorizable(&self.offer.planned.subplans) =>
            {
                (Operation::Project(exprs.clone()), self.sorted(input)?)
            }
            _ => return None,
        };
        self.step(plan, operation, vec![input])
    }

    fn unordered(&mut self, plan: &'a Physical, depth: usize) -> Option<Step> {
        if depth > DEPTH_MAX || !self.is_worth_running(plan, depth) {
            let need = self.need(Need::Rows(plan));
            return self.step(plan, Operation::Fed(need), Vec::new());
        }
        let inputs = unsorted_inputs(plan)
            .into_iter()
            .map(|input| self.unordered(input, depth + 1))
            .collect::<Option<Vec<_>>>()?;
        let operation = match &plan.node {
            Node::Scan(scan) => {
                let columns = plan
                    .outputs
                    .iter()
                    .map(|&id| Scalar::column(id, &self.offer.planned.definitions.columns))
                    .collect_vec();
                let spans = (!scan.is_whole()).then(|| self.need(Need::Spans(scan)));
                let root_key = weft_table::directory_columns(scan.index()).map(|count| &scan.index().key[..count]);
                let output = |slot| Some(plan.outputs[scan.slots.iter().position(|&own| own == slot)?]);
                Operation::Scan(Scan {
                    is_whole: spans.is_none(),
                    rows: plan.rows,
                    index: Some(Arc::new(scan.index().clone())),
                    directory: root_key.and_then(|key| key.iter().map(|column| output(column.slot)).collect()),
                    source: Arc::new(Source::new(scan)?),
                    values: columns.clone(),
                    columns,
                    spans,
                    terms: Vec::new(),
                })
            }
            Node::Filter { predicate, .. } => Operation::Filter(predicate.clone()),
            Node::Project { exprs, .. } => Operation::Project(exprs.clone()),
            Node::HashJoin(join) => {
                let held = usize::from(!self.offer.planned.is_bulk || join.right.rows <= join.left.rows);
                Operation::Join(Join {
                    kind: join.kind,
                    keys: join.keys.clone(),
                    residual: join.residual.clone(),
                    held,
                })
            }
            Node::Aggregate { calls, .. } => {
                let step = self.step(plan, Operation::Union, inputs)?;
                return Some(self.aggregate(step, calls));
            }
            Node::Distinct { .. } => Operation::Aggregate(Vec::new()),
            Node::Union(_) => Operation::Union,
            Node::Window { input, window } if let Node::Sort { keys, .. } = &input.node => {
                Operation::Window(window.clone(), keys.clone())
            }
            _ => return None,
        };
        self.step(plan, operation, inputs).map(Step::fused)
    }

    /// Whether it can run here, and has a scan below it that can.
    fn is_worth_running(&self, plan: &Physical, depth: usize) -> bool {
        let has_scan = || {
            matches!(plan.node, Node::Scan(_))
                || unsorted_inputs(plan).into_iter().any(|input| self.is_worth_running(input, depth + 1))
        };
        depth <= DEPTH_MAX && plan.is_vectorizable(&self.offer.planned.subplans) && has_scan()
    }

    fn column(&mut self, like: &Scalar) -> Scalar {
        self.last_column -= 1;
        Scalar::new(Op::Column(ColumnId(self.last_column)), Vec::new(), like.ty).with_typmod(like.typmod)
    }

    /// Gives `step` its operation. The calls with DISTINCT of each list of arguments are aggregated apart, over a
    /// grouping by those arguments too, which can spill. The parts are then put side by side.
    fn aggregate(&mut self, step: Step, calls: &[AggregateCall]) -> Step {
        let (groups, results) = step.outputs.split_at(step.outputs.len() - calls.len());
        let guarded =
            |call: &AggregateCall| call.args.iter().map(|arg| guarded(arg, call.filter.as_ref())).collect_vec();
        let lists = calls.iter().map(|call| call.is_distinct.then(|| guarded(call))).collect_vec();
        let mut parts = Vec::new();
        for (_, list) in lists.iter().enumerate().filter(|(position, list)| !lists[..*position].contains(list)) {
            let (mut input, mut columns) = (step.inputs[0].clone(), None);
            if let Some(list) = list {
                let outputs = [groups, columns.insert(list.iter().map(|arg| self.column(arg)).collect_vec())].concat();
                input = input.under(Operation::Project([groups, list].concat()), &outputs).fused();
                input = input.under(Operation::Aggregate(Vec::new()), &outputs);
            }
            let own = || calls.iter().zip(results).zip(&lists).filter(|(_, own)| *own == list).map(|pair| pair.0);
            let call = |(call, _): (&AggregateCall, _)| match &columns {
                Some(columns) => Call { function: Some(call.function), args: columns.clone(), filter: None },
                None => Call { function: Some(call.function), args: call.args.clone(), filter: call.filter.clone() },
            };
            let outputs = groups.iter().chain(own().map(|pair| pair.1)).cloned().collect_vec();
            parts.push(input.under(Operation::Aggregate(own().map(call).collect()), &outputs));
        }
        let whole = match parts.len() {
            0 => step.inputs[0].clone().under(Operation::Aggregate(Vec::new()), groups),
            1 => parts.remove(0),
            _ => {
                let pad = |part: Step| {
                    let value = |output: &Scalar| {
                        if part.outputs.contains(output) { output.clone() } else { Scalar::null(output.ty) }
                    };
                    let values = step.outputs.iter().map(value).collect();
                    part.under(Operation::Project(values), &step.outputs)
                };
                let all = Step { inputs: parts.into_iter().map(pad).collect(), number: None, ..step.clone() };
                let calls =
                    results.iter().map(|result| Call { function: None, args: vec![result.clone()], filter: None });
                all.under(Operation::Aggregate(calls.collect()), &step.outputs)
            }
        };
        Step { number: step.number, rows: step.rows, ..whole }
    }
}

/// A window does its own sorting.
fn unsorted_inputs(plan: &Physical) -> Vec<&Physical> {
    if let Node::Window { input, .. } = &plan.node { input.inputs() } else { plan.inputs() }
}

/// The argument for the rows that pass the filter, and NULL for the others, for which it is not evaluated.
pub(crate) fn guarded(arg: &Scalar, filter: Option<&Scalar>) -> Scalar {
    filter.map_or(arg.clone(), |filter| Scalar::new(Op::Case, vec![filter.clone(), arg.clone()], arg.ty))
}

impl Scan {
    pub fn spans(&self, supplies: &[Supply]) -> Vec<Span> {
        match self.spans.map(|need| &supplies[need]) {
            Some(Supply::Spans(spans)) => spans.clone(),
            _ => vec![self.source.span.clone()],
        }
    }
}

impl Step {
    fn under(self, operation: Operation, outputs: &[Scalar]) -> Step {
        Step { rows: self.rows, operation, inputs: vec![self], outputs: outputs.to_vec(), number: None }
    }

    /// Moves a filter or a projection into the scan below it.
    fn fused(mut self) -> Step {
        let [Step { operation: Operation::Scan(scan), number, outputs, .. }] = &mut self.inputs[..] else {
            return self;
        };
        match &self.operation {
            // A projection that has moved in may only have renamed the columns.
            _ if scan.values != scan.columns || *outputs != scan.columns => return self,
            Operation::Filter(predicate) => scan.terms.extend(predicate.clone().conjuncts()),
            Operation::Project(values) => scan.values = values.clone(),
            _ => return self,
        }
        let number = self.number.or(*number);
        Step { outputs: self.outputs, number, rows: self.rows, ..self.inputs.remove(0) }
    }

    pub fn ids(&self) -> Vec<ColumnId> {
        self.outputs.iter().filter_map(Scalar::as_column).collect()
    }

    pub fn scans(&self) -> Vec<&Scan> {
        match &self.operation {
            Operation::Scan(scan) => vec![scan],
            _ => self.inputs.iter().flat_map(Step::scans).collect(),
        }
    }

    /// Whether it only filters, computes and appends, so that on one thread its rows come in the order of their keys.
    pub fn is_pipeline(&self) -> bool {
        matches!(self.operation, Operation::Scan(_) | Operation::Filter(_) | Operation::Project(_) | Operation::Union)
            && self.inputs.iter().all(Step::is_pipeline)
    }
}
