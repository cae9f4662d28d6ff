use weft_kv::{Key, Row, RowBuilder};

use crate::{Field, KeyOrder, Type, UserType, Value};

/// A value of a composite type, or an anonymous row.
#[derive(Clone, Debug)]
pub struct Record {
    ty: Type,
    values: Vec<Value>,
}

impl Record {
    /// `values` are those of the fields of `ty`, in order.
    pub fn new(ty: Type, values: Vec<Value>) -> Record {
        debug_assert_eq!(ty.fields().map(<[Field]>::len), Some(values.len()));
        Record { ty: ty.base(), values }
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    pub fn fields(&self) -> &'static [Field] {
        self.ty.fields().unwrap_or_default()
    }

    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// A row whose first cell is the definition of an anonymous type, and whose others are the fields by slot.
    pub(crate) fn to_cell(&self) -> Row {
        let (mut row, mut next_slot) = (RowBuilder::default(), 0);
        row.push(
            if let Type::User(user) = self.ty
                && user.is_anonymous()
            {
                Some(user.encoded())
            } else {
                None
            },
        );
        for (field, value) in self.fields().iter().zip(&self.values) {
            (next_slot..field.slot).for_each(|_| row.push(None));
            value.push_cell(&mut row);
            next_slot = field.slot + 1;
        }
        row.finish()
    }

    /// A field that was added after the cell was written is NULL.
    pub(crate) fn from_cell(ty: Type, cell: &[u8]) -> Option<Record> {
        let row = Row::from_encoded(cell.to_vec().into());
        let cells: Vec<_> = row.cells().collect();
        let (&definition, cells) = cells.split_first()?;
        let ty = definition.map_or(Some(ty), |definition| UserType::decode(definition).map(Type::User))?;
        let value = |field: &Field| Value::from_cell(field.ty, cells.get(usize::from(field.slot)).copied().flatten());
        Some(Record { ty, values: ty.fields()?.iter().map(value).collect::<Result<_, _>>().ok()? })
    }

    pub(crate) fn to_sortable(&self) -> Key {
        let mut key = Key::new();
        self.values.iter().for_each(|value| value.write_key(KeyOrder::ASC, &mut key));
        key
    }

    pub(crate) fn from_sortable(ty: Type, mut key: &[u8]) -> Option<Record> {
        let value = |field: &Field| match key {
            [] => Some(Value::Null),
            _ => Value::read_key(field.ty, KeyOrder::ASC, &mut key).ok(),
        };
        Some(Record { ty, values: ty.fields()?.iter().map(value).collect::<Option<_>>()? })
    }
}
