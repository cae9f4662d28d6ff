use serde::{Deserialize, Serialize};
use weft_types::Oid;

use crate::{Meta, StoredSql};

/// What `CREATE STATISTICS` asks PostgreSQL to gather. It changes no answer, and is only kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatisticsObject {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub meta: Meta,
    pub table: Oid,
    pub slots: Vec<usize>,
    pub expressions: Vec<StoredSql>,
    /// Letters of [`StatisticsObject::KINDS`].
    pub kinds: Vec<char>,
    pub target: Option<i16>,
}

impl StatisticsObject {
    pub const KINDS: [(char, &str); 3] = [('d', "ndistinct"), ('f', "dependencies"), ('m', "mcv")];
}
