use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use rustix::fs::{StatVfs, statvfs};
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use weft_kv::Timestamp;
use weft_replica::protocol::{GroupMessage, Lane, Request, Response};
use weft_replica::timing::SECOND;
use weft_replica::{CallError, Env, Nanos, NodeInfo};

use crate::driving::Driving;
use crate::peer::Links;

/// tokio's timers round up to a millisecond, which is far longer than most commit waits.
const SHORTEST_TIMER: Nanos = 200_000;

/// Where a node's tasks run, and the signal that ends them all.
#[derive(Clone)]
pub(crate) struct Runtimes {
    pub main: Handle,
    pub urgent: Handle,
    pub stop: CancellationToken,
}

impl Runtimes {
    pub fn spawn(&self, lane: Lane, task: impl Future<Output = ()> + Send + 'static) {
        let runtime = if lane == Lane::Urgent { &self.urgent } else { &self.main };
        runtime.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}

pub(crate) struct RealEnv {
    pub runtimes: Runtimes,
    pub links: Arc<Links>,
    pub driving: Driving,
    pub data: PathBuf,
}

impl Env for RealEnv {
    fn now(&self) -> Nanos {
        let time = clock_gettime(ClockId::Boottime);
        time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
    }

    fn wall_clock(&self) -> Timestamp {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Timestamp
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn disk_use(&self) -> f64 {
        let used = |disk: StatVfs| {
            (disk.f_blocks - disk.f_bfree) as f64 / (disk.f_blocks - disk.f_bfree + disk.f_bavail).max(1) as f64
        };
        statvfs(&self.data).map_or(0.0, used)
    }

    fn sleep(&self, duration: Nanos) -> BoxFuture<'static, ()> {
        if duration >= SHORTEST_TIMER {
            return Box::pin(tokio::time::sleep(Duration::from_nanos(duration)));
        }
        let end = std::time::Instant::now() + Duration::from_nanos(duration);
        Box::pin(async move {
            while std::time::Instant::now() < end {
                tokio::task::yield_now().await;
            }
        })
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtimes.spawn(Lane::Requests, task);
    }

    fn spawn_urgent(&self, task: BoxFuture<'static, ()>) {
        self.runtimes.spawn(Lane::Urgent, task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.runtimes.main.spawn_blocking(work);
    }

    fn call(&self, to: &NodeInfo, request: Request) -> BoxFuture<'static, Result<Response, CallError>> {
        Box::pin(self.links.call(to, request))
    }

    fn send(&self, to: &NodeInfo, messages: Vec<GroupMessage>) {
        self.links.send(to, messages);
    }

    fn wake_driver(&self) {
        self.driving.wake();
    }

    fn drive_commit(&self, is_alone: bool) {
        self.driving.drive_commit(is_alone);
    }
}
