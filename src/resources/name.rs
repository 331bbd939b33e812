//! Names of resources and attributes.

use std::fmt;

use super::intern::{Interned, Table};
use crate::error::{Error, Quoted, Result, check_label};

pub(super) static NAMES: Table<Box<str>> = Table::new();

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Name(Interned<Box<str>>);

impl Name {
    pub fn new(text: &str) -> Result<Self> {
        check_label("name", text)?;
        match text.chars().find(|&c| !is_word_char(c)) {
            Some(c) => Err(Error::invalid(format_args!("name {} holds {c:?}", Quoted(text)))),
            None => Ok(Self::known(text)),
        }
    }

    /// The text with a dash for each character that no name may hold.
    pub fn sanitised(text: &str) -> String {
        text.replace(|c| !is_word_char(c), "-")
    }

    /// Makes a name without checking it, for text that is known to be valid.
    pub fn known(text: &str) -> Self {
        Self(NAMES.intern(text.into()))
    }

    /// Whether it may name a device, as all but those of the host itself may.
    pub fn is_device(&self) -> bool {
        let name = self.as_str();
        !matches!(name, "cpus" | "mem" | "disk") && !name.starts_with("hugepages-")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Whether `c` is white space. A byte order mark counts as such, because it would otherwise become
/// an invisible part of the first name in a file.
pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || !(is_blank(c) || c.is_control() || ";:,=|()[]{}".contains(c))
}
