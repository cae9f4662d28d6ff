//! A frame is one synced write: its length (`u64`), a CRC-32, and records. The checksum also covers the segment's
//! number and the frame's offset, so what a recycled file held before is never mistaken for new frames.

pub(super) const HEADER_BYTES: usize = 12;

/// Fills in the header at the start of `frame`.
pub(super) fn seal(frame: &mut [u8], segment: u64, offset: u64) {
    let (header, records) = frame.split_at_mut(HEADER_BYTES);
    header[..8].copy_from_slice(&(records.len() as u64).to_le_bytes());
    header[8..].copy_from_slice(&checksum(records, segment, offset));
}

/// Where the frame at `offset` says that it ends.
pub(super) fn end(file: &[u8], offset: usize) -> Option<usize> {
    let length = u64::from_le_bytes(*file.get(offset..)?.first_chunk()?);
    (offset + HEADER_BYTES).checked_add(usize::try_from(length).ok().filter(|&length| length > 0)?)
}

/// The records of the frame at `offset`, if there is a whole one.
pub(super) fn open(file: &[u8], segment: u64, offset: usize) -> Option<&[u8]> {
    let (header, records) = file.get(offset..end(file, offset)?)?.split_at(HEADER_BYTES);
    (header[8..] == checksum(records, segment, offset as u64)).then_some(records)
}

fn checksum(records: &[u8], segment: u64, offset: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&segment.to_le_bytes());
    hasher.update(&offset.to_le_bytes());
    hasher.update(records);
    hasher.finalize().to_le_bytes()
}
