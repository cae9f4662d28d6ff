//! An aggregate is a state that rows are added to, and a way to finish it. Several aggregates share each kind of state.

use serde::Serialize;
use serde::de::DeserializeOwned;
use weft_types::{SqlError, SqlResult, Value};

use crate::Operand;
use crate::batch::for_each_row;
use crate::registry::Declarations;

/// Declares aggregates, one to a line: `[names] (argument types) -> result type, State = |state| result;`.
macro_rules! aggregates {
    ($all:ident; $([$($name:literal),+] ($($arg:expr),*) -> $result:expr, $state:ty = $finish:expr;)*) => {$({
        let body = $crate::Body::Aggregate(|| Box::new($crate::aggregate::Running::<$state>::new($finish)));
        let function = $crate::Function::new(&[$($arg),*], $result, body);
        $all.add(&[$($name.into()),+], $crate::Function { is_strict: false, ..function });
    })*};
}

mod general;
mod json;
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

trait State: Default + Serialize + DeserializeOwned + Send + Sync {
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
    fn new(finish: fn(&S) -> SqlResult<Value>) -> Self {
        Running { state: S::default(), finish }
    }
}

impl<S: State> Accumulator for Running<S> {
    fn update(&mut self, args: &[Value]) -> SqlResult<()> {
        self.state.add(args)
    }

    fn update_batch(&mut self, args: &[Operand], rows: usize) -> SqlResult<()> {
        self.state.add_batch(args, rows)
    }

    fn state(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.state).expect("states can be serialized")
    }

    fn merge(&mut self, state: &[u8]) -> SqlResult<()> {
        let later = postcard::from_bytes(state).map_err(|_| SqlError::internal("a partial aggregate is damaged"))?;
        self.state.merge(later)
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
    statistics::declare(all);
    sum::declare(all);
}
