//! True time, randomness, and a scheduler that runs one task at a time in an order drawn from the seed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::oneshot;
use weft_replica::Nanos;

/// Owns tasks, so that they can be paused or ended together. [`OUTSIDE`] is the simulation's own.
pub type Process = u64;
pub const OUTSIDE: Process = 0;

type TaskId = (Process, u64);

pub struct World {
    state: Mutex<State>,
    tasks: Mutex<BTreeMap<TaskId, BoxFuture<'static, ()>>>,
    ready: Arc<Mutex<BTreeSet<TaskId>>>,
    is_verbose: bool,
}

struct State {
    now: Nanos,
    rng: SmallRng,
    last_id: u64,
    steps: u64,
    /// Dropping a sender ends the sleep.
    timers: BTreeMap<(Nanos, u64), oneshot::Sender<()>>,
    paused: BTreeSet<Process>,
    ended: BTreeSet<Process>,
}

struct TaskWaker(TaskId, Arc<Mutex<BTreeSet<TaskId>>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().insert(self.0);
    }
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> Arc<World> {
        let (rng, (timers, paused, ended)) = (SmallRng::seed_from_u64(seed), Default::default());
        let state = Mutex::new(State { now: 0, rng, last_id: 0, steps: 0, timers, paused, ended });
        Arc::new(World { state, tasks: Mutex::default(), ready: Arc::default(), is_verbose })
    }

    pub fn now(&self) -> Nanos {
        self.state.lock().now
    }

    /// How many times a task has run. It orders events that happen at the same time.
    pub fn steps(&self) -> u64 {
        self.state.lock().steps
    }

    pub fn new_id(&self) -> u64 {
        let mut state = self.state.lock();
        state.last_id += 1;
        state.last_id
    }

    pub fn between(&self, range: Range<u64>) -> u64 {
        self.state.lock().rng.random_range(range)
    }

    pub fn chance(&self, percent: u64) -> bool {
        self.between(0..100) < percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.between(0..choices.len() as u64) as usize].clone()
    }

    pub fn note(&self, event: impl Display) {
        if self.is_verbose {
            println!("{:9.4} s  {event}", self.now() as f64 / 1e9);
        }
    }

    pub fn sleep(&self, duration: Nanos) -> BoxFuture<'static, ()> {
        let ((sender, receiver), id) = (oneshot::channel(), self.new_id());
        let state = &mut *self.state.lock();
        state.timers.insert((state.now + duration, id), sender);
        Box::pin(async { drop(receiver.await) })
    }

    pub fn spawn(&self, process: Process, task: impl Future<Output = ()> + Send + 'static) {
        let id = (process, self.new_id());
        if !self.state.lock().ended.contains(&process) {
            self.tasks.lock().insert(id, Box::pin(task));
            self.ready.lock().insert(id);
        }
    }

    pub fn set_paused(&self, process: Process, is_paused: bool) {
        let paused = &mut self.state.lock().paused;
        _ = if is_paused { paused.insert(process) } else { paused.remove(&process) };
    }

    /// Drops the process's tasks where they stand. What their destructors spawn never runs.
    pub fn end(&self, process: Process) {
        self.state.lock().ended.insert(process);
        let tasks: Vec<_> = self.tasks.lock().extract_if((process, 0)..(process + 1, 0), |_, _| true).collect();
        drop(tasks);
    }

    /// Runs everything until `main` ends; `None` if that takes longer than `limit`.
    pub fn run<T: Send + 'static>(&self, main: impl Future<Output = T> + Send + 'static, limit: Nanos) -> Option<T> {
        let (sender, mut result) = oneshot::channel();
        self.spawn(OUTSIDE, async { drop(sender.send(main.await)) });
        let mut polls_at_this_time = 0;
        while result.is_empty() && self.now() < limit {
            polls_at_this_time += 1;
            assert!(polls_at_this_time < 100_000, "tasks keep each other busy, and no time passes");
            match self.next_task() {
                Some(id) => self.poll(id),
                None => {
                    polls_at_this_time = 0;
                    let ((time, _), _wake) = self.state.lock().timers.pop_first()?;
                    self.state.lock().now = time;
                }
            }
        }
        result.try_recv().ok()
    }

    fn next_task(&self) -> Option<TaskId> {
        let (state, mut ready) = (&mut *self.state.lock(), self.ready.lock());
        let mut runnable = ready.iter().filter(|(process, _)| !state.paused.contains(process));
        let count = Some(runnable.clone().count()).filter(|count| *count > 0)?;
        let id = *runnable.nth(state.rng.random_range(0..count))?;
        state.steps += 1;
        ready.take(&id)
    }

    fn poll(&self, id: TaskId) {
        let Some(mut task) = self.tasks.lock().remove(&id) else { return };
        let waker = Waker::from(Arc::new(TaskWaker(id, self.ready.clone())));
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() && !self.state.lock().ended.contains(&id.0)
        {
            self.tasks.lock().insert(id, task);
        }
    }
}
