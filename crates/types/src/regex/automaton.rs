//! A nondeterministic automaton in which each part of the expression has its own entry and exit, and so can be run alone.

use std::rc::Rc;

use crate::SqlResult;

use super::too_complex;
use super::tree::{Anchor, Preference, Set, Tree};

const STATES_MAX: usize = 200_000;

#[derive(Clone, Copy)]
pub(super) struct Fragment {
    pub entry: usize,
    pub exit: usize,
}

/// A part of the expression, taken apart only as far as its groups need.
pub(super) struct Part {
    pub fragment: Fragment,
    pub is_shortest: bool,
    pub shape: Shape,
}

pub(super) enum Shape {
    Whole,
    Group(usize, Box<Part>),
    Reference(usize),
    Sequence(Vec<Part>),
    Choice(Vec<Part>),
    Repeat { inner: Box<Part>, min: u32, max: Option<u32> },
}

#[derive(Default)]
enum Test {
    #[default]
    None,
    Take(Rc<Set>),
    Anchor(Anchor),
    Look {
        inner: Fragment,
        is_ahead: bool,
        is_negated: bool,
    },
}

#[derive(Default)]
struct State {
    /// What must hold to leave the state.
    test: Test,
    next: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Automaton(Vec<State>);

fn repeat(inner: Tree, min: u32, max: Option<u32>, preference: Option<Preference>) -> Tree {
    Tree::Repeat { inner: Box::new(inner), min, max, preference }
}

impl Automaton {
    fn fragment(&mut self) -> SqlResult<Fragment> {
        self.0.extend([State::default(), State::default()]);
        let fragment = Fragment { entry: self.0.len() - 2, exit: self.0.len() - 1 };
        if self.0.len() > STATES_MAX { Err(too_complex()) } else { Ok(fragment) }
    }

    fn link(&mut self, from: usize, to: usize) {
        self.0[from].next.push(to);
    }

    pub fn add(&mut self, tree: &Tree) -> SqlResult<Part> {
        let fragment @ Fragment { entry, exit } = self.fragment()?;
        let around = |automaton: &mut Automaton, tree: &Tree| {
            let part = automaton.add(tree)?;
            automaton.link(entry, part.fragment.entry);
            automaton.link(part.fragment.exit, exit);
            SqlResult::Ok(part)
        };
        let test = |automaton: &mut Automaton, test: Test| {
            automaton.0[entry] = State { test, next: vec![exit] };
            Shape::Whole
        };
        let shape = match tree {
            Tree::Set(set) => test(self, Test::Take(Rc::new(set.clone()))),
            Tree::Anchor(anchor) => test(self, Test::Anchor(*anchor)),
            &Tree::Look { ref inner, is_ahead, is_negated } => {
                let inner = self.add(inner)?.fragment;
                test(self, Test::Look { inner, is_ahead, is_negated })
            }
            Tree::Group(group, inner) => Shape::Group(*group, Box::new(around(self, inner)?)),
            // Any text passes here. It is compared with the group's when the match is taken apart.
            Tree::Reference(group) => {
                around(self, &repeat(Tree::Set(Set::default().complement()), 0, None, None))?;
                Shape::Reference(*group)
            }
            Tree::Choice(choices) => {
                Shape::Choice(choices.iter().map(|tree| around(self, tree)).collect::<SqlResult<_>>()?)
            }
            Tree::Sequence(items) => self.add_sequence(fragment, items)?,
            // Only the last round is captured, and the rounds before it are one part.
            &Tree::Repeat { ref inner, min: min @ 1.., max, preference }
                if inner.has_groups() && !inner.any(&|tree| matches!(tree, Tree::Reference(_))) =>
            {
                let (earlier, last) = (self.fragment()?, self.add(inner)?);
                self.add_repeat(earlier, inner, min - 1, max.map(|max| max - 1))?;
                [(entry, earlier.entry), (earlier.exit, last.fragment.entry), (last.fragment.exit, exit)]
                    .into_iter()
                    .for_each(|(from, to)| self.link(from, to));
                let is_shortest = preference.or(inner.preference()) == Some(Preference::Shortest);
                Shape::Sequence(vec![Part { fragment: earlier, is_shortest, shape: Shape::Whole }, last])
            }
            &Tree::Repeat { ref inner, min, max, .. } => match self.add_repeat(fragment, inner, min, max)? {
                Some(inner) => Shape::Repeat { inner: Box::new(inner), min, max },
                None => Shape::Whole,
            },
        };
        let is_shortest = tree.preference() == Some(Preference::Shortest);
        Ok(Part { fragment, is_shortest, shape: if tree.has_groups() { shape } else { Shape::Whole } })
    }

    /// Neighbours without groups that agree in their preference make one part.
    fn add_sequence(&mut self, fragment: Fragment, items: &[Tree]) -> SqlResult<Shape> {
        let (mut parts, mut last, mut run) = (Vec::<Part>::new(), fragment.entry, None::<Option<Preference>>);
        for item in items {
            let (part, preference) = (self.add(item)?, item.preference());
            self.link(std::mem::replace(&mut last, part.fragment.exit), part.fragment.entry);
            match (parts.last_mut(), run) {
                (Some(previous), Some(own))
                    if !item.has_groups() && own.zip(preference).is_none_or(|(a, b)| a == b) =>
                {
                    (previous.fragment.exit, run) = (part.fragment.exit, Some(own.or(preference)));
                    previous.is_shortest |= part.is_shortest;
                }
                _ => {
                    run = (!item.has_groups()).then_some(preference);
                    parts.push(part);
                }
            }
        }
        self.link(last, fragment.exit);
        Ok(Shape::Sequence(parts))
    }

    /// Gives one of the copies of `inner`, if there are any.
    fn add_repeat(&mut self, fragment: Fragment, inner: &Tree, min: u32, max: Option<u32>) -> SqlResult<Option<Part>> {
        let (mut last, mut copy) = (fragment.entry, None::<Part>);
        for round in 0..max.unwrap_or(min.max(1)) {
            let part = self.add(inner)?;
            if round >= min {
                self.link(last, fragment.exit);
            }
            self.link(std::mem::replace(&mut last, part.fragment.exit), part.fragment.entry);
            copy = Some(part);
        }
        if let Some(copy) = copy.as_ref().filter(|_| max.is_none()) {
            self.link(last, copy.fragment.entry);
        }
        self.link(last, fragment.exit);
        Ok(copy)
    }

    /// Every place up to `limit` at which a match of the fragment from `start` ends, in rising order.
    pub fn ends(&self, fragment: Fragment, text: &str, start: usize, limit: usize) -> Vec<usize> {
        let (mut ends, mut waiting, mut taking) = (Vec::new(), vec![fragment.entry], Vec::new());
        let (mut seen_at, mut at) = (vec![usize::MAX; self.0.len() - fragment.entry], start);
        loop {
            while let Some(state) = waiting.pop() {
                if std::mem::replace(&mut seen_at[state - fragment.entry], at) == at {
                    continue;
                }
                match &self.0[state] {
                    _ if state == fragment.exit => ends.push(at),
                    State { test: Test::Take(set), next } => taking.push((set, next)),
                    State { test, next } if self.holds(test, text, at) => waiting.extend(next),
                    _ => {}
                }
            }
            let Some(c) = text[at..limit].chars().next().filter(|_| !taking.is_empty()) else { return ends };
            waiting.extend(taking.drain(..).filter(|(set, _)| set.contains(c)).flat_map(|(_, next)| next));
            at += c.len_utf8();
        }
    }

    pub fn spans(&self, fragment: Fragment, text: &str, start: usize, end: usize) -> bool {
        self.ends(fragment, text, start, end).last() == Some(&end)
    }

    fn holds(&self, test: &Test, text: &str, at: usize) -> bool {
        let (before, after) = (text[..at].bytes().next_back(), text[at..].bytes().next());
        let is_word = |byte: Option<u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match *test {
            Test::None | Test::Take(_) => true,
            Test::Anchor(Anchor::Start) => before.is_none(),
            Test::Anchor(Anchor::End) => after.is_none(),
            Test::Anchor(Anchor::LineStart) => before.is_none_or(|byte| byte == b'\n'),
            Test::Anchor(Anchor::LineEnd) => after.is_none_or(|byte| byte == b'\n'),
            Test::Anchor(Anchor::WordStart) => !is_word(before) && is_word(after),
            Test::Anchor(Anchor::WordEnd) => is_word(before) && !is_word(after),
            Test::Anchor(Anchor::WordEdge) => is_word(before) != is_word(after),
            Test::Anchor(Anchor::NotWordEdge) => is_word(before) == is_word(after),
            Test::Look { inner, is_ahead: true, is_negated } => {
                self.ends(inner, text, at, text.len()).is_empty() == is_negated
            }
            Test::Look { inner, is_negated, .. } => {
                let mut starts = (0..=at).rev().filter(|&start| text.is_char_boundary(start));
                starts.any(|start| self.spans(inner, text, start, at)) != is_negated
            }
        }
    }
}
