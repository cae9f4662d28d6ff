use std::pin::pin;

use futures::future::{BoxFuture, Either, select};
use tokio::sync::oneshot;
use weft_kv::Timestamp;

use crate::NodeInfo;
use crate::protocol::{GroupMessage, Request, Response};

/// A reading of the node's boot clock, or the time between two.
pub type Nanos = u64;

/// All that a node takes from the world outside.
pub trait Env: Send + Sync + 'static {
    /// Never steps, and keeps counting while the process or the machine is suspended.
    fn now(&self) -> Nanos;
    /// Only a hint: cluster time slews toward it.
    fn wall_clock(&self) -> Timestamp;
    fn random(&self) -> u64;
    /// The share of the data folder's disk that is in use. It may block.
    fn disk_use(&self) -> f64;
    fn sleep(&self, duration: Nanos) -> BoxFuture<'static, ()>;
    fn spawn(&self, task: BoxFuture<'static, ()>);
    /// For heartbeats and clock samples, which must not queue behind statements.
    fn spawn_urgent(&self, task: BoxFuture<'static, ()>);
    /// For work that waits on the disk.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
    /// Delivers the request at most once.
    fn call(&self, to: &NodeInfo, request: Request) -> BoxFuture<'static, Result<Response, CallError>>;
    /// May lose the messages.
    fn send(&self, to: &NodeInfo, messages: Vec<GroupMessage>);
    /// Asks for [`crate::Driver::step`] to be called soon.
    fn wake_driver(&self);
    /// Like [`Env::wake_driver`], from a commit that holds no lock, and so may make the call itself.
    fn drive_commit(&self, _is_alone: bool) {
        self.wake_driver();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError {
    NotSent,
    /// The request may have taken effect, or may yet.
    NoReply,
}

/// `None` if `future` takes longer than `duration`. One that is ready at once sets no timer.
pub async fn within<T>(env: &dyn Env, duration: Nanos, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), pin!(async { env.sleep(duration).await })).await {
        Either::Left((value, _)) => Some(value),
        Either::Right(_) => None,
    }
}

/// `None` if the node is stopping.
pub(crate) async fn blocking<T: Send + 'static>(env: &dyn Env, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = oneshot::channel();
    env.spawn_blocking(Box::new(move || drop(sender.send(work()))));
    receiver.await.ok()
}
