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

    /// As many rows as are best inserted at once.
    pub async fn next_bulk(&mut self) -> SqlResult<Option<Vec<Vec<Value>>>> {
        let (mut all, mut size) = (Vec::new(), crate::BatchSize::default());
        while !size.take_if_full()
            && let Some(rows) = self.next().await?
        {
            rows.iter().for_each(|row| size.add(row));
            all.extend(rows);
        }
        Ok(Some(all).filter(|all| !all.is_empty()))
    }

    pub async fn next(&mut self) -> SqlResult<Option<Vec<Vec<Value>>>> {
        let Some(slices) = self.scan.next(BATCH_ROWS).await.map_err(txn_error)? else { return Ok(None) };
        let mut rows = Vec::with_capacity(slices.iter().map(|slice| slice.rows.len()).sum());
        for slice in slices {
            for row in slice.rows {
                let mut values = Vec::new();
                self.decoder.decode_page_row(&slice.page, row, &mut values)?;
                rows.push(values);
            }
        }
        // A local scan never waits, and a statement can only be cancelled where it yields.
        if rows.len() > BATCH_ROWS / 8 {
            tokio::task::yield_now().await;
        }
        Ok(Some(rows))
    }
}
