//! Character encodings, by PostgreSQL's names and numbers. Text is always UTF-8 inside.

use std::borrow::Cow;

use encoding_rs::Encoding;

use crate::{SqlResult, sql_error, utf8};

/// Each encoding's number, its name and any others, and the label of its converter if it needs one.
const CHARSETS: &[(i32, &str, &str)] = &[
    (0, "SQL_ASCII", ""),
    (1, "EUC_JP", "euc-jp"),
    (2, "EUC_CN", "gb2312"),
    (3, "EUC_KR", "euc-kr"),
    (6, "UTF8 UNICODE", ""),
    (8, "LATIN1 ISO88591", ""),
    (9, "LATIN2 ISO88592", "iso-8859-2"),
    (10, "LATIN3 ISO88593", "iso-8859-3"),
    (11, "LATIN4 ISO88594", "iso-8859-4"),
    (12, "LATIN5 ISO88599", "iso-8859-9"),
    (13, "LATIN6 ISO885910", "iso-8859-10"),
    (14, "LATIN7 ISO885913", "iso-8859-13"),
    (15, "LATIN8 ISO885914", "iso-8859-14"),
    (16, "LATIN9 ISO885915", "iso-8859-15"),
    (17, "LATIN10 ISO885916", "iso-8859-16"),
    (18, "WIN1256 WINDOWS1256", "windows-1256"),
    (19, "WIN1258 WINDOWS1258", "windows-1258"),
    (20, "WIN866 WINDOWS866 ALT", "ibm866"),
    (21, "WIN874 WINDOWS874", "windows-874"),
    (22, "KOI8R KOI8", "koi8-r"),
    (23, "WIN1251 WINDOWS1251 WIN", "windows-1251"),
    (24, "WIN1252 WINDOWS1252", "windows-1252"),
    (25, "ISO_8859_5", "iso-8859-5"),
    (26, "ISO_8859_6", "iso-8859-6"),
    (27, "ISO_8859_7", "iso-8859-7"),
    (28, "ISO_8859_8", "iso-8859-8"),
    (29, "WIN1250 WINDOWS1250", "windows-1250"),
    (30, "WIN1253 WINDOWS1253", "windows-1253"),
    (31, "WIN1254 WINDOWS1254", "windows-1254"),
    (32, "WIN1255 WINDOWS1255", "windows-1255"),
    (33, "WIN1257 WINDOWS1257", "windows-1257"),
    (34, "KOI8U", "koi8-u"),
    (35, "SJIS SHIFTJIS MSKANJI WIN932 WINDOWS932", "shift_jis"),
    (36, "BIG5 WIN950 WINDOWS950", "big5"),
    (37, "GBK WIN936 WINDOWS936", "gbk"),
    (38, "UHC WIN949 WINDOWS949", "euc-kr"),
    (39, "GB18030", "gb18030"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charset {
    id: i32,
    converter: Option<&'static Encoding>,
}

impl Charset {
    pub const UTF8: Charset = Charset { id: 6, converter: None };
    const LATIN1: Charset = Charset { id: 8, converter: None };

    /// Case and punctuation do not count.
    pub fn named(name: &str) -> Option<Charset> {
        let letters = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_uppercase();
        let (id, ..) =
            CHARSETS.iter().find(|(_, names, _)| names.split(' ').any(|own| letters(own) == letters(name)))?;
        Charset::from_id(*id)
    }

    pub fn from_id(id: i32) -> Option<Charset> {
        let (.., label) = CHARSETS.iter().find(|charset| charset.0 == id)?;
        Some(Charset { id, converter: Encoding::for_label(label.as_bytes()) })
    }

    pub fn id(self) -> i32 {
        self.id
    }

    pub fn name(self) -> &'static str {
        CHARSETS
            .iter()
            .find(|charset| charset.0 == self.id)
            .and_then(|charset| charset.1.split(' ').next())
            .unwrap_or_default()
    }

    /// Whether text passes as it is.
    #[inline]
    pub fn is_utf8(self) -> bool {
        self.converter.is_none() && self != Charset::LATIN1
    }

    pub fn decode(self, bytes: &[u8]) -> SqlResult<Cow<'_, str>> {
        let text = match self.converter {
            None if self.is_utf8() => return utf8(bytes).map(Cow::Borrowed),
            None => Some(encoding_rs::mem::decode_latin1(bytes)),
            Some(converter) => converter.decode_without_bom_handling_and_without_replacement(bytes),
        };
        let name = self.name();
        let invalid = || sql_error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"{name}\"");
        let text = text.filter(|text| !text.contains('\0')).ok_or_else(invalid)?;
        // The converters give a control character for a byte that a Windows code page leaves unused.
        match text.chars().find(|c| name.starts_with("WIN") && ('\u{80}'..'\u{a0}').contains(c)) {
            Some(unused) => Err(untranslatable(&[unused as u8], name, "UTF8")),
            None => Ok(text),
        }
    }

    pub fn encode(self, text: &str) -> SqlResult<Cow<'_, [u8]>> {
        fn convert(charset: Charset, text: &str) -> Option<Cow<'_, [u8]>> {
            match charset.converter.map(|converter| converter.encode(text)) {
                None if charset.is_utf8() => Some(text.as_bytes().into()),
                None => encoding_rs::mem::is_str_latin1(text).then(|| encoding_rs::mem::encode_latin1_lossy(text)),
                Some((bytes, _, has_errors)) => (!has_errors).then_some(bytes),
            }
        }
        convert(self, text).ok_or_else(|| {
            let missing = text.split_inclusive(|_| true).find(|one| convert(self, one).is_none());
            untranslatable(missing.unwrap_or_default().as_bytes(), "UTF8", self.name())
        })
    }
}

fn untranslatable(bytes: &[u8], from: &str, to: &str) -> crate::SqlError {
    let bytes = bytes.iter().map(|byte| format!("{byte:#04x}")).collect::<Vec<_>>().join(" ");
    let problem = format!("in encoding \"{from}\" has no equivalent in encoding \"{to}\"");
    sql_error!(UNTRANSLATABLE_CHARACTER, "character with byte sequence {bytes} {problem}")
}
