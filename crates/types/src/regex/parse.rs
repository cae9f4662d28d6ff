//! Reads advanced, extended and basic regular expressions.

use crate::SqlResult;

use super::bracket::class;
use super::tree::{Anchor, Preference, Set, Tree};
use super::{Flags, Flavor, invalid, too_complex};

const DEPTH_MAX: usize = 50;
const COUNT_MAX: u32 = 255;

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    pub flags: Flags,
    /// For each group so far, whether it has been closed.
    groups: Vec<bool>,
    depth: usize,
    is_looking: bool,
}

/// What follows a backslash.
pub(super) enum Escape {
    Character(u32),
    Class(Set),
    Other(Tree),
}

/// Gives the expression, its number of groups, and the flags as its own options leave them.
pub(super) fn parse(mut pattern: &str, mut flags: Flags) -> SqlResult<(Tree, usize, Flags)> {
    if flags.flavor != Flavor::Literal {
        for (prefix, flavor) in [("***=", Flavor::Literal), ("***:", Flavor::Advanced)] {
            if let Some(rest) = pattern.strip_prefix(prefix) {
                (pattern, flags.flavor) = (rest, flavor);
            }
        }
    }
    if let Some(options) = pattern.strip_prefix("(?").filter(|_| flags.flavor == Flavor::Advanced)
        && options.starts_with(|first: char| first.is_ascii_alphabetic())
    {
        let options = options.split_once(')').filter(|(letters, _)| !letters.contains('g'));
        let options = options.and_then(|(letters, rest)| Some((flags.with(letters).ok()?, rest)));
        (flags, pattern) = options.ok_or_else(|| invalid("invalid embedded option"))?;
    }
    let mut parser = Parser { rest: pattern, flags, groups: Vec::new(), depth: 0, is_looking: false };
    let tree = match flags.flavor {
        Flavor::Literal => Tree::Sequence(pattern.chars().map(|c| parser.literal(c as u32)).collect()),
        _ => parser.choice()?,
    };
    Ok((tree, parser.groups.len(), flags))
}

impl Parser<'_> {
    pub fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        chars.next().inspect(|_| self.rest = chars.as_str())
    }

    pub fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn is_advanced(&self) -> bool {
        self.flags.flavor == Flavor::Advanced
    }

    fn is_basic(&self) -> bool {
        self.flags.flavor == Flavor::Basic
    }

    /// A basic expression writes its parentheses and braces after a backslash.
    fn spelled(&self, escaped: &'static str) -> &'static str {
        &escaped[usize::from(!self.is_basic())..]
    }

    fn skip_comments(&mut self) {
        loop {
            if self.flags.ignores_space {
                self.rest = self.rest.trim_start_matches(|c: char| c.is_ascii_whitespace());
            }
            let end = match () {
                () if self.flags.ignores_space && self.take("#") => '\n',
                () if self.is_advanced() && self.take("(?#") => ')',
                () => return,
            };
            self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn literal(&self, code: u32) -> Tree {
        let set = Set::of([(code, code)]);
        Tree::Set(if self.flags.ignores_case { set.in_any_case() } else { set })
    }

    fn choice(&mut self) -> SqlResult<Tree> {
        let mut branches = vec![self.branch()?];
        while !self.is_basic() && self.take("|") {
            branches.push(self.branch()?);
        }
        Ok(if branches.len() == 1 { branches.remove(0) } else { Tree::Choice(branches) })
    }

    fn branch(&mut self) -> SqlResult<Tree> {
        let mut items = Vec::new();
        loop {
            self.skip_comments();
            let is_closed = self.depth > 0 && self.rest.starts_with(self.spelled("\\)"));
            if self.rest.is_empty() || is_closed || (!self.is_basic() && self.rest.starts_with('|')) {
                return Ok(if items.len() == 1 { items.remove(0) } else { Tree::Sequence(items) });
            }
            let is_group = self.rest.starts_with(self.spelled("\\("))
                && !["(?=", "(?!", "(?<"].iter().any(|look| self.rest.starts_with(look));
            let atom = self.atom(items.is_empty())?;
            let is_constraint = !is_group && matches!(atom, Tree::Anchor(_) | Tree::Look { .. });
            items.push(if is_constraint { atom } else { self.quantified(atom)? });
        }
    }

    fn starts_bound(&self) -> bool {
        let after = self.rest.strip_prefix(self.spelled("\\{"));
        after.is_some_and(|after| self.is_basic() || after.starts_with(|first: char| first.is_ascii_digit()))
    }

    fn quantified(&mut self, atom: Tree) -> SqlResult<Tree> {
        self.skip_comments();
        let (min, max, is_fixed) = match () {
            () if self.take("*") => (0, None, false),
            () if !self.is_basic() && self.take("+") => (1, None, false),
            () if !self.is_basic() && self.take("?") => (0, Some(1), false),
            () if self.starts_bound() => self.bound()?,
            () => return Ok(atom),
        };
        let preference = if self.is_advanced() && self.take("?") { Preference::Shortest } else { Preference::Longest };
        Ok(Tree::Repeat { inner: Box::new(atom), min, max, preference: Some(preference).filter(|_| !is_fixed) })
    }

    /// The least and most counts, and whether just one was written.
    fn bound(&mut self) -> SqlResult<(u32, Option<u32>, bool)> {
        self.take(self.spelled("\\{"));
        let (counts, rest) =
            self.rest.split_once(self.spelled("\\}")).ok_or_else(|| invalid("braces {} not balanced"))?;
        self.rest = rest;
        let count = |digits: &str| digits.trim().parse().ok().filter(|&count| count <= COUNT_MAX);
        let bound = || match counts.split_once(',') {
            None => count(counts).map(|count| (count, Some(count), true)),
            Some((min, "")) => Some((count(min)?, None, false)),
            Some((min, max)) => {
                count(min).zip(count(max)).filter(|(min, max)| min <= max).map(|(min, max)| (min, Some(max), false))
            }
        };
        bound().ok_or_else(|| invalid("invalid repetition count(s)"))
    }

    fn atom(&mut self, is_first: bool) -> SqlResult<Tree> {
        if self.take(self.spelled("\\(")) {
            return self.parenthesized();
        }
        if self.flags.flavor != Flavor::Extended && self.take(self.spelled("\\)")) {
            return Err(invalid("parentheses () not balanced"));
        }
        if self.starts_bound() || (!self.is_basic() && self.rest.starts_with(['*', '+', '?'])) {
            return Err(invalid("quantifier operand invalid"));
        }
        let by_line = self.flags.anchors_at_newline;
        Ok(match self.next().unwrap_or_default() {
            '^' if !self.is_basic() || is_first => {
                Tree::Anchor(if by_line { Anchor::LineStart } else { Anchor::Start })
            }
            '$' if !self.is_basic() || self.rest.is_empty() || self.rest.starts_with("\\)") => {
                Tree::Anchor(if by_line { Anchor::LineEnd } else { Anchor::End })
            }
            '.' => Tree::Set(self.negated(&Set::default())),
            '[' if self.take("[:<:]]") => Tree::Anchor(Anchor::WordStart),
            '[' if self.take("[:>:]]") => Tree::Anchor(Anchor::WordEnd),
            '[' => Tree::Set(self.bracket()?),
            '\\' => match self.escape()? {
                Escape::Character(code) => self.literal(code),
                Escape::Class(set) => Tree::Set(set),
                Escape::Other(tree) => tree,
            },
            other => self.literal(other as u32),
        })
    }

    pub fn negated(&self, set: &Set) -> Set {
        Set::of(set.ranges().chain(self.flags.stops_at_newline.then_some((10, 10)))).complement()
    }

    fn parenthesized(&mut self) -> SqlResult<Tree> {
        let is_advanced = self.is_advanced();
        let kind = ["?:", "?=", "?!", "?<=", "?<!"].into_iter().find(|kind| is_advanced && self.take(kind));
        let (look, was_looking) = (kind.filter(|&kind| kind != "?:"), self.is_looking);
        let group = (kind.is_none() && !was_looking).then_some(self.groups.len());
        self.groups.extend(group.map(|_| false));
        (self.depth, self.is_looking) = (self.depth + 1, was_looking || look.is_some());
        if self.depth > DEPTH_MAX {
            return Err(too_complex());
        }
        let inner = Box::new(self.choice()?);
        (self.depth, self.is_looking) = (self.depth - 1, was_looking);
        if !self.take(self.spelled("\\)")) {
            return Err(invalid("parentheses () not balanced"));
        }
        Ok(match (look, group) {
            (Some(look), _) => Tree::Look { inner, is_ahead: !look.contains('<'), is_negated: look.contains('!') },
            (_, Some(group)) => {
                self.groups[group] = true;
                Tree::Group(group + 1, inner)
            }
            _ => Tree::Sequence(vec![*inner]),
        })
    }

    /// Takes from `least` to `most` digits.
    fn number(&mut self, radix: u32, least: usize, most: usize) -> Option<u32> {
        let length = self.rest.chars().take(most).take_while(|digit| digit.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok().filter(|&code| length >= least && code < i32::MAX as u32)
    }

    fn reference(&self, group: usize) -> SqlResult<Escape> {
        if self.is_looking || self.groups.get(group - 1) != Some(&true) {
            return Err(invalid("invalid backreference number"));
        }
        Ok(Escape::Other(Tree::Reference(group)))
    }

    pub fn escape(&mut self) -> SqlResult<Escape> {
        let (before, bad) = (self.rest, || invalid("invalid escape \\ sequence"));
        let (letter, anchor) = (self.next().ok_or_else(bad)?, |anchor| Ok(Escape::Other(Tree::Anchor(anchor))));
        let code = match letter {
            '<' if self.is_basic() => return anchor(Anchor::WordStart),
            '>' if self.is_basic() => return anchor(Anchor::WordEnd),
            '1'..='9' if self.is_basic() => return self.reference(letter as usize - '0' as usize),
            _ if !self.is_advanced() || !letter.is_ascii_alphanumeric() => Some(letter as u32),
            'A' => return anchor(Anchor::Start),
            'Z' => return anchor(Anchor::End),
            'm' => return anchor(Anchor::WordStart),
            'M' => return anchor(Anchor::WordEnd),
            'y' => return anchor(Anchor::WordEdge),
            'Y' => return anchor(Anchor::NotWordEdge),
            _ if let Some(index) = "dsw".find(letter.to_ascii_lowercase()) => {
                let set = class(["digit", "space", "word"][index])?;
                return Ok(Escape::Class(if letter.is_ascii_uppercase() { set.complement() } else { set }));
            }
            'c' => self.next().map(|next| next as u32 & 0x1f),
            'u' => self.number(16, 4, 4),
            'U' => self.number(16, 8, 8),
            'x' => self.number(16, 1, 255),
            '0'..='9' => {
                // Several digits name a group if there are that many, and otherwise a character, in octal.
                self.rest = before;
                let group = self.number(10, 1, 255).unwrap_or(u32::MAX) as usize;
                if letter != '0' && (group < 10 || group <= self.groups.len()) {
                    return self.reference(group);
                }
                self.rest = before;
                self.number(8, 1, if letter > '3' { 2 } else { 3 })
            }
            _ => "abBefnrtv".find(letter).map(|index| b"\x07\x08\\\x1b\x0c\n\r\t\x0b"[index].into()),
        };
        code.map(Escape::Character).ok_or_else(bad)
    }
}
