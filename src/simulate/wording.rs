//! The parts that messages and notes are made of.

/// A user's text in a message: escaped, and cut short if it is long.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(60)];
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

/// A parser's message, which may quote a user's text whole and raw.
pub fn printable(message: &str) -> String {
    message.chars().take(600).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}

/// A sentence that lists the first few names, if there are any.
pub fn list<'a>(lead: &str, mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let shown = names.by_ref().take(5).map(quoted).collect::<Vec<_>>().join(", ");
    match names.count() {
        _ if shown.is_empty() => None,
        0 => Some(format!("{lead}: {shown}.")),
        more => Some(format!("{lead}: {shown} and {more} more.")),
    }
}

/// "1 job", or "1,200 jobs".
pub fn jobs(count: usize) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    format!("{} job{}", groups.collect::<Vec<_>>().join(","), if count == 1 { "" } else { "s" })
}
