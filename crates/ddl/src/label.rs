//! `SECURITY LABEL FOR weft`, which says of a sequence that it is bit-reversed. `pg_dump` carries a sequence's labels,
//! and no option of one that PostgreSQL does not know.

use weft_parser::BIT_REVERSED;
use weft_parser::ast::{self, ObjectType};
use weft_types::{SqlError, SqlResult};

use crate::ddl::{Ddl, fail, required};

impl Ddl<'_> {
    pub async fn label(&mut self, label: &ast::SecLabelStmt) -> SqlResult<()> {
        match &*label.provider {
            "weft" => {}
            "" => fail!(INVALID_PARAMETER_VALUE, "no security label providers have been loaded"),
            other => fail!(INVALID_PARAMETER_VALUE, "security label provider \"{other}\" is not loaded"),
        }
        if label.objtype() != ObjectType::ObjectSequence || label.label != BIT_REVERSED {
            return Err(SqlError::unsupported(format_args!("a label other than '{BIT_REVERSED}' on a sequence")));
        }
        let oid = self.locate(label.objtype(), required(&label.object)?)?.oid;
        self.require_owner(oid)?;
        self.change_sequence(oid, &[&ast::DefElem { defname: BIT_REVERSED.into(), ..Default::default() }]).await
    }
}
