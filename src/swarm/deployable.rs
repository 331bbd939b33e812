//! Finds what Compose accepts in a file, but `docker stack deploy` refuses or reads differently.
//!
//! Docker checks each file before it merges them, so this does too.

use std::collections::HashSet;
use std::fmt::Display;

use super::format::{self, Keys, Shape, Shapes, Version};
use super::variables;
use super::warnings::Warnings;
use super::yaml::{Entry, File, Merge, Value, Yaml, in_order};
use crate::error::Quoted;

/// Stands in for a key where the whole document is meant.
const TOP: &str = "";

pub(super) fn check(files: &[File], warnings: &mut Warnings) {
    let mut first = None;
    for file in files {
        let mut check = Check { file, version: Version::LATEST, warnings };
        let Some(document) = file.documents.first() else {
            check.refuse(1, "the file is empty");
            continue;
        };
        let line = check.read_version(document);
        let (version, (expected, name)) =
            (check.version, *first.get_or_insert((check.version, &file.name)));
        if version != expected {
            check.refuse(
                line,
                format_args!("the version is {version}, and that of {name} is {expected}"),
            );
        }
        if let Some(second) = file.documents.get(1) {
            let what = "reads only the first document of a file, and the plan merges them all";
            check.warnings.differ(&file.at(second.line), what);
        }
        if let Some(line) = file.second_merge_key {
            check.refuse(line, "a mapping has `<<` twice; write `<<: [*first, *second]`");
        }
        for document in &file.documents {
            check.value(TOP, document, format::FILE);
        }
    }
}

struct Check<'a> {
    file: &'a File,
    version: Version,
    warnings: &'a mut Warnings,
}

impl Check<'_> {
    /// Takes the version from `document`, and returns its line.
    fn read_version(&mut self, document: &Yaml) -> u64 {
        let Value::Map(map) = &document.value else { return 1 };
        let Some(Entry { line, value, .. }) = map.get("version") else { return 1 };
        let version = value.value.text().map(Version::parse);
        self.version = version.flatten().unwrap_or(Version::LATEST);
        match (&value.value, version) {
            (Value::Text(_), Some(Some(_))) => {}
            (Value::Text(text), _) => {
                let (text, latest) = (Quoted(text), Version::LATEST);
                self.refuse(
                    *line,
                    format_args!("it reads versions 3.0 to {latest}, and not {text}"),
                );
            }
            _ => self.refuse(*line, "`version` must be text in quotes, such as \"3.8\""),
        }
        *line
    }

    /// Checks the value of `key`, or an item of its list, and all that the value holds.
    fn value(&mut self, key: &str, yaml: &Yaml, shapes: Shapes) {
        let shape = shapes.iter().find(|shape| has_shape(&yaml.value, shape));
        if yaml.merge != Merge::Combine {
            let what = "does not know `!override` and `!reset`, which the plan follows";
            self.warnings.differ(&self.file.at(yaml.line), what);
        } else if shape.is_none() {
            self.refuse(yaml.line, mismatch(key, &yaml.value, shapes));
        }
        match (&yaml.value, shape) {
            (Value::Text(text), _) => {
                if let Some(what) = variables::unsupported(text) {
                    self.warnings.differ(&self.file.at(yaml.line), what);
                }
            }
            (Value::List(items), _) => self.list(key, items, shape),
            (Value::Map(map), _) => {
                for (name, entry) in in_order(map) {
                    if !entry.has_text_key {
                        let why =
                            format_args!("the key {} is not text; put it in quotes", Quoted(name));
                        self.refuse(entry.line, why);
                    }
                    let shapes = match shape {
                        Some(Shape::Map(known)) => self.key(key, name, entry.line, known),
                        _ => None,
                    };
                    self.value(name, &entry.value, shapes.unwrap_or(format::ANY));
                }
            }
            _ => {}
        }
    }

    fn list(&mut self, key: &str, items: &[Yaml], shape: Option<&Shape>) {
        let (shapes, may_repeat) = match shape {
            Some(Shape::List(shapes)) => (*shapes, true),
            Some(Shape::Set(shapes)) => (*shapes, false),
            _ => (format::ANY, true),
        };
        let mut seen = HashSet::new();
        for item in items {
            self.value(key, item, shapes);
            if !may_repeat && item.value.text().is_some_and(|text| !seen.insert(text)) {
                self.refuse(item.line, format_args!("{} repeats an item", named(key)));
            }
        }
    }

    /// What the key `name` of `parent` may hold, if Docker knows the key.
    fn key(&mut self, parent: &str, name: &str, line: u64, known: &[Keys]) -> Option<Shapes> {
        let (keys, version) = (known.iter().find(|keys| keys.include(name)), self.version);
        match keys {
            Some(Keys { since, .. }) if *since > version => {
                let name = Quoted(name);
                self.refuse(
                    line,
                    format_args!("{name} needs version {since}, and the file has {version}"),
                );
            }
            Some(_) => {}
            None => {
                let (key, parent) = (Quoted(name), named(parent));
                self.refuse(line, format_args!("{key} is no key of {parent}{}", advice(name)));
            }
        }
        keys.map(|keys| keys.shapes)
    }

    fn refuse(&mut self, line: u64, why: impl Display) {
        self.warnings.refuse(&self.file.at(line), why);
    }
}

fn has_shape(value: &Value, shape: &Shape) -> bool {
    match (value, shape) {
        (Value::Number(number), Shape::Whole) => !number.contains('.'),
        (Value::Text(text), Shape::Variable) => text.contains('$'),
        (_, Shape::Anything)
        | (Value::Null, Shape::Null)
        | (Value::Boolean(_), Shape::Boolean)
        | (Value::Number(_), Shape::Number)
        | (Value::Text(_), Shape::Text)
        | (Value::List(_), Shape::List(_) | Shape::Set(_))
        | (Value::Map(_), Shape::Map(_)) => true,
        _ => false,
    }
}

/// Says what `key` must hold. The value is not shown, since it may be a secret.
fn mismatch(key: &str, value: &Value, shapes: Shapes) -> String {
    let wanted = shapes.iter().filter_map(|shape| match shape {
        Shape::Boolean => Some("true or false"),
        Shape::Whole => Some("a whole number"),
        Shape::Number => Some("a number"),
        Shape::Text => Some("text"),
        Shape::List(_) | Shape::Set(_) => Some("a list"),
        Shape::Map(_) => Some("a mapping"),
        Shape::Anything | Shape::Null | Shape::Variable => None,
    });
    let takes_text = shapes.iter().any(|shape| matches!(shape, Shape::Text));
    let found = match value {
        Value::Number(_) | Value::Boolean(_) if takes_text => "a value that needs quotes",
        Value::Number(_) => "this number",
        Value::Boolean(_) => "true or false",
        Value::Text(_) => "text, a variable or a value in quotes",
        Value::Null => "nothing",
        Value::List(_) => "a list",
        Value::Map(_) => "a mapping",
    };
    format!("{} takes {}, and has {found}", named(key), wanted.collect::<Vec<_>>().join(" or "))
}

/// What to write in place of a key that only Compose knows and that seems to bear on placement.
fn advice(key: &str) -> &'static str {
    match key {
        "cpus" | "cpu_count" | "cpu_quota" | "cpu_shares" | "cpuset" | "mem_limit"
        | "mem_reservation" | "memswap_limit" => {
            "; only what is under `deploy.resources.reservations` is counted"
        }
        "devices" => "; `devices` is not counted, so ask for `generic_resources`",
        "gpus" | "runtime" => "; ask for GPUs under `generic_resources`",
        "scale" => "; write `deploy.replicas`",
        "extends" => "; share keys through an anchor and `<<`, or through a second file",
        _ => "",
    }
}

fn named(key: &str) -> String {
    if key == TOP { "a stack file".into() } else { Quoted(key).to_string() }
}
