//! The victims that a batch needs gone for its quota, wherever they run.

use super::harm::Victim;
use super::rules::Judge;
use super::victims::Search;
use super::walk::Walk;
use crate::fairness::{Grant, plain_amount};
use crate::placement::bookings::Budget;
use crate::resources::{Name, Role};

impl Search<'_> {
    /// Works out how quota stands for the batch, if it may hinder that. Until then every booking counts against it.
    pub fn heed_quota(&mut self) {
        let Judge { key, ref window, .. } = self.judge;
        self.heeds_quota = !self.context.budgets().is_no_hindrance(self.judge.role(), key, window);
        if self.heeds_quota {
            self.judge.heed_quota();
        }
    }

    /// The limits that the batch would pass, each as whose it is and the index of its name.
    pub fn passed_limits(&self) -> Vec<(Role, usize)> {
        let (quotas, mut passed) = (&self.judge.scene.fairness.quotas, Vec::new());
        for (name, need) in self.job.key.totals.iter().filter(|_| self.heeds_quota) {
            let Some(index) = quotas.index_of(name) else { continue };
            let limits =
                self.judge.outlook.quota.path(self.judge.role()).limits(index, Grant::LaterTask);
            passed
                .extend(limits.filter(|limit| *need > limit.room).map(|l| (l.role.clone(), index)));
        }
        passed
    }

    /// Whether victims might lift whatever of quota stops the batch.
    pub fn may_get_within_quota(&self) -> bool {
        let (fairness, budget) = (self.judge.scene.fairness, self.budget());
        if !budget.forbids() {
            return true;
        }
        let may_be_freed = |index| fairness.quotas.is_any_firm_preemptible(index);
        (budget.has_reservations || budget.held_back().all(may_be_freed))
            && self.passed_limits().iter().all(|(role, _)| !self.rivals.beneath(role, 1).is_empty())
            && self.context.budgets().could_ever_allow(self.judge.role(), self.job.key)
    }

    /// The least [scale](super::harm::Size::scale) of victims with which the batch gets within its limits, if any
    /// will do. Small ones do the least harm, but may use up what the rules allow before they are enough.
    pub fn scale_for_limits(&self) -> Option<u64> {
        *self.scale_for_limits.get_or_init(|| {
            let mut scale = 0;
            loop {
                let mut search = self.anew(self.job);
                let smallest = search.get_within_limits(scale);
                if search.passed_limits().is_empty() {
                    return Some(scale);
                }
                scale = smallest? + 1;
            }
        })
    }

    /// Evicts units from a `scale` up anywhere beneath each limit that the batch would pass, as far as the rules
    /// allow. Returns the scale of the smallest.
    pub fn get_within_limits(&mut self, scale: u64) -> Option<u64> {
        let smallest = self.passed_limits().into_iter().filter_map(|limit| {
            let (scene, rivals) = (self.judge.scene, self.rivals.beneath(&limit.0, usize::MAX));
            let name = scene.fairness.quotas.name(limit.1);
            let helps = |victim: &Victim| plain_amount(&victim.held, name) > 0;
            self.evict_while(Walk::over(scene, &rivals, &[name]), scale, helps, |search| {
                search.passed_limits().contains(&limit)
            })
        });
        smallest.min()
    }

    /// The same for room that is free, and is held back for guarantees. Only firm use counts against those, and
    /// on an agent that is out of use only that of the batch's own branch.
    pub fn get_past_guarantees(&mut self) {
        let (scene, tree) = (self.judge.scene, &self.judge.scene.fairness.tree);
        let quotas = &scene.fairness.quotas;
        if !quotas.has_guarantees() {
            return;
        }
        for index in self.budget().held_back().filter(|&at| quotas.is_any_firm_preemptible(at)) {
            let (name, branch) = (quotas.name(index), quotas.branch_of(self.judge.role()));
            // A victim that no guarantee covers would borrow the same room again at once.
            let is_firm = |rival, names: &[Name]| {
                let held = |name: &Name| names.contains(name).then_some(0);
                !quotas.lends || self.judge.outlook.quota.protects(tree.role(rival), index, held)
            };
            let is_usable = |task| scene.cluster.masks.usable.get(scene.position_of(task));
            let helps = |victim: &Victim| {
                plain_amount(&victim.held, name) > 0
                    && (tree.role(victim.member).is_within(branch)
                        || victim.tasks(scene).any(is_usable))
            };
            let walk = Walk::over_kinds(scene, self.rivals.all(), name, is_firm);
            self.evict_while(walk, 0, helps, |search| {
                search.budget().held_back().any(|other| other == index)
            });
        }
    }

    /// Evicts each unit of a `walk` from a `scale` up that `helps`, while the batch `is_stopped`. Returns the scale
    /// of the smallest.
    fn evict_while(
        &mut self,
        mut walk: Walk<'_>,
        scale: u64,
        helps: impl Fn(&Victim) -> bool,
        is_stopped: impl Fn(&Self) -> bool,
    ) -> Option<u64> {
        let (scene, mut smallest, mut goes_on) = (self.judge.scene, None, is_stopped(self));
        while goes_on && let Some((task, band)) = walk.next(self, scale) {
            let victim = Victim::with(scene, task, |task| self.gone.contains(&task));
            if helps(&victim)
                && let Ok(cause) = self.judge.cause(&victim, self.rivals.of(victim.member))
            {
                let mut hosts = Vec::new();
                self.evict(victim, cause, &mut hosts);
                self.useful.extend(hosts);
                smallest = smallest.into_iter().chain([band.scale]).min();
                goes_on = is_stopped(self);
            }
        }
        smallest
    }

    /// The batch's budget once the victims so far have stopped.
    pub fn budget(&self) -> Budget {
        if !self.heeds_quota {
            return Budget::default();
        }
        let Judge { key, ref outlook, .. } = self.judge;
        self.context.budgets().after(&self.corrections, &outlook.quota, self.judge.role(), key)
    }
}
