//! Type modifiers, packed into one integer as PostgreSQL sends them to clients.

use crate::{SqlResult, Type, sql_error};

pub type Typmod = i32;
pub const NO_TYPMOD: Typmod = -1;

/// Lengths and numeric precisions are offset by the size of PostgreSQL's length header.
const HEADER: i32 = 4;
const LENGTH_MAX: i32 = 10_485_760;
const FRACTION_DIGITS_MAX: i32 = 6;

/// The bits by which the grammar names an interval's fields.
pub(crate) mod field {
    pub const MONTH: i32 = 1 << 1;
    pub const YEAR: i32 = 1 << 2;
    pub const DAY: i32 = 1 << 3;
    pub const HOUR: i32 = 1 << 10;
    pub const MINUTE: i32 = 1 << 11;
    pub const SECOND: i32 = 1 << 12;
    pub const ALL: i32 = 0x7fff;
}

const INTERVAL_FIELDS: [(i32, &str); 6] = [
    (field::YEAR, "year"),
    (field::MONTH, "month"),
    (field::DAY, "day"),
    (field::HOUR, "hour"),
    (field::MINUTE, "minute"),
    (field::SECOND, "second"),
];
const ANY_INTERVAL_PRECISION: i32 = 0xffff;

pub(crate) fn length(typmod: Typmod) -> usize {
    (typmod - HEADER).max(0) as usize
}

pub(crate) fn precision_and_scale(typmod: Typmod) -> (i32, i32) {
    let packed = typmod - HEADER;
    (packed >> 16, ((packed & 0x7ff) ^ 0x400) - 0x400)
}

pub(crate) fn interval_fields(typmod: Typmod) -> i32 {
    if typmod < 0 { field::ALL } else { typmod >> 16 }
}

pub(crate) fn interval_precision(typmod: Typmod) -> Option<i32> {
    Some(typmod & 0xffff).filter(|&precision| precision != ANY_INTERVAL_PRECISION)
}

impl Type {
    pub fn has_typmod(self) -> bool {
        use Type::*;
        matches!(self.scalar(), Varchar | Bpchar | Numeric | Bit | VarBit)
            || matches!(self.scalar(), Time | TimeTz | Timestamp | TimestampTz | Interval)
    }

    /// Checks and packs the modifiers written after a type's name.
    pub fn typmod(self, modifiers: &[i32]) -> SqlResult<Typmod> {
        match (self, modifiers) {
            (Type::Array(element), _) => element.ty().typmod(modifiers),
            (_, []) | (Type::Interval, [field::ALL]) => Ok(NO_TYPMOD),
            _ if !self.has_typmod() => {
                Err(sql_error!(SYNTAX_ERROR, "type modifier is not allowed for type \"{}\"", self.name()))
            }
            (Type::Varchar, &[length]) => length_typmod("varchar", length, LENGTH_MAX).map(|length| length + HEADER),
            (Type::Bpchar, &[length]) => length_typmod("char", length, LENGTH_MAX).map(|length| length + HEADER),
            (Type::Bit | Type::VarBit, &[length]) => length_typmod(self.name(), length, 8 * LENGTH_MAX),
            (Type::Numeric, &[precision]) => numeric_typmod(precision, 0),
            (Type::Numeric, &[precision, scale]) => numeric_typmod(precision, scale),
            (Type::Numeric, _) => Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid NUMERIC type modifier")),
            (Type::Interval, &[fields @ 1..=field::ALL]) => Ok(fields << 16 | ANY_INTERVAL_PRECISION),
            (Type::Interval, &[fields @ 1..=field::ALL, digits]) => Ok(fields << 16 | self.fraction_digits(digits)?),
            (Type::Interval, _) => Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid INTERVAL type modifier")),
            (_, &[digits]) => self.fraction_digits(digits),
            _ => Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid type modifier")),
        }
    }

    fn fraction_digits(self, digits: i32) -> SqlResult<i32> {
        if digits < 0 {
            let name = self.name().trim_end_matches("tz").to_uppercase();
            let zone = if self.name().ends_with("tz") { " WITH TIME ZONE" } else { "" };
            return Err(sql_error!(INVALID_PARAMETER_VALUE, "{name}({digits}){zone} precision must not be negative"));
        }
        Ok(digits.min(FRACTION_DIGITS_MAX))
    }

    /// The type as `format_type` prints it.
    pub fn format(self, typmod: Typmod) -> String {
        let name = self.sql_name();
        match self {
            Type::Array(element) => element.ty().format(typmod) + "[]",
            Type::Bpchar if typmod < 0 => self.name().into(),
            Type::Bit if typmod < 0 => "\"bit\"".into(),
            _ if typmod < 0 || !self.has_typmod() => name.into(),
            Type::Varchar | Type::Bpchar => format!("{name}({})", length(typmod)),
            Type::Bit | Type::VarBit => format!("{name}({typmod})"),
            Type::Numeric => {
                let (precision, scale) = precision_and_scale(typmod);
                format!("{name}({precision},{scale})")
            }
            Type::Interval => {
                let fields = interval_fields(typmod);
                let mut names = INTERVAL_FIELDS.iter().filter(|(bit, _)| fields != field::ALL && fields & bit != 0);
                let first = names.next().map(|(_, name)| format!(" {name}")).unwrap_or_default();
                let last = names.next_back().map(|(_, name)| format!(" to {name}")).unwrap_or_default();
                let precision = interval_precision(typmod).map(|digits| format!("({digits})")).unwrap_or_default();
                format!("{name}{first}{last}{precision}")
            }
            _ => name.replacen(' ', &format!("({typmod}) "), 1),
        }
    }
}

fn length_typmod(name: &str, length: i32, length_max: i32) -> SqlResult<Typmod> {
    match length {
        ..1 => Err(sql_error!(INVALID_PARAMETER_VALUE, "length for type {name} must be at least 1")),
        _ if length <= length_max => Ok(length),
        _ => Err(sql_error!(INVALID_PARAMETER_VALUE, "length for type {name} cannot exceed {length_max}")),
    }
}

fn numeric_typmod(precision: i32, scale: i32) -> SqlResult<Typmod> {
    if !(1..=1000).contains(&precision) {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "NUMERIC precision {precision} must be between 1 and 1000"));
    }
    if !(-1000..=1000).contains(&scale) {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "NUMERIC scale {scale} must be between -1000 and 1000"));
    }
    Ok((precision << 16 | scale & 0x7ff) + HEADER)
}
