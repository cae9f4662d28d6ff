//! A parsed expression.

use std::fmt::Write;

/// Characters, as rising ranges that do not touch.
#[derive(Clone, Default)]
pub(super) struct Set(Vec<(u32, u32)>);

impl Set {
    pub fn of(ranges: impl IntoIterator<Item = (u32, u32)>) -> Set {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_unstable();
        ranges.dedup_by(|later, earlier| {
            let touches = later.0 <= earlier.1.saturating_add(1);
            earlier.1 = if touches { earlier.1.max(later.1) } else { earlier.1 };
            touches
        });
        Set(ranges)
    }

    pub fn ranges(&self) -> impl Iterator<Item = (u32, u32)> {
        self.0.iter().copied()
    }

    pub fn complement(&self) -> Set {
        let starts = [0].into_iter().chain(self.ranges().map(|range| range.1 + 1));
        let ends = self.ranges().map(|range| range.0).chain([char::MAX as u32 + 1]);
        Set(starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| (start, end - 1)).collect())
    }

    /// With both cases of each ASCII letter.
    pub fn in_any_case(&self) -> Set {
        let others = (b'A'..=b'z').filter(|&byte| byte.is_ascii_alphabetic() && self.contains(byte.into()));
        Set::of(self.ranges().chain(others.map(|letter| u32::from(letter ^ 0x20)).map(|other| (other, other))))
    }

    pub fn contains(&self, c: char) -> bool {
        self.0.get(self.0.partition_point(|range| range.1 < c as u32)).is_some_and(|range| range.0 <= c as u32)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Anchor {
    Start,
    End,
    LineStart,
    LineEnd,
    WordStart,
    WordEnd,
    WordEdge,
    NotWordEdge,
}

/// Which of its possible matches a part of an expression takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Preference {
    Longest,
    Shortest,
}

#[derive(Clone)]
pub(super) enum Tree {
    Set(Set),
    Anchor(Anchor),
    Look { inner: Box<Tree>, is_ahead: bool, is_negated: bool },
    Group(usize, Box<Tree>),
    Reference(usize),
    Sequence(Vec<Tree>),
    Choice(Vec<Tree>),
    Repeat { inner: Box<Tree>, min: u32, max: Option<u32>, preference: Option<Preference> },
}

impl Tree {
    fn children(&self) -> &[Tree] {
        match self {
            Tree::Group(_, inner) | Tree::Repeat { inner, .. } => std::slice::from_ref(inner),
            Tree::Sequence(children) | Tree::Choice(children) => children,
            _ => &[],
        }
    }

    pub fn any(&self, test: &impl Fn(&Tree) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.any(test))
    }

    pub fn preference(&self) -> Option<Preference> {
        match self {
            Tree::Choice(_) => Some(Preference::Longest),
            Tree::Repeat { preference: Some(preference), .. } => Some(*preference),
            _ => self.children().iter().find_map(Tree::preference),
        }
    }

    /// Whether it matters how a match is divided among the parts.
    pub fn has_groups(&self) -> bool {
        self.any(&|tree| matches!(tree, Tree::Group(..) | Tree::Reference(_)))
    }

    /// Appends the library's pattern for this or for more, and tells whether it is for exactly this.
    pub fn write_loosely(&self, out: &mut String) -> bool {
        let mut list = |children: &[Tree], separator: &str| {
            out.push_str("(?:");
            let mut is_exact = true;
            for (index, child) in children.iter().enumerate() {
                out.push_str(if index > 0 { separator } else { "" });
                is_exact &= child.write_loosely(out);
            }
            out.push(')');
            is_exact
        };
        let (text, is_exact) = match self {
            Tree::Sequence(_) | Tree::Group(..) => return list(self.children(), ""),
            Tree::Choice(choices) => return list(choices, "|"),
            // The library refuses to repeat what can only be empty.
            Tree::Repeat { inner, .. } if !inner.any(&|tree| matches!(tree, Tree::Set(_) | Tree::Reference(_))) => {
                (String::new(), false)
            }
            Tree::Repeat { min, max, .. } => {
                let is_exact = list(self.children(), "");
                (format!("{{{min},{}}}", max.map(|max| max.to_string()).unwrap_or_default()), is_exact)
            }
            Tree::Set(set) => {
                let mut class = String::new();
                for (first, last) in
                    set.ranges().filter(|&(first, last)| char::from_u32(first).and(char::from_u32(last)).is_some())
                {
                    _ = write!(class, "\\x{{{first:x}}}-\\x{{{last:x}}}");
                }
                (if class.is_empty() { "[^\\s\\S]".into() } else { format!("[{class}]") }, true)
            }
            Tree::Anchor(Anchor::Start) => ("\\A".into(), true),
            Tree::Anchor(Anchor::End) => ("\\z".into(), true),
            Tree::Anchor(Anchor::LineStart) => ("(?m:^)".into(), true),
            Tree::Anchor(Anchor::LineEnd) => ("(?m:$)".into(), true),
            Tree::Anchor(_) | Tree::Look { .. } => (String::new(), false),
            Tree::Reference(_) => ("(?s:.*)".into(), false),
        };
        out.push_str(&text);
        is_exact
    }
}
