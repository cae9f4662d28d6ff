//! The geometric types. Each is held as its binary form of the protocol.

use crate::io::{invalid_syntax, trim};
use crate::{Encoding, SqlResult, SqlState, Style, Type, Value, sql_error};

/// Coordinates this close are the same.
pub const EPSILON: f64 = 1e-6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Figure {
    Point(Point),
    Segment([Point; 2]),
    /// The A, B and C of Ax + By + C = 0.
    Line([f64; 3]),
    /// Its upper right corner, then its lower left one.
    Box([Point; 2]),
    Path {
        is_closed: bool,
        points: Vec<Point>,
    },
    Polygon(Vec<Point>),
    Circle(Point, f64),
}

fn points(numbers: &[f64]) -> Vec<Point> {
    numbers.as_chunks().0.iter().map(|&[x, y]| Point { x, y }).collect()
}

impl Point {
    pub fn from_bytes(bytes: &[u8]) -> Point {
        Figure::from_bytes(Encoding::Point, bytes).and_then(|own| own.points().first().copied()).unwrap_or_default()
    }

    pub fn is_at(self, other: Point) -> bool {
        let is_close = |a: f64, b: f64| a == b || (a - b).abs() <= EPSILON || (a.is_nan() && b.is_nan());
        is_close(self.x, other.x) && is_close(self.y, other.y)
    }
}

impl Figure {
    pub fn rectangle(a: Point, b: Point) -> Figure {
        let ordered = |a: f64, b: f64| if Value::Float8(a) < Value::Float8(b) { [b, a] } else { [a, b] };
        let (xs, ys) = (ordered(a.x, b.x), ordered(a.y, b.y));
        Figure::Box([0, 1].map(|corner| Point { x: xs[corner], y: ys[corner] }))
    }

    /// `None` if the points are the same.
    pub fn line_through(a: Point, b: Point) -> Option<Figure> {
        let slope = (a.y - b.y) / (a.x - b.x);
        Some(Figure::Line(match () {
            _ if a.is_at(b) => return None,
            _ if (a.x - b.x).abs() <= EPSILON || slope.is_infinite() => [-1.0, 0.0, a.x],
            _ if (a.y - b.y).abs() <= EPSILON => [0.0, -1.0, a.y],
            _ => [slope, -1.0, a.y - slope * a.x + 0.0],
        }))
    }

    pub fn encoding(&self) -> Encoding {
        match self {
            Figure::Point(_) => Encoding::Point,
            Figure::Segment(_) => Encoding::Lseg,
            Figure::Line(_) => Encoding::Line,
            Figure::Box(_) => Encoding::Box,
            Figure::Path { .. } => Encoding::Path,
            Figure::Polygon(_) => Encoding::Polygon,
            Figure::Circle(..) => Encoding::Circle,
        }
    }

    /// Those that it is written with.
    pub fn points(&self) -> &[Point] {
        match self {
            Figure::Point(point) | Figure::Circle(point, _) => std::slice::from_ref(point),
            Figure::Segment(points) | Figure::Box(points) => points,
            Figure::Path { points, .. } | Figure::Polygon(points) => points,
            Figure::Line(_) => &[],
        }
    }

    fn from_numbers(encoding: Encoding, numbers: &[f64], is_closed: bool) -> Option<Figure> {
        let is_list = !numbers.is_empty() && numbers.len().is_multiple_of(2);
        Some(match (encoding, numbers, &points(numbers)[..]) {
            (Encoding::Point, [_, _], &[point]) => Figure::Point(point),
            (Encoding::Lseg, [_, _, _, _], &[a, b]) => Figure::Segment([a, b]),
            (Encoding::Box, [_, _, _, _], &[a, b]) => Figure::rectangle(a, b),
            (Encoding::Line, [_, _, _, _], &[a, b]) => Figure::line_through(a, b)?,
            (Encoding::Line, &[a, b, c], _) if !(a.abs() <= EPSILON && b.abs() <= EPSILON) => Figure::Line([a, b, c]),
            (Encoding::Circle, &[_, _, radius], &[center]) if radius >= 0.0 || radius.is_nan() => {
                Figure::Circle(center, radius)
            }
            (Encoding::Path, _, points) if is_list => Figure::Path { is_closed, points: points.into() },
            (Encoding::Polygon, _, points) if is_list => Figure::Polygon(points.into()),
            _ => return None,
        })
    }

    pub fn from_bytes(encoding: Encoding, bytes: &[u8]) -> Option<Figure> {
        let (header, rest) = bytes.split_at_checked(match encoding {
            Encoding::Path => 5,
            Encoding::Polygon => 4,
            _ => 0,
        })?;
        let (numbers, []) = rest.as_chunks() else { return None };
        let numbers: Vec<f64> = numbers.iter().map(|&bytes| f64::from_be_bytes(bytes)).collect();
        let count = header.last_chunk().map(|&count| u32::from_be_bytes(count) as usize);
        Figure::from_numbers(encoding, &numbers, header.first() != Some(&0))
            .filter(|own| count.is_none_or(|count| count == own.points().len()))
    }

    /// Any number of the usual brackets may be left out, as long as those that are there match.
    pub(super) fn parse(encoding: Encoding, text: &str) -> SqlResult<Figure> {
        let invalid = || invalid_syntax(encoding.ty(), text);
        let outer: &[char] = match encoding {
            Encoding::Lseg | Encoding::Path => &['['],
            Encoding::Line => &['[', '{'],
            Encoding::Circle => &['<'],
            _ => &[],
        };
        let (first, body) = match (trim(text).chars().next(), trim(text).chars().next_back()) {
            (Some(first), Some(last)) if outer.contains(&first) && last as u32 == first as u32 + 2 => {
                (first, &trim(text)[1..trim(text).len() - 1])
            }
            _ => ('(', text),
        };
        let (mut numbers, mut depth, most) =
            (Vec::new(), 0usize, if first == '(' && encoding != Encoding::Point { 2 } else { 1 });
        for item in body.split(',') {
            let number = item.trim_start_matches(|c: char| c == '(' || c.is_ascii_whitespace());
            let number = number.trim_end_matches(|c: char| c == ')' || c.is_ascii_whitespace());
            let [opened, closed] = ['(', ')'].map(|bracket| item.matches(bracket).count());
            // A point's brackets open before its x and close after its y.
            let is_misplaced =
                if numbers.len() % 2 == 0 { closed > 0 && encoding != Encoding::Circle } else { opened > 0 };
            depth = (depth + opened)
                .checked_sub(closed)
                .filter(|_| !is_misplaced && depth + opened <= most)
                .ok_or_else(invalid)?;
            numbers.push(match Value::parse(Type::Float8, number, &Style::default()) {
                Err(error) if error.state == SqlState::INVALID_TEXT_REPRESENTATION => return Err(invalid()),
                parsed => parsed?.as_f64().unwrap_or_default(),
            });
        }
        let is_whole = depth == 0 && (encoding != Encoding::Line || (first == '{') == (numbers.len() == 3));
        match Figure::from_numbers(encoding, &numbers, first != '[').filter(|_| is_whole) {
            None if is_whole && encoding == Encoding::Line && matches!(numbers.len(), 3 | 4) => {
                let rule = if first == '{' { "A and B cannot both be zero" } else { "must be two distinct points" };
                Err(sql_error!(INVALID_TEXT_REPRESENTATION, "invalid line specification: {rule}"))
            }
            figure => figure.ok_or_else(invalid),
        }
    }

    pub(super) fn to_text(&self, style: &Style) -> String {
        let number = |number: f64| Value::Float8(number).to_text(style);
        let list: Vec<_> = self.points().iter().map(|own| format!("({},{})", number(own.x), number(own.y))).collect();
        let list = list.join(",");
        match self {
            Figure::Point(_) | Figure::Box(_) => list,
            Figure::Segment(_) | Figure::Path { is_closed: false, .. } => format!("[{list}]"),
            Figure::Path { .. } | Figure::Polygon(_) => format!("({list})"),
            Figure::Line(factors) => format!("{{{}}}", factors.map(number).join(",")),
            Figure::Circle(_, radius) => format!("<{list},{}>", number(*radius)),
        }
    }
}

impl From<Figure> for Value {
    fn from(figure: Figure) -> Value {
        let count = (figure.points().len() as u32).to_be_bytes();
        let (mut bytes, last) = match &figure {
            Figure::Path { is_closed, .. } => ([&[u8::from(*is_closed)][..], &count].concat(), &[][..]),
            Figure::Polygon(_) => (count.to_vec(), &[][..]),
            Figure::Line(factors) => (Vec::new(), &factors[..]),
            Figure::Circle(_, radius) => (Vec::new(), std::slice::from_ref(radius)),
            _ => (Vec::new(), &[][..]),
        };
        let numbers = figure.points().iter().flat_map(|point| [point.x, point.y]).chain(last.iter().copied());
        bytes.extend(numbers.flat_map(f64::to_be_bytes));
        figure.encoding().value(&bytes)
    }
}

impl From<Point> for Value {
    fn from(point: Point) -> Value {
        Figure::Point(point).into()
    }
}
