//! What surrounds an export that was copied from a terminal, a chat or a page of Markdown.

use serde::de::IgnoredAny;

/// JSON is looked for under so many lines, as a table's header is.
const LINES_ABOVE: usize = 50;

/// Where JSON starts, if the text is an object or a list of objects with at most a few remarks above.
pub fn json_start(text: &str) -> Option<usize> {
    let (mut start, mut has_only_remarks) = (text.len() - text.trim_start().len(), true);
    for line in text[start..].split_inclusive('\n').take(LINES_ABOVE + 1) {
        let rest = without_closing_fence(&text[start..]).trim_start();
        if rest.strip_prefix('[').unwrap_or(rest).trim_start().starts_with('{') {
            // A cell of a table may hold JSON too, so under other text all the rest must be JSON.
            let is_whole = || serde_json::from_str::<IgnoredAny>(rest).is_ok();
            return (has_only_remarks || is_whole()).then_some(start);
        }
        let trimmed = line.trim();
        has_only_remarks &= trimmed.is_empty()
            || is_fence(line)
            || trimmed.starts_with('#')
            || trimmed.starts_with("//");
        start += line.len();
    }
    None
}

/// Takes away a Markdown fence, and the remarks above JSON. Each line keeps its number.
pub fn unwrap(text: &mut String) {
    let above = json_start(text).or_else(|| opening_fence_end(text)).unwrap_or(0);
    if above > 0 {
        let lines = text[..above].matches('\n').count();
        text.replace_range(..above, &"\n".repeat(lines));
        text.truncate(without_closing_fence(text).len());
    }
}

fn is_fence(line: &str) -> bool {
    ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence))
}

fn opening_fence_end(text: &str) -> Option<usize> {
    let body = text.trim_start();
    let (first, rest) = body.split_once('\n')?;
    is_fence(first).then(|| text.len() - rest.len())
}

fn without_closing_fence(text: &str) -> &str {
    match text.trim_end().rsplit_once('\n') {
        Some((body, last)) if is_fence(last) => &text[..=body.len()],
        _ => text,
    }
}
