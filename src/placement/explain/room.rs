//! Why a batch has no room. This visits every agent.

use super::kept_for;
use crate::cluster::{Admission, Cluster, Position, Room};
use crate::id::NodeId;
use crate::placement::bookings::{Moment, Scene, Spent};
use crate::placement::model::usable;
use crate::placement::plan::{Finder, Job, Rejection, Trial, count_room};
use crate::resources::{Amount, Name, Type, UNIT};
use crate::{Quantity, Reason};

/// What keeps one task of a demand off each agent. An agent counts under one cause at most.
#[derive(Default)]
struct Census {
    /// These agents would have room but for the cause.
    kept: Vec<Position>,
    maintenance: usize,
    own_offers: usize,
    max_per_agent: usize,
    reservation: usize,
    unavailable: usize,
    ruled_out: Vec<Position>,
    /// These are usable and admitted, and lack room.
    short: Vec<Position>,
    /// For each name: how many of those lack it, and the sum and the greatest of what is free.
    by_name: Vec<(usize, Amount, Amount)>,
    in_maintenance: usize,
    admitted: usize,
    admitted_and_usable: usize,
}

impl Census {
    /// Whether the agents that lack room all have `name` as a set, if they have it at all.
    fn has_devices_of(&self, name: &Name, cluster: &Cluster) -> bool {
        let mut items = self.short.iter().flat_map(|&position| &cluster.at(position).total);
        items.all(|item| item.kind.name != *name || item.value.type_of() == Type::Set)
    }
}

/// The reasons, the nearest to being lifted first, and the agents that only lack room.
pub fn why_no_room(
    scene: Scene<'_>,
    trial: &Trial<'_>,
    job: &Job<'_>,
    rejection: Rejection,
) -> (Vec<Reason>, Vec<Position>) {
    if scene.cluster.table().len() == 0 {
        return (vec![Reason::NoAgents], Vec::new());
    }
    let (Rejection::NoRoom { demand: index, room } | Rejection::NoDomain { demand: index, room }) =
        rejection
    else {
        return Default::default();
    };
    let (demand, census) = (&job.key.demands[index], take_census(scene, trial, job, index));
    let part = job.request.and_then(|r| r.progress().spec.parts[demand.part].name.as_ref());
    let mut reasons = Vec::from_iter(part.map(|part| Reason::Part { part: part.to_string() }));
    match (rejection, job.key.topology) {
        _ if job.key.demands.len() > 1 && count_room(trial, job).is_ok() => {
            reasons = vec![Reason::PartsConflict {}]
        }
        (Rejection::NoDomain { .. }, Some(levels)) => {
            let level = scene.model.levels()[levels.required.saturating_sub(1)].clone();
            reasons.push(Reason::Domain { level, wanted: demand.tasks, room });
        }
        _ if room > 0 => reasons.push(Reason::Gang { wanted: demand.tasks, room }),
        _ => {}
    }
    reasons.extend(kept_for(scene, &census.kept, trial.window().precedence.own));
    let count = |agents, reason: fn(usize) -> Reason| (agents > 0).then(|| reason(agents));
    let maintenance =
        if census.admitted_and_usable == 0 { census.in_maintenance } else { census.maintenance };
    reasons.extend(count(maintenance, |agents| Reason::Maintenance { agents }));
    reasons.extend(count(census.own_offers, |agents| Reason::OwnOffers { agents }));
    reasons.extend(count(census.max_per_agent, |agents| Reason::MaxPerAgent { agents }));
    reasons.extend(count(census.reservation, |agents| Reason::Reservation { agents }));

    // A name that every agent lacks makes the other names no obstacle.
    let mut names: Vec<_> = demand.shape.needs.iter().zip(&census.by_name).collect();
    let one_suffices = names.iter().any(|(_, figures)| figures.0 == census.short.len());
    names
        .retain(|(_, figures)| figures.0 > 0 && (!one_suffices || figures.0 == census.short.len()));
    names.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.0));
    for ((name, need), &(agents, sum, most)) in names {
        let [wanted, free, most] = [*need, sum, most].map(Quantity::saturating);
        let resource = name.to_string();
        let is_uneven = *need > UNIT && need % UNIT != 0 && most >= wanted;
        reasons.push(match is_uneven && census.has_devices_of(name, scene.cluster) {
            true => Reason::NotWholeDevices { agents, resource, wanted },
            false => Reason::TooLittle { agents, resource, wanted, free, most },
        });
    }
    let is_all_closed = census.admitted_and_usable == 0;
    let unavailable =
        if is_all_closed { census.admitted - census.in_maintenance } else { census.unavailable };
    reasons.extend(count(unavailable, |agents| Reason::Unavailable { agents }));
    let ruled_out =
        if census.admitted == 0 { scene.cluster.positions().collect() } else { census.ruled_out };
    reasons.extend(why_ruled_out(scene, &ruled_out, &demand.admission));
    (reasons, census.short)
}

/// Names the constraint, if the same one fails on all of the agents that fail any.
fn why_ruled_out(scene: Scene<'_>, agents: &[Position], admission: &Admission) -> Vec<Reason> {
    let agents = agents.iter().map(|&position| scene.cluster.at(position));
    let (others, failed): (Vec<_>, Vec<_>) = agents.partition(|agent| admission.is_met_by(agent));
    // This explains one model, so the agents of other models are no reason.
    let others = Vec::from_iter(others.into_iter().filter(|agent| admission.has_models_of(agent)));
    let taints: Vec<_> = others.iter().filter_map(|agent| admission.untolerated(agent)).collect();
    let mut failing = failed.iter().map(|agent| {
        let unmet =
            admission.constraints.iter().find(|all| !all.admit(&agent.facts, admission.scalars));
        unmet?.first_failing(&agent.facts, admission.scalars)
    });
    let constraint = failing.next().map(|first| Reason::Constraint {
        agents: failed.len(),
        failing: first.filter(|_| failing.all(|other| other == first)).map(ToString::to_string),
    });
    let taint =
        taints.first().map(|&taint| Reason::Taint { agents: taints.len(), taint: taint.clone() });
    let outside = others.len() - taints.len();
    let outside = (outside > 0).then_some(Reason::OutsideTopology { agents: outside });
    [taint, outside, constraint].into_iter().flatten().collect()
}

fn take_census(scene: Scene<'_>, trial: &Trial<'_>, job: &Job<'_>, index: usize) -> Census {
    let (Scene { cluster, fairness, .. }, spent) = (scene, Spent::new());
    let (shape, role) = (&job.key.demands[index].shape, job.key.reserved_to.as_ref());
    let mut census = Census { by_name: vec![(0, 0, 0); shape.needs.len()], ..Census::default() };
    let Some(finder) = Finder::new(trial, job, index, &spent) else { return census };
    let has_room = |room: &Room| shape.capacity(room, role) > 0;
    let is_now = trial.window().start == Moment::Now;
    for position in cluster.positions() {
        let room = if is_now { cluster.room(position) } else { trial.room(position).into_owned() };
        let (is_admitted, is_usable) =
            (job.masks[index].get(position), !is_now || cluster.masks.usable.get(position));
        census.admitted += usize::from(is_admitted);
        census.in_maintenance +=
            usize::from(is_admitted && !is_usable && cluster.masks.open.get(position));
        census.admitted_and_usable += usize::from(is_admitted && is_usable);
        let with_own_offers = || {
            let (ledger, mut room) = (cluster.pages.ledger(position), room.clone());
            let is_own = |member: NodeId| {
                job.request.is_some_and(|r| r.framework == fairness.members[member].framework)
            };
            let own = ledger.offers.iter().filter(|open| is_now && is_own(open.member));
            own.for_each(|open| room.free.add(&ledger.offered(open)));
            room
        };
        let is_short = |(name, need): &(_, Amount)| {
            let anyone = room.measure(name).0;
            shape.missing(name, &room, role) > 0
                && (anyone < *need || anyone == usable(name, &room, role))
        };
        match (is_admitted, is_usable, has_room(&room)) {
            (false, true, true) => census.ruled_out.push(position),
            (true, false, _) if cluster.masks.open.get(position) => {
                census.maintenance += usize::from(has_room(&room))
            }
            (true, false, true) => census.unavailable += 1,
            (false, ..) | (_, false, _) => {}
            (.., true) if trial.meets_maintenance(position) => census.maintenance += 1,
            (.., true) if finder.allowed_on(position) == 0 => census.max_per_agent += 1,
            (.., true) if !has_room(&trial.room(position)) => census.kept.push(position),
            (.., true) => {}
            _ if has_room(&with_own_offers()) => census.own_offers += 1,
            _ if !shape.needs.iter().any(is_short) => census.reservation += 1,
            _ => {
                census.short.push(position);
                for (need, figures) in shape.needs.iter().zip(&mut census.by_name) {
                    figures.0 += usize::from(is_short(need));
                    let free = usable(&need.0, &room, role);
                    (figures.1, figures.2) = (figures.1 + free, figures.2.max(free));
                }
            }
        }
    }
    census
}
