//! Cuts text into the tokens of PostgreSQL's default parser. As in the C locale, whatever is not ASCII is a letter.

macro_rules! kinds {
    ($($kind:ident $alias:literal $description:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Kind { $($kind),* }

        /// The alias and the description of each kind, in the order of their numbers.
        pub(super) const KINDS: &[(&str, &str)] = &[$(($alias, $description)),*];
    };
}

kinds! {
    AsciiWord "asciiword" "Word, all ASCII"
    Word "word" "Word, all letters"
    NumWord "numword" "Word, letters and digits"
    Email "email" "Email address"
    Url "url" "URL"
    Host "host" "Host"
    Scientific "sfloat" "Scientific notation"
    Version "version" "Version number"
    NumPart "hword_numpart" "Hyphenated word part, letters and digits"
    Part "hword_part" "Hyphenated word part, all letters"
    AsciiPart "hword_asciipart" "Hyphenated word part, all ASCII"
    Blank "blank" "Space symbols"
    Tag "tag" "XML tag"
    Protocol "protocol" "Protocol head"
    NumCompound "numhword" "Hyphenated word, letters and digits"
    AsciiCompound "asciihword" "Hyphenated word, all ASCII"
    Compound "hword" "Hyphenated word, all letters"
    UrlPath "url_path" "URL path"
    File "file" "File or path name"
    Decimal "float" "Decimal notation"
    Signed "int" "Signed integer"
    Unsigned "uint" "Unsigned integer"
    Entity "entity" "XML entity"
}

impl Kind {
    /// Whether its text comes again, as the tokens after it.
    pub fn has_parts(self) -> bool {
        matches!(self, Kind::Url | Kind::NumCompound | Kind::AsciiCompound | Kind::Compound)
    }
}

pub(super) fn tokens(text: &str) -> Vec<(Kind, &str)> {
    let mut cutter = Cutter { text, found: Vec::new(), is_in_script: false, hostless_until: 0, has_comment_end: true };
    let mut at = 0;
    while at < text.len() {
        at = cutter.token(at);
    }
    cutter.found
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || !byte.is_ascii()
}

fn is_digit(byte: u8) -> bool {
    byte.is_ascii_digit()
}

fn is_in_word(byte: u8) -> bool {
    is_letter(byte) || is_digit(byte)
}

fn is_in_label(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
}

fn is_in_name(byte: u8) -> bool {
    is_in_word(byte) || b":_.-".contains(&byte)
}

fn starts_name(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || matches!(byte, b':' | b'_')
}

fn starts_file(byte: u8) -> bool {
    is_in_label(byte) || byte == b'_'
}

/// The kind for ASCII letters alone, for any letters, or for letters and digits.
fn by_letters(word: &str, [ascii, letters, mixed]: [Kind; 3]) -> Kind {
    match word {
        _ if word.bytes().any(is_digit) => mixed,
        _ if word.is_ascii() => ascii,
        _ => letters,
    }
}

/// Each method that reads something takes where it would start, and gives where it ends.
struct Cutter<'a> {
    text: &'a str,
    found: Vec<(Kind, &'a str)>,
    /// Between the tags of a script or a style, all is blank.
    is_in_script: bool,
    /// These two keep a search that has failed from being made again for every token.
    hostless_until: usize,
    has_comment_end: bool,
}

impl Cutter<'_> {
    /// Zero past the end.
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn run(&self, start: usize, test: impl Fn(u8) -> bool) -> usize {
        start + self.text.as_bytes()[start.min(self.text.len())..].iter().take_while(|&&byte| test(byte)).count()
    }

    /// At least one digit.
    fn digits(&self, start: usize) -> Option<usize> {
        Some(self.run(start, is_digit)).filter(|&end| end > start)
    }

    fn after(&self, at: usize, byte: u8) -> Option<usize> {
        (self.byte(at) == byte).then_some(at + 1)
    }

    fn push(&mut self, kind: Kind, start: usize, end: usize) -> usize {
        self.found.push((kind, &self.text[start..end]));
        end
    }

    fn token(&mut self, start: usize) -> usize {
        let found = match self.byte(start) {
            b'<' => self.tag(start).map(|end| (Kind::Tag, end)),
            _ if self.is_in_script => None,
            first if is_in_word(first) => return self.word(start),
            b'-' | b'+' => match self.digits(start + 1).map(|end| self.number(end)) {
                Some((Kind::Version, _)) => Some((Kind::Blank, start + 1)),
                Some((Kind::Unsigned, end)) => Some((Kind::Signed, end)),
                number => number,
            },
            b'&' => self.entity(start + 1).map(|end| (Kind::Entity, end)),
            b'~' | b'/' => self.path(start).map(|end| (Kind::File, end)),
            b'.' if b"./".contains(&self.byte(start + 1)) => self.path(start).map(|end| (Kind::File, end)),
            _ => None,
        };
        let is_blank = |byte: u8| byte != b'<' && (self.is_in_script || !(is_in_word(byte) || b"-+&/".contains(&byte)));
        let (kind, end) = found.unwrap_or_else(|| (Kind::Blank, self.run(start + 1, is_blank)));
        self.push(kind, start, end)
    }

    /// What starts with a letter or a digit.
    fn word(&mut self, start: usize) -> usize {
        let (end, digits) = (self.run(start, is_in_word), self.digits(start));
        if let Some(end) = digits.and_then(|end| self.exponent(end)) {
            return self.push(Kind::Scientific, start, end);
        } else if let Some(end) = self.address(start) {
            return end;
        }
        let kind = by_letters(&self.text[start..end], [Kind::AsciiWord, Kind::Word, Kind::NumWord]);
        let is_number = digits == Some(end);
        let longer = match self.byte(end) {
            b'-' if !is_number && let Some(end) = self.compound(start, end) => return end,
            _ if kind == Kind::Word => None,
            b'/' => self.path(end).map(|end| (Kind::File, end)),
            b'@' => self.mailbox(end).map(|end| (Kind::Email, end)),
            _ if is_number => None,
            b'.' if starts_file(self.byte(end + 1)) => self.path(end + 1).map(|end| (Kind::File, end)),
            b':' if kind == Kind::AsciiWord && self.text[end..].starts_with("://") => Some((Kind::Protocol, end + 3)),
            _ => None,
        };
        let (kind, end) = longer.unwrap_or_else(|| if is_number { self.number(end) } else { (kind, end) });
        self.push(kind, start, end)
    }

    /// What may follow the first digits of a number.
    fn number(&self, digits_end: usize) -> (Kind, usize) {
        let fractions = std::iter::successors(Some(digits_end), |&end| self.digits(self.after(end, b'.')?));
        match fractions.enumerate().last().unwrap_or((0, digits_end)) {
            (2.., end) => (Kind::Version, end),
            (_, end) if let Some(end) = self.exponent(end) => (Kind::Scientific, end),
            (1, end) => (Kind::Decimal, end),
            (_, end) => (Kind::Unsigned, end),
        }
    }

    fn exponent(&self, start: usize) -> Option<usize> {
        let sign = self.after(start, b'e').or(self.after(start, b'E'))?;
        self.digits(sign + usize::from(b"+-".contains(&self.byte(sign))))
    }

    /// Words that hyphens join come whole, and then one by one. Digits alone are no such word.
    fn compound(&mut self, start: usize, first_end: usize) -> Option<usize> {
        let next = |&end: &usize| {
            let part = self.after(end, b'-')?;
            Some(self.run(part, is_in_word)).filter(|&end| end > self.run(part, is_digit))
        };
        let end = std::iter::successors(Some(first_end), next).skip(1).last()?;
        let kinds = [Kind::AsciiCompound, Kind::Compound, Kind::NumCompound];
        self.push(by_letters(&self.text[start..end], kinds), start, end);
        let mut at = start;
        while at < end {
            let part_end = self.run(at, is_in_word);
            at = self.push(
                by_letters(&self.text[at..part_end], [Kind::AsciiPart, Kind::Part, Kind::NumPart]),
                at,
                part_end,
            );
            if self.byte(at) == b'-' && is_in_word(self.byte(at + 1)) {
                at = self.push(Kind::Blank, at, at + 1);
            }
        }
        Some(at)
    }

    /// Reads labels that dots, hyphens and underscores join. Also gives the end of the longest host name among them.
    fn labels(&self, start: usize) -> (usize, Option<usize>) {
        let (mut end, mut host) = (self.run(start, is_in_label), None);
        while end > start && b".-_".contains(&self.byte(end)) && is_in_label(self.byte(end + 1)) {
            let label_end = self.run(end + 1, is_in_label);
            let is_domain = label_end > end + 2 && self.run(end + 1, |byte| byte.is_ascii_alphabetic()) == label_end;
            (host, end) = (if is_domain && self.byte(end) == b'.' { Some(label_end) } else { host }, label_end);
        }
        (end, host.map(|end| self.after(end, b':').and_then(|port| self.digits(port)).unwrap_or(end)))
    }

    /// From the `@` of an address.
    fn mailbox(&self, start: usize) -> Option<usize> {
        self.labels(self.after(start, b'@')?).1
    }

    /// An email address, a host, or a URL with its host and path.
    fn address(&mut self, start: usize) -> Option<usize> {
        if start < self.hostless_until {
            return None;
        }
        let (labels_end, host) = self.labels(start);
        if let Some(end) = self.mailbox(labels_end) {
            return Some(self.push(Kind::Email, start, end));
        }
        let Some(host_end) = host else {
            self.hostless_until = labels_end;
            return None;
        };
        let end = self.run(host_end, |byte| byte.is_ascii_graphic() && !b"\"<>\\^`{|}".contains(&byte));
        if self.byte(host_end) != b'/' || end == host_end + 1 {
            return Some(self.push(Kind::Host, start, host_end));
        }
        self.push(Kind::Url, start, end);
        self.push(Kind::Host, start, host_end);
        Some(self.push(Kind::UrlPath, host_end, end))
    }

    /// As many steps as end in a name or in `..`.
    fn path(&self, start: usize) -> Option<usize> {
        let (mut at, mut end) = (start + usize::from(self.byte(start) == b'/'), None);
        loop {
            if self.byte(at) == b'.' && self.byte(at + 1) == b'.' {
                at += 2;
                let is_whole = matches!(self.byte(at), 0 | b'/') || self.byte(at).is_ascii_whitespace();
                end = if is_whole { Some(at) } else { end };
            } else {
                let prefix = usize::from(b".~".contains(&self.byte(at)));
                let name = at + prefix;
                at = name;
                while let first = at + usize::from(at > name && self.byte(at) == b'.')
                    && starts_file(self.byte(first))
                {
                    at = self.run(first, |byte| starts_file(byte) || byte == b'-');
                    end = Some(at);
                }
                if at == name && prefix == 0 {
                    return end;
                }
            }
            let Some(next) = self.after(at, b'/') else { return end };
            at = next;
        }
    }

    /// From after the `&`.
    fn entity(&self, start: usize) -> Option<usize> {
        let end = match (self.byte(start), self.byte(start + 1)) {
            (b'#', b'x' | b'X') => {
                Some(self.run(start + 2, |byte| byte.is_ascii_hexdigit())).filter(|&end| end > start + 2)
            }
            (b'#', _) => self.digits(start + 1),
            (first, _) => starts_name(first).then(|| self.run(start, is_in_name)),
        };
        self.after(end?, b';')
    }

    fn tag(&mut self, start: usize) -> Option<usize> {
        let name = match &self.text.as_bytes()[start + 1..] {
            [b'!', b'-', b'-', ..] if self.has_comment_end => {
                let length = self.text[start + 4..].find("-->");
                self.has_comment_end = length.is_some();
                return length.map(|length| start + length + 7);
            }
            [b'!', b'D' | b'd', ..] | [b'?', b'x', ..] => return self.attributes(start + 3),
            [b'/', first, ..] if first.is_ascii_alphabetic() => start + 2,
            [first, ..] if starts_name(*first) => start + 1,
            _ => return None,
        };
        let end = self.run(name, is_in_name);
        if self.byte(end) != b'>' && !self.byte(end).is_ascii_whitespace() {
            return self.after(self.after(end, b'/')?, b'>');
        } else if ["script", "style"].iter().any(|own| own.eq_ignore_ascii_case(&self.text[name..end])) {
            self.is_in_script = name == start + 1;
        }
        self.attributes(end)
    }

    /// Through the `>`.
    fn attributes(&self, mut at: usize) -> Option<usize> {
        let is_plain = |byte: u8| is_in_label(byte) || byte.is_ascii_whitespace() || b"=-_#/:.&?%~".contains(&byte);
        loop {
            at = self.run(at, is_plain);
            let quote @ (b'"' | b'\'') = self.byte(at) else { return self.after(at, b'>') };
            at += 1;
            while self.byte(at) != quote && at < self.text.len() {
                at += 1 + usize::from(self.byte(at) == b'\\');
            }
            at = self.after(at, quote)?;
        }
    }
}
