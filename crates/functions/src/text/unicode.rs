//! Functions about Unicode, other encodings, and the spelling of identifiers.

use icu_normalizer::{ComposingNormalizer, DecomposingNormalizer};
use icu_properties::CodePointMapData;
use icu_properties::props::GeneralCategory;
use weft_types::{Charset, SqlResult, sql_error};

use crate::declare::{List, Name};
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["normalize"] (text: &str) -> String = normalize(text, "NFC")?;
        scalar ["normalize"] (text: &str, form: &str) -> String = normalize(text, form)?;
        scalar ["is_normalized"] (text: &str) -> bool = normalize(text, "NFC")? == text;
        scalar ["is_normalized"] (text: &str, form: &str) -> bool = normalize(text, form)? == text;
        scalar ["unicode_assigned"] (text: &str) -> bool =
            text.chars().all(|c| CodePointMapData::<GeneralCategory>::new().get(c) != GeneralCategory::Unassigned);
        scalar ["unicode_version", "icu_unicode_version"] () -> String =
            format!("{}.{}", char::UNICODE_VERSION.0, char::UNICODE_VERSION.1);
        scalar ["unistr"] (text: &str) -> String = unescape(text)?;
        scalar ["parse_ident"] (text: &str) -> List<String> = List(parse_identifier(text, true)?);
        scalar ["parse_ident"] (text: &str, is_strict: bool) -> List<String> = List(parse_identifier(text, is_strict)?);
        scalar ["convert_to"] (text: &str, to: Name<&str>) -> Vec<u8> = charset(&to, "destination")?.encode(text)?.into();
        scalar ["convert_from"] (bytes: &[u8], from: Name<&str>) -> String = charset(&from, "source")?.decode(bytes)?.into();
        scalar ["convert"] (bytes: &[u8], from: Name<&str>, to: Name<&str>) -> Vec<u8> =
            charset(&to, "destination")?.encode(&charset(&from, "source")?.decode(bytes)?)?.into();
        scalar ["length"] (bytes: &[u8], from: Name<&str>) -> i32 = super::string::length(&charset(&from, "source")?.decode(bytes)?);
        scalar ["pg_encoding_to_char"] (id: i32) -> Name<&str> = Name(Charset::from_id(id).map_or("", Charset::name));
        scalar ["pg_char_to_encoding"] (name: Name<&str>) -> i32 = Charset::named(&name).map_or(-1, Charset::id);
    }
}

fn charset(name: &str, role: &str) -> SqlResult<Charset> {
    Charset::named(name).ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "invalid {role} encoding name \"{name}\""))
}

fn normalize(text: &str, form: &str) -> SqlResult<String> {
    let normalized = match &*form.to_ascii_uppercase() {
        "NFC" => ComposingNormalizer::new_nfc().normalize(text),
        "NFKC" => ComposingNormalizer::new_nfkc().normalize(text),
        "NFD" => DecomposingNormalizer::new_nfd().normalize(text),
        "NFKD" => DecomposingNormalizer::new_nfkd().normalize(text),
        _ => return Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid normalization form: {form}")),
    };
    Ok(normalized.into())
}

fn unescape(mut text: &str) -> SqlResult<String> {
    let mut units = Vec::new();
    while let Some((plain, escape)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (prefix, length) = match escape.bytes().next() {
            Some(b'\\') => {
                units.push(b'\\'.into());
                text = &escape[1..];
                continue;
            }
            Some(b'u') => (1, 4),
            Some(b'+') => (1, 6),
            Some(b'U') => (1, 8),
            _ => (0, 4),
        };
        let digits = escape.get(prefix..prefix + length).filter(|digits| !digits.starts_with('+'));
        let code = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()).ok_or_else(|| {
            sql_error!(SYNTAX_ERROR, "invalid Unicode escape")
                .hint("Unicode escapes must be \\XXXX, \\+XXXXXX, \\uXXXX, or \\UXXXXXXXX.")
        })?;
        match (u16::try_from(code), char::from_u32(code)) {
            (Ok(unit @ 1..), _) => units.push(unit),
            (Err(_), Some(c)) => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
            _ => return Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid Unicode code point: {code:04X}")),
        }
        text = &escape[prefix + length..];
    }
    units.extend(text.encode_utf16());
    String::from_utf16(&units).map_err(|_| sql_error!(SYNTAX_ERROR, "invalid Unicode surrogate pair"))
}

/// Unless `is_strict`, anything may follow the last name.
fn parse_identifier(text: &str, is_strict: bool) -> SqlResult<Vec<String>> {
    let invalid = || sql_error!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{text}\"");
    let (mut names, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_ascii_start();
        let name = if let Some(quoted) = rest.strip_prefix('"') {
            let mut is_inside = true;
            let ends = |(at, c): &(usize, char)| {
                is_inside ^= *c == '"';
                !is_inside && !quoted[at + 1..].starts_with('"')
            };
            let (end, _) = quoted.char_indices().find(ends).ok_or_else(invalid)?;
            rest = &quoted[end + 1..];
            quoted[..end].replace("\"\"", "\"")
        } else {
            let is_part = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii() || "_$".contains(c);
            let (name, after) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
            rest = after;
            if name.starts_with(|first: char| first.is_ascii_digit() || first == '$') {
                String::new()
            } else {
                name.to_ascii_lowercase()
            }
        };
        names.push(Some(name).filter(|name| !name.is_empty()).ok_or_else(invalid)?);
        match rest.trim_ascii_start().strip_prefix('.') {
            Some(after) => rest = after,
            None if is_strict && !rest.trim_ascii().is_empty() => return Err(invalid()),
            None => return Ok(names),
        }
    }
}
