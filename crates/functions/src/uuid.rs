//! Functions of UUIDs, with those of the `uuid-ossp` extension.

use weft_types::datetime::{DAY, UNIX_EPOCH_DAY};
use weft_types::{Interval, SqlResult, TimestampTz, sql_error};

use crate::declare::Uuid;
use crate::registry::Declarations;
use crate::text::hash;

/// From 1582-10-15, where version 1 counts from, to 2000-01-01.
const GREGORIAN_DAYS: i64 = 152_384;

pub(crate) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["gen_random_uuid", "uuidv4", "uuid_generate_v4"] () -> Uuid, Volatile _ = Uuid(uuid::Uuid::new_v4().into_bytes());
        scalar ["uuidv7"] () -> Uuid, Volatile _ = Uuid(uuid::Uuid::now_v7().into_bytes());
        scalar ["uuidv7"] (shift: Interval) -> Uuid, Volatile cx =
            shifted(crate::datetime::add_in(TimestampTz::now(), shift, &cx.style.time_zone)?)?;
        scalar ["uuid_generate_v1", "uuid_generate_v1mc"] () -> Uuid, Volatile _ = {
            let ticks = (TimestampTz::now().0 + GREGORIAN_DAYS * DAY) as u64 * 10;
            // A random node, marked as multicast, stands for the hardware address.
            let node = (rand::random::<u64>() | 1).to_le_bytes().first_chunk().copied().unwrap_or_default();
            Uuid(uuid::Builder::from_gregorian_timestamp(ticks, rand::random(), &node).into_uuid().into_bytes())
        };
        scalar ["uuid_generate_v3"] (namespace: Uuid, name: &str) -> Uuid =
            Uuid(uuid::Builder::from_md5_bytes(hashed("md5", namespace, name)?).into_uuid().into_bytes());
        scalar ["uuid_generate_v5"] (namespace: Uuid, name: &str) -> Uuid =
            Uuid(uuid::Builder::from_sha1_bytes(hashed("sha1", namespace, name)?).into_uuid().into_bytes());
        scalar ["uuid_nil"] () -> Uuid = Uuid([0; 16]);
        scalar ["uuid_ns_dns"] () -> Uuid = Uuid(uuid::Uuid::NAMESPACE_DNS.into_bytes());
        scalar ["uuid_ns_url"] () -> Uuid = Uuid(uuid::Uuid::NAMESPACE_URL.into_bytes());
        scalar ["uuid_ns_oid"] () -> Uuid = Uuid(uuid::Uuid::NAMESPACE_OID.into_bytes());
        scalar ["uuid_ns_x500"] () -> Uuid = Uuid(uuid::Uuid::NAMESPACE_X500.into_bytes());
        scalar ["uuid_extract_version"] (id: Uuid) -> Option<i16> = uuid_version(id).map(i16::from);
        scalar ["uuid_extract_timestamp"] (id: Uuid) -> Option<TimestampTz> = uuid_timestamp(id);
    }
}

fn hashed(algorithm: &str, namespace: Uuid, name: &str) -> SqlResult<[u8; 16]> {
    Ok(hash(algorithm, &[&namespace.0, name.as_bytes()].concat(), None)?.first_chunk().copied().unwrap_or_default())
}

/// A version 7 UUID whose first random bits hold the fraction of its millisecond.
fn shifted(at: TimestampTz) -> SqlResult<Uuid> {
    let micros = at.0.checked_sub(UNIX_EPOCH_DAY * DAY).and_then(|micros| u128::try_from(micros).ok());
    let micros = micros.filter(|micros| micros / 1000 < 1 << 48);
    let micros =
        micros.ok_or_else(|| sql_error!(DATETIME_FIELD_OVERFLOW, "timestamp out of range for UUID version 7"))?;
    let high = (micros / 1000) << 16 | 7 << 12 | (micros % 1000 * 4096 / 1000);
    Ok(Uuid((high << 64 | 1 << 63 | u128::from(rand::random::<u64>() >> 2)).to_be_bytes()))
}

fn uuid_version(Uuid(bytes): Uuid) -> Option<u8> {
    (bytes[8] >> 6 == 0b10).then_some(bytes[6] >> 4)
}

fn uuid_timestamp(id: Uuid) -> Option<TimestampTz> {
    let high = (u128::from_be_bytes(id.0) >> 64) as u64;
    match uuid_version(id)? {
        1 => {
            let ticks = (high & 0xfff) << 48 | (high >> 16 & 0xffff) << 32 | high >> 32;
            Some(TimestampTz((ticks / 10) as i64 - GREGORIAN_DAYS * DAY))
        }
        7 => Some(TimestampTz((high >> 16) as i64 * 1000 + UNIX_EPOCH_DAY * DAY)),
        _ => None,
    }
}
