//! The less common types, whose values are all held alike: as a tag, and bytes that sort as the values do.

mod bits;
mod figure;
mod hstore;
mod mac;
mod network;
mod place;

use std::borrow::Cow;

pub use figure::{EPSILON, Figure, Point};
pub use hstore::Hstore;
pub use network::Network;

use crate::io::write_formatted;
use crate::search::{Partial, Query, TsVector};
use crate::{SqlResult, Style, Type, Typmod, Value, sql_error, utf8};

/// The byte before the text of a `jsonpath` in its binary form.
const PATH_VERSION: u8 = 1;

macro_rules! encodings {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The type of a [`Value::Encoded`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Encoding {
            $($(#[$doc])* $name,)*
        }

        impl Encoding {
            pub fn of(ty: Type) -> Option<Encoding> {
                match ty {
                    $(Type::$name => Some(Encoding::$name),)*
                    _ => None,
                }
            }

            pub fn ty(self) -> Type {
                match self {
                    $(Encoding::$name => Type::$name,)*
                }
            }
        }
    };
}

encodings! {
    /// See [`Network`].
    Inet,
    Cidr,
    /// Its six bytes.
    MacAddr,
    MacAddr8,
    /// A character `0` or `1` for each bit.
    Bit,
    VarBit,
    /// A block and an offset, big-endian.
    Tid,
    PgLsn,
    /// See [`Figure`].
    Point,
    Lseg,
    Line,
    Box,
    Path,
    Polygon,
    Circle,
    /// The text as it was written.
    Citext,
    /// The text as it prints.
    JsonPath,
    /// See [`Hstore`].
    Hstore,
    /// Its binary form, as for `TsQuery`.
    TsVector,
    TsQuery,
}

macro_rules! figures {
    () => {
        Encoding::Point
            | Encoding::Lseg
            | Encoding::Line
            | Encoding::Box
            | Encoding::Path
            | Encoding::Polygon
            | Encoding::Circle
    };
}

impl Encoding {
    /// `bytes` must be in the form that the encoding describes.
    pub fn value(self, bytes: &[u8]) -> Value {
        Value::Encoded(self, bytes.into())
    }

    pub(crate) fn sortable(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Encoding::Citext => bytes.to_ascii_lowercase().into(),
            Encoding::TsVector => TsVector::sortable(bytes).into(),
            Encoding::TsQuery => Query::sortable(bytes).into(),
            _ => bytes.into(),
        }
    }

    pub(crate) fn parse(self, text: &str) -> SqlResult<Value> {
        Ok(match self {
            Encoding::Inet | Encoding::Cidr => Network::parse(text, self)?.to_value(self),
            Encoding::MacAddr => self.value(&mac::parse(text)?),
            Encoding::MacAddr8 => self.value(&mac::parse_wide(text)?),
            Encoding::Bit | Encoding::VarBit => self.value(&bits::parse(text)?),
            Encoding::Tid => self.value(&place::parse_tid(text)?),
            Encoding::PgLsn => self.value(&place::parse_lsn(text)?),
            figures!() => Figure::parse(self, text)?.into(),
            Encoding::Hstore => Hstore::parse(text)?.into(),
            Encoding::Citext => self.value(text.as_bytes()),
            Encoding::TsVector => TsVector::parse(text)?.into_value()?,
            Encoding::TsQuery => Partial::parse(text)?.into_value(),
            Encoding::JsonPath => self.value(text.parse::<crate::json::path::Path>()?.to_string().as_bytes()),
        })
    }

    pub(crate) fn write_text(self, bytes: &[u8], style: &Style, out: &mut Vec<u8>) {
        let number = || bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        match self {
            Encoding::Inet | Encoding::Cidr => {
                out.extend(Network::from_bytes(bytes).to_text(self == Encoding::Cidr).bytes());
            }
            Encoding::MacAddr | Encoding::MacAddr8 => mac::write_text(bytes, out),
            Encoding::Bit | Encoding::VarBit | Encoding::Citext | Encoding::JsonPath => out.extend_from_slice(bytes),
            Encoding::Hstore => Hstore::from_bytes(bytes).unwrap_or_default().write_text(out),
            Encoding::TsVector => write_formatted(out, format_args!("{}", TsVector::from_bytes(bytes))),
            Encoding::TsQuery => {
                Query::from_bytes(bytes).iter().for_each(|own| write_formatted(out, format_args!("{own}")))
            }
            Encoding::Tid => write_formatted(out, format_args!("({},{})", number() >> 16, number() as u16)),
            Encoding::PgLsn => write_formatted(out, format_args!("{:X}/{:X}", number() >> 32, number() as u32)),
            figures!() => {
                out.extend(Figure::from_bytes(self, bytes).iter().flat_map(|own| own.to_text(style).into_bytes()))
            }
        }
    }

    pub(crate) fn read_binary(self, bytes: &[u8]) -> SqlResult<Value> {
        let value = match self {
            Encoding::Inet | Encoding::Cidr => Network::from_binary(bytes, self).map(|network| network.to_value(self)),
            Encoding::Bit | Encoding::VarBit => bits::from_binary(bytes).map(|bits| self.value(&bits)),
            Encoding::Hstore => Hstore::from_bytes(bytes).map(Value::from),
            Encoding::Citext => Some(self.parse(utf8(bytes)?)?),
            figures!() => Figure::from_bytes(self, bytes).map(Value::from),
            Encoding::TsVector => TsVector::from_binary(bytes).map(TsVector::into_value).transpose()?,
            Encoding::TsQuery => Some(Partial::from(Query::from_bytes(bytes)).into_value())
                .filter(|query| query.with_cell(|cell| cell == Some(bytes))),
            Encoding::JsonPath => {
                bytes.strip_prefix(&[PATH_VERSION]).map(|text| self.parse(utf8(text)?)).transpose()?
            }
            _ => (bytes.len() == self.ty().length() as usize).then(|| self.value(bytes)),
        };
        value.ok_or_else(|| sql_error!(INVALID_BINARY_REPRESENTATION, "invalid external \"{}\" value", self.ty()))
    }

    pub(crate) fn write_binary(self, bytes: &[u8], out: &mut Vec<u8>) {
        match self {
            Encoding::Inet | Encoding::Cidr => Network::from_bytes(bytes).write_binary(self, out),
            Encoding::Bit | Encoding::VarBit => bits::write_binary(bytes, out),
            Encoding::JsonPath => out.extend([PATH_VERSION].iter().chain(bytes)),
            _ => out.extend_from_slice(bytes),
        }
    }

    pub(crate) fn fit(self, bytes: &[u8], typmod: Typmod, explicit: bool) -> SqlResult<Value> {
        bits::fit(self, bytes, typmod as usize, explicit).map(|bits| self.value(&bits))
    }
}
