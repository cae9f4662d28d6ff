//! The `citext` extension: its patterns and searches ignore case too.

use super::like;
use crate::declare::{Citext, Encoded};
use crate::registry::Declarations;
use weft_types::regex::{Flags, compile};

type Text<'a> = Citext<Encoded<'a>>;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["~~", "~~*"] (text: Text, pattern: Text) -> bool = like(&folded(&text), &folded(&pattern))?;
        scalar ["!~~", "!~~*"] (text: Text, pattern: Text) -> bool = !like(&folded(&text), &folded(&pattern))?;
        scalar ["~~", "~~*"] (text: Text, pattern: &str) -> bool = like(&folded(&text), &pattern.to_ascii_lowercase())?;
        scalar ["!~~", "!~~*"] (text: Text, pattern: &str) -> bool = !like(&folded(&text), &pattern.to_ascii_lowercase())?;
        scalar ["~", "~*"] (text: Text, pattern: &str) -> bool = compile(pattern, Flags::parse("i")?)?.is_match(&folded(&text))?;
        scalar ["!~", "!~*"] (text: Text, pattern: &str) -> bool = !compile(pattern, Flags::parse("i")?)?.is_match(&folded(&text))?;
        scalar ["strpos"] (text: Text, wanted: Text) -> i32 = {
            let text = folded(&text);
            text.find(&folded(&wanted)).map_or(0, |at| super::string::length(&text[..at]) + 1)
        };
    }
}

fn folded(text: &[u8]) -> String {
    String::from_utf8_lossy(text).to_ascii_lowercase()
}
