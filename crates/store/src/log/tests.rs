use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

/// Files in memory. When the countdown ends, the write in progress is torn and the disk fails.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<DiskState>>);

#[derive(Default)]
struct DiskState {
    files: BTreeMap<u64, Vec<u8>>,
    current: u64,
    writes_left: Option<usize>,
}

impl SegmentFiles for Disk {
    fn list(&self) -> io::Result<Vec<u64>> {
        Ok(self.0.lock().files.keys().copied().collect())
    }

    fn read(&self, segment: u64) -> io::Result<Vec<u8>> {
        Ok(self.0.lock().files[&segment].clone())
    }

    fn start(&mut self, segment: u64, bytes: u64, recycled: Option<u64>) -> io::Result<()> {
        let mut disk = self.0.lock();
        let file = recycled.map_or(vec![0; bytes as usize], |old| disk.files.remove(&old).unwrap());
        disk.files.insert(segment, file);
        disk.current = segment;
        Ok(())
    }

    fn write(&mut self, offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        let (disk, data) = (&mut *self.0.lock(), pieces.concat());
        let is_torn = disk.writes_left == Some(0);
        disk.writes_left = disk.writes_left.and_then(|left| left.checked_sub(1));
        let (file, offset) = (disk.files.get_mut(&disk.current).unwrap(), offset as usize);
        let data = if is_torn { &data[..10 + offset % 3] } else { &data };
        file.resize(file.len().max(offset + data.len()), 0);
        file[offset..offset + data.len()].copy_from_slice(data);
        if is_torn { Err(io::Error::other("power cut")) } else { Ok(()) }
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        self.0.lock().files.remove(&segment);
        Ok(())
    }
}

fn entry(index: u64, term: u64) -> LogEntry {
    LogEntry { index, term, is_membership_change: false, data: vec![index as u8; 15].into(), writes: vec![7; 5].into() }
}

#[test]
fn what_was_synced_and_not_released_survives_crashes() {
    for seed in 0..40 {
        let (mut rng, disk) = (SmallRng::seed_from_u64(seed), Disk::default());
        let (mut synced, mut attempted) = (BTreeMap::<SplitId, GroupLog>::new(), BTreeMap::new());
        let (mut released, mut term) = ([0; 3], 0);
        for _ in 0..10 {
            let (mut log, mut found) = Log::open(Box::new(disk.clone()), 300).unwrap();
            for groups in [&mut found, &mut synced, &mut attempted] {
                for (split, group) in groups {
                    group.entries.retain(|entry| entry.index > released[*split as usize]);
                }
            }
            // The last frame is whole if the crash hit the start of the next segment.
            assert!(found == synced || found == attempted, "seed {seed}");
            attempted = found;
            disk.0.lock().writes_left = Some(rng.random_range(0..60));
            loop {
                synced = attempted.clone();
                let split = rng.random_range(0..3);
                let (group, floor) = (attempted.entry(split).or_default(), &mut released[split as usize]);
                if rng.random_bool(0.3) {
                    *floor = group.entries.back().map_or(*floor, |last| last.index);
                    log.release(split, *floor);
                    log.remove_surplus().unwrap();
                }
                let last = group.entries.back().map_or(*floor, |last| last.index);
                let index = rng.random_range(last.max(*floor + 1)..=last + 1);
                term += 1;
                group.entries.retain(|entry| entry.index < index);
                group.entries.push_back(entry(index, term));
                group.hard_state = HardState { term, vote: split, commit: *floor };
                log.append(split, entry(index, term));
                log.set_hard_state(split, group.hard_state);
                if log.sync().is_err() {
                    break;
                }
            }
        }
        assert!(disk.0.lock().files.len() < 30, "released segments are reused (seed {seed})");
    }
}

#[test]
fn damage_before_the_last_frame_is_reported() {
    let disk = Disk::default();
    let (mut log, _) = Log::open(Box::new(disk.clone()), 10_000).unwrap();
    for index in 1..4 {
        log.append(1, entry(index, 1));
        log.sync().unwrap();
    }
    disk.0.lock().files.get_mut(&1).unwrap()[40] ^= 1;
    assert!(matches!(Log::open(Box::new(disk), 10_000), Err(StoreError::Damaged(_))));
}

#[test]
fn large_and_small_writes_share_a_frame() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Log::open(Box::new(SegmentFolder::new(folder.path().into()).unwrap()), 100).unwrap();
    let sized = |(index, bytes)| LogEntry { writes: vec![index as u8; bytes].into(), ..entry(index, 1) };
    let (entries, (mut log, _)) = ([(1, 200_000), (2, 0), (3, 300), (4, 70_000)].map(sized), open());
    entries.iter().for_each(|entry| log.append(1, entry.clone()));
    log.sync().unwrap();
    assert!(open().1[&1].entries == entries);
}

#[test]
fn a_folder_of_segments_reopens() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Log::open(Box::new(SegmentFolder::new(folder.path().join("log")).unwrap()), 100).unwrap();
    let (mut log, _) = open();
    for index in 1..=30 {
        log.append(7, entry(index, 1));
        log.sync().unwrap();
        log.release(7, index.saturating_sub(10));
    }
    let entries = open().1.remove(&7).unwrap().entries;
    assert!(entries[0].index > 1 && entries[0].index <= 21);
    assert_eq!(entries.back(), Some(&entry(30, 1)));
}
