//! An aggregate is a state that rows are added to, and a way to finish it. Several aggregates share each kind of state.

use serde::Serialize;
use serde::de::DeserializeOwned;
use weft_types::{SqlError, SqlResult, Value};

use crate::batch::for_each_row;
use crate::instance::Instance;
use crate::registry::Declarations;
use crate::{Body, Context, Operand};

/// Declares aggregates, one to a line: `[names] (argument types) -> result type, State = |state| result;`.
macro_rules! aggregates {
    ($all:ident; $([$($name:expr),+] ($($arg:expr),*) -> $result:expr, $state:ty = $finish:expr;)*) => {$({
        let specialize = |instance| $crate::aggregate::Running::<$state>::body(instance, $finish);
        let function = $crate::Function::generic(&[$($arg),*], $result, specialize);
        $all.add(&[$($name.into()),+], $crate::Function { is_strict: false, ..function });
    })*};
}

mod general;
mod json;
mod range;
mod statistics;
mod sum;

/// One aggregate of one group. DISTINCT, FILTER and ORDER BY are the caller's to apply.
pub trait Accumulator: Send + Sync {
    fn update(&mut self, args: &[Value]) -> SqlResult<()>;
    fn update_batch(&mut self, args: &[Operand], rows: usize) -> SqlResult<()>;
    /// What another accumulator of the same aggregate can merge.
    fn state(&self) -> Vec<u8>;
    /// Takes in rows that come after its own.
    fn merge(&mut self, state: &[u8]) -> SqlResult<()>;
    /// The result so far; more rows may follow.
    fn finish(&self) -> SqlResult<Value>;
    fn bytes(&self) -> usize;
}

trait State: Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn start(_: Instance, _: &Context) -> Self {
        Self::default()
    }

    /// Sees every row, with its NULLs.
    fn add(&mut self, args: &[Value]) -> SqlResult<()>;

    fn add_batch(&mut self, args: &[Operand], rows: usize) -> SqlResult<()> {
        for_each_row(args, rows, |args| self.add(args))
    }

    fn merge(&mut self, later: Self) -> SqlResult<()>;

    fn heap_bytes(&self) -> usize {
        0
    }
}

struct Running<S> {
    state: S,
    finish: fn(&S) -> SqlResult<Value>,
}

impl<S: State> Running<S> {
    fn body(instance: Instance, finish: fn(&S) -> SqlResult<Value>) -> Body {
        let start = move |context: &Context| -> Box<dyn Accumulator> {
            Box::new(Running { state: S::start(instance, context), finish })
        };
        Body::Aggregate(Box::leak(Box::new(start)))
    }
}

pub(crate) fn encode(state: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(state).expect("states can be serialized")
}

pub(crate) fn decode<S: DeserializeOwned>(state: &[u8]) -> SqlResult<S> {
    postcard::from_bytes(state).map_err(|_| SqlError::internal("a partial aggregate is damaged"))
}

impl<S: State> Accumulator for Running<S> {
    fn update(&mut self, args: &[Value]) -> SqlResult<()> {
        self.state.add(args)
    }

    fn update_batch(&mut self, args: &[Operand], rows: usize) -> SqlResult<()> {
        self.state.add_batch(args, rows)
    }

    fn state(&self) -> Vec<u8> {
        encode(&self.state)
    }

    fn merge(&mut self, state: &[u8]) -> SqlResult<()> {
        self.state.merge(decode(state)?)
    }

    fn finish(&self) -> SqlResult<Value> {
        (self.finish)(&self.state)
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.state.heap_bytes()
    }
}

pub(crate) fn declare(all: &mut Declarations) {
    general::declare(all);
    json::declare(all);
    range::declare(all);
    statistics::declare(all);
    sum::declare(all);
}
