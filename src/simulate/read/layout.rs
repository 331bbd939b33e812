//! Decides what each column of a table of jobs means.

use std::collections::{BTreeMap, HashMap};

use super::amount::{Kind, Measure, Multiples, Scope};
use super::field::{Field, Match, class_of_service, flag, is_missing};
use super::nodes::NodeList;
use super::sheet::{Heading, Sheet, key};
use super::slurm;
use super::time::{TimeUnit, length};
use crate::simulate::Error;
use crate::simulate::wording::{list, quoted};

/// The headings that mark our own format.
const OWN_HEADINGS: [&[&str]; 3] = [
    &["submit", "submit_time", "submit_seconds"],
    &["duration", "duration_seconds", "run_time", "runtime"],
    &["tenant", "role"],
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A table written for us. Every row is a job to run, and is taken as it stands.
    Own,
    /// The output of `sacct`.
    Slurm,
    /// Any other record of what a cluster ran.
    Export,
}

#[derive(Debug, Clone, Copy)]
pub struct FieldColumn {
    pub column: usize,
    pub unit: TimeUnit,
}

pub struct ResourceColumn {
    /// It is `None` for a resource that only Slurm's lists give.
    pub column: Option<usize>,
    pub measure: Measure,
}

pub struct Layout {
    pub format: Format,
    /// The column of nodes holds the fewest that a job asked for, and not how many it got.
    pub has_least_nodes: bool,
    fields: BTreeMap<Field, FieldColumn>,
    /// Only in Slurm's output does a resource have several, and then what was given comes first.
    pub resources: Vec<ResourceColumn>,
}

/// Whether a heading may be that of a table of jobs.
pub fn is_known(name: &str) -> bool {
    Field::of_key(&key(name)).is_some() || Measure::of_heading(name).is_some()
}

impl Format {
    pub fn of(sheet: &Sheet<'_>) -> Self {
        let names = || sheet.headings.iter().map(|heading| heading.name.as_str());
        if OWN_HEADINGS.iter().all(|own| names().any(|name| own.contains(&name))) {
            Self::Own
        } else if slurm::is_header(&names().collect::<Vec<_>>()) {
            Self::Slurm
        } else {
            Self::Export
        }
    }
}

impl Layout {
    pub fn new(sheet: &Sheet<'_>, format: Format, nodes: &NodeList<'_>) -> Result<Self, Error> {
        let mut layout =
            Self { format, has_least_nodes: false, fields: BTreeMap::new(), resources: Vec::new() };
        // Both files must mean the same by `64G`, but Slurm's meaning is known.
        let is_kubernetes = matches!(nodes, NodeList::Kubernetes(_))
            || sheet.columns().any(|(_, heading)| key(&heading.written) == "creationtimestamp");
        let multiples = match is_kubernetes && format != Format::Slurm {
            true => Multiples::Decimal,
            false => Multiples::Binary,
        };
        let mut candidates = Vec::new();
        for (column, heading) in sheet.columns() {
            let found = Field::of_key(&key(&heading.name));
            if let Some(mut measure) = layout.measure(sheet, column, found, nodes) {
                measure.multiples = multiples;
                layout.resources.push(ResourceColumn { column: Some(column), measure });
            } else if let Some(found) = found {
                candidates.push((column, found));
            } else if heading.is_mapped {
                return Err(sheet.header_fault(format!(
                    "{} is no resource of the nodes, and no known meaning such as submit, \
                     duration, tenant, gpus or ignore",
                    quoted(&heading.name)
                )));
            }
        }
        candidates.sort_by_key(|&(column, found)| {
            (sheet.is_assumed(column), !sheet.headings[column].is_mapped, found.rank)
        });
        for (column, found) in candidates {
            layout.choose(sheet, column, found)?;
        }
        layout.settle_fields(sheet);
        layout.settle_resources(sheet, nodes)?;
        layout.check_times(sheet)?;
        Ok(layout)
    }

    pub fn field(&self, field: Field) -> Option<FieldColumn> {
        self.fields.get(&field).copied()
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains_key(&field)
    }

    /// Whether a job that fits no node is taken to span several. A pod never does.
    pub fn splits_jobs(&self) -> bool {
        self.format != Format::Own && !self.has(Field::GpuShare) && !self.has(Field::Tasks)
    }

    /// The resource that a column holds, if it holds one.
    fn measure(
        &self,
        sheet: &Sheet<'_>,
        column: usize,
        field: Option<Match>,
        nodes: &NodeList<'_>,
    ) -> Option<Measure> {
        let Heading { name, is_mapped, .. } = &sheet.headings[column];
        // In our own format, the two files may give a resource any name that they agree on.
        let is_own = self.format == Format::Own && !is_mapped;
        match (Measure::of_heading(name), field.map(|found| found.field)) {
            (Some(_), _) if self.format == Format::Slurm && slurm::is_usage(name) => None,
            (Some(measure), _) if is_own && nodes.has_column(name) => {
                Some(measure.under_name(name))
            }
            (Some(measure), _) => Some(measure),
            (None, None) => nodes.has_amounts(name).then(|| Measure::other(name)),
            (None, Some(Field::Nodes)) => {
                (is_own && nodes.has_amounts(name)).then(|| Measure::other(name))
            }
            (None, Some(_)) => None,
        }
    }

    /// Gives a field its column, unless an earlier one has it.
    fn choose(&mut self, sheet: &Sheet<'_>, column: usize, found: Match) -> Result<(), Error> {
        let (field, heading) = (found.field, &sheet.headings[column]);
        if let Some(taken) = self.field(field) {
            return match heading.is_mapped {
                true => Err(clash(sheet, [taken.column, column], field.name())),
                false => Ok(()),
            };
        }
        let is_slurm = self.format == Format::Slurm;
        let is_in_minutes = field == Field::TimeLimit && is_slurm;
        let usual = if is_in_minutes { TimeUnit::Minutes } else { TimeUnit::Seconds };
        let unit = found.unit.unwrap_or(usual);
        let is_number = |text: &str| text.parse::<f64>().is_ok();
        // A heading such as `priority` may as well be over remarks.
        let applies = match field {
            _ if heading.is_mapped => true,
            Field::Start | Field::End | Field::State => self.format != Format::Own,
            Field::Tasks => !is_slurm,
            Field::Nodes => is_slurm || sheet.any(column, is_number),
            // Slurm computes its priority from age and fair share, which are the policy's to weigh.
            Field::Priority => !is_slurm && sheet.any(column, is_number),
            Field::TimeLimit => sheet.any(column, |text| length(text, unit, is_slurm).is_ok()),
            Field::Preemptible => sheet.any(column, |text| flag(text).is_ok()),
            Field::Qos => !is_slurm && sheet.any(column, |text| class_of_service(text).is_some()),
            _ => is_slurm || !field.is_slurm_only(),
        };
        self.fields.extend(applies.then_some((field, FieldColumn { column, unit })));
        Ok(())
    }

    /// Drops the fields that others make needless, and finds a tenant where there is none.
    fn settle_fields(&mut self, sheet: &Sheet<'_>) {
        for (better, needless) in [(Field::Id, Field::Name), (Field::Tasks, Field::Nodes)] {
            if self.has(better) {
                self.fields.remove(&needless);
            }
        }
        if !self.has(Field::Submit)
            && let Some(eligible) = self.fields.remove(&Field::Eligible)
        {
            self.fields.insert(Field::Submit, eligible);
        }
        let nodes = self.field(Field::Nodes).map(|found| &sheet.headings[found.column]);
        self.has_least_nodes = nodes.is_some_and(|heading| heading.name == "reqnodes");
        if !self.has(Field::Tenant) && !self.has(Field::User) {
            let column = ["group", "cluster"].into_iter().find_map(|name| sheet.column(name));
            let unit = TimeUnit::Seconds;
            self.fields.extend(column.map(|column| (Field::Tenant, FieldColumn { column, unit })));
        }
    }

    /// Leaves each resource with one column, or in Slurm's output with its columns in order.
    fn settle_resources(&mut self, sheet: &Sheet<'_>, nodes: &NodeList<'_>) -> Result<(), Error> {
        let heading = |resource: &ResourceColumn| resource.column.map(|at| &sheet.headings[at]);
        // Beside a count of GPUs, Alibaba's `gpu_milli` is the part of each that is used.
        let is_share = |r: &ResourceColumn| {
            r.measure.resource == "gpus" && heading(r).is_some_and(|h| key(&h.name) == "gpumilli")
        };
        if self.resources.iter().filter(|r| r.measure.kind == Kind::Gpus).count() > 1
            && let Some(at) = self.resources.iter().position(is_share)
            && let Some(column) = self.resources.remove(at).column
        {
            self.fields.insert(Field::GpuShare, FieldColumn { column, unit: TimeUnit::Seconds });
        }
        if self.format == Format::Slurm {
            self.resources.sort_by_key(|r| heading(r).is_some_and(|h| h.name.starts_with("req")));
            let has_tres = self.has(Field::AllocTres) || self.has(Field::ReqTres);
            let has_gres = has_tres || self.has(Field::AllocGres) || self.has(Field::ReqGres);
            let listed = [(Kind::Cpus, has_tres), (Kind::Memory, has_tres), (Kind::Gpus, has_gres)];
            let listed = listed.into_iter().filter(|&(_, is_listed)| is_listed);
            let others = nodes.other_resources().into_iter().filter(|_| has_tres);
            let measures = listed.map(|(kind, _)| Measure::of_kind(kind)).chain(others);
            self.resources.extend(measures.map(|measure| ResourceColumn { column: None, measure }));
        } else {
            let mut seen = HashMap::new();
            for ResourceColumn { column, measure } in &self.resources {
                if let Some((first, second)) =
                    seen.insert(&measure.resource, *column).flatten().zip(*column)
                {
                    return Err(clash(sheet, [first, second], &measure.resource));
                }
            }
        }
        match self.resources.is_empty() {
            true => Err(sheet.header_fault("no column is a resource, such as \"cpus\"".into())),
            false => Ok(()),
        }
    }

    fn check_times(&self, sheet: &Sheet<'_>) -> Result<(), Error> {
        let has_length =
            self.has(Field::Duration) || self.has(Field::Start) && self.has(Field::End);
        let (lacking, in_slurm) = match (self.has(Field::Submit), has_length) {
            (false, _) => ("submit", "Submit"),
            (_, false) => ("duration", "Elapsed"),
            _ if self.format == Format::Slurm && !self.has(Field::Id) && !self.has(Field::User) => {
                let cause = "steps cannot be told from jobs; add JobID to sacct's --format";
                return Err(sheet.header_fault(cause.into()));
            }
            _ => return Ok(()),
        };
        let remedy = match self.format {
            Format::Slurm => format!("add {in_slurm} to sacct's --format"),
            _ => format!("give --column HEADING={lacking}, or --assume {lacking}=SECONDS"),
        };
        Err(sheet.header_fault(format!("the header has no column \"{lacking}\"; {remedy}")))
    }

    /// Stops reading a column, which turns out to have nothing to act on.
    pub fn forget(&mut self, field: Field) {
        self.fields.remove(&field);
    }

    /// What each column that is read was taken for.
    pub fn meanings(&self, sheet: &Sheet<'_>, has_date_format: bool) -> HashMap<usize, String> {
        let fields = self.fields.iter().map(|(&field, &FieldColumn { column, unit })| {
            let meaning = match field {
                Field::User if !self.has(Field::Tenant) => "user and tenant".into(),
                Field::Start | Field::End | Field::State if self.has(Field::Duration) => {
                    format!("{}, to tell whether and how long the job ran", field.name())
                }
                _ if field.is_moment() && has_date_format => field.name().into(),
                _ if field.is_time() && sheet.starts_with_number(column) => {
                    format!("{}, in {}", field.name(), unit.name())
                }
                _ => field.name().into(),
            };
            (column, meaning)
        });
        let is_total = self.has(Field::Nodes) || self.splits_jobs();
        let resources = self.resources.iter().filter_map(|ResourceColumn { column, measure }| {
            let scope = match measure.scope {
                Scope::Cpu => "for each cpu",
                Scope::Job => "in total",
                Scope::Unstated if self.format == Format::Slurm && measure.kind == Kind::Memory => {
                    "in total, or for each node (n) or cpu (c)"
                }
                Scope::Unstated if is_total => "in total",
                Scope::Unstated | Scope::Task => "for each task",
            };
            Some(((*column)?, format!("{}, {scope}", measure.describe())))
        });
        fields.chain(resources).collect()
    }

    /// What the reader of the figures should know of the columns.
    pub fn notes(&self, sheet: &Sheet<'_>, meanings: &HashMap<usize, String>) -> Vec<String> {
        // Slurm's other columns are known to ask for nothing.
        let unread = sheet.columns().filter(|(column, _)| {
            self.format != Format::Slurm
                && !meanings.contains_key(column)
                && sheet.any(*column, |text| !is_missing(text))
        });
        let lead = "Columns that are ignored, unless --column gives them a meaning";
        let mut notes = Vec::from_iter(list(lead, unread.map(|(_, h)| h.written.as_str())));
        if !self.has(Field::Tenant) && !self.has(Field::User) {
            notes.push("No column names a tenant, so all jobs have the same one.".into());
        }
        if self.format == Format::Slurm && sheet.column("eligible").is_none() {
            let note = "Waits count from Submit, so a job does not wait for its dependencies or \
                        holds; add Eligible to sacct's --format.";
            notes.push(note.into());
        }
        notes
    }
}

fn clash(sheet: &Sheet<'_>, columns: [usize; 2], meaning: &str) -> Error {
    let [first, second] = columns.map(|column| quoted(&sheet.headings[column].written));
    sheet.header_fault(format!(
        "columns {first} and {second} both give {meaning}; leave one out with --column HEADING=ignore"
    ))
}
