//! A trace that is being read.

use std::collections::{BTreeMap, HashMap};

use unicode_normalization::UnicodeNormalization;

use crate::ParseError;
use crate::simulate::cluster::Cluster;
use crate::simulate::trace::{FilterId, Job, NodeFilter, TenantId, User, UserId};
use crate::simulate::wording::{self, quoted};
use crate::simulate::{Capacity, Column, Error, Input, Trace};

/// What a processor is given in a trace with no memory figures, for the fair orderings to weigh.
pub const MB_PER_PROCESSOR: u32 = 1024;

/// What is to be said of a job, worded to follow "3 jobs".
pub type Remark = &'static str;

/// Why a job is not run.
pub type SkipCause = &'static str;

/// What one row of a table comes to.
pub struct Entry {
    pub job: Result<Job, SkipCause>,
    pub remarks: Vec<Remark>,
}

#[derive(Default)]
pub struct Draft {
    pub jobs: Vec<Job>,
    pub columns: Vec<Column>,
    pub notes: Vec<String>,
    pub is_one_machine: bool,
    users: Vec<User>,
    tenants: Vec<String>,
    /// Those after the default.
    filters: Vec<NodeFilter>,
    skipped: BTreeMap<SkipCause, usize>,
    /// How many jobs were changed or are in doubt, by what is to be said of them.
    remarks: BTreeMap<Remark, usize>,
    user_ids: HashMap<(String, String), UserId>,
    tenant_ids: HashMap<String, TenantId>,
    filter_ids: HashMap<NodeFilter, FilterId>,
}

impl Draft {
    /// A user in a role. `user` may be empty, and `tenant` is whom its results are reported for.
    pub fn user(&mut self, role: &str, user: &str, tenant: &str) -> Result<UserId, ParseError> {
        let key = (role.to_owned(), user.to_owned());
        if let Some(&id) = self.user_ids.get(&key) {
            return Ok(id);
        }
        let role = role.parse()?;
        let tenant = *self.tenant_ids.entry(tenant.into()).or_insert_with(|| {
            self.tenants.push(tenant.into());
            TenantId(self.tenants.len() - 1)
        });
        self.users.push(User { name: user.into(), role, tenant });
        Ok(*self.user_ids.entry(key).or_insert(UserId(self.users.len() - 1)))
    }

    pub fn filter(&mut self, filter: NodeFilter) -> FilterId {
        if filter == NodeFilter::default() {
            return FilterId::default();
        }
        *self.filter_ids.entry(filter).or_insert_with_key(|filter| {
            self.filters.push(filter.clone());
            FilterId(self.filters.len())
        })
    }

    pub fn add(&mut self, entry: Entry) {
        match entry.job {
            Ok(job) => {
                self.jobs.push(job);
                entry.remarks.into_iter().for_each(|remark| self.remark(remark));
            }
            Err(cause) => self.skip(cause),
        }
    }

    pub fn skip(&mut self, cause: SkipCause) {
        *self.skipped.entry(cause).or_default() += 1;
    }

    /// Counts a job toward a note, which reads "3 jobs" and then `remark`.
    pub fn remark(&mut self, remark: Remark) {
        *self.remarks.entry(remark).or_default() += 1;
    }

    /// `scarce` names the resources that the jobs compete for.
    pub fn finish(self, input: &Input, cluster: Cluster, scarce: &[&str]) -> Result<Trace, Error> {
        let Self { mut jobs, skipped, remarks, .. } = self;
        jobs.sort_by_key(|job| job.submit);
        let Some(origin) = jobs.first().map(|job| job.submit) else {
            let causes = skipped.iter().map(|(cause, count)| format!("; {count} skipped: {cause}"));
            let causes: String = causes.collect();
            return Err(input.fault(format!("there is no job to run{causes}")));
        };
        jobs.iter_mut().for_each(|job| job.submit -= origin);

        let mut loads = Vec::new();
        for &name in scarce {
            let total = cluster.total(name);
            let demand: f64 =
                jobs.iter().map(|job| job.size(name) * job.duration.as_secs_f64()).sum();
            if total > 0.0 {
                loads.push((demand / total, Capacity { name: name.into(), total }));
            }
        }
        if loads.is_empty() {
            return Err(input.fault("the nodes have none of the resources that the jobs ask for"));
        }
        loads.sort_by(|a, b| b.0.total_cmp(&a.0));
        let in_demand =
            |name: &str| loads.iter().find(|(load, capacity)| *load > 0.0 && capacity.name == name);
        let gpus = cluster.gpus.as_deref().and_then(in_demand);
        let metered = gpus.or_else(|| in_demand("cpus")).unwrap_or(&loads[0]).1.name.clone();

        let skips =
            skipped.iter().map(|(cause, &n)| format!("{} skipped: {cause}.", wording::jobs(n)));
        let remarks = remarks.iter().map(|(remark, &n)| format!("{} {remark}.", wording::jobs(n)));
        let users = self.users.iter().map(|user| user.name.as_str());
        let doubts = look_alikes("Tenants", self.tenants.iter().map(String::as_str))
            .or_else(|| look_alikes("Users", users));
        Ok(Trace {
            name: input.name.clone(),
            notes: skips.chain(remarks).chain(doubts).chain(self.notes).collect(),
            jobs,
            users: self.users,
            tenants: self.tenants,
            filters: [NodeFilter::default()].into_iter().chain(self.filters).collect(),
            cluster,
            is_one_machine: self.is_one_machine,
            capacities: loads.into_iter().map(|(_, capacity)| capacity).collect(),
            metered,
            skipped,
            columns: self.columns,
        })
    }
}

/// Points out the first two names that differ only as one name does when it is typed twice.
fn look_alikes<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut seen = HashMap::new();
    names.find_map(|name| {
        let plain = name.trim_end_matches('.').nfkc().collect::<String>().to_lowercase();
        let first = *seen.entry(plain).or_insert(name);
        (first != name).then(|| {
            format!("{what} {} and {} look alike, but count as two.", quoted(first), quoted(name))
        })
    })
}
