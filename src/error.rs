//! The errors of the allocator and of the value grammars.

use std::fmt;
use std::ops::Range;

use crate::Limits;

/// The result of a call on an [`Allocator`](crate::Allocator).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refused call, which has changed nothing. The message names the cause; match on
/// [`kind`](Self::kind), since the wording may improve.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorKind, String)>);

/// Why a call was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The agent, framework, offer, request or task is unknown or gone.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The call names resources that are not there.
    Insufficient,
    /// The input is malformed or contradicts itself or the state.
    Invalid,
    /// The input is past one of the [`Limits`].
    LimitExceeded,
    /// A command could not write its file.
    Io,
}

impl Error {
    /// Why the call was refused.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn not_found(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{context}: {self}"))
    }
}

/// Text that is not a valid value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct ParseError {
    cause: Error,
    span: Range<usize>,
}

impl ParseError {
    /// The bytes of the text that are at fault.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    pub(crate) fn new(cause: Error, span: Range<usize>) -> Self {
        Self { cause, span }
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        error.cause
    }
}

pub(crate) fn check_limit(what: &str, count: usize, limit: usize) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    let message = format_args!("too many {what}: {count}, and the limit is {limit}");
    Err(Error::new(ErrorKind::LimitExceeded, message))
}

pub(crate) fn check_length(what: &str, text: &str) -> Result<()> {
    check_limit("bytes", text.len(), Limits::NAME_BYTES)
        .map_err(|error| error.within(format_args!("{what} {}", Quoted(text))))
}

/// Checks the name of an agent, framework, request or the like, which may hold any character.
pub(crate) fn check_label(what: &str, text: &str) -> Result<()> {
    if text.is_empty() {
        return Err(Error::invalid(format_args!("the {what} is empty")));
    }
    check_length(what, text)
}

/// A user's text in a message: escaped, and cut short if it is long.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(60)];
        write!(f, "{shown:?}{}", if shown.len() < self.0.len() { "…" } else { "" })
    }
}

/// For checks of the library's own state.
pub(crate) fn ensure(holds: bool, what: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::invalid(format_args!("broken invariant: {what}")))
}

/// For checks of a snapshot's contents.
#[cfg(feature = "snapshot")]
pub(crate) fn expect(holds: bool, what: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::invalid(format_args!("{what} is out of range")))
}

/// Refuses a stored count that could not have been reached, and that would soon overflow.
#[cfg(feature = "snapshot")]
pub(crate) fn expect_count(count: u64) -> Result<u64> {
    expect(count < 1 << 62, "a count").map(|()| count)
}

/// The item at a stored index.
#[cfg(feature = "snapshot")]
pub(crate) fn pick<T: Copy>(list: &[T], index: usize) -> Result<T> {
    expect(index < list.len(), "an index").map(|()| list[index])
}
