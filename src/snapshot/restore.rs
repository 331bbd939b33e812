//! Builds an allocator from a snapshot's body, trusting nothing in it.

use super::body::{Body, SavedAgent, SavedFramework, SavedMember};
use crate::cluster::OpenOffer;
use crate::error::{Result, expect, expect_count, pick};
use crate::fairness::Sign;
use crate::id::{AgentId, NodeId, SLOTS};
use crate::offers::{Closed, SavedFilter};
use crate::placement::saved::{self, Saved, Surroundings};
use crate::resources::{Name, Pieces};
use crate::time::Time;
use crate::{AgentSpec, Allocator, Counters, Limits, Offer, Resources};

pub(super) fn restore(body: Body, shards: usize) -> Result<Allocator> {
    body.config.check()?;
    let mut this = Allocator::new(body.config.shards(shards));
    expect(body.now <= Time::END, "the clock")?;
    body.counters
        .iter()
        .chain(&body.serials)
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
    ] = body.counters;
    let counters = Counters {
        rounds,
        offers_made,
        offers_accepted,
        offers_declined,
        offers_filtered,
        offers_rescinded,
        tasks_placed,
        tasks_preempted,
        ..Counters::default()
    };
    this.rounds = rounds;
    this.offers.restore_counters(counters);
    body.allowlist.into_iter().try_for_each(|hostnames| this.set_allowlist(hostnames))?;
    body.weights.into_iter().try_for_each(|(role, weight)| this.set_weight(role, weight))?;
    body.orderings
        .into_iter()
        .try_for_each(|(role, ordering)| this.set_ordering(role, ordering))?;
    body.quotas.into_iter().try_for_each(|(role, quota)| this.set_quota(role, quota))?;

    let live = [body.agents.len(), body.frameworks.len(), body.tasks.len()];
    let [agent_slots, framework_slots, task_slots] =
        std::array::from_fn(|table| (live[table] + body.gaps[table].len()).min(SLOTS));
    for framework in body.frameworks {
        expect((this.cluster.now()..=body.now).contains(&framework.added), "a framework's time")?;
        this.fairness.frameworks.aim_at(framework.id, framework_slots)?;
        restore_framework(&mut this, framework)?;
    }
    this.fairness.frameworks.resume(body.serials[1]);
    this.cluster.advance_to(body.now);
    this.fairness.tree.advance_to(body.now);
    let members: Vec<_> =
        body.members.iter().map(|m| restore_member(&mut this, m)).collect::<Result<_>>()?;
    for (role, (grants, dot_grants)) in body.grants {
        let tree = &mut this.fairness.tree;
        let own = tree.node_of(&role).map(|node| (node, grants));
        for (node, grants) in own.into_iter().chain(tree.dot_of(&role).zip(dot_grants)) {
            tree.restore_grants(node, expect_count(grants)?);
        }
    }
    for agent in &body.agents {
        this.cluster.table_mut().aim_at(agent.id, agent_slots)?;
        restore_agent(&mut this, agent)?;
    }
    this.cluster.table_mut().resume(body.serials[0]);
    body.agents.into_iter().try_for_each(|agent| restore_offers_on(&mut this, agent, &members))?;
    let saved = Saved {
        requests: body.requests,
        tasks: body.tasks,
        hold: body.hold,
        extras: body.placement,
    };
    let around =
        Surroundings { members: &members, task_slots, task_serial: body.serials[2], counters };
    saved::restore(this.writer(), saved, &around)?;
    body.evictions.into_iter().for_each(|eviction| this.writer().remember(eviction));
    for (role, lines) in body.meters {
        for (name, accrued) in lines {
            this.fairness.meters.add(role.clone(), &Name::new(&name)?, accrued);
        }
    }
    for (role, time) in body.past_roles {
        this.fairness.meters.restore_stop(&role, time.min(this.cluster.now()));
    }
    this.fairness.restore_pasts(body.pasts)?;
    let mut pasts =
        members.iter().zip(body.members).filter_map(|(&member, saved)| Some((member, saved.past?)));
    pasts.try_for_each(|(member, past)| this.fairness.restore_past(member, past))?;
    let rescinded = body.rescinded.into_iter().map(|(id, framework, role, agent, pieces)| Offer {
        id,
        framework,
        role,
        agent,
        resources: pieces.sum(),
    });
    this.offers.restore_rescinded(rescinded.collect());
    members.into_iter().for_each(|member| this.remove_if_idle(member));
    this.recorder.revision += 1;
    Ok(this)
}

fn restore_framework(this: &mut Allocator, saved: SavedFramework) -> Result<()> {
    this.cluster.advance_to(saved.added);
    let id = this.add_framework_at_any_cost(saved.spec)?;
    if !saved.active {
        this.deactivate_framework(id)?;
    }
    saved.spent.iter().try_for_each(|entry| expect_count(entry.1).map(drop))?;
    this.writer().restore_ended_requests(id, saved.spent);
    this.offers.restore_closed(
        id,
        Closed { offers: expect_count(saved.closed_offers)?, micros: saved.held_micros },
    );
    Ok(())
}

fn restore_member(this: &mut Allocator, saved: &SavedMember) -> Result<NodeId> {
    this.fairness.framework(saved.framework)?;
    expect(this.fairness.tree.len() < 2 * Limits::MEMBERS, "the number of members")?;
    let member = this.join(saved.framework, &saved.role);
    match saved.suppressed {
        true => this.offers.suppress(member, &mut this.fairness),
        false => this.offers.revive(member, &mut this.cluster, &mut this.fairness),
    }
    this.fairness.tree.restore_grants(member, expect_count(saved.grants)?);
    Ok(member)
}

fn restore_agent(this: &mut Allocator, saved: &SavedAgent) -> Result<()> {
    let spec =
        AgentSpec::new(&saved.name, saved.total.clone()).attributes(saved.attributes.clone());
    let (region, zone) = (saved.region.clone(), saved.zone.clone());
    let hostname = Some(saved.hostname.clone()).filter(|hostname| *hostname != saved.name);
    let taints = saved.taints.names().to_vec();
    let id = this.add_agent(AgentSpec {
        hostname,
        region,
        zone,
        taints,
        ..spec.groups(saved.groups.clone())
    })?;
    if saved.active { Ok(()) } else { this.deactivate_agent(id) }
}

fn charge(
    this: &mut Allocator,
    member: NodeId,
    agent: AgentId,
    pieces: &Pieces,
) -> Result<Resources> {
    let resources = pieces.sum();
    this.fairness.add_names_of_holding(&resources)?;
    this.fairness.charge(member, agent, &resources, Sign::Plus);
    Ok(resources)
}

/// Restores what is accepted, offered and filtered on an agent, and its maintenance.
fn restore_offers_on(this: &mut Allocator, saved: SavedAgent, members: &[NodeId]) -> Result<()> {
    let id = saved.id;
    for (member, pieces) in &saved.running {
        let member = pick(members, *member)?;
        expect(this.offers.accepted(member, id).is_none(), "a holding")?;
        let resources = charge(this, member, id, pieces)?;
        this.offers.add_holding(member, id, &resources);
        this.cluster.take_from_ledger(this.cluster[id].position, &resources.into());
    }
    for &(offer, member, round, made, ref pieces) in &saved.offers {
        expect(round <= this.rounds, "an offer's round")?;
        let member = pick(members, member)?;
        let resources = charge(this, member, id, pieces)?;
        this.offers.restore_offer(
            id,
            OpenOffer::new(offer, member, round, made),
            resources,
            &mut this.cluster,
        )?;
    }
    let filter = |(member, deadline, index): (u32, Time, u32)| {
        Ok(SavedFilter {
            member: pick(members, member as usize)?,
            deadline,
            refused: index as usize,
        })
    };
    let filters = saved.filters.into_iter().map(filter).collect::<Result<_>>()?;
    let refused = saved.refused.iter().map(Pieces::sum).collect();
    this.offers.restore_filters(id, (filters, refused), &mut this.cluster)?;
    if let Some((maintenance, notices)) = saved.window {
        this.set_maintenance(id, Some(maintenance))?;
        this.offers.restore_notices(id, notices);
    }
    Ok(())
}
