use weft_types::{SqlResult, sql_error};

/// The regular expression for a SIMILAR TO pattern. Its one group is the part between escaped double quotes.
pub(super) fn from_similar(pattern: &str, escape: Option<char>) -> SqlResult<String> {
    let (mut out, mut chars) = (String::from("^(?:"), pattern.chars());
    let (mut separators, mut bracket_depth) = (["){1,1}?(", "){1,1}(?:"].into_iter(), 0);
    while let Some(next) = chars.next() {
        match next {
            _ if Some(next) == escape => match chars.next() {
                Some('"') if bracket_depth == 0 => {
                    let problem = "SQL regular expression may not contain more than two escape-double-quote separators";
                    out += separators.next().ok_or_else(|| sql_error!(INVALID_USE_OF_ESCAPE_CHARACTER, "{problem}"))?;
                }
                escaped => out.extend(escaped.into_iter().flat_map(|escaped| ['\\', escaped])),
            },
            '\\' => out += "\\\\",
            _ if bracket_depth > 0 || next == '[' => {
                let is_first = bracket_depth == 1 && (out.ends_with('[') || out.ends_with("[^"));
                bracket_depth += i32::from(next == '[') - i32::from(next == ']' && !is_first);
                out.push(next);
            }
            '%' => out += ".*",
            '_' => out.push('.'),
            '(' => out += "(?:",
            '.' | '^' | '$' => out.extend(['\\', next]),
            _ => out.push(next),
        }
    }
    Ok(out + ")$")
}
