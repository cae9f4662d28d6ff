//! Creates and alters sequences.

use weft_catalog::{AclKind, ColumnDefault, Meta, OnCommit, Persistence, Relation, Sequence, Table};
use weft_kv::StorageId;
use weft_parser::{BIT_REVERSED, NodeEnum, OptionList, OptionValue, ast, name_parts};
use weft_txn::Recall;
use weft_types::{Oid, SqlError, SqlResult, SqlState, Style, Type, Value, sql_error};

use crate::ddl::{Ddl, fail, required, wrong_kind};
use crate::names::relation_name;

fn invalid(message: String) -> SqlError {
    SqlError::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

fn sequence_persistence(table: &Table) -> Persistence {
    if table.persistence.is_temporary() { Persistence::Temporary(OnCommit::PreserveRows) } else { table.persistence }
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
fn configure(
    sequence: &mut Sequence,
    options: &[&ast::DefElem],
    ty: Option<Type>,
    is_new: bool,
) -> SqlResult<Option<i64>> {
    let find = |name: &str| options.iter().find(|option| option.defname == name);
    // The inner `None` asks for the default.
    let setting =
        |name| find(name).map(|option| number(option)).transpose().map(|given| given.or(is_new.then_some(None)));
    ty.map_or(Ok(()), |ty| set_type(sequence, ty))?;
    sequence.is_bit_reversed |= find(BIT_REVERSED).is_some();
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
        _ if sequence.is_bit_reversed && (ty != Type::Int8 || min < 1) => {
            "a bit-reversed sequence must be of type bigint and count from 1 or more".into()
        }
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
    fn named_type(&self, options: &[&ast::DefElem]) -> SqlResult<Option<Type>> {
        match options.iter().find(|option| option.defname == "as").and_then(|option| option.value()) {
            Some(NodeEnum::TypeName(name)) => Ok(Some(self.resolve_type(name)?.0)),
            _ => Ok(None),
        }
    }

    async fn new_sequence(
        &self,
        (schema, persistence): (Oid, Persistence),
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
            meta: self.new_meta(AclKind::Sequence, schema),
            persistence,
            storage,
            ty,
            start: 1,
            increment: 1,
            min,
            max,
            cycle: false,
            cache: 1,
            is_bit_reversed: false,
            owned_by: None,
        };
        if let Some(restart) = configure(&mut sequence, options, self.named_type(options)?, true)? {
            check_within(&sequence, "RESTART", restart)?;
            self.store.set_value(&sequence, restart, false).await?;
        }
        Ok(sequence)
    }

    pub async fn create_sequence(&mut self, create: &ast::CreateSeqStmt) -> SqlResult<()> {
        let name = required(&create.sequence)?;
        let Some(place) = self.claim_name(name, create.if_not_exists).await? else { return Ok(()) };
        let options = create.options.distinct_options()?;
        let mut sequence = self.new_sequence(place, name.relname.clone(), Type::Int8, &options).await?;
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
        let (mut name, mut persistence) = (self.choose_name(table, &[slot], "seq"), sequence_persistence(table));
        for option in &options {
            match (option.defname.as_str(), option.value()) {
                ("sequence_name", Some(NodeEnum::List(list))) => name = relation_name(&list.items)?.relname,
                ("as", _) => {
                    return Err(sql_error!(SYNTAX_ERROR, "conflicting or redundant options").at(option.location));
                }
                ("logged" | "unlogged", _) if persistence.is_temporary() => {
                    fail!(INVALID_TABLE_DEFINITION, "cannot set logged status of a temporary sequence")
                }
                ("logged", _) => persistence = Persistence::Permanent,
                ("unlogged", _) => persistence = Persistence::Unlogged,
                ("owned_by", _) => return Err(SqlError::unsupported("OWNED BY on an identity column")),
                _ => {}
            }
        }
        self.check_name_is_free(table.schema, &name)?;
        let column = &mut table.columns[slot];
        let sequence = self.new_sequence((table.schema, persistence), name, column.ty, &options).await?;
        column.default = Some(ColumnDefault::Sequence(sequence.oid));
        if column.identity.is_none() {
            column.default_oid = self.new_id().await?;
        }
        let meta = Meta { owner: table.meta.owner, ..sequence.meta.clone() };
        self.editor.put(Sequence { owned_by: Some((table.oid, slot)), meta, ..sequence });
        Ok(())
    }

    /// Gives an identity column a sequence of its own that counts as `model` does.
    pub async fn copy_column_sequence(&mut self, table: &mut Table, slot: usize, model: Oid) -> SqlResult<()> {
        let (oid, name) = (self.store.new_id().await?, self.choose_name(table, &[slot], "seq"));
        let (schema, storage, owned_by) = (table.schema, StorageId(oid.into()), Some((table.oid, slot)));
        let (meta, persistence) = (self.new_meta(AclKind::Sequence, schema), sequence_persistence(table));
        self.editor.put(Sequence {
            oid,
            schema,
            name,
            meta,
            persistence,
            storage,
            owned_by,
            ..self.sequence_copy(model)?
        });
        table.columns[slot].default = Some(ColumnDefault::Sequence(oid));
        Ok(())
    }

    async fn set_owner(&self, sequence: &mut Sequence, options: &[&ast::DefElem]) -> SqlResult<()> {
        if options.iter().any(|option| option.defname == "sequence_name") {
            return Err(sql_error!(SYNTAX_ERROR, "invalid sequence option SEQUENCE NAME"));
        }
        let owned_by = options.iter().find(|option| option.defname == "owned_by").and_then(|option| option.value());
        let Some(NodeEnum::List(list)) = owned_by else { return Ok(()) };
        if let Some((table, slot)) = sequence.owned_by
            && self.object(table)?.columns()[slot].identity.is_some()
        {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence"));
        }
        sequence.owned_by = match name_parts(&list.items)[..] {
            ["none"] => None,
            [] | [_] => {
                return Err(sql_error!(SYNTAX_ERROR, "invalid OWNED BY option")
                    .hint("Specify OWNED BY table.column or OWNED BY NONE."));
            }
            [ref table @ .., column] => {
                let table = self.resolve(&relation_name(&list.items[..table.len()])?)?;
                if !matches!(table.kind(), "table" | "view") || matches!(table, Relation::System(_)) {
                    fail!(WRONG_OBJECT_TYPE, "sequence cannot be owned by relation \"{}\"", table.name());
                } else if self.object(table.oid())?.meta().owner != sequence.meta.owner {
                    fail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "sequence must have same owner as table it is linked to");
                } else if table.schema() != sequence.schema {
                    return Err(sql_error!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "sequence must be in same schema as table it is linked to"
                    ));
                }
                self.locate_part(ast::ObjectType::ObjectColumn, &table, column)?.slot.map(|slot| (table.oid(), slot))
            }
        };
        Ok(())
    }

    pub async fn alter_sequence(&mut self, alter: &ast::AlterSeqStmt) -> SqlResult<()> {
        match self.if_exists(self.resolve(required(&alter.sequence)?), alter.missing_ok)? {
            Some(Relation::Sequence(sequence)) => {
                self.require_owner(sequence.oid)?;
                self.change_sequence(sequence.oid, &alter.options.distinct_options()?).await
            }
            Some(other) => Err(wrong_kind(&other, "sequence")),
            None => Ok(()),
        }
    }

    pub async fn locked_sequence(&self, oid: Oid) -> SqlResult<Sequence> {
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
        let restart = configure(&mut new, options, self.named_type(options)?, false)?;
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
        if restart.is_some() || (Sequence { owned_by: old.owned_by, ..new.clone() }) != *old {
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
