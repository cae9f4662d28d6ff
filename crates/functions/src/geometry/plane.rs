//! Measures of figures, and where they meet.

use itertools::Itertools;
use weft_types::{EPSILON, Figure, Point};

use super::is_close;

pub(super) type Edge = [Point; 2];

pub(super) fn gap(a: Point, b: Point) -> f64 {
    hypot(a.x - b.x, a.y - b.y)
}

/// Rounds as PostgreSQL's does, which the standard library's does not.
pub(super) fn hypot(x: f64, y: f64) -> f64 {
    let (long, short) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
    if x.is_finite() && y.is_finite() && short > 0.0 {
        long * (1.0 + (short / long).powi(2)).sqrt()
    } else {
        x.hypot(y)
    }
}

pub(super) fn radius(figure: &Figure) -> f64 {
    if let Figure::Circle(_, radius) = figure { *radius } else { 0.0 }
}

pub(super) fn is_open(figure: &Figure) -> bool {
    matches!(figure, Figure::Segment(_) | Figure::Path { is_closed: false, .. })
}

/// The upper right and the lower left corner of the box around it.
pub(super) fn bounds(figure: &Figure) -> [Point; 2] {
    let corner = |pick: fn(f64, f64) -> f64, margin: f64| {
        let points = figure.points().iter().map(|own| Point { x: own.x + margin, y: own.y + margin });
        points.reduce(|a, b| Point { x: pick(a.x, b.x), y: pick(a.y, b.y) }).unwrap_or_default()
    };
    [corner(f64::max, radius(figure)), corner(f64::min, -radius(figure))]
}

pub(super) fn extent(figure: &Figure) -> Point {
    let [high, low] = bounds(figure);
    Point { x: high.x - low.x, y: high.y - low.y }
}

pub(super) fn center(figure: &Figure) -> Point {
    let mean = |of: fn(&Point) -> f64| figure.points().iter().map(of).sum::<f64>() / figure.points().len() as f64;
    Point { x: mean(|own| own.x), y: mean(|own| own.y) }
}

pub(super) fn corners(figure: &Figure) -> Vec<Point> {
    match *figure {
        Figure::Box([high, low]) => vec![low, Point { x: low.x, y: high.y }, high, Point { x: high.x, y: low.y }],
        _ => figure.points().into(),
    }
}

/// A point, or the center of a circle, is one edge of no length.
pub(super) fn edges(figure: &Figure) -> Vec<Edge> {
    let corners = corners(figure);
    let count = if is_open(figure) { corners.len().max(2) - 1 } else { corners.len() };
    (0..count).map(|at| [corners[at], corners[(at + 1) % corners.len()]]).collect()
}

pub(super) fn length(figure: &Figure) -> f64 {
    edges(figure).into_iter().map(|[a, b]| gap(a, b)).sum()
}

/// Of a segment or a line.
pub(super) fn slope(figure: &Figure) -> f64 {
    let (rise, run) = match (figure, figure.points()) {
        (Figure::Line([a, b, _]), _) => (*a, -b),
        (_, points) => (points[0].y - points[1].y, points[0].x - points[1].x),
    };
    match () {
        _ if is_close(run, 0.0) => f64::INFINITY,
        _ if is_close(rise, 0.0) => 0.0,
        _ => rise / run,
    }
}

pub(super) fn nearest_on_edge([a, b]: Edge, point: Point) -> Point {
    let (dx, dy) = (b.x - a.x, b.y - a.y);
    match ((point.x - a.x) * dx + (point.y - a.y) * dy) / (dx * dx + dy * dy) {
        1.0.. => b,
        share if share > 0.0 => Point { x: a.x + share * dx, y: a.y + share * dy },
        _ => a,
    }
}

fn nearest_on_line([a, b, c]: [f64; 3], point: Point) -> Point {
    let share = (a * point.x + b * point.y + c) / (a * a + b * b);
    Point { x: point.x - share * a, y: point.y - share * b }
}

/// The point of its outline that is nearest.
pub(super) fn nearest(figure: &Figure, point: Point) -> Point {
    match figure {
        Figure::Line(factors) => nearest_on_line(*factors, point),
        _ => {
            let each = edges(figure).into_iter().map(|edge| nearest_on_edge(edge, point));
            each.min_by(|a, b| gap(*a, point).total_cmp(&gap(*b, point))).unwrap_or(point)
        }
    }
}

/// The lines that its outline lies on, each with the edge that it is limited to.
fn strokes(figure: &Figure) -> Vec<([f64; 3], Option<Edge>)> {
    let factors = |line: Option<Figure>| if let Some(Figure::Line(factors)) = line { Some(factors) } else { None };
    match figure {
        Figure::Line(factors) => vec![(*factors, None)],
        _ => edges(figure)
            .into_iter()
            .filter_map(|[a, b]| Some((factors(Figure::line_through(a, b))?, Some([a, b]))))
            .collect(),
    }
}

/// The points at which two outlines cross. Parallel strokes have none.
pub(super) fn crossings(first: &Figure, second: &Figure) -> impl Iterator<Item = Point> + use<> {
    strokes(first).into_iter().cartesian_product(strokes(second)).filter_map(
        |(([a, b, c], one), ([d, e, f], other))| {
            let determinant = Some(a * e - d * b).filter(|&own| !is_close(own, 0.0))?;
            let point = Point { x: (b * f - e * c) / determinant + 0.0, y: (d * c - a * f) / determinant + 0.0 };
            one.into_iter()
                .chain(other)
                .all(|edge| gap(nearest_on_edge(edge, point), point) <= EPSILON)
                .then_some(point)
        },
    )
}

/// Whether the point is inside the figure or on its outline.
pub(super) fn holds(figure: &Figure, point: Point) -> bool {
    match *figure {
        Figure::Circle(center, radius) => gap(center, point) <= radius,
        Figure::Box([high, low]) => (low.x..=high.x).contains(&point.x) && (low.y..=high.y).contains(&point.y),
        _ if gap(nearest(figure, point), point) <= EPSILON => true,
        _ if is_open(figure) => false,
        _ => {
            let turn = |[a, b]: Edge| {
                let is_passed =
                    (a.y > point.y) != (b.y > point.y) && point.x < a.x + (point.y - a.y) * (b.x - a.x) / (b.y - a.y);
                i32::from(is_passed) * if b.y > a.y { 1 } else { -1 }
            };
            edges(figure).into_iter().map(turn).sum::<i32>() != 0
        }
    }
}

/// Whether `whole` has all of the polygon `part`. Each edge is tried between the points where the outlines meet.
pub(super) fn holds_polygon(whole: &Figure, part: &Figure) -> bool {
    edges(part).into_iter().all(|edge| {
        let stops = crossings(whole, &Figure::Segment(edge))
            .chain(edge)
            .sorted_by(|a, b| gap(edge[0], *a).total_cmp(&gap(edge[0], *b)));
        stops
            .tuple_windows()
            .all(|(a, b)| [a, b, center(&Figure::Segment([a, b]))].into_iter().all(|own| holds(whole, own)))
    })
}

/// The point of `second` that is nearest to `first`, and how far that is. A circle counts as its center.
pub(super) fn approach(first: &Figure, second: &Figure) -> (Point, f64) {
    let inside = |solid: &Figure, other: &Figure| {
        let is_solid = matches!(solid, Figure::Box(_) | Figure::Polygon(_));
        corners(other).into_iter().find(|&corner| is_solid && holds(solid, corner))
    };
    if let Some(shared) =
        crossings(first, second).next().or_else(|| inside(second, first)).or_else(|| inside(first, second))
    {
        return (shared, 0.0);
    }
    let samples = |figure: &Figure| match figure {
        Figure::Line(factors) if second.points().is_empty() && first.points().is_empty() => {
            vec![nearest_on_line(*factors, Point::default())]
        }
        _ => corners(figure),
    };
    let from_first = samples(first).into_iter().map(|own| (nearest(second, own), gap(own, nearest(second, own))));
    let from_second = samples(second).into_iter().map(|own| (own, gap(own, nearest(first, own))));
    from_first.chain(from_second).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

/// Two boxes are as far apart as their centers.
pub(super) fn distance(first: &Figure, second: &Figure) -> f64 {
    match (first, second) {
        (Figure::Point(a), Figure::Point(b)) => gap(*a, *b),
        (Figure::Box(_), Figure::Box(_)) => gap(center(first), center(second)),
        _ => (approach(first, second).1 - (radius(first) + radius(second))).clamp(0.0, f64::INFINITY),
    }
}
