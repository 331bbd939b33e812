//! An input file: its text, and messages that point into it.

use std::fmt::Display;
use std::io::Read;

use crate::error::{Error, ErrorKind, Result};
use crate::text;

pub(super) struct Source<'a> {
    pub name: &'a str,
    pub text: String,
}

impl<'a> Source<'a> {
    pub fn read((name, file): (&'a str, impl Read), limit: usize) -> Result<Self> {
        let text = text::read(file, limit).map_err(|error| Error::invalid(error).within(name))?;
        let Some(text) = text else {
            let message = format_args!("{name}: the file is too long; the limit is {limit} bytes");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        };
        if let Some((before, _)) = text.split_once(char::REPLACEMENT_CHARACTER) {
            let line = 1 + before.matches('\n').count();
            let message = format_args!("{name}:{line}: this is not UTF-8; save the file as UTF-8");
            return Err(Error::invalid(message));
        }
        Ok(Self { name, text })
    }

    /// What a message about `line` starts with.
    pub fn at(&self, line: impl Display) -> String {
        format!("{}:{line}", self.name)
    }
}
