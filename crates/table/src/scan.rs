use weft_catalog::{Index, Table, txn_error};
use weft_kv::Span;
use weft_txn::Statement;
use weft_types::{SqlResult, Value};

use crate::{Decoder, IndexScan};

const BATCH_ROWS: usize = 1024;

/// Reads rows in batches, for work that keeps a table consistent rather than for queries.
pub struct TableScan {
    scan: IndexScan,
    decoder: Decoder,
}

impl TableScan {
    /// All of a table's rows, whole and by slot.
    pub fn whole(statement: &Statement, table: &Table) -> TableScan {
        TableScan::new(statement, &table.primary, table.primary.placement.span(), Decoder::whole(table))
    }

    pub(crate) fn new(statement: &Statement, index: &Index, span: Span, decoder: Decoder) -> TableScan {
        TableScan { scan: IndexScan::new(statement, index, span, decoder.columns(), false), decoder }
    }

    /// Like [`TableScan::whole`], with NULL in the slots that are not wanted.
    pub fn sparse(statement: &Statement, table: &Table, is_wanted: impl Fn(usize) -> bool) -> TableScan {
        let decoder = Decoder::whole(table).keeping(is_wanted);
        TableScan::new(statement, &table.primary, table.primary.placement.span(), decoder)
    }

    pub async fn next(&mut self) -> SqlResult<Option<Vec<Vec<Value>>>> {
        self.next_in(Vec::new()).await
    }

    /// Uses the memory of rows that are done with.
    pub async fn next_in(&mut self, mut rows: Vec<Vec<Value>>) -> SqlResult<Option<Vec<Vec<Value>>>> {
        let Some(slices) = self.scan.next(BATCH_ROWS).await.map_err(txn_error)? else { return Ok(None) };
        rows.resize_with(slices.iter().map(|slice| slice.rows.len()).sum(), Vec::new);
        let stored = slices.iter().flat_map(|slice| slice.rows.clone().map(|row| (&slice.page, row)));
        stored.zip(&mut rows).try_for_each(|((page, row), values)| {
            values.clear();
            self.decoder.decode_page_row(page, row, values)
        })?;
        // A local scan never waits, and a statement can only be cancelled where it yields.
        if rows.len() > BATCH_ROWS / 8 {
            tokio::task::yield_now().await;
        }
        Ok(Some(rows))
    }
}
