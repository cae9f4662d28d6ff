//! The text forms of dates and times, in each `DateStyle`.

use std::iter::repeat_n;

use super::{Civil, Date, HOUR, MINUTE, MONTH_NAMES, SECOND, Time, TimeTz, Timestamp, TimestampTz, WEEKDAY_NAMES};
use crate::{DateOrder, DateStyle, Style};

pub(super) fn write_padded(value: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend(repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits.as_bytes());
}

/// Seconds padded to `width` digits, with their fraction if they have one.
pub(super) fn write_seconds(micros: u64, width: usize, out: &mut Vec<u8>) {
    write_padded(micros / SECOND as u64, width, out);
    if !micros.is_multiple_of(SECOND as u64) {
        out.push(b'.');
        write_padded(micros % SECOND as u64, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub(super) fn write_clock(micros: u64, hour_width: usize, out: &mut Vec<u8>) {
    write_padded(micros / HOUR as u64, hour_width, out);
    out.push(b':');
    write_padded(micros / MINUTE as u64 % 60, 2, out);
    out.push(b':');
    write_seconds(micros % MINUTE as u64, 2, out);
}

pub(super) fn write_offset(offset_seconds: i32, out: &mut Vec<u8>) {
    let seconds = u64::from(offset_seconds.unsigned_abs());
    out.push(if offset_seconds < 0 { b'-' } else { b'+' });
    write_padded(seconds / 3600, 2, out);
    for unit in [60, 1] {
        if !seconds.is_multiple_of(unit * 60) {
            out.push(b':');
            write_padded(seconds / unit % 60, 2, out);
        }
    }
}

pub(super) fn write_infinity(sign: i32, out: &mut Vec<u8>) {
    out.extend_from_slice(if sign < 0 { b"-infinity" } else { b"infinity" });
}

fn write_numeric_date(date: Civil, style: &Style, out: &mut Vec<u8>) {
    let (year, month, day) = ((date.year_of_era(), 4), (date.month, 2), (date.day, 2));
    let local_order = if style.date_order == DateOrder::Dmy { [day, month, year] } else { [month, day, year] };
    let (fields, separator) = match style.date_style {
        DateStyle::Iso => ([year, month, day], b'-'),
        DateStyle::German => ([day, month, year], b'.'),
        DateStyle::Sql => (local_order, b'/'),
        DateStyle::Postgres => (local_order, b'-'),
    };
    for (value, width) in fields {
        write_padded(value as u64, width, out);
        out.push(separator);
    }
    out.pop();
}

fn write_era(date: Civil, out: &mut Vec<u8>) {
    if date.year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

/// Writes `local`, and the zone if it is the local time of `instant`.
fn write_timestamp(local: Timestamp, instant: Option<TimestampTz>, style: &Style, out: &mut Vec<u8>) {
    if !local.is_finite() {
        return write_infinity(local.infinite_sign(), out);
    }
    let date = local.date().civil();
    if style.date_style == DateStyle::Postgres {
        let (weekday, month) =
            (&WEEKDAY_NAMES[date.weekday() as usize][..3], &MONTH_NAMES[date.month as usize - 1][..3]);
        let day = format!("{:02}", date.day);
        let (first, second) = if style.date_order == DateOrder::Dmy { (&*day, month) } else { (month, &*day) };
        out.extend_from_slice(format!("{weekday} {first} {second} ").as_bytes());
        local.time().write_text(out);
        out.push(b' ');
        write_padded(date.year_of_era() as u64, 4, out);
    } else {
        write_numeric_date(date, style, out);
        out.push(b' ');
        local.time().write_text(out);
    }
    match instant {
        Some(instant) if style.date_style == DateStyle::Iso => {
            write_offset(((local.0 - instant.0) / SECOND) as i32, out)
        }
        Some(instant) => {
            out.push(b' ');
            out.extend_from_slice(style.time_zone.abbreviation_at(instant).as_bytes());
        }
        None => {}
    }
    write_era(date, out);
}

impl Date {
    pub(crate) fn write_text(self, style: &Style, out: &mut Vec<u8>) {
        if !self.is_finite() {
            return write_infinity(self.infinite_sign(), out);
        }
        let date = self.civil();
        write_numeric_date(date, style, out);
        write_era(date, out);
    }
}

impl Time {
    pub(crate) fn write_text(self, out: &mut Vec<u8>) {
        write_clock(self.0.unsigned_abs(), 2, out);
    }
}

impl TimeTz {
    pub(crate) fn write_text(self, out: &mut Vec<u8>) {
        self.time.write_text(out);
        write_offset(self.offset_seconds, out);
    }
}

impl Timestamp {
    pub(crate) fn write_text(self, style: &Style, out: &mut Vec<u8>) {
        write_timestamp(self, None, style, out);
    }
}

impl TimestampTz {
    pub(crate) fn write_text(self, style: &Style, out: &mut Vec<u8>) {
        write_timestamp(self.local(&style.time_zone), Some(self), style, out);
    }
}
