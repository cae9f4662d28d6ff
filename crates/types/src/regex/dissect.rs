//! Divides a match among the parts of the expression, earlier parts choosing first, and checks back references.

use std::collections::HashSet;

use crate::SqlResult;

use super::automaton::{Fragment, Part, Shape};
use super::{Groups, Regex, too_complex};

/// Back references can make the search exponential, so it is given only so many tries.
const TRIES_MAX: usize = 20_000_000;
const DEPTH_MAX: usize = 1000;

pub(super) struct Dissector<'a> {
    regex: &'a Regex,
    text: &'a str,
    groups: Groups,
    tries: usize,
    depth: usize,
}

impl<'a> Dissector<'a> {
    pub fn new(regex: &'a Regex, text: &'a str) -> Dissector<'a> {
        Dissector { regex, text, groups: vec![None; regex.groups + 1], tries: 0, depth: 0 }
    }

    pub fn match_at(&mut self, start: usize) -> SqlResult<Option<Groups>> {
        let root = &self.regex.root;
        for end in self.ends(root, start, self.text.len()) {
            if self.divide(root, start, end)? {
                self.groups[0] = Some(start..end);
                return Ok(Some(self.groups.clone()));
            }
        }
        Ok(None)
    }

    /// Where the part may end, best first.
    fn ends(&self, part: &Part, start: usize, limit: usize) -> Vec<usize> {
        let mut ends = match part.shape {
            Shape::Reference(group) => Vec::from_iter(
                self.groups[group]
                    .as_ref()
                    .map(|at| start + at.len())
                    .filter(|&end| end <= limit && self.text.is_char_boundary(end)),
            ),
            _ => self.regex.automaton.ends(part.fragment, self.text, start, limit),
        };
        if !part.is_shortest {
            ends.reverse();
        }
        ends
    }

    /// Runs `attempt`, and undoes what it captured if it fails.
    fn attempt(&mut self, attempt: impl FnOnce(&mut Self) -> SqlResult<bool>) -> SqlResult<bool> {
        (self.tries, self.depth) = (self.tries + 1, self.depth + 1);
        if self.tries > TRIES_MAX || self.depth > DEPTH_MAX {
            return Err(too_complex());
        }
        let before = self.groups.clone();
        let is_match = attempt(self)?;
        self.depth -= 1;
        if !is_match {
            self.groups = before;
        }
        Ok(is_match)
    }

    /// The automaton has matched the part from `start` to `end`.
    fn divide(&mut self, part: &Part, start: usize, end: usize) -> SqlResult<bool> {
        match &part.shape {
            Shape::Whole => Ok(true),
            Shape::Group(group, inner) => {
                let is_match = self.divide(inner, start, end)?;
                self.groups[*group] = is_match.then_some(start..end);
                Ok(is_match)
            }
            Shape::Reference(group) => Ok(self.groups[*group].clone().is_some_and(|at| {
                let (earlier, own) = (&self.text[at], &self.text[start..end]);
                if self.regex.ignores_case { earlier.eq_ignore_ascii_case(own) } else { earlier == own }
            })),
            Shape::Sequence(parts) => self.divide_sequence(parts, start, end),
            Shape::Choice(choices) => {
                for choice in choices {
                    if self.regex.automaton.spans(choice.fragment, self.text, start, end)
                        && self.attempt(|own| own.divide(choice, start, end))?
                    {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Shape::Repeat { inner, min, .. } if start == end => {
                let is_tried = (*min > 0 || !inner.is_shortest) && self.ends(inner, start, end).contains(&end);
                Ok((is_tried && self.attempt(|own| own.divide(inner, start, end))?) || *min == 0)
            }
            Shape::Repeat { inner, min, max } => self.divide_rounds(inner, (*min as usize, *max), start, end),
        }
    }

    fn divide_sequence(&mut self, parts: &[Part], start: usize, end: usize) -> SqlResult<bool> {
        let [first, rest @ ..] = parts else { return Ok(true) };
        let Some((second, last)) = rest.first().zip(rest.last()) else { return self.divide(first, start, end) };
        let tail = Fragment { entry: second.fragment.entry, exit: last.fragment.exit };
        for middle in self.ends(first, start, end) {
            if self.regex.automaton.spans(tail, self.text, middle, end)
                && self
                    .attempt(|own| Ok(own.divide(first, start, middle)? && own.divide_sequence(rest, middle, end)?))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A round is empty only if the least count needs it. The groups are left as the last round sets them.
    fn divide_rounds(
        &mut self,
        inner: &Part,
        (min, max): (usize, Option<u32>),
        start: usize,
        end: usize,
    ) -> SqlResult<bool> {
        let (before, mut failed) = (self.groups.clone(), HashSet::new());
        let mut rounds = vec![(start, self.ends(inner, start, end).into_iter())];
        while let Some(count @ 1..) = Some(rounds.len()) {
            let (from, to) = (rounds[count - 1].0, rounds[count - 1].1.next());
            let Some(to) = to else {
                rounds.pop();
                continue;
            };
            self.groups.clone_from(&before);
            let place = (to, if max.is_some() { count } else { count.min(min) });
            if (to == from && count > min)
                || failed.contains(&place)
                || !self.attempt(|own| own.divide(inner, from, to))?
            {
                continue;
            }
            if to == end && count >= min {
                return Ok(true);
            }
            failed.insert(place);
            if max.is_none_or(|max| count < max as usize) {
                rounds.push((to, self.ends(inner, to, end).into_iter()));
            }
        }
        self.groups = before;
        Ok(false)
    }
}
