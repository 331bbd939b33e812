//! Volume claims and persistent volumes, which can tie a pod to some nodes.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::{NodeFilter, Requirement, VolumeName, annotation, label};

/// Volumes from before node affinity say where they are by these labels.
const LOCATION_LABELS: [(&str, &str); 2] = [
    ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"),
];

/// The volume that a claim is bound to, or the end of a sentence that says why it cannot be used.
pub fn bound_volume(claim: PersistentVolumeClaim) -> Result<VolumeName, &'static str> {
    let spec = claim.spec.unwrap_or_default();
    if claim.metadata.deletion_timestamp.is_some() {
        return Err("is being deleted");
    }
    if spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod") {
        return Err("is ReadWriteOncePod, which fairshard does not support");
    }
    let is_bound = annotation(&claim.metadata, "pv.kubernetes.io/bind-completed").is_some();
    let volume = spec.volume_name.filter(|_| is_bound);
    volume.map(|name| VolumeName(name.into())).ok_or("is not bound, and fairshard binds no volumes")
}

/// The nodes that can reach a volume.
pub fn volume_filter(volume: PersistentVolume) -> NodeFilter {
    let affinity = volume.spec.and_then(|spec| spec.node_affinity?.required);
    let mut filter = affinity.as_ref().map_or(NodeFilter::all([]), NodeFilter::from);
    for (key, old_key) in LOCATION_LABELS {
        if let Some(places) = label(&volume.metadata, key).or(label(&volume.metadata, old_key)) {
            filter.require(&Requirement::one_of(key, places.split("__")));
        }
    }
    filter
}
