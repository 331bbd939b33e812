//! The rules that this scheduler cannot honour. A pod that states one waits, and is told so.

use k8s_openapi::api::core::v1::{PodSpec, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::annotation;
use super::pod::repelling_terms;

const ANNOTATIONS: [&str; 8] = [
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology-constraints",
    "kai.scheduler/topology-required-placement",
    "gpu-fraction",
    "gpu-memory",
];

/// The first such rule of a pod.
pub(super) fn rule(meta: &ObjectMeta, spec: &PodSpec) -> Option<String> {
    let affinity = spec.affinity.as_ref();
    let attracted = affinity.and_then(|it| {
        it.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    let mut spread = spec.topology_spread_constraints.iter().flatten();
    let rules = [
        (spec.resource_claims.iter().flatten().next().is_some(), "resource claims"),
        (spec.scheduling_group.is_some(), "spec.schedulingGroup"),
        (attracted.is_some_and(|terms| !terms.is_empty()), "required pod affinity"),
        (!repelling_terms(spec).is_empty(), "required pod anti-affinity"),
        (spread.any(|it| it.when_unsatisfiable != "ScheduleAnyway"), "hard topology spread"),
        (spec.volumes.iter().flatten().any(is_exclusive_disk), "disks that are named inline"),
    ];
    let in_spec = rules.into_iter().find_map(|(is_stated, rule)| is_stated.then(|| rule.into()));
    in_spec.or_else(|| {
        let key = ANNOTATIONS.into_iter().find(|key| annotation(meta, key).is_some())?;
        Some(format!("the annotation {key}"))
    })
}

/// Two pods on one node may not mount the same one of these.
fn is_exclusive_disk(volume: &Volume) -> bool {
    volume.gce_persistent_disk.is_some()
        || volume.aws_elastic_block_store.is_some()
        || volume.iscsi.is_some()
        || volume.rbd.is_some()
}
