//! Calls that answer offers, and give back what was accepted.

use super::{Allocator, Change, parse_role};
use crate::api::Event;
use crate::error::{Error, Quoted, Result};
use crate::id::{AgentId, FrameworkId, OfferId};
use crate::offers::Located;
use crate::{Answer, InverseAnswer, Operation, Refuse, Resources};

impl Allocator {
    /// Gives a whole offer back, and filters it as `refuse` says.
    #[inline]
    pub fn decline(&mut self, offer: OfferId, refuse: Refuse) -> Result<()> {
        let at = self.locate_answered(offer)?;
        self.record(|this| this.answer_event(at, &[], &Resources::default(), refuse));
        self.offers.decline(at, refuse, &mut self.cluster, &mut self.fairness);
        self.remove_idle_members();
        Ok(())
    }

    /// Runs on `resources`, until they are [released](Self::release), and declines the rest.
    ///
    /// Fails with [`ErrorKind::Insufficient`](crate::ErrorKind::Insufficient) unless the offer
    /// contains them.
    pub fn accept(&mut self, offer: OfferId, resources: &Resources, refuse: Refuse) -> Result<()> {
        self.accept_with(offer, &[], resources, refuse)
    }

    /// Applies `operations` in order to the offer and to the agent's total, and then
    /// [accepts](Self::accept). A reservation must be for the offer's role. If any step is
    /// impossible, nothing changes.
    pub fn accept_with(
        &mut self,
        offer: OfferId,
        operations: &[Operation],
        resources: &Resources,
        refuse: Refuse,
    ) -> Result<()> {
        let at = self.locate_answered(offer)?;
        let converted =
            self.offers.check_accept(at, (operations, resources), &self.cluster, &self.fairness)?;
        self.record(|this| this.answer_event(at, operations, resources, refuse));
        self.offers.accept(
            (at, converted),
            (resources, refuse),
            &mut self.cluster,
            &mut self.fairness,
        );
        self.remove_idle_members();
        Ok(())
    }

    /// Gives many answers at once, on the shards if there are enough. If one would fail, or an offer
    /// is answered twice, none is given.
    pub fn answer_all(&mut self, answers: &[Answer]) -> Result<()> {
        let mut places = Vec::with_capacity(answers.len());
        for answer in answers {
            let at = self.locate_answered(answer.offer)?;
            self.offers.check_accept(at, (&[], &answer.keep), &self.cluster, &self.fairness)?;
            places.push(at);
        }
        if !answers.is_sorted_by(|a, b| a.offer < b.offer) {
            let mut ids: Vec<_> = answers.iter().map(|answer| answer.offer).collect();
            ids.sort_unstable();
            if let Some(pair) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(Error::invalid(format_args!("{:?} is answered twice", pair[0])));
            }
        }
        for (answer, &at) in answers.iter().zip(&places) {
            self.record(|this| this.answer_event(at, &[], &answer.keep, answer.refuse));
        }
        self.offers.answer_all(answers.iter().zip(places), &mut self.cluster, &mut self.fairness);
        self.remove_idle_members();
        Ok(())
    }

    /// Declines every unanswered offer of every framework.
    pub fn decline_all(&mut self, refuse: Refuse) {
        self.record(|_| Event::DeclineAll { framework: None, refuse_seconds: refuse });
        self.offers.decline_all(refuse, &mut self.cluster, &mut self.fairness);
        self.remove_idle_members();
    }

    /// Declines every unanswered offer of one framework.
    pub fn decline_all_of(&mut self, id: FrameworkId, refuse: Refuse) -> Result<()> {
        self.fairness.framework(id)?;
        self.recorder.report(|| Change::TakesOffers(id));
        self.record(|this| Event::DeclineAll {
            framework: Some(this.name_of(id)),
            refuse_seconds: refuse,
        });
        for member in self.fairness.members_of(id) {
            self.offers.decline_all_of(member, refuse, &mut self.cluster, &mut self.fairness);
        }
        self.remove_idle_members();
        Ok(())
    }

    #[inline]
    fn locate_answered(&mut self, offer: OfferId) -> Result<Located> {
        let found = Located::require(offer, &self.cluster);
        self.recorder.report(|| match &found {
            Ok(at) => {
                Change::TakesOffers(self.fairness.members[at.offer(&self.cluster).member].framework)
            }
            Err(_) => Change::LateAnswer(offer),
        });
        found
    }

    fn answer_event(
        &self,
        at: Located,
        operations: &[Operation],
        keep: &Resources,
        refuse: Refuse,
    ) -> Event {
        let open = at.offer(&self.cluster);
        let framework = self.fairness.framework_of(open.member).name.to_string();
        let (agent, role) =
            (self.cluster[at.agent].name.to_string(), self.fairness.tree.role(open.member));
        let (role, round, refuse_seconds) = (Some(role.to_string()), Some(open.round), refuse);
        if operations.is_empty() && keep.is_empty() {
            return Event::Decline { framework, agent, role, round, refuse_seconds };
        }
        let (resources, operations) = (Some(keep.clone()), operations.to_vec());
        Event::Accept { framework, agent, role, round, refuse_seconds, resources, operations }
    }

    /// Gives back resources that were accepted or [used](crate::AgentSpec::used). It sets no filter.
    ///
    /// Fails with [`ErrorKind::Insufficient`](crate::ErrorKind::Insufficient) unless the framework
    /// runs on them in that role.
    pub fn release(
        &mut self,
        framework: FrameworkId,
        role: impl AsRef<str>,
        agent: AgentId,
        resources: &Resources,
    ) -> Result<()> {
        let (holder, host) = (self.fairness.framework(framework)?, self.cluster.agent(agent)?);
        let role = parse_role(role)?;
        let member = holder.members.get(&role).copied();
        let accepted = member.and_then(|member| self.offers.accepted(member, agent));
        accepted.unwrap_or(&Resources::default()).require(resources).map_err(|error| {
            let (name, host) = (Quoted(&holder.name), Quoted(&host.name));
            error.within(format_args!(
                "framework {name} cannot release that in role {role} on agent {host}"
            ))
        })?;
        self.record(|this| Event::Release {
            framework: this.name_of(framework),
            agent: this.cluster[agent].name.to_string(),
            role: Some(role.to_string()),
            resources: resources.clone(),
        });
        if let Some(member) = member {
            self.offers.release((member, agent), resources, &mut self.cluster, &mut self.fairness);
        }
        self.remove_idle_members();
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
        let name = self.fairness.framework(framework)?.name.to_string();
        let host = self.cluster.agent(agent)?.name.to_string();
        if !self.offers.has_inverse_offer(framework, agent) {
            let (name, host) = (Quoted(&name), Quoted(&host));
            let message =
                format_args!("framework {name} has no unanswered inverse offer for agent {host}");
            return Err(Error::not_found(message));
        }
        self.record(|_| Event::AnswerInverseOffer {
            framework: name,
            agent: host,
            accept,
            refuse_seconds: refuse,
        });
        self.offers.answer_inverse_offer((framework, agent), accept, refuse, self.cluster.now());
        Ok(())
    }

    /// The latest answer of each framework that has given one for the agent's present maintenance.
    pub fn inverse_answers(&self, agent: AgentId) -> Result<Vec<InverseAnswer>> {
        self.cluster.agent(agent).map(|_| self.offers.inverse_answers(agent))
    }
}
