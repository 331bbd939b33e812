//! Makes a job of one row of a table.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::amount::{Amount, Kind, Scope};
use super::draft::Draft;
use super::field::{Field, class_of_service, flag, is_missing, items};
use super::layout::{Format, Layout, ResourceColumn};
use super::nodes::{UniqueNames, count, taint_keys};
use super::sheet::Row;
use super::split::{NodeSizes, multiply_by_cpus, share};
use super::time::{Timeline, length};
use super::{kubernetes, slurm};
use crate::simulate::cluster::Cluster;
use crate::simulate::trace::{Job, NodeFilter, UserId};
use crate::simulate::wording::quoted;
use crate::{Limits, Quantity, Resources};

/// The tenant of jobs for which the file names none.
const DEFAULT_TENANT: &str = "default";

pub struct RowReader<'a> {
    layout: &'a Layout,
    /// The resources that the file of nodes gives.
    node_resources: &'a [String],
    node_sizes: NodeSizes,
    node_models: BTreeSet<&'a str>,
    /// Kubernetes lets a pod that asks for a GPU tolerate the taint that is named for it.
    gpu_taints: BTreeSet<&'a String>,
    timeline: Timeline<'a>,
    ids: UniqueNames,
    /// Slurm uses an id again for a job that is requeued, and once its ids wrap around.
    submissions: HashSet<(String, Duration)>,
    /// For each model that a job has named, the nodes' models that it stands for.
    known_models: HashMap<String, Vec<String>>,
}

/// Why a row is not run.
type SkipCause = &'static str;

impl<'a> RowReader<'a> {
    pub fn new(
        layout: &'a Layout,
        cluster: &'a Cluster,
        node_resources: &'a [String],
        date_format: Option<&'a str>,
    ) -> Self {
        let taints = cluster.open_groups().flat_map(|group| &group.taints);
        Self {
            layout,
            node_resources,
            node_sizes: NodeSizes::new(cluster),
            node_models: cluster.groups.iter().filter_map(|group| group.model.as_deref()).collect(),
            gpu_taints: taints.filter(|key| kubernetes::is_gpu(key)).collect(),
            timeline: Timeline::new(date_format),
            ids: UniqueNames::default(),
            submissions: HashSet::new(),
            known_models: HashMap::new(),
        }
    }

    pub fn read(&mut self, row: &Row<'_>, draft: &mut Draft) -> Result<(), String> {
        if !self.is_step(row)? {
            match self.job(row, draft)? {
                Ok(job) => draft.jobs.push(job),
                Err(cause) => draft.skip(cause),
            }
        }
        Ok(())
    }

    fn job(&mut self, row: &Row<'_>, draft: &mut Draft) -> Result<Result<Job, SkipCause>, String> {
        let name = self.text(row, if self.layout.has(Field::Id) { Field::Id } else { Field::Name });
        if self.layout.has(Field::Id) && !self.is_slurm() {
            self.ids.check("job", name, row.line)?;
        }
        let submit = self.moment(row, Field::Submit)?.ok_or("the job has no submit time")?;
        let duration = match self.run_time(row, submit, draft)? {
            Ok(duration) => duration,
            Err(cause) => return Ok(Err(cause)),
        };
        // A long id is cut short in aligned output, and then tells no two jobs apart.
        let is_whole_id = self.layout.has(Field::Id) && !name.ends_with('+');
        if self.is_slurm() && is_whole_id && !self.submissions.insert((name.into(), submit)) {
            return Ok(Err("listed twice"));
        }
        let amounts = self.amounts(row)?;
        if amounts.is_empty() {
            return match self.layout.format {
                Format::Own => Err("the job asks for no resources".into()),
                _ => Ok(Err("no resources asked for")),
            };
        }
        let filter = self.filter(row, &amounts, draft)?;
        let mut job = Job { line: row.line, name: name.into(), submit, duration, ..Job::default() };
        self.divide(row, &amounts, &filter, &mut job, draft)?;
        self.read_urgency(row, &mut job)?;
        (job.user, job.filter) = (self.user(row, draft)?, draft.filter(filter));
        if self.text(row, Field::State).eq_ignore_ascii_case("running") && self.is_slurm() {
            draft.remark("still ran at the export; the time so far is taken");
        }
        Ok(Ok(job))
    }

    fn is_slurm(&self) -> bool {
        self.layout.format == Format::Slurm
    }

    /// The cell of a field, which is empty if there is no column for it.
    fn text<'r>(&self, row: &'r Row<'_>, field: Field) -> &'r str {
        self.layout.field(field).map_or("", |found| row.cell(found.column))
    }

    /// As [`Self::text`], for a cell that is of no use if some of it was lost.
    fn whole_text<'r>(&self, row: &'r Row<'_>, field: Field) -> Result<&'r str, String> {
        let Some(found) = self.layout.field(field) else { return Ok("") };
        row.parse(found.column, |text| match text.contains(char::REPLACEMENT_CHARACTER) {
            true => Err(format!("{} is not UTF-8; save the file as CSV UTF-8", quoted(text))),
            false => Ok(text),
        })
    }

    /// Parses a field, unless it has no column or its cell says that there is no value.
    fn optional<T>(
        &self,
        row: &Row<'_>,
        field: Field,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let found = self.layout.field(field).filter(|_| self.is_given(row, field));
        found.map(|found| row.number(found.column, parse)).transpose()
    }

    /// In our own format a job must have its times, so an empty cell there is read and refused.
    fn is_given(&self, row: &Row<'_>, field: Field) -> bool {
        let is_needed = matches!(field, Field::Submit | Field::Duration);
        is_needed && self.layout.format == Format::Own || !is_missing(self.text(row, field))
    }

    /// Steps have a dot in their id, and no user.
    fn is_step(&self, row: &Row<'_>) -> Result<bool, String> {
        let id = self.text(row, Field::Id);
        let id_tells = slurm::is_step(id) || self.layout.has(Field::Id) && !id.ends_with('+');
        match self.is_slurm() {
            false => Ok(false),
            true if !id_tells && self.layout.has(Field::User) => {
                Ok(self.text(row, Field::User).is_empty())
            }
            true if id_tells => Ok(slurm::is_step(id)),
            true => self.whole_text(row, Field::Id).map(slurm::is_step),
        }
    }

    fn moment(&mut self, row: &Row<'_>, field: Field) -> Result<Option<Duration>, String> {
        let found = self.layout.field(field).filter(|_| self.is_given(row, field));
        let moment = found.map(|at| row.number(at.column, |t| self.timeline.moment(t, at.unit)));
        moment.transpose()
    }

    fn length(&self, row: &Row<'_>, field: Field) -> Result<Option<Duration>, String> {
        let Some(found) = self.layout.field(field) else { return Ok(None) };
        self.optional(row, field, |text| length(text, found.unit, self.is_slurm()))
    }

    fn run_time(
        &mut self,
        row: &Row<'_>,
        submit: Duration,
        draft: &mut Draft,
    ) -> Result<Result<Duration, SkipCause>, String> {
        let recorded = self.length(row, Field::Duration)?;
        if recorded.is_none_or(|time| time.is_zero()) && self.never_started(row) {
            return Ok(Err("never ran"));
        }
        let Some(recorded) = recorded else {
            let times = self.moment(row, Field::Start)?.zip(self.moment(row, Field::End)?);
            let Some((start, end)) = times else { return Ok(Err("unknown run time")) };
            return Ok(end.checked_sub(start).ok_or("ended before it started"));
        };
        // Some exports, such as Acme's Kalos, count the wait as part of the duration.
        if !self.is_slurm()
            && let Ok(Some(end)) = self.moment(row, Field::End)
            && end == submit + recorded
            && let Ok(Some(start)) = self.moment(row, Field::Start)
            && (submit < start && start <= end)
        {
            draft.remark("had the wait counted in the duration; start to end is taken");
            return Ok(Ok(end - start));
        }
        Ok(Ok(recorded))
    }

    /// Whether a job with no run time shows any other sign that it was never given resources.
    fn never_started(&self, row: &Row<'_>) -> bool {
        let lacks = |field| self.layout.has(field) && is_missing(self.text(row, field));
        let state = self.text(row, Field::State).to_ascii_lowercase();
        // Older versions of Slurm give a job that was cancelled in the queue a start.
        let is_cancelled = state.starts_with("cancel") && self.is_slurm();
        lacks(Field::Start) || state == "pending" || is_cancelled
    }

    /// What the job asks for, with nothing that is zero.
    fn amounts(&self, row: &Row<'_>) -> Result<Vec<Amount<'a>>, String> {
        let mut amounts: Vec<Amount<'a>> = Vec::new();
        for resource in &self.layout.resources {
            let measure = &resource.measure;
            if amounts.iter().any(|amount| amount.measure.resource == measure.resource) {
                continue;
            }
            let (mut quantity, scope) = match resource.column {
                _ if self.is_slurm() => self.slurm_amount(row, resource)?,
                Some(column) => (row.number(column, |text| measure.parse(text))?, measure.scope),
                None => continue,
            };
            if measure.counts_gpus() && quantity != Quantity::ZERO {
                quantity = self.used_of_gpus(row, quantity)?;
            }
            if quantity == Quantity::ZERO {
                continue;
            }
            if !self.node_resources.contains(&measure.resource) {
                return Err(format!(
                    "the job asks for {}, which the nodes do not give; add it to them, \
                     or leave the jobs' column out with --column HEADING=ignore",
                    quoted(&measure.resource)
                ));
            }
            amounts.push(Amount { measure, quantity, scope });
        }
        multiply_by_cpus(&mut amounts)?;
        Ok(amounts)
    }

    fn used_of_gpus(&self, row: &Row<'_>, gpus: Quantity) -> Result<Quantity, String> {
        let share = self.optional(row, Field::GpuShare, |text| match text.parse::<f64>() {
            Ok(0.0) => Ok(1000),
            _ => count(text, 1000),
        })?;
        Ok(Quantity::from_thousandths(gpus.thousandths() * share.unwrap_or(1000) as u64 / 1000))
    }

    /// What a job was given counts before what it asked for.
    fn slurm_amount(
        &self,
        row: &Row<'_>,
        ResourceColumn { column, measure }: &ResourceColumn,
    ) -> Result<(Quantity, Scope), String> {
        let listed = |field| {
            let Some(found) = self.layout.field(field) else { return Ok(Quantity::ZERO) };
            row.parse(found.column, |list| slurm::in_tres(list, measure))
        };
        let gres = |field| match measure.kind {
            Kind::Gpus => self.whole_text(row, field).map(|list| slurm::in_gres(list).0),
            _ => Ok(Quantity::ZERO),
        };
        let given = listed(Field::AllocTres)?;
        match *column {
            _ if given != Quantity::ZERO => Ok((given, Scope::Job)),
            Some(column) => row.number(column, |text| slurm::amount(measure, text)),
            None => {
                let others = [
                    (gres(Field::AllocGres)?, Scope::Job),
                    (listed(Field::ReqTres)?, Scope::Job),
                    (gres(Field::ReqGres)?, Scope::Task),
                ];
                let found = others.into_iter().find(|(quantity, _)| *quantity != Quantity::ZERO);
                Ok(found.unwrap_or((Quantity::ZERO, Scope::Job)))
            }
        }
    }

    /// Sets the job's tasks and their shape.
    fn divide(
        &self,
        row: &Row<'_>,
        amounts: &[Amount<'_>],
        filter: &NodeFilter,
        job: &mut Job,
        draft: &mut Draft,
    ) -> Result<(), String> {
        let tasks = self.layout.field(Field::Tasks);
        let tasks = tasks.map(|at| row.number(at.column, |text| count(text, Limits::PLACEMENTS)));
        let unstated = if tasks.is_some() { Scope::Task } else { Scope::Job };
        let nodes = self.nodes(row)?;
        job.tasks = match tasks.transpose()?.or(nodes) {
            Some(tasks) => tasks as u64,
            None if self.layout.splits_jobs() => {
                let nodes = self.node_sizes.nodes_for(amounts, &filter.models);
                if nodes > 1 {
                    draft.remark("split into equal tasks, as too large for one node");
                }
                nodes
            }
            None => 1,
        };
        job.is_one_per_node = nodes.is_some_and(|nodes| nodes > 1);
        let share = share(amounts, job.tasks, unstated)?;
        if share.is_rounded_up {
            draft.remark("rounded up to the same whole number of GPUs on each node");
        }
        job.shape = Resources::new(share.resources).map_err(|error| error.to_string())?;
        Ok(())
    }

    /// The number of nodes that the job ran on, if the row says.
    fn nodes(&self, row: &Row<'_>) -> Result<Option<usize>, String> {
        let parse = |text: &str| match slurm::count(text) {
            Some(0.0) => Ok(None),
            Some(nodes) => count(&nodes.to_string(), Limits::PLACEMENTS).map(Some),
            None => count(text, Limits::PLACEMENTS).map(Some),
        };
        let listed = |field| slurm::nodes_in_tres(self.text(row, field)).map_or(Ok(None), parse);
        match listed(Field::AllocTres)? {
            Some(nodes) => Ok(Some(nodes)),
            None => {
                Ok(self.optional(row, Field::Nodes, parse)?.flatten().or(listed(Field::ReqTres)?))
            }
        }
    }

    fn filter(
        &mut self,
        row: &Row<'_>,
        amounts: &[Amount<'_>],
        draft: &mut Draft,
    ) -> Result<NodeFilter, String> {
        let mut tolerates = taint_keys(self.whole_text(row, Field::Tolerates)?);
        if amounts.iter().any(|amount| amount.measure.kind == Kind::Gpus) {
            tolerates.extend(self.gpu_taints.iter().map(|&key| key.clone()));
        }
        // The model that a job was given is no constraint; only one that it asked for is.
        let named: Vec<&str> = items(self.whole_text(row, Field::Models)?)
            .chain(slurm::models_in_tres(self.text(row, Field::ReqTres)))
            .chain(slurm::in_gres(self.text(row, Field::ReqGres)).1)
            .collect();
        let mut models = BTreeSet::new();
        if !self.node_models.is_empty() {
            named.into_iter().for_each(|model| models.extend(self.models_called(model)));
        } else if !named.is_empty() {
            draft.remark("asked for a GPU model, which is ignored as the nodes name none");
        }
        match models.len() > Limits::CLAUSES {
            true => Err(format!("the job names over {} GPU models", Limits::CLAUSES)),
            false => Ok(NodeFilter { models, tolerates }),
        }
    }

    /// The nodes' model of this name, or else those that have it among their words, as
    /// `Tesla-V100-SXM2` has `V100`. A name that matches none stays, and no node will meet it.
    fn models_called(&mut self, name: &str) -> Vec<String> {
        let words = |text: &str| format!(" {} ", text.replace(|c: char| !c.is_alphanumeric(), " "));
        let models = self.known_models.entry(name.to_lowercase()).or_insert_with_key(|name| {
            let near = self.node_models.iter().filter(|model| words(model).contains(&words(name)));
            let near: Vec<_> = near.map(|&model| model.to_owned()).collect();
            if near.is_empty() || near.contains(name) { vec![name.clone()] } else { near }
        });
        models.clone()
    }

    /// Sets the job's priority, its time limit and whether it is preemptible.
    fn read_urgency(&self, row: &Row<'_>, job: &mut Job) -> Result<(), String> {
        let class = class_of_service(self.text(row, Field::Qos));
        let priority = self.optional(row, Field::Priority, |text| match text.parse::<f64>() {
            // Slurm's priorities go up to 2^32, so the highest of them count as equal.
            Ok(priority) if priority.fract() == 0.0 => Ok(priority as i32),
            _ => Err(format!("{} is not a whole number", quoted(text))),
        })?;
        job.priority = priority.or(class.map(|class| class.priority)).unwrap_or(0);
        let is_preemptible = self.optional(row, Field::Preemptible, flag)?;
        job.is_preemptible = is_preemptible.or(class.map(|class| class.is_preemptible));

        let limit = self.text(row, Field::TimeLimit).to_ascii_lowercase();
        let no_limit = ["unlimited", "infinite", "invalid", "partition", "-1"];
        if !no_limit.iter().any(|word| limit.starts_with(word)) {
            job.time_limit = self.length(row, Field::TimeLimit)?.filter(|limit| !limit.is_zero());
        }
        Ok(())
    }

    fn user(&self, row: &Row<'_>, draft: &mut Draft) -> Result<UserId, String> {
        let user = self.whole_text(row, Field::User)?;
        let tenant = match self.whole_text(row, Field::Tenant)? {
            "" if self.layout.format == Format::Own && self.layout.has(Field::Tenant) => {
                return Err("the tenant is empty".into());
            }
            "" if user.is_empty() => DEFAULT_TENANT,
            "" => user,
            tenant => tenant,
        };
        // An export's names were not chosen to be roles, which hold no space.
        let is_own = self.layout.format == Format::Own;
        let role = if is_own { tenant.into() } else { tenant.replace(' ', "_") };
        draft.user(&role, user, tenant).map_err(|error| format!("tenant: {error}"))
    }
}
