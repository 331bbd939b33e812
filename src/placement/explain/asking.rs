//! What keeps one batch from starting, in one of its ways.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::room::why_no_room;
use crate::api::{Ground, Start};
use crate::cluster::Position;
use crate::fairness::{Grant, Sign, View};
use crate::placement::bookings::{
    Booking, Budget, Kept, Moment, Precedence, Scene, Window, has_its_quota, has_its_room, is_owed,
};
use crate::placement::evict::{self, Protection, VictimCache};
use crate::placement::model::{ClassKey, RequestState, Standing};
use crate::placement::plan::{Context, Heed, Job, Rejection, Way, fits};
use crate::placement::round::{eviction, eviction_on_other_model, may_start_in_place};
use crate::resources::{Role, UNIT};
use crate::time::Time;
use crate::{Explanation, Quantity, Reason, Verdict, WaitCause};

/// The next batch of the request that is being explained.
pub struct Asking<'a> {
    context: Context<'a>,
    victims: &'a VictimCache,
    request: &'a RequestState,
    role: &'a Role,
    job: Job<'a>,
    /// The request's first booking.
    own: Option<&'a Booking>,
    /// Where it stands when it delays nobody whom it must not.
    precedence: Precedence<'a>,
}

/// Calls `ask` with a request's next batch, which is of the class `key`, in each of its ways. The request
/// need not be in its queue, nor be as the model has it.
pub fn in_each_way<T>(
    (context, victims): (Context<'_>, &VictimCache),
    request: &RequestState,
    key: &Arc<ClassKey>,
    ask: impl FnOnce(&[Asking<'_>]) -> T,
) -> T {
    let (scene, is_by_model) = (context.scene, context.scene.is_by_model(key));
    let own = scene.bookings.of(request.id).next();
    let is_on_any =
        !is_by_model || key.tasks() > 1 || own.is_some_and(|own| own.key.models == key.models);
    let on_one = key.ways.iter().filter(|_| is_by_model);
    let keys = Vec::from_iter(on_one.chain(is_on_any.then_some(key)));
    let masks =
        keys.iter().map(|key| Vec::from_iter(key.admissions().map(|a| scene.cluster.admitted(a))));
    let masks = Vec::from_iter(masks);
    let ways = Vec::from_iter(keys.iter().zip(&masks).map(|(key, masks)| Way {
        request: request.id,
        class: None,
        key,
        masks: masks.iter().map(|mask| &**mask).collect(),
    }));
    let has_lost_its_room =
        own.is_some_and(|own| !(own.kept.is_quota_only() || has_its_room(scene, own)));
    let asking = |way| {
        let context = context.in_way(way);
        let precedence = match own {
            // A place in the line gives no right to start on another model.
            Some(own) if own.key.models != way.key.models => {
                Precedence::BEHIND_ALL.with_own(Some(own.id))
            }
            // It will be planned afresh from its place, in the tier that its tasks have by then.
            Some(own) if !way.key.has_tasks_of(&own.key) || has_lost_its_room => {
                let tier = Precedence::of_request(scene, request, way.key).rank.tier;
                Precedence::of_booking(scene, own).in_tier(tier)
            }
            Some(own) => Precedence::to_improve(scene, own),
            None => Precedence::of_request(scene, request, way.key),
        };
        let (role, job) = (scene.role_of(request), context.unbounded_job(request));
        Asking { context, victims, request, role, job, own, precedence }
    };
    ask(&Vec::from_iter(ways.iter().map(asking)))
}

/// When a request's first booking expects it to start, if that has a time and still holds.
pub fn starts_at(context: Context<'_>, request: &RequestState) -> Option<Duration> {
    let (scene, first) = (context.scene, context.scene.bookings.of(request.id).next()?);
    let is_told = matches!(first.kept.start, Start::At(_))
        && has_its_room(scene, first)
        && has_its_quota(context.budgets(), first);
    is_told.then(|| first.starts(scene.now()).time(scene.now()).elapsed())
}

impl<'a> Asking<'a> {
    fn window(&self, precedence: Precedence<'a>) -> Window<'a> {
        self.context.window(self.job.key, Moment::Now, precedence)
    }

    /// The request's first booking, if that is for this way.
    fn booked(&self) -> Option<&'a Booking> {
        self.own.filter(|own| own.key.models == self.job.key.models)
    }

    pub fn is_owed(&self) -> bool {
        is_owed(&self.context.scene.fairness.quotas.outlook_of_owed(), self.role, self.job.key)
    }

    pub fn can_start(&self) -> bool {
        let mut bookings = self.context.scene.bookings.of(self.request.id);
        let of_own = self.booked().map(|own| Precedence::to_start(self.context.scene, own));
        self.fits_in(of_own.unwrap_or(self.precedence))
            || (self.own.is_none()
                && self.job.key.preemptible
                && self.fits_in(Precedence::BEHIND_ALL.as_guest(true)))
            || bookings.any(|booking| may_start_in_place(self.context, booking))
    }

    /// How many victims the next round would name for it, were it first in the order. It is 0 if it would wait for
    /// a protection or a duration to end, and `None` if it has no right to evict.
    pub fn victims_now(&self) -> Option<usize> {
        let Self { context, request, victims, .. } = *self;
        let found = evict::may_anyone_evict(context.scene).then(|| match self.own {
            Some(own) if self.booked().is_none() => {
                eviction_on_other_model(context, request, own, victims).map(|found| found.1)
            }
            _ => eviction(context, request, self.precedence, Time::NEVER, victims),
        });
        found.flatten().map(|found| found.victims.len())
    }

    /// The cause whose removal would bring the start nearest. It makes no visit to every agent.
    pub fn cause(&self) -> WaitCause {
        if self.can_start() {
            return WaitCause::Turn;
        }
        if self.stopping_victims() > 0 {
            return WaitCause::Victims;
        }
        let window = self.window(self.precedence);
        let budget = self.context.budgets().of(self.role, self.job.key, &window);
        let is_limited =
            budget.caps.iter().any(|cap| cap.limit.is_some_and(|limit| cap.most > limit));
        match fits(&self.context.trial(window), &self.job) {
            Err(rejection)
                if !budget.forbids() || self.job.key.is_too_large(self.context.scene.cluster) =>
            {
                self.cause_of(rejection)
            }
            _ if is_limited => WaitCause::Limit,
            _ => WaitCause::Guarantees,
        }
    }

    fn cause_of(&self, rejection: Rejection) -> WaitCause {
        let Scene { bookings, cluster, .. } = self.context.scene;
        let fits_unbooked =
            || fits(&self.context.trial(self.window(Precedence::AHEAD_OF_ALL)), &self.job);
        let fits_unserviced = || {
            let mut trial = self.context.trial(self.window(self.precedence));
            trial.maintenance = Heed::Never;
            // The counts that are kept of each domain are of the usable agents.
            let open = &cluster.masks.open;
            fits(&trial, &Job { agents: open, only_on: Some(open), ..self.job.clone() })
        };
        let is_any_serviced =
            cluster.next_maintenance_edge().is_some() || cluster.unusable().next().is_some();
        match rejection {
            _ if !bookings.is_empty() && fits_unbooked().is_ok() => WaitCause::Held,
            _ if is_any_serviced && fits_unserviced().is_ok() => WaitCause::Maintenance,
            Rejection::NoDomain { .. } => WaitCause::Domain,
            Rejection::NoRoom { room: 1.., .. } => WaitCause::Gang,
            _ => WaitCause::TooLittle,
        }
    }

    /// How far the batch is from a start in this way. Unless it can start, a booked way is the nearest.
    pub fn distance(&self) -> impl Ord + use<> {
        let cause = self.cause();
        (cause != WaitCause::Turn, self.booked().is_none(), self.why_never().is_some(), cause)
    }

    /// All but the advice.
    pub fn explanation(&self) -> Explanation {
        let (scene, member) = (self.context.scene, self.request.progress().member);
        let is_active = scene.fairness.framework_of(member).active;
        let mut reasons = Vec::from_iter((!is_active).then_some(Reason::Inactive));
        let cause = self.cause();
        if cause == WaitCause::Turn && is_active {
            let ahead = scene.fairness.ahead_of(member, View::Placement);
            return Explanation::new(Verdict::Fits, Vec::from_iter(ahead));
        }
        if let Some(causes) = self.why_never().filter(|_| cause != WaitCause::Turn) {
            return Explanation::new(Verdict::Never, [causes, reasons].concat());
        }
        match cause {
            WaitCause::Turn => {}
            WaitCause::Victims => reasons.push(Reason::Victims { tasks: self.stopping_victims() }),
            _ => reasons.extend(self.why_not_now(self.window(self.precedence))),
        }
        Explanation {
            starts_at: starts_at(self.context, self.request),
            ..Explanation::new(Verdict::NotNow, reasons)
        }
    }

    fn fits_in(&self, precedence: Precedence<'a>) -> bool {
        let window = self.window(precedence);
        let budget = self.context.budgets().of(self.role, self.job.key, &window);
        let job = Job {
            budget: &budget,
            first: self.context.first_for(self.job.key),
            ..self.job.clone()
        };
        fits(&self.context.trial(window), &job).is_ok()
    }

    /// How many tasks that have been told to stop are in the way of the request's bookings.
    fn stopping_victims(&self) -> usize {
        let (scene, mut victims) = (self.context.scene, BTreeSet::new());
        for booking in
            scene.bookings.of(self.request.id).filter(|b| b.kept.start == Start::AfterVictims)
        {
            victims.extend(
                booking.kept.tasks.iter().flat_map(|task| scene.model.stopping_on(task.position)),
            );
            let is_leaving = |id: &&_| {
                scene.model.tasks().get(**id).is_some_and(|t| t.standing == Standing::Leaving)
            };
            victims.extend(booking.kept.victims.iter().filter(is_leaving));
        }
        victims.len()
    }

    /// Why the batch would not start even if nothing else ran, if that is so.
    fn why_never(&self) -> Option<Vec<Reason>> {
        let (scene, key, mut reasons) = (self.context.scene, self.job.key, Vec::new());
        let quotas = &scene.fairness.quotas;
        for (name, need) in &key.totals {
            let Some(index) = quotas.index_of(name) else { continue };
            let least = need - quotas.reserved_for(self.role, name);
            let limits =
                quotas.path(self.role).reasons_over_limit(name, index, *need, Grant::FirstInLine);
            let is_too_low = |reason: &Reason| {
                matches!(reason, Reason::Limit { role, limit, .. }
                    if limit.amount() < least + scene.model.tasks().permanent_in(role, name))
            };
            reasons.extend(limits.into_iter().filter(is_too_low));
        }
        let (everywhere, empty) = (scene.cluster.positions().collect(), self.context.empty_trial());
        let anywhere = Job { agents: &everywhere, ..self.job.clone() };
        if !self.context.could_ever_fit(&anywhere)
            && let Err(rejection) = fits(&empty, &anywhere)
        {
            reasons.extend(why_no_room(scene, &empty, &anywhere, rejection).0);
        }
        for (name, _) in &key.totals {
            let missing = self.context.budgets().held_back_for_ever(self.role, key, name);
            if missing > 0 && reasons.is_empty() {
                reasons.push(Reason::Guarantees {
                    resource: name.to_string(),
                    missing: Quantity::saturating(missing),
                });
            }
        }
        if reasons.is_empty() && !self.context.could_ever_have_its_models(self.request) {
            let budget = self.context.budgets().of_models_when_idle(self.role, key);
            reasons = self.quota_reasons(&budget, self.precedence);
        }
        Some(reasons).filter(|reasons| !reasons.is_empty())
    }

    fn why_not_now(&self, window: Window<'a>) -> Vec<Reason> {
        let (scene, key, trial) = (self.context.scene, self.job.key, self.context.trial(window));
        let room = fits(&trial, &self.job).map_err(|rejection| {
            // The index would hide the agents that have too little.
            let exact = Context { caches: None, ..self.context }.trial(window);
            // The index also counts booked room, in the domains that are too small even with it.
            let exactly = key.required_depth().and_then(|_| fits(&exact, &self.job).err());
            let rejection = exactly.unwrap_or(rejection);
            let (mut reasons, short) = why_no_room(scene, &exact, &self.job, rejection);
            let cause = self.cause_of(rejection);
            reasons.sort_by_key(|reason| prominence(reason, cause));
            (reasons, short)
        });
        let budget = self.context.budgets().of(self.role, key, &window);
        // Where there is no room either, quota is only a cause if it would stop the batch anywhere.
        let is_quota = room.is_ok() || budget.forbids();
        let mut reasons =
            if is_quota { self.quota_reasons(&budget, window.precedence) } else { Vec::new() };
        let is_held_back =
            reasons.first().is_some_and(|reason| !matches!(reason, Reason::Limit { .. }));
        let booked = reasons.first().and_then(|reason| self.booked_quota(reason, &window));
        reasons.extend(booked);
        let (room_reasons, short) = room.err().unwrap_or_default();
        reasons.extend(room_reasons);
        if self.request.entry().is_some() && scene.model.config().preemption {
            match eviction(self.context, self.request, window.precedence, Time::NEVER, self.victims)
            {
                Some(found) => reasons.push(what_it_waits_for(scene, &found.kept)),
                None if is_held_back => {}
                None if !key.evicts => reasons.push(Reason::NeverEvicts {}),
                None => reasons.extend(self.protections(window.precedence, &short)),
            }
        }
        let outlook = scene.fairness.quotas.outlook_of_owed();
        let covering =
            self.role.lineage().find(|role| outlook.covers(role, |name| key.total(name)));
        reasons
            .extend(covering.filter(|_| !is_quota).map(|role| Reason::Owed { role: role.clone() }));
        reasons
    }

    /// The limits come first.
    fn quota_reasons(&self, budget: &Budget, precedence: Precedence<'_>) -> Vec<Reason> {
        let (scene, mut reasons) = (self.context.scene, Vec::new());
        let mut outlook = scene.fairness.quotas.outlook();
        for booking in precedence.unbound(scene) {
            outlook.suppose_note(&booking.role, &booking.charge, booking.note, Sign::Minus);
        }
        let needs_too_much = budget.caps.iter().any(|cap| !cap.allows(cap.need));
        for cap in &budget.caps {
            // If the batch needs no more than quota leaves, then `all_of` or a model would take more.
            let need = |most| match needs_too_much {
                true => cap.need,
                false if cap.need < cap.most => cap.most,
                false => most + UNIT,
            };
            if let Some(most) = cap.limit.filter(|&most| need(most) > most) {
                reasons.extend(outlook.path(self.role).reasons_over_limit(
                    &cap.name,
                    cap.index,
                    need(most),
                    Grant::AnyTask,
                ));
            } else if let Some(most) = cap.unpromised.filter(|&most| need(most) > most) {
                let missing = Quantity::saturating(need(most) - most + cap.overdrawn);
                reasons.push(Reason::Guarantees { resource: cap.name.to_string(), missing });
            }
        }
        reasons.sort_by_key(|reason| !matches!(reason, Reason::Limit { .. }));
        reasons
    }

    /// The first booking that keeps the quota which `reason` names, if the batch would have enough without any.
    fn booked_quota(&self, reason: &Reason, window: &Window<'_>) -> Option<Reason> {
        let (scene, unbound) = (self.context.scene, self.window(Precedence::AHEAD_OF_ALL));
        let (limited, resource) = match reason {
            Reason::Limit { role, resource, .. } => (Some(role), resource),
            Reason::Guarantees { resource, .. } => (None, resource),
            _ => return None,
        };
        let keeps_it = |booking: &&Booking| {
            window.meets(booking, scene.now())
                && booking.charge.iter().any(|item| item.name() == resource)
                && limited.map_or(booking.kept.ground != Ground::Limit, |role| {
                    booking.role.is_within(role)
                })
        };
        let request = scene.request(scene.bookings.iter().find(keeps_it)?.request);
        let framework = scene.fairness.frameworks[request.framework].name.to_string();
        let is_enough = !self.context.budgets().of(self.role, self.job.key, &unbound).forbids();
        is_enough.then(|| Reason::QuotaIsBooked { framework, request: request.name.to_string() })
    }

    /// What keeps the batch from evicting the tasks that hold what it lacks on the `short` agents.
    fn protections(&self, precedence: Precedence<'a>, short: &[Position]) -> Vec<Reason> {
        let (scene, key, mut counts) =
            (self.context.scene, self.job.key, BTreeMap::<Protection, usize>::new());
        let in_the_way = short.iter().flat_map(|&position| {
            let (room, role) = (scene.cluster.room(position), key.reserved_to.as_ref());
            let tasks = scene.tasks_on(position);
            tasks.filter(move |(_, task)| {
                key.demands.iter().any(|d| d.shape.is_helped_by(&task.allotment, &room, role))
            })
        });
        for protection in evict::protections(
            self.context,
            self.request,
            key,
            precedence,
            in_the_way.map(|task| task.0),
        ) {
            *counts.entry(protection).or_default() += 1;
        }
        let reason = |(protection, tasks)| match protection {
            Protection::NotPreemptible => Reason::NotPreemptible { tasks },
            Protection::MinRuntime => Reason::MinRuntime { tasks },
            Protection::Guarantee => Reason::ProtectedByGuarantee { tasks },
            Protection::Equal => Reason::NoBetterRight { tasks },
            Protection::Spared => Reason::Spared { tasks },
            Protection::Settling => Reason::Settling { tasks },
            Protection::GuaranteeAfter => Reason::GuaranteeAfter { tasks },
            Protection::ShareAfter => Reason::ShareAfter { tasks },
            Protection::EvictFor => Reason::EvictFor { tasks },
        };
        counts.into_iter().map(reason).collect()
    }
}

/// Bookings and maintenance lead only if the batch would start without them. The least goes first.
fn prominence(reason: &Reason, cause: WaitCause) -> u8 {
    match (reason, cause) {
        (Reason::Part { .. }, _) => 0,
        (Reason::Held { .. }, WaitCause::Held)
        | (Reason::Maintenance { .. }, WaitCause::Maintenance) => 1,
        (Reason::Held { .. } | Reason::Maintenance { .. }, _) => 3,
        (
            Reason::Unavailable { .. }
            | Reason::Taint { .. }
            | Reason::OutsideTopology { .. }
            | Reason::Constraint { .. },
            _,
        ) => 4,
        _ => 2,
    }
}

/// What a batch waits for that may evict, and so would book this.
fn what_it_waits_for(scene: Scene<'_>, kept: &Kept) -> Reason {
    let tasks = kept.victims.len();
    let is_spared = |&id| scene.model.tasks().spared_until(id) > scene.now();
    match kept.start {
        Start::AfterVictims => Reason::WouldEvict { tasks },
        _ if tasks == 0 => Reason::RoomIsComing {},
        _ if kept.victims.iter().any(is_spared) => Reason::Spared { tasks },
        _ => Reason::MinRuntime { tasks },
    }
}
