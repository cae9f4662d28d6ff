//! Finds how the steps below an aggregate or a sort can run on parts of the key space, and give each row just once.

use std::sync::Arc;

use itertools::Itertools;
use weft_binder::{ColumnId, Scalar};
use weft_catalog::Index;
use weft_exec::Supply;
use weft_kv::Span;
use weft_planner::JoinKind;

use crate::evaluate::Environment;
use crate::scan::Source;
use crate::step::{Join, Operation, Scan, Step};

pub(crate) struct Stage {
    /// Its scans and broadcasts are numbered as below.
    pub root: Step,
    /// The first is the one that drives.
    pub reads: Vec<Read>,
    pub broadcasts: Vec<Step>,
    /// What the broadcasts scan that a join would have filtered, on one node.
    pub unfiltered_rows: f64,
}

pub(crate) struct Read {
    pub source: Arc<Source>,
    index: Arc<Index>,
    /// Of all the nodes together.
    pub spans: Vec<Span>,
    pub rows: f64,
}

/// A step that reads only in its node's part of the key space.
struct Confined {
    step: Step,
    family: u32,
    /// The outputs that name each row's directory, if there are such.
    directory: Option<Vec<ColumnId>>,
}

struct Planner<'a> {
    supplies: &'a [Supply],
    environment: &'a Environment,
    reads: Vec<Read>,
    broadcasts: Vec<Step>,
}

impl Stage {
    pub fn new(root: &Step, supplies: &[Supply], environment: &Environment) -> Option<Stage> {
        let mut planner = Planner { supplies, environment, reads: Vec::new(), broadcasts: Vec::new() };
        let input = planner.confine(&root.inputs[0], true)?.step;
        let root = Step { number: None, ..planner.over(root, vec![input]) };
        let unfiltered_rows = unfiltered_rows(&root, &planner.broadcasts);
        Some(Stage { root, unfiltered_rows, reads: planner.reads, broadcasts: planner.broadcasts })
    }

    /// Covers what drives it.
    pub fn span(&self) -> Span {
        let spans = &self.reads[0].spans;
        spans.first().zip(spans.last()).map_or_else(|| Span::new(&[], &[]), |(first, last)| first.hull(last))
    }

    /// What each scan reads for one share. A directory can straddle two, and then both read all of it but for driving.
    pub fn spans(&self, share: &[Span]) -> Vec<Vec<Span>> {
        let mut widened =
            share.iter().map(|span| weft_table::whole_directories(&self.reads[0].index, span)).collect_vec();
        widened.dedup_by(|later, kept| kept.overlaps(later).then(|| *kept = kept.hull(later)).is_some());
        let inside = |(number, read): (usize, &Read)| {
            let pairs = read.spans.iter().cartesian_product(if number == 0 { share } else { &widened });
            pairs.map(|(own, part)| own.intersect(part)).filter(|span| !span.is_empty()).collect()
        };
        self.reads.iter().enumerate().map(inside).collect()
    }
}

/// The outputs that are plain copies of the columns.
fn copies(columns: &[ColumnId], outputs: &[Scalar], values: &[Scalar]) -> Option<Vec<ColumnId>> {
    let copy = |id: &ColumnId| outputs[values.iter().position(|value| value.as_column() == Some(*id))?].as_column();
    columns.iter().map(copy).collect()
}

fn largest_scan(step: &Step) -> f64 {
    step.scans().iter().map(|scan| scan.rows).fold(0.0, f64::max)
}

fn unfiltered_rows(step: &Step, broadcasts: &[Step]) -> f64 {
    let own = match &step.operation {
        Operation::Join(join) if let Operation::Broadcast(number) = step.inputs[1 - join.held].operation => {
            largest_scan(&broadcasts[number])
        }
        _ => 0.0,
    };
    own + step.inputs.iter().map(|input| unfiltered_rows(input, broadcasts)).sum::<f64>()
}

impl Planner<'_> {
    /// The step over other inputs. What only this node can compute is computed now.
    fn over(&self, step: &Step, inputs: Vec<Step>) -> Step {
        let mut operation = step.operation.clone();
        let scalars: Vec<&mut Scalar> = match &mut operation {
            Operation::Scan(scan) => scan.terms.iter_mut().chain(&mut scan.values).collect(),
            Operation::Filter(predicate) => vec![predicate],
            Operation::Project(values) => values.iter_mut().collect(),
            Operation::Join(join) => {
                join.keys.iter_mut().flat_map(|(left, right)| [left, right]).chain(&mut join.residual).collect()
            }
            Operation::Aggregate(calls) => {
                calls.iter_mut().flat_map(|call| call.args.iter_mut().chain(&mut call.filter)).collect()
            }
            _ => Vec::new(),
        };
        scalars.into_iter().for_each(|scalar| *scalar = self.environment.with_constants(scalar));
        Step { operation, inputs, outputs: step.outputs.clone(), number: step.number, rows: step.rows }
    }

    /// A step that does not drive has whole directories, and so can group within them.
    fn confine(&mut self, step: &Step, drives: bool) -> Option<Confined> {
        let values = match &step.operation {
            Operation::Scan(scan) => return self.scan(step, scan),
            Operation::Join(join) => return self.join(step, join, drives),
            Operation::Filter(_) => &step.outputs[..],
            Operation::Project(values) => values,
            Operation::Aggregate(calls) if !drives => &step.outputs[..step.outputs.len() - calls.len()],
            _ => return None,
        };
        let input = self.confine(&step.inputs[0], drives)?;
        let directory = input.directory.and_then(|columns| copies(&columns, &step.outputs, values));
        Some(Confined { step: self.over(step, vec![input.step]), family: input.family, directory })
    }

    fn scan(&mut self, step: &Step, scan: &Scan) -> Option<Confined> {
        let (index, mut confined) = (scan.index.clone()?, self.over(step, Vec::new()));
        if let Operation::Scan(own) = &mut confined.operation {
            own.spans = Some(self.reads.len());
        }
        let (family, directory) = (index.placement.family, scan.directory.as_ref());
        self.reads.push(Read { source: scan.source.clone(), index, spans: scan.spans(self.supplies), rows: scan.rows });
        Some(Confined {
            step: confined,
            family,
            directory: directory.and_then(|columns| copies(columns, &step.outputs, &scan.values)),
        })
    }

    fn join(&mut self, step: &Step, join: &Join, drives: bool) -> Option<Confined> {
        let side = match join.kind {
            JoinKind::Inner => usize::from(largest_scan(&step.inputs[1]) > largest_scan(&step.inputs[0])),
            JoinKind::Full => return None,
            _ => 0,
        };
        let main = self.confine(&step.inputs[side], drives)?;
        let pairs = join.keys.iter().filter(|(left, right)| left.ty == right.ty);
        let pairs = pairs.filter_map(|(left, right)| Some([left.as_column()?, right.as_column()?])).collect_vec();
        let (reads, broadcasts, other) = (self.reads.len(), self.broadcasts.len(), &step.inputs[1 - side]);
        let lies_beside = |beside: &Confined| {
            let columns = main
                .directory
                .as_ref()
                .zip(beside.directory.as_ref())
                .filter(|(own, theirs)| own.len() == theirs.len());
            let are_equal = |(own, theirs)| pairs.iter().any(|pair| (&pair[side], &pair[1 - side]) == (own, theirs));
            beside.family == main.family && columns.is_some_and(|(own, theirs)| own.iter().zip(theirs).all(are_equal))
        };
        let other = match self.confine(other, false).filter(lies_beside) {
            Some(beside) => beside.step,
            None => {
                self.reads.truncate(reads);
                self.broadcasts.splice(broadcasts.., [other.clone()]);
                let (operation, outputs) = (Operation::Broadcast(broadcasts), other.outputs.clone());
                Step { operation, inputs: Vec::new(), outputs, number: None, rows: other.rows }
            }
        };
        let kept = |id: ColumnId| {
            let equal =
                pairs.iter().filter(|pair| join.kind == JoinKind::Inner && pair[side] == id).map(|pair| pair[1 - side]);
            std::iter::once(id).chain(equal).find(|id| step.ids().contains(id))
        };
        let directory = main.directory.and_then(|columns| columns.into_iter().map(kept).collect());
        let inputs = if side == 0 { vec![main.step, other] } else { vec![other, main.step] };
        Some(Confined { step: self.over(step, inputs), family: main.family, directory })
    }
}
