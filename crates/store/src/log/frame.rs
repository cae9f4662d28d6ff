//! A frame is one synced write: its length (`u64`), a CRC-32, and records. The checksum also covers the segment's
//! number and the frame's offset, so what a recycled file held before is never mistaken for new frames.

use bytes::Bytes;
use serde::Serialize;

pub(super) const HEADER_BYTES: usize = 12;
/// Bytes beyond this many are written from where they lie, not copied.
const COPIED_BYTES_MAX: usize = 64 << 10;

/// The records that wait for the next sync.
pub(super) struct Frame {
    bytes: Vec<u8>,
    /// Each belongs at a position in `bytes`.
    spliced: Vec<(usize, Bytes)>,
}

impl Default for Frame {
    fn default() -> Frame {
        Frame { bytes: vec![0; HEADER_BYTES], spliced: Vec::new() }
    }
}

impl Frame {
    pub fn push(&mut self, record: &impl Serialize) {
        postcard::to_io(record, &mut self.bytes).expect("a record encodes into memory");
    }

    /// Gives contents to the empty byte string that the last record ended with, which postcard wrote as its length.
    pub fn fill_last_field(&mut self, contents: Bytes) {
        self.bytes.pop();
        self.push(&contents.len());
        if contents.len() > COPIED_BYTES_MAX {
            self.spliced.push((self.bytes.len(), contents));
        } else {
            self.bytes.extend_from_slice(&contents);
        }
    }

    /// Fills in the header, and gives the frame in pieces. `None` if there is no record.
    pub fn seal(&mut self, segment: u64, offset: u64) -> Option<Vec<&[u8]>> {
        let records = self.pieces(HEADER_BYTES);
        let length = Some(records.iter().map(|piece| piece.len() as u64).sum::<u64>()).filter(|length| *length > 0)?;
        let checksum = checksum(&records, segment, offset);
        self.bytes[..8].copy_from_slice(&length.to_le_bytes());
        self.bytes[8..HEADER_BYTES].copy_from_slice(&checksum);
        Some(self.pieces(0))
    }

    pub fn clear(&mut self) {
        self.spliced.clear();
        self.bytes.truncate(HEADER_BYTES);
        self.bytes.shrink_to(1 << 20);
    }

    fn pieces(&self, mut start: usize) -> Vec<&[u8]> {
        let mut pieces = Vec::new();
        for (position, contents) in &self.spliced {
            pieces.extend([&self.bytes[std::mem::replace(&mut start, *position)..*position], contents]);
        }
        pieces.push(&self.bytes[start..]);
        pieces
    }
}

/// Where the frame at `offset` says that it ends.
fn end(file: &[u8], offset: usize) -> Option<usize> {
    let length = u64::from_le_bytes(*file.get(offset..)?.first_chunk()?);
    (offset + HEADER_BYTES).checked_add(usize::try_from(length).ok().filter(|&length| length > 0)?)
}

/// Whether a whole frame follows the bad one at `offset`. Its length may be what is damaged, so the bytes after it are
/// searched too, for a frame that is short enough to be checked cheaply.
pub(super) fn any_after(file: &[u8], segment: u64, offset: usize) -> bool {
    const SEARCHED_BYTES: usize = 256 << 10;
    const SHORT_BYTES: usize = 16 << 10;
    let nearby = offset + 1..file.len().min(offset + SEARCHED_BYTES);
    let short = nearby.filter(|&start| end(file, start).is_some_and(|end| end - start <= SHORT_BYTES));
    end(file, offset).into_iter().chain(short).any(|start| open(file, segment, start).is_some())
}

/// The records of the frame at `offset`, if there is a whole one.
pub(super) fn open(file: &[u8], segment: u64, offset: usize) -> Option<&[u8]> {
    let (header, records) = file.get(offset..end(file, offset)?)?.split_at(HEADER_BYTES);
    (header[8..] == checksum(&[records], segment, offset as u64)).then_some(records)
}

fn checksum(records: &[&[u8]], segment: u64, offset: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&segment.to_le_bytes());
    hasher.update(&offset.to_le_bytes());
    records.iter().for_each(|piece| hasher.update(piece));
    hasher.finalize().to_le_bytes()
}
