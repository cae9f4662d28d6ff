//! Fits a value to a type modifier.

use std::iter;

use smallvec::SmallVec;

use crate::datetime::round_micros;
use crate::{SqlResult, Text, Time, TimeTz, Timestamp, TimestampTz, Type, Typmod, Value, sql_error, typmod};

impl Value {
    /// Rounds, pads or checks the value for `typmod`. Only an `explicit` cast may cut more than spaces off a string.
    #[inline]
    pub fn coerce(self, ty: Type, typmod: Typmod, explicit: bool) -> SqlResult<Value> {
        if typmod < 0 { Ok(self) } else { self.fit(ty, typmod, explicit) }
    }

    fn fit(self, ty: Type, typmod: Typmod, explicit: bool) -> SqlResult<Value> {
        let round = |micros| round_micros(micros, typmod).ok_or_else(|| ty.out_of_range());
        Ok(match self {
            Value::Text(text) => Value::Text(truncate(text, ty, typmod, explicit)?),
            Value::Bpchar(text) => Value::Bpchar(pad(truncate(text, ty, typmod, explicit)?, typmod::length(typmod))),
            Value::Numeric(number) => {
                let (precision, scale) = typmod::precision_and_scale(typmod);
                Value::Numeric(number.fit(precision, scale)?)
            }
            Value::Time(time) => Value::Time(Time(round(time.0)?)),
            Value::TimeTz(zoned) => Value::TimeTz(TimeTz { time: Time(round(zoned.time.0)?), ..zoned }),
            Value::Timestamp(at) if at.is_finite() => Value::Timestamp(Timestamp(round(at.0)?)),
            Value::TimestampTz(at) if at.is_finite() => Value::TimestampTz(TimestampTz(round(at.0)?)),
            Value::Interval(interval) => Value::Interval(interval.fit(typmod)?),
            Value::Encoded(encoding, bytes) => encoding.fit(&bytes, typmod, explicit)?,
            Value::Array(array) => {
                array.map(ty.scalar(), |value| value.clone().coerce(ty.scalar(), typmod, explicit))?.into()
            }
            other => other,
        })
    }
}

fn truncate(text: Text, ty: Type, typmod: Typmod, explicit: bool) -> SqlResult<Text> {
    let length = typmod::length(typmod);
    if text.len() <= length {
        return Ok(text);
    }
    match text.char_indices().nth(length) {
        None => Ok(text),
        Some((end, _)) if explicit || text[end..].bytes().all(|byte| byte == b' ') => Ok(text[..end].into()),
        Some(_) => Err(sql_error!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {}", ty.format(typmod))),
    }
}

fn pad(text: Text, length: usize) -> Text {
    let missing = length.saturating_sub(text.chars().count());
    if missing == 0 {
        return text;
    }
    let mut padded = SmallVec::<[u8; 128]>::from_slice(text.as_bytes());
    padded.extend(iter::repeat_n(b' ', missing));
    str::from_utf8(&padded).expect("spaces keep text valid").into()
}
