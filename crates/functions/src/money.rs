use weft_types::{Numeric, Rounding, SqlError, SqlResult, Type};

use crate::CastContext::Assignment;
use crate::declare::Money;
use crate::registry::Declarations;

macro_rules! integers {
    ($all:ident; $($int:ty)*) => {$(declare! { $all;
        scalar ["*"] (a: Money, b: $int) -> Money = cents(a.0.checked_mul(b.into()))?;
        scalar ["*"] (a: $int, b: Money) -> Money = cents(b.0.checked_mul(a.into()))?;
        scalar ["/"] (a: Money, b: $int) -> Money = cents(a.0.checked_div(divisor(b)?.into()))?;
    })*};
}

macro_rules! floats {
    ($all:ident; $($float:ty)*) => {$(declare! { $all;
        scalar ["*"] (a: Money, b: $float) -> Money = rounded(a.0 as f64 * f64::from(b))?;
        scalar ["*"] (a: $float, b: Money) -> Money = rounded(b.0 as f64 * f64::from(a))?;
        scalar ["/"] (a: Money, b: $float) -> Money = rounded(a.0 as f64 / f64::from(divisor(b)?))?;
    })*};
}

pub(crate) fn declare(all: &mut Declarations) {
    integers!(all; i16 i32 i64);
    floats!(all; f32 f64);
    declare! { all;
        scalar ["+"] (a: Money, b: Money) -> Money = cents(a.0.checked_add(b.0))?;
        scalar ["-"] (a: Money, b: Money) -> Money = cents(a.0.checked_sub(b.0))?;
        scalar ["/"] (a: Money, b: Money) -> f64 = a.0 as f64 / divisor(b.0)? as f64;
        scalar [Assignment] (a: Money) -> Numeric = Numeric::new(a.0.into(), 2);
        scalar [Assignment] (a: i32) -> Money = Money(i64::from(a) * 100);
        scalar [Assignment] (a: i64) -> Money = Money(a.checked_mul(100).ok_or_else(|| Type::Int8.out_of_range())?);
        scalar [Assignment] (a: Numeric) -> Money = Money(a.mul(&100.into())?.round(0, Rounding::Nearest)?.to_integer(Type::Int8)?);
        scalar ["cash_words"] (a: Money) -> String = in_words(a.0);
    }
}

fn cents(cents: Option<i64>) -> SqlResult<Money> {
    cents.map(Money).ok_or_else(|| Type::Money.out_of_range())
}

fn rounded(amount: f64) -> SqlResult<Money> {
    cents(i64::try_from(amount.round_ties_even() as i128).ok().filter(|_| !amount.is_nan()))
}

fn divisor<T: Default + PartialEq>(divisor: T) -> SqlResult<T> {
    if divisor == T::default() { Err(SqlError::division_by_zero()) } else { Ok(divisor) }
}

fn below_thousand(number: usize) -> String {
    let word = |list: &'static str, index: usize| list.split(' ').nth(index).unwrap_or_default();
    let small = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen \
                 seventeen eighteen nineteen";
    let tens = || word("twenty thirty forty fifty sixty seventy eighty ninety", number / 10 - 2);
    match (number / 100, number % 100) {
        (0, ..20) => word(small, number).into(),
        (0, _) if number.is_multiple_of(10) => tens().into(),
        (0, _) => format!("{} {}", tens(), word(small, number % 10)),
        (hundreds, 0) => format!("{} hundred", word(small, hundreds)),
        (hundreds, rest) => {
            format!("{} hundred {}{}", word(small, hundreds), if rest < 20 { "and " } else { "" }, below_thousand(rest))
        }
    }
}

fn in_words(cents: i64) -> String {
    let (dollars, rest) = (cents.unsigned_abs() / 100, cents.unsigned_abs() % 100);
    let mut text = String::from(if cents < 0 { "minus " } else { "" });
    for (power, name) in (0..6).rev().zip([" quadrillion ", " trillion ", " billion ", " million ", " thousand ", ""]) {
        let group = (dollars / 1000u64.pow(power) % 1000) as usize;
        if group > 0 || (dollars == 0 && power == 0) {
            text += &(below_thousand(group) + name);
        }
    }
    let plural = |count: u64| if count == 1 { "" } else { "s" };
    text += &format!(" dollar{} and {} cent{}", plural(dollars), below_thousand(rest as usize), plural(rest));
    text[..1].to_ascii_uppercase() + &text[1..]
}
