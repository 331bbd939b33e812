//! Makes a job of one row of a table.

use std::time::Duration;

use super::dates::Timeline;
use super::demand::DemandReader;
use super::draft::{Draft, Entry, Remark, SkipCause};
use super::field::{Field, class_of_service, flag, is_missing};
use super::filter::FilterReader;
use super::job_cells::JobCells;
use super::layout::{Format, Layout};
use super::nodes::UniqueNames;
use super::sheet::Row;
use super::slurm::{self, Attempt, Attempts};
use crate::simulate::cluster::Cluster;
use crate::simulate::trace::{Job, UserId};
use crate::simulate::wording::quoted;

/// The tenant of jobs for which the file names none.
const DEFAULT_TENANT: &str = "default";

pub struct RowReader<'a> {
    layout: &'a Layout,
    demands: DemandReader<'a>,
    filters: FilterReader<'a>,
    timeline: Timeline<'a>,
    ids: UniqueNames,
    /// Slurm's rows wait here, since a later one may replace them.
    attempts: Attempts,
    /// How many rows were steps, and how many there were in all.
    steps: usize,
    rows: usize,
}

impl<'a> RowReader<'a> {
    pub fn new(
        layout: &'a Layout,
        cluster: &'a Cluster,
        node_resources: &'a [String],
        date_format: Option<&'a str>,
    ) -> Self {
        Self {
            layout,
            demands: DemandReader::new(cluster, node_resources),
            filters: FilterReader::new(cluster),
            timeline: Timeline::new(date_format),
            ids: UniqueNames::default(),
            attempts: Attempts::default(),
            steps: 0,
            rows: 0,
        }
    }

    pub fn read(&mut self, row: &Row<'_>, draft: &mut Draft) -> Result<(), String> {
        let cells = JobCells { layout: self.layout, row };
        self.rows += 1;
        if cells.is_slurm() && is_step(cells)? {
            self.steps += 1;
            return Ok(());
        }
        let mut remarks = Vec::from_iter(self.check_id(cells)?);
        let Some(submit) = cells.moment(Field::Submit, &mut self.timeline)? else {
            draft.skip("unknown submit time");
            return Ok(());
        };
        let job = self.job(cells, submit, draft, &mut remarks)?;
        if !cells.is_slurm() {
            draft.add(Entry { job, remarks });
            return Ok(());
        }
        let is_live = slurm::is_live(cells.text(Field::State));
        if is_live {
            remarks.push("still ran at the export; the time so far is taken");
        }
        // A long id is cut short in aligned output, and then tells no two jobs apart.
        let id = Some(cells.text(Field::Id)).filter(|id| !id.is_empty() && !id.ends_with('+'));
        let start = cells.moment(Field::Start, &mut self.timeline).unwrap_or(None);
        let attempt = id.map(|id| Attempt { id: id.into(), submit, start });
        self.attempts.add(attempt, is_live, Entry { job, remarks });
        Ok(())
    }

    /// Follows the last row.
    pub fn finish(self, draft: &mut Draft) {
        self.attempts.finish(draft);
        // Steps are worth a mention only as the cause of there being no job.
        if self.steps == self.rows {
            (0..self.steps).for_each(|_| draft.skip("a step of a job, as its id has a dot"));
        }
    }

    /// In an export the tasks of an array may share an id. In our own format that is a slip.
    fn check_id(&mut self, cells: JobCells<'_>) -> Result<Option<Remark>, String> {
        let id = cells.text(Field::Id);
        let mut check = || self.ids.check("job", id, cells.row.line);
        match self.layout.format {
            Format::Own if self.layout.has(Field::Id) => check().map(|()| None),
            Format::Export if !id.is_empty() && check().is_err() => {
                Ok(Some("had the id of an earlier row, as an array's tasks do; each row is a job"))
            }
            _ => Ok(None),
        }
    }

    fn job(
        &mut self,
        cells: JobCells<'_>,
        submit: Duration,
        draft: &mut Draft,
        remarks: &mut Vec<Remark>,
    ) -> Result<Result<Job, SkipCause>, String> {
        let name = cells.text(if self.layout.has(Field::Id) { Field::Id } else { Field::Name });
        let duration = match self.run_time(cells, submit, remarks)? {
            Ok(duration) => duration,
            Err(cause) => return Ok(Err(cause)),
        };
        // Until then the job waited for its dependencies or its owner, and not for the cluster.
        let eligible = cells.moment(Field::Eligible, &mut self.timeline)?;
        let submit = submit.max(eligible.unwrap_or(submit));
        let amounts = self.demands.amounts(cells, remarks)?;
        if amounts.is_empty() {
            return match self.layout.format {
                Format::Own => Err("the job asks for no resources".into()),
                _ => Ok(Err("no resources asked for")),
            };
        }
        let filter = self.filters.read(cells, &amounts, remarks)?;
        let mut job =
            Job { line: cells.row.line, name: name.into(), submit, duration, ..Job::default() };
        self.demands.divide(cells, &amounts, &filter, &mut job, remarks)?;
        read_urgency(cells, &mut job)?;
        (job.user, job.filter) = (user(cells, draft)?, draft.filter(filter));
        Ok(Ok(job))
    }

    fn run_time(
        &mut self,
        cells: JobCells<'_>,
        submit: Duration,
        remarks: &mut Vec<Remark>,
    ) -> Result<Result<Duration, SkipCause>, String> {
        let mut moment = |field| cells.moment(field, &mut self.timeline);
        let recorded = cells.length(Field::Duration)?;
        if recorded.is_none_or(|time| time.is_zero()) && never_started(cells) {
            return Ok(Err("never ran"));
        }
        let Some(recorded) = recorded else {
            let times = moment(Field::Start)?.zip(moment(Field::End)?);
            let Some((start, end)) = times else { return Ok(Err("unknown run time")) };
            return Ok(end.checked_sub(start).ok_or("ended before it started"));
        };
        // Some exports, such as Acme's Kalos, count the wait as part of the duration.
        if !cells.is_slurm()
            && let Ok(Some(end)) = moment(Field::End)
            && end == submit + recorded
            && let Ok(Some(start)) = moment(Field::Start)
            && (submit < start && start <= end)
        {
            remarks.push("had the wait counted in the duration; start to end is taken");
            return Ok(Ok(end - start));
        }
        Ok(Ok(recorded))
    }
}

/// Slurm's steps have a dot in their id, and no user.
fn is_step(cells: JobCells<'_>) -> Result<bool, String> {
    let id = cells.text(Field::Id);
    if slurm::is_step(id) || cells.layout.has(Field::Id) && !id.ends_with('+') {
        Ok(slurm::is_step(id))
    } else if cells.layout.has(Field::User) {
        Ok(cells.text(Field::User).is_empty())
    } else {
        cells.whole_text(Field::Id).map(slurm::is_step)
    }
}

/// Whether a job with no run time shows any other sign that it was never given resources.
fn never_started(cells: JobCells<'_>) -> bool {
    let lacks = |field| cells.layout.has(field) && is_missing(cells.text(field));
    let state = cells.text(Field::State).to_ascii_lowercase();
    // Older versions of Slurm give a job that was cancelled in the queue a start.
    let is_cancelled = state.starts_with("cancel") && cells.is_slurm();
    lacks(Field::Start) || state == "pending" || is_cancelled
}

/// Sets the job's priority, its time limit and whether it is preemptible.
fn read_urgency(cells: JobCells<'_>, job: &mut Job) -> Result<(), String> {
    let class = class_of_service(cells.text(Field::Qos));
    let priority = cells.optional(Field::Priority, |text| match text.parse::<f64>() {
        // Slurm's priorities go up to 2^32, so the highest of them count as equal.
        Ok(priority) if priority.fract() == 0.0 => Ok(priority as i32),
        _ => Err(format!("{} is not a whole number", quoted(text))),
    })?;
    job.priority = priority.or(class.map(|class| class.priority)).unwrap_or(0);
    let is_preemptible = cells.optional(Field::Preemptible, flag)?;
    job.is_preemptible = is_preemptible.or(class.map(|class| class.is_preemptible));

    let limit = cells.text(Field::TimeLimit).to_ascii_lowercase();
    let no_limit = ["unlimited", "infinite", "invalid", "partition", "-1"];
    if !no_limit.iter().any(|word| limit.starts_with(word)) {
        job.time_limit = cells.length(Field::TimeLimit)?.filter(|limit| !limit.is_zero());
    }
    Ok(())
}

fn user(cells: JobCells<'_>, draft: &mut Draft) -> Result<UserId, String> {
    let is_own = cells.layout.format == Format::Own;
    let user = cells.whole_text(Field::User)?;
    let tenant = match cells.whole_text(Field::Tenant)? {
        "" if is_own && cells.layout.has(Field::Tenant) => return Err("the tenant is empty".into()),
        "" if user.is_empty() => DEFAULT_TENANT,
        "" => user,
        tenant => tenant,
    };
    // An export's names were not chosen to be roles, which hold no space.
    let role = if is_own { tenant.into() } else { tenant.replace(' ', "_") };
    draft.user(&role, user, tenant).map_err(|error| format!("tenant: {error}"))
}
