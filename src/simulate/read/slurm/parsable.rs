//! Cuts the output of `sacct -P` into records and cells.
//!
//! `sacct` quotes nothing, though what a user typed may hold the delimiter or a line break. The
//! columns of a known form, such as times, show where such a cell ends.

use std::iter::from_fn;
use std::ops::Range;

use csv::StringRecord;

use crate::simulate::read::field::is_missing;
use crate::simulate::read::layout::is_known;
use crate::simulate::wording::quoted;

/// The form of one export, as its header shows it.
pub struct Parsable<'a> {
    delimiter: &'a str,
    headings: Vec<&'a str>,
    contents: Vec<Content>,
}

/// What the cells of a column look like.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    /// Whatever a user typed.
    Text,
    /// A list with commas, where a comma is also the delimiter.
    List,
    Id,
    /// A count, a moment or a length of time.
    Number,
    State,
    Resources,
    /// `sacct -p` ends each line with a delimiter.
    Nothing,
    Other,
}

impl Content {
    fn of(name: &str, delimiter: &str) -> Self {
        match name {
            "jobname" | "constraints" | "submitline" | "comment" | "admincomment"
            | "systemcomment" | "extra" | "workdir" | "stdin" | "stdout" | "stderr" => Self::Text,
            "alloctres" | "reqtres" | "allocgres" | "reqgres" | "nodelist" | "partition"
                if delimiter == "," =>
            {
                Self::List
            }
            "jobid" | "jobidraw" => Self::Id,
            "submit" | "eligible" | "start" | "end" | "elapsed" | "elapsedraw" | "timelimit"
            | "timelimitraw" | "ncpus" | "alloccpus" | "reqcpus" | "nnodes" | "allocnodes"
            | "reqnodes" | "ntasks" | "reqmem" | "priority" | "exitcode" => Self::Number,
            "state" => Self::State,
            "alloctres" | "reqtres" => Self::Resources,
            "" => Self::Nothing,
            _ => Self::Other,
        }
    }

    fn may_hold_delimiter(self) -> bool {
        matches!(self, Self::Text | Self::List)
    }

    fn admits(self, cell: &str) -> bool {
        let starts_with_digit = cell.starts_with(|c: char| c.is_ascii_digit());
        match self {
            Self::Text => true,
            _ if cell.contains('\n') => false,
            Self::Id => starts_with_digit && !cell.contains(' '),
            Self::Number => {
                starts_with_digit
                    || is_missing(cell)
                    || ["UNLIMITED", "Partition_Limit", "INVALID"].contains(&cell)
            }
            Self::State => cell.bytes().take_while(u8::is_ascii_uppercase).count() >= 3,
            Self::Resources => cell.is_empty() || cell.contains('='),
            Self::Nothing => cell.is_empty(),
            Self::List | Self::Other => true,
        }
    }
}

impl<'a> Parsable<'a> {
    /// It is `None` unless the line is `sacct`'s header, with a bar or any other `--delimiter`. What
    /// a spreadsheet may have saved, with its quotes and decimal commas, is left to the CSV reader.
    pub fn of_header(line: &'a str, body: &str) -> Option<Self> {
        let is_in_name = |c: char| c.is_alphanumeric() || " _".contains(c);
        let delimiter = line.split(is_in_name).find(|run| !run.is_empty())?;
        let headings: Vec<_> = line.split(delimiter).map(str::trim).collect();
        let names: Vec<_> = headings.iter().map(|heading| heading.to_lowercase()).collect();
        let is_sacct = super::is_header(&Vec::from_iter(names.iter().map(String::as_str)));
        let may_be_csv = || match delimiter {
            ";" | "\t" => true,
            "," => body.contains(",\"") || body.contains(", \"") || body.starts_with('"'),
            _ => false,
        };
        if !is_sacct || line.contains('"') || may_be_csv() {
            return None;
        }
        let contents = names.iter().map(|name| Content::of(name, delimiter)).collect();
        Some(Self { delimiter, headings, contents })
    }

    pub fn headings(&self) -> StringRecord {
        self.headings.iter().collect()
    }

    /// Each record, with the number of lines before it.
    pub fn records<'t>(&self, text: &'t str) -> impl Iterator<Item = (usize, &'t str)> {
        let has_text = self.contents.contains(&Content::Text);
        let (mut lines, mut read) = (text.split_inclusive('\n').enumerate().peekable(), 0);
        from_fn(move || {
            let (lines_before, first) = lines.next()?;
            let (start, mut cells) = (read, first.split(self.delimiter).count());
            read += first.len();
            let mut end = read;
            while has_text
                && !self.is_blank(first)
                && let Some((_, line)) = lines.next_if(|(_, line)| !self.starts_record(line, cells))
            {
                read += line.len();
                if cells < self.contents.len() || !self.is_blank(line) {
                    (end, cells) = (read, cells + line.matches(self.delimiter).count());
                }
            }
            Some((lines_before, text[start..end].trim_end()))
        })
    }

    fn is_blank(&self, line: &str) -> bool {
        line.split(self.delimiter).all(|cell| cell.trim().is_empty())
    }

    /// Whether the line is no part of a record that has so many cells already.
    fn starts_record(&self, line: &str, cells_before: usize) -> bool {
        let cells: Vec<_> = line.trim_end().split(self.delimiter).collect();
        let width = self.contents.len();
        let leading = self.contents.iter().take_while(|content| !content.may_hold_delimiter());
        let is_header =
            cells.len() > 1 && cells[0].trim_start_matches('\u{feff}').trim() == self.headings[0];
        if is_header || cells_before >= width && cells.len() >= width {
            return true;
        }
        if leading.clone().all(|content| *content == Content::Other) {
            return cells_before >= width;
        }
        cells.len() > leading.clone().count()
            && leading.zip(&cells).all(|(content, cell)| content.admits(cell))
    }

    /// A record that fits the header in no way is cut at every delimiter, and so is refused for
    /// its number of cells.
    pub fn cells(&self, record: &str) -> Result<StringRecord, String> {
        let pieces: Vec<_> = record.split(self.delimiter).map(str::trim).collect();
        let has_more = pieces.len() > self.contents.len();
        let Some(spans) = has_more.then(|| fit(&self.contents, &pieces)).flatten() else {
            return Ok(pieces.into_iter().collect());
        };
        // Fitted from the other end, the extra pieces go to the first column that can take them.
        let backwards = fit(&reversed(&self.contents), &reversed(&pieces)).unwrap_or_default();
        let others =
            backwards.iter().rev().map(|at| pieces.len() - at.end..pieces.len() - at.start);
        for (column, other) in others.enumerate() {
            let heading = self.headings[column];
            if pieces[spans[column].clone()] != pieces[other]
                && self.contents[column] != Content::Text
                && is_known(heading)
            {
                return Err(format!(
                    "a cell holds the delimiter {}, so it is unclear which one is {}; \
                     export with sacct -P --delimiter='^'",
                    quoted(self.delimiter),
                    quoted(heading)
                ));
            }
        }
        Ok(spans.into_iter().map(|span| pieces[span].join(self.delimiter)).collect())
    }
}

fn reversed<T: Copy>(items: &[T]) -> Vec<T> {
    items.iter().rev().copied().collect()
}

/// The pieces of each column, where a column takes several only if later ones cannot.
fn fit(contents: &[Content], pieces: &[&str]) -> Option<Vec<Range<usize>>> {
    let (mut spans, mut at) = (Vec::<Range<usize>>::new(), 0);
    while at < pieces.len() {
        if contents.get(spans.len()).is_some_and(|content| content.admits(pieces[at])) {
            spans.push(at..at + 1);
        } else {
            let wide = contents[..spans.len()].iter().rposition(|c| c.may_hold_delimiter())?;
            spans.truncate(wide + 1);
            spans[wide].end += 1;
        }
        at = spans.last()?.end;
    }
    (spans.len() == contents.len()).then_some(spans)
}
