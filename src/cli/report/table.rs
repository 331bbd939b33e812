//! A table of text, for a terminal or a page.

use std::fmt;

pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, &[0])
    }
}

impl Table {
    /// Writes it with the columns in `left` aligned left, and the others right.
    pub fn write(&self, f: &mut fmt::Formatter<'_>, left: &[usize]) -> fmt::Result {
        let rows = || std::iter::once(&self.header).chain(&self.rows);
        let width =
            |column: usize| rows().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.header.len()).map(width).collect();
        for row in rows() {
            let padded = |(column, (cell, &width))| match left.contains(&column) {
                true => format!("{cell:width$}"),
                false => format!("{cell:>width$}"),
            };
            let cells: Vec<_> = row.iter().zip(&widths).enumerate().map(padded).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}
