//! A table as people save it: any usual separator, a title, empty rows, any letter case.

mod rows;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use csv::StringRecord;

pub use self::rows::Row;
use super::cells::{cut, reader, ruler, unquoted};
use super::slurm::{self, Parsable};
use super::{Assumed, Mapping};
use crate::Limits;
use crate::simulate::wording::quoted;
use crate::simulate::{Column, Error, Input};

const SEPARATORS: [u8; 4] = *b",;\t|";

/// How many lines may come before the header.
const TITLE_LINES: usize = 50;

pub struct Sheet<'a> {
    input: &'a Input,
    pub headings: Vec<Heading>,
    header_line: usize,
    body: Body<'a>,
    /// The cells that every row gets, after its own.
    assumed: Vec<&'a str>,
}

pub struct Heading {
    pub written: String,
    /// What it is read as: in lower case with `_` for a space, and empty for a nameless column.
    pub name: String,
    /// The user has said what the column means.
    pub is_mapped: bool,
}

enum Body<'a> {
    Separated {
        text: &'a str,
        separator: u8,
    },
    /// What `sacct -P` prints, in which nothing is quoted.
    Parsable {
        text: &'a str,
        form: Parsable<'a>,
    },
    /// Columns of fixed width under a line of dashes, as `sacct` prints them by default.
    Aligned {
        text: &'a str,
        columns: Vec<Range<usize>>,
    },
    /// Rows that were made from another format, each with its line.
    Made(Vec<(usize, StringRecord)>),
}

/// A heading with only its letters and digits, so that `Submit Time` is `submit_time`.
pub fn key(heading: &str) -> String {
    heading.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

impl Heading {
    fn new(written: &str) -> Self {
        Self { written: written.into(), name: Self::name_of(written), is_mapped: false }
    }

    pub fn name_of(written: &str) -> String {
        written.trim().to_lowercase().replace(' ', "_")
    }

    pub fn is_ignored(&self) -> bool {
        self.name.is_empty() || self.is_mapped && self.name == "ignore"
    }
}

impl<'a> Sheet<'a> {
    /// Takes as the header the earliest line with the most names that are known or mapped.
    pub fn find(
        input: &'a Input,
        mappings: &[Mapping],
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Option<Self>, Error> {
        let mapped: HashSet<_> = mappings.iter().map(|m| Heading::name_of(&m.heading)).collect();
        let mut best: Option<(usize, Self)> = None;
        let mut text = input.text.as_str();
        for (header_line, line) in input.lines().take(TITLE_LINES + 1) {
            text = text.get(line.len() + 1..).unwrap_or_default();
            let separated = SEPARATORS.map(|separator| {
                let cells = reader(line, separator).into_records().flatten().next();
                (cells.unwrap_or_default(), Body::Separated { text, separator })
            });
            let aligned = ruler(text).map(|columns| {
                let cells = cut(line, &columns);
                let whole =
                    cells.iter().zip(&columns).map(|(cell, at)| slurm::uncut(cell, at.len()));
                (whole.collect(), Body::Aligned { text, columns })
            });
            let parsable = Parsable::of_header(line, text)
                .map(|form| (form.headings(), Body::Parsable { text, form }));
            for (cells, body) in aligned.into_iter().chain(parsable).chain(separated) {
                let cells = cells.iter().take(2 * Limits::RESOURCE_NAMES);
                let headings: Vec<_> = cells.map(|cell| Heading::new(unquoted(cell))).collect();
                let names: HashSet<_> = headings.iter().map(|heading| &heading.name).collect();
                let known = names.iter().filter(|n| mapped.contains(**n) || is_known(n)).count();
                if known > best.as_ref().map_or(0, |(most, _)| *most) {
                    let sheet = Self { input, headings, header_line, body, assumed: Vec::new() };
                    best = Some((known, sheet));
                }
            }
        }
        best.map(|(_, sheet)| sheet.check_header().map(|()| sheet)).transpose()
    }

    /// A table of rows that were made from another format.
    pub fn made(input: &'a Input, header: &[&str], rows: Vec<(usize, StringRecord)>) -> Self {
        let headings = header.iter().map(|name| Heading::new(name)).collect();
        Self { input, headings, header_line: 1, body: Body::Made(rows), assumed: Vec::new() }
    }

    fn check_header(&self) -> Result<(), Error> {
        let (mut seen, most) = (HashSet::new(), Limits::RESOURCE_NAMES);
        let mut names = self.headings.iter().map(|heading| &heading.name);
        match names.find(|name| !name.is_empty() && !seen.insert(*name)) {
            Some(name) => Err(self.header_fault(format!("two columns are named {}", quoted(name)))),
            None if seen.len() > most => {
                Err(self.header_fault(format!("there are over {most} columns")))
            }
            None => Ok(()),
        }
    }

    /// Renames the columns that the user has mapped.
    pub fn map(&mut self, mappings: &[Mapping]) -> Result<(), Error> {
        for Mapping { heading, meaning } in mappings {
            let (name, meaning) = (Heading::name_of(heading), Heading::name_of(meaning));
            let is_it = |other: &Heading| Heading::name_of(&other.written) == name;
            let found = self.headings.iter().position(is_it).filter(|_| !name.is_empty());
            let heading = quoted(heading);
            let cause = match found.map(|column| &mut self.headings[column]) {
                None => format!("there is no column {heading} to map; write HEADING=MEANING"),
                Some(found) if found.is_mapped => format!("column {heading} is mapped twice"),
                Some(_) if meaning.is_empty() => format!("column {heading} is mapped to nothing"),
                Some(found) => {
                    (found.name, found.is_mapped) = (meaning, true);
                    continue;
                }
            };
            return Err(self.header_fault(cause));
        }
        Ok(())
    }

    /// Adds columns that have one value in every row.
    pub fn assume(&mut self, assumed: &'a [Assumed]) {
        for Assumed { heading, value } in assumed {
            let (written, name) = (format!("{heading}={value}"), Heading::name_of(heading));
            self.headings.push(Heading { written, name, is_mapped: true });
            self.assumed.push(value.trim());
        }
    }

    pub fn header_fault(&self, cause: String) -> Error {
        self.input.fault_at(self.header_line, cause)
    }

    /// The columns that are neither nameless nor ignored by the user.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &Heading)> {
        self.headings.iter().enumerate().filter(|(_, heading)| !heading.is_ignored())
    }

    /// The column of this name. One that the user has mapped to it comes first.
    pub fn column(&self, name: &str) -> Option<usize> {
        let named = self.columns().filter(|(_, heading)| heading.name == name);
        named.min_by_key(|(_, heading)| !heading.is_mapped).map(|(column, _)| column)
    }

    /// Whether the column is one that [`Self::assume`] added.
    pub fn is_assumed(&self, column: usize) -> bool {
        column >= self.own_columns()
    }

    fn own_columns(&self) -> usize {
        self.headings.len() - self.assumed.len()
    }

    /// An account of each named column, given the meanings of those that are read.
    pub fn account(&self, meanings: &HashMap<usize, String>) -> Vec<Column> {
        let named = self.headings.iter().enumerate().filter(|(_, h)| !h.written.is_empty());
        let column = |(column, heading): (usize, &Heading)| Column {
            input: self.input.name.clone(),
            heading: heading.written.clone(),
            meaning: meanings.get(&column).cloned(),
        };
        named.map(column).collect()
    }
}
