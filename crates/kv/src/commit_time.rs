//! Cells that get their value from the commit: its timestamp, which is not known while the rows are being written.

use serde::{Deserialize, Serialize};

use crate::{Cells, RowBuilder, StorageId, Timestamp, Write, WriteBatch, WriteBatchBuilder};

/// Stands for the commit's time until then. No real time has this encoding.
pub const PENDING_COMMIT_CELL: [u8; 8] = (i64::MAX - 1).to_le_bytes();

/// A time in a cell counts microseconds from the start of the year 2000.
const CELL_EPOCH_MICROS: i64 = 946_684_800_000_000;

/// A slot in which [`PENDING_COMMIT_CELL`] is to be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub storage: StorageId,
    pub slot: usize,
}

impl WriteBatch {
    pub fn stamped(&self, stamps: &[Stamp], commit: Timestamp) -> WriteBatch {
        if stamps.is_empty() {
            return self.clone();
        }
        let time = ((commit / 1_000) as i64 - CELL_EPOCH_MICROS).to_le_bytes();
        let (mut batch, mut row) = (WriteBatchBuilder::with_capacity(self.as_bytes().len()), RowBuilder::default());
        for write in self.iter() {
            row.clear();
            for (slot, cell) in Cells::of(write.row.unwrap_or_default()).enumerate() {
                let is_pending =
                    cell == Some(&PENDING_COMMIT_CELL) && stamps.contains(&Stamp { storage: write.storage, slot });
                row.push(if is_pending { Some(&time) } else { cell });
            }
            batch.push(Write { row: write.row.map(|_| row.as_bytes()), ..write });
        }
        batch.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Columns, Row};

    #[test]
    fn only_the_named_slot_is_stamped() {
        let (storage, row) = (StorageId(20), Row::from_cells([Some(&PENDING_COMMIT_CELL[..]); 2]));
        let batch =
            WriteBatch::from_iter([Write { storage, key: b"k", changed: Columns::ALL, row: Some(row.as_bytes()) }]);
        let stamped = batch.stamped(&[Stamp { storage, slot: 1 }], 946_684_800_000_007_999);
        let expected = Row::from_cells([Some(&PENDING_COMMIT_CELL[..]), Some(&7i64.to_le_bytes())]);
        assert_eq!(stamped.get(0).row, Some(expected.as_bytes()));
    }
}
