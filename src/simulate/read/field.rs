//! What the columns of a table of jobs can mean, other than an amount of a resource.

use super::time::TimeUnit;
use crate::simulate::wording::quoted;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Id,
    /// A label that, unlike an id, may repeat.
    Name,
    Submit,
    /// When Slurm first let the job start, after its dependencies, holds and `--begin`.
    Eligible,
    Duration,
    Start,
    End,
    State,
    Tenant,
    User,
    Tasks,
    Nodes,
    Priority,
    TimeLimit,
    Preemptible,
    /// Kubernetes's class of service.
    Qos,
    Models,
    /// The thousandths that the job uses of each of its GPUs.
    GpuShare,
    Tolerates,
    AllocTres,
    ReqTres,
    AllocGres,
    ReqGres,
}

/// Each field, what it is called in a report, and the keys of its headings. Where a file has
/// several of them, the earliest is read.
#[rustfmt::skip]
const FIELDS: [(Field, &str, &[&str]); 23] = [
    (Field::Id, "id", &["id", "job", "jobid", "jobidraw"]),
    (Field::Name, "name", &["name", "jobname", "podname"]),
    (Field::Submit, "submit", &[
        "submit", "submittime", "submitted", "submittedtime", "submittedat", "submissiontime",
        "timesubmit", "arrival", "arrivaltime", "creationtime", "creationtimestamp", "created",
        "createdat", "timestamp",
    ]),
    (Field::Eligible, "start of the wait", &["eligible"]),
    (Field::Duration, "duration", &["duration", "runtime", "elapsedraw", "elapsed", "elapsedtime"]),
    (Field::Start, "start", &["start", "starttime", "started", "startedat", "timestart", "scheduledtime"]),
    (Field::End, "end", &[
        "end", "endtime", "ended", "endedat", "timeend", "finishtime", "finished", "finishedat",
        "completiontime", "deletiontime",
    ]),
    (Field::State, "state", &["state", "status", "podphase"]),
    (Field::Tenant, "tenant", &[
        "tenant", "role", "account", "vc", "namespace", "team", "project", "organization",
    ]),
    (Field::User, "user", &["user", "username", "userid", "uid", "owner"]),
    (Field::Tasks, "tasks", &[
        "tasks", "count", "taskcount", "numtasks", "replicas", "workernum", "instnum",
    ]),
    (Field::Nodes, "nodes", &[
        "nnodes", "allocnodes", "nodes", "nodenum", "numnodes", "nodecount", "nodesalloc",
        "reqnodes", "nodesreq", "nodesrequested", "requestednodes",
    ]),
    (Field::Priority, "priority", &["priority"]),
    (Field::TimeLimit, "time limit", &["timelimit", "timelimitraw", "wallclocklimit", "wallclockreq"]),
    (Field::Preemptible, "preemptible", &["preemptible"]),
    (Field::Qos, "priority, and whether it is preemptible", &["qos", "qosclass", "jobtype"]),
    (Field::Models, "GPU models", GPU_MODEL),
    (Field::GpuShare, "thousandths of each GPU", &[]),
    (Field::Tolerates, "tolerated taints", &["tolerates", "tolerations"]),
    (Field::AllocTres, "resources given, in total", &["alloctres"]),
    (Field::ReqTres, "resources asked for, in total", &["reqtres"]),
    (Field::AllocGres, "GPUs given, in total", &["allocgres"]),
    (Field::ReqGres, "GPUs asked for, on each node", &["reqgres"]),
];

/// The keys of a column of GPU models, in the jobs or in the nodes.
pub const GPU_MODEL: &[&str] = &["gpuspec", "gpumodel", "gpumodels", "gputype", "model", "models"];

/// What a heading says of its column.
#[derive(Debug, Clone, Copy)]
pub struct Match {
    pub field: Field,
    /// Of the columns for one field, that with the least is read.
    pub rank: usize,
    pub unit: Option<TimeUnit>,
}

impl Field {
    /// The heading of a time may end in its unit, as `duration_minutes` does.
    pub fn of_key(key: &str) -> Option<Match> {
        let named = FIELDS.iter().flat_map(|&(field, _, keys)| {
            keys.iter().enumerate().map(move |(rank, known)| (field, rank, known))
        });
        let mut matches = named.filter_map(|(field, rank, known)| {
            let unit = match key.strip_prefix(known)? {
                "" => None,
                suffix => Some(TimeUnit::named(suffix).filter(|_| field.is_time())?),
            };
            Some(Match { field, rank, unit })
        });
        matches.next()
    }

    pub fn is_time(self) -> bool {
        self.is_moment() || matches!(self, Self::Duration | Self::TimeLimit)
    }

    pub fn is_moment(self) -> bool {
        matches!(self, Self::Submit | Self::Eligible | Self::Start | Self::End)
    }

    pub fn is_slurm_only(self) -> bool {
        matches!(
            self,
            Self::Eligible | Self::AllocTres | Self::ReqTres | Self::AllocGres | Self::ReqGres
        )
    }

    pub fn name(self) -> &'static str {
        FIELDS.iter().find(|(field, ..)| *field == self).map_or("", |(_, name, _)| name)
    }
}

#[derive(Clone, Copy)]
pub struct ClassOfService {
    pub priority: i32,
    pub is_preemptible: bool,
}

/// Reads Kubernetes's classes, and Alibaba's: latency-sensitive `LS`, high-priority `HP`,
/// best-effort `BE` and `Spot`.
pub fn class_of_service(text: &str) -> Option<ClassOfService> {
    let priority = match text.to_ascii_lowercase().as_str() {
        "ls" | "hp" | "guaranteed" => 2,
        "burstable" => 1,
        "be" | "spot" | "besteffort" => 0,
        _ => return None,
    };
    Some(ClassOfService { priority, is_preemptible: priority == 0 })
}

pub fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "1" => Ok(true),
        "false" | "no" | "n" | "0" => Ok(false),
        _ => Err(format!("{} is neither true nor false", quoted(text))),
    }
}

/// Whether a cell says that there is no value, as Slurm, pandas and databases write that.
pub fn is_missing(text: &str) -> bool {
    let words = ["", "unknown", "none", "null", "nan", "nat", "na", "n/a"];
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// The items of a cell that lists several, such as `T4|V100`.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(['|', ',', ';']).map(str::trim).filter(|item| !is_missing(item))
}
