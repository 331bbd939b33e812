//! Says why a request waits. It asks what a round would ask, and applies nothing.

mod room;

use std::collections::{BTreeMap, BTreeSet};

use self::room::why_no_room;
use super::bookings::{
    BookingId, Budget, Corrections, Kept, Moment, Precedence, Scene, Window, has_its_quota,
    has_its_room,
};
use super::evict::{self, Protection, VictimCache};
use super::model::{RequestState, Standing};
use super::plan::{Context, Job, fits};
use super::round::{eviction, may_start_in_place};
use crate::api::Start;
use crate::cluster::Position;
use crate::error::{Error, Quoted, Result};
use crate::fairness::{Grant, Sign, View};
use crate::id::FrameworkId;
use crate::resources::{Role, UNIT};
use crate::{Explanation, Quantity, Reason, Verdict};

pub fn explain(scene: Scene<'_>, framework: FrameworkId, name: &str) -> Result<Explanation> {
    let Scene { model, bookings, cluster, fairness } = scene;
    let owner = fairness.framework(framework)?;
    let request = model.requests().named(framework, name).map(|id| scene.request(id));
    let request = request.filter(|request| request.waiting.is_some()).ok_or_else(|| {
        let (owner, name) = (Quoted(&owner.name), Quoted(name));
        Error::not_found(format_args!("framework {owner} has no waiting request {name}"))
    })?;
    let repaired = request.progress().repair.map(|repair| model.tasks().gang(repair.gang));
    if let Some(gang) = repaired.filter(|gang| !gang.runs()) {
        let reason = Reason::GangIsStopping { tasks: gang.stopping.len() };
        return Ok(Explanation::new(Verdict::NotNow, vec![reason]));
    }
    // The request of an inactive framework has no class, so its job is made here.
    let (key, corrections) =
        (model.class_key(request.id, fairness), Corrections::at(scene, Moment::Now));
    let masks: Vec<_> = key.admissions().map(|admission| cluster.admitted(admission)).collect();
    let job = Job {
        key: &key,
        masks: masks.iter().collect(),
        request: Some(request),
        budget: Budget::UNBOUNDED,
        agents: &cluster.masks.usable,
        only_on: None,
        first: None,
        any_agent: false,
    };
    let context = Context { scene, corrections: &corrections, caches: None };
    let asking = Asking { context, request, role: scene.role_of(request), job };
    let mut reasons = Vec::from_iter((!owner.active).then_some(Reason::Inactive));
    if let Some(causes) = asking.why_never() {
        return Ok(Explanation::new(Verdict::Never, [causes, reasons].concat()));
    }

    let first = bookings.of(request.id).next();
    let precedence = first.map_or_else(
        || Precedence::of_request(scene, request, &key),
        |own| Precedence::of_booking(scene, own),
    );
    let window = |precedence| context.window(&key, Moment::Now, precedence);
    let polite = first.map_or(precedence, |own| Precedence::to_improve(scene, own));
    let can_start = asking.fits_in(window(polite))
        || (first.is_none()
            && key.preemptible
            && asking.fits_in(window(Precedence::BEHIND_ALL.as_guest(true))))
        || bookings.of(request.id).any(|booking| may_start_in_place(context, booking));
    if can_start && owner.active {
        let ahead = fairness.ahead_of(request.progress().member, View::Placement);
        return Ok(Explanation::new(Verdict::Fits, Vec::from_iter(ahead)));
    }
    match asking.stopping_victims() {
        0 if can_start => {}
        0 => reasons.extend(asking.why_not_now(window(polite))),
        tasks => reasons.push(Reason::Victims { tasks }),
    }
    let is_told = |booking: &&super::bookings::Booking| {
        matches!(booking.kept.start, Start::At(_))
            && has_its_room(scene, booking)
            && has_its_quota(context.budgets(), booking)
    };
    let starts_at = first
        .filter(is_told)
        .map(|booking| booking.starts(scene.now()).time(scene.now()).elapsed());
    Ok(Explanation { starts_at, ..Explanation::new(Verdict::NotNow, reasons) })
}

/// The next batch of the request that is being explained.
struct Asking<'a> {
    context: Context<'a>,
    request: &'a RequestState,
    role: &'a Role,
    job: Job<'a>,
}

impl<'a> Asking<'a> {
    fn fits_in(&self, window: Window<'a>) -> bool {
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
        Some(reasons).filter(|reasons| !reasons.is_empty())
    }

    fn why_not_now(&self, window: Window<'a>) -> Vec<Reason> {
        let (scene, key, trial) = (self.context.scene, self.job.key, self.context.trial(window));
        let room =
            fits(&trial, &self.job).map_err(|why| why_no_room(scene, &trial, &self.job, why));
        let budget = self.context.budgets().of(self.role, key, &window);
        // Where there is no room either, quota is only a cause if it would stop the batch anywhere.
        let is_quota = room.is_ok() || budget.forbids();
        let mut reasons =
            if is_quota { self.quota_reasons(&budget, window.precedence) } else { Vec::new() };
        let is_held_back =
            reasons.first().is_some_and(|reason| !matches!(reason, Reason::Limit { .. }));
        let (room_reasons, short) = room.err().unwrap_or_default();
        reasons.extend(room_reasons);
        if self.request.entry().is_some() && scene.model.config().preemption {
            let cache = &mut VictimCache::default();
            match eviction(self.context, self.request, window.precedence, cache) {
                Some(found) => reasons.push(what_it_waits_for(scene, &found.kept)),
                None if is_held_back => {}
                None if !key.evicts => reasons.push(Reason::NeverEvicts {}),
                None => reasons.extend(self.protections(window.precedence, &short)),
            }
        }
        let outlook = scene.fairness.quotas.outlook();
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
            // If the batch needs no more than quota leaves, then `all_of` would take more.
            let need = |most| if needs_too_much { cap.need } else { most + UNIT };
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
            Protection::ShareAfter => Reason::ShareAfter { tasks },
            Protection::EvictFor => Reason::EvictFor { tasks },
        };
        counts.into_iter().map(reason).collect()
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

/// Whom the `agents` are kept for. Each counts for the first booking on it, other than `except`.
pub fn kept_for(scene: Scene<'_>, agents: &[Position], except: Option<BookingId>) -> Vec<Reason> {
    let mut counts = BTreeMap::<_, usize>::new();
    for &position in agents {
        let others = scene
            .bookings
            .on(position)
            .map(|entry| entry.0)
            .filter(|other| Some(other.id) != except);
        if let Some(first) =
            others.min_by_key(|other| other.rank).map(|other| scene.request(other.request))
        {
            *counts.entry((first.framework, &*first.name)).or_default() += 1;
        }
    }
    let reason = |((framework, request), agents): ((FrameworkId, &str), usize)| {
        let framework = scene.fairness.frameworks[framework].name.to_string();
        Reason::Held { agents, framework, request: request.into() }
    };
    counts.into_iter().map(reason).collect()
}
