//! The text forms of an interval, in each `IntervalStyle`.

use super::output::{write_clock, write_infinity, write_seconds};
use super::{HOUR, Interval, MINUTE, SECOND};
use crate::IntervalStyle;
use crate::io::write_formatted;

impl Interval {
    pub(crate) fn write_text(self, style: IntervalStyle, out: &mut Vec<u8>) {
        match style {
            _ if !self.is_finite() => write_infinity(self.infinite_sign(), out),
            IntervalStyle::Postgres => self.write_postgres(out),
            IntervalStyle::PostgresVerbose => self.write_verbose(out),
            IntervalStyle::SqlStandard => self.write_standard(out),
            IntervalStyle::Iso8601 => self.write_iso(out),
        }
    }

    /// Years, months, days, hours, minutes, and the microseconds that remain.
    fn fields(self) -> [i64; 6] {
        let (months, micros) = (i64::from(self.months), self.micros);
        [months / 12, months % 12, self.days.into(), micros / HOUR, micros % HOUR / MINUTE, micros % MINUTE]
    }

    fn write_postgres(self, out: &mut Vec<u8>) {
        // A positive field after a negative one shows its sign.
        let (start, mut plus) = (out.len(), "");
        for (count, name) in self.fields().into_iter().zip(["year", "mon", "day"]).filter(|&(count, _)| count != 0) {
            let (sign, plural) = (if count > 0 { plus } else { "" }, if count == 1 { "" } else { "s" });
            write_formatted(out, format_args!("{sign}{count} {name}{plural} "));
            plus = if count < 0 { "+" } else { "" };
        }
        if self.micros == 0 && out.len() > start {
            out.pop();
        } else {
            out.extend_from_slice(if self.micros < 0 { "-" } else { plus }.as_bytes());
            write_clock(self.micros.unsigned_abs(), 2, out);
        }
    }

    fn write_verbose(self, out: &mut Vec<u8>) {
        let Some(sign) = self.fields().into_iter().map(i64::signum).find(|&sign| sign != 0) else {
            return out.extend_from_slice(b"@ 0");
        };
        let [counts @ .., micros] = self.fields().map(|field| field * sign);
        out.push(b'@');
        for (count, name) in counts.into_iter().zip(["year", "mon", "day", "hour", "min"]) {
            if count != 0 {
                write_formatted(out, format_args!(" {count} {name}{}", if count == 1 { "" } else { "s" }));
            }
        }
        if micros != 0 {
            out.extend_from_slice(if micros < 0 { b" -" } else { b" " });
            write_seconds(micros.unsigned_abs(), 1, out);
            out.extend_from_slice(if micros.abs() == SECOND { b" sec" } else { b" secs" });
        }
        if sign < 0 {
            out.extend_from_slice(b" ago");
        }
    }

    fn write_standard(self, out: &mut Vec<u8>) {
        let [years, months, days, ..] = self.fields().map(i64::abs);
        let has = |sign| self.fields().iter().any(|field| field.signum() == sign);
        let sign = |is_negative| if is_negative { '-' } else { '+' };
        let has_day_or_time = self.days != 0 || self.micros != 0;
        if has(1) && has(-1) || self.months != 0 && has_day_or_time {
            let [a, b, c] = [self.months < 0, self.days < 0, self.micros < 0].map(sign);
            write_formatted(out, format_args!("{a}{years}-{months} {b}{days} {c}"));
        } else {
            out.extend(has(-1).then_some(b'-'));
            match (self.months, days) {
                (0, 0) if !has_day_or_time => out.push(b'0'),
                (0, 0) => {}
                (0, _) => write_formatted(out, format_args!("{days} ")),
                _ => write_formatted(out, format_args!("{years}-{months}")),
            }
        }
        if has_day_or_time {
            write_clock(self.micros.unsigned_abs(), 1, out);
        }
    }

    fn write_iso(self, out: &mut Vec<u8>) {
        let [years, months, days, hours, minutes, micros] = self.fields();
        let write_counts = |counts: &[(i64, char)], out: &mut Vec<u8>| {
            for (count, letter) in counts.iter().filter(|(count, _)| *count != 0) {
                write_formatted(out, format_args!("{count}{letter}"));
            }
        };
        let is_zero = self.fields() == [0; 6];
        out.push(b'P');
        write_counts(&[(years, 'Y'), (months, 'M'), (days, 'D')], out);
        out.extend((self.micros != 0 || is_zero).then_some(b'T'));
        write_counts(&[(hours, 'H'), (minutes, 'M')], out);
        if micros != 0 || is_zero {
            out.extend((micros < 0).then_some(b'-'));
            write_seconds(micros.unsigned_abs(), 1, out);
            out.push(b'S');
        }
    }
}
