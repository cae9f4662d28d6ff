//! A connection that outlives faults, and what all clients share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use weft_sim::history::Fate;

/// After this long, a client gives up on its connection.
const PATIENCE: Duration = Duration::from_secs(30);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// The errors that promise that nothing was committed.
const REFUSALS: [&str; 3] = ["40001", "40P01", "57P03"];
const DISCONNECTED: &str = "disconnected";
const DOUBTS: [&str; 2] = ["40003", DISCONNECTED];

pub struct Run {
    began: Instant,
    is_over: AtomicBool,
    last_id: AtomicU64,
    errors: Mutex<BTreeMap<String, u64>>,
    problems: Mutex<Vec<String>>,
}

impl Run {
    pub fn new() -> Run {
        let (is_over, last_id, errors, problems) = Default::default();
        Run { began: Instant::now(), is_over, last_id, errors, problems }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// The time in a history.
    pub fn now(&self) -> u64 {
        self.elapsed().as_nanos() as u64
    }

    pub fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    pub fn last_id(&self) -> u64 {
        self.last_id.load(Relaxed)
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    pub fn end(&self) {
        self.is_over.store(true, Relaxed);
    }

    /// Fails the run.
    pub fn report(&self, problem: String) {
        println!("{:7.1?} PROBLEM: {problem}", self.elapsed());
        self.problems.lock().push(problem);
    }

    /// Says whether the run has passed.
    pub fn summarize(&self) -> bool {
        println!("errors that clients may get: {:?}", self.errors.lock());
        let problems = self.problems.lock().len();
        println!("anomalies, unexpected errors and nodes that exited by themselves: {problems}");
        problems == 0
    }
}

pub struct Client<'a> {
    pub run: &'a Run,
    url: &'a str,
    connection: Option<tokio_postgres::Client>,
}

impl<'a> Client<'a> {
    pub fn new(run: &'a Run, url: &'a str) -> Client<'a> {
        Client { run, url, connection: None }
    }

    /// Runs statements that commit nothing. If they fail, the transaction is over.
    pub async fn query(&mut self, sql: &str) -> Option<Vec<String>> {
        self.attempt(sql).await.ok()
    }

    /// Runs statements that end with a commit.
    pub async fn commit(&mut self, sql: &str) -> Fate {
        self.attempt(sql).await.map_or_else(|fate| fate, |_| Fate::Committed(self.run.now()))
    }

    async fn attempt(&mut self, sql: &str) -> Result<Vec<String>, Fate> {
        let connection = match self.connection.take() {
            Some(connection) => Some(connection),
            None => timeout(PATIENCE, weft_local::connect(self.url)).await.ok().and_then(Result::ok),
        };
        let Some(connection) = connection else {
            sleep(RECONNECT_PAUSE).await;
            return Err(Fate::Aborted);
        };
        let error = match timeout(PATIENCE, weft_local::rows(&connection, sql)).await {
            Ok(Ok(rows)) => {
                self.connection = Some(connection);
                return Ok(rows);
            }
            Ok(Err(error)) => error,
            Err(_) => {
                self.run.report(format!("no answer in {PATIENCE:?} to {sql}"));
                return Err(Fate::Unknown);
            }
        };
        let state = weft_local::sql_state(&error).unwrap_or(DISCONNECTED);
        if REFUSALS.contains(&state) || DOUBTS.contains(&state) {
            *self.run.errors.lock().entry(state.into()).or_default() += 1;
        } else {
            self.run.report(format!("{error:#}"));
        }
        if let Ok(Ok(_)) = timeout(PATIENCE, weft_local::rows(&connection, "ROLLBACK")).await {
            self.connection = Some(connection);
        }
        Err(if REFUSALS.contains(&state) { Fate::Aborted } else { Fate::Unknown })
    }
}
