use std::net::{Ipv4Addr, Ipv6Addr};

use crate::io::invalid_syntax;
use crate::{Encoding, SqlResult, Value, sql_error};

/// An `inet` or a `cidr`: an address, and how many of its first bits name its network.
///
/// Its bytes are the width of the address, the network's address, the prefix length and the whole address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    /// 32 or 128.
    pub width: u8,
    pub prefix: u8,
    pub address: u128,
}

fn big_endian(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

fn decimal(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

impl Network {
    /// Every bit of an address of this width.
    pub fn all_bits(self) -> u128 {
        u128::MAX >> (128 - self.width)
    }

    pub fn host_mask(self) -> u128 {
        self.all_bits().checked_shr(self.prefix.into()).unwrap_or(0)
    }

    /// With the host's bits cleared.
    pub fn masked(self) -> Network {
        Network { address: self.address & !self.host_mask(), ..self }
    }

    fn octets(self) -> Vec<u8> {
        self.address.to_be_bytes()[usize::from(16 - self.width / 8)..].to_vec()
    }

    pub fn to_value(self, encoding: Encoding) -> Value {
        encoding.value(&[&[self.width][..], &self.masked().octets(), &[self.prefix], &self.octets()].concat())
    }

    pub fn from_bytes(bytes: &[u8]) -> Network {
        let width = if bytes.first() == Some(&32) { 32 } else { 128 };
        let rest = bytes.get(usize::from(1 + width / 8)..).unwrap_or_default();
        let (&prefix, address) = rest.split_first().unwrap_or((&0, &[]));
        Network { width, prefix, address: big_endian(address) }
    }

    pub(super) fn parse(text: &str, encoding: Encoding) -> SqlResult<Network> {
        let network = Network::read(text, encoding).filter(|network| network.prefix <= network.width);
        let network = network.ok_or_else(|| invalid_syntax(encoding.ty(), text))?;
        if encoding == Encoding::Cidr && network != network.masked() {
            return Err(sql_error!(INVALID_TEXT_REPRESENTATION, "invalid cidr value: \"{text}\"")
                .detail("Value has bits set to right of mask."));
        }
        Ok(network)
    }

    fn read(text: &str, encoding: Encoding) -> Option<Network> {
        let (address, prefix) = match text.split_once('/') {
            Some((address, prefix)) => (address, Some(decimal(prefix)?)),
            None => (text, None),
        };
        if address.contains(':') {
            let address = address.parse::<Ipv6Addr>().ok()?.to_bits();
            return Some(Network { width: 128, prefix: prefix.unwrap_or(128), address });
        }
        let octets = address.split('.').map(decimal).collect::<Option<Vec<_>>>().filter(|octets| octets.len() <= 4)?;
        let given = 8 * octets.len() as u8;
        let prefix = match (encoding, prefix) {
            (Encoding::Inet, _) => Some(prefix.unwrap_or(32)).filter(|prefix| prefix / 8 * 8 <= given)?,
            (_, Some(prefix)) => prefix,
            // Without a length, a network is as wide as its class, or as the octets given.
            _ => match octets[0] {
                224 if given == 8 => 4,
                240.. => 32,
                224.. => given,
                192.. => given.max(24),
                128.. => given.max(16),
                _ => given,
            },
        };
        Some(Network { width: 32, prefix, address: big_endian(&octets) << (32 - given) })
    }

    /// The address alone.
    pub fn host(self) -> String {
        let low = Ipv4Addr::from_bits(self.address as u32);
        match self.address {
            _ if self.width == 32 => low.to_string(),
            0x1_0000..=0xffff_ffff => format!("::{low}"),
            _ => Ipv6Addr::from_bits(self.address).to_string(),
        }
    }

    /// A single host is shown without its prefix length, unless `has_prefix`.
    pub fn to_text(self, has_prefix: bool) -> String {
        if has_prefix || self.prefix < self.width { format!("{}/{}", self.host(), self.prefix) } else { self.host() }
    }

    pub(super) fn from_binary(bytes: &[u8], encoding: Encoding) -> Option<Network> {
        let (&[family, prefix, _, length], address) = bytes.split_first_chunk()?;
        let width = match (family, length, address.len()) {
            (2, 4, 4) => 32,
            (3, 16, 16) => 128,
            _ => return None,
        };
        let network = Network { width, prefix, address: big_endian(address) };
        (prefix <= width && (encoding == Encoding::Inet || network == network.masked())).then_some(network)
    }

    pub(super) fn write_binary(self, encoding: Encoding, out: &mut Vec<u8>) {
        out.extend([2 + u8::from(self.width == 128), self.prefix, (encoding == Encoding::Cidr).into(), self.width / 8]);
        out.extend(self.octets());
    }
}
