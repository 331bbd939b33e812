//! The cells of one row of jobs, by what they mean.

use std::time::Duration;

use super::dates::Timeline;
use super::field::{Field, is_missing};
use super::layout::{Format, Layout};
use super::sheet::Row;
use super::time::length;
use crate::simulate::wording::quoted;

#[derive(Clone, Copy)]
pub struct JobCells<'a> {
    pub layout: &'a Layout,
    pub row: &'a Row<'a>,
}

impl<'a> JobCells<'a> {
    pub fn is_slurm(self) -> bool {
        self.layout.format == Format::Slurm
    }

    /// The cell of a field, which is empty if there is no column for it.
    pub fn text(self, field: Field) -> &'a str {
        self.layout.field(field).map_or("", |found| self.row.cell(found.column))
    }

    /// As [`Self::text`], for a cell that is of no use if some of it was lost.
    pub fn whole_text(self, field: Field) -> Result<&'a str, String> {
        let Some(found) = self.layout.field(field) else { return Ok("") };
        self.row.parse(found.column, |text| match text.contains(char::REPLACEMENT_CHARACTER) {
            true => Err(format!("{} is not UTF-8; save the file as CSV UTF-8", quoted(text))),
            false => Ok(text),
        })
    }

    /// Parses a field, unless it has no column or its cell says that there is no value.
    pub fn optional<T>(
        self,
        field: Field,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let found = self.layout.field(field).filter(|_| self.is_given(field));
        found.map(|found| self.row.number(found.column, parse)).transpose()
    }

    /// In our own format a job must have its times, so an empty cell there is read and refused.
    fn is_given(self, field: Field) -> bool {
        let is_needed = matches!(field, Field::Submit | Field::Duration);
        is_needed && self.layout.format == Format::Own || !is_missing(self.text(field))
    }

    pub fn moment(
        self,
        field: Field,
        timeline: &mut Timeline<'_>,
    ) -> Result<Option<Duration>, String> {
        let Some(found) = self.layout.field(field) else { return Ok(None) };
        self.optional(field, |text| timeline.moment(text, found.unit))
    }

    pub fn length(self, field: Field) -> Result<Option<Duration>, String> {
        let Some(found) = self.layout.field(field) else { return Ok(None) };
        self.optional(field, |text| length(text, found.unit, self.is_slurm()))
    }
}
