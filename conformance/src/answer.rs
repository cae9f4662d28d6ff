//! What a server answered, and how that is written in a file.

use md5::{Digest, Md5};
use sqllogictest::SortMode;

pub(crate) enum Answer {
    Done(Rows),
    Error {
        state: String,
        message: String,
    },
    /// The server did not answer in time, or the connection broke.
    Lost(String),
}

#[derive(Default)]
pub(crate) struct Rows {
    /// Already rendered.
    pub values: Vec<Vec<String>>,
    /// The number in the command tag.
    pub count: u64,
}

/// Files fold white space, so every character that folding would lose is spelled out.
pub(crate) fn render(value: Option<&str>) -> String {
    let text = match value {
        None => return "NULL".into(),
        Some("") => return "(empty)".into(),
        Some(text) => text,
    };
    let mut rendered = String::with_capacity(text.len());
    for (offset, character) in text.char_indices() {
        match character {
            ' ' if offset == 0 || offset + 1 == text.len() || text[..offset].ends_with(' ') => rendered.push('␣'),
            ' ' => rendered.push(' '),
            '\n' | '\t' | '\r' => rendered.extend(character.escape_default()),
            _ if character.is_control() || character.is_whitespace() => rendered.extend(character.escape_unicode()),
            _ => rendered.push(character),
        }
    }
    rendered
}

impl Rows {
    /// The lines of the result. More than `hash_threshold` values, if that is not 0, are given by their digest.
    pub fn lines(mut self, sort: Option<SortMode>, hash_threshold: usize) -> Vec<String> {
        if sort == Some(SortMode::ValueSort) {
            self.values = self.values.into_iter().flatten().map(|value| vec![value]).collect();
        }
        if matches!(sort, Some(SortMode::RowSort | SortMode::ValueSort)) {
            self.values.sort_unstable();
        }
        let count: usize = self.values.iter().map(Vec::len).sum();
        if hash_threshold == 0 || count <= hash_threshold {
            return self.values.iter().map(|row| row.join(" ")).collect();
        }
        let mut digest = Md5::new();
        for value in self.values.iter().flatten() {
            digest.update(value);
            digest.update("\n");
        }
        vec![format!("{count} values hashing to {}", hex::encode(digest.finalize()))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn white_space_survives_folding() {
        let values = [None, Some(""), Some("ab  "), Some(" a  b c"), Some("a\tb\n\\\u{1}\u{a0}")];
        assert_eq!(values.map(render), ["NULL", "(empty)", "ab ␣", "␣a ␣b c", "a\\tb\\n\\\\u{1}\\u{a0}"]);
    }

    #[test]
    fn long_results_are_hashed_after_sorting() {
        let rows = || Rows { values: vec![vec!["b".into()], vec!["a".into()]], count: 2 };
        assert_eq!(rows().lines(None, 2), ["b", "a"]);
        assert_eq!(rows().lines(Some(SortMode::RowSort), 1), ["2 values hashing to dd8c6a395b5dd36c56d23275028f526c"]);
    }
}
