//! A pod: whose it is, where it is in its life, and what it wants.

use std::time::Duration;

use k8s_openapi::api::core::v1::{self as api, PodAffinityTerm, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::core::{Selector, SelectorExt};

use super::{
    Ask, JobName, Labels, Membership, NodeName, ObjectName, Rules, Topology, Uid, UnixTime, label,
    unix_time, unsupported,
};

#[derive(Debug, Clone)]
pub struct Pod {
    pub uid: Uid,
    pub owner: Owner,
    pub phase: Phase,
    /// The node that it is bound to or, for another scheduler's pod, nominated for.
    pub node: Option<NodeName>,
    pub ask: Ask,
    pub created: UnixTime,
    pub started: Option<UnixTime>,
    /// The longest that it runs.
    pub duration: Option<Duration>,
    pub anti_affinity: Vec<AntiAffinity>,
}

#[derive(Debug, Clone)]
pub enum Owner {
    /// It names this scheduler.
    Us(Box<Workload>),
    /// It belongs to a DaemonSet or to the node itself, and so never ends.
    Daemon,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// A scheduling gate holds it.
    Gated,
    /// It waits or runs.
    Active,
    /// It is being deleted, and holds its room until it is gone.
    Stopping,
    /// It holds no room, but its gang does not miss it.
    Succeeded,
}

/// What matters only of the pods that this scheduler places.
#[derive(Debug, Clone)]
pub struct Workload {
    pub labels: Labels,
    /// The object that made it.
    pub controller: Option<Uid>,
    /// The team that it names.
    pub queue: Option<String>,
    pub priority: i32,
    pub evicts: bool,
    pub is_preemptible: bool,
    pub rules: Rules,
    pub claims: Vec<ObjectName>,
    pub gang: Option<Membership>,
    pub topology: Topology,
    /// Why it can never be placed as it is written.
    pub fault: Option<String>,
    pub condition: Condition,
}

/// What the pod's `PodScheduled` condition says, as of one version of the pod.
#[derive(Debug, Clone, PartialEq)]
pub struct Condition {
    pub resource_version: String,
    pub message: Option<String>,
}

impl Pod {
    /// Reads a pod, unless it holds no room and wants none of the scheduler that is called `ours`.
    pub fn read(pod: api::Pod, ours: &str) -> Option<Self> {
        let (meta, spec, status) = (pod.metadata, pod.spec?, pod.status.unwrap_or_default());
        let is_ours = spec.scheduler_name.as_deref() == Some(ours);
        let phase = match status.phase.as_deref() {
            Some("Failed") => return None,
            Some("Succeeded") => Phase::Succeeded,
            _ if meta.deletion_timestamp.is_some() => Phase::Stopping,
            _ if spec.scheduling_gates.iter().flatten().next().is_some() => Phase::Gated,
            _ => Phase::Active,
        };
        let nominated = status.nominated_node_name.as_deref().filter(|_| !is_ours);
        let node = spec.node_name.as_deref().or(nominated).map(|name| NodeName(name.into()));
        let is_relevant = match phase {
            Phase::Succeeded => is_ours,
            Phase::Stopping => node.is_some(),
            Phase::Gated | Phase::Active => is_ours || node.is_some(),
        };
        if !is_relevant {
            return None;
        }

        let scheduled = status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled");
        let bound = scheduled.filter(|it| it.status == "True");
        let started =
            status.start_time.as_ref().or(bound.and_then(|it| it.last_transition_time.as_ref()));
        let ask = Ask::of(&spec, &status);
        let owner = if is_ours {
            let mut workload = Workload::read(&meta, &spec, scheduled);
            if let Err(error) = &ask {
                workload.fault = Some(format!("its resources cannot be read: {error}"));
            }
            Owner::Us(Box::new(workload))
        } else if controller(&meta).is_some_and(|it| matches!(&*it.kind, "DaemonSet" | "Node")) {
            Owner::Daemon
        } else {
            Owner::Other
        };
        let namespace = meta.namespace.as_deref().unwrap_or_default();
        let terms = repelling_terms(&spec).iter();
        Some(Self {
            uid: Uid(meta.uid.as_deref().unwrap_or_default().into()),
            owner,
            phase,
            node,
            ask: ask.unwrap_or_default(),
            created: meta.creation_timestamp.as_ref().map(unix_time).unwrap_or_default(),
            started: started.map(unix_time),
            duration: duration(&meta, &spec),
            anti_affinity: terms.filter_map(|term| AntiAffinity::read(term, namespace)).collect(),
        })
    }

    pub fn workload(&self) -> Option<&Workload> {
        match &self.owner {
            Owner::Us(workload) => Some(workload),
            Owner::Daemon | Owner::Other => None,
        }
    }

    pub fn gang(&self) -> Option<&Membership> {
        self.workload()?.gang.as_ref()
    }

    /// The name of its gang, or else one for it alone.
    pub fn job(&self, name: &ObjectName) -> JobName {
        self.gang().map_or_else(|| JobName(format!("Pod {name}").into()), |gang| gang.job.clone())
    }
}

impl Workload {
    fn read(meta: &ObjectMeta, spec: &PodSpec, scheduled: Option<&api::PodCondition>) -> Self {
        let (name, topology) = (ObjectName::of(meta), Topology::of(meta));
        let mut fault =
            unsupported::rule(meta, spec).map(|rule| format!("fairshard does not support {rule}"));
        let gang = Membership::of(meta, &topology).unwrap_or_else(|error| {
            fault = Some(error);
            None
        });
        let claims = spec.volumes.iter().flatten().filter_map(|volume| {
            let own = volume.ephemeral.as_ref().map(|_| format!("{}-{}", name.name, volume.name));
            let named = volume.persistent_volume_claim.as_ref().map(|it| &it.claim_name);
            named.or(own.as_ref()).map(|claim| name.sibling(claim))
        });
        let queue = label(meta, "kueue.x-k8s.io/queue-name").or(label(meta, "kai.scheduler/queue"));
        Self {
            labels: meta.labels.clone().unwrap_or_default(),
            controller: controller(meta).map(|owner| Uid(owner.uid.as_str().into())),
            queue: queue.map(String::from),
            priority: spec.priority.unwrap_or(0),
            evicts: spec.preemption_policy.as_deref() != Some("Never"),
            is_preemptible: label(meta, "kai.scheduler/preemptibility") != Some("non-preemptible"),
            rules: Rules::of(spec),
            claims: claims.collect(),
            gang,
            topology,
            fault,
            condition: Condition {
                resource_version: meta.resource_version.clone().unwrap_or_default(),
                message: scheduled.and_then(|it| it.message.clone()),
            },
        }
    }
}

pub(super) fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

fn duration(meta: &ObjectMeta, spec: &PodSpec) -> Option<Duration> {
    let deadline = spec.active_deadline_seconds.and_then(|seconds| u32::try_from(seconds).ok());
    let of_kueue =
        label(meta, "kueue.x-k8s.io/max-exec-time-seconds").and_then(|it| it.parse().ok());
    let seconds = deadline.into_iter().chain(of_kueue).filter(|&seconds| seconds > 0).min()?;
    Some(Duration::from_secs(seconds.into()))
}

pub(super) fn repelling_terms(spec: &PodSpec) -> &[PodAffinityTerm] {
    let terms = spec.affinity.as_ref().and_then(|it| {
        it.pod_anti_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    terms.map_or(&[], Vec::as_slice)
}

/// A running pod's rule that some other pods keep out of its domain.
#[derive(Debug, Clone, PartialEq)]
pub struct AntiAffinity {
    /// The node label whose value is the domain.
    pub topology_key: String,
    selector: Selector,
    /// `None` means all. Namespaces are not watched, so any selector of them counts as that.
    namespaces: Option<Vec<String>>,
}

impl AntiAffinity {
    /// A term without a label selector matches no pod.
    fn read(term: &PodAffinityTerm, own_namespace: &str) -> Option<Self> {
        let listed = term.namespaces.clone().filter(|listed| !listed.is_empty());
        let namespaces = listed.unwrap_or_else(|| vec![own_namespace.into()]);
        Some(Self {
            topology_key: term.topology_key.clone(),
            selector: term.label_selector.clone()?.try_into().unwrap_or_default(),
            namespaces: term.namespace_selector.is_none().then_some(namespaces),
        })
    }

    pub fn repels(&self, namespace: &str, labels: &Labels) -> bool {
        self.namespaces.as_ref().is_none_or(|listed| listed.iter().any(|it| it == namespace))
            && self.selector.matches(labels)
    }
}
