//! Compose's `$NAME`, `${NAME:-default}` and the like.

use crate::Limits;
use crate::error::{Error, Quoted, Result, check_length, check_limit};

pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Returns the text with its variables filled in, and the names of those that are unset and have
/// no default.
pub(super) fn fill(text: &str, lookup: Lookup<'_>) -> Result<(String, Vec<String>)> {
    check_length("value", text)?;
    let mut filler = Filler { lookup, unset: Vec::new() };
    Ok((filler.fill(text, 0)?, filler.unset))
}

/// What `docker stack deploy` does with the first use of `$` in `text` that it does not read as
/// Compose does. The text is not quoted, since it may be a secret.
pub(super) fn unsupported(mut text: &str) -> Option<String> {
    const STRAY: &str = "refuses this: a `$` starts no variable; write $$ for a plain $";
    while let Some((_, after)) = text.split_once('$') {
        text = match (after.strip_prefix('{'), split_name(after)) {
            (Some(braced), _) => {
                let Some((inside, rest)) = braced.split_once('}') else {
                    return Some(STRAY.into());
                };
                let (name, modifier) = split_name(inside);
                let what = match modifier.strip_prefix(':').unwrap_or(modifier).split_at_checked(1)
                {
                    _ if name.is_empty() => return Some(STRAY.into()),
                    _ if modifier.is_empty() => None,
                    Some(("+", _)) => Some("refuses this: it has no `+` form for the variable"),
                    Some(("-", word)) => {
                        word.contains('$').then_some("does not fill in a `$` within the default of")
                    }
                    Some(("?", word)) => word
                        .contains('-')
                        .then_some("takes a `-` for the start of a default in the message of"),
                    _ => return Some(STRAY.into()),
                };
                if let Some(what) = what {
                    return Some(format!("{what} {}", Quoted(name)));
                }
                rest
            }
            (None, ("", _)) if after.starts_with('$') => &after[1..],
            (None, ("", _)) => return Some(STRAY.into()),
            (None, (name, rest))
                if rest.strip_prefix(':').unwrap_or(rest).starts_with(['-', '?']) =>
            {
                return Some(format!(
                    "takes what follows {} for its default or its message; put the name in braces",
                    Quoted(name)
                ));
            }
            (None, (_, rest)) => rest,
        };
    }
    None
}

struct Filler<'a> {
    lookup: Lookup<'a>,
    unset: Vec<String>,
}

impl Filler<'_> {
    fn fill(&mut self, mut text: &str, depth: usize) -> Result<String> {
        check_limit("nested variables", depth, Limits::DEPTH)?;
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once('$') {
            filled += before;
            let (value, rest) = match (after.strip_prefix('{'), split_name(after)) {
                (Some(braced), _) => {
                    let end = closing_brace(braced).ok_or_else(|| {
                        Error::invalid(format_args!(
                            "the \"${{\" in {} is not closed",
                            Quoted(text)
                        ))
                    })?;
                    (self.braced(&braced[..end], depth)?, &braced[end + 1..])
                }
                (None, ("", _)) => ("$".into(), after.strip_prefix('$').unwrap_or(after)),
                (None, (name, rest)) => (self.plain(name), rest),
            };
            filled += &value;
            check_length("value", &filled)?;
            text = rest;
        }
        Ok(filled + text)
    }

    fn plain(&mut self, name: &str) -> String {
        (self.lookup)(name).unwrap_or_else(|| {
            self.unset.push(name.into());
            String::new()
        })
    }

    fn braced(&mut self, inside: &str, depth: usize) -> Result<String> {
        let malformed = || {
            let written = format!("${{{inside}}}");
            Error::invalid(format_args!(
                "{} is not a variable; write $$ for a plain $",
                Quoted(&written)
            ))
        };
        let (name, rest) = match split_name(inside) {
            ("", _) => return Err(malformed()),
            (name, "") => return Ok(self.plain(name)),
            parts => parts,
        };
        // In the forms with a colon, an empty variable counts as unset.
        let value =
            (self.lookup)(name).filter(|value| !(value.is_empty() && rest.starts_with(':')));
        match (rest.strip_prefix(':').unwrap_or(rest).split_at_checked(1), value) {
            (Some(("-" | "?", _)), Some(value)) => Ok(value),
            (Some(("-", word)), None) | (Some(("+", word)), Some(_)) => self.fill(word, depth + 1),
            (Some(("+", _)), None) => Ok(String::new()),
            (Some(("?", word)), None) => {
                let why = self.fill(word, depth + 1)?;
                let why = if why.is_empty() { why } else { format!(": {why:?}") };
                Err(Error::invalid(format_args!("the required variable {name} has no value{why}")))
            }
            _ => Err(malformed()),
        }
    }
}

fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return ("", text);
    }
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })
}
