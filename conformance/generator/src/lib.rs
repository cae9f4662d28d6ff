//! Generates tables, rows and statements from a seed, runs them under several [`Variant`]s, and reports where the
//! answers differ: from PostgreSQL's, or from those of Weft at its plainest.
//!
//! # Invariants
//! - A seed gives the same statements on every run, and a shorter run gives the first of them.
//! - A statement has one right answer: what is limited or numbered is totally ordered, numbers that are compared have
//!   one scale, and no operation can fail for some rows only.

mod dice;
mod expression;
mod query;
mod schema;
mod subject;
mod write;

use anyhow::Result;
use futures::future::try_join_all;

use crate::dice::Generator;
use crate::schema::Variant;
use crate::subject::{Answer, Subject};

/// One statement in this many also has the types of its columns compared, which takes another request.
const DESCRIBED_ONE_IN: usize = 8;

pub struct Servers {
    pub weft: tokio_postgres::Config,
    /// Without it, Weft is compared with itself.
    pub postgres: Option<tokio_postgres::Config>,
}

#[derive(Default)]
pub struct Report {
    /// The statements that the reference ran without an error.
    pub answered: usize,
    pub differences: Vec<String>,
}

/// The statements that set up the tables of `seed` on PostgreSQL.
pub fn setup(seed: u64) -> String {
    schema::script(&Generator::new(seed).rows(), Variant::PLAIN)
}

/// Runs `count` statements over the tables of `seed`.
pub async fn run(servers: &Servers, seed: u64, count: usize) -> Result<Report> {
    let mut generator = Generator::new(seed);
    let rows = generator.rows();
    let mut places = Vec::from_iter(servers.postgres.iter().map(|postgres| (postgres, None)));
    places.extend(Variant::for_seed(seed).map(|variant| (&servers.weft, Some(variant))));
    let subjects = try_join_all(places.into_iter().map(|(server, variant)| Subject::create(server, variant, &rows)));
    let (subjects, mut report) = (subjects.await?, Report::default());
    for number in 0..count {
        let statement = generator.statement();
        let answers = subjects.iter().map(|subject| subject.run(&statement, number % DESCRIBED_ONE_IN == 0));
        let answers = try_join_all(answers).await?;
        report.answered += usize::from(matches!(answers[0], Answer::Rows { .. }));
        let Some(other) = answers.iter().position(|answer| *answer != answers[0]) else { continue };
        let shown = [0, other].map(|at| format!("{}: {}", subjects[at].name, answers[at])).join("\n");
        report.differences.push(format!("seed {seed}, statement {number}:\n{};\n{shown}", statement.text));
        if statement.is_write {
            // The tables may differ from here on.
            break;
        }
    }
    try_join_all(subjects.into_iter().map(Subject::destroy)).await?;
    Ok(report)
}
