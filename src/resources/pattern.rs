//! Regular expressions that match a whole text. Equal patterns share one compiled program.

use std::cell::Cell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::intern::{Interned, Table};
use super::re2;
use crate::Limits;
use crate::error::{Error, ErrorKind, Quoted, Result, check_length};

pub(super) static PATTERNS: Table<Entry> = Table::new();

/// The least that a pattern counts for, since even a small one is tried on every agent.
const LEAST_BYTES: usize = 8 << 10;
/// Looking a class up in Unicode's tables takes about as long as compiling a program of this size.
const NAMED_CLASS_BYTES: usize = 2 << 10;
/// Folding the case of the widest class takes about as long as compiling a program of this size.
const FOLDED_CLASS_BYTES: usize = 256 << 10;

thread_local! {
    /// What this thread has compiled of the line that it is parsing, if that has a limit.
    static COMPILED_BYTES: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Pattern(Interned<Entry>);

/// An entry is found by its source and compiled afterwards, so that the table is not locked
/// meanwhile.
pub(super) struct Entry {
    source: Box<str>,
    class_bytes: usize,
    compiled: OnceLock<Result<Regex>>,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self> {
        check_length("pattern", source)?;
        let entry = PATTERNS.intern(Entry {
            source: source.into(),
            class_bytes: class_bytes(source),
            compiled: OnceLock::new(),
        });
        let is_new = entry.compiled.get().is_none();
        if is_new {
            count_compiled(entry.class_bytes)?;
        }
        if let Err(error) = entry.compiled() {
            return Err(error
                .clone()
                .within(format_args!("regular expression {}", Quoted(source))));
        }
        if is_new {
            count_compiled(entry.program_bytes())?;
        }
        Ok(Self(entry))
    }

    /// What it counts toward [`Limits::TOTAL_REGEX_BYTES`].
    pub fn bytes(&self) -> usize {
        self.0.class_bytes + self.0.program_bytes()
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.compiled().as_ref().is_ok_and(|regex| regex.is_match(text.as_bytes()))
    }
}

impl Entry {
    fn program_bytes(&self) -> usize {
        self.compiled().as_ref().map_or(0, Regex::memory_usage).max(LEAST_BYTES)
    }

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

/// It is built as `regex::bytes` would build it, but that does not tell a program's size.
fn build(pattern: &str) -> Result<Regex> {
    let config = Regex::config().nfa_size_limit(Some(Limits::REGEX_BYTES)).utf8_empty(false);
    let syntax = syntax::Config::new().utf8(false);
    Regex::builder().configure(config).syntax(syntax).build(pattern).map_err(|error| {
        if let Some(limit) = error.size_limit() {
            let message = format_args!("it compiles to more than the limit of {limit} bytes");
            return Error::new(ErrorKind::LimitExceeded, message);
        }
        let cause = error.syntax_error().map_or_else(|| error.to_string(), ToString::to_string);
        Error::invalid(cause.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

/// What a pattern counts for beside its program. Unicode's classes can be slow to build and yet leave
/// a small program, above all when case is ignored. This is told from the text, and errs on the high side.
fn class_bytes(source: &str) -> usize {
    const WIDE: [&str; 10] = [r"\p", r"\P", r"\x", r"\u", r"\U", r"\D", r"\S", r"\W", "[^", ":^"];
    const FOLDED: [&str; 6] = ["[", r"\p", r"\P", "&&", "--", "~~"];
    let may_set_i =
        |flags: &str| flags.chars().take_while(|c| !":)<".contains(*c)).any(|c| "ix".contains(c));
    // In verbose mode white space may hide an `i`.
    let ignores_case = source.split("(?").skip(1).any(may_set_i);
    let is_wide = !source.is_ascii() || WIDE.iter().any(|mark| source.contains(mark));
    let count = |marks: &[&str]| marks.iter().map(|m| source.matches(m).count()).sum::<usize>();
    match ignores_case && is_wide {
        true => count(&FOLDED) * FOLDED_CLASS_BYTES,
        false => count(&[r"\p", r"\P"]) * NAMED_CLASS_BYTES,
    }
}

pub(crate) fn check_pattern_bytes(bytes: usize) -> Result<()> {
    let limit = Limits::TOTAL_REGEX_BYTES;
    let message =
        format_args!("the patterns together compile to more than the limit of {limit} bytes");
    if bytes <= limit { Ok(()) } else { Err(Error::new(ErrorKind::LimitExceeded, message)) }
}

/// Runs `parse`, in which making a pattern fails once those compiled in it are past the limit. Serde
/// passes no state down to the values that it reads, so the count is kept with the thread.
#[cfg(feature = "log")]
pub(crate) fn compiling_within_limit<T>(parse: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            COMPILED_BYTES.set(None);
        }
    }
    let _reset = Reset;
    COMPILED_BYTES.set(Some(0));
    // Serde keeps only the text of an error, and loses its kind.
    parse().or_else(|error| count_compiled(0).and(Err(error)))
}

fn count_compiled(bytes: usize) -> Result<()> {
    COMPILED_BYTES.set(COMPILED_BYTES.get().map(|sum| sum.saturating_add(bytes)));
    COMPILED_BYTES.get().map_or(Ok(()), check_pattern_bytes)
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
