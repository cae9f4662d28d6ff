//! The Raft log that all groups of a node share, so that one `fdatasync` makes a batch of all of them durable.
//!
//! It is read only when the node starts: replicas keep the entries they still need in memory. A segment is recycled
//! once a checkpoint covers every entry in it. Each segment begins with every group's hard state, and with the length
//! of the segment before, which tells a write torn by a crash from damage.

mod files;
mod frame;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weft_kv::SplitId;

pub use files::{SegmentFiles, SegmentFolder};

use frame::Frame;

use crate::{StoreError, StoreResult};

/// Covers frames, records and the commands inside entries.
const FORMAT_VERSION: u32 = 1;
/// Released segments are kept for recycling up to this many times the usual size. A start reads them too.
const SPARE_SEGMENTS_MAX: u64 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    pub index: u64,
    pub term: u64,
    pub is_membership_change: bool,
    pub data: Bytes,
    /// A commit's rows, apart from `data` so that they need never be copied. It must stay the last field.
    pub writes: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardState {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
}

/// What the log holds for one group. The entries are consecutive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupLog {
    pub hard_state: HardState,
    pub entries: VecDeque<LogEntry>,
}

#[derive(Serialize, Deserialize)]
enum Record {
    /// `previous` is the number and length of the segment before.
    Start {
        format: u32,
        previous: Option<(u64, u64)>,
    },
    /// Replaces the group's entries from this index on.
    Entry(SplitId, LogEntry),
    HardState(SplitId, HardState),
    /// Drops all of the group's entries.
    Reset(SplitId),
}

struct Segment {
    number: u64,
    bytes: u64,
    /// The highest index of each group that no checkpoint covers yet.
    needed: BTreeMap<SplitId, u64>,
}

pub struct Log {
    files: Box<dyn SegmentFiles>,
    segment_bytes: u64,
    /// Oldest first; the last is being written.
    segments: VecDeque<Segment>,
    hard_states: BTreeMap<SplitId, HardState>,
    pending: Frame,
}

impl Log {
    pub fn open(files: Box<dyn SegmentFiles>, segment_bytes: u64) -> StoreResult<(Log, BTreeMap<SplitId, GroupLog>)> {
        let mut numbers = files.list()?;
        numbers.sort_unstable();
        let pending = Frame::default();
        let mut log = Log { files, segment_bytes, segments: VecDeque::new(), hard_states: BTreeMap::new(), pending };
        let mut groups = BTreeMap::new();
        for &number in &numbers {
            match log.replay(number, &mut groups)? {
                Some(segment) => log.segments.push_back(segment),
                None if Some(&number) == numbers.last() => log.files.remove(number)?,
                None => return Err(StoreError::Damaged(format!("log segment {number} has no valid start"))),
            }
        }
        log.hard_states = groups.iter().map(|(split, group)| (*split, group.hard_state)).collect();
        // A fresh segment, because what follows a torn frame must never be read again.
        log.start_segment()?;
        Ok((log, groups))
    }

    pub fn append(&mut self, split: SplitId, mut entry: LogEntry) {
        self.newest().needed.entry(split).and_modify(|last| *last = entry.index.max(*last)).or_insert(entry.index);
        let writes = std::mem::take(&mut entry.writes);
        self.pending.push(&Record::Entry(split, entry));
        self.pending.fill_last_field(writes);
    }

    pub fn hard_state(&self, split: SplitId) -> HardState {
        self.hard_states.get(&split).copied().unwrap_or_default()
    }

    pub fn set_hard_state(&mut self, split: SplitId, state: HardState) {
        self.hard_states.insert(split, state);
        self.pending.push(&Record::HardState(split, state));
    }

    pub fn reset(&mut self, split: SplitId) {
        self.pending.push(&Record::Reset(split));
    }

    /// Makes everything recorded so far durable. After an error the log must not be used again.
    pub fn sync(&mut self) -> StoreResult<()> {
        self.write_frame()?;
        if self.newest().bytes >= self.segment_bytes {
            self.start_segment()?;
        }
        Ok(())
    }

    /// A checkpoint holds the effect of the group's entries up to `index`.
    pub fn release(&mut self, split: SplitId, index: u64) {
        for segment in &mut self.segments {
            if segment.needed.get(&split).is_some_and(|last| *last <= index) {
                segment.needed.remove(&split);
            }
        }
    }

    /// Deletes the released segments beyond those kept for recycling.
    pub fn remove_surplus(&mut self) -> StoreResult<()> {
        let mut spare_bytes: u64 = self.segments.iter().take(self.spare_segments()).map(|segment| segment.bytes).sum();
        while spare_bytes > SPARE_SEGMENTS_MAX * self.segment_bytes {
            let oldest = self.segments.pop_front().expect("a spare segment");
            spare_bytes -= oldest.bytes;
            self.files.remove(oldest.number)?;
        }
        Ok(())
    }

    /// The size of the segments that a restart would need.
    pub fn needed_bytes(&self) -> u64 {
        self.segments.iter().skip(self.spare_segments()).map(|segment| segment.bytes).sum()
    }

    fn spare_segments(&self) -> usize {
        let closed = self.segments.iter().take(self.segments.len().saturating_sub(1));
        closed.take_while(|segment| segment.needed.is_empty()).count()
    }

    fn newest(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("an open log has a segment")
    }

    fn write_frame(&mut self) -> StoreResult<()> {
        let Segment { number, bytes: offset, .. } = *self.newest();
        let Some(pieces) = self.pending.seal(number, offset) else { return Ok(()) };
        self.files.write(offset, &pieces)?;
        let written: usize = pieces.iter().map(|piece| piece.len()).sum();
        self.newest().bytes += written as u64;
        self.pending.clear();
        Ok(())
    }

    fn start_segment(&mut self) -> StoreResult<()> {
        let previous = self.segments.back().map(|segment| (segment.number, segment.bytes));
        let number = previous.map_or(1, |(number, _)| number + 1);
        let recycled = (self.spare_segments() > 0).then(|| self.segments.pop_front()).flatten();
        self.files.start(number, self.segment_bytes, recycled.map(|segment| segment.number))?;
        self.segments.push_back(Segment { number, bytes: 0, needed: BTreeMap::new() });
        self.pending.push(&Record::Start { format: FORMAT_VERSION, previous });
        for (split, state) in self.hard_states.clone() {
            self.pending.push(&Record::HardState(split, state));
        }
        self.write_frame()
    }

    /// `None` if the segment was never started.
    fn replay(&self, number: u64, groups: &mut BTreeMap<SplitId, GroupLog>) -> StoreResult<Option<Segment>> {
        let file = self.files.read(number)?;
        let (mut offset, mut needed) = (0, BTreeMap::new());
        while let Some(mut records) = frame::open(&file, number, offset) {
            offset += frame::HEADER_BYTES + records.len();
            while !records.is_empty() {
                let record;
                (record, records) = postcard::take_from_bytes(records)?;
                match record {
                    Record::Start { format, previous } => self.check_start(number, format, previous)?,
                    Record::HardState(split, state) => groups.entry(split).or_default().hard_state = state,
                    Record::Reset(split) => groups.entry(split).or_default().entries.clear(),
                    Record::Entry(split, entry) => {
                        needed.insert(split, entry.index.max(needed.get(&split).copied().unwrap_or(0)));
                        let entries = &mut groups.entry(split).or_default().entries;
                        let position = entries.front().and_then(|first| entry.index.checked_sub(first.index));
                        entries.truncate(position.map(|at| at as usize).filter(|at| *at <= entries.len()).unwrap_or(0));
                        entries.push_back(entry);
                    }
                }
            }
        }
        // A frame is written only after the one before is durable, so a torn frame is always the last.
        if frame::any_after(&file, number, offset) {
            return Err(StoreError::Damaged(format!("log segment {number} fails its checksum at byte {offset}")));
        }
        Ok((offset > 0).then_some(Segment { number, bytes: offset as u64, needed }))
    }

    fn check_start(&self, number: u64, format: u32, previous: Option<(u64, u64)>) -> StoreResult<()> {
        if format != FORMAT_VERSION {
            return Err(StoreError::UnknownFormat { what: "log", found: format, known: FORMAT_VERSION });
        }
        match self.segments.back() {
            Some(before) if previous != Some((before.number, before.bytes)) => {
                Err(StoreError::Damaged(format!("part of the log before segment {number} is missing")))
            }
            _ => Ok(()),
        }
    }
}
