//! The conventions by which pods say that they start together.
//!
//! A pod's labels name its gang, which is its [`Membership`]. Under most conventions another object,
//! the [`Group`], says how large the gang is.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::GroupVersionKind;
use serde_json::Value;

use super::pod::controller;
use super::{JobName, ObjectName, annotation, label};

const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";

/// The kinds of object that describe gangs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupKind {
    Volcano,
    Coscheduling,
    JobSet,
    LeaderWorkerSet,
    Job,
}

impl GroupKind {
    pub const ALL: [Self; 5] =
        [Self::Volcano, Self::Coscheduling, Self::JobSet, Self::LeaderWorkerSet, Self::Job];

    pub fn api(self) -> GroupVersionKind {
        let (group, version, kind) = match self {
            Self::Volcano => ("scheduling.volcano.sh", "v1beta1", "PodGroup"),
            Self::Coscheduling => ("scheduling.x-k8s.io", "v1alpha1", "PodGroup"),
            Self::JobSet => ("jobset.x-k8s.io", "v1alpha2", "JobSet"),
            Self::LeaderWorkerSet => ("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet"),
            Self::Job => ("batch", "v1", "Job"),
        };
        GroupVersionKind::gvk(group, version, kind)
    }

    /// The name of an object of this kind. The names of its gangs begin with it.
    pub fn name(self, object: &ObjectName) -> JobName {
        let kind = match self {
            Self::Volcano => "Volcano PodGroup",
            Self::Coscheduling => "PodGroup",
            Self::JobSet => "JobSet",
            Self::LeaderWorkerSet => "LeaderWorkerSet",
            Self::Job => "Job",
        };
        JobName(format!("{kind} {object}").into())
    }
}

/// What a pod says of its gang.
#[derive(Debug, Clone, PartialEq)]
pub struct Membership {
    pub job: JobName,
    /// The object that must exist before the gang can start.
    pub group: Option<JobName>,
    /// The gang's size, under the conventions that put it on the pod.
    pub size: Option<Size>,
    /// Which of the [`Size::Stages`] the pod is in.
    pub stage: String,
}

/// How many pods a gang starts with.
#[derive(Debug, Clone, PartialEq)]
pub enum Size {
    /// Any so many.
    Pods(u64),
    /// So many in each stage.
    Stages(BTreeMap<String, u64>),
}

impl Membership {
    /// A pod that follows several conventions is held to the first.
    pub(super) fn of(meta: &ObjectMeta, topology: &Topology) -> Result<Option<Self>, String> {
        let (pod, label) = (ObjectName::of(meta), |key| label(meta, key));
        let member_of = |kind: GroupKind, object: &str, instance: &str| {
            let group = kind.name(&pod.sibling(object));
            let job = JobName(format!("{group} {instance}").trim_end().into());
            Self { job, group: Some(group), size: None, stage: String::new() }
        };
        let count = |key: &str| {
            let count = annotation(meta, key).and_then(|text| text.parse::<u32>().ok());
            let count = count.filter(|&count| count > 0).map(u64::from);
            count.ok_or_else(|| format!("the annotation {key} must give the size of its gang"))
        };

        Ok(Some(if let Some(name) = annotation(meta, "scheduling.k8s.io/group-name") {
            member_of(GroupKind::Volcano, name, "")
        } else if let Some(name) = label("scheduling.x-k8s.io/pod-group") {
            member_of(GroupKind::Coscheduling, name, "")
        } else if let Some(name) = label("kueue.x-k8s.io/pod-group-name") {
            let job = JobName(format!("pod group {}", pod.sibling(name)).into());
            let size = Some(Size::Pods(count("kueue.x-k8s.io/pod-group-total-count")?));
            Self { job, group: None, size, stage: String::new() }
        } else if let Some(name) = label("jobset.sigs.k8s.io/jobset-name") {
            let uid = label("jobset.sigs.k8s.io/jobset-uid").unwrap_or_default();
            let attempt = label("jobset.sigs.k8s.io/restart-attempt").unwrap_or("0");
            let stage = label("jobset.sigs.k8s.io/replicatedjob-name").unwrap_or_default().into();
            Self { stage, ..member_of(GroupKind::JobSet, name, &format!("{uid}/{attempt}")) }
        } else if let Some(name) = label("leaderworkerset.sigs.k8s.io/name") {
            let key = label("leaderworkerset.sigs.k8s.io/group-key").unwrap_or_default();
            let workers = count("leaderworkerset.sigs.k8s.io/size")? - 1;
            let stages = [("leader".into(), 1), ("workers".into(), workers)];
            let is_leader = label("leaderworkerset.sigs.k8s.io/worker-index") == Some("0");
            Self {
                size: Some(Size::Stages(stages.into())),
                stage: if is_leader { "leader" } else { "workers" }.into(),
                ..member_of(GroupKind::LeaderWorkerSet, name, key)
            }
        } else if *topology == Topology::default() {
            return Ok(None);
        } else if let Some(job) = controller(meta).filter(|owner| owner.kind == "Job") {
            member_of(GroupKind::Job, &job.name, "")
        } else if topology.required.is_some() {
            return Err(format!("it has {REQUIRED_TOPOLOGY}, but is in no gang"));
        } else {
            return Ok(None);
        }))
    }
}

/// What an object says of its gangs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Group {
    pub size: Option<Size>,
    /// Later stages are made only once earlier ones run, so waiting for them would be a deadlock.
    pub is_staged: bool,
    /// The team that it names.
    pub queue: Option<String>,
    pub topology: Topology,
    /// Why its gangs can never be placed as it is written.
    pub fault: Option<String>,
}

impl Group {
    /// Reads an object's `spec`. A Job is a gang only if its pods name a level of the topology.
    pub fn read(kind: GroupKind, spec: &Value) -> Option<Self> {
        let min_member = Some(Size::Pods(spec["minMember"].as_u64().unwrap_or(1)));
        Some(match kind {
            GroupKind::Volcano => Self { size: min_member, ..Self::of_volcano(spec) },
            GroupKind::Coscheduling => Self { size: min_member, ..Self::default() },
            GroupKind::JobSet => Self::of_job_set(spec),
            GroupKind::LeaderWorkerSet => {
                Self { is_staged: spec["startupPolicy"] == "LeaderReady", ..Self::default() }
            }
            GroupKind::Job => {
                let annotations = &spec["template"]["metadata"]["annotations"];
                annotations.get(REQUIRED_TOPOLOGY).or(annotations.get(PREFERRED_TOPOLOGY))?;
                Self { size: Some(Size::Pods(pods_at_once(spec))), ..Self::default() }
            }
        })
    }

    fn of_volcano(spec: &Value) -> Self {
        let network = &spec["networkTopology"];
        let tier = network["highestTierAllowed"].as_u64().map(Level::Tier);
        let level =
            network["highestTierName"].as_str().map(|name| Level::Label(name.into())).or(tier);
        let unsupported =
            ["minTaskMember", "subGroupPolicy"].into_iter().find(|field| is_given(&spec[field]));
        Self {
            // Volcano's API server fills in `default` where no queue is named.
            queue: spec["queue"]
                .as_str()
                .filter(|it| !["", "default"].contains(it))
                .map(Into::into),
            topology: match network["mode"].as_str() {
                Some("soft") => Topology { required: None, preferred: level },
                _ => Topology { required: level, preferred: None },
            },
            fault: unsupported.map(|it| format!("fairshard does not support a PodGroup's {it}")),
            ..Self::default()
        }
    }

    fn of_job_set(spec: &Value) -> Self {
        let jobs = spec["replicatedJobs"].as_array().map_or(&[][..], Vec::as_slice);
        let stages = jobs.iter().map(|job| {
            let replicas = job["replicas"].as_u64().unwrap_or(1);
            let pods = replicas.saturating_mul(pods_at_once(&job["template"]["spec"]));
            (job["name"].as_str().unwrap_or_default().into(), pods)
        });
        Self {
            size: Some(Size::Stages(stages.collect())),
            is_staged: spec["startupPolicy"]["startupPolicyOrder"] == "InOrder"
                || jobs.iter().any(|job| is_given(&job["dependsOn"])),
            ..Self::default()
        }
    }
}

fn pods_at_once(job: &Value) -> u64 {
    job["parallelism"].as_u64().unwrap_or(1).min(job["completions"].as_u64().unwrap_or(u64::MAX))
}

fn is_given(field: &Value) -> bool {
    match field {
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        other => !other.is_null(),
    }
}

/// The levels of the topology in one domain of which a gang must lie, and would rather.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Topology {
    pub required: Option<Level>,
    pub preferred: Option<Level>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Level {
    /// The level of this node label.
    Label(String),
    /// Volcano counts from 1, which is the narrowest level above the node.
    Tier(u64),
}

impl Topology {
    pub(super) fn of(meta: &ObjectMeta) -> Self {
        let level = |key| annotation(meta, key).map(|label| Level::Label(label.into()));
        Self { required: level(REQUIRED_TOPOLOGY), preferred: level(PREFERRED_TOPOLOGY) }
    }
}
