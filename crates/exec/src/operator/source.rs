//! Sources of rows other than tables.

use std::sync::Arc;

use async_trait::async_trait;
use weft_binder::Scalar;
use weft_catalog::{Sequence, SystemView};
use weft_types::{SqlResult, Value};

use super::{Operator, Program};
use crate::Rows;
use crate::compiler::Compiler;
use crate::env::Env;
use crate::expr::{Expr, Input, evaluate_all};
use crate::scalar::Layout;

enum Source {
    /// `count` rows of `width` expressions each.
    Values {
        exprs: Vec<Expr>,
        width: usize,
        count: usize,
    },
    System {
        view: &'static SystemView,
        slots: Vec<usize>,
        key: Option<(usize, Expr)>,
    },
    Sequence(Arc<Sequence>),
    WorkTable(usize),
    Supplied,
}

impl Compiler<'_> {
    pub(crate) fn values(&mut self, rows: &[Vec<Scalar>], width: usize) -> SqlResult<Arc<dyn Program>> {
        let exprs = self.single_use_all(rows.iter().flatten(), Layout::default())?;
        Ok(Arc::new(Source::Values { exprs, width, count: rows.len() }))
    }

    pub(crate) fn system_view(
        &mut self,
        view: &'static SystemView,
        slots: &[usize],
        key: &Option<(usize, Scalar)>,
    ) -> SqlResult<Arc<dyn Program>> {
        let value = self.single_use_all(key.iter().map(|key| &key.1), Layout::default())?.pop();
        Ok(Arc::new(Source::System { view, slots: slots.into(), key: key.as_ref().map(|key| key.0).zip(value) }))
    }

    pub(crate) fn sequence(&self, sequence: &Arc<Sequence>) -> Arc<dyn Program> {
        Arc::new(Source::Sequence(sequence.clone()))
    }

    pub(crate) fn supplied(&self) -> Arc<dyn Program> {
        Arc::new(Source::Supplied)
    }

    pub(crate) fn work_table(&self, number: usize) -> Arc<dyn Program> {
        Arc::new(Source::WorkTable(number))
    }
}

impl Program for Source {
    fn open(self: Arc<Self>) -> Box<dyn Operator> {
        Box::new(SourceOperator { source: self, given: 0 })
    }
}

struct SourceOperator {
    source: Arc<Source>,
    given: usize,
}

#[async_trait]
impl Operator for SourceOperator {
    async fn next(&mut self, env: &mut Env<'_>, want: usize) -> SqlResult<Option<Rows>> {
        let surroundings = env.surroundings;
        let rows = match &*self.source {
            &Source::Values { ref exprs, width, count } => {
                let count = want.min(count - self.given);
                let mut values = Vec::with_capacity(count * width);
                evaluate_all(&exprs[self.given * width..][..count * width], Input::none(), env, &mut values).await?;
                Rows::from_values(width, count, values)
            }
            Source::WorkTable(number) => env.memory.work_tables.at(*number).slice(self.given, want),
            Source::Supplied => std::mem::take(&mut env.memory.supplied),
            _ if self.given > 0 => return Ok(None),
            Source::System { view, slots, key } => {
                let (database, gateway) = (surroundings.scope.database, env.statement.gateway());
                let rows = Box::pin(weft_table::system_rows(
                    view,
                    &surroundings.catalog,
                    database,
                    gateway,
                    &env.context.style,
                ))
                .await?;
                let positions = match key {
                    Some((slot, value)) => rows.find(*slot, &value.evaluate(Input::none(), env).await?).to_vec(),
                    None => (0..rows.count()).collect(),
                };
                let values = positions
                    .iter()
                    .flat_map(|&at| slots.iter().map(move |&slot| (at, slot)))
                    .map(|(at, slot)| rows.row(at)[slot].clone());
                Rows::from_values(slots.len(), positions.len(), values.collect())
            }
            Source::Sequence(sequence) => {
                let (last, is_called) = Box::pin(surroundings.engine.store().sequence_state(sequence)).await?;
                Rows::from_values(3, 1, vec![last.into(), Value::Int8(0), is_called.into()])
            }
        };
        self.given += rows.len();
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}
