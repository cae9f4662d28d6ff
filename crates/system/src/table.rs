//! Builds the rows of a relation by column name.

use foldhash::HashMap;
use weft_catalog::SystemView;
use weft_types::{Array, Oid, TimestampTz, Type, Value};

/// Named values for [`Table::push`]. Several of these may make up one row.
macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        $crate::table::Row(vec![$((stringify!($column), $crate::table::Cell::into_value($value))),*])
    };
}

#[derive(Clone, Default)]
pub(crate) struct Row(pub Vec<(&'static str, Value)>);

impl std::ops::Add for Row {
    type Output = Row;

    fn add(mut self, more: Row) -> Row {
        self.0.extend(more.0);
        self
    }
}

pub(crate) struct Table {
    columns: HashMap<&'static str, (usize, Type)>,
    blank: Vec<Value>,
    pub values: Vec<Value>,
}

impl Table {
    /// A column that a row does not name is NULL, or zero if it is `NOT NULL` or counts something.
    pub fn new(view: &'static SystemView) -> Table {
        let is_statistics = view.name.starts_with("pg_stat") && view.name != "pg_stat_activity";
        let blank = |(slot, &(_, ty)): (usize, &(&str, Type))| match ty {
            _ if !(view.not_null.contains(&slot) || is_statistics && ty == Type::Int8) => Value::Null,
            Type::Bool => false.into(),
            Type::Name | Type::Text => "".into(),
            Type::Bytea => Vec::<u8>::new().into(),
            _ if ty.element().is_some() => convert(Vec::<i64>::new().into_value(), ty),
            _ => convert(Value::Int8(0), ty),
        };
        let columns = view.columns.iter().enumerate().map(|(slot, &(name, ty))| (name, (slot, ty))).collect();
        Table { columns, blank: view.columns.iter().enumerate().map(blank).collect(), values: Vec::new() }
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    pub fn push(&mut self, row: Row) {
        let start = self.values.len();
        self.values.extend_from_slice(&self.blank);
        for (name, value) in row.0 {
            let &(slot, ty) = self.columns.get(name).unwrap_or_else(|| panic!("the relation has a column {name}"));
            self.values[start + slot] = convert(value, ty);
        }
    }

    /// Like [`Table::push`], for relations that have only some of the row's columns.
    pub fn push_known(&mut self, mut row: Row) {
        row.0.retain(|(name, _)| self.has(name));
        self.push(row);
    }
}

/// Rows give every number as a `bigint` and every list as an array, whatever the column's type.
fn convert(value: Value, ty: Type) -> Value {
    match (value, ty) {
        (Value::Int8(number), Type::Int2) => Value::Int2(number as i16),
        (Value::Int8(number), Type::Int4) => Value::Int4(number as i32),
        (Value::Int8(number), Type::Oid | Type::Xid) => Value::Oid(number as Oid),
        (Value::Int8(number), Type::Float4) => Value::Float4(number as f32),
        (Value::Int8(number), Type::Float8) => Value::Float8(number as f64),
        (Value::Int8(number), Type::Char) => Value::Char(number as u8),
        (Value::Int8(number), Type::Varchar | Type::Text) => number.to_string().into(),
        (Value::Int8(number), _) if let Some(kind) = ty.reg_kind() => Value::Reg(kind, number as Oid),
        (Value::Bool(truth), Type::Varchar) => if truth { "YES" } else { "NO" }.into(),
        (Value::Array(array), _) => {
            let values = array.values().iter().map(|value| convert(value.clone(), ty.scalar())).collect();
            if matches!(ty, Type::Array(_)) {
                Array::new(ty.scalar(), values)
            } else {
                Array::vector(ty.scalar(), values)
            }
            .into()
        }
        (value, _) => value,
    }
}

pub(crate) trait Cell {
    fn into_value(self) -> Value;
}

macro_rules! cells {
    ($($ty:ty),* => $convert:expr) => {$(
        impl Cell for $ty {
            fn into_value(self) -> Value {
                let convert: fn($ty) -> Value = $convert;
                convert(self)
            }
        }
    )*};
}

cells!(i16, u16, i32, u32, u64, usize, u8 => |number| Value::Int8(number as i64));
cells!(bool, i64, f32, &str, String, TimestampTz => |value| value.into());
cells!(Value => |value| value);
cells!(&String => |text| text.as_str().into());
cells!(char => |letter| Value::Char(letter as u8));
cells!(Type => |ty| ty.oid().into_value());

impl<T: Cell> Cell for Option<T> {
    fn into_value(self) -> Value {
        self.map_or(Value::Null, T::into_value)
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn into_value(self) -> Value {
        Array::new(Type::Text, self.into_iter().map(T::into_value).collect()).into()
    }
}

/// NULL in place of an empty list.
pub(crate) fn some<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

/// Options and settings, as `name=value`.
pub(crate) fn options(options: &[(String, String)]) -> Option<Vec<String>> {
    some(options.iter().map(|(name, value)| format!("{name}={value}")))
}
