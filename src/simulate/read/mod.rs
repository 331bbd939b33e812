//! Reads jobs and nodes, in whichever format they come.

mod amount;
mod cells;
mod dates;
mod demand;
mod draft;
mod field;
mod filter;
mod foreign;
mod job_cells;
mod job_row;
mod jobs;
mod kubernetes;
mod layout;
mod nodes;
mod philly;
mod sheet;
mod slurm;
mod split;
mod swf;
mod taints;
pub(super) mod time;
pub(super) mod wrapping;

use super::{Error, Input, Trace};

/// Makes a [`Trace`] of a file of jobs, and of the nodes that they are to run on.
///
/// With [`nodes`](Self::nodes), the jobs are a table with a header (such as a CSV or the output of
/// Slurm's `sacct`) or Philly's JSON log. Without, they are in Standard Workload Format.
#[derive(Debug, Clone)]
#[must_use]
pub struct TraceReader {
    jobs: Input,
    nodes: Option<Input>,
    processors: Option<u32>,
    options: TableOptions,
}

/// What the user has said about the tables.
#[derive(Debug, Clone, Default)]
struct TableOptions {
    job_columns: Vec<Mapping>,
    node_columns: Vec<Mapping>,
    assumed: Vec<Assumed>,
    date_format: Option<String>,
}

/// A column that is read as if it had another heading.
#[derive(Debug, Clone)]
struct Mapping {
    heading: String,
    meaning: String,
}

/// A column that the file lacks, with one value for every row.
#[derive(Debug, Clone)]
struct Assumed {
    heading: String,
    value: String,
}

impl TraceReader {
    /// Starts with the file of jobs.
    pub fn new(mut jobs: Input) -> Self {
        wrapping::unwrap(&mut jobs.text);
        Self { jobs, nodes: None, processors: None, options: TableOptions::default() }
    }

    /// The cluster: a table of nodes, or the output of `kubectl get nodes` in JSON or YAML.
    pub fn nodes(self, mut nodes: Input) -> Self {
        wrapping::unwrap(&mut nodes.text);
        Self { nodes: Some(nodes), ..self }
    }

    /// The size of the machine of a trace in Standard Workload Format, instead of its header's.
    pub fn processors(self, processors: u32) -> Self {
        Self { processors: Some(processors), ..self }
    }

    /// Reads a column of the jobs as if it were headed `meaning`, such as `submit` or `mem_gb`. The
    /// meaning `ignore` leaves it out.
    pub fn column(mut self, heading: impl Into<String>, meaning: impl Into<String>) -> Self {
        self.options.job_columns.push(Mapping { heading: heading.into(), meaning: meaning.into() });
        self
    }

    /// As [`column`](Self::column), for the table of nodes.
    pub fn node_column(mut self, heading: impl Into<String>, meaning: impl Into<String>) -> Self {
        let mapping = Mapping { heading: heading.into(), meaning: meaning.into() };
        self.options.node_columns.push(mapping);
        self
    }

    /// Gives the jobs a column that they lack, with the same value in every row.
    pub fn assume(mut self, heading: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.assumed.push(Assumed { heading: heading.into(), value: value.into() });
        self
    }

    /// How dates are written, in `strftime`'s notation, such as `%d/%m/%Y %H:%M`. Without it, a date
    /// must start with its year.
    pub fn date_format(mut self, format: impl Into<String>) -> Self {
        self.options.date_format = Some(format.into());
        self
    }

    /// Reads the files. It fails at the first row that is bad or could be read in two ways.
    pub fn read(self) -> Result<Trace, Error> {
        self.read_as_given().map_err(|error| foreign::of_jobs(&self.jobs).unwrap_or(error))
    }

    fn read_as_given(&self) -> Result<Trace, Error> {
        let Self { jobs, nodes, processors, options } = self;
        let name = jobs.name.to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit_once('.').map(|(_, last)| last);
        let has_table_options = options.date_format.is_some()
            || options.job_columns.len() + options.node_columns.len() + options.assumed.len() > 0;
        let is_table = matches!(extension, Some("csv" | "tsv")) || jobs.is_json();
        match (nodes, extension) {
            (Some(_), Some("swf")) => Err(jobs
                .fault("an SWF trace runs on one machine; give --processors instead of --nodes")),
            (Some(_), _) if processors.is_some() => {
                Err(jobs.fault("give either --processors or --nodes"))
            }
            (Some(nodes), _) => jobs::read(jobs, nodes, options),
            (None, Some("swf")) if has_table_options => {
                Err(jobs.fault("an SWF trace has no columns to map and no dates"))
            }
            (None, _) if is_table || has_table_options => {
                Err(jobs.fault("a table of jobs needs --nodes NODES.csv, or --cluster"))
            }
            (None, _) => swf::read(jobs, *processors),
        }
    }
}
