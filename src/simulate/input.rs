//! An input file as text, and the messages that point into it.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use serde_json::json;

use super::Error;
use super::read::wrapping;
use crate::{Limits, text};

/// The text of a file of jobs, nodes or policy, with the name that messages give it.
#[derive(Clone)]
pub struct Input {
    pub(super) name: String,
    /// Every line ends in a bare line feed.
    pub(super) text: String,
}

impl Input {
    /// Reads a file, which may be gzipped. It fails past [`Limits::TRACE_BYTES`], and on a line
    /// that is longer than [`Limits::LINE_BYTES`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let name = path.as_ref().display().to_string();
        let text =
            read(path.as_ref()).map_err(|why| Error(format!("cannot read {name}: {why}")))?;
        Self::text(name, text)
    }

    /// Takes text that is already in memory, under the same limits.
    pub fn text(name: impl Into<String>, text: impl Into<String>) -> Result<Self, Error> {
        let mut input = Self { name: name.into(), text: text.into() };
        if input.text.len() > Limits::TRACE_BYTES {
            return Err(input.fault(over(Limits::TRACE_BYTES)));
        }
        input.text.drain(..input.text.len() - input.text.trim_start_matches('\u{feff}').len());
        if input.text.contains('\r') {
            input.text = input.text.replace("\r\n", "\n").replace('\r', "\n");
        }
        if let Some((line, _)) = input.lines().find(|(_, text)| text.len() > Limits::LINE_BYTES) {
            // JSON is often written on one line, and is not read by the line.
            if !input.is_json() {
                return Err(input.fault_at(line, over(Limits::LINE_BYTES)));
            }
        }
        Ok(input)
    }

    /// The text of a policy that is one of the allocator's presets, such as `shared_gpus`, or `plain`
    /// for the defaults. An unknown name is refused when the policy is read.
    pub fn preset(name: &str) -> Self {
        let line = (name != "plain").then(|| json!({ "op": "configure", "preset": name }));
        Self {
            name: "the preset".into(),
            text: line.map(|line| line.to_string()).unwrap_or_default(),
        }
    }

    /// Each line with its number.
    pub(super) fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(self.text.lines())
    }

    /// Whether it is a JSON object, or a list of objects, perhaps under some remarks.
    pub(super) fn is_json(&self) -> bool {
        wrapping::json_start(&self.text).is_some()
    }

    pub(super) fn fault(&self, cause: impl Display) -> Error {
        Error(format!("{}: {cause}", self.name))
    }

    pub(super) fn fault_at(&self, line: usize, cause: impl Display) -> Error {
        Error(format!("{}, line {line}: {cause}", self.name))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("name", &self.name).finish_non_exhaustive()
    }
}

fn over(limit: usize) -> String {
    format!("it is over the limit of {limit} bytes")
}

fn read(path: &Path) -> io::Result<String> {
    let too_large = || io::Error::other(over(Limits::TRACE_BYTES));
    let file = File::open(path)?;
    if file.metadata()?.len() > Limits::TRACE_BYTES as u64 {
        return Err(too_large());
    }
    let mut file = BufReader::new(file);
    let plain: Box<dyn Read> = match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    // A stray byte in a comment does no harm, and one in a name is refused with its line.
    let text = text::read(plain, Limits::TRACE_BYTES)?.ok_or_else(too_large)?;
    match text.contains('\0') {
        true => Err(io::Error::other("it is not text; save it as UTF-8")),
        false => Ok(text),
    }
}
