//! The functions and operators that match regular expressions.

use std::ops::Range;

use weft_types::{SqlResult, Type, sql_error};

use super::check_length;
use super::like::escape_character;
use super::similar::from_similar;
use super::string::{length, split};
use crate::Function;
use crate::declare::List;
use crate::registry::Declarations;
use weft_types::regex::{Flags, Groups, compile};

type Texts = List<Option<String>>;

pub(super) fn declare(all: &mut Declarations) {
    for ty in [Type::Text, Type::Bpchar] {
        let mut add = |name: &'static str, test: Function| {
            all.add(&[name.into()], Function { args: vec![ty, Type::Text], ..test })
        };
        add("~", function!(vector (text: &str, pattern: &str) -> bool = is_match(text, pattern, "")?));
        add("!~", function!(vector (text: &str, pattern: &str) -> bool = !is_match(text, pattern, "")?));
        add("~*", function!(vector (text: &str, pattern: &str) -> bool = is_match(text, pattern, "i")?));
        add("!~*", function!(vector (text: &str, pattern: &str) -> bool = !is_match(text, pattern, "i")?));
    }
    declare! { all;
        scalar ["regexp_like"] (text: &str, pattern: &str) -> bool = is_match(text, pattern, "")?;
        scalar ["regexp_like"] (text: &str, pattern: &str, flags: &str) -> bool = is_match(text, pattern, flags)?;
        scalar ["similar_to_escape"] (pattern: &str) -> String = from_similar(pattern, Some('\\'))?;
        scalar ["similar_to_escape"] (pattern: &str, escape: &str) -> String =
            from_similar(pattern, escape_character(escape)?)?;
        scalar ["substring"] (text: &str, pattern: &str) -> Option<String> = substring(text, pattern)?;
        scalar ["substring"] (text: &str, pattern: &str, escape: &str) -> Option<String> =
            substring(text, &from_similar(pattern, escape_character(escape)?)?)?;
        scalar ["regexp_match"] (text: &str, pattern: &str) -> Option<Texts> = first_match(text, pattern, "")?;
        scalar ["regexp_match"] (text: &str, pattern: &str, flags: &str) -> Option<Texts> =
            first_match(text, pattern, flags)?;
        set ["regexp_matches"] (text: &str, pattern: &str) -> Texts =
            matches(text, pattern, Flags::default())?.into_iter().map(Ok);
        set ["regexp_matches"] (text: &str, pattern: &str, flags: &str) -> Texts =
            matches(text, pattern, Flags::parse(flags)?)?.into_iter().map(Ok);
        scalar ["regexp_replace"] (text: &str, pattern: &str, new: &str) -> String =
            replace(text, pattern, new, 1, None, "")?;
        scalar ["regexp_replace"] (text: &str, pattern: &str, new: &str, flags: &str) -> String =
            replace(text, pattern, new, 1, None, flags)?;
        scalar ["regexp_replace"] (text: &str, pattern: &str, new: &str, start: i32) -> String =
            replace(text, pattern, new, start, None, "")?;
        scalar ["regexp_replace"] (text: &str, pattern: &str, new: &str, start: i32, n: i32) -> String =
            replace(text, pattern, new, start, Some(n), "")?;
        scalar ["regexp_replace"] (text: &str, pattern: &str, new: &str, start: i32, n: i32, flags: &str) -> String =
            replace(text, pattern, new, start, Some(n), flags)?;
        scalar ["regexp_split_to_array"] (text: &str, pattern: &str) -> List<String> = List(pieces(text, pattern, "")?);
        scalar ["regexp_split_to_array"] (text: &str, pattern: &str, flags: &str) -> List<String> =
            List(pieces(text, pattern, flags)?);
        set ["regexp_split_to_table"] (text: &str, pattern: &str) -> String =
            pieces(text, pattern, "")?.into_iter().map(Ok);
        set ["regexp_split_to_table"] (text: &str, pattern: &str, flags: &str) -> String =
            pieces(text, pattern, flags)?.into_iter().map(Ok);
        scalar ["regexp_count"] (text: &str, pattern: &str) -> i32 = count(text, pattern, 1, "")?;
        scalar ["regexp_count"] (text: &str, pattern: &str, start: i32) -> i32 = count(text, pattern, start, "")?;
        scalar ["regexp_count"] (text: &str, pattern: &str, start: i32, flags: &str) -> i32 =
            count(text, pattern, start, flags)?;
        scalar ["regexp_substr"] (text: &str, pattern: &str) -> Option<&str> =
            nth(text, pattern, 1, 1, "", 0)?.map(|at| &text[at]);
        scalar ["regexp_substr"] (text: &str, pattern: &str, start: i32) -> Option<&str> =
            nth(text, pattern, start, 1, "", 0)?.map(|at| &text[at]);
        scalar ["regexp_substr"] (text: &str, pattern: &str, start: i32, n: i32) -> Option<&str> =
            nth(text, pattern, start, n, "", 0)?.map(|at| &text[at]);
        scalar ["regexp_substr"] (text: &str, pattern: &str, start: i32, n: i32, flags: &str) -> Option<&str> =
            nth(text, pattern, start, n, flags, 0)?.map(|at| &text[at]);
        scalar ["regexp_substr"] (text: &str, pattern: &str, start: i32, n: i32, flags: &str, group: i32)
            -> Option<&str> =
            nth(text, pattern, start, n, flags, group)?.map(|at| &text[at]);
        scalar ["regexp_instr"] (text: &str, pattern: &str) -> i32 =
            position(text, nth(text, pattern, 1, 1, "", 0)?, 0)?;
        scalar ["regexp_instr"] (text: &str, pattern: &str, start: i32) -> i32 =
            position(text, nth(text, pattern, start, 1, "", 0)?, 0)?;
        scalar ["regexp_instr"] (text: &str, pattern: &str, start: i32, n: i32) -> i32 =
            position(text, nth(text, pattern, start, n, "", 0)?, 0)?;
        scalar ["regexp_instr"] (text: &str, pattern: &str, start: i32, n: i32, end: i32) -> i32 =
            position(text, nth(text, pattern, start, n, "", 0)?, end)?;
        scalar ["regexp_instr"] (text: &str, pattern: &str, start: i32, n: i32, end: i32, flags: &str) -> i32 =
            position(text, nth(text, pattern, start, n, flags, 0)?, end)?;
        scalar ["regexp_instr"] (text: &str, pattern: &str, start: i32, n: i32, end: i32, flags: &str, group: i32)
            -> i32 =
            position(text, nth(text, pattern, start, n, flags, group)?, end)?;
    }
}

/// The flags of a function that decides by itself how many matches it wants.
fn local_flags(letters: &str) -> SqlResult<Flags> {
    let global = || sql_error!(INVALID_PARAMETER_VALUE, "this function does not support the \"global\" option");
    Some(Flags::parse(letters)?).filter(|flags| !flags.is_global).ok_or_else(global)
}

fn at_least(least: i32, value: i32, name: &str) -> SqlResult<usize> {
    if value < least {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": {value}"));
    }
    Ok(value as usize)
}

fn is_match(text: &str, pattern: &str, flags: &str) -> SqlResult<bool> {
    compile(pattern, local_flags(flags)?)?.is_match(text)
}

/// Up to `limit` matches from the character at `start`. An empty match may directly follow another match.
fn find(text: &str, pattern: &str, flags: Flags, start: i32, limit: usize) -> SqlResult<Vec<Groups>> {
    let skipped = at_least(1, start, "start")? as i32 - 1;
    let (regex, mut found) = (compile(pattern, flags)?, Vec::new());
    let mut from = if skipped > length(text) { usize::MAX } else { split(text, skipped).0.len() };
    while found.len() < limit && from <= text.len() {
        let Some(groups) = regex.find(text, from)? else { break };
        let whole = whole(&groups);
        from =
            whole.end + if whole.is_empty() { text[whole.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        found.push(groups);
    }
    Ok(found)
}

fn whole(groups: &Groups) -> Range<usize> {
    groups[0].clone().unwrap_or_default()
}

/// The groups, or the whole match if the pattern has none.
fn captured(groups: &Groups) -> &[Option<Range<usize>>] {
    &groups[usize::from(groups.len() > 1)..]
}

fn matches(text: &str, pattern: &str, flags: Flags) -> SqlResult<Vec<Texts>> {
    let found = find(text, pattern, flags, 1, if flags.is_global { usize::MAX } else { 1 })?;
    let texts = |groups| List(captured(groups).iter().map(|at| Some(text[at.clone()?].into())).collect());
    Ok(found.iter().map(texts).collect())
}

fn first_match(text: &str, pattern: &str, flags: &str) -> SqlResult<Option<Texts>> {
    Ok(matches(text, pattern, local_flags(flags)?)?.pop())
}

fn substring(text: &str, pattern: &str) -> SqlResult<Option<String>> {
    Ok(first_match(text, pattern, "")?.and_then(|mut texts| texts.0.swap_remove(0)))
}

fn count(text: &str, pattern: &str, start: i32, flags: &str) -> SqlResult<i32> {
    Ok(find(text, pattern, local_flags(flags)?, start, usize::MAX)?.len() as i32)
}

fn nth(text: &str, pattern: &str, start: i32, n: i32, flags: &str, group: i32) -> SqlResult<Option<Range<usize>>> {
    let (n, group) = (at_least(1, n, "n")?, at_least(0, group, "subexpr")?);
    let found = find(text, pattern, local_flags(flags)?, start, n)?;
    Ok(found
        .get(n - 1)
        .and_then(|groups| if group == 0 { groups.first() } else { captured(groups).get(group - 1) }?.clone()))
}

fn position(text: &str, found: Option<Range<usize>>, end: i32) -> SqlResult<i32> {
    if !matches!(end, 0 | 1) {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"endoption\": {end}"));
    }
    Ok(found.map_or(0, |at| length(&text[..if end == 1 { at.end } else { at.start }]) + 1))
}

/// Replaces match `n`, or every match if it is 0.
fn replace(text: &str, pattern: &str, new: &str, start: i32, n: Option<i32>, flags: &str) -> SqlResult<String> {
    let flags = Flags::parse(flags)?;
    let n = at_least(0, n.unwrap_or((!flags.is_global).into()), "n")?;
    let (mut out, mut copied) = (String::new(), 0);
    for groups in
        find(text, pattern, flags, start, if n == 0 { usize::MAX } else { n })?.iter().skip(n.saturating_sub(1))
    {
        out += &text[copied..whole(groups).start];
        copied = whole(groups).end;
        let mut chars = new.chars().peekable();
        while let Some(next) = chars.next() {
            match chars.next_if(|&after| next == '\\' && matches!(after, '1'..='9' | '&' | '\\')) {
                None | Some('\\') => out.push(next),
                Some(group) => {
                    let at = groups.get(group.to_digit(10).unwrap_or(0) as usize).cloned().flatten();
                    out += &text[at.unwrap_or_default()];
                }
            }
            check_length(out.len())?;
        }
    }
    Ok(out + &text[copied..])
}

/// An empty match splits nothing at either end or directly after another match.
fn pieces(text: &str, pattern: &str, flags: &str) -> SqlResult<Vec<String>> {
    let (mut pieces, mut copied) = (Vec::new(), 0);
    for at in find(text, pattern, local_flags(flags)?, 1, usize::MAX)?.iter().map(whole) {
        if at.start < text.len() && at.end > copied {
            pieces.push(text[copied..at.start].into());
            copied = at.end;
        }
    }
    pieces.push(text[copied..].into());
    Ok(pieces)
}
