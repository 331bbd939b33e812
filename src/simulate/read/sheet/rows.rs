//! The rows of a table, and the checks that every one must pass.

use std::cell::Cell;
use std::ops::ControlFlow;

use csv::StringRecord;

use super::{Body, Sheet};
use crate::simulate::Error;
use crate::simulate::read::cells::{
    check_aligned, cut, each_record, is_ruler, unquoted, with_decimal_point,
};
use crate::simulate::read::field::is_missing;
use crate::simulate::wording::quoted;

pub struct Row<'a> {
    pub line: usize,
    cells: &'a StringRecord,
    sheet: &'a Sheet<'a>,
}

impl Sheet<'_> {
    /// Whether some cell of the column passes the test. A bad row ends the search, and is reported
    /// when the rows are read.
    pub fn any(&self, column: usize, test: impl Fn(&str) -> bool) -> bool {
        let found = self.scan(|row| match row.number(column, |text| Ok(test(text))) {
            Ok(false) => Ok(ControlFlow::Continue(())),
            Ok(true) | Err(_) => Ok(ControlFlow::Break(())),
        });
        found.is_ok_and(|flow| flow.is_break())
    }

    /// Whether the first value in the column is a bare number.
    pub fn starts_with_number(&self, column: usize) -> bool {
        let is_number = Cell::new(false);
        self.any(column, |text| {
            is_number.set(text.parse::<f64>().is_ok());
            !is_missing(text)
        });
        is_number.get()
    }

    /// Calls `visit` with each row that is not empty, and adds the file and line to its error.
    pub fn read(&self, mut visit: impl FnMut(&Row<'_>) -> Result<(), String>) -> Result<(), Error> {
        self.scan(|row| visit(row).map(ControlFlow::Continue)).map(drop)
    }

    fn scan(
        &self,
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>, String>,
    ) -> Result<ControlFlow<()>, Error> {
        let mut visit_row = |line: usize, cells: Result<&StringRecord, String>| {
            let flow = cells.and_then(|cells| {
                if cells.iter().all(str::is_empty) || self.is_header_again(cells)? {
                    return Ok(ControlFlow::Continue(()));
                }
                self.check_width(cells).and_then(|()| visit(&Row { line, cells, sheet: self }))
            });
            match flow {
                Ok(ControlFlow::Continue(())) => ControlFlow::Continue(()),
                Ok(ControlFlow::Break(())) => ControlFlow::Break(Ok(())),
                Err(cause) => ControlFlow::Break(Err(self.input.fault_at(line, cause))),
            }
        };
        let flow = match &self.body {
            Body::Made(rows) => rows.iter().try_for_each(|(line, row)| visit_row(*line, Ok(row))),
            Body::Aligned { text, columns } => {
                let rows = (self.header_line + 1..).zip(text.lines());
                rows.filter(|(_, row)| !is_ruler(row)).try_for_each(|(line, row)| {
                    visit_row(line, check_aligned(row, columns).and(Ok(&cut(row, columns))))
                })
            }
            &Body::Separated { text, separator } => {
                each_record(text, separator, |lines_before, cells| {
                    visit_row(self.header_line + 1 + lines_before, cells)
                })
            }
            Body::Parsable { text, form } => form.records(text).try_for_each(|(before, record)| {
                let cells = form.cells(record);
                visit_row(self.header_line + 1 + before, cells.as_ref().map_err(String::clone))
            }),
        };
        match flow {
            ControlFlow::Continue(()) => Ok(ControlFlow::Continue(())),
            ControlFlow::Break(outcome) => outcome.map(ControlFlow::Break),
        }
    }

    /// Files that were joined with `cat` repeat the header. One with other columns is refused.
    fn is_header_again(&self, cells: &StringRecord) -> Result<bool, String> {
        let headings = self.headings[..self.own_columns()].iter().map(|h| h.written.as_str());
        let headings = headings.filter(|heading| !heading.is_empty());
        let cells = cells.iter().map(|cell| unquoted(cell.trim_start_matches('\u{feff}')));
        let cells = cells.filter(|cell| !cell.is_empty());
        let is_heading = |cell: &str| headings.clone().any(|h| h.eq_ignore_ascii_case(cell));
        if !cells.clone().next().is_some_and(is_heading) {
            return Ok(false);
        }
        let is_cut = matches!(self.body, Body::Aligned { .. });
        let is_same = |(cell, heading): (&str, &str)| {
            heading.eq_ignore_ascii_case(cell)
                || is_cut && heading.starts_with(cell.trim_end_matches('+'))
        };
        let count = cells.clone().count();
        if count == headings.clone().count() && cells.clone().zip(headings.clone()).all(is_same) {
            return Ok(true);
        }
        match cells.filter(|cell| is_heading(cell)).count() > (count / 2).max(1) {
            true => Err(format!(
                "this header differs from that on line {}; join only files with the same columns",
                self.header_line
            )),
            false => Ok(false),
        }
    }

    fn check_width(&self, cells: &StringRecord) -> Result<(), String> {
        let headings = &self.headings[..self.own_columns()];
        let is_named = |column: usize| headings.get(column).is_some_and(|h| !h.name.is_empty());
        let width = headings.iter().rposition(|h| !h.name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < width {
            return Err(format!(
                "expected {width} cells, as in the header, and found {}",
                cells.len()
            ));
        }
        // Columns before the first name hold the row numbers that data frames write.
        let mut cells = cells.iter().enumerate().skip_while(|&(column, _)| !is_named(column));
        match cells.find(|&(column, cell)| !cell.is_empty() && !is_named(column)) {
            Some((column, cell)) => {
                Err(format!("cell {}, {}, is under no heading", column + 1, quoted(cell)))
            }
            None => Ok(()),
        }
    }
}

impl Row<'_> {
    pub fn cell(&self, column: usize) -> &str {
        match column.checked_sub(self.sheet.own_columns()) {
            Some(assumed) => self.sheet.assumed[assumed],
            None => unquoted(self.cells.get(column).unwrap_or_default()),
        }
    }

    /// Parses a cell, and adds the column's heading to the error.
    pub fn parse<'r, T>(
        &'r self,
        column: usize,
        parse: impl FnOnce(&'r str) -> Result<T, String>,
    ) -> Result<T, String> {
        let text = self.cell(column);
        let parsed = match self.sheet.body {
            Body::Aligned { .. } if text.ends_with('+') => Err(format!(
                "{} was cut short to fit its column; export with sacct -P",
                quoted(text)
            )),
            _ => parse(text),
        };
        let heading = &self.sheet.headings[column].written;
        parsed.map_err(|cause| format!("column {}: {cause}", quoted(heading)))
    }

    /// As [`Self::parse`], for a cell that may hold a number with a decimal comma.
    pub fn number<T>(
        &self,
        column: usize,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        let has_semicolons = matches!(self.sheet.body, Body::Separated { separator: b';', .. });
        self.parse(column, |text| parse(&with_decimal_point(text, has_semicolons)?))
    }
}
