//! `to_char`, `to_date` and `to_timestamp`, which print and read by a template. Names are English, as in the C locale.

mod number;
mod pattern;
mod print;
mod read;

pub(crate) use self::read::read_strictly;
use crate::registry::Declarations;

pub(crate) fn declare(all: &mut Declarations) {
    number::declare(all);
    print::declare(all);
    read::declare(all);
}

/// Takes text that is not a pattern off the front of a template: one character, or all that is between quotes.
fn take_literal(template: &mut &str) -> String {
    let (mut literal, mut chars) = (String::new(), template.chars());
    match chars.next() {
        Some('"') => {
            while let Some(next) = chars.next().filter(|&next| next != '"') {
                literal.extend(if next == '\\' { chars.next() } else { Some(next) });
            }
        }
        Some('\\') if chars.as_str().starts_with('"') => literal.extend(chars.next()),
        first => literal.extend(first),
    }
    *template = chars.as_str();
    literal
}

/// Takes `pattern`, spelled as given or in lower case, off the front of a template, and gives it as it was spelled.
fn take_pattern<'a>(template: &mut &'a str, pattern: &str) -> Option<&'a str> {
    let (spelled, rest) = template.split_at_checked(pattern.len())?;
    let is_lower = spelled.bytes().eq(pattern.bytes().map(|byte| byte.to_ascii_lowercase()));
    (spelled == pattern || is_lower).then(|| *template = rest).map(|()| spelled)
}

/// `word`, in the case in which a pattern was spelled: `MONTH`, `Month` or `month`.
fn in_case_of(spelled: &str, word: &str) -> String {
    match (spelled.contains(char::is_uppercase), spelled.contains(char::is_lowercase)) {
        (true, false) => word.to_uppercase(),
        (false, true) => word.to_lowercase(),
        _ => word.into(),
    }
}

fn ordinal_suffix(digits: &str) -> &'static str {
    match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    }
}

fn roman(mut number: i64) -> String {
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let letters = |(value, letters): (i64, &str)| {
        let count = number / value;
        number %= value;
        letters.repeat(count as usize)
    };
    values.into_iter().zip("M CM D CD C XC L XL X IX V IV I".split(' ')).map(letters).collect()
}
