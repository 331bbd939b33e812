//! Role paths.

use std::fmt;
use std::str::FromStr;

use super::intern::{Interned, Table};
use super::name::is_blank;
use super::text::{Token, serde_as_text};
use crate::Limits;
use crate::error::{Error, ParseError, Quoted, check_length, check_limit};

pub(super) static ROLES: Table<Path> = Table::new();

/// `*`, or a path such as `eng/ml`. Cheap to clone and to compare.
///
/// No component is empty, `.`, `..` or `*`, starts with `-`, or holds white space or control
/// characters. A role needs no declaring.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Role(Interned<Path>);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Path {
    text: Box<str>,
    parent: Option<Role>,
}

impl Role {
    /// The whole path.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// The path without its last component, if it has more than one.
    pub fn parent(&self) -> Option<&Role> {
        self.0.parent.as_ref()
    }

    /// Whether this is `other` or one of its descendants.
    pub fn is_within(&self, other: &Role) -> bool {
        self.lineage().any(|role| role == other)
    }

    /// Its name once `from` has moved to `to`. Fails if that is not a valid role.
    pub(crate) fn try_moved(&self, from: &Role, to: &Role) -> Result<Role, Error> {
        match self.is_within(from) {
            true => Ok([to.as_str(), &self.as_str()[from.as_str().len()..]].concat().parse()?),
            false => Ok(self.clone()),
        }
    }

    /// The same, where that has been checked.
    pub(crate) fn moved(&self, from: &Role, to: &Role) -> Role {
        self.try_moved(from, to).unwrap_or_else(|_| self.clone())
    }

    /// This role and then its ancestors.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &Role> {
        std::iter::successors(Some(self), |role| role.parent())
    }

    pub(super) fn read(token: Token<'_>) -> Result<Self, ParseError> {
        token.blame(check_length("role", token.text))?;
        token.blame(check_limit("role components", token.split(&['/']).count(), Limits::DEPTH))?;
        for part in token.split(&['/']).filter(|_| token.text != "*") {
            let fault = match part.text {
                "" if token.text.is_empty() => "is empty; the default role is \"*\"",
                "" => "has an empty component",
                "." | ".." | "*" => "has \".\", \"..\" or \"*\" as a component",
                text if text.starts_with('-') => "has a component that starts with \"-\"",
                text if text.contains(|c: char| is_blank(c) || c.is_control()) => {
                    "holds white space or a control character"
                }
                _ => continue,
            };
            let message = format_args!("role {} {fault}", Quoted(token.text));
            return part.blame(Err(Error::invalid(message)));
        }
        Ok(Self::intern(token.text))
    }

    /// Prefetches what a clone writes to.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        crate::prefetch::counts(&*self.0);
    }

    fn intern(text: &str) -> Self {
        let parent = text.rsplit_once('/').map(|(parent, _)| Self::intern(parent));
        Self(ROLES.intern(Path { text: text.into(), parent }))
    }
}

impl FromStr for Role {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::read(Token::new(text))
    }
}

impl AsRef<str> for Role {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

serde_as_text!(Role);
