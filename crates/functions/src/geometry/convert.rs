//! Makes figures from points and from one another.

use std::f64::consts::{SQRT_2, TAU};

use weft_types::{EPSILON, Figure, Point, SqlResult, Type, sql_error};

use super::for_types;
use super::plane::{bounds, center, corners, gap, is_open, radius};
use crate::CastContext::{Assignment, Explicit};
use crate::registry::{Declarations, Name};

/// The corners of the polygon that a circle is cast to.
const USUAL_CORNERS: i32 = 12;
const CORNERS_MAX: i32 = 1 << 24;

pub(super) fn declare(all: &mut Declarations) {
    for (to, explicit, assigned) in [
        ("point", "lseg box polygon circle", ""),
        ("lseg", "box", ""),
        ("box", "polygon circle", "point"),
        ("path", "", "polygon"),
        ("polygon", "circle", "box path"),
        ("circle", "box polygon", ""),
    ] {
        for (context, sources) in [(Explicit, explicit), (Assignment, assigned)] {
            for from in sources.split_whitespace().filter_map(Type::from_name) {
                let model = function!(generic (figure: Figure) -> Figure, Immutable (_, this) = converted(&figure, this.returns)?);
                all.add(
                    &[Name::from(context), to.into()],
                    model.at_types(&[from], Type::from_name(to).unwrap_or(from)),
                );
            }
        }
    }
    for_types(all, &["@@"], "box, lseg, polygon, circle", function!(scalar (a: Figure) -> Point = center(&a)));
    for_types(all, &["center"], "box, circle", function!(scalar (a: Figure) -> Point = center(&a)));
    for_types(all, &["diagonal"], "box lseg", function!(scalar (a: Figure) -> Figure = converted(&a, Type::Lseg)?));
    for_types(all, &["point"], "point", function!(scalar (x: f64, y: f64) -> Point = Point { x, y }));
    for_types(all, &["box"], "box", function!(scalar (a: Point, b: Point) -> Figure = Figure::rectangle(a, b)));
    for_types(all, &["lseg"], "lseg", function!(scalar (a: Point, b: Point) -> Figure = Figure::Segment([a, b])));
    for_types(
        all,
        &["circle"],
        "circle",
        function!(scalar (center: Point, radius: f64) -> Figure = match radius {
            ..0.0 => return Err(sql_error!(INVALID_PARAMETER_VALUE, "circle radius cannot be less than zero")),
            _ => Figure::Circle(center, radius),
        }),
    );
    for_types(
        all,
        &["polygon"],
        "circle polygon",
        function!(scalar (count: i32, circle: Figure) -> Figure = regular(count, &circle)?),
    );
    for_types(
        all,
        &["line"],
        "line",
        function!(scalar (a: Point, b: Point) -> Figure = Figure::line_through(a, b)
        .ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "invalid line specification: must be two distinct points"))?),
    );
}

fn converted(figure: &Figure, to: Type) -> SqlResult<Figure> {
    let middle = center(figure);
    Ok(match (to, figure) {
        (Type::Point, _) => Figure::Point(middle),
        (Type::Lseg, _) => Figure::Segment(bounds(figure)),
        (Type::Box, Figure::Circle(_, radius)) => Figure::Box(bounds(&Figure::Circle(middle, radius / SQRT_2))),
        (Type::Box, _) => Figure::Box(bounds(figure)),
        (Type::Path, _) => Figure::Path { is_closed: true, points: corners(figure) },
        (Type::Polygon, Figure::Circle(..)) => regular(USUAL_CORNERS, figure)?,
        (Type::Polygon, _) if is_open(figure) => {
            return Err(sql_error!(INVALID_PARAMETER_VALUE, "open path cannot be converted to polygon"));
        }
        (Type::Polygon, _) => Figure::Polygon(corners(figure)),
        _ => Figure::Circle(
            middle,
            figure.points().iter().map(|&own| gap(own, middle)).sum::<f64>() / figure.points().len() as f64,
        ),
    })
}

fn regular(count: i32, circle: &Figure) -> SqlResult<Figure> {
    let (middle, radius) = (center(circle), radius(circle));
    if radius <= EPSILON {
        return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot convert circle with radius zero to polygon"));
    } else if count < 2 {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "must request at least 2 points"));
    } else if count > CORNERS_MAX {
        return Err(sql_error!(PROGRAM_LIMIT_EXCEEDED, "too many points requested"));
    }
    let angles = (0..count).map(|corner| TAU / f64::from(count) * f64::from(corner));
    Ok(Figure::Polygon(
        angles.map(|angle| Point { x: middle.x - radius * angle.cos(), y: middle.y + radius * angle.sin() }).collect(),
    ))
}
