//! Runs the records of one file.

use std::path::Path;

use anyhow::{Context, bail};
use sqllogictest::{
    ColumnType, Condition, Connection, Control, DefaultColumnType, ExpectedError, Injected, QueryExpect, SortMode,
    StatementExpect, default_normalizer,
};

use crate::answer::Answer;
use crate::server::Database;
use crate::{Cause, Failure, Options, Report};

type Record = sqllogictest::Record<DefaultColumnType>;

/// What `onlyif` and `skipif` call a server that speaks PostgreSQL.
const LABELS: [&str; 2] = ["postgres", "postgresql"];
const LINES_SHOWN_MAX: usize = 20;

/// Fails only if the file cannot be read or run at all.
pub async fn run_file(path: &Path, options: &Options) -> anyhow::Result<Report> {
    // The parser panics on a file that is not text.
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut records: Vec<Record> = sqllogictest::parse_file(path)?;
    let statements: String =
        records.iter().filter(|record| matches!(record, Record::Statement { .. })).map(Record::to_string).collect();
    let database = Database::create(options).await?;
    let mut script = Script { options, database, sort: None, hash_threshold: 0 };
    let report = script.run(&mut records).await;
    let lowercase = statements.to_lowercase();
    let creates_roles = ["role", "user", "group"].iter().any(|kind| lowercase.contains(&format!("{kind} regress_")));
    if let Err(error) = script.database.destroy(creates_roles).await {
        eprintln!("{}: could not clean up: {error:#}", path.display());
    }
    if options.records && report.is_ok() {
        std::fs::write(path, unparse(&records)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    report
}

/// The text of the file itself, without what it includes.
fn unparse(records: &[Record]) -> String {
    let (mut text, mut depth) = (String::new(), 0);
    for record in records {
        match record {
            Record::Injected(Injected::BeginInclude(_)) => depth += 1,
            Record::Injected(Injected::EndInclude(_)) => depth -= 1,
            _ if depth == 0 => text += &format!("{record}\n"),
            _ => {}
        }
    }
    text.trim_end().to_owned() + "\n"
}

fn is_skipped(conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| match condition {
        Condition::OnlyIf { label } => !LABELS.contains(&label.as_str()),
        Condition::SkipIf { label } => LABELS.contains(&label.as_str()),
    })
}

/// A record's expectation and the answer that differs from it.
struct Mismatch {
    cause: Cause,
    expected: String,
    actual: String,
}

struct Script<'a> {
    options: &'a Options,
    database: Database<'a>,
    sort: Option<SortMode>,
    hash_threshold: usize,
}

impl Script<'_> {
    /// Leaves each record expecting what the server answered.
    async fn run(&mut self, records: &mut [Record]) -> anyhow::Result<Report> {
        let mut report = Report::default();
        for record in records {
            let (location, sql, outcome) = match record {
                Record::Statement { conditions, .. } | Record::Query { conditions, .. } if is_skipped(conditions) => {
                    continue;
                }
                Record::Statement { loc, connection, sql, expected, retry: None, .. } => {
                    (loc, &*sql, judge_statement(self.database.run(connection, sql).await, expected))
                }
                Record::Query { loc, connection, sql, expected, retry: None, .. } => {
                    (loc, &*sql, self.query(connection, sql, expected).await)
                }
                Record::Halt { .. } => break,
                other => {
                    self.control(other).await?;
                    continue;
                }
            };
            match outcome {
                Ok(()) => report.passed += 1,
                Err(Mismatch { cause, expected, actual }) => {
                    let (file, line) = (location.file(), location.line());
                    let text = format!("{file}:{line}\n{sql}\n-- expected: {expected}\n-- actual: {actual}");
                    report.failures.push(Failure { cause, text });
                }
            }
        }
        Ok(report)
    }

    async fn control(&mut self, record: &Record) -> anyhow::Result<()> {
        match record {
            Record::HashThreshold { threshold, .. } => self.hash_threshold = *threshold as usize,
            Record::Control(Control::SortMode(sort)) => self.sort = Some(*sort),
            Record::Sleep { duration, .. } => tokio::time::sleep(*duration).await,
            Record::Include { .. } | Record::Injected(_) | Record::Subtest { .. } => {}
            Record::Condition(_) | Record::Connection(_) | Record::Comment(_) | Record::Newline => {}
            _ => bail!("this kind of record is not supported: {record}"),
        }
        Ok(())
    }

    async fn query(
        &mut self,
        connection: &Connection,
        sql: &str,
        expected: &mut QueryExpect<DefaultColumnType>,
    ) -> Result<(), Mismatch> {
        let before = show_query(expected);
        let rows = match self.database.run(connection, sql).await {
            Answer::Done(rows) => rows,
            Answer::Lost(reason) => return Err(Mismatch { cause: Cause::Lost, expected: before, actual: reason }),
            Answer::Error { state, message } => {
                if matches!(expected, QueryExpect::Error(error) if error.is_match(&message, Some(&state))) {
                    return Ok(());
                }
                let (cause, actual) = (Cause::of_error(&state), format!("error ({state}) {message}"));
                *expected = QueryExpect::Error(ExpectedError::SqlState(state));
                return Err(Mismatch { cause, expected: before, actual });
            }
        };
        let (old_types, sort_mode, label, old_lines) = match expected.clone() {
            QueryExpect::Results { types, sort_mode, label, results, .. } => (types, sort_mode, label, Some(results)),
            QueryExpect::Error(_) => (Vec::new(), None, None, None),
        };
        let results = rows.lines(sort_mode.or(self.sort), self.hash_threshold);
        let wants_types = self.options.checks_types || self.options.records;
        let described = if wants_types { self.database.types(connection, sql).await } else { None };
        let types = described.unwrap_or_else(|| old_types.clone());
        let folded = |lines: &[String]| lines.iter().map(default_normalizer).collect::<Vec<_>>();
        if types == old_types && old_lines.as_ref().is_some_and(|old| folded(old) == folded(&results)) {
            return Ok(());
        }
        *expected = QueryExpect::Results { types, sort_mode, result_mode: None, label, results };
        let cause = if old_lines.is_some() { Cause::WrongRows } else { Cause::Accepted };
        Err(Mismatch { cause, expected: before, actual: show_query(expected) })
    }
}

fn judge_statement(answer: Answer, expected: &mut StatementExpect) -> Result<(), Mismatch> {
    let before = show_statement(expected);
    let (cause, actual) = match (answer, &*expected) {
        (Answer::Lost(reason), _) => (Cause::Lost, reason),
        (Answer::Done(_), StatementExpect::Ok) => return Ok(()),
        (Answer::Done(rows), StatementExpect::Count(count)) if rows.count == *count => return Ok(()),
        (Answer::Done(rows), old) => {
            let is_counted = matches!(old, StatementExpect::Count(_));
            *expected = if is_counted { StatementExpect::Count(rows.count) } else { StatementExpect::Ok };
            (if is_counted { Cause::WrongRows } else { Cause::Accepted }, show_statement(expected))
        }
        (Answer::Error { state, message }, StatementExpect::Error(error)) if error.is_match(&message, Some(&state)) => {
            return Ok(());
        }
        (Answer::Error { state, message }, _) => {
            *expected = StatementExpect::Error(ExpectedError::SqlState(state.clone()));
            (Cause::of_error(&state), format!("error ({state}) {message}"))
        }
    };
    Err(Mismatch { cause, expected: before, actual })
}

fn show_error(error: &ExpectedError) -> String {
    match error {
        ExpectedError::SqlState(state) => format!("error ({state})"),
        _ => format!("error {error}"),
    }
}

fn show_statement(expected: &StatementExpect) -> String {
    match expected {
        StatementExpect::Ok => "ok".into(),
        StatementExpect::Count(count) => format!("count {count}"),
        StatementExpect::Error(error) => show_error(error),
    }
}

fn show_query(expected: &QueryExpect<DefaultColumnType>) -> String {
    match expected {
        QueryExpect::Error(error) => show_error(error),
        QueryExpect::Results { types, results, .. } => {
            let letters: String = types.iter().map(ColumnType::to_char).collect();
            let shown: String = results.iter().take(LINES_SHOWN_MAX).map(|line| format!("\n{line}")).collect();
            format!("{letters}, {} lines{shown}", results.len())
        }
    }
}
