use std::sync::Arc;

use crate::{CatalogLookup, TimeZone, TimestampTz};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateStyle {
    #[default]
    Iso,
    Postgres,
    Sql,
    German,
}

/// How to read a date whose fields are all small numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    #[default]
    Mdy,
    Dmy,
    Ymd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum IntervalStyle {
    #[default]
    Postgres,
    PostgresVerbose,
    SqlStandard,
    Iso8601,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ByteaOutput {
    #[default]
    Hex,
    Escape,
}

/// Everything besides the value that text input and output depend on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Style {
    pub time_zone: TimeZone,
    /// The start of the transaction: what `'now'` and `'today'` mean.
    pub now: TimestampTz,
    pub date_style: DateStyle,
    pub date_order: DateOrder,
    pub interval_style: IntervalStyle,
    /// Above zero, floats print with the fewest digits that read back exactly.
    pub extra_float_digits: i8,
    pub bytea_output: ByteaOutput,
    /// `None` outside a session.
    #[serde(skip)]
    pub catalog: Option<Arc<dyn CatalogLookup>>,
}

impl Default for Style {
    fn default() -> Style {
        Style {
            time_zone: TimeZone::UTC,
            now: TimestampTz(0),
            date_style: DateStyle::default(),
            date_order: DateOrder::default(),
            interval_style: IntervalStyle::default(),
            extra_float_digits: 1,
            bytea_output: ByteaOutput::default(),
            catalog: None,
        }
    }
}
