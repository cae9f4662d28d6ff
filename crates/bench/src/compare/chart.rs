//! A bar chart of the ratios.

const ROW: usize = 26;
const LABELS: f64 = 290.0;
const BARS: f64 = 420.0;

pub fn draw(ratios: &[(String, f64)]) -> String {
    let most = ratios.iter().map(|(_, ratio)| *ratio).fold(2.0, f64::max);
    let (place, bottom) = (|ratio: f64| LABELS + BARS * ratio / most, ROW * (ratios.len() + 2));
    let bars = ratios.iter().enumerate().map(|(row, (name, ratio))| {
        let (top, end) = (ROW * (row + 2), place(*ratio));
        let (line, width) = (top + 14, end - LABELS);
        format!(
            r##"<text x="{}" y="{line}" text-anchor="end">{name}</text>
<rect x="{LABELS}" y="{top}" width="{width:.0}" height="19" fill="#3b6ea5"/>
<text x="{:.0}" y="{line}">{ratio:.2}</text>
"##,
            LABELS - 8.0,
            end + 6.0
        )
    });
    let marks = [(1.0, "PostgreSQL"), (2.0, "twice")].map(|(ratio, label)| {
        format!(
            r##"<path d="M{0:.0} 44V{bottom}" stroke="#999" stroke-dasharray="4"/>
<text x="{0:.0}" y="40" text-anchor="middle" fill="#666">{label}</text>
"##,
            place(ratio)
        )
    });
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="20" font-weight="bold">Weft's throughput over PostgreSQL 18's</text>
{}{}</svg>
"#,
        LABELS + BARS + 50.0,
        bottom + 8,
        marks.concat(),
        bars.collect::<String>()
    )
}
