//! Functions and operators of the geometric types. Each is written once, over [`Figure`], and declared for the types
//! that PostgreSQL has it for.

mod convert;
mod plane;
mod relation;

use weft_types::{EPSILON, Encoding, Figure, Point, SqlError, SqlResult, Type, Value, sql_error};

use crate::Function;
use crate::declare::{Argument, Output, Typed};
use crate::registry::{Declarations, Name};

impl Typed for Figure {
    /// [`for_types`] says which.
    fn ty() -> Type {
        Type::Any
    }
}

impl<'a> Argument<'a> for Figure {
    fn take(args: &mut &'a [Value]) -> Option<Self> {
        if let Value::Encoded(encoding, bytes) = args.split_off_first()? {
            Figure::from_bytes(*encoding, bytes)
        } else {
            None
        }
    }
}

impl Output for Figure {
    fn into_value(self) -> Value {
        self.into()
    }
}

/// Declares `model` for each signature in a list such as `"box point, path point"`, whose types take the places of its
/// figures: first among the arguments, then the result. A result that is left out is of the first type.
fn for_types(all: &mut Declarations, names: &[impl Into<Name> + Copy], signatures: &str, model: Function) {
    for signature in signatures.split(", ") {
        let listed: Vec<Type> = signature.split(' ').filter_map(Type::from_name).collect();
        let mut types = listed.iter().copied();
        let mut settle = |own: Type| if own == Type::Any { types.next().unwrap_or(listed[0]) } else { own };
        let (args, returns) = (model.args.iter().map(|&own| settle(own)).collect(), settle(model.returns));
        all.add(&Vec::from_iter(names.iter().map(|&name| name.into())), Function { args, returns, ..model.clone() });
    }
}

fn is_close(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() <= EPSILON
}

pub(crate) fn declare(all: &mut Declarations) {
    const MOVED: &str = "point, box, path, circle";
    convert::declare(all);
    relation::declare(all);
    for_types(
        all,
        &["+"],
        MOVED,
        function!(scalar (a: Figure, by: Point) -> Figure = mapped(a, 1.0, |p| Point { x: p.x + by.x, y: p.y + by.y })),
    );
    for_types(
        all,
        &["-"],
        MOVED,
        function!(scalar (a: Figure, by: Point) -> Figure = mapped(a, 1.0, |p| Point { x: p.x - by.x, y: p.y - by.y })),
    );
    for_types(
        all,
        &["*"],
        MOVED,
        function!(scalar (a: Figure, by: Point) -> Figure =
        mapped(a, plane::hypot(by.x, by.y), |p| Point { x: p.x * by.x - p.y * by.y, y: p.x * by.y + p.y * by.x })),
    );
    for_types(all, &["/"], MOVED, function!(scalar (a: Figure, by: Point) -> Figure = divided(a, by)?));
    for_types(all, &["+"], "path", function!(scalar (a: Figure, b: Figure) -> Option<Figure> = joined(&a, &b)));
    for_types(all, &["area"], "box, path, circle", function!(scalar (a: Figure) -> Option<f64> = area(&a)));
    for_types(all, &["@-@", "length"], "lseg, path", function!(scalar (a: Figure) -> f64 = plane::length(&a)));
    for_types(all, &["#", "npoints"], "path, polygon", function!(scalar (a: Figure) -> i32 = a.points().len() as i32));
    for_types(all, &["radius"], "circle", function!(scalar (a: Figure) -> f64 = plane::radius(&a)));
    for_types(all, &["diameter"], "circle", function!(scalar (a: Figure) -> f64 = 2.0 * plane::radius(&a)));
    for_types(all, &["width"], "box", function!(scalar (a: Figure) -> f64 = plane::extent(&a).x));
    for_types(all, &["height"], "box", function!(scalar (a: Figure) -> f64 = plane::extent(&a).y));
    for_types(all, &["isclosed"], "path", function!(scalar (a: Figure) -> bool = !plane::is_open(&a)));
    for_types(all, &["isopen"], "path", function!(scalar (a: Figure) -> bool = plane::is_open(&a)));
    for_types(
        all,
        &["pclose"],
        "path",
        function!(scalar (a: Figure) -> Figure = Figure::Path { is_closed: true, points: a.points().into() }),
    );
    for_types(
        all,
        &["popen"],
        "path",
        function!(scalar (a: Figure) -> Figure = Figure::Path { is_closed: false, points: a.points().into() }),
    );
    for_types(
        all,
        &["fixed subscript"],
        "box, lseg",
        function!(scalar (a: Figure, at: i32) -> Option<Point> = a.points().get(at as usize).copied()),
    );
    for_types(
        all,
        &["fixed subscript"],
        "point, line",
        function!(scalar (a: Figure, at: i32) -> Option<f64> = match a {
            Figure::Line(factors) => factors.get(at as usize).copied(),
            _ => [a.points()[0].x, a.points()[0].y].get(at as usize).copied(),
        }),
    );
    declare! { all;
        scalar ["slope"] (a: Point, b: Point) -> f64 = plane::slope(&Figure::Segment([a, b]));
        scalar ["with fixed subscript"] (point: Point, at: i32, value: Option<f64>) -> Point = match (at, value) {
            (0, Some(x)) => Point { x, ..point },
            (1, Some(y)) => Point { y, ..point },
            (_, None) => point,
            _ => return Err(sql_error!(ARRAY_SUBSCRIPT_ERROR, "array subscript out of range")),
        };
    }
}

/// `scale` is what `map` does to lengths.
fn mapped(figure: Figure, scale: f64, map: impl Fn(Point) -> Point) -> Figure {
    match figure {
        Figure::Point(point) => Figure::Point(map(point)),
        Figure::Box([a, b]) => Figure::rectangle(map(a), map(b)),
        Figure::Circle(center, radius) => Figure::Circle(map(center), radius * scale),
        Figure::Path { is_closed, points } => Figure::Path { is_closed, points: points.into_iter().map(map).collect() },
        other => other,
    }
}

fn divided(figure: Figure, by: Point) -> SqlResult<Figure> {
    let norm = Some(by.x * by.x + by.y * by.y).filter(|&norm| norm != 0.0).ok_or_else(SqlError::division_by_zero)?;
    Ok(mapped(figure, 1.0 / plane::hypot(by.x, by.y), |p| Point {
        x: (p.x * by.x + p.y * by.y) / norm,
        y: (p.y * by.x - p.x * by.y) / norm,
    }))
}

fn joined(first: &Figure, second: &Figure) -> Option<Figure> {
    let points = [first.points(), second.points()].concat();
    (plane::is_open(first) && plane::is_open(second)).then_some(Figure::Path { is_closed: false, points })
}

/// `None` for an open path.
fn area(figure: &Figure) -> Option<f64> {
    match figure.encoding() {
        Encoding::Box => Some(plane::extent(figure).x * plane::extent(figure).y),
        Encoding::Circle => Some(plane::radius(figure).powi(2) * std::f64::consts::PI),
        _ if plane::is_open(figure) => None,
        _ => Some(plane::edges(figure).iter().map(|[a, b]| a.x * b.y - a.y * b.x).sum::<f64>().abs() / 2.0),
    }
}
