//! Reads key ranges of an index, and from the table whatever the index lacks.

use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use smallvec::SmallVec;
use weft_binder::{ColumnId, SubqueryKind};
use weft_catalog::{Index, Table, txn_error};
use weft_functions::Comparison;
use weft_kv::{Key, Row, Span};
use weft_planner::{KeyChoice, KeyRange, Node, Physical, Scan};
use weft_table::{Decoder, IndexScan, InvertedSearch, key_prefix, key_span, point_key};
use weft_txn::{LockMode, LockWait, Statement};
use weft_types::{SqlResult, Value};

use super::lock::lock_error;
use super::{Operator, Program};
use crate::Rows;
use crate::compiler::Compiler;
use crate::effect::Subplan;
use crate::env::Env;
use crate::expr::{Expr, Input, evaluate_all, passes};
use crate::scalar::Layout;

enum Choice {
    Values(Vec<Expr>),
    Null,
    Elements(Expr),
    Subplan(Arc<Subplan>),
}

struct Range {
    prefix: Vec<Choice>,
    bounds: Vec<(Comparison, Expr)>,
    patterns: Vec<Expr>,
}

pub(super) struct ScanProgram {
    table: Arc<Table>,
    index: Index,
    ranges: Vec<Range>,
    /// For the rows of `index`. It gives the outputs, or the primary key if there is a `table_decoder`.
    decoder: Decoder,
    table_decoder: Option<Decoder>,
    pub width: usize,
    is_reverse: bool,
    lock: Option<(LockMode, LockWait)>,
    /// An inverted index, the position in its key, and what to look for.
    narrowing: Option<Box<(Index, usize, InvertedSearch, Expr)>>,
}

impl Compiler<'_> {
    /// The ranges may name the columns in `outer`.
    pub(super) fn scan_program(&mut self, scan: &Scan, outer: &[ColumnId]) -> SqlResult<ScanProgram> {
        let (table, index) = (&scan.table, scan.index());
        let key_slots: Vec<usize> = table.primary.key.iter().map(|column| column.slot).collect();
        let table_decoder = (!scan.is_covering()).then(|| Decoder::new(table, &table.primary, &scan.slots));
        let search = scan
            .narrowing
            .as_ref()
            .and_then(|own| Some((own, table.index(own.index)?, InvertedSearch::for_operator(own.operator)?)));
        let narrowing = search.map(|(own, index, search)| {
            SqlResult::Ok(Box::new((
                index.clone(),
                own.column,
                search,
                self.single_use(&own.operand, Layout::default())?,
            )))
        });
        let narrowing = narrowing.transpose()?;
        Ok(ScanProgram {
            table: table.clone(),
            index: index.clone(),
            ranges: scan.ranges.iter().map(|range| self.range(range, Layout::row(outer))).collect::<SqlResult<_>>()?,
            decoder: Decoder::new(table, index, if table_decoder.is_some() { &key_slots } else { &scan.slots }),
            table_decoder,
            width: scan.slots.len(),
            is_reverse: scan.is_reverse,
            lock: scan.lock,
            narrowing,
        })
    }

    pub(crate) fn scan(&mut self, scan: &Scan) -> SqlResult<Arc<dyn Program>> {
        Ok(Arc::new(self.scan_program(scan, &[])?))
    }

    fn range(&mut self, range: &KeyRange, layout: Layout) -> SqlResult<Range> {
        let prefix = range.prefix.iter().map(|choice| match choice {
            KeyChoice::Values(values) => self.single_use_all(values, layout).map(Choice::Values),
            KeyChoice::Null => Ok(Choice::Null),
            KeyChoice::Elements(array) => self.single_use(array, layout).map(Choice::Elements),
            KeyChoice::Subplan(number) => self.subplan_run(*number, false).map(Choice::Subplan),
        });
        let prefix = prefix.collect::<SqlResult<_>>()?;
        let bounds = range.bounds.iter().map(|(comparison, value)| Ok((*comparison, self.single_use(value, layout)?)));
        Ok(Range {
            prefix,
            bounds: bounds.collect::<SqlResult<_>>()?,
            patterns: self.single_use_all(&range.patterns, layout)?,
        })
    }

    /// The whole plan as a read of one key, if it is no more than that.
    pub(crate) fn point_read(&mut self, mut plan: &Physical) -> SqlResult<Option<PointRead>> {
        let (mut projection, mut filter) = (None, None);
        if let Node::Project { input, exprs } = &plan.node {
            (projection, plan) = (Some(exprs), input);
        }
        if let Node::Filter { input, predicate } = &plan.node {
            (filter, plan) = (Some(predicate), input);
        }
        let layout = Layout::row(&plan.outputs);
        Ok(match &plan.node {
            Node::Scan(scan) if scan.point().is_some() => Some(PointRead {
                scan: self.scan_program(scan, &[])?,
                filter: filter.map(|predicate| self.single_use(predicate, layout)).transpose()?,
                projection: projection.map(|exprs| self.single_use_all(exprs, layout)).transpose()?,
            }),
            _ => None,
        })
    }
}

impl ScanProgram {
    /// The key of a scan that reads just one. `None` if part of it is NULL.
    #[inline]
    pub(super) async fn point_key(&self, input: Input<'_>, env: &mut Env<'_>) -> SqlResult<Option<Key>> {
        let mut values = SmallVec::<[Value; 3]>::new();
        for choice in &self.ranges[0].prefix {
            let Choice::Values(exprs) = choice else { return Ok(None) };
            match exprs[0].evaluate(input, env).await? {
                Value::Null => return Ok(None),
                value => values.push(value),
            }
        }
        Ok(Some(key_prefix(&self.index, &values)))
    }

    /// The spans to read, disjoint and in ascending order.
    pub(super) async fn spans(&self, input: Input<'_>, env: &mut Env<'_>) -> SqlResult<Vec<Span>> {
        if let Some((index, column, search, operand)) = self.narrowing.as_deref() {
            let operand = operand.evaluate(Input::none(), env).await?;
            if let Some(keys) =
                Box::pin(search.candidates(env.statement, index, *column, &operand, env.context)).await?
            {
                return Ok(keys.iter().map(|key| Span::point(key)).collect());
            }
        }
        let mut spans = Vec::new();
        for range in &self.ranges {
            let mut prefixes = vec![Vec::new()];
            for choice in &range.prefix {
                let mut values = Vec::new();
                match choice {
                    Choice::Null => values.push(Value::Null),
                    Choice::Values(exprs) => {
                        evaluate_all(exprs, input, env, &mut values).await?;
                        values.retain(|value| !value.is_null());
                    }
                    Choice::Elements(array) => {
                        if let Value::Array(array) = array.evaluate(input, env).await? {
                            values.extend(array.values().iter().filter(|value| !value.is_null()).cloned());
                        }
                    }
                    Choice::Subplan(subplan) => {
                        let result = Box::pin(subplan.result(SubqueryKind::Any, env)).await?;
                        values.extend(result.hashed.iter().map(|row| row[0].clone()));
                    }
                }
                prefixes = extend_prefixes(prefixes, values);
            }
            let mut bounds = Vec::new();
            for (comparison, expr) in &range.bounds {
                bounds.push((*comparison, expr.evaluate(input, env).await?));
            }
            for pattern in &range.patterns {
                bounds.extend(pattern_bounds(pattern.evaluate(input, env).await?.as_str().unwrap_or_default()));
            }
            spans.extend(prefixes.iter().map(|prefix| self.span(prefix, &bounds)).filter(|span| !span.is_empty()));
        }
        spans.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        spans.dedup_by(|later, kept| kept.overlaps(later).then(|| *kept = kept.hull(later)).is_some());
        Ok(spans)
    }

    fn span(&self, prefix: &[Value], bounds: &[(Comparison, Value)]) -> Span {
        let spans = bounds.iter().map(|(comparison, value)| {
            let (low, high) = match comparison {
                Comparison::Gt => (Bound::Excluded(value), Bound::Unbounded),
                Comparison::GtEq => (Bound::Included(value), Bound::Unbounded),
                Comparison::Lt => (Bound::Unbounded, Bound::Excluded(value)),
                _ => (Bound::Unbounded, Bound::Included(value)),
            };
            key_span(&self.index, prefix, low, high)
        });
        spans
            .reduce(|a, b| a.intersect(&b))
            .unwrap_or_else(|| key_span(&self.index, prefix, Bound::Unbounded, Bound::Unbounded))
    }

    /// For each key of the index, the row that [`ScanProgram::decode`] takes.
    pub(super) async fn fetch(&self, keys: &[Key], statement: &Statement) -> SqlResult<Vec<Option<Row>>> {
        let found = match self.lock {
            Some((mode, wait)) => statement.lock(self.index.storage, keys, mode, wait).await,
            None => statement.get_many(self.index.storage, keys, self.decoder.columns()).await,
        };
        let mut found = found.map_err(|error| lock_error(error, &self.table.name))?;
        if let Some(table_decoder) = &self.table_decoder {
            let mut entries = Rows::new(self.table.primary.key.len());
            found.iter().flatten().try_for_each(|entry| self.decoder.decode_row(entry, entries.grow()))?;
            let mut rows = self.table_rows(&entries, table_decoder, statement).await?.into_iter();
            found.iter_mut().filter(|entry| entry.is_some()).for_each(|entry| *entry = rows.next().flatten());
        }
        Ok(found)
    }

    async fn table_rows(&self, keys: &Rows, decoder: &Decoder, statement: &Statement) -> SqlResult<Vec<Option<Row>>> {
        let keys: Vec<Key> = keys.iter().map(|key| key_prefix(&self.table.primary, key)).collect();
        statement.get_many(self.table.primary.storage, &keys, decoder.columns()).await.map_err(txn_error)
    }

    #[inline]
    pub(super) fn decode(&self, row: &Row, out: &mut Vec<Value>) -> SqlResult<()> {
        self.table_decoder.as_ref().unwrap_or(&self.decoder).decode_row(row, out)
    }

    fn decode_all(&self, found: &[Option<Row>]) -> SqlResult<Rows> {
        let mut rows = Rows::with_capacity(self.width, found.len());
        found.iter().flatten().try_for_each(|row| self.decode(row, rows.grow()))?;
        Ok(rows)
    }

    pub(super) fn reading(self: Arc<Self>, spans: Option<Vec<Span>>) -> Box<dyn Operator> {
        let spans = spans.map(|spans| self.in_scan_order(spans));
        Box::new(ScanOperator { program: self, spans, current: None })
    }

    fn in_scan_order(&self, mut spans: Vec<Span>) -> VecDeque<Span> {
        if self.is_reverse {
            spans.reverse();
        }
        spans.into()
    }
}

/// Bounds on all strings that match a LIKE pattern, from what comes before its first wildcard or escape.
fn pattern_bounds(pattern: &str) -> impl Iterator<Item = (Comparison, Value)> + use<> {
    let prefix = pattern.split(['%', '_', '\\']).next().unwrap_or_default();
    let above = prefix
        .char_indices()
        .rev()
        .find_map(|(at, last)| Some(format!("{}{}", &prefix[..at], (last..=char::MAX).nth(1)?)));
    [(Comparison::GtEq, prefix.into())].into_iter().chain(above.map(|above| (Comparison::Lt, above.into())))
}

fn extend_prefixes(prefixes: Vec<Vec<Value>>, values: Vec<Value>) -> Vec<Vec<Value>> {
    let extend = |(mut prefix, value): (Vec<Value>, &Value)| {
        prefix.push(value.clone());
        prefix
    };
    prefixes.into_iter().cartesian_product(&values).map(extend).collect()
}

impl Program for ScanProgram {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        self.reading(None)
    }
}

struct ScanOperator {
    program: Arc<ScanProgram>,
    /// Those not yet begun. `None` until they have been computed.
    spans: Option<VecDeque<Span>>,
    current: Option<IndexScan>,
}

#[async_trait]
impl Operator for ScanOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let (program, statement) = (&*self.program, env.statement);
        let spans = match &mut self.spans {
            Some(spans) => spans,
            None => self.spans.insert(program.in_scan_order(program.spans(Input::none(), env).await?)),
        };
        let slices = loop {
            if let Some(scan) = &mut self.current {
                match scan.next(want).await.map_err(txn_error)? {
                    Some(slices) => break slices,
                    None => self.current = None,
                }
                env.pause(0).await?;
            }
            let points = spans.iter().take(want).take_while(|span| span.is_point()).count();
            if points > 0 {
                let keys: Vec<Key> = spans.drain(..points).map(|span| point_key(&program.index, span)).collect();
                return program.decode_all(&program.fetch(&keys, statement).await?).map(Some);
            }
            let Some(span) = spans.pop_front() else { return Ok(None) };
            self.current =
                Some(IndexScan::new(statement, &program.index, span, program.decoder.columns(), program.is_reverse));
        };
        let width = if program.table_decoder.is_some() { program.table.primary.key.len() } else { program.width };
        let mut rows = Rows::with_capacity(width, slices.iter().map(|slice| slice.rows.len()).sum());
        for slice in slices {
            let (mut positions, mut decode) =
                (slice.rows, |row| program.decoder.decode_page_row(&slice.page, row, rows.grow()));
            if program.is_reverse {
                positions.rev().try_for_each(decode)
            } else {
                positions.try_for_each(&mut decode)
            }?;
        }
        match &program.table_decoder {
            Some(decoder) => program.decode_all(&program.table_rows(&rows, decoder, statement).await?).map(Some),
            None => Ok(Some(rows)),
        }
    }
}

/// A whole statement that reads one key. It runs without operators.
pub(crate) struct PointRead {
    scan: ScanProgram,
    filter: Option<Expr>,
    projection: Option<Vec<Expr>>,
}

impl PointRead {
    #[inline]
    pub(crate) async fn run(&self, env: &mut Env<'_>) -> SqlResult<Option<Rows>> {
        let scan = &self.scan;
        let Some(key) = scan.point_key(Input::none(), env).await? else { return Ok(None) };
        let row = if scan.lock.is_none() && scan.table_decoder.is_none() {
            env.statement.get(scan.index.storage, &key, scan.decoder.columns()).await.map_err(txn_error)?
        } else {
            Box::pin(scan.fetch(&[key], env.statement)).await?.pop().flatten()
        };
        let Some(row) = row else { return Ok(None) };
        let mut values = Vec::with_capacity(scan.width);
        scan.decode(&row, &mut values)?;
        if !passes(&self.filter, Input::row(&values), env).await? {
            return Ok(None);
        }
        if let Some(exprs) = &self.projection {
            let mut projected = Vec::with_capacity(exprs.len());
            evaluate_all(exprs, Input::row(&values), env, &mut projected).await?;
            values = projected;
        }
        Ok(Some(Rows::from_values(values.len(), 1, values)))
    }
}
