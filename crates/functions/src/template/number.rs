//! `to_char` of numbers.

use weft_types::{Numeric, Rounding, SqlError, SqlResult, Type, sql_error};

use super::{in_case_of, ordinal_suffix, roman, take_literal, take_pattern};
use crate::registry::Declarations;

const PATTERNS: [&str; 18] =
    ["9", "0", ".", "D", ",", "G", "FM", "SG", "S", "MI", "PL", "PR", "L", "V", "TH", "RN", "EEEE", "B"];

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["to_char"] (number: Numeric, template: &str) -> String = Template::new(template)?.print(&number, None)?;
        scalar ["to_char"] (number: i32, template: &str) -> String =
            Template::new(template)?.print(&number.into(), None)?;
        scalar ["to_char"] (number: i64, template: &str) -> String =
            Template::new(template)?.print(&number.into(), None)?;
        scalar ["to_char"] (number: f32, template: &str) -> String =
            Template::new(template)?.print(&exact(number.into())?, Some(f32::DIGITS))?;
        scalar ["to_char"] (number: f64, template: &str) -> String =
            Template::new(template)?.print(&exact(number)?, Some(f64::DIGITS))?;
        scalar ["to_number"] (text: &str, template: &str) -> Option<Numeric> = Template::new(template)?.read(text)?;
    }
}

/// What the letters add up to, whether or not they are in order.
fn from_roman(letters: &str) -> i64 {
    let worth =
        |letter: char| "IVXLCDM".find(letter.to_ascii_uppercase()).map_or(0, |at| [1, 5, 10, 50, 100, 500, 1000][at]);
    let add = |(sum, last), worth: i64| (if worth < last { sum - worth } else { sum + worth }, worth);
    letters.chars().rev().map(worth).fold((0, 0), add).0
}

fn exact(float: f64) -> SqlResult<Numeric> {
    Numeric::from_float(float, 60)
}

/// Each part is the name of a pattern and its spelling, or no name and literal text.
struct Template(Vec<(&'static str, String)>);

impl Template {
    fn new(mut text: &str) -> SqlResult<Template> {
        let mut template = Template(Vec::new());
        while !text.is_empty() {
            template.0.push(match PATTERNS.into_iter().find_map(|name| Some((name, take_pattern(&mut text, name)?))) {
                Some(("D", spelled)) => (".", spelled.into()),
                Some(("G", spelled)) => (",", spelled.into()),
                Some((name, spelled)) => (name, spelled.into()),
                None => ("", take_literal(&mut text)),
            });
        }
        let count = |names: &[&str]| template.0.iter().filter(|(name, _)| names.contains(name)).count();
        let problem = match (count(&[".", "V"]), count(&["S", "PR"]), count(&["MI", "PL", "SG"])) {
            (2.., ..) => "multiple decimal points",
            (_, 2.., _) | (_, 1, 1..) => "cannot use \"S\" or \"PR\" together with another sign",
            _ if count(&["RN"]) > 0 && count(&["RN", "FM", ""]) + 1 - count(&["RN"]) != template.0.len() => {
                "\"RN\" is incompatible with other formats"
            }
            _ if count(&["EEEE"]) > 0 && count(&["FM", "S", "PR", "MI", "PL", "SG", "V", "B", "EEEE"]) > 1 => {
                "\"EEEE\" is incompatible with other formats"
            }
            _ => return Ok(template),
        };
        Err(sql_error!(SYNTAX_ERROR, "{problem}"))
    }

    fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|(name, _)| *name == wanted)
    }

    /// The digit patterns, each `9` or `0`, before `divider` and after it.
    fn places(&self, divider: &str) -> (String, String) {
        let (before, after) =
            self.0.split_at(self.0.iter().position(|(name, _)| *name == divider).unwrap_or(self.0.len()));
        let digits = |parts: &[(&str, String)]| {
            parts.iter().map(|(name, _)| *name).filter(|name| matches!(*name, "9" | "0")).collect()
        };
        (digits(before), digits(after))
    }

    /// A float shows no more than its `significant` digits after the point.
    fn print(&self, number: &Numeric, significant: Option<u32>) -> SqlResult<String> {
        if let Some((_, spelled)) = self.0.iter().find(|(name, _)| *name == "RN") {
            let whole = number.to_integer(Type::Int8).ok().filter(|whole| (1..4000).contains(whole));
            let letters = whole.map_or("#".repeat(15), |whole| in_case_of(spelled, &roman(whole)));
            return Ok(if self.has("FM") { letters } else { format!("{letters:>15}") });
        }
        if self.has("EEEE") {
            return self.print_scientific(number);
        }
        let (whole_places, mut fraction_places) = self.places(".");
        let number = number.mul(&format!("1e{}", self.places("V").1.len()).parse()?)?;
        if let Some(significant) = significant {
            fraction_places.truncate(
                (significant as usize).saturating_sub(number.abs().round(0, Rounding::Nearest)?.to_string().len()),
            );
        }
        let rounded = number.round(fraction_places.len() as i32, Rounding::Nearest)?;
        let text = rounded.abs().to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let (whole, fraction) = if whole.len() > whole_places.len() && (whole != "0" || fraction.is_empty()) {
            ("#".repeat(whole_places.len()), "#".repeat(fraction_places.len()))
        } else {
            let zeros = whole_places.find('0').map_or(0, |first| whole_places.len() - first);
            let needed =
                fraction_places.rfind('0').map_or(0, |last| last + 1).max(fraction.trim_end_matches('0').len());
            let fraction = if self.has("FM") { &fraction[..needed.min(fraction.len())] } else { fraction };
            let whole = if whole == "0" && (!fraction.is_empty() || whole_places.is_empty()) { "" } else { whole };
            (format!("{:>1$}", format!("{whole:0>zeros$}"), whole_places.len()), fraction.into())
        };
        Ok(self.lay_out(&whole, &fraction, rounded.scale() > 0 || whole.contains('#'), rounded.signum() < 0))
    }

    fn print_scientific(&self, number: &Numeric) -> SqlResult<String> {
        let (whole, fraction) = self.places(".");
        if !number.is_finite() {
            return Ok(format!(" {}.{}", "#".repeat(whole.len()), "#".repeat(fraction.len() + 4)));
        }
        let text = number.abs().to_string();
        let first = text.find(|digit| matches!(digit, '1'..='9')).map_or(0, |first| first as i32);
        let point = text.find('.').unwrap_or(text.len()) as i32;
        let exponent = if number.is_zero() { 0 } else { point - first - i32::from(first < point) };
        let mantissa =
            number.div_to_scale(&format!("1e{exponent}").parse()?, fraction.len() as i32, Rounding::Nearest)?;
        Ok(format!("{}{mantissa}e{exponent:+03}", if number.signum() < 0 { "" } else { " " }))
    }

    /// `whole` has a digit or a space for each place before the point.
    fn lay_out(&self, whole: &str, fraction: &str, has_point: bool, is_negative: bool) -> String {
        let blank = if self.has("FM") { "" } else { " " };
        let choose = |negative: &'static str, other: &'static str| if is_negative { negative } else { other };
        let is_place = |(name, _): &(&str, String)| matches!(*name, "9" | "0" | ".");
        let (first, last) = (self.0.iter().position(is_place), self.0.iter().rposition(is_place));
        // These signs cling to the digits, wherever their patterns are.
        let (before, after) = match self.0.iter().position(|(name, _)| *name == "S") {
            Some(sign)
                if Some(sign) > last
                    || self.has(".") && Some(sign) > first && self.0[..sign].iter().any(|part| part.0 == ".") =>
            {
                ("", choose("-", "+"))
            }
            Some(_) => (choose("-", "+"), ""),
            None if self.has("PR") => (choose("<", blank), choose(">", blank)),
            None if self.has("MI") || self.has("SG") => ("", ""),
            None => (choose("-", blank), ""),
        };
        let (mut digits, mut out, mut has_begun) = (whole.chars().chain(fraction.chars()), String::new(), false);
        for (index, (name, spelled)) in self.0.iter().enumerate() {
            match if *name == "." { Some('.') } else { matches!(*name, "9" | "0").then(|| digits.next()).flatten() } {
                Some(' ') => out += blank,
                Some('.') if !has_point => {}

                Some(digit) => {
                    out += if std::mem::replace(&mut has_begun, true) { "" } else { before };
                    out.push(digit);
                }
                None => match *name {
                    "" => out += spelled,
                    "," => out += if has_begun { "," } else { blank },
                    "L" => out.push(' '),
                    "MI" => out += choose("-", blank),
                    "PL" => out += choose(blank, "+"),
                    "SG" => out += choose("-", "+"),
                    "TH" if !is_negative && !self.has(".") && !whole.contains('#') => {
                        out += &in_case_of(spelled, ordinal_suffix(whole))
                    }
                    _ => {}
                },
            }
            out += if Some(index) == last { after } else { "" };
        }
        out
    }

    /// Each part of the template takes one character, if that is of its kind. A digit pattern also takes a sign.
    fn read(&self, text: &str) -> SqlResult<Option<Numeric>> {
        if self.has("EEEE") {
            return Err(SqlError::unsupported("\"EEEE\" for input"));
        }
        if self.has("RN") {
            let letters = text.trim_start().split(|c| !"MDCLXVImdclxvi".contains(c)).next().unwrap_or_default();
            let number = Some(from_roman(letters))
                .filter(|&number| (1..4000).contains(&number) && roman(number).eq_ignore_ascii_case(letters));
            let invalid = || sql_error!(INVALID_TEXT_REPRESENTATION, "invalid Roman numeral");
            return number.map(|number| Some(number.into())).ok_or_else(invalid);
        }
        let (mut chars, mut digits, mut is_negative) = (text.chars().peekable(), String::new(), false);
        for (name, spelled) in &self.0 {
            let is_data = |c: &char| c.is_ascii_digit() || ".,+-".contains(*c);
            match *name {
                "9" | "0" | "." => {
                    chars.next_if_eq(&' ');
                    is_negative |=
                        chars.next_if(|c| digits.is_empty() && "+-<".contains(*c)).is_some_and(|sign| sign != '+');
                    digits.extend(
                        chars
                            .next()
                            .filter(|&c| c.is_ascii_digit() || c == '.' && self.has(".") && !digits.contains('.')),
                    );
                    is_negative |= chars
                        .next_if(|c| ["S", "MI", "SG"].iter().any(|sign| self.has(sign)) && "+-".contains(*c))
                        == Some('-');
                }
                "MI" | "PL" | "SG" => {
                    is_negative |= chars.next_if(|c| !c.is_ascii_digit() && !".,".contains(*c)) == Some('-')
                }
                "," => _ = chars.next_if_eq(&','),
                "L" | "TH" => spelled.chars().for_each(|_| _ = chars.next_if(|c| !is_data(c))),
                "" => spelled.chars().for_each(|_| _ = chars.next()),
                _ => {}
            }
        }
        let kept =
            digits.find('.').map_or(digits.len(), |point| digits.len().min(point + 1 + self.places(".").1.len()));
        let number = || format!("{}{}", if is_negative { "-" } else { " " }, &digits[..kept]).parse::<Numeric>();
        let shift = || Numeric::from(10).pow(&(-(self.places("V").1.len() as i32)).into());
        (!self.0.is_empty()).then(|| if self.has("V") { number()?.mul(&shift()?) } else { number() }).transpose()
    }
}
