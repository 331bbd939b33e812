//! The victims that a batch needs gone for its quota, wherever they run.

use super::harm::Victim;
use super::rules::Judge;
use super::victims::Search;
use super::walk::Walk;
use crate::fairness::{Grant, plain_amount};
use crate::id::NodeId;
use crate::placement::bookings::Budget;
use crate::resources::Role;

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
            let rivals = self.rivals.beneath(&limit.0, usize::MAX);
            self.evict_while(
                &rivals,
                limit.1,
                scale,
                |_| true,
                |search| search.passed_limits().contains(&limit),
            )
        });
        smallest.min()
    }

    /// The same for room that is free, and is held back for guarantees. Only firm use of usable agents counts
    /// against those.
    pub fn get_past_guarantees(&mut self) {
        let (scene, tree) = (self.judge.scene, &self.judge.scene.fairness.tree);
        let quotas = &scene.fairness.quotas;
        if !quotas.has_guarantees() {
            return;
        }
        for index in self.budget().held_back().filter(|&at| quotas.is_any_firm_preemptible(at)) {
            let may_be_firm = |&rival: &NodeId| {
                !quotas.lends
                    || quotas.could_protect(tree.role(rival), index, || 0..quotas.names().count())
            };
            let helps = |victim: &Victim| {
                quotas.is_firm_though_preemptible(tree.role(victim.member), &victim.held, index)
                    && victim
                        .tasks(scene)
                        .any(|id| scene.cluster.masks.usable.get(scene.position_of(id)))
            };
            let rivals = Vec::from_iter(self.rivals.all().iter().copied().filter(may_be_firm));
            self.evict_while(&rivals, index, 0, helps, |search| {
                search.budget().held_back().any(|other| other == index)
            });
        }
    }

    /// Evicts the `rivals`' units from a `scale` up that hold the metered name at `index`, each if it `helps`,
    /// while the batch `is_stopped`. Returns the scale of the smallest.
    fn evict_while(
        &mut self,
        rivals: &[NodeId],
        index: usize,
        scale: u64,
        helps: impl Fn(&Victim) -> bool,
        is_stopped: impl Fn(&Self) -> bool,
    ) -> Option<u64> {
        let scene = self.judge.scene;
        let name = scene.fairness.quotas.name(index);
        let (mut walk, mut smallest) = (Walk::over(scene, rivals, &[name]), None);
        while is_stopped(self)
            && let Some((task, band)) = walk.next(self, scale)
        {
            let victim = Victim::with(scene, task, |task| self.gone.contains(&task));
            if plain_amount(&victim.held, name) > 0
                && helps(&victim)
                && let Ok(cause) = self.judge.cause(&victim, self.rivals.of(victim.member))
            {
                let mut hosts = Vec::new();
                self.evict(victim, cause, &mut hosts);
                self.useful.extend(hosts);
                smallest = smallest.into_iter().chain([band.scale]).min();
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
        self.context.budgets().after(&self.correcting, &outlook.quota, self.judge.role(), key)
    }
}
