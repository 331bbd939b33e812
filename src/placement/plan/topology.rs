//! Gangs that must, or would like to, lie in few domains of the topology.
//!
//! A gang of one shape is placed by counting alone. It takes as few domains as can be, level by
//! level from the widest down to the one that it prefers, and of such choices the tightest.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::domains::{DomainCounts, domain_counts};
use super::gang_room::{GangRoom, wanted};
use super::sums::keep_large_enough;
use super::{Finder, Job, Planner, Rejection, SearchCache, Trial};
use crate::cluster::{Bits, EVERYTHING, GroupId, Groups, Position};
use crate::placement::bookings::{Scene, Spent};
use crate::placement::model::{Assignment, Depths, Plan};

/// A gang of several parts is tried in so many domains of each level that is only preferred.
const TRIES: usize = 16;

/// An agent of the running gang that the batch joins, if it joins one.
fn anchor(scene: Scene<'_>, job: &Job<'_>) -> Option<Position> {
    scene.anchor(job.request?, job.key)
}

/// The domains of the required level that the batch may lie in.
pub fn allowed_domains(scene: Scene<'_>, job: &Job<'_>, groups: &Groups) -> Vec<GroupId> {
    let depth = job.key.topology.map_or(0, |levels| levels.required);
    match anchor(scene, job) {
        Some(anchor) => vec![groups.ancestor(anchor, depth)],
        None => domains_at(depth, job, groups),
    }
}

/// The domains at a depth, apart from those with no agent that the job may look at.
pub fn domains_at(depth: usize, job: &Job<'_>, groups: &Groups) -> Vec<GroupId> {
    let all = groups.at_depth(depth);
    let Some(agents) = job.only_on.filter(|agents| agents.count() < all.len()) else {
        return all.to_vec();
    };
    let mut domains =
        Vec::from_iter(agents.iter().map(|position| groups.ancestor(position, depth)));
    domains.sort_unstable();
    domains.dedup();
    domains
}

/// Whether some domain that a gang of several parts may lie in has enough free in all. It errs toward yes.
pub fn may_be_large_enough(trial: &Trial<'_>, job: &Job<'_>) -> bool {
    if job.key.demands.len() == 1 || job.key.topology.is_none() {
        return true;
    }
    let groups = trial.scene.domains();
    let mut domains = allowed_domains(trial.scene, job, &groups);
    keep_large_enough(&mut domains, trial, job, &groups);
    !domains.is_empty()
}

/// How far the searches for the tasks that join a gang have come.
#[derive(Clone, Default)]
pub(super) struct Beside {
    /// The domain of the gang's first task, once that has turned out to have no room.
    full: Option<GroupId>,
    /// The domain that the last task went to, with its agents.
    domain: Option<(GroupId, Option<Bits>)>,
    search: SearchCache,
}

/// One more task of a running gang goes beside the gang's first task or its newest, if there is room in
/// the domain of the level that it prefers. That takes no count of the other domains.
#[inline(never)]
pub(super) fn plan_beside_its_gang(
    trial: &mut Trial<'_>,
    job: &Job<'_>,
    levels: Depths,
    last: &mut Beside,
) -> Option<Plan> {
    let (scene, groups) = (trial.scene, trial.scene.domains());
    let (first, gang) =
        (anchor(scene, job)?, scene.model.tasks().gang(job.request?.gang_to_join()?));
    let is_inside = |&at: &Position| {
        groups.ancestor(at, levels.required) == groups.ancestor(first, levels.required)
    };
    let newest = gang.newest().map(|task| scene.position_of(task)).filter(is_inside);
    for host in [first].into_iter().chain(newest) {
        let domain = groups.ancestor(host, levels.preferred);
        if last.full == Some(domain) {
            continue;
        }
        let agents = match &last.domain {
            Some((known, agents)) if *known == domain => agents,
            _ => {
                last.search = SearchCache::default();
                &last.domain.insert((domain, agents_in(domain, &groups, job))).1
            }
        };
        let job = Job { only_on: agents.as_ref(), ..job.clone() };
        if let Some((position, allotment)) =
            Finder::choose_once(trial, &job, (0, &Spent::new()), &mut last.search)
        {
            let part = job.key.demands[0].part;
            return Some(Plan::from_buf([Assignment { position, part, allotment }]));
        }
        last.domain = None;
        if host == first {
            last.full = Some(domain);
        }
    }
    None
}

/// How many tasks go in each of some domains of the preferred level.
#[derive(Default)]
struct Split {
    tasks: SmallVec<[(GroupId, u64); 8]>,
    /// How many domains it uses at each level below the one that was split.
    spans: SmallVec<[u32; 4]>,
}

impl Split {
    /// Keeps so many of its tasks, in the domains that have the most.
    fn cut_to(mut self, mut left: u64) -> Self {
        if self.tasks.iter().map(|leaf| leaf.1).sum::<u64>() > left {
            self.tasks.sort_by_key(|leaf| Reverse(leaf.1));
            for (_, tasks) in &mut self.tasks {
                *tasks = left.min(*tasks);
                left -= *tasks;
            }
        }
        self
    }
}

/// Chooses domains for one demand from its counts.
struct Splitter<'a> {
    groups: &'a Groups,
    counts: &'a DomainCounts,
    preferred: usize,
}

impl Splitter<'_> {
    /// Of the `domains` that can take all the tasks, the one in which they span the fewest, and
    /// then the tightest.
    fn best_of(&self, domains: impl Iterator<Item = GroupId>, tasks: u64) -> Option<Split> {
        let roomy = domains
            .map(|domain| (domain, self.counts.of(domain)))
            .filter(|domain| domain.1 >= tasks);
        let mut roomy = roomy
            .map(|(domain, count)| (count, self.groups.get(domain).first(), domain))
            .peekable();
        if self.groups.get(roomy.peek()?.2).depth >= self.preferred {
            return roomy.min().map(|(.., domain)| self.split(domain, tasks));
        }
        let mut roomy = Vec::from_iter(roomy);
        roomy.sort_unstable();
        let mut best = None::<(Split, u64)>;
        for (count, _, domain) in roomy {
            let is_unbeatable = |(split, room): &(Split, u64)| {
                split.tasks.len() == 1 && *room <= self.least_within(domain, count).max(tasks)
            };
            if !best.as_ref().is_some_and(is_unbeatable) {
                let split = self.split(domain, tasks);
                let room = split.tasks.iter().map(|leaf| self.counts.of(leaf.0)).sum();
                if best.as_ref().is_none_or(|best| (&split.spans, room) < (&best.0.spans, best.1)) {
                    best = Some((split, room));
                }
            }
        }
        best.map(|best| best.0)
    }

    /// A lower bound on the room in each rack, say, of a block that has room for `count` tasks. It is close in a
    /// block that is nearly idle, whose racks then need no count.
    fn least_within(&self, domain: GroupId, count: u64) -> u64 {
        let group = self.groups.get(domain);
        let most = self.counts.most_on_an_agent().filter(|_| group.depth + 1 == self.preferred);
        let Some(most) = most else { return 0 };
        let sizes = group.children.iter().map(|&child| self.groups.get(child).size);
        let smallest = sizes.filter(|&size| size > 0).min().unwrap_or(0);
        count.saturating_sub(most * (group.size - smallest) as u64)
    }

    /// The domain must have room for the tasks.
    fn split(&self, domain: GroupId, tasks: u64) -> Split {
        let group = self.groups.get(domain);
        if group.depth >= self.preferred {
            return Split { tasks: smallvec::smallvec![(domain, tasks)], spans: SmallVec::new() };
        }
        let first = |child: GroupId| self.groups.get(child).first();
        let rooms = group.children.iter().map(|&child| (self.counts.of(child), child));
        let tighter = |a: &(u64, GroupId), b: &(u64, GroupId)| {
            a.0.cmp(&b.0).then_with(|| first(a.1).cmp(&first(b.1)))
        };
        // Most gangs fit in one child, which takes no sorting.
        if group.depth + 1 == self.preferred
            && let Some((_, only)) = rooms.clone().filter(|child| child.0 >= tasks).min_by(tighter)
        {
            return Split {
                tasks: smallvec::smallvec![(only, tasks)],
                spans: smallvec::smallvec![1],
            };
        }
        let mut children: SmallVec<[(u64, GroupId); 32]> = SmallVec::new();
        children.extend(rooms.filter(|child| child.0 > 0));
        if group.depth + 1 == self.preferred {
            children.sort_unstable_by(tighter);
            return fewest_and_tightest(&mut children, tasks);
        }
        // Above the preferred level the largest domains are filled, until one can take the rest.
        children.sort_unstable_by_key(|&(room, child)| (Reverse(room), first(child)));
        let (mut whole, mut left) = (Split::default(), tasks);
        whole.spans.resize(self.preferred - group.depth, 0);
        for (at, &(room, child)) in children.iter().enumerate() {
            let last =
                (room >= left).then(|| self.best_of(children[at..].iter().map(|c| c.1), left));
            let part = last.flatten().unwrap_or_else(|| self.split(child, room));
            whole.tasks.extend(part.tasks);
            whole.spans[0] += 1;
            whole.spans[1..].iter_mut().zip(part.spans).for_each(|(sum, spans)| *sum += spans);
            left = left.saturating_sub(room);
            if left == 0 {
                break;
            }
        }
        whole
    }
}

/// The fewest of the domains, which come smallest first, that hold the tasks. Each is the smallest
/// with which the largest others would still suffice, so that large domains stay whole.
fn fewest_and_tightest(domains: &mut [(u64, GroupId)], tasks: u64) -> Split {
    let (mut fewest, mut largest) = (0, 0);
    while largest < tasks {
        fewest += 1;
        largest += domains[domains.len() - fewest].0;
    }
    let (mut split, mut left, mut from) = (Split::default(), tasks, 0);
    for others in (0..fewest).rev() {
        largest -= domains[domains.len() - 1 - others].0;
        from += domains[from..].partition_point(|domain| domain.0 + largest < left);
        let (room, domain) = domains[from];
        split.tasks.push((domain, room.min(left)));
        (left, from) = (left.saturating_sub(room), from + 1);
    }
    split.spans.push(fewest as u32);
    split
}

/// The agents of a domain that the job may look at.
fn agents_in(domain: GroupId, groups: &Groups, job: &Job<'_>) -> Option<Bits> {
    if domain == EVERYTHING {
        return job.only_on.cloned();
    }
    let mut agents = groups.get(domain).agents.to_bits();
    if let Some(only_on) = job.only_on {
        agents.retain_all(only_on);
    }
    Some(agents)
}

/// Fails unless some domain of the required level has room for each demand by itself.
pub(super) fn count_room_in_domains(trial: &Trial<'_>, job: &Job<'_>) -> Result<(), Rejection> {
    GangRoom::of(trial, job, &trial.scene.domains()).map(drop)
}

/// Plans a batch that names a level.
pub(super) fn plan_in_domains(
    trial: &mut Trial<'_>,
    job: &Job<'_>,
    levels: Depths,
) -> Result<Plan, Rejection> {
    let (scene, groups) = (trial.scene, trial.scene.domains());
    let mut plan = match (anchor(scene, job), &job.key.demands[..]) {
        (None, [only]) if !job.budget.depends_on_agent => {
            let GangRoom { counts, domains, .. } = GangRoom::of(trial, job, &groups)?;
            let splitter =
                Splitter { groups: &groups, counts: &counts, preferred: levels.preferred };
            let domains = || domains.iter().copied();
            let most = || domains().map(|domain| counts.of(domain)).max().unwrap_or(0);
            let tasks = match wanted(job, only) {
                wanted if wanted > only.tasks => wanted.min(most()).max(only.tasks),
                _ => only.tasks,
            };
            let split = splitter.best_of(domains(), tasks).map(|split| split.cut_to(only.tasks));
            let mut planner = Planner::new(job);
            planner.place_split(trial, job, 0, (split, &groups))?;
            planner.plan
        }
        (anchor, _) => plan_by_trying(trial, job, (levels, &groups), anchor)?,
    };
    let place_in_tree = |position| {
        let mut firsts: SmallVec<[_; 4]> =
            groups.path(position).map(|group| groups.get(group).first()).collect();
        firsts.reverse();
        (firsts, position)
    };
    plan.sort_by_cached_key(|task| (task.part, place_in_tree(task.position)));
    Ok(plan)
}

/// The domains at a depth that a batch tries which joins the gang at `anchor`. A repair tries all that
/// the gang lies in, within its required one.
fn domains_around(
    anchor: Position,
    depth: usize,
    trial: &Trial<'_>,
    job: &Job<'_>,
    groups: &Groups,
) -> Vec<GroupId> {
    let (scene, required) = (trial.scene, job.key.topology.map_or(0, |levels| levels.required));
    let repair = job.request.and_then(|request| request.progress().repair);
    let tasks = repair.into_iter().flat_map(|repair| scene.model.tasks().gang(repair.gang).tasks());
    let hosts = tasks.map(|task| scene.position_of(task)).chain([anchor]);
    let within =
        hosts.filter(|&at| groups.ancestor(at, required) == groups.ancestor(anchor, required));
    let mut domains = Vec::from_iter(within.map(|at| groups.ancestor(at, depth)));
    domains.sort_unstable();
    domains.dedup();
    domains
}

/// Tries whole domains, from the preferred level up to the required one and the tightest first.
/// A task that joins a running gang tries only the domains around `anchor`.
fn plan_by_trying(
    trial: &Trial<'_>,
    job: &Job<'_>,
    (levels, groups): (Depths, &Groups),
    anchor: Option<Position>,
) -> Result<Plan, Rejection> {
    let demands = &job.key.demands;
    let mut room = GangRoom::of(trial, job, groups)?;
    let mut rejection = Rejection::NoDomain { demand: 0, room: 0 };
    for depth in (levels.required..=levels.preferred).rev() {
        let mut domains = match anchor {
            _ if depth == levels.required => std::mem::take(&mut room.domains),
            Some(at) => domains_around(at, depth, trial, job, groups),
            None => domains_at(depth, job, groups),
        };
        if demands.len() > 1 {
            keep_large_enough(&mut domains, trial, job, groups);
        }
        let domains = room.rank(&domains, trial, job, groups);
        for domain in
            domains.into_iter().take(if depth == levels.required { usize::MAX } else { TRIES })
        {
            let agents = agents_in(domain, groups, job);
            let job = Job { only_on: agents.as_ref(), ..job.clone() };
            let place = |planner: &mut Planner, trial: &mut Trial<'_>, index: usize| {
                let counts = domain_counts(trial, &job, index, groups);
                let splitter = Splitter { groups, counts: &counts, preferred: levels.preferred };
                let split = splitter.best_of([domain].into_iter(), demands[index].tasks);
                planner.place_split(trial, &job, index, (split, groups))
            };
            match super::parts::plan_parts(trial, &job, place) {
                Ok(plan) => return Ok(plan),
                Err(why) => rejection = why,
            }
        }
    }
    Err(rejection)
}

impl Planner {
    fn place_split(
        &mut self,
        trial: &mut Trial<'_>,
        job: &Job<'_>,
        index: usize,
        (split, groups): (Option<Split>, &Groups),
    ) -> Result<(), Rejection> {
        for (domain, tasks) in split.ok_or(Rejection::NoRoom { demand: index, room: 0 })?.tasks {
            let agents = agents_in(domain, groups, job);
            let job = Job { only_on: agents.as_ref(), ..job.clone() };
            self.place(trial, &job, (index, tasks), &mut SearchCache::default())?;
        }
        Ok(())
    }
}
