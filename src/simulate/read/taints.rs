//! Taints, and the tolerations that match them, by Kubernetes's rules.

use std::collections::BTreeSet;
use std::fmt;

use super::field::items;

/// A taint or a toleration: `key`, `key=value`, and either with `:effect`.
#[derive(Debug, Clone, Copy)]
pub struct Taint<'a> {
    pub key: &'a str,
    pub value: Option<&'a str>,
    pub effect: Option<&'a str>,
}

impl<'a> Taint<'a> {
    pub fn parse(text: &'a str) -> Self {
        let cut = |text: &'a str, mark| match text.split_once(mark) {
            Some((before, after)) => (before.trim(), Some(after.trim())),
            None => (text, None),
        };
        let (rest, effect) = cut(text, ':');
        let (key, value) = cut(rest, '=');
        Self { key, value, effect: effect.filter(|effect| !effect.is_empty()) }
    }

    /// Reads a cell such as `spot|team=ml:NoSchedule`.
    pub fn list(text: &'a str) -> impl Iterator<Item = Self> {
        items(text).map(Self::parse)
    }

    /// The names of those that keep jobs off.
    pub fn binding(taints: impl Iterator<Item = Self>) -> BTreeSet<String> {
        let is_soft = |effect: &str| effect.eq_ignore_ascii_case("PreferNoSchedule");
        taints.filter(|taint| !taint.effect.is_some_and(is_soft)).map(|t| t.to_string()).collect()
    }

    /// A toleration without a value matches any value, and one without an effect any effect.
    pub fn tolerates(&self, taint: &Taint<'_>) -> bool {
        self.key == taint.key
            && self.value.is_none_or(|value| value == taint.value.unwrap_or_default())
            && self.effect.zip(taint.effect).is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
    }
}

impl fmt::Display for Taint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key)?;
        self.value.map_or(Ok(()), |value| write!(f, "={value}"))?;
        self.effect.map_or(Ok(()), |effect| write!(f, ":{effect}"))
    }
}
