//! Says why requests wait. It asks what a round would ask, and applies nothing.
//!
//! | file | job |
//! |---|---|
//! | `asking`, `room` | finds what keeps one batch from starting |
//! | `advice` | tries changes to its request |
//!
//! Between rounds the cluster's index is behind. So questions are put to a [`Desk`], which has a copy of the
//! cluster with its index up to date, and keeps each answer for the requests that are alike.

#![allow(clippy::mutable_key_type, reason = "a pattern is hashed by its text, not by its cache")]

mod advice;
mod asking;
mod room;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use self::advice::advise;
use self::asking::{Asking, in_each_way, starts_at};
use super::bookings::{BookingId, Corrections, Scene};
use super::evict::{Rights, VictimCache};
use super::model::{ClassKey, RequestState};
use super::plan::{Caches, Context};
use super::round::order_of_service;
use crate::cluster::{Cluster, Position};
use crate::id::{FrameworkId, NodeId};
use crate::{Explanation, Queued, Reason, Role, Strategy, Verdict, WaitCause};

/// It holds only until the state next changes.
pub struct Desk {
    cluster: Cluster,
    corrections: Corrections,
    caches: Caches,
    victims: VictimCache,
    explained: HashMap<Case, Explanation>,
}

/// Requests that agree in all of this wait for the same reasons.
#[derive(PartialEq, Eq, Hash)]
struct Case {
    key: Arc<ClassKey>,
    member: NodeId,
    rights: Rights,
    strategy: Strategy,
    is_elastic: bool,
}

impl Case {
    /// A request with a booking, or whose next tasks depend on its running ones, is like no other.
    fn of(scene: Scene<'_>, request: &RequestState, key: &Arc<ClassKey>) -> Option<Self> {
        let (waiting, is_tied) = (request.progress(), key.joins_gang || key.owner.is_some());
        (!is_tied && scene.bookings.count_of(request.id) == 0).then(|| Self {
            key: key.clone(),
            member: waiting.member,
            rights: Rights::of(scene, request, key),
            strategy: waiting.traits.strategy,
            is_elastic: waiting.traits.is_elastic,
        })
    }
}

/// How many tasks of the gang that a request repairs are stopping, if none of it runs on.
fn stopping_gang(scene: Scene<'_>, request: &RequestState) -> Option<usize> {
    let gang = scene.model.tasks().gang(request.progress().repair?.gang);
    (!gang.runs()).then_some(gang.stopping.len())
}

impl Desk {
    pub fn new(scene: Scene<'_>) -> Self {
        let mut cluster = scene.cluster.clone();
        scene.model.keep_domains(&mut cluster);
        cluster.refresh_index(&scene.model.classes().asked(scene.cluster, scene.model.config()));
        let (caches, corrections) = (Caches::default(), Corrections::now(scene));
        caches.outlines().follow_names(scene);
        Self {
            cluster,
            corrections,
            caches,
            victims: VictimCache::between_rounds(),
            explained: HashMap::new(),
        }
    }

    /// The index covers only what queued requests ask for.
    fn context<'a>(&'a self, scene: Scene<'a>, request: &RequestState) -> Context<'a> {
        let (scene, caches) =
            (Scene { cluster: &self.cluster, ..scene }, request.entry().map(|_| &self.caches));
        Context { scene, corrections: &self.corrections, caches, way: None }
    }

    pub fn explain(&mut self, scene: Scene<'_>, request: &RequestState) -> Explanation {
        if let Some(tasks) = stopping_gang(scene, request) {
            return Explanation::new(Verdict::NotNow, vec![Reason::GangIsStopping { tasks }]);
        }
        let key = scene.model.class_key(request, scene.cluster, scene.fairness);
        let case = Case::of(scene, request, &key);
        if let Some(known) = case.as_ref().and_then(|case| self.explained.get(case)) {
            return known.clone();
        }
        let context = self.context(scene, request);
        let mut explanation =
            in_each_way((context, &self.victims), request, &key, |ways| match ways {
                [only] => only.explanation(),
                _ => ways
                    .iter()
                    .min_by_key(|way| way.distance())
                    .expect("a batch has a way")
                    .explanation(),
            });
        let is_under_way =
            |reason: &Reason| matches!(reason, Reason::Victims { .. } | Reason::WouldEvict { .. });
        if request.entry().is_some()
            && explanation.verdict != Verdict::Fits
            && !explanation.reasons.iter().any(is_under_way)
        {
            explanation.advice = advise(context, &self.victims, request);
        }
        self.explained.extend(case.map(|case| (case, explanation.clone())));
        explanation
    }

    /// The first so many requests that wait in or beneath a role, as the round of this `number` would
    /// serve them. Those that it could not serve come last.
    pub fn queue(
        &self,
        scene: Scene<'_>,
        number: u64,
        role: Option<&Role>,
        limit: usize,
    ) -> Vec<Queued> {
        let waiting = scene.model.requests().table.iter().map(|(_, request)| request);
        let mut unqueued =
            Vec::from_iter(waiting.filter(|r| r.waiting.is_some() && r.entry().is_none()));
        unqueued.sort_unstable_by_key(|request| request.progress().place);
        let order =
            order_of_service(scene, number).into_iter().map(|id| scene.request(id)).chain(unqueued);
        let mut causes = HashMap::new();
        let queued = |request: &RequestState| {
            let (context, waiting) = (self.context(scene, request), request.progress());
            let cause = match request.entry() {
                None if stopping_gang(scene, request).is_some() => WaitCause::GangIsStopping,
                None => WaitCause::Inactive,
                Some(_) => {
                    let key = scene.model.class_key(request, scene.cluster, scene.fairness);
                    let nearest = |ways: &[Asking<'_>]| {
                        ways.iter().map(Asking::cause).min().expect("a batch has a way")
                    };
                    let cause = || in_each_way((context, &self.victims), request, &key, nearest);
                    Case::of(scene, request, &key)
                        .map_or_else(cause, |case| *causes.entry(case).or_insert_with(cause))
                }
            };
            Queued {
                framework: request.framework,
                request: request.name.clone(),
                role: scene.role_of(request).clone(),
                wanted: waiting.wanted(),
                since: waiting.place.since.elapsed(),
                starts_at: starts_at(context, request),
                cause,
            }
        };
        let is_asked_for = |request: &&RequestState| {
            role.is_none_or(|role| scene.role_of(request).is_within(role))
        };
        order.filter(is_asked_for).take(limit).map(queued).collect()
    }
}

/// Whom the `agents` are kept for, the most first. Each counts for the first booking on it, other than `except`.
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
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|entry| std::cmp::Reverse(entry.1));
    counts.into_iter().map(reason).collect()
}
