//! The nodes that a table of jobs runs on.

use std::collections::HashMap;

use super::amount::{Kind, Measure, Scope};
use super::field::{GPU_MODEL, is_missing};
use super::sheet::{Row, Sheet, key};
use super::taints::Taint;
use super::{Mapping, foreign, kubernetes};
use crate::simulate::cluster::NodeGroup;
use crate::simulate::wording::quoted;
use crate::simulate::{Column, Error, Input};
use crate::{Limits, Resource, Resources};

/// The keys of the headings that are no resource, the usual one first.
const NAME: &[&str] =
    &["node", "name", "id", "hostname", "host", "agent", "nodename", "sn", "machineid"];
const COUNT: &[&str] = &["count", "nodes", "nodecount", "numnodes"];
const TAINTS: &[&str] = &["taints"];

/// A file of nodes, before it is known which resources the jobs ask for.
pub enum NodeList<'a> {
    Table(Sheet<'a>),
    Kubernetes(kubernetes::Nodes<'a>),
}

/// The nodes, with the resources that are simulated.
pub struct Nodes {
    pub groups: Vec<NodeGroup>,
    /// The resources that the file gives.
    pub resources: Vec<String>,
    pub columns: Vec<Column>,
    pub notes: Vec<String>,
}

impl<'a> NodeList<'a> {
    /// Any heading of the `jobs` may be a resource, and so help to find the header.
    pub fn open(input: &'a Input, mappings: &[Mapping], jobs: &Sheet<'_>) -> Result<Self, Error> {
        if input.is_json() || kubernetes::is_yaml(input) {
            return match mappings {
                [] => kubernetes::Nodes::parse(input).map(Self::Kubernetes),
                _ => Err(input.fault("a Kubernetes list of nodes has no columns to map")),
            };
        }
        foreign::of_nodes(input).map_or(Ok(()), Err)?;
        let is_known = |name: &str| {
            is_reserved(name)
                || Measure::of_node_heading(name).is_some()
                || jobs.column(name).is_some()
        };
        let mut sheet = Sheet::find(input, mappings, is_known)?.ok_or_else(|| {
            input.fault("there is no header line with a resource, such as \"cpus\"")
        })?;
        sheet.map(mappings)?;
        Ok(Self::Table(sheet))
    }

    pub fn has_column(&self, name: &str) -> bool {
        matches!(self, Self::Table(sheet) if sheet.column(name).is_some())
    }

    /// Whether the nodes have amounts under this very name.
    pub fn has_amounts(&self, name: &str) -> bool {
        match self {
            Self::Table(sheet) => sheet.column(name).is_some_and(|column| {
                let measure = Measure::other(name);
                let is_amount = |text: &str| !text.is_empty() && measure.parse(text).is_ok();
                sheet.any(column, is_amount) || !sheet.any(column, |text| !text.is_empty())
            }),
            Self::Kubernetes(nodes) => nodes.has(name),
        }
    }

    /// The columns of amounts that are not cpus, memory, GPUs or disk.
    pub fn other_resources(&self) -> Vec<Measure> {
        let Self::Table(sheet) = self else { return Vec::new() };
        let names = sheet.columns().map(|(_, heading)| heading.name.as_str());
        let others =
            names.filter(|name| !is_reserved(name) && Measure::of_node_heading(name).is_none());
        others.filter(|name| self.has_amounts(name)).map(Measure::other).collect()
    }

    /// Reads the nodes with those of the `wanted` resources that they have.
    pub fn read(&self, wanted: &[&Measure]) -> Result<Nodes, Error> {
        match self {
            Self::Table(sheet) => read_table(sheet, wanted),
            Self::Kubernetes(nodes) => nodes.read(wanted),
        }
    }
}

fn is_reserved(name: &str) -> bool {
    [NAME, COUNT, TAINTS, GPU_MODEL].iter().any(|keys| keys.contains(&key(name).as_str()))
}

fn read_table(sheet: &Sheet<'_>, wanted: &[&Measure]) -> Result<Nodes, Error> {
    let found = wanted.iter().filter_map(|measure| resource_column(sheet, measure).transpose());
    let amounts: Vec<(usize, Measure)> = found.collect::<Result<_, _>>()?;
    let mut meanings: HashMap<usize, String> =
        amounts.iter().map(|(column, measure)| (*column, measure.describe())).collect();
    let fields = [(NAME, "name"), (COUNT, "count"), (GPU_MODEL, "GPU model"), (TAINTS, "taints")];
    let [name, copies, model, taints] = fields.map(|(keys, meaning)| {
        let free = sheet.columns().filter(|(column, _)| !meanings.contains_key(column));
        let ranked = free.filter_map(|(column, heading)| {
            let rank = keys.iter().position(|known| *known == key(&heading.name))?;
            Some((!heading.is_mapped, rank, column))
        });
        let (.., column) = ranked.min()?;
        meanings.insert(column, meaning.into());
        Some(column)
    });
    let is_label = |&(column, name): &(usize, &str)| {
        !meanings.contains_key(&column) && Measure::of_node_heading(name).is_none()
    };
    let labels: Vec<_> = sheet.columns().map(|(c, h)| (c, &*h.name)).filter(is_label).collect();
    meanings.extend(labels.iter().map(|&(column, _)| (column, "a label".into())));

    let (mut groups, mut names, mut total) = (Vec::new(), UniqueNames::default(), 0);
    sheet.read(|row| {
        name.into_iter().try_for_each(|column| names.check("node", row.cell(column), row.line))?;
        refuse_sum(row.cell(name.unwrap_or(0)))?;
        let count =
            copies.map_or(Ok(1), |at| row.number(at, |text| count(text, Limits::AGENTS)))?;
        total += count;
        if total > Limits::AGENTS {
            return Err(format!("there are over {} nodes", Limits::AGENTS));
        }
        let given = |column: usize| Some(row.cell(column)).filter(|text| !is_missing(text));
        let label = |&(column, name): &(usize, &str)| Some((name.into(), given(column)?.into()));
        groups.push(NodeGroup {
            count,
            resources: resources(row, &amounts)?,
            model: model.and_then(given).map(str::to_lowercase),
            labels: labels.iter().filter_map(label).collect(),
            taints: Taint::binding(Taint::list(taints.map_or("", |column| row.cell(column)))),
            closed: None,
        });
        Ok(())
    })?;
    if groups.is_empty() {
        return Err(sheet.header_fault("no node follows the header".into()));
    }
    let resources = amounts.into_iter().map(|(_, measure)| measure.resource).collect();
    Ok(Nodes { groups, resources, columns: sheet.account(&meanings), notes: Vec::new() })
}

/// The column that has the resource's own name, or else the only one that plainly holds it.
fn resource_column(sheet: &Sheet<'_>, wanted: &Measure) -> Result<Option<(usize, Measure)>, Error> {
    let resource = &wanted.resource;
    if let Some(column) = sheet.column(resource) {
        let measure = match wanted.kind {
            Kind::Other => None,
            _ => Measure::of_heading(resource).map(|measure| measure.under_name(resource)),
        };
        let mut measure = measure.unwrap_or_else(|| Measure::other(resource));
        measure.multiples = wanted.multiples;
        return Ok(Some((column, measure)));
    }
    let holding = |read: fn(&str) -> Option<Measure>| {
        let columns = sheet.columns().filter_map(|(column, heading)| {
            let mut measure = read(&heading.name)?;
            measure.multiples = wanted.multiples;
            (measure.resource == *resource && measure.scope != Scope::Cpu)
                .then_some((column, measure))
        });
        Some(Vec::from_iter(columns)).filter(|columns| !columns.is_empty())
    };
    // A capacity includes what the system keeps, so any other column of the resource comes first.
    let columns = holding(Measure::of_heading).or_else(|| holding(Measure::of_node_heading));
    let mut columns = columns.into_iter().flatten();
    match (columns.next(), columns.next()) {
        (Some((first, _)), Some((second, _))) => {
            let [first, second] = [first, second].map(|at| quoted(&sheet.headings[at].written));
            Err(sheet.header_fault(format!(
                "columns {first} and {second} both give {resource}; \
                 leave one out with --node-column HEADING=ignore"
            )))
        }
        (only, _) => Ok(only),
    }
}

fn resources(row: &Row<'_>, amounts: &[(usize, Measure)]) -> Result<Resources, String> {
    let scalar = |(column, measure): &(usize, Measure)| {
        row.number(*column, |text| {
            Resource::scalar(&measure.resource, measure.parse(text)?).map_err(|e| e.to_string())
        })
    };
    let scalars = amounts.iter().map(scalar).collect::<Result<Vec<_>, _>>()?;
    Resources::new(scalars).map_err(|error| error.to_string())
}

/// Read as a node or a job, a spreadsheet's sum would double the cluster or its load.
pub fn refuse_sum(label: &str) -> Result<(), String> {
    match ["total", "totals", "sum", "grandtotal"].contains(&key(label).as_str()) {
        true => Err(format!(
            "{} looks like a sum of the other rows; remove or rename it",
            quoted(label)
        )),
        false => Ok(()),
    }
}

pub fn count(text: &str, most: usize) -> Result<usize, String> {
    match text.parse::<f64>() {
        Ok(count) if count.fract() == 0.0 && (1.0..=most as f64).contains(&count) => {
            Ok(count as usize)
        }
        _ => Err(format!("{} is not a whole number from 1 to {most}", quoted(text))),
    }
}

/// The line that each name was first seen on.
#[derive(Default)]
pub struct UniqueNames(HashMap<String, usize>);

impl UniqueNames {
    pub fn check(&mut self, what: &str, name: &str, line: usize) -> Result<(), String> {
        if name.is_empty() {
            return Err(format!("the {what} has no name"));
        }
        match self.0.insert(name.into(), line) {
            Some(first) => Err(format!("{what} {} is also on line {first}", quoted(name))),
            None => Ok(()),
        }
    }
}
