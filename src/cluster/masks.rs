//! Bitsets over agents, each worked out once for all who have the same constraints.

use std::sync::Arc;

use super::{Agent, Bits, Models, Position};
use crate::resources::{Constraints, Name, Resources, Scalars, Taints, Type};
use crate::shared_table::{SharedTable, Slot};

/// So many masks for offers are also kept as one word for each agent.
pub(crate) const WORD_MASKS: u32 = 47;

/// Masks of requests outlive them, since a new one costs a visit to every agent.
const UNUSED_REQUEST_MASKS: usize = 64;

/// All that decides whether a member or a request may use an agent, whatever is free on it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Admission {
    /// Both must hold: those of a request or a member, and those of a part.
    pub constraints: [Constraints; 2],
    pub tolerates: Taints,
    pub needs_topology: bool,
    /// Only the agents with just these models will do.
    pub models: Option<Models>,
    pub scalars: Scalars,
    pub takes_gpu_agents: bool,
    pub takes_remote_agents: bool,
}

impl Admission {
    /// Capabilities do not apply to requests.
    pub fn for_request(constraints: [Constraints; 2], tolerates: Taints) -> Self {
        Self {
            constraints,
            tolerates,
            needs_topology: false,
            models: None,
            scalars: Scalars::ByValue,
            takes_gpu_agents: true,
            takes_remote_agents: true,
        }
    }

    pub fn admits(&self, agent: &Agent) -> bool {
        self.is_capable_of(agent)
            && self.untolerated(agent).is_none()
            && (agent.has_topology || !self.needs_topology)
            && self.has_models_of(agent)
            && self.is_met_by(agent)
    }

    /// The hostnames that its constraints name.
    pub fn hostnames(&self) -> impl Iterator<Item = &str> {
        self.constraints.iter().flat_map(Constraints::hostnames)
    }

    /// What it comes to for the agents that it does not name. It is `None` if none of them passes.
    pub fn for_other_hosts(&self) -> Option<Self> {
        let [own, of_part] = self.constraints.each_ref().map(Constraints::for_other_hosts);
        Some(Self { constraints: [own?, of_part?], ..self.clone() })
    }

    pub fn has_models_of(&self, agent: &Agent) -> bool {
        self.models.as_ref().is_none_or(|models| *models == agent.models)
    }

    /// Whether the agent meets the constraints.
    pub fn is_met_by(&self, agent: &Agent) -> bool {
        self.constraints.iter().all(|all| all.admit(&agent.facts, self.scalars))
    }

    pub fn untolerated<'a>(&self, agent: &'a Agent) -> Option<&'a String> {
        agent.taints.first_outside(&self.tolerates)
    }

    pub fn is_capable_of(&self, agent: &Agent) -> bool {
        (self.takes_gpu_agents || !agent.has_gpus) && (self.takes_remote_agents || !agent.is_remote)
    }
}

/// The names of an agent's devices: its scalars and sets other than those of the host itself.
pub(super) fn device_names(total: &Resources) -> Vec<Name> {
    let counted = total.iter().filter(|resource| resource.value.type_of() != Type::Ranges);
    let devices = counted.filter(|resource| resource.kind.name.is_device());
    let mut names: Vec<_> = devices.map(|resource| resource.kind.name.clone()).collect();
    names.dedup();
    names
}

#[derive(Clone)]
pub(crate) struct Masks {
    /// The agents that may be offered: those that are active and on the allow list.
    pub open: Bits,
    /// The open agents that may take a task: those that are not inside their maintenance.
    pub usable: Bits,
    /// The agents whose maintenance has yet to begin.
    pub closing: Bits,
    pub for_offers: SharedTable<Admission, Bits>,
    /// For each agent, its bits of the first masks for offers. The bits of free slots mean nothing.
    pub words: Vec<u64>,
    /// There may be thousands, so copies of the cluster share them.
    pub for_requests: SharedTable<Admission, Arc<Bits>>,
    /// The agents with each distinct list of device names.
    pub devices: SharedTable<Vec<Name>, Bits>,
    pub models: SharedTable<Models, Bits>,
}

impl Default for Masks {
    fn default() -> Self {
        let (open, usable, closing, for_offers, words, devices, models) = Default::default();
        let for_requests = SharedTable::keeping_unused(UNUSED_REQUEST_MASKS);
        Self { open, usable, closing, for_offers, words, for_requests, devices, models }
    }
}

impl Masks {
    /// Copies a new mask for offers into the agents' words, if it is among the first.
    pub(super) fn copy_to_words(&mut self, slot: Slot) {
        if slot < WORD_MASKS {
            let bits = self.for_offers.get(slot).1;
            for (position, word) in self.words.iter_mut().enumerate() {
                *word = *word & !(1 << slot) | u64::from(bits.get(position)) << slot;
            }
        }
    }

    pub(super) fn word_of(&self, position: Position) -> u64 {
        let first = self.for_offers.iter().take_while(|mask| mask.0 < WORD_MASKS);
        first.map(|(slot, _, bits)| u64::from(bits.get(position)) << slot).sum()
    }

    /// Sets the agent's bits, apart from those of availability, and notes its slots in `devices` and `models`.
    pub(super) fn insert(&mut self, agent: &mut Agent) {
        for (admission, bits) in of_admissions(&mut self.for_offers, &mut self.for_requests) {
            bits.set(agent.position, admission.admits(agent));
        }
        self.words.resize(self.words.len().max(agent.position + 1), 0);
        self.words[agent.position] = self.word_of(agent.position);
        agent.devices = self.devices.acquire(device_names(&agent.total), |_| Bits::default());
        self.devices.value_mut(agent.devices).insert(agent.position);
        agent.models_slot = self.models.acquire(agent.models.clone(), |_| Bits::default());
        self.models.value_mut(agent.models_slot).insert(agent.position);
    }

    pub(super) fn remove(&mut self, agent: &Agent) {
        for (_, bits) in of_admissions(&mut self.for_offers, &mut self.for_requests) {
            bits.remove(agent.position);
        }
        self.open.remove(agent.position);
        self.usable.remove(agent.position);
        self.closing.remove(agent.position);
        self.devices.value_mut(agent.devices).remove(agent.position);
        self.devices.release(agent.devices);
        self.models.value_mut(agent.models_slot).remove(agent.position);
        self.models.release(agent.models_slot);
    }

    /// Follows a compaction, in which the agents came from the `old` positions.
    pub(super) fn compact(&mut self, old: &[Position]) {
        self.words = old.iter().map(|&position| self.words[position]).collect();
        let admitted = of_admissions(&mut self.for_offers, &mut self.for_requests);
        let devices = self.devices.iter_mut().map(|entry| entry.2);
        let shared =
            admitted.map(|entry| entry.1).chain(devices).chain(self.models.iter_mut().map(|e| e.2));
        for bits in shared.chain([&mut self.open, &mut self.usable, &mut self.closing]) {
            *bits = (0..old.len()).filter(|&new| bits.get(old[new])).collect();
        }
    }
}

/// The masks of members and of requests, to change.
fn of_admissions<'a>(
    for_offers: &'a mut SharedTable<Admission, Bits>,
    for_requests: &'a mut SharedTable<Admission, Arc<Bits>>,
) -> impl Iterator<Item = (&'a Admission, &'a mut Bits)> {
    let of_requests = for_requests.iter_mut().map(|(_, key, bits)| (key, Arc::make_mut(bits)));
    for_offers.iter_mut().map(|(_, key, bits)| (key, bits)).chain(of_requests)
}
