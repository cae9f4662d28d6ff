//! Creates and alters sequences.

use weft_catalog::{ColumnDefault, Relation, Sequence, Table};
use weft_kv::StorageId;
use weft_parser::{NodeEnum, OptionList, OptionValue, ast, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, SqlState, Style, Type, Value, sql_error};

use crate::ddl::{Ddl, column_slot, required, wrong_kind};
use crate::names::relation_name;

fn invalid(message: String) -> SqlError {
    SqlError::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

fn limits(ty: Type) -> SqlResult<(i64, i64)> {
    match ty {
        Type::Int2 => Ok((i16::MIN.into(), i16::MAX.into())),
        Type::Int4 => Ok((i32::MIN.into(), i32::MAX.into())),
        Type::Int8 => Ok((i64::MIN, i64::MAX)),
        _ => Err(invalid("sequence type must be smallint, integer, or bigint".into())),
    }
}

/// The number that an option gives, if it gives one.
fn number(option: &ast::DefElem) -> SqlResult<Option<i64>> {
    option.value().map_or(Ok(None), |_| Ok(Value::parse(Type::Int8, &option.text()?, &Style::default())?.as_i64()))
}

/// Bounds that were those of the old type become those of the new.
fn set_type(sequence: &mut Sequence, ty: Type) -> SqlResult<()> {
    let (old, new) = (limits(sequence.ty)?, limits(ty)?);
    sequence.min = if sequence.min == old.0 { new.0 } else { sequence.min };
    sequence.max = if sequence.max == old.1 { new.1 } else { sequence.max };
    sequence.ty = ty;
    Ok(())
}

/// Applies the options that set numbers. Gives the value to restart at, if they ask for a restart.
fn configure(sequence: &mut Sequence, options: &[&ast::DefElem], is_new: bool) -> SqlResult<Option<i64>> {
    let find = |name: &str| options.iter().find(|option| option.defname == name);
    // The inner `None` asks for the default.
    let setting =
        |name| find(name).map(|option| number(option)).transpose().map(|given| given.or(is_new.then_some(None)));
    if let Some(NodeEnum::TypeName(name)) = find("as").and_then(|option| option.value()) {
        set_type(sequence, weft_exec::resolve_type(name)?.0)?;
    }
    sequence.increment = setting("increment")?.flatten().unwrap_or(sequence.increment);
    sequence.cache = setting("cache")?.flatten().unwrap_or(sequence.cache);
    sequence.cycle = find("cycle").map_or(Ok(sequence.cycle), |option| option.boolean())?;
    let ((least, greatest), rises) = (limits(sequence.ty)?, sequence.increment > 0);
    sequence.max = setting("maxvalue")?.map_or(sequence.max, |max| max.unwrap_or(if rises { greatest } else { -1 }));
    sequence.min = setting("minvalue")?.map_or(sequence.min, |min| min.unwrap_or(if rises { 1 } else { least }));
    let first = if rises { sequence.min } else { sequence.max };
    sequence.start = setting("start")?.map_or(sequence.start, |start| start.unwrap_or(first));
    check(sequence)?;
    find("restart").map(|option| Ok(number(option)?.unwrap_or(sequence.start))).transpose()
}

fn check(sequence: &Sequence) -> SqlResult<()> {
    let Sequence { ty, min, max, cache, .. } = *sequence;
    let (least, greatest) = limits(ty)?;
    let outside =
        [("MAXVALUE", max), ("MINVALUE", min)].into_iter().find(|(_, bound)| !(least..=greatest).contains(bound));
    Err(invalid(match outside {
        _ if sequence.increment == 0 => "INCREMENT must not be zero".into(),
        Some((name, bound)) => format!("{name} ({bound}) is out of range for sequence data type {ty}"),
        None if min >= max => format!("MINVALUE ({min}) must be less than MAXVALUE ({max})"),
        None if cache < 1 => format!("CACHE ({cache}) must be greater than zero"),
        None => return check_within(sequence, "START", sequence.start),
    }))
}

fn check_within(sequence: &Sequence, what: &str, value: i64) -> SqlResult<()> {
    let Sequence { min, max, .. } = *sequence;
    match value {
        _ if value < min => Err(invalid(format!("{what} value ({value}) cannot be less than MINVALUE ({min})"))),
        _ if value > max => Err(invalid(format!("{what} value ({value}) cannot be greater than MAXVALUE ({max})"))),
        _ => Ok(()),
    }
}

impl Ddl<'_> {
    async fn new_sequence(
        &self,
        schema: Oid,
        name: String,
        ty: Type,
        options: &[&ast::DefElem],
    ) -> SqlResult<Sequence> {
        let oid = self.store.new_id().await?;
        let (storage, (min, max)) = (StorageId(oid.into()), limits(ty)?);
        let mut sequence = Sequence {
            oid,
            schema,
            name,
            storage,
            ty,
            start: 1,
            increment: 1,
            min,
            max,
            cycle: false,
            cache: 1,
            owner: None,
        };
        if let Some(restart) = configure(&mut sequence, options, true)? {
            check_within(&sequence, "RESTART", restart)?;
            self.store.set_value(&sequence, restart, false).await?;
        }
        Ok(sequence)
    }

    pub async fn create_sequence(&mut self, create: &ast::CreateSeqStmt) -> SqlResult<()> {
        let name = required(&create.sequence)?;
        let Some(schema) = self.claim_name(name, create.if_not_exists).await? else { return Ok(()) };
        let options = create.options.distinct_options()?;
        let mut sequence = self.new_sequence(schema, name.relname.clone(), Type::Int8, &options).await?;
        self.set_owner(&mut sequence, &options).await?;
        self.editor.put(sequence);
        Ok(())
    }

    /// Gives a serial or identity column a sequence of its own.
    pub async fn add_column_sequence(
        &mut self,
        table: &mut Table,
        slot: usize,
        options: &[ast::Node],
    ) -> SqlResult<()> {
        let options = options.distinct_options()?;
        let mut name = self.choose_name(table, &[slot], "seq");
        for option in &options {
            match (option.defname.as_str(), option.value()) {
                ("sequence_name", Some(NodeEnum::List(list))) => name = relation_name(&list.items)?.relname,
                ("as", _) => {
                    return Err(sql_error!(SYNTAX_ERROR, "conflicting or redundant options").at(option.location));
                }
                ("owned_by", _) => return Err(SqlError::unsupported("OWNED BY on an identity column")),
                _ => {}
            }
        }
        self.check_name_is_free(table.schema, &name)?;
        let column = &mut table.columns[slot];
        let sequence = self.new_sequence(table.schema, name, column.ty, &options).await?;
        (column.default, column.not_null) = (Some(ColumnDefault::Sequence(sequence.oid)), true);
        self.editor.put(Sequence { owner: Some((table.oid, slot)), ..sequence });
        Ok(())
    }

    /// Gives an identity column a sequence of its own that counts as `model` does.
    pub async fn copy_column_sequence(&mut self, table: &mut Table, slot: usize, model: Oid) -> SqlResult<()> {
        let (oid, name) = (self.store.new_id().await?, self.choose_name(table, &[slot], "seq"));
        let (schema, storage, owner) = (table.schema, StorageId(oid.into()), Some((table.oid, slot)));
        self.editor.put(Sequence { oid, schema, name, storage, owner, ..self.sequence_copy(model)? });
        table.columns[slot].default = Some(ColumnDefault::Sequence(oid));
        Ok(())
    }

    async fn set_owner(&self, sequence: &mut Sequence, options: &[&ast::DefElem]) -> SqlResult<()> {
        if options.iter().any(|option| option.defname == "sequence_name") {
            return Err(sql_error!(SYNTAX_ERROR, "invalid sequence option SEQUENCE NAME"));
        }
        let owned_by = options.iter().find(|option| option.defname == "owned_by").and_then(|option| option.value());
        let Some(NodeEnum::List(list)) = owned_by else { return Ok(()) };
        if let Some((table, slot)) = sequence.owner
            && self.table(table)?.columns[slot].identity.is_some()
        {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence"));
        }
        sequence.owner = match name_parts(&list.items)[..] {
            ["none"] => None,
            [] | [_] => {
                return Err(sql_error!(SYNTAX_ERROR, "invalid OWNED BY option")
                    .hint("Specify OWNED BY table.column or OWNED BY NONE."));
            }
            [ref table @ .., column] => {
                let table = self.resolve_table(&relation_name(&list.items[..table.len()])?)?;
                if table.schema != sequence.schema {
                    return Err(sql_error!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "sequence must be in same schema as table it is linked to"
                    ));
                }
                self.rely_on(&[table.oid]).await?;
                Some((table.oid, column_slot(&table, column)?))
            }
        };
        Ok(())
    }

    pub async fn alter_sequence(&mut self, alter: &ast::AlterSeqStmt) -> SqlResult<()> {
        match self.resolve_if_exists(required(&alter.sequence)?, alter.missing_ok)? {
            Some(Relation::Sequence(sequence)) => {
                self.change_sequence(sequence.oid, &alter.options.distinct_options()?).await
            }
            Some(other) => Err(wrong_kind(&other, "sequence")),
            None => Ok(()),
        }
    }

    async fn locked_sequence(&self, oid: Oid) -> SqlResult<Sequence> {
        self.lock(oid, Recall::Everyone).await?;
        self.sequence_copy(oid)
    }

    fn sequence_copy(&self, oid: Oid) -> SqlResult<Sequence> {
        let sequence = self.catalog().sequence(oid).map(|sequence| Sequence::clone(sequence));
        sequence.ok_or_else(|| SqlError::internal(format!("sequence {oid} is not in the catalog")))
    }

    pub async fn change_sequence(&mut self, oid: Oid, options: &[&ast::DefElem]) -> SqlResult<()> {
        let old = self.locked_sequence(oid).await?;
        let mut new = old.clone();
        let restart = configure(&mut new, options, false)?;
        self.set_owner(&mut new, options).await?;
        self.replace_sequence(&old, new, restart).await
    }

    pub async fn change_sequence_type(&mut self, oid: Oid, ty: Type) -> SqlResult<()> {
        let old = self.locked_sequence(oid).await?;
        let mut new = old.clone();
        set_type(&mut new, ty).and_then(|()| check(&new))?;
        self.replace_sequence(&old, new, None).await
    }

    pub async fn restart_sequence(&mut self, oid: Oid) -> SqlResult<()> {
        let old = self.locked_sequence(oid).await?;
        self.replace_sequence(&old, old.clone(), Some(old.start)).await
    }

    /// A sequence whose numbers change takes a new counter, so that a rollback finds the old one untouched.
    async fn replace_sequence(&mut self, old: &Sequence, mut new: Sequence, restart: Option<i64>) -> SqlResult<()> {
        if restart.is_some() || (Sequence { owner: old.owner, ..new.clone() }) != *old {
            let (value, is_called) = match restart {
                Some(value) => (value, false),
                None => self.store.sequence_state(old).await?,
            };
            check_within(&new, "RESTART", value)?;
            old.retire_counter(self.statement)?;
            new.storage = StorageId(self.store.new_id().await?.into());
            if (value, is_called) != (new.start, false) {
                self.store.set_value(&new, value, is_called).await?;
            }
        }
        self.editor.put(new);
        Ok(())
    }
}
