//! Kinds of generic resource, and the resource names that stand for them.

use std::fmt;

use crate::error::{Quoted, Result, check_label};
use crate::resources::Name;

pub(super) const CPUS: &str = "cpus";
pub(super) const MEMORY: &str = "mem";
pub(super) const PORTS: &str = "ports";

/// A kind of generic resource, such as `GPU`. It may be any text that is not empty, and its case
/// matters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Kind(String);

impl Kind {
    pub fn new(text: &str) -> Result<Self> {
        check_label("kind of a generic resource", text)?;
        Ok(Self(text.into()))
    }

    /// The kind whose [`resource_name`](Self::resource_name) is `name`. Built-in resources have
    /// no kind.
    pub fn of_resource(name: &str) -> Option<Self> {
        if is_built_in(name) {
            return None;
        }
        let mut pieces = name.split('%');
        let mut bytes = Vec::from(pieces.next()?);
        for piece in pieces {
            let code = piece.get(..2).filter(|code| code.bytes().all(|b| b.is_ascii_hexdigit()));
            match code.and_then(|code| u8::from_str_radix(code, 16).ok()) {
                Some(byte) => bytes.extend([byte].into_iter().chain(piece.bytes().skip(2))),
                None => return Some(Self(name.into())),
            }
        }
        Some(Self(String::from_utf8(bytes).unwrap_or_else(|_| name.into())))
    }

    /// The name of the kind's resource. It is percent-encoded where it would otherwise be invalid,
    /// or be the name of a built-in resource or of another kind.
    pub fn resource_name(&self) -> String {
        if !is_built_in(&self.0) && is_plain(&self.0) {
            return self.0.clone();
        }
        let mut name = String::new();
        for (at, character) in self.0.char_indices() {
            let text = &self.0[at..at + character.len_utf8()];
            if is_plain(text) && !(at == 0 && is_built_in(&self.0)) {
                name.push(character);
            } else {
                name.extend(text.bytes().map(|byte| format!("%{byte:02X}")));
            }
        }
        name
    }

    pub fn variable(&self) -> String {
        // Docker uppercases each character to a single one, so `ß` does not become `SS`.
        let upper =
            |c: char| if c.to_uppercase().len() == 1 { c.to_uppercase().next() } else { Some(c) };
        "DOCKER_RESOURCE_".chars().chain(self.0.chars().filter_map(upper)).collect()
    }

    /// Whether a shell can read the kind's variable as `$NAME`.
    pub fn has_shell_variable(&self) -> bool {
        self.0.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(&self.0).fmt(f)
    }
}

fn is_built_in(name: &str) -> bool {
    [CPUS, MEMORY, PORTS].contains(&name)
}

fn is_plain(text: &str) -> bool {
    !text.contains('%') && Name::new(text).is_ok()
}
