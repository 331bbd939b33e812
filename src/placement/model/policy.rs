//! Changes of policy: how long tasks are protected, other settings, and roles that move.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Model, Spec, Standing, Waiting, World};
use crate::error::{Quoted, Result};
use crate::fairness::{Fairness, ROOT, Sign};
use crate::id::{NodeId, RequestId};
use crate::{Config, Role};

/// The requests whose levels lie at other depths under new settings, as they will be.
pub struct Respecified(Vec<(RequestId, Arc<Spec>)>);

impl Model {
    /// The roles that have a `min_runtime` of their own.
    pub fn min_runtimes(&self) -> &BTreeMap<Role, Duration> {
        &self.min_runtimes
    }

    pub(super) fn min_runtime_in(&self, role: &Role) -> Duration {
        let nearest = role.lineage().find_map(|role| self.min_runtimes.get(role));
        nearest.copied().unwrap_or(self.config.min_runtime)
    }

    pub fn set_min_runtime(&mut self, role: Role, time: Option<Duration>, fairness: &Fairness) {
        let node = fairness.tree.node_of(&role);
        let old = match time {
            Some(time) => self.min_runtimes.insert(role, time),
            None => self.min_runtimes.remove(&role),
        };
        if old != time {
            self.follow_policy();
            let members = node.map(|node| fairness.tree.members_beneath(node)).unwrap_or_default();
            self.follow_min_runtimes(members, fairness);
        }
    }

    fn follow_min_runtimes(&mut self, members: Vec<NodeId>, fairness: &Fairness) {
        let times = members.into_iter().map(|m| (m, self.min_runtime_in(fairness.tree.role(m))));
        let changed =
            times.filter(|&(member, time)| self.tasks.evictable.min_runtimes[member] != time);
        let (members, times): (Vec<_>, Vec<_>) = changed.unzip();
        self.tasks.rerank(&members, |index| {
            members.iter().zip(times).for_each(|(&member, time)| index.min_runtimes[member] = time)
        });
    }

    /// Fails if a waiting request names a level that `config` lacks. One that only runs forgets it.
    pub fn respecify(&self, config: &Config) -> Result<Respecified> {
        let (levels, mut specs) = (config.levels(), Vec::new());
        for (id, request) in self.requests.table.iter().filter(|_| levels != self.levels) {
            let Some(spec) = request.spec().filter(|spec| spec.topology.is_some()) else {
                continue;
            };
            let mut fields = spec.request.clone();
            if request.waiting.is_none() {
                fields.topology = fields.topology.within(&levels);
            }
            let spec = Spec::new(fields, config);
            let spec = spec
                .map_err(|error| error.within(format_args!("request {}", Quoted(&request.name))))?;
            specs.push((id, Arc::new(spec)));
        }
        Ok(Respecified(specs))
    }

    /// Takes on other settings, which the layers below have already.
    pub fn configure(
        &mut self,
        config: &Config,
        Respecified(specs): Respecified,
        world: &mut World<'_>,
    ) {
        let (was_preempting, had_levels) =
            (self.config.preemption, std::mem::replace(&mut self.levels, config.levels()));
        // Only these settings decide a request's class, or when it has waited long enough.
        let read = |config: &Config| {
            (
                config.preemption,
                config.evict_for.clone(),
                config.share_after,
                config.hold_after,
                config.bookings,
            )
        };
        let is_reclassified = read(config) != read(&self.config) || had_levels != self.levels;
        self.with_requests_lifted(
            |_| is_reclassified,
            world,
            |this| {
                this.config = config.clone();
                specs.into_iter().for_each(|(id, spec)| this.requests[id].set_spec(spec));
            },
        );
        self.follow_policy();
        self.follow_min_runtimes(world.fairness.tree.members_beneath(ROOT), world.fairness);
        let tasks = self.tasks.table.iter().filter(|(_, task)| task.is_preemptible);
        for id in Vec::from_iter(tasks.filter(|_| was_preempting != config.preemption).map(|t| t.0))
        {
            self.follow_standing(id, world);
        }
        for id in Vec::from_iter(self.tasks.gangs.iter().map(|(id, _)| id)) {
            let gang = &mut self.tasks.gangs[id];
            gang.topology = std::mem::take(&mut gang.topology).within(&self.levels);
        }
    }

    /// Follows the move of a role, which `fairness` has made already.
    pub fn follow_move(&mut self, from: &Role, to: &Role, world: &mut World<'_>) {
        let min_runtimes = std::mem::take(&mut self.min_runtimes).into_iter();
        self.min_runtimes = min_runtimes.map(|(role, time)| (role.moved(from, to), time)).collect();
        self.by_role =
            self.by_role.drain().map(|(role, all)| (role.moved(from, to), all)).collect();
        self.tasks.follow_move(from, to);
        let tree = &world.fairness.tree;
        let members = tree.node_of(to).map(|node| tree.members_beneath(node)).unwrap_or_default();
        let moved = rustc_hash::FxHashSet::from_iter(members.iter().copied());
        self.with_requests_lifted(
            |waiting| moved.contains(&waiting.member),
            world,
            |this| {
                for id in Vec::from_iter(this.requests.table.iter().map(|(id, _)| id)) {
                    let spec = this.requests[id].spec();
                    let role =
                        spec.and_then(|spec| spec.request.role.as_ref()?.parse::<Role>().ok());
                    if let Some((spec, role)) =
                        spec.zip(role).filter(|(_, role)| role.is_within(from))
                    {
                        let spec = spec.in_role(&role.moved(from, to));
                        this.requests[id].set_spec(spec);
                    }
                }
            },
        );
        self.follow_policy();
        self.follow_min_runtimes(members, world.fairness);
    }

    /// Takes some waiting requests out of the queues, makes a change, and gives them their classes anew.
    fn with_requests_lifted(
        &mut self,
        is_lifted: impl Fn(&Waiting) -> bool,
        world: &mut World<'_>,
        change: impl FnOnce(&mut Self),
    ) {
        let lifted =
            self.requests.table.iter().filter(|(_, r)| r.waiting.as_ref().is_some_and(&is_lifted));
        let lifted = Vec::from_iter(lifted.map(|(id, _)| id));
        lifted.iter().for_each(|&id| self.count_request(id, Sign::Minus, world.fairness));
        change(self);
        lifted.iter().for_each(|&id| self.enter_request(id, self.requests[id].entry(), world));
    }

    /// Follows a change of a quota or a setting, which may have ended whatever kept evicting.
    pub fn follow_policy(&mut self) {
        self.brakes.end_all_counts();
    }

    /// The standing of a task that is not stopping.
    #[inline]
    pub(super) fn standing_of(&self, is_preemptible: bool) -> Standing {
        if is_preemptible && self.config.preemption {
            Standing::Preemptible
        } else {
            Standing::Firm
        }
    }
}
