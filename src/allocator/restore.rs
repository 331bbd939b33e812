//! Builds an allocator from an [`Image`], trusting nothing in it.

use super::Allocator;
use super::image::{
    AgentImage, FrameworkImage, Image, MemberImage, Pieces, RequestImage, TaskImage,
};
use super::maintenance::Window;
use super::place::Claim;
use crate::cluster::{OpenOffer, Parts};
use crate::error::{Error, Result};
use crate::fairness::Sign;
use crate::id::{AgentId, Id, NodeId, RequestId};
use crate::time::Time;
use crate::{AgentSpec, Counters, Limits, Offer, Request, Resources};

fn expect(holds: bool, what: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::invalid(format_args!("{what} is out of range")))
}

/// A count that could not have been reached, and that would soon overflow.
fn expect_count(count: u64) -> Result<u64> {
    expect(count < 1 << 62, "a count").map(|()| count)
}

fn pick<T: Copy>(list: &[T], index: usize) -> Result<T> {
    expect(index < list.len(), "an index").map(|()| list[index])
}

impl Allocator {
    pub(crate) fn from_image(image: Image, shards: usize) -> Result<Self> {
        let mut this = Self::new(image.config.shards(shards));
        expect(image.now <= Time::END, "the clock")?;
        image
            .counters
            .iter()
            .chain(&image.serials)
            .try_for_each(|&count| expect_count(count).map(drop))?;
        let [
            rounds,
            offers_made,
            offers_accepted,
            offers_declined,
            offers_filtered,
            offers_rescinded,
            tasks_placed,
            tasks_preempted,
        ] = image.counters;
        this.counters = Counters {
            rounds,
            offers_made,
            offers_accepted,
            offers_declined,
            offers_filtered,
            offers_rescinded,
            tasks_placed,
            tasks_preempted,
            filters_live: 0,
        };
        image.allowlist.into_iter().try_for_each(|hostnames| this.set_allowlist(hostnames))?;
        image.weights.into_iter().try_for_each(|(role, weight)| this.set_weight(role, weight))?;
        image
            .orderings
            .into_iter()
            .try_for_each(|(role, ordering)| this.set_ordering(role, ordering))?;
        image.quotas.into_iter().try_for_each(|(role, quota)| this.set_quota(role, quota))?;

        let live = [image.agents.len(), image.frameworks.len(), image.tasks.len()];
        let [agent_slots, framework_slots, task_slots] =
            std::array::from_fn(|table| (live[table] + image.gaps[table].len()).min(Limits::TASKS));
        for framework in image.frameworks {
            expect((this.now..=image.now).contains(&framework.added), "a framework's time")?;
            this.frameworks.aim_at(framework.id, framework_slots)?;
            this.restore_framework(framework)?;
        }
        this.now = image.now;
        let members: Vec<_> =
            image.members.iter().map(|m| this.restore_member(m)).collect::<Result<_>>()?;
        for (role, (grants, dot_grants)) in image.grants {
            let tree = &mut this.fairness.tree;
            for (node, grants) in tree
                .node_of(&role)
                .map(|node| (node, grants))
                .into_iter()
                .chain(tree.dot_of(&role).zip(dot_grants))
            {
                tree.restore_grants(node, expect_count(grants)?);
            }
        }
        for agent in &image.agents {
            this.agents.aim_at(agent.id, agent_slots)?;
            this.restore_agent(agent)?;
        }
        let requests: Vec<_> = image
            .requests
            .into_iter()
            .map(|r| this.restore_request(r, &members))
            .collect::<Result<_>>()?;
        for task in &image.tasks {
            this.placer.tasks.aim_at(task.id, task_slots)?;
            this.restore_task(task, &requests, &members)?;
        }
        image.agents.into_iter().try_for_each(|agent| this.restore_holdings(agent, &members))?;
        this.members.inboxes.iter_mut().for_each(|inbox| inbox.offers.sort_unstable());

        if let Some((holder, agents)) = image.hold {
            let holder = pick(&requests, holder)?;
            expect(this.is_waiting(holder), "the hold")?;
            let positions = agents.iter().filter_map(|&id| Some(this.agents.get(id)?.position));
            (this.placer.hold, this.placer.held) = (Some(holder), positions.collect());
        }
        for (id, framework, role, agent, resources) in image.rescinded {
            this.rescinded.push(Offer { id, framework, role, agent, resources: resources.sum() });
        }
        let is_used = |&id: &RequestId| {
            this.placer.requests[id].wanted() > 0 || this.placer.requests[id].running > 0
        };
        expect(requests.iter().all(is_used), "a request")?;
        members.into_iter().for_each(|member| this.leave_if_idle(member));
        this.agents.resume(image.serials[0]);
        this.frameworks.resume(image.serials[1]);
        this.placer.tasks.resume(image.serials[2]);
        this.calls += 1;
        Ok(this)
    }

    fn is_waiting(&self, id: RequestId) -> bool {
        let demand = &self.placer.requests[id];
        demand.wanted() > 0 && self.frameworks[demand.framework].active
    }

    fn restore_framework(&mut self, image: FrameworkImage) -> Result<()> {
        self.now = image.added;
        let id = self.add_framework(image.spec)?;
        if !image.active {
            self.deactivate_framework(id)?;
        }
        image.spent.iter().try_for_each(|entry| expect_count(entry.1).map(drop))?;
        let framework = &mut self.frameworks[id];
        framework.spent = image.spent.into();
        (framework.closed_offers, framework.held_micros) =
            (expect_count(image.closed_offers)?, image.held_micros);
        Ok(())
    }

    fn restore_member(&mut self, image: &MemberImage) -> Result<NodeId> {
        self.framework(image.framework)?;
        expect(self.fairness.tree.len() < 2 * Limits::MEMBERS, "the number of members")?;
        let member = self.join(image.framework, &image.role);
        self.members.details[member].suppressed = image.suppressed;
        self.enlist(member);
        self.fairness.tree.restore_grants(member, expect_count(image.grants)?);
        Ok(member)
    }

    fn restore_agent(&mut self, image: &AgentImage) -> Result<()> {
        let spec =
            AgentSpec::new(&image.name, image.total.clone()).attributes(image.attributes.clone());
        let (region, zone) = (image.region.clone(), image.zone.clone());
        let hostname = Some(image.hostname.clone()).filter(|hostname| *hostname != image.name);
        let id = self.add_agent(AgentSpec { hostname, region, zone, ..spec })?;
        if image.active { Ok(()) } else { self.deactivate_agent(id) }
    }

    fn charge(&mut self, member: NodeId, agent: AgentId, pieces: &Pieces) -> Result<Resources> {
        let resources = pieces.sum();
        self.fairness.make_room_for_holding(&resources)?;
        self.fairness.charge(member, agent, &resources, Sign::Plus);
        Ok(resources)
    }

    fn restore_holdings(&mut self, image: AgentImage, members: &[NodeId]) -> Result<()> {
        let (id, position) = (image.id, self.agents[image.id].position);
        for (member, pieces) in &image.running {
            let member = pick(members, *member)?;
            expect(self.agents[id].running_of(member).is_none(), "a holding")?;
            let resources = self.charge(member, id, pieces)?;
            self.start_running(member, id, &resources);
        }
        for &(offer, member, round, made, ref pieces) in &image.offers {
            let is_new =
                offer.serial() <= self.counters.offers_made && self.find_offer(offer).is_none();
            let in_order =
                self.fleet.ledger(position).offers.last().is_none_or(|last| last.made <= made);
            let is_past = made <= self.now && round <= self.counters.rounds;
            expect(offer.slot() == id.slot() && is_new && in_order && is_past, "an offer")?;
            let member = pick(members, member)?;
            let resources = self.charge(member, id, pieces)?;
            self.fleet.edit(position, |ledger| {
                ledger.offers.push(OpenOffer::new(offer, member, round, made));
                *ledger.offer_mut(ledger.offers.len() - 1) = resources;
            });
            self.members.inboxes[member].offers.push(offer);
            self.members.inboxes[member].open += 1;
        }
        self.recount(id);
        let (refused, mut dropped): (Vec<_>, _) =
            (image.refused.iter().map(Pieces::sum).collect(), Vec::new());
        for (member, deadline, index) in image.filters {
            let column = self.members.recipients[pick(members, member as usize)?].column;
            expect(deadline.0 < 4 * Time::END.0 && (index as usize) < refused.len(), "a filter")?;
            let refused = (&refused[index as usize], Parts::NONE);
            self.fleet.edit(position, |ledger| {
                ledger.filters.insert((column, deadline), refused, &mut dropped)
            });
            self.members.columns.count_filter(column);
        }
        self.members.columns.count_dropped(&mut dropped);
        if let Some((maintenance, notices)) = image.window {
            self.windows.insert(id, Window { maintenance, notices: notices.into_iter().collect() });
        }
        Ok(())
    }

    fn restore_request(&mut self, image: RequestImage, members: &[NodeId]) -> Result<RequestId> {
        let framework = self.framework_id(&image.request.framework);
        let framework = framework.ok_or_else(|| Error::invalid("a request has no framework"))?;
        let request = Request::from(image.request);
        let ask = self.check_request(&request, true)?;
        let is_new = !self.frameworks[framework].requests.contains_key(&*request.name);
        expect(is_new && image.waiting.is_some() == (request.count > 0), "a request")?;
        let id = self.open_request(framework, NodeId::default(), request, ask);
        self.placer.requests[id].numbered = expect_count(image.numbered)?;
        if let Some((member, age, since)) = image.waiting {
            let member = pick(members, member)?;
            let is_its_own = self.subscribed_members(framework).any(|own| own == member);
            let is_new = !self.members.details[member].waiting.contains_key(&age);
            expect(is_its_own && is_new && since <= self.now, "a waiting request")?;
            let demand = &mut self.placer.requests[id];
            (demand.member, demand.age, demand.since) = (member, expect_count(age)?, since);
            self.placer.ages = self.placer.ages.max(age);
            self.set_waiting(id, true);
        }
        if let Some((agents, awaits)) = image.claim {
            let wanted = self.placer.requests[id].wanted();
            expect(self.is_waiting(id) && agents.len() as u64 <= wanted, "a claim")?;
            self.placer.claims.insert(id, Claim { agents, awaits: awaits.into_iter().collect() });
        }
        Ok(id)
    }

    fn restore_task(
        &mut self,
        image: &TaskImage,
        requests: &[RequestId],
        members: &[NodeId],
    ) -> Result<()> {
        let (request, member) = (pick(requests, image.request)?, pick(members, image.member)?);
        let (demand, position) =
            (&self.placer.requests[request], self.known_agent(image.agent)?.position);
        let numbers = demand.tasks.last().map_or(0, |last| last.0) + 1..=demand.numbered;
        let is_its_own = self.members.recipients[member].framework == demand.framework;
        let before = self.members.details[member].preemptible.range(image.leader..).next_back();
        let follows = before.is_none_or(|&other| self.placer.tasks[other].leader == image.leader);
        let is_in_gang = image.leader <= image.id && (follows || !image.preemptible);
        let is_named_once = !(image.preemptible && image.doomed);
        expect(
            is_its_own && is_in_gang && is_named_once && numbers.contains(&image.number),
            "a task",
        )?;
        let resources = self.charge(member, image.agent, &image.resources)?;

        // A task is seated as its request's next one, so the request stands in for its past self.
        let demand = &mut self.placer.requests[request];
        let present = (demand.member, demand.numbered);
        (demand.member, demand.numbered) = (member, image.number - 1);
        let id = self.seat(request, position, resources).task;
        let demand = &mut self.placer.requests[request];
        (demand.member, demand.numbered) = present;
        self.placer.tasks[id].leader = image.leader;
        self.members.details[member].preemptible.extend(image.preemptible.then_some(id));
        self.placer.doomed.extend(image.doomed.then_some(id));
        Ok(())
    }
}
