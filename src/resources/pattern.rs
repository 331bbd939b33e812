//! Regular expressions that match a whole text. Equal patterns share one compiled program.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

use super::intern::{Interned, Table};
use super::re2;
use crate::Limits;
use crate::error::{Error, ErrorKind, Quoted, Result, check_length};

pub(super) static PATTERNS: Table<Entry> = Table::new();

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Pattern(Interned<Entry>);

/// An entry is found by its source and compiled afterwards, so that the table is not locked
/// meanwhile.
pub(super) struct Entry {
    source: Box<str>,
    compiled: OnceLock<Result<Regex>>,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self> {
        check_length("pattern", source)?;
        let entry = PATTERNS.intern(Entry { source: source.into(), compiled: OnceLock::new() });
        match entry.compiled() {
            Ok(_) => Ok(Self(entry)),
            Err(error) => {
                Err(error.clone().within(format_args!("regular expression {}", Quoted(source))))
            }
        }
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.compiled().as_ref().is_ok_and(|regex| regex.is_match(text.as_bytes()))
    }
}

impl Entry {
    fn compiled(&self) -> &Result<Regex> {
        self.compiled.get().unwrap_or_else(|| {
            // It is put in under the table's lock, so that no fork finds the cell half set.
            let (compiled, _table) = (compile(&self.source), PATTERNS.hold());
            self.compiled.get_or_init(|| compiled)
        })
    }
}

/// Reads a pattern as RE2 does. One that RE2 refuses is read in the syntax of the `regex` crate,
/// because stored logs and snapshots may hold such patterns.
fn compile(source: &str) -> Result<Regex> {
    let whole = |pattern: &str| build(&format!(r"\A(?:{pattern})\z"));
    let as_re2 = re2::translate(source).map_err(Error::invalid).and_then(|text| whole(&text));
    as_re2.or_else(|re2_error| {
        // The source is compiled alone first, so that a stray ")" cannot escape the anchors.
        let as_written = build(source).and_then(|_| whole(source));
        as_written.map_err(|e| if e.kind() == ErrorKind::LimitExceeded { e } else { re2_error })
    })
}

fn build(pattern: &str) -> Result<Regex> {
    RegexBuilder::new(pattern).size_limit(Limits::REGEX_BYTES).build().map_err(|error| {
        let kind = match error {
            regex::Error::CompiledTooBig(_) => ErrorKind::LimitExceeded,
            _ => ErrorKind::Invalid,
        };
        let error = error.to_string();
        Error::new(kind, error.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source().fmt(f)
    }
}
