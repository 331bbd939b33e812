//! The most that could be freed on each agent: what its tasks hold that are preemptible or stopping.

use rustc_hash::FxHashMap;

use crate::cluster::Allotment;
use crate::fairness::Sign;
use crate::id::{AgentId, Id};
use crate::resources::{Amount, Name};

/// By name, and then by the agent's slot. A part of a device counts as the whole.
#[derive(Clone, Default)]
pub struct Reclaimable(FxHashMap<Name, Vec<Amount>>);

impl Reclaimable {
    pub(super) fn count(&mut self, agent: AgentId, allotment: &Allotment, sign: Sign) {
        for item in allotment.occupied_items() {
            let amounts = match self.0.get_mut(&item.kind.name) {
                Some(amounts) => amounts,
                None => self.0.entry(item.kind.name.clone()).or_default(),
            };
            amounts.resize(amounts.len().max(agent.slot() + 1), 0);
            amounts[agent.slot()] += item.amount() * sign as Amount;
        }
    }

    /// How much of `name` each agent could give up.
    pub fn of<'a>(&'a self, name: &Name) -> impl Fn(AgentId) -> Amount + use<'a> {
        let amounts = self.0.get(name).map_or(&[][..], Vec::as_slice);
        move |agent| amounts.get(agent.slot()).copied().unwrap_or(0)
    }
}
