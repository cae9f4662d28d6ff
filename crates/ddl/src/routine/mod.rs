//! Defines what is called: functions, procedures, aggregates, operators, casts and triggers.

use weft_parser::NodeEnum;
use weft_types::{SqlError, SqlResult};

use crate::ddl::Ddl;

impl Ddl<'_> {
    pub async fn define_callable(&mut self, _: &NodeEnum) -> SqlResult<()> {
        Err(SqlError::unsupported("this kind of statement"))
    }
}
