//! Cuts the lines of a table into cells.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::Limits;
use crate::simulate::wording::quoted;

pub fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder.trim(Trim::All).from_reader(text.as_bytes())
}

/// Calls `visit` with each record, and with the number of lines before it.
pub fn each_record<B>(
    text: &str,
    separator: u8,
    mut visit: impl FnMut(usize, Result<&StringRecord, String>) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let (mut reader, mut cells) = (reader(text, separator), StringRecord::new());
    let (mut lines_before, mut counted) = (0, 0);
    loop {
        // The reader's own line is that of any blank lines before the row.
        let rest = text.get(reader.position().byte() as usize..).unwrap_or_default();
        let start = text.len() - rest.trim_start_matches('\n').len();
        lines_before += text[counted..start].matches('\n').count();
        counted = start;
        let record = match reader.read_record(&mut cells) {
            Ok(false) => return ControlFlow::Continue(()),
            Ok(true) => {
                let raw = text.get(start..reader.position().byte() as usize).unwrap_or_default();
                check_quotes(raw, separator.into()).and(Ok(&cells))
            }
            Err(error) => Err(error.to_string()),
        };
        visit(lines_before, record)?;
    }
}

/// The CSV reader lets an open quote run on, over any number of rows, to the next quote or the end.
fn check_quotes(mut record: &str, separator: char) -> Result<(), String> {
    if !record.contains('"') {
        return Ok(());
    }
    loop {
        if let Some(opened) = record.strip_prefix('"') {
            let mut after = opened;
            let is_closed = loop {
                let Some((_, rest)) = after.split_once('"') else { break false };
                after = rest.strip_prefix('"').unwrap_or(rest);
                if after.len() == rest.len() {
                    break true;
                }
            };
            let spans_lines = opened[..opened.len() - after.len()].contains('\n');
            let ends_cell = after.trim_start_matches(' ').starts_with([separator, '\n']);
            if !is_closed || spans_lines && !ends_cell && !after.is_empty() {
                let start = opened.lines().next().unwrap_or_default();
                return Err(format!("the quote before {} is never closed", quoted(start)));
            }
            record = after;
        }
        let Some((_, next)) = record.split_once(separator) else { return Ok(()) };
        record = next;
    }
}

/// The CSV reader keeps the quotes of a cell that has a space before them.
pub fn unquoted(cell: &str) -> &str {
    let inside = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inside.map_or(cell, str::trim)
}

pub fn is_ruler(line: &str) -> bool {
    line.chars().all(|c| matches!(c, '-' | ' '))
}

/// The characters that each column covers, if the text starts with a line of dashes in several runs.
pub fn ruler(text: &str) -> Option<Vec<Range<usize>>> {
    let line = text.lines().next().filter(|line| is_ruler(line))?;
    let mut start = 0;
    let runs = line.split(' ').map(|run| {
        start += run.len() + 1;
        start - run.len() - 1..start - 1
    });
    let runs = runs.filter(|run| !run.is_empty()).take(2 * Limits::RESOURCE_NAMES);
    Some(runs.collect::<Vec<_>>()).filter(|columns| columns.len() > 1)
}

pub fn cut(line: &str, columns: &[Range<usize>]) -> StringRecord {
    let mut chars = line.chars().enumerate().peekable();
    let cell = |column: &Range<usize>| {
        let within = std::iter::from_fn(|| chars.next_if(|(at, _)| *at < column.end));
        within.map(|(_, c)| c).collect::<String>().trim().to_owned()
    };
    columns.iter().map(cell).collect()
}

pub fn check_aligned(line: &str, columns: &[Range<usize>]) -> Result<(), String> {
    let chars: Vec<char> = line.chars().collect();
    match columns.iter().all(|column| chars.get(column.end).is_none_or(|&c| c == ' ')) {
        true => Ok(()),
        false => Err("the cells are out of line with the header; export with sacct -P".into()),
    }
}

/// Reads a decimal comma, and refuses a mark that might as well separate thousands. Semicolons come
/// from countries where a point does that.
pub fn with_decimal_point(text: &str, has_semicolons: bool) -> Result<Cow<'_, str>, String> {
    let marks: &[char] = if has_semicolons { &[',', '.'] } else { &[','] };
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
    let unit = &text[number.len()..];
    match number.split_once(marks) {
        Some((whole, part)) if is_digits(whole) && is_digits(part) => {
            if part.len() == 3 && whole.len() <= 3 && whole != "0" {
                let text = quoted(text);
                return Err(format!("{text} is ambiguous; write {whole}{part} or {whole}.{part}0"));
            }
            Ok(format!("{whole}.{part}{unit}").into())
        }
        _ => Ok(text.into()),
    }
}
