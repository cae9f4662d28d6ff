//! Ranges and multiranges. Both are kept in a canonical form, so that equal sets of values are equal.

use std::cmp::Ordering;

use weft_kv::{Key, Row, RowBuilder};

use crate::{Date, KeyOrder, SqlResult, Type, Value, sql_error};

/// A place between values: the start or end of a range. Edges sort by place, whichever end they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Edge {
    First,
    At(Value, Side),
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Before,
    After,
}

/// A stretch of values that is not empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub start: Edge,
    pub end: Edge,
}

/// A value of a range type, which has at most one span, or of a multirange type. The spans rise and do not touch.
#[derive(Clone, Debug)]
pub struct Ranges {
    ty: Type,
    spans: Vec<Span>,
}

impl Edge {
    /// A NULL bound is no bound.
    pub fn lower(bound: Value, is_inclusive: bool) -> Edge {
        if bound.is_null() {
            Edge::First
        } else {
            Edge::At(bound, if is_inclusive { Side::Before } else { Side::After })
        }
    }

    pub fn upper(bound: Value, is_inclusive: bool) -> Edge {
        if bound.is_null() {
            Edge::Last
        } else {
            Edge::At(bound, if is_inclusive { Side::After } else { Side::Before })
        }
    }

    pub fn bound(&self) -> Option<&Value> {
        if let Edge::At(value, _) = self { Some(value) } else { None }
    }

    pub fn side(&self) -> Option<Side> {
        if let Edge::At(_, side) = *self { Some(side) } else { None }
    }

    /// Where values are discrete, the place after one is named as the place before the next.
    fn canonical(self, range: Type) -> SqlResult<Edge> {
        let Edge::At(value, Side::After) = &self else { return Ok(self) };
        let next = match (range, value) {
            (Type::Int4Range, Value::Int4(n)) => n.checked_add(1).ok_or_else(|| Type::Int4.out_of_range())?.into(),
            (Type::Int8Range, Value::Int8(n)) => n.checked_add(1).ok_or_else(|| Type::Int8.out_of_range())?.into(),
            (Type::DateRange, Value::Date(date)) if date.is_finite() => Date::new(i64::from(date.0) + 1)?.into(),
            _ => return Ok(self),
        };
        Ok(Edge::At(next, Side::Before))
    }

    fn tag(&self) -> u8 {
        match self {
            Edge::First => 0,
            Edge::At(_, side) => 1 + *side as u8,
            Edge::Last => 3,
        }
    }

    fn from_tag(tag: u8, bound: Value) -> Edge {
        match tag {
            0 => Edge::First,
            1 => Edge::At(bound, Side::Before),
            2 => Edge::At(bound, Side::After),
            _ => Edge::Last,
        }
    }
}

impl Span {
    pub fn contains(&self, value: &Value) -> bool {
        self.start <= Edge::At(value.clone(), Side::Before) && Edge::At(value.clone(), Side::After) <= self.end
    }

    pub fn intersection(&self, other: &Span) -> Option<Span> {
        let (start, end) = ((&other.start).max(&self.start), (&self.end).min(&other.end));
        (start < end).then(|| Span { start: start.clone(), end: end.clone() })
    }
}

impl Ranges {
    /// A value of a range type.
    pub fn between(ty: Type, start: Edge, end: Edge) -> SqlResult<Ranges> {
        if start.bound().zip(end.bound()).is_some_and(|(lower, upper)| lower > upper) {
            return Err(sql_error!(
                DATA_EXCEPTION,
                "range lower bound must be less than or equal to range upper bound"
            ));
        }
        if start >= end {
            return Ok(Ranges::new(ty, []));
        }
        let (start, end) = (start.canonical(ty)?, end.canonical(ty)?);
        Ok(Ranges::new(ty, (start < end).then_some(Span { start, end })))
    }

    /// The union of canonical spans.
    pub fn new(ty: Type, spans: impl IntoIterator<Item = Span>) -> Ranges {
        let mut spans: Vec<_> = spans.into_iter().collect();
        spans.sort();
        spans.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches && later.end > earlier.end {
                earlier.end = later.end.clone();
            }
            touches
        });
        Ranges { ty, spans }
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// From the first span's start to the last one's end.
    pub fn hull(&self) -> Option<Span> {
        Some(Span { start: self.spans.first()?.start.clone(), end: self.spans.last()?.end.clone() })
    }

    pub(crate) fn edges(&self) -> impl Iterator<Item = &Edge> {
        self.spans.iter().flat_map(|span| [&span.start, &span.end])
    }

    fn from_edges(ty: Type, edges: Vec<Edge>) -> Ranges {
        let span = |[start, end]: &[Edge; 2]| Span { start: start.clone(), end: end.clone() };
        Ranges { ty, spans: edges.as_chunks().0.iter().map(span).collect() }
    }

    /// A row whose first cell has a tag for each edge, and whose others are the bounds.
    pub(crate) fn to_cell(&self) -> Row {
        let mut row = RowBuilder::default();
        row.push(Some(&self.edges().map(Edge::tag).collect::<Vec<_>>()));
        self.edges().for_each(|edge| edge.bound().unwrap_or(&Value::Null).push_cell(&mut row));
        row.finish()
    }

    pub(crate) fn from_cell(ty: Type, cell: &[u8]) -> Option<Ranges> {
        let (row, subtype) = (Row::from_encoded(cell.to_vec().into()), ty.range().unwrap_or(ty).subtype()?);
        let mut cells = row.cells();
        let edge = |(&tag, cell)| Some(Edge::from_tag(tag, Value::from_cell(subtype, cell).ok()?));
        Some(Ranges::from_edges(ty, cells.next()??.iter().zip(cells).map(edge).collect::<Option<_>>()?))
    }

    /// For each edge, its bound and its tag. A missing bound is a NULL that sorts first or last.
    pub(crate) fn to_sortable(&self) -> Key {
        let mut key = Key::new();
        for edge in self.edges() {
            let order = KeyOrder { descending: false, nulls_first: *edge == Edge::First };
            edge.bound().unwrap_or(&Value::Null).write_key(order, &mut key);
            key.push(edge.tag());
        }
        key
    }

    pub(crate) fn from_sortable(ty: Type, mut key: &[u8]) -> Option<Ranges> {
        let (mut edges, subtype) = (Vec::new(), ty.range().unwrap_or(ty).subtype()?);
        while !key.is_empty() {
            let bound = Value::read_key(subtype, KeyOrder::ASC, &mut key).ok()?;
            edges.push(Edge::from_tag(*key.split_off_first()?, bound));
        }
        Some(Ranges::from_edges(ty, edges))
    }

    pub(crate) fn compare(&self, other: &Ranges) -> Ordering {
        self.spans.cmp(&other.spans)
    }
}
