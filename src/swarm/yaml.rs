//! YAML as a tree that knows its lines, with aliases and `<<` already expanded.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_saphyr::{
    ExternalMessageSource, MergeKeyPolicy, NonFiniteFloatPolicy, Spanned, Tagged, granit_parser,
};

use super::source::Source;
use crate::Limits;
use crate::error::{Error, ErrorKind, Result, check_limit};

pub(super) const TEXT_BYTES: usize = 4 * Limits::STACK_BYTES;

/// A compose file, without its empty documents.
pub(super) struct File {
    pub name: String,
    pub position: FilePosition,
    pub documents: Vec<Yaml>,
    /// The line of the first `<<` that follows another in the same mapping.
    pub second_merge_key: Option<u64>,
}

impl File {
    /// What a message about `line` starts with.
    pub fn at(&self, line: u64) -> String {
        format!("{}:{line}", self.name)
    }
}

/// A file's place among those of a stack. A later file overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FilePosition(usize);

/// What a value does to the one that it overrides, as its tag says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Merge {
    Combine,
    /// `!override` replaces the earlier value whole.
    Override,
    /// `!reset` removes the earlier value.
    Reset,
}

#[derive(Debug)]
pub(super) struct Yaml {
    pub line: u64,
    pub merge: Merge,
    pub value: Value,
}

#[derive(Debug)]
pub(super) enum Value {
    Null,
    Boolean(bool),
    Text(String),
    /// A number without quotes.
    Number(String),
    List(Vec<Yaml>),
    Map(BTreeMap<String, Entry>),
}

impl Value {
    /// The text of a single value.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Number(text) => Some(text),
            Self::Boolean(value) => Some(if *value { "true" } else { "false" }),
            Self::Null | Self::List(_) | Self::Map(_) => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    /// How many keys of the mapping were written before this one.
    pub position: usize,
    /// The line of the key.
    pub line: u64,
    /// YAML reads the key as text, and not as a number, a boolean or null.
    pub has_text_key: bool,
    pub value: Yaml,
}

/// The entries of a mapping in the order they were written.
pub(super) fn in_order(map: &BTreeMap<String, Entry>) -> Vec<(&str, &Entry)> {
    let mut entries: Vec<_> = map.iter().map(|(key, entry)| (key.as_str(), entry)).collect();
    entries.sort_unstable_by_key(|(_, entry)| entry.position);
    entries
}

pub(super) fn read<'a>(
    inputs: impl IntoIterator<Item = (&'a str, impl Read)>,
) -> Result<Vec<File>> {
    let (mut files, mut size) = (Vec::new(), Size::default());
    for input in inputs {
        check_limit("compose files", files.len() + 1, Limits::DEPTH)?;
        let source = Source::read(input, Limits::STACK_BYTES)?;
        let mut documents = documents(&source, MergeKeyPolicy::Merge).map_err(|error| {
            let place = error.location().map_or(source.name.into(), |at| source.at(at.line()));
            describe(&error).within(place)
        })?;
        documents.retain(|document| !matches!(document.value, Value::Null));
        documents.iter().for_each(|document| size.add(document));
        size.check().map_err(|error| error.within(source.name))?;
        files.push(File {
            name: source.name.into(),
            position: FilePosition(files.len()),
            documents,
            second_merge_key: second_merge_key(&source),
        });
    }
    Ok(files)
}

/// What the files hold so far. They are all kept in memory, so they share the limits of one file.
#[derive(Default)]
struct Size {
    values: usize,
    bytes: usize,
}

impl Size {
    fn add(&mut self, yaml: &Yaml) {
        self.values += 1;
        match &yaml.value {
            Value::List(items) => items.iter().for_each(|item| self.add(item)),
            Value::Map(map) => {
                for (key, entry) in map {
                    self.values += 1;
                    self.bytes += key.len();
                    self.add(&entry.value);
                }
            }
            Value::Text(text) => self.bytes += text.len(),
            _ => {}
        }
    }

    fn check(&self) -> Result<()> {
        check_limit("values in the compose files", self.values, Limits::STACK_VALUES)?;
        check_limit("bytes of text in the compose files", self.bytes, TEXT_BYTES)
    }
}

/// Read as an ordinary key, a second `<<` is the only duplicate that a good file can have.
fn second_merge_key(source: &Source<'_>) -> Option<u64> {
    source.text.matches("<<").nth(1)?;
    let error = documents(source, MergeKeyPolicy::AsOrdinary).err()?;
    let is_duplicate = matches!(error, serde_saphyr::Error::DuplicateMappingKey { .. });
    error.location().filter(|_| is_duplicate).map(|at| at.line())
}

fn documents(
    source: &Source<'_>,
    merge_keys: MergeKeyPolicy,
) -> Result<Vec<Yaml>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            // One anchor used by every service is ordinary. The limits on the expanded size stop
            // aliases that multiply.
            enforce_alias_anchor_ratio: false,
            max_nodes: Limits::STACK_VALUES,
            max_aliases: Limits::STACK_VALUES,
            max_merge_keys: Limits::STACK_VALUES,
            max_total_scalar_bytes: TEXT_BYTES,
            max_depth: Limits::DEPTH,
            max_documents: Limits::DEPTH,
        },
        merge_keys: merge_keys,
        strict_booleans: true,
        // Docker reads `010` as eight.
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(&source.text, options)
}

fn describe(error: &serde_saphyr::Error) -> Error {
    if error.budget_breach().is_none() && !is_too_deep(error) {
        return Error::invalid(error.render_with_formatter(&serde_saphyr::UserMessageFormatter));
    }
    let (values, bytes, depth) = (Limits::STACK_VALUES, TEXT_BYTES, Limits::DEPTH);
    let message = format_args!(
        "with its aliases expanded, the file is past the limit of {values} values, {bytes} bytes \
         of text, or {depth} levels or documents"
    );
    Error::new(ErrorKind::LimitExceeded, message)
}

/// The parser has a limit of its own on nested brackets, which it may reach before ours.
fn is_too_deep(error: &serde_saphyr::Error) -> bool {
    let serde_saphyr::Error::ExternalMessage { source, .. } = error else { return false };
    let ExternalMessageSource::Parser(scan) = &**source else { return false };
    matches!(scan.kind(), granit_parser::ErrorKind::RecursionLimitExceeded)
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::deserialize(deserializer)?;
        let Tagged(value, tag) = spanned.value;
        let merge = match tag.as_deref() {
            Some("!override") => Merge::Override,
            Some("!reset") => Merge::Reset,
            _ => Merge::Combine,
        };
        Ok(Self { line: spanned.defined.line(), merge, value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Boolean(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.visit_i128(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.visit_u128(value.into())
    }

    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok(Value::Number(value.to_string()))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok(Value::Number(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Number(value.to_string()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = BTreeMap::new();
        while let Some((key, value)) = entries.next_entry::<Spanned<Value>, _>()? {
            let name = match &key.value {
                Value::Null => "null",
                other => other.text().ok_or_else(|| de::Error::custom("a key must be text"))?,
            };
            let has_text_key = matches!(key.value, Value::Text(_));
            let entry =
                Entry { position: map.len(), line: key.defined.line(), has_text_key, value };
            map.insert(name.into(), entry);
        }
        Ok(Value::Map(map))
    }
}
