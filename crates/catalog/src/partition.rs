//! Partition keys and bounds, and the search for the partition that holds a row.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use weft_types::{Oid, SqlError, SqlResult, Type, Value};

use crate::{Catalog, Index, Object, Table};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionKey {
    pub strategy: PartitionStrategy,
    /// An expression is a derived column.
    pub slots: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionStrategy {
    List,
    Range,
    Hash,
}

/// The rows that a partition holds. Values are cells of the key's types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PartitionBound {
    Default,
    /// `None` is NULL.
    List(Vec<Option<Vec<u8>>>),
    Range {
        from: Vec<RangeLimit<Vec<u8>>>,
        to: Vec<RangeLimit<Vec<u8>>>,
    },
    Hash {
        modulus: u32,
        remainder: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RangeLimit<T> {
    Min,
    At(T),
    Max,
}

/// A partition's bound, with its values read.
#[derive(Clone, Debug, PartialEq)]
pub enum Bound {
    Default,
    List(Vec<Value>),
    Range { from: Vec<RangeLimit<Value>>, to: Vec<RangeLimit<Value>> },
    Hash { modulus: u32, remainder: u32 },
}

impl<T> RangeLimit<T> {
    fn try_map<U>(&self, convert: impl FnOnce(&T) -> SqlResult<U>) -> SqlResult<RangeLimit<U>> {
        Ok(match self {
            RangeLimit::Min => RangeLimit::Min,
            RangeLimit::At(value) => RangeLimit::At(convert(value)?),
            RangeLimit::Max => RangeLimit::Max,
        })
    }
}

impl Bound {
    /// Reads the bound of a partition of `parent`.
    pub fn read(stored: &PartitionBound, parent: &Table) -> SqlResult<Bound> {
        let types: Vec<Type> =
            parent.partition_key().iter().flat_map(|key| &key.slots).map(|&slot| parent.columns[slot].ty).collect();
        let limits = |limits: &[RangeLimit<Vec<u8>>]| -> SqlResult<Vec<_>> {
            limits
                .iter()
                .zip(&types)
                .map(|(limit, &ty)| limit.try_map(|cell| Value::from_cell(ty, Some(cell))))
                .collect()
        };
        Ok(match stored {
            PartitionBound::Default => Bound::Default,
            PartitionBound::List(cells) => Bound::List(
                cells.iter().map(|cell| Value::from_cell(types[0], cell.as_deref())).collect::<SqlResult<_>>()?,
            ),
            PartitionBound::Range { from, to } => Bound::Range { from: limits(from)?, to: limits(to)? },
            &PartitionBound::Hash { modulus, remainder } => Bound::Hash { modulus, remainder },
        })
    }

    /// A default partition's bound depends on its siblings, and contains nothing by itself.
    pub fn contains(&self, key: &[Value]) -> bool {
        match self {
            Bound::Default => false,
            Bound::List(values) => values.contains(&key[0]),
            Bound::Range { from, to } => {
                let point: Vec<_> = key.iter().cloned().map(RangeLimit::At).collect();
                !key.iter().any(Value::is_null) && *from <= point && point < *to
            }
            &Bound::Hash { modulus, remainder } => partition_hash(key) % u64::from(modulus) == u64::from(remainder),
        }
    }

    /// Whether some row could belong to both.
    pub fn overlaps(&self, other: &Bound) -> bool {
        match (self, other) {
            (Bound::Default, Bound::Default) => true,
            (Bound::List(ours), Bound::List(theirs)) => ours.iter().any(|value| theirs.contains(value)),
            (Bound::Range { from, to }, Bound::Range { from: other_from, to: other_to }) => {
                from < other_to && other_from < to
            }
            (
                Bound::Hash { modulus, remainder },
                Bound::Hash { modulus: other_modulus, remainder: other_remainder },
            ) => {
                let least = modulus.min(other_modulus);
                remainder % least == other_remainder % least
            }
            _ => false,
        }
    }
}

/// The direct partitions of a table, arranged to find the one for a key.
pub struct Partitions {
    /// Ranges are in their order.
    pub members: Vec<(Arc<Table>, Bound)>,
    listed: HashMap<Value, usize>,
    default: Option<usize>,
    strategy: PartitionStrategy,
}

impl Partitions {
    pub fn new(catalog: &Catalog, parent: &Table) -> SqlResult<Partitions> {
        let key = parent.partition_key().ok_or_else(|| SqlError::internal("the table is not partitioned"))?;
        let mut members = Vec::new();
        for table in parent.heirs.iter().filter_map(|&oid| catalog.table(oid)) {
            members.extend(
                table
                    .bound
                    .as_ref()
                    .map(|bound| Bound::read(bound, parent))
                    .transpose()?
                    .map(|bound| (table.clone(), bound)),
            );
        }
        members.sort_by_cached_key(|(_, bound)| match bound {
            Bound::Range { from, .. } => (false, from.clone()),
            Bound::List(values) => (
                false,
                vec![
                    values
                        .iter()
                        .filter(|value| !value.is_null())
                        .min()
                        .cloned()
                        .map_or(RangeLimit::Max, RangeLimit::At),
                ],
            ),
            Bound::Hash { modulus, remainder } => {
                (false, [modulus, remainder].map(|&number| RangeLimit::At(Value::Int8(number.into()))).into())
            }
            Bound::Default => (true, Vec::new()),
        });
        let mut listed = HashMap::default();
        for (position, (_, bound)) in members.iter().enumerate() {
            if let Bound::List(values) = bound {
                listed.extend(values.iter().map(|value| (value.clone(), position)));
            }
        }
        let default = members.iter().position(|(_, bound)| *bound == Bound::Default);
        Ok(Partitions { members, listed, default, strategy: key.strategy })
    }

    /// The position in `members` of the partition that holds the rows with this key.
    pub fn find(&self, key: &[Value]) -> Option<usize> {
        let found = match self.strategy {
            PartitionStrategy::List => self.listed.get(&key[0]).copied(),
            PartitionStrategy::Range if key.iter().any(Value::is_null) => None,
            PartitionStrategy::Range => {
                let point: Vec<_> = key.iter().cloned().map(RangeLimit::At).collect();
                let starts_below =
                    |(_, bound): &(_, Bound)| matches!(bound, Bound::Range { from, .. } if *from <= point);
                let last = self.members.partition_point(starts_below).checked_sub(1);
                last.filter(|&last| matches!(&self.members[last].1, Bound::Range { to, .. } if point < *to))
            }
            PartitionStrategy::Hash => {
                let hash = partition_hash(key);
                self.members.iter().position(|(_, bound)| {
                    matches!(*bound, Bound::Hash { modulus, remainder } if hash % u64::from(modulus) == u64::from(remainder))
                })
            }
        };
        found.or(self.default)
    }
}

impl Table {
    pub fn partition_key_reads(&self, slot: usize) -> bool {
        self.partition_key().is_some_and(|key| key.slots.iter().any(|&own| self.slot_reads(own, slot)))
    }
}

impl Catalog {
    /// The index of `table` that is `index`, or is attached to it at any depth.
    pub fn attached_index<'a>(&self, table: &'a Table, index: Oid) -> Option<&'a Index> {
        let parent = |&oid: &Oid| match self.whole_object(oid)? {
            Object::Table(table) => table.index(oid)?.parent,
            _ => None,
        };
        table
            .all_indexes()
            .find(|own| own.oid == index || std::iter::successors(own.parent, parent).any(|oid| oid == index))
    }
}

/// PostgreSQL's, so that a dump loads each row into the partition that it came from.
fn partition_hash(key: &[Value]) -> u64 {
    const SEED: u64 = 0x7a5b_2236_7996_dcfd;
    let hashes = key.iter().filter(|value| !value.is_null()).map(|value| weft_functions::hash_value(value, SEED));
    hashes.fold(0, |all: u64, next| {
        all ^ next.wrapping_add(0x49a0_f4dd_15e5_a8e3).wrapping_add(all << 54).wrapping_add(all >> 7)
    })
}
