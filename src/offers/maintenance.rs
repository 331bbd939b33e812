//! Inverse offers, which ask frameworks to leave an agent before its maintenance.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Offers;
use crate::cluster::Cluster;
use crate::fairness::Fairness;
use crate::id::{AgentId, FrameworkId, NodeId};
use crate::time::Time;
use crate::{InverseAnswer, InverseOffer, Refuse};

/// Where one framework stands with one agent's maintenance. Snapshots store it as it is.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Notice {
    unanswered: bool,
    filtered_until: Option<Time>,
    answer: Option<(bool, Time)>,
}

impl Notice {
    pub(super) fn drop_filter(&mut self) {
        self.filtered_until = None;
    }
}

impl Offers {
    /// Forgets the inverse offers of an agent whose maintenance has changed, and their answers.
    pub fn forget_notices(&mut self, agent: AgentId) {
        self.notices.remove(&agent);
    }

    pub fn notices_on(&self, agent: AgentId) -> impl Iterator<Item = (FrameworkId, Notice)> {
        self.notices.get(&agent).into_iter().flatten().map(|(&id, &notice)| (id, notice))
    }

    pub fn has_inverse_offer(&self, framework: FrameworkId, agent: AgentId) -> bool {
        self.notices.get(&agent).and_then(|all| all.get(&framework)).is_some_and(|n| n.unanswered)
    }

    pub fn answer_inverse_offer(
        &mut self,
        (framework, agent): (FrameworkId, AgentId),
        accept: bool,
        refuse: Refuse,
        now: Time,
    ) {
        let filtered_until = (refuse != Refuse::NONE).then(|| now.after(refuse.0));
        let notice = Notice { unanswered: false, filtered_until, answer: Some((accept, now)) };
        self.notices.entry(agent).or_default().insert(framework, notice);
    }

    pub fn inverse_answers(&self, agent: AgentId) -> Vec<InverseAnswer> {
        let answer = |(framework, notice): (FrameworkId, Notice)| {
            let (accepted, at) = notice.answer?;
            Some(InverseAnswer { framework, accepted, at: at.elapsed() })
        };
        self.notices_on(agent).filter_map(answer).collect()
    }

    pub fn drop_inverse_filters(&mut self, framework: FrameworkId) {
        let notices = self.notices.values_mut().filter_map(|all| all.get_mut(&framework));
        notices.for_each(Notice::drop_filter);
    }

    #[cfg(feature = "log")]
    pub(super) fn repeat_inverse_offer(
        &mut self,
        framework: FrameworkId,
        agent: AgentId,
        cluster: &Cluster,
    ) -> crate::Result<InverseOffer> {
        let missing =
            || crate::Error::invalid("an inverse offer is for an agent with no maintenance");
        let maintenance = cluster.maintenance(agent).ok_or_else(missing)?;
        self.notices.entry(agent).or_default().entry(framework).or_default().unanswered = true;
        Ok(InverseOffer { framework, agent, maintenance })
    }

    /// `task_owners` gives the members that run tasks on an agent.
    pub fn make_inverse_offers<I: Iterator<Item = NodeId>>(
        &mut self,
        task_owners: impl Fn(AgentId) -> I,
        cluster: &Cluster,
        fairness: &Fairness,
    ) -> Vec<InverseOffer> {
        let mut offers = Vec::new();
        for (agent, maintenance) in cluster.windows() {
            let offered = cluster.pages.ledger(cluster[agent].position).offers.iter();
            let accepted = self.accepted_on(agent).iter().map(|entry| entry.0);
            let members = offered.map(|open| open.member).chain(accepted).chain(task_owners(agent));
            let holders = members.map(|member| fairness.members[member].framework);
            let active = holders.filter(|&id| fairness.frameworks[id].active);
            for framework in active.collect::<BTreeSet<_>>() {
                let notice = self.notices.entry(agent).or_default().entry(framework).or_default();
                let is_filtered = notice.filtered_until.is_some_and(|until| until >= cluster.now());
                if !notice.unanswered && !is_filtered {
                    notice.unanswered = true;
                    offers.push(InverseOffer { framework, agent, maintenance });
                }
            }
        }
        offers
    }
}
