//! What quota allows throughout a window, as tasks end and booked batches start.
//!
//! Quota's own figures count every booking as if it ran already. If a batch is allowed even so, that
//! is the answer. Only otherwise is the future gone through, event by event.

use super::budget::{Cap, Concern, room_when_idle};
use super::future::Future;
use super::{Budget, Corrections, Moment, Precedence, Scene, VictimCorrections, Window};
use crate::fairness::{Grant, QuotaOutlook, Sign, plain_amount};
use crate::id::TaskId;
use crate::placement::model::{ClassKey, amount_of};
use crate::resources::{Amount, Name, Role};
use crate::time::Time;

/// Works out budgets.
#[derive(Clone, Copy)]
pub struct Budgets<'a> {
    pub scene: Scene<'a>,
    /// Those of the present.
    pub corrections: &'a Corrections,
}

impl<'a> Budgets<'a> {
    /// What a batch of `role` may take, if it is to run in `window`.
    #[inline]
    pub fn of(self, role: &Role, key: &ClassKey, window: &Window<'_>) -> Budget {
        match self.scene.fairness.quotas.are_set() {
            true => self.without(role, key, window, &[]),
            false => Budget::default(),
        }
    }

    /// The budget once some `victims` have stopped, whom the `outlook` supposes gone.
    pub fn after(
        self,
        victims: &VictimCorrections,
        outlook: &QuotaOutlook<'_>,
        role: &Role,
        key: &ClassKey,
    ) -> Budget {
        let corrections =
            victims.apply_to(self.corrections.amounts.clone(), Moment::AfterVictims, self.scene);
        self.with_corrections(&corrections, outlook, role, key, Moment::AfterVictims)
    }

    /// The budget now or once the victims have stopped, where quota stands as in `outlook`.
    pub fn at(
        self,
        outlook: &QuotaOutlook<'_>,
        role: &Role,
        key: &ClassKey,
        moment: Moment,
    ) -> Budget {
        self.with_corrections(&self.corrections.amounts, outlook, role, key, moment)
    }

    /// The same at any moment, given its `corrections`.
    pub(super) fn with_corrections(
        self,
        corrections: &[Amount],
        outlook: &QuotaOutlook<'_>,
        role: &Role,
        key: &ClassKey,
        moment: Moment,
    ) -> Budget {
        let quotas = &self.scene.fairness.quotas;
        let grant = if moment == Moment::Now { Grant::AnyTask } else { Grant::LaterTask };
        let mut budget = Budget::new(quotas, outlook, corrections, role, key, grant);
        if moment == Moment::Now && !self.corrections.put_off.is_empty() {
            budget.count_on_no_victim(outlook, role, &self.corrections.put_off);
        }
        if moment == Moment::Now && quotas.is_any_firm_leaving() {
            budget.allow_for_sparing(
                quotas,
                outlook,
                self.corrections.if_spared(self.scene),
                role,
                key,
            );
        }
        budget
    }

    pub(super) fn may_corrections_change(self) -> bool {
        let cluster = self.scene.cluster;
        self.scene.fairness.quotas.has_guarantees()
            && (cluster.next_maintenance_edge().is_some()
                || cluster.unusable().next().is_some()
                || self.corrections.are_any())
    }

    /// As [`of`](Self::of), supposing that the `victims` have stopped.
    pub fn without(
        self,
        role: &Role,
        key: &ClassKey,
        window: &Window<'_>,
        victims: &[TaskId],
    ) -> Budget {
        let Scene { bookings, fairness, .. } = self.scene;
        if window.start == Moment::Now && bookings.is_empty() {
            return self.at(&fairness.quotas.outlook(), role, key, Moment::Now);
        }
        let concern = Concern::of(&fairness.quotas, role, key);
        let (cautious, is_enough) = self.cautious(role, key, concern, window);
        let is_stopped_anyway = || {
            let path = fairness.quotas.path(role);
            let room = |index| path.allowance(index, Grant::FirstInLine).room;
            cautious
                .caps
                .iter()
                .any(|cap| room(cap.index).is_some_and(|room| cap.need - cap.reserved > room))
        };
        if is_enough
            || concern == Concern::Nobody
            || (window.start == Moment::Now && cautious.forbids() && is_stopped_anyway())
        {
            return cautious;
        }
        let mut future = Future::new(self, (role, key), concern, window.precedence, victims);
        let mut budget = future.budget_at(window.start);
        while !budget.forbids()
            && let Some(start) = future.next_tighter(window.end)
        {
            budget.narrow_to(&future.budget_at(Moment::At(start)));
        }
        budget
    }

    /// Whether quota lets no batch of `role` start behind the whole line that needs at `least` so much. The `key` is
    /// that of any such batch. It errs toward no.
    pub fn forbids_all(self, role: &Role, key: &ClassKey, least: &[(Name, Amount)]) -> bool {
        let Scene { model, fairness, bookings, .. } = self.scene;
        let (quotas, concern) = (&fairness.quotas, Concern::of(&fairness.quotas, role, key));
        let is_over_limit = |(name, least): &(Name, Amount)| {
            let room = |index| quotas.allowance(role, index, Grant::FirstInLine).room;
            quotas.index_of(name).and_then(room).is_some_and(|room| room < *least)
        };
        // With no preemption all batches are firm, so the present bounds them alike.
        let is_short_now = || {
            let budget = match bookings.is_empty() {
                true => self.at(&quotas.outlook(), role, key, Moment::Now),
                false => Future::new(self, (role, key), concern, Precedence::BEHIND_ALL, &[])
                    .budget_at(Moment::Now),
            };
            budget
                .caps
                .iter()
                .any(|cap| amount_of(least, &cap.name).is_some_and(|least| !cap.allows(least)))
        };
        !quotas.has_reservations(role)
            && (least.iter().any(is_over_limit) || (!model.config().preemption && is_short_now()))
    }

    /// Whether quota lets the batch run in `window` whichever tasks end and whichever booked batches start.
    pub fn is_no_hindrance(self, role: &Role, key: &ClassKey, window: &Window<'_>) -> bool {
        let quotas = &self.scene.fairness.quotas;
        !quotas.are_set() || self.cautious(role, key, Concern::of(quotas, role, key), window).1
    }

    /// The budget with every other booking counted as running, and whether that [settles it](Self::is_no_hindrance).
    fn cautious(
        self,
        role: &Role,
        key: &ClassKey,
        concern: Concern,
        window: &Window<'_>,
    ) -> (Budget, bool) {
        let Scene { bookings, fairness, .. } = self.scene;
        let allows = |budget: &Budget| !(budget.forbids() || budget.depends_on_agent);
        let mut outlook = fairness.quotas.outlook();
        if concern == Concern::Nobody {
            let budget = self.at(&outlook, role, key, Moment::Now);
            let is_enough = allows(&budget);
            return (budget, is_enough);
        }
        if let Some(own) = window.precedence.booking(self.scene) {
            outlook.suppose_note(&own.role, &own.charge, own.note, Sign::Minus);
        }
        let present = window.start.min(Moment::AfterVictims);
        let cautious = self.at(&outlook, role, key, present);
        let is_safe_from_guarantees = || {
            let looks_ahead = window.start != present || bookings.by_time().next().is_some();
            let worst = (looks_ahead && self.may_corrections_change())
                .then(|| self.corrections.at_worst(self.scene));
            let corrections = worst.unwrap_or(&self.corrections.amounts);
            // A booking that is counted as running hides the guarantee that it would use.
            let is_plentiful = |cap: &Cap| {
                let untaken = outlook.untaken(cap.index) + corrections[cap.index];
                !fairness.quotas.is_promised(cap.index) || cap.most <= untaken
            };
            ((bookings.is_empty() && !looks_ahead) || cautious.caps.iter().all(is_plentiful))
                && cautious.allows_if_firm(&fairness.quotas, &outlook, corrections, role, key)
                && worst.is_none_or(|corrections| {
                    allows(&self.with_corrections(corrections, &outlook, role, key, present))
                })
        };
        let is_enough = cautious.caps.is_empty()
            || allows(&cautious) && (concern == Concern::OwnBranch || is_safe_from_guarantees());
        (cautious, is_enough)
    }

    /// The earliest time from `from` on, and before `limit`, at which quota will let the batch run.
    pub fn earliest(
        self,
        role: &Role,
        key: &ClassKey,
        precedence: Precedence<'_>,
        from: Time,
        limit: Time,
    ) -> Option<Time> {
        let quotas = &self.scene.fairness.quotas;
        let concern = Concern::of(quotas, role, key);
        let window = Window::new(Moment::At(from), key.duration, precedence, self.scene.now());
        let (cautious, is_enough) = self.cautious(role, key, concern, &window);
        if is_enough || concern == Concern::Nobody {
            return (!cautious.forbids() && from < limit).then_some(from);
        }
        let (mut future, mut time) =
            (Future::new(self, (role, key), concern, precedence, &[]), from);
        while time < limit.min(Time::END) {
            let start = time;
            // Quota only tightens when a booking starts.
            while !future.budget_at(Moment::At(time)).forbids() {
                let Some(next) = future.next_tighter(start + key.duration) else {
                    return Some(start);
                };
                time = next;
            }
            let edge = self.scene.cluster.maintenance_edge_after(time);
            let edge =
                edge.filter(|_| concern == Concern::Everybody && !future.is_stopped_at_best());
            time = future.next_looser(edge.unwrap_or(limit).min(limit)).or(edge)?;
        }
        None
    }

    /// Whether quota would let the batch start if nothing else ran on the agents that are open.
    pub fn could_ever_allow(self, role: &Role, key: &ClassKey) -> bool {
        let (cluster, quotas) = (self.scene.cluster, &self.scene.fairness.quotas);
        // A gang that is too large for the quota of each model may still lie on several.
        let has_a_way = key.ways.is_empty()
            || key.tasks() > 1
            || key.ways.iter().any(|way| self.could_ever_allow(role, way));
        has_a_way
            && key.totals.iter().all(|(name, need)| {
                let Some(index) = quotas.index_of(name) else { return true };
                let comes_back = |id| {
                    cluster.masks.open.get(cluster[id].position)
                        && cluster.maintenance(id).is_some_and(|m| m.span().end <= Time::END)
                };
                let unusable =
                    cluster.unusable().filter(|&id| quotas.is_promised(index) && !comes_back(id));
                let lost =
                    unusable.map(|id| plain_amount(&cluster[id].counted_total(), name)).sum();
                let plain = need - quotas.reserved_for(role, name);
                quotas.path(role).limits(index, Grant::FirstInLine).all(|limit| {
                    plain + self.scene.model.tasks().permanent_in(limit.role, name) <= limit.amount
                }) && room_when_idle(quotas, role, key, index, lost)
                    .is_none_or(|room| *need <= room)
            })
    }

    /// What quota would leave to the batch of each model, if nothing else ran.
    pub fn of_models_when_idle(self, role: &Role, key: &ClassKey) -> Budget {
        let quotas = &self.scene.fairness.quotas;
        let cap = |(name, most): &(Name, Amount)| {
            let index = quotas.index_of(name)?;
            let path = quotas.path(role);
            let limit = path.limits(index, Grant::FirstInLine).map(|limit| limit.amount).min();
            let unpromised = room_when_idle(quotas, role, key, index, 0);
            Some(Cap {
                name: name.clone(),
                index,
                need: 0,
                reserved: 0,
                most: *most,
                limit,
                unpromised,
                overdrawn: 0,
            })
        };
        let caps = Vec::from_iter(key.open_totals().filter_map(cap));
        let depends_on_agent = caps.iter().any(|cap| !cap.allows(cap.most));
        Budget { caps, depends_on_agent, has_reservations: key.reserved_to.is_some() }
    }

    /// How much of `name` the guarantees of others would keep from the batch if nothing else ran.
    pub fn held_back_for_ever(self, role: &Role, key: &ClassKey, name: &Name) -> Amount {
        let quotas = &self.scene.fairness.quotas;
        let room = quotas.index_of(name).and_then(|at| room_when_idle(quotas, role, key, at, 0));
        key.total(name).zip(room).map_or(0, |(need, room)| (need - room.max(0)).max(0))
    }
}
