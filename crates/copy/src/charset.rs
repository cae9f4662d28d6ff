//! The encodings that the `ENCODING` option can name.

use weft_types::{SqlError, SqlResult, sql_error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charset {
    Utf8,
    Latin1,
    Windows1252,
}

/// The characters of the bytes from 0x80, where Windows-1252 differs from Latin-1. NUL marks those it does not use.
const WINDOWS_1252: [char; 32] = [
    '€', '\0', '‚', 'ƒ', '„', '…', '†', '‡', 'ˆ', '‰', 'Š', '‹', 'Œ', '\0', 'Ž', '\0', //
    '\0', '‘', '’', '“', '”', '•', '–', '—', '˜', '™', 'š', '›', 'œ', '\0', 'ž', 'Ÿ',
];

impl Charset {
    pub fn named(name: &str) -> SqlResult<Charset> {
        let letters: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
        match letters.to_ascii_lowercase().as_str() {
            "utf8" | "unicode" | "sqlascii" => Ok(Charset::Utf8),
            "latin1" | "iso88591" => Ok(Charset::Latin1),
            "win1252" | "windows1252" => Ok(Charset::Windows1252),
            _ => Err(SqlError::unsupported(format_args!("encoding \"{name}\"")).hint("Use UTF8, LATIN1 or WIN1252.")),
        }
    }

    /// Only for encodings of one byte a character.
    pub fn decode(self, bytes: &[u8]) -> SqlResult<String> {
        let characters = bytes.iter().map(|&byte| match (self, byte) {
            (Charset::Windows1252, 0x80..0xa0) => match WINDOWS_1252[usize::from(byte - 0x80)] {
                '\0' => Err(sql_error!(
                    UNTRANSLATABLE_CHARACTER,
                    "character with byte sequence {byte:#04x} in encoding \"WIN1252\" has no equivalent in encoding \"UTF8\""
                )),
                character => Ok(character),
            },
            _ => Ok(char::from(byte)),
        });
        characters.collect()
    }
}
