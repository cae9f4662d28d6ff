//! Runs sqllogictest files against any server that speaks PostgreSQL's protocol.
//!
//! Each file gets a fresh database and uses the simple query protocol in UTC. A record that fails, hangs or loses its
//! connection counts as one failure, and the file goes on. `conformance/README.md` describes the files.

mod answer;
mod floor;
mod script;
mod server;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
pub use floor::Floor;
pub use script::run_file;

/// The path of the recorded [`Floor`].
pub const FLOOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/floor.txt");

#[derive(Clone)]
pub struct Options {
    /// A superuser's connection, to any database.
    pub server: tokio_postgres::Config,
    /// How long one record may take.
    pub timeout: Duration,
    /// Statements to run on every new connection.
    pub setup: Vec<String>,
    /// Whether to compare a query's type letters too, which takes one more request to describe it.
    pub checks_types: bool,
    /// Whether to rewrite each file with the server's answers.
    pub records: bool,
}

impl Options {
    pub fn new(url: &str) -> anyhow::Result<Options> {
        let server = url.parse().context("the server's URL is not valid")?;
        Ok(Options { server, timeout: Duration::from_secs(60), setup: Vec::new(), checks_types: false, records: false })
    }
}

/// How the statements and queries of one file, with those it includes, came out.
#[derive(Debug, Default)]
pub struct Report {
    pub passed: usize,
    pub failures: Vec<Failure>,
}

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    /// Where the record is, its SQL, what was expected and what came.
    pub text: String,
}

/// From the most harmful to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Cause {
    /// The server crashed, hung or reported an internal error.
    Lost,
    /// It succeeded with other rows, or another count of them.
    WrongRows,
    /// It succeeded, and should have failed.
    Accepted,
    /// It failed, and should have succeeded or failed with another SQLSTATE.
    Error,
    /// It failed with 0A000, and should not have.
    NotBuilt,
}

impl Cause {
    fn of_error(state: &str) -> Cause {
        match state {
            "0A000" => Cause::NotBuilt,
            _ if state.starts_with("XX") => Cause::Lost,
            _ => Cause::Error,
        }
    }
}

/// The given files, and the `.slt` files anywhere under the given folders in order of name.
pub fn find_files(paths: &[impl AsRef<Path>]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let before = files.len();
        if path.is_file() {
            files.push(path.into());
        } else {
            walk(path, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
        }
        ensure!(files.len() > before, "{} holds no .slt file", path.display());
        files[before..].sort();
    }
    Ok(files)
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            walk(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "slt") {
            files.push(path);
        }
    }
    Ok(())
}
