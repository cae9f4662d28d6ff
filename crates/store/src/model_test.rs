//! Random writes, checkpoints, merges, reopenings and transfers, with every kind of read compared to a plain map.

use std::collections::BTreeMap;
use std::path::Path;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weft_kv::{Columns, Key, Row, Span, StorageId, Timestamp, Write, WriteBatch};

use crate::{Checkpoint, Edit, FileBackend, ScanSpec, Staged, Store, StoreError, StoreOptions};

type Model = BTreeMap<(StorageId, Key), Vec<(Timestamp, Option<Row>)>>;

struct Trial {
    rng: SmallRng,
    model: Model,
    now: Timestamp,
    horizon: Timestamp,
}

fn open(path: &Path, page_bytes: usize) -> Store {
    let file = std::fs::File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap();
    Store::open(FileBackend::new(file), StoreOptions { cache_bytes: 2_000, page_bytes }).unwrap().0
}

fn save(store: &Store, edits: Vec<Edit>, horizon: Timestamp) {
    store.freeze();
    store.checkpoint(Checkpoint { edits, splits: Vec::new(), horizon }).unwrap();
}

impl Trial {
    fn key(&mut self) -> Key {
        let length = self.rng.random_range(1..3);
        (0..length).map(|_| self.rng.random_range(0..12)).collect()
    }

    fn span(&mut self) -> Span {
        let (one, other) = (self.key(), self.key());
        if self.rng.random_bool(0.3) { Span::all() } else { Span::new((&one).min(&other), (&one).max(&other)) }
    }

    fn storage(&mut self) -> StorageId {
        // One of the system's own, which the buffer keeps a journal of, and one of a user's.
        StorageId(StorageId::FIRST_TABLE.0 - self.rng.random_range(0..2))
    }

    fn write(&mut self, store: &Store) {
        self.now += 1;
        let mut writes = BTreeMap::new();
        for _ in 0..if self.rng.random_bool(0.05) { 150 } else { 3 } {
            let cells = [[self.rng.random_range(0..2u8)], [self.rng.random()]];
            let row = self.rng.random_bool(0.75).then(|| Row::from_cells(cells.iter().map(|cell| Some(&cell[..]))));
            writes.insert((self.storage(), self.key()), row);
        }
        let batch = writes.iter().map(|((storage, key), row)| Write {
            storage: *storage,
            key,
            changed: Columns::ALL,
            row: row.as_ref().map(Row::as_bytes),
        });
        store.apply(&batch.collect::<WriteBatch>(), self.now);
        writes.into_iter().for_each(|(key, row)| self.model.entry(key).or_default().push((self.now, row)));
    }

    fn expected(&self, storage: StorageId, span: &Span, at: Timestamp) -> Vec<(Key, Row)> {
        let inside = self.model.iter().filter(|((id, key), _)| *id == storage && span.contains(key));
        let visible =
            |versions: &Vec<(Timestamp, Option<Row>)>| versions.iter().rfind(|(time, _)| *time <= at)?.1.clone();
        inside.filter_map(|((_, key), versions)| Some((key.clone(), visible(versions)?))).collect()
    }

    fn check(&mut self, store: &Store) {
        let (view, storage, span, key) = (store.view(), self.storage(), self.span(), self.key());
        let at = if self.rng.random() { self.now } else { self.rng.random_range(self.horizon..=self.now) };
        let expected = self.expected(storage, &Span::point(&key), at).pop().map(|(_, row)| row);
        assert_eq!(view.row(storage, &key, at, Columns::ALL).unwrap(), expected);

        let (reverse, max_rows) = (self.rng.random(), self.rng.random_range(1..40));
        let mut spec = ScanSpec { storage, span: span.clone(), at, columns: Columns::ALL, reverse, max_rows };
        while !spec.span.is_empty() {
            let chunk = view.scan(&spec).unwrap();
            let mut slices = chunk.slices.clone();
            if reverse {
                slices.reverse();
            }
            let rows = slices.iter().flat_map(|slice| slice.rows.clone().map(|row| (&slice.page, row)));
            let rows: Vec<_> = rows.map(|(page, row)| (page.key(row), page.row(row, Columns::ALL).unwrap())).collect();
            assert_eq!(rows, self.expected(storage, &chunk.covered, at));
            assert!(rows.len() <= max_rows && !chunk.covered.is_empty());
            spec.span = spec.remainder(&spec.span, &chunk.covered);
        }

        let span = if self.rng.random() { span } else { Span::prefix(&key) };
        let first_cells = |at| -> Vec<_> {
            self.expected(storage, &span, at).into_iter().map(|(key, row)| (key, row.as_bytes()[1])).collect()
        };
        let differs = view.differs(storage, &span, Columns::of([0]), at, self.now).unwrap();
        assert_eq!(differs, first_cells(at) != first_cells(self.now));
    }

    /// Sends a span away and back again.
    fn round_trip(&mut self, store: &Store, other: &Store) {
        let span = self.span();
        for (from, to) in [(store, other), (other, store)] {
            let mut export = from.export(&span, |_| true);
            let mut staged = Staged::new(export.horizon());
            while let Some(pages) = Some(export.next(500).unwrap()).filter(|pages| !pages.is_empty()) {
                to.stage(&mut staged, pages).unwrap();
            }
            save(to, vec![Edit::Clear { storage: None, span: span.clone() }, Edit::Attach(staged)], 0);
            to.merge().unwrap();
        }
    }
}

#[test]
fn reads_agree_with_a_map_of_versions() {
    for seed in 0..12 {
        println!("seed {seed}");
        let folder = tempfile::tempdir().unwrap();
        let (path, page_bytes) = (folder.path().join("rows"), [1, 100, 400][seed as usize % 3]);
        let (mut store, other) = (open(&path, page_bytes), open(&folder.path().join("other"), page_bytes));
        let mut trial = Trial { rng: SmallRng::seed_from_u64(seed), model: Model::new(), now: 0, horizon: 0 };
        for _ in 0..300 {
            match trial.rng.random_range(0..100) {
                0..10 => {
                    store.freeze();
                    trial.write(&store);
                    trial.check(&store);
                    trial.horizon = trial.horizon.max(trial.now.saturating_sub(trial.rng.random_range(20..200)));
                    store.checkpoint(Checkpoint { horizon: trial.horizon, ..Checkpoint::default() }).unwrap();
                }
                10..16 => store.merge().unwrap(),
                16 => {
                    save(&store, Vec::new(), trial.horizon);
                    drop(store);
                    store = open(&path, page_bytes);
                }
                17 => trial.round_trip(&store, &other),
                18 => {
                    let (storage, span) = (trial.storage(), trial.span());
                    trial.model.retain(|(id, key), _| *id != storage || !span.contains(key));
                    save(&store, vec![Edit::Clear { storage: Some(storage), span }], trial.horizon);
                }
                _ => trial.write(&store),
            }
            trial.check(&store);
        }
        let too_old = store.view().row(StorageId(0), &[1], trial.horizon - 1, Columns::ALL);
        assert!(matches!(too_old, Err(StoreError::TooOld)));
    }
}

#[test]
fn a_damaged_page_is_an_error_and_never_a_row() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows");
    let (store, row) = (open(&path, 1_000), Row::from_cells([Some(&b"a value to find"[..])]));
    let write = Write { storage: StorageId(1), key: b"k", changed: Columns::ALL, row: Some(row.as_bytes()) };
    store.apply(&[write].into_iter().collect(), 1);
    save(&store, Vec::new(), 0);
    drop(store);
    let mut bytes = std::fs::read(&path).unwrap();
    let position = bytes.windows(15).position(|window| window == b"a value to find").unwrap();
    bytes[position] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    let read = open(&path, 1_000).view().row(StorageId(1), b"k", 1, Columns::ALL);
    assert!(matches!(read, Err(StoreError::Damaged(_))));
}
