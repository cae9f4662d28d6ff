//! A plain INSERT, UPDATE or DELETE of one table. It does all its work on the first pull, and then gives the rows for RETURNING.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashSet;
use smallvec::SmallVec;
use weft_binder::{Action, ColumnId, Modify, Scalar};
use weft_catalog::{Table, is_restart, txn_error};

use weft_kv::{Columns, Key, Row};
use weft_planner::{Node, Physical};
use weft_table::{BatchSize, Change, Decoder, WriteKind, Writer, key_prefix};
use weft_txn::LockWait;
use weft_types::{SqlResult, Value};

use super::scan::ScanProgram;
use super::{BATCH_ROWS, Operator, Program, Stream};
use crate::Rows;
use crate::compiler::Compiler;
use crate::engine::Reservation;
use crate::env::Env;
use crate::expr::{Expr, Input, evaluate_all};
use crate::scalar::{Layout, position, positions};

/// The most rows that an UPDATE or DELETE holds at a time.
const CHUNK_ROWS: usize = 16 * BATCH_ROWS;

struct ModifyProgram {
    table: Arc<Table>,
    work: Work,
    width: usize,
    is_counted: bool,
    may_repeat: bool,
}

enum Work {
    Insert(Insert),
    Update(Targets, Revision),
    Delete(Targets, Revision),
}

struct Insert {
    input: Arc<dyn Program>,
    writer: Writer,
    /// The position of each output in the input, which starts with the new row. `None` for a column of the old row.
    outputs: Vec<Option<usize>>,
}

/// Finds the rows to update or delete.
enum Targets {
    /// Keys that are known without reading anything.
    Point(ScanProgram),
    Points(ScanProgram),
    /// With the positions of the primary key.
    Query(Arc<dyn Program>, Vec<usize>),
}

/// What becomes of a row that exists. Its expressions see the old row on the left and the input's on the right.
struct Revision {
    writer: Writer,
    decoder: Decoder,

    assignments: Vec<Expr>,
    outputs: Vec<Output>,
    /// The slots that it gives back, if nothing else of the old row can reach the client but through an error.
    shown: Option<Columns>,
}

enum Output {
    Old(usize),
    Assigned(usize),
    Input(usize),
    Null,
}

impl Compiler<'_> {
    pub(crate) fn modify(
        &mut self,
        input: &Physical,
        modify: &Modify,
        outputs: &[ColumnId],
    ) -> SqlResult<Arc<dyn Program>> {
        let table = &modify.table;
        let work = match &modify.action {
            Action::Insert(_) => Work::Insert(Insert {
                input: self.program(input)?,
                writer: self.writer(table, WriteKind::Insert)?,
                outputs: outputs
                    .iter()
                    .map(|&id| position(&modify.new, id).or_else(|_| position(&input.outputs, id)).ok())
                    .collect(),
            }),
            Action::Update(assignments) => {
                Work::Update(self.targets(input, modify)?, self.revision(modify, input, assignments, outputs)?)
            }
            Action::Delete => Work::Delete(self.targets(input, modify)?, self.revision(modify, input, &[], outputs)?),
        };

        Ok(Arc::new(ModifyProgram {
            table: table.clone(),
            work,
            width: outputs.len(),
            is_counted: modify.is_counted,
            may_repeat: modify.may_repeat,
        }))
    }

    fn targets(&mut self, input: &Physical, modify: &Modify) -> SqlResult<Targets> {
        Ok(match &input.node {
            Node::Scan(scan) if scan.index().is_primary && scan.point().is_some() => {
                Targets::Point(self.scan_program(scan, &[])?)
            }
            Node::Scan(scan) if scan.index().is_primary && scan.is_lookup() => {
                Targets::Points(self.scan_program(scan, &[])?)
            }
            _ => {
                let key: Vec<ColumnId> =
                    modify.table.primary.key.iter().map(|column| modify.old[column.slot]).collect();
                Targets::Query(self.program(input)?, positions(&input.outputs, &key)?)
            }
        })
    }

    /// Without assignments, the row is deleted.
    fn revision(
        &mut self,
        modify: &Modify,
        input: &Physical,
        assignments: &[(usize, Scalar)],

        outputs: &[ColumnId],
    ) -> SqlResult<Revision> {
        let (table, values) = (&modify.table, assignments.iter().map(|assignment| &assignment.1));
        let named: Vec<ColumnId> = values.clone().flat_map(Scalar::columns).chain(outputs.iter().copied()).collect();
        let is_read = |&slot: &usize| named.contains(&modify.old[slot]) || named.contains(&modify.new[slot]);
        let slots: Vec<usize> = (0..table.columns.len()).filter(is_read).collect();
        let old: Vec<ColumnId> = slots.iter().map(|&slot| modify.old[slot]).collect();
        let assigned: Vec<usize> = assignments.iter().map(|assignment| assignment.0).collect();
        let output = |&id: &ColumnId| match position(&modify.new, id) {
            Ok(_) if assigned.is_empty() => Ok(Output::Null),
            Ok(slot) => match assigned.iter().position(|&target| target == slot) {
                Some(assignment) => Ok(Output::Assigned(assignment)),
                None => position(&old, modify.old[slot]).map(Output::Old),
            },
            Err(_) => position(&old, id).map(Output::Old).or_else(|_| position(&input.outputs, id).map(Output::Input)),
        };
        let outputs: Vec<_> = outputs.iter().map(output).collect::<SqlResult<_>>()?;
        let shown = outputs.iter().map(|output| if let Output::Old(at) = output { Some(slots[*at]) } else { None });
        let shown = shown.collect::<Option<Vec<_>>>().map(Columns::of);
        let is_quiet = !values.clone().any(|value| value.is_volatile() || value.has_subquery());
        let layout = Layout { left: &old, right: &input.outputs };
        let is_one_row = matches!(&input.node, Node::Scan(scan) if scan.point().is_some());
        let writer =
            self.writer(table, if assigned.is_empty() { WriteKind::Delete } else { WriteKind::Update(assigned) })?;
        Ok(Revision {
            shown: shown.filter(|_| is_one_row && is_quiet && writer.is_in_place()),
            writer,
            decoder: Decoder::new(table, &table.primary, &slots),

            assignments: if is_one_row {
                self.single_use_all(values, layout)
            } else {
                self.per_row_all(values, layout)
            }?,
            outputs,
        })
    }
}

/// The rows written so far, as RETURNING sees them.
struct Written {
    rows: Rows,
    reservation: Reservation,
}

impl Written {
    fn push(&mut self, row: impl IntoIterator<Item = Value>, env: &Env) -> SqlResult<()> {
        self.rows.push(row);
        env.reserve(&mut self.reservation, crate::rows::value_bytes(self.rows.row(self.rows.len() - 1)))
    }
}

/// One pass over the rows to update or delete.
struct Search<'a> {
    targets: &'a Targets,
    /// `None` before the first chunk.
    stream: Option<Stream>,
    is_done: bool,
    /// The keys so far, if one can come twice.
    seen: Option<HashSet<Key>>,
}

impl Search<'_> {
    /// The next keys, and the input row for each if there is more to it than the key.
    async fn chunk(
        &mut self,
        table: &Table,
        env: &mut Env<'_>,
        reservation: &mut Reservation,
    ) -> SqlResult<(SmallVec<[Key; 1]>, Rows)> {
        let (mut keys, mut inputs, partition) = (SmallVec::new(), Rows::default(), env.statement.partition());
        let is_inside =
            |key: &Key| partition.as_ref().is_none_or(|own| own.0 != table.primary.storage || own.1.contains(key));
        self.is_done = true;
        match self.targets {
            Targets::Point(scan) => keys.extend(scan.point_key(Input::none(), env).await?.filter(is_inside)),
            Targets::Points(scan) => {
                let spans = scan.spans(Input::none(), env).await?;
                keys.extend(
                    spans.into_iter().map(|span| weft_table::point_key(&table.primary, span)).filter(is_inside),
                );
            }
            Targets::Query(program, positions) => {
                let stream = self.stream.get_or_insert_with(|| Stream::open(program));
                while self.is_done
                    && let Some(mut rows) = stream.next(env, BATCH_ROWS).await?
                {
                    let mut is_new = |row: &[Value]| {
                        let key = key_prefix(&table.primary, positions.iter().map(|&at| &row[at]));
                        let is_new = is_inside(&key) && self.seen.as_mut().is_none_or(|seen| seen.insert(key.clone()));
                        is_new.then(|| keys.push(key)).is_some()
                    };
                    let kept: Vec<bool> = rows.iter().map(&mut is_new).collect();
                    rows.retain(&kept);
                    env.reserve(reservation, self.seen.as_ref().map_or(0, |_| rows.len() * 2 * size_of::<Key>()))?;
                    if inputs.is_empty() {
                        inputs = rows
                    } else {
                        inputs.append(rows)
                    }
                    self.is_done = keys.len() < CHUNK_ROWS;
                }
            }
        }
        Ok((keys, inputs))
    }
}

impl Revision {
    /// Gives the assigned values.
    async fn revise(
        &self,
        row: &Row,
        input: &[Value],
        written: &mut Written,
        env: &mut Env<'_>,
    ) -> SqlResult<Vec<Value>> {
        let (mut old, mut values) = (Vec::new(), Vec::with_capacity(self.assignments.len()));
        self.decoder.decode_row(row, &mut old)?;
        evaluate_all(&self.assignments, Input::pair(&old, input), env, &mut values).await?;
        let output = |output: &Output| match *output {
            Output::Old(at) => old[at].clone(),
            Output::Assigned(at) => values[at].clone(),
            Output::Input(at) => input[at].clone(),
            Output::Null => Value::Null,
        };
        written.push(self.outputs.iter().map(output), env)?;
        Ok(values)
    }
}

impl ModifyProgram {
    async fn revise_all(
        &self,
        targets: &Targets,
        revision: &Revision,
        written: &mut Written,
        env: &mut Env<'_>,
    ) -> SqlResult<()> {
        let (storage, mode) = (self.table.primary.storage, revision.writer.lock_mode());
        let mut search = Search { targets, stream: None, is_done: false, seen: self.may_repeat.then(HashSet::default) };
        let (mut write, mut restart) = (revision.writer.begin(env.statement, env.context), None);
        while !search.is_done {
            let (keys, inputs) = search.chunk(&self.table, env, &mut written.reservation).await?;
            if restart.is_none() && !keys.is_empty() {
                let locking = match revision.shown.filter(|_| keys.len() == 1) {
                    Some(shown) => env.statement.lock_to_overwrite(storage, &keys[0], mode, shown),
                    None => env.statement.lock(storage, &keys, mode, LockWait::Block),
                };
                match locking.await.map_err(txn_error) {
                    Ok(rows) => {
                        let revised =
                            self.revise_chunk(revision, (keys, rows), &inputs, &mut write, written, env).await;
                        if revised.is_err() {
                            env.statement.transaction().confirm_inherited().await.map_err(txn_error)?;
                        }
                        revised?;
                        continue;
                    }
                    Err(error) if is_restart(&error) && !search.is_done => restart = Some(error),
                    Err(error) => return Err(error),
                }
            }
            // With all its rows locked first, the statement restarts once, and not once for each chunk.
            if restart.is_some() {
                Box::pin(env.statement.reserve(storage, &keys, mode)).await.map_err(txn_error)?;
            }
        }
        restart.map_or(Ok(()), Err)?;
        env.finish_write(write).await
    }

    async fn revise_chunk(
        &self,
        revision: &Revision,
        (keys, rows): (SmallVec<[Key; 1]>, Vec<Option<Row>>),
        inputs: &Rows,
        write: &mut weft_table::Write<'_>,
        written: &mut Written,
        env: &mut Env<'_>,
    ) -> SqlResult<()> {
        let (count, mut changes) = (keys.len(), SmallVec::<[Change; 1]>::new());
        for (position, (key, row)) in keys.into_iter().zip(rows).enumerate() {
            let is_first =
                env.memory.revised.as_mut().is_none_or(|revised| revised.insert((self.table.oid, key.clone())));
            if let Some(old) = row.filter(|_| is_first) {
                let input = if inputs.is_empty() { &[] } else { inputs.row(position) };
                let values = revision.revise(&old, input, written, env).await?;
                changes.push(Change { key, old, values });
            }
            if changes.len() == env.write_batch() || position + 1 == count {
                if let Work::Delete(..) = self.work {
                    let deleted: Vec<(Key, Row)> = changes.drain(..).map(|change| (change.key, change.old)).collect();
                    write.delete(&deleted).await?;
                } else {
                    write.update(&changes).await?;
                }
                if position + 1 < count {
                    changes.clear();
                    env.pause(BATCH_ROWS).await?;
                }
            }
        }
        Ok(())
    }

    async fn insert(&self, insert: &Insert, written: &mut Written, env: &mut Env<'_>) -> SqlResult<()> {
        let mut write = insert.writer.begin(env.statement, env.context);
        let mut input = Stream::open(&insert.input);
        let (mut rows, mut size, mut has_ended) = (SmallVec::<[Vec<Value>; 1]>::new(), BatchSize::default(), false);
        while !has_ended {
            let count = rows.len();
            match input.next(env, env.write_batch()).await? {
                Some(batch) if batch.len() == 1 => rows.push(batch.into_values()),
                Some(mut batch) => rows.extend((0..batch.len()).map(|position| batch.take(position).collect())),
                None => has_ended = true,
            }
            rows[count..].iter().for_each(|row| size.add(row));
            if rows.is_empty() || !(has_ended || env.write_batch() == 1 || size.take_if_full()) {
                continue;
            }
            let width = self.table.columns.len();
            let rests: SmallVec<[Vec<Value>; 1]> = rows.iter_mut().map(|row| row.split_off(width)).collect();
            write.insert(&mut rows).await?;
            for (mut row, rest) in rows.drain(..).zip(rests) {
                row.extend(rest);
                insert.note(&row, written, env)?;
            }
        }
        env.finish_write(write).await
    }
}

impl Insert {
    fn note(&self, row: &[Value], written: &mut Written, env: &Env) -> SqlResult<()> {
        written.push(self.outputs.iter().map(|slot| slot.map_or(Value::Null, |slot| row[slot].clone())), env)
    }
}

impl Program for ModifyProgram {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(ModifyOperator(Some(self)))
    }
}

struct ModifyOperator(Option<Arc<ModifyProgram>>);

#[async_trait]
impl Operator for ModifyOperator {
    async fn next(&mut self, env: &mut Env<'_>, _: usize) -> SqlResult<Option<Rows>> {
        let Some(program) = self.0.take() else { return Ok(None) };
        let mut written = Written { rows: Rows::new(program.width), reservation: Reservation::default() };
        match &program.work {
            Work::Insert(insert) => program.insert(insert, &mut written, env).await?,
            Work::Update(targets, revision) | Work::Delete(targets, revision) => {
                program.revise_all(targets, revision, &mut written, env).await?;
            }
        }
        if program.is_counted {
            env.memory.rows_affected += written.rows.len() as u64;
        }
        Ok(Some(written.rows))
    }
}
