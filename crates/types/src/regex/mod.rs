//! PostgreSQL's regular expressions, which choose among matches by length and not by the order of alternatives.
//!
//! Whether and where a match starts does not depend on that choice, so a library's matcher finds the start. An
//! automaton of ours then finds the possible ends, takes the longest or shortest, and divides it among the groups.
//! The library is given a looser pattern where it lacks a construct, and our automaton has the last word.

mod automaton;
mod bracket;
mod dissect;
mod parse;
mod tree;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use crate::{SqlError, SqlResult, sql_error};

use self::automaton::{Automaton, Part};
use self::dissect::Dissector;

const CACHED_MAX: usize = 32;

/// Where the whole expression and each of its groups matched.
pub type Groups = Vec<Option<Range<usize>>>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Flavor {
    #[default]
    Advanced,
    Extended,
    Basic,
    Literal,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    ignores_case: bool,
    pub is_global: bool,
    /// `.` and negated brackets do not match a newline.
    stops_at_newline: bool,
    /// `^` and `$` match at each newline.
    anchors_at_newline: bool,
    ignores_space: bool,
    flavor: Flavor,
}

impl Flags {
    pub fn parse(letters: &str) -> SqlResult<Flags> {
        Flags::default().with(letters)
    }

    fn with(mut self, letters: &str) -> SqlResult<Flags> {
        for letter in letters.chars() {
            match letter {
                'g' => self.is_global = true,
                'i' | 'c' => self.ignores_case = letter == 'i',
                'x' | 't' => self.ignores_space = letter == 'x',
                'q' => self.flavor = Flavor::Literal,
                'b' => self.flavor = Flavor::Basic,
                'e' => self.flavor = Flavor::Extended,
                'm' | 'n' | 'p' | 's' | 'w' => {
                    (self.stops_at_newline, self.anchors_at_newline) = ("mnp".contains(letter), "mnw".contains(letter));
                }
                _ => {
                    return Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{letter}\""));
                }
            }
        }
        Ok(self)
    }
}

fn invalid(problem: impl std::fmt::Display) -> SqlError {
    sql_error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {problem}")
}

fn too_complex() -> SqlError {
    invalid("regular expression is too complex")
}

pub struct Regex {
    /// Matches wherever the expression does, and nowhere else if `is_exact`.
    finder: fancy_regex::Regex,
    is_exact: bool,
    automaton: Automaton,
    root: Part,
    groups: usize,
    ignores_case: bool,
}

/// Compiles a pattern, unless this thread has done so lately.
pub fn compile(pattern: &str, flags: Flags) -> SqlResult<Rc<Regex>> {
    thread_local!(static RECENT: RefCell<Vec<(String, Flags, Rc<Regex>)>> = const { RefCell::new(Vec::new()) });
    RECENT.with_borrow_mut(|recent| {
        match recent.iter().position(|(text, options, _)| text == pattern && *options == flags) {
            Some(index) => recent[..=index].rotate_right(1),
            None => {
                let regex = Regex::new(pattern, flags)?;
                recent.truncate(CACHED_MAX - 1);
                recent.insert(0, (pattern.into(), flags, Rc::new(regex)));
            }
        }
        Ok(recent[0].2.clone())
    })
}

impl Regex {
    fn new(pattern: &str, flags: Flags) -> SqlResult<Regex> {
        let (tree, groups, Flags { ignores_case, .. }) = parse::parse(pattern, flags)?;
        let (mut automaton, mut loose) = (Automaton::default(), String::new());
        let (root, is_exact) = (automaton.add(&tree)?, tree.write_loosely(&mut loose));
        let finder = fancy_regex::Regex::new(&loose).map_err(|_| too_complex())?;
        Ok(Regex { finder, is_exact, automaton, root, groups, ignores_case })
    }

    pub fn is_match(&self, text: &str) -> SqlResult<bool> {
        if self.is_exact { self.finder.is_match(text).map_err(invalid) } else { Ok(self.find(text, 0)?.is_some()) }
    }

    /// The first match that starts at or after the byte `from`.
    pub fn find(&self, text: &str, mut from: usize) -> SqlResult<Option<Groups>> {
        let mut dissector = Dissector::new(self, text);
        while from <= text.len()
            && let Some(start) = self.finder.find_from_pos(text, from).map_err(invalid)?.map(|found| found.start())
        {
            if let Some(groups) = dissector.match_at(start)? {
                return Ok(Some(groups));
            }
            from = text.ceil_char_boundary(start + 1).max(start + 1);
        }
        Ok(None)
    }
}
