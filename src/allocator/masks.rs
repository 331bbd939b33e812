//! Bitsets over agents, each worked out once for all who have the same constraints.

use std::collections::HashMap;
use std::hash::Hash;

use super::agents::Agent;
use super::members::Requirements;
use crate::cluster::{Bits, Position};
use crate::resources::{Constraints, Name, Resources, Scalars, Type};

/// Values that many share, each in a slot that is freed with its last user.
pub(super) struct Shared<K, V> {
    slots: Vec<Option<(K, V, usize)>>,
    by_key: HashMap<K, u32>,
    free: Vec<u32>,
}

impl<K: Clone + Eq + Hash, V> Shared<K, V> {
    pub fn acquire(&mut self, key: K, make: impl FnOnce(&K) -> V) -> u32 {
        let slot = *self.by_key.entry(key).or_insert_with_key(|key| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() as u32 - 1
            });
            self.slots[slot as usize] = Some((key.clone(), make(key), 0));
            slot
        });
        self.entry_mut(slot).2 += 1;
        slot
    }

    pub fn release(&mut self, slot: u32) {
        self.entry_mut(slot).2 -= 1;
        if let Some((key, ..)) = self.slots[slot as usize].take_if(|entry| entry.2 == 0) {
            self.by_key.remove(&key);
            self.free.push(slot);
        }
    }

    fn entry_mut(&mut self, slot: u32) -> &mut (K, V, usize) {
        self.slots[slot as usize].as_mut().expect("the slot has a user")
    }

    #[inline]
    pub fn get(&self, slot: u32) -> (&K, &V) {
        let (key, value, _) = self.slots[slot as usize].as_ref().expect("the slot has a user");
        (key, value)
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &K, &V)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(slot, entry)| entry.as_ref().map(|(key, value, _)| (slot, key, value)))
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.slots.iter_mut().flatten().map(|(key, value, _)| (&*key, value))
    }
}

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self { slots: Vec::new(), by_key: HashMap::new(), free: Vec::new() }
    }
}

/// All that decides whether a member or a request admits an agent.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Gate {
    pub constraints: Constraints,
    pub scalars: Scalars,
    pub takes_gpu_agents: bool,
    pub takes_remote_agents: bool,
}

impl Gate {
    pub fn admits(&self, agent: &Agent) -> bool {
        self.is_capable_of(agent) && self.constraints.admit(&agent.facts, self.scalars)
    }

    pub fn is_capable_of(&self, agent: &Agent) -> bool {
        (self.takes_gpu_agents || !agent.has_gpus) && (self.takes_remote_agents || !agent.is_remote)
    }
}

/// The names of an agent's devices: its scalars and sets other than `cpus`, `mem` and `disk`.
pub(super) fn devices(total: &Resources) -> Vec<Name> {
    let counted = total.iter().filter(|resource| resource.value.type_of() != Type::Ranges);
    let devices = counted.filter(|resource| !matches!(resource.name(), "cpus" | "mem" | "disk"));
    let mut names: Vec<_> = devices.map(|resource| resource.kind.name.clone()).collect();
    names.dedup();
    names
}

#[derive(Default)]
pub(super) struct Masks {
    /// Active, and on the allow list.
    pub open: Bits,
    pub gates: Shared<Gate, Bits>,
    /// The first gates again, as one word an agent. The bits of free slots mean nothing.
    pub passes: Vec<u64>,
    /// The agents with each distinct list of devices.
    pub devices: Shared<Vec<Name>, Bits>,
}

impl Masks {
    pub fn acquire_gate<'a>(&mut self, gate: Gate, agents: impl Iterator<Item = &'a Agent>) -> u32 {
        let mut is_new = false;
        let slot = self.gates.acquire(gate, |gate| {
            is_new = true;
            agents.filter(|agent| gate.admits(agent)).map(|agent| agent.position).collect()
        });
        if is_new && slot < Requirements::GATES {
            let bits = self.gates.get(slot).1;
            for (position, passes) in self.passes.iter_mut().enumerate() {
                *passes = *passes & !(1 << slot) | u64::from(bits.get(position)) << slot;
            }
        }
        slot
    }

    pub fn first_gates_of(&self, position: Position) -> u64 {
        let first = self.gates.iter().take_while(|gate| gate.0 < Requirements::GATES as usize);
        first.map(|(slot, _, bits)| u64::from(bits.get(position)) << slot).sum()
    }

    /// Sets the agent's bits, apart from `open`, and notes its slot in `devices`.
    pub fn enter(&mut self, agent: &mut Agent) {
        self.gates.iter_mut().for_each(|(gate, bits)| bits.set(agent.position, gate.admits(agent)));
        self.passes.resize(self.passes.len().max(agent.position + 1), 0);
        self.passes[agent.position] = self.first_gates_of(agent.position);
        agent.devices = self.devices.acquire(devices(&agent.total), |_| Bits::default());
        self.devices.entry_mut(agent.devices).1.insert(agent.position);
    }

    pub fn leave(&mut self, agent: &Agent) {
        self.gates.iter_mut().for_each(|(_, bits)| bits.remove(agent.position));
        self.devices.entry_mut(agent.devices).1.remove(agent.position);
        self.devices.release(agent.devices);
    }

    /// Follows the fleet, whose agents came from the `old` positions.
    pub fn compact(&mut self, old: &[Position]) {
        self.passes = old.iter().map(|&position| self.passes[position]).collect();
        let gates = self.gates.iter_mut().map(|(_, bits)| bits);
        for bits in
            gates.chain(self.devices.iter_mut().map(|(_, bits)| bits)).chain([&mut self.open])
        {
            *bits = (0..old.len()).filter(|&new| bits.get(old[new])).collect();
        }
    }
}
