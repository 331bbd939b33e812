//! Typed access to merged compose files, with variables filled in and a line in every message.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Display;

use super::variables::{self, Lookup};
use super::warnings::Warnings;
use super::yaml::{File, Merge, TEXT_BYTES, Value, Yaml, in_order};
use crate::Limits;
use crate::error::{Error, Quoted, Result, check_limit};

/// What all the settings of one stack share.
pub(super) struct Context<'a> {
    lookup: Lookup<'a>,
    pub warnings: RefCell<Warnings>,
    /// How many values have been read. `extends` repeats values as an alias does, so what it
    /// repeats counts against the same limits.
    visited: Cell<usize>,
    bytes_read: Cell<usize>,
}

impl<'a> Context<'a> {
    pub fn new(lookup: Lookup<'a>) -> Self {
        Self { lookup, warnings: RefCell::default(), visited: 0.into(), bytes_read: 0.into() }
    }

    /// The whole stack, in which later files and later documents override earlier ones.
    pub fn root(&'a self, files: &'a [File]) -> Result<Setting<'a>> {
        let file = files.first().ok_or_else(|| Error::invalid("no compose file is given"))?;
        let layers = files
            .iter()
            .flat_map(|file| file.documents.iter().map(move |yaml| Layer { file, yaml }));
        Ok(Setting {
            context: self,
            key: "the file",
            file,
            line: 1,
            layers: layers.rev().collect(),
        })
    }
}

/// One of the places that set a key.
#[derive(Clone, Copy)]
struct Layer<'a> {
    file: &'a File,
    yaml: &'a Yaml,
}

/// The value of a key, which may be unset. It has several layers where a file or a document
/// overrides another, or a service extends another. Of single values the top layer's counts,
/// mappings merge, and lists are joined.
#[derive(Clone)]
pub(super) struct Setting<'a> {
    context: &'a Context<'a>,
    key: &'a str,
    file: &'a File,
    line: u64,
    /// The top layer comes first.
    layers: Vec<Layer<'a>>,
}

impl<'a> Setting<'a> {
    pub fn is_set(&self) -> bool {
        !self.layers.is_empty()
    }

    pub fn value(&self) -> Option<&'a Value> {
        self.layers.first().map(|layer| &layer.yaml.value)
    }

    /// The file and the line that a message about the setting starts with.
    pub fn place(&self) -> String {
        self.file.at(self.line)
    }

    pub fn blame(&self, error: Error) -> Error {
        error.within(self.key.escape_debug()).within(self.place())
    }

    pub fn invalid(&self, cause: impl Display) -> Error {
        self.blame(Error::invalid(cause))
    }

    pub fn warn(&self, message: impl Display) {
        self.context.warnings.borrow_mut().warn(&self.place(), message);
    }

    /// Warns that `docker stack deploy` refuses this setting.
    pub fn refuse(&self, why: impl Display) {
        self.context.warnings.borrow_mut().refuse(&self.place(), why);
    }

    /// Warns that `docker stack deploy` stops at `error`, which already names its file and line.
    pub fn refuse_for(&self, error: &Error) {
        self.context.warnings.borrow_mut().differ(&error.to_string(), "refuses this");
    }

    /// Puts the layers of `base` beneath this setting's own, as `extends` does.
    pub fn inherit(&mut self, base: &Self) {
        self.layers.extend(&base.layers);
        // What a later file inherits overrides what an earlier file sets.
        self.layers.sort_by_key(|layer| Reverse(layer.file.position));
    }

    /// Each layer by itself, from the bottom one up.
    pub fn layers(&self) -> impl Iterator<Item = Self> {
        self.layers.chunks(1).rev().map(|layers| self.part(layers))
    }

    /// What each file sets, from the first file to the last.
    pub fn by_file(&self) -> impl DoubleEndedIterator<Item = Self> {
        let files = self.layers.chunk_by(|a, b| a.file.position == b.file.position);
        files.rev().map(|layers| self.part(layers))
    }

    /// The part of this setting that is in the same file as `other`.
    pub fn in_file_of(&self, other: &Self) -> Self {
        let mut layers = self.layers.clone();
        layers.retain(|layer| layer.file.position == other.file.position);
        self.part(&layers)
    }

    /// A setting with some of this one's layers, whose messages point at the top one of them.
    fn part(&self, layers: &[Layer<'a>]) -> Self {
        let (file, line) = match layers.first() {
            Some(top) if !std::ptr::eq(top.yaml, self.layers[0].yaml) => (top.file, top.yaml.line),
            _ => (self.file, self.line),
        };
        Self { file, line, layers: layers.into(), ..*self }
    }

    pub fn get(&self, key: &'a str) -> Result<Self> {
        let mut found = Self { key, layers: Vec::new(), ..*self };
        for &Layer { file, yaml } in &self.layers {
            let Value::Map(map) = &yaml.value else {
                return Err(self.expected("a mapping", Layer { file, yaml }));
            };
            let Some(entry) = map.get(key) else { continue };
            let yaml = &entry.value;
            if !found.is_set() {
                found.file = file;
                found.line = if yaml.value.text().is_some() { yaml.line } else { entry.line };
            }
            if yaml.merge != Merge::Reset && !matches!(yaml.value, Value::Null) {
                found.layers.push(Layer { file, yaml });
            }
            if yaml.merge != Merge::Combine {
                break;
            }
        }
        Ok(found)
    }

    /// Like `get`, but returns `None` if the key is not written at all.
    pub fn find(&self, key: &str) -> Result<Option<Self>> {
        let spelled = self.layers.iter().find_map(|layer| match &layer.yaml.value {
            Value::Map(map) => map.get_key_value(key),
            _ => None,
        });
        spelled.map(|(key, _)| self.get(key)).transpose()
    }

    /// The keys in the order they were written, without those that `!reset` removes.
    pub fn keys(&self) -> Result<Vec<&'a str>> {
        let (mut keys, mut last) = (Vec::new(), HashMap::new());
        for &layer in self.layers.iter().rev() {
            let Value::Map(map) = &layer.yaml.value else {
                return Err(self.expected("a mapping", layer));
            };
            self.visit(map.len())?;
            for (key, entry) in in_order(map) {
                if last.insert(key, entry.value.merge).is_none() {
                    keys.push(key);
                }
            }
        }
        keys.retain(|key| last[key] != Merge::Reset);
        Ok(keys)
    }

    /// The keys that are not `known` and do not start with `x-`.
    pub fn unknown_keys(&self, known: &[&str]) -> Result<Vec<&'a str>> {
        let mut keys = self.keys()?;
        keys.retain(|key| !known.contains(key) && !key.starts_with("x-"));
        Ok(keys)
    }

    pub fn items(&self, limit: usize) -> Result<Vec<Self>> {
        let mut items = Vec::new();
        for &layer in self.layers.iter().rev() {
            let Value::List(list) = &layer.yaml.value else {
                return Err(self.expected("a list", layer));
            };
            self.visit(list.len())?;
            let file = layer.file;
            let item = |yaml: &'a Yaml| Self {
                file,
                line: yaml.line,
                layers: vec![Layer { file, yaml }],
                ..*self
            };
            items.extend(list.iter().map(item));
        }
        check_limit("items", items.len(), limit).map_err(|error| self.blame(error))?;
        Ok(items)
    }

    /// Fills in the variables of a scalar, and reads it with `parse`.
    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let Some(&layer) = self.layers.first() else { return Ok(None) };
        let text = layer.yaml.value.text().ok_or_else(|| self.expected("a single value", layer))?;
        let (text, unset) =
            variables::fill(text, self.context.lookup).map_err(|e| self.blame(e))?;
        self.context.bytes_read.update(|bytes| bytes + text.len());
        check_limit("bytes with `extends` followed", self.context.bytes_read.get(), TEXT_BYTES)
            .map_err(|error| self.blame(error))?;
        let Some(name) = unset.first() else {
            return parse(&text).map(Some).map_err(|e| self.blame(e));
        };
        let note = format!("the variable {name} is not set");
        self.warn(format_args!("{note}, and counts as empty"));
        parse(&text).map(Some).map_err(|error| self.blame(error.within(note)))
    }

    /// Like `read`, for a value that a later file cannot take back: `docker stack deploy` merges
    /// its default, such as zero, as if the key were not there.
    pub fn read_or_default<T: Default + PartialEq>(
        &self,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<T> {
        for (later_files, part) in self.by_file().rev().enumerate() {
            let Some(value) = part.read(&parse)?.filter(|value| *value != T::default()) else {
                continue;
            };
            if later_files > 0 {
                self.warn(format_args!(
                    "a zero or empty `{}` does not override {}",
                    self.key,
                    part.place()
                ));
            }
            return Ok(value);
        }
        Ok(T::default())
    }

    fn visit(&self, values: usize) -> Result<()> {
        self.context.visited.update(|visited| visited + values);
        check_limit(
            "values with `extends` followed",
            self.context.visited.get(),
            Limits::STACK_VALUES,
        )
        .map_err(|error| self.blame(error))
    }

    fn expected(&self, wanted: &str, layer: Layer<'a>) -> Error {
        let found = match &layer.yaml.value {
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a mapping".into(),
            single => single.text().map_or("nothing".into(), |text| Quoted(text).to_string()),
        };
        self.part(&[layer]).invalid(format_args!("expected {wanted}, and found {found}"))
    }
}
