//! Maintenance windows, and the inverse offers that ask frameworks to leave before them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Allocator;
use crate::api::Event;
use crate::error::{Error, Quoted, Result};
use crate::id::{AgentId, FrameworkId};
use crate::time::Time;
use crate::{InverseAnswer, InverseOffer, Maintenance, Refuse};

pub(super) struct Window {
    pub maintenance: Maintenance,
    pub notices: BTreeMap<FrameworkId, Notice>,
}

/// Where one framework stands with one window. Snapshots store it as it is.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Notice {
    unanswered: bool,
    filtered_until: Option<Time>,
    answer: Option<(bool, Time)>,
}

impl Window {
    pub fn drop_filters(&mut self) {
        self.notices.values_mut().for_each(|notice| notice.filtered_until = None);
    }
}

impl Allocator {
    /// Sets or clears an agent's maintenance, and forgets its inverse offers and their answers.
    ///
    /// The agent is still offered. Each offer round asks the frameworks on it to leave.
    pub fn set_maintenance(&mut self, id: AgentId, maintenance: Option<Maintenance>) -> Result<()> {
        let agent = self.known_agent(id)?.name.to_string();
        let round = |time| Time::default().after(time).elapsed();
        let maintenance =
            maintenance.map(|m| Maintenance::new(round(m.start), m.duration.map(round)));
        let (start, duration) =
            (maintenance.map(|m| m.start), maintenance.and_then(|m| m.duration));
        self.record(|_| Event::SetMaintenance { agent, start, duration });
        match maintenance {
            Some(maintenance) => {
                self.windows.insert(id, Window { maintenance, notices: BTreeMap::new() })
            }
            None => self.windows.remove(&id),
        };
        Ok(())
    }

    /// Answers an inverse offer. The framework is not asked again while it refuses.
    pub fn answer_inverse_offer(
        &mut self,
        framework: FrameworkId,
        agent: AgentId,
        accept: bool,
        refuse: Refuse,
    ) -> Result<()> {
        let name = self.framework(framework)?.name.to_string();
        let host = self.known_agent(agent)?.name.to_string();
        let notice =
            self.windows.get_mut(&agent).and_then(|window| window.notices.get_mut(&framework));
        let Some(notice) = notice.filter(|notice| notice.unanswered) else {
            let (name, host) = (Quoted(&name), Quoted(&host));
            let message =
                format_args!("framework {name} has no unanswered inverse offer for agent {host}");
            return Err(Error::not_found(message));
        };
        let filtered_until = (refuse != Refuse::NONE).then(|| self.now.after(refuse.0));
        *notice = Notice { unanswered: false, filtered_until, answer: Some((accept, self.now)) };
        self.record(|_| Event::AnswerInverseOffer {
            framework: name,
            agent: host,
            accept,
            refuse_seconds: refuse,
        });
        Ok(())
    }

    /// The latest answer of each framework that has given one for the agent's present maintenance.
    pub fn inverse_answers(&self, agent: AgentId) -> Result<Vec<InverseAnswer>> {
        self.known_agent(agent)?;
        let notices = self.windows.get(&agent).into_iter().flat_map(|window| &window.notices);
        let answer = |(&framework, notice): (&FrameworkId, &Notice)| {
            notice.answer.map(|(accepted, at)| InverseAnswer {
                framework,
                accepted,
                at: at.elapsed(),
            })
        };
        Ok(notices.filter_map(answer).collect())
    }

    pub(super) fn drop_inverse_filters(&mut self, framework: FrameworkId) {
        let notices =
            self.windows.values_mut().filter_map(|window| window.notices.get_mut(&framework));
        notices.for_each(|notice| notice.filtered_until = None);
    }

    pub(super) fn make_inverse_offers(&mut self) -> Vec<InverseOffer> {
        let mut offers = Vec::new();
        let mut windows = std::mem::take(&mut self.windows);
        for (&agent, window) in &mut windows {
            let holders = self
                .holdings_on(agent)
                .map(|(member, _)| self.members.recipients[member].framework);
            for framework in
                holders.filter(|&id| self.frameworks[id].active).collect::<BTreeSet<_>>()
            {
                let notice = window.notices.entry(framework).or_default();
                if !notice.unanswered && notice.filtered_until.is_none_or(|until| until < self.now)
                {
                    notice.unanswered = true;
                    offers.push(InverseOffer { framework, agent, maintenance: window.maintenance });
                }
            }
        }
        self.windows = windows;
        offers
    }
}
