//! What the [near misses](super::near_miss) say of one batch: the only agents where victims could make room for it.

use super::claim::{Claim, Sides};
use super::near_miss::{Host, Hosts, MOST_AGENTS, NearMiss, NearMisses};
use super::rivals::Rivals;
use super::victims::Search;
use super::{Rights, VictimCache};
use crate::cluster::{Position, saturate, widen};
use crate::id::NodeId;
use crate::placement::bookings::{Budget, Moment, Precedence, Scene, Window};
use crate::placement::model::{ClassId, ClassKey, Demand, Entry};
use crate::placement::plan::{Context, Job};
use crate::resources::{Amount, UNIT};

struct Shortlist<'a> {
    miss: &'a NearMiss,
    /// What a task of the batch's main demand needs of the miss's name.
    need: Amount,
    hosts: &'a [Host],
}

impl<'a> Shortlist<'a> {
    /// The shortest that the `misses` give, if any speaks for a batch with this `claim`.
    #[inline]
    fn best(
        misses: &'a mut NearMisses,
        key: &ClassKey,
        claim: &'a Claim,
        scene: Scene<'a>,
    ) -> Option<Self> {
        let shape = &key.demands[key.main_demand()].shape;
        let of_miss = |miss: &'a NearMiss| {
            let Hosts { agents, least } = &miss.hosts;
            let need = shape.need(&miss.name).filter(|&need| saturate(need) >= *least)?;
            let hosts = &agents[..agents.partition_point(|host| host.most >= saturate(need))];
            Some(Self { miss, need, hosts })
        };
        misses.speaking_for(claim, scene).filter_map(of_miss).min_by_key(|found| found.hosts.len())
    }

    /// No more tasks of the main demand fit on its agents, whichever victims go.
    fn most_tasks(&self, scene: Scene<'_>) -> u64 {
        let on = |host: &Host| match self.need < UNIT {
            // The parts of several devices are not added up.
            true => u64::MAX,
            false => {
                let total = scene.cluster.at(host.position).total.amount(&self.miss.name);
                host.most.min(saturate(total)) / saturate(self.need)
            }
        };
        self.hosts.iter().map(on).fold(0, u64::saturating_add)
    }

    /// Whether a task of the main demand may have room on an agent, once victims have `freed` so much there.
    fn may_have_room(
        &self,
        (position, freed): (Position, u64),
        job: &Job<'_>,
        window: &Window<'_>,
        context: Context<'_>,
    ) -> bool {
        let (scene, index) = (context.scene, job.key.main_demand());
        let timed = context.caches.filter(|_| scene.bookings.has_timed_on(position));
        let lasts = || {
            timed.is_none_or(|caches| {
                let left =
                    caches.outlines().of_name(&self.miss.name, position, window, scene).least;
                left + widen(freed) >= self.need
            })
        };
        job.masks[index].get(position)
            && lasts()
            && context.may_be_cleared(position, (job, index), window)
    }

    /// Whether victims or stopping tasks may add room for a task of the main demand of a `class`.
    fn may_add_room(&self, class: ClassId, context: Context<'_>) -> bool {
        if !self.miss.has_rivals {
            return false;
        }
        let job = context.job(class, None, Budget::UNBOUNDED);
        let window = context.window(job.key, Moment::AfterVictims, Precedence::BEHIND_ALL);
        let has_room = |host| self.may_have_room(host, &job, &window, context);
        let is_any_coming = || {
            let agents = context.coming_for_a_moment((&self.miss.name, self.need), MOST_AGENTS);
            agents.is_none_or(|agents| agents.into_iter().any(|at| has_room((at, 0))))
        };
        self.hosts.iter().any(|host| has_room((host.position, host.freed))) || is_any_coming()
    }
}

/// The only `agents` where victims could make room for a batch's main demand, and for how many `tasks` at most.
pub(super) struct Near {
    agents: Vec<Position>,
    tasks: u64,
}

impl VictimCache {
    /// Where victims among some `rivals` could make room for their batch, if that is known.
    pub(super) fn near(&self, rivals: &Rivals<'_>) -> Option<Near> {
        let (mut misses, scene) = (self.near_misses.borrow_mut(), rivals.judge.scene);
        let claim = (!misses.is_empty()).then(|| rivals.claim())??;
        let shortlist = Shortlist::best(&mut misses, rivals.judge.key, &claim, scene)?;
        let agents = shortlist.hosts.iter().map(|host| host.position).collect();
        Some(Near { agents, tasks: shortlist.most_tasks(scene) })
    }

    /// Whether it is known that neither victims nor stopping tasks add any room for the main demand of a queued
    /// request. Its role `has_lower` grades or not, and it has these `sides` if it may evict by share.
    #[inline]
    pub(super) fn adds_no_room(
        &self,
        (member, entry): (NodeId, Entry),
        has_lower: bool,
        sides: impl FnOnce() -> Sides,
        context: Context<'_>,
    ) -> bool {
        let (scene, mut misses) = (context.scene, self.near_misses.borrow_mut());
        let key = scene.model.classes().key(entry.class);
        if misses.is_empty() || !key.ways.is_empty() || key.is_repair {
            return false;
        }
        let Rights { grade, by_priority, by_share, .. } =
            Rights::of(scene, scene.request(entry.request), key);
        let mut is_in_vain = |claim: Claim| {
            Shortlist::best(&mut misses, key, &claim, scene)
                .is_some_and(|shortlist| !shortlist.may_add_room(entry.class, context))
        };
        let branch = scene.fairness.tree.parent(member);
        (!(by_priority && has_lower) || is_in_vain(Claim::Priority { branch, grade }))
            && (!by_share || Claim::by_share(grade, sides()).is_none_or(is_in_vain))
    }
}

impl Search<'_> {
    /// Whether the main demand is sure to lack room, where victims could make some only `near`.
    pub fn fails_as_before(&mut self, near: &Near) -> bool {
        let index = self.job.key.main_demand();
        let Demand { tasks, shape, .. } = &self.job.key.demands[index];
        let mut without_victims = self.tasks_with_room_now();
        for position in self.agents_with_room_coming(index) {
            let coming = shape.capacity(&self.trial.room(position), self.reserved_to());
            without_victims = without_victims.saturating_add(coming);
            if without_victims >= *tasks {
                return false;
            }
        }
        // The victims for one task or part may leave room for another, so agents are tried only for the first.
        let is_first_task = without_victims == 0 && self.job.key.demands.len() == 1;
        without_victims.saturating_add(near.tasks) < *tasks
            || (is_first_task
                && near.agents.iter().all(|&at| {
                    self.least_harm_on(at, index).is_none() || self.clear(at, index).is_none()
                }))
    }
}
