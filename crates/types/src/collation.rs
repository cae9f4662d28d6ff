//! Collations. Text is stored and compared bytewise; another order is had by comparing sort keys.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use icu_casemap::CaseMapper;
use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, Strength};
use icu_collator::{Collator, CollatorBorrowed};
use icu_locale_core::{LanguageIdentifier, Locale};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Oid, SqlResult, sql_error};

/// The languages, and languages of a region, that have a collation named `<tag>-x-icu` from the start.
const ICU_TAGS: &str = "\
    und af ar be bg bn ca cs cs-CZ cy da da-DK de de-AT de-CH de-DE el el-GR en en-AU en-CA en-GB en-IN en-US eo es \
    es-ES es-MX et fa fi fi-FI fr fr-CA fr-FR ga he hi hr hu hu-HU hy id is it it-IT ja ja-JP ka kk ko ko-KR lt lv mk \
    ms nb nb-NO nl nl-NL nn pl pl-PL pt pt-BR pt-PT ro ru ru-RU sk sl sq sr sv sv-SE sw ta th tr tr-TR uk uk-UA ur vi \
    zh zh-Hans zh-Hant";
const FIRST_ICU_OID: Oid = 12_400;

enum Rules {
    /// Only ASCII letters have a case.
    Ascii,
    /// Bytewise order. Each character has one other case.
    SimpleUnicode,
    /// Bytewise order. A change of case may change the length.
    FullUnicode,
    Icu(Box<CollatorBorrowed<'static>>, LanguageIdentifier),
}

struct Definition {
    oid: Oid,
    name: Cow<'static, str>,
    locale: Cow<'static, str>,
    is_deterministic: bool,
    rules: Rules,
}

/// Interned for the life of the process. Two are equal if they have one OID.
#[derive(Clone, Copy)]
pub struct Collation(&'static Definition);

static DEFINED: Mutex<Vec<Collation>> = Mutex::new(Vec::new());

const fn bytewise(oid: Oid, name: &'static str) -> Definition {
    let (name, locale) = (Cow::Borrowed(name), Cow::Borrowed("C"));
    Definition { oid, name, locale, is_deterministic: true, rules: Rules::Ascii }
}

impl Collation {
    pub const DEFAULT: Collation = {
        static DEFINITION: Definition = bytewise(100, "default");
        Collation(&DEFINITION)
    };
    pub const C: Collation = {
        static DEFINITION: Definition = bytewise(950, "C");
        Collation(&DEFINITION)
    };
    pub const POSIX: Collation = {
        static DEFINITION: Definition = bytewise(951, "POSIX");
        Collation(&DEFINITION)
    };

    /// The OID, name and locale of each built-in collation.
    pub fn builtins() -> impl Iterator<Item = (Oid, Cow<'static, str>, &'static str)> {
        let fixed = [
            (100, "default", "C"),
            (950, "C", "C"),
            (951, "POSIX", "C"),
            (962, "ucs_basic", "C"),
            (963, "unicode", "und"),
            (811, "pg_c_utf8", "C.UTF-8"),
            (6411, "pg_unicode_fast", "PG_UNICODE_FAST"),
        ];
        let icu = ICU_TAGS.split(' ').zip(FIRST_ICU_OID..).map(|(tag, oid)| (oid, format!("{tag}-x-icu").into(), tag));
        fixed.into_iter().map(|(oid, name, locale)| (oid, name.into(), locale)).chain(icu)
    }

    /// A built-in collation.
    pub fn named(name: &str) -> Option<Collation> {
        let (oid, name, locale) = Collation::builtins().find(|builtin| builtin.1 == name)?;
        Collation::define(oid, &name, locale, true).ok()
    }

    /// A built-in collation.
    pub fn from_oid(oid: Oid) -> Option<Collation> {
        let (oid, name, locale) = Collation::builtins().find(|builtin| builtin.0 == oid)?;
        Collation::define(oid, &name, locale, true).ok()
    }

    /// `locale` is `C`, `POSIX`, `C.UTF-8`, `PG_UNICODE_FAST` or a language tag.
    pub fn define(oid: Oid, name: &str, locale: &str, is_deterministic: bool) -> SqlResult<Collation> {
        let mut defined = DEFINED.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |known: &Collation| known.identity() == (oid, name, locale, is_deterministic);
        let fixed = [Collation::DEFAULT, Collation::C, Collation::POSIX];
        if let Some(known) = fixed.into_iter().chain(defined.iter().copied()).find(is_same) {
            return Ok(known);
        }
        let rules = match locale {
            "C" | "POSIX" => Rules::Ascii,
            "C.UTF-8" | "C.UTF8" | "C.utf8" => Rules::SimpleUnicode,
            "PG_UNICODE_FAST" => Rules::FullUnicode,
            _ => icu_rules(locale)
                .ok_or_else(|| sql_error!(INVALID_PARAMETER_VALUE, "could not create locale \"{locale}\""))?,
        };
        let (name, locale) = (name.to_owned().into(), locale.to_owned().into());
        let collation = Collation(Box::leak(Box::new(Definition { oid, name, locale, is_deterministic, rules })));
        defined.push(collation);
        Ok(collation)
    }

    /// All that tells this from another version of it.
    pub fn identity(self) -> (Oid, &'static str, &'static str, bool) {
        (self.0.oid, &self.0.name, &self.0.locale, self.0.is_deterministic)
    }

    #[inline]
    pub fn oid(self) -> Oid {
        self.0.oid
    }

    pub fn name(self) -> &'static str {
        &self.0.name
    }

    pub fn locale(self) -> &'static str {
        &self.0.locale
    }

    /// Whether text sorts as a [`Value`](crate::Value) does.
    #[inline]
    pub fn is_bytewise(self) -> bool {
        !matches!(self.0.rules, Rules::Icu(..))
    }

    /// Whether only ASCII letters have a case, as by default.
    #[inline]
    pub fn is_ascii(self) -> bool {
        matches!(self.0.rules, Rules::Ascii)
    }

    /// Whether only identical strings are equal.
    pub fn is_deterministic(self) -> bool {
        self.0.is_deterministic
    }

    pub fn compare(self, a: &str, b: &str) -> Ordering {
        match &self.0.rules {
            Rules::Icu(collator, _) if !self.is_deterministic() => collator.compare(a, b),
            Rules::Icu(collator, _) => collator.compare(a, b).then_with(|| a.cmp(b)),
            _ => a.cmp(b),
        }
    }

    /// Bytes that sort as [`Collation::compare`] does the text.
    pub fn sort_key(self, text: &str) -> Vec<u8> {
        let mut key = Vec::new();
        if let Rules::Icu(collator, _) = &self.0.rules {
            let Ok(()) = collator.write_sort_key_to(text, &mut key);
            key.push(0);
        }
        if self.is_deterministic() || self.is_bytewise() {
            key.extend_from_slice(text.as_bytes());
        }
        key
    }

    fn language(self) -> &'static LanguageIdentifier {
        static UNKNOWN: LanguageIdentifier = LanguageIdentifier::UNKNOWN;
        if let Rules::Icu(_, language) = &self.0.rules { language } else { &UNKNOWN }
    }

    pub fn lowercase(self, text: &str) -> String {
        match self.0.rules {
            Rules::Ascii => text.to_ascii_lowercase(),
            Rules::SimpleUnicode => text.chars().map(|c| CaseMapper::new().simple_lowercase(c)).collect(),
            _ => CaseMapper::new().lowercase_to_string(text, self.language()).into(),
        }
    }

    pub fn uppercase(self, text: &str) -> String {
        match self.0.rules {
            Rules::Ascii => text.to_ascii_uppercase(),
            Rules::SimpleUnicode => text.chars().map(|c| CaseMapper::new().simple_uppercase(c)).collect(),
            _ => CaseMapper::new().uppercase_to_string(text, self.language()).into(),
        }
    }

    pub fn fold_case(self, text: &str) -> String {
        match self.0.rules {
            Rules::Ascii => text.to_ascii_lowercase(),
            Rules::SimpleUnicode => text.chars().map(|c| CaseMapper::new().simple_fold(c)).collect(),
            _ => CaseMapper::new().fold_string(text).into(),
        }
    }

    /// Each run of letters and digits, with its first in title case and the rest in lower case.
    pub fn capitalize(self, text: &str) -> String {
        let is_in_word = |c: char| if self.is_ascii() { c.is_ascii_alphanumeric() } else { c.is_alphanumeric() };
        let mapper = CaseMapper::new();
        let capitalize = |word: &str| match (word.chars().next().filter(|&first| is_in_word(first)), &self.0.rules) {
            (None, _) => word.to_owned(),
            (Some(first), Rules::Ascii | Rules::SimpleUnicode) => {
                mapper.simple_uppercase(first).to_string() + &self.lowercase(&word[first.len_utf8()..])
            }
            (Some(first), _) if first.is_numeric() => self.lowercase(word),
            _ => {
                mapper.titlecase_segment_with_only_case_data_to_string(word, self.language(), Default::default()).into()
            }
        };
        text.split_inclusive(|c| !is_in_word(c)).map(capitalize).collect()
    }
}

fn icu_rules(tag: &str) -> Option<Rules> {
    let tag = tag.split('.').next()?.replace('_', "-");
    let locale: Locale = if tag.is_empty() { "und" } else { &tag }.parse().ok()?;
    let keyword = |key: &str| Some(locale.extensions.unicode.keywords.get(&key.parse().ok()?)?.to_string());
    let mut options = CollatorOptions::default();
    options.strength = match keyword("ks").as_deref() {
        None => None,
        Some("level1") => Some(Strength::Primary),
        Some("level2") => Some(Strength::Secondary),
        Some("level3") => Some(Strength::Tertiary),
        Some("level4") => Some(Strength::Quaternary),
        Some("identic") => Some(Strength::Identical),
        Some(_) => return None,
    };
    options.alternate_handling = keyword("ka").filter(|value| value == "shifted").map(|_| AlternateHandling::Shifted);
    options.case_level = keyword("kc").filter(|value| value != "false").map(|_| CaseLevel::On);
    Some(Rules::Icu(Box::new(Collator::try_new((&locale).into(), options).ok()?), locale.id))
}

impl Default for Collation {
    #[inline]
    fn default() -> Collation {
        Collation::DEFAULT
    }
}

impl PartialEq for Collation {
    #[inline]
    fn eq(&self, other: &Collation) -> bool {
        self.oid() == other.oid()
    }
}

impl Eq for Collation {}

impl Hash for Collation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.oid().hash(state);
    }
}

impl fmt::Debug for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Collation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (*self != Collation::DEFAULT).then(|| self.identity()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Collation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Collation, D::Error> {
        match Option::<(Oid, String, String, bool)>::deserialize(deserializer)? {
            Some((oid, name, locale, is_deterministic)) => {
                Collation::define(oid, &name, &locale, is_deterministic).map_err(serde::de::Error::custom)
            }
            None => Ok(Collation::DEFAULT),
        }
    }
}
