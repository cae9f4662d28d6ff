use weft_catalog::{ColumnState, Index, Table};
use weft_kv::{Cell, Columns, Page, Row};
use weft_types::{SqlResult, Type, Value};

/// Reads chosen columns of a table from the rows of one of its indexes.
#[derive(Clone, Debug)]
pub struct Decoder {
    /// In the order of their cells, so that a row is walked once.
    fields: Vec<Field>,
    width: usize,
    columns: Columns,
}

#[derive(Clone, Debug)]
struct Field {
    cell: usize,
    output: usize,
    ty: Type,
    missing: Option<Vec<u8>>,
}

impl Decoder {
    /// Gives values in the order of `slots`, with NULL for a dropped column.
    ///
    /// # Panics
    /// If `index` does not cover one of them.
    pub fn new(table: &Table, index: &Index, slots: &[usize]) -> Decoder {
        let live = slots.iter().enumerate().filter(|&(_, &slot)| table.columns[slot].state != ColumnState::Dropped);
        let fields = live.map(|(output, &slot)| {
            let (cell, column) = (index.cell_of(slot).expect("the index covers the column"), &table.columns[slot]);
            Field { cell, output, ty: column.ty, missing: column.missing.clone() }
        });
        let mut fields: Vec<_> = fields.collect();
        fields.sort_by_key(|field| field.cell);
        Decoder { columns: Columns::of(fields.iter().map(|field| field.cell)), width: slots.len(), fields }
    }

    /// Gives a table's rows whole, by slot.
    pub fn whole(table: &Table) -> Decoder {
        Decoder::new(table, &table.primary, &Vec::from_iter(0..table.columns.len()))
    }

    /// Gives NULL in the other positions.
    pub(crate) fn keeping(mut self, is_kept: impl Fn(usize) -> bool) -> Decoder {
        self.fields.retain(|field| is_kept(field.output));
        Decoder { columns: Columns::of(self.fields.iter().map(|field| field.cell)), ..self }
    }

    /// The cells that a read must ask for.
    #[inline]
    pub fn columns(&self) -> Columns {
        self.columns
    }

    /// Appends the values to `out`.
    #[inline]
    pub fn decode_row(&self, row: &Row, out: &mut Vec<Value>) -> SqlResult<()> {
        let (mut cells, mut passed, mut current) = (row.cells(), 0, None);
        self.decode(out, |wanted| {
            if wanted >= passed {
                (current, passed) = (cells.nth(wanted - passed), wanted + 1);
            }
            current.map_or(Cell::Absent, |cell| cell.map_or(Cell::Null, Cell::Value))
        })
    }

    /// Appends the values to `out`.
    #[inline]
    pub fn decode_page_row(&self, page: &Page, row: usize, out: &mut Vec<Value>) -> SqlResult<()> {
        self.decode(out, |cell| page.cell(row, cell))
    }

    pub fn values(&self, row: &Row) -> SqlResult<Vec<Value>> {
        let mut values = Vec::with_capacity(self.width);
        self.decode_row(row, &mut values).map(|()| values)
    }

    #[inline]
    fn decode<'a>(&self, out: &mut Vec<Value>, mut cell_at: impl FnMut(usize) -> Cell<'a>) -> SqlResult<()> {
        let start = out.len();
        out.resize_with(start + self.width, Value::default);
        for field in &self.fields {
            let cell = match cell_at(field.cell) {
                Cell::Value(bytes) => Some(bytes),
                Cell::Null => continue,
                Cell::Absent => field.missing.as_deref(),
            };
            out[start + field.output] = Value::from_cell(field.ty, cell)?;
        }
        Ok(())
    }
}
