//! The simulated table, which has a row for each list, and its index, which has an entry for each list's last item.

use weft_kv::{Columns, Key, Row, Span, StorageId, Write};
use weft_txn::{Access, LockMode, LockWait, Recall, Statement, TxnResult};

use crate::history::Action;

pub const LISTS: u64 = 16;
const TABLE: StorageId = StorageId(100);
const INDEX: StorageId = StorageId(101);
const TABLE_OID: u32 = 1;

#[derive(Clone, Copy)]
pub enum Step {
    Get(u64),
    Scan(u64, u64),
    Append(u64, u64),
    /// Inside a savepoint that is rolled back.
    AppendAndUndo(u64, u64),
    /// Of a list and some of those after it, in one request.
    Lock(u64),
    CheckIndex,
    ChangeSchema,
}

pub fn key(list: u64) -> Key {
    Key::from_slice(&[0, 0, 0, 2, list as u8])
}

/// In the table's own family, so that the same boundaries scatter the entries, but seldom beside their rows.
fn entry_key(list: u64, last: u64) -> Key {
    key(last % LISTS).into_iter().chain(last.to_be_bytes()).chain([list as u8]).collect()
}

fn items(row: Option<Row>) -> Vec<u64> {
    let bytes = row.as_ref().and_then(|row| row.cells().next()?).unwrap_or_default();
    bytes.as_chunks().0.iter().map(|item| u32::from_le_bytes(*item).into()).collect()
}

async fn scan(
    statement: &Statement,
    storage: StorageId,
    span: Span,
    reverse: bool,
) -> TxnResult<Vec<(Key, Option<Row>)>> {
    let (mut scan, mut rows) = (statement.scan(storage, span, Columns::ALL, reverse), Vec::new());
    while let Some(slices) = scan.next(5).await? {
        for slice in slices {
            rows.extend(slice.rows.map(|row| (slice.page.key(row), slice.page.row(row, Columns::ALL))));
        }
    }
    Ok(rows)
}

async fn read_lists(statement: &Statement, first: u64, count: u64) -> TxnResult<Vec<(u64, Vec<u64>)>> {
    let mut lists = vec![Vec::new(); LISTS.min(first + count) as usize];
    for (key, row) in scan(statement, TABLE, Span::new(&key(first), &key(first + count)), count % 2 == 1).await? {
        lists[usize::from(key[4])] = items(row);
    }
    Ok((0..).zip(lists).skip(first as usize).collect())
}

async fn load(statement: &Statement, storage: StorageId, key: &Key, row: &Row) -> TxnResult<bool> {
    let write = Write { storage, key, changed: Columns::ALL, row: Some(row.as_bytes()) };
    statement.try_insert_all(storage, &[write].into_iter().collect()).await
}

async fn append(statement: &Statement, list: u64, item: u64, keeps_index: bool) -> TxnResult<()> {
    statement.use_objects(&[(TABLE_OID, Access::Write)]).await?;
    let row = |before: &[u64]| {
        let bytes: Vec<_> = before.iter().chain([&item]).flat_map(|item| (*item as u32).to_le_bytes()).collect();
        Row::from_cells([Some(&bytes[..])])
    };
    // The item picks among the ways of writing.
    let (loads, own) = (item.is_multiple_of(7), key(list));
    let mut before = Vec::new();
    if !(loads && load(statement, TABLE, &own, &row(&[])).await?) {
        let mut locked = match item % 3 {
            0 => statement.lock(TABLE, std::slice::from_ref(&own), LockMode::Update, LockWait::Block).await?,
            _ => statement.lock_to_overwrite(TABLE, &own, LockMode::Update, Columns::EXISTENCE).await?,
        };
        before = items(locked.remove(0));
        statement.put(TABLE, own, row(&before))?;
    }
    if keeps_index {
        before.last().map_or(Ok(()), |last| statement.delete(INDEX, entry_key(list, *last)))?;
        statement.spill().await?;
        if !(loads && load(statement, INDEX, &entry_key(list, item), &Row::default()).await?) {
            statement.put(INDEX, entry_key(list, item), Row::default())?;
        }
    }
    Ok(())
}

pub async fn perform(statement: &Statement, step: Step, keeps_index: bool) -> TxnResult<Vec<Action>> {
    let reads = |lists: Vec<_>| lists.into_iter().map(|(list, items)| Action::Read(list, items)).collect();
    match step {
        Step::Get(list) => Ok(vec![Action::Read(list, items(statement.get(TABLE, &key(list), Columns::ALL).await?))]),
        Step::Scan(first, count) => read_lists(statement, first, count).await.map(reads),
        Step::Append(list, item) => {
            append(statement, list, item, keeps_index).await.map(|()| vec![Action::Append(list, item)])
        }
        Step::AppendAndUndo(list, item) => append(statement, list, item, keeps_index).await.map(|()| Vec::new()),
        Step::Lock(first) => {
            let lists = (first..LISTS).step_by(4);
            let keys: Vec<_> = lists.clone().map(key).collect();
            let rows = statement.lock(TABLE, &keys, LockMode::Share, LockWait::Block).await?;
            Ok(reads(lists.zip(rows.into_iter().map(items)).collect()))
        }
        Step::CheckIndex if !keeps_index => Ok(Vec::new()),
        Step::CheckIndex => {
            let (lists, entries) = (
                read_lists(statement, 0, LISTS).await?,
                scan(statement, INDEX, Span::prefix(&key(0)[..4]), false).await?,
            );
            let mut expected: Vec<_> =
                lists.iter().filter_map(|(list, items)| Some(entry_key(*list, *items.last()?))).collect();
            expected.sort_unstable();
            let is_consistent = entries.iter().map(|(key, _)| key).eq(&expected);
            // A writer that has lost a lock sees its own stale row beside a newer entry, and must then fail to commit.
            assert!(is_consistent || statement.transaction().has_written(), "the index disagrees with the table");
            Ok(if is_consistent { reads(lists) } else { vec![Action::Read(0, vec![u64::MAX])] })
        }
        Step::ChangeSchema => {
            statement.recall_object(TABLE_OID, Recall::Writers).await?;
            statement.change_catalog();
            Ok(Vec::new())
        }
    }
}
