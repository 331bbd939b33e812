//! What a pod takes of a node, as the kubelet reckons it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Error, Result};
use fairshard::{Resource, Resources};
use k8s_openapi::api::core::v1::{
    Container, ContainerStatus, PodSpec, PodStatus, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::amount::Amount;

/// The room that a pod needs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ask {
    pub amounts: Resources,
    /// Each is one host port.
    pub ports: Vec<Resource>,
}

impl Ask {
    pub(super) fn of(spec: &PodSpec, status: &PodStatus) -> Result<Self> {
        let (mut running, mut starting) = (Amounts::default(), Amounts::default());
        for container in spec.init_containers.iter().flatten() {
            let mut own = Amounts::of_container(container, &status.init_container_statuses)?;
            if is_sidecar(container) {
                running.add(&own);
            } else {
                own.add(&running);
                starting.raise_to(&own);
            }
        }
        for container in &spec.containers {
            running.add(&Amounts::of_container(container, &status.container_statuses)?);
        }
        running.raise_to(&starting);
        // The API server admits only cpu, memory and huge pages at the level of the pod.
        let mut of_pod = Amounts::requested(&spec.resources)?;
        of_pod.raise_to(&Amounts::requested(&status.resources)?);
        running.0.extend(of_pod.0);
        running.add(&Amounts::read(&spec.overhead)?);
        running.0.insert("pods", Amount::ONE);

        let amounts = running.0.iter().map(|(name, amount)| amount.asked(name));
        let amounts = Resources::new(amounts.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Self { amounts, ports: host_ports(spec)? })
    }

    /// The amounts, together with some ports.
    pub fn with_ports(&self, ports: &[Resource]) -> fairshard::Result<Resources> {
        Resources::new(self.amounts.iter().chain(ports).cloned())
    }
}

/// A range of the host ports of a protocol, such as `TCP`.
pub(super) fn ports(protocol: &str, first: u64, last: u64) -> fairshard::Result<Resource> {
    Resource::ranges(&format!("{protocol}-ports"), [first..=last])
}

/// A port is taken on all of a node's addresses, whichever `hostIP` the pod names.
fn host_ports(spec: &PodSpec) -> fairshard::Result<Vec<Resource>> {
    let sidecars = spec.init_containers.iter().flatten().filter(|init| is_sidecar(init));
    let distinct: BTreeSet<_> = sidecars
        .chain(&spec.containers)
        .flat_map(|container| container.ports.iter().flatten())
        .filter_map(|port| {
            let number = u64::try_from(port.host_port?).ok().filter(|&number| number > 0)?;
            Some((port.protocol.as_deref().unwrap_or("TCP"), number))
        })
        .collect();
    distinct.into_iter().map(|(protocol, number)| ports(protocol, number, number)).collect()
}

fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

#[derive(Default)]
struct Amounts<'a>(BTreeMap<&'a str, Amount>);

impl<'a> Amounts<'a> {
    fn read(list: &'a Option<BTreeMap<String, Quantity>>) -> Result<Self> {
        let entries = list.iter().flatten().map(|(name, quantity)| {
            Ok((name.as_str(), Amount::parse(&quantity.0).map_err(Error::msg)?))
        });
        entries.collect::<Result<_>>().map(Self)
    }

    fn requested(resources: &'a Option<ResourceRequirements>) -> Result<Self> {
        resources.as_ref().map_or(Ok(Self::default()), |given| Self::read(&given.requests))
    }

    /// While a container is being resized, it holds the greater of its old and its new size.
    fn of_container(
        container: &'a Container,
        statuses: &'a Option<Vec<ContainerStatus>>,
    ) -> Result<Self> {
        let mut amounts = Self::requested(&container.resources)?;
        if let Some(status) = statuses.iter().flatten().find(|it| it.name == container.name) {
            amounts.raise_to(&Self::requested(&status.resources)?);
            amounts.raise_to(&Self::read(&status.allocated_resources)?);
        }
        Ok(amounts)
    }

    fn add(&mut self, other: &Self) {
        self.merge(other, Amount::plus);
    }

    fn raise_to(&mut self, other: &Self) {
        self.merge(other, Amount::max);
    }

    fn merge(&mut self, other: &Self, combine: fn(Amount, Amount) -> Amount) {
        for (name, amount) in &other.0 {
            let own = self.0.entry(name).or_default();
            *own = combine(*own, *amount);
        }
    }
}
