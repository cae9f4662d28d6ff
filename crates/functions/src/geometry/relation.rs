//! The operators on two figures.

use std::cmp::Ordering;

use weft_types::{EPSILON, Figure, Point};

use super::plane::{approach, bounds, crossings, distance, gap, holds, holds_polygon, length, radius, slope};
use super::{area, for_types, is_close};
use crate::registry::Declarations;

const SOLIDS: &str = "box, polygon, circle";
const PLACED: &str = "point, box, polygon, circle";
const STRAIGHT: &str = "lseg, line";
const SIZED: &str = "lseg, box, path, circle";

const DISTANCES: &str = "point, lseg, line, box, path, polygon, circle, point lseg, lseg point, point line, line point, \
    point box, box point, point path, path point, point polygon, polygon point, point circle, circle point, \
    lseg line, line lseg, lseg box, box lseg, polygon circle, circle polygon";

macro_rules! tests {
    ($all:ident; $([$($name:expr),+] $signatures:expr => |$a:ident, $b:ident| $body:expr;)*) => {$(
        for_types($all, &[$($name),+], $signatures, function!(scalar ($a: Figure, $b: Figure) -> bool = $body));
    )*};
}

pub(super) fn declare(all: &mut Declarations) {
    tests! { all;
        ["<<"] PLACED => |a, b| is_before(high(&a).x, low(&b).x);
        [">>"] PLACED => |a, b| is_before(high(&b).x, low(&a).x);
        ["<<|"] PLACED => |a, b| is_before(high(&a).y, low(&b).y);
        ["|>>"] PLACED => |a, b| is_before(high(&b).y, low(&a).y);
        ["<^"] "point" => |a, b| is_before(high(&a).y, low(&b).y);
        [">^"] "point" => |a, b| is_before(high(&b).y, low(&a).y);
        ["<^"] "box" => |a, b| is_by(high(&a).y, low(&b).y);
        [">^"] "box" => |a, b| is_by(high(&b).y, low(&a).y);
        ["&<"] SOLIDS => |a, b| is_by(high(&a).x, high(&b).x);
        ["&>"] SOLIDS => |a, b| is_by(low(&b).x, low(&a).x);
        ["&<|"] SOLIDS => |a, b| is_by(high(&a).y, high(&b).y);
        ["|&>"] SOLIDS => |a, b| is_by(low(&b).y, low(&a).y);
        ["&&"] SOLIDS => |a, b| meets(&a, &b);
        ["?#"] "box, lseg, line, path, lseg box, lseg line, line box" => |a, b| meets(&a, &b);
        ["@>"] "box, polygon, circle, box point, path point, polygon point, circle point" => |a, b| contains(&a, &b);
        ["<@"] "box, polygon, circle, point box, point lseg, point line, point path, point polygon, point circle, lseg box, lseg line" => |a, b| contains(&b, &a);
        ["~="] PLACED => |a, b| is_same(&a, &b);
        ["="] STRAIGHT => |a, b| is_same(&a, &b);
        ["<>"] "point, lseg" => |a, b| !is_same(&a, &b);
        ["="] "box, path, circle" => |a, b| by_size(&a, &b).is_some_and(Ordering::is_eq);
        ["<>"] "circle" => |a, b| by_size(&a, &b).is_some_and(Ordering::is_ne);
        ["<"] SIZED => |a, b| by_size(&a, &b).is_some_and(Ordering::is_lt);
        ["<="] SIZED => |a, b| by_size(&a, &b).is_some_and(Ordering::is_le);
        [">"] SIZED => |a, b| by_size(&a, &b).is_some_and(Ordering::is_gt);
        [">="] SIZED => |a, b| by_size(&a, &b).is_some_and(Ordering::is_ge);
        ["?-", "ishorizontal"] "point" => |a, b| is_close(high(&a).y, high(&b).y);
        ["?|", "isvertical"] "point" => |a, b| is_close(high(&a).x, high(&b).x);
        ["?||", "isparallel"] STRAIGHT => |a, b| is_close(slope(&a), slope(&b));
        ["?-|", "isperp"] STRAIGHT => |a, b| is_close(slope(&a), if slope(&b) == 0.0 { f64::INFINITY } else { -1.0 / slope(&b) });
    }
    for_types(all, &["?-", "ishorizontal"], STRAIGHT, function!(scalar (a: Figure) -> bool = slope(&a) == 0.0));
    for_types(all, &["?|", "isvertical"], STRAIGHT, function!(scalar (a: Figure) -> bool = slope(&a).is_infinite()));
    for_types(all, &["<->"], DISTANCES, function!(scalar (a: Figure, b: Figure) -> f64 = distance(&a, &b)));
    for_types(
        all,
        &["#"],
        STRAIGHT,
        function!(scalar (a: Figure, b: Figure) -> Option<Point> = crossings(&a, &b).next()),
    );
    for_types(
        all,
        &["#"],
        "box",
        function!(scalar (a: Figure, b: Figure) -> Option<Figure> =
        meets(&a, &b).then(|| Figure::Box([picked(high(&a), high(&b), f64::min), picked(low(&a), low(&b), f64::max)]))),
    );
    for_types(
        all,
        &["bound_box"],
        "box",
        function!(scalar (a: Figure, b: Figure) -> Figure =
        Figure::Box([picked(high(&a), high(&b), f64::max), picked(low(&a), low(&b), f64::min)])),
    );
    for_types(
        all,
        &["##"],
        "point box, point lseg, point line, lseg box, lseg, line lseg",
        function!(scalar (a: Figure, b: Figure) -> Option<Point> = {
            let is_straight = |own: &Figure| matches!(own, Figure::Segment(_) | Figure::Line(_));
            (!(is_straight(&a) && is_straight(&b) && slope(&a) == slope(&b))).then(|| approach(&a, &b).0)
        }),
    );
}

fn high(figure: &Figure) -> Point {
    bounds(figure)[0]
}

fn low(figure: &Figure) -> Point {
    bounds(figure)[1]
}

fn picked(a: Point, b: Point, pick: fn(f64, f64) -> f64) -> Point {
    Point { x: pick(a.x, b.x), y: pick(a.y, b.y) }
}

fn is_before(a: f64, b: f64) -> bool {
    a + EPSILON < b
}

fn is_by(a: f64, b: f64) -> bool {
    a <= b + EPSILON
}

/// Whether neither coordinate of `a` is beyond that of `b`.
fn is_within(a: Point, b: Point) -> bool {
    is_by(a.x, b.x) && is_by(a.y, b.y)
}

fn meets(a: &Figure, b: &Figure) -> bool {
    match (a, b) {
        (Figure::Box(_), Figure::Box(_)) => is_within(low(a), high(b)) && is_within(low(b), high(a)),
        (Figure::Circle(..) | Figure::Polygon(_), _) | (_, Figure::Box(_)) => distance(a, b) <= EPSILON,
        _ => crossings(a, b).next().is_some(),
    }
}

fn contains(whole: &Figure, part: &Figure) -> bool {
    match (whole, part) {
        (Figure::Box(_), Figure::Box(_)) => is_within(high(part), high(whole)) && is_within(low(whole), low(part)),
        (Figure::Circle(a, outer), Figure::Circle(b, inner)) => is_by(gap(*a, *b), outer - inner),
        (_, Figure::Polygon(_)) => holds_polygon(whole, part),
        _ => part.points().iter().all(|&point| holds(whole, point)),
    }
}

fn is_same(a: &Figure, b: &Figure) -> bool {
    match (a, b) {
        (Figure::Line(one), Figure::Line(other)) => {
            let ratio = one.iter().zip(other).find(|pair| !is_close(*pair.1, 0.0)).map_or(1.0, |(a, b)| a / b);
            one.iter().zip(other).all(|(a, b)| is_close(*a, ratio * b))
        }
        // A polygon may start at any corner, and go either way.
        (Figure::Polygon(one), Figure::Polygon(other)) => {
            let follows = |start: usize, step: usize| {
                (0..one.len()).all(|at| one[at].is_at(other[(start + at * step) % one.len()]))
            };
            one.len() == other.len() && (0..one.len()).any(|start| follows(start, 1) || follows(start, one.len() - 1))
        }
        _ => is_close(radius(a), radius(b)) && a.points().iter().zip(b.points()).all(|(a, b)| a.is_at(*b)),
    }
}

/// Segments compare by length, paths by their number of points, and the rest by area.
fn by_size(a: &Figure, b: &Figure) -> Option<Ordering> {
    let [a, b] = [a, b].map(|figure| match figure {
        Figure::Segment(_) => length(figure),
        Figure::Path { points, .. } => points.len() as f64,
        _ => area(figure).unwrap_or_default(),
    });
    if is_close(a, b) { Some(Ordering::Equal) } else { a.partial_cmp(&b) }
}
