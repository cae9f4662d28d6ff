//! Functions of network and hardware addresses.

use weft_types::{Encoding, Network, SqlResult, Type, Value, sql_error};

use crate::CastContext::{Assignment, Implicit};
use crate::declare::{Cidr, Encoded, MacAddr, MacAddr8};
use crate::registry::Declarations;

macro_rules! hardware {
    ($all:ident; $($mac:ident)*) => {$(declare! { $all;
        scalar ["~"] (a: $mac<Encoded>) -> $mac<Value> = $mac(bytewise(Encoding::$mac, &a, &a, |_, a, _| !a));
        scalar ["&"] (a: $mac<Encoded>, b: $mac<Encoded>) -> $mac<Value> = $mac(bytewise(Encoding::$mac, &a, &b, |_, a, b| a & b));
        scalar ["|"] (a: $mac<Encoded>, b: $mac<Encoded>) -> $mac<Value> = $mac(bytewise(Encoding::$mac, &a, &b, |_, a, b| a | b));
        scalar ["trunc"] (a: $mac<Encoded>) -> $mac<Value> =
            $mac(bytewise(Encoding::$mac, &a, &a, |at, a, _| if at < 3 { a } else { 0 }));
    })*};
}

pub(crate) fn declare(all: &mut Declarations) {
    hardware!(all; MacAddr MacAddr8);
    declare! { all;
        scalar [Implicit] (a: MacAddr<Encoded>) -> MacAddr8<Value> =
            MacAddr8(Encoding::MacAddr8.value(&[&a[..3], &[0xff, 0xfe], &a[3..]].concat()));
        scalar [Implicit] (a: MacAddr8<Encoded>) -> MacAddr<Value> = match a[3..5] {
            [0xff, 0xfe] => MacAddr(Encoding::MacAddr.value(&[&a[..3], &a[5..]].concat())),
            _ => return Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "macaddr8 data out of range to convert to macaddr")),
        };
        scalar ["macaddr8_set7bit"] (a: MacAddr8<Encoded>) -> MacAddr8<Value> =
            MacAddr8(bytewise(Encoding::MacAddr8, &a, &a, |at, a, _| if at == 0 { a | 2 } else { a }));
        scalar [Implicit] (a: Cidr<Network>) -> Network = a.0;
        scalar [Assignment, "network"] (a: Network) -> Cidr<Value> = cidr(a);
        scalar ["<<"] (a: Network, b: Network) -> bool = a.prefix > b.prefix && overlap(a, b);
        scalar ["<<="] (a: Network, b: Network) -> bool = a.prefix >= b.prefix && overlap(a, b);
        scalar [">>"] (a: Network, b: Network) -> bool = a.prefix < b.prefix && overlap(a, b);
        scalar [">>="] (a: Network, b: Network) -> bool = a.prefix <= b.prefix && overlap(a, b);
        scalar ["&&"] (a: Network, b: Network) -> bool = overlap(a, b);
        scalar ["~"] (a: Network) -> Network = Network { address: !a.address & a.all_bits(), ..a };
        scalar ["&"] (a: Network, b: Network) -> Network = Network { address: a.address & b.address, ..narrower(a, b, "AND")? };
        scalar ["|"] (a: Network, b: Network) -> Network = Network { address: a.address | b.address, ..narrower(a, b, "OR")? };
        scalar ["+"] (a: Network, offset: i64) -> Network = add(a, offset.into())?;
        scalar ["+"] (offset: i64, a: Network) -> Network = add(a, offset.into())?;
        scalar ["-"] (a: Network, offset: i64) -> Network = add(a, -i128::from(offset))?;
        scalar ["-"] (a: Network, b: Network) -> i64 = {
            narrower(a, b, "subtract")?;
            let difference = a.address.checked_signed_diff(b.address);
            difference.and_then(|difference| difference.try_into().ok()).ok_or_else(out_of_range)?
        };
        scalar ["host"] (a: Network) -> String = a.host();
        scalar ["abbrev"] (a: Network) -> String = a.to_text(false);
        scalar ["abbrev"] (a: Cidr<Network>) -> String = abbreviate(a.0);
        scalar ["family"] (a: Network) -> i32 = if a.width == 32 { 4 } else { 6 };
        scalar ["masklen"] (a: Network) -> i32 = a.prefix.into();
        scalar ["broadcast"] (a: Network) -> Network = Network { address: a.address | a.host_mask(), ..a };
        scalar ["hostmask"] (a: Network) -> Network = Network { address: a.host_mask(), prefix: a.width, ..a };
        scalar ["netmask"] (a: Network) -> Network = Network { address: a.all_bits() ^ a.host_mask(), prefix: a.width, ..a };
        scalar ["set_masklen"] (a: Network, length: i32) -> Network = with_prefix(a, length)?;
        scalar ["set_masklen"] (a: Cidr<Network>, length: i32) -> Cidr<Value> = cidr(with_prefix(a.0, length)?);
        scalar ["inet_same_family"] (a: Network, b: Network) -> bool = a.width == b.width;
        scalar ["inet_merge"] (a: Network, b: Network) -> Cidr<Value> = match a.width == b.width {
            true => cidr(Network { prefix: shared_bits(a, b).min(a.prefix).min(b.prefix), ..a }),
            false => return Err(sql_error!(INVALID_PARAMETER_VALUE, "cannot merge addresses from different families")),
        };
    }
}

fn bytewise(encoding: Encoding, a: &[u8], b: &[u8], combine: fn(usize, u8, u8) -> u8) -> Value {
    encoding.value(&a.iter().zip(b).enumerate().map(|(at, (&a, &b))| combine(at, a, b)).collect::<Vec<_>>())
}

fn cidr(network: Network) -> Cidr<Value> {
    Cidr(network.masked().to_value(Encoding::Cidr))
}

fn shared_bits(a: Network, b: Network) -> u8 {
    (a.address ^ b.address).leading_zeros() as u8 - (128 - a.width)
}

fn overlap(a: Network, b: Network) -> bool {
    a.width == b.width && shared_bits(a, b) >= a.prefix.min(b.prefix)
}

fn narrower(a: Network, b: Network, verb: &str) -> SqlResult<Network> {
    if a.width != b.width {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "cannot {verb} {} values of different sizes", Type::Inet));
    }
    Ok(Network { prefix: a.prefix.max(b.prefix), ..a })
}

fn out_of_range() -> weft_types::SqlError {
    sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "result is out of range")
}

fn add(network: Network, offset: i128) -> SqlResult<Network> {
    let address = network.address.checked_add_signed(offset).filter(|&address| address <= network.all_bits());
    Ok(Network { address: address.ok_or_else(out_of_range)?, ..network })
}

fn with_prefix(network: Network, length: i32) -> SqlResult<Network> {
    let prefix = if length == -1 { Some(network.width) } else { u8::try_from(length).ok() };
    let prefix = prefix.filter(|&prefix| prefix <= network.width);
    Ok(Network {
        prefix: prefix.ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "invalid mask length: {length}"))?,
        ..network
    })
}

/// Only the octets or words that the prefix covers.
fn abbreviate(network: Network) -> String {
    let (host, prefix) = (network.host(), usize::from(network.prefix));
    let shown = match network.width {
        32 => host.split('.').take(prefix.div_ceil(8).max(1)).collect::<Vec<_>>().join("."),
        _ if prefix > 16 && host.ends_with("::") && host.matches(':').count() - 1 == prefix.div_ceil(16) => {
            host.replace("::", "")
        }
        _ => host,
    };
    format!("{shown}/{prefix}")
}
